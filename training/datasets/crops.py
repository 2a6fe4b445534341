"""Clean crops of every kind of content, for all models that follow a chain."""

from typing import NamedTuple

import numpy as np

from hsa._base.checks import Array
from training.datasets.source import LUMA, ImageSource, convert_channels, crop_randomly, crop_with_zoom
from training.datasets.synthetic_images import generate_scene
from training.sampling import Rng, sample_item, sample_log_uniform, to_float32

POOLED_SIDE, POOLED_PATTERN_SIDE = 224, 160
SAMPLE_IMAGE_PROBABILITY = 0.03  # Of a photograph coming from scikit-image or scikit-learn.
ENLARGEMENT_PROBABILITIES = {"photo": 0.25, "microscopy": 0.6}  # The stored images are sharper than most real ones.


class ContentKind(NamedTuple):
    weight: float  # Relative frequency among the networks' examples.
    priors: tuple[str, ...]  # Those likely to be selected, the likeliest first and repeated by frequency.


CONTENT_KINDS = {
    "hard_edges": ContentKind(0.045, ("hard_edges", "hard_edges", "hard_edges", "depth")),
    "soft_edges": ContentKind(0.06, ("soft_edges",)),
    "depth": ContentKind(0.06, ("depth", "depth", "hard_edges")),
    "graphics": ContentKind(0.085, ("graphics", "graphics", "graphics", "soft_edges", "photo")),
    "photo": ContentKind(0.59, ("photo",)),
    "patterns": ContentKind(0.075, ("photo",)),
    "smooth": ContentKind(0.03, ("smooth", "smooth", "photo", "soft_edges")),
    "microscopy": ContentKind(0.06, ("smooth", "smooth", "photo", "depth", "soft_edges")),
    "high_frequency": ContentKind(0.018, ("graphics", "photo", "photo", "photo", "hard_edges", "depth", "smooth")),
    "blank": ContentKind(0.16, ("smooth",) * 6 + ("photo",) * 5 + ("hard_edges", "soft_edges", "depth", "graphics")),
}


def sample_pooled_scene(kind: str, source: ImageSource, rng: Rng, min_side: int = 0) -> Array:
    side = max(min_side, POOLED_PATTERN_SIDE if kind == "patterns" else POOLED_SIDE)
    return source.sample_pooled((kind, side), lambda: generate_scene(kind, side, source, rng), rng)


def _generate_high_frequency_pattern(size: int, rng: Rng) -> Array:
    """Return an RGB image that changes by many sigmas at every pixel: a halftone, a code, a ruling or a steep ramp."""
    y, x = np.indices((size, size)) // rng.choice([1, 1, 2, 3], (2, 1, 1))
    uniform = rng.random((size, size, sample_item([1, 3], rng)))[y, x]
    ruling = (rng.integers(2) * y + x) % rng.integers(2, 6) == 0
    ramp = np.tensordot(rng.normal(size=2), np.indices((size, size)), 1) * sample_log_uniform(rng, 0.01, 0.5)
    patterns = [uniform < rng.uniform(0.05, 0.5), uniform, ruling[..., None], (ramp - ramp.min())[..., None]]
    return to_float32(10 + sample_item(patterns, rng) * rng.uniform(100, 245, 3))


def _generate_blank(size: int, is_colour: bool, rng: Rng) -> Array:
    gradient = rng.normal(size=2) * 0.1 * (rng.random() < 0.3)
    image = np.tensordot(gradient, np.indices((size, size)), 1) + rng.uniform(10, 150)
    return to_float32(image[..., None] + rng.uniform(0, 30, 3) if is_colour else image)


def sample_clean_crop(
    kind: str, size: int, source: ImageSource, rng: Rng, is_colour: bool = False, sigma: float = np.inf
) -> Array:
    """Return a float32 crop of one of `CONTENT_KINDS` that is clean enough for added noise of `sigma`."""
    if kind == "blank":
        return _generate_blank(size, is_colour, rng)
    if kind == "high_frequency":
        image = _generate_high_frequency_pattern(size, rng)
        if rng.random() < 0.5:
            image += 0.2 * sample_clean_crop("hard_edges", size, source, rng, is_colour=True)
        return image if is_colour else image[..., 0]

    def sample_candidate() -> Array:
        if kind not in ENLARGEMENT_PROBABILITIES:
            return crop_randomly(sample_pooled_scene(kind, source, rng, size), size, rng)
        collection = "sample" if kind == "photo" and rng.random() < SAMPLE_IMAGE_PROBABILITY else kind
        zoom = sample_log_uniform(rng, 1.1, 3) if rng.random() < ENLARGEMENT_PROBABILITIES[kind] else 1
        return crop_with_zoom(source.sample_image(collection, rng, is_colour, sigma), size, zoom, rng)

    # Flat crops teach little, so half of the time take the more textured of two.
    candidates = [sample_candidate() for _ in range(rng.integers(1, 3))]
    image = max(candidates, key=lambda crop: crop[::4, ::4].std((0, 1)).max())
    if kind == "microscopy":
        stains = [image[..., 0], *(sample_candidate()[..., 0] for _ in range(2 * is_colour))]
        image = np.stack(stains, -1) * to_float32(rng.uniform(0, 1, 3)) if is_colour else stains[0]
        return image * sample_log_uniform(rng, 0.3, 1)
    if kind == "depth":
        image = image - image.min((0, 1)) + int(rng.integers(60))
    if image.shape[-1] == 1:
        return convert_channels(image, is_colour)
    if is_colour:
        return image[..., rng.permutation(3)] if rng.random() < 0.3 else image
    return image @ LUMA if kind in ("photo", "graphics", "patterns") else image[..., rng.integers(3)]
