"""How much of an image repeats, from a sample of its patch groups. Refinement is worth its time only where it does."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hsa._base.checks import Array
from hsa._base.ramp import apply_ramp
from hsa._platform import runtime
from hsa._stages import patch_groups

MIN_SIDE = 64  # a smaller frame holds too few periods
MAX_TILES_PER_AXIS, MIN_TILE_SPACING = 7, 24  # of the sample in each frame
MAX_RELATIVE_DISTANCE = 0.5  # of a copy: its mean squared difference from the tile, over its detail's variance
# A tile counts half at these variances of its detail, in sigmas squared. Far above the noise, refinement gains little,
# and it would remove more of a texture that was taken for noise.
FAINT_VARIANCE, STRONG_VARIANCE = 0.05, 50.0
# Copies that overlap their tile indicate an edge, and one or two distant ones may be chance.
OVERLAP_WEIGHT, PSEUDOCOUNT = 4, 2
REPETITION_RANGE = (0.08, 0.24)  # over which the weight rises from 0 to 1; images that gain little lie below it


def _sample_tiles(shape: tuple[int, ...], side: int) -> Array:
    """Return the flat indices of evenly spread tiles. A flipped or transposed frame has the same ones."""
    counts = (min(MAX_TILES_PER_AXIS, n // MIN_TILE_SPACING) for n in shape[1:])
    starts = (
        np.rint((np.arange(k) + 0.5) / k * (n - side)).astype(np.intp) for n, k in zip(shape[1:], counts, strict=True)
    )
    return np.ravel_multi_index(np.ix_(range(shape[0]), *starts), shape)


def _compute_detail_variance(tiles: Array) -> Array:
    """Return each tile's variance about its plane. A slope has copies along its contours, but nothing to recover."""
    x = np.arange(tiles.shape[1]) - (tiles.shape[1] - 1) / 2
    detail = tiles.astype(np.float64)
    for ramp in (x, x[:, None]):
        detail -= ramp * (detail * ramp).mean((1, 2), keepdims=True) / x.var()
    return detail.var((1, 2))


def measure_repetition(estimate: Array, sigma: Array, threads: int = 1) -> Array:
    """Return a value in 0..1 for each frame: how much of it is visible detail that has copies elsewhere.

    `estimate` is (frames, rows, columns), and `sigma` broadcasts against it.
    """
    side = runtime.load_patch_kernels().PATCH_SIDE
    groups = patch_groups.match_patches(estimate, threads, _sample_tiles(estimate.shape, side))
    frames, rows, columns = np.unravel_index(groups, estimate.shape)
    patches = sliding_window_view(estimate, (side, side), (1, 2))[frames, rows, columns]
    differences = (patches[:, 1:] - patches[:, :1]).reshape(len(groups), -1, side**2)
    variance, distances = _compute_detail_variance(patches[:, 0]), np.square(differences, out=differences).mean(2)
    is_copy = distances < MAX_RELATIVE_DISTANCE * variance[:, None]
    is_distant = np.maximum(abs(rows - rows[:, :1]), abs(columns - columns[:, :1]))[:, 1:] >= side
    distant_count, overlapping_count = ((is_copy & mask).sum(1) for mask in (is_distant, ~is_distant))
    variance /= np.square(np.broadcast_to(sigma, estimate.shape).flat[groups[:, 0]], dtype=np.float64)
    tile_weights = variance / (variance + FAINT_VARIANCE) / (1 + variance / STRONG_VARIANCE)
    scores = tile_weights * distant_count / (distant_count + OVERLAP_WEIGHT * overlapping_count + PSEUDOCOUNT)
    return scores.reshape(len(estimate), -1).mean(1)


def weigh_repetition(image: Array, sigma: Array, threads: int = 1) -> Array:
    """Return a weight in 0..1 for each frame of `image`, from its luminance."""
    if min(image.shape[2:]) < MIN_SIDE:
        return np.zeros(image.shape[1], image.dtype)
    luminance = image[0] if len(image) == 1 else image.mean(0)
    repetition = measure_repetition(luminance, sigma[0] / math.sqrt(len(image)), threads)
    return apply_ramp(repetition, *REPETITION_RANGE).astype(image.dtype)
