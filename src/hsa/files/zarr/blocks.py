"""The blocks in which an array is read and written, and the checkpoints of those that are finished."""

import functools
import itertools
import math
import os
import uuid
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hsa._base.checks import Array, is_lazy
from hsa._base.extras import import_optional

from ..image_file import FileError, Image, check_size

dask = import_optional("dask", "cli")
dask_array = import_optional("dask.array", "cli")

_TARGET_BLOCK_SAMPLES = 1 << 22  # Small chunks are merged up to this size, so that halos cost little.
_MAX_BLOCK_COUNT = 1_000_000

type Targets = Sequence[tuple[Image, Any]]  # images, each with the Zarr array that receives it


def _compute_block_shape(array: Any, axes: str) -> tuple[int, ...]:
    """Merge whole chunks, or shards, into blocks that are as close to cubic as possible."""
    shape = [max(1, min(pair)) for pair in zip(array.shards or array.chunks, array.shape, strict=True)]
    spatial_axes = [axis for axis in range(array.ndim) if not axes or axes[axis] in "ZYXS"]
    for group in (spatial_axes, range(array.ndim)):
        while 2 * math.prod(shape) <= _TARGET_BLOCK_SAMPLES and (
            growable := [axis for axis in group if shape[axis] < array.shape[axis]]
        ):
            shortest = min(growable, key=shape.__getitem__)
            shape[shortest] = min(2 * shape[shortest], array.shape[shortest])
    return tuple(shape)


def open_dask_array(array: Any, axes: str, max_block_samples: int) -> Any:
    """Wrap a Zarr array in a Dask array."""
    shape = _compute_block_shape(array, axes)
    check_size(shape, max_block_samples)
    if math.prod(-(-size // block) for size, block in zip(array.shape, shape, strict=True)) > _MAX_BLOCK_COUNT:
        raise FileError(f"too large: it claims {array.size:,} samples, over {_MAX_BLOCK_COUNT:,} blocks")
    return dask_array.from_array(array, shape, name=False, getitem=_read_block, inline_array=True)


def _read_block(array: Any, index: Any) -> Any:
    try:
        return array[index]
    except OSError, MemoryError:
        raise
    except Exception as error:  # Each codec has its own exception types.
        raise FileError(f"truncated or damaged Zarr chunk: {error}") from error


def write_stores(stores: Sequence[tuple[Targets, Path | None]]) -> None:
    """Compute and write the blocks of each store, except those with a valid record in its checkpoint directory."""
    pending = [item for store in stores for item in _build_write_tasks(*store)]
    if keys := [key for _, pending_keys in pending for key in pending_keys]:
        graph = dask.highlevelgraph.HighLevelGraph.merge(*(tasks.__dask_graph__() for tasks, _ in pending))
        dask.base.get_scheduler(cls=dask_array.Array)(dask_array.Array.__dask_optimize__(graph, keys), keys)


def _build_write_tasks(targets: Targets, checkpoint_directory: Path | None) -> Iterator[tuple[Any, list[Any]]]:
    """For each image, yield a Dask array whose blocks write it, and the keys of the blocks that must still run."""
    record_names = set(os.listdir(checkpoint_directory)) if checkpoint_directory else set()
    for array_index, (image, target) in enumerate(targets):
        shape = _compute_block_shape(target, image.axes)  # No two blocks share a chunk, so no lock is needed.
        data = image.data.rechunk(shape) if is_lazy(image.data) else dask_array.from_array(image.data, shape, False)
        task = functools.partial(_write_block, target, shape, checkpoint_directory, array_index)
        tasks = data.map_blocks(task, name=f"store-{uuid.uuid4().hex}", meta=np.empty((0,) * data.ndim, bool))
        pending_keys = [
            (tasks.name, *block_id)
            for block_id in itertools.product(*map(range, data.numblocks))
            if not (checkpoint_directory and (name := _get_record_name(array_index, block_id)) in record_names)
            or (checkpoint_directory / name).read_text()
            != _compute_checksum(_read_block(target, _get_region(block_id, shape)))
        ]
        if pending_keys:
            yield tasks, pending_keys


def _get_record_name(array_index: int, block_id: Sequence[int]) -> str:
    return ".".join(map(str, (array_index, *block_id)))


def _get_region(block_id: Sequence[int], shape: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(index * size, (index + 1) * size) for index, size in zip(block_id, shape, strict=True))


def _compute_checksum(block: Array) -> str:
    """After a power failure, a record may have reached the disk while its block has not."""
    return str(zlib.crc32(np.ascontiguousarray(block).view(np.uint8).data))


def _write_block(
    target: Any,
    shape: tuple[int, ...],
    checkpoint_directory: Path | None,
    array_index: int,
    block: Array,
    block_id: tuple[int, ...],
) -> bool:
    # A cluster's worker may outlive the run, and Zarr would recreate the directories of its discarded output.
    if checkpoint_directory is not None and not checkpoint_directory.is_dir():
        raise FileError(f"the staging directory {checkpoint_directory.parent} is deleted, or not visible to a worker")
    block = block.astype(target.dtype, copy=False)
    target[_get_region(block_id, shape)] = block
    if checkpoint_directory is not None:
        (checkpoint_directory / _get_record_name(array_index, block_id)).write_text(_compute_checksum(block))
    return True
