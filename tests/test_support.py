"""The shared statistical check fails when it should."""

import numpy as np
import pytest
from support.statistics import is_mean_in_range


@pytest.mark.parametrize(
    ("mean", "std", "expected"),
    [(0.9, 0.1, True), (0.78, 0.1, True), (0.76, 0.1, False), (1.04, 0.1, False), (0.76, 0.3, False), (0.9, 1, False)],
)
def test_variance_never_helps_a_mean_into_its_range(mean, std, expected):
    assert is_mean_in_range(mean + std * np.tile([-1, 1], 50), 0.8, 1, standard_error=0.01) == expected
