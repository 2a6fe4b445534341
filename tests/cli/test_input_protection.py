"""No output replaces, deletes or modifies a file that the call reads, except for a lossless in-place run."""

import os
from pathlib import Path

import pytest
import tifffile
import zarr
from support.command_line import capture_error, make_noisy_image, run_restore
from support.platforms import IS_WINDOWS, can_create_symlinks, requires_symlinks

import hsa

DATA = make_noisy_image((24, 32))
SIDE_INPUT_FLAGS = ["--psf", "--mask", "--sigma", "--init"]


@pytest.fixture(autouse=True)
def create_inputs(working_directory):
    tifffile.imwrite("a.tif", DATA)
    tifffile.imwrite("side.tif", DATA)
    zarr.create_array("side.zarr", data=DATA)


@pytest.mark.parametrize("flag", SIDE_INPUT_FLAGS)
@pytest.mark.parametrize(
    ("side_input", "outputs", "cause"),
    [
        ("side.tif", "-o side.tif", "it is an input"),
        pytest.param("side.tif", "-o link.tif", "it is an input", marks=requires_symlinks),
        ("side.tif", "-o b.tif --uncertainty side.tif", "it is an input"),
        ("a.tif", "-o a.tif", "it is an input"),
        ("side.zarr", "-o side.zarr/b.tif", "it lies inside an input"),
        ("side.zarr", "-o side.zarr/c/new/", "it lies inside an input"),
        ("side.zarr/inner.tif", "-o side.zarr", "an input lies inside it"),
    ],
)
def test_a_side_input_is_protected(flag, side_input, outputs, cause, capsys):
    if "link.tif" in outputs:
        Path("link.tif").symlink_to("side.tif")
    tifffile.imwrite("side.zarr/inner.tif", DATA)
    message = capture_error(f"a.tif {flag} {side_input} {outputs} --force", capsys)
    assert f"{cause} ({flag} {Path(side_input)})" in message


@requires_symlinks
def test_link_targets_and_side_files_are_protected(capsys):
    zarr.open_group("a.zarr")
    Path("a.zarr/image").symlink_to("../side.zarr")
    assert "a part of a.zarr" in capture_error("a.zarr -o side.zarr --force", capsys)
    Path("a.tif.ovr").symlink_to("side.tif")
    assert "a part of a.tif" in capture_error("a.tif -o side.tif --force", capsys)


def test_the_output_directory_may_be_among_the_arguments():
    Path("out").mkdir()
    assert run_restore("a.tif out -o out --sigma 0") == 1 and Path("out/a.tif").is_file()


def test_files_without_inode_numbers_are_distinguished_by_path(monkeypatch, capsys):
    def stat_without_inode(path, **options):
        status = os.stat(path, **options)
        return os.stat_result((status.st_mode, 0, *status[2:]))

    monkeypatch.setattr(Path, "stat", stat_without_inode)
    assert run_restore("a.tif -o side.tif --sigma 0 --force") == 0
    assert "it is an input" in capture_error("a.tif --mask side.tif -o side.tif --force", capsys)


def test_an_output_inside_another_is_refused(capsys):
    assert "inside another" in capture_error("a.tif -o side.zarr --uncertainty side.zarr/std.tif --force", capsys)


@pytest.mark.parametrize("array_path", ["", "raw"])
@pytest.mark.parametrize(
    "options",
    [
        {"zarr_format": 3, "shards": (8, 16)},
        {"zarr_format": 2},
        {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
    ],
)
def test_foreign_files_in_a_store_survive_an_in_place_run(array_path, options, capsys):
    zarr.create_array("a.zarr", name=array_path, data=DATA, chunks=(8, 8), **options)
    directory = Path("a.zarr", array_path)
    names = ["README.txt", "c/0/notes.txt", "0.0.bak", "20.27", "run/1/2", "x.partial"]
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(name)
    (directory / "empty").mkdir()
    if has_link := can_create_symlinks():
        (directory / "dangling").symlink_to("absent")
    assert run_restore("a.zarr -o a.zarr --sigma 10 --dtype float32 --force") == 0 and not capsys.readouterr().err
    assert [(directory / name).read_text() for name in names] == names
    assert (directory / "empty").is_dir()
    assert not has_link or (directory / "dangling").readlink() == Path("absent")
    assert zarr.open_array(directory)[...].std(axis=0).mean() < 5
    assert run_restore("a.zarr -o b.npy --sigma 0") == 0 and "README.txt" in capsys.readouterr().err


def test_a_conversion_in_place_is_refused_if_it_drops_a_file(capsys):
    zarr.create_array("a.ome.zarr", data=DATA)
    Path("a.ome.zarr/README.txt").write_text("notes")
    assert "would destroy the files in the store" in capture_error("a.ome.zarr -o a.ome.zarr --force", capsys)


def test_an_input_that_changes_during_an_in_place_run_is_kept(monkeypatch, capsys):
    restore_array = hsa.restore

    def modify_and_restore(*arguments, **options):
        Path("a.tif").write_text("newer")
        return restore_array(*arguments, **options)

    monkeypatch.setattr(hsa, "restore", modify_and_restore)
    assert (
        run_restore("a.tif -o a.tif --sigma 10 --force") == 1 and "modified during the run" in capsys.readouterr().err
    )
    assert Path("a.tif").read_text() == "newer"


@pytest.mark.skipif(IS_WINDOWS, reason="needs the POSIX permissions of directories")
@pytest.mark.parametrize("directory", ["side.zarr", "side.zarr/c"])
def test_a_read_only_store_is_refused_before_the_restoration(directory, monkeypatch, capsys):
    monkeypatch.setattr(hsa, "restore", lambda *arguments, **options: pytest.fail("the restoration started"))
    Path(directory).chmod(0o555)
    assert f"{directory} is read-only" in capture_error("a.tif -o side.zarr --sigma 10 --force", capsys)
