"""Estimate the log-variance model and the spectrum of the noise from a batch of patch statistics."""

from dataclasses import dataclass, replace

import numpy as np

from hsa._base.checks import Array
from hsa._base.ramp import apply_ramp
from hsa._estimation.arithmetic import compute_weighted_mean, round_significant
from hsa._estimation.compression import estimate_quantisation_power
from hsa._estimation.excess_power import PatchNoiseEstimates, estimate_patch_noise
from hsa._estimation.log_variance_model import LogVarianceModel, fit_log_variance_model
from hsa._estimation.patch_statistics import PatchStatistics, compute_patch_statistics
from hsa._estimation.patches import MIN_IMAGE_HEIGHT, PatchReader
from hsa._estimation.pooled_spectrum import pool_spectra
from hsa._estimation.spectrum import estimate_noise_spectrum
from hsa._estimation.spectrum_control_points import compute_mean_power, convert_to_control_points

MIN_SPECTRUM_RANGE = 0.1  # a spectrum with a smaller range is reported as white
ROUNDING_NOISE_STD = 0.3  # in grey levels: the standard deviation of rounding to integers


@dataclass(frozen=True)
class Analysis:
    patch_noise: PatchNoiseEstimates
    variance_model: LogVarianceModel
    variance: float  # of a pixel at a fitted log-variance of 0, in `statistics.unit` squared
    spectrum: Array | None  # in the format of `Noise.spectrum`
    is_compressed: bool
    correlation_area: float  # pixels of a slice that are equivalent to one independent pixel


def _analyse_slices(
    reader: PatchReader, statistics: PatchStatistics
) -> tuple[PatchNoiseEstimates, LogVarianceModel, Array]:
    layout = reader.layout
    patch_noise = estimate_patch_noise(statistics, layout.grid, layout.overlap)
    variance_model = fit_log_variance_model(statistics, patch_noise, layout)
    frequency_bins = estimate_noise_spectrum(
        pool_spectra(statistics, patch_noise, variance_model, layout.overlap), statistics
    )
    return patch_noise, variance_model, convert_to_control_points(frequency_bins, statistics.basis)


def _estimate_cross_slice_spectrum(reader: PatchReader) -> Array:
    """Return the spectrum along a volume's third axis, which is assumed to be separable from that of its slices."""
    if reader.layout.lengths[0] < MIN_IMAGE_HEIGHT or reader.layout.patch[1] == 1:
        return np.ones(1)
    across = replace(reader, across=True)
    statistics = compute_patch_statistics(across.read(0), across.precision)
    power = _analyse_slices(across, statistics)[2].mean((0, 2)) if statistics.usable.any() else np.zeros(1)
    return power / compute_mean_power(power[None]) if np.ptp(power) else np.ones(1)


def analyse_patches(reader: PatchReader, statistics: PatchStatistics) -> Analysis | None:
    """Return None if there is no noise. `statistics` describes the first batch of `reader`."""
    if not statistics.usable.any():
        return None
    patch_noise, variance_model, control_points = _analyse_slices(reader, statistics)
    if not control_points.any():
        return None
    quantisation_power = estimate_quantisation_power(reader.get_first_image(reader.g))
    if quantisation_power.any():
        noise_std = np.exp(compute_weighted_mean(variance_model.fitted, variance_model.weight) / 2) * statistics.unit
        # An image without other noise counts as clean, so quantisation is ramped in.
        weight = apply_ramp(noise_std * np.sqrt(control_points.mean()), 0, ROUNDING_NOISE_STD)
        control_points = control_points + weight * quantisation_power / noise_std**2
    variance = compute_mean_power(control_points)  # The cross-slice spectrum has a mean power of 1.
    correlation_area = float(control_points[:, 0, 0].mean()) / variance
    control_points = control_points[:, None] * _estimate_cross_slice_spectrum(reader)[:, None, None]
    relative_power = round_significant(control_points / variance)
    spectrum = reader.to_user_axes(relative_power) if np.ptp(relative_power) > MIN_SPECTRUM_RANGE else None
    return Analysis(patch_noise, variance_model, variance, spectrum, bool(quantisation_power.any()), correlation_area)
