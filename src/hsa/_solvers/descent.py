"""Lay out normalised data and a pair prior for the compiled region moves and convex step, and call them."""

import functools
import importlib
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from hsa._base.checks import Array
from hsa._data.normalised import NormalisedData
from hsa.priors import Pairwise
from hsa.priors._stencils import CompiledPrior, Offset, Term

_region_moves: Any = importlib.import_module("hsa._solvers._regions")
_total_variation: Any = importlib.import_module("hsa._solvers._total_variation")

LINK = np.dtype([("offset", np.int64), ("table", np.int64), ("is_scaled", np.int64)])
PIXELS_PER_CALL = 1 << 16  # between returns to Python, for Ctrl-C
MAX_PIXEL_COUNT = 2**31 - 1  # with the padding; regions list theirs as int32
CONVEX_UPDATES_PER_CALL = 1 << 24
DIFFERENCE_STEP_SIGMAS = 0.001  # of the finite differences for the data term's gradient and curvature
CONCAVITY_TEST_SIGMAS = np.append(0, np.geomspace(0.001, 1000, 61))
CONCAVITY_TOLERANCE = 0.01  # the fraction of the first slope by which a later one may increase
FREQUENCY_COUNT = 24  # along each axis, in the search for the Laplacian's largest eigenvalue
STEP_MARGIN = 1.25  # `run_convex_step` converges below 4/3 over that eigenvalue


class RegionPass(NamedTuple):
    """One move of every region. A region consists of connected pixels within `tolerance` sigmas of its seed."""

    tolerance: float = 0.0
    max_strip_size: int = 0  # if not 0, a region is at most this many pixels along an edge
    rigid: bool = False  # shift a region, instead of making it constant


def has_only_pairs(prior: CompiledPrior) -> bool:
    """Return whether region moves apply. A blur would couple each pixel's data term to its neighbours."""
    pairs = (len(stencil.offsets) == 2 for term in prior.terms for stencil in term.stencils)
    return bool(prior.terms) and all(pairs) and not any(prior.blur)


def _sum_potentials(parts: Iterable[tuple[Term, float]], unit: float) -> Pairwise:
    """Return the sum of the potentials on a pair of pixels, as a function of their normalised difference."""

    def phi(x: Array) -> Any:
        return sum(term.weight * term.potential(x * k * (1 if term.relative else unit)) for term, k in parts)

    return Pairwise(phi)


def _is_concave(phi: Any) -> bool:
    with np.errstate(all="ignore"):
        slopes = np.diff(phi(CONCAVITY_TEST_SIGMAS)) / np.diff(CONCAVITY_TEST_SIGMAS)
        return bool(
            slopes[0] > 0 and np.all(slopes >= 0) and np.all(np.diff(slopes) <= CONCAVITY_TOLERANCE * slopes[0])
        )


def _compute_step_product(offsets: Array) -> float:
    """Return the product of the primal and dual step sizes of `run_convex_step`."""
    frequencies = np.indices((FREQUENCY_COUNT,) * offsets.shape[1]).reshape(offsets.shape[1], -1) * (
        2 * np.pi / FREQUENCY_COUNT
    )
    return STEP_MARGIN / float((2 - 2 * np.cos(np.einsum("ij,jk", offsets, frequencies))).sum(0).max())


def _has_unit_quadratic_term(normalised: NormalisedData) -> bool:
    """Whether the data term is half the squared residual at every pixel."""
    residual_scale = normalised.compute_residual_scales()[0]
    return normalised.term.is_quadratic and residual_scale.size == 1 and bool(residual_scale == 1)


def _fit_data_parabola(values: Array, normalised: NormalisedData) -> tuple[Array, Array]:
    """Return `linear` and `curvature`: `x * (linear + curvature * x / 2)` fits the data term near `values`."""
    if normalised.term.is_quadratic and normalised.censoring_sign is None:
        curvature = normalised.compute_residual_scales()[0] ** 2
        return -curvature * normalised.data, curvature
    at_0, at_1, at_2 = (
        normalised.compute_negative_log_likelihood(values + k * DIFFERENCE_STEP_SIGMAS) for k in range(3)
    )
    curvature = np.maximum(at_2 - 2 * at_1 + at_0, 0) / DIFFERENCE_STEP_SIGMAS**2
    return (at_1 - at_0) / DIFFERENCE_STEP_SIGMAS - curvature * (values + DIFFERENCE_STEP_SIGMAS / 2), curvature


class Descent:
    """A normalised state, and moves that lower its energy.

    `is_concave` is true if every potential is concave and increasing from a cusp at 0, as wells are. States of low
    energy then consist of constant regions, and `run_convex_step` applies.
    """

    def __init__(self, normalised: NormalisedData, prior: CompiledPrior) -> None:
        pairs: dict[tuple[Offset, bool], tuple[tuple[Term, float], ...]] = {}
        for term in prior.terms:
            for stencil in term.stencils:
                key = stencil.offsets[1], term.relative and normalised.scale is not None
                pairs[key] = (*pairs.get(key, ()), (term, stencil.coefficients[0]))
        # Pairs with the same potentials share a table, and their cliques are then counted together.
        kinds = [tuple((id(term), k) for term, k in parts) for parts in pairs.values()]
        distinct = dict(zip(kinds, pairs.values(), strict=True))
        potentials = [_sum_potentials(parts, normalised.unit) for parts in distinct.values()]
        octaves, tables = zip(*(potential.compute_pass_parameters(1.0)[2:] for potential in potentials), strict=True)
        self.is_concave = all(map(_is_concave, potentials)) and prior.luma == prior.chroma == 1

        self._normalised = normalised
        margins = np.abs([offset for offset, _ in pairs]).max(0).tolist()
        self._grid = (normalised.shape[1], *(n + 2 * m for n, m in zip(normalised.shape[2:], margins, strict=True)))
        if math.prod(self._grid) > MAX_PIXEL_COUNT:
            raise ValueError(f'estimate="map" takes at most {MAX_PIXEL_COUNT} pixels a frame; pass a Dask array')
        self._inner = (slice(None), *(slice(m, m + n) for n, m in zip(normalised.shape[2:], margins, strict=True)))
        strides = np.cumprod((1, *self._grid[:1:-1]))[::-1]
        links = [
            (sign * (strides @ offset), list(distinct).index(kind), scaled)
            for (offset, scaled), kind in zip(pairs, kinds, strict=True)
            for sign in (1, -1)
        ]
        self._links = np.array(sorted(links), LINK)
        self._step_product = _compute_step_product(np.array([offset for offset, _ in pairs]))

        self._bounds = normalised.compute_bounds()
        self._tables, self._metric = (np.array(tables), octaves[0]), (prior.luma, prior.chroma)
        self._region_sizes = np.ones(np.prod(self._grid), np.float32)
        self._values = self._pad_values(normalised.start)
        self._regions: Any = None  # cached only between passes, as it doubles the memory use

    @functools.cached_property
    def _duals(self) -> Array:
        """The dual variables depend mostly on the noise, so each `run_convex_step` starts from the previous ones."""
        return np.zeros(
            (len(self._links) // 2, self._normalised.shape[0], len(self._region_sizes)), self._normalised.data.dtype
        )

    def _create_regions(self, with_data: bool) -> Any:
        normalised = self._normalised
        planes = {} if normalised.scale is None else {"half_inverse_scale": self._pad_values(0.5 / normalised.scale, 1)}
        if with_data:
            residual_scale, censored_scale = normalised.compute_residual_scales()
            low, high = self._bounds or (None, None)
            arrays = {
                "data": normalised.measured,
                "censored_scale": censored_scale,
                "shape_parameter": normalised.term.shape_parameter,
            }
            arrays |= {
                "residual_scale": None if _has_unit_quadratic_term(normalised) else residual_scale,
                "low": low,
                "high": high,
            }
            planes |= {name: self._pad_values(x) for name, x in arrays.items() if x is not None}
        likelihoods = (likelihood.to_struct() for likelihood in normalised.term.get_likelihood_forms())
        return _region_moves.Regions(
            self._values, self._region_sizes, *likelihoods, planes, self._links, *self._tables, *self._metric
        )

    def _view_interior(self, padded: Array) -> Array:
        """Return a view without the padding, in canonical layout."""
        return np.moveaxis(padded.reshape(*self._grid, -1)[self._inner], -1, 0)

    def _pad_values(self, values: Array, channels: int | None = None) -> Any:
        padded = np.full((np.prod(self._grid), channels or self._normalised.shape[0]), np.nan)
        self._view_interior(padded)[...] = values
        return padded

    def load_state(self, values: Array) -> None:
        self._view_interior(self._values)[...] = values

    def run_pass(self, region_pass: RegionPass) -> float:
        """Run one pass, and return the energy decrease."""
        self._regions = self._regions or self._create_regions(with_data=True)
        starts = range(0, len(self._values), PIXELS_PER_CALL)
        return sum(self._regions.move_regions(start, start + PIXELS_PER_CALL, *region_pass) for start in starts)

    def run_convex_step(self, steps: Array, span: float = 0.01, magnitude_factor: float = 1.0) -> None:
        """Move all values at once, towards the minimum of a convex energy that is tangent to the true one.

        Each potential is replaced by its tangent in |x|: edges have no further cost, and the rest is total variation.
        That splits regions and straightens the low steps between them, which no other move does. There is one iteration
        for each of `steps`, and too few can increase the energy. The tangent's slope is the mean over `span` sigmas,
        starting at `magnitude_factor` times |x|.
        """
        self._regions = None
        normalised, values = self._normalised, self._view_interior(self._values)
        channels, dtype = normalised.shape[0], normalised.data.dtype

        def pad_planes(array: Any) -> Array:
            padded = np.zeros((channels, *self._grid), dtype)
            padded[:, *self._inner] = array
            return padded.reshape(channels, -1)

        parabola = (
            None
            if _has_unit_quadratic_term(normalised)
            else [pad_planes(part) for part in _fit_data_parabola(values, normalised)]
        )
        bounds: tuple[Any, Any] = (None, None)
        if self._bounds is not None:
            low, high = self._bounds
            if normalised.lower_bound is not None:  # the data term is infinite there, but its parabola is not
                low = np.maximum(low, (values + normalised.lower_bound) / 2)
            bounds = pad_planes(low), pad_planes(high)

        forward_links = range(len(self._links) // 2, len(self._links))
        weights = np.empty((len(forward_links), len(self._values)), dtype)
        regions = self._create_regions(with_data=False)
        for k, weight in zip(forward_links, weights, strict=True):
            # |x| is a root mean square over the channels, and the convex step uses a Euclidean norm.
            regions.compute_tangent_slopes(k, span, magnitude_factor, channels**-0.5, weight)
        x = pad_planes(values)
        del regions, values, self._values  # lowers the peak memory
        data_term = parabola or (pad_planes(-normalised.data), None)
        extrapolated, offsets = x.copy(), self._links["offset"][forward_links]
        batch_size = max(1, CONVEX_UPDATES_PER_CALL // x.size)
        for start in range(0, len(steps), batch_size):
            _total_variation.run_primal_dual(
                x, extrapolated, self._duals, weights, offsets, *data_term, *bounds, steps[start : start + batch_size],
                self._step_product,
            )  # fmt: skip
        del extrapolated, parabola, data_term
        self._values = self._pad_values(x.reshape(channels, *self._grid)[:, *self._inner])

    def get_state(self) -> Array:
        """Return a copy of the state, in the float type of the normalised data."""
        self._regions = None
        values = np.array(self._view_interior(self._values), self._normalised.data.dtype, order="C")
        return values if self._bounds is None else np.clip(values, *self._bounds, out=values)
