"""The page layout of a TIFF file for images from another format."""

from dataclasses import replace
from typing import Any

from .. import exif
from ..arrangement import reorder_axes
from ..formats import OME_TIFF, Format
from ..image_file import COLOUR_CHANNEL_COUNTS, Image, ImageFile, convert_unit_to_micrometres
from . import pages
from .pages import ASCII, Layout, Page, Tag


def _uses_ome(images: Any, target: Format) -> bool:
    """Return whether to write OME-TIFF: if it is requested, or if there is a voxel size and OME has the dtype."""
    has_size = any(image.spacing and convert_unit_to_micrometres(image.unit) for image in images)
    return target.is_ome or (has_size and all(image.data.dtype.name in OME_TIFF.dtypes for image in images))


def arrange_axes(images: list[Image], target: Format) -> list[Image]:
    return list(map(_arrange_for_ome if _uses_ome(images, target) else _arrange_for_plain_tiff, images))


def _arrange_for_ome(image: Image) -> Image:
    leading = dict.fromkeys(letter for letter in image.axes + "TCZ" if letter in "TCZ")
    has_samples = image.alpha or COLOUR_CHANNEL_COUNTS[image.model] > 1
    spacing = image.spacing if convert_unit_to_micrometres(image.unit) else {}
    return replace(reorder_axes(image, "".join(leading) + ("YXS" if has_samples else "YX")), spacing=spacing)


def _arrange_for_plain_tiff(image: Image) -> Image:
    axes = image.axes
    if len(axes) == 1:  # A page has two dimensions.
        return replace(reorder_axes(image, "YX"), spacing={})
    if axes in ("CYX", "YXC"):  # GDAL reads the samples of one page as bands, and further pages as subdatasets.
        axes = axes.replace("C", "S")
    order = list(range(len(axes)))
    if 0 <= axes.find("X") < axes.find("Y"):  # as in NIfTI
        order.sort(key=lambda axis: "ZYXS".find(axes[axis]))
    return replace(image, data=image.data.transpose(order), axes="".join(axes[a] for a in order), spacing={})


def build_layout(image_file: ImageFile, target: Format) -> Layout:
    ome = _uses_ome(image_file.images, target)
    return Layout([_build_page(index, image_file, ome) for index in range(len(image_file.images))], ome=ome)


def _build_page(index: int, image_file: ImageFile, ome: bool) -> Page:
    image, metadata = image_file.images[index], image_file.metadata
    options = _get_sample_options(image) | {"dtype": image.data.dtype}
    tags: dict[int, Tag] = {}
    entries = exif.parse_block(metadata["EXIF"]) if "EXIF" in metadata else {}
    for code in exif.TEXT_TAGS:
        if isinstance(entries.get(code), str):
            tags[code] = (ASCII, 0, entries[code].encode("latin-1", "replace"))
    if "orientation" in metadata:
        tags[exif.ORIENTATION] = (pages.SHORT, 1, metadata["orientation"])
    if "colour profile" in metadata:
        tags[pages.PROFILE] = (pages.UNDEFINED, 0, metadata["colour profile"])
    if "XMP" in metadata:
        tags[pages.XMP] = (1, 0, metadata["XMP"])
    if "resolution" in metadata:
        options |= {"resolution": metadata["resolution"], "resolutionunit": 2}

    if ome:
        unit_length = convert_unit_to_micrometres(image.unit) or 1
        sizes = {f"PhysicalSize{axis}": size * unit_length for axis, size in image.spacing.items()}
        options["metadata"] = {"axes": image.axes} | sizes
    elif image.axes not in ("YX", "YXS"):
        options["metadata"] = {"axes": image.axes}
    if "metadata" in options and pages.DESCRIPTION in tags:  # tifffile then writes that tag itself.
        text = tags.pop(pages.DESCRIPTION)[2]
        if ome:
            options["metadata"]["Description"] = "".join(c if c.isprintable() else " " for c in text.decode("latin-1"))
        else:
            options["description"] = text
    exif_ifds = {code: entries[code] for code in (exif.EXIF_IFD, exif.GPS_IFD) if entries.get(code)}
    return Page(index, 0, image.data.shape, options, tags, exif_ifds)


def _get_sample_options(image: Image) -> dict[str, Any]:
    shape = image.data.shape
    sample_axis = image.axes.find("S") - len(shape)
    if "S" not in image.axes or sample_axis not in (-1, -3) or image.sample_count == 1:
        return {"photometric": pages.PHOTOMETRIC["grey"], "extrasamples": []}
    alpha_code = 1 if image.premultiplied else 2
    return {
        "photometric": pages.PHOTOMETRIC[image.model],
        "planarconfig": 1 if sample_axis == -1 else 2,
        "extrasamples": [
            alpha_code * (i in image.alpha) for i in range(COLOUR_CHANNEL_COUNTS[image.model], image.sample_count)
        ],
    }
