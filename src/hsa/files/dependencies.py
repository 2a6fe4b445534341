"""The files that are opened when an input is read."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .formats import HDF5, ZARR, detect_format
from .image_file import FileError


def walk_tree(directory: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield every entry below `directory`, parents first. Symbolic links are followed unless they form a cycle."""
    ancestors |= {directory.resolve()}
    for entry in sorted(directory.iterdir()):
        yield entry
        if entry.is_dir() and not any(ancestor.is_relative_to(entry.resolve()) for ancestor in ancestors):
            yield from walk_tree(entry, ancestors)


def list_dependencies(path: Path) -> list[Path]:
    """Return the symbolic links in a Zarr store, or the other files that an HDF5 file refers to."""
    with suppress(FileError):  # Reading the file reports it.
        if (file_format := detect_format(path)) is ZARR:
            return [entry for entry in walk_tree(path) if _is_link(entry) and not is_cyclic_link(entry)]
        if file_format is HDF5:
            return HDF5.load().list_external_files(path)
    return []


def _is_link(path: Path) -> bool:
    return path.is_symlink() or path.is_junction()


def is_cyclic_link(path: Path) -> bool:
    return _is_link(path) and path.parent.resolve().is_relative_to(path.resolve())


def list_data_files(path: Path) -> list[Path]:
    """Return every regular file that holds a part of the input at `path`."""
    entries = walk_tree(path) if path.is_dir() else [path, *list_dependencies(path)]
    return [entry for entry in entries if os.path.isfile(entry)]
