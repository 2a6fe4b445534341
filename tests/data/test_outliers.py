"""The compiled agreement of neighbours, against NumPy."""

import itertools

import numpy as np
import pytest

from hsa._data.outliers import _sum_agreement


@pytest.mark.parametrize("radius", [1, 2])
@pytest.mark.parametrize("shape", [(1, 2, 19), (3, 2, 7, 21), (1, 1, 1, 2), (1, 2, 5, 2, 9)], ids=str)
def test_agreement_is_a_weighted_sum_over_the_ring_inside_the_frame(shape, radius):
    rng, spatial = np.random.default_rng(0), shape[2:]
    values, tolerance, weights = rng.normal(size=shape), rng.uniform(0.5, 2, shape), rng.random(shape, np.float32)
    padded = [np.pad(x, [(0, 0)] * 2 + [(radius, radius)] * len(spatial)) for x in (values, weights)]
    expected = np.zeros(shape)
    for corner in itertools.product(range(0, 2 * radius + 1, radius if len(spatial) == 3 else 1), repeat=len(spatial)):
        if 0 in corner or 2 * radius in corner:
            other, weight = (x[..., *map(slice, corner, np.add(corner, spatial), strict=True)] for x in padded)
            expected += weight / (1 + ((other - values) / tolerance) ** 8)
    np.testing.assert_allclose(_sum_agreement(values, 1 / tolerance, weights, radius), expected, rtol=1e-5)
