"""A TIFF file's ImageDescription in each dialect: reading it, and updating it for new pixels."""

import json
import math
import re
from html import escape
from typing import Any
from xml.etree import ElementTree

import numpy as np

from ..image_file import Image, compute_aspect_ratio, convert_spacing_units, filter_valid_spacing, parse_float
from . import imagej
from .pages import X_RESOLUTION, Y_RESOLUTION, parse_xml

_MODEL_PIXEL_SCALE = 33550
_OME_TYPES = {"float32": "float", "float64": "double"}


def read_spacing(file: Any, series: Any) -> dict[str, Any]:
    """Return the `spacing` and `unit` of a `Image`, with only the sizes that the file specifies."""
    tags = series.keyframe.tags
    if series.kind == "ome":
        images = ElementTree.fromstring(file.ome_metadata).findall("{*}Image/{*}Pixels")
        pixels = images[file.series.index(series)] if len(images) == len(file.series) else {}
        sizes = {axis: parse_float(pixels.get(f"PhysicalSize{axis}") or 0, f"PhysicalSize{axis}") for axis in "ZYX"}
        return convert_spacing_units(sizes, {axis: pixels.get(f"PhysicalSize{axis}Unit", "µm") for axis in "ZYX"})
    if _MODEL_PIXEL_SCALE in tags:
        scales = np.abs(np.atleast_1d(tags[_MODEL_PIXEL_SCALE].value)).tolist()
        return {"spacing": filter_valid_spacing(dict(zip("XY", scales, strict=False)))}
    densities = {"X": get_pixel_density(tags, X_RESOLUTION), "Y": get_pixel_density(tags, Y_RESOLUTION)}
    sizes = {axis: 1 / density for axis, density in densities.items() if density}
    metadata = file.imagej_metadata if series.kind == "imagej" else {}
    if (depth := imagej.get_voxel_depth(metadata)) is None:  # remove_calibration: the tags are a print resolution
        return {"spacing": compute_aspect_ratio(sizes)}
    units = {axis: imagej.get_unit(metadata, axis) for axis in "ZYX"}
    return convert_spacing_units({"X": 1, "Y": 1} | sizes | {"Z": depth}, units)


def get_pixel_density(tags: Any, code: int) -> float:
    """Return the pixels per unit of length in a resolution tag, or 0."""
    value = tags.valueof(code)
    return value[0] / value[1] if isinstance(value, tuple) and len(value) > 1 and value[1] else 0.0


def is_lookup_table(series: Any) -> bool:
    """Return whether a palette is a display map for measured intensities, as opposed to indexed colours."""
    return imagej.is_lookup_table(series.keyframe.colormap) if series.kind == "imagej" else series.kind == "ome"


def has_stale_description(file: Any) -> bool:
    """Return whether a tool such as tiffsplit extracted pages, and kept tifffile's description of the whole stack."""
    first = file.pages.first
    if first.offset < first.dataoffsets[0]:  # In tifffile's own layout, missing pages mean truncation.
        return False
    is_json = first.description.startswith('{"shape":')
    return is_json and math.prod(json.loads(first.description)["shape"]) > len(file.pages) * first.size


def spans_files(xml: str) -> bool:
    """Return whether OME metadata describes planes in other files too."""
    root = parse_xml(xml, "ImageDescription (OME)")
    names = {(uuid.text or "").strip() for uuid in root.iterfind(".//{*}TiffData/{*}UUID")}
    return len(names | {root.get("UUID")} - {None}) > 1 or root.find("{*}BinaryOnly") is not None


def update_description(
    description: bytes, name: str, image: Image, *, dtype_changed: bool, is_uncertainty: bool
) -> bytes:
    """Return `description` for a file named `name` that holds `image`."""
    if description.startswith(b"ImageJ=") and (is_uncertainty or (dtype_changed and image.data.dtype.kind != "u")):
        return (
            imagej.remove_calibration(description, is_uncertainty)
            if is_uncertainty or b"\ncf=" in description
            else description
        )
    if description.startswith(b'{"shape":') and image.axes.endswith("S"):
        return _add_sample_axis(description, image)
    if not description.rstrip(b"\0 \r\n").endswith(b"OME>"):
        return description
    # Readers open the file that the XML names, so the old name would refer to the input.
    file_uuid = re.search(rb'<(?:\w+:)?OME\s[^>]*?\bUUID="([^"]*)"', description)
    pattern = rb'(<(?:\w+:)?UUID\s+FileName=")[^"]*("\s*>\s*' + (re.escape(file_uuid[1]) if file_uuid else b"") + rb")"
    quoted = escape(name).encode("utf-8", "replace")
    description = re.sub(pattern, lambda match: match[1] + quoted + match[2], description)
    if not dtype_changed:
        return description
    pixel_type = _OME_TYPES.get(image.data.dtype.name, image.data.dtype.name).encode()

    def replace_type(element: re.Match[bytes]) -> bytes:
        return re.sub(
            rb'(\s(?:Pixel)?Type=")\w+', rb"\1" + pixel_type, re.sub(rb'\sSignificantBits="\d+"', b"", element[0])
        )

    return re.sub(rb"<(?:\w+:)?Pixels\s[^>]*>", replace_type, description)


def _add_sample_axis(description: bytes, image: Image) -> bytes:
    """Return tifffile's JSON description with the sample axis that applying a palette adds."""
    metadata = json.loads(description.rstrip(b"\0"))
    if [*metadata["shape"], 3] != list(image.data.shape):
        return description
    metadata["shape"].append(3)
    if "axes" in metadata:
        metadata["axes"] += "S"
    return json.dumps(metadata).encode()
