"""Arrays of evenly spaced control points, with the first and the last at the ends of each axis."""

import numpy as np

from hsa._base.checks import Array


def interpolate_linear(control_points: Array, axis: int, coordinates: Array) -> Array:
    """Interpolate at `coordinates` from 0 to 1. An axis with one control point keeps length 1, and broadcasts."""
    last = control_points.shape[axis] - 1
    if last == 0:
        return control_points
    fraction, below = np.modf(np.clip(coordinates, 0, 1) * last)
    low, high = (control_points.take(below.astype(np.intp) + k, axis, mode="clip") for k in (0, 1))
    fraction = fraction.astype(np.result_type(low, 1.0), copy=False)
    return low + (high - low) * fraction.reshape(-1, *[1] * (control_points.ndim - 1 - axis))


def upsample_linear(control_points: Array, axis: int, length: int, part: slice = slice(None)) -> Array:
    """Return the slice `part` of the interpolation to `length` pixels."""
    if control_points.shape[axis] == length > 1:
        return control_points[(slice(None),) * axis + (part,)]
    return interpolate_linear(control_points, axis, np.arange(*part.indices(length)) / max(length - 1, 1))
