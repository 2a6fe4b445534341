"""The order statistics of the pixels around those that hold an extreme value.

They show whether the distribution of the measurements reaches that value, and with which shape.
"""

from dataclasses import dataclass

import numpy as np

from hsa._base.checks import Array
from hsa._estimation.arithmetic import TINY
from hsa._estimation.pixel_sample import PixelSample

MIN_INTERIOR_COUNT = 12  # in a window
STRAY_FRACTION = 0.02  # of the pixels, which may lie off the lattice of the others
MAX_DRAWN_LEVELS = 8  # so few distinct values need not include two adjacent ones


@dataclass(frozen=True)
class Tails:
    """One window for each sampled pixel at the extreme."""

    centres: Array  # (g.ndim, windows)
    extreme_counts: Array  # the neighbours at the extreme
    ordinary_counts: Array  # the other known neighbours
    interior_counts: Array  # those of them that are not at the opposite extreme
    distances: Array  # (windows, neighbours): of those from the extreme, dequantised and ascending

    def get_distances(self, ranks: Array) -> Array:
        """Return the distance of the given rank, counted from 1, in each window."""
        return np.take_along_axis(self.distances, ranks[:, None] - 1, 1)[:, 0]


def _estimate_quantisation_step(values: Array, extremes: Array) -> float:
    """Return the spacing of the lattice of `values` and `extremes`; it is negligible for continuous data."""
    distinct, counts = np.unique(values, return_counts=True)
    order = np.argsort(counts, kind="stable")
    is_common = np.cumsum(counts[order]) > STRAY_FRACTION * values.size
    steps = np.diff(np.union1d(distinct[order[is_common]], extremes))
    if not steps.size:
        return 0.0
    if len(steps) < MAX_DRAWN_LEVELS:
        remainders = np.diff(np.sort(steps))
        return float(remainders.min(where=remainders > 1e-3 * steps.min(), initial=steps.min()))
    return float(steps.min())


def read_tails(sample: PixelSample, end: int) -> Tails:
    """Read the tails at `sample.extremes[end]`."""
    extreme = sample.extremes[end]
    centres = sample.locate_borders(extreme)
    windows = sample.read_windows(centres) / 2  # halved, so that no difference overflows
    distances = (-1) ** end * (windows - extreme / 2)
    is_ordinary = distances > 0
    is_interior = is_ordinary & (windows != sample.extremes[1 - end] / 2)
    step = _estimate_quantisation_step(windows[is_interior], np.divide(sample.extremes, 2))
    jitter = step * np.random.default_rng(0).random(distances.shape)
    ordered = np.sort(np.where(is_ordinary, np.maximum(distances - jitter, TINY * distances), np.inf))
    extreme_counts, ordinary_counts, interior_counts = (x.sum(1) for x in (distances == 0, is_ordinary, is_interior))
    usable = interior_counts >= MIN_INTERIOR_COUNT
    return Tails(
        centres[:, usable], extreme_counts[usable], ordinary_counts[usable], interior_counts[usable], ordered[usable]
    )
