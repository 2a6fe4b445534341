"""Data that an output lacks is reported, and prevents replacing the input."""

import io
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from support.command_line import capture_error, make_noisy_image, run_restore
from support.files import generate_integers

DATA = make_noisy_image((24, 32))


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "npy", "nii", "mrc"])
def test_trailing_data_is_reported_and_prevents_an_in_place_run(suffix, capsys):
    np.save("start.npy", DATA)
    assert run_restore(f"start.npy -o a.{suffix} --sigma 0") == 0
    source, in_place = Path(f"a.{suffix}"), f"a.{suffix} -o a.{suffix} --sigma 0 --force"
    source.write_bytes(source.read_bytes() + bytes(900))  # Padding is no loss.
    assert run_restore(in_place) == 0 and not capsys.readouterr().err
    source.write_bytes(source.read_bytes() + b"ftypmp42" + generate_integers(2992).tobytes())
    assert run_restore(f"{source} -o b.{suffix} --sigma 0") == 0
    assert "3,000 bytes after the image's end" in capsys.readouterr().err
    assert "would destroy 3,000 bytes" in capture_error(in_place, capsys)
    assert "would destroy 3,000 bytes" in capture_error(f"{source} -o . --force", capsys)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_thumbnail_inside_a_jpeg_is_not_its_end(options, capsys):
    Image.fromarray(DATA[:8, :8]).save(thumbnail := io.BytesIO(), "JPEG")
    Image.fromarray(DATA).save("a.jpg", comment=thumbnail.getvalue(), **options)
    assert run_restore("a.jpg -o a.jpg --sigma 0 --force") == 0 and not capsys.readouterr().err


def test_additional_images_in_a_jpeg_prevent_an_in_place_run(capsys):
    Image.fromarray(DATA).save("a.jpg", "MPO", save_all=True, append_images=[Image.fromarray(DATA)])
    assert "would destroy" in capture_error("a.jpg -o a.jpg --force", capsys)


def test_side_files_are_reported(capsys):
    tifffile.imwrite("a.tif", DATA)
    names = ["a.tif.aux.xml", "a.tif.msk", "a.tif.ovr", "a.tfw"]
    for name in names:
        Path(name).write_text("GDAL's")
    assert run_restore("a.tif -o out/ --sigma 0") == 0
    assert capsys.readouterr().err.endswith(f"neither read nor copied: {', '.join(names)}\n")
    assert run_restore("a.tif -o a.tif --sigma 0 --force") == 0
    assert capsys.readouterr().err.endswith(f"may be out of date: {', '.join(names)}\n")
    assert all(Path(name).read_text() == "GDAL's" for name in names)


@pytest.mark.parametrize(
    ("options", "output", "dropped_content"),
    [
        ({"extrasamples": ["assocalpha"]}, "b.npy", "alpha, premultiplied alpha"),
        ({"photometric": "separated"}, "b.ome.zarr", "colour model"),
        ({"extratags": [(42113, "s", 0, "7")]}, "b.nii", "no-data value"),
    ],
)
def test_metadata_that_the_new_format_lacks_is_reported(options, output, dropped_content, capsys):
    tifffile.imwrite("a.tif", generate_integers((8, 9, 4)), **options)
    assert run_restore(f"a.tif -o {output} --sigma 0") == 0
    assert capsys.readouterr().err.endswith(f"{dropped_content}\n")


def test_exif_tags_that_tiff_lacks_are_reported(capsys):
    exif = Image.Exif()
    exif.update({271: "A maker", 18246: 5})
    Image.fromarray(DATA).save("a.jpg", exif=exif)
    assert run_restore("a.jpg -o b.tif --sigma 0") == 0
    assert capsys.readouterr().err.endswith("not kept in the TIFF file: EXIF tag Rating\n")
