# cython: language_level=3, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False, binding=False
"""Sums over the pixels of each patch. The last axis indexes the patches, so no sum depends on the vector width."""

from libc.math cimport INFINITY, sqrt
from libc.string cimport memcpy, memset

include "../_platform/vectors.pxi"  # a vector has one lane for each patch

cdef enum:
    MAX_PATCH_SIZE = 256
    MAX_SIDE = 64
    MAX_BLOCK_COUNT = 9

cdef enum:  # of the sums in `extract_texture_features`
    FINE_ENERGY, FINE_MAGNITUDE, MIN_LINE_ENERGY, MIN_BLOCK_ENERGY, MAX_BLOCK_ENERGY, PEAK_SQUARE, PEAK_CUBE
    GRADIENT_SUMS
    COARSE_GRADIENT_SUMS = GRADIENT_SUMS + 4
    SUM_COUNT = COARSE_GRADIENT_SUMS + 4

cdef double TINY = 1e-30
cdef double QUARTER_PI = 0.7853981633974483
cdef float PEAK_SCALE = 2.0 ** -14  # so that cubes fit float32 up to `patch_statistics.MAX_RELATIVE_RANGE`
TEXTURE_FEATURE_COUNT = 11


def summarise_patches(const double[:, ::1] values, double[:, ::1] out):
    """Write to `out` (4, patches) the count, minimum, maximum and mean of `values` (pixels, patches), without NaN."""
    cdef Py_ssize_t pixel, k
    cdef double value, scale = 1.0 / values.shape[0]  # applied before the sum, which might overflow
    cdef double* count = &out[0, 0]
    cdef double* low = &out[1, 0]
    cdef double* high = &out[2, 0]
    cdef double* mean = &out[3, 0]
    cdef const double* row
    with nogil:
        for k in range(values.shape[1]):
            count[k], low[k], high[k], mean[k] = 0, INFINITY, -INFINITY, 0
        for pixel in range(values.shape[0]):
            row = &values[pixel, 0]
            for k in range(values.shape[1]):
                value = row[k]
                count[k] += 1.0 if value == value else 0.0
                mean[k] += scale * (value if value == value else 0.0)
            for k in range(values.shape[1]):
                low[k] = row[k] if row[k] < low[k] else low[k]
                high[k] = row[k] if row[k] > high[k] else high[k]
        for k in range(values.shape[1]):
            mean[k] *= values.shape[0] / max(count[k], 1.0)


def centre_patches(const double[:, ::1] values, const double[:, ::1] terms, float[:, ::1] centred, double[:, ::1] out):
    """Write `(values - mean) / (divisor * pixels)` to `centred`, with 0 for NaN. Both are (pixels, patches).

    terms : (4, patches), read: the mean, the divisor, and the minimum and maximum of the patch's image.
    out : (3, patches), added to: the count of pixels at either limit, and the sums of squares and cubes of `centred`.
    """
    cdef Py_ssize_t pixel, k
    cdef double value, scale = 1.0 / values.shape[0]
    cdef const double* mean = &terms[0, 0]
    cdef const double* divisor = &terms[1, 0]
    cdef const double* low = &terms[2, 0]
    cdef const double* high = &terms[3, 0]
    cdef double* count = &out[0, 0]
    cdef double* squares = &out[1, 0]
    cdef double* cubes = &out[2, 0]
    cdef const double* row
    cdef float* target
    with nogil:
        for pixel in range(values.shape[0]):
            row, target = &values[pixel, 0], &centred[pixel, 0]
            for k in range(values.shape[1]):
                value = (scale * row[k] - scale * mean[k]) / divisor[k]
                target[k] = <float>(value if value == value else 0.0)
            for k in range(values.shape[1]):
                count[k] += 1.0 if (row[k] == low[k]) | (row[k] == high[k]) else 0.0
            for k in range(values.shape[1]):
                value = target[k]
                squares[k] += value * value
                cubes[k] += value * value * value


cdef inline vector get_magnitude(vector x) noexcept nogil:
    return vector_max(x, -x)


cdef void sum_gradients(const vector* patch, int rows, int columns, vector* sums) noexcept nogil:
    """Add to `sums` the squares of both diagonal differences, their product and their magnitudes."""
    cdef int i, j
    cdef vector falling, rising
    cdef vector one = sums[0], other = sums[1], mixed = sums[2], magnitude = sums[3]
    for i in range(rows - 1):
        for j in range(i * columns, (i + 1) * columns - 1):
            falling, rising = patch[j + columns + 1] - patch[j], patch[j + 1] - patch[j + columns]
            one += falling * falling
            other += rising * rising
            mixed += falling * rising
            magnitude += get_magnitude(falling) + get_magnitude(rising)
    sums[0], sums[1], sums[2], sums[3] = one, other, mixed, magnitude


cdef void sum_coarse_moments(const vector* patch, int rows, int columns, vector* sums) noexcept nogil:
    """Add to `sums` the gradients and the Laplacian's moments at half the resolution."""
    cdef vector binned[MAX_PATCH_SIZE]
    cdef vector peak
    cdef int i, j, k, width = columns // 2
    for i in range(rows // 2):
        for j in range(width):
            k = 2 * (i * columns + j)
            binned[i * width + j] = (patch[k] + patch[k + columns]) + (patch[k + 1] + patch[k + columns + 1])
    sum_gradients(binned, rows // 2, width, sums + COARSE_GRADIENT_SUMS)
    for i in range(1, rows // 2 - 1):
        for k in range(i * width + 1, (i + 1) * width - 1):
            peak = <float>4 * binned[k] - binned[k - width] - binned[k + width] - binned[k - 1] - binned[k + 1]
            peak *= PEAK_SCALE
            sums[PEAK_SQUARE] += peak * peak
            sums[PEAK_CUBE] += peak * peak * peak


cdef inline vector find_min_pair_mean(const vector* lines, int count, int length) noexcept nogil:
    """Return the lowest mean of two adjacent `lines`, each of which is a sum of `length` terms."""
    cdef int i
    cdef vector lowest = lines[0] + lines[1]
    for i in range(2, count):
        lowest = vector_min(lowest, lines[i - 1] + lines[i])
    return lowest * <float>(0.5 / length)


cdef void sum_fine_energy(const vector* patch, int rows, int columns, vector* sums) noexcept nogil:
    """Write to `sums` the means of the squared mixed difference, or of a signal's second one, in blocks and lines."""
    cdef vector blocks[MAX_BLOCK_COUNT]
    cdef vector row_sums[MAX_SIDE]
    cdef vector column_sums[MAX_SIDE]
    cdef int sizes[MAX_BLOCK_COUNT]
    cdef int column_blocks[MAX_SIDE]
    cdef int i, j, k, block, row_block, step = columns if rows > 1 else 1
    cdef int height = max(rows - 1, 1), width = columns - 1 - (rows == 1)
    cdef int block_rows = min(3, height), block_columns = min(3 if rows > 1 else 4, width)
    cdef vector fine
    memset(blocks, 0, sizeof(blocks))
    memset(sizes, 0, sizeof(sizes))
    memset(row_sums, 0, height * sizeof(vector))
    memset(column_sums, 0, width * sizeof(vector))
    for j in range(width):
        column_blocks[j] = j * block_columns // width
    for i in range(height):
        row_block = i * block_rows // height
        for j in range(width):
            k, block = i * columns + j, row_block * block_columns + column_blocks[j]
            fine = (patch[k + step + 1] - patch[k + step]) - (patch[k + 1] - patch[k])
            sums[FINE_MAGNITUDE] += get_magnitude(fine)
            fine *= fine
            blocks[block] += fine
            row_sums[i] += fine
            column_sums[j] += fine
            sizes[block] += 1
    sums[FINE_MAGNITUDE] *= <float>(1.0 / (height * width))
    for block in range(block_rows * block_columns):
        blocks[block] *= <float>(1.0 / sizes[block])
        sums[FINE_ENERGY] += blocks[block] * <float>(1.0 / (block_rows * block_columns))
        sums[MAX_BLOCK_ENERGY] = vector_max(sums[MAX_BLOCK_ENERGY], blocks[block])
        sums[MIN_BLOCK_ENERGY] = vector_min(sums[MIN_BLOCK_ENERGY], blocks[block]) if block else blocks[0]
    if rows == 1:
        sums[MIN_LINE_ENERGY] = find_min_pair_mean(blocks, block_columns, 1)
    else:
        sums[MIN_LINE_ENERGY] = vector_min(
            find_min_pair_mean(row_sums, height, width), find_min_pair_mean(column_sums, width, height)
        )


cdef void normalise_gradients(const double* sums, int count, double* out) noexcept nogil:
    """Write to `out` the diagonal and the axial anisotropy and the sparsity of `count` gradients."""
    cdef double total = sums[0] + sums[1] + TINY
    out[0], out[1] = 3 * (sums[0] - sums[1]) / total, 6 * sums[2] / total
    out[2] = 5 * (QUARTER_PI * sums[3] * sums[3] / (count * total) - 1)


def extract_texture_features(const float[:, :, ::1] patches, float[:, ::1] out):
    """Write to `out` (`TEXTURE_FEATURE_COUNT`, patches) the features of `patches` (rows, columns, patches).

    Row 0 is the mean energy of the finest detail. Relative to it, rows 1 to 4 are the squared mean magnitude, the
    weakest pair of lines, and the weakest and the strongest block. Rows 5 to 7 are the anisotropies and the sparsity of
    the gradients. Rows 8 to 10 are the anisotropy, sparsity and skewness at half the resolution, where fine noise hides
    less texture. Signals leave rows 5 to 10 unwritten.
    """
    cdef vector patch[MAX_PATCH_SIZE]
    cdef vector vector_sums[SUM_COUNT]
    cdef double sums[SUM_COUNT]
    cdef double fine[3]
    cdef double coarse[3]
    cdef int i, j, lane, lane_count, rows = patches.shape[0], columns = patches.shape[1]
    cdef int peak_count = (rows // 2 - 2) * (columns // 2 - 2)
    cdef Py_ssize_t group, first, k
    if not (4 <= columns <= MAX_SIDE and rows * columns <= MAX_PATCH_SIZE and (rows == 1 or min(rows, columns) >= 6)):
        raise ValueError(f"patches of {rows} x {columns} pixels are not supported")
    with nogil:
        memset(patch, 0, sizeof(patch))
        for group in range((patches.shape[2] + VECTOR_LENGTH - 1) // VECTOR_LENGTH):
            first = group * VECTOR_LENGTH
            lane_count = min(VECTOR_LENGTH, patches.shape[2] - first)
            for i in range(rows):
                for j in range(columns):
                    if lane_count == VECTOR_LENGTH:  # A constant size compiles to one load.
                        memcpy(&patch[i * columns + j], &patches[i, j, first], sizeof(vector))
                    else:
                        memcpy(&patch[i * columns + j], &patches[i, j, first], lane_count * sizeof(float))
            memset(vector_sums, 0, sizeof(vector_sums))
            sum_fine_energy(patch, rows, columns, vector_sums)
            if rows > 1:
                sum_gradients(patch, rows, columns, vector_sums + GRADIENT_SUMS)
                sum_coarse_moments(patch, rows, columns, vector_sums)
            for lane in range(lane_count):
                k = first + lane
                for i in range(SUM_COUNT):
                    sums[i] = (<float*>&vector_sums[i])[lane]
                sums[FINE_ENERGY] += TINY
                sums[FINE_MAGNITUDE] *= sums[FINE_MAGNITUDE]
                out[0, k] = sums[FINE_ENERGY]
                for i in range(FINE_MAGNITUDE, MAX_BLOCK_ENERGY + 1):
                    out[i, k] = sums[i] / sums[FINE_ENERGY]
                if rows == 1:
                    continue
                normalise_gradients(sums + GRADIENT_SUMS, (rows - 1) * (columns - 1), fine)
                normalise_gradients(sums + COARSE_GRADIENT_SUMS, (rows // 2 - 1) * (columns // 2 - 1), coarse)
                out[5, k], out[6, k], out[7, k] = fine[0], fine[1], fine[2]
                out[8, k], out[9, k] = sqrt(coarse[0] * coarse[0] + coarse[1] * coarse[1]) - 1, coarse[2]
                sums[PEAK_SQUARE] += TINY
                out[10, k] = 2 * sums[PEAK_CUBE] / sums[PEAK_SQUARE] * sqrt(peak_count / sums[PEAK_SQUARE])
