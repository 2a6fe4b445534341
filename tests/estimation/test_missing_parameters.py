"""A specified model's missing parameter is estimated from the data."""

import numpy as np
import pytest
from scipy import ndimage
from support.images import add_rician_noise, add_speckle, make_scene

from hsa._data.axes import resolve_axes
from hsa._data.observation import Observation
from hsa._estimation.missing_parameters import estimate_missing_parameters
from hsa.noise import Rician, Speckle

TRUTH = make_scene(192, 192)


def complete_model(model, g):
    return estimate_missing_parameters(model, Observation(g, resolve_axes(g.shape, None, None), model))


@pytest.mark.parametrize("brightness", [0, 0.2, 1])
def test_rician_sigma(brightness):
    g = np.pad(add_rician_noise(brightness * TRUTH, 20), 100)
    assert complete_model(Rician(outliers=0.01), g).get_parameters() == Rician(1, outliers=0.01).get_parameters() | {
        "sigma": pytest.approx(20, rel=0.08)
    }


@pytest.mark.parametrize("looks", [1, 4, 30])
def test_looks(looks):
    assert complete_model(Speckle(), add_speckle(TRUTH, looks)).looks == pytest.approx(looks, rel=0.1)


def test_the_sigma_of_an_interpolated_magnitude():
    """Its neighbours agree, so their differences would give a third of it."""
    parts = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((2, *TRUTH.shape)), (0, 1, 1))
    real, imaginary = 20 * parts / parts.std()
    model = complete_model(Rician(), np.hypot(TRUTH + real, imaginary))
    assert model.sigma == pytest.approx(20, rel=0.15)
    assert model.spectrum[0, 0] > 50 * model.spectrum[-1, -1]
