"""The energy in NumPy, which specifies the distribution that the compiled passes sample."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._data.normalised import NormalisedData
from hsa.priors._stencils import CompiledPrior, Stencil

SLAB_VALUES = 2**15  # values whose cliques are evaluated at a time, which bounds the memory


def _iterate_members(x: Array, stencil: Stencil, rows: slice) -> Iterator[Array]:
    """Yield, for each pixel of `stencil`, its values in `rows` of the cliques that are inside the image."""
    offsets = np.array(stencil.offsets)
    lengths = np.maximum(np.subtract(x.shape[2:], stencil.span), 0)
    for corner in offsets - offsets.min(0):
        member = x[:, :, *(slice(start, start + n) for start, n in zip(corner, lengths, strict=True))]
        yield member[:, :, rows].astype(np.float64, copy=False)


def compute_clique_magnitudes(
    f: Array, normalised: NormalisedData, prior: CompiledPrior, stencil: Stencil, relative: bool, rows: slice
) -> Array:
    """Return |x| for `rows` of the cliques of `stencil`: in sigmas if `relative`, else in the units of `g`."""
    x: Any = sum(k * member for k, member in zip(stencil.coefficients, _iterate_members(f, stencil, rows), strict=True))
    magnitude = np.abs(x[0]) if len(f) == 1 else np.sqrt(prior.luma * x.mean(0) ** 2 + prior.chroma * x.var(0))
    if not relative:
        return magnitude * normalised.unit
    if normalised.scale is None:
        return magnitude
    scales = _iterate_members(np.broadcast_to(normalised.scale, (1, *f.shape[1:])), stencil, rows)
    return magnitude * sum(1 / scale[0] for scale in scales) / len(stencil.offsets)


def compute_prior_energy(f: Array, normalised: NormalisedData, prior: CompiledPrior) -> float:
    """Return the sum of the potentials. Cliques that contain NaN are omitted."""
    total, slab_rows = 0.0, max(1, SLAB_VALUES * f.shape[2] // f.size)
    for term in prior.terms:
        for stencil, row in itertools.product(term.stencils, range(0, f.shape[2], slab_rows)):
            magnitudes = compute_clique_magnitudes(
                f, normalised, prior, stencil, term.relative, slice(row, row + slab_rows)
            )
            total += term.weight * float(term.potential(magnitudes[~np.isnan(magnitudes)]).sum())
    return total


def is_feasible(f: Array, normalised: NormalisedData) -> bool:
    """Return whether the normalised state `f` keeps fixed pixels and the lower bound, up to float32 rounding."""
    tolerance = 2.0**-23 * np.abs(f + normalised.centre / normalised.unit)
    changes_fixed_pixel = normalised.fixed is not None and np.any(
        normalised.fixed & (np.abs(f - normalised.data) > tolerance)
    )
    return not (
        changes_fixed_pixel or (normalised.lower_bound is not None and np.any(f < normalised.lower_bound - tolerance))
    )


def compute_total_energy(f: Array, normalised: NormalisedData, prior: CompiledPrior) -> float:
    """Return U of the normalised state `f`. Under a blur, NaN at a missing pixel counts as its inpainted value."""
    intensity = np.where(np.isnan(f), normalised.data, f) if np.isnan(f).any() else f
    if any(prior.blur):
        intensity = filters.apply_blur(intensity.astype(np.float64), prior.blur)
    with np.errstate(over="ignore"):
        return float(normalised.compute_negative_log_likelihood(intensity).sum()) + compute_prior_energy(
            f, normalised, prior
        )
