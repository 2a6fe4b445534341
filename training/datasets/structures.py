"""Grey images whose structure fills every patch: dithers, crowded stars, layers, and the surfaces of range images."""

import numpy as np
from PIL import Image
from scipy import ndimage

from hsa._base.checks import Array
from training.datasets.crops import sample_pooled_scene
from training.datasets.source import ImageSource, convert_channels, crop_randomly, crop_with_zoom
from training.sampling import Rng, sample_item, sample_log_uniform, sample_spline_field, to_float32

SCENE_SIDE = 256


def _sample_scene(kind: str, size: int, source: ImageSource, rng: Rng) -> Array:
    return crop_randomly(sample_pooled_scene(kind, source, rng, SCENE_SIDE), size, rng)[..., 0]


def _build_bayer_matrix(order: int) -> Array:
    """Return the thresholds of an ordered dither with a period of `2**order`, in 0..1."""
    ranks = np.zeros((1, 1))
    for _ in range(order):
        ranks = np.block([[4 * ranks, 4 * ranks + 2], [4 * ranks + 3, 4 * ranks + 1]])
    return (ranks + 0.5) / ranks.size


def generate_dither(size: int, source: ImageSource, rng: Rng) -> Array:
    """Return an image with ordered or error-diffusion dithering, or with a periodic pattern in a region."""
    if rng.random() < 0.3:
        image = convert_channels(crop_with_zoom(source.sample_image("photo", rng), size, 1, rng), False)
    else:
        image = _sample_scene(sample_item(["graphics", "graphics", "hard_edges", "smooth"], rng), size, source, rng)
    rows, columns = np.indices((size, size))
    method, step = rng.random(), 255 / sample_item([1, 1, 2, 3, 4, 7], rng)
    if method < 0.1:
        return 255 * to_float32(Image.fromarray(image.clip(0, 255).astype(np.uint8)).convert("1"))
    if method < 0.45:
        thresholds = _build_bayer_matrix(sample_item([1, 1, 2, 3], rng))
        return step * np.floor(image / step + thresholds[rows % len(thresholds), columns % len(thresholds)])
    period, cell = sample_item([2, 2, 2, 3, 4], rng), sample_item([1, 1, 1, 2], rng)
    pattern = (rows // cell + columns // cell) % period == 0
    field = sample_item([image, sample_spline_field(size, 3, rng)], rng)
    region = field <= np.quantile(field, min(rng.uniform(0.2, 1.2), 1))
    background = sample_item([image, rng.uniform(60, 190)], rng)
    return np.where(region, background + sample_log_uniform(rng, 15, 200) * (pattern - 0.5), image)


def generate_crowded_stars(size: int, source: ImageSource, rng: Rng) -> Array:
    """Return overlapping point sources with Pareto fluxes, under a point spread that may be undersampled."""
    count, width = int(size**2 * sample_log_uniform(rng, 0.015, 0.7)) + 1, sample_log_uniform(rng, 0.5, 1.8)
    peaks = sample_log_uniform(rng, 1, 30) * np.minimum(1 + rng.pareto(rng.uniform(0.8, 2), count), 3e4)
    points = to_float32(np.bincount(rng.integers(size**2, size=count), peaks, size**2)).reshape(size, size)
    image = ndimage.gaussian_filter(points, width * np.exp(0.08 * rng.normal(size=2)))
    if rng.random() < 0.4:
        image += rng.uniform(0, 0.5) * ndimage.gaussian_filter(image, 2 * width)
    return 20 + 2 * np.pi * width**2 * image


def generate_layers(size: int, source: ImageSource, rng: Rng) -> Array:
    """Return a profile that is swept along straight or warped lines, as in kymographs, retinas and strata."""
    profile = rng.normal(size=4 * size) * (rng.random(4 * size) < sample_log_uniform(rng, 0.03, 2))
    if rng.random() < 0.5:
        profile = ndimage.uniform_filter1d(profile, int(rng.integers(4, 40)))
    profile = ndimage.gaussian_filter1d(profile, sample_log_uniform(rng, 0.2, 3))
    rows, columns = np.indices((size, size))
    warp = sample_item([0, 1, 1], rng) * (0.3 * rng.normal() * columns + 8 * sample_spline_field(size, 4, rng))
    image = np.interp(1.5 * size + rows + warp, np.arange(4 * size), profile / (profile.std() + 1e-9))
    return np.rot90(rng.uniform(50, 150) + sample_log_uniform(rng, 8, 45) * image, int(rng.integers(2)))


def generate_range_image(size: int, source: ImageSource, rng: Rng) -> Array:
    """Return the distances of a slanted surface, of a curved one, or of objects in front of one."""
    rows, columns = np.indices((size, size)) / size
    angle = sample_item([rng.uniform(0, 2 * np.pi), rng.integers(4) * np.pi / 2], rng)
    surface = rows * np.cos(angle) + columns * np.sin(angle)
    surface += sample_item([0, 0.2], rng) * sample_spline_field(size, 3, rng)
    if rng.random() < 0.6:
        surface += _sample_scene(sample_item(["depth", "hard_edges"], rng), size, source, rng) / 150
    return sample_log_uniform(rng, 100, 3000) * (surface - surface.min() + rng.uniform(0.1, 1))
