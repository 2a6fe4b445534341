# cython: language_level=3, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False, binding=False
"""Copy pixels between the canonical layout and the planes of the sublattices, in one pass over the rows."""

from cython cimport floating
from libc.stdint cimport int64_t

cdef struct Strides:  # of the planes, in elements
    Py_ssize_t channel
    Py_ssize_t sublattice
    Py_ssize_t frame
    Py_ssize_t period  # along a row, whose pixels belong to that many consecutive sublattices in turn
    Py_ssize_t leading_pad  # the number of pixels of padding ahead of a row


cdef inline Py_ssize_t locate_column(const Strides* strides, Py_ssize_t column) noexcept nogil:
    column += strides.leading_pad
    return column % strides.period * strides.sublattice + column // strides.period


cdef inline void gather_run(
    const floating* source, Py_ssize_t stride, floating* target, Py_ssize_t count,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        target[i] = source[i * stride]


def pack_planes(
    floating[::1] planes, const floating[:, :, :, :, :] values, const int64_t[:, ::1] row_offsets, Strides strides,
):
    """Write `values`, as (channels, frames, slices, rows, columns), into `planes`, and leave the padding.

    row_offsets : (slices, rows), read. The start of each row in its first sublattice, in the first frame and channel.
    """
    cdef Py_ssize_t period = strides.period, length = values.shape[4], channel, frame, z, y, first, count
    cdef Py_ssize_t stride = period * values.strides[4] // <Py_ssize_t>sizeof(floating)
    cdef const floating* source
    cdef floating* target
    with nogil:
        for channel in range(values.shape[0]):
            for frame in range(values.shape[1]):
                for z in range(values.shape[2]):
                    for y in range(values.shape[3]):
                        for first in range(min(period, length)):
                            target = &planes[
                                channel * strides.channel + frame * strides.frame + row_offsets[z, y]
                                + locate_column(&strides, first)
                            ]
                            source, count = &values[channel, frame, z, y, first], (length - first - 1) // period + 1
                            if stride == 2:  # the usual one, which is vectorised as a constant
                                gather_run(source, 2, target, count)
                            else:
                                gather_run(source, stride, target, count)


def unpack_planes(
    const floating[::1] planes, const floating[::1] subtrahend, floating factor, floating[:, :, :, :, ::1] out,
    const int64_t[:, ::1] row_offsets, Strides strides,
):
    """Invert `pack_planes`, on `planes` minus `factor` times `subtrahend`. That is not read if `factor` is 0."""
    cdef Py_ssize_t period = strides.period, length = out.shape[4], channel, frame, z, y, first, start, i
    cdef floating* target
    with nogil:
        for channel in range(out.shape[0]):
            for frame in range(out.shape[1]):
                for z in range(out.shape[2]):
                    for y in range(out.shape[3]):
                        for first in range(min(period, length)):
                            start = channel * strides.channel + frame * strides.frame + row_offsets[z, y]
                            start += locate_column(&strides, first)
                            target = &out[channel, frame, z, y, first]
                            for i in range((length - first + period - 1) // period):
                                target[i * period] = (
                                    planes[start + i] - subtrahend[start + i] * factor if factor else planes[start + i]
                                )
