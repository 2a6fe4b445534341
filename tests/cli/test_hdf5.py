"""HDF5 files: which datasets are restored, and that everything else is kept."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
import xarray
from support.command_line import QUICK, capture_error, make_noisy_image, read_all_files, run_restore

import hsa

h5py = pytest.importorskip("h5py")

SHAPE = (24, 32)
DATA, VOLUME = make_noisy_image(SHAPE, "u2"), make_noisy_image((5, 12, 16), "f4")


def compute_expected(data=DATA, dtype=None, **options):
    result, dtype = hsa.restore(data, 10, **QUICK, **options), np.dtype(dtype or data.dtype)
    return (result if dtype.kind == "f" else result.round()).astype(dtype)


def read_dataset(path, name):
    with h5py.File(path) as file:
        return file[name][...]


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("dtype", ["uint16", "float32"])
@pytest.mark.parametrize("output", ["b.hdf5", "a.h5"])
def test_everything_but_the_image_is_kept(libver, dtype, output, capsys):
    with h5py.File("a.h5", "w", libver=libver, userblock_size=512) as file:
        image = file.create_dataset("entry/raw", data=DATA, chunks=(8, 8), maxshape=(None, 32), compression=7)
        image.attrs.update(title="µ", code=np.bytes_("abc"), gain=np.float32(2), empty=h5py.Empty("f4"), own=image.ref)
        file["entry/labels"], file["affine"], file["note"] = DATA, np.eye(4), "text"
        file["hard"], file["soft"], file["dangling"] = image, h5py.SoftLink("/entry/raw"), h5py.SoftLink("/absent")
        file["entry/root"], file["unset"] = file, h5py.Empty("f4")
        file["µm".encode("latin-1")] = 1
        file["x"] = np.arange(32.0)
        file["x"].make_scale("x")
        image.dims[1].attach_scale(file["x"])
        image.dims[0].label = "y"
        file.attrs["region"] = image.regionref[2:5, 3]
        file["references"] = np.array([image.ref, file["x"].ref], h5py.ref_dtype)
    with Path("a.h5").open("r+b") as stream:
        stream.write(b"user block")
    assert run_restore(f"a.h5 -o {output} --sigma 10 --dtype {dtype} --force") == 0 and not capsys.readouterr().err
    assert Path(output).read_bytes().startswith(b"user block")
    with h5py.File(output) as file:
        image = file["entry/raw"]
        np.testing.assert_array_equal(image[...], compute_expected(dtype=dtype), strict=True)
        assert (image.chunks, image.maxshape, image.compression_opts) == ((8, 8), (None, 32), 7)
        assert (image.attrs["title"], image.attrs["code"], image.attrs["gain"].dtype) == ("µ", b"abc", "f4")
        assert image.attrs["empty"] == h5py.Empty("f4")
        assert image == file["hard"] == file["soft"] == file[image.attrs["own"]] == file[file["references"][0]]
        assert file.get("soft", getlink=True).path == "/entry/raw" and "dangling" in list(file)
        assert image.dims[0].label == "y" and h5py.h5ds.is_attached(image.id, file["x"].id, 1)
        np.testing.assert_array_equal(file[file.attrs["region"]][file.attrs["region"]].ravel(), image[2:5, 3])
        np.testing.assert_array_equal(file["entry/labels"], DATA)
        assert file["note"][()] == b"text"


def test_several_candidates_are_listed_and_selected_by_any_of_their_names(capsys):
    with h5py.File("a.h5", "w") as file:
        file["exchange/data"], file["exchange/data_white"] = DATA, DATA
        file["alias"] = h5py.SoftLink("/exchange/data")
        file.create_dataset("classes", data=DATA, dtype=h5py.enum_dtype({"water": 0}, "u2"))
    assert capture_error("a.h5 -o b.h5", capsys).endswith("any of exchange/data (24x32), exchange/data_white (24x32)")
    assert "none of its arrays" in capture_error("a.h5 -o b.h5 --array absent", capsys)
    assert run_restore("a.h5 -o b.h5 --sigma 10 --array /alias") == 0
    np.testing.assert_array_equal(read_dataset("b.h5", "exchange/data"), compute_expected())
    np.testing.assert_array_equal(read_dataset("b.h5", "exchange/data_white"), DATA)
    assert run_restore("a.h5 -o b.npy --sigma 10 --array exchange/data") == 0
    assert "the other arrays (classes, exchange/data_white)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"compression": "lzf", "shuffle": True, "fletcher32": True}, True),
        ({"compression": "gzip", "compression_opts": 9}, True),
        ({}, True),
        ({"scaleoffset": 0}, False),
    ],
)
def test_only_lossless_filters_are_reused(options, kept):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("raw", data=VOLUME, **options)
    assert run_restore("a.h5 -o b.h5 --sigma 10 --uncertainty") == 0
    expected = hsa.posterior(read_dataset("a.h5", "raw"), 10, samples=0, **QUICK)
    for path, values in [("b.h5", expected.mean), ("b_std.h5", expected.std)]:
        with h5py.File(path) as file:
            np.testing.assert_array_equal(file["raw"], values)
            assert all((getattr(file["raw"], name) == value) == kept for name, value in options.items())


@pytest.mark.parametrize("flags", ["", "--dtype float32", "--dtype int32"])
def test_a_netcdf_file_is_read_by_its_conventions(flags):
    data = VOLUME.round().astype("i2")
    data[1, 2:4], data[3, 5] = -9999, 3000
    attributes = {"scale_factor": 0.5, "add_offset": 3.0, "_FillValue": np.int16(-9999), "valid_max": np.int16(1000)}
    variables = {"heat": (("k", "lat", "lon"), data, attributes), "cover": (("lat", "lon"), data[0])}
    coordinates = {"k": ("k", np.arange(5), {"units": "days since 2000-01-01"}), "lon": np.arange(16.0)}
    xarray.Dataset(variables, coordinates).to_netcdf("a.h5", engine="h5netcdf")
    assert run_restore(f"a.h5 -o b.h5 --sigma 10 {flags}") == 0
    source, result = (xarray.load_dataset(path, engine="h5netcdf") for path in ("a.h5", "b.h5"))
    xarray.testing.assert_identical(result.drop_vars("heat"), source.drop_vars("heat"))
    is_missing = (data < 0) | (data > 1000)
    expected = hsa.restore(source.heat.values.astype("f4"), 10, mask=is_missing, series_axis=0, **QUICK)
    assert result.heat.dims == source.heat.dims and np.abs(result.heat.values - expected)[~is_missing].max() <= 0.2501
    np.testing.assert_array_equal(result.heat.isnull(), is_missing if "float" in flags else data < 0)
    assert result.heat.valid_max == (503 if "float" in flags else 1000)


def test_element_size_is_the_spacing():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("raw", data=VOLUME).attrs["element_size_um"] = [2, 0.5, 0.5]
    assert run_restore("a.h5 -o b.h5 --sigma 10") == 0
    np.testing.assert_array_equal(read_dataset("b.h5", "raw"), compute_expected(VOLUME, spacing=(4, 1, 1)))


def test_axes_spacing_and_nodata_survive_a_round_trip(capsys):
    data, metadata = make_noisy_image((5, 2, 8, 9), "u2"), {"axes": "ZCYX", "spacing": 2, "unit": "micron"}
    tifffile.imwrite("a.tif", data, imagej=True, resolution=(4, 4), metadata=metadata)
    assert run_restore("a.tif -o b.h5 --sigma 0 --nodata 7") == run_restore("b.h5 -o c.tif --sigma 0") == 0
    assert "HDF5 attributes" not in capsys.readouterr().err
    np.testing.assert_array_equal(read_dataset("b.h5", "data"), data, strict=True)
    with tifffile.TiffFile("c.tif") as file:
        assert (file.series[0].axes, file.pages[0].nodata) == ("ZCYX", 7)
        assert 'PhysicalSizeZ="2.0"' in file.ome_metadata and 'PhysicalSizeX="0.25"' in file.ome_metadata


def create_file_with_external_data(kind, name="entry/raw", mode="w"):
    """Store DATA in the file part.h5, and refer to it from a.h5."""
    with h5py.File("part.h5", "w") as part:
        part["group/raw"], part["group/times"] = DATA, np.arange(3)
        part["group"].attrs["title"] = part["group/raw"].attrs["title"] = "kept"
    with h5py.File("a.h5", mode) as file:
        if kind == "dataset link":
            file[name] = h5py.ExternalLink("part.h5", "/group/raw")
        elif kind == "group link":
            file[name.removesuffix("/raw")] = h5py.ExternalLink("part.h5", "/group")
        elif kind == "virtual":
            layout = h5py.VirtualLayout(SHAPE, "u2")
            source = h5py.VirtualSource("part.h5", "group/raw", SHAPE)
            layout[:10], layout[10:] = source[:10], source[10:]
            file.create_virtual_dataset(name, layout).attrs["title"] = "kept"
        elif kind == "whole virtual":
            layout = h5py.VirtualLayout(SHAPE, "u2")
            layout[...] = h5py.VirtualSource("part.h5", "group/raw", SHAPE)
            file.create_virtual_dataset(name, layout).attrs["title"] = "kept"
        else:
            DATA.tofile("part.h5")
            file.create_dataset(name, SHAPE, "u2", external="part.h5").attrs["title"] = "kept"


EXTERNAL_KINDS = ["dataset link", "group link", "virtual", "whole virtual", "storage"]


@pytest.mark.parametrize("kind", EXTERNAL_KINDS)
@pytest.mark.parametrize("output", ["out/a.h5", "a.h5"])
def test_an_image_in_another_file_is_restored_into_the_output(kind, output, capsys, monkeypatch):
    create_file_with_external_data(kind)
    Path("out").mkdir()
    assert "it is an input (a part of a.h5)" in capture_error("a.h5 -o part.h5 --force", capsys)
    part_bytes = Path("part.h5").read_bytes()
    assert run_restore(f"a.h5 -o {output} --sigma 10 --force") == 0 and Path("part.h5").read_bytes() == part_bytes
    monkeypatch.chdir("out")  # HDF5 also searches the working directory.
    with h5py.File(Path("..", output).resolve()) as file:
        np.testing.assert_array_equal(file["entry/raw"], compute_expected())
        assert file["entry/raw"].attrs["title"] == "kept"
        assert kind != "group link" or (file["entry"].attrs["title"], list(file["entry/times"])) == ("kept", [0, 1, 2])


@pytest.mark.parametrize("kind", EXTERNAL_KINDS[:-1])
def test_other_external_data_stays_linked_from_another_directory(kind, monkeypatch):
    with h5py.File("a.h5", "w") as file:
        file["image"] = DATA
    create_file_with_external_data(kind, "labels/raw", "r+")
    assert run_restore("a.h5 -o out/ --sigma 10") == 0
    with h5py.File("part.h5", "r+") as part:
        part["group/raw"][...] = DATA + 1
    monkeypatch.chdir("out")
    np.testing.assert_array_equal(read_dataset("a.h5", "labels/raw"), DATA + 1)
    np.testing.assert_array_equal(read_dataset("a.h5", "image"), compute_expected())


def test_the_sources_of_a_side_input_and_of_another_input_are_protected(capsys):
    create_file_with_external_data("virtual")
    np.save("b.npy", DATA)
    assert "a part of --init a.h5" in capture_error("b.npy --init a.h5 -o part.h5 --force", capsys)
    part_bytes = read_all_files()[Path("part.h5")]
    assert run_restore("part.h5 a.h5 -o . --sigma 10 --force") == 1 and Path("part.h5").read_bytes() == part_bytes


@pytest.mark.parametrize(("kind", "cause"), [("virtual", "is missing"), ("storage", "missing or truncated")])
def test_absent_external_data_is_not_read_as_zeros(kind, cause, capsys):
    create_file_with_external_data(kind)
    h5py.File("part.h5", "w").close()
    assert cause in capture_error("a.h5 -o b.h5", capsys)
    Path("part.h5").unlink()
    assert cause in capture_error("a.h5 -o b.h5", capsys)


def test_invalid_files_are_refused_with_the_cause(capsys):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("huge", (10**6, 10**6), "u1", chunks=True)
        file.create_dataset("plugin", SHAPE, "u1", compression=32123, allow_unknown_filter=True)
        file["raw"], file["text"] = DATA, np.full(SHAPE, b"a")
    assert "too large" in capture_error("a.h5 -o b.h5 --array huge", capsys)
    assert "needs the HDF5 filter 32123" in capture_error("a.h5 -o b.h5 --array plugin", capsys)
    assert "not real numbers" in capture_error("a.h5 -o b.h5 --array text", capsys)
    original = Path("a.h5").read_bytes()
    Path("a.h5").write_bytes(original + b"trailer")
    assert "would destroy 7 bytes" in capture_error("a.h5 -o a.h5 --array raw --force", capsys)
    Path("a.h5").write_bytes(original[:-100])
    assert "truncated" in capture_error("a.h5 -o b.h5 --array raw", capsys)


def test_the_extremes_of_the_noisy_values_are_not_stated_for_the_result():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("raw", data=DATA).attrs.update(actual_range=[DATA.min(), DATA.max()], units="K")
    assert run_restore("a.h5 -o b.h5 --sigma 10") == 0
    with h5py.File("b.h5") as file:
        assert dict(file["raw"].attrs) == {"units": "K"}
