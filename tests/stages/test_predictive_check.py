"""The interval of a statistic reaches the data's value where the data contradicts the restoration."""

import numpy as np
import pytest

import hsa

SHAPE, SIGMA, BACKGROUND = (256, 256), 10, 100


def select_pixels(layout, rng):
    if layout == "lattice":
        return tuple(np.indices((8, 8)).reshape(2, -1) * 32 + 16)
    return np.unravel_index(rng.choice(np.prod(SHAPE), 64, replace=False), SHAPE)


@pytest.mark.parametrize("layout", ["lattice", "random"])
@pytest.mark.parametrize("height", [1.5, 4])
def test_the_mean_of_faint_pixels_at_known_positions_follows_the_data(layout, height, seed):
    rng = np.random.default_rng(seed)
    g, pixels = rng.normal(BACKGROUND, SIGMA, SHAPE), select_pixels(layout, rng)
    g[pixels] += height * SIGMA
    result = hsa.posterior(g, SIGMA, samples=0, statistic=lambda f: f[pixels].mean())
    low, high = np.quantile(result.trace, [0.05, 0.95])
    standard_error = SIGMA / 8
    assert result.mean[pixels].mean() < g[pixels].mean() - 8 * standard_error  # the restoration has removed them
    assert low < g[pixels].mean() < high and high - low < 2 * 3.29 * standard_error


@pytest.mark.parametrize("statistic", [np.std, np.max, np.mean, lambda f: np.log(f[:8, :8] - 70).mean()])
def test_a_statistic_that_the_data_does_not_contradict_is_that_of_the_draws(statistic, seed):
    g = np.random.default_rng(seed).normal(BACKGROUND + 0.1 * hsa.scenes.demo(96), SIGMA)
    result = hsa.posterior(g, SIGMA, samples=48, effort=0.2, statistic=statistic)
    np.testing.assert_array_equal(result.trace.ravel()[1::2], [statistic(sample) for sample in result.samples])


def test_the_bias_of_clipped_data_is_no_contradiction(seed):
    g = np.random.default_rng(seed).normal(np.where(np.arange(256) < 40, 2, 120), 25, SHAPE).clip(0, 255)
    noise = hsa.noise.Gaussian(25, clip=(0, 255))
    trace = hsa.posterior(g, noise=noise, samples=0, statistic=lambda f: f[:, :30].mean()).trace
    assert g[:, :30].mean() > 10 and trace.max() < 6
