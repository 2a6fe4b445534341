"""Files that the tests of the file layer and of the command line share."""

import struct
import zlib

import numpy as np
from PIL import ImageCms

from hsa import files

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def generate_integers(shape, max_value=255, dtype=None):
    return np.random.default_rng(0).integers(0, max_value + 1, shape).astype(dtype or np.min_scalar_type(max_value))


def convert_file(source, name):
    """Copy `source` through the file layer. Return the new path and the notes."""
    target = source.with_name(name)
    image_file = files.convert_to_format(files.read(source), files.get_output_format(target))
    files.write(target, image_file)
    return target, " ".join(image_file.notes)


def encode_png_chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def write_png(path, data, depth, colour_type, chunks=(), interlaced=False):
    """Write a PNG file directly, as no single library writes every colour type and bit depth."""

    def encode_row(samples):
        bits = (samples.reshape(-1, 1).astype(int) >> np.arange(depth)[::-1]) & 1
        return b"\0" + np.packbits(bits).tobytes()

    adam7 = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1)]
    passes = [data[y::row_step, x::column_step] for y, row_step, x, column_step in adam7] if interlaced else [data]
    pixels = zlib.compress(b"".join(encode_row(samples) for part in passes for samples in part))
    header = struct.pack(">IIBBBBB", data.shape[1], data.shape[0], depth, colour_type, 0, 0, interlaced)
    parts = [(b"IHDR", header), *chunks, (b"IDAT", pixels), (b"IEND", b"")]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(encode_png_chunk(*part) for part in parts))
    return path


GEOTIFF_TAGS = [
    (33550, "d", 3, (30.0, 60.0, 0.0)),
    (33922, "d", 6, (0, 0, 0, 500000.0, 4100000.0, 0)),
    (34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32633)),
    (42112, "s", 0, '<GDALMetadata><Item name="a">b</Item></GDALMetadata>'),
    (42113, "s", 0, "-9999"),
]
