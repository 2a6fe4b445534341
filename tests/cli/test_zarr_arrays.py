"""Which arrays of a Zarr store are restored, along which axes, and what their values mean afterwards."""

import numpy as np
import pytest
import rasterio
import tifffile
import xarray
import zarr
from support.command_line import QUICK, capture_error, compute_rms, make_noisy_image, make_step_image, run_restore
from support.files import generate_integers

import hsa

pytestmark = [
    pytest.mark.filterwarnings("ignore:Consolidated metadata"),
    pytest.mark.filterwarnings("ignore::xarray.SerializationWarning"),
    pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning"),
]
SHAPE = (20, 24)
CLEAN, NOISY = make_step_image(SHAPE)


def list_changed_arrays():
    old, new = (dict(zarr.open(name).members(max_depth=None)) for name in ("a.zarr", "b.zarr"))
    assert old.keys() == new.keys()
    arrays = (name for name, node in old.items() if isinstance(node, zarr.Array))
    return {name for name in arrays if not np.array_equal(old[name][...], new[name][...])}


def create_bare_group(**arrays):
    root = zarr.open_group("a.zarr")
    arrays |= {"affine": generate_integers((4, 4), dtype="f8"), "points": generate_integers((200, 2), dtype="f4")}
    for name, data in (arrays | {"labels/cells": make_noisy_image(SHAPE)}).items():
        root.create_array(name, data=data)


def test_of_a_bare_group_only_the_image_is_restored():
    create_bare_group(raw=NOISY)
    assert run_restore("a.zarr -o b.zarr --sigma 10") == 0
    assert list_changed_arrays() == {"raw"}


def test_several_candidates_are_listed_and_can_be_chosen(capsys):
    create_bare_group(raw=NOISY, other=make_noisy_image(SHAPE), third=make_noisy_image((6, 8, 9)))
    message = capture_error("a.zarr -o b.zarr --sigma 10", capsys)
    assert message.endswith("--array NAME for any of other (20x24), raw (20x24), third (6x8x9)")
    assert "--array absent is none of its arrays, which are affine," in capture_error(
        "a.zarr -o b.zarr --array absent", capsys
    )
    assert run_restore("a.zarr -o b.zarr --sigma 10 --array raw --array labels/cells") == 0
    assert list_changed_arrays() == {"raw", "labels/cells"}
    assert run_restore("a.zarr -o b.npy --sigma 10 --array raw") == 0
    assert "the other arrays (affine, labels/cells, other, points, third)" in capsys.readouterr().err


@pytest.mark.parametrize("version", [2, 3])
def test_of_a_data_set_only_the_quantities_are_restored(version, capsys):
    plane, days = ("y", "x"), make_noisy_image(SHAPE, "i8")
    variables = {
        "heat": (plane, NOISY, {"ancillary_variables": "heat_error", "cell_measures": "area: cell"}),
        "rain": (plane, make_noisy_image(SHAPE), {"units": "mm"}),
        "heat_error": (plane, NOISY),
        "cell": (plane, NOISY),
        "lat": (plane, NOISY),
        "state": (plane, make_noisy_image(SHAPE), {"flag_masks": [1, 2], "units": "1"}),
        "seen": (plane, days.astype("M8[D]").astype("M8[ns]")),
        "lag": (plane, days.astype("m8[D]").astype("m8[ns]")),
        "is_land": (plane, NOISY > 60),
        "cover": (plane, make_noisy_image(SHAPE)),
        "gauges": (("time", "station"), NOISY),
        "affine": (("row", "col"), generate_integers((4, 4), dtype="f8")),
    }
    xarray.Dataset(variables).to_zarr("a.zarr", zarr_format=version)
    assert run_restore("a.zarr -o b.zarr --sigma 10") == 0
    assert list_changed_arrays() == {"heat", "rain"}
    assert capsys.readouterr().err.endswith("(see --array): cover\n")


def test_flags_are_refused_as_an_image_but_serve_as_a_mask(capsys):
    zarr.create_array("a.zarr", data=np.eye(*SHAPE, dtype="u1"), attributes={"flag_values": [0, 1]})
    assert "holds no image" in capture_error("a.zarr -o b.zarr", capsys)
    np.save("a.npy", NOISY)
    assert run_restore("a.npy -o b.npy --sigma 10 --mask a.zarr") == 0
    np.testing.assert_array_equal(np.load("b.npy") == NOISY, np.eye(*SHAPE))
    assert run_restore("a.zarr -o b.zarr --sigma 1 --array .") == 0


FRAMES, VOLUME = {"axes": (1, 2)}, {"axes": (0, 1, 2)}


@pytest.mark.parametrize(
    ("dimensions", "coordinate_attributes", "shape", "options"),
    [
        (("valid_time", "rlat", "rlon"), {}, (5, 12, 16), {"series_axis": 0}),
        (("member", "j", "i"), {}, (5, 12, 16), FRAMES),
        (("z", "y", "x"), {}, (5, 12, 16), VOLUME),
        (("z", "y", "x"), {"z": {"units": "days since 2000-01-01"}}, (5, 12, 16), {"series_axis": 0}),
        (("k", "j", "i"), {"k": {"axis": "Z"}}, (5, 12, 16), VOLUME),
        (("a", "b", "c"), {"a": {"units": "degrees_east"}, "b": {"axis": "Y"}}, (12, 16, 5), {"axes": (0, 1)}),
        (("y", "x", "sample"), {}, (12, 16, 2), {"axes": (0, 1)}),
        (("y", "x", "sample"), {}, (12, 16, 4), {"axes": (0, 1)}),
        (("sample", "y", "x"), {}, (4, 12, 16), FRAMES),
        (("y", "x", "rgb"), {}, (12, 16, 3), {"channel_axis": 2}),
    ],
)
def test_axes_come_from_stated_types_before_names(dimensions, coordinate_attributes, shape, options):
    data = make_noisy_image(shape, "f4")
    coordinates = {
        name: (name, np.arange(shape[dimensions.index(name)]), attributes)
        for name, attributes in coordinate_attributes.items()
    }
    xarray.Dataset({"v": (dimensions, data)}, coordinates).to_zarr("a.zarr")
    assert run_restore("a.zarr -o b.zarr --sigma 10") == 0
    np.testing.assert_array_equal(zarr.open("b.zarr/v")[...], hsa.restore(data, 10, **QUICK, **options))


def create_cf_store(version, data, **attributes):
    """Write a store as netCDF's tools do, because xarray rejects some valid combinations of attributes."""
    fill_value = attributes.pop("_FillValue", None) if version == 2 else None
    names = {"dimension_names": ["y", "x"]} if version == 3 else {}
    attributes |= {"_ARRAY_DIMENSIONS": ["y", "x"]} if version == 2 else {}
    root = zarr.open_group("a.zarr", zarr_format=version)
    root.create_array("v", data=data, fill_value=fill_value, attributes=attributes, **names)


def read_decoded(name):
    return xarray.open_zarr(name, consolidated=False).v.load()


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("flags", ["", "--dtype float32", "--dtype int32"])
@pytest.mark.parametrize("attributes", [{"missing_value": [59, 60, -5]}, {"_FillValue": -5, "missing_value": 60}])
def test_exactly_the_missing_values_stay_missing(version, flags, attributes):
    data = make_noisy_image(SHAPE, "i2")
    data[3:6, 14:20] = -5
    create_cf_store(version, data, **attributes)
    assert run_restore(f"a.zarr -o b.zarr --sigma 10 {flags}") == 0
    missing, result = read_decoded("a.zarr").isnull().values, read_decoded("b.zarr").values
    assert missing.sum() > 18 and compute_rms((result - CLEAN)[~missing]) < 4
    np.testing.assert_array_equal(np.isnan(result), missing)
    np.testing.assert_array_equal(zarr.open("b.zarr/v")[...][missing], data[missing])


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("flags", ["", "--dtype float32", "--dtype int16"])
def test_unsigned_bytes_in_a_signed_type(version, flags):
    data = make_noisy_image(SHAPE)
    data[0, :3] = 255
    create_cf_store(version, data.view("i1"), _Unsigned="true", _FillValue=-1)
    assert run_restore(f"a.zarr -o b.zarr --sigma 10 {flags}") == 0
    result = read_decoded("b.zarr").values
    np.testing.assert_array_equal(np.isnan(result), data == 255)
    assert compute_rms((result - CLEAN)[1:]) < 4


@pytest.mark.parametrize("output", ["b.zarr", "b.zarr --dtype float32", "b.tif", "b.npy"])
def test_packed_values_are_restored_and_written_as_their_quantity(output):
    data = (100 * NOISY).astype("i2")
    data[0, :3] = -9999
    create_cf_store(3, data, scale_factor=0.001, add_offset=273.15, _FillValue=-9999, valid_range=[0, 30000])
    assert run_restore(f"a.zarr --sigma 1 --uncertainty std.npy -o {output}") == 0
    if output == "b.tif":
        with rasterio.open(output) as file:
            result = file.read(1, masked=True).filled(np.nan) * file.scales[0] + file.offsets[0]
    else:
        result = np.load(output) if output == "b.npy" else read_decoded("b.zarr").values
    np.testing.assert_array_equal(np.isnan(result), data == -9999)
    assert compute_rms((result - (273.15 + CLEAN / 10))[1:]) < 0.4 and 0.05 < np.nanmedian(np.load("std.npy")) < 1
    if output.startswith("b.zarr"):
        is_packed = output == "b.zarr"
        assert read_decoded("b.zarr").encoding["dtype"] == ("i2" if is_packed else "f4")
        assert read_decoded("b.zarr").valid_range == pytest.approx([0, 30000] if is_packed else [273.15, 303.15])


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_a_no_data_value_from_the_flag_is_recorded(version, dtype):
    data = make_noisy_image(SHAPE, dtype)
    data[3:6, 14:20] = 0
    xarray.Dataset({"v": (("y", "x"), data)}).to_zarr("a.zarr", zarr_format=version)
    zarr.create_array("bare.zarr", data=data, zarr_format=version)
    assert run_restore("a.zarr -o b.zarr --sigma 10 --nodata 0") == 0
    np.testing.assert_array_equal(xarray.open_zarr("b.zarr").v.isnull(), data == 0)
    assert run_restore("bare.zarr -o c.zarr --sigma 10 --nodata 0") == run_restore("c.zarr -o c.tif --sigma 0") == 0
    with rasterio.open("c.tif") as file:
        np.testing.assert_array_equal(file.read_masks(1) == 0, data == 0)


@pytest.mark.parametrize("dimensions", [("band", "y", "x"), ("y", "x", "band")])
@pytest.mark.parametrize("count", [2, 4, 6])
def test_bands_are_bands_to_gdal(dimensions, count):
    bands = xarray.DataArray(generate_integers((count, *SHAPE)), dims=("band", "y", "x"))
    bands.transpose(*dimensions).to_dataset(name="v").to_zarr("a.zarr")
    assert run_restore("a.zarr -o b.tif --sigma 0") == 0
    with rasterio.open("b.tif") as file:
        np.testing.assert_array_equal(file.read(), bands)
        assert rasterio.enums.ColorInterp.alpha not in file.colorinterp


@pytest.mark.parametrize(
    "multiscales", [[{"datasets": [{"path": "0"}, {"path": "1"}], "type": "reduce"}], {"tile_matrix_set": "quad"}]
)
def test_a_pyramid_of_data_sets_is_restored_level_by_level(multiscales):
    for level, step in enumerate([2, 1]):
        xarray.Dataset({"v": (("y", "x"), NOISY[::step, ::step])}).to_zarr(
            "a.zarr", group=str(level), consolidated=False
        )
    zarr.open_group("a.zarr").attrs["multiscales"] = multiscales
    assert run_restore("a.zarr -o b.zarr --sigma 10") == run_restore("a.zarr -o b.tif --sigma 10") == 0
    assert list_changed_arrays() == {"0/v", "1/v"}
    np.testing.assert_array_equal(tifffile.imread("b.tif"), hsa.restore(NOISY, 10, **QUICK))
