"""An interrupted run from Zarr to Zarr resumes from its checkpoint, and leaves no temporary files."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import zarr
from distributed import LocalCluster
from support.command_line import capture_error, make_noisy_image, read_all_files, run_restore
from support.platforms import IS_WINDOWS

from hsa import files
from hsa.files.zarr import blocks

COMMAND_LINE = "a.zarr -o b.zarr --workers 1"
BLOCK_COUNT = 6
SIGKILL = 9  # On Windows, which has no such signal, os.kill terminates the process too.
# The command, in a process that sends itself a signal once two blocks are finished.
SIGNALLING_SCRIPT = """if True:
    import os, signal, sys
    from hsa._platform.console import TERMINATION_SIGNALS
    from hsa.cli import main
    from hsa.files.zarr import blocks

    def write(target, shape, checkpoints, index, block, block_id):
        if len(os.listdir(checkpoints)) == 2:
            number = int(sys.argv[1])
            if sys.platform == "win32" and number in TERMINATION_SIGNALS:  # os.kill would terminate the process.
                signal.raise_signal(number)
            else:
                os.kill(os.getpid(), number)
        return original(target, shape, checkpoints, index, block, block_id)

    for number in TERMINATION_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    original, blocks._write_block, blocks._TARGET_BLOCK_SAMPLES = blocks._write_block, write, 32 * 32
    sys.exit(main(["restore", "--prior", "pairs", "--effort", "0.2", *sys.argv[2:]]))
"""


@pytest.fixture(autouse=True)
def store(working_directory, monkeypatch):
    monkeypatch.setattr(blocks, "_TARGET_BLOCK_SAMPLES", 32 * 32)
    root = zarr.open_group("a.zarr", attributes={"kept": True})
    root.create_array("image", data=make_noisy_image((64, 96), "f4"), chunks=(16, 16), shards=(32, 32))
    root.create_array("times", data=np.arange(5))


class WriteLog(list):
    """The blocks written. After `limit` of them, `stop` is called before each."""

    limit = BLOCK_COUNT

    def stop(self):
        raise KeyboardInterrupt


@pytest.fixture
def writes(monkeypatch):
    record, original = WriteLog(), zarr.Array.__setitem__

    def record_write(array, region, block):
        if len(record) >= record.limit:
            record.stop()
        original(array, region, block)
        record.append(region)

    monkeypatch.setattr(zarr.Array, "__setitem__", record_write)
    return record


def list_workspaces():
    return list(Path().glob(".hsa-*"))


def interrupt_run(writes, command_line=COMMAND_LINE):
    writes.limit = 2
    assert run_restore(command_line) == 130 and len(list_workspaces()) == 1
    writes.clear()
    writes.limit = BLOCK_COUNT


def assert_equal_to_uninterrupted_run(writes, command_line=COMMAND_LINE):
    assert not list_workspaces()
    output, resumed = command_line.split()[2], read_all_files()
    writes.clear()
    assert run_restore(f"{command_line} --force") == 0 and len(writes) > 0
    assert read_all_files() == resumed and Path(output).is_dir()


@pytest.mark.parametrize("signal_number", [signal.SIGBREAK if IS_WINDOWS else signal.SIGHUP, signal.SIGTERM, SIGKILL])
def test_the_same_command_continues_after_a_signal(signal_number, writes):
    process = subprocess.run(
        [sys.executable, "-c", SIGNALLING_SCRIPT, str(signal_number), *COMMAND_LINE.split()],
        capture_output=True,
        text=True,
    )
    assert not Path("b.zarr").exists()
    if signal_number != SIGKILL:
        assert process.returncode == 128 + signal_number and list_workspaces()[0].name in process.stderr
    assert run_restore(COMMAND_LINE) == 0 and 0 < len(writes) <= BLOCK_COUNT - 2
    assert_equal_to_uninterrupted_run(writes)


@pytest.mark.parametrize("command_line", [COMMAND_LINE, "a.zarr -o b.ome.zarr --workers 1"])
def test_only_the_unfinished_blocks_are_written(command_line, writes, monkeypatch):
    original = zarr.create_array
    monkeypatch.setattr(
        zarr, "create_array", lambda *path, **options: original(*path, **options | {"chunks": (16, 16)})
    )
    interrupt_run(writes, command_line)
    assert run_restore(f"{command_line} --workers 2 --quiet --verbose") == 0 and len(writes) == BLOCK_COUNT - 2
    assert_equal_to_uninterrupted_run(writes, command_line)


def test_a_finished_block_that_did_not_reach_the_disk_is_written_again(writes):
    interrupt_run(writes)
    chunk = next(list_workspaces()[0].glob("*/b.zarr/image/c/*/*"))
    chunk.rename(chunk.with_suffix(".abc.partial"))
    assert run_restore(COMMAND_LINE) == 0 and len(writes) == BLOCK_COUNT - 1
    assert_equal_to_uninterrupted_run(writes)


@pytest.mark.parametrize("change", ["flag", "a.zarr/image", "sigma.zarr"])
def test_a_changed_flag_or_input_discards_the_checkpoint(change, writes):
    for path, data in {"a.zarr/image": make_noisy_image((64, 96), "f4"), "sigma.zarr": np.full((64, 96), 10.0)}.items():
        zarr.create_array(path, data=data, chunks=(32, 32), compressors=None, overwrite=True)
    command_line = f"{COMMAND_LINE} --sigma sigma.zarr"
    interrupt_run(writes, command_line)
    if change == "flag":
        command_line += " --rng 1"
    else:  # The size, the inode and the modification time stay the same.
        chunk = Path(change, "c/0/0")
        status = chunk.stat()
        chunk.write_bytes((2 * np.fromfile(chunk, zarr.open(change).dtype)).tobytes())
        os.utime(chunk, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert run_restore(command_line) == 0 and len(writes) == BLOCK_COUNT
    assert_equal_to_uninterrupted_run(writes, command_line)


def test_blocks_of_the_image_are_never_resumed_as_uncertainty(writes):
    writes.limit = BLOCK_COUNT + 2
    assert run_restore(f"{COMMAND_LINE} --uncertainty c.zarr") == 130
    writes.clear()
    writes.limit, command_line = 2 * BLOCK_COUNT, "a.zarr -o c.zarr --workers 1 --uncertainty b.zarr"
    assert run_restore(command_line) == 0 and len(writes) == 2 * BLOCK_COUNT
    assert_equal_to_uninterrupted_run(writes, command_line)


def test_an_invalid_command_keeps_the_checkpoint(writes, capsys):
    interrupt_run(writes)
    assert "none of its arrays" in capture_error(f"{COMMAND_LINE} --array absent", capsys)
    assert run_restore(COMMAND_LINE) == 0 and len(writes) == BLOCK_COUNT - 2


def test_a_run_on_a_cluster_continues_after_sigterm(writes):
    released = threading.Event()

    def stop():  # The worker is still running when the command has ended.
        if not released.is_set():
            signal.raise_signal(signal.SIGTERM)
            released.wait(60)

    writes.limit, writes.stop = 2, stop
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1, "protocol": "tcp"}
    with LocalCluster(n_workers=1, processes=False, **options) as cluster:
        command_line = f"{COMMAND_LINE} --scheduler {cluster.scheduler_address}"
        status = run_restore(command_line)
        released.set()
        assert status == 143 and run_restore(command_line) == 0 and len(writes) <= BLOCK_COUNT + 1
    assert_equal_to_uninterrupted_run(writes)


def test_two_runs_do_not_write_one_output(capsys):
    with files.stage_outputs(Path("b.npy")) as (staging_path,):
        assert "another run is writing it" in capture_error("a.zarr -o b.npy", capsys)
        staging_path.write_text("the first")
    assert Path("b.npy").read_text() == "the first" and not list_workspaces()


def test_the_staging_directory_of_a_killed_run_is_deleted():
    script = "import os, pathlib; from hsa import files\n"
    script += "with files.stage_outputs(pathlib.Path('b.npy')) as (path,): "
    script += "    path.write_text('half'); os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", script], check=False)
    assert len(list_workspaces()) == 1 and run_restore("a.zarr -o b.npy") == 0 and not list_workspaces()
