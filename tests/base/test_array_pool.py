"""The pool of temporary arrays."""

import numpy as np

from hsa._base.array_pool import ArrayPool

SHAPE = (300, 400)


def test_memory_is_reused_only_after_the_last_view_is_freed():
    pool = ArrayPool()
    array = pool.allocate(SHAPE, np.float32)
    address, view = array.ctypes.data, array[1:].T[::2]
    del array
    other = pool.allocate(SHAPE, np.float32)
    assert not np.may_share_memory(other, view)
    del view
    unpooled = np.empty(SHAPE, np.float32)  # it would take the memory if the pool had released that
    assert pool.allocate(SHAPE[::-1], np.float32).ctypes.data == address != unpooled.ctypes.data


def test_an_array_outlives_its_pool():
    array = ArrayPool().allocate(SHAPE, np.float64)
    array[...] = 1
    ArrayPool().allocate(SHAPE, np.float64)[...] = 2
    np.testing.assert_array_equal(array, np.ones(SHAPE), strict=True)
