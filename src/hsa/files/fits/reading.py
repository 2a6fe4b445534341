"""From a FITS file to images."""

import math
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hsa._base.checks import Array

from ..coordinates import label_fits_axes
from ..image_file import (
    ArraySelection,
    FileError,
    Image,
    ImageFile,
    build_ambiguous_array_error,
    build_unknown_array_error,
    check_size,
)
from ..scaling import build_scaling
from ..streams import check_file_length, describe_trailing_bytes, open_file
from .axes import read_geometry
from .hdus import Hdu, flip_signedness, parse_hdus, read_stored_values

_SCIENCE_NAMES = ("SCI", "SCIENCE", "IMAGE", "DATA", "FLUX")
# The names that pipelines give to maps of errors, weights, flags and distortion.
_ANCILLARY_NAME = re.compile(
    r"(^|[^A-Z])(ERR|ERRS|ERROR|SIGMA|STAT|UNC|UNCERT|RMS|NOISE|I?VAR|INVVAR|VARIANCE|WHT|WEIGHTS?|EXP|EXPOSURE|TIME|"
    r"SAMP|DQ|QUAL|QUALITY|FLAGS?|MASK|BPM|CON|CTX|SEG|SEGMAP|PSF|AREA|WAVE|WAVELENGTH|WCSDVARR|D2IMARR)($|[^A-Z])"
)


def read(path: Path, limit: int, selection: ArraySelection) -> ImageFile:
    # astropy warns of nonconforming cards, which are preserved.
    with warnings.catch_warnings(action="ignore"), open_file(path) as file:
        hdus = list(parse_hdus(file))
        check_file_length(path, hdus[-1].data_end)  # Writers often omit the padding of the last block.
        file.seek(hdus[-1].padded_end)
        special_records = describe_trailing_bytes(file, " (special records)")
        image_hdus = [hdu for hdu in hdus if hdu.shape]
        if selection.names:
            selected = _select_by_name(image_hdus, selection.names)
        else:
            selected = image_hdus if selection.is_map and len(image_hdus) == 1 else _select_science_images(image_hdus)
        check_size([sum(math.prod(hdu.shape) for hdu in selected)], limit)
        images = tuple(_build_image(read_stored_values(file, hdu), hdu) for hdu in selected)
    selected_indices = {hdu.index for hdu in selected}
    others = [f"HDU {hdu.label}" for hdu in hdus if hdu.index not in selected_indices and hdu.data_size]
    notes = tuple(
        f"HDU {hdu.label} has non-ASCII or unparsable cards, so a FITS output has DATASUM but no CHECKSUM"
        for hdu in selected
        if hdu.has_checksum and hdu.substituted_cards
    )
    metadata = dict.fromkeys(["FITS header", *others, *special_records])
    return ImageFile(images, metadata, format_state=(path, selected), notes=notes)


def _select_by_name(images: list[Hdu], names: Sequence[str]) -> list[Hdu]:
    indices: set[int] = set()
    for name in names:
        if not (matches := {hdu.index for hdu in images if name.upper() in (str(hdu.index), hdu.name.upper())}):
            raise build_unknown_array_error(name, [hdu.label for hdu in images])
        indices |= matches
    return [hdu for hdu in images if hdu.index in indices]


def _select_science_images(images: list[Hdu]) -> list[Hdu]:
    """Return the images that hold measurements, as opposed to ancillary maps."""
    if science := [hdu for hdu in images if hdu.name.upper() in _SCIENCE_NAMES]:
        return science
    candidates = [hdu for hdu in images if not _ANCILLARY_NAME.search(hdu.name.upper())]
    candidates = [hdu for hdu in candidates if len(hdu.shape) > 1] or candidates
    # The detectors of a mosaic have one shape and BITPIX, and their names differ only in a number.
    groups = {(re.sub(r"\d+", "", hdu.name.upper()), hdu.shape, hdu.header["BITPIX"]) for hdu in candidates}
    if len(groups) > 1 or (len(candidates) > 1 and not candidates[0].name) or (images and not candidates):
        raise build_ambiguous_array_error({hdu.label: hdu.shape for hdu in candidates or images})
    return candidates


def _get_scaling_value(hdu: Hdu, keyword: str, default: int) -> Any:
    if type(value := hdu.header.get(keyword, default)) not in (int, float):
        raise FileError(
            f"invalid FITS header in HDU {hdu.index}: {keyword} is {'undefined' if value is None else repr(value)}"
        )
    return value


def _build_image(data: Array, hdu: Hdu) -> Image:
    factor, offset = _get_scaling_value(hdu, "BSCALE", 1), _get_scaling_value(hdu, "BZERO", 0)
    blank = hdu.header.get("BLANK")
    blank = blank if data.dtype.kind != "f" and isinstance(blank, int) else None
    if data.dtype.kind != "f" and factor == 1 and offset == flip_signedness(data[:0])[1]:
        data, shift = flip_signedness(data)
        blank, offset = None if blank is None else blank + shift, 0
    geometry = read_geometry(hdu.header, data.shape)
    geometry["labels"] = label_fits_axes(hdu.header, data.ndim)
    return Image(data, nodata=blank, scaling=build_scaling(float(factor), float(offset)), name=hdu.label, **geometry)
