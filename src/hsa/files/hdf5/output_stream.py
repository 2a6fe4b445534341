"""The stream through which HDF5 writes. The library may crash if a write fails while it closes an object."""

import io
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any


class _DeferredErrorStream(io.RawIOBase):
    """A file whose writes never raise. After the first error, kept in `error`, it holds further writes in memory."""

    def __init__(self, file: io.FileIO) -> None:
        self.error: OSError | None = None
        self._file, self._position, self._size = file, 0, file.seek(0, os.SEEK_END)
        self._unwritten: list[tuple[int, bytes]] = []  # (offset, data), which HDF5 may read back

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self._position
        self._position += len(view)
        self._file.seek(start)
        view[:] = self._file.read(len(view)).ljust(len(view), b"\0")
        for offset, data in self._unwritten:
            low, high = max(offset, start), min(offset + len(data), self._position)
            if low < high:
                view[low - start : high - start] = data[low - offset : high - offset]
        return len(view)

    def write(self, buffer: Any) -> int:
        view, start, written = memoryview(buffer).cast("B"), self._position, 0
        try:
            self._file.seek(start)
            while self.error is None and written < len(view):
                written += self._file.write(view[written:])
        except OSError as error:
            self.error = error.with_traceback(None)  # The traceback would keep a view of HDF5's buffer.
        if self.error is not None:
            self._unwritten.append((start, bytes(view)))
        self._position += len(view)
        self._size = max(self._size, self._position)
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        self._size = self._position if size is None else size
        try:
            self._file.truncate(self._size)
        except OSError as error:
            self.error = self.error or error
        return self._size


def modify_file(path: Path, modify: Callable[[io.RawIOBase], None]) -> None:
    """Call `modify` with a stream on `path`, and then raise the first write error, if any."""
    # Signal handlers run in the main thread only, so none can raise inside one of HDF5's callbacks.
    with path.open("r+b", buffering=0) as file, ThreadPoolExecutor(1) as pool:
        stream = _DeferredErrorStream(file)
        pool.submit(modify, stream).result()
    if stream.error is not None:
        raise stream.error
