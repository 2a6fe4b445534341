"""The command under the rules of each operating system for names, open files and consoles."""

import os
import shutil
import stat
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import zarr
from support.command_line import QUICK, capture_error, list_files, make_noisy_image, run_restore
from support.platforms import IS_WINDOWS, requires_windows

import hsa
from hsa import files
from hsa._platform import filesystem
from hsa.cli import main

DATA = make_noisy_image((24, 32))
NON_ASCII_NAME = "Probe 5 µm [細胞]"


@pytest.fixture(autouse=True)
def create_input(working_directory):
    np.save("a.npy", DATA)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".zarr", ".h5", ".nii.gz", ".fits", ".mrc"])
def test_a_non_ascii_path_is_written_and_replaced_in_place(suffix):
    if suffix == ".h5":
        pytest.importorskip("h5py")
    Path(NON_ASCII_NAME).mkdir()
    path = Path(NON_ASCII_NAME, NON_ASCII_NAME + suffix)
    for source in "a.npy", str(path):
        assert main(["restore", source, "-o", str(path), "--sigma", "0", "--force"]) == 0
    assert os.listdir(NON_ASCII_NAME) == [path.name]
    np.testing.assert_array_equal(np.squeeze(files.read(path).images[0].data), DATA)


def test_bytes_that_text_mode_would_change_are_written_unchanged():
    data = np.frombuffer(b"\r\n\n\x1a" * 16, "u1").reshape(8, 8)
    np.save("a.npy", data)
    assert run_restore("a.npy -o b.npy --sigma 0") == 0
    np.testing.assert_array_equal(np.load("b.npy"), data)


def test_names_outside_the_encoding_of_a_pipe_are_printed():
    shutil.copy("a.npy", f"{NON_ASCII_NAME}.npy")
    inputs = [f"{NON_ASCII_NAME}.npy", f"{NON_ASCII_NAME}.tif"]
    for command in ["noise"], ["restore", "-o", "out", "--sigma", "0", "--progress"]:
        process = subprocess.run(
            [sys.executable, "-m", "hsa", *command, *inputs],
            env=os.environ | {"PYTHONIOENCODING": "cp1252"},
            capture_output=True,
            encoding="cp1252",
        )
        assert "5 µm [??].npy" in process.stdout and process.stderr.endswith(".tif: no such file\n")


def test_an_output_just_below_the_path_limit_of_windows_is_written():
    """Its staging path is above the limit."""
    directory = Path("d" * (240 - len(str(Path.cwd()))))
    directory.mkdir()
    for _ in range(2):
        assert run_restore(f"a.npy -o {directory}/b.zarr --sigma 0 --force") == 0
    assert os.listdir(directory) == ["b.zarr"]
    np.testing.assert_array_equal(zarr.open_array(directory / "b.zarr"), DATA)


def test_outputs_that_differ_only_in_case_do_not_replace_each_other():
    ignores_case = Path("A.NPY").exists()
    assert run_restore("a.npy -o b.npy --uncertainty B.npy --sigma 10 --force") == ignores_case
    assert list_files() == (["a.npy"] if ignores_case else ["B.npy", "a.npy", "b.npy"])


def test_a_store_with_a_read_only_file_is_replaced_completely():
    zarr.create_array("b.zarr", data=DATA + 1)
    Path("b.zarr/zarr.json").chmod(stat.S_IREAD)
    assert run_restore("a.npy -o b.zarr --sigma 0 --force") == 0 and sorted(os.listdir()) == ["a.npy", "b.zarr"]
    np.testing.assert_array_equal(zarr.open_array("b.zarr"), DATA)


def test_wildcards_are_expanded_only_where_the_shell_does_not(capsys):
    Path("plate[1]").mkdir()
    for name in "b1.npy", "b2.npy", "c.npy":
        shutil.copy("a.npy", Path("plate[1]", name))
    assert run_restore("plate[1]/b?.npy *.npy absent*.npy -o out --sigma 0") == 1
    assert "absent*.npy: no such file" in capsys.readouterr().err
    assert sorted(path.name for path in Path().glob("out/*")) == ["a.npy", "b1.npy", "b2.npy"] * IS_WINDOWS


def test_a_memory_map_is_released_after_a_restoration():
    """Windows does not delete a file that is mapped."""
    result = hsa.restore(np.load("a.npy", mmap_mode="r"), 10, **QUICK)
    Path("a.npy").unlink()
    np.testing.assert_array_equal(result, hsa.restore(DATA, 10, **QUICK))


@requires_windows
@pytest.mark.parametrize("name", ["nul.tif", "12:30.tif", "why?.tif"])
def test_a_reserved_name_is_rejected(name, capsys):
    assert "Windows reserves" in capture_error(f"a.npy -o {name} --sigma 0 --force", capsys)


@requires_windows
def test_an_open_or_read_only_output_is_refused_before_the_restoration(monkeypatch, capsys):
    monkeypatch.setattr(hsa, "restore", lambda *arguments, **options: pytest.fail("the restoration started"))
    monkeypatch.setattr(filesystem, "_RETRY_DELAYS_SECONDS", ())
    output = Path(shutil.copy("a.npy", "b.npy"))
    with output.open("rb"):
        assert "close any program that has it open" in capture_error("a.npy -o b.npy --sigma 10 --force", capsys)
    output.chmod(stat.S_IREAD)
    assert "it is read-only" in capture_error("a.npy -o b.npy --sigma 10 --force", capsys)


@requires_windows
def test_a_file_that_a_scanner_opens_briefly_is_renamed():
    with files.stage_outputs(Path("b.npy")) as (staging_path,):
        staging_path.write_text("new")
        threading.Timer(0.3, staging_path.open("rb").close).start()
    assert Path("b.npy").read_text() == "new" and list_files() == ["a.npy", "b.npy"]


@requires_windows
@pytest.mark.parametrize(
    ("path", "long_path"), [(r"C:\data\a", r"\\?\C:\data\a"), (r"\\server\share\a", r"\\?\UNC\server\share\a")]
)
def test_the_long_path_prefix_of_drives_and_shares(path, long_path):
    assert {str(filesystem.add_long_path_prefix(Path(name))) for name in (path, long_path)} == {long_path}
    assert {str(filesystem.remove_long_path_prefix(Path(name))) for name in (path, long_path)} == {path}
