"""The background beneath bright compact features, which bounds a deconvolution from below as zero does for counts.

The data cannot tell a star from a wider spot inside a dark ring, and a denoiser keeps any ring far above its sigma.
Light only adds to a background, though. The bound holds where compact features dominate, and gives way where the data
has dark features or extended edges of a similar contrast.
"""

from typing import NamedTuple

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._data.normalised import NormalisedData
from hsa._data.psf import compute_window_distances

# In support radii of the psf. A feature is compact if no window fits in it. A plateau is too wide for the blur to fill.
WINDOW_RADII, PLATEAU_RADII = 3.0, 0.5
# In standard deviations of the smoothed noise: the depth that noise alone gives, and the least that is assumed.
NOISE_DEPTH, MIN_DEPTH = 3.3, 1.2
DOMINANCE_RANGE = (3.0, 6.0)  # the height of the compact features over the depth of all others


class Background(NamedTuple):
    lower_bound: Array
    weight: Array  # 1 where compact features dominate, and 0 where the bound is too low to have an effect


def _erode_box(x: Array, *distances: int) -> Array:
    return -filters.dilate_box(-x, *distances)


def estimate_background(normalised: NormalisedData, psf_area: Array) -> Background:
    assert normalised.psf is not None
    window, patch = (compute_window_distances(normalised.psf, radii) for radii in (WINDOW_RADII, PLATEAU_RADII))
    smoothed = filters.smooth_box(normalised.data, 1)
    lowest = _erode_box(smoothed, *window)
    level = filters.dilate_box(lowest, *window)
    # This is the noise's depth if the darkest part of the window is a plateau, whose level the blur leaves as it is.
    plateau_depth = _erode_box(filters.dilate_box(smoothed, *patch), *window) - lowest
    depth = np.maximum(filters.dilate_box(level, *window) - lowest, plateau_depth)
    peak = normalised.data.max(tuple(filters.get_spatial_axes(smoothed)), keepdims=True)
    is_highlight = ~filters.dilate_box(normalised.data < peak, 1, 1)
    if is_highlight.any():  # A clipped highlight of any size has an unknown height, so its edge leaves the bound tight.
        is_near = filters.dilate_box(is_highlight, 1, 1, *window, *window)
        level, depth = np.where(is_near, lowest, level), np.where(is_near, plateau_depth, depth)
    height = filters.dilate_box(smoothed - level, *window, *window)  # Rings extend beyond the window.
    noise_std = normalised.sigma * 3 ** (1 - smoothed.ndim / 2)
    depth = np.maximum(depth - NOISE_DEPTH * noise_std, MIN_DEPTH * noise_std)
    low, high = DOMINANCE_RANGE
    weight = np.clip((height / depth - low) / (high - low), 0, 1)
    # A dark point is deeper than its image by about the psf's area.
    bound = lowest - (1 - weight) ** 2 * psf_area * np.maximum(depth, height)
    return Background(bound if normalised.lower_bound is None else np.maximum(bound, normalised.lower_bound), weight)
