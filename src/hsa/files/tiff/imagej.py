"""ImageJ's metadata in a TIFF file, and the storage layouts that ImageJ can read."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from ..image_file import FileError, Image, ImageFile, parse_float
from ..scaling import Scaling, build_scaling
from . import pages
from .pages import Layout

METADATA_TAGS = (50838, 50839)  # display ranges, lookup tables, labels and overlays
_COUNT_KEYS = ("frames", "slices", "channels")  # slowest first
_LINEAR_CALIBRATION = 0  # the code of the linear calibration function
_GREY_TYPES, _COLOUR_TYPES = ("uint8", "uint16", "int16", "uint32", "int32", "float32"), ("uint8", "uint16")
_COMPRESSIONS = (pages.UNCOMPRESSED, 5, pages.DEFLATE, 32773)  # with LZW and PackBits


def get_unit(metadata: dict[str, Any], axis: str) -> str | None:
    unit = metadata.get(f"{axis.lower()}unit", metadata.get("unit"))
    return None if unit in (None, "", "pixel", "pixels") else str(unit)


def get_voxel_depth(metadata: dict[str, Any]) -> float | None:
    """ImageJ omits a spacing of 1, and writes a negative one for a stack that was acquired in descending Z."""
    spacing = metadata.get("spacing")
    if isinstance(spacing, int | float):
        return abs(spacing)
    # ImageJ also adopts the unit inch from any file with a print resolution, which is no calibration.
    return None if get_unit(metadata, "X") in (None, "inch") else 1


def read_calibration(metadata: dict[str, Any], dtype: np.dtype[Any]) -> Scaling | None:
    """Return the linear calibration of the stored integers, by which ImageJ also represents signed data."""
    if metadata.get("cf") != _LINEAR_CALIBRATION or dtype.kind != "u":
        return None
    factor, offset = parse_float(metadata.get("c1", 1), "ImageJ c1"), parse_float(metadata.get("c0", 0), "ImageJ c0")
    return build_scaling(factor, offset, implicit=False, kinds="u")


def is_lookup_table(colormap: Any) -> bool:
    """Return whether a palette is a smooth ramp, and so a display map for intensities."""
    ramp = colormap[:, 1:-1] / 65535  # The first and last entries may mark saturation.
    return ramp.size > 0 and 0 < np.abs(np.diff(ramp)).max() < 1 / 8


def compute_corrected_counts(file: Any) -> dict[str, int] | None:
    """Return corrected counts if the description declares more planes than an intact file has (an aborted run)."""
    metadata, first = file.imagej_metadata, file.pages.first
    for name in (*_COUNT_KEYS, "images"):
        if not isinstance(metadata.get(name, 1), int):
            raise FileError(f"invalid ImageJ description: {name}={metadata[name]!r}")
    counts = {name: metadata.get(name, 1) for name in _COUNT_KEYS}
    if counts["channels"] == first.samplesperpixel:
        counts["channels"] = 1
    declared_count, present_count = max(math.prod(counts.values()), metadata.get("images", 1)), len(file.pages)
    start = first.dataoffsets[0]
    if first.is_final and first.offset < start:  # Planes may follow the first without IFDs.
        data_end = file.pages[1].offset if present_count > 1 else file.filehandle.size
        planes, remainder = divmod(data_end - start, first.nbytes)
        if present_count == 1 and remainder and planes < declared_count:
            raise FileError(f"truncated: it ends within plane {planes + 1} of {declared_count}")
        present_count = max(present_count, planes)
    if declared_count <= present_count:
        return None
    slowest = next((name for name in _COUNT_KEYS if counts[name] > 1), None)
    step = math.prod(count for name, count in counts.items() if name != slowest)
    if slowest is None or present_count % step or metadata.get("order", "czt") != "czt":
        return dict.fromkeys(_COUNT_KEYS, 1) | {"frames": present_count, "images": present_count}
    return counts | {slowest: present_count // step, "images": present_count}


def replace_counts(description: bytes, counts: dict[str, int]) -> bytes:
    lines = [line for line in description.rstrip(b"\0").splitlines() if line.split(b"=")[0].decode() not in counts]
    lines[1:1] = [f"{name}={count}".encode() for name, count in counts.items() if count > 1]
    return b"\n".join([*lines, b""])


def remove_calibration(description: bytes, is_uncertainty: bool) -> bytes:
    """Remove the keys that refer to the stored integers: the display range and the calibration."""
    return re.sub(rb"(?m)^(min|max|cf|c\d" + rb"|vunit" * is_uncertainty + rb")=.*\n?", b"", description)


def can_hold(image_file: ImageFile) -> bool:
    """Return whether ImageJ could open the images in the input's layout."""
    layout, image = image_file.format_state, image_file.images[0]
    if image.data.dtype.name not in (_COLOUR_TYPES if image.sample_count > 1 else _GREY_TYPES):
        return image.data.dtype == layout.pages[0].options["dtype"]  # The input had this dtype too.
    return not pages.exceeds_classic_limit(image_file) or _is_uniform_stack(layout)


def check_calibration(layout: Layout, image: Image, is_uncertainty: bool) -> None:
    """ImageJ applies a calibration to integers only, and only a linear one can be applied to the output."""
    first = layout.pages[0]
    match = re.search(rb"(?m)^cf=(\d+)", first.tags.get(pages.DESCRIPTION, (0, 0, b""))[2])
    is_nonlinear = match is not None and int(match[1]) != _LINEAR_CALIBRATION
    if (
        is_nonlinear
        and not is_uncertainty
        and image.data.dtype.kind != "u"
        and image.data.dtype != first.options["dtype"]
    ):
        raise FileError(f"its ImageJ calibration is a curve, which {image.data.dtype} would lose: omit --dtype")


def _is_uniform_stack(layout: Layout) -> bool:
    """Return whether the pages are of one image, and the first has every other page's tags."""
    first, *others = layout.pages
    return all(
        isinstance(page.source, int) and page.source == first.source and page.tags.items() <= first.tags.items()
        for page in others
    )


def adapt_layout(layout: Layout, image_file: ImageFile) -> Layout:
    """Adapt `layout` to ImageJ, which cannot read BigTIFF, and reads an uncompressed stack as one block."""
    first, exceeds_classic_limit = layout.pages[0], pages.exceeds_classic_limit(image_file)
    if (exceeds_classic_limit or first.options["compression"] == pages.UNCOMPRESSED) and _is_uniform_stack(layout):
        options = first.options | {"compression": pages.UNCOMPRESSED, "predictor": False, "tile": None}
        block = replace(
            first, plane=slice(None), options=options, is_truncated=first.is_truncated or exceeds_classic_limit
        )
        return replace(layout, pages=[block], bigtiff=False)

    def restrict_options(options: dict[str, Any]) -> dict[str, Any]:
        compression = options["compression"] if options["compression"] in _COMPRESSIONS else pages.DEFLATE
        # ImageJ ignores a predictor with Deflate, and supports none for 32 bits.
        return options | {"compression": compression, "predictor": False, "tile": None}

    return replace(
        layout, pages=[replace(page, options=restrict_options(page.options)) for page in layout.pages], bigtiff=False
    )
