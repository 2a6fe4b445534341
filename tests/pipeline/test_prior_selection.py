"""prior="auto" and `effort`, on generated scenes."""

import pickle

import numpy as np
import pytest
from scipy import ndimage
from support.images import add_gaussian_noise, make_scene_of_kind

import hsa
from hsa.scenes import psnr, regions

SHAPE, SIGMA = (160, 160), 15
SCENES = {kind: make_scene_of_kind(kind, 4, SHAPE) for kind in ("hard", "soft", "textured")}


@pytest.mark.parametrize(
    ("truth", "sigma", "max_loss_db"),
    [
        pytest.param(SCENES["hard"], SIGMA, 0.4, id="hard"),
        pytest.param(SCENES["soft"], SIGMA, 0.4, id="soft"),
        pytest.param(SCENES["textured"], SIGMA, 0.1, id="textured"),  # the network leaves smaller differences here
        pytest.param(SCENES["textured"].ravel(), 10, 0.4, id="signal"),
    ],
)
def test_auto_is_close_to_the_best_builtin_prior(truth, sigma, max_loss_db):
    g = add_gaussian_noise(truth, sigma)
    scores = np.array([psnr(hsa.restore(g, sigma, prior=name), truth) for name in hsa.priors.NAMES])
    losses = scores.max() - scores
    assert losses.max() > 3 * max_loss_db and np.median(losses) > max_loss_db  # so most selections would fail
    assert psnr(hsa.restore(g, sigma), truth) > scores.max() - max_loss_db


def test_the_tail_of_correlated_speckle_is_not_taken_for_spots():
    rng, noise, losses = np.random.default_rng(0), hsa.noise.Speckle(1, correlation=0.22), []
    for slope in np.linspace(0, 0.6, 8):
        truth = 100 + slope * np.indices((96, 96))[0]
        speckle = (ndimage.gaussian_filter(rng.normal(size=(2, 96, 96)), 0.6, axes=(1, 2)) ** 2).sum(0)
        g = truth * speckle / speckle.mean()
        auto_score, photo_score = (psnr(hsa.restore(g, noise=noise, prior=name), truth) for name in ("auto", "photo"))
        losses.append(photo_score - auto_score)
    assert np.mean(losses) < 2.1  # 3 standard errors of 0.7 dB; a prior that keeps the spots loses about 5 dB


@pytest.mark.parametrize("kind", SCENES)
def test_choose_prior_returns_the_prior_that_auto_uses(kind):
    g = add_gaussian_noise(SCENES[kind], SIGMA)
    prior = pickle.loads(pickle.dumps(hsa.choose_prior(g, SIGMA)))
    np.testing.assert_array_equal(hsa.restore(g, SIGMA, prior=prior, rng=3), hsa.restore(g, SIGMA, rng=3))
    assert prior == hsa.choose_prior(1e6 * g + 5, 1e6 * SIGMA, workers=1)


@pytest.mark.parametrize("kind", ["hard", "soft"])
def test_the_expected_error_decreases_with_effort(kind):
    truth = np.stack([make_scene_of_kind(kind, k, SHAPE) for k in range(6)])
    g = add_gaussian_noise(truth, SIGMA)
    scores = [psnr(hsa.restore(g, SIGMA, axes=(1, 2), effort=effort), truth) for effort in (0.1, 0.3, 1, 4)]
    assert scores == sorted(scores)


def test_on_images_of_one_crop_auto_outperforms_every_fixed_prior():
    corners = [(y, x) for y in range(0, 160, 32) for x in (0, 64, 128)]
    crops = [image[y : y + 32, x : x + 32] for image in SCENES.values() for y, x in corners]
    pairs = [(add_gaussian_noise(truth, SIGMA, k), truth) for k, truth in enumerate(crops)]
    auto_score, *fixed_scores = (
        np.mean([psnr(hsa.restore(g, SIGMA, prior=name), truth) for g, truth in pairs])
        for name in ("auto", *hsa.priors.NAMES)
    )
    assert auto_score > max(fixed_scores)


@pytest.mark.parametrize("channels", [None, 3])
@pytest.mark.parametrize("missing_fraction", [0, 0.5, 1])
def test_selection_for_one_crop_ignores_units_and_masked_pixels(channels, missing_fraction):
    g = add_gaussian_noise(regions(SHAPE, 4, channels=channels)[60:92, 60:84], SIGMA)
    mask = np.random.default_rng(0).random((32, 24)) < missing_fraction
    rescaled = 1e6 * g + 5
    rescaled[mask] = -1e12
    assert hsa.choose_prior(g, SIGMA, mask=mask) == hsa.choose_prior(rescaled, 1e6 * SIGMA, mask=mask)
