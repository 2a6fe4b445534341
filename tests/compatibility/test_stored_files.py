"""The image files and Zarr stores that each release wrote open with all their pixels and their axes."""

import zipfile

import numpy as np
import pytest
from stored_values import STORED_DIRECTORY, VERSIONS
from support.command_line import run_restore

from hsa import files

SELECTED_ARRAYS = {"group.zarr": ["one", "other"]}  # It has no metadata that identifies its images.
SPACING = {"Z": 2, "Y": 0.25, "X": 0.25}
EXPECTED_FIELDS = {
    "rgb.zarr": {"axes": "YXS", "model": "RGB", "alpha": ()},
    "rgba.zarr": {"model": "RGB", "alpha": (3,)},
    "grey_alpha.zarr": {"model": "grey", "alpha": (1,)},
    "imagej.zarr": {"axes": "TZCYX", "spacing": SPACING, "unit": "um"},
    "imagej_by_zarr.tif": {"axes": "TZCYX", "spacing": SPACING},
    "pages.zarr": {"axes": "QYX"},
    "shaped.zarr": {"axes": "QQYX"},
    "volume.zarr": {"axes": ""},
    "map.zarr": {"nodata": 100},
    # Since 0.2.
    "imagej.ome.tif": {"axes": "TZCYX", "spacing": SPACING},
    "imagej.ome.zarr": {"axes": "TCZYX", "spacing": SPACING},
    "stack.nii": {"axes": "XYZ", "spacing": pytest.approx({"Z": 2e-3, "Y": 25e-5, "X": 25e-5}), "unit": "mm"},
    "stack.fits": {"axes": "ZYX", "spacing": SPACING},
    "stack.mrc": {"axes": "ZYX", "spacing": {axis: 1e4 * size for axis, size in SPACING.items()}},  # in angstroms
    "map.fits": {"nodata": 100},
}


def list_files(version):
    with zipfile.ZipFile(STORED_DIRECTORY / version / "written.zip") as archive:
        return sorted(name.removesuffix(".npz") for name in archive.namelist() if name.endswith(".npz"))


STORED_FILES = [(version, name) for version in VERSIONS for name in list_files(version)]


@pytest.fixture(scope="module")
def extracted_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("extracted")
    for version in VERSIONS:
        with zipfile.ZipFile(STORED_DIRECTORY / version / "written.zip") as archive:
            archive.extractall(directory / version)
    return directory


@pytest.mark.parametrize(("version", "name"), STORED_FILES)
def test_every_image_is_read_and_can_be_written_again(version, name, extracted_directory, tmp_path, capsys):
    input_directory, arrays = extracted_directory / version, SELECTED_ARRAYS.get(name, [])
    array_flags = "".join(f" --array {array}" for array in arrays)
    assert run_restore(f"{input_directory / name} -o {tmp_path} --sigma 0{array_flags}") == 0
    assert not capsys.readouterr().err
    with np.load(input_directory / f"{name}.npz") as expected:
        for directory in [input_directory] if name.endswith(".jpg") else [input_directory, tmp_path]:
            images = files.read(directory / name, arrays=arrays).images
            for image, data in zip(images, expected.values(), strict=True):
                np.testing.assert_array_equal(np.asarray(image.data), data, strict=True)


@pytest.mark.parametrize(("version", "name"), [pair for pair in STORED_FILES if pair[1] in EXPECTED_FIELDS])
def test_axes_spacing_alpha_and_nodata_are_preserved(version, name, extracted_directory):
    (image,) = files.read(extracted_directory / version / name).images
    assert {field: getattr(image, field) for field in EXPECTED_FIELDS[name]} == EXPECTED_FIELDS[name]
