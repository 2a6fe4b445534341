# cython: language_level=3, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False, binding=False
"""The exact negative log-likelihoods, over arrays."""

include "exact.pxi"


def evaluate_in_place(Likelihood term, double[::1] u, const double[::1] shape_parameter):
    """Replace each element of `u` by its negative log-likelihood.

    u : (n,), read and written.
    shape_parameter : (n,), read; None for a kind that has none.
    """
    cdef Py_ssize_t i
    with nogil:
        for i in range(u.shape[0]):
            u[i] = evaluate_likelihood(term, u[i], 0 if shape_parameter is None else shape_parameter[i])
