"""Find salt and pepper: pixels that hold one of a few known values instead of a measurement."""

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._likelihood.base import round_to_dtype

# That a window holds part of an area or a line. Independent impulses rarely reach this likelihood ratio.
STRUCTURE_PRIOR_LOG_ODDS = -10.0
WINDOW_DISTANCES = {1: (1, 3, 9), 2: (1, 3), 3: (1, 3)}  # of `smooth_box`, by the number of spatial axes


def _find_structure(is_equal: Array) -> Array:
    """Return where the pixels of one value are denser than independent impulses explain, by a binomial likelihood."""
    ndim, indicator = is_equal.ndim - 2, is_equal.astype(np.float32)
    distances = WINDOW_DISTANCES[ndim]
    window_size = 3 ** (ndim * len(distances))
    local = filters.smooth_box(indicator, *distances, padded=True)
    # The median over wide windows ignores areas. The floor stands for impulses too rare to be in most of them.
    wide = filters.smooth_box(indicator, *distances, 3 * distances[-1])
    rate = float(np.clip(np.median(wide), 1 / (window_size * 3**ndim), 0.99))
    density = np.clip(local[is_equal] - 1 / window_size, rate, 1 - 1e-6)
    divergence = density * np.log(density / rate) + (1 - density) * np.log((1 - density) / (1 - rate))
    has_neighbour = filters.smooth_box(indicator, 1, padded=True)[is_equal] > 1.5 / 3**ndim
    is_structure = np.zeros_like(is_equal)
    is_structure[is_equal] = has_neighbour & (window_size * divergence + STRUCTURE_PRIOR_LOG_ODDS > 0)
    return is_structure


def find_impulses(g: Array, values: tuple[float, ...], missing: Array | None) -> Array | None:
    """Return the mask of the pixels of `g`, in the canonical layout, that hold one of `values` and are scattered."""
    if not values:
        return None
    is_impulse = np.zeros(g.shape, bool)
    for value in values:
        is_equal = g == round_to_dtype(value, g.dtype)
        is_impulse |= is_equal & ~_find_structure(is_equal)
    return is_impulse if missing is None else is_impulse & ~missing
