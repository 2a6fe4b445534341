"""A low-resolution inpainting of whole frames, for missing regions that are wider than a block's halo."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from hsa._base.checks import Array
from hsa._data.axes import Axes
from hsa._data.inpainting import SLOPE_TOLERANCE, compute_minmod
from hsa._data.normalised import normalise_observation
from hsa._data.observation import Observation
from hsa._pipeline.execute import check_fillable, find_missing
from hsa._pipeline.grid import Grid, Index, Region, iterate_blocks, make_relative_index
from hsa.noise import Gaussian

CELLS_PER_SIDE = 16  # of a block
MAX_CELL_COUNT = 2**21
SEARCH_RADIUS_HALOS = 2  # a missing pixel with no data this near takes the coarse inpainting's value


def compute_cell_edges(grid: Grid, axes: Axes) -> list[Array]:
    """Return the cell edges along each axis. No cell straddles two blocks, frames or channels."""
    blocks = math.prod(len(e) - 1 if a in axes.spatial else e[-1] for a, e in enumerate(grid.edges))
    parts = int(np.clip((MAX_CELL_COUNT / blocks) ** (1 / len(axes.spatial)), 1, CELLS_PER_SIDE))

    def subdivide_edges(edges: tuple[int, ...]) -> Array:
        """Cells are all about as wide, also in a last block of another size, so that slopes carry across them."""
        pieces = [
            np.linspace(start, stop, max(1, round(parts * (stop - start) / edges[1])) + 1)
            for start, stop in itertools.pairwise(edges)
        ]
        return np.unique(np.concatenate(pieces).astype(np.int64))

    return [
        subdivide_edges(edges) if axis in axes.spatial else np.arange(edges[-1] + 1)
        for axis, edges in enumerate(grid.edges)
    ]


def find_cells(index: Index, cells: list[Array]) -> Index:
    return tuple(
        slice(*np.searchsorted(edges, [part.start, part.stop]).tolist())
        for part, edges in zip(index, cells, strict=True)
    )


def _compute_medians(values: Array, edges: dict[int, Array]) -> Array:
    """Return the median between `edges`, ignoring NaN. It is always a datum, so it never lies inside a step."""
    for axis, ends in sorted(edges.items(), reverse=True):
        coordinates = ends[:-1, None] + np.arange(np.diff(ends).max())
        padded = np.insert(values, values.shape[axis], np.nan, axis)
        values = np.moveaxis(padded.take(np.where(coordinates < ends[1:, None], coordinates, -1), axis), axis + 1, -1)
    values = np.sort(values.reshape(*values.shape[: -len(edges)], -1))
    return np.take_along_axis(values, (~np.isnan(values)).sum(-1, keepdims=True) // 2, -1)[..., 0]


def compute_cell_medians(observation: Observation, grid: Grid, region: Region, cells: list[Array]) -> Array:
    """Return the median of the data in each cell, or NaN. `observation` is the core of `region`."""
    outer = grid.get_core(region)
    outer_cells = find_cells(outer, cells)
    medians = np.empty([part.stop - part.start for part in outer_cells])
    for block in iterate_blocks(region):
        core = grid.get_core(block)
        current, part = find_cells(core, cells), observation.crop(make_relative_index(core, outer))
        values = np.where(find_missing(part), np.nan, part.g.astype(observation.result_dtype))
        edges = {a: cells[a][current[a].start : current[a].stop + 1] - core[a].start for a in observation.axes.spatial}
        medians[make_relative_index(current, outer_cells)] = _compute_medians(values, edges)
    return medians


def _dilate_along_axis(known: Array, axis: int, distance: int) -> Array:
    """Return whether any pixel within `distance` along `axis` is known."""
    running = np.insert(np.cumsum(known, axis, np.int32), 0, 0, axis)
    coordinates = np.arange(known.shape[axis])
    after, before = (running.take(coordinates + shift, axis, mode="clip") for shift in (distance + 1, -distance))
    return after > before


@dataclass(frozen=True, eq=False)
class CoarseInpainting:
    """An intensity for every cell."""

    intensity: Array
    cells: list[Array]

    @classmethod
    def from_medians(cls, medians: Array, cells: list[Array], axes: Axes) -> CoarseInpainting:
        tiny = float(np.ptp(np.nan_to_num(medians))) / 1e9  # a sigma that selects double precision
        normalised = normalise_observation(Observation(medians, axes, Gaussian(tiny or 1.0)))
        check_fillable(normalised)
        return cls(normalised.denormalise(normalised.data), cells)

    def _interpolate_window(self, window: Index, axes: Axes) -> Array:
        """Return the intensities, interpolated linearly between the centres of the cells, but not across a step."""
        coordinates = {}
        for axis in axes.spatial:
            edges, part = self.cells[axis], window[axis]
            centres = (edges[:-1] + edges[1:] - 1) / 2
            coordinates[axis] = np.interp(np.arange(part.start, part.stop), centres, np.arange(len(centres)))
        nearby_cells = [
            slice(max(int(coordinates[a][0]) - 1, 0), int(coordinates[a][-1]) + 3) if a in coordinates else part
            for a, part in enumerate(window)
        ]
        intensity = self.intensity[tuple(nearby_cells)]
        for axis, coordinate in coordinates.items():
            cell = np.rint(coordinate).astype(np.intp)
            offset = coordinate - cell
            side = np.sign(offset).astype(np.intp)
            behind, current, ahead = (
                intensity.take(cell + k * side - nearby_cells[axis].start, axis, mode="clip") for k in (-1, 0, 1)
            )
            slope = compute_minmod(ahead - current, SLOPE_TOLERANCE * (current - behind))
            intensity = current + slope * np.abs(offset).reshape(-1, *[1] * (intensity.ndim - 1 - axis))
        return intensity

    def impute_block(self, block: Observation, window: Index, halo: int) -> Observation:
        """Return `block` with the coarse inpainting as data deep inside its missing regions."""
        missing = find_missing(block)
        is_near_data = ~missing
        for axis in block.axes.spatial:
            is_near_data = _dilate_along_axis(is_near_data, axis, SEARCH_RADIUS_HALOS * halo)
        if is_near_data.all():
            return block
        intensity = self._interpolate_window(window, block.axes)
        if block.noise.min_intensity is not None:
            intensity = np.maximum(intensity, block.noise.min_intensity)
        return replace(block, g=np.where(is_near_data, block.g, intensity), mask=missing & is_near_data)
