"""Faint features that users measure, in units of the noise's sigma."""

import numpy as np
from scipy import ndimage

from hsa._base.checks import Array
from training.sampling import (
    MAX_EXPONENT,
    Rng,
    sample_fractal_field,
    sample_gaussian_field,
    sample_item,
    sample_log_uniform,
    sample_weighted,
    to_float32,
)

DETAIL_PROBABILITY = 0.07  # For images that are not blank.
DETAIL_LOSS_WEIGHT = 4.0  # Erasing a feature is a worse fault than leaving noise in.


def _sample_squared_distances(size: int, count: int, rng: Rng) -> Array:
    """Return each pixel's squared distance from `count` random points."""
    rows, columns = (to_float32(np.arange(size) - rng.uniform(0, size, (count, 1))) ** 2 for _ in range(2))
    return rows[:, :, None] + columns[:, None, :]


def generate_spots(size: int, rng: Rng) -> Array:
    count = int(sample_log_uniform(rng, 3, 30) * (size / 80) ** 2)
    width, peak = sample_log_uniform(rng, 0.7, 3), sample_log_uniform(rng, 1.2, 11)
    if rng.random() < 0.4:  # Diffraction-limited, and at the limit of detection.
        width, peak = sample_log_uniform(rng, 0.9, 1.8), sample_log_uniform(rng, 1.5, 3.2)
    peaks = peak * np.exp(rng.normal(size=count) * sample_item([0, 0.2, 0.8], rng))
    distances = np.arange(size) - rng.uniform(0, size, (2, count, 1))
    rows, columns = np.exp(-np.minimum(distances**2 / (2 * width**2), MAX_EXPONENT))
    return (rows.T * peaks) @ columns


def generate_isolated_pixels(size: int, rng: Rng) -> Array:
    heights = np.exp(rng.uniform(np.log(8), np.log(20), (size, size))) * sample_item([1, 1, -1], rng)
    return heights * (rng.random((size, size)) < sample_log_uniform(rng, 3e-4, 5e-3))


def generate_filaments(size: int, rng: Rng) -> Array:
    field = sample_gaussian_field((size, size), rng.uniform(8, 20), rng)
    distance = (field - np.median(field)) / (np.hypot(*np.gradient(field)) + 1e-9)
    exponent = np.minimum((distance / sample_log_uniform(rng, 0.6, 2)) ** 2 / 2, MAX_EXPONENT)
    return sample_log_uniform(rng, 0.6, 6) * np.exp(-exponent)


def generate_gratings(size: int, rng: Rng) -> Array:
    y, x = np.indices((size, size)) - size / 2
    total = np.zeros((size, size))
    for _ in range(sample_item([1, 1, 2], rng)):
        angle = rng.uniform(0, np.pi) if rng.random() < 0.7 else rng.integers(4) * np.pi / 4
        position = x * np.cos(angle) + y * np.sin(angle) + sample_item([0, rng.normal() * 0.003], rng) * (x * x + y * y)
        cosine = np.cos(2 * np.pi * position / sample_log_uniform(rng, 2.2, 24) + rng.uniform(0, 7))
        total += sample_log_uniform(rng, 0.3, 8) * (cosine if rng.random() < 0.75 else np.tanh(3 * cosine))
    return total * (_sample_squared_distances(size, 1, rng)[0] < sample_log_uniform(rng, 20, 250) ** 2)


def generate_faint_discs(size: int, rng: Rng) -> Array:
    count, radius = int(rng.integers(1, 6)), sample_log_uniform(rng, 3, 18)
    height = sample_log_uniform(rng, 2.2, 7) / radius * sample_item([1, -1], rng)
    depth = (radius - np.sqrt(_sample_squared_distances(size, count, rng))) / sample_item([0.01, 1, 2.5], rng)
    return np.tensordot(height * np.exp(0.2 * rng.normal(size=count)), np.clip(0.5 + depth, 0, 1), 1)


def generate_star_field(size: int, rng: Rng) -> Array:
    """Return point sources with power-law fluxes, from sparse to crowded, on an optional nebula."""
    count, width = int(size**2 * sample_log_uniform(rng, 5e-4, 0.35)) + 1, sample_log_uniform(rng, 0.6, 2.2)
    peaks = np.minimum(sample_log_uniform(rng, 0.3, 8) * (1 + rng.pareto(rng.uniform(0.7, 1.8), count)), 3000)
    supersampled = np.zeros((2 * size, 2 * size), np.float32)
    np.add.at(supersampled, tuple(rng.integers(2 * size, size=(2, count))), peaks * 8 * np.pi * width**2)
    halo = sample_item([0, rng.uniform(0, 0.4)], rng)
    image = (1 - halo) * ndimage.gaussian_filter(supersampled, 2 * width)[::2, ::2]
    image += halo * ndimage.gaussian_filter(ndimage.uniform_filter(supersampled, 2)[::2, ::2], 2.5 * width)
    if rng.random() < 0.5:
        image += sample_log_uniform(rng, 0.2, 8) * sample_fractal_field(size, rng.uniform(1.2, 2), rng)
    return image


DETAIL_WEIGHTS = {
    generate_spots: 4,
    generate_isolated_pixels: 2,
    generate_filaments: 1,
    generate_gratings: 1,
    generate_faint_discs: 3,
    generate_star_field: 1,
    None: 1,
}


def compute_detail_mask(detail: Array) -> Array:
    return np.minimum(np.abs(detail) / 0.25, 1)


def compute_loss_weights(detail_mask: Array) -> Array:
    return 1 + (DETAIL_LOSS_WEIGHT - 1) * detail_mask


def add_details(clean: Array, kind: str, sigma: float, rng: Rng) -> tuple[Array, Array]:
    """Add features to most blank images and to some others. Return the image and a soft mask of the features."""
    generate = sample_weighted(DETAIL_WEIGHTS, rng) if kind == "blank" or rng.random() < DETAIL_PROBABILITY else None
    if generate is None:
        return clean, np.zeros(clean.shape[:2], np.float32)
    detail = to_float32(generate(len(clean), rng))
    mask = compute_detail_mask(detail) * (generate is not generate_gratings)
    if clean.ndim == 3:
        detail = detail[..., None] * to_float32(rng.choice([1, rng.random()], 3))
    return clean + sigma * detail, mask
