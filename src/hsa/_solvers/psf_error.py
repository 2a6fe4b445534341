"""Estimate the error that an inexact psf causes in the data, so that the solver can treat it as noise.

A scene has no more power at the frequencies that the psf weakens most than at those that it passes. Data that seems to
have more was not blurred by this psf, and its inverse would amplify the difference.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._data.blur import Blur
from hsa._data.normalised import NormalisedData
from hsa._data.observation import Observation
from hsa.noise import Gaussian, Noise

BAND_COUNT = 24  # each holds the frequencies within a factor of 2 in the psf's power
MAX_POWER_RISE = 1.5  # of the scene's mean power, from any band to a weaker one
NOISE_STANDARD_ERRORS, SAMPLES_PER_DEGREE_OF_FREEDOM = 3.0, 2.5
# No psf is exact. Its error is at least this fraction of the local contrast, which limits the precision in bright data.
MIN_RELATIVE_ERROR = 0.055
# The error of a measured psf's prediction, over the median second difference. The factor is that of real camera shakes.
MEASURED_PSF_ERROR, DIFFERENCE_DISTANCE = 0.25, 3
SAMPLE_SIDES = {1: 2**16, 2: 256, 3: 40}  # of the central crop that gives that median, by the number of axes


def make_taper(lengths: Sequence[int]) -> Array:
    """Return a window of unit mean square, which is like Hann's."""
    profiles = ((1 - np.linspace(-1, 1, n + 2)[1:-1] ** 2) ** 2 for n in lengths)
    taper = functools.reduce(np.multiply.outer, profiles)
    return taper / np.sqrt(np.mean(taper**2))


def _sum_bands(values: Array, bands: Array) -> Array:
    """Return the sum of `values` in each band, as (channels, frames, BAND_COUNT)."""
    first_bins = BAND_COUNT * np.arange(bands.shape[0] * bands.shape[1]).reshape(*bands.shape[:2], 1)
    bins = first_bins + bands.reshape(*bands.shape[:2], -1)
    sums = np.bincount(bins.ravel(), np.broadcast_to(values, bands.shape).ravel(), first_bins.size * BAND_COUNT)
    return sums.reshape(*bands.shape[:2], BAND_COUNT)


def _estimate_excess_power(normalised: NormalisedData, data: Array, taper: Array, blur: Blur) -> Array:
    """Return the highest power in any band that neither the noise nor a blurred scene explains."""
    tapered = taper * (data - (taper * data).sum(blur.axes, keepdims=True) / taper.sum())
    spectrum = blur.forward_fft(blur.pad_zeros(tapered))
    fill_fraction = taper.size / np.prod(blur.padded_shape)
    power = (spectrum.real.astype(np.float64) ** 2 + spectrum.imag.astype(np.float64) ** 2) / fill_fraction
    # The taper mixes adjacent frequencies, which fills the zeros of the transfer function.
    psf_power = filters.smooth_box(np.abs(blur.transfer) ** 2, 1)
    bands = np.broadcast_to(np.clip(-np.frexp(psf_power + 2.0**-BAND_COUNT)[1], 0, BAND_COUNT - 1), power.shape)
    variance = np.mean((taper * normalised.sigma) ** 2, blur.axes, np.float64, keepdims=True)
    noise_power = variance * normalised.compute_noise_power(blur.frequencies).max(0, keepdims=True)
    counts, data_sums, noise_sums, psf_sums = (
        _sum_bands(x, bands) for x in (np.ones(()), power, noise_power, psf_power)
    )
    relative_error = NOISE_STANDARD_ERRORS * np.sqrt(SAMPLES_PER_DEGREE_OF_FREEDOM / (fill_fraction * counts + 1e-3))
    # A geometric mean ignores the peaks of a periodic scene, which may lie in any band.
    typical_sums = counts * np.exp(_sum_bands(np.log(power + 1e-30), bands) / np.maximum(counts, 1) + np.euler_gamma)
    low = np.minimum(typical_sums, data_sums) / (1 + relative_error) - noise_sums
    high = data_sums * (1 + relative_error) - noise_sums
    scene_power = np.divide(np.maximum(high, 0), psf_sums, np.full(counts.shape, 1e200), where=psf_sums > 0)
    explained = MAX_POWER_RISE * np.minimum.accumulate(scene_power, -1) * psf_sums
    excess = np.maximum(low - explained, 0) / np.maximum(counts, 1)
    return np.expand_dims(excess.max(-1), blur.axes)


def compute_local_contrast(data: Array) -> Array:
    """Return the local mean square of the band-pass filtered `data`."""
    smoothed = filters.smooth_box(data, 1)
    return filters.smooth_box((smoothed - filters.smooth_box(smoothed, 1, 3)) ** 2, 1, 3, 6)


def compute_measured_fraction(normalised: NormalisedData, contrast: Array) -> Array:
    """Return a weight for each frame's spectrum, which falls as `contrast` lies near inpainted or clipped pixels.

    Those make sharp features too, but the solver ignores them.
    """
    is_unmeasured = np.broadcast_to(normalised.compute_residual_scales()[0] <= 0, contrast.shape)
    axes = tuple(filters.get_spatial_axes(contrast))
    if not is_unmeasured.any():
        return np.ones(contrast.shape[:2] + (1,) * len(axes))
    remote, total = (
        np.mean(x, axes, np.float64, keepdims=True)
        for x in (~filters.dilate_box(is_unmeasured, 1, 1) * contrast, contrast)
    )
    return remote / (total + 1e-30)


def estimate_psf_error(normalised: NormalisedData, data: Array, blur: Blur) -> Array:
    """Return the standard deviation of the error at each pixel of `data`. It follows the local contrast."""
    taper, contrast = make_taper(data.shape[2:]).astype(data.dtype), compute_local_contrast(data)
    mean_contrast = np.mean(taper**2 * contrast, blur.axes, np.float64, keepdims=True)
    excess = _estimate_excess_power(normalised, data, taper, blur)
    excess *= np.square(np.square(compute_measured_fraction(normalised, taper**2 * contrast)))
    return np.sqrt(contrast * (excess / (mean_contrast + 1e-30) + MIN_RELATIVE_ERROR**2).astype(data.dtype))


def include_psf_error(noise: Noise, observation: Observation) -> Noise:
    """Return an estimated `noise`, with at least the sigma that the error of a measured psf has in textured data.

    That error lies in the band that the psf passes, where neither `estimate_psf_error` nor a noise estimate finds it.
    """
    shape, spatial = observation.g.shape, observation.axes.spatial
    axes = [axis for axis in spatial if shape[axis] > 2 * DIFFERENCE_DISTANCE]
    if type(noise) is not Gaussian or not axes:
        return noise
    margins = [max(n - SAMPLE_SIDES[len(axes)], 0) // 2 * (axis in axes) for axis, n in enumerate(shape)]
    crop = observation.crop(tuple(slice(margin, n - margin) for margin, n in zip(margins, shape, strict=True)))
    values = np.where(False if crop.mask is None else crop.mask, np.nan, crop.g.astype(np.float64))
    distance, medians = DIFFERENCE_DISTANCE, []
    for axis in axes:
        ends = (None, -2 * distance), (distance, -distance), (2 * distance, None)
        before, centre, after = (values[filters.slice_axis(axis, *pair)] for pair in ends)
        difference = np.abs(before - 2 * centre + after)
        is_empty = np.isnan(difference).all(spatial, keepdims=True)
        medians.append(np.nanmedian(np.where(is_empty, 0, difference), spatial, keepdims=True))
    sigma = np.maximum(noise.sigma, MEASURED_PSF_ERROR * np.mean(medians, 0))
    return noise if np.all(sigma == noise.sigma) else replace(noise, sigma=sigma.item() if sigma.size == 1 else sigma)
