"""xarray, pandas and DLPack input is read according to its metadata."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse
from support.images import add_gaussian_noise, make_scene

import hsa

QUICK = {"prior": "pairs", "effort": 0.1}


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        ("u1", {"_FillValue": 255}),
        ("u1", {"_FillValue": 255, "missing_value": 0}),
        ("u1", {"missing_value": [0, 255]}),
        ("i1", {"_FillValue": -1, "_Unsigned": "true"}),
    ],
)
def test_fill_values_are_missing_and_their_attributes_are_dropped(dtype, attributes, lazy):
    values = add_gaussian_noise(make_scene(20, 24)).clip(1, 254).astype("u1")
    values[3:6, 4:9], values[10, 10] = 255, 0 if "missing_value" in attributes else 255
    labelled = xr.DataArray(values.view(dtype), dims=("y", "x"), attrs=attributes | {"units": "K"})
    result = hsa.restore(labelled.chunk(y=10) if lazy else labelled, 12, **QUICK)
    np.testing.assert_array_equal(result, hsa.restore(values, 12, mask=np.isin(values, (0, 255)), **QUICK))
    assert result.attrs == {"units": "K"} and labelled.attrs == attributes | {"units": "K"}


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_the_grid_mapping_reaches_the_saved_result(tmp_path):
    attributes = {"grid_mapping": "crs", "scale_factor": 0.5}
    variables = {
        "heat": (("y", "x"), add_gaussian_noise(make_scene(20, 24)).astype("i2"), attributes),
        "crs": ((), 0, {"crs_wkt": "a map"}),
    }
    heat = xr.decode_cf(xr.Dataset(variables), decode_coords="all").heat
    result = hsa.restore(heat, 6, **QUICK)
    result.to_dataset().to_zarr(tmp_path / "a.zarr")
    saved = xr.open_zarr(tmp_path / "a.zarr")
    assert saved.heat.grid_mapping == "crs" and saved.crs.crs_wkt == "a map"
    np.testing.assert_array_equal(saved.heat, result)


@pytest.mark.parametrize(
    ("dimensions", "shape", "options", "numpy_options"),
    [
        (("valid_time", "rlat", "rlon"), (5, 12, 16), {}, {"series_axis": 0}),
        (("band", "y", "x"), (3, 12, 16), {}, {"series_axis": 0}),
        (("band", "y", "x"), (3, 12, 16), {"channel_axis": "band"}, {"channel_axis": 0}),
        (("y", "x", "band"), (12, 16, 3), {}, {"channel_axis": 2}),
        (("time", "y", "x", "rgb"), (2, 12, 16, 3), {}, {"channel_axis": 3, "series_axis": 0}),
        (("z", "y", "x"), (5, 12, 16), {}, {}),
        (None, (5, 12, 16), {}, {}),
        (("k", "j", "i"), (5, 12, 16), {"spacing": (2, 1, 1)}, {"spacing": (2, 1, 1)}),
        (("time", "y", "x"), (5, 12, 16), {"axes": ("time", "y", "x")}, {}),
        (("time", "y", "x"), (5, 12, 16), {"channel_axis": None}, {}),
    ],
)
def test_a_leading_dimension_is_spatial_only_if_known_or_specified(dimensions, shape, options, numpy_options):
    values = add_gaussian_noise(np.full(shape, 100.0))
    result = hsa.restore(xr.DataArray(values, dims=dimensions), 12, **options, **QUICK)
    np.testing.assert_array_equal(result, hsa.restore(values, 12, **numpy_options, **QUICK))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("is_decoded", [False, True])
@pytest.mark.parametrize("scale", [1, 0.1, -0.5])
def test_values_outside_the_valid_range_are_missing_and_the_result_states_its_own_range(scale, is_decoded, lazy):
    stored = add_gaussian_noise(make_scene(20, 24)).clip(10, 125).astype("u1")
    stored[3, 4], stored[10, 10], stored[12, 2] = 251, 130, 9
    attributes = {"valid_range": np.array([10, 125], "u1"), "scale_factor": scale, "actual_range": [0, 1]}
    g = xr.DataArray(stored, dims=("y", "x"), attrs=attributes)
    g, factor = (xr.decode_cf(g.to_dataset(name="v")).v, scale) if is_decoded else (g, 1)
    result = hsa.restore(g.chunk(y=10) if lazy else g, 12 * abs(factor), psf=np.ones((3, 3)), **QUICK).compute()
    np.testing.assert_array_equal(np.isnan(result), (stored < 10) | (stored > 125))
    low, high = result.valid_range
    np.testing.assert_allclose([low, high], sorted([10 * factor, 125 * factor]), rtol=1e-6)
    assert low <= result.min() and result.max() <= high and "actual_range" not in result.attrs
    assert result.valid_range.dtype == result.dtype


def test_a_range_that_arithmetic_has_outdated_masks_nothing():
    attributes = {"valid_range": np.array([7500, 30000], "i2"), "scale_factor": 0.02}
    kelvin = xr.decode_cf(xr.Dataset({"v": (("y", "x"), np.full((8, 8), 15000, "i2"), attributes)})).v
    with pytest.warns(UserWarning, match="valid range of g is ignored"):
        result = hsa.restore(kelvin - 273, 1, **QUICK)
    assert np.isfinite(result).all() and "valid_range" not in result.attrs
    with pytest.raises(ValueError, match="every value of g lies outside its valid range, 150 to 600"):
        hsa.restore(kelvin.assign_attrs(valid_range=[150.0, 600.0]) - 273, 1)


@pytest.mark.parametrize("dtype", ["Float32", "Float64", "Int32", "UInt8"])
def test_the_na_of_a_nullable_table_is_missing(dtype):
    values, mask = (
        add_gaussian_noise(make_scene(20, 6)).clip(0, 255).round().astype(dtype.lower()),
        np.eye(20, 6, dtype=bool),
    )
    table = pd.DataFrame(values).astype(dtype).mask(mask)
    expected = hsa.restore(values, 12, mask=mask, axes=0, **QUICK)
    np.testing.assert_array_equal(hsa.restore(table, 12, axes=0, **QUICK), expected, strict=True)
    np.testing.assert_array_equal(hsa.restore(values, 12, mask=table < 0, axes=0, **QUICK), expected)
    expected = hsa.restore(values[:, 0], 12, mask=mask[:, 0], **QUICK)
    np.testing.assert_array_equal(hsa.restore(table[0], 12, **QUICK), expected, strict=True)


class DLPackTensor:
    """Exports an array through DLPack alone, and claims to be on the given type of device."""

    def __init__(self, array, device_type=1):
        self.array, self.device_type = array, device_type

    def __dlpack_device__(self):
        return self.device_type, 0

    def __dlpack__(self, **options):
        if self.device_type != 1 and options.get("dl_device") != (1, 0):
            raise BufferError("the data is on a GPU")
        return self.array.__dlpack__(**options)


@pytest.mark.parametrize("device_type", [1, 2], ids=["CPU", "CUDA"])
def test_dlpack_objects_are_read(device_type):
    values, sigma = add_gaussian_noise(make_scene(20, 24)), np.full((1, 24), 12.0)
    result = hsa.restore(DLPackTensor(values, device_type), DLPackTensor(sigma, device_type), **QUICK)
    np.testing.assert_array_equal(result, hsa.restore(values, sigma, **QUICK))


@pytest.mark.parametrize(
    ("g", "message"),
    [
        (pd.DataFrame({"level": [1.0, 2], "site": ["a", "b"]}), "column 'site' has the type str"),
        (DLPackTensor(np.zeros(3, ">f4")), "DLPackTensor, cannot be read through DLPack: .*byte order"),
        (sparse.eye_array(5, format="csr"), "cannot read a csr_array as an array"),
    ],
)
def test_an_unreadable_container_is_named(g, message):
    with pytest.raises(TypeError, match=message):
        hsa.restore(g, 1, axes=0)


def test_dask_query_planning_is_named_as_the_cause():
    code = "import dask.array as da, hsa; hsa.restore(da.ones((8, 8)), 1)"
    environment = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)
    assert "array.query-planning" in process.stderr.splitlines()[-1]
