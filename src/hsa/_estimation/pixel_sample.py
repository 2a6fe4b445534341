"""A bounded, repeatable sample of pixels on which hypotheses are scored: lines along each spatial axis, and windows.

Unlike a grid of patches, lines cross every border of a large region, whatever its orientation.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hsa._base.checks import Array
from hsa._data.axes import Axes
from hsa._data.masks import GOLDEN_RATIO
from hsa._estimation._comparisons import find_extremes

PIXELS_PER_AXIS = 2**16
MAX_LINE_LENGTH = 4096
MAX_WINDOW_COUNT = 256
WINDOW_SIZE = 80  # neighbours of a pixel: 9 x 9 in an image
STRAY_COUNT = 6  # sampled pixels that may lie beyond an extreme; one pixel is on up to three lines


def select_evenly(total: int, count: int) -> Array:
    """Return at most `count` sorted indices below `total`. They are aperiodic, so they alias with no pattern."""
    if total <= count:
        return np.arange(total)
    return np.unique((np.arange(1, count + 1) * GOLDEN_RATIO % 1 * total).astype(np.int64))


@functools.lru_cache(maxsize=8)
def _build_offsets(lengths: tuple[int, ...], count: int) -> Array:
    """Return (axes, offsets) of about `count` neighbours in a box, nearest first, for axes of `lengths`."""
    radii = [0] * len(lengths)
    while math.prod(2 * radius + 1 for radius in radii) <= count:
        grown = [min(radius + 1, length // 2) for radius, length in zip(radii, lengths, strict=True)]
        if grown == radii:
            break
        radii = grown
    offsets = np.indices([2 * radius + 1 for radius in radii]).reshape(len(radii), -1) - np.array(radii)[:, None]
    return offsets[:, np.argsort((offsets**2).sum(0), kind="stable")[1:]]


@dataclass(frozen=True, eq=False)
class Lines:
    """Runs of adjacent pixels along one axis."""

    axis: int
    starts: Array  # (g.ndim, lines): the coordinates of each first pixel
    values: Array  # (lines, length) as float64, with NaN where a pixel is missing


@dataclass(frozen=True, eq=False)
class PixelSample:
    g: Array
    mask: Array | None
    axes: Axes

    @functools.cached_property
    def _lines_and_values(self) -> tuple[list[Lines], Array]:
        """The lines are views of one array, so all their pixels take no further memory."""
        lines = [self._read_lines(axis) for axis in self.axes.spatial if self.g.shape[axis] > 2]
        values = np.concatenate([x.values.ravel() for x in lines], dtype=np.float64)
        bounds = itertools.pairwise(itertools.accumulate((x.values.size for x in lines), initial=0))
        views = [
            Lines(x.axis, x.starts, values[start:stop].reshape(x.values.shape))
            for x, (start, stop) in zip(lines, bounds, strict=True)
        ]
        is_missing = np.isnan(values)
        return views, values[~is_missing] if is_missing.any() else values

    @property
    def lines(self) -> list[Lines]:
        return self._lines_and_values[0]

    @property
    def values(self) -> Array:
        """The known pixels of all lines."""
        return self._lines_and_values[1]

    @functools.cached_property
    def extremes(self) -> tuple[float, float]:
        """The lowest and the highest value, apart from a few stray pixels. NaN if no pixel is known."""
        if not self.values.size:
            return math.nan, math.nan
        lowest = np.empty((2, min(STRAY_COUNT, self.values.size // 100) + 1))
        find_extremes(self.values, lowest)
        return float(lowest[0, -1]), -float(lowest[1, -1])

    def _read_lines(self, axis: int) -> Lines:
        shape, length = list(self.g.shape), min(self.g.shape[axis], MAX_LINE_LENGTH)
        shape[axis] = -(-shape[axis] // length)
        starts = np.array(np.unravel_index(select_evenly(math.prod(shape), PIXELS_PER_AXIS // length), shape))
        starts[axis] = np.minimum(starts[axis] * length, self.g.shape[axis] - length)

        values = sliding_window_view(self.g, length, axis)[tuple(starts)].astype(np.float64, copy=False)
        if self.mask is not None:
            values[sliding_window_view(self.mask, length, axis)[tuple(starts)]] = np.nan
        return Lines(axis, starts, values)

    def locate_pixels(self, selections: Sequence[Array]) -> Array:
        """Return (g.ndim, pixels): the coordinates of a bounded subset of the flat indices into each of `lines`."""
        flat_indices = []
        for lines, selected in zip(self.lines, selections, strict=True):
            line, position = np.divmod(selected[select_evenly(len(selected), MAX_WINDOW_COUNT)], lines.values.shape[1])
            coordinates = lines.starts[:, line]
            coordinates[lines.axis] += position
            flat_indices.append(np.ravel_multi_index(tuple(coordinates), self.g.shape))
        distinct = np.unique(np.concatenate(flat_indices))
        return np.array(np.unravel_index(distinct[select_evenly(len(distinct), MAX_WINDOW_COUNT)], self.g.shape))

    def locate_borders(self, value: float) -> Array:
        """Return the coordinates of pixels that equal `value` and have a known neighbour that does not."""
        selections = []
        for lines in self.lines:
            is_equal = lines.values == value
            is_other = ~(is_equal | np.isnan(lines.values))
            has_other_neighbour = np.zeros_like(is_equal)
            has_other_neighbour[:, 1:] = is_other[:, :-1]
            has_other_neighbour[:, :-1] |= is_other[:, 1:]
            selections.append(np.flatnonzero(is_equal & has_other_neighbour))
        return self.locate_pixels(selections)

    def read_windows(self, centres: Array, count: int = WINDOW_SIZE) -> Array:
        """Return (centres, neighbours), nearest first, with NaN where a neighbour is missing or outside `g`."""
        offsets = _build_offsets(tuple(self.g.shape[axis] for axis in self.axes.spatial), count)
        index, is_missing = list(centres[..., None]), np.zeros((centres.shape[1], offsets.shape[1]), bool)
        for axis, offset in zip(self.axes.spatial, offsets, strict=True):
            coordinates = index[axis] + offset
            index[axis] = np.clip(coordinates, 0, self.g.shape[axis] - 1)
            is_missing |= coordinates != index[axis]
        if self.mask is not None:
            is_missing |= self.mask[tuple(index)]
        return np.where(is_missing, np.nan, self.g[tuple(index)].astype(np.float64))
