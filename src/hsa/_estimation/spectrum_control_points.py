"""Convert the power in the frequency bins of patches to the control points of `Noise.spectrum`."""

import functools
from collections.abc import Callable

import numpy as np

from hsa._base.checks import Array
from hsa._base.products import matmul_along_axis
from hsa._data.noise_power import FREQUENCIES, NoisePower, compute_log_spectrum
from hsa._estimation.patch_statistics import BINS_PER_AXIS, RADIAL_BIN, Basis

MAX_LOG_LEAKAGE = 0.4  # of a frequency bin's power


@functools.cache
def _build_interpolation_matrix(basis: Basis, axis: int) -> Array:
    """Return the matrix that interpolates from bins to control points along `axis`, linearly in squared frequency."""
    pool = basis.pools[axis]
    squares = np.maximum.accumulate(matmul_along_axis(pool, np.arange(pool.shape[1]) ** 2.0)) + 1e-3 * np.arange(
        BINS_PER_AXIS
    )
    target_squares = np.linspace(0, pool.shape[1], BINS_PER_AXIS) ** 2
    matrix = np.transpose([np.interp(target_squares, squares, column) for column in np.eye(BINS_PER_AXIS)])
    extrapolation = min(squares[0] / (squares[1] - squares[0]), 0.2)
    matrix[0, :2] += extrapolation, -extrapolation
    return matrix


@functools.cache
def _compute_bin_responses(basis: Basis, axis: int) -> Array:
    """Return the weight of each of `FREQUENCIES` in the power of each bin along `axis`."""
    transform = basis.transforms[axis]
    exponentials = np.exp(2j * np.pi * np.outer(np.arange(len(transform)), FREQUENCIES))
    responses = matmul_along_axis(basis.pools[axis], np.abs(matmul_along_axis(transform, exponentials)) ** 2)
    return responses / responses.sum(1, keepdims=True)


def convert_to_control_points(frequency_bins: Array, basis: Basis) -> Array:
    """Return (components, rows, columns), with one control point along an axis where the power is constant.

    Smooth noise leaks power into the patch mean, which is in no bin. The result is corrected for that leakage.
    """
    if basis.pools[0].size == 1:
        frequency_bins = frequency_bins.reshape(len(frequency_bins), 1, -1)[
            ..., np.unique(RADIAL_BIN, return_index=True)[1]
        ]
    for first in (np.s_[:1], np.s_[:, :1], np.s_[:, :, :1]):
        if (frequency_bins == frequency_bins[first]).all():
            frequency_bins = frequency_bins[first]
    axes = [axis for axis in (1, 2) if frequency_bins.shape[axis] > 1]
    if not axes:
        return frequency_bins

    def apply_separable(matrices: Callable[[Basis, int], Array], x: Array) -> Array:
        for axis in axes:
            x = matmul_along_axis(matrices(basis, axis - 1), x, axis)
        return x

    logs = np.log(frequency_bins)
    uncorrected = apply_separable(_build_interpolation_matrix, logs)[:, None]
    spectrum = NoisePower(uncorrected).sample_power(2)[:, 0]
    log_leakage = np.clip(
        logs - np.log(apply_separable(_compute_bin_responses, spectrum)), -MAX_LOG_LEAKAGE, MAX_LOG_LEAKAGE
    )
    return np.exp(apply_separable(_build_interpolation_matrix, logs + log_leakage))


def compute_mean_power(control_points: Array) -> float:
    """Return the pixel variance of a spectrum whose first axis holds the components, as a noise model computes it."""
    if control_points.size == 1:
        return control_points.item()
    return float(NoisePower(compute_log_spectrum(control_points[:, None])).sample_power(control_points.ndim - 1).mean())
