"""Pool the spectra of the patches with the least excess power, and describe how far they may be trusted."""

from dataclasses import dataclass

import numpy as np

from hsa._base.checks import Array
from hsa._base.filters import compute_dct_basis
from hsa._base.products import matmul_along_axis
from hsa._base.quantiles import compute_quantiles
from hsa._base.ramp import apply_ramp
from hsa._estimation.arithmetic import TINY, compute_weighted_mean
from hsa._estimation.channel_regression import MAX_CORRELATED_CHANNELS
from hsa._estimation.excess_power import MAX_FEATURE, PatchNoiseEstimates, extract_sample_size_features
from hsa._estimation.log_variance_model import LogVarianceModel, compute_noise_presence
from hsa._estimation.patch_statistics import BINS_PER_AXIS, RADIAL_BIN, PatchStatistics, compute_log_radial_power

QUANTILES = np.array([0.05, 0.25, 0.6, 0.9])
TOP_PATCH_FRACTION = 0.03  # these patches get equal weights, so that no few dominate
BIN_POWER_FLOOR = 1e-6  # in a patch that is normalised by its noise std
CHROMINANCE_LOG_POWER_RANGE = (-9.0, -6.0)  # relative to the luminance

_ROW_BIN, _COLUMN_BIN = np.indices((BINS_PER_AXIS, BINS_PER_AXIS)).reshape(2, -1)
_TRANSPOSED_BIN = _COLUMN_BIN * BINS_PER_AXIS + _ROW_BIN
_CORNER_BINS = np.flatnonzero(_ROW_BIN + _COLUMN_BIN >= 2 * BINS_PER_AXIS - 3)  # they hold the least signal
_ADJACENT_RADIAL_BIN = np.array([1, 2, 3, 4, 5, 6, 5, 0])  # the last entry is for the gradient
_POSITION_FEATURES = np.array(
    [
        *(np.arange(BINS_PER_AXIS)[:, None] == RADIAL_BIN),
        np.minimum(_ROW_BIN, _COLUMN_BIN) == 0,
        abs(_ROW_BIN - _COLUMN_BIN) / 3,
    ]
)


@dataclass(frozen=True)
class PooledSpectrum:
    """Log power relative to the fitted noise variance. The last axis holds the DCT components of the channels."""

    frequency_bins: Array
    radial_bins: Array
    high_band: Array
    adjustments: Array  # (adjustments, bins, components): what a perceptron may add to `high_band`, each in part
    count: float  # of independent patches
    excess: Array  # by band: the patches' mean log excess power
    excess_error: Array
    shared_features: Array  # perceptron inputs that all bins share
    bin_features: Array  # inputs of each bin


def decorrelate_channels(
    statistics: PatchStatistics, variance_model: LogVarianceModel, has_noise: Array | slice = slice(None)
) -> tuple[Array, Array]:
    """Return the bins and coefficients of the DCT components of the channels, each normalised by its noise std.

    Many channels have independent noise, and are returned as they are.
    """
    scale = np.exp(-variance_model.fitted.clip(-60, 60) / 2).astype(np.float32) * statistics.usable
    if not 1 < len(scale) <= MAX_CORRELATED_CHANNELS:
        coefficients = (statistics.coefficients[:2, :2] * scale).clip(-1e10, 1e10)
        return np.minimum(statistics.frequency_bins * scale**2, 1e20), coefficients
    basis = np.zeros((len(scale[has_noise]), len(scale)), np.float32)
    basis[:, has_noise] = compute_dct_basis(len(basis))
    mixed = matmul_along_axis(basis, statistics.coefficients * (scale / np.sqrt(statistics.retained_variance)), 2)
    gain = (statistics.gain * statistics.retained_variance)[:, has_noise].mean(1, keepdims=True)
    return statistics.basis.pool_bins(np.clip(mixed, -1e10, 1e10, out=mixed) ** 2) * gain, mixed


def _compute_log_bias(degrees_of_freedom: Array) -> Array:
    """Return log(E[x]) - E[log(x)] for a chi-square variable x."""
    return 1 / degrees_of_freedom + 0.27 / degrees_of_freedom**2


def _weigh_patches(usable: Array, patch_noise: PatchNoiseEstimates, variance_model: LogVarianceModel) -> Array:
    """Return (channels, patches): weights that are near 1 for noise alone, and fall with the excess power."""
    above = (patch_noise.total_log_variance - variance_model.fitted - 0.5).clip(0, 30)
    weights = ((variance_model.weight / patch_noise.full_weight) ** 2 * np.exp(-above)).reshape(len(above), -1)
    return np.minimum(weights, np.sort(weights)[:, -1 - int(TOP_PATCH_FRACTION * usable.sum()), None] + TINY)


def _extract_image_features(
    statistics: PatchStatistics,
    patch_noise: PatchNoiseEstimates,
    variance_model: LogVarianceModel,
    weights: Array,
    overlap: float,
) -> list[float]:
    """Return the features that all components share: moments of the patches' features, and the image's contrast."""
    features = np.concatenate([statistics.texture_features, patch_noise.network_outputs]).reshape(-1, weights.size)
    typical = compute_weighted_mean(features, weights.ravel(), -1)
    noise_std = np.exp(compute_weighted_mean(variance_model.fitted, variance_model.weight) / 2)
    intensities = statistics.intensity[statistics.usable] / statistics.unit / noise_std
    contrast, selected = (
        intensities.std(),
        compute_weighted_mean(intensities, weights.ravel()[statistics.usable.ravel()]),
    )
    return [
        *typical.tolist(),
        *(
            3 * np.sqrt(compute_weighted_mean((features - typical[:, None]) ** 2, np.sqrt(weights.ravel()), -1))
        ).tolist(),
        *compute_weighted_mean(features, statistics.usable.ravel(), -1).tolist(),
        *compute_weighted_mean(extract_sample_size_features(statistics, overlap), statistics.usable.sum(-1), (-2, -1)),
        np.log1p(min(contrast, 300)) - 2,
        # A magnitude or a count has its weakest noise in the darkest patches.
        (selected - intensities.mean()) / (contrast + 1),
        np.log1p(np.clip(selected - intensities.min(), 0, 300)) - 2,
        np.log(weights.sum() / statistics.usable.sum() + 1e-6) / 2,
        variance_model.curve_shrinkage_factor,
        variance_model.spatial_term.std(),
    ]


def _compare_components(radial_logs: Array) -> tuple[float, Array]:
    """Return the weight that the image has colour, and the weighted log power of the other components over each one's.

    Luminance is compared with chrominance, and the reverse. Channels that are copies of each other are a grey image.
    """
    if radial_logs.shape[1] == 1:
        return 0.0, np.zeros_like(radial_logs)
    contrast = radial_logs[:, :1] - radial_logs
    contrast[:, 0] = -contrast[:, 1:].mean(1)
    colour = float(apply_ramp(contrast[1:-1, 0].mean(), *CHROMINANCE_LOG_POWER_RANGE))
    return colour, colour * contrast


def pool_spectra(
    statistics: PatchStatistics, patch_noise: PatchNoiseEstimates, variance_model: LogVarianceModel, overlap: float
) -> PooledSpectrum:
    has_noise = compute_noise_presence(variance_model.weight.sum((1, 2))) > 0  # a blank or clean channel is left out
    power, coefficients = decorrelate_channels(statistics, variance_model, has_noise)
    basis, component_count, usable = statistics.basis, power.shape[1], statistics.usable.any(0).ravel()
    weights = _weigh_patches(usable, patch_noise, variance_model)
    if component_count > MAX_CORRELATED_CHANNELS:  # their patches are pooled like those of frames
        component_count, usable, weights = 1, statistics.usable.ravel(), weights.reshape(1, -1)
    power = power.reshape(BINS_PER_AXIS**2, component_count, -1) + BIN_POWER_FLOOR
    logs = np.log(power)
    radial_logs = compute_log_radial_power(power, coefficients[:2, :2].reshape(-1, 2, *power.shape[1:]), basis)
    # The wide selection holds more signal than the narrow one, but has less sampling error and selection bias.
    totals = weights.sum(0) / len(weights)
    narrow, wide = ((x / (x.sum() + TINY)).astype(np.float32) for x in (totals, np.sqrt(totals)))
    count = float(1 / (overlap * (narrow**2).sum() + TINY))

    def average_patches(x: Array, fractions: Array = narrow) -> Array:
        return np.einsum("...j,j->...", x, fractions)

    radial_sizes = np.bincount(RADIAL_BIN, basis.sizes)
    bin_bias = _compute_log_bias(radial_sizes[RADIAL_BIN] if len(coefficients) == 1 else basis.sizes)[:, None]
    mean_logs, centre, mean_power = average_patches(logs), average_patches(radial_logs), average_patches(power) + TINY
    bins, radial = mean_logs + bin_bias, centre[:-1] + _compute_log_bias(radial_sizes)[:, None]
    high_band = matmul_along_axis(basis.low_high_bands[1:], radial)[0]
    widening = average_patches(logs, wide) - mean_logs
    outputs = patch_noise.network_outputs.reshape(4, -1)
    excess, excess_error = compute_weighted_mean(
        np.array([np.maximum(outputs[:2], 0), np.exp(np.minimum(outputs[2:], 3))]), weights.ravel(), -1
    )
    adjustments = np.empty((6, *bins.shape))
    adjustments[:4] = radial[RADIAL_BIN] - high_band, bins - radial[RADIAL_BIN], widening, np.log(mean_power) - bins
    adjustments[4], adjustments[5] = bins[_CORNER_BINS].sum(0) / len(_CORNER_BINS) - high_band, -excess[1]
    colour, colour_contrast = _compare_components(centre)
    # Noise at all frequencies rises and falls together, and a fixed pattern does not vary at all.
    # Texture, unlike sampling error, also raises adjacent bins together, and follows the gradient and the intensity.
    deviations = radial_logs - centre[..., None]
    wide_deviations = deviations - average_patches(deviations, wide)[..., None]
    intensity = (statistics.intensity / statistics.unit).reshape(-1, len(wide)).sum(0)
    intensity -= average_patches(intensity, wide)
    intensity = np.tanh(intensity / (2 * average_patches(np.abs(intensity), wide) + TINY)).astype(np.float32)
    others = np.empty((3, *deviations.shape), np.float32)
    others[0], others[1], others[2] = wide_deviations[_ADJACENT_RADIAL_BIN], wide_deviations[-1], intensity
    covariances = average_patches(wide_deviations * others, wide)
    radial_features = np.array(
        [
            colour_contrast,
            2 * np.sqrt(average_patches(deviations**2)),
            np.tanh(average_patches(deviations * deviations[-2], wide) / (average_patches(deviations**2, wide) + 1e-4)),
            *np.arcsinh(5 * covariances) / 2,
            *(compute_quantiles(radial_logs, usable, QUANTILES) - centre),
        ]
    )
    bin_log_variance = average_patches((logs - mean_logs[..., None]) ** 2) / (2 * bin_bias)
    image_features = _extract_image_features(statistics, patch_noise, variance_model, weights, overlap)
    shared_features = np.concatenate([
        centre - high_band,
        3 * matmul_along_axis(basis.radial_bins, widening),
        2 * (np.log(matmul_along_axis(basis.radial_bins, mean_power)) - radial),
        *radial_features,
        [high_band, adjustments[4, 0], np.arange(component_count) > 0],
        np.array([*image_features, colour, np.log(min(count, 400)) / 2 - 1])[:, None].repeat(component_count, 1),
    ])  # fmt: skip
    bin_features = np.concatenate([
        adjustments,
        [bins - bins[_TRANSPOSED_BIN], np.log(bin_log_variance + 0.01)],
        radial_features[:, RADIAL_BIN],
        _POSITION_FEATURES[..., None].repeat(component_count, 2),
    ])  # fmt: skip
    features = (x.clip(-MAX_FEATURE, MAX_FEATURE) for x in (shared_features, bin_features))
    return PooledSpectrum(bins, radial, high_band, adjustments, count, excess, excess_error, *features)
