"""The runtimes of the trained networks: a U-Net and a perceptron."""
