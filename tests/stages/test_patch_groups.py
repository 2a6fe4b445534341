"""Groups of similar patches against a plain NumPy implementation, and the refinement that reads them."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from support.images import add_gaussian_noise, compute_psnr_gain

import hsa
from hsa._platform import runtime
from hsa._stages import patch_groups
from hsa._stages.repetition import measure_repetition
from hsa.scenes import regions

SIDE, RADIUS = 8, 32


def make_texture(shape, seed=0):
    return 10 * ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.5, axes=(1, 2))


def filter_groups_by_svd(estimate, sigma, residual, groups):
    sums = np.zeros((3, *estimate.shape))
    for group in groups:
        corners = zip(*np.unravel_index(group, estimate.shape), strict=True)
        indices = [np.s_[frame, row : row + SIDE, column : column + SIDE] for frame, row, column in corners]
        patches, residuals = (np.array([x[index].ravel() for index in indices]) for x in (estimate, residual))
        patches = (patches - patches.mean()) / [[sigma[index][SIDE // 2, SIDE // 2]] for index in indices]
        patches /= np.sqrt(1 + np.mean(patches**2) / patch_groups.MAX_CONTRAST_SIGMAS**2)
        left, values, right = np.linalg.svd(patches, full_matrices=False)
        gains = values**2 / (values**2 + patch_groups.RIDGE)
        across, within = left * gains @ left.T, right.T * gains @ right
        weights = 1 / np.maximum((across**2).sum(1), 1 / len(group))
        terms = np.array([across @ residuals @ within, across @ patches @ within - patches, np.ones_like(patches)])
        for k, index in enumerate(indices):
            sums[:, *index] += weights[k] * terms[:, k].reshape(3, SIDE, SIDE)
    return sums[:2] / sums[2]


@pytest.mark.parametrize("shape", [(1, 16, 16), (2, 21, 90), (1, 83, 17)])
def test_each_group_holds_the_nearest_patches_of_its_frame(shape):
    estimate = make_texture(shape).astype(np.float32)
    windows = sliding_window_view(estimate, (SIDE, SIDE), (1, 2))
    for group in patch_groups.match_patches(estimate):
        frames, rows, columns = np.unravel_index(group, shape)
        distances = ((windows[frames[0]] - windows[frames[0], rows[0], columns[0]]) ** 2).sum((2, 3))
        first_row, first_column = max(rows[0] - RADIUS, 0), max(columns[0] - RADIUS, 0)
        candidates = distances[first_row : rows[0] + RADIUS + 1, first_column : first_column + 2 * RADIUS]
        assert (frames == frames[0]).all() and len(set(group)) == len(group)
        np.testing.assert_allclose(distances[rows, columns], np.sort(candidates, None)[: len(group)], rtol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "contrast", "offset"), [("f4", 1, 0), ("f4", 0, 3), ("f4", 1e4, 0), ("f8", 1, 1e9), ("f8", 1e30, 0)]
)
def test_the_filter_matches_a_singular_value_decomposition(dtype, contrast, offset):
    rng, shape = np.random.default_rng(1), (2, 20, 35)
    estimate = (contrast * make_texture(shape) + offset).astype(dtype)
    sigma, residual = rng.uniform(0.5, 2, shape), rng.normal(size=shape)
    groups = patch_groups.match_patches(estimate)
    expected = filter_groups_by_svd(estimate.astype(float), sigma, residual, groups)
    np.testing.assert_allclose(patch_groups.filter_groups(estimate, sigma, residual, groups)[:2], expected, atol=0.02)


def test_the_result_depends_on_neither_the_threads_nor_the_instruction_set(monkeypatch):
    estimate, residual = (make_texture((2, 70, 75), seed).astype(np.float32) for seed in (0, 1))
    results = []
    for threads, instruction_set in enumerate((*runtime.SUPPORTED, runtime.SUPPORTED[0]), 1):
        monkeypatch.setattr(runtime, "instruction_set", instruction_set)
        groups = patch_groups.match_patches(estimate, threads)
        results.append(patch_groups.filter_groups(estimate, np.ones(1), residual, groups, threads).tobytes())
    assert len(set(results)) == 1


@pytest.mark.parametrize("effort", [1, 2])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_refinement_uses_the_repeats_of_a_motif(channel_count, effort):
    motif = make_texture((channel_count, 23, 19))
    truth = np.moveaxis(np.tile(15 * motif, (1, 6, 7)), 0, -1).squeeze()
    g = add_gaussian_noise(truth, 25)
    assert compute_psnr_gain(hsa.restore(g, 25, effort=effort), hsa.restore(g, 25, effort=0.99), truth) > 0.5


@pytest.mark.parametrize("channel_count", [1, 3])
def test_the_default_refines_only_the_frames_that_repeat(channel_count):
    lattice, texture = np.tile(make_texture((1, 23, 19))[0], (6, 7))[:128, :128], make_texture((1, 128, 128))[0]
    frames = np.stack([15 * texture, 15 * lattice, regions((128, 128), 3), 0 * texture, -20 * lattice])
    truth = frames[..., None] * np.linspace(1, 0.7, channel_count)
    sigma = np.random.default_rng(0).uniform(20, 30, (len(frames), 1, 1, channel_count))
    g = truth + sigma * add_gaussian_noise(0 * truth, 1)
    refined, unrefined = (
        hsa.restore(g, sigma, axes=(1, 2), channel_axis=3, prior="photo", effort=effort) for effort in (1, 0.99)
    )
    assert (refined != unrefined).any((1, 2, 3)).tolist() == [False, True, False, False, True]
    assert all(compute_psnr_gain(refined[k], unrefined[k], truth[k]) > 0.5 for k in (1, 4))


def test_repetition_is_the_same_in_every_orientation_and_grows_with_the_area_that_repeats():
    lattice, texture = np.tile(make_texture((1, 11, 9)), (1, 24, 29))[:, :200, :256], make_texture((1, 200, 256))
    scores = []
    for width in (0, 64, 128, 256):
        image = np.where(np.arange(256) < width, lattice, texture)
        views = image, image[:, ::-1], image[:, :, ::-1], image.swapaxes(1, 2)
        scores.append([measure_repetition(view, np.ones(1)).item() for view in views])
    assert np.ptp(scores, 1).max() < 0.01 and np.diff(scores, axis=0).min() > 0.1


@pytest.mark.parametrize("sigma", [0.01, 5, 50])
def test_a_higher_effort_does_not_harm_a_scene(sigma):
    truth = regions((128, 128), 3)
    g = add_gaussian_noise(truth, sigma)
    assert compute_psnr_gain(hsa.restore(g, sigma, effort=2), hsa.restore(g, sigma), truth) > 0


@pytest.mark.parametrize("shape", [(15, 40), (16, 16), (9, 9), (3, 17, 33)])
def test_small_frames_are_restored_at_a_higher_effort(shape):
    g = add_gaussian_noise(np.full(shape, 100.0), 10)
    assert hsa.restore(g, 10, effort=2, axes=(-2, -1)).std() < 3


def test_a_range_that_needs_float64_is_refined():
    motif = make_texture((1, 23, 19))[0]
    truth = np.tile(15 * motif, (6, 7))
    truth[:, 100:] += 1e12
    g = add_gaussian_noise(truth, 25)
    assert compute_psnr_gain(hsa.restore(g, 25, effort=2), hsa.restore(g, 25, effort=0.99), truth) > 0.3
