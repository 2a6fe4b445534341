"""The command uses a file's metadata: axes, spacing, depth, alpha and no-data."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image
from support.command_line import (
    QUICK,
    capture_error,
    compute_rms,
    make_noisy_image,
    make_step_image,
    read_pixels,
    run_restore,
)
from support.files import GEOTIFF_TAGS, generate_integers, write_png

import hsa
from hsa.cli.values import encode_result


def make_colour_image(samples=3):
    return np.moveaxis(make_noisy_image((samples, 24, 32)), 0, -1)


def make_imagej_options(axes, **metadata):
    return {"imagej": True, "resolution": (4, 4), "metadata": {"axes": axes, "unit": "um", **metadata}}


OME = {"axes": "CZYX", "PhysicalSizeZ": 1, "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.5}


@pytest.mark.parametrize(
    ("shape", "write_options", "flags", "options"),
    [
        (
            (2, 5, 2, 12, 16),
            make_imagej_options("TZCYX", spacing=1),
            "",
            {"axes": (1, 3, 4), "spacing": (4, 1, 1), "series_axis": 0},
        ),
        ((5, 12, 16), make_imagej_options("ZYX"), "", {"spacing": (4, 1, 1)}),
        ((5, 12, 16), make_imagej_options("ZYX", spacing=-0.5), "", {"spacing": (2, 1, 1)}),
        ((5, 12, 16), make_imagej_options("ZYX", unit="pixel"), "", {"axes": (0, 1, 2)}),
        ((5, 12, 16), make_imagej_options("ZYX", spacing=0), "", {"axes": (0, 1, 2)}),
        ((5, 12, 16), make_imagej_options("ZYX", spacing=1), "--spacing 2,1,1", {"spacing": (2, 1, 1)}),
        ((3, 12, 16), make_imagej_options("CYX"), "", {"axes": (1, 2)}),
        ((3, 12, 16), make_imagej_options("CYX"), "--channel-axis 0", {"channel_axis": 0}),
        ((2, 5, 12, 16), {"ome": True, "metadata": OME}, "", {"axes": (1, 2, 3), "spacing": (2, 1, 1)}),
        ((5, 12, 16), {}, "", {"axes": (1, 2)}),
        ((5, 12, 16), {}, "--axes 0,1,2", {"axes": (0, 1, 2)}),
        ((3, 12, 16), {"photometric": "rgb", "planarconfig": "separate"}, "", {"channel_axis": 0}),
        ((3, 12, 16), {"photometric": "rgb", "planarconfig": 2}, "--channel-axis none", {"axes": (1, 2)}),
        ((12, 16), {"extratags": GEOTIFF_TAGS[:3]}, "", {"spacing": (2, 1)}),
    ],
)
def test_axes_and_spacing_come_from_the_file_unless_flags_specify_them(shape, write_options, flags, options):
    data = make_noisy_image(shape, "f4")
    tifffile.imwrite("a.tif", data, **write_options)
    assert run_restore(f"a.tif -o b.tif --sigma 10 {flags}") == 0
    np.testing.assert_array_equal(tifffile.imread("b.tif"), hsa.restore(data, 10, **QUICK, **options))


def test_alpha_is_copied_and_does_not_affect_the_colours():
    data = np.dstack([make_colour_image(), generate_integers((24, 32)).clip(1)])
    Image.fromarray(data).save("a.png")
    assert run_restore("a.png -o b.png --sigma 10 --uncertainty --compare") == 0
    np.testing.assert_array_equal(read_pixels("b.png")[..., 3], data[..., 3])
    np.testing.assert_array_equal(read_pixels("b.png")[..., :3], np.rint(hsa.restore(make_colour_image(), 10, **QUICK)))
    std = tifffile.imread("b_std.tif")
    assert std[..., :3].all() and not std[..., 3].any()


def test_premultiplied_colours_stay_within_alpha():
    alpha = generate_integers((24, 32, 1))
    data = np.dstack([np.minimum(make_colour_image(), alpha), alpha])
    tifffile.imwrite("a.tif", data, extrasamples=["assocalpha"])
    assert run_restore("a.tif -o b.tif --sigma 30") == 0
    result = tifffile.imread("b.tif")
    assert (result <= alpha).all() and (result != data).any()


def test_a_shuffled_grey_palette_is_restored_as_one_grey_image():
    grey, order = make_noisy_image((24, 32)), np.random.default_rng(0).permutation(256).astype("u1")
    write_png(Path("a.png"), np.argsort(order)[grey], 8, 3, [(b"PLTE", order.repeat(3).tobytes())])
    assert run_restore("a.png -o b.png --sigma 10") == 0
    np.testing.assert_array_equal(read_pixels("b.png"), np.dstack([np.rint(hsa.restore(grey, 10, **QUICK))] * 3))


@pytest.mark.parametrize("flags", ["--sigma 100", ""])
def test_twelve_bits_saturate_at_4095(flags):
    clean, data = make_step_image((64, 64), sigma=100, low=2000, high=4080)
    data = data.clip(0, 4095).round().astype("u2")
    tifffile.imwrite("a.tif", data, bitspersample=12)
    assert run_restore(f"a.tif -o b.tif {flags}") == 0
    result, is_bright = tifffile.imread("b.tif"), clean == 4080
    assert result.dtype == "u2" and result.max() <= 4095
    assert abs(result[is_bright].mean() - 4080) < 20 < 4080 - data[is_bright].mean()


@pytest.mark.parametrize(("dtype", "nodata"), [("i2", 60), ("f4", -3.40282e38), ("f8", -np.inf), ("f4", np.nan)])
def test_nodata_pixels_are_preserved_and_no_valid_pixel_becomes_nodata(dtype, nodata):
    data = make_noisy_image((40, 48), dtype)
    data[10:20, 30:40] = np.finfo("f4").min if nodata == -3.40282e38 else nodata
    missing = (data == data[10, 30]) | np.isnan(data)
    tifffile.imwrite("a.tif", data, extratags=[*GEOTIFF_TAGS[:4], (42113, "s", 0, str(nodata))])
    assert run_restore("a.tif -o b.tif --sigma 10 --uncertainty --compare") == 0
    result = tifffile.imread("b.tif")
    np.testing.assert_array_equal((result == data[10, 30]) | np.isnan(result), missing)
    expected = hsa.restore(data, 10, mask=missing, spacing=(2, 1), **QUICK)
    np.testing.assert_allclose(result[~missing], expected[~missing], rtol=0, atol=dtype == "i2")
    with tifffile.TiffFile("b_std.tif") as file:
        np.testing.assert_array_equal(np.isnan(file.asarray()), missing)
        assert file.is_geotiff and file.pages[0].tags[42113].value == "nan"
    assert run_restore("a.tif -o c.tif --sigma 10 --fill") == 0
    filled = tifffile.imread("c.tif")
    assert compute_rms(filled - make_step_image()[0]) < 15 and not (filled == data[10, 30]).any()


def test_the_colour_key_is_preserved_and_no_opaque_pixel_takes_it():
    data = make_noisy_image((40, 48))
    write_png(Path("a.png"), data, 8, 0, [(b"tRNS", b"\0\x3c")])
    assert run_restore("a.png -o b.png --sigma 10") == 0
    np.testing.assert_array_equal(read_pixels("b.png") == 60, data == 60, strict=True)
    np.testing.assert_array_equal(imagecodecs.imread("b.png")[..., 1] == 0, data == 60)


def test_masked_pixels_keep_their_values():
    data, mask = make_colour_image(), np.eye(24, 32, dtype=bool)
    Image.fromarray(data).save("a.png")
    Image.fromarray(mask).save("mask.png")
    assert run_restore("a.png -o b.png --sigma 10 --mask mask.png") == 0
    np.testing.assert_array_equal(read_pixels("b.png")[mask], data[mask])
    expected = np.rint(hsa.restore(data, 10, mask=mask, **QUICK))
    np.testing.assert_array_equal(read_pixels("b.png")[~mask], expected[~mask])


@pytest.mark.parametrize("dtype", ["?", "i1", ">u2", "u4", "i8", "u8", "f2", ">f8"])
def test_sigma_zero_keeps_every_value(dtype):
    kind = np.dtype(dtype).kind
    limits = np.finfo("f2") if kind == "f" else np.iinfo(dtype if kind != "b" else "u1")
    data = np.array([[limits.min, limits.max, limits.max - 1, 0, 1]] * 3, dtype)
    np.save("a.npy", data)
    assert run_restore("a.npy -o b.npy --sigma 0") == 0
    np.testing.assert_array_equal(np.load("b.npy"), data, strict=True)


@pytest.mark.parametrize(
    ("dtype", "max_value", "nodata", "restored", "expected"),
    [
        ("u1", None, [], [-7, 1.4, 1.6, 300], [0, 1, 2, 255]),
        ("u2", 4095, [4095], [4094.7, 5000, np.nan], [4094, 4094, 9]),
        ("u1", None, [0], [-3, 0.2], [1, 1]),
        ("i2", None, [5], [4.8, 5.2], [4, 6]),
        ("i2", None, [5, 6], [4.8, 5.4, 5.6], [4, 4, 7]),
        ("u1", None, [254, 255], [254, 300], [253, 253]),
        ("i4", None, [], [-1e12, 1e12], [-(2**31), 2**31 - 1]),
        ("f4", None, [1.0], [1.0, np.nan], [1 + 2**-23, 9]),
    ],
)
def test_results_are_rounded_saturated_and_avoid_nodata_values(dtype, max_value, nodata, restored, expected):
    original = np.full(len(restored), 9, dtype)
    assert (
        encode_result(
            np.array(restored, "f4"), original, original.dtype, max_value, list(np.array(nodata, dtype))
        ).tolist()
        == expected
    )


@pytest.mark.parametrize("flags", ["", "--fill"])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_transparent_pixels_keep_their_values_and_influence_no_neighbour(suffix, flags):
    is_transparent, results = np.hypot(*np.mgrid[-12:12, -16:16]) > 10, []
    for hidden_colour in (0, generate_integers((is_transparent.sum(), 3))):
        data = np.dstack([make_colour_image(), np.where(is_transparent, 0, 255).astype("u1")])
        data[is_transparent, :3] = hidden_colour
        Image.fromarray(data).save(f"a.{suffix}")
        assert run_restore(f"a.{suffix} -o b.{suffix} --force {flags}") == 0
        np.testing.assert_array_equal(read_pixels(f"b.{suffix}")[is_transparent], data[is_transparent])
        results.append(read_pixels(f"b.{suffix}")[~is_transparent])
    np.testing.assert_array_equal(*results)
    assert (
        compute_rms(results[0][:, 0] - make_step_image((24, 32))[0][~is_transparent]) < 5
        and (results[0][:, 3] == 255).all()
    )


def test_a_fully_transparent_image_is_unchanged():
    data = np.dstack([make_colour_image(), np.zeros((24, 32), "u1")])
    Image.fromarray(data).save("a.png")
    assert run_restore("a.png -o b.png") == 0
    np.testing.assert_array_equal(read_pixels("b.png"), data)


def test_fill_makes_colour_keyed_pixels_opaque():
    data = make_noisy_image((40, 48)).clip(1)
    data[10:14, 30:34] = 0
    write_png(Path("a.png"), data, 8, 0, [(b"tRNS", b"\0\0")])
    assert run_restore("a.png -o b.png --sigma 10 --fill") == 0
    grey, alpha = np.moveaxis(imagecodecs.imread("b.png"), -1, 0)
    assert (alpha == 255).all() and compute_rms(grey[10:14, 30:34] - 180.0) < 10


@pytest.mark.parametrize("name", ["a.npy", "a.zarr"])
@pytest.mark.parametrize(("outlier_count", "is_refused"), [(19, False), (20, True), (1920, True)])
def test_a_type_that_would_saturate_over_one_pixel_in_a_hundred_is_refused(name, outlier_count, is_refused, capsys):
    data = make_noisy_image((40, 48), "u2")
    data.flat[:outlier_count] = 3000
    np.save(name, data) if name == "a.npy" else zarr.create_array(name, data=data)
    arguments = f"{name} -o b{name[1:]} --sigma 10 --dtype uint8"
    if is_refused:
        assert f"would saturate {outlier_count / 1920:.1%}" in capture_error(arguments, capsys)
    else:
        assert run_restore(arguments) == 0


def test_the_tails_of_the_noise_and_missing_pixels_do_not_count_as_saturation():
    clean, data = make_step_image(sigma=20, low=0, high=255)
    data[:4] = 9999
    np.save("a.npy", data)
    np.save("mask.npy", data == 9999)
    assert run_restore("a.npy -o b.png --sigma 20 --dtype uint8 --mask mask.npy") == 0
    assert compute_rms((read_pixels("b.png") - clean)[4:]) < 6
