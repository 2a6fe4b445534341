# The inner loop of a matrix product. Each sum adds its terms in one order, whatever the vector width.

include "vectors.pxi"

cdef extern from "_platform/vectors.h" nogil:
    """
    typedef double hsa_double_vector __attribute__((vector_size(4 * HSA_VECTOR_LENGTH), aligned(8)));
    """
    ctypedef double double_vector "hsa_double_vector"

ctypedef fused real:
    float
    double

cdef enum:
    TILE_ROWS = 4
    TILE_VECTORS = 2  # in each row of a tile, whose sums stay in registers


cdef inline void accumulate_tile(
    const real** rows, Py_ssize_t step, const real* panel, Py_ssize_t panel_stride, Py_ssize_t depth, real** targets,
) noexcept nogil:
    """Add to `targets` the products of `rows`, whose elements are `step` apart, with the `depth` rows of `panel`.

    Those rows are `panel_stride` vectors apart.
    """
    cdef vector float_sums[TILE_ROWS][TILE_VECTORS]
    cdef double_vector double_sums[TILE_ROWS][TILE_VECTORS]
    cdef Py_ssize_t i, j, k
    if real is float:
        sums, vectors, target_vectors = &float_sums[0], <const vector*>panel, <vector**>targets
    else:
        sums, vectors, target_vectors = &double_sums[0], <const double_vector*>panel, <double_vector**>targets
    for i in range(TILE_ROWS):
        for j in range(TILE_VECTORS):
            sums[i][j] = target_vectors[i][j]
    for k in range(depth):
        for i in range(TILE_ROWS):
            for j in range(TILE_VECTORS):
                sums[i][j] += rows[i][k * step] * vectors[k * panel_stride + j]
    for i in range(TILE_ROWS):
        for j in range(TILE_VECTORS):
            target_vectors[i][j] = sums[i][j]
