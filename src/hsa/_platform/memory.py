"""Arrays in the layouts that the compiled modules require, and the limits of memory."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hsa._base.checks import Array

LANES = 16  # floats in the widest SIMD vector; equals HSA_LANES in platform.h
ALIGNMENT_BYTES = 64


def allocate_aligned(size: int, dtype: Any, allocate: Callable[[int, Any], Array] = np.empty) -> Array:
    """Return `size` elements of a float `dtype`, at an address that is a multiple of ALIGNMENT_BYTES."""
    padded = allocate(size + LANES, dtype)
    start = -padded.ctypes.data % ALIGNMENT_BYTES // padded.itemsize
    return padded[start : start + size]


def allocate_aligned_zeros(size: int, dtype: Any) -> Array:
    return allocate_aligned(size, dtype, np.zeros)


def make_record_dtype(integer_fields: str, float_fields: str = "") -> np.dtype[Any]:
    """Return the dtype of a C struct of int64 fields followed by double fields. Names are separated by spaces."""
    return np.dtype([(name, "i8") for name in integer_fields.split()] + [(name, "f8") for name in float_fields.split()])


def get_physical_memory_bytes() -> int:
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX: its own size in bytes, and then ullTotalPhys
        if not ctypes.windll.kernel32.GlobalMemoryStatusEx(status):
            raise ctypes.WinError()
        return status[1]
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


@contextlib.contextmanager
def translate_loader_errors() -> Iterator[None]:
    """Raise MemoryError if an extension module, which a first call may import, finds no address space."""
    try:
        yield
    except ImportError as error:
        if not any(text in str(error) for text in ("failed to map segment", "cannot map zero-fill", "allocate memory")):
            raise
        raise MemoryError(f"there is not enough memory to load a module: {error}") from error
