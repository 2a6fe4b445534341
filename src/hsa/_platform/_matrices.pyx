# cython: language_level=3, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False, binding=False
"""Batched matrix products and Gram-Schmidt. This file is compiled once for each instruction set.

Every sum adds its terms in one fixed order, so the result is independent of the vector width.
"""

from libc.math cimport sqrt
from libc.string cimport memcpy, memset

include "matrix_tile.pxi"

cdef enum:
    MAX_TILE_WIDTH = TILE_VECTORS * 16
    PANEL_DEPTH = 256  # terms of each sum that are added before the tile is stored
    PARTIAL_SUM_COUNT = 8  # of an inner product


def add_products(const real[:, :, :] left, const real[:, :, :] right, real[:, :, ::1] out):
    """Add `left @ right` to `out`.

    left : (batch, rows, terms), read.
    right : (batch, terms, columns), read.
    out : (batch, rows, columns), read and written.
    """
    cdef real panel[PANEL_DEPTH * MAX_TILE_WIDTH]
    cdef real edge_tile[TILE_ROWS][MAX_TILE_WIDTH]  # stands in for the part of a tile that lies outside `out`
    cdef const real* rows[TILE_ROWS]
    cdef real* targets[TILE_ROWS]
    cdef Py_ssize_t row_count = out.shape[1], width = TILE_VECTORS * sizeof(vector) // sizeof(real)
    cdef Py_ssize_t step = left.strides[2] // <Py_ssize_t>sizeof(real)
    cdef Py_ssize_t batch, part, term, strip, column, tile, row, depth, count, i, j, k
    with nogil:
        memset(panel, 0, sizeof(panel))
        for batch in range(out.shape[0]):
            for part in range((left.shape[2] + PANEL_DEPTH - 1) // PANEL_DEPTH):
                term = part * PANEL_DEPTH
                depth = min(PANEL_DEPTH, left.shape[2] - term)
                for strip in range((out.shape[2] + width - 1) // width):
                    column = strip * width
                    count = min(width, out.shape[2] - column)
                    for k in range(depth):
                        if count == width and right.strides[2] == sizeof(real):
                            memcpy(&panel[k * width], &right[batch, term + k, column], width * sizeof(real))
                        else:
                            for j in range(count):
                                panel[k * width + j] = right[batch, term + k, column + j]
                    for tile in range((row_count + TILE_ROWS - 1) // TILE_ROWS):
                        row = tile * TILE_ROWS
                        for i in range(TILE_ROWS):
                            rows[i] = &left[batch, min(row + i, row_count - 1), term]
                            targets[i] = &out[batch, min(row + i, row_count - 1), column]
                            if count < width or row + i >= row_count:
                                memset(edge_tile[i], 0, width * sizeof(real))
                                memcpy(edge_tile[i], targets[i], count * sizeof(real))
                                targets[i] = edge_tile[i]
                        accumulate_tile(rows, step, panel, TILE_VECTORS, depth, targets)
                        for i in range(min(TILE_ROWS, row_count - row) if count < width else 0):
                            memcpy(&out[batch, row + i, column], edge_tile[i], count * sizeof(real))


cdef inline real compute_inner_product(const real* first, const real* second, Py_ssize_t length) noexcept nogil:
    cdef real sums[PARTIAL_SUM_COUNT]
    cdef real total = 0
    cdef Py_ssize_t i, j, whole = length - length % PARTIAL_SUM_COUNT
    for j in range(PARTIAL_SUM_COUNT):
        sums[j] = 0
    for i in range(length // PARTIAL_SUM_COUNT):
        for j in range(PARTIAL_SUM_COUNT):
            sums[j] += first[i * PARTIAL_SUM_COUNT + j] * second[i * PARTIAL_SUM_COUNT + j]
    for i in range(whole, length):
        total += first[i] * second[i]
    for j in range(PARTIAL_SUM_COUNT):
        total += sums[j]
    return total


def orthonormalise_rows(real[:, :, ::1] matrices):
    """Apply Gram-Schmidt in place to the rows of each of `matrices`, as (batch, rows, columns)."""
    cdef Py_ssize_t batch, index, other, _repetition, j, length = matrices.shape[2]
    cdef real* row
    cdef const real* previous
    cdef real factor
    with nogil:
        for batch in range(matrices.shape[0]):
            for index in range(matrices.shape[1]):
                row = &matrices[batch, index, 0]
                for _repetition in range(2):  # The second projection removes the rounding error of the first.
                    for other in range(index):
                        previous = &matrices[batch, other, 0]
                        factor = compute_inner_product(previous, <const real*>row, length)
                        for j in range(length):
                            row[j] -= factor * previous[j]
                factor = <real>(1 / sqrt(compute_inner_product(<const real*>row, <const real*>row, length) + 1e-37))
                for j in range(length):
                    row[j] *= factor
