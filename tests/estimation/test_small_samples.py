"""Short signals, small frames and frames with few known pixels. The standard error of each sigma is under 2%."""

import numpy as np
import pytest
from support.images import add_gaussian_noise, make_scene

import hsa
from hsa.noise import Poisson

SCENE = make_scene(256, 256)
NOISY = add_gaussian_noise(SCENE, 10)
ROWS, COLUMNS = np.indices(SCENE.shape)
MASKS = {
    "checkerboard": (ROWS + COLUMNS) % 2 == 0,
    "columns": COLUMNS % 2 == 0,
    "three of four": ROWS % 2 + COLUMNS % 2 > 0,
    "90%": np.random.default_rng(1).random(SCENE.shape) < 0.9,
}


def split_into_tiles(image, side):
    return image.reshape(-1, side, len(image) // side, side).swapaxes(1, 2).reshape(-1, side, side)


def assert_sigma_is_10(model):
    assert model.std(np.array([60.0, 200.0])) == pytest.approx(10, rel=0.1)


@pytest.mark.parametrize("length", [16, 32, 128])
def test_short_signals_are_pooled(length):
    assert_sigma_is_10(hsa.estimate_noise(NOISY.reshape(-1, length)[::2], axes=1))


@pytest.mark.parametrize("side", [4, 8, 16])
def test_small_frames_are_pooled(side):
    assert_sigma_is_10(hsa.estimate_noise(split_into_tiles(NOISY, side)[::3], axes=(1, 2)))


def test_pooled_frames_give_a_noise_level_function():
    model = hsa.estimate_noise(split_into_tiles(4.0 * np.random.default_rng(0).poisson(SCENE), 8), axes=(1, 2))
    assert type(model) is Poisson
    assert model.std(np.array([240.0, 800.0])) == pytest.approx(np.sqrt([960, 3200]), rel=0.1)


@pytest.mark.parametrize("name", MASKS)
def test_incomplete_frames(name):
    assert_sigma_is_10(hsa.estimate_noise(NOISY, mask=MASKS[name]))
