"""JPEG, through Pillow. Pixels keep their stored orientation, and metadata segments are copied unchanged."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from hsa._base.extras import import_optional

from . import exif
from .image_file import FileError, ImageFile, build_2d_image, check_size
from .streams import check_file_length, describe_trailing_bytes, is_padding

Segment = tuple[int, bytes]  # marker code, payload

_QUALITY = 95
_LUMINANCE_TABLE_SUM = 369  # of the first quantisation table at that quality
_COLOUR_MODELS = {"L": "grey", "RGB": "RGB", "CMYK": "CMYK"}
_EOI, _SOS, _APP0, _APP1, _APP2, _APP14, _APP15, _COM = 0xD9, 0xDA, 0xE0, 0xE1, 0xE2, 0xEE, 0xEF, 0xFE
_HUFFMAN_FRAME_MARKERS = (0xC0, 0xC1, 0xC2, 0xC3)
_MAX_PIXELS_PER_BYTE = 512  # Huffman coding spends at least one bit on each 8x8 block.
_JFIF, _EXIF, _XMP = (_APP0, b"JFIF\0"), (_APP1, b"Exif\0\0"), (_APP1, b"http://ns.adobe.com/xap/1.0/\0")
_ICC = (_APP2, b"ICC_PROFILE\0")
# The colour transform, which the encoder writes, and the offsets of further images, which are not copied.
_ENCODING_SEGMENTS = ((_APP14, b"Adobe"), (_APP2, b"MPF\0"))
_MAX_PAYLOAD_BYTES = 65533
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # excludes restart markers, which have no length field
_SOI = b"\xff\xd8"


@dataclass(frozen=True)
class _Encoding:
    """What a JPEG output takes from a JPEG input."""

    segments: list[Segment]
    options: dict[str, Any]  # for `Image.save`


@contextmanager
def _disable_pillow_size_limit() -> Iterator[None]:
    """`limit` is the only size limit."""
    pillow: Any = import_optional("PIL.Image", "cli")
    previous_limit, pillow.MAX_IMAGE_PIXELS = pillow.MAX_IMAGE_PIXELS, None
    try:
        yield
    finally:
        pillow.MAX_IMAGE_PIXELS = previous_limit


def read(path: Path, limit: int) -> ImageFile:
    segments, dropped_content = _parse_segments(path.read_bytes())
    with _disable_pillow_size_limit(), import_optional("PIL.JpegImagePlugin", "cli").JpegImageFile(path) as jpeg:
        if any(marker in _HUFFMAN_FRAME_MARKERS for marker, _ in segments):
            check_file_length(path, jpeg.width * jpeg.height // _MAX_PIXELS_PER_BYTE)
        check_size((*jpeg.size, jpeg.layers), limit)
        image = build_2d_image(np.asarray(jpeg), model=_COLOUR_MODELS[jpeg.mode], alpha=())
    copied = [
        segment
        for segment in segments
        if _is_metadata(segment[0]) and not _matches_signature(segment, *_ENCODING_SEGMENTS)
    ]
    options: dict[str, Any] = {}
    if jpeg.quantization and sum(next(iter(jpeg.quantization.values()))) < _LUMINANCE_TABLE_SUM:
        options = {"qtables": list(jpeg.quantization.values()), "quality": -1}
    return ImageFile(
        (image,),
        _build_metadata(jpeg.info, copied),
        format_state=_Encoding(copied, options),
        dropped_content=dropped_content,
    )


def _parse_segments(content: bytes) -> tuple[list[Segment], tuple[str, ...]]:
    """Return the segments, those between scans too, and entries of `dropped_content` for the bytes outside them."""
    segments: list[Segment] = []
    offset, dropped_content = len(_SOI), []
    while match := _MARKER.search(content, offset):
        gap, marker = content[offset : match.start()], match[0][1]
        if not (segments and segments[-1][0] == _SOS) and not is_padding(gap):
            dropped_content.append(f"{len(gap):,} bytes between segments at offset {offset:,}")
        if marker == _EOI:
            examples = " (such as a motion photo's video, a preview or a depth map)"
            dropped_content += describe_trailing_bytes(io.BytesIO(content[match.end() :]), examples)
            break
        # A payload is skipped by its length, as a thumbnail inside it has markers too.
        offset = match.end() + int.from_bytes(content[match.end() : match.end() + 2])
        segments.append((marker, content[match.end() + 2 : offset]))
    return segments, tuple(dropped_content)


def _is_metadata(marker: int) -> bool:
    return _APP0 <= marker <= _APP15 or marker == _COM


def _matches_signature(segment: Segment, *signatures: Segment) -> bool:
    return any(segment[0] == marker and segment[1].startswith(prefix) for marker, prefix in signatures)


def _build_metadata(info: dict[str, Any], segments: list[Segment]) -> dict[str, Any]:
    metadata = {"colour profile": info.get("icc_profile"), "XMP": info.get("xmp")}
    if info.get("jfif_unit") in (1, 2) and all(info["dpi"]):
        metadata["resolution"] = info["dpi"]
    metadata = {name: value for name, value in metadata.items() if value}
    if "exif" in info:
        metadata |= exif.build_metadata(info["exif"].removeprefix(_EXIF[1]))
    markers = [segment[0] for segment in segments if not _matches_signature(segment, _JFIF, _EXIF, _XMP, _ICC)]
    return metadata | {"COM segment" if marker == _COM else f"APP{marker - _APP0} segment": None for marker in markers}


def _encode_segment(marker: int, payload: bytes) -> bytes:
    if len(payload) > _MAX_PAYLOAD_BYTES:
        raise FileError(
            f"a JPEG segment holds at most {_MAX_PAYLOAD_BYTES:,} bytes of EXIF or XMP, not {len(payload):,}: "
            "write a .png or .tif"
        )
    return bytes([0xFF, marker]) + (len(payload) + 2).to_bytes(2) + payload


def write(file: BinaryIO, image_file: ImageFile) -> None:
    image, metadata = image_file.images[0], image_file.metadata
    mode = next(mode for mode, model in _COLOUR_MODELS.items() if model == image.model)
    jpeg = import_optional("PIL.Image", "cli").frombytes(mode, image.data.shape[1::-1], image.data.tobytes())
    options: dict[str, Any] = {"quality": _QUALITY, "subsampling": 0}
    if image_file.format_state is None:
        if "resolution" in metadata:
            options["dpi"] = metadata["resolution"]
        signatures = {name: signature for name, signature in [("EXIF", _EXIF), ("XMP", _XMP)] if name in metadata}
        extra = b"".join(_encode_segment(code, prefix + metadata[name]) for name, (code, prefix) in signatures.items())
        jpeg.save(file, "JPEG", icc_profile=metadata.get("colour profile"), extra=extra, **options)
        return
    jpeg.save(buffer := io.BytesIO(), "JPEG", **(options | image_file.format_state.options))
    encoded = buffer.getvalue().removeprefix(_SOI)
    if encoded[1] == _APP0:  # The input's JFIF segment, if any, replaces the encoder's.
        encoded = encoded[2 + int.from_bytes(encoded[2:4]) :]
    file.write(b"".join([_SOI, *(_encode_segment(*segment) for segment in image_file.format_state.segments), encoded]))
