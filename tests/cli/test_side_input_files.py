"""The files of `--sigma`, `--mask`, `--init` and `--psf` are matched to the image by their own axes."""

import nibabel
import numpy as np
import pytest
import rasterio
import tifffile
import xarray as xr
from astropy.io import fits
from PIL import ExifTags, Image, ImageOps
from support.command_line import QUICK, capture_error, make_noisy_image, run_restore

import hsa
from hsa.files.conversion import apply_orientation


def write_nifti(name, data, affine=None):
    nibabel.Nifti1Image(data, np.eye(4) if affine is None else affine).to_filename(name)


def read_nifti(name):
    return np.asarray(nibabel.load(name).dataobj)


def write_imagej(name, data, axes):
    tifffile.imwrite(name, data, imagej=True, metadata={"axes": axes})


@pytest.mark.parametrize("shape", [(12, 12), (12, 16), (8, 8, 8), (8, 10, 6)], ids=str)
@pytest.mark.parametrize("name", ["mask", "sigma", "init", "psf"])
def test_a_tiff_is_transposed_for_a_nifti_image(name, shape):
    data = make_noisy_image(shape, "f4")
    values = np.random.default_rng(1).uniform(1, 9, (3,) * len(shape) if name == "psf" else shape).astype("f4")
    values = np.uint8(values > 8) if name == "mask" else values
    write_nifti("a.nii", data)
    tifffile.imwrite("side.tif", values.T, photometric="minisblack")
    assert run_restore(f"a.nii -o b.nii --sigma 10 --{name} side.tif") == 0
    expected = hsa.restore(data, **{"sigma": 10, name: values}, **QUICK)
    np.testing.assert_array_equal(read_nifti("b.nii"), np.where(np.isnan(expected), data, expected))


@pytest.mark.parametrize(("axes", "index"), [("TYX", np.s_[:, None]), ("ZYX", np.s_[None])])
def test_a_stack_goes_with_the_axis_that_it_names(axes, index):
    data, mask = make_noisy_image((5, 5, 8, 12), "f4"), np.random.default_rng(1).random((5, 8, 12)) > 0.9
    write_imagej("a.tif", data, "TZYX")
    write_imagej("mask.tif", np.uint8(mask), axes)
    assert run_restore("a.tif -o b.tif --sigma 10 --mask mask.tif") == 0
    np.testing.assert_array_equal(tifffile.imread("b.tif") == data, np.broadcast_to(mask[index], data.shape))


def test_plain_pages_go_with_the_only_axis_of_their_length(capsys):
    mask = np.random.default_rng(1).random((5, 8, 12)) > 0.9
    tifffile.imwrite("mask.tif", np.uint8(mask))
    data = make_noisy_image((5, 6, 8, 12), "f4")
    write_imagej("a.tif", data, "TZYX")
    assert run_restore("a.tif -o b.tif --sigma 10 --mask mask.tif") == 0
    np.testing.assert_array_equal(tifffile.imread("b.tif") == data, np.broadcast_to(mask[:, None], data.shape))
    write_imagej("a.tif", data[:, :5], "TZYX")
    assert "more than one match for axis 0" in capture_error("a.tif -o c.tif --mask mask.tif", capsys)


def test_axes_that_contradict_the_image_are_refused(capsys):
    write_imagej("a.tif", make_noisy_image((5, 8, 12)), "ZYX")
    write_imagej("mask.tif", np.zeros((5, 8, 12), "u1"), "TYX")
    message = capture_error("a.tif -o b.tif --mask mask.tif", capsys)
    assert "--mask has the dimensions (T: 5, Y: 8, X: 12), which does not fit the image with (Z: 5," in message
    write_nifti("mask.nii", np.zeros((8, 12), "u1"))
    assert "matched by name" in capture_error("a.tif -o b.tif --mask mask.nii", capsys)


def write_oriented_png(name, displayed, orientation):
    """Store the pixels so that Pillow displays `displayed`."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = {6: 8, 8: 6}.get(orientation, orientation)  # the inverse
    image = Image.fromarray(displayed)
    image.info["exif"] = exif.tobytes()
    stored = np.asarray(ImageOps.exif_transpose(image))
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(stored).save(name, exif=exif)
    return stored


def read_displayed_nan(name):
    with tifffile.TiffFile(name) as file:
        return apply_orientation(np.isnan(file.asarray()), file.pages[0].tags.valueof("Orientation", 1))


@pytest.mark.parametrize(("image_orientation", "mask_orientation"), [(6, 1), (1, 8), (6, 6), (3, 5), (7, 2), (4, 8)])
def test_a_mask_is_matched_as_displayed(image_orientation, mask_orientation):
    mask = np.random.default_rng(1).random((12, 16)) > 0.9
    write_oriented_png("a.png", make_noisy_image(mask.shape), image_orientation)
    write_oriented_png("mask.png", np.uint8(mask), mask_orientation)
    assert run_restore("a.png -o b.png --sigma 10 --mask mask.png --uncertainty") == 0
    np.testing.assert_array_equal(read_displayed_nan("b_std.tif"), mask)


def test_a_mask_without_the_orientation_of_the_image_is_refused_unless_its_shape_decides(capsys):
    stored = write_oriented_png("a.png", make_noisy_image((12, 16)), 6)
    Image.fromarray(stored > 150).save("mask.png")
    assert run_restore("a.png -o b.png --sigma 10 --mask mask.png --uncertainty") == 0
    np.testing.assert_array_equal(np.isnan(tifffile.imread("b_std.tif")), stored > 150)
    write_oriented_png("a.png", stored, 3)
    assert "only the image has an EXIF orientation" in capture_error("a.png -o c.png --mask mask.png", capsys)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("suffix", ["zarr", "h5"])
def test_named_dimensions_are_matched_by_name_and_coordinates(suffix, capsys):
    def write(name, array):
        dataset = array.to_dataset(name="v")
        dataset.to_zarr(name, mode="w") if suffix == "zarr" else dataset.to_netcdf(name, engine="h5netcdf")

    image = xr.DataArray(make_noisy_image((12, 12), "f4"), {"j": 0.5 * np.arange(12), "i": np.arange(12)}, ("j", "i"))
    mask = image.copy(data=np.uint8(np.random.default_rng(1).random(image.shape) > 0.9))
    write(f"a.{suffix}", image)
    write(f"mask.{suffix}", mask[::-1].T)
    assert run_restore(f"a.{suffix} -o b.npy --sigma 10 --mask mask.{suffix}") == 0
    np.testing.assert_array_equal(np.load("b.npy") == image.values, mask)
    write(f"mask.{suffix}", mask.drop_vars("i")[::-1])
    assert run_restore(f"a.{suffix} -o b.npy -f --sigma 10 --mask mask.{suffix}") == 0
    np.testing.assert_array_equal(np.load("b.npy") == image.values, mask)
    write(f"mask.{suffix}", mask.assign_coords(i=mask.i + 1))
    assert "coordinates 1 to 12 (12 values) along i" in capture_error(
        f"a.{suffix} -o c.npy --mask mask.{suffix}", capsys
    )


AFFINE = nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.2, 0.1, -0.1) * (-2, 2, 2), (90, -120, -70))


@pytest.mark.parametrize("affine", [np.eye(4), AFFINE], ids=["identity", "oblique"])
@pytest.mark.parametrize("orientation", [[[0, -1], [1, 1], [2, 1]], [[2, 1], [0, -1], [1, -1]]], ids=["flip", "cycle"])
def test_a_nifti_mask_is_matched_by_its_affine(affine, orientation):
    data, mask = make_noisy_image((8, 8, 8), "f4"), np.random.default_rng(1).random((8, 8, 8)) > 0.9
    write_nifti("a.nii", data, affine)
    nibabel.Nifti1Image(np.uint8(mask), affine).as_reoriented(np.array(orientation)).to_filename("mask.nii")
    assert run_restore("a.nii -o b.nii --sigma 10 --mask mask.nii") == 0
    np.testing.assert_array_equal(read_nifti("b.nii") == data, mask)


def test_a_nifti_mask_on_another_grid_is_refused_unless_its_affine_is_a_placeholder(capsys):
    data, mask = make_noisy_image((8, 8, 8), "f4"), np.random.default_rng(1).random((8, 8, 8)) > 0.9
    write_nifti("a.nii", data, AFFINE[:, [2, 0, 1, 3]])
    write_nifti("mask.nii", np.uint8(mask))
    assert run_restore("a.nii -o b.nii --sigma 10 --mask mask.nii") == 0
    np.testing.assert_array_equal(read_nifti("b.nii") == data, mask)
    write_nifti("mask.nii", np.uint8(mask), AFFINE + np.eye(4, k=3))
    assert "along left-right" in capture_error("a.nii -o c.nii --mask mask.nii", capsys)


def test_a_geotiff_mask_is_matched_by_its_grid(capsys):
    def write(name, data, *transform, **tags):
        height, width = data.shape
        with rasterio.open(
            name, "w", "GTiff", width, height, 1, "EPSG:32633", rasterio.Affine(*transform), data.dtype
        ) as file:
            file.write(data, 1)
            file.update_tags(**tags)

    data, mask = make_noisy_image((12, 16), "f4"), np.uint8(np.random.default_rng(1).random((12, 16)) > 0.9)
    write("a.tif", data, 30, 0, 500_000, 0, -30, 4_100_000)
    write("mask.tif", np.pad(mask, 2)[::-1], 30, 0, 500_000 - 60, 0, 30, 4_100_000 - 14 * 30, AREA_OR_POINT="Point")
    assert run_restore("a.tif -o b.tif --sigma 10 --mask mask.tif") == 0
    np.testing.assert_array_equal(tifffile.imread("b.tif") == data, mask)
    write("mask.tif", mask, 30, 0, 500_015, 0, -30, 4_100_000)
    assert "--mask has the coordinates 500030.0 to" in capture_error("a.tif -o c.tif --mask mask.tif", capsys)


@pytest.mark.parametrize("has_types", [True, False])
def test_a_fits_mask_is_matched_by_ctype_or_else_by_position(has_types):
    def make_header(*types):
        return fits.Header({f"CTYPE{number}": name for number, name in enumerate(types, 1)})

    data, mask = make_noisy_image((8, 8, 8), "f4"), np.uint8(np.random.default_rng(1).random((8, 8, 8)) > 0.9)
    fits.writeto("a.fits", data, make_header("VELO", "GLON-CAR", "GLAT-CAR"))
    fits.writeto("mask.fits", *((mask.T, make_header("GLAT-CAR", "GLON-CAR", "VELO")) if has_types else (mask,)))
    assert run_restore("a.fits -o b.fits --sigma 10 --mask mask.fits") == 0
    np.testing.assert_array_equal(fits.getdata("b.fits") == data, mask)
