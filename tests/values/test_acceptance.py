import math
import pickle

import numpy as np
import pytest

from hsa.acceptance import Family, barker, metropolis, resolve

LOG_RATIOS = np.linspace(-30, 30, 121)


def compute_metropolis_g(v):
    return math.exp(-v / 2)


def compute_barker_g(v):
    return 1 / (2 * np.cosh(v / 2))


def compute_exponential_g(v):
    return math.exp(-v)


def test_metropolis_and_barker_have_their_usual_formulas():
    ratio = np.exp(LOG_RATIOS)
    np.testing.assert_allclose(metropolis.probability(LOG_RATIOS), np.minimum(1, ratio), rtol=1e-14)
    np.testing.assert_allclose(barker.probability(LOG_RATIOS), 1 / (1 + 1 / ratio), rtol=1e-14)


@pytest.mark.parametrize(("rule", "g"), [(metropolis, compute_metropolis_g), (barker, compute_barker_g)])
def test_metropolis_and_barker_are_members_of_the_family(rule, g):
    log_ratios = np.append(LOG_RATIOS, [-np.inf, -1e4, 1e4, np.inf])
    np.testing.assert_allclose(Family(g).probability(log_ratios), rule.probability(log_ratios), rtol=1e-13)
    assert rule.probability([-np.inf, np.inf]).tolist() == [0, 1]


def test_family_has_the_general_form():
    expected = np.exp(LOG_RATIOS / 2) * np.exp(-np.abs(LOG_RATIOS))
    np.testing.assert_allclose(Family(compute_exponential_g).probability(LOG_RATIOS), expected, rtol=1e-13)


@pytest.mark.parametrize("rule", [metropolis, barker])
def test_thresholds_invert_the_probability(rule):
    uniforms = np.linspace(0.001, 0.999, 50)
    np.testing.assert_allclose(rule.probability(rule.compute_thresholds(uniforms)), uniforms, rtol=1e-13)


@pytest.mark.parametrize(
    "g",
    [lambda v: 1.0, lambda v: 1.001 * math.exp(-v / 2), lambda v: 1e-30, lambda v: -1, lambda v: math.nan],
)
def test_a_g_that_gives_no_probability_is_rejected(g):
    with pytest.raises(ValueError, match=r"between 0 and exp\(-v/2\)"):
        Family(g)


def test_an_invalid_value_between_the_grid_points_is_rejected_on_use():
    rule = Family(lambda v: 1.0 if v == 0.123 else compute_metropolis_g(v))
    with pytest.raises(ValueError, match=r"g\(0.123\)"):
        rule.probability(-0.123)


def test_a_g_that_never_accepts_is_rejected():
    with pytest.raises(ValueError, match="0 everywhere"):
        Family(lambda v: 0.0)


def test_resolve():
    assert resolve("metropolis") is metropolis
    assert resolve("barker") is resolve(barker) is barker
    with pytest.raises(ValueError, match="acceptance must be"):
        resolve("glauber")
    with pytest.raises(TypeError, match=r"Family\(g\)"):
        resolve(compute_metropolis_g)


@pytest.mark.parametrize("rule", [metropolis, barker, Family(compute_exponential_g)])
def test_rules_can_be_pickled(rule):
    assert pickle.loads(pickle.dumps(rule)) == rule
