"""Combine two estimates with the local weights that minimise Stein's unbiased risk estimate."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array

# Tap distances of the nested windows, coarsest first: along the series, and in space by the number of axes.
SERIES_DISTANCES = ((1, 3), (1,), ())
SPATIAL_DISTANCES = {1: ((1, 3, 9, 27), (1, 3, 9), (1, 3)), 2: ((1, 3, 9), (1, 3), (1, 1)), 3: ((1, 3), (1, 1), (1,))}
MIN_WEIGHT_VARIANCE = 0.02  # the prior variance around a weight of 0 or 1, relative to that around 1 / 2


class Samples(NamedTuple):
    """The data as the truth plus additive noise. The arrays have normalised units."""

    data: Array
    variance: Array  # of a pixel's noise
    weight: Array  # 1 at a measured pixel, and 0 at a missing one
    skew: Array  # of the noise; it broadcasts
    correlation_area: float  # the number of pixels for each independent sample of the noise
    centre: Array  # what normalisation subtracted from each channel and frame, less its mean over the frames


class Candidate(NamedTuple):
    image: Array
    noise_covariance: Array  # of each pixel with the noise of its own sample
    error_variance: Array
    shared_variance: Array  # the part of `error_variance` that all frames have in common


# Maps images and the variance of their noise to their restorations and the variance of their error.
type Denoiser = Callable[[Array, Array], tuple[Array, Array]]


def smooth_along_series(x: Array, *distances: int) -> Array:
    return filters.smooth_box(x, *distances, axes=range(1, 2))


def add_detail(candidate: Candidate, detail: Array, covariance: Array) -> Candidate:
    """Add a shrunk part of the residual, which has `covariance` with the noise of each frame."""
    image, noise_covariance, error_variance, shared_variance = candidate
    return Candidate(image + detail, noise_covariance + covariance, error_variance + covariance, shared_variance)


def blend_candidates(first: Candidate, second: Candidate, weight: Array | float) -> Candidate:
    return Candidate(*(a + weight * (b - a) for a, b in zip(first, second, strict=True)))


def compute_risk_terms(first: Candidate, second: Candidate, samples: Samples) -> tuple[Array, Array]:
    """Return two arrays whose sums over a window have the best weight of `second` as their ratio."""
    # The variance at a single pixel depends on that pixel's noise, which would bias the risk estimate.
    precision = samples.weight / smooth_along_series(filters.smooth_box(samples.variance, 1, 3), 1)
    difference = second.image - first.image
    residual = samples.data - first.image
    # Under skewed noise, Stein's kernel rises with z, by the skewness for counts and by half of it for speckle.
    kernel = np.maximum(1 + 0.75 * samples.skew * (residual - difference / 2) / np.sqrt(samples.variance), 0)
    gain = difference * residual - kernel * (second.noise_covariance - first.noise_covariance)
    return (gain * precision).mean(0, keepdims=True), (difference**2 * precision).mean(0, keepdims=True)


def fuse_candidates(first: Candidate, second: Candidate, samples: Samples, weight_precision: float = 30.0) -> Candidate:
    """Return `first` moved towards `second` by a local weight from 0 to 1.

    A window's weight has a prior around the weight `w` of the next coarser window. As in a beta distribution, its
    variance is proportional to `w * (1 - w)`, and it is `1 / weight_precision` at `w = 1 / 2`.
    """
    numerator, denominator = compute_risk_terms(first, second, samples)
    ndim, ridge = numerator.ndim - 2, weight_precision * samples.correlation_area / len(samples.data)
    weight = np.clip(numerator.sum() / (denominator.sum() + 1e-9), 0, 1)
    for series_distances, spatial_distances in zip(SERIES_DISTANCES, SPATIAL_DISTANCES[ndim], strict=True):
        local_numerator, local_denominator = (
            smooth_along_series(filters.smooth_box(x, *spatial_distances), *series_distances)
            for x in (numerator, denominator)
        )
        local_ridge = (
            ridge
            / (4 * weight * (1 - weight) + MIN_WEIGHT_VARIANCE)
            / 3 ** (len(series_distances) + ndim * len(spatial_distances))
        )
        weight = np.clip((local_numerator + local_ridge * weight) / (local_denominator + local_ridge), 0, 1)
    weight = filters.smooth_box(weight, 1)
    fused = blend_candidates(first, second, weight)
    # As in a mixture, the error includes the disagreement, since either estimate may be the right one.
    disagreement = weight * (1 - weight) * (second.image - first.image) ** 2
    return fused._replace(error_variance=fused.error_variance + disagreement)
