"""The theorems of Bilbro and of Kesidis and Wong, on random finite chains and with exact distributions."""

import math
from typing import NamedTuple

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hsa import chains, schedules
from hsa.acceptance import Family, barker, metropolis

many_examples = settings(max_examples=60, derandomize=True, deadline=None)
few_examples = settings(many_examples, max_examples=10)


class Chain(NamedTuple):
    u: np.ndarray
    q: np.ndarray
    mu: np.ndarray


def draw_real_arrays(shape, low, high):
    return arrays(float, shape, elements=st.floats(low, high), fill=st.nothing())


@st.composite
def draw_chains(draw):
    """An irreducible, asymmetric generator with symmetric support and a positive diagonal."""
    n = draw(st.integers(2, 6))
    support = np.triu(draw(arrays(bool, (n, n)))) | np.eye(n, dtype=bool)
    for state in range(1, n):
        support[draw(st.integers(0, state - 1)), state] = True
    q = draw(draw_real_arrays((n, n), 0.2, 1)) * (support | support.T)
    return Chain(draw(draw_real_arrays(n, 0, 3)), q / q.sum(axis=1, keepdims=True), draw(draw_real_arrays(n, 0.3, 1)))


@st.composite
def draw_barrier_chains(draw):
    """A line of states: a local minimum at 0, a barrier, and the global minimum at the far end."""
    barrier = draw(draw_real_arrays(draw(st.integers(1, 2)), 1.3, 1.6))
    u = np.concatenate([[1.0], barrier, [0.0]])
    q = draw(draw_real_arrays((u.size, u.size), 0.4, 1)) * (np.abs(np.subtract.outer(*[np.arange(u.size)] * 2)) <= 1)
    return Chain(u, q / q.sum(axis=1, keepdims=True), np.ones(u.size))


@st.composite
def draw_family_rules(draw):
    """Any g below exp(-v/2), not necessarily monotone."""
    factors = draw(draw_real_arrays(5, 0.1, 1))
    return Family(lambda v: math.exp(-v / 2) * np.interp(v, [0, 0.5, 1, 2, 4], factors))


rules = st.one_of(st.sampled_from([metropolis, barker]), draw_family_rules())
temperatures = st.floats(0.5, 5)


def build_transition_matrix(chain, temperature, rule=metropolis):
    return chains.transition_matrix(chain.u, chain.q, temperature, acceptance=rule, mu=chain.mu)


def square_repeatedly(p, doublings):
    for _ in range(doublings):
        p = p @ p
        p /= p.sum(axis=1, keepdims=True)
    return p


def compute_total_variation(distributions, other):
    """The largest total variation."""
    return np.abs(distributions - other).sum(axis=-1).max() / 2


def build_lazy_walk(n):
    q = (np.eye(n, k=1) + np.eye(n, k=-1)) / 3
    return q + np.diag(1 - q.sum(axis=1))


@many_examples
@given(draw_chains(), temperatures, rules)
def test_detailed_balance(chain, temperature, rule):
    p = build_transition_matrix(chain, temperature, rule)
    flow = (chain.mu * np.exp(-chain.u / temperature))[:, None] * p
    assert (p >= 0).all()
    np.testing.assert_allclose(p.sum(axis=1), 1, rtol=1e-13)
    np.testing.assert_allclose(flow, flow.T, rtol=1e-12)


def test_the_distribution_is_wrong_without_the_hastings_term():
    u, q = np.array([0.0, 1.0]), np.array([[0.1, 0.9], [0.2, 0.8]])
    p = q * metropolis.probability(u[:, None] - u)
    p += np.diag(1 - p.sum(axis=1))
    assert compute_total_variation(square_repeatedly(p, 20), chains.gibbs_law(u, 1)) > 0.3


@many_examples
@given(draw_chains(), temperatures, rules)
def test_convergence_from_every_state(chain, temperature, rule):
    distribution = chains.gibbs_law(chain.u, temperature, mu=chain.mu)
    assert (
        compute_total_variation(square_repeatedly(build_transition_matrix(chain, temperature, rule), 40), distribution)
        < 1e-10
    )


def test_convergence_needs_aperiodicity():
    p = chains.transition_matrix([0, 0], [[0, 1], [1, 0]], 1)
    assert square_repeatedly(p, 10).tolist() == [[1, 0], [0, 1]]
    assert abs(chains.spectral_gap(p) - 2) < 1e-14
    assert chains.spectral_gap(p, absolute=True) < 1e-14


@many_examples
@given(draw_chains())
def test_homogeneous_annealing_ends_in_the_global_minima(chain):
    chain = chain._replace(u=np.round(chain.u))
    distributions = np.eye(chain.u.size)
    for temperature in schedules.geometric(2, 0.05, 0.5):
        distributions = distributions @ square_repeatedly(build_transition_matrix(chain, temperature), 90)
    # Any other state is 1 or more higher, and the last temperature is 1/16: 5 * exp(-16) / 0.3 < 2e-6.
    assert compute_total_variation(distributions, chains.gibbs_law(chain.u, 0, mu=chain.mu)) < 2e-6


@many_examples
@given(draw_chains(), temperatures)
def test_metropolis_matrix_is_the_lesser_of_two_flows(chain, temperature):
    distribution = chains.gibbs_law(chain.u, temperature, mu=chain.mu)
    expected = np.minimum(chain.q, chain.q.T * distribution / distribution[:, None])
    moves = ~np.eye(distribution.size, dtype=bool)
    np.testing.assert_allclose(build_transition_matrix(chain, temperature)[moves], expected[moves], rtol=1e-12)


@many_examples
@given(draw_chains(), temperatures, rules)
def test_ergodic_coefficient_is_the_contraction_of_a_step(chain, temperature, rule):
    p = square_repeatedly(build_transition_matrix(chain, temperature, rule), 1)
    alpha = chains.ergodic_coefficient(p)
    assert abs(compute_total_variation(p[:, None], p) - (1 - alpha)) < 1e-12
    assert chains.spectral_gap(p, absolute=True) >= alpha - 1e-12


@many_examples
@given(draw_real_arrays((4, 4), 0.1, 1), draw_real_arrays(4, 0, 3), temperatures)
def test_bound_on_the_ergodic_coefficient_when_all_states_are_neighbours(q, u, temperature):
    q = q / q.sum(axis=1, keepdims=True)
    alpha = chains.ergodic_coefficient(chains.transition_matrix(u, q, temperature))
    assert alpha >= u.size * q.min() * math.exp(-np.ptp(u) / temperature) - 1e-12


def test_one_step_has_no_ergodic_coefficient_when_states_are_far_apart():
    p = chains.transition_matrix(np.zeros(4), build_lazy_walk(4), 1)
    assert chains.ergodic_coefficient(p) == 0
    assert chains.ergodic_coefficient(p @ p) > 0.1


@few_examples
@given(draw_barrier_chains())
def test_logarithmic_cooling_is_weakly_ergodic(chain):
    start = np.eye(chain.u.size)
    cooled = chains.evolve(start, chain.u, chain.q, schedules.logarithmic(1.6, 2000))
    quenched = chains.evolve(start, chain.u, chain.q, np.zeros(2000))
    assert chains.ergodic_coefficient(cooled) > 0.999
    assert chains.ergodic_coefficient(quenched) == 0


@many_examples
@given(draw_chains())
def test_gibbs_distributions_have_bounded_variation_along_the_cooling(chain):
    # Each state's probability rises, falls, or rises and then falls, so it varies by 2 at most.
    cooling = np.geomspace(10, 1e-3, 60)
    distributions = np.array([chains.gibbs_law(chain.u, temperature, mu=chain.mu) for temperature in cooling])
    variation = np.abs(np.diff(distributions, axis=0)).sum(axis=0)
    np.testing.assert_allclose(
        variation, 2 * distributions.max(axis=0) - distributions[0] - distributions[-1], atol=1e-12
    )


@few_examples
@given(draw_barrier_chains())
def test_logarithmic_cooling_finds_the_global_minimum_and_a_quench_does_not(chain):
    start = np.eye(chain.u.size)[0]
    cooling = schedules.logarithmic(1.6, 4000)
    early = chains.evolve(start, chain.u, chain.q, cooling[:400])
    late = chains.evolve(early, chain.u, chain.q, cooling[400:])
    assert late[-1] > max(early[-1], 0.99)
    assert compute_total_variation(late, chains.gibbs_law(chain.u, cooling[-1])) < 0.002
    assert chains.evolve(start, chain.u, chain.q, np.full(4000, 0.01))[-1] < 1e-6


@many_examples
@given(draw_chains(), temperatures, rules)
def test_distance_from_equilibrium_falls_with_the_absolute_gap(chain, temperature, rule):
    p = build_transition_matrix(chain, temperature, rule)
    distribution = chains.gibbs_law(chain.u, temperature, mu=chain.mu)
    bound = np.sqrt(distribution / distribution[:, None]) * (1 - chains.spectral_gap(p, absolute=True)) ** 16
    assert (np.abs(square_repeatedly(p, 4) - distribution) <= bound + 1e-12).all()


@many_examples
@given(draw_chains(), temperatures, rules, st.integers(0, 100))
def test_gap_is_the_least_dirichlet_form(chain, temperature, rule, seed):
    p = build_transition_matrix(chain, temperature, rule)
    distribution = chains.gibbs_law(chain.u, temperature, mu=chain.mu)

    def compute_dirichlet_form(theta):
        theta = theta - distribution @ theta
        return (distribution[:, None] * p * np.subtract.outer(theta, theta) ** 2).sum() / (2 * distribution @ theta**2)

    gap = chains.spectral_gap(p)
    slowest = np.linalg.eigh(np.sqrt(distribution[:, None] / distribution) * p).eigenvectors[:, -2] / np.sqrt(
        distribution
    )
    assert abs(compute_dirichlet_form(slowest) - gap) < 1e-10
    assert compute_dirichlet_form(np.random.default_rng(seed).normal(size=distribution.size)) >= gap - 1e-10


@many_examples
@given(draw_chains(), temperatures, st.one_of(st.just(barker), draw_family_rules()))
def test_metropolis_has_the_smallest_second_eigenvalue(chain, temperature, rule):
    best, other = (
        chains.eigenvalues(build_transition_matrix(chain, temperature, compared_rule))[1]
        for compared_rule in (metropolis, rule)
    )
    assert best <= other + 1e-12
    assert best < other or rule is not barker


@many_examples
@given(draw_chains(), temperatures, st.one_of(st.just(barker), draw_family_rules()), draw_real_arrays((6, 1), 0.1, 10))
def test_metropolis_has_the_largest_gap_in_continuous_time(chain, temperature, rule, speeds):
    q = chain.q * speeds[: chain.u.size]
    best, other = (
        chains.rate_matrix(chain.u, q, temperature, acceptance=compared_rule, mu=chain.mu)
        for compared_rule in (metropolis, rule)
    )
    np.testing.assert_allclose(chains.gibbs_law(chain.u, temperature, mu=chain.mu) @ other, 0, atol=1e-12)
    assert chains.spectral_gap(best) >= chains.spectral_gap(other) - 1e-12


def test_barker_can_converge_sooner_through_the_negative_eigenvalue():
    steps = [chains.transition_matrix([0, 0.1], [[0, 1], [1, 0]], 1, acceptance=r) for r in (metropolis, barker)]
    gaps = [chains.spectral_gap(p, absolute=True) for p in steps]
    np.testing.assert_allclose(gaps, [1 - math.exp(-0.1), 1])


@many_examples
@given(
    draw_real_arrays((2, 3, 2), 0, 3),
    draw_real_arrays((2, 3, 2), 0.3, 1),
    temperatures,
    st.sampled_from(["random", "systematic"]),
)
def test_gibbs_sampler_converges_to_the_gibbs_distribution(u, mu, temperature, scan):
    p = chains.gibbs_sampler_matrix(u, temperature, mu=mu, scan=scan)
    distribution = chains.gibbs_law(u, temperature, mu=mu).ravel()
    np.testing.assert_allclose(distribution @ p, distribution, rtol=1e-12)
    assert compute_total_variation(square_repeatedly(p, 30), distribution) < 1e-10


def test_redrawing_from_overlapping_neighbourhoods_gives_the_wrong_distribution():
    distribution = chains.gibbs_law(np.zeros(3), 1)
    p = (build_lazy_walk(3) > 0) * distribution
    p /= p.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(square_repeatedly(p, 10)[0], np.array([2, 3, 2]) / 7)
