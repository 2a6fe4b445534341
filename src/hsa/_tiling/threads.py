"""Restore an array block by block, which bounds the memory and keeps the work in cache."""

import math
import threading
from collections.abc import Callable, Sequence

import numpy as np

from hsa._base.checks import Array
from hsa._base.progress import Progress, scale_progress, split_progress
from hsa._data.observation import Observation
from hsa._pipeline.arguments import resolve_noise_model
from hsa._pipeline.execute import find_missing, get_block_dtype, get_missing_value, restore_block
from hsa._pipeline.grid import Region, get_index_shape, iterate_blocks, make_relative_index
from hsa._pipeline.plan import Plan
from hsa._platform import runtime
from hsa._stages.denoising import Denoising
from hsa._tiling.coarse_inpainting import CoarseInpainting, compute_cell_edges, compute_cell_medians

# Active blocks may take 16 bytes for each sample of the array, or 48 MiB if that is more.
ACTIVE_BYTES_PER_SAMPLE, MIN_ACTIVE_BYTES = 16, 48 * 2**20
# For each sample of a block. Denoising takes 100 to 130 bytes under Gaussian noise, and up to 160 for counts.
DENOISING_BYTES_PER_SAMPLE, OTHER_BYTES_PER_SAMPLE = 140, 220
REPORT_SECONDS = 0.05


def _run_concurrently(
    run_job: Callable[[int, Progress], None], fractions: Sequence[float], worker_count: int, progress: Progress
) -> None:
    """Call `run_job(k, report)` for each fraction on `worker_count` threads. Only the caller's thread reports."""
    # Imported here, as it brings in logging, which would slow `import hsa`.
    from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait

    pending_jobs, lock, stop = iter(enumerate(fractions)), threading.Lock(), threading.Event()
    done = [0.0] * worker_count

    def run_worker(worker: int) -> None:
        def report(fraction: float) -> None:
            if stop.is_set():
                raise CancelledError
            done[worker] = fraction

        finished = 0.0
        while not stop.is_set():
            with lock:
                k, fraction = next(pending_jobs, (None, 0.0))
            if k is None:
                return
            with runtime.unpin_thread():
                run_job(k, scale_progress(report, finished, fraction))
            finished += fraction
            report(finished)

    with ThreadPoolExecutor(worker_count, "hsa") as pool:
        try:
            try:
                running = {pool.submit(run_worker, worker) for worker in range(worker_count)}
            except RuntimeError as error:  # A thread's stack could not be allocated.
                raise MemoryError(f"{error}; pass workers=1") from None
            while running:
                ended, running = wait(running, REPORT_SECONDS, FIRST_EXCEPTION)
                for future in ended:
                    future.result()
                if progress:
                    progress(sum(done))
        finally:
            stop.set()


def restore_region(
    observation: Observation,
    region: Region,
    plan: Plan,
    coarse_inpainting: CoarseInpainting | None,
    progress: Progress = None,
) -> Array:
    """Return the restored core of `region`, given its window. Without a noise model, each block estimates its own."""
    grid, options = plan.grid, plan.options
    if all(len(indices) == 1 for indices in grid.all_blocks):
        return restore_block(resolve_noise_model(observation), plan, progress)
    core, window = grid.get_core(region), grid.get_window(region, options.fill)
    result = np.empty(get_index_shape(core), get_block_dtype(observation, plan))
    blocks = list(iterate_blocks(region))
    sizes = [math.prod(get_index_shape(grid.get_window(block, False))) for block in blocks]
    active_bytes = max(ACTIVE_BYTES_PER_SAMPLE * result.size, MIN_ACTIVE_BYTES)
    sample_bytes = DENOISING_BYTES_PER_SAMPLE if isinstance(plan.method, Denoising) else OTHER_BYTES_PER_SAMPLE
    max_active_blocks = active_bytes // (sample_bytes * max(sizes))
    worker_count, threads = runtime.partition_threads(options.threads, len(blocks), max_active_blocks)

    def run_block(k: int, report: Progress) -> None:
        block = blocks[k]
        block_core, block_window = grid.get_core(block), grid.get_window(block, options.fill)
        if not options.fill and find_missing(observation.crop(make_relative_index(block_core, window))).all():
            result[make_relative_index(block_core, core)] = get_missing_value(result.dtype)
            return
        part = observation.crop(make_relative_index(block_window, window))
        if coarse_inpainting is not None and find_missing(part).any():
            part = coarse_inpainting.impute_block(resolve_noise_model(part), block_window, max(grid.halo))
        else:
            block_window = grid.get_window(block, False)
            part = resolve_noise_model(observation.crop(make_relative_index(block_window, window)))
        seed = options.seed.spawn_child(*(indices.start for indices in block))
        restored = restore_block(part, plan.replace_resources(seed, threads), report)
        result[make_relative_index(block_core, core)] = restored[make_relative_index(block_core, block_window)]

    if worker_count > 1:
        _run_concurrently(run_block, np.divide(sizes, sum(sizes)).tolist(), worker_count, progress)
    else:
        for k, report in enumerate(split_progress(progress, sizes)):
            run_block(k, report)
    return result


def restore_in_memory(observation: Observation, plan: Plan, progress: Progress) -> Array:
    axes, grid = observation.axes, plan.grid
    coarse_inpainting = None
    if plan.options.fill and any(grid.halo):
        cells = compute_cell_edges(grid, axes)
        coarse_inpainting = CoarseInpainting.from_medians(
            compute_cell_medians(observation, grid, grid.all_blocks, cells), cells, axes
        )
    return restore_region(observation, grid.all_blocks, plan, coarse_inpainting, progress)
