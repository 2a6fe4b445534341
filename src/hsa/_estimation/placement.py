"""The hypothesis that the pixels of one value are placed independently, as impulses and photons are."""

import numpy as np

from hsa._base.checks import Array
from hsa._estimation.evidence import weigh_evidence
from hsa._estimation.pixel_sample import PixelSample

PRIOR_LOG_ODDS = 5.5  # held-out pixels can refute independence, but not confirm it
SEARCH_WINDOW_SIZE = 33**2 - 1
RANK_BIN_EDGES = np.array([0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024])


def _estimate_entry_rate(sample: PixelSample, value: float) -> float:
    """Return the probability of `value` after another value along a line: its fraction, with areas left out."""
    entries, trials = 0.5, 1.0  # Jeffreys' prior
    for lines in sample.lines:
        is_equal, is_known = lines.values == value, ~np.isnan(lines.values)
        is_trial = (is_known & ~is_equal)[:, :-1] & is_known[:, 1:]
        entries += int(np.count_nonzero(is_trial & is_equal[:, 1:]))
        trials += int(np.count_nonzero(is_trial))
    return entries / trials


def weigh_independence(sample: PixelSample, value: float, centres: Array) -> tuple[float, float]:
    """Return the weight that the pixels of `value` are independent near `centres`, and their fraction if they are.

    The number of pixels that are nearer than the nearest one of `value` is then geometric. Lines, areas and lattices
    have some other distribution, which is fitted as a histogram and scored by leaving one out.
    """
    windows = sample.read_windows(centres, SEARCH_WINDOW_SIZE)
    is_before_match = ~np.logical_or.accumulate(windows == value, 1)
    ranks, is_unmatched = (is_before_match & ~np.isnan(windows)).sum(1), is_before_match[:, -1]
    matches = np.count_nonzero(~is_unmatched) + 0.5
    fraction = min(matches / (ranks.sum() + matches + 0.5), _estimate_entry_rate(sample, value))
    # The geometric distribution is memoryless, so a search that ended without a match is completed by a draw from it.
    remainders = np.random.default_rng(0).geometric(fraction, len(ranks)) - 1
    bins = np.digitize(ranks + is_unmatched * remainders, RANK_BIN_EDGES) - 1
    expected = np.maximum(-np.diff((1 - fraction) ** RANK_BIN_EDGES, append=0), 1e-9)[bins]
    held_out = (np.bincount(bins)[bins] - 1 + expected) / len(bins)
    return weigh_evidence(np.log(expected / held_out), PRIOR_LOG_ODDS), fraction
