"""From a TIFF file to images."""

import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import numpy as np

from hsa._base.checks import Array

from .. import exif
from ..coordinates import label_geotiff_axes
from ..image_file import COLOUR_CHANNEL_COUNTS, FileError, Image, ImageFile, cast_nodata, check_size, rescale_to_uint8
from . import dialects, extents, gdal, imagej, pages
from .pages import Layout, Page, tifffile

_COLOUR_MODELS = {code: model for model, code in pages.PHOTOMETRIC.items()}
_JPEG_COMPRESSIONS = (6, 7, 33007, 34892)
# These vendors' tags hold offsets into the input, so such a file is converted like one of another format.
_VENDOR_DIALECTS = ("lsm", "stk", "ndpi", "sis", "mdgel", "eer")


@contextmanager
def _raise_on_logged_errors() -> Iterator[None]:
    """Raise if tifffile logs a broken IFD chain, missing planes or an unreadable tag. It would continue otherwise."""
    log, handler = logging.getLogger("tifffile"), BufferingHandler(capacity=1 << 30)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
    for record in handler.buffer:
        if record.levelno >= logging.ERROR or re.search(r"zeroed|<TiffTag\.fromfile> raised", record.getMessage()):
            raise FileError("truncated or damaged TIFF file: " + re.sub("<.*?> ", "", record.getMessage()))


def read(path: Path, limit: int) -> ImageFile:
    # "Uniform" reading inspects only a few pages, and Micro-Manager's index spans several files.
    with (
        _raise_on_logged_errors(),
        tifffile.TiffFile(path, is_uniform=False, is_mmstack=False, is_ndtiff=False) as file,
    ):
        if not file.pages:
            raise FileError("truncated or damaged TIFF file: it has no page at its first IFD offset")
        pages.check_structure(file.pages.first)
        notes = []
        if file.is_ome and dialects.spans_files(file.ome_metadata):
            file.is_ome = False
            notes.append("it is part of an OME data set: restore the other files into the same directory")
        if has_stale_description := dialects.has_stale_description(file):
            file.is_shaped = False
            notes.append("its description is of a larger stack, and is omitted")
        if counts := imagej.compute_corrected_counts(file) if file.is_imagej and not file.is_ome else None:
            file.imagej_metadata |= counts
            notes.append(f"its description is of a larger stack, and is corrected to {counts['images']} planes")
        levels = [(series, level) for series in _merge_single_pages(file.series) for level in series.levels]
        vendor = next((name for name in _VENDOR_DIALECTS if getattr(file, f"is_{name}")), None)
        all_pages = [] if vendor else list(_walk_pages(file.pages))
        locations = {} if vendor else _locate_pages([level for _, level in levels])
        for page in all_pages:  # Pages that the description omits are images too.
            if page.offset not in locations:
                locations[page.offset] = (len(levels), 0)
                levels.append((tifffile.TiffPageSeries([page], kind="generic"),) * 2)
        all_levels = [level for _, level in levels]
        extents.check_pixels_present(file, all_pages, all_levels)
        check_size([sum(math.prod(level.shape) for level in all_levels)], limit)

        masks = {i: level.asarray() for i, (_, level) in enumerate(levels) if level.keyframe.is_mask}
        images = {i: _attach_mask(_read_image(file, *pair), masks) for i, pair in enumerate(levels) if i not in masks}
        output_pages = [
            _read_page(page, locations[page.offset], images, masks) for page in all_pages if locations[page.offset]
        ]
        for page in output_pages:
            if has_stale_description:
                page.tags.pop(pages.DESCRIPTION, None)
            elif counts and (text := page.tags.get(pages.DESCRIPTION, (0, 0, b""))[2]).startswith(b"ImageJ="):
                page.tags[pages.DESCRIPTION] = (pages.ASCII, 0, imagej.replace_counts(text, counts))
        if output_pages and levels[0][1].is_truncated:
            output_pages[0] = replace(output_pages[0], is_truncated=True)
        if any(levels[i][1].dtype.itemsize < image.data.itemsize for i, image in images.items()):
            notes.append("its palette has 16-bit colours, so values and sigma run to 65535")
        is_imagej = bool(levels) and levels[0][0].kind == "imagej" and not file.pages.first.is_ome
        if vendor:
            dropped_content: tuple[str, ...] = (f"{vendor.upper()} metadata other than the axes",)
        else:
            dropped_content = _list_lost_content(file, all_pages, all_levels, locations)
        return ImageFile(
            tuple(images.values()),
            (_read_metadata(levels[0][1].keyframe) if levels else {}) | ({"masks": None} if masks else {}),
            format_state=None if vendor else Layout(output_pages, file.byteorder, file.is_bigtiff, is_imagej),
            notes=tuple(notes),
            dropped_content=dropped_content,
        )


def _merge_single_pages(all_series: list[Any]) -> list[Any]:
    """Return one series for pages of one layout that tifffile wrote, and described, one at a time."""

    def get_layout_key(series: Any) -> Any:
        page = series.keyframe
        is_single = series.kind == "shaped" and series.shape == page.shape and len(series.levels) == 1
        if not is_single or page.subfiletype or page.photometric == pages.PALETTE:
            return None
        return (page.hash, *(page.tags.valueof(code) for code in (*pages.RESOLUTION, pages.NODATA, gdal.METADATA)))

    keys = set(map(get_layout_key, all_series))
    if len(all_series) < 2 or len(keys) > 1 or None in keys:
        return all_series
    first, count = all_series[0].keyframe, len(all_series)
    frames = [series.keyframe for series in all_series]
    return [tifffile.TiffPageSeries(frames, (count, *first.shape), first.dtype, "I" + first.axes, kind="generic")]


def _list_lost_content(
    file: Any, all_pages: list[Any], levels: list[Any], locations: dict[int, Any]
) -> tuple[str, ...]:
    """Return the entries of `dropped_content`: whatever is not a page or a tag that is written again."""
    dropped_content = [name for page in all_pages for name in pages.list_dropped_tags(page)]
    block_tags: dict[int, pages.Tag] = {}
    for page in all_pages if None in locations.values() else ():
        tags = pages.read_tags(page, "")
        if locations[page.offset]:
            block_tags = tags
        else:  # A contiguous block is written with the tags of its first page.
            codes = [code for code, tag in tags.items() if block_tags.get(code) != tag]
            dropped_content += [f"TIFF tag {page.tags[code].name} of later pages" for code in codes]
    if file.is_micromanager or (file.is_scanimage and file.is_bigtiff):
        dropped_content.append("the acquisition software's header")
    else:
        dropped_content += extents.describe_unreferenced_bytes(file, all_pages, levels)
    return tuple(dict.fromkeys(dropped_content))


def _walk_pages(chain: Any) -> Iterator[Any]:
    """Yield every page, each followed by its SubIFDs."""
    for frame in chain:
        page = frame.aspage()
        pages.check_structure(page)
        yield page
        if page.subifds:
            yield from _walk_pages(page.pages)


def _locate_pages(levels: list[Any]) -> dict[int, Any]:
    """Map each page's offset to its series and plane. In a contiguous block, the first page represents all."""
    locations: dict[int, Any] = {}
    for index, level in enumerate(levels):
        frames = [level.keyframe] if level.is_truncated else [frame for frame in level.pages if frame]
        # ImageJ and tifffile read such a stack from its first page's offset on, so it must stay contiguous.
        is_block = level.kind in ("imagej", "shaped") and level.dataoffset is not None
        for plane, frame in enumerate(frames):
            locations[frame.offset] = (index, plane) if not is_block else None if plane else (index, slice(None))
    return locations


def _get_colour_model(page: Any) -> str:
    if page.photometric == pages.PALETTE:
        return "grey"
    if page.photometric not in _COLOUR_MODELS:
        raise FileError(f"unsupported: PhotometricInterpretation={getattr(page.photometric, 'name', page.photometric)}")
    model = _COLOUR_MODELS[page.photometric]
    if page.samplesperpixel < COLOUR_CHANNEL_COUNTS[model]:
        raise FileError(f"unsupported: {model} with SamplesPerPixel={page.samplesperpixel}")
    is_decoded_to_rgb = model == "YCbCr" and page.compression in _JPEG_COMPRESSIONS and page.planarconfig == 1
    return "RGB" if is_decoded_to_rgb else model


def _read_image(file: Any, series: Any, level: Any) -> Image:
    page = level.keyframe
    if (nodata := cast_nodata(gdal.read_nodata(page), page.dtype)) is not None:
        page.nodata = nodata  # This fills absent tiles. tifffile itself rejects the largest floats.
    model, bits, axes = _get_colour_model(page), page.bitspersample, level.axes
    data = gdal.apply_lerc_mask(level.asarray(), level)
    if page.samplesperpixel > 1 and page.planarconfig == 1 and "S" not in axes and axes[-1] in "CQ":
        axes = axes[:-1] + "S"
    first_extra = page.samplesperpixel - len(page.extrasamples)
    alpha = tuple(first_extra + i for i, code in enumerate(page.extrasamples) if code in (1, 2))
    image = Image(
        data,
        axes,
        model,
        alpha,
        premultiplied=1 in page.extrasamples,
        nodata=gdal.read_nodata(page),
        reduced=page.is_reduced or (level is not series and page.is_subifd),
        labels=label_geotiff_axes(page.tags, axes, data.shape),
        **dialects.read_spacing(file, series),
    )
    if "S" not in axes and model != "inverted grey":  # The description's axes override the photometric interpretation.
        image = replace(image, model="grey", alpha=(), premultiplied=False)
    if page.photometric == pages.PALETTE and not dialects.is_lookup_table(series):
        if "S" in axes:
            raise FileError("unsupported: a palette with further samples")
        return _apply_palette(image, level)
    calibration = imagej.read_calibration(file.imagej_metadata, data.dtype) if series.kind == "imagej" else None
    image = replace(image, scaling=calibration or gdal.read_scaling(page, image))
    if data.dtype.kind not in "bu" or not isinstance(bits, int) or bits == 8 * data.itemsize:
        return image
    max_value = 2**bits - 1
    if bits > 8:
        return replace(image, max_value=max_value)
    nodata = None if nodata is None or nodata > max_value else int(rescale_to_uint8(np.array(nodata), max_value))
    return replace(image, data=rescale_to_uint8(data, max_value), bilevel=bits == 1, nodata=nodata)


def _apply_palette(image: Image, level: Any) -> Image:
    frames = level.pages if level.kind == "generic" else [level.keyframe]  # Each may have its own palette.
    palettes = np.array([frame.aspage().colormap.T for frame in frames])
    # Writers multiply 8-bit colours by 257, by 256, or (against the standard) by 1.
    if palettes.max() < 256:
        palettes = palettes.astype(np.uint8)
    elif not (palettes % 257).any() or not (palettes % 256).any():
        palettes = (palettes >> 8).astype(np.uint8)
    indices = image.data.reshape(len(palettes), -1).astype(np.uint16)
    data = np.array([palette[part] for palette, part in zip(palettes, indices, strict=True)])
    image = replace(image, axes=image.axes + "S", model="RGB", nodata=None)
    nodata = gdal.read_nodata(level.keyframe)
    data = data.reshape(*image.data.shape, 3)
    if nodata is None:
        return replace(image, data=data)
    # No colour can represent a no-data index, so it becomes alpha.
    missing = (image.data == nodata)[..., None]
    alpha = np.where(missing, 0, np.iinfo(data.dtype).max).astype(data.dtype)
    return replace(image, data=np.concatenate([data, alpha], axis=-1), alpha=(3,), alpha_is_nodata=True)


def _attach_mask(image: Image, masks: dict[int, Array]) -> Image:
    """Return `image` with the file's transparency mask of the same size, if there is one."""
    sizes = [size if axis in "YX" else 1 for axis, size in zip(image.axes, image.data.shape, strict=True)]
    for mask in masks.values():
        if mask.shape == _get_plane_shape(image):
            return replace(image, missing=(mask == 0).reshape(sizes))
    return image


def _get_plane_shape(image: Image) -> tuple[int, ...]:
    return tuple(size for axis, size in zip(image.axes, image.data.shape, strict=True) if axis in "YX")


def _read_page(page: Any, location: tuple[int, Any], images: dict[int, Image], masks: dict[int, Array]) -> Page:
    (index, plane), options = location, pages.get_storage_options(page)
    if index in masks:
        tags = pages.read_tags(page, "grey")
        matches = (i for i, image in enumerate(images.values()) if _get_plane_shape(image) == page.shape)
        options["photometric"] = pages.MASK
        return Page(page.asarray() != 0, 0, page.shape, options, tags, masked_image=next(matches, None))
    image, shape = images[index], page.shape
    tags = pages.read_tags(page, image.model)
    options["photometric"] = int(page.photometric) if "S" not in image.axes else pages.PHOTOMETRIC[image.model]
    options["extrasamples"] = [int(code) for code in page.extrasamples]
    if page.photometric == pages.PALETTE and "S" in image.axes:
        del tags[pages.COLOUR_MAP]
        shape = (*shape, image.sample_count)
        options |= {"planarconfig": 1, "extrasamples": [2] * len(image.alpha)}
    elif page.photometric == pages.PALETTE and page.bitspersample < 8:
        del tags[pages.COLOUR_MAP]
        options["photometric"] = pages.PHOTOMETRIC["grey"]
    options["dtype"] = page.dtype if page.bitspersample == 8 * page.dtype.itemsize else None
    exif_ifds, descriptions = pages.read_exif_ifds(page), pages.read_extra_descriptions(page)
    return Page(list(images).index(index), plane, shape, options, tags, exif_ifds, descriptions)


def _read_metadata(page: Any) -> dict[str, Any]:
    tags = page.tags
    metadata: dict[str, Any] = {}
    for name, code in [("colour profile", pages.PROFILE), ("XMP", pages.XMP)]:
        if isinstance(tags.valueof(code), bytes):
            metadata[name] = tags.valueof(code)
    densities = tuple(dialects.get_pixel_density(tags, code) for code in (pages.X_RESOLUTION, pages.Y_RESOLUTION))
    default_unit = 1 if page.is_imagej else 2  # ImageJ's unit is in its description. Otherwise the default is inches.
    if all(densities) and (per_inch := {2: 1, 3: 2.54}.get(tags.valueof(pages.RESOLUTION_UNIT, default_unit))):
        metadata["resolution"] = (densities[0] * per_inch, densities[1] * per_inch)

    dialect_flags = {
        "ImageJ metadata": page.is_imagej,
        "OME metadata": page.is_ome,
        "GeoTIFF tags": page.is_geotiff,
        "GDAL metadata": gdal.METADATA in tags,
    }
    metadata |= {name: None for name, present in dialect_flags.items() if present}
    entries = {code: tags.valueof(code) for code in exif.TEXT_TAGS if isinstance(tags.valueof(code), str)}
    if page.is_imagej or page.is_ome or page.is_shaped:
        entries.pop(pages.DESCRIPTION, None)
    if tags.valueof(exif.ORIENTATION) in range(2, 9):
        entries[exif.ORIENTATION] = int(tags.valueof(exif.ORIENTATION))
    entries |= pages.read_exif_ifds(page)
    if set(entries) - {305}:  # The Software tag alone does not justify an EXIF block.
        metadata |= exif.build_metadata(exif.encode_block(entries))
    converted_tags = {
        254,
        *exif.TEXT_TAGS,
        exif.ORIENTATION,
        *pages.RESOLUTION,
        pages.PROFILE,
        pages.XMP,
        pages.NODATA,
    }
    if not any(dialect_flags.values()) and set(pages.read_tags(page, "")) - converted_tags - {297, pages.COLOUR_MAP}:
        metadata["TIFF tags"] = None
    return metadata
