"""Grey images that resemble noise, which the noise estimator must tell apart from it."""

import math
import string
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from hsa._base.checks import Array
from training.datasets.crops import sample_pooled_scene
from training.datasets.details import generate_star_field
from training.datasets.source import ImageSource, crop_randomly
from training.datasets.synthetic_images import FONT_NAMES, load_font
from training.sampling import (
    Rng,
    sample_filtered_noise,
    sample_item,
    sample_log_uniform,
    sample_spline_field,
    to_float32,
)


def generate_fringes(size: int, source: ImageSource, rng: Rng) -> Array:
    """Return interference fringes, from straight ones to a zone plate."""
    y, x = np.indices((size, size)) - rng.uniform(0, size, (2, 1, 1))
    total = 128 + sample_spline_field(size, 3, rng) * sample_item([0, 20], rng)
    for _ in range(sample_item([1, 1, 1, 2], rng)):
        angle = rng.uniform(0, np.pi) if rng.random() < 0.8 else rng.integers(4) * np.pi / 4
        period = sample_log_uniform(rng, 2.1, 14) if rng.random() < 0.7 else rng.integers(3, 9)
        cycles = (x * np.cos(angle) + y * np.sin(angle)) / period
        cycles += sample_item([0, 0, 1], rng) * sample_spline_field(size, 4, rng)
        if rng.random() < 0.3:
            cycles = (x * x + y * y) * sample_log_uniform(rng, 0.08, 0.5) / size
        cosine = np.cos(2 * np.pi * cycles + rng.uniform(0, 7))
        total = total + sample_log_uniform(rng, 10, 120) * (cosine if rng.random() < 0.8 else np.tanh(3 * cosine))
    return total


def generate_text(size: int, source: ImageSource, rng: Rng) -> Array:
    """Return a page of small text, or of text too small to resolve."""
    height = int(rng.integers(6, 15))
    if rng.random() < 0.35:
        marks = to_float32(rng.random((size, size)) < rng.uniform(0.15, 0.5))
        marks = ndimage.gaussian_filter(marks, rng.uniform(0.2, 0.8))
        lines = np.arange(size)[:, None] % height < height - rng.integers(3, 5)
        return np.rot90(rng.uniform(170, 250) - rng.uniform(60, 170) * marks * lines, int(rng.integers(2)))
    font = load_font(sample_item(FONT_NAMES[:2], rng), height)
    page, foreground = Image.new("L", (size, size), int(rng.integers(170, 256))), int(rng.integers(120))
    letters = list(sample_item([string.ascii_lowercase + "    ", string.ascii_uppercase + string.digits], rng))
    for y in range(-3, size, int(height * rng.uniform(1.1, 1.7))):
        ImageDraw.Draw(page).text((-3, y), "".join(rng.choice(letters, 2 * size // height)), foreground, font)
    return np.rot90(to_float32(page), int(rng.integers(2)))


def generate_power_law_texture(size: int, source: ImageSource, rng: Rng) -> Array:
    offset, slope = sample_log_uniform(rng, 0.003, 0.03), rng.uniform(1.2, 2.2)
    texture = sample_filtered_noise((size, size), lambda v, u: (np.hypot(v, u) + offset) ** -slope, rng)
    texture = 1 + sample_log_uniform(rng, 0.05, 0.4) * texture
    if rng.random() < 0.4:
        return texture * crop_randomly(sample_pooled_scene("hard_edges", source, rng, size), size, rng)[..., 0]
    return 128 * texture


def _generate_material(size: int, rng: Rng) -> Array:
    """Return a zero-mean texture like plaster, wood, water or foliage, under a lens blur."""
    angle, elongation = (
        sample_item([0, rng.uniform(0, np.pi)], rng),
        sample_item([1, sample_log_uniform(rng, 1, 6)], rng),
    )
    offset, slope = sample_log_uniform(rng, 0.005, 0.08), rng.uniform(0.6, 1.8)

    def compute_transfer(v: Array, u: Array) -> Array:
        along, across = v * math.cos(angle) + u * math.sin(angle), u * math.cos(angle) - v * math.sin(angle)
        return (np.hypot(elongation * along, across) + offset) ** -slope

    field = sample_filtered_noise((size, size), compute_transfer, rng)
    field -= field.mean()
    field = sample_item([field, np.abs(field), np.tanh(2 * field), np.exp(field / 2)], rng) * sample_item([-1, 1], rng)
    field = ndimage.gaussian_filter(field - field.mean(), rng.uniform(0.2, 1))
    return field / field.std() * np.exp(sample_spline_field(size, rng.integers(3, 12), rng) * rng.uniform(0.05, 0.5))


def _generate_weave(size: int, rng: Rng) -> Array:
    """Return a zero-mean texture like cloth, knitwear or tiles: a warped lattice, often aliased, of uneven threads."""
    y, x = to_float32(np.indices((size, size)))
    angle, warp = sample_item([0.05, 1], rng) * rng.uniform(0, np.pi), sample_log_uniform(rng, 0.2, 3)
    period, jitter = sample_log_uniform(rng, 1.6, 7), sample_log_uniform(rng, 0.02, 0.3)

    def generate_threads(direction: float) -> Array:
        cycles = (x * math.cos(direction) + y * math.sin(direction)) / (period * rng.uniform(0.8, 1.4))
        irregularity = sample_spline_field(size, max(size // int(rng.integers(2, 8)), 2), rng)
        return np.cos(2 * np.pi * (cycles + warp * sample_spline_field(size, 4, rng) + jitter * irregularity))

    first, second = generate_threads(angle), generate_threads(angle + rng.uniform(1.2, 1.9))
    lattice = first + rng.random() * second + rng.random() * first * second
    texture = lattice + sample_log_uniform(rng, 0.2, 1.5) * _generate_material(size, rng)
    return texture / texture.std()


def generate_collage(size: int, source: ImageSource, rng: Rng) -> Array:
    """Return regions of different materials. Each may resemble noise, but noise would be the same in all.

    In half of the images the contrast of a texture is proportional to the illumination, as that of speckle is.
    """
    contrast, is_multiplicative = sample_log_uniform(rng, 2, 20), rng.random() < 0.5
    weave_probability = sample_item([0, 0.3, 0.9], rng)

    def generate_region() -> Array:
        texture = (_generate_weave if rng.random() < weave_probability else _generate_material)(size, rng)
        texture = contrast * sample_log_uniform(rng, 0.25, 1.5) * texture
        shading = sample_spline_field(size, 3, rng)
        if is_multiplicative:
            return sample_log_uniform(rng, 12, 190) * np.exp(rng.uniform(0.05, 0.3) * shading + texture / 110)
        return rng.uniform(40, 215) + 8 * shading + texture

    image = generate_region()
    for _ in range(rng.integers(1, 4)):
        field = sample_spline_field(size, rng.integers(2, 5), rng) + 0.1 * sample_spline_field(size, 20, rng)
        image += np.clip((np.quantile(field, rng.uniform(0.1, 0.5)) - field) * 30, 0, 1) * (generate_region() - image)
    return image


def generate_relief(size: int, source: ImageSource, rng: Rng) -> Array:
    """Return the heights of eroded terrain or of a fractured surface, with creases at every scale, or their shading."""
    wavelength, persistence = sample_log_uniform(rng, 12, 60), rng.uniform(0.3, 0.6)
    height, amplitude = np.zeros((size, size), np.float32), 1.0
    while wavelength > 2.5:
        octave = np.abs(sample_spline_field(size, max(round(2 * size / wavelength), 2), rng))
        height += amplitude * octave * (1 + rng.random() * height)
        wavelength, amplitude = wavelength / 2, amplitude * persistence
    height = ndimage.gaussian_filter(height, rng.uniform(0.2, 0.9))
    image = np.gradient(height, axis=int(rng.integers(2))) if rng.random() < 0.3 else height
    return 128 + sample_item([-1, 1], rng) * sample_log_uniform(rng, 12, 60) * (image - image.mean()) / image.std()


def generate_point_sources(size: int, source: ImageSource, rng: Rng) -> Array:
    width = sample_log_uniform(rng, 0.3, 2.5)
    density = sample_log_uniform(rng, 1e-4, 0.03) / (1 + width**2)
    points = (rng.random((size, size)) < density) * rng.exponential(size=(size, size))
    scale = (1 + 6 * width**2) * sample_log_uniform(rng, 15, 150)
    return rng.uniform(3, 100) + scale * ndimage.gaussian_filter(points, width)


def generate_stars(size: int, source: ImageSource, rng: Rng) -> Array:
    return 20 + sample_log_uniform(rng, 1, 10) * generate_star_field(size, rng)


TEXTURE_GENERATORS: dict[str, Callable[[int, ImageSource, Rng], Array]] = {
    "fringes": generate_fringes,
    "text": generate_text,
    "power_law": generate_power_law_texture,
    "collage": generate_collage,
    "relief": generate_relief,
    "point_sources": generate_point_sources,
    "stars": generate_stars,
}
