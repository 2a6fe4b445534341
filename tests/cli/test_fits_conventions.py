"""FITS world coordinates, tile compression, checksums and nonconforming content, verified with astropy."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
from astropy.io import fits
from support.command_line import QUICK, make_noisy_image, make_step_image, run_restore

import hsa
from hsa import files

NOISY = make_step_image((20, 24))[1].astype("f4")


def write_fits(data, ctypes=(), **cards):
    cards = {f"CTYPE{number}": ctype for number, ctype in enumerate(ctypes, 1)} | cards
    fits.PrimaryHDU(data, fits.Header(cards)).writeto("a.fits")
    return files.read(Path("a.fits")).images[0]


@pytest.mark.parametrize(
    ("ctypes", "cards", "expected_axes"),
    [
        (("VELO", "GLON", "GLAT"), {}, "YXQ"),
        (("VELO-LSR", "GLON-CAR", "GLAT-CAR"), {"CUNIT1": "KM/S"}, "YXQ"),
        (("FELO-HEL", "RA---SIN", "DEC--SIN"), {}, "YXQ"),
        (("STOKES", "FREQ", "RA---SIN", "DEC--SIN"), {}, "YXQQ"),
        (("RA---TAN", "WAVE-TAB", "DEC--TAN", "UTC"), {}, "TYQX"),
        (("LAMBDA", "SOLAR-X", "SOLAR-Y"), {"CUNIT1": "nm", "CUNIT2": "arcsec", "CUNIT3": "arcsec"}, "YXQ"),
        (("WAVELENGTH", "", ""), {}, "YXQ"),
        (("STOKES", "", ""), {}, "YXQ"),
        (("", "", ""), {"CUNIT1": "GHz"}, "YXQ"),
        (("GLON-CAR", "VRAD"), {}, "YX"),  # a position-velocity diagram
        (("STOKES", "FREQ"), {}, "XQ"),
        (("Z", "X", "Y"), {}, "YXZ"),
        (("", "", "ANGLE"), {"CUNIT3": "deg"}, "QYX"),
        (("", "", ""), {"CUNIT1": "um", "CUNIT2": "um", "CUNIT3": "um"}, "ZYX"),
        (("X", "Y", "WAVE"), {"CUNIT1": "um", "CUNIT2": "um", "CUNIT3": "um"}, "QYX"),
    ],
)
def test_axis_roles_follow_ctype_and_cunit(ctypes, cards, expected_axes):
    data = make_noisy_image((6, 7, 8, 5)[-len(ctypes) :], "f4")
    assert write_fits(data, ctypes, **cards).axes == expected_axes
    assert run_restore("a.fits -o b.fits --sigma 10 --series-axis none") == 0
    axes = tuple(index for index, letter in enumerate(expected_axes) if letter in "ZYX")
    np.testing.assert_array_equal(fits.getdata("b.fits"), hsa.restore(data, 10, axes=axes, channel_axis=None, **QUICK))


def test_spectrum_with_degenerate_celestial_axes_is_restored_along_frequency():
    assert write_fits(make_noisy_image((1, 1, 1, 40), "f4"), ("FREQ", "RA---SIN", "DEC--SIN", "STOKES")).axes == "QQYX"


SKY, PLANE = ("RA---TAN", "DEC--TAN"), ("X", "Y")


@pytest.mark.parametrize(
    ("ctypes", "cards", "expected_spacing", "expected_unit"),
    [
        (SKY, {"CDELT1": -1, "CDELT2": 2, "CROTA2": 30}, {"X": 1, "Y": 2}, "deg"),
        (SKY, {"CD1_1": 3, "CD2_1": 4, "CD1_2": -8, "CD2_2": 6}, {"X": 5, "Y": 10}, "deg"),
        (SKY, {"CDELT1": 2, "CDELT2": 2, "PC1_1": 0, "PC1_2": 3, "PC2_1": 1, "PC2_2": 0}, {"X": 2, "Y": 6}, "deg"),
        (SKY, {"CDELT1": 3600, "CUNIT1": "arcsec", "CDELT2": 2}, {"X": 1, "Y": 2}, "deg"),
        (SKY, {"CDELT1": None, "CDELT2": 2}, {"Y": 2}, "deg"),
        (SKY, {"CDELT1": "unknown", "CDELT2": 0}, {}, None),
        (SKY, {"CD1_1": 1, "CD1_2": 1, "CD2_1": 0, "CD2_2": 0}, {}, None),
        (("FREQ", *SKY), {"CDELT1": 1e6, "CD2_2": 1, "CD3_3": 2}, {"X": 1, "Y": 2}, "deg"),
        ((*SKY, "FREQ"), {"CDELT1": 1, "CDELT2": 2, "CDELT3": 0}, {"X": 1, "Y": 2}, "deg"),
        (PLANE, {"CUNIT1": "Mm", "CUNIT2": "km", "CDELT1": 1, "CDELT2": 500}, {"X": 1e12, "Y": 5e11}, "µm"),
        (PLANE, {"CUNIT1": "mm", "CUNIT2": "mm"}, {}, None),
        (("WAVE", "X"), {"CUNIT1": "um", "CUNIT2": "um", "CDELT1": 1, "CDELT2": 9}, {}, None),
    ],
)
def test_spacing_follows_the_linear_transform(ctypes, cards, expected_spacing, expected_unit):
    image = write_fits(make_noisy_image((6, 7, 8)[-len(ctypes) :]), ctypes, **cards)
    assert image.spacing == pytest.approx(expected_spacing) and image.unit == expected_unit
    assert run_restore("a.fits -o b.fits --sigma 10") == 0


@pytest.mark.parametrize("records", [bytes(2880), b"special record".ljust(2880), bytes(range(256)) * 3])
@pytest.mark.parametrize("has_extend_card", [False, True])
def test_special_records_are_preserved_in_place(records, has_extend_card, capsys):
    hdu = fits.PrimaryHDU(NOISY)
    if not has_extend_card:
        del hdu.header["EXTEND"]
    hdu.writeto("a.fits")
    original = Path("a.fits").read_bytes()
    Path("a.fits").write_bytes(original + records)
    assert run_restore("a.fits -o a.fits --sigma 10 --force") == 0 and not capsys.readouterr().err
    content = Path("a.fits").read_bytes()
    assert content[len(original) :] == records
    restored = fits.HDUList.fromstring(content[: len(original)])[0].data
    np.testing.assert_array_equal(restored, hsa.restore(NOISY, 10, **QUICK))
    assert run_restore("a.fits -o b.npy --sigma 0") == 0
    assert ("special records" in capsys.readouterr().err) == any(records)


def test_random_groups_before_an_image_are_copied():
    groups = fits.GroupData(np.ones((50, 1, 30), "f4"), parnames=["u"], pardata=[np.arange(50.0)], bitpix=-32)
    fits.HDUList([fits.GroupsHDU(groups), fits.ImageHDU(NOISY, name="SCI")]).writeto("a.fits")
    assert run_restore("a.fits -o b.fits --sigma 0") == 0
    assert Path("b.fits").read_bytes() == Path("a.fits").read_bytes()


@pytest.mark.parametrize("hdu_class", [fits.ImageHDU, fits.CompImageHDU])
@pytest.mark.parametrize("checksum", [False, True])
def test_non_ascii_cards_are_preserved(hdu_class, checksum, capsys):
    cards = {"CUNIT1": "@m", "CUNIT2": "@m", "CDELT1": 250.0, "CDELT2": 500.0, "OBSERVER": "M~ller", "HISTORY": "5 @m"}
    fits.HDUList([fits.PrimaryHDU(), hdu_class(make_noisy_image((20, 24), "i2"), fits.Header(cards))]).writeto(
        "a.fits", checksum=checksum
    )
    Path("a.fits").write_bytes(Path("a.fits").read_bytes().replace(b"@m ", b"\xb5m ").replace(b"M~ll", b"M\xfcll"))
    assert run_restore("a.fits -o a.fits --sigma 10 --force") == 0
    assert ("no CHECKSUM" in capsys.readouterr().err) == checksum
    header = Path("a.fits").read_bytes()[2880:5760]
    assert header.count(b"\xb5m") == 3 and b"M\xfcller" in header and b"CHECKSUM=" not in header
    assert run_restore("a.fits -o b.nii --sigma 0") == 0
    assert nibabel.load("b.nii").header.get_zooms() == (0.25, 0.5)


@pytest.mark.parametrize("hdu_class", [fits.ImageHDU, fits.CompImageHDU])
@pytest.mark.parametrize(
    "card",
    [b"CDELT1  = 1.0.0", b"EXTNAME = no quotes", b"OBJECT  = 'a\tb\0'", b"H\xd6HE    = 1", b"gain    = 1 / \xb0"],
)
def test_unparsable_cards_are_preserved(hdu_class, card):
    fits.HDUList([fits.PrimaryHDU(), hdu_class(NOISY, fits.Header({"REPLACED": 1}))]).writeto("a.fits")
    content = Path("a.fits").read_bytes()
    Path("a.fits").write_bytes(content.replace(fits.Card("REPLACED", 1).image.encode(), card.ljust(80)))
    assert run_restore("a.fits -o b.fits --sigma 10") == 0
    assert Path("b.fits").read_bytes().count(card.ljust(80)) == 1


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("f4", {"quantize_level": 2, "quantize_method": 1}),
        ("i2", {"compression_type": "HCOMPRESS_1", "hcomp_scale": 8}),
        ("u2", {}),
    ],
)
def test_compressed_output_is_lossless_and_has_valid_checksums(dtype, options):
    hdu = fits.CompImageHDU(NOISY.astype(dtype), fits.Header({"DATASUM": "1", "CHECKSUM": "0" * 16}), **options)
    fits.HDUList([fits.PrimaryHDU(), hdu]).writeto("a.fits.fz", checksum=True)
    assert run_restore("a.fits.fz -o b.fits.fz --sigma 10 --uncertainty") == 0
    assert run_restore("a.fits.fz -o b.npy --sigma 10 --uncertainty") == 0
    for stem in ("b", "b_std"):
        np.testing.assert_array_equal(fits.getdata(f"{stem}.fits.fz"), np.load(f"{stem}.npy"))
        fits.PrimaryHDU(np.load(f"{stem}.npy")).writeto(f"{stem}.fits", checksum=True)
        with fits.open(f"{stem}.fits.fz", disable_image_compression=True) as hdus:
            assert (hdus[1].verify_checksum(), hdus[1].verify_datasum()) == (1, 1)
            assert hdus[1].header["ZDATASUM"] == fits.getval(f"{stem}.fits", "DATASUM")
            assert "ZHECKSUM" not in hdus[1].header


def test_checksum_of_only_the_tile_table_is_renewed():
    fits.HDUList([fits.PrimaryHDU(), fits.CompImageHDU(NOISY)]).writeto("a.fits", checksum=True)
    assert run_restore("a.fits -o b.fits --sigma 10") == 0
    with fits.open("b.fits", disable_image_compression=True) as hdus:
        assert hdus[1].verify_checksum() == 1


@pytest.mark.parametrize("source", ["a.npy", "a.fits"])
@pytest.mark.parametrize("dtype", ["u1", "u2", "i4", "i8", "f4", "f8"])
def test_fz_suffix_selects_lossless_tile_compression(source, dtype):
    data = np.frombuffer(np.random.default_rng(0).bytes(480 * int(dtype[1])), dtype).reshape(20, 24)
    data = data if dtype[0] != "f" else np.where(NOISY > 190, np.nan, NOISY / 7).astype(dtype)
    np.save("a.npy", data)
    fits.HDUList([fits.PrimaryHDU(data, fits.Header({"OBJECT": "M1"})), fits.ImageHDU(data, name="ERR")]).writeto(
        "a.fits"
    )
    assert run_restore(f"{source} -o b.fits.fz --sigma 0") == run_restore("b.fits.fz -o c.fits.fz --sigma 0") == 0
    for name in ("b.fits.fz", "c.fits.fz"):
        with fits.open(name) as hdus:
            hdus.verify("exception")
            assert hdus[0].data is None and isinstance(hdus[1], fits.CompImageHDU)
            np.testing.assert_array_equal(hdus[1].data, data)
            assert source == "a.npy" or (hdus[1].header["OBJECT"], hdus[2].name) == ("M1", "ERR")
