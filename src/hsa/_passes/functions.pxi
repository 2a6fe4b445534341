# Elementary functions from basic arithmetic alone, so that results are bitwise equal on every processor.
# training/polynomials.py fits the coefficients. Estrin's scheme shortens the dependency chains of the most used
# polynomials. Literals are cast to <real> because a bare one is a double.

cdef inline real clamp_above(real x, real limit) noexcept nogil:
    """min(x, limit), and `limit` for NaN: a clique that crosses the border then has a constant energy."""
    return x if x < limit else limit


cdef inline real clamp_below(real x, real limit) noexcept nogil:
    return x if x > limit else limit


cdef inline real approximate_log(real x) noexcept nogil:
    """log(x) within 2e-6 plus rounding, for x in the range of normal floats."""
    cdef int32_t word = to_bits(<float>x)
    cdef int32_t exponent = (word - 0x3f3504f3) >> 23  # leaves a mantissa between sqrt(1/2) and sqrt(2)
    cdef real y = from_bits(word - exponent * 0x800000) - <float>1
    cdef real y2 = y * y
    cdef real high = (<real>0.33225845 - <real>0.254725157 * y) + y2 * (<real>0.223303848 - <real>0.143200118 * y)
    return (<real>0.693147181 * <real>exponent + y * (<real>1.00001279 - <real>0.49985048 * y)) + (y2 * y) * high


cdef inline real approximate_log_ratio(real a, real b) noexcept nogil:
    """log(a / b) within 1e-7 plus rounding, for a and b from 1e-37 to 1e38. The ratio itself may overflow."""
    cdef int32_t exponent_bits = (to_bits(<float>a) - to_bits(<float>b) + 0x400000) & -0x800000
    cdef real scaled_b = from_bits(to_bits(<float>b) + exponent_bits)  # b times a power of 2, within a factor 1.5 of a
    cdef real z = (a - scaled_b) / (a + scaled_b)
    cdef real z2 = z * z
    cdef real series = <real>2.00000214 + z2 * (<real>0.666243103 + <real>0.420857425 * z2)
    return <real>(0.693147181 / 0x800000) * <real>exponent_bits + z * series


cdef inline real approximate_exp_minus(real x) noexcept nogil:
    """exp(-x) within 3e-6 of itself, for x from 0 to 60; constant beyond."""
    cdef real log2_value = clamp_above(x, 60) * <real>1.44269504
    cdef int32_t exponent = <int32_t>(log2_value + <real>0.5)
    cdef real y = <real>exponent - log2_value
    cdef real p = (<real>0.00957011663 * y + <real>0.0559179362) * y + <real>0.240247452
    return ((p * y + <real>0.693121806) * y + <real>0.999999261) * from_bits((127 - exponent) << 23)


cdef inline real map_bessel_argument(real z) noexcept nogil:
    """Map z to the t in (0, 1] that the next two functions take."""
    return <real>3 / (<real>3 + z)


cdef inline real approximate_bessel_factor(real t) noexcept nogil:
    """t / (I0(z) exp(-z))**2, within 3e-5 of itself."""
    cdef real x = <real>2 * t - <real>1
    cdef real p = ((<real>1.15361969 * x - <real>0.938291392) * x - <real>4.5137859) * x + <real>3.17522548
    p = ((p * x + <real>7.78950413) * x - <real>3.99714833) * x - <real>8.14576242
    p = ((p * x + <real>1.56967731) * x + <real>5.69847603) * x + <real>2.10846358
    return ((p * x - <real>0.524601117) * x - <real>10.842973) * x + <real>8.46756967


cdef inline real approximate_bessel_ratio(real t) noexcept nogil:
    """1 - I1(z) / I0(z), within 7e-4 t."""
    cdef real x = <real>2 * t - <real>1
    cdef real p = (<real>0.124483551 - <real>0.113594323 * x) * x + <real>0.409431588
    p = ((p * x - <real>0.257071294) * x - <real>0.644057394) * x + <real>0.0371222828
    return (((p * x + <real>0.551266692) * x + <real>0.512744449) * x + <real>0.380282204) * t


cdef inline real to_uniform(uint16_t k) noexcept nogil:
    """Return the midpoint of interval `k` of 65536 in (0, 1)."""
    return (<real><int32_t>k + <real>0.5) * <real>(1.0 / 65536)


cdef inline real to_signed_uniform(uint16_t k) noexcept nogil:
    """Return the midpoint of interval `k` of 65536 in (-1, 1)."""
    return (<real><int32_t>k - <real>32767.5) * <real>(1.0 / 32768)


cdef inline real to_normal(real x) noexcept nogil:
    """The normal quantile of (1 + x) / 2, within 2e-4."""
    cdef real w = approximate_log((<real>1 - x) * (<real>1 + x))
    cdef real w2 = w * w
    cdef real low = (<real>1.25394138 - <real>0.324919459 * w) + w2 * (<real>0.0208479448 + <real>0.00600839158 * w)
    cdef real high = (<real>0.000598263299 + <real>2.87499957e-05 * w) + <real>5.49548927e-07 * w2
    return (low + (w2 * w2) * high) * x


cdef inline real approximate_student_quantile(real x) noexcept nogil:
    """1 - |t| / sqrt(4 + t**2), for the quantile t of (1 + x) / 2 of Student's t with 4 degrees of freedom."""
    cdef real root_tail = square_root(<real>1 - absolute(x))
    cdef real p = (<real>0.0573130284 * root_tail - <real>0.0471790686) * root_tail + <real>0.0662982773
    return ((p * root_tail + <real>0.106872397) * root_tail + <real>0.816598089) * root_tail


cdef inline real approximate_censored_root(real u) noexcept nogil:
    """sqrt(-2 log Phi(-u)) within 2e-3 for u in [-4, 6]; constant below, and linear above."""
    cdef real v = clamp_below(clamp_above(u, 6), -4)
    cdef real p = (<real>7.79166981e-07 * v - <real>6.16101157e-06) * v - <real>3.96314952e-05
    p = ((p * v + <real>0.000451844088) * v - <real>0.000117344468) * v - <real>0.0124786431
    p = ((p * v + <real>0.0777717879) * v + <real>0.677346633) * v + <real>1.17625433
    return p + <real>0.975 * clamp_below(u - <real>6, 0)


cdef inline void add_multiple(Py_ssize_t n, output total, real factor, const real* x) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        total[i] += factor * x[i]


cdef inline void add_product(Py_ssize_t n, output total, const real* x, const real* y) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        total[i] += x[i] * y[i]


cdef inline void clear_row(Py_ssize_t n, real* row) noexcept nogil:
    memset(row, 0, n * sizeof(real))
