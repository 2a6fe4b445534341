"""Estimate the noise of an image from the image alone."""

import math
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hsa._base.checks import Array
from hsa._data.axes import Axes, make_broadcast_index
from hsa._estimation.analysis import analyse_patches
from hsa._estimation.arithmetic import compute_median, round_significant
from hsa._estimation.clipping import add_clipping
from hsa._estimation.counts import is_binary, weigh_counts
from hsa._estimation.evidence import is_accepted
from hsa._estimation.excess_power import PatchNoiseEstimates, estimate_patch_noise
from hsa._estimation.log_variance_model import (
    LogVarianceModel,
    compute_noise_presence,
    compute_robust_means,
    evaluate_spatial_term,
    is_patchy,
    shrink_image_terms,
)
from hsa._estimation.merge import NoiseEstimate, merge_estimates
from hsa._estimation.mosaic import weigh_mosaic
from hsa._estimation.noise_level_function import build_poisson_model, select_noise_level_function, tabulate_variances
from hsa._estimation.patch_statistics import PatchStatistics, compute_patch_statistics
from hsa._estimation.patches import PatchReader, is_readable
from hsa._estimation.pixel_sample import PixelSample
from hsa._estimation.sentinels import SENTINEL_KEYWORDS, find_sentinels
from hsa._estimation.series import remove_shared_detail
from hsa._estimation.spikes import has_spikes
from hsa._estimation.stripes import estimate_stripes
from hsa.noise import Gaussian, Noise

MAX_SEPARATE_AXIS_LENGTH = 4  # a short axis is likely to hold stains or bands, with unrelated noise
MAX_SEPARATE_FRAMES = 16
NO_NOISE = Gaussian(0.0)


def estimate_noise_model(g: Array, mask: Array | None, axes: Axes) -> Noise:
    """Return the simplest noise model that `g` supports. Pixels that are NaN, or True in `mask`, are ignored."""
    if not is_readable(g, axes):
        return NO_NOISE
    group_shape = [1] * g.ndim
    for axis in axes.batch:
        is_short = g.shape[axis] <= MAX_SEPARATE_AXIS_LENGTH and axis != axes.series
        if is_short and math.prod(group_shape) * g.shape[axis] <= MAX_SEPARATE_FRAMES:
            group_shape[axis] = g.shape[axis]
    whole = PixelSample(g, mask, axes)
    samples = [whole]
    if math.prod(group_shape) > 1:
        indices = [make_broadcast_index(group_index, group_shape) for group_index in np.ndindex(*group_shape)]
        samples = [PixelSample(g[index], None if mask is None else mask[index], axes) for index in indices]
    estimates = [_estimate_frames(sample) for sample in samples]
    noise = merge_estimates(estimates, tuple(group_shape))
    if noise == NO_NOISE:
        return noise
    noise = add_clipping(noise, whole)
    return replace(noise, spikes=True) if has_spikes(whole, noise) else noise


def _estimate_frames(sample: PixelSample, may_be_mosaic: bool = True) -> NoiseEstimate:
    """Score the hypotheses about the values of `sample`, and estimate the noise of those that are measurements."""
    weight, gain = weigh_counts(sample)
    if not weight:
        return _estimate_without_counts(sample, may_be_mosaic)
    counts = NoiseEstimate(build_poisson_model(gain, sample.extremes[0]), sample.extremes, sample.extremes)
    if weight == 1:
        return counts
    intensity = np.full((1,) * sample.g.ndim, sample.values.mean())
    return _blend_estimates(counts, _estimate_without_counts(sample, may_be_mosaic), weight, intensity)


def _blend_estimates(present: NoiseEstimate, absent: NoiseEstimate, weight: float, intensity: Array) -> NoiseEstimate:
    """Return the more probable estimate, scaled to the weighted mean of both stds at `intensity`."""
    present_std, absent_std = (np.mean(estimate.noise.std(intensity)) for estimate in (present, absent))
    is_present = (is_accepted(weight) and present_std) or not absent_std
    estimate, std = (present, present_std) if is_present else (absent, absent_std)
    if not std:
        return estimate
    variation = np.ones_like(intensity) if estimate.noise.variation is None else estimate.noise.variation
    variation = round_significant(variation * (weight * present_std + (1 - weight) * absent_std) / std)
    return replace(estimate, noise=replace(estimate.noise, variation=variation))


def _estimate_without_counts(sample: PixelSample, may_be_mosaic: bool) -> NoiseEstimate:
    extremes = sample.extremes
    if is_binary(sample):
        return NoiseEstimate(NO_NOISE, extremes)
    sentinels = find_sentinels(sample)

    def estimate_without(*values: float) -> NoiseEstimate:
        reader = PatchReader(sample.g, sample.mask, sample.axes, (*sentinels.values, *values))
        return _estimate_measurements(reader, may_be_mosaic)

    estimate = estimate_without() if sentinels.nodata is None else estimate_without(sentinels.nodata)
    if sentinels.nodata_weight < 1:
        intensity = np.full((1,) * sample.g.ndim, sample.values.mean(where=sample.values != sentinels.nodata))
        estimate = _blend_estimates(estimate, estimate_without(), sentinels.nodata_weight, intensity)
    noise = estimate.noise
    if sentinels.impulses or (sentinels.nodata is not None and noise is not NO_NOISE):
        noise = replace(noise, **{name: getattr(sentinels, name) for name in SENTINEL_KEYWORDS})
    return NoiseEstimate(noise, extremes, estimate.intensity_range)


def _estimate_measurements(reader: PatchReader, may_be_mosaic: bool) -> NoiseEstimate:
    """Estimate one noise level function and spectrum on the first batch, and a factor for each frame."""
    values = reader.read(0)
    minimum = float(np.fmin.reduce(values, None))
    statistics = compute_patch_statistics(values, reader.precision)
    may_be_mosaic = may_be_mosaic and len(reader.axes.spatial) == 2 and bool(statistics.usable.any())
    mosaic_weight = weigh_mosaic(statistics) if may_be_mosaic else 0.0
    if reader.axes.series is not None and not is_accepted(mosaic_weight):
        reader = remove_shared_detail(reader)
        statistics = compute_patch_statistics(reader.read(0), reader.precision)
    estimate = _estimate_mosaic(reader) if is_accepted(mosaic_weight) else _build_estimate(reader, statistics, minimum)
    if estimate.noise is NO_NOISE or not mosaic_weight:
        return estimate
    return replace(estimate, noise=replace(estimate.noise, mosaic=mosaic_weight))


def _estimate_mosaic(reader: PatchReader) -> NoiseEstimate:
    """Estimate the four phases of a mosaic as frames, and average their parameters."""
    axes = reader.axes

    def view_phases(array: Array) -> Array:
        every_other = tuple(slice(None, None, 2 if a in axes.spatial else 1) for a in range(array.ndim))
        return np.moveaxis(sliding_window_view(array, (2, 2), axes.spatial)[every_other], (-2, -1), (0, 1))

    channel = None if axes.channel is None else axes.channel + 2
    shifted = Axes(axes.ndim + 2, tuple(a + 2 for a in axes.spatial), channel, axes.spacing)
    estimate = _estimate_frames(
        PixelSample(view_phases(reader.g), None if reader.mask is None else view_phases(reader.mask), shifted), False
    )
    if estimate.noise is NO_NOISE:
        return estimate
    arrays = {name: x.mean((0, 1)) for name, x in estimate.noise.get_parameters().items() if isinstance(x, np.ndarray)}
    parameters = {name: x.item() if x.size == 1 else x for name, x in arrays.items()}
    return replace(estimate, noise=replace(estimate.noise, **parameters))


def _estimate_image_factors(
    reader: PatchReader, statistics: PatchStatistics, patch_noise: PatchNoiseEstimates, variance_model: LogVarianceModel
) -> Array:
    """Return (channels, frames): each image's noise standard deviation over that at a fitted log-variance of 0."""
    layout, unit = reader.layout, statistics.unit
    spatial_term = evaluate_spatial_term(variance_model.spatial_term, layout)
    image_terms, totals = np.zeros((2, len(statistics.intensity), reader.frames, 1))
    for batch in range(reader.batches):
        if batch:
            statistics = compute_patch_statistics(reader.read(batch), reader.precision)
            patch_noise = estimate_patch_noise(statistics, layout.grid, layout.overlap, patch_noise.shifts)
        residual = (
            patch_noise.log_variance
            + 2 * np.log(statistics.unit / unit)
            - variance_model.evaluate_curve(statistics.intensity)
            - spatial_term
        )
        frames = (slice(None), slice(batch, None, reader.batches))
        image_terms[frames], totals[frames] = compute_robust_means(residual, patch_noise.weight)
    if reader.axes.series is not None:
        # Frames of one series have its common level unless their patches, which hold regression residuals, disprove it.
        return ((totals > 0) * np.exp(shrink_image_terms(image_terms, totals, layout.overlap, np.inf) / 2))[..., 0]
    return (compute_noise_presence(totals) * np.exp(shrink_image_terms(image_terms, totals, layout.overlap) / 2))[
        ..., 0
    ]


def _build_estimate(reader: PatchReader, statistics: PatchStatistics, minimum: float) -> NoiseEstimate:
    result = analyse_patches(reader, statistics)
    if result is None:
        return NoiseEstimate(NO_NOISE)
    patch_noise, variance_model = result.patch_noise, result.variance_model
    factors = _estimate_image_factors(reader, statistics, patch_noise, variance_model)
    median_factor = compute_median(factors[factors > 0])
    factors, scaled = factors / median_factor, result.variance * median_factor**2
    tables = tabulate_variances(statistics, patch_noise, variance_model, scaled, reader.layout.overlap)
    model = select_noise_level_function(
        statistics,
        result,
        tables,
        scaled,
        minimum,
        reader.to_model_parameter(np.where(factors > 0, factors, 1)),
    )
    variation = (
        reader.to_user_axes(round_significant(np.exp(variance_model.spatial_term / 2))[None])
        if variance_model.spatial_term.any()
        else None
    )
    if not factors.all():  # a blank image among noisy ones
        has_noise = reader.to_model_parameter(1.0 * (factors > 0))
        if type(model) is Gaussian:
            model = Gaussian(model.sigma * has_noise)
        else:
            variation = has_noise * (1 if variation is None else variation)

    sigma = factors[:, 0] * np.sqrt(tables[0].fit_scale()) * statistics.unit
    noise = replace(
        model,
        spectrum=result.spectrum,
        variation=variation,
        patchy=not result.is_compressed
        and is_patchy(statistics, patch_noise, variance_model),  # JPEG leaves flat blocks amid noise
        **estimate_stripes(reader, sigma),
    )
    return NoiseEstimate(noise, intensity_range=tuple(tables[0].intensities[[0, -1]] * statistics.unit))
