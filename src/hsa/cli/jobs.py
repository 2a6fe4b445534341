"""Identify a run and its inputs, so that a checkpoint is resumed only by a run with a bitwise identical result."""

import hashlib
import itertools
import os
import pickle
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hsa
from hsa._platform.runtime import resolve_thread_count

from ..files.dependencies import list_data_files
from .arguments import OUTPUT_FLAGS, get_side_input_paths

# These change the location, speed or verbosity of a run, but not its result.
_IGNORED_FLAGS = (
    *OUTPUT_FLAGS,
    "inputs",
    "format",
    "force",
    "quiet",
    "verbose",
    "progress",
    "workers",
    "scheduler",
    "max_pixels",
)
_HASH_BATCH_SIZE = 256  # files queued at once, which bounds memory use and the delay after Ctrl-C


def compute_job_id(source: Path, flags: Namespace) -> str:
    """Hash the version, the path `source` and the flags that affect the result."""
    digest = hashlib.sha256(hsa.__version__.encode())
    for name, value in sorted((vars(flags) | {"source": source}).items()):
        if name not in _IGNORED_FLAGS:
            digest.update(pickle.dumps((name, str(value.resolve()) if isinstance(value, Path) else value)))
    return digest.hexdigest()[:32]


def compute_input_digest(source: Path, flags: Namespace) -> str:
    """Hash the names and contents of all files that the run reads. Copying tools preserve timestamps and sizes."""
    roots = [source, *get_side_input_paths(flags).values()]
    paths = [path for root in roots for path in list_data_files(root.resolve())]
    digest = hashlib.sha256()
    with ThreadPoolExecutor(resolve_thread_count(flags.workers)) as pool:
        for batch in itertools.batched(paths, _HASH_BATCH_SIZE, strict=False):
            digest.update(b"".join(pool.map(_hash_file, batch)))
    return digest.hexdigest()


def _hash_file(path: Path) -> bytes:
    with path.open("rb") as file:
        return os.fsencode(path) + b"\0" + hashlib.file_digest(file, "sha256").digest()


def stat_data_files(path: Path) -> dict[Path, tuple[int, int, int]]:
    """Return the size and timestamps of each file of an input, to detect a concurrent writer."""
    statuses = {entry: entry.stat() for entry in list_data_files(path)}
    return {entry: (status.st_size, status.st_mtime_ns, status.st_ctime_ns) for entry, status in statuses.items()}
