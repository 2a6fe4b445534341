"""Order statistics of arrays with missing entries."""

import numpy as np

from hsa._base.checks import Array


def compute_quantiles(x: Array, usable: Array, probabilities: Array) -> Array:
    """Return (probabilities, ...): quantiles of the usable entries along the last axis of `x`, or 0 if none is."""
    ordered = np.sort(np.where(usable, x, np.inf), -1)
    indices = (usable.sum(-1, keepdims=True) * probabilities).astype(np.intp)
    selected = np.take_along_axis(ordered, indices[(None,) * (x.ndim - usable.ndim)], -1)
    return np.where(selected < np.inf, selected, 0).transpose(-1, *range(x.ndim - 1))


def compute_masked_median(x: Array, usable: Array) -> Array:
    """Return the upper median of the usable entries along the last axis, which is kept with length 1."""
    return compute_quantiles(x, usable, np.array([0.5]))[0, ..., None]
