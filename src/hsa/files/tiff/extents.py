"""The byte ranges of a TIFF file: whether the declared pixels are present, and which bytes no page refers to."""

import math
import re
import struct
from collections.abc import Iterator
from typing import Any

from .. import exif
from ..image_file import FileError
from ..streams import is_padding
from . import pages
from .pages import tifffile

Extent = tuple[int, int]  # offset, byte count

# The most bytes that one stored byte can decode to: uncompressed, LZW, Deflate (two codes) and PackBits.
_MAX_COMPRESSION_RATIOS = {1: 1, 5: 2731, 8: 1032, 32946: 1032, 32773: 64}
_NESTED_IFD_TAGS = (exif.EXIF_IFD, exif.GPS_IFD, exif.INTEROPERABILITY_IFD)
_FIRST_TAG_CODES = (254, 255, 256)  # The tags of an IFD are sorted, and every image has ImageWidth (256).
_MAX_FRAMING_BYTES = 8  # GDAL frames each tile of a COG with 8 bytes, and Pillow repeats the file header for each page.
# GDAL's description of the tile order, and the descriptions that Bio-Formats leaves when it replaces one.
_OBSOLETE_TEXT = re.compile(rb"\A(GDAL_STRUCTURAL_METADATA_SIZE=|ImageJ=|<\?xml[^\0]*OME>)[\t\n\r -~]*")
_READ_BUFFER_BYTES = 1 << 24


def check_pixels_present(file: Any, all_pages: list[Any], levels: list[Any]) -> None:
    """Raise if a page or a description declares more pixels than the file holds."""
    ends = [offset + size for page in all_pages for offset, size in _get_segment_extents(page)]
    ends += [level.dataoffset + level.nbytes for level in levels if level.is_truncated and level.dataoffset]
    for page in all_pages:
        if (count := len(page.dataoffsets)) < (expected_count := math.prod(page.chunked)) and not page.is_contiguous:
            raise FileError(
                f"truncated: page {page.index} has {count:,} strips or tiles, and its size requires {expected_count:,}"
            )
        ratio = _MAX_COMPRESSION_RATIOS.get(page.compression)
        # A sparse file omits tiles, and subsampled chroma needs fewer bytes.
        if ratio and all(page.databytecounts) and isinstance(page.bitspersample, int) and not page.is_subsampled:
            ends.append(min(page.dataoffsets, default=0) + page.size * page.bitspersample // 8 // ratio)
    if (end := max(ends, default=0)) > file.filehandle.size:
        raise FileError(f"truncated: it has {file.filehandle.size:,} bytes, and its header requires at least {end:,}")
    for level in levels:
        if level.kind == "ome" and (missing_count := sum(frame is None for frame in level.pages)):
            raise FileError(f"truncated: {missing_count:,} of the planes that its OME metadata declares are missing")


def describe_unreferenced_bytes(file: Any, all_pages: list[Any], levels: list[Any]) -> list[str]:
    """Return entries of `dropped_content` for content outside the IFDs, tag values and pixels, such as a vendor's."""
    extents: list[tuple[Extent, Any]] = [((0, 16 if file.is_bigtiff else 8), None)]
    extents += [((level.dataoffset, level.nbytes), None) for level in levels if level.is_truncated and level.dataoffset]
    for page in all_pages:
        extents += [(extent, page) for extent in _get_ifd_extents(file, page.offset, list(page.tags))]
        extents += [(extent, None) for extent in _get_segment_extents(page)]
    # libtiff rewrites a modified IFD at the end of the file, and leaves the old one unreferenced.
    for (offset, _), _ in list(_find_gaps(extents, file.filehandle.size)):
        tags = _read_tags(file, offset := offset + offset % 2, _FIRST_TAG_CODES)
        extents += [(extent, None) for extent in _get_ifd_extents(file, offset, tags)]
    gaps = [gap for gap, page in _find_gaps(extents, file.filehandle.size) if _has_content(file, gap, page)]
    dropped_content = (
        [f"{gaps.pop()[1]:,} bytes after the image's end"] if gaps and sum(gaps[-1]) == file.filehandle.size else []
    )
    if gaps:
        dropped_content.append(
            f"{sum(size for _, size in gaps):,} unreferenced bytes, the first at offset {gaps[0][0]:,}"
        )
    return dropped_content


def _get_segment_extents(page: Any) -> list[Extent]:
    return list(zip(page.dataoffsets, page.databytecounts, strict=False))


def _get_ifd_extents(file: Any, offset: int, tags: list[Any], depth: int = 0) -> Iterator[Extent]:
    """Yield the extents of an IFD's entries, of their values, and of the EXIF IFDs to which they point."""
    if tags:
        yield offset, file.tiff.tagnosize + len(tags) * file.tiff.tagsize + file.tiff.offsetsize
    for tag in tags:
        if tag.code not in _NESTED_IFD_TAGS:
            yield tag.valueoffset, tag.valuebytecount
        elif depth < 2:  # The interoperability IFD is the deepest. The limit also ends a cycle.
            yield from _get_ifd_extents(file, tag.valueoffset, _read_tags(file, tag.valueoffset), depth + 1)


def _read_tags(file: Any, offset: int, first_codes: tuple[int, ...] = ()) -> list[Any]:
    """Return the tags of the IFD at `offset`, or none unless it is valid and starts with one of any `first_codes`."""
    tiff = file.tiff
    try:
        file.filehandle.seek(offset)
        count, first_code = struct.unpack(tiff.tagnoformat + "H", file.filehandle.read(tiff.tagnosize + 2))
        if first_codes and first_code not in first_codes:
            return []
        start = offset + tiff.tagnosize
        return [tifffile.TiffTag.fromfile(file, offset=start + index * tiff.tagsize) for index in range(count)]
    except struct.error, tifffile.TiffFileError:
        return []


def _find_gaps(extents: list[tuple[Extent, Any]], file_size: int) -> Iterator[tuple[Extent, Any]]:
    """Yield each range that no extent covers, with the page whose IFD or tag value precedes it, if any."""
    end, previous_page = 0, None
    for (offset, size), page in sorted([*extents, ((file_size, 0), None)], key=lambda item: item[0]):
        if min(offset, file_size) - end > _MAX_FRAMING_BYTES:
            yield (end, min(offset, file_size) - end), previous_page
        if offset + size > end:
            end, previous_page = offset + size, page


def _has_content(file: Any, gap: Extent, previous_page: Any) -> bool:
    offset, size = gap
    for start in range(offset, offset + size, _READ_BUFFER_BYTES):
        file.filehandle.seek(start)
        content = _OBSOLETE_TEXT.sub(b"", file.filehandle.read(min(_READ_BUFFER_BYTES, offset + size - start)))
        if previous_page is not None:  # tifffile writes unreferenced copies of a stack's tag values after each IFD.
            for tag in previous_page.tags:
                if tag.valuebytecount > file.tiff.tagoffsetthreshold:
                    content = content.replace(pages.read_raw_value(tag), b"", 1)
        if len(content.strip(b"\0")) > _MAX_FRAMING_BYTES and not is_padding(content):
            return True
    return False
