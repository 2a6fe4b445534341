"""Restore a Dask array: a graph whose tasks each take a tile of the grid's blocks."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hsa._base.checks import Array, is_lazy
from hsa._base.extras import import_optional
from hsa._data.axes import Axes, make_broadcast_index
from hsa._data.observation import Observation, build_observation, crop_control_points
from hsa._pipeline.arguments import resolve_noise_model
from hsa._pipeline.execute import get_block_dtype, make_uncertainty_dtype
from hsa._pipeline.grid import Grid, Index, Region, get_index_shape
from hsa._pipeline.plan import Options, Plan, make_plan
from hsa._platform import runtime
from hsa._tiling.coarse_inpainting import CoarseInpainting, compute_cell_edges, compute_cell_medians, find_cells
from hsa._tiling.sample import (
    MAX_SAMPLE_SIZE,
    extend_to_all_frames,
    omits_frames,
    resolve_from_sample,
    sample_observation,
)
from hsa._tiling.threads import restore_region
from hsa.noise import CONTROL_POINT_PARAMETERS, Noise
from hsa.priors import Prior

dask = import_optional("dask", "dask")
da = import_optional("dask.array", "dask")
bind = import_optional("dask.graph_manipulation", "dask").bind
Blockwise = import_optional("dask.blockwise", "dask").Blockwise

MAX_TILE_SAMPLES = 2**24
FRAME_SAMPLE_PIXELS = 2**19  # pixels from which the noise of one large frame is estimated


@dataclass(frozen=True)
class ObservationSpec:
    """An observation without its arrays, which travel through the graph."""

    axes: Axes
    names: tuple[str, ...]
    noise: Callable[..., Noise] | None
    noise_is_known: bool  # whether there is a model, with nothing left to estimate
    control_points: dict[str, Array]  # of the noise model
    shape: tuple[int, ...]
    psf: Array | None

    def bind_arrays(self, *arrays: Any, index: Index | None = None) -> Observation:
        """Build the observation from computed `arrays`, with the deferred checks. `index` locates them in the whole."""
        arguments = dict(zip(self.names, arrays, strict=True))
        for name, control_points in self.control_points.items():
            arguments[name] = (
                control_points
                if index is None
                else crop_control_points(name, control_points, index, self.shape, self.axes)
            )
        g, mask, init, psf_index = (arguments.pop(name, None) for name in ("g", "mask", "init", "psf_index"))
        noise, axes = None if self.noise is None else self.noise(**arguments), self.axes
        return replace(
            build_observation(g, None, noise, mask, axes.channel, axes.spatial, axes.spacing, init, None, axes.series),
            psf=self.psf,
            psf_index=psf_index,
        )


def split_arrays(observation: Observation) -> tuple[ObservationSpec, list[Any]]:
    g, noise = observation.g, observation.noise
    parameters = {} if noise is None else noise.get_parameters()
    control_points = {
        name: parameters.pop(name) for name in CONTROL_POINT_PARAMETERS if parameters.get(name) is not None
    }
    values = {"g": g, "mask": observation.mask, "init": observation.init, "psf_index": observation.psf_index}
    values |= parameters
    arrays = {name: value for name, value in values.items() if is_lazy(value) or isinstance(value, np.ndarray)}
    scalars = {name: value for name, value in parameters.items() if name not in arrays}
    model: Any = type(noise)
    spec = ObservationSpec(
        observation.axes,
        tuple(arrays),
        noise and functools.partial(model, **scalars),
        bool(noise and noise.is_complete),
        control_points,
        g.shape,
        observation.psf,
    )
    return spec, [array[(None,) * (g.ndim - array.ndim)] for array in arrays.values()]


def _convert_to_dask(array: Any) -> Any:
    return array if is_lazy(array) else da.from_array(array, name=False)


def _delay_sample(observation: Observation, every_frame: bool = False) -> Any:
    spec, arrays = split_arrays(sample_observation(observation, every_frame))
    return dask.delayed(spec.bind_arrays)(*arrays)


def load_sample(observation: Observation) -> Observation:
    """Compute the sample, and resolve its noise model."""
    return resolve_noise_model(_delay_sample(observation).compute())


def estimate_sampled_noise(observation: Observation) -> Noise:
    """Return the sample's noise model or, if the sampled frames differ, one estimated from a crop of each frame."""
    noise = extend_to_all_frames(load_sample(observation).noise, observation.g.shape, observation.axes)
    return noise or resolve_noise_model(_delay_sample(observation, every_frame=True).compute()).noise


@dataclass(frozen=True)
class _Job:
    """What the tasks of one call share. The plan may have no prior yet."""

    spec: ObservationSpec
    shape: tuple[int, ...]
    plan: Plan
    tiles: tuple[tuple[range, ...], ...]  # along each axis, the blocks of each tile
    workers: int | None
    thread_limit: float  # of the thread that made the call: one that runs a task cannot see it

    def _get_region(self, coordinates: tuple[int, ...]) -> Region:
        return tuple(tiles[k] for tiles, k in zip(self.tiles, coordinates, strict=True))

    def compute_chunks(self, map_index: Callable[[Any], Any] = lambda index: index) -> tuple[tuple[int, ...], ...]:
        """Return the sizes of the tiles' cores along each axis."""
        whole = self.plan.grid.all_blocks
        return tuple(
            tuple(
                get_index_shape(map_index(self.plan.grid.get_core((*whole[:a], tile, *whole[a + 1 :]))))[a]
                for tile in tiles
            )
            for a, tiles in enumerate(self.tiles)
        )

    def resolve_sample(self, sample: Observation) -> tuple[Noise | None, Prior]:
        prior, effort = self.plan.options.prior or "auto", self.plan.options.effort
        threads = runtime.resolve_thread_count(self.workers, self.thread_limit)
        return resolve_from_sample(
            resolve_noise_model(sample), self.shape, prior, effort, threads, not self.spec.noise_is_known
        )

    def compute_medians(self, cells: list[Array], *arrays: Array, block_id: tuple[int, ...]) -> Array:
        region = self._get_region(block_id)
        return compute_cell_medians(
            self.spec.bind_arrays(*arrays, index=self.plan.grid.get_core(region)), self.plan.grid, region, cells
        )

    def _attach_noise(self, part: Observation, noise: Noise | None, window: Index) -> Observation:
        """`part` lies under `window` in the array that `noise` describes."""
        if noise is None:
            return part
        return part.with_noise(Observation(np.broadcast_to(0, self.shape), self.spec.axes, noise).crop(window).noise)

    def restore(
        self, models: Any, *arrays: Array, resolved: Any, coarse_inpainting: Any, block_id: tuple[int, ...]
    ) -> Array:
        """`models` is None, or holds the noise of each frame of the tile."""
        region = self._get_region(block_id)
        window = self.plan.grid.get_window(region, self.plan.options.fill)
        observation = self.spec.bind_arrays(*arrays, index=window)
        noise, plan = (resolved[0], self.plan.replace_prior(resolved[1])) if resolved else (None, self.plan)
        # Dask runs tiles side by side, so a tile takes only the cores that the others leave.
        threads = max(
            1, runtime.resolve_thread_count(self.workers, self.thread_limit) // math.prod(map(len, self.tiles))
        )
        plan = plan.replace_resources(plan.options.seed, threads)
        with runtime.unpin_thread():
            if models is None:
                return restore_region(self._attach_noise(observation, noise, window), region, plan, coarse_inpainting)
            result = np.empty(get_index_shape(self.plan.grid.get_core(region)), get_block_dtype(observation, plan))
            for coordinates in np.ndindex(models.shape):
                frame = make_broadcast_index(coordinates, models.shape)
                blocks = tuple(indices[part] for indices, part in zip(region, frame, strict=True))
                part = self._attach_noise(
                    observation.crop(frame), models[coordinates], self.plan.grid.get_window(blocks, plan.options.fill)
                )
                result[frame] = restore_region(part, blocks, plan, coarse_inpainting)
            return result


def _group_blocks(grid: Grid, chunk: tuple[int, ...]) -> tuple[tuple[range, ...], ...]:
    """Group blocks into tiles of about the size of a chunk, so that the graph is no larger than the user's."""
    sides = [edges[1] for edges in grid.edges]
    counts = [max(1, round(length / side)) for length, side in zip(chunk, sides, strict=True)]
    while math.prod(counts) * math.prod(sides) > MAX_TILE_SAMPLES and max(counts) > 1:
        counts[counts.index(max(counts))] //= 2
    return tuple(
        tuple(itertools.starmap(range, itertools.pairwise([*blocks[::count], blocks.stop])))
        for blocks, count in zip(grid.all_blocks, counts, strict=True)
    )


def _rechunk_to_tiles(array: Any, chunks: tuple[tuple[int, ...], ...]) -> Any:
    array_chunks = tuple(sizes if n > 1 else (1,) for sizes, n in zip(chunks, array.shape, strict=True))
    return array.rechunk(array_chunks, method="tasks")


def _add_halo(array: Any, margins: tuple[int, ...]) -> Any:
    depth = {axis: margin * (array.shape[axis] > 1) for axis, margin in enumerate(margins)}
    return da.overlap.overlap(array, depth, "none", allow_rechunk=False) if any(depth.values()) else array


def _delay_coarse_inpainting(job: _Job, arrays: list[Any]) -> Any:
    cells = compute_cell_edges(job.plan.grid, job.spec.axes)
    medians = da.map_blocks(
        functools.partial(job.compute_medians, cells),
        *(_rechunk_to_tiles(array, job.compute_chunks()) for array in arrays),
        chunks=job.compute_chunks(lambda index: find_cells(index, cells)),
        meta=np.empty((0,) * len(cells)),
    )
    return dask.delayed(functools.partial(CoarseInpainting.from_medians, cells=cells, axes=job.spec.axes))(medians)


def _estimate_boxed_noise(spec: ObservationSpec, *arrays: Array) -> Array:
    return np.full((1,) * len(spec.shape), resolve_noise_model(spec.bind_arrays(*arrays)).noise, object)


def _estimate_frame_models(observation: Observation) -> Any:
    """Return a lazy array with the noise model of each frame, from crops of that frame alone."""
    spec, arrays = split_arrays(sample_observation(observation, every_frame=True, min_frame_pixels=FRAME_SAMPLE_PIXELS))
    frames = {axis: 1 if axis in spec.axes.batch else -1 for axis in range(len(spec.shape))}
    return da.map_blocks(
        functools.partial(_estimate_boxed_noise, spec),
        *(_convert_to_dask(array).rechunk(frames, method="tasks") for array in arrays),
        chunks=(1,) * len(frames),
        meta=np.empty((0,) * len(frames), object),
    )


def _defer_read(steps: list[Any], array: Any) -> Any:
    """Return `array`, read again once `steps` are done, so that chunks do not wait for them in memory.

    Dask can copy only chunk-by-chunk operations reliably, and data that is in memory already needs no copy.
    """
    graph = array.__dask_graph__()
    by_chunk = {name for name, layer in graph.layers.items() if isinstance(layer, Blockwise)}
    derived = {name for name, sources in graph.dependencies.items() if sources}
    return bind(array, steps) if by_chunk and derived <= by_chunk else array


def restore_lazily(observation: Observation, options: Options, workers: int | None) -> Any:
    """Return a Dask array with the chunks of `g`. Nothing is computed."""
    spec, arrays = split_arrays(observation)
    arrays = [_convert_to_dask(array) for array in arrays]
    g, dtype = arrays[0], observation.result_dtype
    dtype = make_uncertainty_dtype(dtype) if options.estimate == "posterior" else dtype
    if g.size == 0:
        return da.empty(g.shape, dtype=dtype, chunks=g.chunks)
    plan = make_plan(options, observation, is_lazy=True)
    grid = plan.grid
    job = _Job(spec, g.shape, plan, _group_blocks(grid, g.chunksize), workers, runtime.get_thread_limit())
    by_frame = spec.noise is None and not plan.has_series and any(grid.halo) and omits_frames(observation)
    resolved = coarse_inpainting = None
    if not spec.noise_is_known or plan.selection is not None:
        resolved = dask.delayed(job.resolve_sample)(_delay_sample(observation))
    if options.fill and any(grid.halo):
        coarse_inpainting = _delay_coarse_inpainting(job, arrays)
    if g.size > MAX_SAMPLE_SIZE and (first := [step for step in (resolved, coarse_inpainting) if step is not None]):
        arrays = [_defer_read(first, array) for array in arrays]
    result = da.map_blocks(
        job.restore,
        _rechunk_to_tiles(_estimate_frame_models(observation), job.compute_chunks()) if by_frame else None,
        *(
            _add_halo(_rechunk_to_tiles(array, job.compute_chunks()), grid.get_margins(options.fill))
            for array in arrays
        ),
        resolved=resolved,
        coarse_inpainting=coarse_inpainting,
        chunks=job.compute_chunks(),
        meta=np.empty((0,) * g.ndim, dtype),
    )
    return result.rechunk(g.chunks, method="tasks")
