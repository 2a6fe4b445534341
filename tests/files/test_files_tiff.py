"""TIFF and its dialects: every page is rewritten with its pixels and its tags."""

from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from support.files import GEOTIFF_TAGS, PROFILE, convert_file, generate_integers
from support.platforms import IS_WINDOWS

from hsa import files

OFFSET_TAGS = {273, 278, 279, 324, 325, 330}


@pytest.fixture
def source(tmp_path):
    return tmp_path / "a.tif"


def assert_same_file(before, after):
    with (
        tifffile.TiffFile(before, is_uniform=False) as old,
        tifffile.TiffFile(after, is_uniform=False) as new,
    ):
        assert (old.byteorder, old.is_bigtiff, len(old.pages)) == (
            new.byteorder,
            new.is_bigtiff,
            len(new.pages),
        )
        for one, other in zip(old.series, new.series, strict=True):
            for first, second in zip(one.levels, other.levels, strict=True):
                assert (first.kind, first.axes) == (second.kind, second.axes)
                np.testing.assert_array_equal(first.asarray(), second.asarray(), strict=True)
        for one, other in zip(old.pages, new.pages, strict=True):
            tags = [{t.code: t.value for t in page.aspage().tags if t.code not in OFFSET_TAGS} for page in (one, other)]
            np.testing.assert_equal(*tags)


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((20, 30), "u1", {"photometric": "miniswhite", "description": "a scan", "metadata": None}),
        ((20, 30), "i2", {"byteorder": ">", "compression": "lzw", "predictor": True, "extratags": GEOTIFF_TAGS}),
        ((40, 50), "f4", {"tile": (16, 32), "compression": "zlib", "predictor": True, "bigtiff": True}),
        ((3, 20, 30), "u2", {"photometric": "rgb", "planarconfig": "separate", "iccprofile": PROFILE}),
        (
            (20, 30, 4),
            "u1",
            {"photometric": "rgb", "extrasamples": ["assocalpha"], "compression": "packbits"},
        ),
        ((20, 30, 4), "u1", {"photometric": "separated", "resolution": (300, 150), "resolutionunit": 3}),
        ((20, 30, 6), "f8", {"photometric": "minisblack", "planarconfig": "contig", "compression": "zstd"}),
        ((5, 20, 30), "f2", {"metadata": {"axes": "ZYX", "note": "kept"}}),
        ((5, 20, 30), "u4", {"truncate": True}),
        ((2, 5, 20, 30), "i8", {"compression": "zlib"}),
        ((5, 20, 30), "u1", {"metadata": None, "extratags": [(274, "H", 1, 6), (65000, "2i", 1, (-1, 3))]}),
        ((16, 32, 32), "u1", {"volumetric": True, "tile": (16, 16, 16)}),
        ((20, 30, 1), "u1", {}),
        ((30,), "u1", {}),
    ],
)
def test_layouts_and_tags_are_kept(source, shape, dtype, options):
    tifffile.imwrite(source, generate_integers(shape, dtype=dtype), **options)
    target, notes = convert_file(source, "b.tif")
    assert_same_file(source, target)
    assert not notes


def test_pages_of_mixed_shapes_keep_their_order_and_tags(source):
    with tifffile.TiffWriter(source) as file:
        for index in range(10):
            shape = {3: (9, 8, 3), 4: (12, 7)}.get(index, (20, 30))
            file.write(generate_integers(shape) + index, metadata=None, description=f"page {index}")
    assert_same_file(source, convert_file(source, "b.tif")[0])
    with pytest.raises(files.FileError, match="3 separate images"):
        convert_file(source, "b.npy")


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_imagej_hyperstack(source, compression):
    luts = [np.outer(colour, np.arange(256)).astype("u1") for colour in ([1, 0, 1], [0, 1, 0])]
    metadata = {
        "axes": "TZCYX",
        "spacing": 500,
        "zunit": "nm",
        "unit": "um",
        "LUTs": luts,
        "Ranges": (0.0, 9, 1, 8),
    }
    options = {"imagej": True, "resolution": (10, 10), "metadata": metadata, "compression": compression}
    tifffile.imwrite(source, generate_integers((2, 3, 2, 8, 9), 4000), **options)
    (image,) = files.read(source).images
    assert image.axes == "TZCYX" and image.spacing == pytest.approx({"Z": 0.5, "Y": 0.1, "X": 0.1})
    target, _ = convert_file(source, "b.tif")
    assert_same_file(source, target)
    with tifffile.TiffFile(target) as file:  # ImageJ reads an uncompressed stack as one block.
        assert (file.series[0].dataoffset is not None) == (compression is None)


def test_truncated_stack_is_rejected(source):
    for options in [{"imagej": True}, {"ome": True}, {"metadata": None, "compression": "zlib"}]:
        tifffile.imwrite(source, generate_integers((6, 20, 30)), **options)
        content = source.read_bytes()
        for length in range(200, len(content) - 40, 301):
            source.write_bytes(content[:length])
            with pytest.raises(files.FileError, match="truncated"):
                files.read(source)


def test_ome_pyramid_with_two_images(source):
    metadata = {"axes": "ZYX", "PhysicalSizeZ": 2.0, "PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm", "Name": "é"}
    with tifffile.TiffWriter(source, ome=True) as file:
        file.write(generate_integers((5, 32, 32)), subifds=1, metadata=metadata)
        file.write(generate_integers((5, 16, 16)), subfiletype=1)
        file.write(generate_integers((8, 9, 3)), photometric="rgb")
    images = files.read(source).images
    assert [(p.axes, p.reduced) for p in images] == [("ZYX", False), ("ZYX", True), ("YXS", False)]
    assert images[0].spacing == {"Z": 2.0, "X": 0.5}
    assert_same_file(source, convert_file(source, "b.tif")[0])


def test_ome_xml_gets_the_output_name_and_dtype(source):
    xml = (
        '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:1">'
        '<Image ID="Image:0">'
        '<Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint8" SignificantBits="8" SizeX="9" SizeY="8" '
        'SizeZ="1" SizeC="1" SizeT="1"><Channel ID="Channel:0:0" SamplesPerPixel="1"/>'
        '<TiffData><UUID FileName="a.tif">urn:uuid:1</UUID></TiffData></Pixels></Image></OME>'
    )
    tifffile.imwrite(source, generate_integers((8, 9)), description=xml, metadata=None)
    image_file, target = files.read(source), source.with_name("é & '1'.tif" if IS_WINDOWS else 'é & "\\1".tif')
    image = replace(image_file.images[0], data=np.float32(generate_integers((8, 9))))
    files.write(target, replace(image_file, images=(image,)))
    with tifffile.TiffFile(target) as file:
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
    assert pixels["TiffData"]["UUID"]["FileName"] == target.name
    assert pixels["Type"] == "float" and "SignificantBits" not in pixels


@pytest.mark.parametrize(("bits", "gain"), [(1, 255), (4, 17), (12, 1)])
def test_packed_bit_depths_are_widened(source, bits, gain):
    data = generate_integers((20, 30), 2**bits - 1)
    tifffile.imwrite(source, data.astype(bool) if bits == 1 else data, bitspersample=bits, photometric="miniswhite")
    assert files.read(source).images[0].max_value == (4095 if bits == 12 else None)
    with tifffile.TiffFile(convert_file(source, "b.tif")[0]) as file:
        np.testing.assert_array_equal(file.asarray(), data * gain, strict=True)
        assert file.pages[0].photometric == tifffile.PHOTOMETRIC.MINISWHITE
    positive = imagecodecs.imread(convert_file(source, "b.png")[0])
    np.testing.assert_array_equal(positive, (2**bits - 1 - data) * gain)


@pytest.mark.parametrize("shaped", [False, True])
def test_palettes_become_colours(source, shaped):
    indices, palettes = generate_integers((8, 9)), generate_integers((2, 3, 256))
    with tifffile.TiffWriter(source, shaped=shaped) as file:
        for palette in palettes:
            file.write(indices, colormap=palette.astype("u2") * 257)
    with Image.open(target := convert_file(source, "b.tif")[0]) as image:
        for page, palette in enumerate(palettes):
            image.seek(page)
            np.testing.assert_array_equal(image, palette.T[indices], strict=True)
    assert all(page.axes.endswith("YXS") for page in files.read(target).images)


def test_an_imagej_lookup_table_is_not_a_palette(source):
    green = np.outer([0, 257, 0], np.arange(256)).astype("u2")
    tifffile.imwrite(source, generate_integers((5, 8, 9)), imagej=True, colormap=green, metadata={"axes": "ZYX"})
    assert files.read(source).images[0].axes == "ZYX"
    assert_same_file(source, convert_file(source, "b.tif")[0])


def test_lossy_compression_is_not_applied_again(source):
    tifffile.imwrite(source, generate_integers((32, 32, 3)), compression="jpeg")
    with Image.open(convert_file(source, "b.tif")[0]) as image:
        np.testing.assert_array_equal(image, tifffile.imread(source))


def test_a_mask_page_is_used_and_kept(source):
    valid = generate_integers((20, 30), 1, bool)
    with tifffile.TiffWriter(source, shaped=False) as file:
        file.write(generate_integers((20, 30, 3)))
        file.write(valid, photometric="mask", subfiletype=4)
    (image,) = files.read(source).images
    np.testing.assert_array_equal(image.missing[..., 0], ~valid)
    assert_same_file(source, convert_file(source, "b.tif")[0])


def test_absent_tiles_are_no_data(source):
    lowest, tiles = np.finfo("f4").min, iter([np.ones((16, 16), "f4"), None])
    nodata = [(42113, "s", 0, "-3.4028234663852886e+38")]
    tifffile.imwrite(source, tiles, shape=(16, 32), dtype="f4", tile=(16, 16), extratags=nodata)
    assert tifffile.imread(convert_file(source, "b.tif")[0])[0].tolist() == [1] * 16 + [lowest] * 16


@pytest.mark.parametrize(
    ("description", "expected_description"),
    [("ImageJ=1.53\nimages=9\nslices=9\nunit=um\n", "ImageJ=1.53\nunit=um"), ('{"shape": [9, 8, 9]}', "")],
)
def test_page_extracted_from_a_stack_by_libtiff_is_read(source, description, expected_description):
    Image.fromarray(generate_integers((8, 9))).save(source, description=description, compression="tiff_lzw")
    target, notes = convert_file(source, "b.tif")
    with tifffile.TiffFile(target) as file:
        np.testing.assert_array_equal(file.asarray(), generate_integers((8, 9)))
        assert file.pages[0].description == expected_description and "larger stack" in notes


def test_premultiplied_planes_become_a_straight_png(source):
    planes = np.array([[[50]], [[20]], [[0]], [[51]]], "u1")
    tifffile.imwrite(source, planes, photometric="rgb", planarconfig="separate", extrasamples=["assocalpha"])
    assert imagecodecs.imread(convert_file(source, "b.png")[0]).tolist() == [[[250, 100, 0, 51]]]


def test_lost_metadata_is_listed_in_a_note(source):
    tifffile.imwrite(source, generate_integers((20, 30)), extratags=GEOTIFF_TAGS)
    notes = convert_file(source, "b.png")[1]
    assert "GeoTIFF tags" in notes and "no-data value" in notes


def test_cielab_is_rejected(source):
    tifffile.imwrite(source, generate_integers((8, 9, 3)), photometric="cielab")
    with pytest.raises(files.FileError, match="CIELAB"):
        files.read(source)
