"""Restore sparse photon counts on a coarser grid.

Far below one count per pixel, photons are further apart than the cliques reach, and the noise is too skewed for the
network. Sums of pixels are Poisson counts too, so the same stages restore those, recursively.
"""

from collections.abc import Callable

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._data.axes import resolve_axes
from hsa._data.normalised import NormalisedData, normalise_observation
from hsa._data.observation import Observation
from hsa.noise import Poisson

RATE_RANGE = (0.1, 0.3)  # counts per pixel, over which the weight of the full resolution rises from 0 to 1
# Log-likelihood ratios of a source 3 pixels wide, over which the full resolution's detail comes in, and over which the
# bins return to their measured counts.
DETAIL_LOG_RATIO_RANGE, FLUX_LOG_RATIO_RANGE = (4.0, 8.0), (8.0, 14.0)
MIN_SHORTEST_SIDE, MIN_LONGEST_SIDE = 3, 16  # of a grid that is binned


def _score_sources(counts: Array, rate: Array) -> Array:
    """Return the largest log-likelihood ratio near each pixel of a compact source against the local `rate`."""
    window_size = 3 ** (counts.ndim - 2)
    expected = window_size * rate + 1e-6
    observed = np.maximum(window_size * filters.smooth_box(counts, 1, padded=True), expected)
    return filters.dilate_box(observed * np.log(observed / expected) - (observed - expected), 1, 1)


def _sum_bins(x: Array, known: Array) -> Array:
    """Return sums of two pixels along each axis, scaled up where `known` is 0 for some of them."""
    return 2 ** (x.ndim - 2) * filters.downsample_sum(x * known) / np.maximum(filters.downsample_sum(known), 1)


def _interpolate_bins(sums: Array, shape: tuple[int, ...]) -> Array:
    ndim = len(shape) - 2
    return filters.apply_blur(filters.upsample_nearest(sums, shape), (0.25,) * ndim) / 2**ndim


def blend_binned_counts(image: Array, normalised: NormalisedData, denoise: Callable[[NormalisedData], Array]) -> Array:
    """Where Poisson data is sparse, replace `image` by `denoise` of sums of two pixels along each axis."""
    term, sides = normalised.term, normalised.shape[2:]
    if term.kind != "poisson" or min(sides) < MIN_SHORTEST_SIDE or max(sides) < MIN_LONGEST_SIDE:
        return image
    counts_per_unit = term.compute_residual_scale(normalised.measurements)
    counts = np.maximum(term.shape_parameter + (normalised.data - normalised.measured) * counts_per_unit, 0)
    rate = filters.smooth_box(counts, 1, 3, 9)
    weight = np.interp(rate, RATE_RANGE, (1, 0))
    if not weight.any():
        return image
    known = np.ones_like(counts) if normalised.missing is None else (~normalised.missing).astype(counts.dtype)
    sums = _sum_bins(counts, known)
    axes = resolve_axes(sums.shape, 0, tuple(filters.get_spatial_axes(sums)), normalised.spacing)
    binned = normalise_observation(Observation(sums, axes, Poisson(), filters.downsample_sum(known) == 0))
    coarse = _interpolate_bins(binned.denormalise(denoise(binned)), counts.shape)
    fine = counts + (image - normalised.data) * counts_per_unit
    detail = fine - _interpolate_bins(_sum_bins(fine, np.ones_like(fine)), counts.shape)
    log_ratio = _score_sources(counts, rate)
    coarse += np.interp(log_ratio, FLUX_LOG_RATIO_RANGE, (0, 1)) * (_interpolate_bins(sums, counts.shape) - coarse)
    change = coarse + np.interp(log_ratio, DETAIL_LOG_RATIO_RANGE, (0, 1)) * detail - fine
    return (image + weight * change / counts_per_unit).astype(image.dtype)
