"""Noise of radar, sonar and depth cameras, and of the amplifiers behind one-dimensional signals."""

import numpy as np
from scipy import fft

from hsa._base.checks import Array
from training.degradations.pair import TrainingPair
from training.degradations.scientific import add_channel_axis, add_detector_noise
from training.sampling import (
    Rng,
    compute_gaussian_transfer,
    sample_filtered_noise,
    sample_item,
    sample_log_uniform,
    sample_white_noise,
    to_float32,
)


def simulate_depth_camera(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    """Noise that grows as a power of the distance. It is blurred, or has a power-law spectrum."""
    width, white = rng.uniform(0, 2.5), sample_item([0, sample_log_uniform(rng, 0.01, 0.3)], rng)
    if rng.random() < 0.75:
        noise = sample_filtered_noise(clean.shape, lambda *f: compute_gaussian_transfer(f, (width, width)), rng)
    else:
        slope, offset = rng.uniform(0.5, 1.8), sample_log_uniform(rng, 0.01, 0.1)
        noise = sample_filtered_noise(clean.shape, lambda v, u: (np.hypot(v, u) + offset) ** -slope, rng)
    noise += white * sample_white_noise(clean.shape, rng)
    return TrainingPair(clean + sigma * (clean / clean.mean()) ** sample_item([0, 1, 2, 2], rng) * noise, clean)


def simulate_band_limited_speckle(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    """Speckle under a rectangular or Hamming aperture, over a noise floor, as intensity, amplitude or logarithm."""
    shape, look_count = clean.shape[:2], sample_item([1, 1, 1, 2, 4], rng)
    cutoffs, taper = rng.uniform(0.12, 0.55) * np.exp(0.25 * rng.normal(size=2)), rng.uniform(0, 0.46)
    rows, columns = (
        (np.abs(f) < 1) * (1 - taper + taper * np.cos(np.pi * f))
        for f in (fft.fftfreq(n) / cutoff for n, cutoff in zip(shape, cutoffs, strict=True))
    )
    aperture = to_float32(np.outer(rows, columns) + sample_log_uniform(rng, 1e-3, 0.1))
    scatterers = sample_white_noise((look_count, shape[0], 2 * shape[1]), rng).view(np.complex64)
    speckle = np.mean(np.abs(fft.ifft2(aperture * scatterers)) ** 2, 0)
    speckle = add_channel_axis(speckle / speckle.mean(), clean)
    if rng.random() < 0.35:
        logs = np.log(speckle + sample_log_uniform(rng, 1e-4, 0.1))
        return TrainingPair(clean + sigma * (logs - logs.mean()) / logs.std(), clean)
    reflectivity = (np.maximum(clean, 0) + 3) ** rng.uniform(1, 2)
    speckle **= sample_item([1, 0.5], rng)
    reflectivity *= 100 / reflectivity.mean()
    return TrainingPair(reflectivity * speckle / speckle.mean(), reflectivity)


def simulate_amplifier(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    """The noise of a signal after a low-pass filter, with white noise on top."""
    width, white = sample_log_uniform(rng, 0.3, 1.5), sample_log_uniform(rng, 0.02, 0.7)
    noise = sample_filtered_noise(
        clean.shape, lambda f: np.hypot(compute_gaussian_transfer([f], [width]), white), rng, 1
    )
    return add_detector_noise(clean, sigma * noise, rng)


def simulate_sparse_counts(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    """Under a few photons a pixel, each a pulse of random height, with read noise. `sigma` has no effect."""
    positive = clean.clip(0)
    gain, gamma_shape = (float(positive.mean()) + 1) / sample_log_uniform(rng, 0.1, 3), sample_log_uniform(rng, 1, 50)
    pulses = to_float32(rng.gamma(rng.poisson(positive / gain) * gamma_shape + 1e-9)) / gamma_shape
    read_noise = sample_log_uniform(rng, 0.01, 0.4) * sample_white_noise(clean.shape, rng)
    return TrainingPair(gain * (pulses + read_noise), positive)
