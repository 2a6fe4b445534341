# The data term at the updated pixel: one measurement, or several under a blur. Its argument u is the data minus the
# intensity, times a residual scale that is 0 where there is no measurement.

cdef struct LocalEnergy:
    real energy
    real derivative  # with respect to u
    real curvature


cdef inline LocalEnergy evaluate_poisson(real u, real counts) noexcept nogil:
    cdef LocalEnergy local
    cdef real intensity = clamp_below(counts - u, <real>1e-6)
    cdef real x = -u / clamp_below(counts, <real>1e-6)
    # At high counts the two terms nearly cancel, so small deviations use the series.
    cdef real series = -u * x * (<real>0.5 - x * (<real>(1.0 / 3) - x * (<real>0.25 - x * <real>0.2)))
    cdef real ratio = counts / intensity
    cdef real direct = counts * approximate_log(clamp_below(ratio, <real>1e-30)) - u
    local.energy = series if absolute(x) * counts < <real>0.06 * counts else direct
    local.derivative = ratio - <real>1
    # A zero count has zero curvature: the second addend limits its steps to about one count.
    local.curvature = ratio / intensity + clamp_above(local.derivative, 0) * clamp_above(local.derivative, 0)
    return local


cdef inline LocalEnergy evaluate_rician(real u, real data, real weight) noexcept nogil:
    cdef LocalEnergy local
    data = clamp_above(data, <real>1e15)
    cdef real intensity = absolute(data - u)
    cdef real t = map_bessel_argument(data * intensity), at_data = map_bessel_argument(data * data)
    cdef real log_bessel_ratio = approximate_log(
        approximate_bessel_factor(t) * at_data / (approximate_bessel_factor(at_data) * t)
    )
    local.energy = weight * <real>0.5 * (u * u + log_bessel_ratio)
    local.derivative = weight * (u - data * approximate_bessel_ratio(t))
    # the energy flattens towards 0
    local.curvature = weight * (<real>1 - <real>0.75 / (<real>1 + intensity * intensity))
    return local


cdef inline LocalEnergy evaluate_speckle(real u, real looks) noexcept nogil:
    cdef LocalEnergy local
    cdef real ratio = <real>1 / clamp_below(<real>1 - u, <real>1e-9)  # data over intensity
    cdef real x = u * ratio
    cdef real series = x * x * (<real>0.5 - x * (<real>(1.0 / 3) - x * (<real>0.25 - x * <real>0.2)))
    local.energy = looks * (series if absolute(x) < <real>0.06 else x - approximate_log(ratio))
    local.derivative = looks * x * ratio
    local.curvature = looks * clamp_below(ratio, 1) * ratio * ratio  # its expectation, or more
    return local


cdef inline LocalEnergy mix_with_outliers(LocalEnergy local, real outlier_energy) noexcept nogil:
    """Return -log(exp(-energy) + exp(-outlier_energy)), with derivatives scaled by the inlier probability."""
    cdef real odds = approximate_exp_minus(absolute(local.energy - outlier_energy))
    cdef real inlier_probability = (<real>1 if local.energy < outlier_energy else odds) / (<real>1 + odds)
    local.energy = clamp_above(local.energy, outlier_energy) - approximate_log(<real>1 + odds)
    local.derivative *= inlier_probability
    local.curvature *= clamp_below(inlier_probability, <real>1e-3)
    return local


cdef inline LocalEnergy evaluate_likelihood(int kind, real u, real shape_parameter, real weight) noexcept nogil:
    cdef LocalEnergy local
    if kind == POISSON:
        return evaluate_poisson(u, shape_parameter)
    if kind == RICIAN:
        return evaluate_rician(u, shape_parameter, weight)
    if kind == SPECKLE:
        return evaluate_speckle(u, shape_parameter)
    local.curvature = 1
    if kind == CENSORED:
        # A linear approximation of the root's derivative suffices, as only the generator uses it.
        local.derivative = clamp_above(clamp_below(<real>0.66 + <real>0.165 * u, 0), 1)
        local.curvature = local.derivative * local.derivative
        u = approximate_censored_root(u)
        local.derivative *= u
    else:
        local.derivative = u
    local.energy = <real>0.5 * u * u
    return local


cdef inline void accumulate_measurements(
    int kind, int tap_count, bint weighted, bint has_outliers, bint with_derivatives, const Run* run, const Term* term,
    const Tap* tap, Py_ssize_t channel, const real* z, real sign, output energy_decrease, output gradient,
    output data_curvature,
) noexcept nogil:
    """Read `tap` (`tap_count` entries). Update `energy_decrease`, and `with_derivatives` the other two outputs."""
    cdef const real* source[MAX_TAPS]
    cdef const real* residual_scale[MAX_TAPS]
    cdef const real* shape_parameter[MAX_TAPS]
    cdef real coefficient[MAX_TAPS]
    cdef Py_ssize_t i, t
    cdef real k, u, energy = 0, gradient_sum = 0, curvature_sum = 0
    cdef real weight = term.weight, outlier_energy = -approximate_log(term.core) if has_outliers else 0
    cdef LocalEnergy local
    for t in range(tap_count):
        source[t] = get_tap_row(run, tap[t].source, channel)
        residual_scale[t] = get_tap_row(run, tap[t].first_scale, channel)
        shape_parameter[t] = get_tap_row(run, tap[t].second_scale, channel)
        coefficient[t] = <real>tap[t].coefficient if tap_count > 1 else <real>-1
    for i in range(LANES * run.vector_count):
        for t in range(tap_count):
            k = coefficient[t]
            u = source[t][i] + k * z[i]
            if weighted:
                k *= residual_scale[t][i]
                u *= residual_scale[t][i]
            local = evaluate_likelihood(
                kind, u, <real>0 if kind == GAUSSIAN or kind == CENSORED else shape_parameter[t][i], weight,
            )
            if has_outliers:
                local = mix_with_outliers(local, outlier_energy)
            energy = local.energy if t == 0 else energy + local.energy
            gradient_sum = k * local.derivative if t == 0 else gradient_sum + k * local.derivative
            curvature_sum = k * k * local.curvature if t == 0 else curvature_sum + k * k * local.curvature
        energy_decrease[i] += sign * energy
        if with_derivatives:
            gradient[i] += gradient_sum
            data_curvature[i] += curvature_sum


cdef inline bint has_nonzero_scale(
    const Run* run, const Tap* tap, Py_ssize_t tap_count, Py_ssize_t channel,
) noexcept nogil:
    cdef const real* residual_scale
    cdef Py_ssize_t i, t
    cdef int32_t nonzero_bits = 0
    for t in range(tap_count):
        residual_scale = get_tap_row(run, tap[t].first_scale, channel)
        for i in range(LANES * run.vector_count):
            nonzero_bits |= to_bits(<float>residual_scale[i])
        if nonzero_bits:
            return True
    return False


cdef inline void accumulate_data_channels(
    int kind, bint has_outliers, bint with_derivatives, const Run* run, const Term* term, bint at_candidate,
) noexcept nogil:
    cdef const Tap* tap = run.taps + term.first_tap
    cdef const real* z
    cdef real* gradient
    cdef real* data_curvature
    cdef real sign = -1 if at_candidate else 1
    cdef Py_ssize_t c, t
    for c in range(run.settings.channel_count):
        if kind == CENSORED and not has_nonzero_scale(run, tap, term.tap_count, c):  # most runs have no clipped pixel
            continue
        z = get_argument_row(run, term, at_candidate, c)
        gradient, data_curvature = run.gradient + c * RUN_LENGTH, run.data_curvature + c * RUN_LENGTH
        if kind == GAUSSIAN and not has_outliers and tap.first_scale < 0:
            accumulate_measurements(
                kind, 1, False, has_outliers, with_derivatives, run, term, tap, c, z, sign, run.energy_decrease,
                gradient, data_curvature,
            )
        elif term.tap_count == 1:
            accumulate_measurements(
                kind, 1, True, has_outliers, with_derivatives, run, term, tap, c, z, sign, run.energy_decrease,
                gradient, data_curvature,
            )
        else:
            for t in range(0, term.tap_count, 3):
                accumulate_measurements(
                    kind, 3, True, has_outliers, with_derivatives, run, term, tap + t, c, z, sign, run.energy_decrease,
                    gradient, data_curvature,
                )


cdef inline void dispatch_data_kind(
    bint has_outliers, bint with_derivatives, const Run* run, const Term* term, bint at_candidate,
) noexcept nogil:
    if term.kind == GAUSSIAN:
        accumulate_data_channels(GAUSSIAN, has_outliers, with_derivatives, run, term, at_candidate)
    elif term.kind == POISSON:
        accumulate_data_channels(POISSON, has_outliers, with_derivatives, run, term, at_candidate)
    elif term.kind == RICIAN:
        accumulate_data_channels(RICIAN, has_outliers, with_derivatives, run, term, at_candidate)
    elif term.kind == SPECKLE:
        accumulate_data_channels(SPECKLE, has_outliers, with_derivatives, run, term, at_candidate)
    else:
        accumulate_data_channels(CENSORED, has_outliers, with_derivatives, run, term, at_candidate)


cdef inline void accumulate_data_term(
    bint with_derivatives, const Run* run, const Term* term, bint at_candidate,
) noexcept nogil:
    if term.core > 0:
        dispatch_data_kind(True, with_derivatives, run, term, at_candidate)
    else:
        dispatch_data_kind(False, with_derivatives, run, term, at_candidate)
