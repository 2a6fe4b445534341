"""Regression models of a restoration's error: its standard deviation and its correlation length."""

import functools

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._likelihood import WorkingResponse
from hsa._models.registry import load_model_parameters
from hsa._stages import scales

MAX_SCALE = {1: 8, 2: 5, 3: 3}  # scales by the number of axes; each is a mean of some 500 to 3,000 pixels
STEPS_PER_SCALE = 16  # a correlation length is an integer number of these steps
CENTRE_WEIGHT = 2  # taps of (1, 2, 1); equal taps would pass a checkerboard at every scale
INPAINTED_SCALE = 3  # the correlation length deep inside a missing region, as a scale


def extract_chain_features(estimate: Array, working: WorkingResponse) -> Array:
    """Return the regressors of a chain's error along a first axis: local range, highpass, residual and missing data."""
    sigma = working.sigma
    near = filters.smooth_box(estimate, 1)
    local_range = np.minimum(filters.compute_local_range(estimate) / sigma, 8)
    highpass = np.minimum(np.abs(estimate - near) / sigma, 2)
    residual = np.abs(filters.smooth_box(np.clip((working.data - estimate) / sigma, -8, 8), 1))
    wider = filters.smooth_box(np.minimum(local_range, 1), 1, 2)
    magnitudes = (
        local_range,
        wider,
        filters.smooth_box(wider, 5),
        highpass,
        filters.smooth_box(highpass, 1),
        filters.smooth_box(residual, 1),
        # How much detail lies below the noise shows only in a wide context.
        filters.smooth_box(wider, 5, 15, 45),
        filters.smooth_box(np.minimum(highpass, 0.3), 1, 3, 9, 27),
    )
    logs = [np.log(magnitude + 0.02) for magnitude in magnitudes]
    return np.stack(np.broadcast_arrays(*logs, logs[0] ** 2, logs[0] * logs[1], 1 - working.weight, np.float32(1)))


def predict_chain_std(estimate: Array, working: WorkingResponse, prior: str) -> Array:
    """Return the error's standard deviation in sigmas, where no network has run."""
    weights = np.float32(load_model_parameters("chain_error")[f"{prior}.{estimate.ndim - 2}"])
    return np.exp(np.minimum(np.einsum("i,i...->...", weights, extract_chain_features(estimate, working)), 2))


def extract_deconvolution_features(estimate: Array, blurred: Array, working: WorkingResponse, transfer: Array) -> Array:
    """Return the regressors under a psf, where the error is mostly lost detail, in proportion to what remains."""
    sigma = working.sigma
    local_range, highpass, sharpening = (
        np.minimum(magnitude / sigma, 1e4)
        for magnitude in (
            filters.compute_local_range(estimate),
            np.abs(estimate - filters.smooth_box(estimate, 1)),
            np.abs(estimate - blurred),
        )
    )
    near = filters.smooth_box(highpass, 1, 2)
    magnitudes = (
        local_range,
        filters.smooth_box(local_range, 1, 2),
        highpass,
        near,
        filters.smooth_box(near, 5),
        filters.smooth_box(sharpening, 1, 2),
        filters.dilate_box(local_range, 1, 3),  # An edge biases the flat area beside it.
        filters.smooth_box(np.minimum(local_range, 1), 1, 3, 9),
        filters.smooth_box(np.minimum(highpass, 0.3), 1, 3, 9),
    )
    logs = [np.log(magnitude + 0.05) for magnitude in magnitudes]
    # How much a Wiener filter amplifies the noise, for a faint signal and a strong one.
    axes, power = (0, *filters.get_spatial_axes(estimate)), np.abs(transfer) ** 2
    gains = [np.log(np.mean(1 / (power + floor), axes, np.float32, keepdims=True)) / 4 for floor in (0.1, 0.003)]
    products = logs[3] * gains[1], logs[3] ** 2 / 4, logs[0] ** 2 / 4, logs[6] * logs[7] / 4, logs[3] * logs[8] / 4
    outside = 1 - filters.smooth_box(np.ones_like(estimate[:1, :1]), 1, 2, padded=True)
    return np.stack(np.broadcast_arrays(*logs, *gains, *products, outside, 1 - working.weight, np.float32(1)))


def predict_deconvolution_std(features: Array, prior: str) -> Array:
    """Return the error's standard deviation in sigmas. Signals and volumes have one set of weights for all priors."""
    key = f"{prior}.2" if features.ndim == 5 else str(features.ndim - 3)
    return np.exp(np.einsum("i,i...->...", np.float32(load_model_parameters("deconvolution_error")[key]), features))


@functools.cache
def tabulate_variances(ndim: int) -> Array:
    """Return the variance of unit white noise after smoothing at each correlation length."""
    return scales.compute_blend_variance(
        np.arange(MAX_SCALE[ndim] * STEPS_PER_SCALE + 1) / STEPS_PER_SCALE, ndim, CENTRE_WEIGHT
    )


def compute_correlation_length(relative_std: Array, noise_power: scales.PowerAt) -> Array:
    """Return the smoothing scale at which the noise would have the standard deviation `relative_std`, in sigmas.

    Arrays are (frames, *spatial). Under an offset-invariant prior, the covariances of a pixel's error with all others
    sum to sigma**2. A small error is therefore shared by many pixels, and its magnitude determines how many.
    """
    ndim = relative_std.ndim - 1
    variances = tabulate_variances(ndim)
    factors = np.log(scales.compute_variance_ratios(noise_power, ndim, MAX_SCALE[ndim] + 1, CENTRE_WEIGHT)).reshape(
        MAX_SCALE[ndim] + 1, -1
    )
    steps, length = np.arange(len(variances)), np.empty(relative_std.shape, np.uint8)
    for frame, factor in enumerate(factors.T):
        monotone_variances = np.minimum.accumulate(
            variances * np.exp(np.interp(steps, STEPS_PER_SCALE * np.arange(len(factor)), factor))
        )
        frame_index = frame if factors.shape[1] > 1 else slice(None)
        length[frame_index] = np.searchsorted(-np.sqrt(monotone_variances[:-1]), -relative_std[frame_index])
    return length
