"""GDAL's metadata in a TIFF file (no-data, scale and statistics), and the validity masks of LERC segments."""

import re
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import numpy as np

from hsa._base.checks import Array
from hsa._base.extras import import_optional

from ..image_file import Image, parse_float
from ..scaling import Scaling, build_scaling
from .pages import NODATA, parse_xml

METADATA = 42112
_LERC = 34887
_CODEC_SETTING = re.compile("COMPRESSION_REVERSIBILITY|MAX_Z_ERROR|JPEG|JXL|WEBP")


def read_nodata(page: Any) -> float | None:
    text = str(page.tags.valueof(NODATA, "")).strip().replace(",", ".")
    if not text:
        return None
    return int(text) if re.fullmatch("-?[0-9]+", text) else parse_float(text, "GDAL_NODATA")


def read_scaling(page: Any, image: Image) -> Scaling | None:
    """Return the scale and offset of each band."""
    if METADATA not in page.tags:
        return None
    parameters = {"scale": np.ones(page.samplesperpixel), "offset": np.zeros(page.samplesperpixel)}
    for item in parse_xml(page.tags[METADATA].value, "GDAL_METADATA"):
        if (role := item.get("role")) in parameters and int(item.get("sample", 0)) < page.samplesperpixel:
            parameters[role][int(item.get("sample", 0))] = parse_float(item.text or "", f"GDAL_METADATA {role}")
    # A description may give the band axis another letter.
    axis = image.axes.index("S") if "S" in image.axes else -1 if page.planarconfig == 1 else -3
    shape = [-1] + [1] * (image.data.ndim - 1 - axis % image.data.ndim)
    factor, offset = (values.reshape(shape) if np.ptp(values) else values[0] for values in parameters.values())
    return build_scaling(factor, offset, implicit=False, kinds="iuf")


def update_metadata(xml: bytes, is_uncertainty: bool) -> bytes:
    """Remove the input's statistics and lossy codec settings. A standard deviation has a scale, but no offset."""
    root = ElementTree.fromstring(xml.rstrip(b"\0"))
    stale = [
        item
        for item in root
        if item.get("name", "").startswith("STATISTICS_")
        or (item.get("domain") == "IMAGE_STRUCTURE" and _CODEC_SETTING.match(item.get("name", "")))
        or (is_uncertainty and item.get("role") == "offset")
    ]
    for item in stale:
        root.remove(item)
    return ElementTree.tostring(root, "utf-8") if stale else xml


def apply_lerc_mask(data: Array, level: Any) -> Array:
    """LERC stores NaN as a mask, which tifffile does not decode."""
    if level.keyframe.compression != _LERC or data.dtype.kind != "f":
        return data
    planes = data.reshape(-1, *level.keyframe.shaped)
    for plane, frame in zip(planes, level.pages, strict=True):
        for index, values in _decode_masked_segments(frame):
            height, width, _ = plane[index].shape  # Tiles may extend beyond the image.
            plane[index] = values[:height, :width]
    return planes.reshape(data.shape)


def _decode_masked_segments(frame: Any) -> Iterator[tuple[tuple[Any, ...], Array]]:
    """Yield the index of each strip or tile that has a mask, and its values as (rows, columns, samples)."""
    decode, keyframe = import_optional("imagecodecs", "cli").lerc_decode, frame.keyframe
    for content, segment_index in frame.parent.filehandle.read_segments(frame.dataoffsets, frame.databytecounts):
        if not content:
            continue
        values, is_valid = decode(content, masks=True)
        if is_valid is None:
            continue
        if (
            is_valid.ndim == 3
        ):  # Samples whose masks differ are stored one after another, regardless of PlanarConfiguration.
            values, is_valid = np.moveaxis(values, 0, -1), np.moveaxis(is_valid, 0, -1)
        _, (band, depth, top, left, _), (_, height, width, _) = keyframe.decode(None, segment_index)
        index = (band, depth, slice(top, top + height), slice(left, left + width))
        yield index, np.where(np.atleast_3d(is_valid), np.atleast_3d(values), np.nan)
