"""Clean grey images that only the noise estimator is trained on: fine anatomy, elevation models and line art."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from hsa._base.checks import Array
from training.datasets.source import ImageSource
from training.datasets.specimens import generate_anatomy
from training.sampling import (
    Rng,
    sample_gaussian_field,
    sample_item,
    sample_log_uniform,
    sample_spline_field,
    to_float32,
)

MIN_ANATOMY_SIDE = 48  # A smaller image is a crop, as a whole body would be unresolved.


def generate_trabeculae(size: int, source: ImageSource, rng: Rng) -> Array:
    """Return anatomy in which some tissues hold thin septa, as spongy bone, fat and muscle do."""
    widths = sample_log_uniform(rng, 1, 3) * np.exp(rng.normal(size=2) * 0.5)
    field = sample_gaussian_field((size, size), np.maximum(widths, 0.8), rng)
    septa = np.exp(-((field / rng.uniform(0.2, 0.6)) ** 2))
    septa *= np.exp(rng.uniform(0.2, 0.7) * sample_gaussian_field((size, size), rng.uniform(2, 8), rng).clip(-4, 4))
    region = (rng.uniform(0.5, 2) + sample_spline_field(size, rng.integers(2, 6), rng)).clip(0, 1)
    contrast = sample_item([-1, -1, 1], rng) * sample_log_uniform(rng, 0.06, 0.4)
    texture = ndimage.gaussian_filter(septa, rng.uniform(0.3, 1))
    return generate_anatomy(size, source, rng) * np.exp(contrast * region * texture)


def generate_coarse_anatomy(size: int, source: ImageSource, rng: Rng) -> Array:
    """Return anatomy with folds of a few pixels, as functional and diffusion MRI sample a brain."""
    side = max(size, MIN_ANATOMY_SIDE)
    folds = np.abs(sample_gaussian_field((2 * side, 2 * side), rng.uniform(1.5, 6), rng))
    contrast = sample_item([-1, 1], rng) * sample_log_uniform(rng, 0.15, 1.2)
    region = (rng.uniform(0, 1.5) + sample_spline_field(2 * side, rng.integers(3, 9), rng)).clip(0, 1)
    image = generate_anatomy(2 * side, source, rng) * np.exp(contrast * region * (folds < rng.uniform(0.2, 0.9)))
    start = (side - size) // 2
    return image.reshape(side, 2, side, 2).mean((1, 3))[start : start + size, start : start + size]


def generate_drainage(size: int, source: ImageSource, rng: Rng) -> Array:
    """Return heights that rise with the distance from valleys of several orders, in mountains beside plains."""
    spacing, persistence = sample_log_uniform(rng, 16, 70), rng.uniform(0.4, 0.9)
    height, slope = np.zeros((size, size)), 1.0
    while spacing > 4:
        field = sample_spline_field(size, max(round(2 * size / spacing), 3), rng)
        is_above = field > np.median(field)
        distance = ndimage.distance_transform_edt(is_above == ndimage.minimum_filter(is_above, 2))
        height += slope * distance * (1 + rng.random() * np.tanh(height / spacing))
        spacing, slope = spacing / 2.2, slope * persistence
    height *= np.exp(rng.uniform(0, 0.9) * sample_spline_field(size, rng.integers(2, 5), rng))
    height = ndimage.gaussian_filter(height, rng.uniform(0.4, 1.3))
    return 128 + sample_log_uniform(rng, 20, 70) * (height - height.mean()) / height.std()


def generate_line_art(size: int, source: ImageSource, rng: Rng) -> Array:
    """Return lines, dots and outlines on a constant background, as in a plot or a diagram. Half are antialiased."""
    factor = sample_item([1, 2], rng)
    side, length = factor * size, factor * sample_log_uniform(rng, 1, size)
    canvas = Image.new("F", (side, side), sample_item([0, 255, rng.uniform(0, 255)], rng))
    draw = ImageDraw.Draw(canvas)
    for _ in range(round(sample_log_uniform(rng, 2, 150))):
        start, extent = rng.uniform(0, side, 2), length * rng.random(2)
        intensity, width = sample_item([0, 255, rng.uniform(0, 255)], rng), int(rng.integers(1, 4))
        if rng.random() < 0.6:
            draw.line([*start, *(start + extent * rng.choice([-1, 1], 2))], intensity, width)
        else:
            draw_shape = sample_item([draw.ellipse, draw.rectangle], rng)
            draw_shape([*start, *(start + extent)], sample_item([None, intensity], rng), intensity, width)
    return to_float32(canvas.reduce(factor))


NOISE_CONTENT_GENERATORS = {
    "trabeculae": generate_trabeculae,
    "coarse_anatomy": generate_coarse_anatomy,
    "drainage": generate_drainage,
    "line_art": generate_line_art,
}
