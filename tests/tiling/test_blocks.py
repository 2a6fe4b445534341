"""Arrays in memory that are restored block by block."""

import math
import sys
import threading
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.blocks import LOW_EFFORT_OPTIONS, add_float32_noise, make_tiles
from support.processes import run_in_subprocess

import hsa
from hsa._data.axes import resolve_axes
from hsa._pipeline.grid import plan_grid


def build_grid(shape, channel_axis=None, axes=None):
    return plan_grid(shape, resolve_axes(shape, channel_axis, axes))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.integers(1, 700) | st.integers(1, 40_000), min_size=1, max_size=3),
    st.lists(st.integers(1, 300), max_size=2),
    st.sampled_from([1, 3, 200]),
)
def test_the_grid_covers_any_shape_with_blocks_of_bounded_size(spatial, frames, channels):
    shape = (*frames, *spatial, channels)
    grid = build_grid(shape, -1, range(len(frames), len(shape) - 1))
    sides = [np.diff(edges) for edges in grid.edges]
    assert tuple(side.sum() for side in sides) == shape
    assert all(side.min() >= max(1, margin) for side, margin in zip(sides, grid.get_margins(True), strict=True))
    assert len(sides[-1]) == 1
    assert math.prod(int(side.max()) for side in sides[:-1]) <= 2**22


def test_a_700_pixel_image_is_one_block_and_small_frames_are_batched():
    assert build_grid((700, 700)).edges == ((0, 700), (0, 700))
    assert build_grid((128, 64, 64), axes=(1, 2)).edges == ((0, 64, 128), (0, 64), (0, 64))
    assert build_grid((2, 600, 600), axes=(1, 2)).edges == ((0, 1, 2), (0, 600), (0, 600))


@pytest.mark.parametrize(("shape", "side"), [((560, 1040), 20), ((64, 200, 336), 10)])
def test_seams_lose_little_and_would_lose_much_without_a_halo(shape, side, monkeypatch):
    truth = make_tiles(shape, side)  # With many low-contrast edges, the error hardly depends on the seed.
    g, near_seam = add_float32_noise(truth, 30), np.zeros(shape, bool)
    for axis, edges in enumerate(build_grid(shape).edges):
        for edge in edges[1:-1]:
            near_seam.swapaxes(0, axis)[edge - 2 : edge + 2] = True

    def measure_psnr():
        result = hsa.restore(g, 30, prior="hard_edges", effort=0.3)
        return np.array([hsa.scenes.psnr(result[index], truth[index]) for index in (..., near_seam)])

    blocks = measure_psnr()
    monkeypatch.setattr("hsa._pipeline.grid.HALO", dict.fromkeys((1, 2, 3), 0))
    without_halo = measure_psnr()
    monkeypatch.setattr("hsa._pipeline.grid.MAX_UNSPLIT_BLOCKS", math.inf)
    unsplit = measure_psnr()
    assert np.all(unsplit - blocks < [0.1, 0.5])
    assert unsplit[1] - without_halo[1] > 0.5


def test_threads_and_memory_maps_give_bitwise_equal_results(tmp_path):
    g = add_float32_noise(make_tiles((16, 400, 400)))
    np.save(tmp_path / "g.npy", g)
    single_threaded = hsa.restore(g, 12, axes=(1, 2), workers=1, **LOW_EFFORT_OPTIONS)
    mapped = hsa.restore(np.load(tmp_path / "g.npy", "r"), 12, axes=(1, 2), workers=6, **LOW_EFFORT_OPTIONS)
    assert type(mapped) is np.ndarray
    np.testing.assert_array_equal(mapped, single_threaded)


def test_blocks_draw_different_random_numbers():
    frame = add_float32_noise(make_tiles((400, 400)))
    first, second = hsa.restore([frame, frame], 12, axes=(1, 2), **LOW_EFFORT_OPTIONS)
    assert np.mean(first != second) > 0.9


def test_side_inputs_are_split_with_the_image():
    g = add_float32_noise(make_tiles((600, 1100)))
    sigma, mask = np.full((1, 1100), 12.0), np.zeros(g.shape, bool)
    sigma[:, 500:530], mask[505:520, 900:] = 0, True
    result = hsa.restore(g, sigma, mask=mask, init=g, **LOW_EFFORT_OPTIONS)
    np.testing.assert_array_equal(np.isnan(result), mask)
    np.testing.assert_array_equal(result[:, 500:530], g[:, 500:530])
    assert np.mean(result[:, 530:560] != g[:, 530:560]) > 0.9


def test_a_missing_region_that_covers_whole_blocks_is_filled_without_steps():
    truth = np.tile(np.linspace(1000, 1200, 1700, dtype=np.float32), (600, 1))
    g = add_float32_noise(truth, 2)
    g[:, 400:1300] = np.nan
    hole = hsa.restore(g, 2, fill=True, **LOW_EFFORT_OPTIONS)[:, 400:1300]
    assert np.abs(hole - truth[:, 400:1300]).max() < 53  # half the ramp's increase across the missing region
    assert np.abs(np.diff(hole.mean(axis=0))).max() < 2
    np.testing.assert_array_equal(np.isnan(hsa.restore(g, 2, **LOW_EFFORT_OPTIONS)), np.isnan(g))


def test_only_a_frame_without_any_data_cannot_be_filled():
    g = np.full((2, 600, 1100), np.nan, np.float32)
    g[0, 3, 3] = 7
    with pytest.raises(ValueError, match="fill=True needs some data"):
        hsa.restore(g, 1, axes=(1, 2), fill=True, **LOW_EFFORT_OPTIONS)
    assert abs(np.median(hsa.restore(g[0], 1, fill=True, **LOW_EFFORT_OPTIONS)) - 7) < 0.5


def test_sparse_counts_keep_their_total_across_blocks():
    g = np.random.default_rng(0).poisson(make_tiles((600, 1100)) / 1000).astype(np.uint8)
    result = hsa.restore(g, noise=hsa.noise.Poisson(), **LOW_EFFORT_OPTIONS)
    assert result.min() >= 0
    assert result.sum(dtype=float) == pytest.approx(g.sum(), rel=0.01)


def test_progress_increases_in_small_steps():
    reports = []
    hsa.restore(
        add_float32_noise(make_tiles((1024, 2048))), 12, workers=1, progress=reports.append, **LOW_EFFORT_OPTIONS
    )
    steps = np.diff([0, *reports])
    assert reports[-1] == 1
    assert steps.min() >= 0
    assert steps.max() < 0.14  # one block of eight


def test_parallel_blocks_report_to_the_calling_thread_and_stop_when_it_raises():
    callers, initial_thread_count = set(), threading.active_count()

    def interrupt(fraction):
        callers.add(threading.current_thread())
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        g = np.zeros((2048, 2048), np.float32)
        hsa.restore(g, 1, prior="hard_edges", effort=1000, workers=2, progress=interrupt)
    assert callers == {threading.current_thread()}
    assert threading.active_count() == initial_thread_count


def test_an_error_in_a_parallel_block_reaches_the_caller():
    g = np.ones((2048, 2048), np.float32)
    g[5, 600] = -1
    with pytest.raises(ValueError, match="negative counts"):
        hsa.restore(g, noise=hsa.noise.Poisson(), workers=2, **LOW_EFFORT_OPTIONS)


@pytest.mark.memory
@pytest.mark.parametrize("side", [2000, 2048])
def test_four_megapixels_need_under_20_bytes_per_pixel(side):
    g = add_float32_noise(make_tiles((side, side)))
    tracemalloc.start()
    try:
        hsa.restore(g, prior="photo", effort=0.35, workers=16)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 4 < peak / g.size < 20


@pytest.mark.memory
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_memory_limit_raises_memory_error():
    program = """if True:
        import resource, numpy as np, hsa
        g = np.ones((2048, 2048), np.float32)
        hsa.restore(g[:64, :64], 1)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        # Too little for the result, then for a block beside it, then for a memory map's worth of pixels.
        for spare_megabytes, image in (8, g), (19, g), (19, np.broadcast_to(1.0, (10**6, 10**6))):
            resource.setrlimit(resource.RLIMIT_AS, (used + spare_megabytes * 2**20, -1))
            for workers in 1, 2:
                try:
                    hsa.restore(image, 1, prior="hard_edges", workers=workers)
                except MemoryError:
                    print("MemoryError")
    """
    assert run_in_subprocess(program).split() == ["MemoryError"] * 6


@pytest.mark.memory
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_constant_over_ten_thousand_calls():
    program = """if True:
        import resource, numpy as np, hsa
        g = np.random.default_rng(0).normal(size=(12, 12))
        for call in range(10_001):
            hsa.restore(g, 1 + call / 1e4, prior="hard_edges", effort=0.01, rng=call)
            if call in (1000, 10_000):
                print(int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize())
    """
    early, late = map(int, run_in_subprocess(program).split())
    assert late - early < 9000 * 64  # less than one array a call
