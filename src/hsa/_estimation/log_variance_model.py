"""Fit the noise log-variance as a sum: a term for each image, a curve over intensity and a spatial term.

A term that sampling error or texture could explain is shrunk, to exactly 0 if it is small.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from hsa._base.checks import Array
from hsa._base.products import matmul_along_axis
from hsa._base.ramp import apply_ramp
from hsa._estimation.arithmetic import TINY, compute_median, compute_weighted_mean
from hsa._estimation.channel_regression import MAX_CORRELATED_CHANNELS
from hsa._estimation.excess_power import PatchNoiseEstimates
from hsa._estimation.patch_statistics import MIN_BLOCK_POWER_FEATURE, PatchStatistics
from hsa._estimation.patches import Layout

INTENSITY_CONTROL_POINTS = 8
MAX_CURVE_STEP = 0.5  # in log-variance between adjacent control points, times the root of their patches' precision
TEXTURE_SLOPE_RANGE = (0.6, 1.1)  # of the difference in `PatchNoiseEstimates.spectral_slope` between two intensities
MAX_TEXTURE_RISE = 0.8  # in log-variance, between such intensities
MAX_SPATIAL_CONTROL_POINTS = 7  # along each axis
MIN_PATCHES_PER_CONTROL_POINT = 2.4  # along each axis
# Root mean squares of a term over which its shrinkage factor rises from 0 to 1. Texture mimics a spatial term easily.
CURVE_SHRINKAGE_RANGE = (0.08, 0.16)
SPATIAL_SHRINKAGE_RANGE = (0.16, 0.32)
IMAGE_SHRINKAGE_RANGE = (0.07, 0.14)
PRESENCE_RANGE = (0.002, 0.01)  # an image's weight over that of a typical noisy one, from clean to noisy
SAMPLING_VARIANCE_FACTOR = 4.0  # a term's mean square must exceed its sampling variance by this factor
LOG_DEFICIT_RANGE = (1.2, 2.2)  # a patch this far below the fitted log-variance lowers the spatial term
MAX_LOG_DEFICIT = 4.0
MAX_LOG_DEVIATION = 8.0  # of a patch from the typical log-variance of its image

_BIN_INDICES = np.arange(INTENSITY_CONTROL_POINTS)
_IS_DARKER = _BIN_INDICES[:, None] < _BIN_INDICES


class IntensityBins:
    """A linear spline basis over intensity, with control points halfway between equal counts and equal widths."""

    def __init__(self, intensity: Array, weight: Array) -> None:
        self.intensity = intensity
        order = intensity.argsort(None)
        ordered, below = intensity.ravel()[order], np.sqrt(weight.ravel()[order]).cumsum()
        low, high = np.interp(np.array([0.002, 0.998]) * below[-1], below, ordered)
        rank = np.interp(intensity.ravel(), ordered, below / below[-1])
        coordinates = (
            (rank + apply_ramp(intensity.ravel(), low, np.nextafter(high, np.inf) + TINY))
            / 2
            * (INTENSITY_CONTROL_POINTS - 1)
        )
        self._spline_basis = np.maximum(1 - np.abs(coordinates - _BIN_INDICES[:, None]), 0)

    def compute_means(self, weight: Array, *quantities: Array) -> tuple[Array, Array]:
        """Return the total `weight` of each bin, and (quantities, bins): the weighted means."""
        terms = np.array([weight, *(x * weight for x in quantities)]).reshape(1 + len(quantities), -1)
        sums = np.einsum("ij,kj->ki", self._spline_basis, terms)
        return sums[0], sums[1:] / np.where(sums[0] > 0, sums[0], 1)

    def estimate_texture(self, x: Array, spectral_slope: Array, weight: Array, prior_weight: float) -> Array:
        """Return the part of each patch's log-variance `x` that is an even texture, such as a lawn under a sky.

        Noise keeps its spectrum as it falls with the intensity, so much coarser power in darker regions is no noise.
        """
        totals, (logs, slopes) = self.compute_means(weight, x, spectral_slope)
        coarseness = _IS_DARKER * apply_ramp(slopes[:, None] - slopes, *TEXTURE_SLOPE_RANGE)
        excess = coarseness * np.maximum(logs[:, None] - logs - MAX_TEXTURE_RISE, 0) * totals / (totals + prior_weight)
        return np.einsum("i,ij->j", excess.max(1), self._spline_basis).reshape(x.shape)

    def fit_curve(self, x: Array, weight: Array, prior_weight: float) -> tuple[Array, Array]:
        """Return intensities and the means of `x` there. A bin below `prior_weight` tends to its neighbours."""
        totals, all_means = self.compute_means(weight, self.intensity, x, weight)
        filled = _BIN_INDICES[totals > 0]
        intensities, means, precisions = all_means[:, filled]
        distance = np.abs(filled[:, None] - filled)
        reliability = (totals / (totals + prior_weight))[filled]
        others = compute_weighted_mean(means, reliability * 0.1**distance, 1)
        logs = others + reliability * (means - others)
        # A texture at one intensity misleads all its patches alike, so only precise patches can show a steep rise.
        max_steps = MAX_CURVE_STEP * np.sqrt(np.minimum(precisions[1:], precisions[:-1])) * distance.diagonal(1)
        cumulative_steps = np.concatenate([[0], max_steps]).cumsum()
        max_rises = np.abs(cumulative_steps[:, None] - cumulative_steps)
        return np.maximum.accumulate(intensities), (logs + max_rises).min(1)


@functools.lru_cache(8)
def _build_linear_spline_basis(layout: Layout) -> list[Array]:
    """Return each control point's weight in each patch, by axis. The outer control points lie on the outer pixels."""
    if layout.pooled_frame_count > 1:
        return [np.ones((count, 1)) for count in layout.grid]
    matrices = []
    for length, side, starts in zip(layout.lengths, layout.patch, layout.starts, strict=True):
        control_points = int(np.clip(len(starts) / MIN_PATCHES_PER_CONTROL_POINT + 0.5, 1, MAX_SPATIAL_CONTROL_POINTS))
        coordinates = (np.array(starts) + (side - 1) / 2) / max(length - 1, 1) * (control_points - 1)
        matrices.append(np.maximum(1 - np.abs(coordinates[:, None] - np.arange(control_points)), 0))
    return matrices


def _apply_separable(matrices: list[Array], x: Array) -> Array:
    for axis, matrix in enumerate(matrices):
        x = matmul_along_axis(matrix, x, axis) if matrix.size > 1 else x
    return x


def evaluate_spatial_term(spatial_term: Array, layout: Layout) -> Array:
    return _apply_separable(_build_linear_spline_basis(layout), spatial_term).ravel()


def _fit_spatial_term(x: Array, weight: Array, layout: Layout, prior_weight: float) -> Array:
    """Fit by local means, with one residual iteration that undoes most of their blur."""
    gather = [spline_basis.T for spline_basis in _build_linear_spline_basis(layout)]
    total, weight = ((y.sum((0, 1))).reshape(layout.grid) for y in (x * weight, weight))
    near = _apply_separable(gather, weight) + prior_weight
    spatial_term = _apply_separable(gather, total) / near
    return (
        spatial_term
        + (
            _apply_separable(
                gather, total - weight * _apply_separable(_build_linear_spline_basis(layout), spatial_term)
            )
            - prior_weight * spatial_term
        )
        / near
    )


@dataclass(frozen=True)
class LogVarianceModel:
    fitted: Array  # the sum of all three, at each patch
    weight: Array  # of each patch, reduced by its residual
    curve_intensities: Array  # in the user's units
    curve_logs: Array
    spatial_term: Array  # at control points over (slices, rows, columns)
    curve_shrinkage_factor: float  # from 0 to 1
    bins: IntensityBins

    def evaluate_curve(self, intensity: Array) -> Array:
        return np.interp(intensity, self.curve_intensities, self.curve_logs)


def compute_robust_weights(weight: Array, residual: Array) -> Array:
    return weight / (1 + residual**2 / (0.2 + 6 / (weight + TINY)))


def compute_noise_presence(totals: Array) -> Array:
    """Return a weight in [0, 1] that each image has noise, from (channels, ...): the total weight of its patches."""
    if len(totals) > MAX_CORRELATED_CHANNELS:  # their patches hold regression residuals, which are noise unless blank
        return 1.0 * (totals > 0)
    return apply_ramp(totals / (compute_weighted_mean(totals, totals) + TINY), *PRESENCE_RANGE)


def compute_robust_means(x: Array, weight: Array) -> tuple[Array, Array]:
    """Return the robust mean of `x` in each image, and its weight."""
    robust_weights = weight
    for _ in range(2):
        robust_weights = compute_robust_weights(weight, x - compute_weighted_mean(x, robust_weights, -1)[..., None])
    return compute_weighted_mean(x, robust_weights, -1)[..., None], robust_weights.sum(-1, keepdims=True)


def shrink_image_terms(image_terms: Array, totals: Array, overlap: float, max_error: float = 0.1) -> Array:
    """Shrink the terms of images that agree within sampling error to their common value."""
    if image_terms.size == 1:
        return image_terms
    error = np.sqrt(overlap / (totals + TINY))
    common: Array | float = compute_median(image_terms[totals > 0]) if totals.any() else 0
    for _ in range(2):
        shrinkage_factor = apply_ramp(
            np.abs(image_terms - common) - SAMPLING_VARIANCE_FACTOR * np.minimum(error, max_error),
            *IMAGE_SHRINKAGE_RANGE,
        ) * (totals > 0)
        common = common + compute_weighted_mean(image_terms - common, totals * (1 - shrinkage_factor))
    if np.count_nonzero(shrinkage_factor) > image_terms.size / 2:
        shrinkage_factor = np.maximum(
            shrinkage_factor, apply_ramp(np.count_nonzero(shrinkage_factor) / image_terms.size, 0.5, 0.7)
        ) * (totals > 0)
    return common + shrinkage_factor * (image_terms - common)


def fit_log_variance_model(
    statistics: PatchStatistics, patch_noise: PatchNoiseEstimates, layout: Layout
) -> LogVarianceModel:
    """Fit the model by backfitting. `statistics` must have a usable patch."""
    y, weight, overlap = (
        patch_noise.log_variance.astype(np.float64),
        patch_noise.weight.astype(np.float64),
        layout.overlap,
    )
    # The perceptron's outputs saturate, so it underestimates large deviations.
    typical_log_variance = compute_weighted_mean(y, weight**2, -1)[..., None]
    y = typical_log_variance + (y - typical_log_variance).clip(-MAX_LOG_DEVIATION, MAX_LOG_DEVIATION)
    weight = weight * (
        1 - 0.999 * apply_ramp(np.abs(y - typical_log_variance), MAX_LOG_DEVIATION - 2, MAX_LOG_DEVIATION)
    )
    prior_weight = patch_noise.full_weight * overlap / 3
    bins = IntensityBins(statistics.intensity / statistics.unit, weight)
    texture = bins.estimate_texture(y - typical_log_variance, patch_noise.spectral_slope, weight, prior_weight)
    y, weight = y - texture, weight / (1 + weight * texture**2)
    control_points = [spline_basis.shape[1] for spline_basis in _build_linear_spline_basis(layout)]

    def compute_shrinkage(trend: Array, weight: Array, terms: int, shrinkage_range: tuple[float, float]) -> float:
        square = compute_weighted_mean((trend - compute_weighted_mean(trend, weight)) ** 2, weight)
        excess = max(square - SAMPLING_VARIANCE_FACTOR * terms * overlap / weight.sum(), 0)
        return float(apply_ramp(math.sqrt(excess), *shrinkage_range))

    def fit_curve_term(x: Array, weight: Array) -> tuple[Array, float, Array, Array]:
        if not compute_shrinkage(x, weight, INTENSITY_CONTROL_POINTS // 2, CURVE_SHRINKAGE_RANGE):
            return np.zeros(x.shape), 0.0, np.zeros(1), np.zeros(1)  # The curve would vary even less than `x` does.
        intensities, logs = bins.fit_curve(x - compute_weighted_mean(x, weight), weight, prior_weight)
        curve = np.interp(bins.intensity, intensities, logs)
        curve_shrinkage_factor = compute_shrinkage(curve, weight, INTENSITY_CONTROL_POINTS // 2, CURVE_SHRINKAGE_RANGE)
        return (
            curve_shrinkage_factor * curve,
            curve_shrinkage_factor,
            intensities * statistics.unit,
            curve_shrinkage_factor * logs,
        )

    def fit_spatial_term(x: Array, weight: Array) -> tuple[Array, Array]:
        if max(control_points) == 1:
            return np.zeros(control_points), np.zeros(1)
        spatial_term = _fit_spatial_term(x - compute_weighted_mean(x, weight), weight, layout, prior_weight)
        spatial_values = evaluate_spatial_term(spatial_term, layout)
        shrinkage_factor = compute_shrinkage(
            np.broadcast_to(spatial_values, x.shape), weight, spatial_term.size // 2, SPATIAL_SHRINKAGE_RANGE
        )
        return shrinkage_factor * spatial_term, shrinkage_factor * spatial_values

    def compute_mean_deviation(x: Array) -> float:
        return float(compute_weighted_mean(np.abs(x - compute_weighted_mean(x, weight)), weight))

    # Intensity and position are confounded. The term that explains more alone is fitted first.
    images = compute_weighted_mean(y, weight, -1)[..., None]
    (curve, curve_shrinkage_factor, *_), (spatial_term, spatial_values) = (
        fit_curve_term(y - images, weight),
        fit_spatial_term(y - images, weight),
    )
    if curve_shrinkage_factor and spatial_term.any():
        curve = curve * apply_ramp(
            compute_mean_deviation(y - images - spatial_values) / (compute_mean_deviation(y - images - curve) + TINY),
            0.7,
            0.9,
        )
        spatial_term, spatial_values = fit_spatial_term(y - images - curve, weight)
    robust_weights = weight
    for _ in range(2 if curve_shrinkage_factor or spatial_term.any() else 1):
        images = compute_weighted_mean(y - curve - spatial_values, robust_weights, -1)[..., None]
        robust_weights = compute_robust_weights(weight, y - images - curve - spatial_values)
        curve, curve_shrinkage_factor, intensities, logs = fit_curve_term(y - images - spatial_values, robust_weights)
        if max(control_points) == 1:
            continue
        below = patch_noise.total_log_variance - images - curve
        deficit_weight = (
            apply_ramp(-below, *LOG_DEFICIT_RANGE)
            * statistics.usable
            * (1 - statistics.clipped)
            * compute_median(robust_weights[robust_weights >= robust_weights.mean()])
        )
        lowered = (robust_weights * (y - images - curve) + deficit_weight * np.maximum(below, -MAX_LOG_DEFICIT)) / (
            robust_weights + deficit_weight + TINY
        )
        spatial_term, spatial_values = fit_spatial_term(lowered, robust_weights + deficit_weight)
    images = shrink_image_terms(*compute_robust_means(y - curve - spatial_values, weight), overlap)
    fitted = images + curve + spatial_values
    return LogVarianceModel(
        fitted,
        compute_robust_weights(weight, y - fitted),
        intensities,
        logs,
        spatial_term,
        curve_shrinkage_factor,
        bins,
    )


def is_patchy(statistics: PatchStatistics, patch_noise: PatchNoiseEstimates, variance_model: LogVarianceModel) -> bool:
    """Return whether the noise variance may be piecewise, in which case the restoration locates its borders."""
    deficit_weight = statistics.usable & (
        patch_noise.total_log_variance + statistics.texture_features[MIN_BLOCK_POWER_FEATURE]
        < variance_model.fitted - MAX_LOG_DEFICIT
    )
    among_noise = (
        (statistics.blank | deficit_weight) & statistics.usable.any(-1, keepdims=True) & (statistics.clipped < 0.1)
    )
    return bool(among_noise.any() or np.ptp(variance_model.spatial_term) > LOG_DEFICIT_RANGE[1])
