"""Select the compiled modules for this processor, and the thread count for this process."""

import contextlib
import functools
import importlib
import math
import mmap
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hsa._base.checks import validate_int

STACK_BYTES = 12 * 2**20  # the default stack of 8 MB, and a margin
SERIAL_FRACTION = 0.08  # of a job's work, which its own threads cannot share

if sys.platform in ("win32", "darwin"):
    # These wheels bundle LLVM's OpenMP, which aborts the process if it finds a second copy, such as PyTorch's or MKL's.
    os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "True")

# The baseline build runs on every processor, so it detects the instruction sets.
baseline: Any = importlib.import_module("hsa._core")
SUPPORTED: tuple[str, ...] = tuple(baseline.detect_instruction_sets())

instruction_set = os.environ.get("HSA_INSTRUCTION_SET") or SUPPORTED[0]
if instruction_set not in SUPPORTED:
    raise ImportError(f"HSA_INSTRUCTION_SET is {instruction_set!r}, but this processor supports only {SUPPORTED}")

# Under OMP_PROC_BIND or OMP_PLACES, OpenMP pins the thread that loads it, and so every thread that this one starts.
BOUND_CORES: set[int] = baseline.get_bound_cores() if hasattr(os, "sched_setaffinity") else set()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=baseline.release_threads)


@functools.cache
def _import_variant(name: str, variant: str) -> Any:
    # Cython registers every variant under `name` if that is free, which would hide the baseline build.
    importlib.import_module(name)
    return importlib.import_module(name + variant)


def _import_simd_module(name: str, suffix: str = "") -> Any:
    return _import_variant(name, suffix if instruction_set == "baseline" else f"_{instruction_set}{suffix}")


def load_kernel(dtype: Any) -> Any:
    """Return the compiled sweep for `dtype`, which is float32 or float64."""
    return _import_simd_module("hsa._core", "_double" if dtype == np.float64 else "")


def load_convolution() -> Any:
    """Return the compiled convolution."""
    return _import_simd_module("hsa._nn._convolution")


def load_matrix_kernels() -> Any:
    """Return the compiled matrix products."""
    return _import_simd_module("hsa._platform._matrices")


def load_patch_kernels() -> Any:
    """Return the compiled matching and filtering of patches."""
    return _import_simd_module("hsa._stages._patch_groups")


def load_window_filter() -> Any:
    """Return the compiled Fourier filter of overlapping windows."""
    return _import_simd_module("hsa._stages._windows")


def load_pixelwise_kernels() -> Any:
    """Return the compiled arithmetic around the network and the residual tests."""
    return _import_simd_module("hsa._stages._pixelwise")


def _read_text(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""


@functools.cache
def read_cgroup_quota(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> float:
    """Return the smallest CPU quota, in cores, of this process's control groups (version 1 or 2)."""
    quota = math.inf
    for path in [*re.findall(r"^\d+:(?:|(?:\w+,)*cpu(?:,\w+)*):/(.*)", _read_text(membership), re.MULTILINE), ""]:
        group = Path(path)
        for directory in (group, *group.parents):
            v1_directory = root / "cpu" / directory
            for limit in (
                _read_text(root / directory / "cpu.max").split(),
                (
                    _read_text(v1_directory / "cpu.cfs_quota_us") + _read_text(v1_directory / "cpu.cfs_period_us")
                ).split(),
            ):
                if len(limit) == 2 and limit[0].isdigit():
                    quota = min(quota, int(limit[0]) / int(limit[1]))
    return quota


def _count_cores() -> int:
    return len(BOUND_CORES) or os.process_cpu_count() or 1


def get_thread_limit() -> float:
    """Return the limit that OMP_NUM_THREADS or threadpoolctl set for this thread, if it is below the core count."""
    match = re.match(r"\s*(\d+)", os.environ.get("OMP_NUM_THREADS", ""))
    limit = baseline.get_thread_limit() or (int(match[1]) if match else 0)
    return limit if 0 < limit < _count_cores() else math.inf


def resolve_thread_count(workers: int | None, limit: float = math.inf) -> int:
    """Return `workers`, or for None the minimum of `limit`, OpenMP's limit, the affinity and the cgroup quota."""
    if workers is not None:
        return validate_int("workers", workers)
    return math.ceil(min(_count_cores(), limit, get_thread_limit(), read_cgroup_quota()))


def partition_threads(threads: int, jobs: int, max_concurrent_jobs: int) -> tuple[int, int]:
    """Return the number of concurrent jobs, and the thread count of each. `max_concurrent_jobs` limits memory."""
    if not baseline.HAS_OPENMP or (BOUND_CORES and jobs >= threads):  # bound teams would all take the same cores
        return min(threads, jobs), 1
    max_workers = 1 if BOUND_CORES else max(1, min(threads, max_concurrent_jobs))

    def estimate_duration(worker_count: int) -> float:
        """Apply Amdahl's law."""
        return math.ceil(jobs / worker_count) * (SERIAL_FRACTION + (1 - SERIAL_FRACTION) / (threads // worker_count))

    worker_count = min(range(1, max_workers + 1), key=estimate_duration)
    return worker_count, threads // worker_count


@contextlib.contextmanager
def unpin_thread() -> Iterator[None]:
    """Let the calling thread run on any of `BOUND_CORES`."""
    if not BOUND_CORES:
        yield
        return
    baseline.enter_openmp()
    pinned = os.sched_getaffinity(0)
    os.sched_setaffinity(0, BOUND_CORES)
    try:
        yield
    finally:
        os.sched_setaffinity(0, pinned)


def limit_threads_by_memory(threads: int) -> int:
    """Return `threads`, or 1 if their stacks exceed a memory limit: libgomp would terminate the process."""
    try:
        if threads > 1:
            mmap.mmap(-1, (threads - 1) * STACK_BYTES, access=mmap.ACCESS_COPY).close()  # No page is touched.
    except OSError:
        return 1
    return threads


def limit_threads(threads: int, job_count: int) -> int:
    """Return the size of a team of up to `threads`, for `job_count` parts of work that are each worth a thread."""
    return limit_threads_by_memory(max(1, min(threads, job_count)))
