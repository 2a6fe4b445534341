"""The split of an array into overlapping blocks.

The grid depends only on the shape and the axis roles, so results are bitwise independent of threads and Dask chunks.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from hsa._base.checks import Array
from hsa._data.axes import Axes
from hsa._data.psf import compute_support_radius

Index = tuple[slice, ...]
Region = tuple[range, ...]  # block indices along each axis

# By the number of spatial axes. Sides are powers of two, as most chunks on disk are.
BLOCK_PIXELS = {1: 2**18, 2: 2**18, 3: 2**21}
HALO = {1: 128, 2: 16, 3: 7}
BLOCK_SAMPLES = 2**21  # over all channels
MAX_UNSPLIT_BLOCKS = 2  # a frame of up to this many blocks' pixels is not split
FILL_HALOS = 3  # inpainting needs a wider context than smoothing
PSF_HALO_RADII = 3  # the halo grows by this many psf radii, the range of a border's influence
SERIES_WINDOW, SERIES_HALO = 256, 6  # in frames
SERIES_BLOCK_SAMPLES = 2**22  # over all channels and frames
MIN_SERIES_PIXELS = {1: 2**10, 2: 2**12, 3: 2**15}  # of a block's frame, by the number of spatial axes


def fit_box_sides(lengths: dict[int, int], pixels: float) -> dict[int, int]:
    """Return the sides of a box of about `pixels` inside `lengths`: powers of two, or the whole of a short axis."""
    sides: dict[int, int] = {}
    for axis in sorted(lengths, key=lambda a: (lengths[a], a)):
        side = 2 ** math.floor(math.log2(max(pixels, 1)) / (len(lengths) - len(sides)) + 0.25)
        sides[axis] = lengths[axis] if lengths[axis] < 1.25 * side else side
        pixels /= sides[axis]
    return sides


def _compute_edges(length: int, side: int, halo: int) -> tuple[int, ...]:
    """The last block takes up a short remainder, so that no halo reaches past the next block."""
    min_length = max(1, side // 4, FILL_HALOS * halo)
    return (0, *range(side, length - min_length + 1, side), length)


@dataclass(frozen=True, repr=False)
class Grid:
    """Block `k` along an axis owns `edges[k]:edges[k + 1]`, and reads a halo on either side too."""

    edges: tuple[tuple[int, ...], ...]
    halo: tuple[int, ...]  # 0 along axes that are not split, and along those of independent frames

    def __repr__(self) -> str:
        return f"{' x '.join(str(len(indices)) for indices in self.all_blocks)} blocks, halo {self.halo}"

    @property
    def all_blocks(self) -> Region:
        return tuple(range(len(edges) - 1) for edges in self.edges)

    def get_core(self, region: Region) -> Index:
        return tuple(slice(e[r.start], e[r.stop]) for e, r in zip(self.edges, region, strict=True))

    def get_margins(self, fill: bool) -> tuple[int, ...]:
        return tuple(halo * (FILL_HALOS if fill else 1) for halo in self.halo)

    def get_window(self, region: Region, fill: bool) -> Index:
        """Return the core with its halo."""
        return tuple(
            slice(max(core.start - margin, 0), min(core.stop + margin, edges[-1]))
            for core, margin, edges in zip(self.get_core(region), self.get_margins(fill), self.edges, strict=True)
        )


def iterate_blocks(region: Region) -> Iterator[Region]:
    return itertools.product(*([range(k, k + 1) for k in indices] for indices in region))


def get_index_shape(index: Index) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in index)


def make_relative_index(inner: Index, outer: Index) -> Index:
    """Return `inner` as an index into the subarray that `outer` selects."""
    return tuple(slice(i.start - o.start, i.stop - o.start) for i, o in zip(inner, outer, strict=True))


def plan_grid(shape: tuple[int, ...], axes: Axes, max_unsplit_samples: float = 0, psf: Array | None = None) -> Grid:
    """Batch small frames, and split large ones unless they have at most `max_unsplit_samples` samples."""
    lengths = {axis: shape[axis] for axis in axes.spatial}
    ndim = max(1, sum(length > 1 for length in lengths.values()))
    channels = 1 if axes.channel is None else shape[axes.channel]
    frame, halo = math.prod(lengths.values()), HALO[ndim]
    min_pixels = (16 * halo) ** ndim
    pixels = max(min(BLOCK_PIXELS[ndim], BLOCK_SAMPLES // channels), min_pixels)
    if axes.series is not None:
        frame_count = min(shape[axes.series], SERIES_WINDOW)
        min_pixels = MIN_SERIES_PIXELS[ndim]
        pixels = max(min(pixels, SERIES_BLOCK_SAMPLES // (channels * frame_count)), min_pixels)
    is_unsplit = frame <= max(MAX_UNSPLIT_BLOCKS * pixels, max_unsplit_samples / channels)
    # The network's workspace limits the concurrent blocks, so images are split finer unless halos are wide.
    is_finer = ndim == 2 and psf is None and axes.series is None
    sides = lengths if is_unsplit else fit_box_sides(lengths, max(pixels // 2, min_pixels) if is_finer else pixels)
    frames = min(pixels, BLOCK_PIXELS[2]) // frame
    for axis in reversed(axes.batch):
        sides[axis] = max(1, min(shape[axis], frames))
        frames //= sides[axis]
    halos = [halo * (axis in axes.spatial) for axis in range(len(shape))]
    if axes.series is not None:  # A block holds one series, so that its frames are that series.
        sides |= dict.fromkeys(axes.batch, 1) | {axes.series: SERIES_WINDOW}
        halos[axes.series] = SERIES_HALO
    for axis, distance in () if psf is None else zip(axes.spatial, compute_support_radius(psf), strict=True):
        halos[axis] += PSF_HALO_RADII * distance
        while sides[axis] < FILL_HALOS * halos[axis]:
            sides[axis] *= 2
    edges = tuple(_compute_edges(length, sides.get(a, length), halos[a]) for a, length in enumerate(shape))
    return Grid(edges, tuple(halo * (len(axis_edges) > 2) for halo, axis_edges in zip(halos, edges, strict=True)))
