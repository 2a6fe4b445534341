"""Name an image's axes, set their spacing, and transpose them to the order that a format requires."""

import math
from dataclasses import replace

from .image_file import Image


def assign_default_axes(image: Image) -> Image:
    """Name the axes of a bare array: a last axis of 2 to 4 entries holds samples, as in a PNG file."""
    shape = image.data.shape
    if image.axes:
        return image
    if len(shape) >= 3 and 2 <= shape[-1] <= 4:
        axes = "Q" * (len(shape) - 3) + "YXS"
        model = "grey" if shape[-1] == 2 else "RGB"
        return replace(image, axes=axes, model=model, alpha=() if shape[-1] == 3 else (shape[-1] - 1,))
    return replace(image, axes=("Q" * len(shape) + "YX")[-len(shape) :])


def assign_spacing(image: Image, sizes: dict[int, float]) -> Image:
    """Return `image` with the voxel `sizes` of its spatial axes, given by axis index.

    They have no unit, so a calibrated image takes their ratio only, and keeps its own size along X, or else Y.
    """
    spacing = {letter: sizes[axis] for axis, letter in enumerate(image.axes) if axis in sizes and letter in "ZYX"}
    if not spacing:
        return image
    reference = next((letter for letter in "XY" if letter in spacing and letter in image.spacing), None)
    if reference is None or image.unit is None:
        return replace(image, spacing=spacing, unit=None)
    scale = image.spacing[reference] / spacing[reference]
    return replace(image, spacing=image.spacing | {letter: scale * size for letter, size in spacing.items()})


def reorder_axes(image: Image, order: str, always: str = "YX") -> Image:
    """Return `image` with axes of `order` only, in that order, and with at least those of `always`.

    Samples become channels if `order` has no S. Any other axis that is not in `order` becomes T or C,
    whichever is unused, or else is merged into T.
    """
    shape = image.data.shape
    target_letters: list[str] = []
    for letter in image.axes:
        if letter not in order:
            unused = [name for name in "TC" if name in order and name not in (*image.axes, *target_letters)]
            letter = "C" if letter == "S" and "C" in order else next(iter(unused), "T")
        target_letters.append(letter)
    groups = {letter: [axis for axis, target in enumerate(target_letters) if target == letter] for letter in order}
    groups = {letter: axes for letter, axes in groups.items() if axes or letter in always}
    data = image.data.transpose([axis for axes in groups.values() for axis in axes])
    data = data.reshape([math.prod(shape[axis] for axis in axes) for axes in groups.values()])
    if "S" not in groups and image.model != "inverted grey":
        image = replace(image, model="grey", alpha=(), premultiplied=False)
    return replace(image, data=data, axes="".join(groups), missing=None)
