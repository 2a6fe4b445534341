"""Find spikes: single pixels so far beyond their neighbours that they say nothing about them."""

import itertools
from collections.abc import Callable

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._data.inpainting import Inpainter

NEIGHBOUR_COUNT = 8  # at least: the adjacent pixels, or four on either side in a signal
# A spike lies this many sigmas plus this many ranges of its neighbours beyond them. The residual test would keep its
# value anyway, and the peak of a resolved spot stays within that many ranges.
SPIKE_SIGMAS, SPIKE_RANGES = 8.0, 4.0


def are_spikes(values: Array, neighbours: Array, sigma: Array, trim_count: int = 1) -> Array:
    """Test each of `values` against its row of `neighbours`, less any NaN and `trim_count` of them at either end."""
    ordered, counts = np.sort(neighbours), np.count_nonzero(~np.isnan(neighbours), 1)
    low, high = (
        np.take_along_axis(ordered, np.clip(rank, 0, ordered.shape[1] - 1)[:, None], 1)[:, 0]
        for rank in (np.full_like(counts, trim_count), counts - 1 - trim_count)
    )
    with np.errstate(over="ignore"):
        excess = np.maximum(values - high, low - values)
        return (counts > 2) & (sigma > 0) & (excess > SPIKE_SIGMAS * sigma + SPIKE_RANGES * (high - low))


def find_spikes(g: Array, missing: Array | None, compute_noise_std: Callable[[Array], Array]) -> Array:
    """Return the mask of the spikes of `g`, in the canonical layout."""
    values = np.array(g, np.float64, order="C")
    median = filters.filter_median(values if missing is None else Inpainter(missing).fill_nearest(values), 1, 2)
    sigma = compute_noise_std(median)
    if missing is not None:
        values[missing] = np.nan
    with np.errstate(over="ignore"):
        is_spike = np.abs(values - median) > SPIKE_SIGMAS * sigma
    radius = NEIGHBOUR_COUNT // 2 if values.ndim == 3 else 1
    all_shifts = [x for x in itertools.product(range(2 * radius + 1), repeat=values.ndim - 2) if set(x) != {radius}]
    padded = np.pad(values, [(0, 0)] * 2 + [(radius, radius)] * (values.ndim - 2), constant_values=np.nan)
    # The first pass allows for an adjacent spike. The second rejects the end of a line, whose neighbour is no spike.
    for trim_count in (1, 0):
        centres = np.nonzero(is_spike)
        neighbours = [
            padded[*centres[:2], *(index + shift for index, shift in zip(centres[2:], shifts, strict=True))]
            for shifts in all_shifts
        ]
        is_spike[centres] = are_spikes(
            values[centres], np.stack(neighbours, 1), np.broadcast_to(sigma, values.shape)[centres], trim_count
        )
        padded[:, :, *[slice(radius, -radius)] * (values.ndim - 2)][is_spike] = np.nan
    return is_spike
