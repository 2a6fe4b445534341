"""The hypothesis that whole rows or columns have offsets: independent ones, alternating ones and a fine sinusoid."""

from typing import Any

import numpy as np

from hsa._base.checks import Array
from hsa._data.stripes import MIN_INTERFERENCE_FREQUENCY, fit_interference, split_alternation
from hsa._data.units import compute_upper_median
from hsa._estimation.evidence import compare_medians, weigh_evidence
from hsa._estimation.patches import PatchReader

MIN_IMAGE_SIDE = 48  # pixels along either axis; in fewer, stripes cannot be told from the image
MAX_LINE_COUNT = 1024
PIXELS_PER_LINE = 64  # that are read of each line
MEDIAN_SQUARE = 0.4549  # of a standard normal deviate
MAX_SIGMAS = 1e6  # of a difference, so that sums of squares are finite
SAMPLING_ERROR_FACTOR = 3.0  # a median over n lines has a relative standard error of this over sqrt(n)
NULL_DEGREES_OF_FREEDOM = 8  # texture gives the z-score of an image without stripes the tails of Student's t
STRIPE_PRIOR_LOG_ODDS = -7.5
# The variance of the offsets over that of all else. Stripes overlie a scene, but the lines of a kymograph, a spectrum
# or a bar code are the scene.
STRIPE_VARIANCE_RATIO, SCENE_VARIANCE_RATIO, VARIANCE_RATIO_LOG_STD = 0.03, 6.0, 1.2
ALTERNATION_DISCOUNT = 0.1  # on its variance in that ratio: read-out circuits alternate far more often than scenes
INTERFERENCE_PENALTY = 10.0  # the same factor for a sinusoid, which may be a grating
MIN_FUNDAMENTAL_FREQUENCY = 0.1  # in cycles per line; a periodic scene has its strongest harmonic there or above
PEAK_HALF_WIDTH = 3  # in frequencies, under a Hann window
WINSORISED_FRACTION = 0.005


def _compute_winsorised_variance(values: Array) -> float:
    ordered = np.sort(values[np.isfinite(values)])
    rank = int(WINSORISED_FRACTION * len(ordered))
    winsorised = ordered.clip(ordered[rank], ordered[-1 - rank]) - ordered[len(ordered) // 2]
    return float(winsorised.clip(-MAX_SIGMAS, MAX_SIGMAS).var())


def _score_z(z: float) -> float:
    """Return the log ratio of a z-score under a broad alternative, against Student's t."""
    return (NULL_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(z**2 / NULL_DEGREES_OF_FREEDOM)


def _estimate_alternation(halves: Array) -> tuple[float, float, Array]:
    """Return the amplitude that alternates in both `halves` of the lines, its z-score, and `halves` without it."""
    amplitudes, remainder = split_alternation(halves, np.ones(halves.shape, bool))
    amplitude = max(amplitudes.min(), -amplitudes.max(), 0) / 4  # a second difference multiplies it by 4
    error = SAMPLING_ERROR_FACTOR * compute_upper_median(np.abs(remainder / 4).ravel()) / np.sqrt(halves.shape[-1])
    return float(amplitude), float(amplitude / (error + 1e-12)), remainder


def _estimate_interference(halves: Array) -> tuple[float, Array]:
    """Return the weighted standard deviation of a fine sinusoid in both `halves`, and `halves` without that sinusoid.

    Its score is its amplitude over the largest at any other frequency, where a periodic scene has further harmonics.
    """
    steps, length = halves.cumsum(-1), halves.shape[-1]
    frequencies, amplitudes = np.fft.rfftfreq(length), np.abs(np.fft.rfft(steps.mean(0) * np.hanning(length)))
    peak = np.argmax(amplitudes * (frequencies >= MIN_INTERFERENCE_FREQUENCY))
    is_other = (frequencies >= MIN_FUNDAMENTAL_FREQUENCY) & (
        np.abs(np.arange(len(amplitudes)) - peak) > PEAK_HALF_WIDTH
    )
    weight = weigh_evidence(_score_z(amplitudes[peak] / (amplitudes[is_other].max() + 1e-12)), STRIPE_PRIOR_LOG_ODDS)
    if not weight:
        return 0.0, halves
    offsets = weight * fit_interference(
        np.c_[np.zeros(2), steps] - steps.mean(-1, keepdims=True), np.ones((2, length + 1), bool)
    )
    left, right = offsets
    common_std = max((left + right).std() - (left - right).std(), 0) / 2
    return float(common_std), halves - np.diff(offsets, 2)


def _estimate_independent_offsets(halves: Array) -> tuple[float, float]:
    """Return the standard deviation of the offsets that both `halves` of the lines have in common, and its z-score.

    Edges are common to both in few lines, and gratings at few frequencies. So a median over the lines and one over the
    frequencies must both show the offsets.
    """
    left, right = halves
    profiles, length = np.array([left + right, left - right]) / 2, len(left)
    window = np.hanning(length)
    gain = (2 * np.sin(np.pi * np.fft.rfftfreq(length))) ** 4 * (window**2).sum() * np.log(2)
    power = (np.abs(np.fft.rfft(profiles * window)) ** 2)[..., length // 8 :] / gain[length // 8 :]
    by_band = [compute_upper_median(band) for band in np.array_split(power, 2, -1)]
    common, sampling_variance = np.stack([compute_upper_median(profiles**2) / (6 * MEDIAN_SQUARE), *by_band], 1)
    excess = common - sampling_variance
    variance = max(min(excess[0], 1.3 * excess[1:].min()), 0)
    return float(np.sqrt(variance)), variance / (sampling_variance.mean() + 1e-12) * length**0.5 / SAMPLING_ERROR_FACTOR


def _estimate_offset_std(values: Array) -> float:
    """Return the weighted standard deviation of the offsets of the rows of `values`, which are in noise sigmas."""
    with np.errstate(over="ignore", invalid="ignore"):
        differences = np.diff(values, 2, 0).clip(-MAX_SIGMAS, MAX_SIGMAS)
    known = ~np.isnan(differences)
    sums, counts = (
        np.add.reduceat(x, [0, values.shape[1] // 2], 1, np.float64) for x in (np.where(known, differences, 0), known)
    )
    interference_std, halves = _estimate_interference((sums / np.maximum(counts, 1)).T)
    amplitude, alternation_z, halves = _estimate_alternation(halves)
    offset_std, offset_z = _estimate_independent_offsets(halves)
    amplitude *= weigh_evidence(_score_z(alternation_z), STRIPE_PRIOR_LOG_ODDS)
    offset_std *= weigh_evidence(_score_z(offset_z), STRIPE_PRIOR_LOG_ODDS)
    variance = offset_std**2 + amplitude**2 + interference_std**2
    if not variance:
        return 0.0
    other_variance = max(_compute_winsorised_variance(values) - variance, 1) + 1
    ratio = (
        offset_std**2 + ALTERNATION_DISCOUNT * amplitude**2 + INTERFERENCE_PENALTY * interference_std**2
    ) / other_variance
    weight = weigh_evidence(compare_medians(ratio, STRIPE_VARIANCE_RATIO, SCENE_VARIANCE_RATIO, VARIANCE_RATIO_LOG_STD))
    return weight * float(np.sqrt(variance))


def _read_lines(reader: PatchReader, image: Array, mask: Array | None, sigma: Array) -> Array:
    """Return a sample of the rows of (channels, rows, columns), in units of each channel's `sigma`."""
    rows, columns = image.shape[1:]
    first = max(rows - MAX_LINE_COUNT, 0) // 2
    step = columns // PIXELS_PER_LINE | 1  # odd, so that a checkerboard cancels
    index = (slice(None), slice(first, first + MAX_LINE_COUNT), slice(None, None, step))
    values = reader.mask_sentinels(image[index].astype(np.float64, "C"))
    if mask is not None:
        values[mask[index]] = np.nan
    with np.errstate(over="ignore"):
        return values / np.where(sigma > 0, sigma, np.inf)[:, None, None]


def estimate_stripes(reader: PatchReader, sigma: Array) -> dict[str, Any]:
    """Return the stripe keywords of the first frame, whose channels have the noise standard deviations `sigma`."""
    if len(reader.axes.spatial) != 2 or min(reader.layout.lengths[1:]) < MIN_IMAGE_SIDE:
        return {}
    keywords = {}
    for axis, permutation in zip(reader.layout.order[1:], ((0, 1, 2), (0, 2, 1)), strict=True):
        image = reader.get_first_image(reader.g).transpose(permutation)
        mask = None if reader.mask is None else reader.get_first_image(reader.mask).transpose(permutation)
        offset_stds = sigma * [_estimate_offset_std(x) for x in _read_lines(reader, image, mask, sigma)]
        name = "row_offsets" if axis == reader.axes.spatial[0] else "column_offsets"
        keywords[name] = reader.to_model_parameter(offset_stds[:, None])
    return keywords
