"""Noisy images and volumes with the noise model that a user or the estimator would supply, errors included."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

import hsa
from hsa._base.checks import Array
from hsa._base.filters import compute_dct_basis
from hsa._data.observation import Observation, build_observation
from hsa._stages.features import WINDOW
from hsa._stages.opponent import mix_channels
from training.degradations.pair import UINT8_RANGE, TrainingPair
from training.degradations.scientific import (
    add_channel_axis,
    add_extreme_values,
    sample_correlated_speckle,
    sample_gamma_speckle,
)
from training.degradations.simulators import SIMULATORS
from training.sampling import (
    Rng,
    Shape,
    compute_gaussian_transfer,
    sample_filtered_noise,
    sample_gaussian_field,
    sample_item,
    sample_log_uniform,
    sample_weighted,
    sample_white_noise,
    to_float32,
)

GREY_SIMULATOR_WEIGHTS = {
    "smoothed": 7, "scanner": 2.5, "ct": 3, "resampled": 2, "sharpened": 0.5, "jpeg": 1, "demosaiced": 0.3, "camera": 1,
    "log_speckle": 3, "multiplicative_speckle": 1.5, "phone": 0.5, "mri": 1.2, "random_spectrum": 2,
}  # fmt: skip
COLOUR_SIMULATOR_WEIGHTS = {
    "camera": 7, "denoising_camera": 3, "jpeg": 2.5, "demosaiced": 1.5, "shared_channels": 1, "smoothed": 1.5,
    "resampled": 0.7, "phone": 6, "random_spectrum": 0.7,
}  # fmt: skip
# By kind of content: the probability of a simulator, before the usual mix of noise kinds is sampled.
SIMULATOR_PROBABILITIES = {"microscopy": 0.5, "smooth": 0.3, "photo": 0.05}
OUTLIER_FRACTION = 0.04
MAX_SIMULATOR_SIGMA = 30.0  # In `observe_image`.
NON_GAUSSIAN_MODELS = {"counts": hsa.noise.Poisson, "speckle": hsa.noise.Speckle, "rician": hsa.noise.Rician}


class Degradation(NamedTuple):
    pair: TrainingPair
    parameter: Array  # The noise model's first argument at each pixel: sigma, gain or number of looks.
    power: Array  # The noise spectrum of each opponent channel, at the frequencies of `WINDOW`.


def sample_noise_kind(weights: dict[str, float], content: str, is_colour: bool, rng: Rng) -> str:
    """Return a key of `weights`, with "simulator" resolved to a key of `SIMULATORS`."""
    noise = "simulator" if rng.random() < SIMULATOR_PROBABILITIES.get(content, 0) else sample_weighted(weights, rng)
    return sample_simulator(is_colour, rng) if noise == "simulator" else noise


def sample_simulator(is_colour: bool, rng: Rng) -> str:
    return sample_weighted(COLOUR_SIMULATOR_WEIGHTS if is_colour else GREY_SIMULATOR_WEIGHTS, rng)


def sample_sigma(content: str, rng: Rng) -> float:
    if content == "high_frequency":
        return sample_log_uniform(rng, 0.5, 25)
    if rng.random() < 0.07:
        return sample_log_uniform(rng, 1 if content in ("photo", "patterns") else 0.03, 4)
    return sample_log_uniform(rng, 4, 65)


def _perturb_spectrum(quadrant: Array, log_error: float, rng: Rng) -> Array:
    """Multiply the non-negative frequencies of a spectrum by a smooth random error, and mirror them along the rows."""
    radius = np.hypot(*np.indices(quadrant.shape[1:])) / quadrant.shape[1]
    basis = np.stack([np.ones_like(radius), np.cos(2.5 * radius), np.exp(-6 * radius), np.cos(6 * radius) / 2])
    coefficients = rng.normal(size=4) + 0.5 * rng.normal(size=(len(quadrant), 4))
    quadrant = quadrant * np.exp(log_error * np.tensordot(coefficients, basis, 1))
    return np.concatenate([quadrant, quadrant[:, -2:0:-1]], 1)


def _estimate_spectrum(noise: Array, rng: Rng) -> Array:
    """Return the spectrum of each opponent channel of `noise`, with errors like those of a blind estimate."""
    channels, side = np.moveaxis(np.atleast_3d(noise), -1, 0), WINDOW[0]
    channels = mix_channels(compute_dct_basis(len(channels)), channels)
    taper = np.sin(np.pi * (np.arange(side) + 0.5) / side, dtype=np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(channels, WINDOW, (1, 2))[:, ::16, ::16]
    power = (np.abs(fft.rfft2(windows * np.outer(taper, taper))) ** 2).mean((1, 2)) / (side / 2) ** 2
    power = (power + np.roll(power[:, ::-1], 1, 1))[:, : side // 2 + 1] / 2
    power = np.exp(ndimage.gaussian_filter(np.log(power + 1e-9), rng.uniform(0.7, 1.8), mode="mirror", axes=(1, 2)))
    return _perturb_spectrum(power + sample_log_uniform(rng, 1e-4, 1e-2) * power.mean(), rng.uniform(0, 0.25), rng)


def _sample_missing_mask(shape: Shape, rng: Rng) -> Array:
    scattered = rng.random(shape) < sample_item([0, sample_log_uniform(rng, 0.01, 0.7)], rng)
    field = sample_gaussian_field(shape, rng.uniform(1, 6), rng)
    return scattered | (field > np.quantile(field, rng.uniform(0.75, 1)))


def _sample_noise_scale_map(clean: Array, rng: Rng) -> Array:
    """Return a factor on sigma: smooth or piecewise constant, with nearly clean regions, or independent per pixel."""
    shape, case = clean.shape[:2], rng.random()
    field = sample_gaussian_field(shape, sample_item([15, sample_log_uniform(rng, 2, 15)], rng), rng)
    if case < 0.4:
        log_scale = np.tanh(field * sample_item([0.5, 50], rng)) * rng.uniform(0.1, 1.2)
    elif case < 0.85:
        depth = (field - np.quantile(field, rng.uniform(0.3, 0.95))) * sample_log_uniform(rng, 1, 50)
        depth += rng.random() * sample_white_noise(shape, rng) * (depth > 0)
        log_scale = -rng.uniform(1, 8) * np.clip(depth, 0, 1)
    else:
        is_affected = rng.random(shape) < sample_log_uniform(rng, 0.01, 2)
        log_scale = sample_white_noise(shape, rng) * rng.uniform(0.2, 2) * is_affected
    return add_channel_axis(np.exp(log_scale), clean)


def _sample_poisson_gain(clean: Array, rng: Rng) -> float:
    """Return the gain for a peak of 1 to 100 counts."""
    return max(float(clean.max()), 1) / sample_log_uniform(rng, 1, 100)


def _run_simulator(clean: Array, sigma: float, name: str, rng: Rng) -> Degradation:
    pair = SIMULATORS[name](clean, sigma, rng)
    level = pair.noise_level_function(ndimage.uniform_filter(pair.noisy, 3, axes=(0, 1))) ** rng.uniform(0.6, 1.1)
    noise = (pair.noisy - pair.target) / level
    std = max(float(noise.std()), 0.3 * (pair.clip is not None), 1e-3)
    return Degradation(pair, std * level, np.maximum(_estimate_spectrum(noise / std, rng), 1e-4))


def degrade_image(clean: Array, sigma: float, noise: str, rng: Rng) -> Degradation:
    """Apply a key of `SIMULATORS` or `NON_GAUSSIAN_MODELS`, or white, map, clipped, outliers or missing noise."""
    if noise in SIMULATORS:
        return _run_simulator(clean, sigma, noise, rng)
    white = np.ones((3 if clean.ndim == 3 else 1, *[WINDOW[0] // 2 + 1] * 2))
    power = _perturb_spectrum(white, rng.uniform(0, 0.08) * (rng.random() < 0.25), rng)
    ones = np.ones(clean.shape, np.float32)
    if noise == "counts":
        clean, gain = np.maximum(clean, 0), _sample_poisson_gain(clean, rng) * ones
        if rng.random() < 0.25:
            gain *= np.clip(_sample_noise_scale_map(clean, rng), 1e-3, 1) ** 2
        return Degradation(TrainingPair(gain * to_float32(rng.poisson(clean / gain)), clean), gain, np.ones_like(power))
    if noise == "speckle":
        look_count, clean = sample_log_uniform(rng, 1, 30), np.maximum(clean, 1)
        if rng.random() < 0.5:
            speckle = sample_correlated_speckle(clean, rng) * ones
            variance = float(speckle.var())
            power = np.maximum(_estimate_spectrum((speckle - 1) / math.sqrt(variance), rng), 1e-4)
            return Degradation(TrainingPair(clean * speckle, clean), ones / variance, power)
        noisy = clean * sample_gamma_speckle(clean.shape, look_count, rng)
        return Degradation(TrainingPair(noisy, clean), look_count * ones, power)
    std = sigma * ones * (_sample_noise_scale_map(clean, rng) if noise == "map" else 1)
    noisy = clean + std * sample_white_noise(clean.shape, rng)
    if noise == "rician":
        magnitude = np.hypot(noisy, sigma * sample_white_noise(clean.shape, rng))
        return Degradation(TrainingPair(magnitude, np.abs(clean)), std, power)
    if noise == "clipped":
        return Degradation(
            TrainingPair(noisy.clip(*UINT8_RANGE), clean.clip(*UINT8_RANGE), clip=UINT8_RANGE), std, power
        )
    if noise == "outliers":
        outliers = rng.uniform(0, 255, clean.shape) if rng.random() < 0.5 else 255 * rng.integers(2, size=clean.shape)
        noisy = np.where(rng.random(clean.shape) < OUTLIER_FRACTION * rng.uniform(0, 2), to_float32(outliers), noisy)
    if noise == "missing":
        noisy[_sample_missing_mask(clean.shape[:2], rng)] = np.nan
    return Degradation(TrainingPair(noisy, clean), std * math.exp(0.1 * rng.normal() * (rng.random() < 0.15)), power)


def build_noise_model(noise: str, parameter: Array, clip: tuple[int, int] | None) -> hsa.noise.Noise:
    if noise in NON_GAUSSIAN_MODELS:
        return NON_GAUSSIAN_MODELS[noise](parameter)
    return hsa.noise.Gaussian(parameter, clip=clip, outliers=OUTLIER_FRACTION * (noise == "outliers"))


def observe_image(
    clean: Array, sigma: float, noise: str, rng: Rng, as_signal: bool = False
) -> tuple[Array, Observation]:
    """Return the target and the observation of an image. `as_signal` concatenates the even rows of a grey one."""
    if noise in SIMULATORS:
        pair, parameter, power = degrade_image(clean, min(sigma, MAX_SIMULATOR_SIGMA), noise, rng)
        spectrum = np.moveaxis(power[:, : power.shape[2]], 0, -1) if clean.ndim == 3 else power[0, : power.shape[2]]
        gaussian = hsa.noise.Gaussian(parameter * math.sqrt(spectrum.mean()), spectrum=spectrum)
        return pair.target, build_observation(pair.noisy, noise=gaussian)
    pair, parameter, power = degrade_image(clean, sigma, noise, rng)
    noisy, target, parameter = (x[::2].ravel() if as_signal else x for x in (pair.noisy, pair.target, parameter))
    model = build_noise_model(noise, parameter, pair.clip)
    if noise == "speckle" and not as_signal:  # It may be correlated.
        model = replace(model, spectrum=power[0, : power.shape[2]])
    return target, build_observation(noisy, noise=model)


def _sample_correlated_volume_noise(shape: Shape, rng: Rng) -> tuple[Array, Array]:
    """Return blurred noise of std 1, with CT's ramp filter within slices half of the time, and its spectrum."""
    widths = rng.uniform(0.3, 1.1, 2)[[0, 1, 1]] * [rng.random() < 0.4, 1, 1]
    ramp_exponent = sample_item([0, rng.uniform(0.6, 1.3)], rng)

    def compute_power(*frequencies: Array) -> Array:
        ramp = (np.hypot(frequencies[1], frequencies[2]) + 0.04) ** ramp_exponent
        return compute_gaussian_transfer(frequencies, widths) ** 2 * ramp + 1e-3

    noise = sample_filtered_noise(shape, lambda *frequencies: np.sqrt(compute_power(*frequencies)), rng, 3)
    return noise, compute_power(*np.ix_(*[np.linspace(0, 0.5, 7)] * 3))


def observe_volume(clean: Array, sigma: float, step: int, rng: Rng) -> tuple[Array, Observation]:
    """Return the target and the observation under white, correlated or Poisson noise, sometimes with missing voxels.

    A fourth axis of `clean` holds channels.
    """
    model: hsa.noise.Noise
    if (case := rng.random()) > 0.85:
        clean, gain = np.maximum(clean, 0), _sample_poisson_gain(clean, rng)
        noisy, model = gain * to_float32(rng.poisson(clean / gain)), hsa.noise.Poisson(gain)
    else:
        if case < 0.3 and clean.ndim == 3:  # Such a model is an estimate, and too low where the noise is strongest.
            noise, spectrum = _sample_correlated_volume_noise(clean.shape, rng)
            model = hsa.noise.Gaussian(sigma * rng.uniform(0.7, 1.05), spectrum=spectrum)
        else:
            noise, model = sample_white_noise(clean.shape, rng), hsa.noise.Gaussian(sigma)
        noisy = clean + sigma * (add_extreme_values(noise, 20, rng) if rng.random() < 0.45 else noise)
    mask = rng.random(clean.shape) < rng.uniform(0.05, 0.5) if rng.random() < 0.05 else None
    return clean, build_observation(
        noisy, noise=model, mask=mask, channel_axis=3 if clean.ndim == 4 else None, spacing=(step, 1, 1)
    )
