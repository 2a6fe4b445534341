"""Estimate how much of each patch's power is noise.

Noise is stationary between and within patches. From features that measure this, a perceptron regresses
log(total power / noise power), and its error, for the low and the high frequency band.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from hsa._base.checks import Array
from hsa._base.products import matmul_along_axis
from hsa._base.quantiles import compute_masked_median, compute_quantiles
from hsa._base.ramp import apply_ramp
from hsa._estimation._comparisons import compare_in_order, compare_with_neighbours
from hsa._estimation.arithmetic import TINY, compute_weighted_mean
from hsa._estimation.patch_statistics import PatchStatistics
from hsa._nn.perceptron import run_perceptron

QUANTILES = np.array([0.05, 0.25, 0.6])
MAX_FEATURE = 8.0
INTENSITY_NEIGHBOUR_COUNT = 6  # patches on either side, in order of intensity
# Errors caused by texture are correlated between patches, so they do not average out like sampling error.
TEXTURE_ERROR = 3.0
MAX_LOG_EXCESS = 7.0  # the training targets are clipped here, so a prediction near it is only a lower bound
SATURATION_WIDTH = 2.0
CLEAN_LOG_EXCESS = 4.5  # above it in both bands, a patch shows no noise
CLEAN_FRACTION_RANGE = (0.2, 0.4)  # of the usable patches
CLIPPING_ERROR = 0.6  # in log-variance, per unit of clipped fraction


@dataclass(frozen=True)
class PatchNoiseEstimates:
    """The noise log-variance of each patch, up to an additive constant."""

    log_variance: Array
    weight: Array  # its precision
    total_log_variance: Array  # including the signal
    spectral_slope: Array  # the noise's log power in the low band, minus that in the high band
    full_weight: float  # that of a patch of noise alone
    network_outputs: Array  # log excess power and its log error, for each band
    shifts: Array  # by band and channel: from log power to the log-variance of a pixel


def _compare_with_neighbours(x: Array, usable: Array, grid: tuple[int, ...]) -> Array:
    """Return the mean signed and absolute differences of `x` from the adjacent patches, along the first axis."""
    differences, usable = np.empty((2 * len(x), *x.shape[1:]), np.float32), usable.reshape(-1, *grid[1:])
    compare_with_neighbours(
        x.reshape(-1, *usable.shape), usable.view(np.uint8), differences.reshape(2, -1, *usable.shape)
    )
    return differences


def _compare_by_intensity(statistics: PatchStatistics, high: Array, typical_log_power: Array) -> Array:
    """Return each patch's relative intensity, and its log power relative to patches of similar intensity."""
    shape = math.prod(high.shape[:-1]), high.shape[-1]
    intensity, usable = statistics.intensity.reshape(shape) / statistics.unit, statistics.usable.reshape(shape)
    order, counts = np.where(usable, intensity, np.inf).argsort(kind="stable"), usable.sum(-1, np.intp)
    images = np.arange(len(order))
    above = np.maximum(intensity - intensity[images, order[:, 0], None], 0)
    noise_std = np.exp(typical_log_power.reshape(-1, 1) / 2) + TINY
    features = np.zeros((2, *shape), np.float32)
    features[0] = np.log((above + noise_std) / (above[images, order[images, counts // 2], None] + noise_std))
    compare_in_order(high.reshape(shape), order, counts, INTENSITY_NEIGHBOUR_COUNT, features[1])
    return features.reshape(2, *high.shape)


def extract_sample_size_features(statistics: PatchStatistics, overlap: float) -> Array:
    """Return three features of each image: patch size, patch count and the fraction of blank patches."""
    usable, blank = statistics.usable.sum(-1), statistics.blank.sum(-1)
    features = np.empty((3, *usable.shape))
    features[0] = math.log(statistics.basis.sizes.sum() / 225)
    features[1] = np.log(np.minimum(np.maximum(usable / overlap, 1), 400)) / 2 - 2
    features[2] = blank / (usable + blank + 1)
    return features


def extract_patch_features(statistics: PatchStatistics, grid: tuple[int, ...], overlap: float) -> Array:
    """Return the perceptron's inputs, which are all scale-invariant."""
    radial_bins, usable = statistics.radial_bins, statistics.usable
    low, high = matmul_along_axis(statistics.basis.low_high_bands, radial_bins[:-1])
    compared = np.array(
        [low, high, low - high, radial_bins[1] - radial_bins[3], radial_bins[3] - radial_bins[5], radial_bins[6]]
    )
    quantiles = compute_quantiles(compared, usable, QUANTILES)[..., None]
    ranks = (compared - quantiles).reshape(-1, *low.shape)
    sizes = extract_sample_size_features(statistics, overlap)[..., None].repeat(low.shape[-1], -1)
    near = _compare_with_neighbours(compared[:3], usable, grid)
    by_intensity = _compare_by_intensity(statistics, high, quantiles[1, 1])
    patch_features = np.concatenate([radial_bins - (low + high) / 2, statistics.texture_features])
    # Speckle and stars look alike in one patch, but less so on average.
    image_means = compute_weighted_mean(patch_features, usable, -1)[..., None].repeat(low.shape[-1], -1)
    features = np.concatenate([patch_features, image_means, ranks, near, by_intensity, sizes], dtype=np.float32)
    return features.clip(-MAX_FEATURE, MAX_FEATURE, out=features)


def _predict_excess_power(statistics: PatchStatistics, grid: tuple[int, ...], overlap: float) -> Array:
    """Return the perceptron's outputs. Its features compare a patch with the weakest ones, as the likeliest noise.

    In a partly clean image the weakest patches have no noise, so the others are also scored without them.
    """
    outputs = run_perceptron("noise_excess_power", extract_patch_features(statistics, grid, overlap))
    is_clean, log_power = statistics.usable & (outputs[:2].min(0) > CLEAN_LOG_EXCESS), statistics.radial_bins[-2]
    if not is_clean.any():
        return outputs
    is_clean &= log_power < compute_masked_median(log_power, statistics.usable & ~is_clean) - CLEAN_LOG_EXCESS
    weight = apply_ramp(is_clean.sum(-1) / np.maximum(statistics.usable.sum(-1), 1), *CLEAN_FRACTION_RANGE)
    if weight.any():
        others = replace(statistics, usable=statistics.usable & ~is_clean, blank=np.zeros_like(is_clean))
        rescored = run_perceptron("noise_excess_power", extract_patch_features(others, grid, overlap))
        outputs += weight[..., None] * others.usable * (rescored - outputs)
    return outputs


def estimate_patch_noise(
    statistics: PatchStatistics, grid: tuple[int, ...], overlap: float, shifts: Array | None = None
) -> PatchNoiseEstimates:
    """Estimate each patch's noise log-variance as the precision-weighted mean over both frequency bands."""
    network_outputs = _predict_excess_power(statistics, grid, overlap)
    excess, error = np.maximum(network_outputs[:2], 0), np.exp(network_outputs[2:].clip(-5, 3))
    sampling_variance = (2 / statistics.basis.band_sizes + 0.005).astype(np.float32).reshape(2, 1, 1, 1)
    model_variance = TEXTURE_ERROR**2 * (error**2 + (excess / 4) ** 2) + (CLIPPING_ERROR * statistics.clipped) ** 2
    weights = statistics.usable * (1 - 0.95 * statistics.clipped) ** 2 / (sampling_variance + model_variance)
    weights *= 1 - 0.99 * apply_ramp(excess, MAX_LOG_EXCESS - SATURATION_WIDTH, MAX_LOG_EXCESS - 0.5)
    totals = matmul_along_axis(statistics.basis.low_high_bands, statistics.radial_bins[:-1])
    noises = totals - excess
    spectral_slope = noises[0] - noises[1]
    if shifts is None:
        # Channels are compared on the same patches, where they share most of their signal and sampling error.
        robust_weights = (
            (weights.min(0).sum(0) / weights.shape[1]) ** 2
            * (1 - 0.9 * (statistics.clipped * statistics.usable).max(0)) ** 8
            * statistics.usable
        )
        variance = np.log(matmul_along_axis(statistics.basis.bin_weights, statistics.frequency_bins)[0] + TINY)
        shifts = compute_weighted_mean(variance - noises, robust_weights.astype(np.float64), (-2, -1))[..., None, None]
    noises, totals = noises + shifts, totals + shifts
    noise, total = compute_weighted_mean(noises, weights, 0), compute_weighted_mean(totals, 1 / sampling_variance, 0)
    return PatchNoiseEstimates(
        noise, weights.sum(0), total, spectral_slope, float((1 / sampling_variance).sum()), network_outputs, shifts
    )
