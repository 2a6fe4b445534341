"""Conversion of normalised data to the 2-D images that the network takes: frames, or slices of volumes."""

import math
from typing import NamedTuple

import numpy as np

from hsa._base.checks import Array
from hsa._base.filters import compute_rfft_frequencies
from hsa._data.normalised import NormalisedData
from hsa._likelihood import WorkingResponse
from hsa._stages.batches import select_frames
from hsa._stages.features import (
    ADJACENT_OFFSETS,
    MIN_RELATIVE_POWER,
    SHRINKAGE,
    WINDOW,
    AdjacentSlices,
    SliceBatch,
)
from hsa._stages.windows import extract_weak_components

CROSS_SLICE_FREQUENCIES = (np.arange(8) + 0.5) / 16  # over which the noise power is averaged
VOLUME_WINDOW_SIDE, VOLUME_WINDOW_DEPTH = 16, 8  # of Fourier shrinkage, within and across slices
MIN_SLICE_SIDE = 16  # a thinner volume is sliced along one axis only
NO_FLIPS = slice(None), slice(None)


class SliceStack(NamedTuple):
    """All images of a block. Adjacent slices are gathered for one batch at a time, which bounds their memory."""

    images: SliceBatch  # without `adjacent`
    adjacent_indices: Array | None  # in a volume, as (`ADJACENT_OFFSETS`, images)

    def select_batch(self, index: slice | list[int], flips: tuple[slice, slice] = NO_FLIPS) -> SliceBatch:
        """Return the images at `index`, with `flips` applied to their rows and columns."""
        mean, working, power, correlation, removed_noise, _ = self.images

        def select_images(x: Array, flips: tuple[slice, slice] = flips) -> Array:
            return select_frames(x, index)[..., flips[0], flips[1]]

        batch = SliceBatch(
            select_images(mean), WorkingResponse(*map(select_images, working)), select_images(power, NO_FLIPS)
        )
        if self.adjacent_indices is None or correlation is None:
            return batch
        indices = self.adjacent_indices[:, index]
        return batch._replace(
            slice_correlation=select_images(correlation),
            removed_noise=None if removed_noise is None else select_images(removed_noise),
            adjacent=AdjacentSlices(working.data[:, indices][..., *flips], mean[0, indices[:2]].mean(0)[..., *flips]),
        )


def find_slice_axis(normalised: NormalisedData, pass_index: int = 0) -> int:
    """Return the axis across a volume's slices: the one of largest spacing, and of those the shortest.

    Later passes take turns among the axes that tie on spacing, as their errors differ.
    """
    axes = sorted(range(3), key=lambda axis: (-normalised.spacing[axis], normalised.shape[2 + axis]))
    is_deep = normalised.shape[2 + axes[0]] >= MIN_SLICE_SIDE
    candidates = [axis for axis in axes if normalised.spacing[axis] == normalised.spacing[axes[0]]]
    return 2 + candidates[pass_index % len(candidates) if is_deep else 0]


def _compute_cross_slice_power(normalised: NormalisedData, slice_axis: int) -> Array:
    grid = list(compute_rfft_frequencies(WINDOW))
    grid.insert(slice_axis - 2, CROSS_SLICE_FREQUENCIES)
    return normalised.compute_noise_power(grid)


def compute_slice_noise_power(normalised: NormalisedData) -> Array:
    """Return the noise power within a slice at the frequencies of `WINDOW`. The axis across slices has length 1."""
    if len(normalised.spacing) == 2:
        return normalised.compute_noise_power(compute_rfft_frequencies(WINDOW))
    slice_axis = find_slice_axis(normalised)
    return _compute_cross_slice_power(normalised, slice_axis).mean(slice_axis, keepdims=True)


def _estimate_volume_noise(
    working: WorkingResponse, normalised: NormalisedData, slice_axis: int, threads: int
) -> Array:
    window = tuple(VOLUME_WINDOW_DEPTH if axis == slice_axis else VOLUME_WINDOW_SIDE for axis in (2, 3, 4))
    power = np.maximum(normalised.compute_noise_power(compute_rfft_frequencies(window)), MIN_RELATIVE_POWER)
    return np.stack(
        [
            extract_weak_components(
                data, working.sigma[k % len(working.sigma)], power[k % len(power)], window, SHRINKAGE, threads
            )
            for k, data in enumerate(working.data)
        ]
    )


def to_slices(
    mean: Array,
    working: WorkingResponse,
    normalised: NormalisedData,
    use_fourier_estimate: bool,
    pass_index: int = 0,
    threads: int = 1,
) -> SliceStack:
    if len(normalised.spacing) == 2:
        return SliceStack(SliceBatch(mean, working, compute_slice_noise_power(normalised)), None)
    axis = find_slice_axis(normalised, pass_index)
    frame_count, depth = normalised.shape[1], normalised.shape[axis]

    def reshape_to_slices(x: Array) -> Array:
        x = np.moveaxis(x, axis, 2)
        if x.shape[1:3] != (1, 1):
            x = np.broadcast_to(x, (len(x), frame_count, depth, *x.shape[3:]))
        return x.reshape(len(x), math.prod(x.shape[1:3]), *x.shape[3:])

    power = _compute_cross_slice_power(normalised, axis)
    cosines = np.cos(2 * np.pi * CROSS_SLICE_FREQUENCIES).reshape(-1, *[1] * (4 - axis))
    correlation = (power * cosines).mean((2, 3, 4), keepdims=True) / power.mean((2, 3, 4), keepdims=True)
    images = SliceBatch(
        reshape_to_slices(mean),
        WorkingResponse(*map(reshape_to_slices, working)),
        reshape_to_slices(power.mean(axis, keepdims=True)),
        reshape_to_slices(correlation),
        reshape_to_slices(_estimate_volume_noise(working, normalised, axis, threads)) if use_fourier_estimate else None,
    )
    radius = max(ADJACENT_OFFSETS)
    indices = np.pad(np.arange(frame_count * depth).reshape(frame_count, depth), [(0, 0), (radius, radius)], "reflect")
    return SliceStack(images, np.stack([indices[:, radius + k :][:, :depth].ravel() for k in ADJACENT_OFFSETS]))


def from_slices(images: Array, normalised: NormalisedData, pass_index: int = 0) -> Array:
    """Invert `to_slices`, for an array that is not broadcast over the images."""
    if len(normalised.spacing) == 2:
        return images
    volumes = images.reshape(len(images), normalised.shape[1], -1, *images.shape[2:])
    return np.moveaxis(volumes, 2, find_slice_axis(normalised, pass_index))
