"""`--psf`: a file, or the widths of a Gaussian, as the array that the library takes."""

import functools
import math
from argparse import Namespace
from pathlib import Path

import numpy as np

from hsa._base.checks import Array, validate_float
from hsa._base.filters import compute_lanczos_weights

from ..files import FileError, Image
from ..files.image_file import parse_unit
from .channel_groups import ChannelGroup
from .side_inputs import align_psf_file, read_side_input

_TRUNCATION_SIGMAS = 4
_LANCZOS_LOBES = 3
_VOXEL_TOLERANCE = 0.01  # the relative difference between voxel sizes that a file's rounding explains
_MAX_VOXEL_RATIO = 20.0  # beyond it, one file more probably states a default size or a wrong unit


def parse_psf(text: str) -> Path | tuple[float, ...]:
    """Parse the value of `--psf` as a path, or as the standard deviations of a Gaussian."""
    name, colon, widths = text.partition(":")
    if not colon or name.lower() != "gaussian":
        return Path(text)
    return tuple(validate_float("a width", float(width), at_least=0) for width in widths.split(","))


def _build_gaussian(widths: tuple[float, ...], lengths: list[int]) -> Array:
    if len(widths) not in (1, len(lengths)):
        raise FileError(f"--psf has {len(widths)} widths: give one, or one for each of the {len(lengths)} spatial axes")
    profiles = []
    for width, length in zip(np.broadcast_to(widths, len(lengths)), lengths, strict=True):
        if length > 1 and width > length:
            raise FileError(f"--psf has a width of {width:g} along an axis of {length} pixels: give it in pixels")
        radius = math.floor(_TRUNCATION_SIGMAS * width + 0.5) * (length > 1)
        profiles.append(np.exp(-((np.arange(-radius, radius + 1) / (width or 1)) ** 2) / 2))
    return functools.reduce(np.multiply.outer, profiles)


def _resample_axis(psf: Array, axis: int, step: float) -> Array:
    """Sample `psf` every `step` entries from its centre, with a Lanczos kernel that keeps a flat background flat."""
    length = psf.shape[axis]
    radius = math.floor(length // 2 / step + _VOXEL_TOLERANCE)
    distances = (step * np.arange(-radius, radius + 1)[:, None] - (np.arange(length) - length // 2)) / max(step, 1)
    weights = compute_lanczos_weights(distances, _LANCZOS_LOBES)
    return np.moveaxis(np.einsum("ij,...j->...i", weights, np.moveaxis(psf, axis, -1)), -1, axis)


def _compute_voxel_ratios(source: Image, image: Image) -> dict[str, float]:
    """Return the image's voxel size over the psf's, by axis letter, where both files state it in a known unit."""
    letters = source.spacing.keys() & image.spacing.keys()
    if not (letters and source.unit and image.unit):
        return {}
    source_unit, image_unit = parse_unit(source.unit), parse_unit(image.unit)
    if source_unit is None or image_unit is None or not image_unit.is_equivalent(source_unit):
        return {}
    return {letter: image_unit.to(source_unit, image.spacing[letter]) / source.spacing[letter] for letter in letters}


def _load_psf(source: Image, image: Image, group: ChannelGroup, flags: Namespace) -> Array:
    """Return the psf of `group`, on the voxels of `image`."""
    assert group.axes is not None
    psf, spatial = align_psf_file(source, image, group.axes, flags), group.axes.spatial
    if psf.ndim == image.data.ndim and group.index and psf.shape[len(group.index) - 1] == image.sample_count:
        psf = psf if len(group.index) - 1 in spatial else psf[group.index]
    if psf.ndim not in (len(spatial), image.data.ndim):
        return psf  # The library names the shapes that it takes.
    ratios = _compute_voxel_ratios(source, image)
    for axis, data_axis in zip(spatial if psf.ndim > len(spatial) else range(psf.ndim), spatial, strict=True):
        letter = image.axes[data_axis : data_axis + 1]
        ratio = ratios.get(letter, 1) if psf.shape[axis] > 1 else 1
        if not 1 / _MAX_VOXEL_RATIO < ratio < _MAX_VOXEL_RATIO:
            raise FileError(
                f"--psf has a voxel size of {source.spacing[letter]:g} {source.unit} along {letter}, but the image has "
                f"{image.spacing[letter]:g} {image.unit}: correct the file, or pass a .npy file to use it as it is"
            )
        if abs(ratio - 1) > _VOXEL_TOLERANCE:
            psf = _resample_axis(psf, axis, ratio)
    return psf


def build_psf_option(group: ChannelGroup, image: Image, flags: Namespace) -> dict[str, Array]:
    """Return the keyword argument `psf`, if any. A reduced copy of an image has another blur, so it gets none."""
    assert group.axes is not None
    if flags.psf is None or image.reduced:
        return {}
    spatial = group.axes.spatial
    if isinstance(flags.psf, Path):
        return {"psf": _load_psf(read_side_input("psf", flags.psf, flags), image, group, flags)}
    return {"psf": _build_gaussian(flags.psf, [group.data.shape[axis] for axis in spatial])}
