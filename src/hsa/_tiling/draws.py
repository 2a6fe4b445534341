"""Draws of the whole image around a restoration, from the error's standard deviation and correlation length.

Each pixel's error is the same white noise, smoothed to that pixel's correlation length. The noise is seeded by position
and not by block, so a draw has no seams. The frames of one window of a series share a part of their error.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._base.filters import compute_dct_basis
from hsa._base.seeds import Seed
from hsa._data.axes import Axes
from hsa._pipeline.execute import FRACTION_STEPS
from hsa._pipeline.grid import Grid, Index, Region, get_index_shape, iterate_blocks
from hsa._stages import error_model, scales
from hsa._stages.opponent import mix_channels

PATCH_SIDE = {1: 2**14, 2: 96, 3: 24}  # the side of a patch of noise that has a stream of its own
SHARED_STREAM_KEY = 2**31  # of the errors that frames share; no draw has this index


@dataclass(frozen=True)
class ErrorSampler:
    """Draws the errors of an array that `grid` splits into blocks."""

    shape: tuple[int, ...]
    axes: Axes
    grid: Grid
    seed: Seed

    @property
    def _long_axes(self) -> tuple[int, ...]:
        return tuple(a for a in self.axes.spatial if self.shape[a] > 1) or self.axes.spatial[:1]

    def _draw_white_noise(self, draw_index: int, block: Region, margin: int) -> Array:
        """Return white noise over a block's core and `margin`, in the user's axis order."""
        core, side = self.grid.get_core(block), PATCH_SIDE[len(self._long_axes)]
        sizes = [n + 2 * margin * (a in self._long_axes) for a, n in enumerate(get_index_shape(core))]
        pieces = []  # along each axis: a patch's number and length, and its overlap in the patch and in the noise
        for axis, (part, size) in enumerate(zip(core, sizes, strict=True)):
            if self.grid.halo[axis]:
                starts = range(part.start // side * side, part.start + size, side)
                ends = [(max(start, part.start), min(start + side, part.start + size), start) for start in starts]
                pieces.append(
                    [(s, side, slice(a - s, b - s), slice(a - part.start, b - part.start)) for a, b, s in ends]
                )
            else:
                pieces.append([(part.start, size, slice(None), slice(None))])
        noise = np.empty(sizes, np.float32)
        for patch in itertools.product(*pieces):
            key, shape, source, target = zip(*patch, strict=True)
            whole: Any = self.seed.spawn_child(draw_index, *key).create_generator().standard_normal(shape, np.float32)
            noise[target] = whole[source]
        return noise

    def _draw_frame_errors(self, draw_index: int, block: Region, correlation_length: Array) -> Array:
        """Return errors with a standard deviation of 1 at every pixel, which are independent between frames."""
        ndim, shape = len(self._long_axes), correlation_length.shape
        distances = scales.get_tap_distances(error_model.MAX_SCALE[ndim])
        margin = sum(distances)
        mean, correlation_length = (
            self.axes.to_canonical_layout(self._draw_white_noise(draw_index, block, margin)),
            self.axes.to_canonical_layout(correlation_length),
        )
        long_axes = [2 + i for i, axis in enumerate(self.axes.spatial) if axis in self._long_axes]

        def crop_core(x: Array) -> Array:
            return x[
                tuple(slice((n - m) // 2, (n + m) // 2) for n, m in zip(x.shape, correlation_length.shape, strict=True))
            ]

        errors, fractional_scale = crop_core(mean).copy(), correlation_length / np.float32(error_model.STEPS_PER_SCALE)
        for scale, distance in enumerate(distances[: int(np.ceil(fractional_scale.max()))]):
            finer = crop_core(mean)
            for axis in long_axes:
                ends = (None, -2 * distance), (distance, -distance), (2 * distance, None)
                first, second, third = (mean[filters.slice_axis(axis, *pair)] for pair in ends)
                mean = error_model.CENTRE_WEIGHT * second
                mean += first
                mean += third
            mean *= (2.0 + error_model.CENTRE_WEIGHT) ** -ndim
            errors += np.clip(fractional_scale - scale, 0, 1) * (crop_core(mean) - finer)
        inverse_basis = compute_dct_basis(len(errors)).T
        variances = error_model.tabulate_variances(ndim).astype(np.float32)[correlation_length]
        return self.axes.from_canonical_layout(
            mix_channels(inverse_basis, errors) / np.sqrt(mix_channels(inverse_basis**2, variances)), shape
        )

    def draw_unit_errors(self, draw_index: int, block: Region, correlations: Array) -> Array:
        """Return one block of draw `draw_index`, given records with the fields of `CORRELATION_DTYPE`."""
        errors, axis = self._draw_frame_errors(draw_index, block, correlations["length"]), self.axes.series
        if axis is None:
            return errors
        sampler = replace(self, seed=self.seed.spawn_child(SHARED_STREAM_KEY))
        shared = np.ascontiguousarray(sampler._draw_frame_errors(draw_index, block, correlations["shared_length"]))
        fraction = correlations["shared_fraction"] / np.float32(FRACTION_STEPS)
        return np.sqrt(1 - fraction) * errors + np.sqrt(fraction * errors.shape[axis]) * shared.mean(
            axis, keepdims=True
        )

    def draw_errors(self, draw_index: int, std: Array, correlations: Array) -> Iterator[tuple[Index, Array]]:
        """Yield each block's core index and errors, for arrays in memory."""
        for block in iterate_blocks(self.grid.all_blocks):
            core = self.grid.get_core(block)
            yield core, self.draw_unit_errors(draw_index, block, correlations[core]) * std[core]

    def draw_lazy_errors(self, draw_index: int, std: Any, correlations: Any) -> Any:
        """Return the errors of `draw_errors` as a Dask array, bitwise identical."""

        def draw_block(correlations: Array, block_id: tuple[int, ...]) -> Array:
            return self.draw_unit_errors(draw_index, tuple(range(k, k + 1) for k in block_id), correlations)

        chunks = tuple(tuple(np.diff(edges).tolist()) for edges in self.grid.edges)
        unit = correlations.rechunk(chunks).map_blocks(draw_block, meta=np.empty((0,) * len(chunks), np.float32))
        return unit.rechunk(std.chunks) * std
