# cython: language_level=3, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False, binding=False
"""Moves of whole regions under a pair prior. Each is accepted only if it lowers the energy.

Pixels are in one flat array padded with NaN, so a neighbour is at a constant offset. No partition is stored: a region
is flood-filled when it is visited, and two regions have merged once their values are equal.
"""

cimport cython
from cython cimport floating
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy

import numpy as np

include "../_likelihood/exact.pxi"

cdef enum:
    HASH_SIZE = 1024  # of the table that finds an adjacent region by its value
    KNOT_SHIFT = 44  # leaves 256 knots an octave, as in the tables of `Pairwise`
    MERGE_CANDIDATE_COUNT = 3  # adjacent regions whose value a region tries
    MAX_BACKTRACKS = 4  # step lengths that a Newton step tries
    MAX_SIZE_RATIO = 8  # beyond it, a joint move gains nothing over moving the smaller region

cdef double DIFFERENCE_STEP_SIGMAS = 0.004  # of the finite differences for gradient and curvature
cdef double MIN_ENERGY_DECREASE = 1e-6  # a smaller one may be rounding error
cdef double MIN_CURVATURE = 0.01  # keeps a Newton step finite where there is no data
cdef double BACKTRACKING_DIVISOR = 3
cdef double MIN_EDGE_SIGMAS = 0.4  # strips follow only edges that are at least this high
cdef double MAX_DECREASE_FOR_MERGE = 0.01  # a region that gains less alone tries a joint move
cdef double MIN_MERGE_COST_PER_PIXEL = 0.3  # closer regions have no energy barrier between them

ctypedef const double* Plane  # [pixel, channel], or NULL
ctypedef double* ChannelVector  # one number for each channel


cdef struct Link:  # from a pixel to one of its neighbours
    int64_t offset
    int64_t table
    int64_t is_scaled


cdef struct AdjacentRegion:  # the neighbours of the current region that have one value
    int64_t pixel  # one of them
    int64_t group  # head of its linked list of groups
    double energy  # of their cliques with the current region


cdef struct CliqueGroup:  # cliques between the current region and an adjacent one that have the same potential
    int64_t adjacent_index
    int64_t table
    int64_t previous  # in the list of the same adjacent region
    double scale
    double count


cdef inline uint64_t to_bits(double x) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, &x, sizeof(word))
    return word


cdef void* resize_buffer(void* block, size_t size) except NULL nogil:
    block = realloc(block, size)
    if block == NULL:
        with gil:
            raise MemoryError()
    return block


cdef Plane get_address(double[:, ::1] plane) except? NULL:
    return NULL if plane is None else &plane[0, 0]


@cython.final
cdef class Regions:
    """Region moves on one state.

    values : (pixels, channels), read and written.
    region_size : (pixels,), read and written. The size of each pixel's region when it was last filled.
    planes : arrays of the shape of `values` ("half_inverse_scale" has one channel), read. Absent ones are omitted;
        "residual_scale" is then 1.
    links : (links,), read. They are sorted by offset, so the second half lists each pair once.
    tables : (potentials, knots), read.
    """

    cdef object buffer_owners
    cdef Likelihood uncensored, censored
    cdef bint is_quadratic
    cdef double* values
    cdef Plane data, residual_scale, censored_scale, shape_parameter, low, high, half_inverse_scale
    cdef const Link[::1] links
    cdef const double[:, ::1] tables
    cdef double inverse_octave, luma, chroma
    cdef Py_ssize_t channel_count, pixel_count
    cdef int32_t[::1] visit_stamp  # for each pixel, when it was filled in this pass, or 0
    cdef float[::1] region_size
    cdef int32_t current_stamp

    # The current region.
    cdef bint rigid, along_edges
    cdef int32_t[::1] members, boundary
    cdef Py_ssize_t member_count, boundary_count, adjacent_count, group_count, capacity
    cdef AdjacentRegion* adjacent
    cdef CliqueGroup* groups
    cdef double* targets  # the values of the adjacent regions
    cdef int64_t hash_table[HASH_SIZE]
    cdef ChannelVector value, data_curvature, data_gradient, lower_bound, upper_bound  # see summarise_data
    cdef ChannelVector trial, best, step, target
    cdef double current_energy, best_energy  # the part that a move can change: now, and at `best`

    def __init__(
        self, double[:, ::1] values, float[::1] region_size, Likelihood uncensored, Likelihood censored, dict planes,
        const Link[::1] links, const double[:, ::1] tables, double first_octave, double luma, double chroma,
    ):
        self.values, self.pixel_count, self.channel_count = &values[0, 0], values.shape[0], values.shape[1]
        self.data, self.residual_scale = get_address(planes.get("data")), get_address(planes.get("residual_scale"))
        self.censored_scale, self.shape_parameter = (
            get_address(planes.get("censored_scale")), get_address(planes.get("shape_parameter"))
        )
        self.uncensored, self.censored, self.is_quadratic = (
            uncensored, censored, uncensored.kind == GAUSSIAN and not uncensored.outlier_density
        )
        self.low, self.high = get_address(planes.get("low")), get_address(planes.get("high"))
        self.half_inverse_scale = get_address(planes.get("half_inverse_scale"))
        self.links, self.tables = links, tables
        self.inverse_octave, self.luma, self.chroma = 1 / first_octave, luma, chroma
        self.region_size = region_size
        cdef double[:, ::1] rows = np.zeros((9, self.channel_count))
        self.value, self.data_curvature, self.data_gradient = &rows[0, 0], &rows[1, 0], &rows[2, 0]
        self.lower_bound, self.upper_bound, self.trial = &rows[3, 0], &rows[4, 0], &rows[5, 0]
        self.best, self.step, self.target = &rows[6, 0], &rows[7, 0], &rows[8, 0]
        self.buffer_owners = values, rows, list(planes.values())

    def __dealloc__(self):
        free(self.adjacent)
        free(self.groups)
        free(self.targets)

    def move_regions(self, Py_ssize_t start, Py_ssize_t stop, double tolerance, Py_ssize_t max_strip_size, bint rigid):
        """Move the regions seeded from pixel `start` to `stop`, and return the energy decrease.

        A region consists of connected pixels within `tolerance` of its seed; if `max_strip_size` is not 0, at most that
        many along an edge. It is shifted if `rigid`, and otherwise made constant. `start=0` begins a pass, in which
        each pixel moves once.
        """
        cdef Py_ssize_t seed
        cdef double decrease = 0
        if start == 0:
            self.visit_stamp = self.members = self.boundary = None  # free them before allocating new ones
            self.visit_stamp, self.members, self.boundary = np.zeros((3, self.pixel_count), np.int32)
            self.current_stamp = 0
        self.rigid, self.along_edges = rigid, max_strip_size > 0
        with nogil:
            for seed in range(start, min(stop, self.pixel_count)):
                if self.visit_stamp[seed] == 0 and self.is_inside(seed):
                    if not self.along_edges or self.is_on_edge(seed):
                        decrease += self.improve_region(seed, tolerance, max_strip_size or self.pixel_count)
        return decrease

    def compute_tangent_slopes(
        self, Py_ssize_t k, double span, double magnitude_factor, double factor, floating[::1] result,
    ):
        """Write to `result` (pixels,) `factor` times the mean slope of the potential of link `k`.

        The mean is over an interval of length `span` that starts at `magnitude_factor` times the link's |x|.
        """
        cdef const Link* link = &self.links[k]
        cdef double scale, magnitude, increase, increase_from_zero = self.evaluate_potential(link.table, span)
        cdef Py_ssize_t p
        with nogil:
            for p in range(self.pixel_count):
                result[p] = 0
                if self.is_inside(p) and self.is_inside(p + link.offset):
                    scale, increase = self.compute_scale(link, p, p + link.offset), increase_from_zero
                    magnitude = self.compute_magnitude(
                        self.get_pixel(p), self.get_pixel(p + link.offset),
                    ) * scale * magnitude_factor
                    if magnitude > 0:
                        increase = (
                            self.evaluate_potential(link.table, magnitude + span)
                            - self.evaluate_potential(link.table, magnitude)
                        )
                    result[p] = take_max(increase * scale * (1 / span), 0) * factor

    cdef double improve_region(self, Py_ssize_t seed, double tolerance, Py_ssize_t max_size) except -1 nogil:
        """Move one region alone, or else jointly with an adjacent one, and return the energy decrease."""
        cdef Py_ssize_t i, seed_size, partner
        cdef double decrease
        self.current_stamp += 1
        self.member_count = self.boundary_count = 0
        self.flood_fill(seed, tolerance, max_size)
        seed_size = self.member_count
        for i in range(0 if self.along_edges else seed_size):
            self.region_size[self.members[i]] = seed_size
        decrease = self.move_region(tolerance == 0)
        partner = -1 if self.rigid or self.along_edges or decrease > MAX_DECREASE_FOR_MERGE else self.find_partner()
        if partner >= 0:
            self.flood_fill(partner, 0, MAX_SIZE_RATIO * seed_size)
            decrease += self.move_region(False)
            if self.compute_distance(self.get_pixel(seed), self.get_pixel(partner)) > 0:
                for i in range(seed_size, self.member_count):  # the partner is still visited later
                    self.visit_stamp[self.members[i]] = 0
        return decrease

    cdef inline double* get_pixel(self, Py_ssize_t pixel) noexcept nogil:
        return self.values + pixel * self.channel_count

    cdef inline bint is_inside(self, Py_ssize_t pixel) noexcept nogil:
        return self.get_pixel(pixel)[0] == self.get_pixel(pixel)[0]

    cdef inline bint is_on_edge(self, Py_ssize_t pixel) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.links.shape[0]):
            if self.compute_distance(
                self.get_pixel(pixel), self.get_pixel(pixel + self.links[k].offset),
            ) > MIN_EDGE_SIGMAS:
                return True
        return False

    cdef inline double compute_distance(self, const double* a, const double* b) noexcept nogil:
        """The largest difference in any channel."""
        cdef double largest = fabs(a[0] - b[0])
        cdef Py_ssize_t c
        for c in range(1, self.channel_count):
            largest = take_max(fabs(a[c] - b[c]), largest)
        return largest

    cdef inline double compute_magnitude(self, const double* a, const double* b) noexcept nogil:
        """|x| of a clique, under the model's colour metric."""
        cdef double mean = 0, square = 0
        cdef Py_ssize_t c
        if self.channel_count == 1:
            return fabs(a[0] - b[0])
        for c in range(self.channel_count):
            mean += a[c] - b[c]
            square += (a[c] - b[c]) * (a[c] - b[c])
        mean /= self.channel_count
        return sqrt(self.luma * mean * mean + self.chroma * take_max(square / self.channel_count - mean * mean, 0))

    cdef inline double compute_scale(self, const Link* link, Py_ssize_t p, Py_ssize_t q) noexcept nogil:
        return self.half_inverse_scale[p] + self.half_inverse_scale[q] if link.is_scaled else 1

    cdef inline double evaluate_potential(self, Py_ssize_t table, double magnitude) noexcept nogil:
        cdef uint64_t word = to_bits(take_min(magnitude * self.inverse_octave, 1e15) + 1) - to_bits(1)
        cdef uint64_t span = <uint64_t>1 << KNOT_SHIFT
        cdef const double* knot = &self.tables[table, word >> KNOT_SHIFT]
        return knot[0] + (knot[1] - knot[0]) * (<int64_t>(word & (span - 1)) * (1.0 / span))

    cdef inline bint can_join(self, Py_ssize_t p, Py_ssize_t q, double tolerance) noexcept nogil:
        """Return whether two pixels may share a region. A fixed pixel joins only those with the same bounds."""
        cdef Py_ssize_t c, i, j
        for c in range(self.channel_count if self.low != NULL else 0):
            i, j = p * self.channel_count + c, q * self.channel_count + c
            if self.low[i] == self.high[i] or self.low[j] == self.high[j]:
                if self.low[i] != self.low[j] or self.high[i] != self.high[j]:
                    return False
        return self.compute_distance(self.get_pixel(p), self.get_pixel(q)) <= tolerance and (
            not self.along_edges or self.is_on_edge(q)
        )

    cdef void flood_fill(self, Py_ssize_t seed, double tolerance, Py_ssize_t max_size) noexcept nogil:
        """Add the pixels around `seed` to `members`, and those with a neighbour outside to `boundary`."""
        cdef Py_ssize_t head = self.member_count, tail = head + 1, stop = head + max_size, p, q, k
        cdef Py_ssize_t channel_count = self.channel_count, link_count = self.links.shape[0]
        cdef int32_t current_stamp = self.current_stamp
        cdef int32_t* visit_stamp = &self.visit_stamp[0]
        cdef int32_t* members = &self.members[0]
        cdef const Link* links = &self.links[0]
        cdef Plane values = self.values
        cdef double seed_value = values[seed * channel_count]
        cdef bint is_unconstrained = channel_count == 1 and self.low == NULL and not self.along_edges, is_boundary
        members[head], visit_stamp[seed] = seed, current_stamp
        while head < tail:
            p, is_boundary = members[head], False
            head += 1
            for k in range(link_count):
                q = p + links[k].offset
                if visit_stamp[q] == current_stamp:
                    continue
                if (
                    fabs(values[q * channel_count] - seed_value) <= tolerance and visit_stamp[q] == 0 and tail < stop
                    and (is_unconstrained or self.can_join(seed, q, tolerance))
                ):
                    members[tail], visit_stamp[q] = q, current_stamp
                    tail += 1
                else:
                    is_boundary = True
            if is_boundary:
                self.boundary[self.boundary_count] = p
                self.boundary_count += 1
        self.member_count = tail

    cdef inline double evaluate_nonquadratic(self, Py_ssize_t i, double value) noexcept nogil:
        """The data terms that are not quadratic, for one channel of one pixel."""
        cdef double residual = self.data[i] - value
        if self.censored_scale != NULL and self.censored_scale[i] != 0:
            return evaluate_likelihood(self.censored, residual * self.censored_scale[i], 0)
        if not self.is_quadratic and self.residual_scale[i] != 0:
            return evaluate_likelihood(
                self.uncensored, residual * self.residual_scale[i],
                0 if self.shape_parameter == NULL else self.shape_parameter[i],
            )
        return 0

    cdef void summarise_data(self) noexcept nogil:
        """Compute the region's mean, its bounds, and its Gaussian data term as a parabola around the mean."""
        cdef Py_ssize_t c, m, i
        cdef double first, total, value, weight, data_curvature, data_gradient, current_energy = 0, offset, residual
        for c in range(self.channel_count):
            first, total = self.get_pixel(self.members[0])[c], 0
            for m in range(1, self.member_count):
                total += self.get_pixel(self.members[m])[c] - first
            value = self.value[c] = first + total / self.member_count
            data_curvature = data_gradient = 0
            if self.is_quadratic:
                for m in range(self.member_count):
                    i = self.members[m] * self.channel_count + c
                    weight = 1 if self.residual_scale == NULL else self.residual_scale[i] * self.residual_scale[i]
                    residual = self.values[i] - self.data[i]
                    offset = 0 if self.rigid else self.values[i] - value
                    data_curvature += weight
                    data_gradient += weight * (residual - offset)
                    current_energy += weight * offset * (residual - offset / 2)
            self.data_curvature[c], self.data_gradient[c] = data_curvature, data_gradient
            self.lower_bound[c], self.upper_bound[c] = -INFINITY, INFINITY
            for m in range(self.member_count if self.low != NULL else 0):
                i = self.members[m] * self.channel_count + c
                offset = self.values[i] - value if self.rigid else 0
                self.lower_bound[c] = take_max(self.lower_bound[c], self.low[i] - offset)
                self.upper_bound[c] = take_min(self.upper_bound[c], self.high[i] - offset)
                current_energy += self.evaluate_nonquadratic(i, self.values[i])
        self.current_energy = current_energy

    cdef int group_boundary_cliques(self) except -1 nogil:
        """Group the cliques that cross the region's boundary, so that `compute_energy` is fast."""
        cdef Py_ssize_t m, k, c, p, q
        cdef const Link* link
        cdef const double* target
        cdef double scale, energy
        self.adjacent_count = self.group_count = 0
        for m in range(self.boundary_count):
            if self.group_count + self.links.shape[0] > self.capacity:
                self.grow_buffers()
            p = self.boundary[m]
            for k in range(self.links.shape[0]):
                link = &self.links[k]
                q = p + link.offset
                if self.visit_stamp[q] == self.current_stamp or not self.is_inside(q):
                    continue
                scale = self.compute_scale(link, p, q)
                energy = self.evaluate_potential(
                    link.table, self.compute_magnitude(self.get_pixel(p), self.get_pixel(q)) * scale,
                )
                self.current_energy += energy
                target = self.get_pixel(q)
                if self.rigid:
                    for c in range(self.channel_count):
                        self.target[c] = target[c] - (self.get_pixel(p)[c] - self.value[c])
                    target = self.target
                self.add_clique(self.find_or_add_adjacent(q, target), link.table, scale, energy)
        return 0

    cdef double compute_inner_energy(self) noexcept nogil:
        """Return the energy of the cliques within the region, which is 0 once it is constant."""
        cdef Py_ssize_t m, k, p, q, link_count = self.links.shape[0]
        cdef const Link* links = &self.links[0]
        cdef double total = 0, magnitude
        for m in range(self.member_count):
            p = self.members[m]
            for k in range(link_count // 2, link_count):
                q = p + links[k].offset
                if self.visit_stamp[q] == self.current_stamp:
                    magnitude = self.compute_magnitude(self.get_pixel(p), self.get_pixel(q))
                    if magnitude > 0:
                        total += self.evaluate_potential(
                            links[k].table, magnitude * self.compute_scale(links + k, p, q),
                        )
        return total

    cdef int grow_buffers(self) except -1 nogil:
        cdef Py_ssize_t capacity = 2 * self.capacity + self.links.shape[0]
        self.adjacent = <AdjacentRegion*>resize_buffer(self.adjacent, capacity * sizeof(AdjacentRegion))
        self.groups = <CliqueGroup*>resize_buffer(self.groups, capacity * sizeof(CliqueGroup))
        self.targets = <double*>resize_buffer(self.targets, capacity * self.channel_count * sizeof(double))
        self.capacity = capacity
        return 0

    cdef inline Py_ssize_t find_or_add_adjacent(self, Py_ssize_t pixel, const double* target) noexcept nogil:
        """Return the index of the adjacent region at `target`. A stale or colliding slot only adds a duplicate."""
        cdef int64_t* slot = &self.hash_table[(to_bits(target[0]) * 0x9E3779B97F4A7C15ULL >> 54) % HASH_SIZE]
        cdef Py_ssize_t k = slot[0], c
        if k >= self.adjacent_count or self.compute_distance(self.targets + k * self.channel_count, target) > 0:
            k = slot[0] = self.adjacent_count
            self.adjacent_count += 1
            self.adjacent[k] = AdjacentRegion(pixel, -1, 0)
            for c in range(self.channel_count):
                self.targets[k * self.channel_count + c] = target[c]
        return k

    cdef inline void add_clique(
        self, Py_ssize_t adjacent_index, Py_ssize_t table, double scale, double energy,
    ) noexcept nogil:
        cdef Py_ssize_t k = self.adjacent[adjacent_index].group, _
        self.adjacent[adjacent_index].energy += energy
        for _ in range(self.tables.shape[0]):
            if k < 0:
                break
            if self.groups[k].table == table and self.groups[k].scale == scale:
                self.groups[k].count += 1
                return
            k = self.groups[k].previous
        self.groups[self.group_count] = CliqueGroup(
            adjacent_index, table, self.adjacent[adjacent_index].group, scale, 1,
        )
        self.adjacent[adjacent_index].group = self.group_count
        self.group_count += 1

    cdef double compute_energy(self, const double* value) noexcept nogil:
        """Return what `current_energy` would be with the region at `value` (channels,)."""
        cdef Py_ssize_t c, k, i
        cdef const CliqueGroup* group
        cdef double total = 0, shift
        for c in range(self.channel_count):
            shift = value[c] - self.value[c]
            total += shift * (self.data_gradient[c] + self.data_curvature[c] * shift / 2)
            for k in range(self.member_count if not self.is_quadratic or self.censored_scale != NULL else 0):
                i = self.members[k] * self.channel_count + c
                total += self.evaluate_nonquadratic(i, self.values[i] + shift if self.rigid else value[c])
        for k in range(self.group_count):
            group = self.groups + k
            total += group.count * self.evaluate_potential(
                group.table,
                self.compute_magnitude(value, self.targets + group.adjacent_index * self.channel_count) * group.scale,
            )
        return total

    cdef bint try_value(self, const double* value) noexcept nogil:
        """Store `value` (channels,), clipped to the region's bounds, in `best` if its energy is the lowest so far."""
        cdef Py_ssize_t c
        cdef double energy
        for c in range(self.channel_count):
            self.trial[c] = take_min(take_max(value[c], self.lower_bound[c]), self.upper_bound[c])
        energy = self.compute_energy(self.trial)
        if not energy < self.best_energy:
            return False
        self.best_energy = energy
        for c in range(self.channel_count):
            self.best[c] = self.trial[c]
        return True

    cdef void try_shifts(self) noexcept nogil:
        """Try a Newton step with backtracking, and the data's mean, which may be outside every well."""
        cdef Py_ssize_t c, _
        cdef double centre_energy = self.compute_energy(self.value)
        cdef double upper_energy, lower_energy, curvature, predicted_decrease = 0
        if centre_energy < self.best_energy:
            self.try_value(self.value)
        for c in range(self.channel_count):
            self.trial[c] = self.value[c]
        for c in range(self.channel_count):
            self.trial[c] = self.value[c] + DIFFERENCE_STEP_SIGMAS
            upper_energy = self.compute_energy(self.trial)
            self.trial[c] = self.value[c] - DIFFERENCE_STEP_SIGMAS
            lower_energy = self.compute_energy(self.trial)
            self.trial[c] = self.value[c]
            if not lower_energy < INFINITY:  # at the likelihood's lower bound
                lower_energy = 2 * centre_energy - upper_energy
            curvature = take_max(
                (upper_energy + lower_energy - 2 * centre_energy) / (DIFFERENCE_STEP_SIGMAS * DIFFERENCE_STEP_SIGMAS),
                take_max(self.data_curvature[c], MIN_CURVATURE),
            )
            self.step[c] = (lower_energy - upper_energy) / (2 * DIFFERENCE_STEP_SIGMAS * curvature)
            predicted_decrease += curvature * self.step[c] * self.step[c] / 2
        for _ in range(MAX_BACKTRACKS if predicted_decrease > MIN_ENERGY_DECREASE else 0):
            for c in range(self.channel_count):
                self.trial[c] = self.value[c] + self.step[c]
                self.step[c] /= BACKTRACKING_DIVISOR
            if self.try_value(self.trial):
                break
        for c in range(self.channel_count):
            self.trial[c] = self.value[c] - (
                self.data_gradient[c] / self.data_curvature[c] if self.data_curvature[c] else 0
            )
        self.try_value(self.trial)

    cdef inline double estimate_merge_cost(self, Py_ssize_t adjacent_index) noexcept nogil:
        """Return the approximate increase of the data term on moving to an adjacent region's value."""
        cdef Py_ssize_t c
        cdef double total = 0, shift
        for c in range(self.channel_count):
            shift = self.targets[adjacent_index * self.channel_count + c] - self.value[c]
            total += shift * shift * (self.data_curvature[c] if self.is_quadratic else self.member_count) / 2
        return total

    cdef void try_merges(self) noexcept nogil:
        """Try the values of the adjacent regions with the largest predicted decrease, and of the closest."""
        cdef Py_ssize_t k, chosen, nearest = -1, _
        cdef double predicted_decrease, best_decrease, previous_decrease = INFINITY, min_cost = INFINITY
        for _ in range(min(MERGE_CANDIDATE_COUNT, self.adjacent_count)):
            chosen, best_decrease = -1, -INFINITY
            for k in range(self.adjacent_count):
                predicted_decrease = self.adjacent[k].energy - self.estimate_merge_cost(k)
                if best_decrease < predicted_decrease < previous_decrease:
                    chosen, best_decrease = k, predicted_decrease
            if chosen >= 0:
                self.try_value(self.targets + chosen * self.channel_count)
            previous_decrease = best_decrease
        for k in range(self.adjacent_count if self.adjacent_count > MERGE_CANDIDATE_COUNT else 0):
            if self.estimate_merge_cost(k) < min_cost:
                nearest, min_cost = k, self.estimate_merge_cost(k)
        if nearest >= 0:
            self.try_value(self.targets + nearest * self.channel_count)

    cdef Py_ssize_t find_partner(self) noexcept nogil:
        """Return a pixel of the adjacent region with the largest predicted decrease for a joint move, or -1."""
        cdef Py_ssize_t k, q, chosen = -1
        cdef double predicted_decrease, best_decrease = 0, region_size, seed_size = self.member_count
        for k in range(self.adjacent_count):
            q = self.adjacent[k].pixel
            region_size = self.region_size[q]
            if self.visit_stamp[q] == 0 and take_max(
                region_size / seed_size, seed_size / region_size,
            ) <= MAX_SIZE_RATIO:
                predicted_decrease = (
                    self.adjacent[k].energy - self.estimate_merge_cost(k) * region_size / (region_size + seed_size)
                )
                if (
                    predicted_decrease > best_decrease
                    and self.estimate_merge_cost(k) > MIN_MERGE_COST_PER_PIXEL * seed_size
                ):
                    chosen, best_decrease = q, predicted_decrease
        return chosen

    cdef double move_region(self, bint is_flat) except -1 nogil:
        """Set the members to the best value found, and return the energy decrease."""
        cdef Py_ssize_t m, c
        cdef double* pixel
        self.summarise_data()
        self.group_boundary_cliques()
        if not (is_flat or self.rigid):
            self.current_energy += self.compute_inner_energy()
        for c in range(self.channel_count):
            if self.lower_bound[c] > self.upper_bound[c]:
                return 0
        self.best_energy = self.current_energy - MIN_ENERGY_DECREASE
        self.try_merges()
        self.try_shifts()
        if not self.best_energy < self.current_energy - MIN_ENERGY_DECREASE:
            return 0
        for m in range(self.member_count):
            pixel = self.get_pixel(self.members[m])
            for c in range(self.channel_count):
                pixel[c] = pixel[c] + (self.best[c] - self.value[c]) if self.rigid else self.best[c]
        return self.current_energy - self.best_energy
