"""A conversion writes the voxel size that restoration used, or none."""

import json
from pathlib import Path

import mrcfile
import nibabel
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from PIL import Image
from support.command_line import make_noisy_image, run_restore

from hsa.files.image_file import convert_unit_to_micrometres

VOLUME = make_noisy_image((5, 8, 9), "f4")


def convert_to_every_format(source, flags=""):
    """Return the voxel size (z, y, x) and the unit in each output, as the format's library reads them."""
    for suffix in ("nii", "ome.zarr", "fits", "mrc"):
        assert run_restore(f"{source} -o b.{suffix} --sigma 0 {flags}") == 0
    nifti, header = nibabel.load("b.nii").header, fits.getheader("b.fits")
    multiscale = json.loads(Path("b.ome.zarr/zarr.json").read_text())["attributes"]["ome"]["multiscales"][0]
    (zarr_unit,) = {axis.get("unit") for axis in multiscale["axes"]}
    (fits_unit,) = {header.get(f"CUNIT{number}") for number in (3, 2, 1)}
    with mrcfile.open("b.mrc") as file:
        mrc_sizes = file.voxel_size.item()[::-1]
    return {
        "nifti": (nifti.get_zooms()[::-1], nifti.get_xyzt_units()[0]),
        "zarr": (multiscale["datasets"][0]["coordinateTransformations"][0]["scale"], zarr_unit),
        "fits": ([header.get(f"CDELT{number}", 1) for number in (3, 2, 1)], fits_unit),
        "mrc": mrc_sizes,
    }


def build_unitless_sizes(ratio):
    ratio = pytest.approx(ratio)
    return {"nifti": (ratio, "unknown"), "zarr": (ratio, None), "fits": (ratio, None), "mrc": (0, 0, 0)}


@pytest.mark.parametrize(("dpi", "expected_ratio"), [((72, 72), (1, 1, 1)), ((72, 36), (1, 2, 1))])
@pytest.mark.parametrize(
    "options",
    [
        {"metadata": None},
        {"imagej": True, "metadata": {"axes": "ZYX"}},
        {"imagej": True, "metadata": {"axes": "ZYX", "unit": "inch"}},
    ],
)
def test_print_resolution_is_only_an_aspect_ratio(dpi, expected_ratio, options):
    tifffile.imwrite("a.tif", VOLUME, resolution=dpi, **options)
    assert convert_to_every_format("a.tif", "--axes 0,1,2") == build_unitless_sizes(expected_ratio)


def test_png_resolution_is_not_a_voxel_size():
    Image.fromarray(make_noisy_image((8, 9))).save("a.png", dpi=(96, 96))
    assert run_restore("a.png -o b.nii --sigma 0") == 0
    assert nibabel.load("b.nii").header.get_zooms() == (1, 1)


def test_angles_are_only_an_aspect_ratio(capsys):
    cards = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CDELT1": -1e-4, "CDELT2": 2e-4}
    fits.PrimaryHDU(VOLUME, fits.Header(cards)).writeto("a.fits")
    assert run_restore("a.fits -o a.zarr --sigma 0 --axes 0,1,2") == 0  # bare Zarr records the unit as text
    assert convert_to_every_format("a.zarr", "--axes 0,1,2") == build_unitless_sizes((1, 2, 1))
    assert capsys.readouterr().err.count("spacing unit (deg)") == 3


def test_unspecified_depth_gets_the_size_that_restoration_used():
    tifffile.imwrite("a.ome.tif", VOLUME, metadata={"axes": "ZYX", "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5})
    sizes = np.array([0.25, 0.5, 0.25])
    assert convert_to_every_format("a.ome.tif") == {
        "nifti": (pytest.approx(sizes / 1000), "mm"),
        "zarr": (pytest.approx(sizes), "micrometer"),
        "fits": (pytest.approx(sizes), "um"),
        "mrc": pytest.approx(sizes * 1e4),
    }


def test_megametres_are_not_millimetres():
    fits.PrimaryHDU(VOLUME[0], fits.Header({"CUNIT1": "Mm", "CUNIT2": "Mm", "CDELT1": 2, "CDELT2": 2})).writeto(
        "a.fits"
    )
    assert run_restore("a.fits -o b.nii --sigma 0") == 0
    assert nibabel.load("b.nii").header.get_zooms() == (2e9, 2e9)


@pytest.mark.parametrize(
    ("names", "expected_length"),
    [
        (["um", "µm", "\N{GREEK SMALL LETTER MU}m", r"\u00B5m", "Âµm", "micron", "microns", "Micrometres", "UM"], 1),
        (["Å", "\N{ANGSTROM SIGN}", "angstrom", "Angstroms"], 1e-4),
        (["mm", "MM", "millimeter"], 1e3),
        (["Mm", "megameter"], 1e12),
        (["in", "inch", "inches"], 25400),
        ([None, "", "pixel", "deg", "ms", "1/nm", "a.u.", "AU/s", "reference frame"], None),
    ],
)
def test_length_units_are_parsed(names, expected_length):
    assert [convert_unit_to_micrometres(name) for name in names] == [expected_length] * len(names)


def test_resolution_beyond_the_jpeg_range_is_omitted(capsys):
    tifffile.imwrite("a.tif", make_noisy_image((8, 9)), resolution=(1e5, 1e5), resolutionunit="centimeter")
    assert run_restore("a.tif -o b.jpg --sigma 0") == 0 and "resolution" in capsys.readouterr().err
    with Image.open("b.jpg") as image:
        assert image.info["jfif_unit"] == 0


def test_the_spacing_flag_is_written_without_a_unit():
    tifffile.imwrite("a.tif", VOLUME, metadata={"axes": "ZYX"})
    assert convert_to_every_format("a.tif", "--spacing 2,0.5,0.5") == build_unitless_sizes((2, 0.5, 0.5))


def test_the_spacing_flag_of_a_bare_array_follows_its_axes():
    np.save("a.npy", VOLUME)
    assert run_restore("a.npy -o b.nii --sigma 0 --spacing 4,2,1") == 0
    output = nibabel.load("b.nii")
    assert (output.shape, output.header.get_zooms()) == (VOLUME.shape, (4, 2, 1))


def test_the_spacing_flag_keeps_the_pixel_size_of_a_calibrated_file():
    tifffile.imwrite("a.tif", VOLUME, imagej=True, resolution=(10, 10), metadata={"axes": "ZYX", "unit": "um"})
    sizes = convert_to_every_format("a.tif", "--spacing 4,1,1")
    assert sizes["zarr"] == (pytest.approx((0.4, 0.1, 0.1)), "micrometer")
