"""The posterior predictive check of a statistic under a psf."""

import numpy as np
import pytest
from scipy import ndimage
from support.blurs import MOTION_PSF, make_blurred_crop
from support.deconvolution_cases import make_psf

import hsa
from hsa._data.observation import build_observation
from hsa._stages.predictive_check import compute_trace_offsets

OPTIONS = {"prior": "graphics", "effort": 0.3}


def compute_checked_trace(g, psf, statistic):
    mean, rng = hsa.restore(g, 1, psf=psf, **OPTIONS), np.random.default_rng(0)
    return statistic(mean), compute_trace_offsets(build_observation(g, 1, psf=psf), mean, statistic, 200, rng)


@pytest.mark.parametrize("psf", [make_psf("gaussian", 1.5), MOTION_PSF / MOTION_PSF.sum()], ids=["gaussian", "motion"])
def test_faint_points_at_known_positions_move_the_trace_to_their_flux(psf):
    rng = np.random.default_rng(0)
    positions = tuple(rng.integers(10, 150, (2, 64)))
    flux = 2 / np.sqrt(np.sum(psf**2))  # a signal-to-noise ratio of 2 for each point, and of 16 for their mean
    truth = np.zeros((160, 160))
    truth[positions] = flux
    g = ndimage.convolve(truth, psf) + rng.normal(size=truth.shape)
    value, offsets = compute_checked_trace(g, psf, lambda f: f[positions].mean() - f.mean())
    low, high = value + np.quantile(offsets, [0.025, 0.975])
    assert value < flux / 4 < low < flux < high < 2 * flux


def test_a_statistic_that_agrees_with_the_data_is_left_alone():
    g = make_blurred_crop((96, 96), MOTION_PSF, 1)[1]
    offsets = compute_checked_trace(g, MOTION_PSF, lambda f: f.reshape(4, 24, 4, 24).mean((1, 3)))[1]
    assert not offsets.any()
