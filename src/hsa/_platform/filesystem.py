"""File operations whose behaviour differs between Windows and POSIX systems."""

import os
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hsa._base.extras import import_optional

# Virus scanners and indexers briefly open each new file, and Windows cannot rename a file while it is open.
_RETRY_DELAYS_SECONDS = (0.02, 0.1, 0.5, 1, 2) if sys.platform == "win32" else ()
_LONG_PATH_PREFIX, _LONG_NETWORK_PATH_PREFIX = "\\\\?\\", "\\\\?\\UNC\\"


class FileInUseError(PermissionError):
    """Another program has a file open, which on Windows prevents its replacement."""


class LockHeldError(Exception):
    """Another process or thread holds the lock."""


def add_long_path_prefix(path: Path) -> Path:
    """Return a name of the resolved `path` that is exempt from Windows's default limit of 260 characters."""
    name = str(path)
    if sys.platform != "win32" or name.startswith(_LONG_PATH_PREFIX):
        return path
    return Path(_LONG_NETWORK_PATH_PREFIX + name[2:] if name.startswith("\\\\") else _LONG_PATH_PREFIX + name)


def remove_long_path_prefix(path: Path) -> Path:
    if sys.platform != "win32":
        return path
    return Path(str(path).replace(_LONG_NETWORK_PATH_PREFIX, "\\\\").removeprefix(_LONG_PATH_PREFIX))


def normalise_case(name: str) -> str:
    """Return `name` in lower case on the systems whose default file system ignores case."""
    return name.lower() if sys.platform in ("win32", "darwin") else name


def is_reserved_name(name: str) -> bool:
    """Return whether no ordinary file can have this name, as with "nul" or "12:30.tif" on Windows."""
    return sys.platform == "win32" and os.path.isreserved(os.path.join(os.curdir, name))


def make_private_directory(path: Path) -> None:
    """Create a directory that other users cannot enter, unless that would also restrict the files moved out of it."""
    # On Windows, mode 0o700 sets an owner-only access list, which files inherit and keep when they are renamed.
    path.mkdir(0o777 if sys.platform == "win32" else 0o700)


def is_foreign_directory(path: Path) -> bool:
    """Return whether `path` is a link, or belongs neither to this user nor to the owner of its parent."""
    if path.is_symlink() or path.is_junction():
        return True
    return sys.platform != "win32" and path.stat().st_uid not in (os.geteuid(), path.parent.stat().st_uid)


def sync_file(path: Path) -> None:
    """Flush a file to disk."""
    if sys.platform == "win32":  # It requires write access. Opening in text mode would delete a last byte of 0x1A.
        _sync_path(path, os.O_RDWR | os.O_BINARY)
    else:
        _sync_path(path, os.O_RDONLY)


def sync_directory(path: Path) -> None:
    with suppress(OSError):  # Windows and some network file systems do not support it.
        _sync_path(path, os.O_RDONLY)


def _sync_path(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def rename_path(source: Path, target: Path) -> None:
    """Rename a file or a directory. A file atomically replaces one at `target`."""
    for delay_seconds in _RETRY_DELAYS_SECONDS:
        with suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(delay_seconds)
    return os.replace(source, target)


def check_renamable(path: Path) -> None:
    """Raise PermissionError if Windows would refuse to replace `path`. POSIX replaces open and read-only files."""
    if sys.platform != "win32":
        return
    if path.is_file() and not os.access(path, os.W_OK):
        raise PermissionError(f"cannot replace {path}: it is read-only")
    try:
        rename_path(path.resolve(), path.resolve())  # This requests the same access, and changes nothing.
    except PermissionError as error:
        raise FileInUseError(f"cannot replace {path}: close any program that has it open ({error.strerror})") from None


def remove_tree(directory: Path) -> None:
    """Delete as much of `directory` as possible. A regular file or a link at that path is left as it is."""

    def retry_unlink(function: Callable[..., object], name: str, error: BaseException) -> None:
        if sys.platform == "win32" and function is os.unlink:  # Windows does not delete a read-only file.
            with suppress(OSError):
                os.chmod(name, stat.S_IWRITE, follow_symlinks=False)
                os.unlink(name)

    shutil.rmtree(directory, onexc=retry_unlink)


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Create and lock the file `path`, or raise LockHeldError. The kernel releases it however the process ends.

    On Windows, where the holder cannot delete the file while it is locked, it is deleted on release.
    """
    lock_descriptor = import_optional("filelock", "cli").lock_descriptor
    try:
        with path.open("ab") as file:
            with suppress(OSError):  # Some cluster file systems have no locks.
                if not lock_descriptor(file.fileno(), blocking=False):
                    raise LockHeldError(path)
            yield
    finally:
        if sys.platform == "win32":
            with suppress(OSError):  # It fails if another process has opened the file since.
                path.unlink()
