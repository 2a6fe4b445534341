"""The models in PyTorch, their conversion to and from the files that hsa loads, and their optimisers."""
