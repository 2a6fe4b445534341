import numpy as np
import pytest

from hsa import schedules


@pytest.mark.parametrize("arguments", [(3, 0.3, 0.99), (3, 0.3, 0.9), (8, 1, 0.5), (2, 2, 0.5), (1, 0.9, 0.1)])
def test_geometric_follows_the_practical_algorithm(arguments):
    t, t_final, r = arguments
    expected = [t]
    while (t := t * r) > t_final:
        expected.append(t)
    np.testing.assert_allclose(schedules.geometric(*arguments), expected, rtol=1e-12)


def test_logarithmic():
    np.testing.assert_allclose(schedules.logarithmic(2, 3), 2 / np.log([2, 3, 4]))
    assert schedules.logarithmic(2, 0).shape == (0,)


def test_homogeneous():
    assert schedules.homogeneous([2, 0], 3).tolist() == [2, 2, 2, 0, 0, 0]


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (schedules.geometric, (3, 1, 1), "r must be below 1"),
        (schedules.geometric, (3, 1, 0), "r must be above 0"),
        (schedules.geometric, (3, 0, 0.5), "t_final must be above 0"),
        (schedules.geometric, (1, 3, 0.5), "t_final must be at most"),
        (schedules.geometric, (np.nan, 1, 0.5), "t_initial must be finite"),
        (schedules.geometric, (3, 1, 1 - 1e-15), "smaller r"),
        (schedules.logarithmic, (-1, 5), "c must be above 0"),
        (schedules.logarithmic, (1, 10**12), "fewer steps"),
        (schedules.homogeneous, ([1], 0), "sweeps must be 1 or more"),
        (schedules.homogeneous, ([1, 2], 10**12), "fewer sweeps"),
    ],
)
def test_invalid_arguments_are_rejected(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)


@pytest.mark.parametrize("temperatures", [[1, -1], [np.nan], [np.inf], [[1.0]], 1.0, ["1"], [1j]])
def test_checked_names_the_argument(temperatures):
    with pytest.raises((TypeError, ValueError), match=r"^cooling must"):
        schedules.checked("cooling", temperatures)


def test_checked_accepts_empty_and_zero():
    assert schedules.checked("t", []).shape == (0,)
    result = schedules.checked("t", np.array([1, -0.0], ">f4"))
    assert result.dtype == np.float64
    assert result.tolist() == [1, 0]
    assert not np.signbit(result).any()
