"""The step `generate`: write a task's training and validation examples, in shards."""

import functools
import hashlib
import math
import zlib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import hsa
from hsa._models.registry import WEIGHTS_DIRECTORY
from training.config import Config, TimeLimitError
from training.datasets.source import SPLITS, ImageSource, Split, list_image_files
from training.storage import compute_file_hash, read_arrays, read_json, write_arrays, write_json
from training.tasks.base import Rows, Task, concatenate_rows
from training.workers import prepare_fork

# A shard's examples share pools of generated images. Shards do not depend on the number of workers, nor do results.
MIN_SHARD_SIZE = 16


class Shard(NamedTuple):
    split: Split
    indices: range
    path: Path


def _list_shards(task: Task, directory: Path, split: Split, example_count: int) -> list[Shard]:
    size = max(MIN_SHARD_SIZE, math.ceil(example_count / task.max_shard_count))
    return [
        Shard(split, range(start, min(start + size, example_count)), directory / f"{split}_{start:07}.npz")
        for start in range(0, example_count, size)
    ]


@functools.cache
def _compute_source_hash() -> str:
    paths = (path for package in (hsa.__file__, __file__) for path in sorted(Path(package).parent.rglob("*.py")))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _describe_examples(task: Task, config: Config) -> dict[str, Any]:
    """Return everything that determines the examples."""
    files = {name: list_image_files(config.image_directory, name) for name in ("photo", "microscopy")}
    listing = [(path.name, path.stat().st_size) for paths in files.values() for path in paths]
    return {
        "dependencies": {name: compute_file_hash(WEIGHTS_DIRECTORY / name) for name in task.dependencies},
        "source_sha256": _compute_source_hash(),
        "data": {
            "image_counts": {name: len(paths) for name, paths in files.items()},
            "image_listing_sha256": hashlib.sha256(repr(listing).encode()).hexdigest(),
            "example_counts": {split: task.count_examples(split, config) for split in SPLITS},
            "seed": config.seed,
        },
    }


def _write_shard(task: Task, config: Config, shard: Shard) -> None:
    if config.is_past_deadline():
        raise TimeLimitError
    source, examples = ImageSource(config.image_directory, shard.split), []
    for index in shard.indices:
        rng = np.random.default_rng([config.seed, zlib.crc32(task.name.encode()), SPLITS.index(shard.split), index])
        try:
            examples.append(task.generate_example(index, source, rng))
        except Exception as error:
            error.add_note(f"while generating {shard.split} example {index} of {task.name}")
            raise
    write_arrays(shard.path, concatenate_rows(examples))


def generate_examples(task: Task, config: Config) -> None:
    """Write the shards that are missing. Those from other settings, models or code are replaced."""
    directory, metadata = config.get_example_directory(task.name), _describe_examples(task, config)
    metadata_path = directory / "metadata.json"
    if not metadata_path.exists() or read_json(metadata_path) != metadata:
        for path in [path for split in SPLITS for path in directory.glob(f"{split}_*.npz")]:
            path.unlink()
        write_json(metadata_path, metadata)
    counts = metadata["data"]["example_counts"]
    shards = [shard for split in SPLITS for shard in _list_shards(task, directory, split, counts[split])]
    if missing := [shard for shard in shards if not shard.path.exists()]:
        with ProcessPoolExecutor(min(config.worker_count, len(missing)), prepare_fork(config)) as executor:
            list(executor.map(functools.partial(_write_shard, task, config), missing))


def read_metadata(task: Task, config: Config) -> dict[str, Any]:
    path = config.get_example_directory(task.name) / "metadata.json"
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist; run the step generate for {task.name} first")
    return read_json(path)


def load_examples(task: Task, config: Config, split: Split) -> Rows:
    count = read_metadata(task, config)["data"]["example_counts"][split]
    paths = [shard.path for shard in _list_shards(task, config.get_example_directory(task.name), split, count)]
    if missing := [path for path in paths if not path.exists()]:
        raise FileNotFoundError(f"{missing[0]} does not exist; finish the step generate for {task.name} first")
    return concatenate_rows([read_arrays(path) for path in paths])
