"""Small filters over the spatial axes of arrays in the canonical layout (channels, frames, *spatial)."""

import functools
import importlib
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from hsa._base.array_pool import Allocator
from hsa._base.checks import Array

_separable_filters: Any = importlib.import_module("hsa._base._separable_filters")

MAX_WHOLE_FRAME_SIZE, MIN_SLAB_SIZE = 2**12, 32  # a larger frame is filtered one row or plane at a time


def get_spatial_axes(x: Array) -> range:
    return range(2, x.ndim)


def view_as_volumes(x: Array, batch_ndim: int = 1) -> Array:
    """Return `x` in C order, with axes of length 1 after its `batch_ndim` leading ones, so that three are spatial."""
    return np.ascontiguousarray(x).reshape(
        *x.shape[:batch_ndim], *[1] * (batch_ndim + 3 - x.ndim), *x.shape[batch_ndim:]
    )


def slice_axis(axis: int, start: int | None, stop: int | None, step: int | None = None) -> tuple[slice, ...]:
    """Return an index that slices one axis."""
    return (slice(None),) * axis + (slice(start, stop, step),)


def compute_dct_basis(n: int) -> Array:
    """Return the orthonormal DCT basis, in rows. Over channels, its first row is the luminance."""
    basis = np.cos(np.pi * np.outer(np.arange(n), np.arange(n) + 0.5) / n)
    return basis / np.sqrt((basis**2).sum(1, keepdims=True))


def compute_lanczos_weights(distances: Array, lobe_count: int) -> Array:
    """Return the Lanczos kernel at `distances`, with a sum of 1 along the last axis."""
    # Rounding hides the differences between the platforms' sines.
    weights = np.round(np.sinc(distances) * np.sinc(distances / lobe_count), 6) * (np.abs(distances) < lobe_count)
    return weights / weights.sum(-1, keepdims=True)


@functools.lru_cache(maxsize=64)
def compute_rfft_frequencies(sides: tuple[int, ...]) -> tuple[Array, ...]:
    """Return the frequencies of a real FFT of shape `sides` along each axis, in cycles per pixel."""
    return (*map(np.fft.fftfreq, sides[:-1]), np.fft.rfftfreq(sides[-1]))


def convolve_three_taps(x: Array, sides: Iterable[float]) -> Array:
    """Convolve with `[a, 1 - 2a, a]`, one `a` for each spatial axis, taking 0 outside."""
    for axis, a in zip(get_spatial_axes(x), sides, strict=True):
        if a:
            side, x = a * x, (1 - 2 * a) * x
            x[slice_axis(axis, 1, None)] += side[slice_axis(axis, None, -1)]
            x[slice_axis(axis, None, -1)] += side[slice_axis(axis, 1, None)]
    return x


def compute_blur_coverage(like: Array, sides: Iterable[float]) -> Array:
    """Return the fraction of the blur that falls inside the image, at each pixel."""
    return convolve_three_taps(np.ones((1, 1, *like.shape[2:]), like.dtype), sides)


def apply_blur(x: Array, sides: tuple[float, ...]) -> Array:
    """Apply `convolve_three_taps`, renormalised at the borders."""
    return convolve_three_taps(x, sides) / compute_blur_coverage(x, sides) if any(sides) else x


def _apply_separable_filter(
    x: Array,
    distances: tuple[int, ...],
    axes: range,
    maximum: bool,
    replicates_centre: bool,
    threads: int,
    allocate: Allocator,
) -> Array:
    """Return the maximum or the mean of each pixel and those at each distance on either side, along each of `axes`."""
    if not (distances and x.size and axes):
        return x.copy()
    flat = (x.view(np.uint8) if x.dtype == bool else x).ravel()
    lengths, slab_size, outer_length = x.shape[axes.start : axes.stop], math.prod(x.shape[axes.start :]), 0
    if slab_size > MAX_WHOLE_FRAME_SIZE and slab_size >= MIN_SLAB_SIZE * lengths[0]:
        outer_length, lengths, slab_size = lengths[0], lengths[1:], slab_size // lengths[0]
    out, scratch = (
        allocate(flat.shape, flat.dtype),
        np.empty((min(threads, x.size // slab_size), slab_size), flat.dtype),
    )
    intermediate = allocate(flat.shape, flat.dtype) if len(distances) > 1 else out
    factor = 3.0 ** -(len(axes) * len(distances))
    _separable_filters.apply_three_taps(
        flat, out, intermediate, scratch, outer_length, lengths, distances, maximum, replicates_centre, factor
    )
    return out.view(x.dtype).reshape(x.shape)


def smooth_box(
    x: Array,
    *distances: int,
    axes: range | None = None,
    padded: bool = False,
    threads: int = 1,
    allocate: Allocator = np.empty,
) -> Array:
    """Apply a 3-tap mean to floats at each distance in turn: (1,) is a 3x3 box, (1, 3) a 9x9 one.

    At a border the centre pixel replaces absent neighbours, unless the image is `padded` with zeros.
    """
    return _apply_separable_filter(x, distances, axes or get_spatial_axes(x), False, not padded, threads, allocate)


def filter_median(x: Array, *distances: int) -> Array:
    """Apply a 3-tap median along each axis, at each distance in turn. Borders repeat the nearest valid median."""
    for distance in distances:
        for axis in get_spatial_axes(x):
            if x.shape[axis] > 2 * distance:
                before, after = x[slice_axis(axis, None, -2 * distance)], x[slice_axis(axis, 2 * distance, None)]
                centre, x = x[slice_axis(axis, distance, -distance)], np.empty(x.shape, x.dtype)
                low, high = np.minimum(before, after), np.maximum(before, after)
                median = np.minimum(
                    np.maximum(centre, low, out=low), high, out=x[slice_axis(axis, distance, -distance)]
                )
                x[slice_axis(axis, None, distance)] = median[slice_axis(axis, None, 1)]
                x[slice_axis(axis, -distance, None)] = median[slice_axis(axis, -1, None)]
    return x


def dilate_box(
    x: Array, *distances: int, axes: range | None = None, threads: int = 1, allocate: Allocator = np.empty
) -> Array:
    """Return the maximum within one pixel, or in the window of `smooth_box` with these `distances`."""
    return _apply_separable_filter(x, distances or (1,), axes or get_spatial_axes(x), True, False, threads, allocate)


def dilate_diamond(x: Array, radius: int) -> Array:
    """Return the maximum within an L1 distance of `radius`."""
    for _ in range(radius):
        x = functools.reduce(np.maximum, (dilate_box(x, axes=range(axis, axis + 1)) for axis in get_spatial_axes(x)))
    return x


def compute_local_range(x: Array) -> Array:
    """Return the maximum minus the minimum within one pixel."""
    return dilate_box(x) + dilate_box(-x)


def compute_prominence(x: Array, distance: int, allocate: Allocator = np.empty) -> Array:
    """Return how far each pixel of (frames, *spatial) lies outside the range of its axial neighbours at `distance`.

    It is 0 near a border. Axes that are too short for both neighbours are omitted.
    """
    frames = view_as_volumes(x)
    result, distances = allocate(frames.shape, x.dtype), tuple(distance * (n > 2 * distance) for n in frames.shape[1:])
    result.fill(0)
    if any(distances):
        _separable_filters.compute_prominence(frames, result, distances)
    return result.reshape(x.shape)


def downsample_sum(x: Array) -> Array:
    """Sum pairs of pixels along each axis; an odd last pixel is kept."""
    for axis in get_spatial_axes(x):
        even, odd = x[slice_axis(axis, None, None, 2)], x[slice_axis(axis, 1, None, 2)]
        x, pairs = np.empty(even.shape, x.dtype), slice_axis(axis, None, odd.shape[axis])
        np.add(even[pairs], odd, out=x[pairs])
        x[slice_axis(axis, odd.shape[axis], None)] = even[slice_axis(axis, odd.shape[axis], None)]
    return x


def upsample_nearest(x: Array, shape: tuple[int, ...]) -> Array:
    """Repeat each pixel twice along each axis, and crop to `shape`."""
    for axis in get_spatial_axes(x):
        x = np.repeat(x, 2, axis)[slice_axis(axis, None, shape[axis])]
    return x


def inpaint_from_pyramid(x: Array, missing: Array) -> Array:
    """Fill from ever coarser means of the known pixels. A frame with none gets 0."""
    known = (~missing).astype(x.dtype)

    def inpaint_level(total: Array, weight: Array) -> Array:
        mean = total / np.maximum(weight, 1)
        if weight.all() or max(total.shape[2:]) == 1:
            return mean
        coarse = smooth_box(
            upsample_nearest(inpaint_level(downsample_sum(total), downsample_sum(weight)), total.shape), 1
        )
        return np.where(weight > 0, mean, coarse)

    return inpaint_level(np.where(missing, 0, x), known)
