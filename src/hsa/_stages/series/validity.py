"""How far the assumptions of each estimate hold in a block. Every weight rises continuously over a range."""

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._base.ramp import apply_ramp
from hsa._data.normalised import NormalisedData
from hsa._stages.series.fusion import Candidate, Samples, compute_risk_terms
from hsa._stages.series.linearisation import linearise_data
from hsa._stages.series.low_rank import MAX_RANK, Components

# The low-rank model is not enough above these: its rank, from that of a still scene to that of unrelated frames, its
# rank over the limit, two z-scores of its residual, the noise's skewness, and the imputed fraction.
RANK_FRACTION_RANGE, SATURATION_RANGE = (0.19, 0.27), (0.7, 0.85)
FRAME_QUANTILE, FINE_Z_RANGE, COARSE_Z_RANGE = 0.9, (5.3, 6.0), (6.0, 7.0)
SKEW_RANGE, MISSING_FRACTION_RANGE = (0.5, 0.8), (0.03, 0.1)
GAUSSIAN_RANK_FRACTION_RANGE = (0.25, 0.5)  # above it, a component averages too few samples to make their noise normal
SHARED_NOISE_RANGE = (0.08, 0.2)  # the correlation of adjacent frames' noise
DISTANT_LAG, MAX_DIFFERENCE_RATIO = 4, 16.0
# Of the fraction of the frames' own squared error that the series removes.
SMALL_GAIN_RANGE, NEGLIGIBLE_GAIN_RANGE = (0.25, 0.35), (0.01, 0.03)


def weigh_frame_estimates(components: Components, candidate: Candidate, samples: Samples) -> float:
    """Return 0 if few components explain the data, as nothing is then gained by restoring every frame."""
    z = (samples.data - candidate.image) / np.sqrt(samples.variance * samples.correlation_area)
    largest = []  # by scale and frame
    for scale in range(1, 4):
        z = filters.smooth_box(z, 3 ** (scale - 1), padded=True)
        largest.append(np.abs(z).max((0, *filters.get_spatial_axes(z))) * 3 ** (scale * (z.ndim - 2) / 2))
    weight = samples.weight
    statistics = (
        ((components.gain.sum() - 1) / max(z.shape[1] - 1, 1), RANK_FRACTION_RANGE),
        (components.gain.sum() / MAX_RANK, SATURATION_RANGE),
        # A small moving object shows in many frames. The residual tests restore a spike that only one frame has.
        (np.quantile(largest[0], FRAME_QUANTILE), FINE_Z_RANGE),
        (np.max(largest[1:]), COARSE_Z_RANGE),
        (np.abs(samples.skew).mean(), SKEW_RANGE),
        (np.abs(weight - weight.mean(1, keepdims=True)).mean(), MISSING_FRACTION_RANGE),
    )
    return max(float(apply_ramp(value, *limits)) for value, limits in statistics)


def weigh_small_gain(candidate: Candidate, frames: Candidate, samples: Samples) -> tuple[float, float]:
    """Return the weights of fusing `candidate` with fully restored frames, and of replacing it by them.

    The first is 0 if it is so far ahead of the quickly restored `frames` that better ones would add nothing. The
    second is 1 if it is not ahead: a fusion would then only compare the calibrations of two networks.

    The gain is the risk estimate's, but at most the squared difference, which needs no calibrated covariance and is the
    gain of an optimal estimate. The residual of such an estimate has the noise's variance less that covariance. Any
    more is signal that `candidate` has lost, and counts against it in the first weight.
    """
    numerator, denominator = (float(x.mean()) for x in compute_risk_terms(candidate, frames, samples))
    excess_residual = (samples.data - candidate.image) ** 2 - (samples.variance - candidate.noise_covariance)
    error, lost_signal = (
        float((x * samples.weight / samples.variance).mean()) for x in (frames.error_variance, excess_residual)
    )
    gain, relative_lost_signal = (
        x / (error + 1e-9) for x in (denominator - 2 * max(numerator, 0), max(lost_signal, 0))
    )
    small_gain_weight = 1 - float(apply_ramp(gain - relative_lost_signal, *SMALL_GAIN_RANGE))
    return small_gain_weight, 1 - float(apply_ramp(gain, *NEGLIGIBLE_GAIN_RANGE))


def favour_frames(frames: Candidate, samples: Samples, preference: float) -> Candidate:
    """Lower the noise covariance of the frames' own restorations by `preference`, which favours them in a fusion.

    The other estimates assume Gaussian noise, and understate their covariance as far as that is wrong. Next to missing
    pixels, the calibrated error of a measured one is too large.
    """
    measured_fraction = filters.smooth_box(samples.weight, 1, 1)
    factor = measured_fraction / (preference * (1 + samples.skew**2 / 2))
    return frames._replace(noise_covariance=factor * frames.noise_covariance)


def weigh_shared_noise(normalised: NormalisedData) -> float:
    """Return 1 if adjacent frames share noise: they then differ by less than the noise, and than distant frames do."""
    data, frame_count = normalised.data, normalised.shape[1]
    smoothed = filters.smooth_box(data, 1)
    detail = data - smoothed
    samples = linearise_data(normalised, smoothed)

    def measure_differences(x: Array, lag: int) -> tuple[float, float]:
        """Return the mean squared difference over its expected value for independent noise, and the sample count."""
        weight = samples.weight[:, lag:] * samples.weight[:, :-lag]
        ratio = (x[:, lag:] - x[:, :-lag]) ** 2 / (samples.variance[:, lag:] + samples.variance[:, :-lag])
        count = float(weight.sum(dtype=np.float64)) + 1e-9
        return float((weight * np.minimum(ratio, MAX_DIFFERENCE_RATIO)).sum(dtype=np.float64)) / count, count

    adjacent_ratio, count = measure_differences(data, 1)
    adjacent, distant = (measure_differences(detail, lag)[0] for lag in (1, min(DISTANT_LAG, frame_count - 1)))
    correlation = 1 - max(adjacent_ratio, adjacent / (distant + 1e-9))
    standard_error = (2 * samples.correlation_area / count) ** 0.5
    return float(apply_ramp(correlation - 2 * standard_error, *SHARED_NOISE_RANGE))


def weigh_skewed_noise(components: Components, samples: Samples) -> float:
    """Return 1 if the noise is skewed and stays so in the components, as only a frame's own likelihood then fits."""
    rank_fraction = components.gain.sum() / samples.data.shape[1]
    skew_weight = apply_ramp(np.abs(samples.skew).mean(), *SKEW_RANGE)
    return float(skew_weight * apply_ramp(rank_fraction, *GAUSSIAN_RANK_FRACTION_RANGE))
