"""Dask arrays and DataArrays."""

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from distributed import Client, LocalCluster
from support.blocks import LOW_EFFORT_OPTIONS, add_float32_noise, make_tiles
from support.images import make_scene

import hsa
from hsa._pipeline import grid
from hsa._tiling import sample as dask_sample
from hsa._tiling import threads as in_threads

SHAPE = (650, 900)  # four blocks


@pytest.fixture(scope="module")
def g():
    return add_float32_noise(make_tiles(SHAPE))


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def make_lazy_noise(shape, chunks, sigma=lambda chunk_index: 3.0, chunks_read=None):
    """Return noise with a mean of 100. Each chunk appends its index to `chunks_read` when it is computed."""

    def generate_chunk(block_info):
        chunk_index = block_info[None]["chunk-location"]
        if chunks_read is not None:
            chunks_read.append(chunk_index)
        return add_float32_noise(
            np.full(block_info[None]["chunk-shape"], 100, np.float32), sigma(chunk_index), chunk_index
        )

    chunks = da.core.normalize_chunks(chunks, shape)
    return da.map_blocks(generate_chunk, chunks=chunks, meta=np.empty((0,) * len(shape), np.float32), dtype=np.float32)


def fail_on_compute(*arguments, **options):
    raise AssertionError("something was computed")


def test_nothing_is_computed_until_requested(g):
    lazy = da.from_array(g.astype(np.int16), (200, 300))
    with dask.config.set(scheduler=fail_on_compute):
        results = [
            hsa.restore(lazy),
            hsa.restore(lazy, lazy.std()),
            hsa.restore(lazy, abs(lazy), mask=lazy > 200, init=lazy, fill=True),
            hsa.restore(lazy, noise=hsa.noise.Poisson(abs(lazy) + 1)),
            hsa.restore(xr.DataArray(lazy)).data,
        ]
    for result in results:
        assert isinstance(result, da.Array)
        assert (result.chunks, result.dtype) == (lazy.chunks, np.float32)


@pytest.mark.parametrize(
    "chunks", [-1, 256, ((1, 500, 3, 146), (510, 1, 2, 387)), (7, 450)], ids=["one", "even", "ragged", "thin"]
)
def test_any_chunks_give_bitwise_equal_results(g, chunks):
    np.testing.assert_array_equal(
        hsa.restore(da.from_array(g, chunks), 12, **LOW_EFFORT_OPTIONS), hsa.restore(g, 12, **LOW_EFFORT_OPTIONS)
    )


def test_every_scheduler_resolves_the_same_noise_and_prior(g, client):
    lazy, expected = hsa.restore(da.from_array(g, (333, 250)), effort=0.05), hsa.restore(g, effort=0.05)
    for scheduler in ("synchronous", "threads", client):
        np.testing.assert_array_equal(lazy.compute(scheduler=scheduler), expected)


def test_zarr_to_zarr_and_persisted_arrays_on_a_cluster(g, client, tmp_path, monkeypatch):
    monkeypatch.setattr("hsa._tiling.dask.MAX_SAMPLE_SIZE", 0)  # as for a large array, whose chunks are read twice
    with_missing = np.where(np.arange(SHAPE[1]) > 400, np.nan, g)
    expected = hsa.restore(with_missing, fill=True, **LOW_EFFORT_OPTIONS)
    da.from_array(with_missing, 256).to_zarr(tmp_path / "in.zarr")
    source = da.from_zarr(tmp_path / "in.zarr")
    with dask.config.set(scheduler=client):
        hsa.restore(source, fill=True, **LOW_EFFORT_OPTIONS).to_zarr(tmp_path / "out.zarr")
        np.testing.assert_array_equal(zarr.open_array(tmp_path / "out.zarr")[:], expected)
        for other in (client.persist(source) + 0, source[::-1][::-1]):
            np.testing.assert_array_equal(hsa.restore(other, fill=True, **LOW_EFFORT_OPTIONS), expected)


@pytest.mark.parametrize("fill", [False, True])
@pytest.mark.parametrize("lazy", ["g sigma mask init", "g", "mask"])
def test_masks_and_maps_may_be_lazy_or_not(g, lazy, fill):
    mask = np.zeros(SHAPE, bool)
    mask[450:, 300:800] = True
    arrays = {"g": g, "sigma": np.linspace(5, 20, SHAPE[1])[None], "mask": mask, "init": g[::-1]}
    mixed = arrays | {name: da.from_array(arrays[name], 200 + 50 * k) for k, name in enumerate(lazy.split())}
    result = hsa.restore(**mixed, fill=fill, **LOW_EFFORT_OPTIONS).compute()
    np.testing.assert_array_equal(result, hsa.restore(**arrays, fill=fill, **LOW_EFFORT_OPTIONS))
    np.testing.assert_array_equal(np.isnan(result), mask & (not fill))


def test_a_masked_dask_array_stays_masked(g):
    masked = np.ma.masked_invalid(np.where(g > 230, np.inf, g))
    result = hsa.restore(da.from_array(masked, 300), 12, **LOW_EFFORT_OPTIONS).compute()
    np.testing.assert_array_equal(result.mask, masked.mask)
    np.testing.assert_array_equal(result.data, hsa.restore(masked, 12, **LOW_EFFORT_OPTIONS).data)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((0, 4), {}),
        ((1, 9), {}),
        ((600_000,), {}),
        ((40, 50, 3), {}),
        ((70, 64, 64, 2), {"axes": (1, 2)}),
        ((20, 30, 40), {"spacing": (3, 1, 1)}),
        ((50, 60), {"estimate": "map"}),
    ],
)
def test_all_kinds_of_axes(shape, options):
    counts = np.random.default_rng(0).poisson(50, shape).astype(np.uint8)
    lazy = da.from_array(counts, tuple(n // 3 + 1 for n in shape))
    result, expected = (hsa.restore(x, 7, **options, **LOW_EFFORT_OPTIONS) for x in (lazy, counts))
    np.testing.assert_array_equal(result.compute(), expected, strict=True)


def test_a_corner_of_more_than_2_to_the_31_pixels_reads_few_chunks():
    chunks_read = []
    lazy = make_lazy_noise((49_152, 49_152), 1024, chunks_read=chunks_read)
    assert lazy.size > 2**31
    corner = hsa.restore(lazy, 3, **LOW_EFFORT_OPTIONS)[-100:, -100:].compute()
    assert corner.std() < 1.5
    assert sorted(chunks_read) == [(46, 46), (46, 47), (47, 46), (47, 47)]


def test_noise_and_prior_come_from_a_bounded_sample():
    chunks_read = []
    lazy = make_lazy_noise((65_536, 65_536), 256, chunks_read=chunks_read)
    assert hsa.estimate_noise(lazy).sigma == pytest.approx(3, rel=0.03)
    assert isinstance(hsa.choose_prior(lazy, effort=0.05), hsa.priors.Prior)
    assert len(chunks_read) == 2 * 25


def test_each_of_many_frames_keeps_its_own_noise_level(monkeypatch):
    monkeypatch.setattr(dask_sample, "MAX_SAMPLE_SIZE", 2**17)
    sigmas = np.where(np.arange(30) % 3 == 0, 2.0, 10.0)
    lazy = make_lazy_noise((30, 128, 128), (1, 128, 128), lambda chunk_index: sigmas[chunk_index[0]])
    np.testing.assert_allclose(hsa.estimate_noise(lazy, axes=(1, 2)).sigma.ravel(), sigmas, rtol=0.1)
    blind, specified = (
        hsa.restore(lazy, s, axes=(1, 2), **LOW_EFFORT_OPTIONS).std((1, 2)) for s in (None, sigmas[:, None, None])
    )
    np.testing.assert_allclose(blind, specified, rtol=0.2)


@pytest.mark.parametrize(("side", "chunks"), [(64, (7, 64, 64)), (192, (3, 96, 192))], ids=["small", "split"])
def test_an_atypical_frame_that_the_sample_misses_is_treated_as_in_memory(side, chunks, monkeypatch):
    monkeypatch.setattr(dask_sample, "MAX_SAMPLE_SIZE", 2**15)
    monkeypatch.setitem(grid.BLOCK_PIXELS, 2, 2**13)
    monkeypatch.setitem(grid.HALO, 2, 4)
    truth = make_scene(side, side) + 3 * np.sin(np.arange(side) / 2)
    g = add_float32_noise(np.broadcast_to(truth, (12, side, side)), np.where(np.arange(12) == 1, 2, 30)[:, None, None])
    lazy, in_memory = (
        hsa.restore(x, axes=(1, 2), **LOW_EFFORT_OPTIONS)[:2] - truth for x in (da.from_array(g, chunks), g)
    )
    errors = lazy.compute().std((1, 2))
    assert errors[1] < 2
    np.testing.assert_allclose(errors, in_memory.std((1, 2)), rtol=0.1)


def test_similar_frames_share_the_noise_of_each_channel(monkeypatch):
    monkeypatch.setattr(dask_sample, "MAX_SAMPLE_SIZE", 2**17)
    lazy = make_lazy_noise((30, 2, 128, 128), (1, 1, 128, 128), lambda chunk_index: (2.0, 10.0)[chunk_index[1]])
    sigma = hsa.estimate_noise(lazy, axes=(2, 3)).sigma
    np.testing.assert_allclose(sigma, np.reshape([2.0, 10.0], (1, 2, 1, 1)), rtol=0.05, strict=True)


@pytest.mark.parametrize("background", [0, np.nan])
def test_data_that_the_sample_misses_is_restored(background):
    patch = add_float32_noise(np.full((200, 200), 100, np.float32))
    lazy = da.full((8192, 8192), background, dtype=np.float32, chunks=1024)
    lazy[100:300, 100:300] = patch
    assert hsa.restore(lazy, effort=0.2)[100:300, 100:300].std().compute() < patch.std() / 3


@pytest.mark.parametrize(("chunks", "threads"), [(512, 1), (-1, 4)])
def test_tasks_share_the_threads(g, chunks, threads, monkeypatch):
    thread_counts, original = set(), in_threads.restore_block

    def record_threads(observation, plan, progress):
        thread_counts.add(plan.options.threads)
        return original(observation, plan, progress)

    monkeypatch.setattr(in_threads, "restore_block", record_threads)
    monkeypatch.setattr(in_threads, "MIN_ACTIVE_BYTES", 0)  # One block at a time gets all of its task's threads.
    hsa.restore(da.zeros((1024, 1024), chunks=chunks), 1, workers=4, **LOW_EFFORT_OPTIONS).compute()
    assert thread_counts == {threads}


def test_bad_arguments_raise_immediately_and_bad_values_when_computed():
    lazy = da.ones((20, 30), chunks=10)
    with pytest.raises(ValueError, match="mask has shape"):
        hsa.restore(lazy, 1, mask=lazy.T > 0)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        hsa.restore(lazy[lazy[:, 0] > 0], 1)
    with pytest.warns(UserWarning, match="progress"):
        hsa.restore(lazy, 1, progress=True)
    for message, result in {
        "g holds infinity": hsa.restore(lazy * np.inf, 1),
        "init holds infinity": hsa.restore(lazy, 1, init=lazy * np.inf),
        "sigma must be 0 or more": hsa.restore(lazy, -lazy),
    }.items():
        with pytest.raises(ValueError, match=message):
            result.compute()


@pytest.mark.parametrize("lazy", [False, True])
def test_a_data_array_keeps_its_labels_and_aligns_by_name(lazy):
    values = add_float32_noise(make_tiles((3, 40, 40), 20))
    coordinates = {"t": [1, 2, 4], "x": np.arange(40) / 2, "height": 3.0}
    labelled = xr.DataArray(values, coordinates, ("t", "y", "x"), "rain", {"units": "mm"})
    labelled.encoding = {"dtype": "uint8"}
    labelled = labelled.chunk(t=1) if lazy else labelled
    sigma, mask = xr.DataArray([10, 12, 14], dims="t"), xr.DataArray(np.eye(40, k=5) > 0, dims=("x", "y"))
    result = hsa.restore(labelled, sigma, mask=mask, axes=("y", "x"), **LOW_EFFORT_OPTIONS)
    assert isinstance(result.data, da.Array) == lazy
    assert (result.encoding, labelled.encoding) == ({}, {"dtype": "uint8"})
    expected = hsa.restore(
        values, sigma.data[:, None, None], mask=mask.data.T[None], series_axis=0, **LOW_EFFORT_OPTIONS
    )
    xr.testing.assert_identical(result, labelled.copy(data=expected))
    with pytest.raises(ValueError, match="axes names 'z'"):
        hsa.restore(labelled, 1, axes=("z", "x"))
    with pytest.raises(ValueError, match="sigma has the dimensions"):
        hsa.restore(labelled, sigma.rename(t="time"), axes=(1, 2))
