"""Reuse the memory of large temporary arrays.

The C library may return each one's pages to the kernel, as it always does in a Dask worker. Mapping them again then
takes longer than a filter's pass over them.
"""

import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from hsa._base.checks import Array

type Allocator = Callable[[tuple[int, ...], Any], Array]  # `np.empty`, or `ArrayPool.allocate`

MIN_POOLED_BYTES = 2**17  # the size from which glibc maps an allocation


class ArrayPool:
    """It keeps the memory of each array that was freed, until the pool and all its arrays are."""

    def __init__(self) -> None:
        self._free_buffers: dict[int, list[Array]] = {}  # by size in bytes

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """Return an uninitialised array in C order."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size < MIN_POOLED_BYTES:
            return np.empty(shape, dtype)
        free_buffers = self._free_buffers.setdefault(size, [])
        buffer = free_buffers.pop() if free_buffers else np.empty(size, np.uint8)
        owner = np.frombuffer(buffer.data, dtype)  # the base of all further views, as its own is not an array
        weakref.finalize(owner, free_buffers.append, buffer)
        return owner.reshape(shape)
