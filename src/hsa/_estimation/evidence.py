"""Turn the evidence for a hypothesis about the data into the weight with which it acts.

No-data values, impulses, clipping, photon counts, mosaics and stripes are such hypotheses. Each is scored as a
log-likelihood ratio against its absence, and each has the same form: its weight is its posterior probability.
"""

import numpy as np

from hsa._base.checks import Array
from hsa._base.ramp import apply_ramp
from hsa._estimation.arithmetic import TINY

# Samples of one image share the error of the likelihood, so together they count as at most this many. Without a limit,
# the posterior of a large image would be a step function of the data.
MAX_EFFECTIVE_SAMPLES = 16
PROBABILITY_RANGE = (0.05, 0.95)  # outside it the weight is exactly 0 or 1, so most models have no partial weight


def weigh_evidence(log_ratios: Array | float, prior_log_odds: float = 0.0) -> float:
    """Return a weight in [0, 1] from the log-likelihood ratio of each sample, hypothesis over absence."""
    samples = np.asarray(log_ratios)
    tempering = MAX_EFFECTIVE_SAMPLES / (MAX_EFFECTIVE_SAMPLES + max(samples.size - 1, 0))
    log_odds = prior_log_odds + tempering * float(samples.sum())
    return round(float(apply_ramp((1 + np.tanh(log_odds / 2)) / 2, *PROBABILITY_RANGE)), 2)


def is_accepted(weight: float) -> bool:
    """Decide a hypothesis that cannot act in part, such as the class of a model."""
    return weight > 0.5


def compute_log_density(value: Array | float, median: float, log_std: Array | float) -> Array:
    """Return the log-normal log density of a positive statistic, up to a term that depends only on `value`."""
    return -((np.log(np.maximum(value, TINY) / median) / log_std) ** 2) / 2 - np.log(log_std)


def compare_medians(value: Array | float, present: float, absent: float, log_std: Array | float) -> Array:
    """Return the log-likelihood ratio of a log-normal statistic whose median is either `present` or `absent`."""
    return compute_log_density(value, present, log_std) - compute_log_density(value, absent, log_std)


def mix_log_ratios(log_ratios: Array, present_fraction: float, absent_fraction: float) -> Array:
    """Return bounded log ratios for a feature that a fraction of the samples has, with the hypothesis and without."""
    present, absent = (
        np.logaddexp(log_ratios + np.log(fraction), np.log1p(-fraction))
        for fraction in (present_fraction, absent_fraction)
    )
    return present - absent
