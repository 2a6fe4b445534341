"""Zarr stores keep their layout, their attributes and all that is not a picture."""

import numpy as np
import pytest
import tifffile
import xarray
import zarr
from support.files import convert_file, generate_integers

from hsa import files

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


@pytest.mark.parametrize(
    "options",
    [
        {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}, "fill_value": 7},
        {"zarr_format": 2, "compressors": None, "fill_value": None},
        {"zarr_format": 3, "shards": (8, 16, 16), "dimension_names": ["time", "y", "x"]},
    ],
)
def test_an_array_keeps_its_metadata(tmp_path, options):
    data = generate_integers((9, 20, 30), 4000)
    old = zarr.create_array(tmp_path / "a.zarr", data=data, chunks=(4, 8, 8), attributes={"a": [1]}, **options)
    new = zarr.open(convert_file(tmp_path / "a.zarr", "b.zarr")[0])
    np.testing.assert_array_equal(new[...], data)
    assert new.metadata.to_dict() == old.metadata.to_dict()
    assert files.read(tmp_path / "a.zarr").images[0].nodata is None


@pytest.mark.parametrize("version", [2, 3])
def test_an_xarray_dataset_round_trips(tmp_path, version):
    data = generate_integers((3, 8, 9), dtype="f4")
    data[0, 1, 2] = np.nan
    coordinates = {"time": [1, 2, 3], "latitude": (("j", "k"), generate_integers((8, 9), dtype="f8"))}
    old = xarray.Dataset({"heat": (("time", "j", "k"), data, {"units": "K"})}, coordinates, {"title": "kept"})
    old.to_zarr(tmp_path / "a.zarr", zarr_format=version, encoding={"heat": {"_FillValue": -9999.0}})
    (image,) = files.read(tmp_path / "a.zarr").images
    assert (image.axes, image.nodata) == ("TYX", -9999)
    xarray.testing.assert_identical(xarray.open_zarr(convert_file(tmp_path / "a.zarr", "b.zarr")[0]), old)


def test_ome_zarr_levels_are_pictures_and_labels_are_not(tmp_path):
    axes = [{"name": "c"}] + [{"name": name, "unit": "micrometer"} for name in "zyx"]
    datasets = [
        {"path": str(level), "coordinateTransformations": [{"type": "scale", "scale": [1, 2, size, size]}]}
        for level, size in enumerate([0.5, 1])
    ]
    root = zarr.open_group(tmp_path / "a.zarr", zarr_format=2)
    for group in (root, root.create_group("labels/cells")):
        group.attrs["multiscales"] = [{"axes": axes, "datasets": datasets}]
        group["0"], group["1"] = generate_integers((2, 5, 16, 16)), generate_integers((2, 5, 8, 8))
    full, half = files.read(tmp_path / "a.zarr").images
    assert (full.axes, full.spacing, full.reduced, half.reduced) == (
        "CZYX",
        {"Z": 2, "Y": 0.5, "X": 0.5},
        0,
        1,
    )
    new = zarr.open(convert_file(tmp_path / "a.zarr", "b.zarr")[0])
    assert dict(new.attrs) == dict(root.attrs)
    for name in ("0", "1", "labels/cells/0"):
        np.testing.assert_array_equal(new[name][...], root[name][...])


def test_axes_and_voxel_size_survive_tiff_to_zarr_to_tiff(tmp_path):
    data, metadata = generate_integers((5, 2, 8, 9), 4000), {"axes": "ZCYX", "spacing": 2, "unit": "micron"}
    tifffile.imwrite(tmp_path / "a.tif", data, imagej=True, resolution=(4, 4), metadata=metadata)
    store, _ = convert_file(tmp_path / "a.tif", "b.zarr")
    image_file = files.load_arrays(files.read(store), files.MAX_SAMPLE_COUNT)
    files.write(tmp_path / "c.tif", files.convert_to_format(image_file, files.get_output_format(tmp_path / "c.tif")))
    with tifffile.TiffFile(tmp_path / "c.tif") as file:
        assert file.series[0].axes == "ZCYX"
        np.testing.assert_array_equal(file.asarray(), data)
        assert 'PhysicalSizeZ="2.0"' in file.ome_metadata and 'PhysicalSizeX="0.25"' in file.ome_metadata


def test_a_store_may_exceed_memory_up_to_the_block_limit(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(10**5, 10**5), chunks=(1000, 1000), dtype="u1")
    image_file = files.read(tmp_path / "a.zarr")
    with pytest.raises(files.FileError, match="too large"):
        files.load_arrays(image_file, files.MAX_SAMPLE_COUNT)
    zarr.create_array(tmp_path / "b.zarr", shape=(10**8, 10**8), chunks=(1000, 1000), dtype="u1")
    with pytest.raises(files.FileError, match="too large"):
        files.read(tmp_path / "b.zarr")
