"""Calibration of the network's error scale to a standard deviation whose 90% intervals have that coverage.

The network's receptive field is too small to tell how much detail lies below the noise: none in a drawing, and much in
a measured surface. A perceptron therefore reads a wider context on a coarse grid, and outputs the weights of the
per-pixel features.
"""

from typing import NamedTuple

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._base.control_points import upsample_linear
from hsa._likelihood import WorkingResponse
from hsa._nn.perceptron import run_perceptron
from hsa._stages.features import PRIORS
from hsa._stages.scales import MIN_POWER

DOWNSAMPLING_STEPS = 3
WINDOWS = ((1,), (1, 2, 4))  # distances on the coarse grid: they span 24 and 120 pixels
REFERENCE_LOG_ERROR = -2.5  # in sigmas; `log_error` is centred on it
MAX_CONTRAST_SIGMAS = 200.0


class UncertaintyFeatures(NamedTuple):
    log_error: Array  # the logarithm of the network's error, in sigmas
    pixel_features: list[Array]
    cell_features: Array  # of each cell of the coarse grid, along a first axis


def _downsample(x: Array) -> Array:
    for _ in range(DOWNSAMPLING_STEPS):
        x = filters.downsample_sum(x)
    return x


def extract_features(
    estimate: Array,
    error: Array,
    working: WorkingResponse,
    power: Array,
    prior: str,
    is_small_network: bool,
    is_flat_at_lower_bound: bool,
) -> UncertaintyFeatures:
    """Return the calibration's inputs. All arrays are in opponent channels, and `power` is the noise power."""
    sigma, counts = working.sigma, _downsample(np.ones((1, 1, *estimate.shape[2:]), np.float32))

    def average_cells(x: Array) -> Array:
        return _downsample(np.broadcast_to(x, estimate.shape)) / counts

    log_error = np.log(np.maximum(error / sigma, MIN_POWER))
    centred_log_error = np.clip(log_error - REFERENCE_LOG_ERROR, -3, 3)
    local_range = np.log(np.minimum(filters.compute_local_range(estimate) / sigma, 8) + 0.02) / 2
    missing_fraction = 1 - (working.weight if working.weight.size == 1 else filters.smooth_box(working.weight, 1, 3))
    neighbour_contrast = filters.smooth_box(centred_log_error, 1, 2) - centred_log_error
    highpass = np.minimum(np.abs(estimate - filters.smooth_box(estimate, 1)) / sigma, 2) + 0.001
    # Rician noise is skewed only near an amplitude of 0, where the data says least about the amplitude.
    floor_proximity = np.minimum(np.abs(working.skew), 1) * is_flat_at_lower_bound
    pixel_features: list[Array] = [
        np.ones((), np.float32),
        centred_log_error,
        centred_log_error**2 / 4,
        neighbour_contrast,
        local_range,
        highpass,
        missing_fraction,
        floor_proximity,
    ]

    residual, log_highpass = np.clip((working.data - estimate) / sigma, -4, 4), np.log(highpass) / 3
    powers = (x**k for x in (local_range, log_highpass) for k in (1, 2))
    means = [
        average_cells(x) for x in (*pixel_features[1:3], *powers, residual**2, 9 * filters.smooth_box(residual, 1) ** 2)
    ]
    cell_mean, noise, cell_features = average_cells(estimate), average_cells(sigma), []
    for window in WINDOWS:
        contrast = (filters.dilate_box(cell_mean, *window) + filters.dilate_box(-cell_mean, *window)) / noise
        cell_features += [
            np.log1p(np.minimum(contrast, MAX_CONTRAST_SIGMAS)) / 2,
            *(filters.smooth_box(x, *window) for x in means),
        ]

    log_power, frequency_axes = np.log(np.maximum(power, MIN_POWER)), tuple(filters.get_spatial_axes(power))
    spectral_variation = log_power.std(frequency_axes, keepdims=True)
    is_chrominance = np.arange(len(estimate)).reshape(-1, *[1] * (estimate.ndim - 1)) > 0
    cell_features += [
        average_cells(missing_fraction),
        average_cells(np.minimum(np.abs(working.skew), 1)),
        np.minimum(spectral_variation, 1),
        is_chrominance,
        average_cells(floor_proximity),
        np.clip(log_power.mean(frequency_axes, keepdims=True), -6, 3) / 3,
    ]
    flags = (
        len(estimate) > 1,
        estimate.ndim == 5,
        is_small_network,
        *(prior == name for name in PRIORS),
    )
    return UncertaintyFeatures(
        log_error, pixel_features, np.stack(np.broadcast_arrays(*cell_features, *flags), dtype=np.float32)
    )


def predict_std(features: UncertaintyFeatures) -> Array:
    """Return, in sigmas, the standard deviation of a normal distribution whose 90% interval has that coverage."""
    total = features.log_error
    for weight, feature in zip(
        run_perceptron("error_calibration", features.cell_features), features.pixel_features, strict=True
    ):
        for axis in filters.get_spatial_axes(weight):
            weight = upsample_linear(weight, axis, total.shape[axis]).astype(np.float32)
        total = total + weight * feature
    return np.exp(total)
