"""A short write is an error, and leaves the old output unchanged."""

import os
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from support.command_line import read_all_files, run_restore
from support.platforms import IS_WINDOWS

from hsa.cli import main
from hsa.files.formats import FORMATS_BY_SUFFIX


@pytest.fixture(autouse=True)
def create_inputs(working_directory):
    np.save("a.npy", np.random.default_rng(0).integers(0, 256, (90, 100), "u1"))
    Path("a.pbm").write_bytes(b"P4 800 90\n" + np.load("a.npy").tobytes())


@contextmanager
def limit_file_size(size):
    resource = pytest.importorskip("resource", reason="needs the POSIX limit on the size of files")
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


@pytest.mark.parametrize("get_limit", [lambda size: size // 2, lambda size: size - 3], ids=["half", "nearly all"])
@pytest.mark.parametrize("outputs", [*(f"b{suffix}" for suffix in FORMATS_BY_SUFFIX), "b.png --compare c.jpg"])
def test_a_short_write_fails_and_keeps_the_old_file(outputs, get_limit, capsys):
    if outputs.endswith((".h5", ".hdf5")):
        pytest.importorskip("h5py")
    command_line = f"restore {'a.pbm' if outputs == 'b.pbm' else 'a.npy'} -o {outputs} --sigma 0 --force".split()
    assert main(command_line) == 0
    before = read_all_files()
    max_size = max(len(content or "") for path, content in before.items() if path.stem != "a")
    with limit_file_size(get_limit(max_size)):
        status = main(command_line)
    assert status == 1 and "cannot finish writing" in capsys.readouterr().err
    assert read_all_files() == before


@pytest.mark.parametrize("missing_bytes", [3, 2_000, 10_000, 25_000])
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_short_write_into_a_copy_of_an_hdf5_file_fails(missing_bytes, capsys):
    h5py = pytest.importorskip("h5py")
    with h5py.File("a.h5", "w") as file:  # HDF5 writes these small chunks from its cache, on closing the dataset.
        file.create_dataset("raw", data=np.load("a.npy"), chunks=(8, 8), compression=4)
    command_line = "a.h5 -o b.h5 --sigma 10 --dtype float64 --force"
    assert run_restore(command_line) == 0
    before = read_all_files()
    with limit_file_size(Path("b.h5").stat().st_size - missing_bytes):
        status = run_restore(command_line)
    assert status == 1 and "cannot finish writing" in capsys.readouterr().err
    assert read_all_files() == before


@pytest.mark.parametrize("suffix", [".tif", ".zarr"])
def test_every_file_is_on_disk_before_any_is_renamed(suffix, monkeypatch):
    synced = set()

    def record_sync(descriptor):
        if not list(Path().glob("b*")):
            synced.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", record_sync)
    assert main(f"restore a.npy -o b{suffix} --sigma 0 --compare".split()) == 0
    paths = [path for path in read_all_files() if path.is_file() or not IS_WINDOWS]  # It cannot sync a directory.
    written = {path.stat().st_ino for path in paths if path.stem != "a"}
    assert len(written) >= 2 and written <= synced
