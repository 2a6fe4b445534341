"""Read the files of `--sigma`, `--mask`, `--init` and `--psf`, and match them to an image by their own axes."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hsa._base.checks import is_lazy
from hsa._data.alignment import AxisLabel, align_array
from hsa._data.axes import Axes
from hsa._data.side_inputs import align_psf

from .. import files
from ..files import FileError, Image, ImageFile
from ..files.conversion import convert_to_min_is_black
from ..files.coordinates import DISPLAY_FRAME, FITS_FRAME, label_display_axes, load_coordinates
from ..files.image_file import COLOUR_CHANNEL_COUNTS

_MAP_FLAGS = ("sigma", "mask", "init")
# By axis letter. A file may store channels as planes (C) or as the samples of a pixel (S). Q and I state nothing.
_ROLES = {"S": "C", "Q": None, "I": None}


def label_orientation(image_file: ImageFile) -> ImageFile:
    """Return `image_file` with its EXIF orientation, if it has one, in the labels of its images."""
    orientation = image_file.metadata.get("orientation", 1)
    if orientation == 1:
        return image_file
    images = (
        replace(image, labels=image.labels or label_display_axes(orientation, image.axes, image.data.shape))
        for image in image_file.images
    )
    return replace(image_file, images=tuple(images))


def _resolve_orientation(name: str, source: Image, image: Image) -> tuple[Image, Image]:
    """If only one file has an orientation, the other may be in stored or in displayed order. Only a shape can tell."""
    pair = source, image
    oriented = [one for one in pair if any(label.frame == DISPLAY_FRAME for label in one.labels.values())]
    if len(oriented) != 1 or not all({"Y", "X"} <= set(one.axes) for one in pair):
        return pair
    source_shape, image_shape = ([one.data.shape[one.axes.index(letter)] for letter in "YX"] for one in pair)
    is_transposed = oriented[0].labels[oriented[0].axes.index("Y")].name == "horizontal"
    if not is_transposed or image_shape[0] == image_shape[1]:
        owner = "its file" if oriented[0] is source else "the image"
        raise FileError(
            f"--{name} is ambiguous: only {owner} has an EXIF orientation, so their pixels may correspond as stored or "
            "as displayed. Give both files an orientation, or pass a .npy file in stored order"
        )
    if source_shape == image_shape:
        return pair
    source, image = (
        one if one in oriented else replace(one, labels=label_display_axes(1, one.axes, one.data.shape)) for one in pair
    )
    return source, image


def read_side_input(name: str, path: Path, flags: Namespace) -> Image:
    """Return the first image of the file that the flag `name` gives, in the units that sigma has."""
    try:
        image = convert_to_min_is_black(label_orientation(files.read(path, flags.max_pixels, is_map=True)).images[0])
    except FileError as error:
        raise FileError(f"--{name} {path}: {error}") from None
    return image.apply_scaling() if image.scaling and image.scaling.implicit else image


def read_maps(flags: Namespace) -> dict[str, Image]:
    """Return the per-pixel side inputs that the flags give as files, by argument name."""
    paths = {name: getattr(flags, name, None) for name in _MAP_FLAGS}
    return {name: read_side_input(name, path, flags) for name, path in paths.items() if isinstance(path, Path)}


def _load_pixels(image: Image, flags: Namespace) -> Any:
    return files.load_arrays(ImageFile((image,)), flags.max_pixels).images[0].data


def _get_labels(image: Image) -> list[AxisLabel]:
    """Return a label for each axis, or none for a bare array."""
    roles = [_ROLES.get(letter, letter) for letter in image.axes]
    if "S" in image.axes and "C" in image.axes:
        roles[image.axes.index("S")] = "S"
    labels = load_coordinates(image.labels)
    return [replace(labels.get(axis, AxisLabel()), role=role) for axis, role in enumerate(roles)]


def _is_untyped_fits_pair(source: Image, image: Image) -> bool:
    """Whether both are FITS images of one dimensionality, and one has no CTYPE, so that its roles are only defaults."""
    pair = [list(one.labels.values()) for one in (source, image)]
    is_fits = all(labels and labels[0].frame == FITS_FRAME for labels in pair)
    return is_fits and len(pair[0]) == len(pair[1]) and not all(any(label.name for label in labels) for labels in pair)


def _select_colours(array: Any, image: Image) -> tuple[Any, int, list[AxisLabel]]:
    """Return the colour samples of `array` without alpha, their axis, and the labels of the other axes."""
    axis, labels = image.axes.index("S"), _get_labels(image)
    return np.take(array, range(COLOUR_CHANNEL_COUNTS[image.model]), axis), axis, labels[:axis] + labels[axis + 1 :]


def align_map(name: str, source: Image, image: Image, axes: Axes, flags: Namespace) -> Any:
    """Return the pixels of `source` with the dimensions of `image`, against which they broadcast."""
    source, image = _resolve_orientation(name, source, image)
    array = source.data if is_lazy(image.data) else _load_pixels(source, flags)
    labels, shape = _get_labels(source), image.data.shape
    if "S" in source.axes and name == "mask":  # A mask that was drawn in an image editor has colours and alpha.
        colours, axis, labels = _select_colours(array, source)
        array = colours.any(axis)
    if labels and image.axes and not _is_untyped_fits_pair(source, image):
        return align_array(name, array, labels, _get_labels(image), shape)
    # A bare array is matched by position. One with fewer dimensions goes with the last spatial axes.
    stored_shape = array.shape
    if array.ndim < len(shape):
        non_channel_axes = [axis for axis in range(len(shape)) if axis != axes.channel]
        matched_axes = (axes.spatial if array.ndim <= len(axes.spatial) else non_channel_axes)[-array.ndim :]
        array = array[tuple(slice(None) if axis in matched_axes else None for axis in range(len(shape)))]
    if array.ndim != len(shape) or any(size not in (1, full) for size, full in zip(array.shape, shape, strict=True)):
        raise FileError(f"--{name} has shape {stored_shape}, which does not fit an image of shape {shape}")
    return array


def align_psf_file(source: Image, image: Image, axes: Axes, flags: Namespace) -> Any:
    """Return the pixels of `source`, summed over its colours, with the spatial axes of `image` or with all of them."""
    psf, labels = _load_pixels(source, flags), _get_labels(source)
    if "S" in source.axes:
        colours, axis, labels = _select_colours(psf, source)
        psf = colours.sum(axis)
    if not (labels and image.axes) or psf.ndim < len(axes.spatial):
        return psf
    return align_psf(psf, labels, _get_labels(image), image.data.shape, axes)
