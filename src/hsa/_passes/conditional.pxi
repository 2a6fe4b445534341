# The Conditional generator: an over-relaxed Student's t fitted to the pixel's conditional distribution.
#
# With gradient G, curvature P = inverse(A A'), relaxation w and v = T w (2 - w), the step is A (sqrt(v) deviate - w A'
# G). The reverse move fits again at the candidate, and solves for its deviate. For one channel A is `proposal_std`, 1 /
# sqrt(P). For several, P is a diagonal minus a multiple of a matrix of ones, and A is diag(proposal_std) times a
# rank-one update of the identity along `proposal_std`.

cdef inline void whiten_gradient(
    Py_ssize_t n, const real* data_curvature, real prior_factor, const real* prior_curvature, const real* free_mask,
    output gradient, output proposal_std,
) noexcept nogil:
    """Write `proposal_std`, and multiply `gradient` by it."""
    cdef Py_ssize_t i
    for i in range(n):
        # A missing pixel may also have no neighbour within the cutoff.
        proposal_std[i] = free_mask[i] / square_root(
            (data_curvature[i] if data_curvature[i] > 0 else <real>1e-3) + prior_factor * prior_curvature[i]
        )
        gradient[i] *= proposal_std[i]


cdef inline void compute_rank_one_update(
    const Run* run, real sign, output update, output inverse_update, output hastings,
) noexcept nogil:
    """Write the coefficients of the update and of its inverse, and add its log determinant to `hastings`."""
    cdef Py_ssize_t n = LANES * run.vector_count, channel_count = run.settings.channel_count, c, i
    cdef real off_diagonal = (run.settings.chroma - run.settings.luma) / (channel_count * channel_count)
    cdef real* squared_norm = run.scratch
    cdef const real* prior_curvature = run.prior_curvature
    cdef real coupling, s
    clear_row(n, squared_norm)
    for c in range(channel_count):
        add_product(n, squared_norm, run.proposal_std + c * RUN_LENGTH, run.proposal_std + c * RUN_LENGTH)
    for i in range(n):
        coupling = off_diagonal * prior_curvature[i]
        s = square_root(clamp_below(<real>1 - coupling * squared_norm[i], <real>1e-6))
        inverse_update[i] = -coupling / (<real>1 + s)
        update[i] = -inverse_update[i] / s
        hastings[i] += sign * approximate_log(s)


cdef void apply_rank_one_update(const Run* run, real* rows, const real* update) noexcept nogil:
    """Multiply `rows` (a row per channel, updated) by the rank-one update with coefficients `update`."""
    cdef Py_ssize_t n = LANES * run.vector_count, c, i
    cdef real* projection = run.scratch
    if run.settings.channel_count == 1:
        return
    clear_row(n, projection)
    for c in range(run.settings.channel_count):
        add_product(n, projection, run.proposal_std + c * RUN_LENGTH, rows + c * RUN_LENGTH)
    for i in range(n):
        projection[i] *= update[i]
    for c in range(run.settings.channel_count):
        add_product(n, rows + c * RUN_LENGTH, projection, run.proposal_std + c * RUN_LENGTH)


cdef void fit_conditional(const Run* run, real sign) noexcept nogil:
    """Replace `run.gradient` by A' G."""
    cdef Py_ssize_t channel_count = run.settings.channel_count, c
    for c in range(channel_count):
        whiten_gradient(
            LANES * run.vector_count, run.data_curvature + c * RUN_LENGTH, run.settings.chroma / channel_count,
            run.prior_curvature, get_row_or_ones(run, run.settings.free_mask, c), run.gradient + c * RUN_LENGTH,
            run.proposal_std + c * RUN_LENGTH,
        )
    if channel_count > 1:
        compute_rank_one_update(run, sign, run.scratch + RUN_LENGTH, run.scratch + 2 * RUN_LENGTH, run.hastings)
        apply_rank_one_update(run, run.gradient, run.scratch + RUN_LENGTH)


cdef inline real compute_step_scale(const Move* move) noexcept nogil:
    """sqrt(v), times the scale at which the deviate's density, (1 + x**2) ** -2.5, is most like a normal one."""
    return <real>1.8 * square_root(clamp_below(move.temperature, 1e-6) * <real>(move.width * (2 - move.width)))


cdef inline void draw_step(
    Py_ssize_t n, const uint16_t* random, real relaxation, real step_scale, const real* proposal_std, output gradient,
    output inverse_density,
) noexcept nogil:
    """Replace `gradient` by the whitened step. Write `inverse_density`, 1 / q(c|f), for `add_reverse_density`."""
    cdef Py_ssize_t i
    cdef real x, sine_complement, inverse_cosine, squared
    for i in range(n):
        x = to_signed_uniform(random[i])
        sine_complement = approximate_student_quantile(x)
        inverse_cosine = <real>1 / square_root(sine_complement * (<real>2 - sine_complement))
        squared = inverse_cosine * inverse_cosine
        x = (<real>1 - sine_complement if x > 0 else sine_complement - <real>1) * inverse_cosine
        gradient[i] = step_scale * x - relaxation * gradient[i] if proposal_std[i] > 0 else <real>0
        inverse_density[i] = proposal_std[i] * inverse_cosine * (squared * squared)


cdef inline void apply_step(
    Py_ssize_t n, const real* f, const real* whitened, const real* proposal_std, output candidate,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        candidate[i] = f[i] + proposal_std[i] * whitened[i]


cdef void propose_conditional(const Run* run) noexcept nogil:
    cdef Py_ssize_t n = LANES * run.vector_count, c
    fit_conditional(run, -1)
    for c in range(run.settings.channel_count):
        draw_step(
            n, run.random + (c + 1) * n, run.move.width, compute_step_scale(run.move),
            run.proposal_std + c * RUN_LENGTH, run.gradient + c * RUN_LENGTH, run.inverse_density + c * RUN_LENGTH,
        )
    apply_rank_one_update(run, run.gradient, run.scratch + RUN_LENGTH)
    for c in range(run.settings.channel_count):
        apply_step(
            n, get_row(run, run.settings.state, c), run.gradient + c * RUN_LENGTH, run.proposal_std + c * RUN_LENGTH,
            run.candidate + c * RUN_LENGTH,
        )


cdef inline void whiten_step(Py_ssize_t n, const real* step, const real* proposal_std, output whitened) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        whitened[i] = step[i] / clamp_below(proposal_std[i], <real>1e-30)


cdef inline void add_reverse_density(
    Py_ssize_t n, const real* whitened, const real* gradient, real relaxation, real inverse_step_scale,
    const real* proposal_std, const real* inverse_density, output hastings,
) noexcept nogil:
    """Add log q(f|c) - log q(c|f) to `hastings`, with one logarithm for both directions."""
    cdef Py_ssize_t i
    cdef real x, squared, ratio
    for i in range(n):
        x = (relaxation * gradient[i] - whitened[i]) * inverse_step_scale
        squared = clamp_above(<real>1 + x * x, <real>1e10)
        ratio = inverse_density[i] / (proposal_std[i] * square_root(squared) * (squared * squared))
        hastings[i] += approximate_log(ratio) if proposal_std[i] > 0 else <real>0


cdef void add_conditional_hastings(const Run* run) noexcept nogil:
    cdef Py_ssize_t n = LANES * run.vector_count, c
    fit_conditional(run, 1)
    for c in range(run.settings.channel_count):
        whiten_step(n, run.step + c * RUN_LENGTH, run.proposal_std + c * RUN_LENGTH, run.deviate + c * RUN_LENGTH)
    apply_rank_one_update(run, run.deviate, run.scratch + 2 * RUN_LENGTH)
    for c in range(run.settings.channel_count):
        add_reverse_density(
            n, run.deviate + c * RUN_LENGTH, run.gradient + c * RUN_LENGTH, run.move.width,
            <real>1 / compute_step_scale(run.move), run.proposal_std + c * RUN_LENGTH,
            run.inverse_density + c * RUN_LENGTH, run.hastings,
        )
