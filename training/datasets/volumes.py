"""Clean float32 volumes. `step` is the distance between slices, in pixels."""

import math

import numpy as np
from scipy import ndimage

from hsa import scenes
from hsa._base.checks import Array
from training.datasets.source import ImageSource, convert_channels, crop_with_zoom
from training.sampling import (
    MAX_EXPONENT,
    Rng,
    Shape,
    sample_fractal_field,
    sample_gaussian_field,
    sample_item,
    sample_log_uniform,
    sample_weighted,
    to_float32,
)

POOLED_SIDE, POOL_RENEWAL_PROBABILITY = 96, 0.04
# For each prior: the width of the blur, and the maximum amplitude of the texture.
STYLES = {"soft_edges": (0.7, 2), "graphics": (0.4, 6), "photo": (0.8, 25), "smooth": (1.4, 15), "depth": (0, 4)}
VOLUME_WEIGHTS = {"photographic": 0.33, "porous": 0.13, "fractal": 0.2, "regions": 0.34}
# On those weights, by prior. These two are selected mostly for regions.
VOLUME_FACTORS = {"hard_edges": {"regions": 6}, "soft_edges": {"regions": 4}}
COLLECTION_WEIGHTS = {"photo": 0.8, "microscopy": 0.2}  # Of a photographic volume.
BLUR_PROBABILITY = 0.35  # Most instruments sample finer than they resolve.


def _generate_regions(rng: Rng) -> Array:
    """A third are small scenes tiled with their mirror images, and so crowded."""
    side = POOLED_SIDE // sample_item([1, 1, 1, 1, 2, 3], rng)
    return np.pad(
        scenes.regions((side,) * 3, rng, count=int(rng.integers(6, 53))), (0, POOLED_SIDE - side), "symmetric"
    )


def _crop_volume(volume: Array, shape: Shape, step: int, rng: Rng) -> Array:
    lengths = (step * (shape[0] - 1) + 1, *shape[1:])
    corner = rng.integers(POOLED_SIDE + 1 - np.array(lengths))
    index = tuple(slice(start, start + length) for start, length in zip(corner, lengths, strict=True))
    return volume.transpose(rng.permutation(3).tolist())[index][::step]


def _sample_field(shape: Shape, width: float, step: float, rng: Rng) -> Array:
    """Return a Gaussian random field whose first and last slices are not periodic neighbours."""
    depth = 8 * math.ceil((shape[0] + 2 * width / step) / 8)
    return sample_gaussian_field((depth, *shape[1:]), (width / step, width, width), rng, 3)[: shape[0]]


def sample_region_volume(prior: str, shape: Shape, source: ImageSource, rng: Rng, step: int = 1) -> Array:
    """Return regions with the blur and the texture that suit `prior`, and sometimes fibres."""
    blur, texture = STYLES.get(prior, (0, 0))
    regions = source.sample_pooled("volume", lambda: _generate_regions(rng), rng, POOL_RENEWAL_PROBABILITY)
    volume = _crop_volume(regions, shape, step, rng) * (sample_log_uniform(rng, 0.2, 1) if texture > 5 else 1)
    if texture > 5 and rng.random() < 0.5:
        squared_distance = sum(_sample_field(shape, sample_log_uniform(rng, 2.8, 8), step, rng) ** 2 for _ in range(2))
        exponent = np.minimum(squared_distance / sample_log_uniform(rng, 0.02, 0.2), MAX_EXPONENT)
        volume += sample_log_uniform(rng, 20, 150) * np.exp(-exponent)
    volume = ndimage.gaussian_filter(volume, blur * rng.uniform(0.7, 1.3) / np.array([step, 1, 1]))
    if (amplitude := texture * rng.uniform(-0.4, 1)) > 0:
        volume += amplitude * _sample_field(shape, sample_log_uniform(rng, 0.9, 4.5), step, rng)
    return volume


def generate_photographic_volume(shape: Shape, source: ImageSource, rng: Rng) -> Array:
    """Return two photographs that translate, deform and cross-fade between slices, as specimens and videos do."""
    margin, depth, size = 24, shape[0], shape[1]
    speed, fade_rate = sample_log_uniform(rng, 0.1, 7), sample_log_uniform(rng, 0.01, 0.7)
    grid, volume = np.indices(shape[1:]) + margin, np.full(shape, 128, np.float32)
    collection = sample_weighted(COLLECTION_WEIGHTS, rng)
    for phase in (0, np.pi / 2):
        image = crop_with_zoom(source.sample_image(collection, rng), size + 2 * margin, 1, rng)
        image = convert_channels(image, False)
        image = ndimage.gaussian_filter(image - image.mean(), sample_item([0, rng.uniform(0.4, 1.5)], rng))
        coefficients = ndimage.spline_filter(image, 2)
        flow = np.stack([sample_fractal_field(size, 2.5, rng) for _ in range(2)]) * rng.random()
        flow = speed * (flow + rng.normal(size=(2, 1, 1)) * rng.random())
        for index in range(depth):
            coordinates = grid + (index - depth / 2) * flow
            warped = ndimage.map_coordinates(coefficients, coordinates, order=2, mode="mirror", prefilter=False)
            volume[index] += math.cos(fade_rate * index + phase) * warped
    return volume


def generate_porous_volume(shape: Shape, rng: Rng) -> Array:
    """Return level sets of a smooth random field: pores, grains and membranes."""
    width = sample_log_uniform(rng, 1.5, 7)
    field = _sample_field(shape, width, sample_log_uniform(rng, 0.77, 4), rng)
    field = (field - rng.normal() * 0.6) * width / sample_log_uniform(rng, 0.5, 2)
    phases = np.tanh(field) if rng.random() < 0.65 else 2 * np.exp(-np.minimum(field**2, MAX_EXPONENT)) - 1
    grain = _sample_field(shape, rng.uniform(0.7, 2), 1, rng)
    return 128 + sample_log_uniform(rng, 15, 100) * phases + sample_log_uniform(rng, 0.5, 15) * grain


def generate_fractal_volume(shape: Shape, rng: Rng) -> Array:
    """Return nested tissues: several level sets of a field with detail at many scales, each with its own intensity."""
    roughness, step = rng.uniform(0.8, 1.8), sample_log_uniform(rng, 0.8, 2.5)
    field = sum(width**roughness * _sample_field(shape, width, step, rng) for width in (1.2, 3, 8))
    levels = np.sort(rng.normal(size=rng.integers(2, 9)))
    volume = np.interp(field / np.std(field), levels, rng.uniform(0, sample_log_uniform(rng, 60, 255), len(levels)))
    return to_float32(ndimage.gaussian_filter(volume, rng.uniform(0.3, 0.8) / np.array([step, 1, 1])))


def sample_clean_volume(prior: str, shape: Shape, source: ImageSource, rng: Rng, step: int = 1) -> tuple[Array, bool]:
    """Return a volume with square slices, and whether it was generated to suit `prior`."""
    factors = VOLUME_FACTORS.get(prior, {})
    match sample_weighted({name: weight * factors.get(name, 1) for name, weight in VOLUME_WEIGHTS.items()}, rng):
        case "photographic":
            volume = generate_photographic_volume(shape, source, rng)
        case "porous":
            volume = generate_porous_volume(shape, rng)
        case "fractal":
            volume = generate_fractal_volume(shape, rng)
        case _:
            return sample_region_volume(prior, shape, source, rng, step), True
    if rng.random() < BLUR_PROBABILITY:
        widths = sample_log_uniform(rng, 0.5, 1.8) * np.array([sample_log_uniform(rng, 0.5, 2), 1, 1])
        volume = ndimage.gaussian_filter(volume, widths) * sample_log_uniform(rng, 0.3, 1.2)
    if rng.random() < 0.35:  # Sections differ by more than their anatomy: in staining, and in grain.
        grain = _sample_field(shape, sample_log_uniform(rng, 0.5, 2), 10, rng)
        volume = volume + sample_log_uniform(rng, 1, 14) * (grain + to_float32(rng.normal(0, 0.3, (shape[0], 1, 1))))
    return volume, False


def colour_volume(luminance: Array, other: Array, rng: Rng) -> Array:
    """Return three channels along a last axis, which are different functions of `luminance` and an `other` volume."""
    knots, saturation = np.linspace(0, 255, 5), sample_log_uniform(rng, 3, 60)
    tints = np.stack([np.interp(luminance, knots, rng.normal(0, saturation, 5)) for _ in range(3)], -1)
    return to_float32(luminance[..., None] + tints + (other[..., None] - 128) * rng.normal(0, saturation / 128, 3))


def generate_volume_spots(shape: Shape, step: int, rng: Rng) -> Array:
    """Return Gaussian blobs or isolated voxels, in sigmas."""
    centres = rng.random(shape) < sample_log_uniform(rng, 5e-5, 5e-4)
    if rng.random() < 0.3 or not centres.any():
        return to_float32(centres * rng.uniform(8, 20, shape))
    widths = sample_log_uniform(rng, 0.8, 2.2) / np.array([step, 1, 1])
    blobs = ndimage.gaussian_filter(to_float32(centres), widths, mode="constant")
    return blobs * sample_log_uniform(rng, 1.5, 10) / np.median(blobs[centres])
