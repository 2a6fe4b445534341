# cython: language_level=3, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False, binding=False
"""Weighted total variation, by the primal-dual method of Chambolle and Pock.

It minimises `sum(x * (linear + curvature * x / 2)) + sum(weights[k, p] * |x[:, p] - x[:, p + offsets[k]]|)` for `x`
between `low` and `high`. Pixels lie in one flat array, and a pair that crosses a border has weight 0.
"""

from cython cimport floating
from libc.math cimport sqrt
from libc.stdint cimport int64_t

cdef enum:
    RUN_LENGTH = 512  # pixels that pass through both steps while they are in cache


cdef inline floating clamp(floating x, floating low, floating high) noexcept nogil:
    x = x if x > low else low
    return x if x < high else high


cdef void update_dual(
    Py_ssize_t n, Py_ssize_t channel_count, Py_ssize_t stride, floating step, const floating* first,
    const floating* second, const floating* weight, floating* dual,
) noexcept nogil:
    """Take an ascent step in `dual`, and project it on to the ball of radius `weight`.

    first, second : (channel_count, n) with rows `stride` apart, read. The two pixels of each pair.
    weight : (n,), read.
    dual : the layout of `first`, read and written.
    """
    cdef floating[RUN_LENGTH] projection_scale
    cdef Py_ssize_t i, c
    if channel_count == 1:
        for i in range(n):
            dual[i] = clamp(dual[i] + step * (first[i] - second[i]), -weight[i], weight[i])
        return
    for i in range(n):
        projection_scale[i] = <floating>1e-30
    for c in range(channel_count):
        c *= stride
        for i in range(n):
            dual[c + i] += step * (first[c + i] - second[c + i])
            projection_scale[i] += dual[c + i] * dual[c + i]
    for i in range(n):
        projection_scale[i] = clamp(weight[i] / <floating>sqrt(projection_scale[i]), <floating>0, <floating>1)
    for c in range(channel_count):
        for i in range(n):
            dual[c * stride + i] *= projection_scale[i]


def run_primal_dual(
    floating[:, ::1] x, floating[:, ::1] extrapolated, floating[:, :, ::1] duals, floating[:, ::1] weights,
    const int64_t[::1] offsets, floating[:, ::1] linear, floating[:, ::1] curvature, floating[:, ::1] low,
    floating[:, ::1] high, const double[::1] steps, double step_product,
):
    """Run one iteration for each primal step size. The dual step size is `step_product` divided by it.

    x, extrapolated : (channels, pixels), read and written.
    duals : (pairs, channels, pixels), read and written.
    weights : (pairs, pixels), read.
    offsets : (pairs,), read. They are positive, and both ends of `x` have at least that much padding.
    linear, curvature, low, high : (channels, pixels), read. A `curvature` of None is 1; bounds may be None.
    steps : (iterations,), read.
    """
    cdef Py_ssize_t channel_count = x.shape[0], pixel_count = x.shape[1], margin = max(offsets)
    cdef Py_ssize_t iteration, run, start, n, i, k, c
    cdef floating[RUN_LENGTH] update
    cdef floating step, change
    cdef floating* dual
    cdef floating* incoming_dual
    cdef floating* primal
    cdef floating* curvature_row
    cdef floating[RUN_LENGTH] ones
    for i in range(RUN_LENGTH):
        ones[i] = 1
    with nogil:
        for iteration in range(steps.shape[0]):
            step = steps[iteration]
            for run in range((pixel_count - 2 * margin + RUN_LENGTH - 1) // RUN_LENGTH):
                start = margin + run * RUN_LENGTH
                n = min(RUN_LENGTH, pixel_count - margin - start)
                for k in range(offsets.shape[0]):
                    update_dual(
                        n, channel_count, pixel_count, <floating>(step_product / step), &extrapolated[0, start],
                        &extrapolated[0, start + offsets[k]], &weights[k, start], &duals[k, 0, start],
                    )
                for c in range(channel_count):
                    for i in range(n):
                        update[i] = linear[c, start + i]
                    for k in range(offsets.shape[0]):
                        dual, incoming_dual = &duals[k, c, start], &duals[k, c, start - offsets[k]]
                        for i in range(n):
                            update[i] += dual[i] - incoming_dual[i]
                    primal = &x[c, start]
                    curvature_row = &ones[0] if curvature is None else &curvature[c, start]
                    for i in range(n):
                        update[i] = (primal[i] - step * update[i]) / (<floating>1 + step * curvature_row[i])
                    for i in range(n if low is not None else 0):
                        update[i] = clamp(update[i], low[c, start + i], high[c, start + i])
                    for i in range(n):
                        change = update[i] - primal[i]
                        primal[i] = update[i]
                        extrapolated[c, start + i] = update[i] + change
