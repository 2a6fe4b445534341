"""Hypotheses that an extreme value is no measurement: it marks pixels without data, or it is an impulse.

A clipped measurement is extreme too, but the values around it reach the limit. A sentinel is detached from them.
"""

from dataclasses import dataclass

import numpy as np

from hsa._base.checks import Array
from hsa._estimation.evidence import compare_medians, is_accepted, mix_log_ratios, weigh_evidence
from hsa._estimation.pixel_sample import PixelSample
from hsa._estimation.placement import weigh_independence
from hsa._estimation.tails import Tails, read_tails
from hsa.noise import Noise

SENTINEL_KEYWORDS = ("nodata", "nodata_weight", "impulses", "impulse_weight")  # of `Noise`, and fields of `Sentinels`
TONE_CURVE_EXPONENT = 2.2  # a gamma curve after the clip thins out the values next to the limit
# The fraction of extreme pixels that are detached. Impulses may share their value with clipped regions.
NODATA_DETACHED_FRACTION, IMPULSE_DETACHED_FRACTION, MEASURED_DETACHED_FRACTION = 0.9, 0.7, 0.03
SENTINEL_PRIOR_LOG_ODDS = -5.0
FARTHEST_WINDOW_COUNT = 48
# Typical fractions of the pixels. Only their density, and pepper beside them, tells salt from saturated point sources.
SALT_FRACTION, POINT_SOURCE_FRACTION, FRACTION_LOG_STD = 0.05, 0.0005, 0.95
PEPPER_DENSITY_FACTOR = 10.0  # with pepper, salt of a tenth of the density is as probable


@dataclass(frozen=True)
class Sentinels:
    values: tuple[float, ...] = ()  # to exclude from the noise estimate, besides `nodata`
    nodata: float | None = None
    nodata_weight: float = 1.0
    impulses: tuple[float, ...] = ()
    impulse_weight: float = 1.0


@dataclass(frozen=True)
class _Candidate:
    value: float
    nodata_weight: float = 0.0
    scatter_weight: float = 0.0  # that its pixels are detached and placed independently
    fraction: float = 0.0  # of the pixels, if they are scattered


def get_certain_nodata(noise: Noise) -> float:
    """Return the value that is never restored as a measurement under `noise`, or NaN if there is none."""
    return np.nan if noise.nodata is None or noise.nodata_weight < 1 else noise.nodata


def _compute_gap_log_density(tails: Tails, exponent: float) -> Array:
    """Return the log density of the gap between the extreme and the nearest ordinary value, relative to their median.

    The measurements are taken to have an exponential tail in `distance ** exponent`, which the extreme cuts off. The
    gap of a sentinel is taken as uniform, so its log density is 0.
    """
    rank, clipped = tails.interior_counts // 2, tails.extreme_counts + 1
    gap = np.clip(tails.distances[:, 0] / tails.get_distances(rank), 1e-6, 1 - 1e-6)
    rate = np.log1p(rank / clipped)
    growth = np.exp(rate * gap**exponent)
    density = clipped / rank * growth * rate * exponent * gap ** (exponent - 1)
    return np.log((rank - 1) * density) + (rank - 2) * np.log1p(-clipped / rank * (growth - 1))


def _weigh_detachment(gap_log_densities: Array, detached_fraction: float) -> float:
    log_ratios = mix_log_ratios(-gap_log_densities, detached_fraction, MEASURED_DETACHED_FRACTION)
    return weigh_evidence(log_ratios, SENTINEL_PRIOR_LOG_ODDS)


def _score_candidate(sample: PixelSample, end: int) -> _Candidate:
    value = sample.extremes[end]
    if np.count_nonzero(sample.values == value) <= len(sample.lines):  # one pixel, as in any continuous data
        return _Candidate(value)
    tails = read_tails(sample, end)
    as_stored, after_tone_curve = (_compute_gap_log_density(tails, exponent) for exponent in (1, TONE_CURVE_EXPONENT))
    nodata_weight = _weigh_detachment(np.maximum(as_stored, after_tone_curve), NODATA_DETACHED_FRACTION)
    # Impulses occur everywhere, but show only far from clipped regions. A tone curve leaves no gap at white, and pepper
    # counts only beside salt.
    farthest = np.argsort(-tails.get_distances(tails.interior_counts // 2), kind="stable")[:FARTHEST_WINDOW_COUNT]
    detachment_weight = _weigh_detachment(as_stored[farthest], IMPULSE_DETACHED_FRACTION)
    if not detachment_weight:
        return _Candidate(value, nodata_weight)
    independence_weight, fraction = weigh_independence(sample, value, tails.centres[:, as_stored < 0])
    return _Candidate(value, nodata_weight, detachment_weight * independence_weight, fraction)


def find_sentinels(sample: PixelSample) -> Sentinels:
    """Score both extremes of `sample`. Scattered dark pixels without salt are dropouts, which keep their value."""
    minimum, maximum = sample.extremes
    if not minimum < maximum:
        return Sentinels()
    pepper, salt = (_score_candidate(sample, end) for end in (0, 1))
    density = salt.fraction * PEPPER_DENSITY_FACTOR**pepper.scatter_weight
    weight = salt.scatter_weight * weigh_evidence(
        compare_medians(density, SALT_FRACTION, POINT_SOURCE_FRACTION, FRACTION_LOG_STD)
    )
    impulses = () if weight == 0 else (minimum, maximum) if is_accepted(pepper.scatter_weight) else (maximum,)
    candidates = [candidate for candidate in (pepper, salt) if candidate.value not in impulses]
    nodata = max(candidates, key=lambda candidate: candidate.nodata_weight, default=_Candidate(minimum))
    detached = [other.value for other in candidates if other is not nodata and is_accepted(other.nodata_weight)]
    return Sentinels(
        (*detached, *impulses),
        nodata.value if nodata.nodata_weight else None,
        nodata.nodata_weight or 1.0,
        impulses,
        round(weight, 2) if impulses else 1.0,
    )
