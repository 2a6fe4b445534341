"""Split an image into the channel groups that are restored separately, and resolve the axes of each."""

import functools
import itertools
import math
import operator
from argparse import Namespace
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hsa._base.checks import is_lazy
from hsa._data.axes import Axes, resolve_axes
from hsa._pipeline.arguments import parse_prior, validate_series_axis

from .. import files
from ..files import Image, ImageFile
from ..files.arrangement import assign_default_axes, assign_spacing
from ..files.formats import NIFTI, NPY, ZARR, Format
from ..files.image_file import COLOUR_CHANNEL_COUNTS
from .side_inputs import align_map, label_orientation

_MAX_ISOTROPIC_RATIO = 1.01  # of two pixel sizes, which files round


@dataclass(frozen=True)
class ChannelGroup:
    """The channels of an image that one call restores: its colours, or its further bands. Alpha is a group too."""

    data: Any  # in the units of sigma
    axes: Axes | None  # None for alpha, which is not a measurement
    maps: dict[str, Any]  # those of sigma, mask and init that are arrays; they broadcast against `data`
    label: str = ""
    index: tuple[slice, ...] = ()  # selects the group from the image

    @property
    def geometry(self) -> dict[str, Any]:
        """The keyword arguments that every library call takes."""
        assert self.axes is not None
        roles = {"channel_axis": self.axes.channel, "axes": self.axes.spatial, "series_axis": self.axes.series}
        return {"mask": self.maps.get("mask")} | roles

    def __str__(self) -> str:
        assert self.axes is not None
        shape, channel, series = self.data.shape, self.axes.channel, self.axes.series
        frame_count = math.prod(shape[axis] for axis in self.axes.batch if axis != series)
        text = "x".join(str(shape[axis]) for axis in self.axes.spatial)
        if series is not None:
            text = f"{frame_count} series of {shape[series]} frames of {text}"
        elif frame_count > 1:
            text = f"{frame_count} separate images of {text}"
        if channel is not None and shape[channel] > 1:
            text += f" in {shape[channel]} colours"
        if max(self.axes.spacing) > 1:
            text += " with spacing " + ":".join(f"{size:.3g}" for size in self.axes.spacing)
        return text


def read_input(path: Path, flags: Namespace) -> ImageFile:
    """Read an input file, and replace its no-data values by that of `--nodata`."""
    image_file = label_orientation(files.read(path, flags.max_pixels, flags.array))
    if flags.nodata is None:
        return image_file
    nodata = None if flags.nodata == "none" else flags.nodata
    return replace(
        image_file, images=tuple(replace(image, nodata=nodata, extra_nodata=()) for image in image_file.images)
    )


def split_channel_groups(image: Image, flags: Namespace, maps: dict[str, Image]) -> list[ChannelGroup]:
    """Return the channel groups of `image`, in the order of its samples."""
    maps = {} if image.reduced else maps
    arrays = {
        name: align_map(name, source, image, _resolve_image_axes(image, flags, is_colour="S" in image.axes), flags)
        for name, source in maps.items()
    }
    masks = [arrays["mask"] != 0 if "mask" in arrays else None, image.missing, image.is_nodata()]
    if image.alpha:
        is_transparent = find_transparent(image)
        masks.append(is_transparent if is_lazy(is_transparent) or is_transparent.any() else None)
    if masks := [mask for mask in masks if mask is not None]:
        arrays["mask"] = functools.reduce(operator.or_, masks)
    intensities = image.apply_scaling().data if image.scaling and image.scaling.implicit else image.data
    if "S" not in image.axes:
        return [ChannelGroup(intensities, _resolve_image_axes(image, flags, is_colour=False), arrays)]

    def classify_sample(sample: int) -> str:
        if sample in image.alpha:
            return "alpha"
        return (
            "colours" if sample < COLOUR_CHANNEL_COUNTS[image.model] > 1 and flags.channel_axis == "auto" else "bands"
        )

    groups, axis = [], image.axes.index("S")
    for label, run in itertools.groupby(range(image.sample_count), classify_sample):
        samples = list(run)
        index = (slice(None),) * axis + (slice(samples[0], samples[-1] + 1),)
        axes = None if label == "alpha" else _resolve_image_axes(image, flags, is_colour=label == "colours")
        group_maps = {name: array[index] if array.shape[axis] > 1 else array for name, array in arrays.items()}
        groups.append(ChannelGroup(intensities[index], axes, group_maps, label, index))
    return groups


def find_transparent(image: Image) -> Any:
    """Return a mask of the pixels whose alpha is 0, and whose colour is therefore arbitrary."""
    return image.data[(slice(None),) * image.axes.index("S") + (slice(image.alpha[0], image.alpha[0] + 1),)] == 0


def assign_axis_roles(image: Image, groups: list[ChannelGroup], target: Format) -> Image:
    """Give axes that the input left unnamed the roles that they were restored with, if `target` stores roles."""
    axes, letters = next(group.axes for group in groups if group.axes is not None), image.axes
    if target.is_flat or target in (NPY, ZARR):
        return image
    if letters:
        unnamed = [axis for axis in axes.spatial if letters[axis] in "IQ"]
        if len(unnamed) != 1 or len(axes.spatial) != 3 or "Z" in letters:
            return image
        return replace(image, axes=letters[: unnamed[0]] + "Z" + letters[unnamed[0] + 1 :])
    # A bare array keeps its axis order, and NIfTI's is the reverse of the other formats'.
    names = "XYZ" if target is NIFTI else "ZYX"[-len(axes.spatial) :]
    roles = dict(zip(axes.spatial, names, strict=False))
    if axes.channel is not None:
        default = assign_default_axes(image)
        is_colour = default.axes.find("S") == axes.channel and (
            default.sample_count == 3 or image.data.dtype.kind == "u"
        )
        image, roles[axes.channel] = (default, "S") if is_colour else (image, "C")
    return replace(image, axes="".join(roles.get(axis, "Q") for axis in range(axes.ndim)))


def apply_spacing_flag(image: Image, groups: list[ChannelGroup], flags: Namespace, target: Format) -> Image:
    """Give `image` the voxel size of `--spacing`, if there is one and `target` stores it."""
    if flags.spacing is None or "spacing" not in target.keeps:
        return image
    axes, smallest = next(group.axes for group in groups if group.axes is not None), min(flags.spacing)
    return assign_spacing(image, {axis: smallest * size for axis, size in zip(axes.spatial, axes.spacing, strict=True)})


def _resolve_image_axes(image: Image, flags: Namespace, is_colour: bool) -> Axes:
    """Return the roles of all axes. By default, the series axis is a stated spectral or time axis."""
    prior, psf = parse_prior(getattr(flags, "prior", "auto")), getattr(flags, "psf", None)
    series = validate_series_axis(flags.series_axis, psf, prior, getattr(flags, "estimate", "mean"))
    if series != "auto":
        return _resolve_specified_axes(image, flags, is_colour, series)
    axes = _resolve_specified_axes(image, flags, is_colour, None)
    stated = (
        *image.spectral_axes,
        *(axis for letter in "ET" for axis, name in enumerate(image.axes) if name == letter),
    )
    return replace(axes, series=next((a for a in stated if a in axes.batch and image.data.shape[a] > 1), None))


def _resolve_specified_axes(image: Image, flags: Namespace, is_colour: bool, series: int | None) -> Axes:
    """Combine `--axes`, `--channel-axis` and `--spacing` with what the file states. The flags take precedence."""
    shape, letters = image.data.shape, image.axes
    channel, spatial, spacing = flags.channel_axis, flags.axes, getattr(flags, "spacing", None)
    if not letters:
        return resolve_axes(shape, channel, spatial, spacing, series)
    if channel == "auto":
        has_channel_axis = is_colour and letters.index("S") not in [
            axis % len(shape) for axis in (*(spatial or ()), series) if axis is not None
        ]
        channel = letters.index("S") if has_channel_axis else None
    if spatial is None:
        is_spatial = [
            letter in "YX" or (letter == "Z" and size > 1) for letter, size in zip(letters, shape, strict=True)
        ]
        spatial = [a for a in range(len(shape)) if is_spatial[a] and {a, a - len(shape)}.isdisjoint((channel, series))]
    axes = resolve_axes(shape, channel, spatial, spacing, series)
    in_plane_sizes = [image.spacing[letter] for letter in "YX" if letter in image.spacing]
    if spacing is not None or not in_plane_sizes:
        return axes
    sizes = [image.spacing.get(letters[axis], min(in_plane_sizes)) for axis in axes.spatial]
    is_isotropic = max(sizes) < _MAX_ISOTROPIC_RATIO * min(sizes)
    return axes if is_isotropic else resolve_axes(shape, channel, axes.spatial, sizes, series)
