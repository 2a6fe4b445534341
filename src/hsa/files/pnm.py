"""The Netpbm formats: PBM, PGM, PPM and PAM. The plain (ASCII) variants are read, and written as binary."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from hsa._base.extras import import_optional

from .image_file import FileError, ImageFile, build_2d_image, rescale_to_uint8
from .streams import check_declared_size, describe_trailing_bytes

_TUPLE_TYPES = {1: b"GRAYSCALE", 2: b"GRAYSCALE_ALPHA", 3: b"RGB", 4: b"RGB_ALPHA"}
_COMMENT = re.compile(rb"#[^\r\n]*")
_TUPLE_TYPE_LINE = re.compile(rb"(?m)^[ \t]*TUPLTYPE[ \t]+([^\r\n]*)")
_MULTIPLE_IMAGES = "unsupported: more data follows the first image"


@dataclass(frozen=True)
class _HeaderText:
    """The free text of a file, undecoded."""

    comments: list[bytes] = field(default_factory=list)
    tuple_types: list[bytes] = field(default_factory=list)


def read(path: Path, limit: int) -> ImageFile:
    with import_optional("netpbmfile", "cli").NetpbmFile(path) as file, path.open("rb") as stream:
        if file.depth > 4 or file.tupltype.startswith("CMYK") or not 0 < file.maxval < 2**16:
            raise FileError(f"unsupported: TUPLTYPE={file.tupltype}, DEPTH={file.depth}, MAXVAL={file.maxval}")
        if not file.height * file.width * file.depth:
            raise FileError(f"it holds no image: WIDTH={file.width}, HEIGHT={file.height}, DEPTH={file.depth}")
        header = stream.read(file.dataoffset)
        comments = _COMMENT.findall(header)
        if file.magicnumber in ("P1", "P2", "P3"):
            comments += _check_plain_raster(path, stream, file, limit)
        else:
            _check_binary_raster(path, stream, file, limit)
        data, maxval = file.asarray(), file.maxval
    if data.ndim != 2 + (file.depth > 1):
        raise FileError(_MULTIPLE_IMAGES)
    if data.dtype == bool:
        image = build_2d_image(rescale_to_uint8(~data, 1), bilevel=True)  # In PBM, 1 is black.
    elif data.max() > maxval:
        raise FileError(f"damaged: it has the value {data.max()}, above MAXVAL={maxval}")
    else:
        image = build_2d_image(data.astype(data.dtype.name), max_value=None if maxval in (255, 65535) else maxval)
    text = _HeaderText(comments, _TUPLE_TYPE_LINE.findall(header))
    return ImageFile((image,), {"comments": None} if comments else {}, format_state=text)


def _check_binary_raster(path: Path, stream: BinaryIO, file: Any, limit: int) -> None:
    row_bytes = -(-file.width // 8) if file.magicnumber == "P4" else file.width * file.depth * file.dtype.itemsize
    end = file.dataoffset + file.height * row_bytes
    check_declared_size(path, end, (file.height, file.width, file.depth), limit)
    stream.seek(end)
    if describe_trailing_bytes(stream):
        raise FileError(_MULTIPLE_IMAGES)


def _check_plain_raster(path: Path, stream: BinaryIO, file: Any, limit: int) -> list[bytes]:
    """Return the raster's comments. netpbmfile skips these, invalid tokens and excess samples without an error."""
    expected_count = file.height * file.width * file.depth
    check_declared_size(path, file.dataoffset + expected_count, [expected_count], limit)  # at least a byte per sample
    raster = stream.read()
    samples = _COMMENT.sub(b"", raster)
    is_bitmap = file.magicnumber == "P1"
    sample_count = len(b"".join(samples.split()) if is_bitmap else samples.split())
    if sample_count != expected_count:
        raise FileError(
            f"truncated: it has {sample_count:,} samples, and its header declares {expected_count:,}"
            if sample_count < expected_count
            else _MULTIPLE_IMAGES
        )
    if invalid := re.search(rb"[^\s01]" if is_bitmap else rb"[^\s0-9]", samples):
        raise FileError(f"damaged: its raster has the character {invalid[0].decode('latin-1')!a}")
    return _COMMENT.findall(raster)


def write(file: BinaryIO, image_file: ImageFile) -> None:
    # netpbmfile's writer would truncate the comments to one short line.
    image, suffix, text = image_file.images[0], Path(file.name).suffix.lower(), image_file.format_state or _HeaderText()
    (height, width), depth, maxval = image.data.shape[:2], image.sample_count, image.effective_max_value
    raster = image.data.astype(image.data.dtype.newbyteorder(">"))
    if suffix == ".pbm":
        magic, lines, raster = b"P4", [b"%d %d" % (width, height)], np.packbits(raster < 128, axis=1)
    elif suffix == ".pam":
        # The standard allows BLACKANDWHITE only with a MAXVAL of 1, which --dtype changes.
        tuple_types = [name for name in text.tuple_types if maxval == 1 or not name.startswith(b"BLACKANDWHITE")]
        magic, lines = b"P7", [b"WIDTH %d\nHEIGHT %d\nDEPTH %d\nMAXVAL %d" % (width, height, depth, maxval)]
        lines += [*(b"TUPLTYPE " + name for name in tuple_types or [_TUPLE_TYPES[depth]]), b"ENDHDR"]
    else:
        magic, lines = b"P5" if depth == 1 else b"P6", [b"%d %d\n%d" % (width, height, maxval)]
    file.write(b"\n".join([magic, *text.comments, *lines, raster.tobytes()]))
