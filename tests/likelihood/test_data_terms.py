"""Each data term's working response and simulation follow its noise model."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import stats

import hsa
from hsa._data.normalised import normalise_observation
from hsa._data.observation import build_observation
from hsa._likelihood.base import OUTLIER_RANGE_SIGMAS
from hsa.noise import Curve, Gaussian, Noise, Poisson, Rician, Speckle

SHAPE = (160, 160)
TOLERANCE = 5 / np.sqrt(np.prod(SHAPE))  # five standard errors of the mean of a unit deviate
# A model, a true intensity, and a function that draws data independently of the model.
CASES = {
    "gaussian": (Gaussian(3), 10, lambda rng: rng.normal(10, 3, SHAPE)),
    "curve": (Curve([0, 100], [1, 3]), 50, lambda rng: rng.normal(50, 2, SHAPE)),
    "poisson": (Poisson(2, 5), 13, lambda rng: 5 + 2.0 * rng.poisson(4, SHAPE)),
    "dark rician": (Rician(3), 0, lambda rng: rng.rayleigh(3, SHAPE)),
    "rician": (Rician(3), 4, lambda rng: stats.rice.rvs(4 / 3, scale=3, size=SHAPE, random_state=rng)),
    "speckle": (Speckle(8), 20, lambda rng: rng.gamma(8, 20 / 8, SHAPE)),
    "read noise": (Poisson(2, 5, 2), 7, lambda rng: rng.normal(5 + 2.0 * rng.poisson(1, SHAPE), 2)),
}


def normalise_data_and_truth(g, noise, intensity):
    normalised = normalise_observation(build_observation(g, noise=noise))
    return normalised, np.broadcast_to(normalised.normalise(intensity), normalised.shape).astype(normalised.data.dtype)


@pytest.mark.parametrize("name", CASES)
def test_the_working_response_scatters_about_the_truth_by_its_sigma(name, seed):
    noise, intensity, draw = CASES[name]
    normalised, truth = normalise_data_and_truth(draw(np.random.default_rng(seed)), noise, intensity)
    working = normalised.compute_working_response(truth)
    assert all(part.ndim == truth.ndim and part.dtype == truth.dtype for part in working)
    z = (working.data - truth) / np.sqrt(np.mean(working.sigma**2))
    assert abs(z.mean()) < TOLERANCE and abs(z.std() - 1) < 1.5 * TOLERANCE and np.all(working.weight == 1)
    if name != "read noise":  # which the model takes as more counts
        assert abs(stats.skew(z, None) - working.skew.mean()) < 6 * TOLERANCE


@pytest.mark.parametrize("name", CASES)
def test_simulated_data_has_the_distribution_of_the_model(name, seed):
    noise, intensity, draw = CASES[name]
    rng = np.random.default_rng(seed)
    g = draw(rng)
    normalised, truth = normalise_data_and_truth(g, noise, intensity)
    simulated = normalised.term.simulate_data(normalised.measurements, truth, rng) * normalised.unit + normalised.centre
    assert stats.ks_2samp(simulated.ravel().round(3), g.ravel().round(3)).pvalue > 1e-5


def test_the_working_response_is_unbiased_under_a_clip_and_ignores_missing_pixels(seed):
    g = np.random.default_rng(seed).normal(10, 3, SHAPE).clip(8, 11)
    g[0] = np.nan
    normalised, truth = normalise_data_and_truth(g, Gaussian(3, clip=(8, 11)), 10)
    data, _, weight, _ = normalised.compute_working_response(truth)
    assert abs((data - truth).mean()) < TOLERANCE < abs((normalised.data - truth).mean())
    assert np.array_equal(weight[0, 0], np.select([np.isnan(g), (g == 8) | (g == 11)], [0, 0.5], 1))
    assert np.array_equal(data[0, 0, 0], truth[0, 0, 0])
    distant_response = (
        replace(normalised, censoring_sign=np.abs(normalised.censoring_sign))
        .compute_working_response(truth - 5000)
        .data
    )
    assert np.allclose(distant_response[0, 0, 1:], normalised.data[0, 0, 1:], atol=0.01)


def test_the_working_response_weights_each_pixel_by_its_inlier_probability():
    g = np.linspace(0, 12, 100)
    normalised, truth = normalise_data_and_truth(g, Gaussian(1, outliers=0.05), 0)
    data, _, weight, _ = normalised.compute_working_response(truth)
    inlier_density = 0.95 * stats.norm.pdf(g)
    inlier_probability = inlier_density / (inlier_density + 0.05 / OUTLIER_RANGE_SIGMAS)
    assert np.allclose(weight, inlier_probability, atol=1e-5) and np.allclose(
        data - truth, inlier_probability * g, atol=1e-4
    )


@pytest.mark.parametrize("base", [Noise, Poisson, Rician, Speckle])
def test_a_subclass_of_a_model_is_rejected(base):
    @dataclass(frozen=True)
    class Laplace(base):
        def std(self, intensity):
            return 2.0

    for call in hsa.restore, hsa.posterior:
        with pytest.raises(TypeError, match=r"subclass Laplace.*Curve"):
            call(np.ones((4, 4)), noise=Laplace())
