"""Refuse any output that would replace, delete or modify a file that the call reads."""

import os
from argparse import Namespace
from collections import defaultdict
from pathlib import Path

from ..files import FileError
from ..files.dependencies import list_dependencies
from ..files.formats import is_zarr
from ..files.side_files import list_side_files
from ..files.workspace import get_workspace_path
from .arguments import get_side_input_paths


def get_file_id(path: Path) -> object:
    """Return a key that is equal for two names of one file, also on a case-insensitive file system."""
    if not os.path.exists(path) or not (status := path.stat()).st_ino:  # Some network drives report 0 for every file.
        return os.path.normcase(os.path.realpath(path))
    return status.st_dev, status.st_ino


def is_same_file(first: Path, second: Path) -> bool:
    return get_file_id(first) == get_file_id(second)


def get_ancestor_ids(path: Path) -> list[object]:
    return [get_file_id(parent) for parent in Path(os.path.realpath(path)).parents]


class ProtectedPaths:
    """The inputs, the files that flags name, and the dependencies and side files of both."""

    def __init__(self, flags: Namespace) -> None:
        # Each maps a file ID to {the ID of an input, or the name of a flag: a description for error messages}.
        self._readers: dict[object, dict[object, str]] = defaultdict(dict)
        self._descendant_readers: dict[object, dict[object, str]] = defaultdict(dict)
        for path in flags.inputs:
            self._add_input(path, get_file_id(path), str(path))
        for name, path in get_side_input_paths(flags).items():
            self._add_input(path, name, f"--{name.replace('_', '-')} {path}")

    def _add_input(self, path: Path, reader: object, description: str) -> None:
        if os.path.isdir(path) and not is_zarr(path):  # A shell glob may match the output directory.
            return
        try:
            related = [*list_dependencies(path), *map(path.with_name, list_side_files(path))]
        except OSError, ImportError:  # Reading the input reports this, without stopping the batch.
            related = []
        for entry in (path, *related):
            text = description if entry is path else f"a part of {description}"
            self._readers[get_file_id(entry)].setdefault(reader, text)
            for ancestor_id in get_ancestor_ids(entry):
                self._descendant_readers[ancestor_id].setdefault(reader, text)

    def check_output(self, path: Path, replaceable: Path | None = None) -> None:
        """Raise FileError if `path` overlaps a protected path, except `replaceable` where nothing else reads it."""
        file_id = get_file_id(path)
        exempt = file_id if replaceable is not None and is_same_file(path, replaceable) else None
        conflicts = [
            ("it is an input", self._readers, file_id),
            ("an input lies inside it", self._descendant_readers, file_id),
            ("an input lies in its staging directory", self._descendant_readers, get_file_id(get_workspace_path(path))),
            *(("it lies inside an input", self._readers, ancestor_id) for ancestor_id in get_ancestor_ids(path)),
        ]
        for cause, readers, key in conflicts:
            for reader, description in readers.get(key, {}).items():
                if not reader == key == exempt:
                    raise FileError(f"cannot write {path}: {cause} ({description})")
