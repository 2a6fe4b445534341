# cython: language_level=3, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False, binding=False
"""Separable 3-tap sums and maxima, from which all the small filters are built, and the prominence of peaks."""

from cython cimport floating
from cython.parallel cimport parallel, threadid
from libc.stdint cimport int64_t, uint8_t

cdef extern from "_platform/platform.h" nogil:
    void wait_at_barrier "hsa_wait_at_barrier"(int64_t*, int64_t)
    int get_team_size "hsa_get_team_size"()

ctypedef fused pixel:
    float
    double
    uint8_t

cdef enum:
    MAX_COUNT = 32  # of axes, and of distances

# A slab is the part of an array that is filtered along all axes while it is in the cache.
cdef struct Job:
    Py_ssize_t slab_count
    Py_ssize_t slab_size
    Py_ssize_t outer_length  # of an axis across slabs; 0 if there is none
    Py_ssize_t axis_count
    Py_ssize_t axis_lengths[MAX_COUNT]  # of the leading axes within a slab
    Py_ssize_t distance_count
    Py_ssize_t distances[MAX_COUNT]
    bint use_maximum
    bint pads_with_centre
    double factor
    int64_t* arrivals


cdef inline void reduce_run(
    const pixel* centre, const pixel* before, const pixel* after, pixel* out, Py_ssize_t count, bint use_maximum,
) noexcept nogil:
    """Read `count` elements of each input, and write as many to `out`. A NULL neighbour is omitted."""
    cdef Py_ssize_t i
    cdef pixel value
    for i in range(count):
        value = centre[i]
        if before:
            value = max(value, before[i]) if use_maximum else value + before[i]
        if after:
            value = max(value, after[i]) if use_maximum else value + after[i]
        out[i] = value


cdef inline void reduce_line(
    const pixel* x, pixel* out, Py_ssize_t length, Py_ssize_t shift, bint use_maximum, bint pads_with_centre,
) noexcept nogil:
    """Read `x` and write `out`, both of `length` elements, with neighbours at a distance of `shift`.

    The first pixels have no preceding neighbour and the last no following one. Those between have both, or neither.
    """
    cdef Py_ssize_t first = min(shift, length - shift), last = length - first
    cdef const pixel* middle = x + first
    cdef const pixel* absent = NULL
    reduce_run(x, x if pads_with_centre else absent, x + shift, out, first, use_maximum)
    if first == shift:
        reduce_run(middle, x, middle + shift, out + first, last - first, use_maximum)
    else:
        middle = middle if pads_with_centre else absent
        reduce_run(x + first, middle, middle, out + first, last - first, use_maximum)
    reduce_run(x + last, x + last - shift, x + last if pads_with_centre else absent, out + last, first, use_maximum)


cdef inline void filter_slab(
    const Job* job, const pixel* x, Py_ssize_t index, Py_ssize_t distance, pixel* out, pixel* scratch, bint use_maximum,
) noexcept nogil:
    """Write `out` from `x`, the slab at `index`, along every axis. `use_maximum` is a constant."""
    cdef Py_ssize_t length = job.slab_size, axis_length, axis, line
    cdef const pixel* before = x if job.pads_with_centre else NULL
    cdef const pixel* after = before
    # The passes alternate between the two buffers, and the last one writes `out`.
    cdef pixel* target = scratch if (job.axis_count + (job.outer_length > 0)) % 2 == 0 else out
    if job.outer_length:
        if index % job.outer_length >= distance:
            before = x - distance * length
        if index % job.outer_length + distance < job.outer_length:
            after = x + distance * length
        reduce_run(x, before, after, target, length, use_maximum)
        x, target = target, out if target == scratch else scratch
    for axis in range(job.axis_count):
        axis_length = job.axis_lengths[axis]
        for line in range(job.slab_size // length):
            reduce_line(
                x + line * length, target + line * length, length, min(distance, axis_length) * (length // axis_length),
                use_maximum, job.pads_with_centre,
            )
        x, target, length = target, out if target == scratch else scratch, length // axis_length


cdef void run_thread(
    const Job* job, const pixel* x, pixel* out, pixel* intermediate, pixel* scratch, Py_ssize_t thread_index,
) noexcept nogil:
    cdef Py_ssize_t thread_count = get_team_size(), size = job.slab_size, k, index, i
    cdef pixel factor = <pixel>job.factor
    cdef pixel* target
    cdef pixel* slab
    for k in range(job.distance_count):
        target = out if (job.distance_count - k) % 2 else intermediate
        for index in range(
            job.slab_count * thread_index // thread_count, job.slab_count * (thread_index + 1) // thread_count,
        ):
            slab = target + index * size
            if job.use_maximum:
                filter_slab(job, x + index * size, index, job.distances[k], slab, scratch, True)
            else:
                filter_slab(job, x + index * size, index, job.distances[k], slab, scratch, False)
                for i in range(size if k + 1 == job.distance_count else 0):
                    slab[i] *= factor
        x = target
        wait_at_barrier(job.arrivals, (k + 1) * thread_count)


def apply_three_taps(
    const pixel[::1] x, pixel[::1] out, pixel[::1] intermediate, pixel[:, ::1] scratch, Py_ssize_t outer_length,
    tuple axis_lengths, tuple distances, bint use_maximum, bint pads_with_centre, double factor,
):
    """Reduce each pixel with its two neighbours at each of `distances`, along each axis. Sums are scaled by `factor`.

    x : (slabs * slab size,), read. `Job` describes its axes.
    out, intermediate : the shape of `x`, written. With one distance, `intermediate` is not used.
    scratch : (threads, slab size), written.
    """
    cdef Job job
    cdef int64_t arrivals[32]  # the middle one has a cache line to itself
    cdef int thread_count = scratch.shape[0]
    cdef Py_ssize_t k
    job.slab_count, job.slab_size, job.outer_length = x.shape[0] // scratch.shape[1], scratch.shape[1], outer_length
    job.axis_count, job.distance_count = len(axis_lengths), len(distances)
    if max(job.axis_count, job.distance_count) > MAX_COUNT:
        raise ValueError(f"a filter has at most {<int>MAX_COUNT} axes, and as many distances")
    for k in range(job.axis_count):
        job.axis_lengths[k] = axis_lengths[k]
    for k in range(job.distance_count):
        job.distances[k] = distances[k]
    job.use_maximum, job.pads_with_centre, job.factor = use_maximum, pads_with_centre, factor
    job.arrivals, arrivals[16] = &arrivals[16], 0
    with nogil, parallel(num_threads=thread_count):
        run_thread(&job, &x[0], &out[0], &intermediate[0], &scratch[threadid(), 0], threadid())


def compute_prominence(const floating[:, :, :, ::1] x, floating[:, :, :, ::1] out, tuple distances):
    """Write how far each pixel of `x` lies outside the range of its neighbours at `distances` along three axes.

    x, out : (frames, planes, rows, columns). Pixels of `out` that lack a neighbour are not written.
    distances : 0 omits an axis, but not all three.
    """
    cdef Py_ssize_t depth = distances[0], height = distances[1], width = distances[2], frame, plane, row, i
    cdef Py_ssize_t first = depth * x.shape[2] * x.shape[3], second = height * x.shape[3], third = width
    cdef const floating* centre
    cdef floating* target
    cdef floating high, low
    # An omitted axis repeats another, which keeps the loop free of branches.
    first, second, third = first or second or third, second or third or first, third or first or second
    with nogil:
        for frame in range(x.shape[0]):
            for plane in range(depth, x.shape[1] - depth):
                for row in range(height, x.shape[2] - height):
                    centre, target = &x[frame, plane, row, 0], &out[frame, plane, row, 0]
                    for i in range(width, x.shape[3] - width):
                        high = max(centre[i - first], centre[i + first], centre[i - second], centre[i + second])
                        low = min(centre[i - first], centre[i + first], centre[i - second], centre[i + second])
                        high = max(high, centre[i - third], centre[i + third])
                        low = min(low, centre[i - third], centre[i + third])
                        target[i] = max(centre[i] - high, low - centre[i])
