"""Speckle and smooth noise, which resemble texture, must be found by the blind estimate."""

import numpy as np
import pytest
from scipy import ndimage
from support.images import compute_rms, make_scene

import hsa
from hsa.noise import Speckle

SCENE = make_scene(192, 192)


def make_smooth_noise(shape, width, seed=0):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), width, mode="wrap")
    return noise / noise.std()


def make_speckle(width, looks=1):
    """Return an intensity of mean 1, from a complex field under a Gaussian point spread of `width` pixels."""
    return np.mean(make_smooth_noise((2 * looks, *SCENE.shape), (0, width, width)) ** 2, 0)


@pytest.mark.parametrize("looks", [1, 4])
@pytest.mark.parametrize("width", [0.6, 1, 1.4])
def test_the_looks_and_the_spectrum_of_correlated_speckle(width, looks):
    model = hsa.estimate_noise(SCENE * make_speckle(width, looks))
    assert type(model) is Speckle
    assert model.looks == pytest.approx(looks, rel=0.25)
    # The intensity's spectrum is a Gaussian. Control point k lies at k / 12 cycles per pixel.
    expected_log_ratio = 2 * (np.pi * width / 12) ** 2 * (3**2 - 1)
    assert np.log(model.spectrum[1, 1] / model.spectrum[1, 3]) == pytest.approx(expected_log_ratio, abs=0.5)


def test_correlated_speckle_loses_half_of_its_error():
    g = SCENE * make_speckle(1)
    assert compute_rms(hsa.restore(g) - SCENE) < compute_rms(g - SCENE) / 2


def test_speckle_over_rough_terrain_is_found():
    terrain = 60 * np.exp(0.35 * make_smooth_noise(SCENE.shape, 2, 1) + 0.3 * make_smooth_noise(SCENE.shape, 10, 2))
    speckle = np.sqrt(make_speckle(0.8))
    g = terrain * speckle / speckle.mean()
    assert compute_rms(hsa.restore(g) - terrain) < 0.65 * compute_rms(g - terrain)


@pytest.mark.parametrize("width", [0.3, 0.6, 1, 1.5])
def test_logarithmic_speckle_ends_below_the_best_gaussian_filter(width):
    logs = 20 * np.log(make_speckle(width))
    g = SCENE + logs - logs.mean()
    filter_error = min(compute_rms(ndimage.gaussian_filter(g, blur) - SCENE) for blur in (1, 1.5, 2, 3, 4))
    assert compute_rms(hsa.restore(g) - SCENE) < filter_error


def test_smooth_noise_in_a_volume_leaves_no_peaks():
    g = 30 * make_smooth_noise((32, 48, 48), 1.5)
    assert np.abs(hsa.restore(g)).max() < 30


@pytest.mark.parametrize("width", [1, 2])
def test_smooth_depth_noise_loses_a_fifth(width):
    depth = np.tile(np.linspace(800, 5000, 192), (192, 1))
    noise = 2 * (depth / 1000) ** 2 * make_smooth_noise(depth.shape, width)
    assert compute_rms(hsa.restore(depth + noise) - depth) < 0.8 * compute_rms(noise)
