"""Find the pixels that are not ordinary measurements: missing, impulse, spike and censored ones."""

import functools
from typing import Any

import numpy as np

from hsa._base.checks import Array
from hsa._data.impulses import find_impulses
from hsa._data.observation import Observation
from hsa._data.spikes import find_spikes
from hsa._likelihood.base import DataTerm, round_to_dtype

GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples modulo 1 are evenly spread and aperiodic


def combine_masks(*masks: Array | None) -> Array | None:
    """Return the union of `masks`, or None if it is empty."""
    nonempty = [mask for mask in masks if mask is not None and mask.any()]
    return functools.reduce(np.logical_or, nonempty) if nonempty else None


def find_missing_pixels(canonical: Observation, term: DataTerm) -> tuple[Array | None, Array | None, Array | None]:
    """Return the mask of all pixels that the likelihood ignores, and those of the impulses and spikes among them."""
    g = canonical.g
    missing = combine_masks(
        np.isnan(g) if g.dtype.kind == "f" else None,
        None if canonical.mask is None else np.broadcast_to(canonical.mask, g.shape),
        canonical.find_nodata(),
    )
    impulses = combine_masks(find_impulses(g, canonical.noise.impulses, missing))
    missing = combine_masks(missing, impulses)
    spikes = combine_masks(find_spikes(g, missing, term.compute_noise_std)) if canonical.noise.spikes else None
    return combine_masks(missing, spikes), impulses, spikes


def _thin_mask(mask: Array, fraction: float) -> None:
    """Keep an evenly spread `fraction` of the True entries, in place."""
    if fraction < 1:
        mask[mask] = np.arange(1, np.count_nonzero(mask) + 1) * GOLDEN_RATIO % 1 < fraction


def censor_values(term: DataTerm, values: Array, missing: Array | None, dtype: np.dtype[Any]) -> Array | None:
    """Clip `values` in place to the model's limits, and return the censoring sign of each pixel, if any has one."""
    if term.noise.clip is None:
        return None
    low, high = term.noise.clip
    is_below = values <= max(low, float(round_to_dtype(low, dtype)))
    is_above = values >= min(high, float(round_to_dtype(high, dtype)))
    is_below &= term.is_censored_at(low)
    for is_bound, weight in zip((is_below, is_above), term.noise.clip_weights, strict=True):
        _thin_mask(is_bound, weight)
    sign = is_above.astype(np.int8) - is_below
    if missing is not None:
        sign[missing] = 0
    np.clip(values, low, high, out=values)
    return sign if sign.any() else None
