"""Estimate the parameter that a noise model leaves as None, and its spectrum if it specifies none."""

from dataclasses import replace

import numpy as np

from hsa._base import rice
from hsa._base.checks import Array
from hsa._data.observation import Observation
from hsa._estimation.analysis import analyse_patches
from hsa._estimation.arithmetic import compute_weighted_mean
from hsa._estimation.patch_statistics import compute_patch_statistics
from hsa._estimation.patches import PatchReader, is_readable
from hsa._estimation.pixel_sample import PixelSample
from hsa._estimation.sentinels import find_sentinels
from hsa._estimation.series import remove_shared_detail
from hsa.noise import Noise, Rician, Speckle

ITERATION_COUNT = 12  # of the fixed point for a Rician sigma, which starts from the value for zero signal
MAX_LOOKS = 1e12  # for data with no speckle


def _estimate_rician_sigma(intensity: Array, noise_std: Array, weight: Array) -> float:
    """Solve for sigma by fixed-point iteration: dark pixels vary less than sigma, by a factor that depends on it."""
    mean_std = np.exp(compute_weighted_mean(np.log(noise_std), weight))
    sigma = mean_std / np.sqrt(rice.compute_variance(0))
    for _ in range(ITERATION_COUNT):
        # A mean below that of pure noise scales the std down, so that sampling error adds no bias.
        relative_std = np.sqrt(rice.compute_variance(rice.invert_mean(intensity / sigma))) * np.minimum(
            intensity / sigma / rice.compute_mean(0), 1
        )
        sigma = min(sigma, mean_std / np.exp(compute_weighted_mean(np.log(relative_std), weight)))
    return float(sigma)


def estimate_missing_parameters(model: Rician | Speckle, observation: Observation) -> Noise:
    """Return `model` with each None replaced by an estimate."""
    clean = replace(model, sigma=0.0) if isinstance(model, Rician) else replace(model, looks=MAX_LOOKS)
    g, mask = observation.g, observation.mask
    if not is_readable(g, observation.axes):
        return clean
    mask = None if mask is None else np.broadcast_to(mask, g.shape)
    reader = PatchReader(g, mask, observation.axes, find_sentinels(PixelSample(g, mask, observation.axes)).values)
    if observation.axes.series is not None:
        reader = remove_shared_detail(reader)
    statistics = compute_patch_statistics(reader.read(0), reader.precision)
    analysis, positive = analyse_patches(reader, statistics), statistics.usable & (statistics.intensity > 0)
    if analysis is None or not positive.any():
        return clean
    if model.spectrum is None and not np.any(model.correlation):
        model = replace(model, spectrum=analysis.spectrum)
    intensity, weight = statistics.intensity[positive], analysis.variance_model.weight[positive]
    variance, factors = analysis.variance, np.exp(analysis.variance_model.fitted[positive])
    if analysis.spectrum is None:  # A dark Rician image amplifies an overestimate, which the total power bounds.
        total_power = np.average(statistics.frequency_bins[:, positive], 0, statistics.basis.sizes)
        variance = min(variance, float(compute_weighted_mean(total_power / factors, weight)))
    noise_std = np.sqrt(variance * factors) * statistics.unit
    if isinstance(model, Rician):
        return replace(model, sigma=_estimate_rician_sigma(intensity, noise_std, weight))
    return replace(model, looks=float(np.exp(2 * compute_weighted_mean(np.log(intensity / noise_std), weight))))
