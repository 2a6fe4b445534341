"""An initial estimate of the outliers, from their neighbours alone.

A chain that started at an outlier would stay there, as potentials are flat far from 0. One that started from a median
filter would take every thin line for outliers. So only pixels that few neighbours agree with start from the median. The
constants gave the lowest error on training scenes and photographs with 0.2 to 30% of outliers.
"""

import functools
import importlib
import itertools
from typing import Any

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array

_agreement: Any = importlib.import_module("hsa._data._agreement")

AGREEMENT_SIGMAS = 2.0  # sigmas within which two pixels agree; texture adds its own spread
MIN_SUPPORT_FRACTION = 0.035  # of neighbours that must agree with a pixel if outliers are very rare
CHANCE_SUPPORT = 0.33  # its growth with the root of the outlier fraction, as outliers cluster by chance
OUTER_SUPPORT_OFFSET = 0.02  # stands in for far neighbours that agree, so that a small spot can support itself
REWEIGHTING_ITERATIONS = 3  # each recomputes `inlier_weight` from the neighbours' previous weights


@functools.cache
def _list_ring_offsets(radius: int, ndim: int) -> Array:
    """Return the offsets at `radius` along three axes. In a volume, they are only along axes and diagonals."""
    offsets = itertools.product(range(-radius, radius + 1, radius if ndim > 2 else 1), repeat=ndim)
    return np.array([(0,) * (3 - ndim) + offset for offset in offsets if radius in map(abs, offset)], np.int64)


def _sum_agreement(values: Array, inverse_tolerance: Array, weights: Array, radius: int) -> Array:
    """Return the sum of `weights` over the pixels at `radius`, as far as their values agree with the centre's."""
    volumes = [filters.view_as_volumes(x.reshape(-1, *x.shape[2:])) for x in (values, inverse_tolerance, weights)]
    total = np.zeros(volumes[0].shape, np.float32)
    _agreement.add_agreement(*volumes, _list_ring_offsets(radius, values.ndim - 2), total)
    return total.reshape(values.shape)


def compute_local_median(values: Array) -> Array:
    """A median of about nine pixels or more."""
    return filters.filter_median(values, *((1, 3) if values.ndim == 3 else (1,)))


def replace_outliers(values: Array, missing: Array | None, sigma: Array, outlier_fraction: float) -> Array:
    """Return `values` blended towards their local median, as far as they lack support from their neighbours."""
    median = compute_local_median(values)
    inverse_tolerance = 1 / np.maximum(
        np.hypot(AGREEMENT_SIGMAS * sigma, compute_local_median(np.abs(values - median))), np.finfo(float).tiny
    )
    is_measured = np.ones(values.shape, np.float32) if missing is None else (~missing).astype(np.float32)
    zeros = np.zeros(values.shape)
    neighbour_counts = {radius: np.maximum(_sum_agreement(zeros, zeros, is_measured, radius), 1) for radius in (1, 2)}

    def compute_support(radius: int, inlier_weight: Array) -> Array:
        return _sum_agreement(values, inverse_tolerance, inlier_weight, radius) / neighbour_counts[radius]

    inlier_weight, min_support = is_measured, MIN_SUPPORT_FRACTION + CHANCE_SUPPORT * outlier_fraction**0.5
    for _ in range(REWEIGHTING_ITERATIONS):
        support = np.sqrt(
            compute_support(1, inlier_weight) * (compute_support(2, inlier_weight) + OUTER_SUPPORT_OFFSET)
        )
        outlier_weight = np.divide(support, min_support, dtype=np.float32, order="C")
        _agreement.apply_soft_step(outlier_weight.reshape(-1))
        inlier_weight = is_measured * (1 - outlier_weight)
        inliers = median + inlier_weight * (values - median)
        median = compute_local_median(inliers)
    return inliers
