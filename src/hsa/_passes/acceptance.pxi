# From candidate to new state: bounds, the acceptance rule, and the updates after an accepted step.

cdef inline void apply_bounds(
    Py_ssize_t n, const real* f, const real* low, const real* high, const real* free_mask, output candidate,
    output hastings,
) noexcept nogil:
    """Update `candidate` to `f` at fixed pixels, and `hastings` to -inf where it is outside `low` to `high`."""
    cdef Py_ssize_t i
    cdef real c
    for i in range(n):
        c = candidate[i] if free_mask[i] > 0 else f[i]
        candidate[i] = c
        hastings[i] = <real>-INFINITY if (c < low[i]) | (c > high[i]) else hastings[i]


cdef inline void compute_step(Py_ssize_t n, const real* f, const real* candidate, output step) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        step[i] = candidate[i] - f[i]


cdef void constrain_candidates(const Run* run) noexcept nogil:
    """Apply the bounds to `run.candidate`, and write `run.step` if a later pass reads it."""
    cdef Py_ssize_t n = LANES * run.vector_count, c
    cdef const real* f
    for c in range(run.settings.channel_count):
        f = get_row(run, run.settings.state, c)
        if run.settings.low >= 0:
            apply_bounds(
                n, f, get_row(run, run.settings.low, c), get_row(run, run.settings.high, c),
                get_row_or_ones(run, run.settings.free_mask, c), run.candidate + c * RUN_LENGTH, run.hastings,
            )
        if run.settings.uses_responses or run.move.kind == CONDITIONAL:
            compute_step(n, f, run.candidate + c * RUN_LENGTH, run.step + c * RUN_LENGTH)


cdef inline void apply_acceptance_threshold(
    bint use_barker, Py_ssize_t n, const uint16_t* random, real temperature, const real* hastings,
    output energy_decrease,
) noexcept nogil:
    """Update `energy_decrease` so that it is positive where the move is accepted.

    The test is multiplied by `temperature`, so it is greedy at 0.
    """
    cdef Py_ssize_t i
    cdef real u
    for i in range(n):
        u = to_uniform(random[i])
        u = approximate_log(u / (<real>1 - u) if use_barker else u)
        energy_decrease[i] += temperature * (hastings[i] - u)


cdef inline int32_t commit_accepted(
    Py_ssize_t n, const real* acceptance_score, const real* candidate, output f, output step,
) noexcept nogil:
    """Update `f` where `acceptance_score` is positive, write `step`, and return how many values changed."""
    cdef Py_ssize_t i
    cdef int32_t changed_count = 0
    cdef real before, c, change
    cdef bint accepted
    for i in range(n):
        before, c = f[i], candidate[i]
        change = c - before
        accepted = (acceptance_score[i] > 0) & (absolute(change) > 0)  # false for NaN, so padding stays as it is
        f[i] = c if accepted else before
        step[i] = change if accepted else <real>0
        changed_count += accepted
    return changed_count


cdef int64_t accept_candidates(const Run* run) noexcept nogil:
    """Update the state, `weighted_steps` and the response planes, and return how many values changed."""
    cdef Py_ssize_t n = LANES * run.vector_count, c, k, t
    cdef const Tap* tap
    cdef real* step
    cdef int64_t changed_count = 0
    if run.settings.use_barker:
        apply_acceptance_threshold(True, n, run.random, run.move.temperature, run.hastings, run.energy_decrease)
    else:
        apply_acceptance_threshold(False, n, run.random, run.move.temperature, run.hastings, run.energy_decrease)
    for c in range(run.settings.channel_count):
        step = run.step + c * RUN_LENGTH
        changed_count += commit_accepted(
            n, run.energy_decrease, run.candidate + c * RUN_LENGTH, get_row(run, run.settings.state, c), step,
        )
        # The mean is the last state minus the weighted steps, which loses no precision to a large intensity.
        if run.move.step_weight:
            add_multiple(n, get_row(run, run.settings.weighted_steps, c), run.move.step_weight, step)
        for k in range(run.term_count):
            if run.terms[k].updates_responses:
                for t in range(run.terms[k].tap_count):
                    tap = run.taps + run.terms[k].first_tap + t
                    add_multiple(n, get_tap_row(run, tap.source, c), tap.coefficient, step)
    return changed_count
