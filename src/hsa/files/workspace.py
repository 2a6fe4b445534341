"""The hidden directory in which an output is staged.

Its name is derived from the output's, so the next run finds what a killed run has left, and resumes or deletes it.
"""

import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hsa._platform import filesystem

from .image_file import FileError

BACKUP_NAME = "replaced"  # of an old store, between the two renames that replace it
_WORKSPACE_PREFIX = ".hsa-"
_LOCK_NAME, _CHECKPOINT_NAME, _DIGEST_NAME, _DEFAULT_JOB_ID = "lock", "finished", "digest", "scratch"
_MAX_NAME_LENGTH = 40  # characters of the output's name, which keeps ours within every file system's limit


def get_workspace_path(path: Path) -> Path:
    final = path.resolve()
    name = filesystem.normalise_case(final.name)  # Two names of one file must share a lock.
    return final.parent / f"{_WORKSPACE_PREFIX}{name[:_MAX_NAME_LENGTH]}-{zlib.crc32(os.fsencode(name)):08x}"


def get_output_directory(path: Path) -> Path:
    """Return the directory in which the file at `path` will end up: `path` may be a staging path."""
    parents = filesystem.remove_long_path_prefix(path.resolve()).parents
    is_staged = len(parents) > 2 and parents[1].name.startswith(_WORKSPACE_PREFIX)
    return parents[2 if is_staged else 0]


@contextmanager
def open_staging_directory(path: Path, job_id: str | None) -> Iterator[Path]:
    """Yield a directory in which to stage `path`. With a `job_id`, its finished blocks survive an interruption."""
    if filesystem.is_reserved_name(path.name):
        raise FileError(f"cannot write {path}: Windows reserves that name, or one of its characters")
    # A staging path is up to 90 characters longer than `path`.
    final, workspace = map(filesystem.add_long_path_prefix, (path.resolve(), get_workspace_path(path)))
    with _lock_workspace(workspace, path):
        directory = workspace / (job_id or _DEFAULT_JOB_ID)
        is_resumed = _has_finished_blocks(directory)
        retained: list[Path] = []
        try:
            _restore_backup(workspace, final)
            if not is_resumed:
                filesystem.remove_tree(directory)
            directory.mkdir(exist_ok=True)
            yield directory
        except BaseException as error:
            # Invalid input or a full disk would fail again, but an earlier run's blocks are always retained.
            is_transient = isinstance(error, ConnectionError | filesystem.FileInUseError)
            is_interruption = is_transient or not isinstance(error, Exception)
            retained = [entry for entry in workspace.iterdir() if _has_finished_blocks(entry)]
            if directory in retained and (is_interruption or is_resumed):
                location = get_workspace_path(path)
                error.add_note(f"the same command will continue from the finished blocks, which are in {location}")
            elif directory in retained:
                retained.remove(directory)
            raise
        finally:
            _restore_backup(workspace, final)
            _remove_trees(
                [entry for entry in workspace.iterdir() if entry not in retained] if retained else [workspace]
            )


def prepare_checkpoint_directory(staging_path: Path, digest: str) -> Path:
    """Return the directory that records the finished blocks of `staging_path`.

    Blocks of other jobs are deleted, as are those that were computed under another `digest` of the inputs.
    """
    directory = staging_path.parent
    checkpoint_directory, digest_path = directory / _CHECKPOINT_NAME, directory / _DIGEST_NAME
    _remove_trees([entry for entry in directory.parent.iterdir() if entry != directory])
    if not digest_path.is_file() or digest_path.read_text() != digest:
        for stale in filter(Path.exists, (checkpoint_directory, staging_path)):
            shutil.rmtree(stale)
        digest_path.write_text(digest)
    checkpoint_directory.mkdir(exist_ok=True)
    return checkpoint_directory


def _remove_trees(directories: list[Path]) -> None:
    for directory in directories:
        filesystem.remove_tree(directory)  # This skips regular files, such as the lock.


def _has_finished_blocks(directory: Path) -> bool:
    return (directory / _CHECKPOINT_NAME).is_dir() and any((directory / _CHECKPOINT_NAME).iterdir())


def _restore_backup(workspace: Path, final: Path) -> None:
    """Roll back a replacement that was interrupted between its two renames."""
    for backup in workspace.glob(f"*/{BACKUP_NAME}"):
        if not final.exists():
            filesystem.rename_path(backup, final)
        _remove_trees([backup])


@contextmanager
def _lock_workspace(workspace: Path, path: Path) -> Iterator[None]:
    """Create `workspace` if needed, and lock it. It is deleted afterwards if it is empty."""
    with ExitStack() as stack:
        try:
            try:
                filesystem.make_private_directory(workspace)
            except FileExistsError:
                if filesystem.is_foreign_directory(workspace):
                    raise FileError(f"cannot write {path}: {workspace} exists, and belongs to another user") from None
            stack.callback(_remove_empty_directory, workspace)
            stack.enter_context(filesystem.lock_file(workspace / _LOCK_NAME))
        except filesystem.LockHeldError:
            raise FileError(f"cannot write {path}: another run is writing it") from None
        except OSError as error:
            raise FileError(f"cannot write to the directory {path.parent}: {error.strerror}") from None
        yield


def _remove_empty_directory(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()
