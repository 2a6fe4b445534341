# Each generator writes `candidate` for one channel and adds log q(f|c) - log q(c|f) to `hastings`. A `width_factor` of
# 0 marks a fixed pixel, which adds nothing. hsa.generators has the formulas.

cdef inline void propose_likelihood(
    bint is_homogeneous, Py_ssize_t n, const uint16_t* random, const real* f, const real* centre, real width,
    const real* width_factor, const real* truncation, output candidate, output hastings,
) noexcept nogil:
    """`is_homogeneous` means one width, no truncation, and no missing or fixed pixel."""
    cdef Py_ssize_t i
    cdef real x, s, reverse_deviate, inverse = <real>1 / width
    for i in range(n):
        x = to_signed_uniform(random[i])
        x = to_normal(x if is_homogeneous else x + truncation[i] * (<real>1 - x))
        s = width if is_homogeneous else width * width_factor[i]
        reverse_deviate = (f[i] - centre[i]) * (inverse if is_homogeneous else <real>1 / s)
        # A missing pixel has NaN for a centre, and takes a random walk.
        candidate[i] = (centre[i] if is_homogeneous or reverse_deviate == reverse_deviate else f[i]) + s * x
        hastings[i] += <real>0.5 * (
            x * x - reverse_deviate * reverse_deviate
        ) if is_homogeneous or reverse_deviate == reverse_deviate else <real>0


cdef inline void propose_uniform(
    Py_ssize_t n, const uint16_t* random, const real* f, const real* centre, real width, const real* width_factor,
    output candidate, output hastings,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        candidate[i] = centre[i] + width * to_signed_uniform(random[i])
        hastings[i] = <real>-INFINITY if absolute(f[i] - centre[i]) * width_factor[i] > width else hastings[i]


cdef inline void propose_random_walk(
    Py_ssize_t n, const uint16_t* random, const real* f, real width, const real* width_factor, output candidate,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        candidate[i] = f[i] + width * width_factor[i] * to_normal(to_signed_uniform(random[i]))


cdef inline void propose_reflection(
    Py_ssize_t n, const real* f, const real* a, const real* b, output candidate,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        candidate[i] = (a[i] - f[i]) + b[i]


cdef inline real compute_tail_factor(real distance, real inverse_width) noexcept nogil:
    return <real>1 + absolute(distance) * inverse_width


cdef inline void propose_neighbour(
    bint is_first_channel, Py_ssize_t n, const uint16_t* random, const uint16_t* side_bits, const real* f,
    const real* before, const real* after, real width, const real* width_factor, output candidate, output tails,
) noexcept nogil:
    """Draw around one of two opposite neighbours, and multiply `tails` (four rows) by 1 / sqrt(density)."""
    cdef Py_ssize_t i
    cdef real a, b, s, x, c, inverse
    for i in range(n):
        a = before[i] if before[i] == before[i] else after[i]
        b = after[i] if after[i] == after[i] else a
        s = width * width_factor[i]
        inverse = <real>1 / s if s > 0 else <real>0
        x = to_signed_uniform(
            random[i] if not is_first_channel else random[i] | 1
        ) - <real>(is_first_channel * 0.5 / 32768)
        c = (a if side_bits[i] & 1 else b) + s * x / (<real>1 - absolute(x))
        candidate[i] = c
        tails[i] = compute_tail_factor(f[i] - a, inverse) * (<real>1 if is_first_channel else tails[i])
        tails[RUN_LENGTH + i] = compute_tail_factor(f[i] - b, inverse) * (
            <real>1 if is_first_channel else tails[RUN_LENGTH + i]
        )
        tails[2 * RUN_LENGTH + i] = compute_tail_factor(c - a, inverse) * (
            <real>1 if is_first_channel else tails[2 * RUN_LENGTH + i]
        )
        tails[3 * RUN_LENGTH + i] = compute_tail_factor(c - b, inverse) * (
            <real>1 if is_first_channel else tails[3 * RUN_LENGTH + i]
        )


cdef inline real compute_mixture_density(real a, real b) noexcept nogil:
    return clamp_below(<real>1 / (a * a) + <real>1 / (b * b), <real>1e-36)


cdef inline void add_neighbour_hastings(Py_ssize_t n, const real* tails, output hastings) noexcept nogil:
    """Read `tails` (four rows), and add the log ratio to `hastings`."""
    cdef Py_ssize_t i
    for i in range(n):
        hastings[i] += approximate_log(
            compute_mixture_density(tails[i], tails[RUN_LENGTH + i])
            / compute_mixture_density(tails[2 * RUN_LENGTH + i], tails[3 * RUN_LENGTH + i])
        )


cdef void propose_candidates(const Run* run) noexcept nogil:
    cdef const Move* move = run.move
    cdef Py_ssize_t n = LANES * run.vector_count, c
    cdef const int64_t* pair = run.neighbours + 2 * (run.shared_word % <uint64_t>run.direction_count)
    cdef const uint16_t* random
    cdef const real* f
    cdef const real* centre
    cdef const real* width_factor
    cdef const real* truncation
    cdef const real* before
    cdef const real* after
    cdef real* candidate
    for c in range(run.settings.channel_count):
        random = run.random + (c + 1) * n
        f, candidate = get_row(run, run.settings.state, c), run.candidate + c * RUN_LENGTH
        centre, width_factor = get_row_or_ones(run, move.centre, c), get_row_or_ones(run, move.width_factor, c)
        before, after = get_tap_row(run, pair[0], c), get_tap_row(run, pair[1], c)
        if move.kind == LIKELIHOOD and move.width_factor < 0 and run.settings.low < 0:
            propose_likelihood(True, n, random, f, centre, move.width, NULL, NULL, candidate, run.hastings)
        elif move.kind == LIKELIHOOD:
            truncation = run.zeros if move.truncation < 0 else get_row(run, move.truncation, c)
            propose_likelihood(
                False, n, random, f, centre, move.width, width_factor, truncation, candidate, run.hastings,
            )
        elif move.kind == UNIFORM:
            propose_uniform(n, random, f, centre, move.width, width_factor, candidate, run.hastings)
        elif move.kind == RANDOM_WALK:
            propose_random_walk(n, random, f, move.width, width_factor, candidate)
        elif move.kind == REFLECT:
            propose_reflection(n, f, before, after, candidate)
        elif move.kind == NEIGHBOUR and c == 0:
            propose_neighbour(
                True, n, random, random, f, before, after, move.width, width_factor, candidate, run.scratch,
            )
        elif move.kind == NEIGHBOUR:
            propose_neighbour(
                False, n, random, run.random + n, f, before, after, move.width, width_factor, candidate, run.scratch,
            )
        elif move.kind == CUSTOM:
            memcpy(candidate, centre, n * sizeof(real))
            add_multiple(n, run.hastings, 1, width_factor)
    if move.kind == NEIGHBOUR:
        add_neighbour_hastings(n, run.scratch, run.hastings)
