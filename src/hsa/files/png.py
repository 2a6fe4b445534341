"""PNG. libpng encodes and decodes the pixels; the ancillary chunks are copied unchanged."""

import io
import logging
import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from hsa._base.checks import Array
from hsa._base.extras import import_optional

from . import exif
from .formats import PNG
from .image_file import FileError, Image, ImageFile, build_2d_image, check_size, compute_aspect_ratio
from .streams import describe_trailing_bytes

Chunk = tuple[bytes, bytes]  # type, data

_GREY, _RGB, _PALETTE, _GREY_ALPHA, _RGB_ALPHA = 0, 2, 3, 4, 6
_STORED_SAMPLE_COUNTS = {_GREY: 1, _RGB: 3, _PALETTE: 1, _GREY_ALPHA: 2, _RGB_ALPHA: 4}
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_COLOUR_SPACE_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI")
# These are marked unsafe to copy, but remain valid for restored pixels.
_VALID_UNSAFE_CHUNKS = (*_COLOUR_SPACE_CHUNKS, b"iCCP", b"bKGD", b"tIME", b"pCAL", b"sCAL", b"sTER", b"sPLT")
_ENCODING_CHUNKS = (b"hIST", b"iDOT")  # the palette's histogram, and offsets for parallel decoding
_CHUNK_LENGTHS = {b"IHDR": 13, b"pHYs": 9, b"IEND": 0}
_CHUNK_OVERHEAD_BYTES = 12  # length, type and CRC
# The first row, row step, first column and column step of each interlacing pass.
_ADAM7_PASSES = ((0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1))
_INFLATE_STEP_BYTES = 1 << 13  # Deflate expands this to at most 8.5 MB.
_XMP_PREFIX = b"XML:com.adobe.xmp\0\0\0\0\0"
_MAX_PROFILE_BYTES = 1 << 24
_METRES_PER_INCH = 0.0254

# libpng logs a warning for every interlaced file, which it decodes correctly. Errors are exceptions.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


def _parse_chunks(content: bytes) -> Iterator[Chunk]:
    offset, name = len(PNG.signatures[0]), b""
    while name != b"IEND":
        length, name = int.from_bytes(content[offset : offset + 4]), content[offset + 4 : offset + 8]
        end = offset + 8 + length
        if end + 4 > len(content):
            raise FileError("truncated: the PNG file ends before its IEND chunk")
        if zlib.crc32(content[offset + 4 : end]) != int.from_bytes(content[end : end + 4]):
            raise FileError(f"damaged: the PNG chunk at offset {offset} has a wrong checksum")
        if not name.isalpha() or length != _CHUNK_LENGTHS.get(name, length):
            raise FileError(f"invalid PNG chunk at offset {offset}: type={name.decode('latin-1')!a}, length={length}")
        yield name, content[offset + 8 : end]
        offset = end + 4


def _encode_chunks(chunks: list[Chunk]) -> bytes:
    encoded = (len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4) for name, body in chunks)
    return PNG.signatures[0] + b"".join(encoded)


def read(path: Path, limit: int) -> ImageFile:
    content = path.read_bytes()
    chunks = list(_parse_chunks(content))
    bodies = dict(chunks)
    if chunks[0][0] != b"IHDR":
        raise FileError(f"invalid PNG file: its first chunk is {chunks[0][0].decode()}, not IHDR")
    width, height, bit_depth, colour_type = struct.unpack_from(">IIBB", chunks[0][1])
    if colour_type not in _STORED_SAMPLE_COUNTS or bit_depth not in (1, 2, 4, 8, 16):
        raise FileError(f"invalid PNG header: colour type={colour_type}, bit depth={bit_depth}")
    check_size((height, width, 3 if colour_type == _PALETTE else _STORED_SAMPLE_COUNTS[colour_type]), limit)
    if b"acTL" in bodies:
        raise FileError("unsupported: an animated PNG. Save its frames as a TIFF stack")
    dropped_content = _check_image_data(chunks)
    # libpng widens low bit depths and palettes to 8 bits, and converts tRNS to alpha.
    data = import_optional("imagecodecs", "cli").png_decode(
        _encode_chunks([c for c in chunks if c[0] in _PIXEL_CHUNKS])
    )
    gain = 255 // (2**bit_depth - 1) if colour_type == _GREY and bit_depth < 8 else 1
    image = build_2d_image(data, bilevel=gain == 255)
    if colour_type in (_GREY, _RGB) and image.alpha:
        key = tuple(gain * int(value) for value in np.frombuffer(bodies[b"tRNS"], ">u2"))
        image = replace(image, key=key, alpha_is_nodata=True)
    if b"pHYs" in bodies:
        x_density, y_density, _ = struct.unpack(">IIB", bodies[b"pHYs"])
        image = replace(image, spacing=compute_aspect_ratio({"X": y_density, "Y": x_density}))

    copied = [(name, body) for name, body in chunks if name in _VALID_UNSAFE_CHUNKS or name[3:].islower()]
    if b"bKGD" in bodies:
        is_index = colour_type == _PALETTE
        colour = _get_palette_background(bodies) if is_index else np.frombuffer(bodies[b"bKGD"], ">u2") * gain
        copied = [(name, colour.astype(">u2").tobytes() if name == b"bKGD" else body) for name, body in copied]
    if b"sBIT" in bodies:
        copied.insert(0, (b"sBIT", bodies[b"sBIT"] + b"\x08" * (colour_type == _PALETTE and len(image.alpha))))
    handled = {*_PIXEL_CHUNKS, *_ENCODING_CHUNKS, *dict(copied)}
    if colour_type != _PALETTE:  # PLTE is then a suggested palette, not part of the pixels.
        handled.remove(b"PLTE")
    dropped_content += [f"{name.decode()} chunk" for name in bodies if name not in handled]
    end = len(PNG.signatures[0]) + sum(_CHUNK_OVERHEAD_BYTES + len(body) for _, body in chunks)
    dropped_content += describe_trailing_bytes(io.BytesIO(content[end:]))
    return ImageFile(
        (image,), _build_metadata(copied), format_state=(copied, data.dtype), dropped_content=tuple(dropped_content)
    )


def _check_image_data(chunks: list[Chunk]) -> list[str]:
    """Raise if IDAT has fewer bytes than IHDR declares. Return an entry of `dropped_content` if it has more."""
    width, height, bit_depth, colour_type, _, _, is_interlaced = struct.unpack(">IIBBBBB", chunks[0][1])
    pixel_bits, expected_size = bit_depth * _STORED_SAMPLE_COUNTS[colour_type], 0
    for top, row_step, left, column_step in _ADAM7_PASSES if is_interlaced else [(0, 1, 0, 1)]:
        if column_count := len(range(left, width, column_step)):
            expected_size += len(range(top, height, row_step)) * (1 + (column_count * pixel_bits + 7) // 8)
    stream = io.BytesIO(b"".join(body for name, body in chunks if name == b"IDAT"))
    inflater, size = zlib.decompressobj(), 0
    while not inflater.eof and size <= expected_size and (block := stream.read(_INFLATE_STEP_BYTES)):
        size += len(inflater.decompress(block))
    if size < expected_size:
        raise FileError(
            f"truncated: its IDAT chunks decode to {size:,} bytes, and its header declares {expected_size:,}"
        )
    has_excess = size > expected_size or inflater.unused_data or stream.read(1)
    return ["data after the last row in the IDAT chunks"] if has_excess else []


def _get_palette_background(bodies: dict[bytes, bytes]) -> Array:
    palette, index = np.frombuffer(bodies[b"PLTE"], np.uint8).reshape(-1, 3), int.from_bytes(bodies[b"bKGD"])
    if index >= len(palette):
        raise FileError(f"invalid PNG chunk: bKGD={index}, and the palette has {len(palette)} entries")
    return palette[index]


def _build_metadata(chunks: list[Chunk]) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    for name, body in chunks:
        if name == b"iCCP":
            compressed = body.partition(b"\0")[2][1:]
            metadata["colour profile"] = zlib.decompressobj().decompress(compressed, _MAX_PROFILE_BYTES)
        elif name == b"eXIf":
            metadata |= exif.build_metadata(body)
        elif name == b"pHYs" and body[8] == 1:
            metadata["resolution"] = tuple(density * _METRES_PER_INCH for density in struct.unpack_from(">II", body))
        elif name == b"iTXt" and body.startswith(_XMP_PREFIX):
            metadata["XMP"] = body.removeprefix(_XMP_PREFIX)
        else:
            metadata[f"{name.decode()} chunk"] = None
    return metadata


def _build_chunks(metadata: dict[str, Any]) -> Iterator[Chunk]:
    if "colour profile" in metadata:
        yield b"iCCP", b"ICC profile\0\0" + zlib.compress(metadata["colour profile"])
    if "EXIF" in metadata:
        yield b"eXIf", metadata["EXIF"]
    if "resolution" in metadata:
        yield b"pHYs", struct.pack(">IIB", *(round(dpi / _METRES_PER_INCH) for dpi in metadata["resolution"]), 1)
    if "XMP" in metadata:
        yield b"iTXt", _XMP_PREFIX + metadata["XMP"]


def _alpha_matches_key(image: Image) -> bool:
    """Return whether the colour key alone still determines which pixels are transparent."""
    data = image.data
    if image.key is None:
        return False
    return np.array_equal(data[..., -1], np.where((data[..., :-1] == image.key).all(-1), 0, image.effective_max_value))


def write(file: BinaryIO, image_file: ImageFile) -> None:
    image = image_file.images[0]
    data = image.data
    chunks, dtype = image_file.format_state or (_build_chunks(image_file.metadata), data.dtype)
    ancillary = [(name, body) for name, body in chunks if dtype == data.dtype or name not in (b"sBIT", b"bKGD")]
    if _alpha_matches_key(image):
        data = data[..., :-1] if image.model == "RGB" else data[..., 0]
        ancillary.append((b"tRNS", np.array(image.key, ">u2").tobytes()))
    header, *pixel_chunks = _parse_chunks(import_optional("imagecodecs", "cli").png_encode(np.ascontiguousarray(data)))
    file.write(_encode_chunks([header, *ancillary, *pixel_chunks]))
