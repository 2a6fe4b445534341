"""The storage options and tags of each page, with which it is written again with new pixels."""

from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

import numpy as np

from hsa._base.checks import Array
from hsa._base.extras import import_optional

from .. import exif
from ..image_file import FileError, ImageFile

tifffile = import_optional("tifffile", "cli")

Tag = tuple[int, int, Any]  # type, count, value

ASCII, SHORT, LONG, RATIONAL, UNDEFINED, SIGNED_RATIONAL, LONG8 = 2, 3, 4, 5, 7, 10, 16
DESCRIPTION, COLOUR_MAP, XMP, PROFILE, NODATA = 270, 320, 700, 34675, 42113
RESOLUTION = X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT = 282, 283, 296
PHOTOMETRIC = {"inverted grey": 0, "grey": 1, "RGB": 2, "CMYK": 5, "YCbCr": 6}
PALETTE, MASK = 3, 4

# Tags that describe the input's encoding, in addition to those that tifffile always writes: fill order,
# free space, fax options, JPEG tables and offsets, chroma sampling, and a LERC version.
_STORAGE_TAGS = {266, 288, 289, 292, 293, 326, 327, 328, 347, *range(512, 522), 530, 50674}
_YCBCR_TAGS = {529, 531, 532}
_POINTER_TYPES, _SUB_IFDS = (13, 18), 330
_LOSSLESS_COMPRESSIONS = (1, 5, 8, 32773, 32946, 34925, 50000)  # none, LZW, Deflate, PackBits, Deflate, LZMA, Zstandard
UNCOMPRESSED, DEFLATE = 1, 8
_MAX_CLASSIC_BYTES = 2**32 - 2**28  # of pixels; the remainder of 4 GiB is for tags


@dataclass(frozen=True)
class Page:
    """One page, or a sequence of pages that is stored as one contiguous block."""

    source: int | Array  # the index of its image, or its own pixels if it is a mask
    plane: int | slice  # the index of its planes in that image
    shape: tuple[int, ...]  # of one page
    options: dict[str, Any]  # for TiffWriter.write
    tags: dict[int, Tag]
    exif_ifds: dict[int, dict[int, Any]] = field(default_factory=dict)  # EXIF and GPS
    extra_descriptions: list[Tag] = field(default_factory=list)
    is_truncated: bool = False  # Only the first plane of the block has an IFD.
    masked_image: int | None = None  # for a mask, the index of its image


@dataclass(frozen=True)
class Layout:
    """The pages of a file, in its order."""

    pages: list[Page]
    byteorder: str = "<"
    bigtiff: bool = False
    imagej: bool = False
    ome: bool = False  # whether tifffile generates the OME-XML


def exceeds_classic_limit(image_file: ImageFile) -> bool:
    """Return whether the images exceed the 32-bit offsets of a classic TIFF file."""
    return sum(image.data.nbytes for image in image_file.images) > _MAX_CLASSIC_BYTES


def get_storage_options(page: Any) -> dict[str, Any]:
    """Return options that store new pixels as `page` does, with Deflate in place of any codec that can be lossy."""
    compression = int(page.compression) if page.compression in _LOSSLESS_COMPRESSIONS else DEFLATE
    return {
        "compression": compression,
        "predictor": page.predictor != 1 and compression not in (1, 32773),
        "tile": page.tile if page.is_tiled and not (page.tilewidth % 16 or page.tilelength % 16) else None,
        "planarconfig": int(page.planarconfig) if page.samplesperpixel > 1 else None,
        "volumetric": page.imagedepth > 1,
        "subifds": len(page.subifds or ()),
    }


def check_structure(page: Any) -> None:
    """Raise if a tag that determines the layout of the pixels is missing or invalid."""
    for name in ("ImageWidth", "ImageLength"):
        if not isinstance(value := page.tags.valueof(name), int) or value < 1:
            raise FileError(f"invalid TIFF page {page.index}: {name} is {'missing' if value is None else value}")
    if not page.is_tiled and page.rowsperstrip < 1:
        raise FileError(f"invalid TIFF page {page.index}: RowsPerStrip is {page.rowsperstrip}")
    if not page.dataoffsets:
        raise FileError(f"invalid TIFF page {page.index}: StripOffsets and TileOffsets are missing")
    if page.dtype is None:
        raise FileError(
            f"unsupported TIFF page {page.index}: SampleFormat={page.sampleformat}, BitsPerSample={page.bitspersample}"
        )
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise FileError(f"unsupported TIFF page {page.index}: Compression={page.compression}")


def parse_xml(text: str, tag_name: str) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise FileError(f"invalid XML in the tag {tag_name}: {error}") from None


def read_raw_value(tag: Any) -> bytes:
    """Return a tag's value as stored. tifffile decodes some values irreversibly."""
    tag.parent.filehandle.seek(tag.valueoffset)
    return tag.parent.filehandle.read(tag.valuebytecount)


def read_tags(page: Any, model: str) -> dict[int, Tag]:
    """Return the tags that remain valid for new pixels."""
    dropped = tifffile.TIFF.TAG_FILTERED | _STORAGE_TAGS | (set() if model == "YCbCr" else _YCBCR_TAGS)
    tags = {}
    for tag in page.tags:
        if tag.code in dropped or tag.dtype in _POINTER_TYPES or tag.code in tags:
            continue
        value: Any = read_raw_value(tag)
        if tag.dtype in (RATIONAL, SIGNED_RATIONAL):
            dtype = page.parent.byteorder + ("u4" if tag.dtype == RATIONAL else "i4")
            value = tuple(np.frombuffer(value, dtype).tolist())
        tags[tag.code] = (int(tag.dtype), tag.count, value)
    return tags


def read_extra_descriptions(page: Any) -> list[Tag]:
    """Return the descriptions after the first. tifffile and Micro-Manager write two."""
    return [(ASCII, 0, read_raw_value(tag)) for tag in page.tags.getall(DESCRIPTION, [])[1:]]


def list_dropped_tags(page: Any) -> list[str]:
    """Name the tags that are not written again: pointers to other IFDs, and duplicates with another value."""
    names = []
    for tag in page.tags:
        first = page.tags[tag.code]
        if tag.dtype in _POINTER_TYPES and tag.code not in (_SUB_IFDS, exif.EXIF_IFD, exif.GPS_IFD):
            names.append(f"TIFF tag {tag.name}")
        elif tag is not first and tag.code != DESCRIPTION and read_raw_value(tag) != read_raw_value(first):
            names.append(f"duplicate TIFF tag {tag.name}")
    return names


def read_exif_ifds(page: Any) -> dict[int, dict[int, Any]]:
    """Return the EXIF and GPS IFDs to which `page` points. The interoperability IFD is nested in the first."""
    codes = [code for code in (exif.EXIF_IFD, exif.GPS_IFD) if code in page.tags]
    ifds = {code: _read_ifd(page.parent, code, page.tags[code].valueoffset) for code in codes}
    for entries in ifds.values():
        if isinstance(offset := entries.pop(exif.INTEROPERABILITY_IFD, None), int):
            entries[exif.INTEROPERABILITY_IFD] = _read_ifd(page.parent, exif.INTEROPERABILITY_IFD, offset)
    return ifds


def _read_ifd(file: Any, code: int, offset: int) -> dict[int, Any]:
    ifd = _create_ifd(file.byteorder, file.is_bigtiff, code)
    file.filehandle.seek(offset)
    ifd.load(file.filehandle)
    return dict(ifd)


def encode_ifd(code: int, entries: dict[int, Any], offset: int, layout: Layout) -> bytes:
    """Return an EXIF or GPS IFD as it is stored at `offset`. tifffile cannot write these."""
    ifd = _create_ifd(layout.byteorder, layout.bigtiff, code)
    for tag, value in entries.items():
        if code == exif.EXIF_IFD and isinstance(value, bytes):
            ifd.tagtype[tag] = UNDEFINED
        ifd[tag] = value
    return ifd.tobytes(offset)


def _create_ifd(byteorder: str, bigtiff: bool, code: int) -> Any:
    header = b"II+\0\x08\0\0\0" + bytes(8) if bigtiff else b"II*\0" + bytes(4)
    prefix = b"II" if byteorder == "<" else b"MM"
    return import_optional("PIL.TiffImagePlugin", "cli").ImageFileDirectory_v2(header, prefix, code)
