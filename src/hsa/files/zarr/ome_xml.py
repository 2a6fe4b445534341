"""Keep the OME-XML of a bioformats2raw collection consistent with its arrays."""

import warnings
from pathlib import Path, PurePosixPath
from typing import Any
from xml.dom import minidom
from xml.parsers.expat import ExpatError

import numpy as np

from hsa._base.extras import import_optional

yaozarrs = import_optional("yaozarrs", "cli")

_XML_PATH = "OME/METADATA.ome.xml"
_FLOAT_PIXEL_TYPES = {"float32": "float", "float64": "double"}  # Integer types have NumPy's names.


def update_pixel_types(
    source: Path, destination: Path, group_path: PurePosixPath, dtypes_by_image: dict[str, np.dtype[Any]]
) -> None:
    """Rewrite the OME-XML of the group at `group_path`, if it has any, with the new dtypes of its images."""
    xml_path = group_path / _XML_PATH
    if not (source / xml_path).is_file():
        return
    dtypes = {PurePosixPath(path): dtype for path, dtype in dtypes_by_image.items()}
    try:
        series = [""] if group_path in dtypes else yaozarrs.bioformats2raw_series(source / group_path)
        image_file = minidom.parseString((source / xml_path).read_bytes())  # Unlike ElementTree, it keeps prefixes.
        elements = image_file.getElementsByTagNameNS("*", "Pixels")
        if len(elements) != len(series):
            raise ValueError(f"it has {len(elements)} Pixels elements for {len(series)} images")
    except (ValueError, ExpatError) as error:
        warnings.warn(f"{xml_path} still states the old pixel type: {error}", stacklevel=1)
        return
    for name, pixels in zip(series, elements, strict=True):
        if (dtype := dtypes.get(group_path / name)) is not None:
            pixels.setAttribute("Type", _FLOAT_PIXEL_TYPES.get(dtype.name, dtype.name))
            if pixels.hasAttribute("SignificantBits"):
                pixels.setAttribute("SignificantBits", str(8 * dtype.itemsize))
    (destination / xml_path).write_bytes(image_file.toxml("UTF-8"))
