"""EXIF blocks as JPEG and PNG files store them: a TIFF structure without pixels."""

import struct
from typing import Any

from hsa._base.extras import import_optional

ORIENTATION, EXIF_IFD, GPS_IFD, INTEROPERABILITY_IFD = 274, 34665, 34853, 40965
# Description, make, model, software, date, artist and copyright, which are baseline TIFF tags too.
TEXT_TAGS = (270, 271, 272, 305, 306, 315, 33432)
# Size, resolution and chroma positioning, which each file specifies for its own pixels.
_GEOMETRY_TAGS = (256, 257, 282, 283, 296, 531)


def parse_block(block: bytes) -> dict[int, Any]:
    """Return the tags by code, with a dictionary for each nested IFD. A damaged block has no tags."""
    exif = import_optional("PIL.Image", "cli").Exif()
    try:
        exif.load(block)
        tags = {code: dict(exif.get_ifd(code)) if code in (EXIF_IFD, GPS_IFD) else exif[code] for code in list(exif)}
        if INTEROPERABILITY_IFD in tags.get(EXIF_IFD, ()):
            tags[EXIF_IFD][INTEROPERABILITY_IFD] = exif.get_ifd(INTEROPERABILITY_IFD)
    except SyntaxError, ValueError, OSError, struct.error:
        return {}
    return tags


def encode_block(tags: dict[int, Any]) -> bytes:
    """The inverse of `parse_block`."""
    exif = import_optional("PIL.Image", "cli").Exif()
    exif.update(tags)
    return exif.tobytes().removeprefix(b"Exif\0\0")


def list_tags_dropped_in_tiff(block: bytes) -> list[str]:
    """Name the tags that are not copied to a TIFF file, where they would conflict with the page's tags."""
    names = import_optional("PIL.ExifTags", "cli").TAGS
    handled = (*TEXT_TAGS, *_GEOMETRY_TAGS, ORIENTATION, EXIF_IFD, GPS_IFD)
    return [f"EXIF tag {names.get(code, code)}" for code in parse_block(block) if code not in handled]


def build_metadata(block: bytes) -> dict[str, Any]:
    """Return the entries of `ImageFile.metadata` for `block`."""
    orientation = parse_block(block).get(ORIENTATION)
    return {"EXIF": block} | ({"orientation": orientation} if orientation in range(2, 9) else {})
