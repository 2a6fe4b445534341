# cython: language_level=3, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False, binding=False
"""Filter overlapping windows by frequency: gather, taper, real FFT, gain, inverse FFT and overlap-add, in one pass.

Each lane of a vector holds another window, so the result is independent of the vector width. Windows have three axes,
of which the leading ones may have a side of 1. This file is compiled once for each instruction set.

`const` pointers are read, and the others are written.
"""

from cython.parallel cimport parallel, threadid
from libc.stdint cimport int64_t
from libc.string cimport memset

include "../_platform/vectors.pxi"

cdef extern from "_platform/vectors.h" nogil:
    vector load_strided "hsa_load_strided"(const float*, int64_t)

cdef extern from "_platform/platform.h" nogil:
    void wait_at_barrier "hsa_wait_at_barrier"(int64_t*, int64_t)
    int get_team_size "hsa_get_team_size"()

ctypedef fused pixel:
    float
    double

cdef enum:
    MAX_SIDE = 512

WINDOWS_PER_BATCH, MAX_WINDOW_SIDE = VECTOR_LENGTH, MAX_SIDE

cdef struct Complex:
    vector real
    vector imag

cdef struct Job:
    int64_t shape[3]  # of a frame
    int64_t sides[3]  # of a window
    int64_t margins[3]  # the padding before a frame
    const int64_t* indices[3]  # for each padded coordinate, that of its source; -1 for a zero
    int64_t line_count  # of a window, along its last axis
    int64_t bin_count  # frequencies of a line
    const float* taper  # over a window, with the FFT's normalisation
    const float* roots  # (MAX_SIDE, 2): the cosine and sine of each multiple of 2 pi / MAX_SIDE
    const int64_t* reversed_indices  # (MAX_SIDE,), with their bits reversed
    float low_ratio  # see `filter_windows`
    float high_ratio
    float max_mean_ratio


cdef inline Complex add(Complex a, Complex b) noexcept nogil:
    return Complex(a.real + b.real, a.imag + b.imag)


cdef inline Complex subtract(Complex a, Complex b) noexcept nogil:
    return Complex(a.real - b.real, a.imag - b.imag)


cdef inline Complex rotate(Complex a, const float* root, float sign) noexcept nogil:
    cdef float cosine = root[0], sine = sign * root[1]
    return Complex(a.real * cosine - a.imag * sine, a.real * sine + a.imag * cosine)


cdef inline void apply_butterfly(
    Complex a, Complex b, Complex c, Complex d, float sign, Complex* out, Py_ssize_t stride,
) noexcept nogil:
    """Write the DFT of length 4 of `(a, c, b, d)` to `out`."""
    cdef Complex even = subtract(a, b), odd = subtract(c, d)
    cdef Py_ssize_t positive = stride if sign > 0 else 3 * stride, negative = 4 * stride - positive
    a, c = add(a, b), add(c, d)
    out[0], out[2 * stride] = add(a, c), subtract(a, c)
    out[positive].real, out[positive].imag = even.real - odd.imag, even.imag + odd.real
    out[negative].real, out[negative].imag = even.real + odd.imag, even.imag - odd.real


cdef void transform_line(
    const Job* job, Complex* line, Py_ssize_t length, Py_ssize_t stride, float sign, Complex* scratch,
) noexcept nogil:
    """Apply a radix-4 FFT with the exponent's `sign` to `length` elements of `line`, in place and unnormalised.

    The first pass reads `line` in bit-reversed order, and has radix 2 for an odd power of 2. The last writes `line`.
    """
    cdef Py_ssize_t size = 4 if length & 0x555 else 2, step = MAX_SIDE // length, k, i
    cdef Py_ssize_t distance = length // size * stride, target_stride = stride if size == length else 1
    cdef Complex* target = line if size == length else scratch
    cdef const Complex* x
    for k in range(length // size):
        x = line + job.reversed_indices[size * k * step] * stride
        if size == 2:
            target[2 * k], target[2 * k + target_stride] = add(x[0], x[distance]), subtract(x[0], x[distance])
        else:
            apply_butterfly(x[0], x[2 * distance], x[distance], x[3 * distance], sign, target + 4 * k, target_stride)
    while size < length:
        if 4 * size == length:
            target, target_stride = line, stride
        step, i = 2 * MAX_SIDE // (4 * size), 0
        while i < length:
            x = scratch + i
            apply_butterfly(x[0], x[size], x[2 * size], x[3 * size], sign, target + i, size * target_stride)
            for k in range(1, size):
                apply_butterfly(
                    x[k], rotate(x[k + size], job.roots + 2 * k * step, sign),
                    rotate(x[k + 2 * size], job.roots + k * step, sign),
                    rotate(x[k + 3 * size], job.roots + 3 * k * step, sign),
                    sign, target + (i + k) * target_stride, size * target_stride,
                )
            i += 4 * size
        size *= 4


cdef void split_real_spectrum(const Job* job, Complex* line, float sign) noexcept nogil:
    """Convert the FFT of a real line, read as complex pairs, to its `bin_count` frequencies; or back, for `sign` 1."""
    cdef Py_ssize_t last = job.bin_count - 1, step = 2 * MAX_SIDE // job.sides[2], k
    cdef float factor = 0.5 if sign < 0 else 1, cosine, sine
    cdef Complex a, b, even, odd
    if sign < 0:
        line[last].real, line[last].imag = line[0].real, line[0].imag
    for k in range(last // 2 + 1):
        a, b = line[k], line[last - k]
        cosine, sine = factor * sign * job.roots[k * step], factor * job.roots[k * step + 1]
        even.real, even.imag = (a.real + b.real) * factor, (a.imag - b.imag) * factor
        odd.real = (b.real - a.real) * sine - (a.imag + b.imag) * cosine
        odd.imag = (a.real - b.real) * cosine - (a.imag + b.imag) * sine
        line[k].real, line[k].imag = even.real + odd.real, even.imag + odd.imag
        line[last - k].real, line[last - k].imag = even.real - odd.real, odd.imag - even.imag


cdef void transform_axis(
    const Job* job, Complex* lines, Py_ssize_t length, Py_ssize_t line_count, float sign, Complex* scratch,
) noexcept nogil:
    """Apply the FFT along the first axis of `lines`, as (length, line_count)."""
    cdef Py_ssize_t k
    for k in range(line_count if length > 1 else 0):
        transform_line(job, lines + k, length, line_count, sign, scratch)


cdef inline void read_row(
    const Job* job, const pixel* source, Py_ssize_t origin, pixel offset, float* row,
) noexcept nogil:
    """Write a window's `row` from that of a frame, less `offset`. `origin` is the padded coordinate of its start."""
    cdef Py_ssize_t side = job.sides[2], start = origin - job.margins[2], i
    cdef const int64_t* columns = job.indices[2] + origin
    if 0 <= start <= job.shape[2] - side:
        for i in range(side):
            row[i] = source[start + i] - offset
    else:
        for i in range(side):
            row[i] = source[columns[i]] - offset if columns[i] >= 0 else 0


cdef vector gather_windows(
    const Job* job, const pixel* x, const int64_t* origins, Py_ssize_t window_count, bint is_relative, Complex* window,
    float* rows,
) noexcept nogil:
    """Copy the windows at `origins` (frame, then padded coordinates) to the lanes of `window`, and return their means.

    If `is_relative`, each is copied less its central pixel, so that a large offset costs float32 no precision. `rows`
    is scratch memory for one row of each window.
    """
    cdef Py_ssize_t side = job.sides[2], lane, plane, row, i, source_plane, source_row
    cdef pixel offsets[VECTOR_LENGTH]
    cdef const int64_t* origin
    cdef vector* line
    cdef vector total = ZEROS, line_total
    for lane in range(window_count):
        origin, i = origins + 4 * lane, origins[4 * lane]
        for row in range(3):
            i = i * job.shape[row] + max(job.indices[row][origin[1 + row] + job.sides[row] // 2], 0)
        offsets[lane] = x[i] if is_relative else 0
    memset(rows, 0, side * sizeof(vector))
    for plane in range(job.sides[0]):
        for row in range(job.sides[1]):
            for lane in range(window_count):
                origin = origins + 4 * lane
                source_plane, source_row = job.indices[0][origin[1] + plane], job.indices[1][origin[2] + row]
                if source_plane < 0 or source_row < 0:
                    memset(rows + lane * side, 0, side * sizeof(float))
                else:
                    i = ((origin[0] * job.shape[0] + source_plane) * job.shape[1] + source_row) * job.shape[2]
                    read_row(job, x + i, origin[3], offsets[lane], rows + lane * side)
            line, line_total = <vector*>(window + (plane * job.sides[1] + row) * job.bin_count), ZEROS
            for i in range(side):
                line[i] = load_strided(rows + i, side)
                line_total += line[i]
            total += line_total
    return total / (ONES * <float>(job.line_count * side))


cdef void add_line(
    const Job* job, const float* line, Py_ssize_t plane, Py_ssize_t row, const int64_t* origins,
    Py_ssize_t window_count, float* out,
) noexcept nogil:
    """Add the part of each lane of `line` that lies inside its frame to `out`. `plane` and `row` are in the window."""
    cdef Py_ssize_t lane, z, y, x, i, stop
    cdef float* target
    for lane in range(window_count):
        z, y = origins[4 * lane + 1] + plane - job.margins[0], origins[4 * lane + 2] + row - job.margins[1]
        if 0 <= z < job.shape[0] and 0 <= y < job.shape[1]:
            target = out + ((origins[4 * lane] * job.shape[0] + z) * job.shape[1] + y) * job.shape[2]
            x = origins[4 * lane + 3] - job.margins[2]
            i, stop = max(0, -x), min(job.sides[2], job.shape[2] - x)
            while i + VECTOR_LENGTH <= stop:
                (<vector*>(target + x + i))[0] += load_strided(line + i * VECTOR_LENGTH + lane, VECTOR_LENGTH)
                i += VECTOR_LENGTH
            while i < stop:
                target[x + i] += line[i * VECTOR_LENGTH + lane]
                i += 1


cdef void add_windows(
    const Job* job, Complex* window, const int64_t* origins, Py_ssize_t window_count, float* out, Complex* scratch,
) noexcept nogil:
    """Invert the FFT of `window`, taper it, and add it to `out`."""
    cdef Py_ssize_t side = job.sides[2], plane_size = job.sides[1] * job.bin_count, index, plane, row, i
    cdef vector* line
    transform_axis(job, window, job.sides[0], plane_size, 1, scratch)
    for plane in range(job.sides[0]):
        transform_axis(job, window + plane * plane_size, job.sides[1], job.bin_count, 1, scratch)
        for row in range(job.sides[1]):
            index = plane * job.sides[1] + row
            line = <vector*>(window + index * job.bin_count)
            split_real_spectrum(job, <Complex*>line, 1)
            transform_line(job, <Complex*>line, side // 2, 1, 1, scratch)
            for i in range(side):
                line[i] *= job.taper[index * side + i]
            add_line(job, <float*>line, plane, row, origins, window_count, out)


cdef void dilate_axis(
    vector* gains, Py_ssize_t count, Py_ssize_t length, Py_ssize_t stride, bint is_periodic,
) noexcept nogil:
    """Replace each of `count` gains by the maximum over its neighbours along an axis of `length` and `stride`."""
    cdef Py_ssize_t index, k
    cdef vector first, before, current
    cdef vector* line
    for index in range(count // length):
        line = gains + index // stride * stride * length + index % stride
        first = before = ZEROS
        if is_periodic:
            first, before = line[0], line[(length - 1) * stride]
        for k in range(length):
            current = line[k * stride]
            before = vector_max(before, line[(k + 1) * stride] if k + 1 < length else first)
            line[k * stride], before = vector_max(current, before), current


cdef bint compute_significance(const Job* job, vector* ratios) noexcept nogil:
    """Replace power ratios by gains, which cover the adjacent bins too. Return whether any gain may be positive."""
    cdef Py_ssize_t count = job.line_count * job.bin_count, k
    cdef vector total = ZEROS, largest = ZEROS, factor, rise
    cdef bint is_significant = False
    for k in range(count):
        total += vector_min(ratios[k], ONES * job.low_ratio)
        largest = vector_max(largest, ratios[k])
    factor = ONES / vector_min(vector_max(total / (ONES * <float>count), ONES), ONES * job.max_mean_ratio)
    largest *= factor
    for k in range(VECTOR_LENGTH):
        is_significant |= (<float*>&largest)[k] > job.low_ratio
    if is_significant:
        for k in range(count):
            rise = (ratios[k] * factor - job.low_ratio) / (ONES * (job.high_ratio - job.low_ratio))
            rise = vector_min(vector_max(rise, ZEROS), ONES)
            ratios[k] = rise * rise * (ONES * <float>3 - rise - rise)
        dilate_axis(ratios, count, job.sides[0], job.sides[1] * job.bin_count, True)
        dilate_axis(ratios, count, job.sides[1], job.bin_count, True)
        dilate_axis(ratios, count, job.bin_count, 1, False)
    return is_significant


cdef void filter_batch(
    const Job* job, const pixel* x, vector variance, const vector* power, const int64_t* origins,
    Py_ssize_t window_count, float* out, Complex* window, vector* gains, Complex* scratch,
) noexcept nogil:
    cdef Py_ssize_t side = job.sides[2], count = job.line_count * job.bin_count, index, k
    cdef Py_ssize_t plane_size = job.sides[1] * job.bin_count
    cdef vector mean = gather_windows(job, x, origins, window_count, job.high_ratio == 0, window, <float*>scratch)
    cdef vector half_square = ONES * job.low_ratio * job.low_ratio
    cdef vector* line
    for index in range(job.line_count):
        line = <vector*>(window + index * job.bin_count)
        for k in range(side):
            line[k] = (line[k] - mean) * job.taper[index * side + k]
        transform_line(job, <Complex*>line, side // 2, 1, -1, scratch)
        split_real_spectrum(job, <Complex*>line, -1)
        if (index + 1) % job.sides[1] == 0:  # The plane is complete, and still in the cache.
            transform_axis(job, window + index // job.sides[1] * plane_size, job.sides[1], job.bin_count, -1, scratch)
    transform_axis(job, window, job.sides[0], plane_size, -1, scratch)
    for k in range(count):
        gains[k] = (window[k].real * window[k].real + window[k].imag * window[k].imag) / (variance * power[k])
    if job.high_ratio == 0:
        for k in range(count):
            gains[k] = half_square / (half_square + gains[k] * gains[k])
    elif not compute_significance(job, gains):
        return
    for k in range(count):
        window[k].real *= gains[k]
        window[k].imag *= gains[k]
    add_windows(job, window, origins, window_count, out, scratch)


cdef void run_thread(
    const Job* job, const pixel* x, const pixel[::1] variance, bint is_uniform, const float[:, ::1] power,
    const int64_t[:, ::1] origins, const int64_t[::1] phase_edges, float* out, float[:, ::1] workspace,
    int64_t* arrivals, Py_ssize_t thread_index, Py_ssize_t thread_count,
) noexcept nogil:
    """Filter one thread's batches of windows, in every phase."""
    cdef Py_ssize_t count = power.shape[1], phase, batch, batch_count, start, window_count, lane, frame, k
    cdef Complex* window = <Complex*>&workspace[thread_index, 0]
    cdef vector* gains = <vector*>(window + count)
    cdef vector* lane_power = gains + count
    cdef Complex* scratch = <Complex*>(lane_power + count)
    cdef vector lane_variance = ONES
    cdef Py_ssize_t power_frames[VECTOR_LENGTH]
    for lane in range(VECTOR_LENGTH):
        power_frames[lane] = 0
    for k in range(count):
        lane_power[k] = ONES * power[0, k]
    for phase in range(phase_edges.shape[0] - 1):
        batch_count = (phase_edges[phase + 1] - phase_edges[phase] + VECTOR_LENGTH - 1) // VECTOR_LENGTH
        for batch in range(
            batch_count * thread_index // thread_count, batch_count * (thread_index + 1) // thread_count,
        ):
            start = phase_edges[phase] + batch * VECTOR_LENGTH
            window_count = min(<Py_ssize_t>VECTOR_LENGTH, phase_edges[phase + 1] - start)
            if not is_uniform:
                lane_variance = gather_windows(
                    job, &variance[0], &origins[start, 0], window_count, False, window, <float*>scratch,
                )
            for lane in range(VECTOR_LENGTH):
                frame = origins[start + min(lane, window_count - 1), 0]
                if is_uniform or lane >= window_count:
                    (<float*>&lane_variance)[lane] = variance[frame % variance.shape[0]]
                if frame % power.shape[0] != power_frames[lane]:
                    power_frames[lane] = frame
                    for k in range(count):
                        (<float*>lane_power)[k * VECTOR_LENGTH + lane] = power[frame, k]
            filter_batch(
                job, x, lane_variance, lane_power, &origins[start, 0], window_count, out, window, gains, scratch,
            )
        wait_at_barrier(arrivals, (phase + 1) * thread_count)


def filter_windows(
    const pixel[:, :, :, ::1] x, const pixel[::1] variance, const float[:, ::1] power, const float[:, :, ::1] taper,
    tuple margins, const int64_t[:, ::1] indices, const int64_t[:, ::1] origins, const int64_t[::1] phase_edges,
    const float[:, ::1] roots, const int64_t[::1] reversed_indices, tuple gain, float[:, :, :, ::1] out,
    float[:, ::1] workspace,
):
    """Add the filtered windows of `x` to `out`. Both are (frames, planes, rows, columns).

    variance : one for each sample of `x`, each frame, or all frames; read.
    power : (frames or 1, frequencies of a window), read. The noise power is `variance * power`.
    indices : (3, padded length), read. `Job` describes it, `taper`, `margins`, `roots` and `reversed_indices`.
    origins : (windows, 4), read: the frame and padded coordinates of each window's corner.
    phase_edges : the indices in `origins` between runs of windows that do not overlap.
    gain : `(low, 0, 0)` keeps what lies below `low` times the noise power. `(low, high, max_mean)` keeps what lies
        above a threshold that rises from `low` to `high`, scaled by the window's mean ratio up to `max_mean`.
    workspace : (threads, (4 * frequencies + 2 * MAX_SIDE) * WINDOWS_PER_BATCH), written.
    """
    cdef Job job
    cdef bint is_uniform = variance.shape[0] <= x.shape[0]
    cdef int thread_count = workspace.shape[0]
    cdef int64_t arrivals[32]  # the middle one has a cache line to itself
    cdef Py_ssize_t axis
    for axis in range(3):
        job.shape[axis], job.sides[axis], job.margins[axis] = x.shape[1 + axis], taper.shape[axis], margins[axis]
        job.indices[axis] = &indices[axis, 0]
    job.line_count, job.bin_count = job.sides[0] * job.sides[1], job.sides[2] // 2 + 1
    job.taper, job.roots, job.reversed_indices = &taper[0, 0, 0], &roots[0, 0], &reversed_indices[0]
    job.low_ratio, job.high_ratio, job.max_mean_ratio = gain
    arrivals[16] = 0
    with nogil, parallel(num_threads=thread_count):
        run_thread(
            &job, &x[0, 0, 0, 0], variance, is_uniform, power, origins, phase_edges, &out[0, 0, 0, 0], workspace,
            &arrivals[16], threadid(), get_team_size(),
        )
