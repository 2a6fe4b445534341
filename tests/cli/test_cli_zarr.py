"""From Zarr to Zarr, block by block, on threads and on a cluster."""

import socket
from pathlib import Path

import dask.array
import numpy as np
import pytest
import xarray
import zarr
from distributed import Client, LocalCluster
from support.command_line import QUICK, compute_rms, list_files, make_step_image, read_pixels, run_restore

import hsa
from hsa._pipeline.execute import restore_block
from hsa.files.zarr import blocks

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
CLEAN, NOISY = make_step_image((150, 170))


@pytest.fixture(autouse=True)
def store(working_directory, monkeypatch):
    monkeypatch.setattr(blocks, "_TARGET_BLOCK_SAMPLES", 64 * 128)
    return zarr.create_array("a.zarr", data=NOISY.round().astype("u2"), chunks=(32, 32), attributes={"a": 1})


def test_a_store_is_restored_without_being_loaded(store):
    assert run_restore("a.zarr -o b.zarr --max-pixels 10000 --compare --progress") == 0
    result = zarr.open("b.zarr")
    assert result.metadata.to_dict() == store.metadata.to_dict()
    assert compute_rms(result[...] - CLEAN) < 2 and read_pixels("b_compare.png").ndim == 3
    assert run_restore("a.zarr -o c.npy --max-pixels 10000") == 1


def test_blocks_give_what_the_library_gives_for_a_dask_array(store):
    assert run_restore("a.zarr -o b.zarr --sigma 10 --dtype float32 --workers 1") == 0
    expected = hsa.restore(dask.array.from_zarr(store), 10, **QUICK)
    np.testing.assert_array_equal(zarr.open("b.zarr")[...], expected.compute(), strict=True)


def test_a_cluster_does_the_work_and_gives_the_same_result():
    assert run_restore("a.zarr -o threads.zarr --sigma 10") == 0
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster, set_as_default=False) as client:
        assert run_restore(f"a.zarr -o cluster.zarr --sigma 10 --progress --scheduler {cluster.scheduler_address}") == 0
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 6
        assert run_restore(f"a.zarr -o b.npy --scheduler {cluster.scheduler_address}") == 1
    np.testing.assert_array_equal(zarr.open("cluster.zarr")[...], zarr.open("threads.zarr")[...])


def test_an_unreachable_scheduler_prints_one_line(monkeypatch, capsys):
    monkeypatch.setattr("hsa.cli.cluster._CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as reserved_socket:  # bound, so that nothing else listens there
        reserved_socket.bind(("127.0.0.1", 0))
        assert run_restore(f"a.zarr -o b.zarr --scheduler tcp://127.0.0.1:{reserved_socket.getsockname()[1]}") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "cannot reach the scheduler" in line


def test_a_damaged_chunk_leaves_the_old_output(capsys):
    zarr.create_array("b.zarr", data=np.arange(3))
    Path("a.zarr/c/4/4").write_bytes(Path("a.zarr/c/4/4").read_bytes()[:40])
    before = list_files()
    for output in ("b.zarr", "b.npy"):
        assert run_restore(f"a.zarr -o {output} --sigma 10 --force") == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert "damaged" in line
    assert list_files() == before and zarr.open("b.zarr")[...].tolist() == [0, 1, 2]


def test_a_store_is_replaced_in_place_but_not_written_into_itself():
    assert run_restore("a.zarr -o a.zarr/inner.zarr --sigma 10") == 1
    assert run_restore("a.zarr -o a.zarr --sigma 10 --force") == 0
    assert compute_rms(zarr.open("a.zarr")[...] - CLEAN) < 2


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("flags", ["", "--uncertainty"])
def test_xarray_reads_the_nodata_value_and_the_new_dtype(version, flags):
    clean, data = make_step_image((2, 24, 32))
    data[1, 5:9, 5:9] = np.nan
    encoding = {"heat": {"_FillValue": -9999, "dtype": "i2"}}
    xarray.Dataset({"heat": (("time", "y", "x"), data)}).to_zarr("x.zarr", zarr_format=version, encoding=encoding)
    assert run_restore(f"x.zarr -o y.zarr --sigma 10 --dtype float32 {flags}") == 0
    for name in ["y.zarr"] + ["y_std.zarr"] * bool(flags):
        np.testing.assert_array_equal(np.isnan(xarray.open_zarr(name).heat), np.isnan(data))
    result = xarray.open_zarr("y.zarr").heat
    assert result.encoding["dtype"] == "f4" and compute_rms((result.values - clean)[~np.isnan(data)]) < 3


def test_maps_and_clipping_work_block_by_block():
    zarr.create_array("mask.zarr", data=np.eye(150, 170, dtype=bool), chunks=(50, 50))
    assert run_restore("a.zarr -o b.zarr --mask mask.zarr --clip 0,175") == 0
    result, masked = zarr.open("b.zarr")[...], np.eye(150, 170, dtype=bool)
    np.testing.assert_array_equal(result[masked], NOISY.round()[masked])
    assert result[~masked].max() == 175 and compute_rms((result - CLEAN.clip(0, 175))[~masked]) < 2


def test_noise_is_estimated_from_a_store(store, capsys):
    assert hsa.cli.main(["noise", "a.zarr"]) == 0
    assert float(capsys.readouterr().out.split()[2].rstrip(",")) == pytest.approx(10, rel=0.05)


def test_the_uncertainty_of_a_store_comes_from_the_same_blocks(monkeypatch):
    expected, blocks = hsa.posterior(zarr.open("a.zarr")[...], 10, samples=0, **QUICK), []
    monkeypatch.setattr("hsa.files.load_arrays", lambda *arguments: pytest.fail("the array was loaded whole"))
    monkeypatch.setattr("hsa._tiling.threads.restore_block", lambda *a: blocks.append(a) or restore_block(*a))
    assert run_restore("a.zarr -o b.zarr --sigma 10 --dtype float32 --uncertainty") == 0 and len(blocks) == 1
    np.testing.assert_array_equal(zarr.open("b.zarr")[...], expected.mean)
    np.testing.assert_array_equal(zarr.open("b_std.zarr")[...], expected.std)
