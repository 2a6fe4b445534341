# The declarations of vectors.h that several kernels use.

cdef extern from "_platform/vectors.h" nogil:
    ctypedef float vector "hsa_vector"  # as many floats as a register holds
    const vector ZEROS "(hsa_vector){0}"
    const vector ONES "((hsa_vector){0} + 1)"
    vector vector_max "hsa_max"(vector, vector)
    vector vector_min "hsa_min"(vector, vector)
    enum: VECTOR_LENGTH "HSA_VECTOR_LENGTH"
