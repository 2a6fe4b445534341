# cython: language_level=3, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False, binding=False
"""The per-pixel loops of optical flow. Signals and images are passed as volumes with leading axes of length 1.

A flow holds one vector for each cell of `cell_side` pixels along each axis, and only the components of the data's own
axes, which are the last ones.
"""

from libc.stdint cimport int32_t
from libc.string cimport memset

import numpy as np

ctypedef fused real:
    float
    double

cdef enum:
    TAP_COUNT = 6

LANCZOS_TAP_COUNT = TAP_COUNT


cdef inline void combine_taps(const real** taps, const real* kernel, Py_ssize_t length, real* out) noexcept nogil:
    """Write to `out` the sum of `length` elements at each of `taps`, weighted by `kernel`."""
    cdef real w0 = kernel[0], w1 = kernel[1], w2 = kernel[2], w3 = kernel[3], w4 = kernel[4], w5 = kernel[5]
    cdef Py_ssize_t j
    for j in range(length):
        out[j] = (
            w0 * taps[0][j] + w1 * taps[1][j] + w2 * taps[2][j] + w3 * taps[3][j] + w4 * taps[4][j] + w5 * taps[5][j]
        )


def interpolate_rows(const real[:, ::1] padded, const real[:, ::1] kernels, real[:, :, ::1] out):
    """Upsample along the last axis.

    padded : (rows, length + TAP_COUNT - 1), read.
    kernels : (phases, TAP_COUNT), read.
    out : (rows, length, phases), written.
    """
    cdef real[::1] line = np.empty(out.shape[1], np.asarray(out).dtype)
    cdef const real* taps[TAP_COUNT]
    cdef Py_ssize_t row, phase, k, j
    with nogil:
        for row in range(out.shape[0]):
            for k in range(TAP_COUNT):
                taps[k] = &padded[row, k]
            for phase in range(kernels.shape[0]):
                combine_taps(taps, &kernels[phase, 0], out.shape[1], &line[0])
                for j in range(out.shape[1]):
                    out[row, j, phase] = line[j]


def interpolate_axis(const real[:, :, ::1] x, const real[:, ::1] kernels, real[:, :, :, ::1] out):
    """Upsample along the middle axis, whose ends are repeated.

    x : (outer, length, inner), read.
    kernels : (phases, TAP_COUNT), read. Tap `TAP_COUNT // 2 - 1` lies on the pixel itself.
    out : (outer, length, phases, inner), written.
    """
    cdef const real* taps[TAP_COUNT]
    cdef Py_ssize_t outer, index, phase, k
    with nogil:
        for outer in range(x.shape[0]):
            for index in range(x.shape[1]):
                for k in range(TAP_COUNT):
                    taps[k] = &x[outer, min(max(index + k + 1 - TAP_COUNT // 2, 0), x.shape[1] - 1), 0]
                for phase in range(kernels.shape[0]):
                    combine_taps(taps, &kernels[phase, 0], x.shape[2], &out[outer, index, phase, 0])


cdef inline float locate_cell(
    Py_ssize_t pixel, int cell_side, Py_ssize_t cell_count, Py_ssize_t* cells,
) noexcept nogil:
    """Write the two `cells` whose centres enclose `pixel`, and return the interpolation weight of the second."""
    cdef float position = min(max((pixel + <float>0.5) / cell_side - <float>0.5, <float>0), <float>(cell_count - 1))
    cells[0] = <Py_ssize_t>position
    cells[1] = min(cells[0] + 1, cell_count - 1)
    return position - cells[0]


cdef inline void advance_offsets(
    const float** rows, float z_weight, float y_weight, float start, float step, int32_t length, int32_t factor,
    int32_t width, int32_t* offsets,
) noexcept nogil:
    """Extend `offsets` by an axis of `length` pixels, along which pixel `j` lies at `start + step * j` plus its flow.

    `rows` are the four rows of the flow around these pixels.
    """
    cdef const float* a = rows[0]
    cdef const float* b = rows[1]
    cdef const float* c = rows[2]
    cdef const float* d = rows[3]
    cdef float low, high, position, limit = length - 1
    cdef int32_t j, stride = length * factor
    for j in range(width):
        low, high = a[j] + y_weight * (b[j] - a[j]), c[j] + y_weight * (d[j] - c[j])
        position = low + z_weight * (high - low) + (start + step * j)
        position = position if position > 0 else 0
        position = position if position < limit else limit
        offsets[j] = offsets[j] * stride + <int32_t>(position * factor + <float>0.5)


def sample_displaced(
    const real[:, :, :, :, ::1] x, const float[:, :, :, :, ::1] flow, int cell_side, int factor,
    real[:, :, :, :, ::1] out,
):
    """Interpolate `flow` linearly to each pixel, and take the sample of `x` that is nearest to the displaced position.

    x : (channels, frames, *upsampled shape), read. The axes that `flow` has components for are upsampled by `factor`.
    flow : (components, frames, *cell shape), read, in pixels.
    out : (channels, frames, *shape), written.
    """
    cdef Py_ssize_t width = out.shape[4], first_axis = 3 - flow.shape[0], frame, z, y, j, axis, channel
    cdef Py_ssize_t z_cells[2]
    cdef Py_ssize_t y_cells[2]
    cdef const float* rows[4]
    cdef float z_weight, y_weight, low
    cdef float[::1] x_weights = np.empty(width, np.float32)
    cdef Py_ssize_t[:, ::1] x_cells = np.empty((width, 2), np.intp)
    cdef float[:, :, :, ::1] wide_flow = np.empty((flow.shape[0], flow.shape[2], flow.shape[3], width), np.float32)
    cdef int32_t[::1] offsets = np.empty(width, np.int32)
    cdef const real* source
    cdef real* target
    with nogil:
        for j in range(width):
            x_weights[j] = locate_cell(j, cell_side, flow.shape[4], &x_cells[j, 0])
        for frame in range(out.shape[1]):
            for axis in range(flow.shape[0]):
                for z in range(flow.shape[2]):
                    for y in range(flow.shape[3]):
                        rows[0] = &flow[axis, frame, z, y, 0]
                        for j in range(width):
                            low = rows[0][x_cells[j, 0]]
                            wide_flow[axis, z, y, j] = low + x_weights[j] * (rows[0][x_cells[j, 1]] - low)
            for z in range(out.shape[2]):
                z_weight = locate_cell(z, cell_side, flow.shape[2], z_cells)
                for y in range(out.shape[3]):
                    y_weight = locate_cell(y, cell_side, flow.shape[3], y_cells)
                    memset(&offsets[0], 0, width * sizeof(int32_t))
                    for axis in range(first_axis, 3):
                        for j in range(4):
                            rows[j] = &wide_flow[axis - first_axis, z_cells[j // 2], y_cells[j % 2], 0]
                        advance_offsets(
                            rows, z_weight, y_weight, z if axis == 0 else y if axis == 1 else 0, axis == 2,
                            out.shape[2 + axis], factor, width, &offsets[0],
                        )
                    for channel in range(out.shape[0]):
                        source, target = &x[channel, frame, 0, 0, 0], &out[channel, frame, z, y, 0]
                        for j in range(width):
                            target[j] = source[offsets[j]]


def sum_gradient_products(
    const float[:, :, :, ::1] warped, const float[:, :, :, ::1] target, int component_count, int cell_side,
    float[:, :, :, :, ::1] out,
):
    """Sum the terms of Lucas and Kanade's normal equations over each cell.

    warped, target : (frames, *shape), read. The gradient is that of their mean.
    out : (products, frames, *cell shape), added to. Each component of the gradient in turn is multiplied by itself, by
        each later component, and by `target - warped`.
    """
    cdef Py_ssize_t width = target.shape[3], product_count = out.shape[0]
    cdef Py_ssize_t frame, z, y, j, k, first, second, product, axis, position, stride, before, after
    cdef float[:, ::1] factors = np.zeros((component_count + 1, width), np.float32)
    cdef float[:, ::1] sums = np.zeros((product_count, out.shape[4] * cell_side), np.float32)
    cdef const float* a
    cdef const float* b
    cdef float scale
    with nogil:
        for frame in range(target.shape[0]):
            for z in range(target.shape[1]):
                for y in range(target.shape[2]):
                    a, b = &warped[frame, z, y, 0], &target[frame, z, y, 0]
                    for axis in range(3 - component_count, 2):
                        position, stride = (z, target.shape[2] * width) if axis == 0 else (y, width)
                        before, after = position > 0, position < target.shape[1 + axis] - 1
                        scale, before, after = 0.25 if before and after else 0.5, before * stride, after * stride
                        for j in range(width):
                            factors[axis + component_count - 3, j] = scale * (
                                (a[j + after] - a[j - before]) + (b[j + after] - b[j - before])
                            )
                    for j in range(1, width - 1):  # The first and last columns keep a gradient of 0.
                        factors[component_count - 1, j] = <float>0.25 * ((a[j + 1] - a[j - 1]) + (b[j + 1] - b[j - 1]))
                    for j in range(width):
                        factors[component_count, j] = b[j] - a[j]
                    product = 0
                    for first in range(component_count):
                        for second in range(first, component_count + 1):
                            for j in range(width):
                                sums[product, j] += factors[first, j] * factors[second, j]
                            product += 1
                    if (y + 1) % cell_side == 0 or y + 1 == target.shape[2]:
                        for product in range(product_count):
                            for k in range(cell_side):
                                for j in range(out.shape[4]):
                                    out[product, frame, z // cell_side, y // cell_side, j] += (
                                        sums[product, j * cell_side + k]
                                    )
                        memset(&sums[0, 0], 0, product_count * sums.shape[1] * sizeof(float))


cdef inline float* locate_entry(float[:, ::1] sums, Py_ssize_t ndim, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    """Return entry (i, j) of the symmetric matrix in `sums`, at every cell. Column `ndim` is the right-hand side."""
    i, j = min(i, j), max(i, j)
    return &sums[i * ndim - i * (i - 1) // 2 + j, 0]


def linearise_equations(float[:, ::1] sums, const float[:, ::1] flow, float damping):
    """Damp the normal equations for a step, and convert them to equations for the flow after that step.

    sums : (products, cells), from `sum_gradient_products`; read and written.
    flow : (components, cells), read.
    """
    cdef Py_ssize_t ndim = flow.shape[0], i, j, cell
    cdef float* entry
    cdef float* right
    with nogil:
        for i in range(ndim):
            entry, right = locate_entry(sums, ndim, i, i), locate_entry(sums, ndim, i, ndim)
            for cell in range(flow.shape[1]):  # The factor keeps the pivots positive at a strong straight edge.
                entry[cell] = entry[cell] * <float>1.001 + damping
            for j in range(ndim):
                entry = locate_entry(sums, ndim, i, j)
                for cell in range(flow.shape[1]):
                    right[cell] += entry[cell] * flow[j, cell]


def solve_equations(float[:, ::1] sums, const float[:, ::1] flow, float max_step, float[:, ::1] out):
    """Solve each cell's equations by Gaussian elimination, and clip the solution to within `max_step` of `flow`.

    sums : (products, cells), overwritten.
    flow, out : (components, cells), read and written respectively.
    """
    cdef Py_ssize_t ndim = flow.shape[0], count = flow.shape[1], i, j, k, cell
    with nogil:
        for i in range(ndim):
            pivot = locate_entry(sums, ndim, i, i)
            for j in range(i + 1, ndim):
                for k in range(j, ndim + 1):
                    entry, target = locate_entry(sums, ndim, i, j), locate_entry(sums, ndim, j, k)
                    source = locate_entry(sums, ndim, i, k)
                    for cell in range(count):
                        target[cell] -= entry[cell] / pivot[cell] * source[cell]
        for i in range(ndim - 1, -1, -1):
            pivot, target = locate_entry(sums, ndim, i, i), locate_entry(sums, ndim, i, ndim)
            for j in range(i + 1, ndim):
                entry, source = locate_entry(sums, ndim, i, j), locate_entry(sums, ndim, j, ndim)
                for cell in range(count):
                    target[cell] -= entry[cell] * source[cell]
            for cell in range(count):
                target[cell] /= pivot[cell]
                out[i, cell] = flow[i, cell] + min(max(target[cell] - flow[i, cell], -max_step), max_step)
