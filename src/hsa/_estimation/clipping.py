"""The hypothesis that the limits of an integer type clipped the noise as it is stored.

A pixel at a limit is then a bound, and the estimate moves beyond the mean of the data. That is wrong where a tone curve
or a logarithm stretched the values next to the limit: the truth then lies on the other side of that mean.
"""

from dataclasses import replace

import numpy as np

from hsa._base.checks import Array
from hsa._estimation.evidence import compare_medians, mix_log_ratios, weigh_evidence
from hsa._estimation.pixel_sample import PixelSample
from hsa._estimation.sentinels import get_certain_nodata
from hsa._estimation.tails import Tails, read_tails
from hsa._likelihood import make_data_term
from hsa.noise import Noise

# The slope of the normal quantile plot next to the limit, over that far from it. It is 1 for Gaussian noise.
STRETCHED_SLOPE_RATIO = 1.6
SLOPE_RATIO_LOG_VARIANCE = (0.04, 6.0)  # from texture, and from sampling times the number of pixels
STRETCHED_FRACTIONS = (0.8, 0.1)  # of the windows, with a tone curve and without; edges distort some
STRETCH_PRIOR_LOG_ODDS = -3.0
FAR_QUANTILE = 0.9  # of the ordinary pixels


def _approximate_probit(probability: Array) -> Array:
    """Return the standard normal quantile by Tukey's lambda distribution, to 1% between 0.005 and 0.995."""
    return 4.91 * (probability**0.14 - (1 - probability) ** 0.14)


def _score_stretch(tails: Tails) -> Array:
    """Return each window's log ratio that its values are stretched next to the limit."""
    counts = tails.ordinary_counts
    middle, far = counts // 2, (FAR_QUANTILE * counts).astype(np.intp)
    limit_z, middle_z, far_z = (
        _approximate_probit((tails.extreme_counts + rank) / (tails.extreme_counts + counts + 1))
        for rank in (0.5, middle, far)
    )
    middle_distance, far_distance = tails.get_distances(middle), tails.get_distances(far)
    ratio = middle_distance / (far_distance - middle_distance) * (far_z - middle_z) / (middle_z - limit_z)
    log_std = np.sqrt(SLOPE_RATIO_LOG_VARIANCE[0] + SLOPE_RATIO_LOG_VARIANCE[1] / counts)
    return mix_log_ratios(compare_medians(ratio, STRETCHED_SLOPE_RATIO, 1, log_std), *STRETCHED_FRACTIONS)


def add_clipping(noise: Noise, sample: PixelSample) -> Noise:
    """Return `noise` with the weight of each limit of an integer type, and with the upper limit of saturated counts."""
    if sample.g.dtype.kind not in "iu":
        return noise
    limits = np.iinfo(sample.g.dtype)
    reached = [
        limit == extreme and limit != get_certain_nodata(noise) and limit not in noise.impulses
        for limit, extreme in zip((float(limits.min), float(limits.max)), sample.extremes, strict=True)
    ]
    if not make_data_term(noise).clips_integers:  # zero counts are measurements
        reached[0] = False
        noise = replace(noise, clip=(None, limits.max)) if reached[1] else noise
    weights = [
        round(1 - weigh_evidence(_score_stretch(read_tails(sample, end)), STRETCH_PRIOR_LOG_ODDS), 2)
        if is_reached
        else 1.0
        for end, is_reached in enumerate(reached)
    ]
    return replace(noise, clip_weights=tuple(weights))
