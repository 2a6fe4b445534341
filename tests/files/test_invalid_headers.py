"""A header that overstates the data, or has an invalid field, is reported by name before any large allocation."""

import gzip
import io
import struct
import tracemalloc
import zlib

import mrcfile
import nibabel
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from PIL import Image
from support.files import convert_file, encode_png_chunk, generate_integers

from hsa import files

SIDE = 22000  # SIDE**2 is below the default limit on samples.
DATA = generate_integers((77, 77))


def encode_fits(hdu, **cards):
    fits.HDUList([hdu] if isinstance(hdu, fits.PrimaryHDU) else [fits.PrimaryHDU(), hdu]).writeto(
        buffer := io.BytesIO()
    )
    content = bytearray(buffer.getvalue())
    for keyword, value in cards.items():
        offset = content.rindex(f"{keyword:8}=".encode())
        content[offset : offset + 80] = f"{keyword:8}= {value:>20}".ljust(80).encode()
    return bytes(content)


def encode_nifti(**fields):
    content = nibabel.Nifti1Image(DATA, np.eye(4)).to_bytes()
    header = nibabel.Nifti1Header(content[:348])
    for name, value in fields.items():
        header[name] = value
    return header.binaryblock + content[348:]


def encode_mrc(**fields):
    header = np.zeros((), mrcfile.dtypes.HEADER_DTYPE)
    for name, value in ({"nx": 77, "ny": 77, "nz": 1, "map": b"MAP ", "machst": (0x44, 0x44, 0, 0)} | fields).items():
        header[name] = value
    return header.tobytes() + DATA.tobytes()


def encode_png(side=77, colour_type=0, chunks=b""):
    header = encode_png_chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, colour_type, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + chunks
        + encode_png_chunk(b"IDAT", zlib.compress(bytes(77 * 78)))
        + encode_png_chunk(b"IEND", b"")
    )


def encode_tiff(tags=(), value=SIDE, **options):
    tifffile.imwrite(buffer := io.BytesIO(), DATA, **({"metadata": None} | options))
    buffer.seek(0)
    with tifffile.TiffFile(buffer) as file:
        for name in tags:
            file.pages[0].tags[name].overwrite(value)
    return buffer.getvalue()


def encode_jpeg():
    Image.fromarray(DATA).save(buffer := io.BytesIO(), "JPEG")
    return buffer.getvalue().replace(struct.pack(">HH", 77, 77), struct.pack(">HH", SIDE, SIDE))


def encode_npy():
    header = {"descr": "u1", "fortran_order": False, "shape": (SIDE, SIDE)}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
    return buffer.getvalue() + DATA.tobytes()


def build_ome_xml(size_z=1, attributes=""):
    return (
        '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"><Image ID="Image:0">'
        f'<Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint8" SizeX="77" SizeY="77" SizeZ="{size_z}" SizeC="1" '
        f'SizeT="1" {attributes}><Channel ID="Channel:0:0" SamplesPerPixel="1"/><TiffData/></Pixels></Image></OME>'
    )


SIZE_TAGS = ("ImageWidth", "ImageLength", "RowsPerStrip")
OVERSTATED = {
    "mrc": encode_mrc(nx=SIDE, ny=SIDE),
    "mrc extended header": encode_mrc(nsymbt=SIDE**2),
    "nifti": encode_nifti(dim=[2, SIDE, SIDE, 1, 1, 1, 1, 1]),
    "nifti offset": encode_nifti(vox_offset=SIDE**2),
    "fits": encode_fits(fits.PrimaryHDU(DATA), NAXIS1=SIDE, NAXIS2=SIDE),
    "fits tiles": encode_fits(fits.CompImageHDU(DATA), ZNAXIS1=SIDE, ZNAXIS2=SIDE),
}
OVERSTATED |= {f"{name}, gzip": gzip.compress(content) for name, content in OVERSTATED.items()}
OVERSTATED |= {
    "png": encode_png(SIDE),
    "jpeg": encode_jpeg(),
    "npy": encode_npy(),
    "pgm": b"P5 22000 22000 255 abc",
    "plain pgm": b"P2 22000 22000 255 1 2 3",
    "plain pgm, one sample short": b"P2 2 2 255 100 200 100",
    "tiff": encode_tiff(SIZE_TAGS),
    "tiff strip": encode_tiff(SIZE_TAGS, compression="zlib"),
    "tiff tiles": encode_tiff(SIZE_TAGS[:2], compression="zstd", tile=(32, 32)),
    "ome planes": encode_tiff(description=build_ome_xml(size_z=SIDE)),
    "tifffile planes": encode_tiff(description='{"shape": [22000, 77, 77], "truncated": true}'),
}


@pytest.mark.parametrize("case", OVERSTATED)
def test_overstated_size_is_reported_as_truncation_before_allocation(tmp_path, case):
    (tmp_path / "a").write_bytes(OVERSTATED[case])
    files.detect_format(tmp_path / "a").load()  # Imports are not measured.
    tracemalloc.start()
    try:
        with pytest.raises(files.FileError, match=r"^truncated:"):
            files.read(tmp_path / "a")
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 30e6


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "pgm", "npy", "nii", "fits", "fits.fz", "mrc.gz"])
def test_complete_file_above_the_limit_is_too_large(tmp_path, suffix):
    np.save(tmp_path / "a.npy", DATA)
    with pytest.raises(files.FileError, match=r"^too large.*5,929 samples.*limit is 5,000"):
        files.read(convert_file(tmp_path / "a.npy", f"b.{suffix}")[0], 5000)


INVALID_FIELDS = {
    "datatype=56": encode_nifti(datatype=56),
    "datatype=1": encode_nifti(datatype=1),
    "dim=[2, -77": encode_nifti(dim=[2, -77, 77, 1, 1, 1, 1, 1]),
    "vox_offset=nan": encode_nifti(vox_offset=np.nan),
    "scl_inter=inf": encode_nifti(scl_inter=np.inf),
    "mode=56": encode_mrc(mode=56),
    "nx=-1": encode_mrc(nx=-1),
    "mz=0": encode_mrc(ispg=401),
    "BITPIX is 56": encode_fits(fits.PrimaryHDU(DATA), BITPIX=56),
    "NAXIS3 is missing": encode_fits(fits.PrimaryHDU(DATA), NAXIS=3),
    "ZNAXIS1 is 'wide'": encode_fits(fits.CompImageHDU(DATA), ZNAXIS1="'wide'"),
    "ZTILE2 is missing": encode_fits(fits.CompImageHDU(DATA)).replace(b"ZTILE2", b"XTILE2"),
    "TTYPE1 is missing": encode_fits(fits.CompImageHDU(DATA)).replace(b"TTYPE1", b"XTYPE1"),
    "TFORM1 is '?PB'": encode_fits(fits.CompImageHDU(DATA), TFORM1="'?PB'"),
    "BSCALE is 'one'": encode_fits(fits.PrimaryHDU(DATA.astype("u2")), BSCALE="'one'"),
    "colour type=56": encode_png(colour_type=56),
    "type='pHYs', length=2": encode_png(chunks=encode_png_chunk(b"pHYs", b"ab")),
    "bKGD=9": encode_png(
        colour_type=3, chunks=encode_png_chunk(b"PLTE", bytes(3)) + encode_png_chunk(b"bKGD", b"\x09")
    ),
    "character '-'": b"P2 2 1 255 1 -2",
    "ImageWidth is 0": encode_tiff(["ImageWidth"], 0, imagej=True),
    "RowsPerStrip is 0": encode_tiff(["RowsPerStrip"], 0),
    "wrong type or number of values": encode_tiff(["ImageLength"], (77, 77)),
    "Compression=56": encode_tiff(["Compression"], 56),
    "BitsPerSample=156": encode_tiff(["BitsPerSample"], 156),
    "ImageDescription (OME)": encode_tiff(description=build_ome_xml(attributes="<")),
    "invalid .npy header": encode_npy().replace(b"'u1'", b"'u1 "),
    "GDAL_NODATA is 'none'": encode_tiff(extratags=[(42113, "s", 0, "none")]),
    "tag GDAL_METADATA": encode_tiff(extratags=[(42112, "s", 0, "<GDALMetadata>")]),
    "PhysicalSizeX is '0,5'": encode_tiff(description=build_ome_xml(attributes='PhysicalSizeX="0,5"')),
    "slices='many'": encode_tiff(description="ImageJ=1.53\nslices=many\n"),
}


@pytest.mark.parametrize("expected_text", INVALID_FIELDS)
def test_invalid_field_is_named_with_its_value(tmp_path, expected_text):
    (tmp_path / "a").write_bytes(INVALID_FIELDS[expected_text])
    with pytest.raises(files.FileError) as error:
        files.read(tmp_path / "a")
    assert expected_text in str(error.value)


@pytest.mark.parametrize(("code", "expected_unit"), [(2 | 56, "mm"), (3 | 0xC0, "micron"), (7, None)])
def test_unused_bits_of_xyzt_units_are_ignored(tmp_path, code, expected_unit):
    (tmp_path / "a").write_bytes(encode_nifti(xyzt_units=code))
    assert files.read(tmp_path / "a").images[0].unit == expected_unit


def test_qform_with_a_qfac_of_zero_labels_the_axes(tmp_path):
    pixdim = [0, 2, 1, 1, 1, 1, 1, 1]
    (tmp_path / "a").write_bytes(encode_nifti(sform_code=0, qform_code=1, qoffset_x=5, pixdim=pixdim))
    np.testing.assert_array_equal(files.read(tmp_path / "a").images[0].labels[0].coordinates, 5 + 2 * np.arange(77))
