# cython: language_level=3, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False, binding=False
"""The sweep: one Hastings proposal at every pixel, one sublattice at a time.

Each sublattice is a flat plane padded with NaN, so every neighbour is at a constant offset and the sweep is independent
of dimensions and borders. This file is compiled once for each instruction set and float type. _passes/structures.pxi
states the conventions for buffers.
"""

from cpython.pycapsule cimport PyCapsule_GetPointer
from cython.parallel cimport parallel, threadid
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint16_t, uint64_t, uintptr_t
from libc.string cimport memcpy, memset

from array import array


cdef extern from "numpy/random/bitgen.h" nogil:
    ctypedef struct bitgen_t:
        void* state
        uint64_t (*next_uint64)(void*) noexcept nogil

include "_passes/structures.pxi"
include "_passes/functions.pxi"
include "_passes/priors.pxi"
include "_passes/data.pxi"
include "_passes/generators.pxi"
include "_passes/conditional.pxi"
include "_passes/acceptance.pxi"


cdef void draw_random_words(Run* run, bitgen_t* stream) noexcept nogil:
    """Write `run.random_words`: 16 bits per pixel for acceptance, and 16 per channel for the proposal."""
    cdef Py_ssize_t row_count = (
        1 if run.move.kind == REFLECT or run.move.kind == CUSTOM else 1 + run.settings.channel_count
    )
    cdef Py_ssize_t i, k
    cdef uint64_t* random_words = run.random_words
    cdef bitgen_t source = stream[0]
    run.shared_word = source.next_uint64(source.state)
    for i in range(row_count * run.vector_count):
        for k in range(LANES // 4):  # unrolled: the calls are limited by the rate of branches
            random_words[i * (LANES // 4) + k] = source.next_uint64(source.state)


cdef inline void accumulate_terms(bint with_derivatives, const Run* run, bint at_candidate) noexcept nogil:
    """Accumulate the prior terms, and then the data terms."""
    cdef Py_ssize_t k
    for k in range(run.term_count):
        if run.terms[k].kind < GAUSSIAN:
            accumulate_prior_term(with_derivatives, run, run.terms + k, at_candidate)
    if with_derivatives and run.settings.channel_count > 1:
        apply_colour_metric(run)
    for k in range(run.term_count):
        if run.terms[k].kind >= GAUSSIAN:
            accumulate_data_term(with_derivatives, run, run.terms + k, at_candidate)


cdef void accumulate_energy_delta(const Run* run, bint at_candidate) noexcept nogil:
    """Add the state's energy to `run.energy_decrease`, or subtract the candidate's if `at_candidate`."""
    cdef Py_ssize_t n = LANES * run.vector_count, c
    if run.move.kind != CONDITIONAL:
        accumulate_terms(False, run, at_candidate)
        return
    clear_row(n, run.prior_curvature)
    for c in range(run.settings.channel_count):
        clear_row(n, run.gradient + c * RUN_LENGTH)
        clear_row(n, run.data_curvature + c * RUN_LENGTH)
    accumulate_terms(True, run, at_candidate)


cdef void record_proposals(const Run* run) noexcept nogil:
    """Write the candidates, Hastings terms and energy decreases to the `settings.record` planes, for tests."""
    cdef Py_ssize_t size = LANES * run.vector_count * sizeof(real), c
    for c in range(run.settings.channel_count):
        memcpy(get_row(run, run.settings.record, c), run.candidate + c * RUN_LENGTH, size)
    memcpy(get_row(run, run.settings.record, run.settings.channel_count), run.hastings, size)
    memcpy(get_row(run, run.settings.record, run.settings.channel_count + 1), run.energy_decrease, size)


cdef int64_t update_run(Run* run, bitgen_t* stream, int stage_count) noexcept nogil:
    """Propose once at each pixel of a run, and return how many values changed.

    A benchmark may pass a `stage_count` below 5, to time the first stages alone.
    """
    draw_random_words(run, stream)
    if stage_count < 2:
        return 0
    clear_row(LANES * run.vector_count, run.hastings)
    clear_row(LANES * run.vector_count, run.energy_decrease)
    accumulate_energy_delta(run, False)
    if stage_count < 3:
        return 0
    if run.move.kind == CONDITIONAL:
        propose_conditional(run)
    else:
        propose_candidates(run)
    constrain_candidates(run)
    if stage_count < 4:
        return 0
    accumulate_energy_delta(run, True)
    if run.move.kind == CONDITIONAL:
        add_conditional_hastings(run)
    if stage_count < 5:
        return 0
    if run.settings.record >= 0:
        record_proposals(run)
    return accept_candidates(run)


cdef struct Job:
    Run run  # the fields that all threads share
    const Move* moves
    const int64_t* band_edges  # offsets within a plane
    const uintptr_t* streams
    Py_ssize_t move_count, band_count, tap_count, first_sublattice, stop_sublattice
    int stage_count
    int64_t* arrivals


cdef void assign_scratch_rows(Run* run, real* rows) noexcept nogil:
    """Point the rows of `run` into `rows` (`compute_scratch_size` elements, written)."""
    cdef Py_ssize_t block = run.settings.channel_count * RUN_LENGTH, i
    run.zeros, run.ones, run.hastings, run.energy_decrease = (
        rows, rows + RUN_LENGTH, rows + 2 * RUN_LENGTH, rows + 3 * RUN_LENGTH
    )
    run.prior_curvature, run.scratch = rows + 4 * RUN_LENGTH, rows + 5 * RUN_LENGTH
    rows += 9 * RUN_LENGTH
    run.candidate, run.step, run.gradient, run.data_curvature = rows, rows + block, rows + 2 * block, rows + 3 * block
    run.deviate, run.proposal_std, run.inverse_density = rows + 4 * block, rows + 5 * block, rows + 6 * block
    run.random_words = <uint64_t*>(rows + 7 * block)
    run.random = <uint16_t*>run.random_words
    run.clique_values = rows + 8 * block + RUN_LENGTH
    for i in range(RUN_LENGTH):
        run.zeros[i], run.ones[i] = 0, 1


cdef int64_t sweep_band(const Job* job, Run* run, Py_ssize_t band, Py_ssize_t sublattice) noexcept nogil:
    """Update one sublattice of one band in runs of nearly equal length, and return how many values changed."""
    cdef Py_ssize_t remaining_vectors = (job.band_edges[band + 1] - job.band_edges[band]) // LANES
    cdef Py_ssize_t remaining_runs = (remaining_vectors * LANES + RUN_LENGTH - 1) // RUN_LENGTH
    cdef int64_t changed_count = 0
    run.taps = job.run.taps + sublattice * job.tap_count
    run.neighbours = job.run.neighbours + sublattice * 2 * run.direction_count
    run.start = job.band_edges[band]
    while remaining_runs:
        run.vector_count = remaining_vectors // remaining_runs
        run.offset = run.start + sublattice * run.settings.sublattice_stride
        changed_count += update_run(run, <bitgen_t*>job.streams[band], job.stage_count)
        run.start += LANES * run.vector_count
        remaining_vectors -= run.vector_count
        remaining_runs -= 1
    return changed_count


cdef int64_t run_thread(const Job* job, real* rows, Py_ssize_t thread_index, Py_ssize_t thread_count) noexcept nogil:
    """Sweep the same bands in every phase. Each band owns its stream, so the result is independent of threads."""
    cdef Run run = job.run
    cdef Py_ssize_t move_index, band, sublattice, first_in_phase, stop_in_phase
    cdef int64_t changed_count = 0, phase_count = 0
    assign_scratch_rows(&run, rows)
    for move_index in range(job.move_count):
        run.move = job.moves + move_index
        first_in_phase = job.first_sublattice
        while first_in_phase < job.stop_sublattice:
            stop_in_phase = min(first_in_phase + run.settings.sublattices_per_phase, job.stop_sublattice)
            for band in range(
                job.band_count * thread_index // thread_count, job.band_count * (thread_index + 1) // thread_count,
            ):
                for sublattice in range(first_in_phase, stop_in_phase):
                    changed_count += sweep_band(job, &run, band, sublattice)
            phase_count += 1
            wait_at_barrier(job.arrivals, phase_count * thread_count)
            first_in_phase = stop_in_phase
    return changed_count


def compute_scratch_size(Py_ssize_t channel_count, Py_ssize_t tap_count):
    """Return the number of scratch elements that one thread needs."""
    return (10 + 8 * channel_count + tap_count) * RUN_LENGTH


def sweep(
    real[::1] arena, Settings settings, const Term[::1] terms, const Tap[:, ::1] taps, const int64_t[:, ::1] neighbours,
    const int64_t[::1] band_edges, const uintptr_t[::1] streams, const Move[::1] moves, Py_ssize_t first_sublattice,
    Py_ssize_t stop_sublattice, real[:, ::1] scratch, int64_t[::1] changed_counts, int stage_count,
):
    """Run each of `moves` over the sublattices from `first_sublattice` up to `stop_sublattice`.

    arena : (elements,), read and written. All planes and potential tables.
    terms : (terms,), read.
    taps : (sublattices, taps), read.
    neighbours : (sublattices, 2 * directions), read. Offsets into `arena`, in opposite pairs.
    band_edges : (bands + 1,), read. Offsets within a plane.
    streams : (bands,), read. Addresses of bit generators, which are advanced.
    moves : (sweeps,), read.
    scratch : (threads, compute_scratch_size), written. Its row count sets the thread count.
    changed_counts : (threads,), incremented by the number of values that each thread changes.
    """
    cdef Job job
    cdef int64_t arrivals[32]  # the middle one has a cache line to itself
    cdef int _thread_count = scratch.shape[0]
    arrivals[16] = 0
    job.run.settings, job.run.arena = settings, &arena[0]
    job.run.terms, job.run.term_count = &terms[0], terms.shape[0]
    job.run.taps, job.tap_count = &taps[0, 0], taps.shape[1]
    job.run.neighbours, job.run.direction_count = &neighbours[0, 0], neighbours.shape[1] // 2
    job.band_edges, job.streams, job.band_count = &band_edges[0], &streams[0], streams.shape[0]
    job.moves, job.move_count = &moves[0], moves.shape[0]
    job.first_sublattice, job.stop_sublattice, job.stage_count, job.arrivals = (
        first_sublattice, stop_sublattice, stage_count, &arrivals[16]
    )
    with nogil, parallel(num_threads=_thread_count):
        changed_counts[threadid()] += run_thread(&job, &scratch[threadid(), 0], threadid(), get_team_size())


cdef void add_response_runs(
    const real* state, const Tap[:, ::1] taps, const Settings* settings, int64_t start, int64_t stop, real* arena,
    int64_t* arrivals,
) noexcept nogil:
    """Update one thread's runs of the response planes. A run gets all its taps while it is in the cache."""
    cdef int64_t low = taps[0, 0].source, high = low, length = 4 * RUN_LENGTH, source, first, last, offset
    cdef Py_ssize_t thread_count = get_team_size(), thread_index = threadid(), run_count, index, sublattice, t
    for sublattice in range(taps.shape[0]):
        for t in range(taps.shape[1]):
            low, high = min(low, taps[sublattice, t].source), max(high, taps[sublattice, t].source)
    run_count = (high - low + stop - start + length - 1) // length
    for index in range(
        settings.channel_count * run_count * thread_index // thread_count,
        settings.channel_count * run_count * (thread_index + 1) // thread_count,
    ):
        offset = index // run_count * settings.channel_stride
        for sublattice in range(taps.shape[0]):
            for t in range(taps.shape[1]):
                source = taps[sublattice, t].source
                first = low + start + index % run_count * length - source
                first, last = max(first, start), min(first + length, stop)
                if first < last:
                    add_multiple(
                        last - first, arena + offset + source + first, taps[sublattice, t].coefficient,
                        state + offset + sublattice * settings.sublattice_stride + first,
                    )
    wait_at_barrier(arrivals, thread_count)


def add_responses(
    real[::1] arena, const Tap[:, ::1] taps, int64_t state, Settings settings, int64_t start, int64_t stop,
    int thread_count=1,
):
    """Add the filter responses of the plane at offset `state` to the response planes of `taps`.

    arena : (elements,), read and written, from `start` to `stop` within each sublattice.
    taps : (sublattices, taps), read.
    """
    cdef int64_t arrivals[32]  # the middle one has a cache line to itself
    arrivals[16] = 0
    with nogil, parallel(num_threads=thread_count):
        add_response_runs(&arena[state], taps, &settings, start, stop, &arena[0], &arrivals[16])


def get_stream_address(capsule):
    return <uintptr_t>PyCapsule_GetPointer(capsule, "BitGenerator")


def detect_instruction_sets():
    """Return the instruction sets that this processor supports, fastest first."""
    return ["avx512"] * bool(hsa_has_avx512()) + ["avx2"] * bool(hsa_has_avx2()) + ["baseline"]


def get_thread_limit():
    """Return OpenMP's thread limit for the calling thread, or 0 without OpenMP."""
    return hsa_get_thread_limit()


def get_bound_cores():
    """Return the cores of all OpenMP places, or an empty set if OpenMP does not bind threads."""
    cdef int[::1] view
    cores = set()
    for place_index in range(hsa_count_places()):
        view = core_ids = array("i", [0] * hsa_count_place_cores(place_index))
        hsa_get_place_cores(place_index, &view[0])
        cores.update(core_ids)
    return cores


def enter_openmp():
    """Run an empty parallel region. OpenMP binds a thread to its place at the first such region only."""
    cdef int[1] size
    with nogil, parallel(num_threads=1):
        size[0] = get_team_size()
    return size[0]


def release_threads():
    hsa_release_threads()


HAS_OPENMP = HSA_OPENMP
KINDS = {
    "well": WELL, "log_well": LOG_WELL, "table": TABLE, "gaussian": GAUSSIAN, "poisson": POISSON,
    "censored": CENSORED, "rician": RICIAN, "speckle": SPECKLE, "likelihood": LIKELIHOOD, "uniform": UNIFORM,
    "random_walk": RANDOM_WALK, "neighbour": NEIGHBOUR, "reflect": REFLECT, "conditional": CONDITIONAL,
    "custom": CUSTOM,
}
