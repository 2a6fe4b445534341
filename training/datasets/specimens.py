"""Grey images of what scientific instruments observe, and of dense clutter. Most have no flat region."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from hsa._base.checks import Array
from training.datasets.source import ImageSource
from training.sampling import (
    Rng,
    apply_transfer,
    compute_gaussian_transfer,
    sample_filtered_noise,
    sample_gaussian_field,
    sample_item,
    sample_log_uniform,
    sample_spline_field,
    to_float32,
)

MAX_SHAPE_COUNT = 4000
CURVE_POINT_COUNT = 5


def _sample_power_law_field(size: int, slope: float, rng: Rng) -> Array:
    offset = sample_log_uniform(rng, 0.005, 0.04)
    return sample_filtered_noise((size, size), lambda v, u: (np.hypot(v, u) + offset) ** -slope, rng)


def _blur(image: Array, width: float) -> Array:
    return apply_transfer(to_float32(image), lambda *f: compute_gaussian_transfer(f, (width, width)))


def _draw_shapes(side: int, coverage: float, length: float, is_elongated: bool, rng: Rng) -> Array:
    """Return curves or ellipses of random intensity in 0..1, which occlude each other as in a dead-leaves model."""
    width = sample_item([1, 1, 2, 3], rng)
    count = min(int(coverage * side**2 / (length * (width if is_elongated else length / 2))) + 1, MAX_SHAPE_COUNT)
    canvas = Image.new("F", (side, side))
    draw, lengths = ImageDraw.Draw(canvas), length * np.exp(rng.uniform(0, 0.6) * rng.normal(size=(count, 1)))
    starts, intensities = rng.uniform(-length / 2, side, (count, 2)), rng.random(count).tolist()
    if is_elongated:
        turns = sample_item([0, 0.3], rng) * rng.normal(size=(count, CURVE_POINT_COUNT)).cumsum(1)
        angles = rng.uniform(0, np.pi) + sample_item([0.3, 3, 3], rng) * rng.normal(size=(count, 1)) + turns
        steps = np.stack([np.cos(angles), np.sin(angles)], -1) * lengths[..., None] / (CURVE_POINT_COUNT - 1)
        curves = (starts[:, None] + steps.cumsum(1)).reshape(count, -1).tolist()
        for points, intensity in zip(curves, intensities, strict=True):
            draw.line(points, intensity, width)
    else:
        boxes = np.hstack([starts, starts + lengths * rng.uniform(0.5, 1, (count, 2))]).tolist()
        for box, intensity in zip(boxes, intensities, strict=True):
            draw.ellipse(box, intensity)
    return np.asarray(canvas)


def generate_clutter(size: int, source: ImageSource, rng: Rng) -> Array:
    """Return dense fibres or grains, as in grass, fur, gravel and tissue sections, under a lens blur."""
    factor, is_elongated = sample_item([1, 2], rng), rng.random() < 0.6
    length = factor * (sample_log_uniform(rng, 8, 50) if is_elongated else sample_log_uniform(rng, 4, 20))
    shapes = _draw_shapes(factor * size, sample_log_uniform(rng, 0.15, 3), length, is_elongated, rng)
    shapes = np.where(shapes > 0, shapes, rng.random())
    image = ndimage.gaussian_filter(shapes, factor * sample_log_uniform(rng, 0.25, 1.1))[::factor, ::factor]
    if rng.random() < 0.5:  # The surfaces have a relief of their own.
        image = image * np.exp(
            sample_log_uniform(rng, 0.03, 0.3) * _sample_power_law_field(size, rng.uniform(0.6, 1.3), rng)
        )
    if rng.random() < 0.4:  # Cameras and resampling filters sharpen.
        image = image + rng.uniform(0.3, 1.5) * (image - ndimage.gaussian_filter(image, rng.uniform(0.6, 1.2)))
    return 128 + sample_log_uniform(rng, 60, 255) * (image - 0.5)


def generate_cells(size: int, source: ImageSource, rng: Rng) -> Array:
    """Return stained filaments or organelles in cells, with out-of-focus light, on a dark background."""
    outline = sample_spline_field(size, rng.integers(3, 12), rng)
    cells = ((outline - np.quantile(outline, rng.uniform(0, 0.85))) * sample_log_uniform(rng, 1, 12)).clip(0, 1)
    is_elongated = rng.random() < 0.5
    length = sample_log_uniform(rng, 10, 90) if is_elongated else sample_log_uniform(rng, 3, 10)
    stain = _draw_shapes(size, sample_log_uniform(rng, 0.05, 1), length, is_elongated, rng)
    diffuse = sample_log_uniform(rng, 0.05, 1) * np.exp(0.3 * _sample_power_law_field(size, 1.5, rng))
    image = _blur(cells * (stain + diffuse), sample_log_uniform(rng, 0.6, 2.5))
    image += sample_item([0, rng.uniform(0.3, 2)], rng) * _blur(image, rng.uniform(4, 15))
    return sample_log_uniform(rng, 1, 40) + sample_log_uniform(rng, 40, 230) * image / np.quantile(image, 0.995)


def generate_anatomy(size: int, source: ImageSource, rng: Rng) -> Array:
    """Return nested, textured tissues at a coarse resolution. Half of the time they are surrounded by air."""
    field = _blur(_sample_power_law_field(size, rng.uniform(1.3, 2.2), rng), sample_log_uniform(rng, 0.7, 4))
    tissue_count = int(rng.integers(3, 9))
    labels = np.digitize(field / field.std(), np.sort(rng.normal(size=tissue_count - 1)) + field.mean() / field.std())
    contrasts = sample_log_uniform(rng, 0.02, 0.3) * rng.random(tissue_count)
    texture = contrasts[labels] * _sample_power_law_field(size, rng.uniform(1, 1.8), rng)
    image = (10 + 220 * rng.random(tissue_count) ** 1.5)[labels] * np.exp(texture)
    image *= np.exp(rng.uniform(0, 0.4) * sample_spline_field(size, 3, rng))
    if rng.random() < 0.5:
        radius = np.hypot(*(np.indices((size, size)) * 2 / size - 1)) + 0.15 * sample_spline_field(size, 4, rng)
        image *= radius < rng.uniform(0.6, 1.2)
    return _blur(image, rng.uniform(0.4, 1.2))


def generate_terrain(size: int, source: ImageSource, rng: Rng) -> Array:
    """Return log-normal relief with shadows and a few strong reflectors, as radar and sonar see the ground."""
    relief = _sample_power_law_field(size, rng.uniform(0.8, 1.8), rng)
    logs = rng.uniform(0.1, 0.6) * _blur(relief, rng.uniform(0.3, 1.5))
    if rng.random() < 0.6:
        shadows = np.abs(sample_gaussian_field((size, size), sample_log_uniform(rng, 2, 12), rng))
        logs -= rng.uniform(0.5, 2) * (shadows < rng.uniform(0.05, 0.5))
    is_reflector = rng.random((size, size)) < sample_log_uniform(rng, 1e-4, 1e-2)
    return 70 * np.exp(logs) * (1 + is_reflector * rng.exponential(4, (size, size)))


SPECIMEN_GENERATORS = {
    "clutter": generate_clutter,
    "cells": generate_cells,
    "anatomy": generate_anatomy,
    "terrain": generate_terrain,
}
