"""Instruments that record a complex field and display its magnitude: radar, ultrasound, OCT and MRI.

The point spread acts on the scene and on its speckle together, so the scene is never sharper than the noise.
"""

import math

import numpy as np
from scipy import fft, special

from hsa._base.checks import Array
from training.degradations.pair import UINT8_RANGE, TrainingPair
from training.degradations.scientific import add_channel_axis
from training.sampling import (
    Rng,
    compute_gaussian_transfer,
    sample_gaussian_field,
    sample_item,
    sample_log_uniform,
    sample_spline_field,
    sample_white_noise,
    to_float32,
)

MAX_LOG_CONTRAST = 10.0  # Of the reflectivity, so that float32 transforms resolve its darkest parts.


def _sample_complex_noise(count: int, shape: tuple[int, ...], rng: Rng) -> Array:
    """Return `count` fields of unit power."""
    return sample_white_noise((count, shape[0], 2 * shape[1]), rng).view(np.complex64) / math.sqrt(2)


def _sample_aperture(shape: tuple[int, ...], min_cutoff: float, rng: Rng) -> Array:
    """Return a Gaussian or a tapered rectangular transfer function, which preserves the power of white noise."""
    frequencies = [fft.fftfreq(length) for length in shape]
    cutoffs = sample_log_uniform(rng, min_cutoff, 0.7) * np.exp(0.25 * rng.normal(size=2))
    if rng.random() < 0.4:
        aperture = compute_gaussian_transfer(np.ix_(*frequencies), 0.25 / cutoffs)
    else:
        taper = rng.uniform(0, 0.46)
        rows, columns = (
            (np.abs(f) < cutoff) * (1 - taper + taper * np.cos(np.pi * f / cutoff))
            for f, cutoff in zip(frequencies, cutoffs, strict=True)
        )
        aperture = to_float32(np.outer(rows, columns))
    return aperture / np.sqrt(np.mean(aperture**2))


def _record_speckle(reflectivity: Array, noise_floor: float, look_count: int, rng: Rng) -> tuple[Array, Array]:
    """Return the intensity and its expected value. The receiver's noise is white, and the speckle is not."""
    shape, aperture = reflectivity.shape, _sample_aperture(reflectivity.shape, 0.15, rng)
    field = fft.ifft2(aperture * fft.fft2(np.sqrt(reflectivity) * _sample_complex_noise(look_count, shape, rng)))
    field += math.sqrt(noise_floor) * _sample_complex_noise(look_count, shape, rng)
    blurred = fft.irfft2(fft.rfft2(reflectivity) * fft.rfft2(np.abs(fft.ifft2(aperture)) ** 2), shape)
    return np.mean(np.abs(field) ** 2, 0), np.maximum(blurred, reflectivity.min()) + noise_floor


def simulate_radar(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    """The amplitude or the intensity of a grey scene. The number of looks sets the noise level, not `sigma`."""
    look_count, exponent = sample_item([1, 1, 1, 2, 4], rng), sample_item([0.5, 0.5, 0.5, 1], rng)
    reflectivity = ((clean.clip(0) + 3) / (clean.clip(0).mean() + 3)) ** rng.uniform(1, 2.5)
    intensity, expected = _record_speckle(reflectivity, sample_log_uniform(rng, 1e-3, 0.1), look_count, rng)
    gamma_moment = math.gamma(look_count + exponent) / math.gamma(look_count) / look_count**exponent
    return TrainingPair(60 * intensity**exponent, 60 * gamma_moment * expected**exponent)


def simulate_tomogram(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    """OCT and B-mode ultrasound of a grey scene, in decibels. Dark regions show only the receiver's noise."""
    look_count = sample_item([1, 1, 1, 2, 4], rng)
    scale = sigma / math.sqrt(special.polygamma(1, look_count))
    logs = (clean - clean.min()) * min(1 / scale, MAX_LOG_CONTRAST / (float(np.ptp(clean)) + 1))
    noise_floor = sample_item([0.01, math.exp(np.quantile(logs, rng.uniform(0, 0.7)) + rng.uniform(0, 2))], rng)
    intensity, expected = _record_speckle(np.exp(logs), noise_floor, look_count, rng)
    offset = float(clean.min()) + rng.uniform(0, 2) * sigma - scale * math.log(1 + noise_floor)
    log_bias = float(special.digamma(look_count)) - math.log(look_count)
    noisy, target = offset + scale * np.log(intensity + 1e-6), offset + scale * (np.log(expected) + log_bias)
    if rng.random() < 0.5:
        return TrainingPair(np.rint(noisy.clip(*UINT8_RANGE)), target.clip(*UINT8_RANGE), clip=UINT8_RANGE)
    return TrainingPair(noisy, target)


def simulate_parallel_mri(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    """The root sum of squares of several coils, with an uneven noise gain and fluctuations of the tissue itself."""
    shape, coil_count = clean.shape[:2], sample_item([1, 1, 2, 4], rng)
    aperture = _sample_aperture(shape, 0.25, rng)
    std = sigma * np.exp(rng.uniform(0, 0.35) * sample_spline_field(len(clean), rng.integers(2, 5), rng))
    magnitude = np.abs(fft.ifft2(fft.fft2(clean, axes=(0, 1)) * add_channel_axis(aperture / aperture[0, 0], clean),
                                 axes=(0, 1)))  # fmt: skip
    noise = math.sqrt(2) * std * fft.ifft2(aperture * _sample_complex_noise(coil_count, shape, rng), norm="ortho")
    fluctuation = sample_item([0, rng.uniform(0.2, 1.2)], rng) * sigma / (float(magnitude.mean()) + 4 * sigma)
    tissue = magnitude * (1 + fluctuation * sample_gaussian_field(clean.shape, rng.uniform(0.3, 1), rng))
    in_phase, others = noise[0].real, (np.abs(noise) ** 2).sum(0) - noise[0].real ** 2
    noisy = np.sqrt((tissue + add_channel_axis(in_phase, clean)) ** 2 + add_channel_axis(others.clip(0), clean))
    return TrainingPair(noisy, np.sqrt(magnitude**2 + (2 * coil_count - 1) * add_channel_axis(std, clean) ** 2))


def simulate_echo_planar(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    """Fast MRI of a grey scene. Partial Fourier sampling and decay blur one axis, and pulsation adds coarse noise."""
    shape, coil_count, size = clean.shape, sample_item([1, 1, 2, 4], rng), len(clean)
    readout, phase = np.meshgrid(*map(fft.fftfreq, shape), indexing=sample_item(["ij", "xy"], rng))
    decay = sample_item([0, 1, 1], rng) * rng.uniform(0, 3)
    aperture = np.exp(-decay * np.abs(phase)) * (phase >= -sample_item([0.5, 0.375, 0.25, 0.125], rng))
    aperture *= compute_gaussian_transfer((readout, phase), [rng.uniform(0, 0.5)] * 2)
    aperture = to_float32(aperture / (1 + (np.hypot(readout, phase) / rng.uniform(0.4, 0.8)) ** 12))
    magnitude = np.abs(fft.ifft2(fft.fft2(clean) * aperture))
    std = sigma * np.exp(rng.uniform(0, 0.3) * sample_spline_field(size, rng.integers(2, 5), rng))
    noise = fft.ifft2(aperture * _sample_complex_noise(coil_count, shape, rng), norm="ortho")
    noise *= std * math.sqrt(2 / np.mean(aperture**2))
    pulsation = sample_gaussian_field(shape, rng.uniform(0.4, 1.1) * np.exp(0.4 * rng.normal(size=2)), rng)
    amplitude = sample_item([0, 1, 1], rng) * rng.uniform(0.2, 1) * sigma
    tissue = magnitude + amplitude * pulsation * (magnitude / (magnitude.mean() + sigma)) ** rng.uniform(0.3, 1)
    noisy = np.sqrt(np.abs(tissue + noise[0]) ** 2 + (np.abs(noise[1:]) ** 2).sum(0))
    return TrainingPair(noisy, np.sqrt(magnitude**2 + (2 * coil_count - 1) * std**2))
