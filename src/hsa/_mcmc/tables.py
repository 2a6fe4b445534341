"""Compile a prior into the tables that the sweep reads. They depend on no pixel value, so they are cached."""

import functools
import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from hsa._base.checks import Array
from hsa._mcmc.planes import compute_periods, get_layout
from hsa._platform.memory import make_record_dtype
from hsa._platform.runtime import baseline
from hsa.priors._stencils import CompiledPrior, Offset, Stencil, Term, list_nearest_pairs, make_blur_stencil

# The structs of _passes/structures.pxi.
TAP = make_record_dtype("source first_scale second_scale", "coefficient")
TERM = make_record_dtype(
    "kind first_tap tap_count uses_responses updates_responses is_scaled table", "weight core cutoff"
)
MOVE = make_record_dtype("kind centre width_factor truncation", "width temperature core_scale step_weight")


class DataSignature(NamedTuple):
    """The properties of the normalised data on which the tables depend."""

    shape: tuple[int, ...]
    is_scaled: bool
    is_weighted: bool
    kind: str  # of the data term
    has_shape_parameter: bool
    is_censored: bool


class SweepTables:
    """The terms and taps of a sweep. Planes are named, and each gets its offset in the arena on first use."""

    def __init__(self, prior: CompiledPrior, signature: DataSignature) -> None:
        self.signature = signature
        self.channel_count, _, *spatial = signature.shape
        pairs = list_nearest_pairs(len(spatial))
        self.blur = make_blur_stencil(prior.blur) if any(prior.blur) else None
        terms_that_fit = (
            term._replace(stencils=tuple(s for s in term.stencils if all(np.less(s.span, spatial))))
            for term in prior.terms
        )
        self.prior_terms = [term for term in terms_that_fit if term.stencils]
        stencils = [
            *pairs,
            *(s for term in self.prior_terms for s in term.stencils),
            make_blur_stencil(prior.blur),
        ]
        self.layout = get_layout(signature.shape[1:], *compute_periods(stencils))

        self.size = 0
        self.planes: dict[Hashable, int] = {}
        self.response_taps: dict[Stencil, Array] = {}  # the taps that update each response plane
        self.clique_scale_taps: dict[tuple[Offset, ...], Array] = {}  # the same for each plane of clique scales
        self._taps: list[Array] = []
        self._terms: list[tuple[Any, ...]] = []
        self.term_sources: list[Term] = []  # the prior's term behind each leading row of `terms`

        state = self.reserve_plane("state")
        directions = np.array([pair.offsets[1] for pair in pairs])
        self.neighbours = state + self.layout.locate_offsets(
            np.stack([directions, -directions], 1).reshape(-1, len(spatial))
        )
        for term in self.prior_terms:
            self._add_prior_term(term)
        self._add_data_term(signature.kind, "residual_scale")
        if signature.is_censored:
            self._add_data_term("censored", "censored_scale")
        self.taps = np.concatenate(self._taps, axis=1)
        self.terms = np.array(self._terms, TERM)

    def reserve_plane(self, name: Hashable, channels: int | None = None) -> int:
        if name not in self.planes:
            self.planes[name] = self.size
            self.size += (channels or self.channel_count) * self.layout.channel_stride
        return self.planes[name]

    def _make_taps(self, source: Array, coefficient: Any, first_scale: Any = -1, second_scale: Any = -1) -> Array:
        taps = np.empty(source.shape, TAP)
        taps["source"], taps["coefficient"] = source, coefficient
        taps["first_scale"], taps["second_scale"] = first_scale, second_scale
        return taps

    def _add_term(
        self, kind: str, taps: Array, uses_responses: bool, updates_responses: bool, is_scaled: bool = False
    ) -> None:
        first = sum(earlier.shape[1] for earlier in self._taps)
        self._terms.append(
            (baseline.KINDS[kind], first, taps.shape[1], uses_responses, updates_responses, is_scaled, 0, 1, 0, 0)
        )
        self._taps.append(taps)

    def _make_pair_taps(self, stencil: Stencil, is_scaled: bool) -> Array:
        offset = np.array(stencil.offsets[1])
        neighbour_offsets = self.layout.locate_offsets(np.stack([offset, -offset]))
        taps = self._make_taps(self.reserve_plane("state") + neighbour_offsets, -1)
        if is_scaled:
            taps["first_scale"] = self.reserve_plane("scale", 1) + neighbour_offsets
            taps["second_scale"] = self.reserve_plane("scale", 1) + self.layout.locate_offsets(0 * offset[None])
        return taps

    def _make_filter_taps(self, stencil: Stencil, is_scaled: bool) -> Array:
        origins = self.layout.locate_offsets(-np.array(stencil.offsets))
        taps = self.response_taps[stencil] = self._make_taps(
            self.reserve_plane(stencil) + origins, stencil.coefficients
        )
        if is_scaled:
            self.reserve_plane("scale", 1)  # the pixels' scales, from which those of the cliques are averaged
            scales = self.reserve_plane(("scale", stencil.offsets), 1) + origins
            self.clique_scale_taps[stencil.offsets] = self._make_taps(scales, 1 / len(stencil.offsets))
            taps["first_scale"] = taps["second_scale"] = scales
        return taps

    def _add_prior_term(self, term: Term) -> None:
        is_scaled = term.relative and self.signature.is_scaled
        groups: dict[tuple[bool, bool], list[Array]] = {}
        for stencil in term.stencils:
            uses_responses = not stencil.is_pair
            role = (uses_responses, uses_responses and stencil not in self.response_taps)
            groups.setdefault(role, []).append(
                (self._make_filter_taps if uses_responses else self._make_pair_taps)(stencil, is_scaled)
            )
        for (uses_responses, updates_responses), taps in groups.items():
            self._add_term(
                term.potential.kind, np.concatenate(taps, axis=1), uses_responses, updates_responses, is_scaled
            )
            self.term_sources.append(term)

    def _add_data_term(self, kind: str, scale_plane: str) -> None:
        stencil = self.blur or make_blur_stencil([0] * len(self.layout.periods))
        centres = self.layout.locate_offsets(-np.array(stencil.offsets))
        taps = self._make_taps(self.reserve_plane("residual") + centres, np.negative(stencil.coefficients))
        if self.signature.is_weighted or self.blur:
            taps["first_scale"] = self.reserve_plane(scale_plane) + centres
        if self.signature.has_shape_parameter and kind != "censored":
            taps["second_scale"] = self.reserve_plane("shape_parameter") + centres
        self.residual_taps = taps
        self._add_term(kind, taps, bool(self.blur), bool(self.blur) and kind != "censored")

    @property
    def work_per_sweep(self) -> int:
        """An approximate cost, in taps."""
        return math.prod(self.signature.shape) * (self.taps.shape[1] + 8)


get_sweep_tables = functools.lru_cache(maxsize=64)(SweepTables)
