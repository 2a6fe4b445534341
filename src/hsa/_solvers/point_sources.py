"""Fit the isolated points of an image, such as stars and beads, as a component of their own.

A denoiser erases part of a faint point, and leaves a bright one so wide that least squares overstates its flux. Here
each peak of the matched filter gets a linear fit of the psf and its first two derivatives, whose coefficients are the
source's flux, position and variance. Sources that are wide or have neighbours are left to the denoiser.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._base.linear_algebra import invert_positive_definite
from hsa._base.ramp import apply_ramp
from hsa._data.blur import Blur
from hsa._data.normalised import NormalisedData
from hsa._data.psf import compute_support_radius, compute_window_distances
from hsa._solvers.background import WINDOW_RADII

ITERATION_COUNT = 3  # each estimates the background again, without the previous sources
MOMENT_STENCILS = np.array([[0, 1, 0], [-0.5, 0, 0.5], [0.5, -1, 0.5]])  # row k has a moment of order k, and no other
# The prior standard deviations of a source's offset in pixels, and of its variance over the psf's.
OFFSET_STD, RELATIVE_VARIANCE_STD = 0.5, 0.12
MAX_SNR = 300.0  # beyond it, the psf's error limits the precision of the moments
STRIDE_RADII = 0.75  # between the 5 samples around a peak along each axis, in support radii of the psf
MAX_SAMPLE_NOISE = {1: 1.5, 2: 2.2, 3: 3.0}  # the highest z-score of those samples, by the number of axes
# Over each of these ranges, a source's weight goes from 0 to 1.
SNR_RANGE = (5.0, 7.0)  # of a matched filter, where noise gives the first about once in ten megapixels
NEIGHBOUR_RANGE = (0.3, 0.15)  # the matched filter around a peak, beyond a point's and the noise's, over the peak
RELATIVE_VARIANCE_RANGE = (0.35, 0.25)  # the source's variance over the psf's
RELATIVE_MISFIT_RANGE = (0.14, 0.07)  # the residual's root mean square beyond the noise, over that of the fit
NOISE_VARIANCE_MARGIN = 2.2  # for the sampling error of a residual's variance
TOLERANCE_MISFITS, MAX_RELATIVE_TOLERANCE = 3.0, 0.3  # the psf's error over the residual, and at most over the fit
# A spot of a quarter of the psf's variance gives the data of a point if the psf is 15% too wide. Each source is drawn
# with the first of these as added relative variance, and the second over its S/N for the uncertainty of its fit.
ADDED_RELATIVE_VARIANCE, UNCERTAINTY_FACTOR = 0.2, 3.0

Index = tuple[Array, ...]


class PointSources(NamedTuple):
    padded_image: Array
    predicted_data: Array  # with the part of the residual that is the psf's error
    remainder: Array  # the initial state without the sources


class _Sources(NamedTuple):
    indices: Index  # of each source's central pixel in the padded image
    snr: Array
    taps: Array  # (sources, 3, ...): the fit around that pixel
    # These three are (sources, spatial axes), in pixels.
    offset: Array
    variance: Array
    psf_variance: Array


def _get_patch_index(indices: Index, radius: int, shape: tuple[int, ...], strides: Sequence[int] = ()) -> Index:
    """Return the index of the patches around `indices`, as (sources, *patch). Beyond `shape`, the border repeats."""
    offsets = (0, 0, *np.ix_(*(stride * np.arange(-radius, radius + 1) for stride in strides or [1] * len(shape[2:]))))
    centres = (index.reshape(-1, *[1] * (len(shape) - 2)) for index in indices)
    return tuple(np.clip(centre + offset, 0, n - 1) for centre, offset, n in zip(centres, offsets, shape, strict=True))


def _sum_patches(patches: Array, indices: Index, like: Array) -> Array:
    image = np.zeros_like(like)
    np.add.at(image, _get_patch_index(indices, patches.shape[1] // 2, like.shape), patches.astype(like.dtype))
    return image


def _find_peaks(x: Array) -> Array:
    """Return the mask of the positive local maxima. Of equal neighbours it has the last."""
    rank = np.where((x == filters.dilate_box(x)) & (x > 0), np.arange(1.0, x.size + 1).reshape(x.shape), 0)
    return (rank == filters.dilate_box(rank)) & (rank > 0)


def _weigh_isolation(
    correlation: Array, indices: Index, snr: Array, autocorrelation: Array, radii: Sequence[int]
) -> Array:
    """Return 1 for the peaks of `correlation` that fall off as a point's does, and 0 for those on a line or a slope."""
    shape = correlation.shape
    strides = [max(math.ceil(STRIDE_RADII * radius), 2) for radius in radii]
    lags = np.ix_(*(stride * np.arange(-2, 3) % n for stride, n in zip(strides, shape[2:], strict=True)))
    envelope = (autocorrelation + filters.dilate_box(autocorrelation)) / 2  # A point may be half a pixel off its peak.
    expected = np.broadcast_to(envelope, shape)[..., *lags][indices[:2]].reshape(len(snr), -1)
    patches = correlation[_get_patch_index(indices, 2, shape, strides)].reshape(expected.shape)
    excess = patches / correlation[indices][:, None] - expected / expected.max(1, keepdims=True)
    return apply_ramp(excess.max(1) - MAX_SAMPLE_NOISE[len(radii)] / snr, *NEIGHBOUR_RANGE)


def _fit_moments(correlation: Array, indices: Index, snr: Array, autocorrelation: Array) -> _Sources:
    """Fit the moments up to order 2 at `indices` of `correlation`, the matched filter, by ridge regression."""
    ndim, shape = correlation.ndim - 2, correlation.shape[2:]
    orders = np.array([order for order in itertools.product(range(3), repeat=ndim) if sum(order) <= 2])
    stencils = np.array([functools.reduce(np.multiply.outer, MOMENT_STENCILS[order]).ravel() for order in orders])
    taps = np.indices((3,) * ndim).reshape(ndim, -1)
    tap_gram = autocorrelation[..., *((tap[:, None] - tap) % n for tap, n in zip(taps, shape, strict=True))]
    gram = np.einsum("...ai,bi->...ab", np.einsum("aj,...ji->...ai", stencils, tap_gram), stencils)
    gram = np.broadcast_to(gram, correlation.shape[:2] + gram.shape[2:])[indices[:2]]
    first, second = ([orders.tolist().index(row) for row in (k * np.eye(ndim, dtype=int)).tolist()] for k in (1, 2))
    # The variance of a Gaussian with the same energy in its gradient. It is small for a psf with sharp features.
    gradient_energy = -gram[:, 0, second]
    psf_variance = gram[:, :1, 0] / (4 * np.where(np.equal(shape, 1), np.inf, gradient_energy))

    variance_std = np.maximum(RELATIVE_VARIANCE_STD * psf_variance, OFFSET_STD**2)[:, None]
    prior_std = np.where(orders == 2, variance_std, OFFSET_STD**orders).prod(-1)
    ridge = orders.any(1) * gram[:, :1, 0] / (np.minimum(snr, MAX_SNR)[:, None] * prior_std) ** 2
    patches = correlation[_get_patch_index(indices, 1, correlation.shape)].reshape(len(snr), -1)
    inverse = invert_positive_definite(gram + ridge[..., None] * np.eye(len(orders)))
    moments = np.einsum("sab,sb->sa", inverse, np.einsum("ai,si->sa", stencils, patches))
    flux = np.maximum(moments[:, :1], np.finfo(np.float32).eps)
    offset = moments[:, first] / flux
    fit = np.einsum("sa,ai->si", moments, stencils).reshape(-1, *[3] * ndim)
    return _Sources(indices, snr, fit, offset, moments[:, second] / flux - offset**2, psf_variance)


def _draw_sources(sources: _Sources, flux: Array, like: Array) -> Array:
    """Return the non-negative image of the sources, each with the width that its fit leaves possible."""
    offset, snr = np.clip(sources.offset, -1, 1), sources.snr[:, None]
    variance = sources.variance + sources.psf_variance * (ADDED_RELATIVE_VARIANCE + UNCERTAINTY_FACTOR / snr)
    variance = np.maximum(variance - np.abs(offset) * (1 - np.abs(offset)), 0)  # Interpolation adds the second term.
    pass_count = math.ceil(2 * variance.max())
    profiles = np.maximum(1 - np.abs(np.arange(-pass_count - 1, pass_count + 2) - offset[..., None]), 0)
    for _ in range(pass_count):
        curvature = np.roll(profiles, 1, -1) - 2 * profiles + np.roll(profiles, -1, -1)
        profiles += variance[..., None] / (2 * pass_count) * curvature
    patches = flux
    for profile in profiles.swapaxes(0, 1):
        patches = np.einsum("s...,si->s...i", patches, profile)
    return _sum_patches(patches, sources.indices, like)


def _weigh_misfit(fit: Array, residual: Array, sigma: Array, is_measured: Array, blur: Blur) -> Array:
    """Return 1 where `fit` explains its surroundings, and 0 where the residual is well above the noise."""
    # Smoothing removes most of the noise, but not the misfit of an extended source.
    fit, residual = filters.smooth_box(fit, 1), filters.smooth_box(is_measured * residual, 1)
    excess_power = residual**2 - NOISE_VARIANCE_MARGIN * sigma**2 / 3 ** len(blur.axes)
    misfit, signal = (
        filters.smooth_box(blur.apply_adjoint(is_measured * power), 1, 2) for power in (excess_power, fit**2)
    )
    return apply_ramp(np.sqrt(np.maximum(misfit, 0) / np.maximum(signal, 1e-6)), *RELATIVE_MISFIT_RANGE)


def fit_point_sources(normalised: NormalisedData, blur: Blur, background_weight: Array) -> PointSources | None:
    """Return the significant points where `background_weight` is positive, or None if there are none."""
    assert normalised.psf is not None
    if not background_weight.any():
        return None
    window = compute_window_distances(normalised.psf, WINDOW_RADII)
    radii = compute_support_radius(normalised.psf.reshape(-1, *normalised.psf.shape[2:]))
    working = normalised.compute_working_response(filters.smooth_box(normalised.start, 1))
    is_measured = working.weight * (True if normalised.censoring_sign is None else normalised.censoring_sign <= 0)
    background_weight, predicted = blur.pad_zeros(background_weight), np.zeros_like(normalised.data)
    # The highest frequencies get less weight, as they are aliased in the image of a point between pixels.
    low_pass = functools.reduce(np.multiply.outer, (np.cos(np.pi * f) ** 2 for f in blur.frequencies))
    matched_filter = blur.transfer.conj() * low_pass.astype(predicted.dtype)
    autocorrelation = np.fft.irfftn(low_pass * np.abs(blur.transfer) ** 2, blur.padded_shape, blur.axes)
    for _ in range(ITERATION_COUNT):
        level = filters.filter_median(filters.smooth_box(working.data - predicted, 1), *window)
        excess = working.data - filters.smooth_box(level, *window)
        correlation = blur.inverse_fft(matched_filter * blur.forward_fft(blur.pad_zeros(excess)))
        snr = blur.apply_adjoint(working.weight * excess / working.sigma) * np.sqrt(blur.area)
        weight = background_weight * apply_ramp(snr, *SNR_RANGE) * _find_peaks(correlation)
        if weight.any():
            indices = np.nonzero(weight)
            weight[indices] *= _weigh_isolation(correlation, indices, snr[indices], autocorrelation, radii)
        if not weight.any():
            return None
        indices = np.nonzero(weight)
        sources = _fit_moments(correlation, indices, snr[indices], autocorrelation)
        fit = blur(_sum_patches(sources.taps, indices, correlation))
        residual = excess - fit
        weight *= _weigh_misfit(fit, residual, working.sigma, is_measured, blur)
        relative_variance = sources.variance.sum(1) / sources.psf_variance.sum(1)
        weight = weight[indices] * apply_ramp(relative_variance, *RELATIVE_VARIANCE_RANGE)
        if not weight.any():
            return None
        predicted = blur(_sum_patches((weight * sources.taps.T).T, indices, correlation))

    # Under a bright source the residual is the psf's error, which the rest of the image must not be fitted to.
    footprint, weighted_footprint = (filters.dilate_box(np.abs(x), 1, 1) for x in (fit, predicted))
    misfit = filters.smooth_box(is_measured * residual**2, 1)
    error_variance = np.minimum(TOLERANCE_MISFITS**2 * misfit, (MAX_RELATIVE_TOLERANCE * footprint) ** 2)
    residual *= np.minimum(weighted_footprint / (footprint + 1e-6), 1)
    psf_error = is_measured * residual * error_variance / (error_variance + working.sigma**2)
    predicted += psf_error
    remainder = normalised.start - predicted - (1 - is_measured) * np.minimum(footprint, 1) * residual
    kept = np.flatnonzero(weight)
    sources = _Sources(tuple(index[kept] for index in indices), *(field[kept] for field in sources[1:]))
    missed = blur.pad_zeros(psf_error)[_get_patch_index(sources.indices, max(radii) + 1, correlation.shape)]
    fitted_flux, missed_flux = (x.reshape(len(kept), -1).sum(1) for x in (sources.taps, missed))
    flux = np.maximum(weight[kept] * fitted_flux + missed_flux, 0)
    return PointSources(_draw_sources(sources, flux, correlation), predicted, remainder)
