"""Scans without a flat region: their noise is found, and their fine structure is not taken for noise."""

import numpy as np
import pytest
from scipy import ndimage
from support.images import add_gaussian_noise, add_rician_noise, compute_rms

import hsa

SIDE = 128
ROWS, COLUMNS = np.indices((SIDE, SIDE))


def make_field(width, seed):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=ROWS.shape), width, mode="wrap")
    return field / field.std()


def make_brain(seed):
    """Return folded grey and white matter, with fluid in the folds."""
    folds = make_field(2.5, seed)
    tissue = 400 + 150 * (folds > 0.4) + 400 * (folds > 1.5)
    return ndimage.gaussian_filter(tissue * np.exp(0.05 * make_field(1.5, seed + 10)), 0.6)


@pytest.mark.parametrize("seed", range(3))
def test_a_specimen_cut_out_of_a_constant_background_is_restored(seed):
    is_inside, truth = np.hypot((ROWS - 64) / 36, (COLUMNS - 64) / 28) < 1, make_brain(seed)
    g = np.int16(np.rint(is_inside * add_gaussian_noise(truth, 20, seed)))
    assert compute_rms((hsa.restore(g) - truth)[is_inside]) < 0.9 * 20


@pytest.mark.parametrize("seed", range(3))
def test_speckle_in_an_annotated_screenshot_is_reduced(seed):
    logs = 15 * np.log((make_field((0.7, 1.4), seed) ** 2 + make_field((0.7, 1.4), seed + 20) ** 2) / 2 + 0.02)
    truth = 100 + 25 * make_field((2, 12), seed + 30)
    is_scan = (np.abs(ROWS - 64) < 32) & (np.abs(COLUMNS - 64) < 56)
    is_label = (ROWS // 8 == 1) & (COLUMNS < 50) & (make_field(0.6, seed + 40) > 0.3)
    g = np.uint8(np.where(is_scan, truth + logs - logs.mean(), 255 * is_label).clip(0, 255))
    error = hsa.restore(np.stack([g] * 3, -1))[..., 0] - np.where(is_scan, truth, g)
    assert compute_rms(error[is_scan]) < 0.8 * logs.std()
    assert compute_rms(error[is_label]) < 0.5 * logs.std()


@pytest.mark.parametrize("seed", range(3))
def test_the_ridges_of_an_elevation_model_are_kept(seed):
    valleys = (np.abs(make_field(width, seed + width)) < 0.15 for width in (8, 4, 2))
    heights = ndimage.gaussian_filter(sum(20 * ndimage.distance_transform_edt(~x) for x in valleys), 1)
    g = np.int16(np.rint(heights))
    assert compute_rms(hsa.restore(g) - g) < 0.1 * compute_rms(g - ndimage.gaussian_filter(heights, 2))


@pytest.mark.parametrize("seed", range(3))
def test_the_septa_of_spongy_bone_are_kept(seed):
    marrow = 400 * (1 - 0.15 * ndimage.gaussian_filter(1.0 * (np.abs(make_field((4, 1.5), seed)) < 0.3), 0.6))
    truth = ndimage.gaussian_filter(np.where(np.hypot(ROWS - 64, COLUMNS) < 110, marrow, 40), 0.6)
    assert compute_rms(hsa.restore(add_rician_noise(truth, 6, seed)) - truth) < 0.9 * 6


def test_slices_of_one_patch_are_not_made_worse():
    crops = make_brain(0)[:120, :60].reshape(8, 15, 4, 15).swapaxes(1, 2).reshape(-1, 15, 15)
    errors = [hsa.restore(add_rician_noise(x, 15, seed)) - x for seed, x in enumerate(crops)]
    assert compute_rms(errors) < 15
