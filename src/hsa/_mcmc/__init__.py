"""The Markov chain: its tables, its memory and its energy."""
