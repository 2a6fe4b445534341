"""Multiscale means. Scale 0 is the pixel, and each further scale is a dilated 3-tap mean of the previous one."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hsa._base.checks import Array

PowerAt = Callable[[Sequence[Array]], Array]  # noise power / sigma**2, as (frames, *frequencies)

FREQUENCY_COUNT = 32  # frequencies along each axis, over which a spectrum is summed
MAX_RESOLVED_SCALE = 4  # the widest scale that they resolve
MIN_POWER = 1e-8  # keeps ratios finite where a model has no noise at all


def get_tap_distances(scale: int) -> tuple[int, ...]:
    """Return the distance between the taps at each step up to `scale`."""
    return tuple(2**k for k in range(scale))


@functools.cache
def build_kernel(scale: int, centre_weight: int = 1) -> Array:
    """Return the kernel of `scale` along one axis, for taps of (1, `centre_weight`, 1)."""
    weights: Any = np.ones(1)
    for distance in get_tap_distances(scale):
        first, second, third = (np.pad(weights, (k * distance, (2 - k) * distance)) for k in range(3))
        weights = (first + centre_weight * second + third) / (2 + centre_weight)
    return weights


@functools.cache
def compute_covariance(first: int, second: int, ndim: int, centre_weight: int = 1) -> float:
    """Return the covariance of two scales' means of unit white noise, at the same pixel."""
    narrow, wide = build_kernel(min(first, second), centre_weight), build_kernel(max(first, second), centre_weight)
    return float((np.pad(narrow, (len(wide) - len(narrow)) // 2) * wide).sum()) ** ndim


@functools.cache
def compute_skewness_ratio(scale: int, ndim: int) -> float:
    """Return the fraction of white noise's skewness that remains in the mean at `scale`."""
    return float((build_kernel(scale) ** 3).sum() / (build_kernel(scale) ** 2).sum() ** 1.5) ** ndim


@functools.cache
def _build_passbands(ndim: int, centre_weight: int) -> tuple[Array, Array]:
    axis = (np.arange(FREQUENCY_COUNT) + 0.5) / (2 * FREQUENCY_COUNT)
    steps = [np.ones(FREQUENCY_COUNT)] + [
        (centre_weight + 2 * np.cos(2 * np.pi * d * axis)) ** 2 for d in get_tap_distances(MAX_RESOLVED_SCALE)
    ]
    lines = np.cumprod(steps, 0)
    return axis, np.array([functools.reduce(np.multiply.outer, [line / line.sum()] * ndim) for line in lines])


def compute_variance_ratios(noise_power: PowerAt, ndim: int, scales: int, centre_weight: int = 1) -> Array:
    """Return the variance of each scale's mean relative to that under white noise, as (scales, frames, 1, ...)."""
    axis, passbands = _build_passbands(ndim, centre_weight)
    power, axes = np.maximum(noise_power([axis] * ndim), MIN_POWER), tuple(range(1, 1 + ndim))
    if power[0].size == 1:
        return np.broadcast_to(power, (scales, *power.shape))
    factors = np.array([(power * passband).sum(axes, keepdims=True) for passband in passbands])
    return factors[np.minimum(np.arange(scales), MAX_RESOLVED_SCALE)]


def compute_blend_variance(scales: Array, ndim: int, centre_weight: int) -> Array:
    """Return the variance of unit white noise at fractional `scales`, which blend the two adjacent integer scales."""
    fraction, below = np.modf(scales)
    ends = (0, 0), (0, 1), (1, 1)
    pairs = np.array(
        [[compute_covariance(k + i, k + j, ndim, centre_weight) for k in below.astype(int)] for i, j in ends]
    )
    return (1 - fraction) ** 2 * pairs[0] + 2 * fraction * (1 - fraction) * pairs[1] + fraction**2 * pairs[2]
