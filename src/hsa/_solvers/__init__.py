"""Ways to turn the chain into an estimate: its mean, and its state of lowest energy."""
