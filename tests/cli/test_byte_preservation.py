"""An in-place run preserves every byte that is not a pixel, or is refused."""

import gzip
import io
import struct
import zlib
from pathlib import Path

import nibabel
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from PIL import Image
from support.command_line import capture_error, make_noisy_image, run_restore
from support.files import encode_png_chunk, write_png

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
DATA = make_noisy_image((24, 32))
PAYLOAD = b"private data of the instrument.."


def restore_in_place(name, capsys, flags=""):
    """Return the new content of the file, which must have been restored without a note."""
    assert run_restore(f"{name} -o {name} --sigma 10 --force {flags}") == 0 and not capsys.readouterr().err
    return Path(name).read_bytes()


@pytest.mark.parametrize("image_class", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("extension_flag", [b"\0\0\0\0", b"\1\0\0\0"])
def test_nifti_header_and_bytes_before_vox_offset_are_preserved(image_class, name, extension_flag, capsys):
    header = image_class(DATA, np.eye(4)).header
    header["vox_offset"] = header.single_vox_offset + len(PAYLOAD)
    header["pixdim"][:3], header["xyzt_units"] = (0, 0, -2), 0xC2  # nibabel would correct or reject each of these.
    preamble = header.binaryblock + extension_flag + PAYLOAD
    content = preamble + DATA.tobytes("F")
    Path(name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    output = restore_in_place(name, capsys)
    output = gzip.decompress(output) if name.endswith("gz") else output
    assert output.startswith(preamble) and len(output) == len(content) and output != content
    assert run_restore(f"{name} -o b.npy --sigma 0") == 0
    assert ("extensions" if extension_flag[0] else "32 bytes before vox_offset") in capsys.readouterr().err


def encode_jpeg(**options):
    Image.fromarray(DATA).save(buffer := io.BytesIO(), "JPEG", **options)
    return buffer.getvalue()


def encode_segment(marker, payload):
    return bytes([0xFF, marker]) + (len(payload) + 2).to_bytes(2) + payload


@pytest.mark.parametrize(
    ("segment", "offset"),
    [
        (encode_segment(0xFE, b"Adobe ImageReady"), 20),
        (encode_segment(0xE2, b"ICC_PROFILE\0\1\2an incomplete profile"), 20),
        (encode_segment(0xE0, b"JFIF\0\1\2\0\0\2\0\1\1\1RGB"), 2),  # an aspect ratio and a thumbnail
        (encode_segment(0xE5, PAYLOAD), -2),  # after the last scan
    ],
)
def test_jpeg_segments_are_preserved(segment, offset, capsys):
    content = encode_jpeg(progressive=True)
    Path("a.jpg").write_bytes(content[:offset] + segment + content[offset:])
    assert restore_in_place("a.jpg", capsys).count(segment) == 1
    with Image.open("a.jpg") as image:
        assert np.abs(np.asarray(image, float) - DATA).mean() < 10


def test_bytes_between_jpeg_segments_prevent_replacement(capsys):
    content = encode_jpeg()
    Path("a.jpg").write_bytes(content[:20] + PAYLOAD + content[20:])
    assert "32 bytes between segments at offset 20" in capture_error("a.jpg -o a.jpg --force", capsys)


def test_suggested_png_palette_prevents_replacement(capsys):
    write_png(Path("a.png"), np.dstack([DATA] * 3), 8, 2, [(b"PLTE", bytes(range(6)))])
    assert "PLTE chunk" in capture_error("a.png -o a.png --force", capsys)


@pytest.mark.parametrize("stream", [zlib.compress(bytes(20)) + PAYLOAD, zlib.compress(bytes(20) + PAYLOAD)])
def test_excess_png_image_data_prevents_replacement(stream, capsys):
    header = encode_png_chunk(b"IHDR", struct.pack(">IIBBBBB", 4, 4, 8, 0, 0, 0, 0))
    Path("a.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + encode_png_chunk(b"IDAT", stream) + encode_png_chunk(b"IEND", b"")
    )
    assert "after the last row" in capture_error("a.png -o a.png --force", capsys)


@pytest.mark.parametrize(
    ("name", "content", "expected_text"),
    [
        ("a.pgm", b"P2\n2 2\n255\n1 2 # in the raster\n3 4\n", b"# in the raster"),
        ("a.pgm", b"P5\n# 5 \xb5m\n2 2\n255\nabcd", b"# 5 \xb5m"),
        (
            "a.pam",
            b"P7\nWIDTH 2\nHEIGHT 2\nDEPTH 1\nMAXVAL 255\nTUPLTYPE ELEVATION\nENDHDR\nabcd",
            b"TUPLTYPE ELEVATION",
        ),
    ],
)
def test_pnm_text_is_preserved(name, content, expected_text, capsys):
    Path(name).write_bytes(content)
    assert expected_text in restore_in_place(name, capsys)


@pytest.mark.parametrize("content", [b"P2 2 2 255 1 2 3 4 5 text", b"P5 80 80 255 " + bytes(6400) + b" " * 5000 + b"x"])
def test_data_after_a_pnm_raster_is_refused(content, capsys):
    Path("a.pgm").write_bytes(content)
    assert "more data follows" in capture_error("a.pgm -o a.pgm --force", capsys)


def test_unreferenced_bytes_inside_a_tiff_prevent_replacement(capsys):
    with tifffile.TiffWriter("a.tif") as writer:
        writer.filehandle.write(PAYLOAD)
        writer.write(DATA)
    assert "32 unreferenced bytes, the first at offset 8" in capture_error("a.tif -o a.tif --force", capsys)


def test_pages_unlinked_from_a_tiff_prevent_replacement(capsys):
    tifffile.imwrite("a.tif", np.stack([DATA] * 2), compression="zlib", metadata=None)
    with tifffile.TiffFile("a.tif", mode="r+") as file:
        file.filehandle.seek(file.pages[0].offset + 2 + 12 * len(file.pages[0].tags))
        file.filehandle.write(bytes(4))
    assert "would destroy" in capture_error("a.tif -o a.tif --force", capsys)


@pytest.mark.parametrize("bigtiff", [False, True])
def test_tiff_preserves_nested_exif_and_detects_trailing_bytes(bigtiff, capsys):
    ifd = {36867: "2020:01:02 03:04:05", 40965: {1: "R98", 4096: "a related file format"}}
    Image.fromarray(DATA).save("a.tif", tiffinfo={34665: ifd}, big_tiff=bigtiff)
    for _ in range(2):
        content = restore_in_place("a.tif", capsys)
    with Image.open("a.tif") as image:
        assert image.getexif().get_ifd(40965) == ifd[40965]
    Path("a.tif").write_bytes(content + PAYLOAD)
    assert "32 bytes after the image's end" in capture_error("a.tif -o a.tif --force", capsys)


def test_duplicate_tiff_tags_prevent_replacement(capsys):
    tifffile.imwrite("a.tif", DATA, extratags=[(65000, "s", 0, "first"), (65000, "s", 0, "second")])
    assert "duplicate TIFF tag 65000" in capture_error("a.tif -o a.tif --force", capsys)


def test_obsolete_bytes_of_common_tiff_writers_do_not_prevent_replacement(capsys):
    stack = np.stack([DATA] * 5)
    tifffile.imwrite(
        "stack.tif", stack, rowsperstrip=4, resolution=(3, 3), extratags=[(65000, "s", 0, "x" * 40, False)]
    )
    Image.fromarray(DATA).save("pillow.tif", save_all=True, append_images=[Image.fromarray(DATA)])
    with rasterio.open("updated.tif", "w", "GTiff", 32, 24, 5, dtype="uint8", compress="lzw") as file:
        file.write(stack)
    with rasterio.open("updated.tif", "r+") as file:
        file.update_tags(source="a survey")
    rasterio.shutil.copy("updated.tif", "cog.tif", driver="COG", blocksize=16)
    for name in ("stack.tif", "pillow.tif", "updated.tif", "cog.tif"):
        assert Path(name).read_bytes() != restore_in_place(name, capsys)
