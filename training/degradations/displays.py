"""What happens to an image after its acquisition: resampling, masking and annotation."""

import string

import numpy as np
from PIL import Image, ImageDraw

from hsa._base.checks import Array
from training.sampling import Rng, sample_item, sample_log_uniform, sample_spline_field, to_float32


def enlarge_images(images: tuple[Array, ...], rng: Rng) -> list[Array]:
    """Enlarge the same part of each square image to its full size, as scan conversion and zero filling do."""
    size = len(images[0])
    factors = np.maximum(sample_log_uniform(rng, 1.1, 2.2) * np.exp(sample_item([0, 0.4], rng) * rng.normal(size=2)), 1)
    width, height = (size / factors).tolist()
    method = sample_item([Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS], rng)

    def enlarge_image(image: Array) -> Array:
        planes = map(Image.fromarray, np.moveaxis(np.atleast_3d(to_float32(image)), -1, 0))
        enlarged = [np.asarray(plane.resize((size, size), method, (0, 0, width, height))) for plane in planes]
        return np.stack(enlarged, -1).reshape(image.shape)

    return [enlarge_image(image) for image in images]


def sample_field_of_view(size: int, rng: Rng) -> Array:
    """Return a mask of the pixels that hold data: an organ's outline, a rectangle or an ultrasound probe's sector."""
    y, x = (np.indices((size, size)) * 2 / size - 1) / rng.uniform(0.45, 1.05, (2, 1, 1))
    outline = np.hypot(y, x) + 0.1 * sample_spline_field(size, 5, rng) < 1
    sector = (np.hypot(y + 1, x) < 2) & (np.abs(np.arctan2(x, y + 1)) < rng.uniform(0.4, 0.8))
    return sample_item([outline, outline, np.maximum(np.abs(y), np.abs(x)) < 1, sector], rng)


def sample_annotations(size: int, rng: Rng) -> Array:
    """Return a mask of a few labels and rulers."""
    canvas = Image.new("1", (size, size))
    draw = ImageDraw.Draw(canvas)
    for x, y in rng.uniform(0, size, (rng.integers(1, 7), 2)).tolist():
        if rng.random() < 0.7:
            draw.text((x - 20, y), "".join(rng.choice(list(string.ascii_uppercase + string.digits), 8)), 1)
        else:
            draw.line(sample_item([(0, y, size, y), (x, 0, x, size)], rng), 1)
    return np.asarray(canvas)


def sample_colour_overlay(size: int, rng: Rng) -> tuple[Array, Array]:
    """Return a mask of blobs and their RGB values in 0..1, as Doppler flow or activation is drawn over a scan."""
    field = sample_spline_field(size, max(round(size / sample_log_uniform(rng, 3, 20)), 3), rng)
    field = field + sample_spline_field(size, 3, rng)
    excess = field - np.quantile(field, rng.uniform(0.8, 1))
    return excess > 0, (excess[..., None] + rng.permutation([0.7, -0.1, -2])).clip(0, 1)
