"""The clean images that benchmarks report on. None of them was used to train a built-in model."""

import argparse
import zlib
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from hsa import scenes


def make_image_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--images", dest="image_directory", metavar="DIR", type=Path, help="the public sets; see docs/benchmarks.md"
    )
    return parser


def add_gaussian_noise(name, clean, sigma):
    """Add unclipped noise whose seed depends only on `name` and `sigma`."""
    return clean + sigma * np.random.default_rng([zlib.crc32(name.encode()), round(sigma)]).normal(size=clean.shape)


def _inpaint_nearest(depth):
    """Unknown pixels, marked 0, take the value of the nearest known one."""
    return depth[tuple(ndimage.distance_transform_edt(depth == 0, return_distances=False, return_indices=True))]


def read_directory(image_directory, mode="L"):
    return {
        path.stem: np.asarray(Image.open(path).convert(mode), float) for path in sorted(image_directory.glob("*.png"))
    }


def load_collections(image_directory=None):
    """Return grey images in 0..255, by kind and then by name."""
    hard = {f"scene_{seed}": scenes.regions((256, 256), seed, count=10 + 2 * seed) for seed in range(6)}
    collections = {
        "hard edges": hard,
        "soft edges": {f"soft_{name}": ndimage.gaussian_filter(image, 0.7) for name, image in hard.items()},
    }
    if image_directory is None:
        from skimage import data

        return collections | {"photographs": {"camera": data.camera().astype(float)}}
    return collections | {
        "depth maps": {
            name: _inpaint_nearest(image) for name, image in read_directory(image_directory / "depth").items()
        },
        "graphics": read_directory(image_directory / "graphics"),
        "photographs": read_directory(image_directory / "photo"),
    }
