"""Estimate the noise spectrum from the pooled spectrum of the patches with the least excess power.

Even those hold some signal, mainly at low frequencies. One perceptron summarises the image, and from that summary
another predicts the noise power in each frequency bin, and the error of that prediction. The summary's first entry is
the log odds that the image has no noise, like a drawing.
"""

import numpy as np

from hsa._base.checks import Array
from hsa._base.products import matmul_along_axis
from hsa._base.ramp import apply_ramp
from hsa._estimation.arithmetic import TINY, compute_weighted_mean
from hsa._estimation.evidence import weigh_evidence
from hsa._estimation.excess_power import MAX_FEATURE, TEXTURE_ERROR
from hsa._estimation.patch_statistics import BINS_PER_AXIS, LOW_HIGH_BANDS, RADIAL_BIN, Basis, PatchStatistics
from hsa._estimation.pooled_spectrum import PooledSpectrum
from hsa._nn.perceptron import run_perceptron

# Root mean squares of a log spectrum, between which it goes from white to what was measured.
SPECTRUM_SHRINKAGE_RANGE = (0.08, 0.15)
BIN_SAMPLING_STD = 0.75  # its addition to that range, times the root of the patch count
CHANNEL_SHRINKAGE_RANGE = (0.06, 0.14)
NOISE_FREE_PRIOR_LOG_ODDS = -1.0  # relative to the training examples
LEAKAGE_RANGE = (4e-4, 8e-4)  # of the noise's fraction of the power; a strong sinusoid leaks as much
DIP_ERROR_FACTOR = 2.0
MIN_PATCH_COUNT = 15  # in that addition
EXCESS_ERROR_FRACTION = 0.5  # of the log excess power, which is added to the error of the patches' estimates
MIN_RELATIVE_POWER = 1e-4  # relative to the mean

_RADIAL_WEIGHTS = 1 / (BINS_PER_AXIS * np.bincount(RADIAL_BIN)[RADIAL_BIN])  # radial bins have equal weights
_BAND_INDICES = np.isin(RADIAL_BIN, LOW_HIGH_BANDS[1]).astype(np.intp)


def predict_noise_power(pooled: PooledSpectrum) -> tuple[Array, Array, float]:
    """Return the noise's log power and its expected absolute error, and the log odds that there is no noise at all.

    The first two are (bins, components).
    """
    summary = run_perceptron("noise_spectrum_summary", pooled.shared_features)
    inputs = np.concatenate([summary[:, None].repeat(BINS_PER_AXIS**2, 1), pooled.bin_features])
    outputs = run_perceptron("noise_spectrum_bins", inputs).astype(np.float64)
    gates, correction, log_error = outputs[:-2], outputs[-2], outputs[-1]
    adjustment = ((np.tanh(gates) + 1) / 2 * pooled.adjustments).sum(0)
    return pooled.high_band + adjustment + correction, np.exp(np.minimum(log_error, MAX_FEATURE)), float(summary[0, 0])


def _combine_with_patch_estimates(logs: Array, errors: Array, pooled: PooledSpectrum, basis: Basis) -> Array:
    """Shift each band of `logs` to the precision-weighted mean of itself and of the patches' estimates of it.

    Where the patches hold no signal, the latter is a plain measurement, and more precise than any prediction.
    """
    radial_logs = np.log(matmul_along_axis(basis.radial_bins, np.exp(logs)))
    predicted, measured, error = (
        matmul_along_axis(basis.low_high_bands, x)
        for x in (radial_logs, pooled.radial_bins, matmul_along_axis(basis.radial_bins, errors))
    )
    patch_error = (TEXTURE_ERROR * pooled.excess_error + EXCESS_ERROR_FRACTION * pooled.excess.sum())[:, None]
    shifts = (measured - pooled.excess[:, None] - predicted) * error**2 / (error**2 + patch_error**2 + TINY)
    return logs + shifts[_BAND_INDICES]


def _shrink_to_white(logs: Array, weights: Array, white: Array, shrinkage_range: tuple[float, float]) -> Array:
    """Shrink `logs` towards `white` where their standard deviation along the first axis is small."""
    weights = weights.reshape(-1, *[1] * (logs.ndim - 1))
    log_std = np.sqrt((weights * (logs - (weights * logs).sum(0)) ** 2).sum(0))
    return white + apply_ramp(log_std, *shrinkage_range) * (logs - white)


def estimate_noise_spectrum(pooled: PooledSpectrum, statistics: PatchStatistics) -> Array:
    """Return the noise power relative to the fitted variance, as (components, bins, bins); 0 without noise."""
    basis = statistics.basis
    logs, errors, noise_free_log_odds = predict_noise_power(pooled)
    logs = _combine_with_patch_estimates(logs, errors, pooled, basis)
    noise_fraction = np.sum(basis.sizes[:, None] * np.exp(logs)) / np.sum(
        basis.sizes[:, None] * np.exp(pooled.frequency_bins)
    )
    noisy = 1 - weigh_evidence(noise_free_log_odds, NOISE_FREE_PRIOR_LOG_ODDS)
    noisy *= float(apply_ramp(noise_fraction, *LEAKAGE_RANGE))
    logs = np.maximum(logs, np.log(MIN_RELATIVE_POWER * np.exp(logs).mean()))
    if len(statistics.coefficients) == 1:
        logs = matmul_along_axis(basis.radial_bins, logs)[RADIAL_BIN]
    white = compute_weighted_mean(logs, basis.sizes[:, None], 0)
    # Few kinds of noise lack low frequencies, so a dip there is shrunk by its predicted error.
    logs = logs + (RADIAL_BIN < 2)[:, None] * (white - logs).clip(0, DIP_ERROR_FACTOR * errors)
    sampling_std = BIN_SAMPLING_STD / np.sqrt(max(pooled.count, MIN_PATCH_COUNT))
    logs = _shrink_to_white(
        logs,
        _RADIAL_WEIGHTS,
        white,
        (SPECTRUM_SHRINKAGE_RANGE[0] + sampling_std, SPECTRUM_SHRINKAGE_RANGE[1] + sampling_std),
    )
    if (count := len(white)) > 1:
        logs += _shrink_to_white(white, np.full(count, 1 / count), white.mean(), CHANNEL_SHRINKAGE_RANGE) - white
    power = noisy * np.exp(logs).T.reshape(-1, BINS_PER_AXIS, BINS_PER_AXIS)
    return power if len(power) == len(statistics.intensity) else power.mean(0, keepdims=True)
