"""`hsa restore --psf`."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image
from scipy import ndimage
from support.blurs import MOTION_PSF, make_blurred_crop, make_gaussian_psf
from support.command_line import QUICK, capture_error, run_restore

import hsa


@pytest.fixture
def g():
    data = np.float32(make_blurred_crop((40, 48), MOTION_PSF, 2)[1])
    np.save("g.npy", data)
    return data


@pytest.mark.parametrize(
    ("flag", "psf"),
    [
        ("gaussian:1.5", make_gaussian_psf(1.5, 1.5)),
        ("gaussian:0,2", make_gaussian_psf(2)[None]),
        ("psf.tif", MOTION_PSF),
        ("psf.png", MOTION_PSF),
    ],
)
def test_the_flag_gives_the_same_result_as_the_psf_argument(g, flag, psf):
    tifffile.imwrite("psf.tif", MOTION_PSF)
    Image.fromarray(np.uint8(64 * MOTION_PSF)).convert("RGB").save("psf.png")
    assert run_restore(f"g.npy -o f.npy --sigma 2 --psf {flag}") == 0
    assert np.array_equal(np.load("f.npy"), hsa.restore(g, 2, psf=psf, **QUICK))


def test_a_zarr_store_is_deconvolved(g):
    zarr.save_array("g.zarr", g)
    assert run_restore("g.zarr -o f.zarr --sigma 2 --psf gaussian:1") == 0
    assert np.array_equal(zarr.open_array("f.zarr")[:], hsa.restore(g, 2, psf=make_gaussian_psf(1, 1), **QUICK))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--psf gaussian:1,1,1", "--psf has 3 widths"),
        ("--psf gaussian:250", "give it in pixels"),
        ("--psf absent.tif", "--psf absent.tif"),
        ("--psf line.npy", "--psf has shape (5,)"),
        ("--psf gaussian:1 --estimate map", "--estimate map cannot undo a blur"),
    ],
)
def test_an_invalid_psf_is_refused(g, capsys, flags, cause):
    np.save("line.npy", np.ones(5))
    assert cause in capture_error(f"g.npy -o f.npy {flags}", capsys)


def write_stack(name, data, z_step, pixel_size=0.1, axes="ZYX", unit="um"):
    metadata = {"axes": axes, "spacing": z_step, "unit": unit}
    tifffile.imwrite(name, np.float32(data), imagej=True, resolution=(1 / pixel_size,) * 2, metadata=metadata)


@pytest.mark.parametrize(
    ("widths", "sizes"),
    [((4.5, 1.2, 1.2), (0.1, 0.1)), ((4.5, 2.4, 2.4), (100, 50, "ZYX", "nm")), ((1, 1.2, 1.2), (0.45, 0.1))],
    ids=["finer in z", "finer, in another unit", "coarser in z"],
)
def test_a_psf_file_is_resampled_to_the_voxels_of_the_data(widths, sizes):
    psf = make_gaussian_psf(1.5, 1.2, 1.2)
    truth, g = make_blurred_crop((16, 24, 24), psf, 2)
    write_stack("g.tif", g, 0.3)
    write_stack("same.tif", psf, 0.3)
    write_stack("other.tif", make_gaussian_psf(*widths) + 0.2, *sizes)
    errors = []
    for name in ("same", "other"):
        assert run_restore(f"g.tif -o f_{name}.tif --sigma 2 --psf {name}.tif") == 0
        errors.append(np.std(tifffile.imread(f"f_{name}.tif") - truth))
    assert errors[1] < 1.05 * errors[0]


def test_an_implausible_voxel_size_is_refused(capsys):
    write_stack("g.tif", np.zeros((8, 16, 16)), 0.3)
    write_stack("psf.tif", make_gaussian_psf(1, 1, 1), 300)
    assert "voxel size of 300" in capture_error("g.tif -o f.tif --sigma 1 --psf psf.tif", capsys)


def test_a_psf_file_with_channels_gives_each_channel_its_own(g):
    psfs, data = np.stack([MOTION_PSF, MOTION_PSF[::-1]]), np.stack([g, g[::-1]])
    write_stack("g.tif", data, 1, axes="CYX")
    write_stack("psf.tif", psfs, 1, axes="CYX")
    assert run_restore("g.tif -o f.tif --sigma 2 --psf psf.tif") == 0
    assert np.array_equal(tifffile.imread("f.tif"), hsa.restore(data, 2, psf=psfs, axes=(1, 2), **QUICK))


@pytest.fixture
def spots():
    points = np.zeros((48, 48))
    points[12::24, 12::24] = 30000 * 2 * np.pi * 1.5**2
    data = np.uint16(ndimage.gaussian_filter(points, 1.5) + np.random.default_rng(0).normal(500, 10, points.shape))
    tifffile.imwrite("spots.tif", data)
    zarr.save_array("spots.zarr", data)
    return data


@pytest.mark.parametrize(("suffix", "read"), [("tif", tifffile.imread), ("zarr", lambda name: zarr.open(name)[:])])
def test_peaks_above_an_integer_type_are_written_as_floats(spots, capsys, suffix, read):
    assert run_restore(f"spots.{suffix} -o f.{suffix} --sigma 10 --psf gaussian:1.5") == 0
    f = read(f"f.{suffix}")
    assert f.dtype == np.float32 and f.max() > 2**17 and f.sum() == pytest.approx(spots.sum(), rel=0.02)
    assert "written as float32" in capsys.readouterr().err


def test_peaks_that_a_format_cannot_hold_are_refused_unless_the_type_is_given(spots, capsys):
    command = "spots.tif -o f.png --sigma 10 --psf gaussian:1.5"
    assert "PNG holds no floats" in capture_error(command, capsys) and not Path("f.png").exists()
    assert run_restore(f"{command} --dtype uint16") == 0
    assert np.max(Image.open("f.png")) == 65535 and "saturate in uint16" in capsys.readouterr().err


def test_a_result_that_fits_keeps_its_integer_type(g):
    tifffile.imwrite("g.tif", np.uint8(g.clip(0, 255)))
    np.save("psf.npy", MOTION_PSF)
    assert run_restore("g.tif -o f.tif --sigma 2 --psf psf.npy") == 0
    assert tifffile.imread("f.tif").dtype == np.uint8
