"""A piecewise noise level, with sharp borders that no grid of control points can represent."""

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array

MEAN_ABSOLUTE_DEVIATE = 0.8  # of a standard normal distribution
WINDOW = {1: (1, 3, 9), 2: (1, 3), 3: (1, 1)}  # for `filters.smooth_box`, by dimensions: 27 to 125 pixels
# Fractions of the specified level. Below the first a region is noise-free; sampling error seldom passes the others.
LOW_NOISE_RANGE = (0.04, 0.55)
MIN_EXCESS_SCALE = 1.1
BORDER_STEP_RANGE = (0.04, 0.14)  # at the last low-noise pixel and the first noisy one


def _compute_laplacian(values: Array) -> Array:
    total = np.zeros_like(values)
    for axis in filters.get_spatial_axes(values):
        if values.shape[axis] > 2:
            ends = [(int(a == axis),) * 2 for a in range(values.ndim)]
            total += np.pad(np.diff(values, 2, axis), ends, "edge")
    return total


def estimate_local_noise_scale(
    values: Array, expected: Array, missing: Array | None, max_scale: Array | float
) -> Array:
    """Return a factor on the specified noise level: 1 where the data is consistent with it, and at most `max_scale`.

    `expected` is the Laplacian's standard deviation under the specified noise. Signal only adds to it, so each pixel
    takes the minimum over the windows that contain it.
    """
    distances = WINDOW[values.ndim - 2]
    roughness = np.abs(_compute_laplacian(values)) / np.where(expected > 0, MEAN_ABSOLUTE_DEVIATE * expected, np.inf)
    roughness = np.minimum(roughness, 1e6).astype(np.float32)
    if missing is not None:
        roughness[filters.dilate_box(missing)] = 1
    min_roughness = -filters.dilate_box(-filters.smooth_box(roughness, *distances), *distances)
    # Just inside a noisy region the minimal windows lie mostly outside it, so the step is sharpened.
    wider = (*distances, 2 * distances[-1] - 1)
    low, high = (sign * filters.dilate_box(sign * min_roughness, *wider) for sign in (-1, 1))
    scale = low + (high - low) * np.interp((min_roughness - low) / (high - low + 1e-9), BORDER_STEP_RANGE, (0, 1))
    # A narrow rough band within a clean part is an edge.
    scale *= np.interp(filters.dilate_box(-filters.dilate_box(-scale, *wider), *wider), (0, LOW_NOISE_RANGE[0]), (0, 1))
    return np.where(
        scale > MIN_EXCESS_SCALE,
        np.minimum(scale / MIN_EXCESS_SCALE, max_scale),
        np.interp(scale, LOW_NOISE_RANGE, (0, 1)),
    )
