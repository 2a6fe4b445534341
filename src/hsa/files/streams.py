"""Byte streams: checked writes, transparent gzip compression, and length checks."""

import gzip
import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

from .image_file import FileError, check_size

_READ_BUFFER_BYTES = 1 << 20
_PADDING_BYTES = b"\0\xff \t\r\n"
_GZIP_LEVEL = 1  # Higher levels take several times as long, and save little on measured data.


class _CheckedFile(io.BufferedRandom):
    """A file without `fileno`. NumPy and Pillow would write to the descriptor directly, and ignore a short write."""

    def fileno(self) -> NoReturn:
        raise io.UnsupportedOperation("fileno")


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an OSError, such as a full disk, to a FileError that names `path`."""
    try:
        yield
    except ConnectionError:  # from the cluster, not from the disk
        raise
    except OSError as error:
        raise FileError(f"cannot finish writing {path.name}: {error.strerror or error}") from error


@contextmanager
def create_file(path: Path) -> Iterator[BinaryIO]:
    """Open a new file, with gzip compression if its suffix is .gz. An incomplete write raises a FileError."""
    with translate_write_errors(path), _CheckedFile(io.FileIO(str(path), "w+")) as file:
        if path.suffix.lower() != ".gz":
            yield file
            return
        gzip_file: Any = gzip.GzipFile(file.name, "wb", _GZIP_LEVEL, file, mtime=0)
        with gzip_file:
            yield gzip_file


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(3) == b"\x1f\x8b\x08"


def open_file(path: Path) -> Any:
    """Open a file for reading, with decompression if it has the gzip signature."""
    return gzip.open(path) if is_gzipped(path) else path.open("rb")


def check_file_length(path: Path, byte_count: int) -> None:
    """Raise if the file, after gzip decompression, has fewer than `byte_count` bytes. Memory use is constant."""
    with open_file(path) as file:
        length = file.seek(min(byte_count, sys.maxsize)) if is_gzipped(path) else path.stat().st_size
    if length < byte_count:
        raise FileError(f"truncated: it has {length:,} bytes, and its header requires at least {byte_count:,}")


def check_declared_size(path: Path, byte_count: int, shape: Sequence[int], limit: int) -> None:
    """Raise if a header declares more bytes than the file has, or more samples than `limit`."""
    if is_gzipped(path):  # Measuring its length decompresses it, which is slow if it is large.
        check_size(shape, limit)
    check_file_length(path, byte_count)
    check_size(shape, limit)


def is_padding(content: bytes) -> bool:
    return not content.strip(_PADDING_BYTES)


def describe_trailing_bytes(file: BinaryIO, examples: str = "") -> tuple[str, ...]:
    """Read to the end of `file`. Return an entry of `dropped_content` for those bytes, unless they are padding."""
    byte_count, has_content = 0, False
    while block := file.read(_READ_BUFFER_BYTES):
        byte_count, has_content = byte_count + len(block), has_content or not is_padding(block)
    return (f"{byte_count:,} bytes after the image's end{examples}",) if has_content else ()
