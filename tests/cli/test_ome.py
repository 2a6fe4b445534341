"""OME-Zarr is read by its metadata, and an .ome suffix selects OME output."""

import numpy as np
import pytest
import tifffile
import xarray
import zarr
from PIL import Image
from support.command_line import QUICK, make_noisy_image, run_restore
from support.files import generate_integers

import hsa

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def read_ome_nodes(path):
    """Read with OME's reference reader, which cannot be installed on Python 3.15 yet."""
    return pytest.importorskip("ome_zarr.reader").Reader(pytest.importorskip("ome_zarr.io").parse_url(path))()


def build_scale(*sizes):
    return {"coordinateTransformations": [{"type": "scale", "scale": sizes}]}


def build_axes(**types):
    return {"axes": [{"name": name, "type": kind} for name, kind in types.items()]}


SPACE = build_axes(depth="space", down="space", across="space")
DATA = make_noisy_image((5, 12, 16), "f4")


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("image", "level", "options"),
    [
        (SPACE, build_scale(2, 1, 1), {"spacing": (2, 1, 1)}),
        (SPACE | build_scale(3, 0.5, 0.5), build_scale(1, 2, 2), {"spacing": (3, 1, 1)}),
        (build_axes(z="time", y="space", x="space"), build_scale(9, 1, 1), {"series_axis": 0}),
        (build_axes(t="space", y="space", x="space"), build_scale(1, 1, 1), {"axes": (0, 1, 2)}),
        (build_axes(angle="view", v="space", u="space"), build_scale(1, 1, 1), {"axes": (1, 2)}),
        (build_axes(y="space", x="space", c="channel"), build_scale(1, 1, 1), {"axes": (0, 1)}),
        ({"axes": ["c", "y", "x"], "version": "0.3"}, {}, {"axes": (1, 2)}),
        ({}, {}, {"axes": (0, 1, 2)}),
    ],
)
def test_axes_and_scales_are_those_stated(version, image, level, options):
    metadata = {"multiscales": [image | {"datasets": [{"path": "s0"} | level]}]}
    metadata = metadata if version == 2 else {"ome": metadata | {"version": "0.5"}}
    zarr.open_group("a.zarr", zarr_format=version, attributes=metadata).create_array("s0", data=DATA)
    assert run_restore("a.zarr -o b.zarr --sigma 10") == 0
    assert zarr.open("b.zarr").attrs.asdict() == zarr.open("a.zarr").attrs.asdict()
    np.testing.assert_array_equal(zarr.open("b.zarr/s0")[...], hsa.restore(DATA, 10, **QUICK, **options))


def write_input(kind):
    """Write a file. Return its pixels in the order TCZYX, and its Z spacing in micrometres."""
    data = generate_integers((2, 3, 5, 8, 9))
    if kind == "imagej.tif":
        metadata = {"axes": "TZCYX", "spacing": 2000, "unit": "nm"}
        tifffile.imwrite(kind, data.swapaxes(1, 2), imagej=True, metadata=metadata)
        return data, 2
    if kind == "pages.tif":
        tifffile.imwrite(kind, data[:, 0, 0], metadata=None, photometric="minisblack")
        return data[:, :1, :1], None
    if kind == "colour.png":
        Image.fromarray(np.moveaxis(data[0, :, 0], 0, -1)).save(kind)
        return data[:1, :, :1], None
    if kind == "cube.zarr":
        xarray.Dataset({"v": (("x", "y", "time"), data[:, 0, 0].T)}).to_zarr(kind)
        return data[:, :1, :1], None
    index = {"volume.npy": (0, 0), "signal.npy": (0, 0, 0, 0)}[kind]
    np.save(kind, data[index].astype("f2"))
    return data[index][(None,) * len(index)], None


INPUTS = ["imagej.tif", "pages.tif", "colour.png", "cube.zarr", "volume.npy", "signal.npy"]


def expand_to_tczyx(data, letters):
    labelled = xarray.DataArray(data, dims=list(letters.upper().replace("S", "C")))
    return labelled.expand_dims([axis for axis in "TCZYX" if axis not in labelled.dims]).transpose(*"TCZYX").values


@pytest.mark.parametrize("kind", INPUTS)
def test_any_input_becomes_ome_zarr(kind):
    expected, depth = write_input(kind)
    assert run_restore(f"{kind} -o b.ome.zarr --sigma 0") == 0
    models = pytest.importorskip("ome_zarr_models")
    assert models.open_ome_zarr(zarr.open_group("b.ome.zarr", mode="r")).ome_zarr_version == "0.5"
    (node,) = read_ome_nodes("b.ome.zarr")
    names = "".join(axis["name"] for axis in node.metadata["axes"])
    np.testing.assert_array_equal(expand_to_tczyx(node.data[0], names), expected)
    if depth:
        assert node.metadata["coordinateTransformations"][0][0]["scale"][2] == pytest.approx(depth)
        assert node.metadata["axes"][2]["unit"] == "micrometer"


@pytest.mark.parametrize("kind", INPUTS)
def test_any_input_becomes_ome_tiff(kind):
    expected, depth = write_input(kind)
    assert run_restore(f"{kind} -o b.ome.tif --sigma 0") == 0
    with tifffile.TiffFile("b.ome.tif") as file:
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
        assert file.series[0].kind == "ome" and tuple(pixels[f"Size{axis}"] for axis in "TCZYX") == expected.shape
        assert pixels.get("PhysicalSizeZ") == (depth and pytest.approx(depth))
        np.testing.assert_array_equal(expand_to_tczyx(file.asarray(), file.series[0].axes), expected)


def test_several_images_become_a_collection():
    images = [generate_integers((8, 9)), generate_integers((10, 7), 4000)]
    with tifffile.TiffWriter("a.tif") as file:
        for image in images:
            file.write(image)
    assert (
        run_restore("a.tif -o out --format ome.zarr --sigma 0")
        == run_restore("out/a.ome.zarr -o b.ome.tif --sigma 0")
        == 0
    )
    assert zarr.open("out/a.ome.zarr").attrs["ome"]["bioformats2raw.layout"] == 3
    for index, image in enumerate(images):
        np.testing.assert_array_equal(next(read_ome_nodes(f"out/a.ome.zarr/{index}")).data[0], image)
        np.testing.assert_array_equal(tifffile.imread("b.ome.tif", series=index), image)
