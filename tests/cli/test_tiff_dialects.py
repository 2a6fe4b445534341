"""GDAL's and ImageJ's metadata remains valid for the restored values, and both can open the output."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from support.command_line import QUICK, capture_error, compute_rms, make_noisy_image, make_step_image, run_restore
from support.files import generate_integers

import hsa
from hsa.files.tiff import pages

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
SHAPE = (40, 48)
CLEAN, NOISY = make_step_image(SHAPE)


def create_geotiff(bands, **options):
    file = rasterio.open("a.tif", "w", "GTiff", *SHAPE[::-1], len(bands), dtype=bands.dtype, **options)
    file.write(bands)
    return file


@pytest.mark.parametrize(
    ("count", "options"),
    [
        (1, {"compress": "lerc", "blockysize": 16}),
        (1, {"compress": "lerc_zstd", "tiled": True, "blockxsize": 32, "blockysize": 32}),
        (2, {"compress": "lerc_deflate", "interleave": "band"}),
        (2, {"compress": "lerc", "interleave": "pixel", "blockysize": 16}),
    ],
)
def test_nan_under_lerc_stays_nan(count, options):
    bands = make_noisy_image((count, *SHAPE), "f4")
    bands[:, 30:38, 28:44] = bands[0, 2, 3] = np.nan
    create_geotiff(bands, **options).close()
    assert run_restore("a.tif -o b.tif --sigma 0") == 0
    with rasterio.open("b.tif") as file:
        np.testing.assert_array_equal(file.read(), bands)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("u1", {"compression": "jpeg"}),
        ("u1", {"compression": "webp", "compressionargs": {"level": 50, "lossless": False}}),
        ("u1", {"compression": "jpegxl", "compressionargs": {"distance": 3}}),
        ("u2", {"compression": "jpeg2000", "compressionargs": {"level": 40}}),
        ("f4", {"compression": "lerc", "compressionargs": {"level": 2}}),
    ],
)
def test_lossy_codec_is_not_reused_for_the_result_or_the_uncertainty(dtype, options):
    tifffile.imwrite("a.tif", make_noisy_image((3, *SHAPE), dtype).transpose(1, 2, 0), photometric="rgb", **options)
    assert (
        run_restore("a.tif -o b.tif --sigma 10 --uncertainty")
        == run_restore("a.tif -o b.npy --sigma 10 --uncertainty")
        == 0
    )
    for stem in ("b", "b_std"):
        with rasterio.open(f"{stem}.tif") as file:
            assert file.compression.name == "deflate"
            np.testing.assert_array_equal(file.read().transpose(1, 2, 0), np.load(f"{stem}.npy"))


def test_gdal_metadata_of_a_lossy_codec_is_removed():
    create_geotiff(make_noisy_image((1, *SHAPE), "f4"), compress="lerc", max_z_error=2).close()
    assert b"MAX_Z_ERROR" in Path("a.tif").read_bytes()
    assert run_restore("a.tif -o b.tif --sigma 10") == 0
    assert b"MAX_Z_ERROR" not in Path("b.tif").read_bytes()


def test_fill_clears_the_mask():
    valid = np.ones(SHAPE, bool)
    valid[10:14, 30:34] = False
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), create_geotiff(make_noisy_image((1, *SHAPE)) * valid) as file:
        file.write_mask(valid)
    assert (
        run_restore("a.tif -o kept.tif --sigma 10 --uncertainty")
        == run_restore("a.tif -o filled.tif --sigma 10 --fill")
        == 0
    )
    for name in ("kept.tif", "kept_std.tif"):
        with rasterio.open(name) as file:
            np.testing.assert_array_equal(file.read_masks(1) > 0, valid)
    with rasterio.open("filled.tif") as file:
        assert file.read_masks(1).all() and compute_rms(file.read(1)[~valid] - 180.0) < 10


def test_scale_and_offset_stay_valid_and_statistics_are_removed():
    bands, scales, offsets = make_noisy_image((2, *SHAPE), "i2"), (0.5, 0.01), (100.0, -3.0)
    with create_geotiff(bands) as file:
        file.scales, file.offsets = scales, offsets
        file.update_tags(1, STATISTICS_MAXIMUM=255, source="café & <co>")
    assert run_restore("a.tif -o b.tif --sigma 10 --uncertainty --dtype float32") == 0
    assert run_restore("a.tif -o b.npy --sigma 10 --uncertainty") == 0
    with rasterio.open("b.tif") as result, rasterio.open("b_std.tif") as uncertainty:
        assert (result.scales, result.offsets, uncertainty.scales, uncertainty.offsets) == (
            scales,
            offsets,
            scales,
            (0, 0),
        )
        assert result.tags(1) == {"source": "café & <co>"}
        np.testing.assert_allclose(np.load("b.npy"), result.read().transpose(1, 2, 0) * scales + offsets, rtol=1e-5)
        np.testing.assert_allclose(np.load("b_std.npy"), uncertainty.read().transpose(1, 2, 0) * scales, rtol=1e-5)


SIGNED_CALIBRATION = {"cf": 0, "c0": -32768.0, "c1": 1.0, "vunit": "Gray Value", "min": 32768, "max": 33000}


@pytest.mark.parametrize("dtype", ["uint16", "int16", "float32"])
def test_imagejs_signed_data_keeps_its_values(dtype):
    tifffile.imwrite("a.tif", (NOISY - 100 + 32768).round().astype("u2"), imagej=True, metadata=SIGNED_CALIBRATION)
    assert run_restore(f"a.tif -o b.tif --sigma 10 --dtype {dtype}") == 0
    with tifffile.TiffFile("b.tif") as file:
        metadata = file.imagej_metadata
        assert ("cf" in metadata) == ("max" in metadata) == (dtype == "uint16")  # ImageJ calibrates no other type.
        assert compute_rms(file.asarray() + metadata.get("c0", 0.0) - (CLEAN - 100)) < 3


def test_nonlinear_calibration_is_never_dropped(capsys):
    tifffile.imwrite("a.tif", make_noisy_image(SHAPE), imagej=True, metadata={"cf": 1, "c0": 0, "c1": 1, "c2": 0.5})
    assert "calibration is a curve" in capture_error("a.tif -o b.tif --dtype float32", capsys)


STACK = generate_integers((3, 2, 16, 32))


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_stack_past_the_classic_limit_is_one_block_as_imagej_writes_it(byteorder, compression, monkeypatch):
    monkeypatch.setattr(pages, "_MAX_CLASSIC_BYTES", STACK.nbytes)
    tifffile.imwrite(
        "a.tif", STACK, imagej=True, byteorder=byteorder, compression=compression, metadata={"axes": "TCYX"}
    )
    assert run_restore("a.tif -o b.tif --sigma 0 --dtype float32") == run_restore("b.tif -o c.tif --sigma 0") == 0
    for name in ("b.tif", "c.tif"):
        with tifffile.TiffFile(name) as file:
            assert not file.is_bigtiff and file.series[0].is_truncated and file.series[0].axes == "TCYX"
            np.testing.assert_array_equal(file.asarray(), STACK)


@pytest.mark.filterwarnings("ignore:.*nonconformant")
@pytest.mark.parametrize(
    "options",
    [{"bigtiff": True}, {"compression": "zstd", "tile": (16, 16)}, {"compression": "zlib", "predictor": True}],
)
@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_an_imagej_file_uses_only_what_imagej_reads(options, dtype):
    tifffile.imwrite("a.tif", STACK, imagej=True, **options)
    assert run_restore(f"a.tif -o b.tif --sigma 0 --dtype {dtype}") == 0
    with tifffile.TiffFile("b.tif") as file:
        page = file.pages[0]
        assert file.is_imagej and not (file.is_bigtiff or page.is_tiled) and page.predictor == 1
        assert page.compression in (1, 5, 8)
        np.testing.assert_array_equal(file.asarray(), STACK)


def test_dtype_unsupported_by_imagej_is_written_as_ome_tiff(capsys):
    tifffile.imwrite("a.tif", STACK, imagej=True, metadata={"axes": "ZCYX", "unit": "um", "spacing": 3})
    assert run_restore("a.tif -o b.tif --sigma 0 --dtype float64") == 0
    assert "ImageJ metadata" in capsys.readouterr().err
    with tifffile.TiffFile("b.tif") as file:
        assert not file.is_imagej and file.series[0].axes == "ZCYX" and 'PhysicalSizeZ="3.0"' in file.ome_metadata


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("page_by_page", [False, True])
@pytest.mark.parametrize(
    ("declared_counts", "axes", "shape"),
    [
        ("images=20\nchannels=2\nframes=10", "TCYX", (3, 2, 16, 32)),
        ("images=6\nslices=9", "ZYX", (6, 16, 32)),
        ("images=12\nslices=4\nframes=3", "TYX", (6, 16, 32)),
    ],
)
def test_overstated_frame_count_is_corrected(declared_counts, axes, shape, page_by_page, compression, capsys):
    planes, text = STACK.reshape(6, 16, 32), f"ImageJ=1.53\n{declared_counts}\nunit=um\n"
    with tifffile.TiffWriter("a.tif") as file:
        for index, part in enumerate(planes if page_by_page else [planes]):
            file.write(part, description=None if index else text, metadata=None, compression=compression)
    assert run_restore("a.tif -o b.tif --sigma 0") == 0
    assert "corrected to 6 planes" in capsys.readouterr().err
    with tifffile.TiffFile("b.tif") as file:
        assert (file.series[0].axes, file.imagej_metadata["images"], file.imagej_metadata["unit"]) == (axes, 6, "um")
        assert (file.series[0].dataoffset is not None) == (compression is None)
        np.testing.assert_array_equal(file.asarray(), planes.reshape(shape))


def test_block_truncated_within_a_plane_is_rejected(capsys):
    tifffile.imwrite("a.tif", STACK, imagej=True, truncate=True)
    Path("a.tif").write_bytes(Path("a.tif").read_bytes()[:-700])
    assert "truncated" in capture_error("a.tif -o b.tif", capsys)


@pytest.mark.parametrize(("flags", "axes"), [("", (1, 2)), ("--axes 0,1,2", (0, 1, 2))])
def test_pages_written_one_at_a_time_are_one_stack(flags, axes):
    data = make_noisy_image((5, 12, 16), "f4")
    for index, plane in enumerate(data):
        tifffile.imwrite("a.tif", plane, append=True, metadata={"index": index})
    assert run_restore(f"a.tif -o b.tif --sigma 10 {flags}") == 0
    with tifffile.TiffFile("b.tif") as file:
        np.testing.assert_array_equal([p.asarray() for p in file.pages], hsa.restore(data, 10, axes=axes, **QUICK))
        assert [metadata["index"] for metadata in file.shaped_metadata] == list(range(5))


def test_a_second_description_is_kept():
    tifffile.imwrite("a.tif", STACK[:, 0], description="a remark", metadata={"axes": "ZYX"}, photometric="minisblack")
    assert run_restore("a.tif -o b.tif --sigma 0") == 0
    with tifffile.TiffFile("b.tif") as file:
        assert (file.pages[0].description, file.series[0].axes) == ("a remark", "ZYX")


@pytest.mark.parametrize("output", ["b.ome.tif", "c.tif"])
def test_a_description_from_another_format_stays_text(output, capsys, caplog):
    text, exif = 'a <b> & "c" </OME>.', Image.Exif()
    exif[270] = text
    Image.fromarray(generate_integers((8, 9))).save("a.png", exif=exif)
    assert run_restore(f"a.png -o {output} --sigma 0") == 0 and not capsys.readouterr().err and not caplog.text
    with tifffile.TiffFile(output) as file:
        metadata = (
            tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Description"]
            if file.is_ome
            else file.pages[0].description
        )
        assert metadata == text and file.is_ome == (output == "b.ome.tif")


def test_a_signal_becomes_one_row():
    np.save("a.npy", generate_integers(30))
    assert run_restore("a.npy -o b.tif --sigma 0") == 0
    np.testing.assert_array_equal(tifffile.imread("b.tif"), generate_integers((1, 30)))
