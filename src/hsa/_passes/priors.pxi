# The prior's energy at the updated pixel. `with_derivatives` adds the gradient and the secant curvature that the
# Conditional generator needs. Arguments that are constant at the call site make the compiler specialise a loop.

cdef enum:  # how a clique's argument follows from a tap's source
    PAIR  # the source minus z
    STORED  # the source itself, at the state
    STEPPED  # the source plus a multiple of z, which covers the other two

cdef struct Potential:
    real weight
    real core_squared
    real cutoff
    const real* table


cdef inline real evaluate_potential(int kind, Potential potential, real magnitude, real square) noexcept nogil:
    """Return one clique's value, given |x| and x**2. Values are summed, or multiplied for LOG_WELL."""
    cdef int32_t word, knot
    cdef real value
    if kind == WELL:
        return clamp_above(magnitude, potential.cutoff)
    if kind == LOG_WELL:
        return potential.core_squared + clamp_above(square, potential.cutoff * potential.cutoff)
    # Knots lie at equal steps of the bits of |x| / reach + 1, so one table spans all magnitudes.
    word = to_bits(<float>(clamp_above(magnitude / potential.cutoff, <real>1e15) + <real>1)) - 0x3f800000
    knot = word >> TABLE_SHIFT
    value = potential.table[knot]
    value += (
        (potential.table[knot + 1] - value) * <real>(word & ((1 << TABLE_SHIFT) - 1)) * <real>(1.0 / (1 << TABLE_SHIFT))
    )
    return value if magnitude == magnitude else <real>0


cdef inline bint is_within_cutoff(int kind, Potential potential, real square) noexcept nogil:
    """False where the potential is flat, and for a clique that leaves the image."""
    return square < (<real>1e30 if kind == TABLE else potential.cutoff * potential.cutoff)


cdef inline real compute_secant_curvature(int kind, Potential potential, real magnitude, real square) noexcept nogil:
    """Return the potential's derivative over x, divided by its weight: the curvature of its tangent parabola."""
    cdef real curvature
    if kind == WELL:
        curvature = <real>1 / clamp_below(magnitude, <real>0.02 * potential.cutoff)
    elif kind == LOG_WELL:
        curvature = <real>2 / evaluate_potential(kind, potential, magnitude, square)
    else:
        magnitude = clamp_below(magnitude, <real>4 * potential.cutoff)
        curvature = evaluate_potential(kind, potential, <real>1.01 * magnitude, square) - evaluate_potential(
            kind, potential, <real>0.99 * magnitude, square,
        )
        curvature = clamp_above(clamp_below(curvature / (<real>0.02 * magnitude * magnitude), 0), <real>1e8)
    return curvature if is_within_cutoff(kind, potential, square) else <real>0


cdef inline void add_energy_decrease(
    int kind, Py_ssize_t n, real weight, const real* before, const real* after, output energy_decrease,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        energy_decrease[i] += weight * (
            approximate_log_ratio(before[i], after[i]) if kind == LOG_WELL else before[i] - after[i]
        )


cdef inline real* get_clique_row(const Run* run, const Tap* tap, bint at_candidate) noexcept nogil:
    """Return the row for some cliques' values. Those of the state are kept, so one logarithm serves both."""
    return run.scratch + 3 * RUN_LENGTH if at_candidate else run.clique_values + (tap - run.taps) * RUN_LENGTH


cdef inline real compute_argument(int form, real source, real coefficient, real z) noexcept nogil:
    return source if form == STORED else source + coefficient * z


cdef inline void evaluate_grey_cliques(
    int kind, int tap_count, int form, bint is_scaled, bint with_derivatives, const Run* run, const Tap* tap,
    Potential potential, const real* z, output clique_values, output gradient, output prior_curvature,
) noexcept nogil:
    """Read `tap` (`tap_count` entries). Write `clique_values`, and `with_derivatives` update the other outputs."""
    cdef const real* source[MAX_TAPS]
    cdef const real* first_scale[MAX_TAPS]
    cdef const real* second_scale[MAX_TAPS]
    cdef real coefficient[MAX_TAPS]
    cdef Py_ssize_t i, t
    cdef real x, k, scale, value, slope, combined = 0, gradient_sum = 0, curvature_sum = 0
    for t in range(tap_count):
        source[t] = get_tap_row(run, tap[t].source, 0)
        first_scale[t] = get_tap_row(run, tap[t].first_scale, 0)
        second_scale[t] = get_tap_row(run, tap[t].second_scale, 0)
        coefficient[t] = <real>-1 if form == PAIR else <real>tap[t].coefficient
    for i in range(LANES * run.vector_count):
        for t in range(tap_count):
            k = coefficient[t]
            x = compute_argument(form, source[t][i], k, z[i])
            if is_scaled:
                scale = first_scale[t][i] + second_scale[t][i]
                x *= scale
                k *= scale
            value = evaluate_potential(kind, potential, absolute(x), x * x)
            combined = value if t == 0 else combined * value if kind == LOG_WELL else combined + value
            if with_derivatives:
                slope = k * compute_secant_curvature(kind, potential, absolute(x), x * x)
                x = x if is_within_cutoff(kind, potential, x * x) else <real>0
                gradient_sum = slope * x if t == 0 else gradient_sum + slope * x
                curvature_sum = slope * k if t == 0 else curvature_sum + slope * k
        clique_values[i] = combined
        if with_derivatives:
            gradient[i] += potential.weight * gradient_sum
            prior_curvature[i] += potential.weight * curvature_sum


cdef inline Py_ssize_t accumulate_grey_group(
    int kind, int tap_count, int form, bint is_scaled, bint with_derivatives, const Run* run, const Term* term,
    const Tap* tap, Potential potential, bint at_candidate,
) noexcept nogil:
    """Process `tap_count` taps from `tap` on, and return that count."""
    evaluate_grey_cliques(
        kind, tap_count, form, is_scaled, with_derivatives, run, tap, potential,
        get_argument_row(run, term, at_candidate, 0), get_clique_row(run, tap, at_candidate), run.gradient,
        run.prior_curvature,
    )
    return tap_count


cdef inline void accumulate_grey_term(
    int kind, bint scaled, bint derivatives, const Run* run, const Term* term, Potential potential, bint at_candidate,
) noexcept nogil:
    """Process a term's taps in the largest groups that have a specialised loop."""
    cdef const Tap* tap = run.taps + term.first_tap
    cdef Py_ssize_t remaining = term.tap_count, size
    cdef bint is_pair = not term.uses_responses
    while remaining:
        if is_pair and remaining >= 8:
            size = accumulate_grey_group(kind, 8, PAIR, scaled, derivatives, run, term, tap, potential, at_candidate)
        elif kind == LOG_WELL and is_pair and remaining >= 6:
            size = accumulate_grey_group(kind, 6, PAIR, scaled, derivatives, run, term, tap, potential, at_candidate)
        elif is_pair and remaining >= 4:
            size = accumulate_grey_group(kind, 4, PAIR, scaled, derivatives, run, term, tap, potential, at_candidate)
        elif kind == LOG_WELL and remaining >= 9:
            size = accumulate_grey_group(kind, 9, STEPPED, scaled, derivatives, run, term, tap, potential, at_candidate)
        elif kind == LOG_WELL and remaining >= 6:
            size = accumulate_grey_group(kind, 6, STEPPED, scaled, derivatives, run, term, tap, potential, at_candidate)
        elif remaining >= 4:
            size = accumulate_grey_group(kind, 4, STEPPED, scaled, derivatives, run, term, tap, potential, at_candidate)
        elif remaining >= 2:
            size = accumulate_grey_group(kind, 2, STEPPED, scaled, derivatives, run, term, tap, potential, at_candidate)
        else:
            size = accumulate_grey_group(kind, 1, STEPPED, scaled, derivatives, run, term, tap, potential, at_candidate)
        if at_candidate:
            add_energy_decrease(
                kind, LANES * run.vector_count, potential.weight, get_clique_row(run, tap, False),
                get_clique_row(run, tap, True), run.energy_decrease,
            )
        tap += size
        remaining -= size


cdef inline void accumulate_channel_response(
    Py_ssize_t n, const real* source, real k, const real* z, output x, output sums, output squares,
) noexcept nogil:
    """Write one channel's response `x`, and add it to `sums` and its square to `squares`."""
    cdef Py_ssize_t i
    for i in range(n):
        x[i] = source[i] + k * z[i]
        sums[i] += x[i]
        squares[i] += x[i] * x[i]
        x[i] = x[i] if x[i] == x[i] else <real>0


cdef inline void evaluate_colour_cliques(
    int kind, int tap_count, int register_channels, bint has_more_channels, int form, bint is_scaled,
    bint with_derivatives, const Run* run, const Term* term, const Tap* tap, Potential potential, bint at_candidate,
    const real* sums, const real* squares, output clique_values, output slopes, output gradient, output prior_curvature,
) noexcept nogil:
    """Update `clique_values`; `with_derivatives` also `prior_curvature` and `gradient` (a row per channel).

    The first `register_channels` channels stay in registers. If one tap `has_more_channels`, those are already in
    `sums` and `squares`, and `slopes` is written for their gradients.
    """
    cdef const real* source[MAX_TAPS][MAX_REGISTER_CHANNELS]
    cdef const real* z[MAX_REGISTER_CHANNELS]
    cdef const real* first_scale[MAX_TAPS]
    cdef const real* second_scale[MAX_TAPS]
    cdef real coefficient[MAX_TAPS]
    cdef real x[MAX_REGISTER_CHANNELS]
    cdef real square_weight = run.settings.chroma / run.settings.channel_count
    cdef real sum_weight = (run.settings.luma - run.settings.chroma) / (
        run.settings.channel_count * run.settings.channel_count
    )
    cdef real total = 0, square = 0, k, scale, value, slope
    cdef Py_ssize_t i, c, t
    for t in range(tap_count):
        first_scale[t] = get_tap_row(run, tap[t].first_scale, 0) if term.is_scaled else run.ones
        second_scale[t] = get_tap_row(run, tap[t].second_scale, 0) if term.is_scaled else run.zeros
        coefficient[t] = tap[t].coefficient
        for c in range(register_channels):
            source[t][c], z[c] = get_tap_row(run, tap[t].source, c), get_argument_row(run, term, at_candidate, c)
    for i in range(LANES * run.vector_count):
        for t in range(tap_count):
            k = coefficient[t]
            if has_more_channels:
                total, square = sums[i], squares[i]
            for c in range(register_channels):
                x[c] = compute_argument(form, source[t][c][i], k, z[c][i])
                total = total + x[c] if c or has_more_channels else x[c]
                square = square + x[c] * x[c] if c or has_more_channels else x[c] * x[c]
            scale = first_scale[t][i] + second_scale[t][i] if is_scaled else <real>1
            square = absolute(square_weight * square + sum_weight * (total * total)) * (scale * scale)
            value = evaluate_potential(kind, potential, square_root(square), square)
            clique_values[i] = clique_values[i] * value if kind == LOG_WELL else clique_values[i] + value
            if with_derivatives:
                slope = potential.weight * k * (scale * scale) * compute_secant_curvature(
                    kind, potential, square_root(square), square,
                )
                if has_more_channels:
                    slopes[i] = slope
                prior_curvature[i] += slope * k
                for c in range(register_channels):
                    gradient[c * RUN_LENGTH + i] += slope * (
                        x[c] if is_within_cutoff(kind, potential, square) else <real>0
                    )


cdef inline Py_ssize_t accumulate_rgb_group(
    int form, bint is_scaled, bint with_derivatives, const Run* run, const Term* term, const Tap* tap,
    Potential potential, bint at_candidate, real* clique_values,
) noexcept nogil:
    """Process RGB_TAPS taps of LOG_WELL on three channels, which share their loads and stores. Return that count."""
    evaluate_colour_cliques(
        LOG_WELL, RGB_TAPS, 3, False, form, is_scaled, with_derivatives, run, term, tap, potential, at_candidate, NULL,
        NULL, clique_values, NULL, run.gradient, run.prior_curvature,
    )
    return RGB_TAPS


cdef inline Py_ssize_t accumulate_colour_taps(
    int kind, bint derivatives, const Run* run, const Term* term, const Tap* tap, Py_ssize_t remaining,
    Potential potential, bint at_candidate, real* values,
) noexcept nogil:
    """Process the first of `remaining` taps, or several that have a specialised loop, and return how many."""
    cdef Py_ssize_t n = LANES * run.vector_count, c
    cdef real* sums = run.zeros
    cdef real* squares = run.zeros
    cdef real* slopes = run.scratch + 2 * RUN_LENGTH
    if kind == LOG_WELL and run.settings.channel_count == 3 and remaining >= RGB_TAPS:
        if term.uses_responses and not at_candidate:
            if term.is_scaled:
                return accumulate_rgb_group(STORED, True, derivatives, run, term, tap, potential, at_candidate, values)
            return accumulate_rgb_group(STORED, False, derivatives, run, term, tap, potential, at_candidate, values)
        if term.is_scaled:
            return accumulate_rgb_group(STEPPED, True, derivatives, run, term, tap, potential, at_candidate, values)
        return accumulate_rgb_group(STEPPED, False, derivatives, run, term, tap, potential, at_candidate, values)
    if run.settings.channel_count > MAX_REGISTER_CHANNELS:
        sums, squares = run.scratch, run.scratch + RUN_LENGTH
        clear_row(n, sums)
        clear_row(n, squares)
    for c in range(MAX_REGISTER_CHANNELS, run.settings.channel_count):
        accumulate_channel_response(
            n, get_tap_row(run, tap.source, c), tap.coefficient, get_argument_row(run, term, at_candidate, c),
            run.deviate + c * RUN_LENGTH, sums, squares,
        )
    if run.settings.channel_count == 2:
        evaluate_colour_cliques(
            kind, 1, 2, False, STEPPED, True, derivatives, run, term, tap, potential, at_candidate, sums, squares,
            values, slopes, run.gradient, run.prior_curvature,
        )
    else:
        evaluate_colour_cliques(
            kind, 1, 3, True, STEPPED, True, derivatives, run, term, tap, potential, at_candidate, sums, squares,
            values, slopes, run.gradient, run.prior_curvature,
        )
    if derivatives:
        for c in range(MAX_REGISTER_CHANNELS, run.settings.channel_count):
            add_product(n, run.gradient + c * RUN_LENGTH, slopes, run.deviate + c * RUN_LENGTH)
    return 1


cdef inline void accumulate_colour_term(
    int kind, bint with_derivatives, const Run* run, const Term* term, Potential potential, bint at_candidate,
) noexcept nogil:
    """Apply one potential to a distance between colours. `apply_colour_metric` completes the gradient."""
    cdef const Tap* tap = run.taps + term.first_tap
    cdef Py_ssize_t n = LANES * run.vector_count, remaining = term.tap_count, group_size, t
    cdef real* clique_values
    while remaining:
        clique_values, group_size = get_clique_row(run, tap, at_candidate), min(remaining, <Py_ssize_t>MAX_TAPS)
        memcpy(clique_values, run.ones if kind == LOG_WELL else run.zeros, n * sizeof(real))
        t = 0
        while t < group_size:
            t += accumulate_colour_taps(
                kind, with_derivatives, run, term, tap + t, group_size - t, potential, at_candidate, clique_values,
            )
        if at_candidate:
            add_energy_decrease(
                kind, n, potential.weight, get_clique_row(run, tap, False), clique_values, run.energy_decrease,
            )
        tap += group_size
        remaining -= group_size


cdef inline void apply_colour_metric(const Run* run) noexcept nogil:
    """Apply the colour metric to the gradient."""
    cdef Py_ssize_t n = LANES * run.vector_count, channel_count = run.settings.channel_count, c, i
    cdef real diagonal = run.settings.chroma / channel_count
    cdef real off_diagonal = (run.settings.luma - run.settings.chroma) / (channel_count * channel_count)
    cdef real* sums = run.scratch
    cdef real* gradient
    clear_row(n, sums)
    for c in range(channel_count):
        add_multiple(n, sums, off_diagonal, run.gradient + c * RUN_LENGTH)
    for c in range(channel_count):
        gradient = run.gradient + c * RUN_LENGTH
        for i in range(n):
            gradient[i] = diagonal * gradient[i] + sums[i]


cdef inline void dispatch_prior_channels(
    int kind, bint with_derivatives, const Run* run, const Term* term, bint at_candidate,
) noexcept nogil:
    cdef Potential potential
    potential.weight = term.weight
    potential.core_squared = (term.core * run.move.core_scale) * (term.core * run.move.core_scale)
    potential.cutoff = term.cutoff
    potential.table = run.arena + term.table
    if run.settings.channel_count > 1:
        accumulate_colour_term(kind, with_derivatives, run, term, potential, at_candidate)
    elif term.is_scaled:
        accumulate_grey_term(kind, True, with_derivatives, run, term, potential, at_candidate)
    else:
        accumulate_grey_term(kind, False, with_derivatives, run, term, potential, at_candidate)


cdef inline void accumulate_prior_term(
    bint with_derivatives, const Run* run, const Term* term, bint at_candidate,
) noexcept nogil:
    if term.kind == WELL:
        dispatch_prior_channels(WELL, with_derivatives, run, term, at_candidate)
    elif term.kind == LOG_WELL:
        dispatch_prior_channels(LOG_WELL, with_derivatives, run, term, at_candidate)
    else:
        dispatch_prior_channels(TABLE, with_derivatives, run, term, at_candidate)
