"""Choose the centre, the unit and the float type of normalised data."""

from typing import Any

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._base.errors import Argument, ArgumentError

FLOAT32_RANGE_SIGMAS = 2.0**13  # float32 resolves 0.001 sigma up to here
MAX_RANGE_SIGMAS = 1e150  # so that squares are finite


def _subsample_frames(array: Array) -> Array:
    """Return a few hundred pixels of each channel and frame, along the last axis."""
    flat = array.reshape(*array.shape[:2], -1)
    return flat[..., :: flat.shape[-1] // 500 | 1]


def compute_upper_median(array: Array) -> Array:
    """Return a median along the last axis that is one of the values."""
    return np.sort(array, axis=-1)[..., array.shape[-1] // 2]


def compute_centre(values: Array) -> Array:
    """Return a typical value of each channel and frame."""
    return compute_upper_median(_subsample_frames(values)).reshape(*values.shape[:2], *[1] * (values.ndim - 2))


def compute_unit(sigma: Array) -> float:
    """Return a typical value of `sigma`."""
    return float(compute_upper_median(_subsample_frames(sigma).ravel()))


def select_float_type(values: Array, init: Array | None, centre: Array, unit: float, sigma: Array) -> Any:
    """Return float32 if it resolves the smallest `sigma` over the range of `values` and `init`, and else float64."""
    axes, extent = tuple(filters.get_spatial_axes(values)), 1.0
    with np.errstate(over="ignore"):
        for array in (values,) if init is None else (values, init):
            for extremum in (np.fmin, np.fmax):
                distances = np.abs(extremum.reduce(array, axes, keepdims=True) - centre) / unit
                extent = np.fmax.reduce(distances, None, initial=extent)
        extent *= unit / sigma.min()
    if not extent < MAX_RANGE_SIGMAS:
        raise ArgumentError(
            Argument("g" if init is None else "g or init"),
            f" spans more than {MAX_RANGE_SIGMAS:g} times sigma; mask the values that are not data",
        )
    return np.float32 if extent < FLOAT32_RANGE_SIGMAS else np.float64
