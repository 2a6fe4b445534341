# cython: language_level=3, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False, binding=False
"""Find groups of similar patches in an estimate, and filter each group in the basis that its patches span.

A patch is named by the flat index of its first pixel. This file is compiled once for each instruction set, and the
results depend neither on that nor on the threads.
"""

from cython.parallel cimport prange
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

include "../_platform/matrix_tile.pxi"

cdef enum:
    SIDE = 8
    AREA = 64  # of a patch
    COUNT = 32  # patches in a group
    RADIUS = 32  # of the search
    SEARCH_WIDTH = 64
    SEARCH_VECTORS = 4  # whose distances stay in registers
    STAGE_AREA = 32  # pixels between tests of whether any partial distance is still small enough
    PIXEL_STEP = 27  # coprime to AREA: it spreads the pixels of each stage over the patch

PATCH_SIDE, GROUP_SIZE, ROW_PADDING = SIDE, COUNT, SEARCH_WIDTH


cdef inline bint measure_distances(
    const float* reference, const float* candidates, const Py_ssize_t* offsets, float limit, float* distances,
) noexcept nogil:
    """Write the squared distances from the patch at `reference` to `SEARCH_VECTORS` vectors of consecutive patches.

    Return False, with nothing written, as soon as none can be below `limit`.
    """
    cdef vector sums[SEARCH_VECTORS]
    cdef vector difference, smallest
    cdef const vector* line
    cdef Py_ssize_t stage, i, k
    cdef int near_count
    for k in range(SEARCH_VECTORS):
        sums[k] = ZEROS
    for stage in range(AREA // STAGE_AREA):
        for i in range(stage * STAGE_AREA, (stage + 1) * STAGE_AREA):
            line = <const vector*>(candidates + offsets[i])
            for k in range(SEARCH_VECTORS):
                difference = line[k] - reference[offsets[i]]
                sums[k] += difference * difference
        smallest, near_count = sums[0], 0
        for k in range(1, SEARCH_VECTORS):
            smallest = vector_min(smallest, sums[k])
        for k in range(VECTOR_LENGTH):
            near_count += (<float*>&smallest)[k] < limit
        if not near_count:  # after the last stage too, which saves the caller its scan of `distances`
            return False
    for k in range(SEARCH_VECTORS):
        (<vector*>distances)[k] = sums[k]
    return True


cdef inline void insert_patch(float distance, int64_t index, float* nearest, int64_t* group) noexcept nogil:
    """Replace the farthest patch of `group`, which is sorted by the distances `nearest`."""
    cdef Py_ssize_t rank = COUNT - 1
    while distance < nearest[rank - 1]:
        nearest[rank], group[rank] = nearest[rank - 1], group[rank - 1]
        rank -= 1
    nearest[rank], group[rank] = distance, index


cdef void match_group(const float* image, Py_ssize_t height, Py_ssize_t width, int64_t* group) noexcept nogil:
    """Fill `group` with the patches nearest to its first one. The rows of `image` end in `SEARCH_WIDTH` of padding."""
    cdef float distances[SEARCH_WIDTH]
    cdef float nearest[COUNT]
    cdef Py_ssize_t offsets[AREA]  # of a patch's pixels
    cdef Py_ssize_t stride = width + SEARCH_WIDTH, line = group[0] // width, row = line % height
    cdef Py_ssize_t column = group[0] % width, first_column = max(column - RADIUS, 0), step, shift, part, left, start, k
    cdef Py_ssize_t end_column = min(first_column + SEARCH_WIDTH, width - SIDE + 1)
    for k in range(AREA):
        offsets[k] = k * PIXEL_STEP % AREA // SIDE * stride + k * PIXEL_STEP % SIDE
    for k in range(COUNT):
        nearest[k], group[k] = INFINITY if k else -1, group[0]
    for step in range(2 * RADIUS + 1):  # Near rows come first, so that few later candidates enter the group.
        shift = (step + 1) // 2 * (1 if step % 2 else -1)
        if not 0 <= row + shift <= height - SIDE:
            continue
        for part in range(SEARCH_WIDTH // (SEARCH_VECTORS * VECTOR_LENGTH)):
            left = first_column + part * SEARCH_VECTORS * VECTOR_LENGTH
            if not measure_distances(
                image + line * stride + column, image + (line + shift) * stride + left, offsets, nearest[COUNT - 1],
                distances,
            ):
                continue
            start = (line + shift) * width + left
            for k in range(min(SEARCH_VECTORS * VECTOR_LENGTH, end_column - left)):
                if distances[k] < nearest[COUNT - 1] and start + k != group[0]:
                    insert_patch(distances[k], start + k, nearest, group)


def match_patches(const float[:, :, ::1] images, int64_t[:, ::1] groups, int threads):
    """Complete each group with the patches that are most similar to its first one, in the same frame.

    images : (frames, rows, columns + ROW_PADDING), read. Indices do not count the padding.
    groups : (groups, GROUP_SIZE). The first column is read, and the others are written.
    """
    cdef Py_ssize_t index
    for index in prange(groups.shape[0], nogil=True, num_threads=threads, schedule="dynamic", chunksize=8):
        match_group(&images[0, 0, 0], images.shape[1], images.shape[2] - SEARCH_WIDTH, &groups[index, 0])


cdef void multiply_matrices(
    const float* left, const float* right, Py_ssize_t depth, Py_ssize_t width, float* out,
) noexcept nogil:
    """Write the product of `left`, as (COUNT, depth), and `right`, as (depth, width), to `out`."""
    cdef const float* rows[TILE_ROWS]
    cdef float* targets[TILE_ROWS]
    cdef Py_ssize_t tile, strip, column, i
    memset(out, 0, COUNT * width * sizeof(float))
    for tile in range(COUNT // TILE_ROWS):
        for strip in range(width // (TILE_VECTORS * VECTOR_LENGTH)):
            column = strip * TILE_VECTORS * VECTOR_LENGTH
            for i in range(TILE_ROWS):
                rows[i] = left + (tile * TILE_ROWS + i) * depth
                targets[i] = out + (tile * TILE_ROWS + i) * width + column
            accumulate_tile(rows, 1, right + column, width // VECTOR_LENGTH, depth, targets)


cdef void invert_regularised(float* matrix, double ridge) noexcept nogil:
    """Replace a Gram `matrix` by the inverse of `I + matrix / ridge`, by Gauss-Jordan elimination."""
    cdef double rows[COUNT][COUNT]
    cdef double pivot_row[COUNT]
    cdef double factor
    cdef Py_ssize_t pivot, i, j
    for i in range(COUNT):
        for j in range(COUNT):
            rows[i][j] = matrix[i * COUNT + j] * (1 / ridge)
        rows[i][i] += 1
    for pivot in range(COUNT):
        factor = 1 / rows[pivot][pivot]
        for j in range(COUNT):
            pivot_row[j] = rows[pivot][j] * factor
        pivot_row[pivot] = 1 + factor  # The elimination then leaves the inverse's column in place of the pivot's.
        for i in range(COUNT):
            factor = rows[i][pivot] - (i == pivot)
            for j in range(COUNT):
                rows[i][j] -= factor * pivot_row[j]
        rows[pivot][pivot] = pivot_row[pivot] - 1
    for i in range(COUNT):
        for j in range(COUNT):
            matrix[i * COUNT + j] = <float>rows[i][j]


cdef void gather_group(
    const real* estimate, const real* sigma, const int64_t* group, Py_ssize_t width, float max_contrast, float* patches,
) noexcept nogil:
    """Write the patches of `group` less their common mean, in sigmas, with their contrast compressed."""
    cdef double values[COUNT][AREA]
    cdef double sums[AREA]
    cdef double total = 0, scale
    cdef Py_ssize_t k, row, i
    memset(sums, 0, sizeof(sums))
    for k in range(COUNT):
        for row in range(SIDE):
            for i in range(SIDE):
                values[k][row * SIDE + i] = estimate[group[k] + row * width + i]
        for i in range(AREA):
            sums[i] += values[k][i]
    for i in range(AREA):
        total, sums[i] = total + sums[i], 0
    total /= COUNT * AREA
    for k in range(COUNT):
        scale = 1 / <double>sigma[group[k] + SIDE // 2 * (width + 1)]
        for i in range(AREA):
            values[k][i] = min(max((values[k][i] - total) * scale, -1e100), 1e100)
            sums[i] += values[k][i] * values[k][i]
    total = 0
    for i in range(AREA):
        total += sums[i]
    scale = 1 / sqrt(1 + total / (COUNT * AREA * max_contrast * max_contrast))
    for k in range(COUNT):
        for i in range(AREA):
            patches[k * AREA + i] = <float>(values[k][i] * scale)


cdef void filter_group(
    const float* residual, const int64_t* group, Py_ssize_t width, float ridge, float* weights, float* projected,
    float* patches, float* shrinkage,
) noexcept nogil:
    """With X the patches and R their residuals in rows, let T and S be the Wiener filters along its two axes.

    Write T R S to `projected`, T X S - X to `shrinkage`, and each patch's inverse variance to `weights`.
    """
    cdef float transposed[AREA * COUNT]
    cdef float complement[COUNT * COUNT]  # I - T
    cdef float first[COUNT * COUNT]
    cdef float second[COUNT * COUNT]
    cdef Py_ssize_t k, row, i
    for k in range(COUNT):
        for i in range(AREA):
            transposed[i * COUNT + k] = patches[k * AREA + i]
        for row in range(SIDE):
            memcpy(projected + k * AREA + row * SIDE, residual + group[k] + row * width, SIDE * sizeof(float))
    multiply_matrices(patches, transposed, AREA, COUNT, complement)
    invert_regularised(complement, ridge)
    # S is X' (I - T) X / ridge.
    multiply_matrices(projected, transposed, AREA, COUNT, first)
    multiply_matrices(complement, first, COUNT, COUNT, second)
    for i in range(COUNT * COUNT):
        second[i] = (first[i] - second[i]) * (1 / ridge)
    multiply_matrices(second, complement, COUNT, COUNT, first)
    multiply_matrices(first, patches, COUNT, AREA, projected)
    # X S is T X.
    multiply_matrices(complement, complement, COUNT, COUNT, first)
    for i in range(COUNT * COUNT):
        first[i] -= 2 * complement[i]
    multiply_matrices(first, patches, COUNT, AREA, shrinkage)
    for k in range(COUNT):
        weights[k] = 1 / max(1 + first[k * (COUNT + 1)], <float>1 / COUNT)


cdef void compute_group_terms(
    const real* estimate, const real* sigma, const float* residual, const int64_t* group, Py_ssize_t width,
    float ridge, float max_contrast, float* weights, float* terms,
) noexcept nogil:
    cdef float patches[COUNT * AREA]
    gather_group(estimate, sigma, group, width, max_contrast, patches)
    filter_group(residual, group, width, ridge, weights, terms, patches, terms + COUNT * AREA)


def add_filtered_groups(
    const real[:, :, ::1] estimate, const real[:, :, ::1] sigma, const float[:, :, ::1] residual,
    const int64_t[:, ::1] groups, float ridge, float max_contrast, float[:, :, :, ::1] out,
    float[:, ::1] weights, float[:, :, :, ::1] terms, int threads,
):
    """Filter each group, and add its weighted patches to `out`.

    estimate, sigma, residual : (frames, rows, columns), read. The last is in sigmas.
    groups : (groups, GROUP_SIZE), read.
    out : (3, frames, rows, columns), read and written: the two terms of `filter_group`, and the sum of the weights.
    weights, terms : (at least groups, GROUP_SIZE) and (at least groups, 2, GROUP_SIZE, PATCH_SIDE**2), written.
    """
    cdef Py_ssize_t width = estimate.shape[2], plane = estimate.shape[0] * estimate.shape[1] * width
    cdef Py_ssize_t index, k, row, i
    cdef float weight
    cdef float* target
    cdef const float* source
    with nogil:
        for index in prange(groups.shape[0], num_threads=threads, schedule="static"):
            compute_group_terms(
                &estimate[0, 0, 0], &sigma[0, 0, 0], &residual[0, 0, 0], &groups[index, 0], width, ridge, max_contrast,
                &weights[index, 0], &terms[index, 0, 0, 0],
            )
        for index in range(groups.shape[0]):  # Groups overlap, so one thread adds them, in a fixed order.
            for k in range(COUNT):
                weight = weights[index, k]
                for row in range(SIDE):
                    target, source = &out[0, 0, 0, 0] + groups[index, k] + row * width, &terms[index, 0, k, row * SIDE]
                    for i in range(SIDE):
                        target[i] += weight * source[i]
                    for i in range(SIDE):
                        target[plane + i] += weight * source[COUNT * AREA + i]
                    for i in range(SIDE):
                        target[2 * plane + i] += weight
