# cython: language_level=3, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False, binding=False
"""Comparisons of each patch or pixel with others, which would take many small NumPy calls or large temporaries."""

from libc.math cimport INFINITY, fabs
from libc.stdint cimport uint8_t


def compare_with_neighbours(const float[:, :, :, ::1] x, const uint8_t[:, :, ::1] usable, float[:, :, :, :, ::1] out):
    """Write to `out` the mean signed and absolute differences of `x` from the adjacent usable patches.

    x : (features, slices, rows, columns); usable : (slices, rows, columns); out : (2, *x.shape).
    """
    cdef Py_ssize_t feature, index, i, j, side, row, column, rows = x.shape[2], columns = x.shape[3]
    cdef float step, total, magnitude, count
    with nogil:
        for feature in range(x.shape[0]):
            for index in range(x.shape[1]):
                for i in range(rows):
                    for j in range(columns):
                        total, magnitude, count = 0, 0, 0.01
                        for side in range(4 if usable[index, i, j] else 0):
                            row, column = i + (side == 0) - (side == 1), j + (side == 2) - (side == 3)
                            if 0 <= row < rows and 0 <= column < columns and usable[index, row, column]:
                                step = x[feature, index, i, j] - x[feature, index, row, column]
                                total, magnitude, count = total + step, magnitude + fabs(step), count + 1
                        out[0, feature, index, i, j] = total / count
                        out[1, feature, index, i, j] = magnitude / count


def compare_in_order(
    const float[:, ::1] x, const Py_ssize_t[:, ::1] order, const Py_ssize_t[::1] counts, Py_ssize_t radius,
    float[:, ::1] out,
):
    """Write to `out` the difference of `x` (images, patches) from its mean over `radius` ranks on either side.

    The ranks of an image are the first `counts` entries of `order`. Other entries of `out` stay unwritten.
    """
    cdef Py_ssize_t image, rank, other, first, last
    cdef double total
    with nogil:
        for image in range(x.shape[0]):
            for rank in range(counts[image] if counts[image] > 1 else 0):
                first, last, total = max(rank - radius, 0), min(rank + radius, counts[image] - 1), 0
                for other in range(first + 1, last + 1):
                    total += x[image, order[image, other]]
                out[image, order[image, rank]] = x[image, order[image, rank]] - total / (last - first)


cdef inline void insert_if_lower(double value, double* lowest, Py_ssize_t last) noexcept nogil:
    """Keep `lowest[:last + 1]` as the ascending list of the lowest values."""
    if value < lowest[last]:
        while last and value < lowest[last - 1]:
            lowest[last] = lowest[last - 1]
            last -= 1
        lowest[last] = value


def find_extremes(const double[::1] values, double[:, ::1] out):
    """Write to `out` (2, count) the lowest of `values` and the lowest of their negatives, in ascending order."""
    cdef Py_ssize_t k, last = out.shape[1] - 1
    out[:, :] = INFINITY
    with nogil:
        for k in range(values.shape[0]):
            insert_if_lower(values[k], &out[0, 0], last)
            insert_if_lower(-values[k], &out[1, 0], last)


def find_prominent_pixels(
    const double[:, ::1] lines, const double[::1] ignored, Py_ssize_t[::1] indices, double[:, ::1] out
):
    """Find the highest peak or deepest trough in each of `len(indices)` equal parts of `lines`, unless it is `ignored`.

    indices : written with the flat index of that pixel, if there is one.
    out : (2, parts), zeroed by the caller: its prominence, and the value of the nearer of its two neighbours.
    """
    cdef Py_ssize_t part, k, other, length = lines.shape[1], size = lines.shape[0] * length
    cdef Py_ssize_t part_length = (size + indices.shape[0] - 1) // indices.shape[0]
    cdef const double* values = &lines[0, 0]
    cdef double before, after, base, highest
    cdef bint is_valid
    with nogil:
        for part in range(indices.shape[0]):
            highest = 0
            for k in range(max(part * part_length, 1), min((part + 1) * part_length, size - 1)):
                before, after = values[k - 1], values[k + 1]
                base = min(max(before, after), max(min(before, after), values[k]))
                if fabs(values[k] - base) > highest:
                    is_valid = 0 < k % length < length - 1 and before == before and after == after
                    for other in range(ignored.shape[0]):
                        is_valid &= values[k] != ignored[other]
                    if is_valid:
                        highest = fabs(values[k] - base)
                        indices[part], out[0, part], out[1, part] = k, highest, base
