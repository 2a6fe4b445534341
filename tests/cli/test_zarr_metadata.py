"""A rewritten Zarr store has lossless codecs and current metadata, and its values keep their meaning."""

import json
from pathlib import Path

import imagecodecs.numcodecs
import numcodecs
import numpy as np
import pytest
import tifffile
import xarray
import yaozarrs
import zarr
from support.command_line import QUICK, capture_error, make_noisy_image, make_step_image, run_restore
from zarr.codecs import numcodecs as numcodecs_v3

import hsa
from hsa import files

pytestmark = [
    pytest.mark.filterwarnings("ignore:Consolidated metadata"),
    pytest.mark.filterwarnings("ignore:Numcodecs codecs"),
]
SHAPE = (24, 32)
VOLUME = make_noisy_image((5, 12, 16), "f4")


def test_the_uncertainty_may_go_to_a_new_store():
    zarr.create_array("a.zarr", data=VOLUME)
    assert run_restore("a.zarr -o b.zarr --sigma 10 --uncertainty s.zarr") == 0
    np.testing.assert_array_equal(zarr.open("s.zarr")[...], hsa.posterior(VOLUME, 10, samples=0, **QUICK).std)


@pytest.mark.parametrize("source", ["a.zarr", "a.zarr/0"])
@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_the_fill_value_of_ome_zarr_is_not_nodata(source, dtype):
    counts = np.random.default_rng(0).poisson(1, SHAPE).astype("u2")
    multiscale = {"version": "0.3", "axes": ["y", "x"], "datasets": [{"path": "0"}]}
    root = zarr.open_group("a.zarr", zarr_format=2, attributes={"multiscales": [multiscale]})
    root.create_array("0", data=counts, fill_value=0, attributes={"_ARRAY_DIMENSIONS": ["y", "x"]})
    assert run_restore(f"{source} -o b.zarr --sigma 1 --dtype {dtype}") == 0
    result, expected = zarr.open("b.zarr/0" if source == "a.zarr" else "b.zarr"), hsa.restore(counts, 1, **QUICK)
    np.testing.assert_array_equal(result[...], expected if dtype == "float32" else expected.round())
    assert result.fill_value == 0 and dict(result.attrs) == dict(root["0"].attrs)


LOSSY_CODECS = {
    "FixedScaleOffset": (2, "f4", {"filters": [numcodecs.FixedScaleOffset(0, 1, "f4", "u1")]}),
    "Quantize": (2, "f4", {"filters": [numcodecs.Quantize(0, "f4")]}),
    "BitRound": (2, "f4", {"filters": [numcodecs.BitRound(4), numcodecs.Shuffle(4)]}),
    "AsType": (2, "f4", {"filters": [numcodecs.AsType("f2", "f4")]}),
    "float Delta": (2, "f4", {"filters": [numcodecs.Delta("f4")]}),
    "JPEG": (2, "u1", {"compressors": imagecodecs.numcodecs.Jpeg(level=70)}),
    "BitRound 3": (3, "f4", {"filters": [numcodecs_v3.BitRound(keepbits=4)], "chunks": (8, 8), "shards": SHAPE}),
    "Quantize 3": (3, "f4", {"filters": [numcodecs_v3.Quantize(digits=0, dtype="f4")]}),
}


@pytest.mark.parametrize("name", LOSSY_CODECS)
def test_a_lossy_codec_is_not_reused(name):
    numcodecs.register_codec(imagecodecs.numcodecs.Jpeg)
    version, dtype, options = LOSSY_CODECS[name]
    data = zarr.create_array("a.zarr", data=make_noisy_image(SHAPE, dtype), zarr_format=version, **options)[...]
    assert run_restore("a.zarr -o b.zarr --sigma 10 --uncertainty") == 0
    expected = hsa.posterior(data, 10, samples=0, **QUICK)
    np.testing.assert_array_equal(zarr.open("b.zarr")[...], expected.mean if dtype == "f4" else expected.mean.round())
    np.testing.assert_array_equal(zarr.open("b_std.zarr")[...], expected.std)


@pytest.mark.parametrize(
    "options",
    [
        {"zarr_format": 2, "filters": [numcodecs.Delta("u2"), numcodecs.Shuffle(2)], "compressors": numcodecs.BZ2()},
        {"filters": [zarr.codecs.TransposeCodec(order=(1, 0))], "compressors": [zarr.codecs.BloscCodec()]},
    ],
)
def test_lossless_codecs_are_reused(options):
    source = zarr.create_array("a.zarr", data=make_noisy_image(SHAPE, "u2"), **options)
    assert run_restore("a.zarr -o b.zarr --sigma 10") == 0
    assert zarr.open("b.zarr").metadata.to_dict() == source.metadata.to_dict()


def create_v06_image(axis_types, scale, unit="micrometer", **fields):
    axes = [
        {"name": name, "type": kind} | ({"unit": unit} if unit and kind == "space" else {})
        for name, kind in zip("kji", axis_types, strict=True)
    ]
    steps = [{"type": "scale", "scale": scale}, {"type": "translation", "translation": [0, 1, 2]}]
    sequence = {"type": "sequence", "transformations": steps, "input": {"path": "s0"}, "output": {"name": "intrinsic"}}
    world_axes = [{"name": name, "type": "space", "unit": "millimeter"} for name in "zyx"]
    systems = [{"name": "world", "axes": world_axes}, {"name": "intrinsic", "axes": axes}]
    multiscale = {"coordinateSystems": systems, "datasets": [{"path": "s0", "coordinateTransformations": [sequence]}]}
    attributes = {"version": "0.6", "multiscales": [multiscale | fields]}
    yaozarrs.v06.Image.model_validate(attributes)
    root = zarr.open_group("a.zarr", attributes={"ome": attributes})
    root.create_array("s0", data=VOLUME)
    return root


TO_WORLD = {
    "coordinateTransformations": [
        {"type": "scale", "scale": [3, 1, 1], "input": {"name": "intrinsic"}, "output": {"name": "world"}}
    ]
}


@pytest.mark.parametrize(
    ("first_axis", "fields", "options"),
    [
        ("space", {}, {"spacing": (2, 1, 1)}),
        ("time", {}, {"series_axis": 0}),
        ("channel", {}, {"axes": (1, 2)}),
        ("space", TO_WORLD, {"spacing": (2, 1, 1)}),
        ("space", TO_WORLD | {"unit": None}, {"spacing": (6, 1, 1)}),
    ],
)
def test_ome_zarr_0_6_is_restored_along_its_axes(first_axis, fields, options):
    root = create_v06_image([first_axis, "space", "space"], [1, 0.5, 0.5], **fields)
    assert run_restore("a.zarr -o b.ome.zarr --sigma 10") == 0
    np.testing.assert_array_equal(zarr.open("b.ome.zarr/s0")[...], hsa.restore(VOLUME, 10, **QUICK, **options))
    assert zarr.open("b.ome.zarr").attrs.asdict() == root.attrs.asdict()


def test_a_displacement_field_is_not_an_image(capsys):
    create_v06_image(["displacement", "space", "space"], [1, 1, 1])
    assert "holds no image" in capture_error("a.zarr -o b.zarr", capsys)


def test_invalid_ome_metadata_is_refused_with_its_field(capsys):
    create_v06_image(["time", "space", "space"], [1, 0.5, 0.5])
    metadata = Path("a.zarr/zarr.json")
    metadata.write_text(metadata.read_text().replace("0.5", '"wide"'))
    assert "scale.1: Input should be a valid number" in capture_error("a.zarr -o b.zarr", capsys)
    assert run_restore("a.zarr/s0 -o b.zarr --sigma 10 --axes 1,2") == 0


@pytest.mark.parametrize(
    ("spacing", "unit", "expected_scale", "expected_units"),
    [
        ({}, None, [1, 1, 1], [None] * 3),
        ({"Y": 0.02, "X": 0.01}, None, [0.01, 0.02, 0.01], [None] * 3),
        ({"Y": 2, "X": 2}, "mm", [2000] * 3, ["micrometer"] * 3),
        ({"Z": 5}, "um", [1, 1, 1], [None] * 3),
        ({"Z": 3, "Y": 1, "X": 1}, "deg", [3, 1, 1], [None] * 3),
    ],
)
def test_ome_zarr_states_only_the_spacing_that_is_restored_with(spacing, unit, expected_scale, expected_units):
    image_file = files.ImageFile((files.Image(VOLUME, "ZYX", spacing=spacing, unit=unit),))
    files.write(Path("b.ome.zarr"), files.convert_to_format(image_file, files.get_output_format(Path("b.ome.zarr"))))
    (multiscale,) = yaozarrs.open_group("b.ome.zarr").ome_metadata().multiscales
    assert multiscale.datasets[0].scale_transform.scale == expected_scale
    assert [axis.unit for axis in multiscale.axes] == expected_units


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("consolidated_groups", [["outer/inner"], ["outer/inner", "outer", ""], [""]])
def test_consolidated_metadata_is_updated_at_every_level(version, consolidated_groups):
    zarr.create_array("a.zarr", name="outer/inner/image", data=make_noisy_image(SHAPE), zarr_format=version)
    for group in consolidated_groups:
        zarr.consolidate_metadata(Path("a.zarr", group))
    assert run_restore("a.zarr -o b.zarr --sigma 10 --dtype float32") == 0
    for group in consolidated_groups:
        result = zarr.open_consolidated(Path("b.zarr", group))["outer/inner/image".removeprefix(group).lstrip("/")]
        np.testing.assert_array_equal(result[...], hsa.restore(make_noisy_image(SHAPE), 10, **QUICK), strict=True)


def test_ome_xml_states_the_new_pixel_type(capsys):
    root = zarr.open_group("a.zarr", zarr_format=2, attributes={"bioformats2raw.layout": 3})
    root.create_group("OME", attributes={"series": ["1", "0"]})
    xml = tifffile.OmeXml()
    for name in "10":
        multiscale = {"axes": ["y", "x"], "datasets": [{"path": "0"}]}
        root.create_group(name, attributes={"multiscales": [multiscale]}).create_array(
            "0", data=make_noisy_image(SHAPE, "u2")
        )
        xml.addimage("u2", SHAPE, (1, 1, 1, *SHAPE, 1), axes="YX", Name=f"µ & {name}", SignificantBits=12)
    xml_path = Path("OME/METADATA.ome.xml")
    ("a.zarr" / xml_path).write_text(xml.tostring(declaration=True), "utf-8")
    assert run_restore("a.zarr -o b.zarr --sigma 10 --dtype float64 --array 0 --uncertainty") == 0
    for output, pixel_type, bit_count in [("b.zarr", "double", 64), ("b_std.zarr", "float", 32)]:
        expected = tifffile.xml2dict(xml.tostring())
        expected["OME"]["Image"][1]["Pixels"] |= {"Type": pixel_type, "SignificantBits": bit_count}
        assert tifffile.xml2dict((output / xml_path).read_text("utf-8")) == expected
    ("a.zarr" / xml_path).write_text("<OME>")
    assert run_restore("a.zarr -o c.zarr --sigma 10 --dtype float32") == 0
    assert "still states the old pixel type" in capsys.readouterr().err


def test_metadata_that_is_not_rewritten_prevents_an_in_place_run(capsys):
    zarr.create_array("a.zarr", data=make_noisy_image(SHAPE))
    metadata = Path("a.zarr/zarr.json")
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"extension": {"must_understand": False}}))
    Path("a.zarr/.zattrs").write_text("{}")
    assert "destroy .zattrs of the array ., the field extension" in capture_error("a.zarr -o a.zarr --force", capsys)


def create_flagged_store(version=3, dtype="u1", **attributes):
    """Return data that saturates at the maximum of 125, with two flag values above it."""
    data = make_step_image(SHAPE, low=60, high=125)[1].round().clip(0, 125).astype(dtype)
    data[3:6, 4:9], data[10, 20:] = 251, 130
    dataset = xarray.Dataset({"v": (("y", "x"), data, attributes)})
    dataset.to_zarr("a.zarr", zarr_format=version)
    return data


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("attributes", [{"valid_range": [0, 125]}, {"valid_max": 125}])
@pytest.mark.parametrize(("dtype", "flags"), [("u1", ""), ("f4", ""), ("u1", "--dtype float32"), ("u1", "--nodata 1")])
def test_values_outside_the_valid_range_are_missing_and_kept(version, attributes, dtype, flags):
    data = create_flagged_store(version, dtype, **attributes)
    assert run_restore(f"a.zarr -o b.zarr --sigma 10 --uncertainty {flags}") == 0
    result, is_flag = zarr.open("b.zarr/v"), data > 125
    expected = np.where(is_flag, data, hsa.restore(data, 10, mask=is_flag, **QUICK).clip(0, 125))
    np.testing.assert_array_equal(result[...], expected if result.dtype.kind == "f" else expected.round())
    assert {name: result.attrs[name] for name in attributes} == attributes
    np.testing.assert_array_equal(np.isnan(xarray.open_zarr("b_std.zarr").v), is_flag)


def test_a_restored_value_stays_inside_the_valid_range():
    data = create_flagged_store(valid_range=[0, 125])
    assert run_restore("a.zarr -o b.zarr --sigma 2 --psf gaussian:1 --fill") == 0
    assert hsa.cli.main(["noise", "a.zarr"]) == 0
    result = zarr.open("b.zarr/v")[...]
    assert result.max() == 125 and np.abs(result[data == 251].mean() - 60) < 10


@pytest.mark.parametrize("output", ["b.npy", "b.zarr --dtype float32"])
def test_packed_values_outside_the_valid_range_become_nan(output):
    data = create_flagged_store(valid_range=[0, 125], scale_factor=0.5, add_offset=10)
    assert run_restore(f"a.zarr --sigma 5 -o {output}") == 0
    result = np.load(output) if output == "b.npy" else xarray.open_zarr("b.zarr").v
    np.testing.assert_array_equal(np.isnan(result), data > 125)
    assert output == "b.npy" or result.valid_range == [10, 72.5]


def test_values_outside_the_valid_range_are_nodata_in_another_format():
    data = create_flagged_store(valid_range=[0, 125])
    assert run_restore("a.zarr -o b.tif --sigma 10") == 0
    with tifffile.TiffFile("b.tif") as file:
        np.testing.assert_array_equal(file.asarray() == file.pages[0].nodata, data > 125)
