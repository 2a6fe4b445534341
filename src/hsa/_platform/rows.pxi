# A threaded loop over the rows of broadcast arrays. The including file defines `apply_kernel(kernel, rows, row)`, which
# sees each operand as a contiguous row of one float type, whatever its strides and dtype.

from cpython.buffer cimport PyBUF_RECORDS, PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_GetBuffer
from cython cimport floating
from cython.parallel cimport parallel, threadid
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free

cdef extern from "_platform/platform.h" nogil:
    void wait_at_barrier "hsa_wait_at_barrier"(int64_t*, int64_t)
    int get_team_size "hsa_get_team_size"()

cdef enum:
    MAX_OPERANDS = 16
    MAX_PARAMETERS = 4
    NDIM = 4

cdef struct Operand:
    char* data
    Py_ssize_t itemsize
    Py_ssize_t strides[NDIM]  # in bytes; 0 along an axis that broadcasts

cdef struct Row:
    Py_ssize_t length
    Py_ssize_t index  # along the second last axis
    Py_ssize_t count  # the length of that axis
    Py_ssize_t operand_count
    double parameters[MAX_PARAMETERS]

cdef struct Loop:
    int kernel
    Py_ssize_t shape[NDIM]
    Py_ssize_t input_count
    Operand operands[MAX_OPERANDS]  # the inputs, and then the outputs
    Row row
    char* scratch  # a row for each thread and operand
    int64_t* results  # for each thread
    int64_t* arrivals


cdef inline void load_row(const Operand* operand, const char* source, floating* row, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t stride = operand.strides[NDIM - 1], i
    if operand.itemsize == sizeof(float):
        for i in range(length):
            row[i] = (<const float*>(source + i * stride))[0]
    else:
        for i in range(length):
            row[i] = <floating>(<const double*>(source + i * stride))[0]


cdef inline void store_row(const Operand* operand, char* target, const floating* row, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t stride = operand.strides[NDIM - 1], i
    if operand.itemsize == sizeof(float):
        for i in range(length):
            (<float*>(target + i * stride))[0] = <float>row[i]
    else:
        for i in range(length):
            (<double*>(target + i * stride))[0] = row[i]


cdef void run_thread(const Loop* loop, floating* scratch, Py_ssize_t thread_index) noexcept nogil:
    cdef Py_ssize_t thread_count = get_team_size(), total = loop.shape[0] * loop.shape[1] * loop.shape[2]
    cdef Py_ssize_t index, plane, frame, k
    cdef floating* rows[MAX_OPERANDS]
    cdef char* addresses[MAX_OPERANDS]
    cdef char* address
    cdef const Operand* operand
    cdef Row row = loop.row
    cdef bint result = False
    scratch += thread_index * row.operand_count * row.length
    for k in range(row.operand_count):
        addresses[k] = NULL
    for index in range(total * thread_index // thread_count, total * (thread_index + 1) // thread_count):
        row.index, plane = index % row.count, index // row.count
        frame, plane = plane // loop.shape[1], plane % loop.shape[1]
        for k in range(row.operand_count):
            operand = &loop.operands[k]
            address = (
                operand.data + frame * operand.strides[0] + plane * operand.strides[1] + row.index * operand.strides[2]
            )
            if operand.itemsize == sizeof(floating) and (operand.strides[3] == operand.itemsize or row.length == 1):
                rows[k] = <floating*>address
            elif address != addresses[k]:  # a row that broadcasts is converted once
                rows[k] = scratch + k * row.length
                load_row(operand, address, rows[k], row.length)
            addresses[k] = address
        result |= apply_kernel(loop.kernel, &rows[0], &row)
        for k in range(loop.input_count, row.operand_count):
            if <char*>rows[k] != addresses[k]:
                store_row(&loop.operands[k], addresses[k], rows[k], row.length)
    loop.results[thread_index] = result
    wait_at_barrier(loop.arrivals, thread_count)


cdef int describe_operand(Loop* loop, Py_ssize_t index, const Py_buffer* view) except -1:
    """Fill `loop.operands[index]`, and broadcast `loop.shape` against it."""
    cdef Operand* operand = &loop.operands[index]
    cdef Py_ssize_t k, axis
    if view.ndim > NDIM or <bytes>view.format not in (b"f", b"d"):
        raise TypeError(f"operand {index} must be an aligned array of floats with at most {<int>NDIM} axes")
    operand.data, operand.itemsize = <char*>view.buf, view.itemsize
    for k in range(NDIM):
        axis, operand.strides[k] = k + view.ndim - NDIM, 0
        if axis >= 0 and view.shape[axis] != 1:
            if loop.shape[k] != 1 and loop.shape[k] != view.shape[axis]:
                raise ValueError(f"axis {axis} of operand {index} has length {view.shape[axis]}, not {loop.shape[k]}")
            loop.shape[k], operand.strides[k] = view.shape[axis], view.strides[axis]
    return 0


def map_rows(int kernel, tuple inputs, tuple outputs, tuple parameters, int thread_count):
    """Run `kernel` on every row, in the float type of the first input. Return whether it returned true for any.

    inputs : arrays that broadcast against each other, read.
    outputs : arrays of the whole broadcast shape, read and written.
    """
    cdef Py_buffer views[MAX_OPERANDS]
    cdef int64_t arrivals[32]  # the middle one has a cache line to itself
    cdef Loop loop
    cdef Py_ssize_t view_count = 0, k
    if len(inputs) + len(outputs) > MAX_OPERANDS or len(parameters) > MAX_PARAMETERS:
        raise ValueError(f"the limits are {<int>MAX_OPERANDS} operands and {<int>MAX_PARAMETERS} parameters")
    loop.kernel, loop.input_count, loop.arrivals, loop.results = kernel, len(inputs), &arrivals[16], NULL
    arrivals[16] = 0
    for k in range(NDIM):
        loop.shape[k] = 1
    for k in range(len(parameters)):
        loop.row.parameters[k] = parameters[k]
    try:
        for array in inputs + outputs:
            PyObject_GetBuffer(
                array, &views[view_count], PyBUF_RECORDS_RO if view_count < loop.input_count else PyBUF_RECORDS,
            )
            view_count += 1
            describe_operand(&loop, view_count - 1, &views[view_count - 1])
        loop.row.operand_count, loop.row.count, loop.row.length = view_count, loop.shape[2], loop.shape[3]
        loop.results = <int64_t*>calloc(thread_count * (1 + view_count * loop.row.length), sizeof(double))
        if loop.results == NULL:
            raise MemoryError
        loop.scratch = <char*>(loop.results + thread_count)
        with nogil, parallel(num_threads=thread_count):
            if loop.operands[0].itemsize == sizeof(float):
                run_thread(&loop, <float*>loop.scratch, threadid())
            else:
                run_thread(&loop, <double*>loop.scratch, threadid())
        return any([loop.results[k] for k in range(thread_count)])
    finally:
        free(loop.results)
        for k in range(view_count):
            PyBuffer_Release(&views[k])
