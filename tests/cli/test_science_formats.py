"""NIfTI, FITS and MRC, each read back with its own library, and the error message for DICOM."""

import gzip
import itertools
from pathlib import Path

import mrcfile
import nibabel
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from astropy.wcs import WCS
from pydicom import Dataset, uid
from support.command_line import QUICK, capture_error, compute_rms, make_noisy_image, make_step_image, run_restore
from support.files import generate_integers

import hsa

SHAPE = (20, 24)
CLEAN, NOISY = make_step_image(SHAPE)
AFFINE = np.array([[0, -1, 0, 9], [1, 0, 0, -4], [0, 0, 3, 7], [0, 0, 0, 1.0]])


@pytest.mark.parametrize("object_class", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize(("suffix", "byteorder"), [("nii", ">"), ("nii.gz", "<")])
def test_nifti_keeps_its_header_and_is_restored_as_a_series_of_volumes(object_class, suffix, byteorder, capsys):
    data = make_noisy_image((12, 14, 6, 2), "f4")
    image = object_class(data, AFFINE, object_class.header_class(endianness=byteorder))
    image.set_qform(AFFINE + np.eye(4, k=3), code="scanner")
    image.header["descrip"], image.header["pixdim"][4] = b"a scan", 2.5
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"a remark"))
    image.to_filename(f"a.{suffix}")
    assert run_restore(f"a.{suffix} -o out --sigma 10") == 0 and not capsys.readouterr().err
    old, new = nibabel.load(f"a.{suffix}"), nibabel.load(f"out/a.{suffix}")
    assert (new.header.binaryblock, new.header.extensions) == (old.header.binaryblock, old.header.extensions)
    np.testing.assert_array_equal(new.dataobj, hsa.restore(data, 10, series_axis=3, spacing=(1, 1, 3), **QUICK))


def write_scaled(name):
    """Write NOISY as integers with a scale and an offset."""
    stored = np.rint((NOISY - 100) / 0.01).astype("i2")
    if name == "a.fits":
        hdu = fits.PrimaryHDU(stored)
        hdu.header.update(BSCALE=0.01, BZERO=100)
        hdu.writeto(name)
    else:
        image = nibabel.Nifti1Image(stored, np.eye(4))
        image.header.set_slope_inter(0.01, 100)
        image.to_filename(name)


def read_physical_values(name):
    return fits.getdata(name) if ".fit" in name else nibabel.load(name).get_fdata()


@pytest.mark.parametrize("suffix", ["nii.gz", "fits"])
@pytest.mark.parametrize("flags", ["", "--dtype float32"])
def test_scaled_values_are_restored_in_physical_units(suffix, flags):
    write_scaled(f"a.{suffix}")
    assert run_restore(f"a.{suffix} -o b.{suffix} --sigma 10 --uncertainty --compare {flags}") == 0
    assert (
        compute_rms(read_physical_values(f"b.{suffix}") - CLEAN) < 4
        and 0.5 < np.median(read_physical_values(f"b_std.{suffix}")) < 10
    )
    bits = fits.getval("b.fits", "BITPIX") if suffix == "fits" else nibabel.load("b.nii.gz").header["bitpix"]
    assert abs(bits) == (32 if flags else 16)
    assert run_restore(f"a.{suffix} -o same.{suffix} --sigma 0") == 0
    np.testing.assert_array_equal(read_physical_values(f"same.{suffix}"), read_physical_values(f"a.{suffix}"))


def test_nifti_colours_and_labels(capsys):
    data = generate_integers((*SHAPE, 1, 3))
    nibabel.Nifti1Image(data.view([(name, "u1") for name in "RGB"])[..., 0], np.eye(4)).to_filename("a.nii")
    assert run_restore("a.nii -o b.nii --sigma 0") == 0 and "in 3 colours" in capsys.readouterr().out
    assert Path("b.nii").read_bytes() == Path("a.nii").read_bytes()
    labels = nibabel.Nifti1Image(np.eye(*SHAPE, dtype="u1")[..., None], np.eye(4))
    labels.header.set_intent("label")
    labels.to_filename("labels.nii")
    assert "intent_code=1002 (label)" in capture_error("labels.nii -o c.nii", capsys)
    assert run_restore("a.nii -o c.nii --sigma 10 --mask labels.nii") == 0


@pytest.mark.parametrize("fields", ["RGB", "RGBA"])
def test_nifti_colours_as_floats_keep_the_affine(fields, capsys):
    data = make_noisy_image((12, 14, 6, len(fields)))
    image = nibabel.Nifti1Image(data.view([(name, "u1") for name in fields])[..., 0], AFFINE)
    image.set_qform(AFFINE + np.eye(4, k=3), code="scanner")
    image.to_filename("a.nii")
    assert run_restore("a.nii -o b.nii --sigma 0.01 --uncertainty --dtype float32") == 0 and not capsys.readouterr().err
    for name, expected_intent in [("b.nii", f"{fields.lower()} vector"), ("b_std.nii", "none")]:
        output = nibabel.load(name)
        assert output.shape == (12, 14, 6, 1, len(fields)) and output.header.get_intent()[0] == expected_intent
        np.testing.assert_array_equal([output.get_sform(), output.get_qform()], [AFFINE, image.get_qform()])
    np.testing.assert_allclose(nibabel.load("b.nii").get_fdata()[:, :, :, 0], data, atol=0.1)


def read_hdu_bytes(name):
    """Return the bytes of each HDU of a FITS file."""
    content = gzip.decompress(Path(name).read_bytes()) if name.endswith(".gz") else Path(name).read_bytes()
    with fits.open(name) as hdus:
        locations = [hdu.fileinfo() for hdu in hdus]
    return [content[location["hdrLoc"] : location["datLoc"] + location["datSpan"]] for location in locations]


@pytest.mark.parametrize("suffix", ["fits", "fits.gz"])
def test_fits_restores_science_hdus_and_copies_the_others(suffix, capsys):
    sky = WCS(naxis=2)
    sky.wcs.ctype, sky.wcs.cdelt, sky.wcs.crval = ["RA---TAN", "DEC--TAN"], [-1e-4, 2e-4], [83.6, 22.0]
    header = sky.to_header()
    header.update(BUNIT="electron", DATAMAX=999, HISTORY="flat-fielded")
    table = fits.BinTableHDU.from_columns([fits.Column("flux", "E", array=[1, 2])])
    images = [fits.ImageHDU(NOISY, header, name) for name in ("SCI", "ERR", "SCI", "DQ")]
    fits.HDUList([fits.PrimaryHDU(), *images, table]).writeto(f"a.{suffix}", checksum=True)
    assert run_restore(f"a.{suffix} -o b.{suffix} --sigma 10") == 0 and not capsys.readouterr().err
    pairs = zip(read_hdu_bytes(f"a.{suffix}"), read_hdu_bytes(f"b.{suffix}"), strict=True)
    assert [old != new for old, new in pairs] == [False, True, False, True, False, False]
    with fits.open(f"b.{suffix}") as hdus:
        hdus.verify("exception")
        new = hdus[3]
        assert new.verify_checksum() == 1 and new.header["DATAMAX"] == pytest.approx(new.data.max())
        assert all(str(new.header[key]) == str(header[key]) for key in header if key != "DATAMAX")
        np.testing.assert_array_equal(new.data, hsa.restore(NOISY, 10, spacing=(2, 1), **QUICK))


def test_ambiguous_fits_images_are_listed_and_can_be_selected(capsys):
    fits.HDUList([fits.PrimaryHDU(NOISY), fits.ImageHDU(NOISY, name="MODEL")]).writeto("a.fits")
    assert capture_error("a.fits -o b.fits", capsys).endswith("0 (PRIMARY) (20x24), 1 (MODEL) (20x24)")
    assert (
        run_restore("a.fits -o b.fits --sigma 10 --array model")
        == run_restore("a.fits -o c.fits --sigma 10 --array 0")
        == 0
    )
    for name, restored in [("b.fits", 1), ("c.fits", 0)]:
        assert (
            compute_rms(fits.getdata(name, restored) - CLEAN)
            < 4
            < compute_rms(fits.getdata(name, 1 - restored) - CLEAN)
        )


@pytest.mark.parametrize("object_class", [fits.ImageHDU, fits.CompImageHDU])
@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2", "u4", "f4", "f8"])
def test_fits_preserves_every_dtype_and_compresses_losslessly(object_class, dtype):
    data = (NOISY / 2).astype(dtype)
    fits.HDUList([fits.PrimaryHDU(), object_class(data, name="CCD1"), object_class(data, name="CCD2")]).writeto(
        "a.fits"
    )
    assert run_restore("a.fits -o b.fits --sigma 5") == 0
    with fits.open("a.fits") as old, fits.open("b.fits") as new:
        expected = hsa.restore(old[2].data, 5, **QUICK)
        assert type(new[2]) is object_class and new[2].data.dtype.name == data.dtype.name and new[2].name == "CCD2"
        np.testing.assert_array_equal(new[2].data, expected if dtype[0] == "f" else np.rint(expected))


@pytest.mark.parametrize("flags", ["", "--dtype float32"])
def test_fits_blank_pixels_stay_missing_and_cube_planes_are_a_series(flags, capsys):
    data = make_noisy_image((5, *SHAPE), "i2")
    data[2, 3:6, 4:9] = -999
    fits.PrimaryHDU(data, fits.Header({"BLANK": -999, "CTYPE3": "FREQ"})).writeto("a.fits")
    assert run_restore(f"a.fits -o b.fits --sigma 10 {flags}") == 0
    assert "1 series of 5 frames of 20x24" in capsys.readouterr().out
    np.testing.assert_array_equal(np.isnan(fits.getdata("b.fits")), data == -999)


@pytest.mark.parametrize("dtype", ["i2", ">f4"])
@pytest.mark.parametrize(
    ("name", "is_stack", "options"),
    [
        ("a.mrc", False, {"spacing": (3, 1, 1)}),
        ("a.map.gz", False, {"spacing": (3, 1, 1)}),
        ("a.mrc", True, {"axes": (1, 2)}),
        ("a.mrcs", False, {"axes": (1, 2)}),
        ("a.mrcs.gz", False, {"axes": (1, 2)}),
    ],
)
def test_mrc_keeps_its_headers_and_gets_new_statistics(name, is_stack, options, dtype):
    data = make_noisy_image((5, 12, 16), dtype)
    with mrcfile.new(name, data, "gzip" if name.endswith("gz") else None) as file:
        if is_stack:
            file.set_image_stack()
        file.voxel_size, file.header.origin, file.header.exttyp = (1.5, 1.5, 4.5), (1, 2, 3), b"SERI"
        file.set_extended_header(generate_integers(64))
    assert run_restore(f"{name} -o out --sigma 10") == 0 and mrcfile.validate(f"out/{name}")
    with mrcfile.open(name) as old, mrcfile.open(f"out/{name}") as new:
        expected = hsa.restore(data, 10, **QUICK, **options)
        np.testing.assert_array_equal(new.data, np.rint(expected) if dtype == "i2" else expected)
        changed_fields = {
            field for field in old.header.dtype.names if old.header[field].tobytes() != new.header[field].tobytes()
        }
        assert (
            changed_fields <= {"dmin", "dmax", "dmean", "rms"}
            and new.extended_header.tobytes() == generate_integers(64).tobytes()
        )


def test_mrc_from_imod_with_unsigned_bytes_and_no_signature():
    with mrcfile.new("a.mrc", make_noisy_image(SHAPE, low=60, high=128).view("i1")):
        pass
    content = bytearray(Path("a.mrc").read_bytes())
    content[108:112], content[152:156], content[208:216] = bytes(4), b"IMOD", bytes(8)
    Path("a.mrc").write_bytes(content)
    assert run_restore("a.mrc -o b.mrc --sigma 10") == run_restore("a.mrc -o c.mrc --sigma 10 --dtype float32") == 0
    for result in (mrcfile.read("b.mrc").view("u1"), mrcfile.read("c.mrc")):
        assert compute_rms(result - make_step_image(SHAPE, high=128)[0]) < 4


@pytest.mark.parametrize("dtype", ["f4", "i1"])
@pytest.mark.parametrize("stamp", [bytes(4), b"IMOD"])
def test_mrc2014_output_of_uint8_is_not_read_as_signed(dtype, stamp):
    is_unsigned = dtype == "f4" or any(stamp)
    expected = np.full(SHAPE, 200 if is_unsigned else 100)
    mrcfile.write("a.mrc", expected.astype(dtype))
    content = Path("a.mrc").read_bytes()
    Path("a.mrc").write_bytes(content[:152] + stamp + content[156:])
    assert run_restore("a.mrc -o b.mrc --sigma 0 --dtype uint8") == 0
    np.testing.assert_array_equal(mrcfile.read("b.mrc"), expected)


def test_mrc_stack_remains_a_stack_under_another_suffix():
    mrcfile.write("a.mrcs", make_noisy_image((5, 12, 16), "f4"), voxel_size=2)
    np.save("a.npy", make_noisy_image((5, 12, 16), "f4"))
    assert run_restore("a.mrcs -o b.mrc --sigma 0") == run_restore("a.npy -o c.mrcs.gz --sigma 0") == 0
    with mrcfile.open("b.mrc") as renamed, mrcfile.open("c.mrcs.gz") as converted:
        assert renamed.is_image_stack() and converted.is_image_stack() and renamed.voxel_size.item() == (2, 2, 2)
    assert mrcfile.validate("b.mrc")


def test_mrc_rejects_float64(capsys):
    np.save("a.npy", NOISY)
    assert "MRC cannot hold float64: pass --dtype float32" in capture_error("a.npy -o b.mrc", capsys)


def test_volume_and_voxel_size_are_preserved_through_every_format():
    data, metadata = generate_integers((5, 8, 9), 4000), {"axes": "ZYX", "spacing": 2, "unit": "um"}
    tifffile.imwrite("a.tif", data, imagej=True, resolution=(4, 2), metadata=metadata)
    names = ["a.tif", "b.nii.gz", "c.mrc", "d.fits", "e.ome.zarr", "f.tif"]
    for source, output in itertools.pairwise(names):
        assert run_restore(f"{source} -o {output} --sigma 0") == 0
    image = nibabel.load("b.nii.gz")
    assert (
        image.header.get_zooms() == pytest.approx((0.25e-3, 0.5e-3, 2e-3)) and image.header.get_xyzt_units()[0] == "mm"
    )
    with mrcfile.open("c.mrc") as file:
        assert file.voxel_size.item() == pytest.approx((2500, 5000, 20000)) and file.is_volume()
    assert WCS("d.fits").wcs.cdelt == pytest.approx((0.25, 0.5, 2))
    for result in (
        np.asarray(image.dataobj).T,
        mrcfile.read("c.mrc"),
        fits.getdata("d.fits"),
        tifffile.imread("f.tif"),
    ):
        np.testing.assert_array_equal(result, data)


def test_a_bare_array_keeps_its_order_in_nifti():
    np.save("a.npy", generate_integers((5, 8, 9)))
    assert run_restore("a.npy -o b.nii --sigma 0") == 0
    np.testing.assert_array_equal(nibabel.load("b.nii").dataobj, generate_integers((5, 8, 9)))


@pytest.mark.parametrize("suffix", ["nii", "nii.gz", "fits", "fits.gz", "mrc", "mrc.gz"])
def test_a_truncated_or_oversized_file_is_refused(suffix, capsys):
    np.save("a.npy", generate_integers((6, 20, 24), dtype="f4"))
    assert run_restore(f"a.npy -o a.{suffix} --sigma 0") == 0
    assert "limit is 1,000" in capture_error(f"a.{suffix} -o b.npy --max-pixels 1000", capsys)
    content = Path(f"a.{suffix}").read_bytes()
    for length in (len(content) // 2, len(content) - 3):
        Path(f"a.{suffix}").write_bytes(content[:length])
        assert "truncated" in capture_error(f"a.{suffix} -o b.npy", capsys)


@pytest.mark.parametrize(("name", "has_preamble"), [("IM0001", True), ("a.dcm", False)])
def test_dicom_is_identified_in_the_error(name, has_preamble, capsys):
    data = Dataset()
    data.SOPClassUID, data.SOPInstanceUID = uid.CTImageStorage, uid.generate_uid()
    data.save_as(name, implicit_vr=True, little_endian=True, enforce_file_format=has_preamble)
    assert "a DICOM file" in capture_error(f"{name} -o b.tif", capsys)
