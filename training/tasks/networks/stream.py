"""Worker processes that generate examples without end, and pass them through shared memory."""

import math
import mmap
import os
import queue
import traceback
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import Self

import numpy as np

from hsa._base.checks import Array
from training.config import Config
from training.datasets.source import ImageSource
from training.sampling import Rng
from training.tasks.base import Rows
from training.workers import prepare_fork

SLOTS_PER_WORKER = 3
MAX_CONSECUTIVE_FAILURES = 5
POLL_TIMEOUT_SECONDS = 0.5


def _allocate_shared(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    return np.frombuffer(mmap.mmap(-1, math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


class ExampleStream:
    """A context manager over the workers. Each fills a free slot with whole examples, and queues it as ready."""

    def __init__(
        self, generate: Callable[[ImageSource, Rng], Rows], template: Rows, slot_size: int, config: Config, seed: int
    ) -> None:
        """`template` has the keys, row shapes and types of what `generate` returns."""
        context, slot_count = prepare_fork(config), SLOTS_PER_WORKER * config.worker_count
        self._generate, self._slot_size, self._config, self._parent_id = generate, slot_size, config, os.getpid()
        self._slots = {k: _allocate_shared((slot_count, slot_size, *x.shape[1:]), x.dtype) for k, x in template.items()}
        self._free_slots, self._ready_slots = context.Queue(), context.Queue()
        self._workers = [
            context.Process(target=self._run_worker, args=([config.seed, seed, index],), daemon=True)
            for index in range(config.worker_count)
        ]

    def __enter__(self) -> Self:
        for worker in self._workers:
            worker.start()
        for slot in range(SLOTS_PER_WORKER * len(self._workers)):
            self._free_slots.put(slot)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        for worker in self._workers:
            worker.terminate()
        for worker in self._workers:
            worker.join()

    def _iterate_examples(self, seed: list[int]) -> Iterator[Rows]:
        """Print and skip a failed example, as a rare one must not end a long run."""
        source, rng = ImageSource(self._config.image_directory, "training"), np.random.default_rng(seed)
        failure_count = 0
        while True:
            try:
                rows, failure_count = self._generate(source, rng), 0
            except Exception:
                failure_count += 1
                if failure_count == MAX_CONSECUTIVE_FAILURES:
                    raise
                traceback.print_exc()
            else:
                if rows:
                    yield rows

    def _acquire_slot(self) -> int:
        while os.getppid() == self._parent_id:
            try:
                return self._free_slots.get(timeout=POLL_TIMEOUT_SECONDS)
            except queue.Empty:
                continue
        raise SystemExit  # The trainer was killed.

    def _run_worker(self, seed: list[int]) -> None:
        slot, start = self._acquire_slot(), 0
        for rows in self._iterate_examples(seed):
            row_count = len(next(iter(rows.values())))
            if start + row_count > self._slot_size:
                self._ready_slots.put((slot, start))
                slot, start = self._acquire_slot(), 0
            for key, array in rows.items():
                self._slots[key][slot, start : start + row_count] = array
            start += row_count

    def iterate_ready(self, wait: bool = False) -> Iterator[Rows]:
        """Yield up to one slot per worker. The arrays are valid only until the next iteration."""
        if exit_codes := [worker.exitcode for worker in self._workers if worker.exitcode is not None]:
            raise RuntimeError(f"example workers ended with the exit codes {exit_codes}")
        for index in range(len(self._workers)):
            try:
                slot, row_count = self._ready_slots.get(wait and index == 0, POLL_TIMEOUT_SECONDS)
            except queue.Empty:
                return
            yield {key: array[slot, :row_count] for key, array in self._slots.items()}
            self._free_slots.put(slot)
