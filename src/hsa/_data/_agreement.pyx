# cython: language_level=3, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False, binding=False
"""The weighted number of neighbours that agree with each pixel."""

from libc.math cimport fabs
from libc.stdint cimport int64_t


cdef inline float evaluate_soft_step(double ratio) noexcept nogil:
    """Fall smoothly from 1 to 0 as `ratio` passes 1. An overflow gives 0."""
    cdef float power = <float>ratio
    power *= power
    power *= power
    return <float>1 / (<float>1 + power * power)


def apply_soft_step(float[::1] ratios):
    """Replace each of `ratios` by its soft step."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(ratios.shape[0]):
            ratios[i] = evaluate_soft_step(ratios[i])


def add_agreement(
    const double[:, :, :, ::1] values, const double[:, :, :, ::1] inverse_tolerance, const float[:, :, :, ::1] weights,
    const int64_t[:, ::1] offsets, float[:, :, :, ::1] out,
):
    """Add each neighbour's weight, times the soft step of its difference from the pixel over the pixel's tolerance.

    values, inverse_tolerance, weights : (frames, planes, rows, columns), read.
    offsets : (neighbours, 3), read. Neighbours outside the frame add nothing.
    out : the shape of `values`, incremented.
    """
    cdef Py_ssize_t frame, plane, row, k, z, y, shift, i
    cdef const double* centre
    cdef const double* factor
    cdef const double* other
    cdef const float* weight
    cdef float* total
    with nogil:
        for frame in range(values.shape[0]):
            for plane in range(values.shape[1]):
                for row in range(values.shape[2]):
                    centre, factor = &values[frame, plane, row, 0], &inverse_tolerance[frame, plane, row, 0]
                    total = &out[frame, plane, row, 0]
                    for k in range(offsets.shape[0]):
                        z, y, shift = plane + offsets[k, 0], row + offsets[k, 1], offsets[k, 2]
                        if 0 <= z < values.shape[1] and 0 <= y < values.shape[2]:
                            other, weight = &values[frame, z, y, 0], &weights[frame, z, y, 0]
                            for i in range(max(-shift, 0), values.shape[3] - max(shift, 0)):
                                total[i] += weight[i + shift] * evaluate_soft_step(
                                    fabs(other[i + shift] - centre[i]) * factor[i]
                                )
