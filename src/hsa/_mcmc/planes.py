"""The memory layout of sublattices, in which the sweep reads only flat rows.

Pixels whose coordinates agree modulo the periods form a sublattice, and no clique contains two of them. Each sublattice
is a flat plane, with padding after every row, slice and frame that is as wide as any clique.
"""

import functools
import importlib
import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from hsa._base.checks import Array
from hsa._platform.memory import LANES
from hsa.priors._stencils import Offset, Stencil

_packing: Any = importlib.import_module("hsa._mcmc._packing")

MIN_BAND_PIXELS = 512  # a band is the part of a plane that has its own random stream
MAX_BAND_COUNT = 256


def _round_up(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple


def compute_periods(stencils: Iterable[Stencil]) -> tuple[Offset, Offset]:
    """Return, for each axis, the shortest period that divides no distance within a clique, and the longest distance."""
    periods, max_distances = [], []
    for axis_offsets in zip(*(zip(*stencil.offsets, strict=True) for stencil in stencils), strict=True):
        distances = {abs(a - b) for line in axis_offsets for a in set(line) for b in set(line)} - {0}
        periods.append(next(p for p in itertools.count(2) if all(d % p for d in distances)))
        max_distances.append(max(distances, default=1))
    return tuple(periods), tuple(max_distances)


class Layout:
    """The planes of an array of `shape`, which is (frames, *spatial)."""

    def __init__(self, shape: tuple[int, ...], periods: Offset, max_distances: Offset) -> None:
        self.shape, self.periods = shape, periods
        frames, *spatial = shape
        # One pad ahead of each row keeps a blur's updates inside the row, and so inside one thread.
        self._leading_pad = int(max_distances[-1] > 1)
        extents = [-(-(n + r) // p) for n, r, p in zip(spatial, max_distances, periods, strict=True)]
        extents[-1] = pitch = _round_up(extents[-1], 4)
        self.strides = tuple(math.prod(extents[a + 1 :]) for a in range(len(extents)))
        self.max_offset = _round_up(
            sum(-(-r // p) * s for r, p, s in zip(max_distances, periods, self.strides, strict=True)), LANES
        )
        self.margin = 2 * self.max_offset
        # An odd number of cache lines, so that planes do not fall on the same cache sets.
        self.sublattice_stride = (_round_up(frames * math.prod(extents), LANES) + 2 * self.margin + LANES) | LANES
        self.sublattices = list(itertools.product(*map(range, periods)))
        self.channel_stride = len(self.sublattices) * self.sublattice_stride

        row_offsets = np.array(self.margin, np.int64)
        for axis, (n, period) in enumerate(zip(spatial[:-1], periods, strict=False)):
            steps, phases = np.divmod(np.arange(n), period)
            sublattice_stride = math.prod(periods[axis + 1 :]) * self.sublattice_stride
            row_offsets = np.add.outer(row_offsets, steps * self.strides[axis] + phases * sublattice_stride)
        self._row_offsets = np.atleast_2d(row_offsets)
        self._packing_strides = {
            "channel": self.channel_stride,
            "sublattice": self.sublattice_stride,
            "frame": math.prod(extents),
            "period": periods[-1],
            "leading_pad": self._leading_pad,
        }

        last_row = sum((n - 1) // p * s for n, p, s in zip(spatial[:-1], periods, self.strides, strict=False))
        used_size = _round_up((frames - 1) * math.prod(extents) + last_row + pitch, LANES)
        band_size = _round_up(max(MIN_BAND_PIXELS, used_size // MAX_BAND_COUNT), math.lcm(pitch, LANES))
        self.band_edges = self.margin + np.array([*range(0, used_size, band_size), used_size], np.int64)

    def _view_as_volumes(self, values: Array) -> Array:
        return values[:, :, *[None] * (4 - len(self.shape))]

    def pack(self, planes: Array, values: Array) -> None:
        """Write `values`, which broadcast to (channels, *shape), into planes, leaving the padding."""
        values, shape = np.require(values, planes.dtype, "A"), (len(planes) // self.channel_stride, *self.shape)
        if values.shape != shape:
            values = np.broadcast_to(values, shape)
        _packing.pack_planes(planes, self._view_as_volumes(values), self._row_offsets, self._packing_strides)

    def unpack(self, planes: Array, subtrahend: Array | None = None, factor: float = 0) -> Array:
        """Return the pixels of `planes`, less `factor` times those of any `subtrahend`."""
        values = np.empty((len(planes) // self.channel_stride, *self.shape), planes.dtype)
        subtrahend, out = planes if subtrahend is None else subtrahend, self._view_as_volumes(values)
        _packing.unpack_planes(planes, subtrahend, factor, out, self._row_offsets, self._packing_strides)
        return values

    def get_pixel_index(self, sublattice: int) -> Any:
        """Return the index of a sublattice's pixels in an array of canonical layout."""
        *leading, last = self.sublattices[sublattice]
        firsts = (*leading, (last - self._leading_pad) % self.periods[-1])
        return (..., *(slice(first, None, period) for first, period in zip(firsts, self.periods, strict=True)))

    def locate_offsets(self, offsets: Array) -> Array:
        """Return the memory offsets of pixel `offsets` from a pixel of each sublattice, as (sublattices, offsets)."""
        steps, sublattices = np.divmod(np.array(self.sublattices)[:, None] + offsets, self.periods)
        planes = np.ravel_multi_index(tuple(np.moveaxis(sublattices, -1, 0)), self.periods)
        return planes * self.sublattice_stride + steps @ np.array(self.strides)


get_layout = functools.lru_cache(maxsize=64)(Layout)
