# The negative log-likelihood of one measurement up to a constant, exact in double precision. The total energy and the
# region moves use it. The sweep has a faster approximation in _passes/data.pxi. u is the data minus the intensity,
# times the residual scale.

from libc.math cimport INFINITY, M_PI, M_SQRT1_2, erfc, exp, fabs, log

cdef enum:
    GAUSSIAN, POISSON, CENSORED, RICIAN, SPECKLE

KINDS = {"gaussian": GAUSSIAN, "poisson": POISSON, "censored": CENSORED, "rician": RICIAN, "speckle": SPECKLE}

cdef struct Likelihood:
    int kind
    double weight
    double outlier_density  # relative to the density of a measurement whose energy is 0

cdef double MAX_ERFC_SIGMAS = 30  # sigmas; erfc underflows soon after
cdef double MAX_BESSEL_SERIES_ARGUMENT = 20  # beyond it, I0 uses 12 terms of its asymptotic series
cdef double ZERO_TOLERANCE = 1e-13  # an intensity below this fraction of the counts is zero


cdef inline double take_min(double a, double b) noexcept nogil:
    return a if a < b else b


cdef inline double take_max(double a, double b) noexcept nogil:
    return a if a > b else b


cdef inline double evaluate_censored(double u) noexcept nogil:
    """Return -log Phi(-u), for an intensity that is u sigmas inside the bound at which the data is clipped."""
    cdef double below_range = take_min(u, MAX_ERFC_SIGMAS), above_range = take_max(u, MAX_ERFC_SIGMAS)
    return -log(erfc(below_range * M_SQRT1_2) / 2) + (
        above_range * above_range - MAX_ERFC_SIGMAS * MAX_ERFC_SIGMAS
    ) / 2 + log(above_range / MAX_ERFC_SIGMAS)


cdef inline double evaluate_poisson(double u, double counts) noexcept nogil:
    cdef double intensity = counts - u if counts - u > ZERO_TOLERANCE * counts else 0
    return intensity - counts + (counts * log(counts / intensity) if counts > 0 else 0)


cdef inline double compute_log_scaled_bessel(double z) noexcept nogil:
    """log(I0(z) exp(-z))."""
    cdef double term = 1, total = 1
    cdef int k = 0
    if z < MAX_BESSEL_SERIES_ARGUMENT:
        while term > 1e-17 * total:
            k += 1
            term *= z * z / (4 * k * k)
            total += term
        return log(total) - z
    for k in range(1, 12):
        term *= (2 * k - 1) * (2 * k - 1) / (8 * k * z)
        total += term
    return log(total * total / (2 * M_PI * z)) / 2


cdef inline double evaluate_rician(double u, double data) noexcept nogil:
    return u * u / 2 + compute_log_scaled_bessel(data * data) - compute_log_scaled_bessel(data * fabs(data - u))


cdef inline double evaluate_speckle(double u, double looks) noexcept nogil:
    """The intensity over the data is 1 - u."""
    return looks * (u / (1 - u) + log(1 - u)) if u < 1 else INFINITY


cdef inline double evaluate_inlier(int kind, double u, double shape_parameter) noexcept nogil:
    if kind == POISSON:
        return evaluate_poisson(u, shape_parameter)
    if kind == CENSORED:
        return evaluate_censored(u)
    if kind == RICIAN:
        return evaluate_rician(u, shape_parameter)
    if kind == SPECKLE:
        return evaluate_speckle(u, shape_parameter)
    return u * u / 2


cdef inline double evaluate_likelihood(Likelihood term, double u, double shape_parameter) noexcept nogil:
    cdef double inlier_energy = term.weight * evaluate_inlier(term.kind, u, shape_parameter)
    return log(
        (1 + term.outlier_density) / (exp(-inlier_energy) + term.outlier_density)
    ) if term.outlier_density else inlier_energy
