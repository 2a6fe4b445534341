"""The file layer: each format keeps its pixels and metadata, and conversions lose nothing silently."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from support.files import PROFILE, convert_file, encode_png_chunk, generate_integers, write_png
from support.platforms import IS_WINDOWS, requires_symlinks

from hsa import files
from hsa.files.conversion import apply_orientation

XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/">a title</x:xmpmeta>'


def build_camera_exif(orientation):
    exif = Image.Exif()
    exif.update({274: orientation, 271: "A maker", 34665: {36867: "2020:01:02 03:04:05"}, 34853: {1: "N"}})
    return exif


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize("depth", [8, 16])
@pytest.mark.parametrize(("colour_type", "samples"), [(0, ()), (4, (2,)), (2, (3,)), (6, (4,))])
def test_png_keeps_pixels_and_chunks(tmp_path, colour_type, samples, depth, interlaced):
    data = generate_integers((9, 11, *samples), 2**depth - 1)
    chunks = [
        (b"gAMA", struct.pack(">I", 45455)),
        (b"iCCP", b"a name\0\0" + zlib.compress(PROFILE)),
        (b"pHYs", struct.pack(">IIB", 3000, 6000, 1)),
        (b"tEXt", b"Title\0caf\xe9"),
        (b"zTXt", b"Comment\0\0" + zlib.compress(b"packed")),
        (b"prVt", b"safe to copy"),
    ]
    source = write_png(tmp_path / "a.png", data, depth, colour_type, [*chunks, (b"prVT", b"not safe")], interlaced)
    target, notes = convert_file(source, "b.png")
    content = target.read_bytes()
    assert content[24:26] == bytes([depth, colour_type])
    np.testing.assert_array_equal(imagecodecs.png_decode(content), data)
    assert all(encode_png_chunk(*one) in content for one in chunks) and b"prVT" not in content
    assert notes == "not kept in the PNG file: prVT chunk"
    spacing = files.read(source).images[0].spacing
    assert spacing["X"] == 2 * spacing["Y"]


@pytest.mark.parametrize("depth", [1, 2, 4])
def test_low_bit_depths_are_rescaled_to_8_bits(tmp_path, depth):
    data, gain = generate_integers((9, 11), 2**depth - 1), 255 // (2**depth - 1)
    source = write_png(tmp_path / "a.png", data, depth, 0, [(b"tRNS", b"\0\1"), (b"bKGD", b"\0\1")])
    target, _ = convert_file(source, "b.png")
    with Image.open(target) as image:
        np.testing.assert_array_equal(image, data * gain)
        assert image.info["transparency"] == gain
    assert encode_png_chunk(b"bKGD", bytes([0, gain])) in target.read_bytes()


def test_png_palette_becomes_colours_and_alpha(tmp_path):
    chunks = [(b"PLTE", generate_integers(48).tobytes()), (b"tRNS", bytes([0, 128])), (b"bKGD", b"\2")]
    source = write_png(tmp_path / "a.png", generate_integers((9, 11), 15), 4, 3, chunks)
    with Image.open(source) as before, Image.open(convert_file(source, "b.png")[0]) as after:
        np.testing.assert_array_equal(after, before.convert("RGBA"))


def test_png_colour_key_becomes_alpha_in_tiff(tmp_path):
    data = generate_integers((9, 11, 3), 65535)
    source = write_png(tmp_path / "a.png", data, 16, 2, [(b"tRNS", data[2, 3].astype(">u2").tobytes())])
    result = tifffile.imread(convert_file(source, "b.tif")[0])
    np.testing.assert_array_equal(result[..., :3], data)
    assert np.argwhere(result[..., 3] != 65535).tolist() == [[2, 3]]


@pytest.mark.parametrize(("mode", "progressive"), [("L", False), ("RGB", True), ("CMYK", False)])
def test_jpeg_preserves_pixels_and_segments(tmp_path, mode, progressive):
    ramp = np.add.outer(np.arange(24) * 4, np.arange(40) * 3).astype(np.uint8)
    image = Image.merge(mode, [Image.fromarray(ramp + 10 * band) for band in range(len(mode))])
    iptc = b"\xff\xed\0\x08a note"
    metadata = {
        "exif": build_camera_exif(6),
        "icc_profile": PROFILE,
        "xmp": XMP,
        "dpi": (300, 150),
        "comment": b"hello",
    }
    image.save(tmp_path / "a.jpg", progressive=progressive, extra=iptc, **metadata)
    target, notes = convert_file(tmp_path / "a.jpg", "b.jpg")
    with Image.open(tmp_path / "a.jpg") as before, Image.open(target) as after:
        assert (after.mode, after.size) == (mode, (40, 24))
        assert np.abs(np.asarray(after, int) - before).mean() < 1
        assert all(after.info[name] == before.info[name] for name in metadata)
    assert target.read_bytes().count(iptc) == 1 and not notes


@pytest.mark.parametrize("second", ["png", "tif", "jpg"])
@pytest.mark.parametrize("first", ["png", "tif", "jpg"])
def test_photo_metadata_is_preserved_across_formats(tmp_path, first, second):
    image = Image.fromarray(generate_integers((16, 24, 3)))
    image.save(tmp_path / "a.jpg", exif=build_camera_exif(6), icc_profile=PROFILE, xmp=XMP, dpi=(254, 127))
    middle, _ = convert_file(tmp_path / "a.jpg", f"b.{first}")
    target, notes = convert_file(middle, f"c.{second}")
    with Image.open(target) as after:
        exif = after.getexif()
        assert (exif[274], exif[271], exif.get_ifd(34853)[1]) == (6, "A maker", "N")
        assert exif.get_ifd(34665)[36867] == "2020:01:02 03:04:05"
        assert (after.info["icc_profile"], after.info["xmp"]) == (PROFILE, XMP)
        assert after.info["dpi"] == pytest.approx((254, 127))
    assert not notes


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_where_it_cannot_be_kept(tmp_path, orientation):
    data = generate_integers((5, 7))
    Image.fromarray(data).save(tmp_path / "a.png", exif=build_camera_exif(orientation))
    target, notes = convert_file(tmp_path / "a.png", "b.pgm")
    with Image.open(tmp_path / "a.png") as before, Image.open(target) as after:
        np.testing.assert_array_equal(after, ImageOps.exif_transpose(before))
        np.testing.assert_array_equal(after, apply_orientation(data, orientation))
    assert "EXIF" in notes


@pytest.mark.parametrize(
    ("suffix", "content", "expected"),
    [
        ("pgm", b"P2\n# a remark\n3 1\n1000\n0 999 1000\n", b"P5\n# a remark\n3 1\n1000\n\0\0\3\xe7\3\xe8"),
        ("ppm", b"P3\n1 1\n15\n1 2 15\n", b"P6\n1 1\n15\n\1\2\x0f"),
        ("pbm", b"P1\n3 2\n1 0 1\n0 1 1\n", b"P4\n3 2\n\xa0\x60"),
        ("pbm", b"P4\n9 1\n\xa0\x80", None),
        ("ppm", b"P6\n1 1\n65535\n\1\2\3\4\xff\xff", None),
        (
            "pam",
            b"P7\nWIDTH 1\nHEIGHT 2\nDEPTH 2\nMAXVAL 255\nTUPLTYPE GRAYSCALE_ALPHA\nENDHDR\n\1\2\3\4",
            None,
        ),
    ],
)
def test_pnm_keeps_values_maximum_and_comments(tmp_path, suffix, content, expected):
    (tmp_path / "a").write_bytes(content)
    assert convert_file(tmp_path / "a", f"b.{suffix}")[0].read_bytes() == (expected or content)


@pytest.mark.parametrize(
    ("content", "expected"),
    [(b"P2 2 1 15 5 15 ", [85, 255]), (b"P2 2 1 4095 5 4095 ", [5, 4095]), (b"P1 2 1 1 0 ", [0, 255])],
)
def test_pnm_to_png_rescales_only_below_8_bits(tmp_path, content, expected):
    (tmp_path / "a").write_bytes(content)
    with Image.open(convert_file(tmp_path / "a", "b.png")[0]) as image:
        assert np.asarray(image).tolist() == [expected]


@pytest.mark.parametrize("dtype", [">u2", "<f2", "?", "<i8"])
def test_npy_preserves_its_dtype(tmp_path, dtype):
    data = np.asfortranarray(generate_integers((5, 6, 7), 1, dtype))
    np.save(tmp_path / "a.npy", data)
    np.testing.assert_array_equal(np.load(convert_file(tmp_path / "a.npy", "b.npy")[0]), data, strict=True)


@pytest.mark.parametrize(
    ("shape", "dtype", "name", "expected_message"),
    [
        ((5, 6, 4), "u1", "b.jpg", "RGB and alpha"),
        ((5, 6), "u2", "b.jpg", "not uint16"),
        ((5, 6), "f4", "b.png", "not float32"),
        ((5, 6), "i2", "b.pgm", "not int16"),
        ((5, 6, 7), "u1", "b.png", "one 2-D image"),
        ((5, 6, 3), "u1", "b.pgm", "cannot hold RGB"),
        ((5, 6), "u1", "b.pbm", "black and white"),
        ((1, 70_000), "u1", "b.jpg", "65,500"),
        ((5, 6), "u1", "b.gif", "must end in"),
    ],
)
def test_a_conversion_that_would_lose_pixels_is_refused(tmp_path, shape, dtype, name, expected_message):
    np.save(tmp_path / "a.npy", generate_integers(shape, dtype=dtype))
    with pytest.raises(files.FileError, match=expected_message):
        convert_file(tmp_path / "a.npy", name)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "ppm", "npy"])
def test_file_truncated_at_any_offset_is_rejected(tmp_path, suffix):
    np.save(tmp_path / "a.npy", generate_integers((20, 20, 3)))
    path, _ = convert_file(tmp_path / "a.npy", f"b.{suffix}")
    content = path.read_bytes()
    for length in [*range(0, len(content) - 2, 61), len(content) - 3]:
        path.write_bytes(content[:length])
        with pytest.raises(files.FileError):
            files.read(path)


def capture_bytes(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


FRAMES = [Image.new("L", (4, 4), level) for level in (0, 9)]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"", "empty"),
        (b"GIF89a" + bytes(20), "unsupported format"),
        (
            capture_bytes(lambda file: FRAMES[0].save(file, "png", save_all=True, append_images=FRAMES[1:])),
            "animated",
        ),
        (capture_bytes(lambda file: FRAMES[0].save(file, "png")).replace(b"IDATx", b"IDATy"), "checksum"),
        (b"P5 1 1 255 a" * 2, "follows the first image"),
        (b"P5 1 1 15 a", "above MAXVAL=15"),
        (capture_bytes(lambda file: np.save(file, np.zeros((2, 2), complex))), "complex"),
        (capture_bytes(lambda file: np.save(file, np.array([{}]))), "pickled objects"),
        (capture_bytes(lambda file: np.save(file, np.zeros((0, 2)))), "no image"),
    ],
)
def test_unsupported_or_damaged_content_is_rejected(tmp_path, content, expected_message):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(files.FileError, match=expected_message):
        files.read(tmp_path / "a")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "a.png"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), files.stage_outputs(path, force=True) as (temporary,):
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_a_file_that_appears_during_the_work_is_not_replaced(tmp_path):
    path = tmp_path / "a.png"
    with pytest.raises(files.FileError, match="--force"), files.stage_outputs(path) as (temporary,):
        temporary.write_text("ours")
        path.write_text("theirs")
    assert path.read_text() == "theirs"


@requires_symlinks
def test_replacing_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real.png", tmp_path / "link.png"
    real.write_text("old")
    real.chmod(0o600)
    link.symlink_to(real)
    with files.stage_outputs(link, force=True) as (temporary,):
        temporary.write_text("new")
    assert link.is_symlink() and real.read_text() == "new"
    assert IS_WINDOWS or real.stat().st_mode & 0o777 == 0o600


def test_force_never_replaces_an_ordinary_directory(tmp_path):
    (tmp_path / "a.zarr" / "precious").mkdir(parents=True)
    with pytest.raises(files.FileError, match="neither"), files.stage_outputs(tmp_path / "a.zarr", force=True):
        pass
