"""Noise of detectors, scanners, CT, MRI and coherent imaging."""

import math

import numpy as np
from scipy import fft, ndimage

from hsa._base.checks import Array
from training.degradations.pair import UINT8_RANGE, TrainingPair
from training.sampling import (
    Rng,
    Shape,
    Transfer,
    apply_transfer,
    compute_gaussian_transfer,
    sample_filtered_noise,
    sample_gaussian_field,
    sample_item,
    sample_log_uniform,
    sample_spline_field,
    sample_weighted,
    sample_white_noise,
    to_float32,
)

EXTREME_VALUE_SIGMAS = (4.3, 6.2)  # Noise reaches these somewhere in a large image, but hardly ever in a crop.


def add_channel_axis(plane: Array, image: Array) -> Array:
    """Reshape `plane` to broadcast against `image`, which may have a channel axis."""
    return plane.reshape(plane.shape + (1,) * (image.ndim - 2))


def add_extreme_values(noise: Array, count: int, rng: Rng) -> Array:
    """Condition stationary `noise`, of any dimension, on an extreme value at each of `count` random indices."""
    autocovariance = fft.irfftn(np.abs(fft.rfftn(noise)) ** 2, noise.shape)
    offsets = np.arange(-5, 6)
    kernel = autocovariance[np.ix_(*(offsets % n for n in noise.shape))] / max(autocovariance.flat[0], 1e-9)
    kernel *= np.abs(kernel) > 0.05
    result, std = noise.copy(), float(noise.std())
    for index in rng.integers(noise.shape, size=(count, noise.ndim)):
        value = rng.uniform(*EXTREME_VALUE_SIGMAS) * sample_item([-1, 1], rng) * std
        window = np.ix_(*((centre + offsets) % n for centre, n in zip(index, noise.shape, strict=True)))
        result[window] += (value - result[*index]) * kernel
    return result


def add_detector_noise(clean: Array, noise: Array, rng: Rng) -> TrainingPair:
    """Add `noise`. Half of the time its variance is linear in the intensity, as under photon counting."""
    if rng.random() < 0.5:
        return TrainingPair(clean + noise, clean)
    dark_level, mean_intensity = sample_log_uniform(rng, 1, 60), max(float(clean.mean()), 0)

    def compute_noise_level(intensity: Array) -> Array:
        return np.sqrt((np.maximum(intensity, 0) + dark_level) / (mean_intensity + dark_level))

    return TrainingPair(clean + noise * compute_noise_level(clean), clean, compute_noise_level)


def simulate_white(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    """Uncorrelated noise, under one of the noise level functions of real detectors."""
    positive, noise = clean.clip(0), sample_white_noise(clean.shape, rng)
    match sample_weighted({"constant": 0.66, "photons": 0.22, "speckle": 0.07, "quadratic": 0.05}, rng):
        case "photons":
            gain = (sigma * sample_item([1, 1, 3], rng)) ** 2 / (float(positive.mean()) + 1)
            counts: Array = rng.poisson(positive / gain)
            if rng.random() < 0.5:  # The excess noise of an electron multiplier.
                gamma_shape = sample_log_uniform(rng, 1, 20)
                counts = rng.gamma(counts * gamma_shape + 1e-9) / gamma_shape
            read_noise = sample_item([0, sigma * rng.random() / 2], rng)
            return TrainingPair(gain * to_float32(counts) + read_noise * noise, positive)
        case "speckle":
            return TrainingPair(
                positive * sample_gamma_speckle(clean.shape, sample_log_uniform(rng, 1, 30), rng), positive
            )
        case "quadratic":
            noise *= ((positive + 60) / (positive.mean() + 60)) ** 2
    return TrainingPair(clean + sigma * noise, clean)


def simulate_smoothed(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    """Noise under a possibly anisotropic blur of up to 2.2 pixels, with optional white noise on top."""
    widths = rng.uniform(0.2, sample_item([1, 2.2], rng)) * np.exp(rng.normal(size=2) * sample_item([0, 0.3], rng))
    white = sample_item([0, sample_log_uniform(rng, 0.01, 0.5)], rng)
    noise = sample_filtered_noise(clean.shape, lambda *f: np.hypot(compute_gaussian_transfer(f, widths), white), rng)
    return add_detector_noise(clean, sigma * noise, rng)


def simulate_blurred(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    return TrainingPair(clean + sigma * sample_gaussian_field(clean.shape, rng.uniform(0.5, 2.3), rng), clean)


def simulate_two_scale(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    """Fine and coarse noise, as a denoiser of limited support leaves them."""
    widths = rng.uniform(0.3, 1.2), rng.uniform(1.2, 3.5)
    coarse_power, white_power = sample_log_uniform(rng, 0.3, 2.5), sample_log_uniform(rng, 1e-3, 0.1)

    def compute_transfer(*frequencies: Array) -> Array:
        fine, coarse = (compute_gaussian_transfer(frequencies, (width, width)) ** 2 for width in widths)
        return np.sqrt(fine + coarse_power * coarse + white_power)

    return add_detector_noise(clean, sigma * sample_filtered_noise(clean.shape, compute_transfer, rng), rng)


def simulate_random_spectrum(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    """Stationary noise with a smooth random log spectrum, which may be skewed."""
    weights = rng.normal(size=(3, 3)) * rng.uniform(0.05, 0.5) / np.sqrt(1 + np.add.outer(range(3), range(3)))
    slope, skew = sample_item([0, rng.uniform(0, 0.6)], rng), sample_item([0, 0, rng.normal() * 0.2], rng)

    def compute_transfer(v: Array, u: Array) -> Array:
        rows, columns = (np.cos(2 * np.pi * np.outer(f, range(3))) for f in (v, u))
        return np.exp(rows @ weights @ columns.T) * (np.hypot(v, u) + 0.02) ** -slope

    noise = sample_filtered_noise(clean.shape, compute_transfer, rng)
    return add_detector_noise(clean, sigma * (noise + skew * (noise**2 - 1)) / math.sqrt(1 + 2 * skew**2), rng)


def simulate_scanner(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    """A point scanner: skewed pulses, filtered along the scan line by an amplifier that lags or rings."""
    response, gamma_shape = rng.uniform(-0.25, 0.7) ** np.arange(8), sample_log_uniform(rng, 0.5, 30)
    pulses = (rng.standard_gamma(gamma_shape, clean.shape, np.float32) - gamma_shape) / math.sqrt(gamma_shape)
    noise = ndimage.convolve1d(pulses, response / np.linalg.norm(response), int(rng.integers(2)), origin=-3)
    return add_detector_noise(clean, sigma * noise, rng)


def _make_ct_transfer(width: float, anisotropy: float, angle: float, offset: float) -> Transfer:
    """Return a windowed ramp filter, with more power along the most attenuated rays."""

    def compute_transfer(v: Array, u: Array) -> Array:
        power = (np.hypot(v, u) + offset) * np.exp(anisotropy * np.cos(2 * np.arctan2(v, u) + angle))
        return np.sqrt(power) * compute_gaussian_transfer((v, u), (width, width))

    return compute_transfer


def simulate_ct(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    """Stationary noise of filtered back-projection."""
    anisotropy = sample_item([0, rng.uniform(0, 1.5)], rng)
    transfer = _make_ct_transfer(rng.uniform(0.25, 1.4), anisotropy, rng.uniform(0, 2 * np.pi), 0.004)
    return TrainingPair(clean + sigma * sample_filtered_noise(clean.shape, transfer, rng), clean)


def simulate_body_ct(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    """CT whose streak direction varies across the image, and whose centre is noisiest."""
    size, width, anisotropy = len(clean), rng.uniform(0.4, 1.1), sample_log_uniform(rng, 0.7, 4)
    noise, power, variation = np.zeros_like(clean), np.zeros((size, size), np.float32), rng.uniform(0.4, 1.5)
    for angle in (np.arange(4) * np.pi / 2 + rng.uniform(0, np.pi)).tolist():
        amplitude = np.exp(variation * sample_spline_field(size, 3, rng))
        streaks = sample_filtered_noise(clean.shape, _make_ct_transfer(width, anisotropy, angle, 0.01), rng)
        noise += add_channel_axis(amplitude, clean) * streaks
        power += amplitude**2
    radius = np.hypot(*(np.indices((size, size)) * 2 / size - 1 + rng.normal(size=(2, 1, 1)) * 0.15))
    radius *= np.exp(0.12 * sample_spline_field(size, 4, rng))
    profile = np.exp(rng.uniform(0, 1.3) * (0.5 - np.tanh((radius / rng.uniform(0.6, 1.1)) ** rng.uniform(2, 4))))
    return TrainingPair(clean + sigma * add_channel_axis(to_float32(profile / np.sqrt(power)), clean) * noise, clean)


def simulate_mri(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    """The magnitude of a band-limited complex image, as after zero filling or apodisation in k-space."""
    cutoffs, order = rng.uniform(0.2, 0.7, 2), sample_item([2, 6, 30], rng)

    def compute_transfer(v: Array, u: Array) -> Array:
        return np.exp(-(np.abs(v / cutoffs[0]) ** order) - np.abs(u / cutoffs[1]) ** order) + 1e-3

    magnitude = np.abs(apply_transfer(clean, compute_transfer))
    real, imaginary = (sigma * sample_filtered_noise(clean.shape, compute_transfer, rng) for _ in range(2))
    return TrainingPair(np.hypot(magnitude + real, imaginary), np.hypot(magnitude, sigma))


def sample_gamma_speckle(shape: Shape, look_count: float, rng: Rng) -> Array:
    """Return uncorrelated speckle intensity of mean 1."""
    return rng.standard_gamma(look_count, shape, np.float32) / look_count


def sample_correlated_speckle(clean: Array, rng: Rng) -> Array:
    """Return speckle intensity of mean 1, under a point spread of up to 2 pixels, averaged over 1 to 6 looks."""
    widths = (rng.random() < 0.8) * sample_log_uniform(rng, 0.3, 1.6) * np.exp(rng.normal(size=2) * 0.3)
    amplitudes = sample_gaussian_field((*clean.shape[:2], 2 * sample_item([1, 1, 1, 2, 3, 6], rng)), widths, rng)
    return add_channel_axis(np.mean(amplitudes**2, -1), clean)


def simulate_log_speckle(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    """OCT and B-mode ultrasound: speckle after logarithmic or power compression, often clipped."""
    speckle = sample_correlated_speckle(clean, rng)
    compressed = speckle ** rng.uniform(0.1, 0.5) if rng.random() < 1 / 3 else np.log(speckle + 1e-4)
    noisy = clean + sigma * (compressed - compressed.mean()) / compressed.std()
    if rng.random() < 0.5:
        return TrainingPair(np.rint(noisy.clip(*UINT8_RANGE)), clean.clip(*UINT8_RANGE), clip=UINT8_RANGE)
    return TrainingPair(noisy, clean)


def simulate_multiplicative_speckle(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    """Radar and ultrasound, as intensity or amplitude. The number of looks sets the noise level, not `sigma`."""
    speckle = sample_correlated_speckle(clean, rng) ** sample_item([1, 0.5, 0.5], rng)
    clean = np.maximum(clean, 0) + 3
    return TrainingPair(clean * speckle / speckle.mean(), clean, lambda intensity: np.maximum(intensity, 3))
