"""The crop sampler: a regular grid of crops, and the ways to read some or all of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hsa._base.checks import Array
from hsa._data.observation import Observation

GOLDEN_RATIO_CONJUGATE = 0.6180339887


@dataclass(frozen=True)
class CropGrid:
    """Crops of `crop_shape`, one at each combination of the `starts` along the axes. They are indexed in C order."""

    crop_shape: tuple[int, ...]
    starts: tuple[Sequence[int], ...]

    @classmethod
    def cover_array(cls, shape: Sequence[int], crop_shape: Sequence[int]) -> Self:
        """Return the fewest crops that cover `shape`. They share the overlap, so a flipped array has the same ones."""
        starts = (
            np.linspace(0, n - size, math.ceil(n / size)).round().astype(np.intp).tolist()
            for n, size in zip(shape, crop_shape, strict=True)
        )
        return cls(tuple(crop_shape), tuple(starts))

    @classmethod
    def spread_over_array(cls, shape: Sequence[int], crop_shape: Sequence[int], counts: Sequence[int]) -> Self:
        """Return `counts` evenly spread crops along the axes, or the whole of an axis that they would cover.

        The crops start at multiples of their size, so that they touch few chunks.
        """
        sizes = [n if count * size >= n else size for n, size, count in zip(shape, crop_shape, counts, strict=True)]
        starts = (
            [(2 * k + 1) * (n // size) // (2 * count) * size for k in range(count)] if size < n else [0]
            for n, size, count in zip(shape, sizes, counts, strict=True)
        )
        return cls(tuple(sizes), tuple(starts))

    @property
    def grid_shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.starts))

    def select_evenly(self, max_count: int) -> list[int]:
        """Return the indices of up to `max_count` crops at equal intervals, from the first to the last."""
        return np.unique(np.linspace(0, math.prod(self.grid_shape) - 1, max_count).round().astype(np.intp)).tolist()

    def select_quasi_randomly(self, max_count: int) -> list[int]:
        """Return the indices of up to `max_count` crops, from a sequence that aligns with no row or column."""
        total = math.prod(self.grid_shape)
        if total <= max_count:
            return list(range(total))
        return sorted({int(k * GOLDEN_RATIO_CONJUGATE % 1 * total) for k in range(max_count)})

    def get_corners(self, indices: Sequence[int]) -> list[list[int]]:
        coordinates = np.unravel_index(indices, self.grid_shape)
        return np.transpose([np.take(starts, k) for starts, k in zip(self.starts, coordinates, strict=True)]).tolist()

    def get_slices(self, indices: Sequence[int]) -> list[tuple[slice, ...]]:
        return [
            tuple(slice(start, start + size) for start, size in zip(corner, self.crop_shape, strict=True))
            for corner in self.get_corners(indices)
        ]

    def view_crops(self, array: Array) -> Array:
        """Return all crops of the last axes of `array`, as (..., *grid_shape, *crop_shape). `starts` must be ranges."""
        axes: Any = tuple(range(-len(self.starts), 0))
        windows = sliding_window_view(array, self.crop_shape, axes)
        steps: list[Any] = [slice(r.start, r.stop, r.step) for r in self.starts if isinstance(r, range)]
        return windows[..., *steps, *[slice(None)] * len(steps)]

    def stack_crops(self, observation: Observation, indices: Sequence[int]) -> Observation:
        """Return the crops at `indices` along a new first batch axis, with equal spacing and without `init`."""
        shape, axes = observation.g.shape, observation.axes
        corners = self.get_corners(indices)

        def stack_array(array: Array) -> Array:
            sides = np.where(np.equal(array.shape, 1), 1, self.crop_shape)
            return sliding_window_view(array, sides.tolist())[*np.where(np.equal(array.shape, 1), 0, corners).T]

        def stack_control_points(name: str, points: Array) -> Array:
            """A crop takes the variation at the control point that is nearest to its centre."""
            last = np.subtract(points.shape, 1)
            nearest = np.rint((corners + np.divide(self.crop_shape, 2)) / shape * last).astype(np.intp)
            coordinates = np.where([a in axes.spatial for a in range(axes.ndim)], nearest, np.minimum(corners, last))
            is_whole = [a == axes.channel or (name == "spectrum" and a in axes.spatial) for a in range(axes.ndim)]
            return np.stack(
                [
                    points[*(slice(None) if whole else slice(k, k + 1) for whole, k in zip(is_whole, row, strict=True))]
                    for row in coordinates.tolist()
                ]
            )

        stacked_axes = replace(
            axes,
            ndim=axes.ndim + 1,
            spatial=tuple(axis + 1 for axis in axes.spatial),
            channel=None if axes.channel is None else axes.channel + 1,
            series=None,
            spacing=(1.0,) * len(axes.spatial),
        )
        return replace(replace(observation, init=None).map_arrays(stack_array, stack_control_points), axes=stacked_axes)

    def concatenate_crops(self, observation: Observation) -> Observation:
        """Return all crops side by side, as one smaller observation. A Dask array stays lazy."""

        def concatenate_array(array: Any, whole_axes: tuple[int, ...] = ()) -> Any:
            for axis, (starts, size) in enumerate(zip(self.starts, self.crop_shape, strict=True)):
                if size < observation.g.shape[axis] and array.shape[axis] > 1 and axis not in whole_axes:
                    array = np.concatenate([array[*[slice(None)] * axis, k : k + size] for k in starts], axis)
            return array

        return observation.map_arrays(
            concatenate_array, lambda _, points: concatenate_array(points, observation.axes.spatial)
        )
