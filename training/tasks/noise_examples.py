"""Simulated images with their noise, on which the noise estimator is trained."""

import math
from typing import NamedTuple

import numpy as np

from hsa._base.checks import Array
from hsa._data.axes import Axes, resolve_axes
from training.datasets import structures
from training.datasets.crops import sample_clean_crop, sample_pooled_scene
from training.datasets.signals import generate_signal
from training.datasets.source import ImageSource, convert_channels, crop_randomly, resize_image
from training.datasets.specimens import SPECIMEN_GENERATORS
from training.datasets.textures import TEXTURE_GENERATORS
from training.degradations import coherent, detectors, displays, ranging
from training.degradations.cameras import make_denoising_exposure, make_edge_preserving_exposure, make_jpeg_exposure
from training.degradations.pair import UINT8_RANGE, TrainingPair
from training.degradations.scientific import add_channel_axis, simulate_white
from training.degradations.simulators import SIMULATORS
from training.sampling import (
    Rng,
    sample_item,
    sample_log_uniform,
    sample_spline_field,
    sample_white_noise,
    to_float32,
)
from training.tasks.noise_contents import NOISE_CONTENT_GENERATORS
from training.tasks.noise_scenarios import FAMILIES, MAX_SIDE, Scenario, sample_scenario

GENERATORS = {
    **TEXTURE_GENERATORS,
    **SPECIMEN_GENERATORS,
    "dither": structures.generate_dither,
    "crowded_stars": structures.generate_crowded_stars,
    "layers": structures.generate_layers,
    "range": structures.generate_range_image,
}
ALL_GENERATORS = GENERATORS | NOISE_CONTENT_GENERATORS
ALL_SIMULATORS = SIMULATORS | {
    "white": simulate_white,
    "depth_camera": ranging.simulate_depth_camera,
    "band_limited_speckle": ranging.simulate_band_limited_speckle,
    "amplifier": ranging.simulate_amplifier,
    "sparse_counts": ranging.simulate_sparse_counts,
    "detector": detectors.simulate_detector,
    "radar": coherent.simulate_radar,
    "tomogram": coherent.simulate_tomogram,
    "parallel_mri": coherent.simulate_parallel_mri,
    "echo_planar": coherent.simulate_echo_planar,
}
POOLED_CONTENTS = ("text", "clutter", "cells")  # They are slow to render.
MAX_JPEG_ZOOM = 0.8  # A JPEG file that is reduced this much is as clean as the other photographs.
# Compression also removes some of the image, so the noise of these is what differs between two exposures.
EXPOSURES = {
    "jpeg": make_jpeg_exposure,
    "denoising_camera": make_denoising_exposure,
    "edge_preserving_camera": make_edge_preserving_exposure,
}


class StoredContent(NamedTuple):
    collection: str
    residual_std: float  # The noise that the stored images still hold.
    zoom_probabilities: tuple[float, float, float] = (0.45, 0.17, 0.38)  # Unchanged, reduced and enlarged.
    candidate_count: int = 1  # The most uniformly textured crop of this many is used.


# The samples of scikit-image are left out: some are noisy, and benchmarks measure how much others change.
STORED_CONTENT = {
    "photo": StoredContent("photo", 0.6),
    "textured_photo": StoredContent("photo", 0.6, (0.3, 0.62, 0.08), 5),
    "soft_photo": StoredContent("photo", 0.3, (0, 0, 1)),
    "microscopy": StoredContent("microscopy", 1.2),
}


class NoiseExample(NamedTuple):
    noisy: Array  # NaN where missing.
    noise: Array
    axes: Axes
    scenario: Scenario

    @property
    def is_noise_free(self) -> bool:
        """Whether it has no noise but rounding. A stored image always has some."""
        return self.scenario.noise == "none" and self.scenario.content not in STORED_CONTENT


def _get_residual_std(content: str) -> float:
    return STORED_CONTENT[content].residual_std if content in STORED_CONTENT else 0.0


def _measure_min_texture(image: Array) -> float:
    """Return the mean absolute gradient of the flattest blocks."""
    side = len(image) // 16
    gradient = np.abs(image[: 16 * side : 2, : 16 * side : 2, 0] - image[1 : 16 * side : 2, 1 : 16 * side : 2, 0])
    return float(np.sort(gradient.reshape(8, side, 8, side).sum((1, 3)), None)[6]) / max(side, 1) ** 2


def _sample_stored_crop(scenario: Scenario, source: ImageSource, rng: Rng) -> Array:
    stored, size = STORED_CONTENT[scenario.content], scenario.size
    zoom = rng.choice(
        [1, sample_log_uniform(rng, 0.45, 1), sample_log_uniform(rng, 1.1, 3)], p=stored.zoom_probabilities
    )
    sigma = np.inf if zoom < MAX_JPEG_ZOOM else scenario.sigma * (scenario.noise != "none")
    images = [
        source.sample_image(stored.collection, rng, scenario.is_colour, sigma) for _ in range(stored.candidate_count)
    ]
    crops = [crop_randomly(image, min(round(size / zoom), *image.shape[:2]), rng) for image in images]
    crop = max(crops, key=_measure_min_texture) if crops[1:] else crops[0]
    if not scenario.is_colour:
        crop = convert_channels(crop, False)[..., None]
    return crop if len(crop) == size else resize_image(crop, size)


def _sample_clean_image(scenario: Scenario, source: ImageSource, rng: Rng) -> Array:
    content, size = scenario.content, scenario.size
    if content == "signal":
        return generate_signal(size**2 // 4, source, rng)
    if content == "blank":
        return sample_clean_crop(content, size, source, rng, scenario.is_colour)
    if content in POOLED_CONTENTS:
        page = source.sample_pooled(content, lambda: GENERATORS[content](MAX_SIDE, source, rng), rng, 0.15)
        image = crop_randomly(page, size, rng)[..., None]
    elif content in ALL_GENERATORS:
        image = to_float32(ALL_GENERATORS[content](size, source, rng))[..., None]
    elif content in STORED_CONTENT:
        image = _sample_stored_crop(scenario, source, rng)
    else:
        image = crop_randomly(sample_pooled_scene(content, source, rng, MAX_SIDE), size, rng)
    if not scenario.is_colour:
        image = convert_channels(image, False)
    elif image.shape[-1] == 1:
        image = image * to_float32(rng.uniform(0.5, 1, 3))
    if content in ("microscopy", "smooth") and rng.random() < 0.5:  # A dark background.
        image = (image - np.quantile(image, rng.uniform(0, 0.3))).clip(0) + sample_log_uniform(rng, 0.3, 5)
    is_dimmed = scenario.family in ("smooth_noise", "full_resolution")
    return image * sample_log_uniform(rng, 0.4, 1) if is_dimmed else image


def _simulate_noise(clean: Array, noise: str, sigma: float, rng: Rng) -> TrainingPair:
    if noise == "none":
        return TrainingPair(clean, clean)
    if noise in EXPOSURES:
        expose = EXPOSURES[noise](clean, sigma, rng)
        first, second = expose(), expose()
        return TrainingPair(first, first - (first - second) / math.sqrt(2))
    return ALL_SIMULATORS[noise](clean, sigma, rng)


def _sample_noise_scale(size: int, step_probability: float, rng: Rng) -> Array:
    """Return a factor on the noise: smooth, or a step beyond which there is little or no noise."""
    field = sample_spline_field(size, rng.integers(2, 5), rng)
    if rng.random() > step_probability:
        return np.exp(field * rng.uniform(0.15, 0.6))
    low_scale = sample_item([0, sample_log_uniform(rng, 0.05, 0.6)], rng)
    return to_float32(np.where(field < np.quantile(field, rng.uniform(0.05, 0.93)), low_scale, 1))


def _sample_missing_mask(size: int, rng: Rng) -> Array:
    """Return missing pixels: scattered ones, or a lattice."""
    if rng.random() < 0.75:
        return rng.random((size, size)) > sample_log_uniform(rng, 0.07, 0.95)
    rows, columns = np.indices((size, size)) % 2
    return sample_item([rows == columns, rows == 0, columns == 0, rows + columns > 0], rng)


def _add_artefacts(target: Array, noise: Array, scenario: Scenario, rng: Rng) -> tuple[Array, Array]:
    """Return `target` with hot pixels and stripes, which are not noise, and `noise` with a spatial variation."""
    size, sigma, is_white = scenario.size, scenario.sigma, scenario.noise == "white"
    plane_shape = (size, size, 1)[: target.ndim]
    if scenario.family == "partial" or rng.random() < 0.1:
        noise = noise * add_channel_axis(_sample_noise_scale(size, 0.6 if is_white else 0.2, rng), noise)
    if rng.random() < 0.04:
        is_hot = rng.random(plane_shape) < sample_log_uniform(rng, 2e-4, 5e-3)
        target = target + is_hot * rng.uniform(6, 30, plane_shape) * sigma
    if rng.random() < 0.04:
        offsets = rng.normal(size=(size, 1, 1)[: target.ndim]).swapaxes(0, int(rng.integers(2)))
        target = target + offsets * sigma * sample_log_uniform(rng, 0.4, 4)
    return target, noise


def _remove_pixels(noisy: Array, noise: Array, scenario: Scenario, rng: Rng) -> tuple[Array, Array]:
    if scenario.family == "incomplete" or rng.random() < 0.01:
        noisy = np.where(add_channel_axis(_sample_missing_mask(scenario.size, rng), noisy), np.nan, noisy)
    if rng.random() < 0.05:  # Padding, or large missing regions.
        field = add_channel_axis(sample_spline_field(scenario.size, 3, rng), noisy)
        is_outside = field < np.quantile(field, rng.uniform(0.1, 0.97))
        noisy, noise = np.where(is_outside, sample_item([0, 100, np.nan], rng), noisy), noise * ~is_outside
    return noisy, noise


def _cut_out_specimen(noisy: Array, noise: Array, rng: Rng) -> tuple[Array, Array]:
    """Show a grey image on a constant background, as a masked scan or a screenshot does. The result may be RGB."""
    size, low, high = len(noisy), min(float(noisy.min()), 0), float(noisy.max())
    is_measured = displays.sample_field_of_view(size, rng)
    noisy = np.where(is_measured, noisy, sample_item([low, low, np.nan], rng))
    if rng.random() < 0.4:
        is_annotated = displays.sample_annotations(size, rng)
        noisy, is_measured = np.where(is_annotated, high, noisy), is_measured & ~is_annotated
    if rng.random() < 0.15:
        is_covered, colours = displays.sample_colour_overlay(size, rng)
        noisy = np.where((is_covered & is_measured)[..., None], low + (high - low) * colours, noisy[..., None])
        return noisy, np.repeat((noise * (is_measured & ~is_covered))[..., None], 3, -1)
    return noisy, noise * is_measured


def _split_into_frames(array: Array, side: int) -> Array:
    """Cut a signal into runs, or an image into tiles, of length `side`. The result's first axis indexes them."""
    count = len(array) // side
    if array.ndim == 1:
        return array[: count * side].reshape(count, side)
    tiles = array[: count * side, : count * side].reshape(count, side, count, side, *array.shape[2:])
    return tiles.swapaxes(1, 2).reshape(-1, side, side, *array.shape[2:])


def generate_noise_example(source: ImageSource, rng: Rng) -> NoiseExample:
    scenario = sample_scenario(rng)
    residual_std, is_signal = _get_residual_std(scenario.content), scenario.family == "signal"
    scenario = scenario._replace(sigma=max(scenario.sigma, 2.5 * residual_std))
    pair = _simulate_noise(_sample_clean_image(scenario, source, rng), scenario.noise, scenario.sigma, rng)
    target, noise = pair.target, pair.noisy - pair.target
    if rng.random() < FAMILIES[scenario.family].enlargement_probability:
        target, noise = displays.enlarge_images((target, noise), rng)
        scenario = scenario._replace(noise="resampled") if scenario.noise == "white" else scenario
    if not is_signal:
        target, noise = _add_artefacts(target, noise, scenario, rng)
    noisy = target + noise
    if rng.random() < 0.4:
        noisy = np.rint(noisy)
        if scenario.family not in ("signal", "range", "stars", "coherent", "detector"):
            noisy, target = noisy.clip(*UINT8_RANGE), target.clip(*UINT8_RANGE)
    noise = noisy - target
    if residual_std:
        noise += residual_std * sample_white_noise(noise.shape, rng)
    if scenario.family == "cutout":
        noisy, noise = _cut_out_specimen(noisy, noise, rng)
        scenario = scenario._replace(is_colour=noisy.ndim == 3)
    elif not is_signal:
        noisy, noise = _remove_pixels(noisy, noise, scenario, rng)
    spatial_axes: tuple[int, ...] = (0,) if is_signal else (0, 1)
    if scenario.family == "small_frames" or (is_signal and len(noisy) > 500 and rng.random() < 0.3):
        side = sample_item([8, 16, 24, 32, 50, 100] if is_signal else [6, 8, 8, 10, 12, 16], rng)
        noisy, noise = (_split_into_frames(x, side) for x in (noisy, noise))
        spatial_axes = tuple(axis + 1 for axis in spatial_axes)
    axes = resolve_axes(noisy.shape, -1 if scenario.is_colour else None, spatial_axes)
    return NoiseExample(to_float32(noisy), to_float32(noise), axes, scenario)
