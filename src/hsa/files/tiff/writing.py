"""From images to a TIFF file."""

from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..formats import get_output_format
from ..image_file import ImageFile
from . import conversion, dialects, gdal, imagej, pages
from .pages import ASCII, Layout, Page, Tag, tifffile

_RANGE_TAGS = (280, 281, 340, 341, 301)  # minimum and maximum sample values, and the transfer function
_VALUE_TAGS = (*_RANGE_TAGS, pages.COLOUR_MAP, pages.PROFILE, *imagej.METADATA_TAGS)


def can_rewrite(image_file: ImageFile) -> bool:
    if not image_file.format_state.imagej:
        return True
    imagej.check_calibration(image_file.format_state, image_file.images[0], image_file.is_uncertainty)
    return imagej.can_hold(image_file)


def write(file: BinaryIO, image_file: ImageFile) -> None:
    path = Path(file.name)
    layout = image_file.format_state or conversion.build_layout(image_file, get_output_format(path))
    if layout.imagej:
        layout = imagej.adapt_layout(layout, image_file)
    elif pages.exceeds_classic_limit(image_file):
        layout = replace(layout, bigtiff=True)
    with tifffile.TiffWriter(file, byteorder=layout.byteorder, bigtiff=layout.bigtiff, ome=layout.ome) as writer:
        pointers = [_write_exif_ifds(writer.filehandle, page, layout) for page in layout.pages]
        for page, extra_tags in zip(layout.pages, pointers, strict=True):
            if isinstance(page.source, int):
                data, options, tags = _prepare_page(page, path, image_file)
                extra_tags += [
                    (pages.DESCRIPTION, *_update_description_tag(tag, page, path, image_file), True)
                    for tag in page.extra_descriptions
                ]
            else:
                is_filled = page.masked_image is not None and image_file.images[page.masked_image].missing is None
                data, options, tags = page.source | is_filled, dict(page.options), dict(page.tags)
            options |= _pop_resolution_options(tags, layout.byteorder)
            extra_tags = [(code, *tag, True) for code, tag in tags.items()] + extra_tags
            options = {"metadata": None, "software": False, "extratags": extra_tags} | options
            if page.is_truncated:
                _write_truncated(writer, data, options, layout.byteorder)
            else:
                writer.write(data, **options)


def _write_truncated(writer: Any, planes: Any, options: dict[str, Any], byteorder: str) -> None:
    """Write one page, then the other planes without IFDs, as ImageJ does for a file above 4 GB."""
    start, size = writer.write(planes[0], returnoffset=True, **options)
    writer.filehandle.seek(start + size)
    for plane in planes[1:]:
        writer.filehandle.write_array(plane, plane.dtype.newbyteorder(byteorder))


def _has_new_dtype(page: Page, image_file: ImageFile) -> bool:
    return isinstance(page.source, int) and page.options["dtype"] != image_file.images[page.source].data.dtype


def _update_description_tag(description: Tag, page: Page, path: Path, image_file: ImageFile) -> Tag:
    assert isinstance(page.source, int)
    image, dtype_changed = image_file.images[page.source], _has_new_dtype(page, image_file)
    options = {"dtype_changed": dtype_changed, "is_uncertainty": image_file.is_uncertainty}
    return ASCII, 0, dialects.update_description(description[2], path.name, image, **options)


def _write_exif_ifds(handle: Any, page: Page, layout: Layout) -> list[Any]:
    """Write a page's EXIF and GPS IFDs, and return the tags that point to them."""
    pointers = []
    for code, entries in page.exif_ifds.items():
        handle.write(bytes(handle.tell() % 2))
        offset = handle.tell()
        handle.write(pages.encode_ifd(code, entries, offset, layout))
        # By name, as tifffile rejects these tags by code.
        pointers.append((tifffile.TIFF.TAGS[code], pages.LONG8 if layout.bigtiff else pages.LONG, 1, offset, True))
    return pointers


def _pop_resolution_options(tags: dict[int, Tag], byteorder: str) -> dict[str, Any]:
    """Move the resolution from the tags to options, as tifffile always writes one."""
    x_resolution, y_resolution, unit = (tags.pop(code, (0, 0, None)) for code in pages.RESOLUTION)
    if not all(tag_type == pages.RATIONAL and value[1] for tag_type, _, value in (x_resolution, y_resolution)):
        return {}
    code = int(np.frombuffer(unit[2], byteorder + "u2")[0]) if unit[0] == pages.SHORT else 2
    return {"resolution": (x_resolution[2], y_resolution[2]), "resolutionunit": code if 1 <= code <= 5 else 1}


def _prepare_page(page: Page, path: Path, image_file: ImageFile) -> tuple[Any, dict[str, Any], dict[int, Tag]]:
    """Return the pixels of a page, with options and tags that are valid for them."""
    image = image_file.images[page.source]
    data = image.data.reshape(-1, *page.shape)[page.plane]
    options, tags = dict(page.options), dict(page.tags)
    del options["dtype"]
    dtype_changed = _has_new_dtype(page, image_file)
    for code in _VALUE_TAGS if image_file.is_uncertainty else _RANGE_TAGS if dtype_changed else ():
        tags.pop(code, None)
    if options["photometric"] == pages.PALETTE and not (dtype_changed or image_file.is_uncertainty):
        options["colormap"] = np.frombuffer(tags.pop(pages.COLOUR_MAP)[2], image_file.format_state.byteorder + "u2")
        options["colormap"] = options["colormap"].reshape(3, -1)
    elif options["photometric"] == pages.PALETTE or (image_file.is_uncertainty and image.model == "inverted grey"):
        options["photometric"] = pages.PHOTOMETRIC["grey"]
    if image_file.is_uncertainty:
        options["extrasamples"] = [0] * len(options["extrasamples"])
    options["extrasamples"] = options["extrasamples"] or None
    if data.dtype.kind in "iu" and data.itemsize == 8:
        options["predictor"] = False

    if pages.DESCRIPTION in tags:
        tags[pages.DESCRIPTION] = _update_description_tag(tags[pages.DESCRIPTION], page, path, image_file)
    if gdal.METADATA in tags:
        tags[gdal.METADATA] = (ASCII, 0, gdal.update_metadata(tags[gdal.METADATA][2], image_file.is_uncertainty))
    if image.nodata is None:
        tags.pop(pages.NODATA, None)
    elif dtype_changed or image_file.is_uncertainty or not _tag_equals(tags.get(pages.NODATA), image.nodata):
        tags[pages.NODATA] = (ASCII, 0, str(image.nodata))
    return data, options, tags


def _tag_equals(tag: Tag | None, nodata: float) -> bool:
    return tag is not None and float(tag[2].strip(b"\0 ").replace(b",", b".") or "nan") == nodata
