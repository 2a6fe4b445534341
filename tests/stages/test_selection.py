"""The features from which a prior is selected."""

import numpy as np
import pytest

import hsa
from hsa._data.observation import build_observation
from hsa._pipeline.plan import plan_classification
from hsa._stages.selection import extract_selection_features


@pytest.mark.parametrize("transform", [np.transpose, np.flipud, np.fliplr])
def test_features_do_not_depend_on_the_orientation(transform):
    g = np.random.default_rng(0).normal(hsa.scenes.regions((96, 128), 3), 15)
    observations = (build_observation(x, noise=hsa.noise.Gaussian(15)) for x in (g, transform(g)))
    original, transformed = (extract_selection_features(x, plan_classification(1, x)) for x in observations)
    np.testing.assert_allclose(transformed, original, atol=1e-4)
