"""Generate examples for the models of hsa, and train, validate and export them. See docs/training.md."""
