"""Atomic replacement of output files and stores."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hsa._platform import filesystem

from .formats import is_zarr
from .image_file import FileError
from .streams import translate_write_errors
from .workspace import BACKUP_NAME, open_staging_directory

_WRITE_PERMISSION_BITS = 0o222


def _check_replaceable(path: Path, force: bool) -> None:
    if not path.exists():
        return
    if not (path.is_file() or is_zarr(path) or (path.is_dir() and not any(path.iterdir()))):
        raise FileError(f"cannot write {path}: it exists, and is neither a file nor a Zarr store")
    if not force:
        raise FileError(f"{path} exists: pass --force to replace it")
    for directory, _, _ in os.walk(path):  # Renaming a store and deleting its files need write permission.
        if not (os.access(directory, os.W_OK) and os.stat(directory).st_mode & _WRITE_PERMISSION_BITS):
            raise FileError(f"cannot replace {path}: the directory {directory} is read-only")
    filesystem.check_renamable(path)


def _sync_tree(path: Path) -> None:
    """Flush a file or a store to disk. Some file systems report ENOSPC only at this point."""
    if path.is_file():
        filesystem.sync_file(path)
    for directory, _, names in path.walk():
        for name in names:
            if not (directory / name).is_symlink():
                filesystem.sync_file(directory / name)
        filesystem.sync_directory(directory)


def _replace_path(staging_path: Path, final: Path, backup: Path) -> None:
    if final.exists():
        if final.is_dir() == staging_path.is_dir():
            shutil.copymode(final, staging_path)
        if final.is_dir() or staging_path.is_dir():  # Only a regular file replaces another in one rename.
            filesystem.rename_path(final, backup)
    filesystem.rename_path(staging_path, final)
    filesystem.sync_directory(final.parent)


@contextmanager
def stage_outputs(*paths: Path, force: bool = False, job_id: str | None = None) -> Iterator[list[Path]]:
    """Yield a staging path for each of `paths`. If the block succeeds, all are synced, and then all are renamed.

    Entering checks that `paths` are writable, so enter before the restoration. With a `job_id`, a store's staging path
    holds what an interrupted run of that job has written.
    """
    with ExitStack() as stack:
        staging_paths = [stack.enter_context(open_staging_directory(path, job_id)) / path.name for path in paths]
        for path in paths:
            _check_replaceable(path, force)
        yield staging_paths
        for path, staging_path in zip(paths, staging_paths, strict=True):
            _check_replaceable(path, force)
            with translate_write_errors(path):
                _sync_tree(staging_path)
        for path, staging_path in zip(paths, staging_paths, strict=True):
            # `resolve` keeps a symbolic link, and replaces its target.
            final = filesystem.add_long_path_prefix(path.resolve())
            _replace_path(staging_path, final, staging_path.parent / BACKUP_NAME)
