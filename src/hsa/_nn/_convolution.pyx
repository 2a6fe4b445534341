# cython: language_level=3, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False, binding=False
"""The layers of the U-Net: a convolution with its bias, ReLU, gate and skip connection.

Tensors are stored in float32, in groups of 16 channels, as (row, group, column, 16), with a zero pixel on either side
of each group's columns. The operands of the products are rounded to int16. Integer sums are exact, so the result is
independent of the vector width and the thread count. This file is compiled once for each instruction set.

A strip is two rows. The tensor between the two 3x3 layers of a residual block is never whole: each thread holds a few
strips of it.

`const` pointers are read, and the others are written.
"""

from cython.parallel cimport parallel, threadid
from libc.stdint cimport int16_t, int32_t, int64_t
from libc.string cimport memcpy, memset

include "../_platform/vectors.pxi"

cdef extern from "_platform/vectors.h" nogil:
    ctypedef int integers "hsa_integers"  # as many int32, or pairs of int16
    const integers INTEGER_ZEROS "(hsa_integers){0}"
    vector to_floats "hsa_to_floats"(integers)
    integers add_pair_products "hsa_add_pair_products"(integers, integers, int32_t)
    void store_int16 "hsa_store_int16"(int16_t*, vector, vector)

cdef extern from "_platform/platform.h" nogil:
    enum: LANES "HSA_LANES"
    void wait_at_barrier "hsa_wait_at_barrier"(int64_t*, int64_t)
    int get_team_size "hsa_get_team_size"()
    void prefetch "__builtin_prefetch"(const void*)

cdef enum:
    ACCUMULATORS = 8  # vectors; enough to hide the latency of an addition
    TILES = 8  # pixels, or tiles of 2x2, processed together
    MAX_GROUPS = 8  # of a layer's input
    PIXEL_VECTORS = LANES // VECTOR_LENGTH  # vectors in a pixel of one group
    BLOCK_VECTORS = TILES * PIXEL_VECTORS
    BLOCK_SIZE = TILES * LANES
    WINOGRAD_STRIDE = MAX_GROUPS * BLOCK_SIZE + 2 * LANES  # not a power of 2, which would share cache sets
    TILE_COLUMNS = 2 * TILES + 2  # that a 3x3 kernel reads for TILES tiles
    RING_STRIPS = 3  # of the hidden tensor, which one strip of a 3x3 layer reads
    THREAD_STRIPS = RING_STRIPS + 2  # with the thread's first and last, which the adjacent threads read too

# How a layer's sums update its target.
cdef enum:
    ASSIGN
    RECTIFY  # assign, with a ReLU
    ACCUMULATE
    GATE  # multiply by the sums, clipped to 0..1
    UNFOLD  # assign the 16 sums to 2x2 pixels of 4 planes, which are `target_group_stride` apart

UPDATES = {"assign": ASSIGN, "rectify": RECTIFY, "accumulate": ACCUMULATE, "gate": GATE, "unfold": UNFOLD}
MAX_INPUT_CHANNELS, STRIPS_PER_THREAD, OVERREAD_SIZE = MAX_GROUPS * LANES, THREAD_STRIPS, TILE_COLUMNS * LANES

# Offsets and strides count floats within a frame's memory, or within a strip of the hidden tensor.
cdef struct Layer:
    int64_t source
    int64_t source_group_stride
    int64_t source_row_stride
    int64_t source_group_count
    int64_t lanes  # channels in a group: 16, or 1 for the network's inputs
    int64_t kernel_size  # 3 only in a residual block, whose layers are a 3x3 one, its gate, and another 3x3 one
    int64_t target
    int64_t target_group_stride
    int64_t target_row_stride
    int64_t target_column_stride
    int64_t target_group_count
    int64_t row_count
    int64_t column_count
    int64_t weights  # its biases, and then the matrices of `compute_dot_products` in the order of use
    int64_t matrix_size
    int64_t bias  # an offset in the frame's memory that overrides the layer's biases; -1 if none
    int64_t update
    int64_t is_fused  # it reads only the rows just written, so it runs while they are in the cache
    double input_scale  # the factor on the operands before they are rounded

cdef struct Job:
    float* memory
    float* strips  # one of zeros, and then THREAD_STRIPS for each thread
    const float* weights
    int64_t* arrivals
    Py_ssize_t frame_count, frame_size, strip_size, thread_count

include "layers.pxi"


cdef inline Py_ssize_t count_strips(const Layer* layer) noexcept nogil:
    """Return the number in one frame. Strips are indexed over all frames."""
    return (layer.row_count + 1) // 2


cdef inline Py_ssize_t find_first_strip(const Job* job, const Layer* layer, Py_ssize_t thread_index) noexcept nogil:
    return job.frame_count * count_strips(layer) * thread_index // job.thread_count


cdef float* locate_hidden_strip(const Job* job, const Layer* layer, Py_ssize_t strip) noexcept nogil:
    """Return the memory of a strip of the hidden tensor, which belongs to the thread that computes it."""
    cdef Py_ssize_t owner = ((strip + 1) * job.thread_count - 1) // (job.frame_count * count_strips(layer))
    cdef Py_ssize_t slot = strip % RING_STRIPS
    if strip == find_first_strip(job, layer, owner):
        slot = RING_STRIPS
    elif strip + 1 == find_first_strip(job, layer, owner + 1):
        slot = RING_STRIPS + 1
    return job.strips + (1 + owner * THREAD_STRIPS + slot) * job.strip_size


cdef void compute_hidden_strip(const Job* job, const Layer* block, Py_ssize_t strip) noexcept nogil:
    """Run the first 3x3 layer of a residual block, and its gate."""
    cdef const float* frame = job.memory + strip // count_strips(block) * job.frame_size
    cdef float* target = locate_hidden_strip(job, block, strip) + block.target
    cdef Py_ssize_t top = 2 * (strip % count_strips(block)), k, y
    cdef const float* rows[4]
    for k in range(4):
        y = top + k - 1
        rows[k] = frame + block.source + y * block.source_row_stride if 0 <= y < block.row_count else job.strips + LANES
    convolve_strip(block, job.weights, rows, target, block.row_count - top)
    for k in range(min(2, block.row_count - top)):
        convolve_row(block + 1, job.weights, frame, top + k, target + k * block.target_row_stride)
        clear_borders(block, target + k * block.target_row_stride)


cdef void add_block_strip(const Job* job, const Layer* layer, Py_ssize_t strip) noexcept nogil:
    """Run the last layer of a residual block, which needs the hidden tensor's adjacent strips too."""
    cdef float* target = job.memory + strip // count_strips(layer) * job.frame_size + layer.target
    cdef Py_ssize_t top = 2 * (strip % count_strips(layer)), k
    cdef const float* rows[4]
    for k in range(4):
        rows[k] = job.strips + LANES
        if 0 <= top + k - 1 < layer.row_count:
            rows[k] = (
                locate_hidden_strip(job, layer, strip + (k + 1) // 2 - 1) + layer.source
                + (k + 1) % 2 * layer.source_row_stride
            )
    convolve_strip(layer, job.weights, rows, target + top * layer.target_row_stride, layer.row_count - top)


cdef void run_direct_layers(
    const Job* job, const Layer* layer, const Layer* end, const Layer* first, Py_ssize_t strip,
) noexcept nogil:
    """Run the layers up to `end` on a strip of `first`, which is one row of a layer that downsamples it."""
    cdef float* frame = job.memory + strip // count_strips(first) * job.frame_size
    cdef Py_ssize_t index = strip % count_strips(first), row_count, y
    while layer < end:
        row_count = 2 if layer.row_count == first.row_count else 1
        for y in range(index * row_count, min((index + 1) * row_count, layer.row_count)):
            convolve_row(layer, job.weights, frame, y, frame + layer.target + y * layer.target_row_stride)
        layer += 1


cdef void run_thread(Job job, const Layer* layer, const Layer* end, Py_ssize_t thread_index) noexcept nogil:
    """Compute one thread's strips of every layer up to `end`."""
    cdef Py_ssize_t barrier_count = 0, start, stop, strip
    cdef const Layer* following
    cdef bint is_block
    job.thread_count = get_team_size()
    while layer < end:
        is_block = layer.kernel_size == 3
        start, stop = find_first_strip(&job, layer, thread_index), find_first_strip(&job, layer, thread_index + 1)
        if is_block:
            # A block updates its input in place, so the strips that read another thread's rows come first.
            if start < stop:
                compute_hidden_strip(&job, layer, start)
            if start + 1 < stop:
                compute_hidden_strip(&job, layer, stop - 1)
            barrier_count += 1
            wait_at_barrier(job.arrivals, barrier_count * job.thread_count)
        following = layer + 3 if is_block else layer + 1
        while following < end and following.is_fused:
            following += 1
        for strip in range(start, stop):
            if is_block:
                if strip + 2 < stop:
                    compute_hidden_strip(&job, layer, strip + 1)
                add_block_strip(&job, layer + 2, strip)
            run_direct_layers(&job, layer + 3 if is_block else layer, following, layer, strip)
        layer, barrier_count = following, barrier_count + 1
        wait_at_barrier(job.arrivals, barrier_count * job.thread_count)


def run_layers(const Layer[::1] layers, float[:, ::1] memory, float[:, ::1] strips, const float[::1] weights):
    """Run `layers` in order on every frame.

    layers : (layers,), read. A layer has at most MAX_INPUT_CHANNELS input channels.
    memory : (frames, elements), read and written. Each row holds one frame's inputs and receives its activations.
    strips : (1 + threads * STRIPS_PER_THREAD, elements), written. Its row count sets the thread count.
    weights : (elements,), read.

    A row of `memory` or `strips` must extend OVERREAD_SIZE elements beyond its tensors.
    """
    cdef int64_t arrivals[32]  # the middle one has a cache line to itself
    cdef int thread_count = strips.shape[0] // THREAD_STRIPS
    cdef Job job
    job.memory, job.frame_count, job.frame_size = &memory[0, 0], memory.shape[0], memory.shape[1]
    job.strips, job.strip_size, job.weights, job.arrivals = &strips[0, 0], strips.shape[1], &weights[0], &arrivals[16]
    arrivals[16] = 0
    memset(job.strips, 0, job.strip_size * sizeof(float))
    with nogil, parallel(num_threads=thread_count):
        run_thread(job, &layers[0], &layers[0] + layers.shape[0], threadid())
