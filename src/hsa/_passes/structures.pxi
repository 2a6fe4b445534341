# The structures of the sweep. Offsets count elements from the start of the arena; -1 means that a plane is absent.
#
# Buffers in all passes: a row holds `n = LANES * run.vector_count` elements, one for each pixel of the run. A pointer
# argument is one row unless its function says otherwise. `const` rows are read. `output` rows are written, or updated
# where the docstring says so. In a row per channel, channel c starts at c * RUN_LENGTH.

cdef extern from "_platform/platform.h" nogil:
    ctypedef float real "hsa_real"  # float or double, by build
    ctypedef real* output "hsa_output"  # aliases nothing else that a pass touches
    real absolute "hsa_abs"(real)
    real square_root "hsa_sqrt"(real)
    int32_t to_bits "hsa_to_bits"(float)
    float from_bits "hsa_from_bits"(int32_t)
    void wait_at_barrier "hsa_wait_at_barrier"(int64_t*, int64_t)
    int get_team_size "hsa_get_team_size"()
    int hsa_get_thread_limit()
    int hsa_count_places()
    int hsa_count_place_cores(int)
    void hsa_get_place_cores(int, int*)
    void hsa_release_threads()
    bint hsa_has_avx2()
    bint hsa_has_avx512()
    bint HSA_OPENMP
    enum: LANES "HSA_LANES"  # every run is a whole number of the widest vectors

cdef enum:
    RUN_LENGTH = 640  # pixels at a time, so that the rows in use stay in L1
    MAX_TAPS = 9  # cliques in one pass
    MAX_REGISTER_CHANNELS = 3  # channels in one pass
    RGB_TAPS = 3  # cliques in one pass over three channels
    TABLE_SHIFT = 15  # a table has 256 knots to the octave

cdef enum:  # kinds of Term
    WELL, LOG_WELL, TABLE, GAUSSIAN, POISSON, CENSORED, RICIAN, SPECKLE

cdef enum:  # kinds of Move
    LIKELIHOOD, UNIFORM, RANDOM_WALK, NEIGHBOUR, REFLECT, CONDITIONAL, CUSTOM

# One clique, or one measurement, that contains the updated pixel. Its argument is `source + coefficient * z`, where z
# is the pixel's value, or its step if `source` is a response plane.
cdef struct Tap:
    int64_t source
    int64_t first_scale  # prior: two addends of the inverse scale. Data: the plane of residual scales
    int64_t second_scale  # data: the plane of shape parameters
    double coefficient

# Consecutive taps with one potential or likelihood.
cdef struct Term:
    int64_t kind
    int64_t first_tap
    int64_t tap_count
    int64_t uses_responses  # its sources are response planes
    int64_t updates_responses  # it is the one term that updates those planes
    int64_t is_scaled
    int64_t table
    double weight
    double core  # data: the outlier density, relative to that of a measurement whose energy is 0
    double cutoff

# One sweep.
cdef struct Move:
    int64_t kind
    int64_t centre  # this and the next two are the planes that the generator reads
    int64_t width_factor
    int64_t truncation
    double width
    double temperature
    double core_scale  # multiplies the core of every LOG_WELL
    double step_weight  # the total weight of earlier sweeps in the mean

cdef struct Settings:
    int64_t channel_count
    int64_t channel_stride
    int64_t sublattice_stride
    int64_t sublattices_per_phase  # consecutive sublattices that differ only along rows need no barrier
    int64_t state
    int64_t weighted_steps
    int64_t low
    int64_t high
    int64_t free_mask
    int64_t record  # for tests: planes that receive candidates, Hastings terms and energy decreases
    bint use_barker
    bint uses_responses
    double luma
    double chroma

# One thread's current run of pixels, with its scratch rows.
cdef struct Run:
    Settings settings
    real* arena
    const Move* move
    const Term* terms
    const Tap* taps  # of this sublattice
    const int64_t* neighbours  # of this sublattice, in opposite pairs
    Py_ssize_t term_count
    Py_ssize_t direction_count
    Py_ssize_t start  # within a sublattice's plane
    Py_ssize_t offset  # `start` plus the offset of this sublattice
    Py_ssize_t vector_count
    uint64_t* random_words
    uint16_t* random  # aliases `random_words`: a row for acceptance, then one for each channel
    uint64_t shared_word  # random bits that all pixels of the run share
    real* zeros
    real* ones
    real* hastings  # log q(f|c) - log q(c|f)
    real* energy_decrease  # U(f) - U(c)
    real* prior_curvature
    real* scratch  # four rows
    real* candidate  # from here on, a row for each channel
    real* step
    real* gradient
    real* data_curvature
    real* deviate
    real* proposal_std
    real* inverse_density
    real* clique_values  # a row for each tap


cdef inline real* get_row(const Run* run, int64_t plane, Py_ssize_t channel) noexcept nogil:
    return run.arena + plane + channel * run.settings.channel_stride + run.offset


cdef inline real* get_row_or_ones(const Run* run, int64_t plane, Py_ssize_t channel) noexcept nogil:
    return run.ones if plane < 0 else get_row(run, plane, channel)


cdef inline real* get_tap_row(const Run* run, int64_t offset, Py_ssize_t channel) noexcept nogil:
    return run.arena + offset + channel * run.settings.channel_stride + run.start


cdef inline real* get_argument_row(
    const Run* run, const Term* term, bint at_candidate, Py_ssize_t channel,
) noexcept nogil:
    """Return the z of a term's taps, at the state or at the candidate."""
    if term.uses_responses:
        return run.step + channel * RUN_LENGTH if at_candidate else run.zeros
    return run.candidate + channel * RUN_LENGTH if at_candidate else get_row(run, run.settings.state, channel)
