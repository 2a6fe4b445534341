"""The runtime of every trained perceptron. It avoids BLAS, whose results depend on its thread count."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hsa._base.checks import Array
from hsa._models.registry import load_model_parameters

# Each works in place.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda x: np.maximum(x, 0, out=x),
    "tanh": lambda x: np.tanh(x, out=x),
}


class Perceptron(NamedTuple):
    layers: list[tuple[Array, Array]]  # weights as (outputs, inputs), and biases as (outputs, 1)
    activation: Callable[[Array], Array]  # applied between layers


@functools.cache
def load_perceptron(name: str) -> Perceptron:
    """The file holds `activation`, and matrices `layer0`, `layer1`, ... whose last column is the bias."""
    parameters = load_model_parameters(name)
    matrices = [parameters[f"layer{index}"] for index in range(len(parameters) - 1)]
    layers = [(matrix[:, :-1].copy(), matrix[:, -1:].copy()) for matrix in matrices]
    return Perceptron(layers, ACTIVATIONS[str(parameters["activation"])])


def run_perceptron(name: str, x: Array) -> Array:
    """Apply the perceptron `name` along the first axis of `x`, in float32."""
    layers, activation = load_perceptron(name)
    y = x.reshape(len(x), -1).astype(np.float32, copy=False)
    for index, (weights, biases) in enumerate(layers):
        y = np.einsum("ij,jb->ib", weights, activation(y) if index else y)
        y += biases
    return y.reshape(len(y), *x.shape[1:])
