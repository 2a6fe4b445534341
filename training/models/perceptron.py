"""The perceptrons of `hsa._nn.perceptron`, in PyTorch. Features lie along the last axis."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from hsa._base.checks import Array

ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh}


class Perceptron(nn.Module):
    def __init__(self, *widths: int, activation: str = "relu") -> None:
        super().__init__()
        self.activation = activation
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise(widths))

    def forward(self, x: Tensor) -> Tensor:
        for index, layer in enumerate(self.layers):
            x = layer(ACTIVATIONS[self.activation](x) if index else x)
        return x

    def _list_layers(self) -> list[nn.Linear]:
        return [layer for layer in self.layers if isinstance(layer, nn.Linear)]

    @torch.no_grad()
    def fold_standardisation(self, mean: Tensor, std: Tensor) -> None:
        """Make a perceptron that was trained on `(x - mean) / std` accept `x`."""
        first = self._list_layers()[0]
        first.weight.div_(std)
        first.bias.sub_(first.weight @ mean)

    @torch.no_grad()
    def export_arrays(self) -> dict[str, Array]:
        """Return the arrays that hsa loads: (outputs, inputs) matrices with biases in a last column."""
        matrices = (torch.cat([layer.weight, layer.bias[:, None]], 1) for layer in self._list_layers())
        arrays = {f"layer{index}": matrix.float().cpu().numpy() for index, matrix in enumerate(matrices)}
        return arrays | {"activation": np.array(self.activation)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        matrices = [torch.tensor(arrays[f"layer{index}"]) for index in range(len(arrays) - 1)]
        perceptron = cls(matrices[0].shape[1] - 1, *map(len, matrices), activation=str(arrays["activation"]))
        with torch.no_grad():
            for layer, matrix in zip(perceptron._list_layers(), matrices, strict=True):
                layer.weight.copy_(matrix[:, :-1])
                layer.bias.copy_(matrix[:, -1])
        return perceptron


def export_mean_perceptron(members: Sequence[Perceptron]) -> dict[str, Array]:
    """Return the arrays of one perceptron whose output is the mean of `members`, which have one hidden layer each."""
    arrays = [member.export_arrays() for member in members]
    outputs = np.stack([x["layer1"] for x in arrays]) / len(members)
    return arrays[0] | {
        "layer0": np.vstack([x["layer0"] for x in arrays]),
        "layer1": np.hstack([*outputs[..., :-1], outputs[..., -1:].sum(0)]),
    }
