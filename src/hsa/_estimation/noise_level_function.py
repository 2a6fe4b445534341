"""Select the simplest noise level function (variance by intensity) that fits, and build its model."""

import functools
from dataclasses import dataclass

import numpy as np

from hsa._base.checks import Array
from hsa._estimation.analysis import Analysis
from hsa._estimation.arithmetic import TINY, compute_weighted_mean
from hsa._estimation.excess_power import PatchNoiseEstimates
from hsa._estimation.log_variance_model import LogVarianceModel
from hsa._estimation.patch_statistics import PatchStatistics
from hsa.noise import Curve, Gaussian, Noise, Poisson, Speckle

MODEL_ERROR = 0.07  # in log-variance at one intensity; a smaller error does not justify a richer model
MAX_REDUCED_CHI_SQUARE = 3.0  # of an accepted model
READ_NOISE = 0.01  # in counts; above 0, so that data below the offset outside the sample is not refused
MAX_LOOKS = 100.0  # weaker speckle is as good as Gaussian
# Skewness over coefficient of variation: 2 for speckle, 1.2 for its root, 1 for photons, up to 1.5 for their pulses.
SPECKLE_SKEW = 1.7
MIN_SPECKLE_SKEW = 0.7  # applies where the dependence on intensity already excludes photon noise
MAX_SPECKLE_EXCESS_ERROR = 0.15  # in log-variance, over the error of a constant
MAX_SPECKLE_SKEW = 4.0  # point sources exceed it


@dataclass(frozen=True)
class VarianceTable:
    """The variance at a few intensities, in `statistics.unit`."""

    intensities: Array
    variances: Array
    weights: Array

    @functools.cached_property
    def precisions(self) -> Array:
        return self.weights / (1 + MODEL_ERROR**2 * self.weights)

    def compute_chi_square(self, predicted: Array | float) -> float:
        """Return the mean squared log error of `predicted`, relative to the sampling and model variance."""
        errors = np.log(self.variances / np.maximum(predicted, TINY))
        return float((errors**2 * self.precisions).sum()) / len(errors)

    def fit_scale(self, shape: Array | float = 1.0) -> float:
        """Return the factor that best fits `shape` to the variances."""
        return float(np.exp(compute_weighted_mean(np.log(self.variances / np.maximum(shape, TINY)), self.precisions)))

    def compute_log_error(self, shape: Array | float) -> float:
        """Return the root mean square log error of the best multiple of `shape`."""
        return float(np.sqrt(self.compute_chi_square(self.fit_scale(shape) * shape) / self.precisions.mean()))

    def fit_line(self, min_intensity: float) -> tuple[float, float]:
        """Fit `variance = gain * (intensity - zero)` with `zero <= min_intensity`, and return (gain, zero)."""
        x, y = self.intensities - min_intensity, self.variances
        weight = self.precisions / (y / y.max()) ** 2
        x_mean, y_mean = compute_weighted_mean(x, weight), compute_weighted_mean(y, weight)
        gain = compute_weighted_mean((x - x_mean) * y, weight) / (
            compute_weighted_mean((x - x_mean) ** 2, weight) + TINY
        )
        if gain * x_mean > y_mean:
            return float(
                compute_weighted_mean(x * y, weight) / (compute_weighted_mean(x * x, weight) + TINY)
            ), min_intensity
        return float(gain), float(min_intensity + x_mean - y_mean / max(gain, TINY))


def build_poisson_model(gain: Array | float, zero: Array | float) -> Poisson:
    return Poisson(gain, zero + READ_NOISE**2 * gain, READ_NOISE * gain)


def tabulate_variances(
    statistics: PatchStatistics,
    patch_noise: PatchNoiseEstimates,
    variance_model: LogVarianceModel,
    variance: float,
    overlap: float,
) -> tuple[VarianceTable, VarianceTable]:
    """Return the variances with a correction for clipping at both limits, and at the upper limit only."""
    bins, weight = variance_model.bins, variance_model.weight / overlap
    ratio = np.exp((patch_noise.log_variance - variance_model.fitted).clip(-2, 2))
    unclipped_variance = (
        variance
        * np.exp(variance_model.evaluate_curve(statistics.intensity))
        * ratio
        / compute_weighted_mean(ratio, weight)
    )
    dark = bins.intensity < compute_weighted_mean(bins.intensity, weight) + np.sqrt(unclipped_variance)
    clipped_variance = unclipped_variance * statistics.retained_variance**dark
    weights, means = bins.compute_means(weight, bins.intensity, unclipped_variance, clipped_variance)
    weights, (intensities, corrected, uncorrected) = weights[weights > TINY], means[:, weights > TINY]
    return VarianceTable(intensities, corrected + TINY, weights), VarianceTable(
        intensities, uncorrected + TINY, weights
    )


def _fit_speckle(statistics: PatchStatistics, analysis: Analysis, table: VarianceTable, minimum: float) -> float | None:
    """Return the number of looks, or None if the variances or the skewness are not those of speckle."""
    relative_variance = table.fit_scale(table.intensities**2)
    chi_square = table.compute_chi_square(relative_variance * table.intensities**2)
    if not (1 / MAX_LOOKS < relative_variance < 2 and chi_square < MAX_REDUCED_CHI_SQUARE):
        return None
    # Imprecise patches accept any function, and their skewness is that of the image. So a constant must not fit better.
    constant_error, speckle_error = (table.compute_log_error(shape) for shape in (1.0, table.intensities**2))
    if speckle_error > constant_error + MAX_SPECKLE_EXCESS_ERROR:
        return None
    gain, zero = table.fit_line(minimum)
    is_photon_noise_excluded = (
        table.compute_chi_square(gain * (table.intensities - zero)) > chi_square + MAX_REDUCED_CHI_SQUARE
    )
    # The skewness of n independent samples of speckle is too low by a factor of about 1 + 6 / n.
    sample_count = statistics.basis.sizes.sum() / analysis.correlation_area
    weight = analysis.variance_model.weight * (1 - statistics.clipped) ** 30
    skewness = compute_weighted_mean(statistics.skewness, weight) * (1 + 6 / max(sample_count, 12))
    min_skew = MIN_SPECKLE_SKEW if is_photon_noise_excluded else SPECKLE_SKEW
    return 1 / relative_variance if min_skew < skewness / np.sqrt(relative_variance) < MAX_SPECKLE_SKEW else None


def select_noise_level_function(
    statistics: PatchStatistics,
    analysis: Analysis,
    tables: tuple[VarianceTable, VarianceTable],
    variance: float,
    minimum: float,
    factor: Array | float,
) -> Noise:
    """Return the model. `variance` holds at a fitted log-variance of 0, and `factor` scales each image's std."""
    variance_model = analysis.variance_model
    (table, raw), unit, depends_on_intensity = tables, statistics.unit, variance_model.curve_shrinkage_factor > 0
    gain, zero = raw.fit_line(float(statistics.intensity[statistics.usable | statistics.blank].min() / unit))
    linear_chi_square, constant_chi_square = (
        raw.compute_chi_square(gain * (raw.intensities - zero)),
        table.compute_chi_square(table.fit_scale()),
    )
    if minimum >= 0 and (looks := _fit_speckle(statistics, analysis, raw, minimum / unit)):
        return Speckle(looks / factor**2)
    # A Poisson model would lift data that lies further below its zero than read noise can explain.
    if (
        gain > 0
        and minimum / unit > zero - 5 * gain
        and linear_chi_square
        < min(
            MAX_REDUCED_CHI_SQUARE,
            constant_chi_square - MAX_REDUCED_CHI_SQUARE * (1 - variance_model.curve_shrinkage_factor),
        )
    ):
        return build_poisson_model(gain * unit * factor**2, zero * unit)
    if not depends_on_intensity:
        return Gaussian(np.sqrt(variance) * unit * factor)
    intensities, first = np.unique(variance_model.curve_intensities, return_index=True)
    return Curve(intensities, np.sqrt(variance * np.exp(variance_model.curve_logs[first])) * unit, factor)
