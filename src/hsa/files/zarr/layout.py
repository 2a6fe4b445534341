"""Which files in a store's directory belong to its arrays and groups, and a copy of all other files."""

import operator
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from hsa._base.extras import import_optional

from ..dependencies import is_cyclic_link, walk_tree

zarr = import_optional("zarr", "cli")

METADATA_FILE_NAMES = ("zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata")


def _is_node_file(node: Any, grid_shape: tuple[int, ...] | None, key: str) -> bool:
    """Return whether `key`, relative to the directory of `node`, is its metadata or one of its chunks."""
    if key in METADATA_FILE_NAMES or grid_shape is None:
        return key in METADATA_FILE_NAMES
    index = tuple(map(int, re.findall("[0-9]+", key))) if grid_shape else ()
    is_in_grid = len(index) == len(grid_shape) and all(map(operator.lt, index, grid_shape, strict=True))
    return is_in_grid and node.metadata.encode_chunk_key(index) == key


def _list_other_entries(root: Path, nodes: Iterable[Any]) -> Iterator[Path]:
    """Yield the entries below `root`, relative to it, except for the files of `nodes`."""
    owners = {
        node.path: (node, tuple(map(len, node.write_chunk_sizes)) if isinstance(node, zarr.Array) else None)
        for node in nodes
    }
    for entry in walk_tree(root):
        parts = entry.parts[len(root.parts) :]
        splits = (("/".join(parts[:depth]), "/".join(parts[depth:])) for depth in range(len(parts)))
        if not any(path in owners and _is_node_file(*owners[path], key) for path, key in splits):
            yield Path(*parts)


def list_foreign_files(root: Path, nodes: Iterable[Any]) -> list[str]:
    """Return the files that belong to none of `nodes`, such as a README."""
    return [entry.as_posix() for entry in _list_other_entries(root, nodes) if not (root / entry).is_dir()]


def copy_store(root: Path, destination: Path, skipped_arrays: Iterable[Any]) -> None:
    """Copy all but the metadata and chunks of `skipped_arrays`. Symbolic links are replaced by their targets.

    Unlike `shutil.copytree`, this stops at the first error, and a read-only source gives a writable copy.
    """
    destination.mkdir(exist_ok=True)
    for entry in _list_other_entries(root, skipped_arrays):
        source, target = root / entry, destination / entry
        if not source.exists() or is_cyclic_link(source):  # A dangling or cyclic link has no content to copy.
            target.unlink(missing_ok=True)
            target.symlink_to(source.readlink())
        elif source.is_dir():
            target.mkdir(exist_ok=True)
        else:
            shutil.copyfile(source, target)
