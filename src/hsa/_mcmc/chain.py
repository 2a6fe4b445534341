"""One Markov chain over normalised data: it fills the arena that its tables describe, and calls the compiled sweep."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._base.progress import Progress
from hsa._base.seeds import Seed
from hsa._data.normalised import NormalisedData
from hsa._data.units import FLOAT32_RANGE_SIGMAS
from hsa._mcmc.tables import MOVE, DataSignature, get_sweep_tables
from hsa._platform import runtime
from hsa._platform.memory import LANES, allocate_aligned_zeros
from hsa.generators import Generator, GeneratorInputs, Site
from hsa.priors._stencils import CompiledPrior

WORK_PER_CALL = 150_000_000  # taps between returns to Python, for Ctrl-C and progress: about 50 ms
WORK_PER_THREAD = 60_000  # minimum taps per sweep; with fewer, the barriers dominate
RESPONSE_TAPS_PER_THREAD = 2**21  # about half a millisecond
STAGE_COUNT = 5


class Chain:
    """Sweep k uses `generators[k % len(generators)]`. States have the layout and units of `normalised`."""

    def __init__(
        self,
        normalised: NormalisedData,
        prior: CompiledPrior,
        generators: Sequence[Generator],
        seed: Seed,
        threads: int,
        *,
        barker: bool = False,
        record: bool = False,
    ) -> None:
        self.normalised, self.prior, self.generators = normalised, prior, generators
        residual_scale, censored_scale = normalised.compute_residual_scales()
        has_unit_scale = residual_scale.size == 1 and bool(residual_scale == 1)
        signature = DataSignature(
            normalised.shape,
            is_scaled=normalised.scale is not None,
            is_weighted=not has_unit_scale or censored_scale is not None or not normalised.term.is_quadratic,
            kind=normalised.term.kind,
            has_shape_parameter=normalised.term.shape_parameter is not None,
            is_censored=censored_scale is not None,
        )
        self.tables = tables = get_sweep_tables(prior, signature)
        self.layout = tables.layout
        self._kernel = runtime.load_kernel(normalised.data.dtype)
        self._planes, self._size = dict(tables.planes), tables.size
        self._pending_planes: list[tuple[Hashable, Array]] = []

        self._settings = self._reserve_settings(barker, record)
        self._moves = self._reserve_moves()
        self._terms, potential_tables = self._scale_terms()
        self.arena = allocate_aligned_zeros(self._size, normalised.data.dtype)
        for offset, table in potential_tables.items():
            self.arena[offset : offset + len(table)] = table
        for name, values in self._pending_planes:
            self._write_planes(name, values)
        self._pending_planes.clear()

        self._streams = seed.create_streams(len(self.layout.band_edges) - 1)
        self._addresses = np.array([self._kernel.get_stream_address(s.capsule) for s in self._streams], np.uintp)
        threads = max(1, min(threads, len(self._streams), tables.work_per_sweep // WORK_PER_THREAD))
        scratch_size = self._kernel.compute_scratch_size(tables.channel_count, tables.taps.shape[1])
        scratch = allocate_aligned_zeros(threads * scratch_size, normalised.data.dtype).reshape(threads, -1)
        self._changed_counts = np.zeros(threads, np.int64)
        self._seed = seed
        self._user_rng: Any = None
        self.sweep_count = 0
        self.total_weight = 0.0
        self._scratch = scratch[: runtime.limit_threads_by_memory(threads)]
        self._load_state(residual_scale, censored_scale)

    def _reserve_planes(self, name: Hashable, values: Array | None = None, extra_channels: int = 0) -> int:
        self._planes[name] = offset = self._size
        self._size += (self.tables.channel_count + extra_channels) * self.layout.channel_stride
        if values is not None:
            self._pending_planes.append((name, values))
        return offset

    def _reserve_settings(self, barker: bool, record: bool) -> dict[str, Any]:
        bounds = self.normalised.compute_bounds()
        planes = dict.fromkeys(("low", "high", "free_mask", "record"), -1)
        if bounds is not None:
            for name, values in zip(("low", "high"), bounds, strict=True):
                planes[name] = self._reserve_planes(name, values)
        if self.normalised.fixed is not None:
            planes["free_mask"] = self._reserve_planes("free_mask", ~self.normalised.fixed)
        if record:
            planes["record"] = self._reserve_planes("record", extra_channels=2)
        has_channels = self.tables.channel_count > 1
        return planes | {
            "channel_count": self.tables.channel_count,
            "channel_stride": self.layout.channel_stride,
            "sublattice_stride": self.layout.sublattice_stride,
            "sublattices_per_phase": self.layout.periods[-1],
            "state": self._planes["state"],
            "weighted_steps": self._reserve_planes("weighted_steps"),
            "use_barker": barker,
            "uses_responses": bool(self.tables.response_taps or self.tables.blur),
            "luma": self.prior.luma if has_channels else 1.0,
            "chroma": self.prior.chroma if has_channels else 1.0,
        }

    def _reserve_moves(self) -> Array:
        """Return a `MOVE` record for each generator, with the offsets of the planes that it reads."""
        moves = np.zeros(len(self.generators), MOVE)
        normalised = self.normalised
        inputs = GeneratorInputs(
            normalised.measured, normalised.sigma, normalised.centre, normalised.unit,
            normalised.lower_bound, normalised.missing, normalised.fixed,
        )  # fmt: skip
        rows: dict[Generator, tuple[Any, ...]] = {}
        for k, generator in enumerate(self.generators):
            if generator not in rows:
                planes = generator.build_planes(inputs)
                offsets = (
                    self._reserve_planes((generator, name), planes[name]) if name in planes else -1
                    for name in ("centre", "width_factor", "truncation")
                )
                rows[generator] = (runtime.baseline.KINDS[generator.kind], *offsets, 0, 0, 1, 0)
            moves[k] = rows[generator]
        return moves

    def _scale_terms(self) -> tuple[Array, dict[int, Array]]:
        """Return the terms with their potentials in normalised units, and the potential tables by arena offset."""
        terms, potential_tables = self.tables.terms.copy(), {}
        for k, source in enumerate(self.tables.term_sources):
            weight, core, cutoff, table = source.potential.compute_pass_parameters(
                1.0 if source.relative else self.normalised.unit
            )
            if self.normalised.data.dtype == np.float32:
                # No difference in float32 data is larger, and cliques at a border add `cutoff` to a float32 sum.
                cutoff = min(cutoff, 4 * FLOAT32_RANGE_SIGMAS)
            terms[k] = (*terms[k].item()[:6], self._size, weight * source.weight, core, cutoff)
            if table is not None:
                potential_tables[self._size] = table
                self._size += -(-len(table) // LANES) * LANES
        for k, likelihood in zip(
            range(len(self.tables.term_sources), len(terms)), self.normalised.term.get_likelihood_forms(), strict=False
        ):
            terms["weight"][k], terms["core"][k] = likelihood.weight, likelihood.outlier_density
        return terms, potential_tables

    def get_planes(self, name: Hashable, channels: int | None = None) -> Array:
        offset = self._planes[name]
        return self.arena[offset : offset + (channels or self.tables.channel_count) * self.layout.channel_stride]

    def _write_planes(self, name: Hashable, values: Array, channels: int | None = None) -> None:
        self.layout.pack(self.get_planes(name, channels), values)

    def _add_responses(self, taps_by_plane: Iterable[Array], source: str = "state", **settings: int) -> None:
        max_offset = self.layout.max_offset
        # The kernel walks the whole span of its taps for each channel, and that of several planes holds all channels.
        for taps in taps_by_plane:
            self._kernel.add_responses(
                self.arena,
                taps,
                self._planes[source],
                self._settings | settings,
                max_offset,
                self.layout.sublattice_stride - max_offset,
                max(1, min(len(self._scratch), self.normalised.data.size * taps.shape[1] // RESPONSE_TAPS_PER_THREAD)),
            )

    def _load_state(self, residual_scale: Array, censored_scale: Array | None) -> None:
        normalised, tables = self.normalised, self.tables
        # At a border the blur averages the pixels inside: the data and its residual scale absorb the coverage.
        coverage: Any = filters.compute_blur_coverage(normalised.data, self.prior.blur) if tables.blur else None
        self._write_planes("residual", normalised.measured * coverage if tables.blur else normalised.measured)
        for name, values in (("residual_scale", residual_scale), ("censored_scale", censored_scale)):
            if values is not None and name in self._planes:
                self._write_planes(name, values / coverage if tables.blur else values)
        if normalised.term.shape_parameter is not None:
            self._write_planes("shape_parameter", normalised.term.shape_parameter)
        if tables.blur:
            self._write_planes("state", normalised.start)
            self._add_responses([tables.residual_taps])
        self.get_planes("state").fill(np.nan)
        self._write_planes("state", normalised.start)
        self._add_responses(tables.response_taps.values())
        if normalised.scale is not None and "scale" in self._planes:
            self._write_planes("scale", 0.5 / normalised.scale, 1)
            self._add_responses(tables.clique_scale_taps.values(), "scale", channel_count=1)

    def build_moves(self, temperatures: Array, core_scales: Any = 1.0, weights: Any = 0.0) -> Array:
        """Return the moves of the next sweeps. `weights` are those of each sweep's state in `compute_mean`."""
        generator_indices = (self.sweep_count + np.arange(len(temperatures))) % len(self.generators)
        moves = self._moves[generator_indices]
        moves["temperature"], moves["core_scale"] = temperatures, core_scales
        for k, generator in enumerate(self.generators):
            sweep_slice = slice((k - self.sweep_count) % len(self.generators), None, len(self.generators))
            moves["width"][sweep_slice] = generator.compute_width(temperatures[sweep_slice], self.normalised.unit)
        weights = weights + np.zeros(len(moves))
        moves["step_weight"] = self.total_weight + weights.cumsum() - weights
        return moves

    def sweep(self, moves: Array, sublattices: range | None = None, stage_count: int = STAGE_COUNT) -> None:
        """Call the compiled sweep once."""
        sublattices = sublattices or range(len(self.layout.sublattices))
        self._kernel.sweep(
            self.arena, self._settings, self._terms, self.tables.taps, self.tables.neighbours,
            self.layout.band_edges, self._addresses, moves, sublattices.start, sublattices.stop, self._scratch,
            self._changed_counts, stage_count,
        )  # fmt: skip

    def run(
        self,
        temperatures: Array,
        core_scales: Any = 1.0,
        weights: Any = 0.0,
        progress: Progress = None,
    ) -> None:
        """Run one sweep at each of `temperatures`."""
        moves = self.build_moves(temperatures, core_scales, weights)
        has_custom_generator = any(generator.kind == "custom" for generator in self.generators)
        batch_size = 1 if has_custom_generator else max(1, WORK_PER_CALL // self.tables.work_per_sweep)
        for start in range(0, len(moves), batch_size):
            generator = self.generators[self.sweep_count % len(self.generators)]
            batch_moves = moves[start : start + batch_size]
            if generator.kind == "custom":
                self._sweep_with_custom(generator, batch_moves)
            else:
                self.sweep(batch_moves)
            self.sweep_count += len(batch_moves)
            if progress:
                progress((start + len(batch_moves)) / len(moves))
        self.total_weight += float((weights + np.zeros(len(moves))).sum())

    def _sweep_with_custom(self, generator: Any, move: Array) -> None:
        """Sweep with a generator written in NumPy, which proposes for one sublattice at a time."""
        self._user_rng = self._user_rng or self._seed.create_generator()
        normalised = self.normalised
        offsets = self.layout.unpack(np.arange(self.get_planes("state").size, dtype=np.float64)).astype(np.int64)
        data = (
            normalised.measured
            if normalised.missing is None
            else np.where(normalised.missing, np.nan, normalised.measured)
        )
        for sublattice in range(len(self.layout.sublattices)):
            pixels = self.layout.get_pixel_index(sublattice)
            pixel_offsets = offsets[pixels].reshape(self.tables.channel_count, -1)
            if pixel_offsets.size == 0:
                continue
            centre, g, sigma = (
                np.broadcast_to(array, normalised.shape)[pixels].reshape(pixel_offsets.shape)
                for array in (normalised.centre, data, normalised.sigma)
            )
            neighbour_offsets = self.tables.neighbours[sublattice, :, None, None] + (
                pixel_offsets - sublattice * self.layout.sublattice_stride
            )
            f, g, neighbours = (
                centre + np.multiply(x, normalised.unit, dtype=np.float64)
                for x in (self.get_planes("state")[pixel_offsets], g, self.arena[neighbour_offsets])
            )
            site = Site(f, g, sigma * normalised.unit, neighbours, float(move["temperature"][0]))
            candidates, log_ratio = generator.propose(site, self._user_rng)
            self.get_planes((generator, "centre"))[pixel_offsets] = (candidates - centre) / normalised.unit
            self.get_planes((generator, "width_factor"))[pixel_offsets[0]] = log_ratio
            self.sweep(move, range(sublattice, sublattice + 1))

    def get_state(self) -> Array:
        return self.layout.unpack(self.get_planes("state"))

    def compute_mean(self) -> Array:
        """Return the weighted mean of the states so far."""
        return self.layout.unpack(self.get_planes("state"), self.get_planes("weighted_steps"), 1 / self.total_weight)

    @property
    def changed_count(self) -> int:
        """The number of accepted changes of a value."""
        return int(self._changed_counts.sum())
