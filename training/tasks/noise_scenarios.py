"""The distribution of contents and noise on which the noise estimator is trained."""

from typing import NamedTuple

from training.degradations.simulators import SIMULATORS
from training.sampling import Rng, sample_log_uniform, sample_weighted

type Weights = dict[str, float]

MAX_SIDE = 256
SIDE_WEIGHTS = {12: 0.01, 24: 0.02, 32: 0.05, 48: 0.06, 64: 0.12, 96: 0.27, 128: 0.3, 176: 0.12, 256: 0.05}
LARGE_SIDE_WEIGHTS = {64: 0.05, 96: 0.25, 128: 0.42, 176: 0.2, 256: 0.08}
TEXTURE_SIDE_WEIGHTS = LARGE_SIDE_WEIGHTS | {15: 0.05, 24: 0.04, 40: 0.05}
MRI_SIDE_WEIGHTS: dict[int, float] = {14: 0.6, 24: 0.5, 32: 0.6, 48: 1.5, 64: 3, 96: 3, 128: 2, 176: 1}
CONTENT_WEIGHTS = {
    "photo": 0.41, "relief": 0.01, "microscopy": 0.12, "smooth": 0.07, "hard_edges": 0.07, "soft_edges": 0.06,
    "depth": 0.02, "graphics": 0.04, "patterns": 0.02, "fringes": 0.04, "text": 0.03, "power_law": 0.06,
    "point_sources": 0.03, "stars": 0.03, "layers": 0.03, "blank": 0.02, "cells": 0.04, "anatomy": 0.04,
    "clutter": 0.02,
}  # fmt: skip
SMOOTH_CONTENT_WEIGHTS = {
    "hard_edges": 1.5, "soft_edges": 3, "smooth": 2, "microscopy": 3, "photo": 2, "layers": 0.5, "blank": 0.6,
    "cells": 1.5, "anatomy": 1.5,
}  # fmt: skip
TEXTURE_WEIGHTS = {
    "fringes": 1.3, "text": 2.2, "power_law": 2.5, "relief": 1.2, "textured_photo": 8, "collage": 5, "dither": 2.2,
    "layers": 0.4, "clutter": 4.5, "anatomy": 0.8, "drainage": 1.8, "trabeculae": 0.8, "coarse_anatomy": 0.5,
}  # fmt: skip
SPECIMEN_WEIGHTS = {
    "cells": 3, "microscopy": 2, "anatomy": 2, "photo": 3, "soft_edges": 0.7, "smooth": 0.5, "layers": 0.5,
    "stars": 0.5, "terrain": 0.4, "clutter": 0.4, "blank": 0.2,
}  # fmt: skip
ANATOMY_WEIGHTS: Weights = {"anatomy": 3, "trabeculae": 2, "coarse_anatomy": 2, "photo": 1.5}
DRAWING_WEIGHTS = {
    "line_art": 3, "hard_edges": 2, "graphics": 2, "patterns": 1, "text": 1, "fringes": 1.5, "soft_edges": 1,
    "smooth": 0.5, "depth": 0.5, "point_sources": 0.5,
}  # fmt: skip
SCATTERER_WEIGHTS: Weights = {"terrain": 3, "anatomy": 2, "layers": 2, "photo": 2, "cells": 1, "hard_edges": 1}
GREY_SIMULATOR_WEIGHTS = dict.fromkeys(SIMULATORS, 1.0) | {
    "smoothed": 3, "scanner": 2, "blurred": 0, "two_scale": 0.5, "camera": 0.7, "denoising_camera": 0.5,
    "demosaiced": 0.3, "shared_channels": 0, "phone": 0.5, "sparse_counts": 0.7, "edge_preserving_camera": 0,
}  # fmt: skip
COLOUR_SIMULATOR_WEIGHTS = GREY_SIMULATOR_WEIGHTS | {
    "two_scale": 1.5, "camera": 4, "denoising_camera": 6, "demosaiced": 1.3, "shared_channels": 1, "phone": 4,
}  # fmt: skip


class Family(NamedTuple):
    weight: float
    contents: Weights
    noises: Weights  # "none", "white", the name of a simulator or an exposure, or "simulator" for any
    sigma_range: tuple[float, float]
    sides: dict[int, float] = LARGE_SIDE_WEIGHTS
    colour_probability: float = 0.08  # Photographs are in colour four times as often.
    enlargement_probability: float = 0.0  # Of resampling the noisy image.


# The families after the first are rare in real data but decide the most: noise that is nearly as smooth as the image,
# and texture that is nearly as stationary as noise.
FAMILIES = {
    "usual": Family(0.27, CONTENT_WEIGHTS, {"none": 0.12, "white": 0.4, "simulator": 0.48}, (1, 50), SIDE_WEIGHTS),
    "smooth_noise": Family(
        0.1,
        SMOOTH_CONTENT_WEIGHTS,
        {"blurred": 3.5, "two_scale": 1.3, "resampled": 1, "ct": 0.8, "body_ct": 1.6, "camera": 0.3, "mri": 0.6},
        (5, 30),
    ),
    "texture": Family(
        0.25, TEXTURE_WEIGHTS, {"none": 0.33, "white": 0.57, "simulator": 0.1}, (1, 20), TEXTURE_SIDE_WEIGHTS
    ),
    "stars": Family(
        0.04,
        {"crowded_stars": 3, "stars": 1},
        {"none": 0.05, "white": 0.7, "smoothed": 0.15, "resampled": 0.1},
        (1, 12),
        colour_probability=0.03,
    ),
    "speckle": Family(
        0.035,
        SMOOTH_CONTENT_WEIGHTS | {"layers": 3},
        {"log_speckle": 4, "multiplicative_speckle": 3, "band_limited_speckle": 3},
        (8, 50),
        colour_probability=0,
    ),
    "coherent": Family(0.06, SCATTERER_WEIGHTS, {"radar": 1, "tomogram": 1}, (12, 45), LARGE_SIDE_WEIGHTS, 0, 0.15),
    "mri": Family(0.1, ANATOMY_WEIGHTS, {"parallel_mri": 1, "echo_planar": 1.3}, (2, 30), MRI_SIDE_WEIGHTS, 0, 0.15),
    "detector": Family(0.13, SPECIMEN_WEIGHTS, {"detector": 1}, (2, 30), LARGE_SIDE_WEIGHTS, 0.02, 0.05),
    "cutout": Family(
        0.045,
        ANATOMY_WEIGHTS | {"layers": 1, "cells": 1},
        {"white": 2, "echo_planar": 2, "parallel_mri": 1, "tomogram": 2.5, "ct": 0.7, "none": 0.4},
        (3, 30),
        colour_probability=0,
        enlargement_probability=0.25,
    ),
    "drawing": Family(0.04, DRAWING_WEIGHTS, {"none": 0.75, "white": 0.25}, (1, 20), SIDE_WEIGHTS),
    # A photograph at its sensor's full resolution is both soft and in colour.
    "full_resolution": Family(
        0.085,
        {"soft_photo": 1},
        {"camera": 1, "denoising_camera": 2, "edge_preserving_camera": 1.5, "phone": 0.8},
        (3, 25),
        colour_probability=1,
    ),
    "range": Family(
        0.02, {"range": 1}, {"depth_camera": 0.85, "none": 0.05, "white": 0.1}, (2, 20), colour_probability=0
    ),
    "partial": Family(0.025, SMOOTH_CONTENT_WEIGHTS, {"white": 1}, (2, 50)),  # noise in only a region
    "incomplete": Family(0.03, SMOOTH_CONTENT_WEIGHTS | {"photo": 5}, {"white": 0.93, "none": 0.07}, (2, 50)),
    "small_frames": Family(0.02, CONTENT_WEIGHTS, {"none": 0.07, "white": 0.8, "smoothed": 0.13}, (2, 50)),
    "signal": Family(
        0.06, {"signal": 1}, {"none": 0.1, "white": 0.75, "amplifier": 0.15}, (1, 40), SIDE_WEIGHTS, 0
    ),
}  # fmt: skip


class Scenario(NamedTuple):
    family: str
    content: str
    size: int  # The side of an image. A signal has a quarter of its square as length.
    is_colour: bool
    noise: str
    sigma: float


def sample_scenario(rng: Rng) -> Scenario:
    name = sample_weighted({name: family.weight for name, family in FAMILIES.items()}, rng)
    family = FAMILIES[name]
    content, noise = sample_weighted(family.contents, rng), sample_weighted(family.noises, rng)
    is_colour = rng.random() < family.colour_probability * (4 if content.endswith("photo") else 1)
    sigma = sample_log_uniform(rng, *family.sigma_range)
    if noise == "simulator":
        noise = sample_weighted(COLOUR_SIMULATOR_WEIGHTS if is_colour else GREY_SIMULATOR_WEIGHTS, rng)
        sigma = sample_log_uniform(rng, 2, 28)
    return Scenario(name, content, sample_weighted(family.sides, rng), is_colour, noise, sigma)
