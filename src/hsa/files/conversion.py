"""Convert an image file to a format. Losing pixels is an error, and lost metadata is reported in a note."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from hsa._base.checks import is_lazy

from . import exif
from .arrangement import assign_default_axes
from .formats import NPY, OME_ZARR, PBM, ZARR, Format
from .image_file import (
    COLOUR_CHANNEL_COUNTS,
    FileError,
    Image,
    ImageFile,
    check_size,
    compute_aspect_ratio,
    convert_unit_to_micrometres,
    rescale_to_uint8,
)

_SPACING_TOLERANCE = 0.01  # the relative difference of two pixel sizes that is attributed to rounding
_MAX_DPI = {"jpeg": 65535, "png": 54_000_000}  # the limits of their integer fields


def is_same_format(image_file: ImageFile, target: Format) -> bool:
    """Return whether `target` is the image file's format, so that its file can be rewritten with new pixels."""
    if image_file.origin != target.module or image_file.format_state is None:
        return False
    can_rewrite = getattr(target.load(), "can_rewrite", lambda image_file: True)
    return ("OME metadata" in image_file.metadata or not target.is_ome) and can_rewrite(image_file)


def convert_to_format(image_file: ImageFile, target: Format) -> ImageFile:
    """Return `image_file` adapted to `target`, or raise a FileError if `target` cannot hold its pixels."""
    if is_same_format(image_file, target):
        adapt = _convert_to_2d if target.is_flat else _widen_dtype
        image_file = replace(image_file, images=tuple(adapt(image, target) for image in image_file.images))
    else:
        image_file = _convert_across_formats(image_file, target)
    note = f"not kept in the {target.name} file: {', '.join(image_file.dropped_content)}"
    return replace(image_file, notes=image_file.notes + (note,) * bool(image_file.dropped_content))


def _convert_across_formats(image_file: ImageFile, target: Format) -> ImageFile:
    originals = [image for image in image_file.images if not image.reduced] or list(image_file.images)
    if len(originals) > 1 and not target.holds_several:
        advice = ", or select one with --array" * bool(originals[0].name)
        raise FileError(f"{target.name} cannot hold its {len(originals)} separate images: write a .tif{advice}")
    images = [_merge_nodata_values(image) for image in originals]
    if target not in (NPY, ZARR):
        images = [assign_default_axes(image) for image in images]
    if target.module != "tiff":
        images = [convert_to_min_is_black(image) for image in images]
    if target.is_flat:
        images = [_convert_to_2d(images[0], target)]
    else:
        images = [_widen_dtype(image.apply_scaling(), target) for image in images]
    if target.module in ("png", "jpeg", "tiff"):
        images = [_rescale_to_full_range(image) for image in images]
    if arrange_axes := getattr(target.load(), "arrange_axes", None):
        images = arrange_axes(images, target)
    if target.module in ("nifti", "mrc", "fits") or target is OME_ZARR:
        images = [_complete_spacing(image) for image in images]

    metadata = {
        name: value for name, value in image_file.metadata.items() if value is not None and name in target.keeps
    }
    if not all(1 <= dpi <= _MAX_DPI.get(target.module, math.inf) for dpi in metadata.get("resolution", ())):
        del metadata["resolution"]
    dropped_content = [*image_file.dropped_content, *(name for name in image_file.metadata if name not in metadata)]
    for old, new in zip(originals, images, strict=True):
        kept = _list_features(new, image_file) & {*target.keeps}
        dropped_content += sorted(_list_features(old, image_file) - kept - _list_applied_features(old, target))
        dropped_content += [f"spacing unit ({old.unit})"] * bool(old.unit and new.spacing and not new.unit)
    if target.module == "tiff" and "EXIF" in metadata:
        dropped_content += exif.list_tags_dropped_in_tiff(metadata["EXIF"])
    dropped_content += ["reduced copies"] * (len(originals) < len(image_file.images))
    dropped_content += ["that 0 is white"] * (target.module != "tiff" and images[0].model == "inverted grey")
    if target.is_flat and "orientation" in dropped_content:
        dropped_content.remove("orientation")
        images = [replace(images[0], data=apply_orientation(images[0].data, image_file.metadata["orientation"]))]
    dropped_content = list(dict.fromkeys(dropped_content))
    return ImageFile(
        tuple(images),
        metadata,
        notes=image_file.notes,
        dropped_content=tuple(dropped_content),
        is_uncertainty=image_file.is_uncertainty,
    )


def load_arrays(image_file: ImageFile, limit: int) -> ImageFile:
    """Return `image_file` with its lazy arrays loaded."""
    check_size([sum(image.data.size for image in image_file.images)], limit)
    images = (replace(p, data=p.data.compute()) if is_lazy(p.data) else p for p in image_file.images)
    images = (replace(p, missing=np.asarray(p.missing)) if is_lazy(p.missing) else p for p in images)
    return replace(image_file, images=tuple(images))


def apply_orientation(data: Any, orientation: int) -> Any:
    """Apply a TIFF or EXIF orientation to the first two axes."""
    if orientation >= 5:
        data = data.swapaxes(0, 1)
    return data[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def convert_to_min_is_black(image: Image) -> Image:
    """Return the image with 0 as black, if the file has 0 as white."""
    if image.model != "inverted grey" or image.data.dtype.kind != "u":
        return image
    data = image.data.copy()
    grey = np.moveaxis(data, image.axes.index("S"), 0)[0] if "S" in image.axes else data
    grey[...] = image.effective_max_value - grey
    nodata = None if image.nodata is None else image.effective_max_value - image.nodata
    return replace(image, data=data, model="grey", nodata=nodata)


def _list_features(image: Image, image_file: ImageFile) -> set[str]:
    """Return the names of the metadata that `image` has."""
    sizes = image.spacing.values()
    is_anisotropic = bool(sizes) and not math.isclose(min(sizes), max(sizes), rel_tol=_SPACING_TOLERANCE)
    features = {
        "axes": bool(set(image.axes) & set("ZTC")),
        "spacing": bool(sizes and image.unit) or (is_anisotropic and "resolution" not in image_file.metadata),
        "no-data value": image.nodata is not None and not math.isnan(image.nodata),
        "scale and offset": image.scaling is not None,
        "alpha": bool(image.alpha),
        "premultiplied alpha": image.premultiplied,
        "colour model": image.model in ("CMYK", "YCbCr"),
    }
    return {name for name, present in features.items() if present}


def _list_applied_features(image: Image, target: Format) -> set[str]:
    """Return the names of the metadata that conversion applies to the pixels or their layout, and so does not lose."""
    if target.is_flat:
        return {"premultiplied alpha"}
    applied = {"scale and offset"} | ({"no-data value"} if image.scaling else set())
    return applied | ({"axes"} if "axes" in target.keeps else set())


def _complete_spacing(image: Image) -> Image:
    """Give each spatial axis the size that restoration uses, or none a size, for a format that would default to 1.

    Sizes in a unit that is not a length are reduced to their ratio.
    """
    in_plane_sizes = [image.spacing[axis] for axis in "YX" if axis in image.spacing]
    if not in_plane_sizes:
        return replace(image, spacing={}, unit=None)
    spacing = {axis: min(in_plane_sizes) for axis in "ZYX" if axis in image.axes} | image.spacing
    if image.unit and not convert_unit_to_micrometres(image.unit):
        return replace(image, spacing=compute_aspect_ratio(spacing), unit=None)
    return replace(image, spacing=spacing)


def _merge_nodata_values(image: Image) -> Image:
    if len(nodata_values := image.nodata_values) < 2:
        return image
    data = np.where(image.is_nodata(), nodata_values[0], image.data)
    return replace(image, data=data, nodata=nodata_values[0].item(), extra_nodata=())


def _widen_dtype(image: Image, target: Format) -> Image:
    """Return `image` in a wider dtype, if `target` does not support its own."""
    dtype = image.data.dtype
    if not target.dtypes or dtype.name in target.dtypes:
        return image
    for name in target.dtypes:
        if np.can_cast(dtype, name) and (dtype.kind == "b" or np.dtype(name).itemsize > dtype.itemsize):
            return replace(image, data=image.data.astype(name))
    raise FileError(f"{target.name} cannot hold {dtype.name}: pass --dtype {target.dtypes[-1]}, or write a .npy")


def _rescale_to_full_range(image: Image) -> Image:
    if image.data.dtype != np.uint8 or image.max_value is None:
        return image
    return replace(image, data=rescale_to_uint8(image.data, image.max_value), max_value=None)


def _convert_to_2d(image: Image, target: Format) -> Image:
    """Return `image` with the axes YX or YXS, and with straight alpha."""
    data, advice = image.data, "write a .tif, .npy or .zarr"
    axes = [a for a in "YXS" if a in image.axes]
    others = [i for i, a in enumerate(image.axes) if a not in axes]
    if axes[:2] != ["Y", "X"] or any(data.shape[i] > 1 for i in others):
        raise FileError(f"{target.name} holds one 2-D image, not an array of shape {data.shape}: {advice}")
    data = data.transpose(others + [image.axes.index(a) for a in axes])[(0,) * len(others)]
    if image.sample_count == 1:
        data = data.reshape(data.shape[:2])
    layout = image.model.removeprefix("inverted ") + " and alpha" * len(image.alpha)
    if image.sample_count > COLOUR_CHANNEL_COUNTS[image.model] + len(image.alpha):
        layout += " with further bands"
    if layout not in target.layouts:
        raise FileError(f"{target.name} cannot hold {layout}: {advice}")
    if data.dtype.name not in target.dtypes:
        raise FileError(f"{target.name} holds {' or '.join(target.dtypes)}, not {data.dtype.name}: {advice}")
    if target is PBM and not image.bilevel:
        raise FileError("PBM holds only black and white: write a .pgm")
    if max(data.shape[:2]) > target.longest_side:
        raise FileError(f"{target.name} holds at most {target.longest_side:,} pixels per side: {advice}")
    data = data.astype(data.dtype.name, copy=False)  # native byte order
    if image.premultiplied:
        max_value, colour, alpha = image.effective_max_value, data[..., :-1], data[..., -1:]
        colour = np.rint(colour * (max_value / np.maximum(alpha, 1))).clip(0, max_value)
        data = np.concatenate([colour.astype(data.dtype), alpha], axis=-1)
    return replace(image, data=data, axes="YXS"[: data.ndim], premultiplied=False, missing=None)
