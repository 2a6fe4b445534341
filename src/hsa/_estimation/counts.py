"""Hypotheses about data of few values: it is low photon counts, or it is a binary picture, which is kept."""

import functools
import math

import numpy as np

from hsa._base.checks import Array
from hsa._estimation.arithmetic import TINY
from hsa._estimation.evidence import compare_medians, compute_log_density, weigh_evidence
from hsa._estimation.pixel_sample import STRAY_COUNT, PixelSample, select_evenly
from hsa._estimation.placement import weigh_independence

RATIO_LOG_STD = (0.05, 1.0)  # of an observed over an expected value: for counts, from texture; and for other data
# Typical fractions of the pixels at the minimum. Without many zeros the offset is unknown, and patches estimate it.
COUNT_ZERO_FRACTION, OTHER_ZERO_FRACTION, ZERO_FRACTION_LOG_STD = 0.3, 0.0003, 1.3
# Data of two values: typical fractions of ones among photons, and in pictures (of points, and of areas).
PHOTON_FRACTION, PICTURE_FRACTIONS, FRACTION_LOG_STD = 0.025, (0.0003, 0.45), 0.6
COUNT_UNIT_LOG_RATIO = 20.0  # for values of exactly 0 and 1, and for each pixel with two photons
LATTICE_TOLERANCE = 1e-3  # in counts
MAX_COUNT = 1000
MAX_Z = 5.0  # of one pixel, so that a hot pixel or an edge refutes nothing
MAX_EXACT_SUM = 64
DISPERSION_PIXELS_PER_AXIS = 2**14
CELLS_PER_AXIS = 4


def _score_agreement(ratio: Array, sampling_log_variance: Array) -> Array:
    """Return log ratios that `ratio` is 1 but for its sampling error."""
    exact, free = (
        compute_log_density(ratio, 1, np.sqrt(log_std**2 + sampling_log_variance)) for log_std in RATIO_LOG_STD
    )
    return exact - free


@functools.cache
def _tabulate_mean_absolute_z() -> Array:
    """Return the mean absolute z-score of `_score_dispersion` by the sum, from the binomial distribution."""
    means = [
        sum(math.comb(n, k) * 2 ** (n - k) * abs(n - 3 * k) for k in range(n + 1)) / 3**n / math.sqrt(2 * n)
        for n in range(1, MAX_EXACT_SUM)
    ]
    return np.array([1, *means, math.sqrt(2 / math.pi)])


def _score_dispersion(counts: list[Array]) -> float:
    """Return the log ratio that lines of `counts` scatter as Poisson counts do, in each octave of intensity.

    Given the sum of three adjacent counts of one rate, their second difference has a variance of twice that sum.
    Texture may match that variance, but is sparser, so the mean absolute value must match too.
    """
    counts = [x[select_evenly(len(x), DISPERSION_PIXELS_PER_AXIS // x.shape[1])] for x in counts]
    sums = np.concatenate([(x[:, :-2] + x[:, 1:-1] + x[:, 2:]).ravel() for x in counts])
    differences = np.concatenate([np.diff(x, 2).ravel() for x in counts])
    sums, differences = np.rint(sums[sums > 0.5]), differences[sums > 0.5]
    z, octaves = np.minimum(np.abs(differences) / np.sqrt(2 * sums), MAX_Z), np.frexp(sums)[1]
    relative_z = z / _tabulate_mean_absolute_z()[np.minimum(sums, MAX_EXACT_SUM).astype(np.intp)]
    sizes, squares, magnitudes = (np.bincount(octaves, weights) + 1 for weights in (None, z**2, relative_z))
    # A pixel is in three triples on each line, so they give a third of the information of independent squares.
    log_variance = 6 * len(counts) / sizes
    ratios = squares / sizes, (magnitudes / sizes) ** 2
    return float(np.minimum(*(_score_agreement(ratio, log_variance) for ratio in ratios)).sum())


def _score_rate_variation(counts: Array) -> float:
    """Return the log ratio that the rate of lines of `counts` differs between cells, with a penalty for each cell."""
    starts = [np.unique(np.arange(CELLS_PER_AXIS) * length // CELLS_PER_AXIS) for length in counts.shape]
    observed, sizes = (
        np.add.reduceat(np.add.reduceat(x, starts[0], 0, np.float64), starts[1], 1)
        for x in (counts > 0.5, ~np.isnan(counts))
    )
    expected = sizes * observed.sum() / (sizes.sum() + TINY)
    return float((observed * np.log((observed + TINY) / (expected + TINY))).sum() - observed.size)


def _weigh_single_photons(sample: PixelSample, counts: list[Array]) -> float:
    """Return the weight that data of two values is photons: sparse, independent, and either in counts or uneven."""
    photon_value, dtype = sample.extremes[1], sample.g.dtype
    if dtype.kind == "b" or (dtype.kind in "iu" and photon_value == np.iinfo(dtype).max):  # a mask, or black and white
        return 0.0
    independence_weight, fraction = weigh_independence(sample, photon_value, sample.locate_borders(photon_value))
    sparsity = min(compare_medians(fraction, PHOTON_FRACTION, other, FRACTION_LOG_STD) for other in PICTURE_FRACTIONS)
    unit_count = (sample.extremes == (0, 1)) + max(np.count_nonzero(x > 1.5) for x in counts)
    variation = float(np.mean([_score_rate_variation(x) for x in counts]))
    return independence_weight * weigh_evidence(sparsity) * weigh_evidence(variation, COUNT_UNIT_LOG_RATIO * unit_count)


def is_binary(sample: PixelSample) -> bool:
    """Return whether the data has at most two values, apart from a few stray pixels."""
    values, (minimum, maximum) = sample.values, sample.extremes
    return not np.any((values > minimum) & (values < maximum))


def weigh_counts(sample: PixelSample) -> tuple[float, float]:
    """Return the weight that the data is low counts above its minimum, and then the value of one photon."""
    values, (minimum, maximum) = sample.values, sample.extremes
    zero_count = np.count_nonzero(values == minimum)
    if not minimum < maximum or zero_count <= 2 * STRAY_COUNT:
        return 0.0, 0.0
    above = values[values > minimum]
    rank = min(STRAY_COUNT, above.size - 1)
    photon_value = float(np.partition(above, rank)[rank])
    gain = photon_value - minimum
    if not maximum - minimum < MAX_COUNT * gain:
        return 0.0, 0.0
    with np.errstate(over="ignore"):
        counts = [np.clip((lines.values - minimum) / gain, 0, MAX_COUNT) for lines in sample.lines]
    if sum(np.count_nonzero(np.abs(x - np.rint(x)) > LATTICE_TOLERANCE) for x in counts) > STRAY_COUNT:
        return 0.0, 0.0
    if photon_value == maximum:
        weight = _weigh_single_photons(sample, counts)
    else:
        prior = compare_medians(
            zero_count / values.size, COUNT_ZERO_FRACTION, OTHER_ZERO_FRACTION, ZERO_FRACTION_LOG_STD
        )
        weight = weigh_evidence(_score_dispersion(counts), min(float(prior), 0))
    return round(weight, 2), gain
