import numpy as np
import pytest
import scipy.linalg

from hsa import chains

U = np.array([1.0, 2.0, 0.0])
Q = np.array([[0.2, 0.8, 0.0], [0.1, 0.3, 0.6], [0.0, 0.5, 0.5]])


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-200, 0), (1e200, 0), (1, 1e9), (1, -1e9)])
def test_gibbs_distribution_in_any_units(scale, offset):
    weights = np.array([1, 2, 3]) * np.exp(-U / 2)
    distribution = chains.gibbs_law(U * scale + offset, 2 * scale, mu=[1, 2, 3])
    np.testing.assert_allclose(distribution, weights / weights.sum())


def test_zero_temperature_is_the_limit():
    u = [1, 1, 0]
    for acceptance in ("metropolis", "barker"):
        cold, frozen = (chains.transition_matrix(u, Q, t, acceptance=acceptance) for t in (1e-310, 0))
        np.testing.assert_array_equal(cold, frozen)
    np.testing.assert_allclose(chains.transition_matrix(u, Q, 0), [[0.9, 0.1, 0], [0.1, 0.3, 0.6], [0, 0, 1]])


def test_forbidden_states_are_left_and_never_entered():
    u = [np.inf, np.inf, 0]
    np.testing.assert_allclose(chains.transition_matrix(u, Q, 1), [[1, 0, 0], [0, 0.4, 0.6], [0, 0, 1]])
    assert chains.gibbs_law(u, 1).tolist() == [0, 0, 1]
    p = chains.gibbs_sampler_matrix([[np.inf, np.inf], [0, 0]], 1)
    np.testing.assert_allclose(p.sum(axis=1), 1)
    assert not p[2:, :2].any()


def test_a_move_that_cannot_be_reversed_is_rejected():
    np.testing.assert_array_equal(chains.transition_matrix(U, np.roll(np.eye(3), 1, axis=1), 1), np.eye(3))


def test_gibbs_sampler_moves_one_coordinate():
    p = chains.gibbs_sampler_matrix(-np.log([[1, 3], [4, 2]]), 1)
    np.testing.assert_allclose(p[0], np.array([1 / 4 + 1 / 5, 3 / 4, 4 / 5, 0]) / 2)


def test_rate_matrix():
    rates = chains.rate_matrix(U, 5 * Q, 1)
    np.testing.assert_allclose(rates, 5 * (chains.transition_matrix(U, Q, 1) - np.eye(3)))
    np.testing.assert_allclose(scipy.linalg.expm(1000 * rates)[0], chains.gibbs_law(U, 1))


def test_evolve_multiplies_the_matrices_in_order():
    schedule, options = [2, 2, 0.5, 0], {"acceptance": "barker", "mu": [1, 2, 3]}
    product = np.linalg.multi_dot([chains.transition_matrix(U, Q, t, **options) for t in schedule])
    np.testing.assert_allclose(chains.evolve([0, 1, 0], U, Q, schedule, **options), product[1])
    np.testing.assert_array_equal(chains.evolve(np.eye(3), U, Q, []), np.eye(3))


def test_eigenvalues_on_a_steep_slope():
    n, down, up = 200, 0.5, 0.5 * np.exp(-5)
    q = (np.eye(n, k=1) + np.eye(n, k=-1)) / 2
    q[0, 0] = q[-1, -1] = 0.5
    values = chains.eigenvalues(chains.transition_matrix(5 * np.arange(n), q, 1))
    exact = 1 - down - up + 2 * np.sqrt(down * up) * np.cos(np.pi * np.arange(1, n) / n)
    np.testing.assert_allclose(values, [1, *exact], atol=1e-13)


@pytest.mark.parametrize("backward_probability", [0, 0.1])
def test_eigenvalues_of_a_chain_that_is_not_reversible(backward_probability):
    shift = np.roll(np.eye(3), 1, axis=1)
    second = complex(-0.5, (1 - 2 * backward_probability) * np.sqrt(3) / 2)
    values = chains.eigenvalues((1 - backward_probability) * shift + backward_probability * shift.T)
    np.testing.assert_allclose(values, [1, second, second.conjugate()])


def test_inputs_are_untouched():
    q = Q.copy()
    chains.rate_matrix(U, q, 1)
    np.testing.assert_array_equal(q, Q)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: chains.transition_matrix(U, Q * 2, 1), "row of q must sum to 1"),
        (lambda: chains.transition_matrix([0, 0], [[2, -1], [0, 1]], 1), "q must hold probabilities"),
        (lambda: chains.transition_matrix(U, Q[:2], 1), "q must be a square"),
        (lambda: chains.transition_matrix(U, Q * np.nan, 1), "q must be finite"),
        (lambda: chains.transition_matrix(U[:2], Q, 1), "u must have one energy per row"),
        (lambda: chains.transition_matrix([0, np.nan, 0], Q, 1), "u must be"),
        (lambda: chains.transition_matrix(U, Q, -1), "temperature must be"),
        (lambda: chains.transition_matrix(U, Q, 1, mu=[1, 0, 1]), "mu must be"),
        (lambda: chains.gibbs_law(U, 1, mu=[1, 1]), "mu must have the shape"),
        (lambda: chains.gibbs_law([], 1), "u must be"),
        (lambda: chains.rate_matrix(U, -Q, 1), "q must hold rates"),
        (lambda: chains.evolve([1, 1, 0], U, Q, [1]), "law must sum to 1"),
        (lambda: chains.evolve([1, 0], U, Q, [1]), "law must have shape"),
        (lambda: chains.gibbs_sampler_matrix(np.zeros((2,) * 13), 1), "at most 4,096"),
        (lambda: chains.gibbs_sampler_matrix(U, 1, scan="spiral"), "scan must be"),
        (lambda: chains.spectral_gap([[1]]), "2 or more states"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
