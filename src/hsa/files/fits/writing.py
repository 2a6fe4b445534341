"""From images to a FITS file."""

import io
import re
import shutil
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from hsa._base.checks import Array

from ..arrangement import reorder_axes
from ..formats import Format
from ..image_file import Image, ImageFile, cast_nodata, convert_unit_to_micrometres
from ..streams import open_file
from .hdus import BLOCK_BYTES, Hdu, fits, flip_signedness, is_storable_dtype

_CTYPES = {"T": "TIME", "Z": "Z", "Y": "Y", "X": "X"}
_COPY_BUFFER_BYTES = 1 << 20


def arrange_axes(images: list[Image], target: Format) -> list[Image]:
    return [_replace_nodata_with_nan(reorder_axes(image, "TCZYX", always="")) for image in images]


def _replace_nodata_with_nan(image: Image) -> Image:
    """NaN is the only no-data value that FITS has for floats."""
    nodata = cast_nodata(image.nodata, image.data.dtype)
    if nodata is None or image.data.dtype.kind != "f":
        return image
    return replace(image, data=np.where(image.data == nodata, np.nan, image.data))


def write(file: BinaryIO, image_file: ImageFile) -> None:
    compress = Path(file.name).suffix.lower() == ".fz"
    with warnings.catch_warnings(action="ignore"):  # astropy warns of nonconforming cards, which are preserved.
        if image_file.format_state is None:
            for index, image in enumerate(image_file.images):
                file.write(_encode_hdu(image, _build_header(image), is_first=not index, compress=compress))
            return
        path, hdus = image_file.format_state
        with open_file(path) as source:
            for hdu, image in zip(hdus, image_file.images, strict=True):
                while block := source.read(min(_COPY_BUFFER_BYTES, hdu.offset - source.tell())):
                    file.write(block)
                file.write(_reencode_hdu(hdu, _replace_nodata_with_nan(image), compress))
                source.seek(hdu.padded_end)
            shutil.copyfileobj(source, file)


def _build_header(image: Image) -> Any:
    header, unit_length = fits.Header({"EXTNAME": "SCI"}), convert_unit_to_micrometres(image.unit)
    for number, axis in enumerate(image.axes[::-1], 1):
        if axis in _CTYPES:
            header[f"CTYPE{number}"] = _CTYPES[axis]
        if axis in image.spacing:
            header[f"CDELT{number}"] = image.spacing[axis] * (unit_length or 1)
        if axis in image.spacing and unit_length:
            header[f"CUNIT{number}"] = "um"
    return header


def _reencode_hdu(hdu: Hdu, image: Image, compress: bool) -> memoryview:
    """Encode `image` with the header of `hdu`, including the cards that astropy cannot process."""
    # astropy would compute CHECKSUM over the substitutes.
    checksum = "datasum" if hdu.has_checksum and hdu.substituted_cards else hdu.has_checksum
    compress = compress or hdu.is_compressed
    encoded = _encode_hdu(image, hdu.header.copy(), is_first=not hdu.index, compress=compress, checksum=checksum)
    for card, substitute in hdu.substituted_cards:
        # astropy reformats EXTNAME in a compressed HDU. A card that describes the values is not found, as it is new.
        if match := re.search(b"EXTNAME =" if card.startswith(b"EXTNAME =") else re.escape(substitute), encoded):
            encoded[match.start() : match.start() + len(card)] = card
    return encoded


def _encode_hdu(
    image: Image, header: Any, *, is_first: bool, compress: bool, checksum: bool | str = False
) -> memoryview:
    """Return the bytes of one HDU. A compressed image that is first is preceded by an empty primary HDU."""
    _update_data_range(header, image)
    data, encoding_cards = _convert_to_stored_values(image)
    has_extensions = header.get("EXTEND", True) is True
    for keyword in ("BSCALE", "BZERO", "BLANK", "ZBLANK", "CHECKSUM", "DATASUM"):
        header.remove(keyword, ignore_missing=True, remove_all=True)
    if compress:
        is_small_integer = data.dtype.kind != "f" and data.itemsize <= 4
        codec = "RICE_1" if is_small_integer else "GZIP_2"
        hdu = fits.CompImageHDU(data, header, compression_type=codec, quantize_level=0.0)  # 0 is lossless.
        if checksum:  # This card is stored as ZDATASUM, and describes the decompressed image.
            encoding_cards["DATASUM"] = str(fits.ImageHDU(data).add_datasum())
    else:
        hdu = (fits.PrimaryHDU if is_first else fits.ImageHDU)(data, header)
        if is_first and has_extensions:
            hdu.header.set("EXTEND", True, after=f"NAXIS{data.ndim}")
    hdu.header.update(encoding_cards)
    # astropy writes only complete files, so an extension needs an empty primary HDU, which has one block.
    hdus = [hdu] if isinstance(hdu, fits.PrimaryHDU) else [fits.PrimaryHDU(), hdu]
    fits.HDUList(hdus).writeto(buffer := io.BytesIO(), output_verify="ignore", checksum=checksum)
    return buffer.getbuffer()[0 if is_first else BLOCK_BYTES :]


def _update_data_range(header: Any, image: Image) -> None:
    data = image.data
    keywords = [keyword for keyword in ("DATAMIN", "DATAMAX") if isinstance(header.get(keyword), int | float)]
    if keywords and (valid := data[np.isfinite(data) & (data != cast_nodata(image.nodata, data.dtype))]).size:
        factor, offset = (image.scaling.factor, image.scaling.offset) if image.scaling else (1, 0)
        low, high = sorted(factor * float(value) + offset for value in (valid.min(), valid.max()))
        header.update({keyword: low if keyword == "DATAMIN" else high for keyword in keywords})


def _convert_to_stored_values(image: Image) -> tuple[Array, dict[str, Any]]:
    """Return the data in a dtype that FITS has, and the cards BSCALE, BZERO and BLANK that decode it."""
    data, scaling, shift = image.data, image.scaling, 0
    factor, offset = (scaling.factor, scaling.offset) if scaling else (1, 0)
    blank = None if data.dtype.kind == "f" else cast_nodata(image.nodata, data.dtype)
    if not is_storable_dtype(data.dtype):
        data, shift = flip_signedness(data)
    cards = {"BSCALE": factor, "BZERO": offset - shift * factor} if scaling or shift else {}
    return data, cards | ({} if blank is None else {"BLANK": int(blank) + shift})
