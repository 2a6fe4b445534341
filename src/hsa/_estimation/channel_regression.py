"""Remove the signal that many channels share, by regressing each channel on the others.

Texture that covers a whole band cannot be told from noise in that band alone, but the other bands predict it. Beyond
the few channels of a camera, the noise of the channels is taken to be independent.
"""

import math

import numpy as np

from hsa._base.checks import Array
from hsa._base.linear_algebra import invert_positive_definite
from hsa._base.products import matmul_along_axis
from hsa._estimation.arithmetic import TINY

MAX_CORRELATED_CHANNELS = 4
MAX_GROUP_SIZE = 64  # channels that are regressed on each other; a bound keeps the time linear in the channel count
MIN_SAMPLES_PER_REGRESSOR = 12
RIDGE = 1e-10  # relative to a channel's variance


def _compute_residuals(samples: Array) -> Array:
    """Return the residuals of (channels, samples), each scaled to hold the noise variance of its own channel."""
    covariance = np.einsum("ik,jk->ij", samples, samples)
    std = np.sqrt(covariance.diagonal()) + TINY
    correlation = covariance / np.outer(std, std)
    np.fill_diagonal(correlation, 1 + RIDGE)
    precision = invert_positive_definite(correlation)
    diagonal = precision.diagonal()
    # A residual gains the noise of its regressors, and loses the degrees of freedom of the fit.
    fitted_fraction = (len(samples) - 1) / samples.shape[1]
    noise_gain = ((precision**2 / np.outer(diagonal, diagonal)).sum(1) - fitted_fraction) * (1 - fitted_fraction)
    return matmul_along_axis(precision / std * (std / diagonal / np.sqrt(noise_gain))[:, None], samples)


def remove_shared_signal(centred: Array) -> Array:
    """Return the residuals of (rows, columns, channels, frames, patches), or `centred` if it has few channels."""
    channel_count = centred.shape[2]
    group_size = min(centred.size // channel_count // MIN_SAMPLES_PER_REGRESSOR, MAX_GROUP_SIZE)
    if min(channel_count, group_size) <= MAX_CORRELATED_CHANNELS:
        return centred
    residuals = np.empty_like(centred)
    group_count = math.ceil(channel_count / group_size)
    for source, target in zip(
        *(np.array_split(np.moveaxis(x, 2, 0), group_count) for x in (centred, residuals)), strict=True
    ):
        target[...] = _compute_residuals(source.reshape(len(source), -1).astype(np.float64)).reshape(source.shape)
    return residuals
