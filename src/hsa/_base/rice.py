"""Moments of the Rice distribution, the magnitude of an amplitude plus complex noise, in units of sigma."""

import functools
from typing import Any

import numpy as np

from hsa._base.checks import Array

AMPLITUDES = np.linspace(0, 12, 241)  # beyond them the variance is 1 - 1 / (2 amplitude**2), within 3e-5


@functools.cache
def _tabulate_moments() -> tuple[Array, Array]:
    """Return the variance and the skewness at each of `AMPLITUDES`."""
    amplitude, x = AMPLITUDES[:, None], np.arange(0.025, 20, 0.05)
    density = x * np.exp(-(x * x + amplitude * amplitude) / 2) * np.i0(x * amplitude)
    density /= density.sum(1, keepdims=True)
    difference = x - (density * x).sum(1, keepdims=True)
    second, third = ((density * difference**k).sum(1) for k in (2, 3))
    return second, third / second**1.5


def compute_variance(amplitude: Any) -> Array:
    asymptote = 1 - 0.5 * (1 / np.maximum(amplitude, AMPLITUDES[-1])) ** 2
    return np.where(amplitude < AMPLITUDES[-1], np.interp(amplitude, AMPLITUDES, _tabulate_moments()[0]), asymptote)


def compute_skewness(amplitude: Any) -> Array:
    return np.interp(amplitude, AMPLITUDES, _tabulate_moments()[1])


def compute_mean(amplitude: Any) -> Array:
    return np.hypot(amplitude, np.sqrt(2 - compute_variance(amplitude)))


def invert_mean(magnitude: Any) -> Array:
    """Return the amplitude whose mean is `magnitude`, or 0 below the mean of pure noise."""
    means = compute_mean(AMPLITUDES)
    asymptote = magnitude - 0.5 / np.maximum(magnitude, means[-1])
    return np.where(magnitude < means[-1], np.sqrt(np.interp(magnitude, means, AMPLITUDES**2)), asymptote)
