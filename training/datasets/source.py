"""The image files, their split into training and validation, and pools of generated images."""

import collections
import functools
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image
from skimage import data

from hsa._base.checks import Array
from training.sampling import Rng, sample_item, to_float32

type Split = Literal["training", "validation"]

SPLITS: tuple[Split, ...] = ("training", "validation")
VALIDATION_STRIDE = 16  # Every 16th image of a collection, in order of name, is held out.
IMAGE_SUFFIXES = (".jpeg", ".jpg", ".png", ".webp")
MIN_JPEG_SIGMA = 3.0  # Under less added noise, a model would learn to reproduce the compression artefacts.
MIN_IMAGE_SIDE = 160  # The largest crop that is taken without resizing.
POOL_SIZE, POOL_RENEWAL_PROBABILITY = 32, 0.05
LUMA = to_float32([0.299, 0.587, 0.114])


class StoredImage(NamedTuple):
    pixels: Array  # (rows, columns, 1 or 3)
    is_jpeg: bool = False


def _read_image(path: Path) -> StoredImage:
    with Image.open(path) as image:
        pixels = np.atleast_3d(np.asarray(image.convert("RGB") if image.mode in ("P", "LA", "CMYK") else image))
        is_jpeg = image.format == "JPEG"
    if min(pixels.shape[:2]) < MIN_IMAGE_SIDE:
        raise ValueError(f"{path} has shape {pixels.shape[:2]}, but each side must be at least {MIN_IMAGE_SIDE}")
    pixels = pixels[..., :3]
    is_grey = np.array_equal(pixels[..., 0], pixels[..., -1])
    return StoredImage(pixels[..., :1].copy() if is_grey else pixels, is_jpeg)


def list_image_files(image_directory: Path, collection: str) -> list[Path]:
    paths = sorted(path for path in (image_directory / collection).glob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
    if len(paths) < 2:
        raise ValueError(
            f"{image_directory / collection} holds {len(paths)} images, but training and validation need one each"
        )
    return paths


def _load_sample_images() -> list[StoredImage]:
    """Return images that scikit-image and scikit-learn bundle. `camera` and `coffee` are reserved for benchmarks."""
    from sklearn.datasets import load_sample_images  # The import takes a second.

    names = ("rocket", "astronaut", "chelsea", "immunohistochemistry", "coins", "brick", "grass", "gravel")
    images = [*(getattr(data, name)() for name in names), data.stereo_motorcycle()[0], *load_sample_images().images]
    return [StoredImage(np.atleast_3d(image)) for image in images]


@functools.cache
def load_collections(image_directory: Path) -> dict[str, list[StoredImage]]:
    """Decode all images. Call this before forking, so that worker processes share the pixels."""
    with ThreadPoolExecutor() as executor:
        photo, microscopy = (
            executor.map(_read_image, list_image_files(image_directory, name)) for name in ("photo", "microscopy")
        )
        return {
            "sample": _load_sample_images(),
            "photo": list(photo),
            "microscopy": [StoredImage(to_float32(x * (220 / np.percentile(x, 99.9)))) for x, _ in microscopy],
        }


def crop_randomly(image: Array, size: int, rng: Rng) -> Array:
    """Return a square float32 crop, rotated by a random multiple of 90 degrees."""
    row, column = (rng.integers(length - size + 1) for length in image.shape[:2])
    return to_float32(np.rot90(image[row : row + size, column : column + size], int(rng.integers(4))))


def resize_image(image: Array, size: int) -> Array:
    """Resample an image of shape (rows, columns, channels) to a square, with a Lanczos filter."""
    planes = (Image.fromarray(np.ascontiguousarray(plane, np.float32)) for plane in np.moveaxis(image, -1, 0))
    return np.stack([np.asarray(plane.resize((size, size), Image.Resampling.LANCZOS)) for plane in planes], -1)


def crop_with_zoom(image: Array, size: int, zoom: float, rng: Rng) -> Array:
    """Return a crop magnified by `zoom`, or by more if `image` is too small."""
    crop = crop_randomly(image, min(round(size / zoom), *image.shape[:2]), rng)
    return crop if len(crop) == size else resize_image(crop, size)


def convert_channels(image: Array, is_colour: bool) -> Array:
    """Convert an image of shape (rows, columns, 1 or 3) to RGB, or to grey without a channel axis."""
    if image.shape[-1] == 1:
        return np.repeat(image, 3, -1) if is_colour else image[..., 0]
    return image if is_colour else image @ LUMA


class ImageSource:
    """The images of one split, and the pools of one sequence of examples."""

    def __init__(self, image_directory: Path, split: Split) -> None:
        self._collections = {
            name: [x for index, x in enumerate(images) if (index % VALIDATION_STRIDE == 0) == (split == "validation")]
            for name, images in load_collections(image_directory).items()
        }
        self._pools: dict[Hashable, collections.deque[Array]] = {}

    def sample_image(self, collection: str, rng: Rng, is_colour: bool = False, sigma: float = np.inf) -> Array:
        """Return a stored image, preferring those that suit `is_colour` and added noise of `sigma`."""
        images = self._collections[collection]
        if sigma < MIN_JPEG_SIGMA:
            images = [image for image in images if not image.is_jpeg] or images
        if is_colour:
            images = [image for image in images if image.pixels.shape[-1] == 3] or images
        return sample_item(images, rng).pixels

    def sample_pooled(
        self, key: Hashable, generate: Callable[[], Array], rng: Rng, renewal: float = POOL_RENEWAL_PROBABILITY
    ) -> Array:
        """Return a recent result of `generate`, which is called with probability `renewal`, or more at first.

        Reuse amortises the cost of generation, and renewal keeps a long run from memorising the pool.
        """
        pool = self._pools.setdefault(key, collections.deque(maxlen=POOL_SIZE))
        if rng.random() < max(renewal, 1 / (1 + len(pool)) ** 2):
            pool.append(to_float32(generate()))
        return sample_item(pool, rng)
