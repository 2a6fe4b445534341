"""Small numerical helpers of the estimate."""

import numpy as np

from hsa._base.checks import Array

TINY = 1e-30  # a floor for divisors and logarithms, which float32 holds


def compute_weighted_mean(x: Array, weight: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    """Return the weighted mean of `x`, or 0 where `weight` sums to 0."""
    return np.add.reduce(x * weight, axis) / (np.add.reduce(weight, axis) + TINY)


def compute_median(x: Array) -> float:
    """Return the median of a small array, ten times faster than `np.median`."""
    ordered = np.sort(x, None)
    return float(ordered[(x.size - 1) // 2] + ordered[x.size // 2]) / 2


def round_significant(x: Array) -> Array:
    """Round `x` to two or three significant digits, so that a model's repr is short."""
    scale = 10.0 ** np.ceil(1.3 - np.log10(np.maximum(x, 1e-9)))
    return np.rint(x * scale) / scale
