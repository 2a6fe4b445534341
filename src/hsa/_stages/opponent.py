"""Opponent channels: the luminance and the chrominance, whose noise is nearly independent."""

from typing import NamedTuple

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._base.filters import compute_dct_basis
from hsa._likelihood import WorkingResponse
from hsa._platform.matrices import multiply_matrices

MAX_EINSUM_CHANNELS = 8  # for more, the tiled product is faster


def mix_channels(matrix: Array, x: Array) -> Array:
    """Return `matrix` times the channels of `x`. `matrix` may have a third axis, over the frames."""
    if matrix.shape[:2] == (1, 1):
        return x
    if len(x) <= MAX_EINSUM_CHANNELS:
        return np.einsum("ijf,jf...->if...", np.atleast_3d(matrix).astype(x.dtype), x)
    matrices = np.atleast_3d(matrix).transpose(2, 0, 1)
    frames = multiply_matrices(matrices, x.reshape(*x.shape[:2], -1).swapaxes(0, 1))
    return np.ascontiguousarray(frames.swapaxes(0, 1)).reshape(len(matrix), len(frames), *x.shape[2:])


class OpponentTransform(NamedTuple):
    """Matrices for each frame, as (to, from, frame)."""

    forward: Array
    inverse: Array

    @classmethod
    def from_sigma(cls, sigma: Array) -> OpponentTransform:
        """Return the DCT basis if the channels have equal `sigma`.

        Otherwise each channel is first divided by its sigma, and the basis is rotated so that its first row is grey.
        """
        basis = compute_dct_basis(len(sigma))[:, :, None]
        mean_sigma = sigma.mean(tuple(filters.get_spatial_axes(sigma)), np.float64)
        gain = mean_sigma.mean(0) / mean_sigma
        grey = gain / np.sqrt((gain**2).sum(0))
        bisector = basis[0] + grey
        rotated = basis - bisector * (basis * bisector).sum(1, keepdims=True) / (1 + (basis[0] * grey).sum(0))
        rotated[0] = grey
        return cls(rotated * gain, (rotated / gain).swapaxes(0, 1))


def to_opponent_channels(estimate: Array, working: WorkingResponse) -> tuple[Array, WorkingResponse, Array]:
    """Return `estimate` and `working` in opponent channels, and the inverse transform's matrix."""
    if len(estimate) == 1:
        return estimate, working, np.ones((1, 1))
    data, sigma, weight, skew = working
    sigma = np.broadcast_to(sigma, (len(estimate), *sigma.shape[1:]))
    forward, inverse = OpponentTransform.from_sigma(sigma)
    mixed = WorkingResponse(
        mix_channels(forward, data),
        np.sqrt(mix_channels(forward**2, sigma**2)),
        weight.mean(0, keepdims=True),
        skew.mean(0, keepdims=True),
    )
    return mix_channels(forward, estimate), mixed, inverse
