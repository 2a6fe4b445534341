"""The standard deviation of the noise at each pixel, in the canonical layout and the user's units."""

from typing import Any

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._base.control_points import upsample_linear
from hsa._data.local_noise import estimate_local_noise_scale
from hsa._data.masks import combine_masks
from hsa._data.noise_power import NoisePower
from hsa._data.units import compute_upper_median

NOISELESS_PSF_SIGMA = 0.01  # over the nominal sigma; deconvolution gains nothing from a smaller one


def compute_variation(noise: Any, power: NoisePower, values: Array, model_std: Array, missing: Array | None) -> Any:
    """Return the factor on `model_std` at each pixel, from `noise.variation` and `noise.patchy`."""
    factor: Any = 1.0
    if noise.variation is not None:
        factor = noise.variation
        for axis in filters.get_spatial_axes(factor):
            factor = upsample_linear(factor, axis, values.shape[axis])
    if not noise.patchy:
        return factor
    max_scale = 1.0 if noise.variation is None else np.maximum(noise.variation.max() / np.maximum(factor, 1e-6), 1)
    laplacian_std = model_std * factor * power.compute_laplacian_std(values.ndim - 2)
    local_scale = estimate_local_noise_scale(values, laplacian_std, missing, max_scale)
    return factor if np.all(local_scale == 1) else factor * local_scale


def _compute_nominal_sigma(values: Array) -> float:
    """Return a sigma for noiseless data. It sets how far inpainted pixels may move."""
    low, high = float(values.min()), float(values.max())
    return high / 100 - low / 100 or abs(high) * 1e-18 or 1e-100


def _replace_zero_sigma(sigma: Array, values: Array, missing: Array | None) -> Array:
    """Cliques need a positive sigma: a fixed pixel takes the median, and a missing one that of its neighbourhood."""
    if missing is not None and sigma.shape[2:] == missing.shape[2:]:
        measured_sigma = np.where(missing, 0, sigma)
        if measured_sigma.any():
            median = compute_upper_median(measured_sigma[measured_sigma > 0])
            sigma = filters.inpaint_from_pyramid(np.where(measured_sigma > 0, measured_sigma, median), missing)
            return np.where(sigma > 0, sigma, median)
    is_zero = sigma == 0
    if not is_zero.any():
        return sigma
    replacement = _compute_nominal_sigma(values) if is_zero.all() else compute_upper_median(sigma[~is_zero])
    return np.where(is_zero, replacement, sigma)


def split_fixed_pixels(sigma: Array, values: Array, missing: Array | None, has_psf: bool) -> tuple[Array, Array | None]:
    """Return a sigma that is positive everywhere, and the mask of the measured pixels at which it was 0."""
    if has_psf:  # noiseless data is still blurred, so no pixel is fixed
        fixed, sigma = None, sigma if sigma.any() else sigma + NOISELESS_PSF_SIGMA * _compute_nominal_sigma(values)
    elif sigma.all():
        fixed = None
    else:
        fixed = combine_masks(np.broadcast_to(sigma == 0, values.shape) if missing is None else (sigma == 0) & ~missing)
    return _replace_zero_sigma(sigma, values, missing), fixed
