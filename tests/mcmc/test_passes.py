"""Each compiled pass against its NumPy formula, and the sublattices whose pixels move simultaneously."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from support.exact_distribution import TOLERANCE
from support.problems import BUILTIN_PROBLEMS, COSINE, LOG_WELL, PROBLEMS, SIGMA, WELL, ColourMetric

import hsa
from hsa._base.seeds import make_seed
from hsa._data.normalised import normalise_observation
from hsa._data.observation import build_observation
from hsa._mcmc.chain import Chain
from hsa._mcmc.energy import compute_total_energy
from hsa._solvers.chain_mean import compile_prior
from hsa.generators import Conditional, Likelihood, Neighbour, RandomWalk, Reflect, Uniform
from hsa.priors import NAMES, Blurred, Cliques, LogWell, Pairwise, named
from hsa.priors._stencils import list_nearest_pairs, make_blur_stencil

FLAT = hsa.priors.Well(1, 0)


def make_chain(g, prior, generator, *, double=False, barker=False, seed=0, **arguments):
    normalised = normalise_observation(build_observation(g, **arguments), double=double)
    return Chain(
        normalised, compile_prior(prior, normalised), [generator], make_seed(seed), 1, barker=barker, record=True
    )


def record_proposals(chain, temperature=0.7):
    """One sweep. For each sublattice: the states around it, and what the passes recorded at its pixels."""
    channels = chain.tables.channel_count
    for sublattice in range(len(chain.layout.sublattices)):
        before = chain.get_state().astype(float)
        chain.sweep(chain.build_moves(np.array([temperature])), range(sublattice, sublattice + 1))
        *candidates, hastings, energy_decrease = chain.layout.unpack(chain.get_planes("record", channels + 2)).astype(
            float
        )
        moving = np.zeros(energy_decrease.shape, bool)
        moving[chain.layout.get_pixel_index(sublattice)] = True
        yield SimpleNamespace(
            state=before,
            moving=moving,
            f=before[:, moving],
            c=np.array(candidates)[:, moving],
            after=chain.get_state()[:, moving],
            hastings=hastings[moving],
            energy_decrease=energy_decrease[moving],
        )


def make_noisy_data(shape, std=SIGMA):
    return np.random.default_rng(2).normal(10, std, shape)


def replace_pixel(state, pixel, value):
    state = state.copy()
    state[:, *pixel] = value
    return state


@pytest.mark.parametrize("generator", [RandomWalk(SIGMA), Conditional()], ids=["random walk", "conditional"])
@pytest.mark.parametrize("name", [*PROBLEMS, *BUILTIN_PROBLEMS])
def test_energy_decreases(name, generator):
    problem = (PROBLEMS | BUILTIN_PROBLEMS)[name]
    chain = make_chain(**problem.build_arguments(), prior=problem.prior, generator=generator)
    chain.run(np.ones(20))  # the response planes must be up to date
    actual, expected = [], []
    for step in itertools.chain.from_iterable(record_proposals(chain) for _ in range(3)):
        for k, pixel in enumerate(np.argwhere(step.moving)):
            if np.isfinite(step.hastings[k]) and np.any(step.c[:, k] != step.f[:, k]):
                states = step.state, replace_pixel(step.state, pixel, step.c[:, k])
                expected.append(-np.diff([compute_total_energy(f, chain.normalised, chain.prior) for f in states])[0])
                actual.append(step.energy_decrease[k])
    assert len(actual) >= 3
    # The censored term is a polynomial fit, and at a border the widest wells are summed in steps of 1/64 sigma.
    # The others differ by rounding and by a table's interpolation.
    tolerance = 1e-2 if problem.noise.clip else 2e-2 if name == "wide well" else 2e-4
    assert actual == pytest.approx(expected, abs=tolerance, rel=tolerance)


@pytest.mark.parametrize("shape", [(40, 50), (20, 30, 3)], ids=str)
@pytest.mark.parametrize("s", [None, 4.0])
def test_likelihood(shape, s, seed):
    sigma = np.random.default_rng(0).uniform(1.5, 4, shape)
    chain = make_chain(
        make_noisy_data(shape), WELL, Likelihood(s), sigma=sigma, init=make_noisy_data(shape, 1), seed=seed
    )
    normalised, deviates = chain.normalised, []
    for step in record_proposals(chain):
        g, width = normalised.data[:, step.moving], s / normalised.unit if s else normalised.sigma[:, step.moving]
        assert step.hastings == pytest.approx(Likelihood.log_ratio(step.f, step.c, g, width).sum(0), abs=1e-4)
        deviates.append((step.c - g) / width)
    assert_distribution(deviates, special.ndtr)


def assert_distribution(draws, cdf):
    draws = np.concatenate(draws, axis=None)
    assert stats.kstest(draws, cdf).pvalue > 2 * special.ndtr(-TOLERANCE)


def test_truncated_likelihood(seed):
    g = np.random.default_rng(0).poisson(1.0, (60, 60))
    chain = make_chain(g, WELL, Likelihood(2), noise=hsa.noise.Poisson(), init=g + 0.5, seed=seed)
    quantiles = []
    for step in record_proposals(chain):
        f, c = (chain.normalised.centre.item() + chain.normalised.unit * x[0] for x in (step.f, step.c))
        counts = g[step.moving[0]]
        assert step.hastings == pytest.approx(Likelihood.log_ratio(f, c, counts, 2), abs=1e-4)
        quantiles.append(stats.truncnorm.cdf(c, -counts / 2, np.inf, counts, 2))
    assert_distribution(quantiles, stats.uniform.cdf)


def test_random_walk(seed):
    chain = make_chain(make_noisy_data((80, 80)), WELL, RandomWalk(), sigma=SIGMA, seed=seed)
    steps = list(record_proposals(chain, 4.0))
    assert not any(step.hastings.any() for step in steps)
    assert_distribution([step.c - step.f for step in steps], special.ndtr)


def test_uniform(seed):
    generator = Uniform(7, 15)
    chain = make_chain(make_noisy_data((60, 60)), WELL, generator, sigma=SIGMA, seed=seed)
    candidates = []
    for step in record_proposals(chain):
        f, c = (chain.normalised.centre.item() + chain.normalised.unit * x[0] for x in (step.f, step.c))
        np.testing.assert_array_equal(step.hastings, generator.log_ratio(f))
        candidates.append(c)
    assert_distribution(candidates, stats.uniform(7, 8).cdf)


def iterate_opposite_neighbours(step):
    """For each direction, the two neighbours of the moving pixels; NaN outside the image."""
    ndim = step.state.ndim - 2
    padded = np.pad(step.state, [(0, 0)] * 2 + [(1, 1)] * ndim, constant_values=np.nan)
    frame, *pixels = np.nonzero(step.moving)
    for pair in list_nearest_pairs(ndim):
        offset = np.array(pair.offsets[1])[:, None]
        yield [padded[:, frame, *(np.array(pixels) + 1 + sign * offset)] for sign in (1, -1)]


@pytest.mark.parametrize("shape", [(50,), (12, 13), (8, 9, 3), (5, 6, 7)], ids=str)
def test_neighbour(shape):
    chain = make_chain(make_noisy_data(shape), WELL, Neighbour(0.3 * SIGMA), sigma=SIGMA)
    for step in record_proposals(chain):
        formulas = [
            Neighbour.log_ratio(step.f, step.c, np.where(np.isnan(a), b, a), np.where(np.isnan(b), a, b), 0.3)
            for a, b in iterate_opposite_neighbours(step)
        ]
        is_isolated = np.isnan(step.c[0])  # with no neighbour along that direction
        assert is_isolated.mean() < 0.5 and np.array_equal(step.after[:, is_isolated], step.f[:, is_isolated])
        assert np.isclose(formulas, step.hastings, atol=1e-4)[:, ~is_isolated].all(1).any()


def test_neighbour_draws_from_its_density(seed):
    chain = make_chain(np.tile([0.0, 8, 0, 4], 1500), WELL, Neighbour(2), sigma=1, seed=seed)
    step = next(record_proposals(chain))

    def compute_cdf(x):
        return 0.5 + 0.5 * x / (2 + np.abs(x))

    assert_distribution(
        [step.c[0, 1:] + chain.normalised.centre.item()], lambda c: (compute_cdf(c - 8) + compute_cdf(c - 4)) / 2
    )


@pytest.mark.parametrize("shape", [(50,), (12, 13), (8, 9, 3)], ids=str)
def test_reflect(shape):
    for step in record_proposals(make_chain(make_noisy_data(shape), WELL, Reflect(), sigma=SIGMA)):
        formulas = [a + b - step.f for a, b in iterate_opposite_neighbours(step)]
        assert any(np.allclose(formula, step.c, atol=1e-5, equal_nan=True) for formula in formulas)
        assert not step.hastings.any()


def compute_local_derivatives(chain, state, pixel):
    """The gradient and secant curvature at a pixel of an image, under one `LogWell` on 8 neighbours."""
    compiled_prior, channels = chain.prior, len(state)
    well, f = compiled_prior.terms[0].potential, state[:, *pixel]
    core, reach = well.core / chain.normalised.unit, well.reach / chain.normalised.unit
    metric = (
        compiled_prior.chroma * np.eye(channels) + (compiled_prior.luma - compiled_prior.chroma) / channels
    ) / channels
    gradient, curvature = f - chain.normalised.data[:, *pixel], np.eye(channels)
    for offset in set(itertools.product([0], (-1, 0, 1), (-1, 0, 1))) - {(0, 0, 0)}:
        other = pixel + offset
        if np.all((other >= 0) & (other < state.shape[1:])):
            x = f - state[:, *other]
            if (square := x @ metric @ x) < reach**2:
                secant = 2 * compiled_prior.terms[0].weight * well.weight / (core**2 + square) * metric
                gradient, curvature = gradient + secant @ x, curvature + secant
    return gradient, curvature


@pytest.mark.parametrize("relaxation", [1, 1.7])
@pytest.mark.parametrize(
    ("shape", "prior"),
    [
        ((6, 7), LOG_WELL),
        ((5, 6, 3), ColourMetric(LOG_WELL, 0.7, 4)),
        ((5, 6, 2), ColourMetric(LOG_WELL, 2, 0.5)),
        ((5, 6, 5), ColourMetric(LOG_WELL, 0.7, 4)),
    ],
)
def test_conditional(shape, prior, relaxation):
    generator = Conditional(relaxation)
    chain = make_chain(make_noisy_data(shape), prior, generator, sigma=SIGMA, channel_axis=2 if shape[2:] else None)
    for step in record_proposals(chain, 0.7):
        for k, pixel in enumerate(np.argwhere(step.moving)):
            change, moved = step.c[:, k] - step.f[:, k], replace_pixel(step.state, pixel, step.c[:, k])
            log_forward = generator.log_density(change, *compute_local_derivatives(chain, step.state, pixel), 0.7)
            log_reverse = generator.log_density(-change, *compute_local_derivatives(chain, moved, pixel), 0.7)
            assert step.hastings[k] == pytest.approx(
                log_reverse - log_forward, abs=0.01
            )  # the pass floors the curvature


def test_conditional_fits_a_table_as_it_does_the_formula():
    smooth = LogWell(1, 0.5 * SIGMA, 99 * SIGMA)
    formula, table = (
        next(record_proposals(make_chain(make_noisy_data((12, 13)), prior, Conditional(), sigma=SIGMA), 0.7))
        for prior in (smooth, Pairwise(smooth))
    )
    np.testing.assert_allclose(table.c, formula.c, atol=0.01)
    np.testing.assert_allclose(table.hastings, formula.hastings, atol=0.05)


def test_conditional_draws_students_deviates(seed):
    chain = make_chain(make_noisy_data((80, 80)), FLAT, Conditional(), sigma=SIGMA, seed=seed)
    assert_distribution([(step.c - step.f) / 0.9 for step in record_proposals(chain, 1.0)], stats.t(4).cdf)


@pytest.mark.parametrize("rule", ["metropolis", "barker"])
def test_acceptance_probabilities(rule, seed):
    chain = make_chain(
        make_noisy_data((200, 200)), WELL, Likelihood(4), sigma=SIGMA, barker=rule == "barker", seed=seed
    )
    chain.run(np.ones(5))
    steps = list(record_proposals(chain, 0.7))
    log_ratio = np.concatenate([step.energy_decrease / 0.7 + step.hastings for step in steps])
    accepted = np.concatenate([step.after[0] == step.c[0] for step in steps])
    probability = special.expit(log_ratio) if rule == "barker" else np.exp(np.minimum(log_ratio, 0))
    for low, high in itertools.pairwise([-np.inf, -3, -1, 0, 1, np.inf]):
        group = (low < log_ratio) & (log_ratio <= high)
        error = np.sqrt(np.sum(probability[group] * (1 - probability[group])))
        assert group.sum() > 500 and abs(accepted[group].sum() - probability[group].sum()) <= TOLERANCE * error


def test_a_temperature_of_zero_takes_just_the_moves_that_go_down():
    chain = make_chain(make_noisy_data((30, 30)), WELL, Likelihood(), sigma=SIGMA)
    for step in record_proposals(chain, 0.0):
        np.testing.assert_array_equal(step.after[0], np.where(step.energy_decrease > 0, step.c[0], step.f[0]))


def test_the_mean_is_the_weighted_average_of_the_states():
    whole, stepwise = (make_chain(make_noisy_data((9, 9, 3)), WELL, RandomWalk(), sigma=SIGMA) for _ in range(2))
    weights, states = np.array([0, 0, 0.5, 1, 2, 1]), []
    whole.run(np.ones(6), weights=weights)
    for _ in weights:
        stepwise.run(np.ones(1))
        states.append(stepwise.get_state())
    np.testing.assert_allclose(whole.compute_mean(), np.average(states, 0, weights), atol=1e-5)


@st.composite
def draw_priors(draw):
    rows, columns = draw(st.integers(1, 3)), draw(st.integers(2, 5))
    kernel = np.reshape(draw(st.lists(st.integers(0, 1), min_size=15, max_size=15)), (3, 5))[:rows, :columns]
    kernel[-1, -1], kernel[0, 0] = 1, 0
    kernel[0, 0] = -kernel.sum()
    candidates = [Cliques(WELL, kernel), Blurred(Cliques(WELL, kernel), 0.2), WELL, Cliques(WELL, COSINE)]
    return draw(st.sampled_from([*candidates, *candidates[:2] * 3, *map(named, NAMES)]))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.tuples(st.integers(1, 5), st.integers(1, 2)),
    st.lists(st.integers(1, 7), max_size=2),
    st.integers(1, 18),
    draw_priors(),
    st.booleans(),
    st.booleans(),
)
def test_energy_decreases_at_every_pixel_of_any_shape(leading, outer, width, prior, has_sigma_map, double):
    """Borders, corners, padding and every tap of every clique, after the response planes have been updated."""
    shape = (*leading, *outer, width)
    sigma = np.random.default_rng(0).uniform(1.5, 4, shape) if has_sigma_map else SIGMA
    options = {"sigma": sigma, "channel_axis": 0, "axes": range(2, len(shape)), "double": double}
    chain = make_chain(make_noisy_data(shape), hsa.priors.InSigmas(prior), RandomWalk(SIGMA), **options)
    chain.run(np.ones(3))
    for step in itertools.islice(record_proposals(chain), 9):
        # Pixels of one sublattice share no clique, so their energy decreases add up.
        moved = step.state.copy()
        moved[:, step.moving] = step.c
        before, after = (compute_total_energy(f, chain.normalised, chain.prior) for f in (step.state, moved))
        assert step.energy_decrease.sum() == pytest.approx(before - after, abs=1e-3, rel=1e-5)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(st.lists(st.integers(2, 9), min_size=1, max_size=3), draw_priors())
def test_no_clique_contains_two_pixels_of_one_sublattice(shape, prior):
    chain = make_chain(np.zeros(shape), prior, RandomWalk(), sigma=SIGMA, channel_axis=None)
    shape, sublattices = chain.normalised.shape[2:], np.full(chain.normalised.shape, -1)
    for sublattice in range(len(chain.layout.sublattices)):
        assert np.all(sublattices[chain.layout.get_pixel_index(sublattice)] == -1)
        sublattices[chain.layout.get_pixel_index(sublattice)] = sublattice
    assert sublattices.min() >= 0
    cliques = [stencil for term in chain.prior.terms for stencil in term.stencils]
    # A blurred measurement, even one cut by the border, and a generator's neighbours couple pixels too.
    for stencil in [*cliques, *list_nearest_pairs(len(shape)), make_blur_stencil(chain.prior.blur)]:
        members = np.argwhere(sublattices[0, 0] >= 0)[:, None] + stencil.offsets
        inside = ((members >= 0) & (members < shape)).all(-1)
        member_sublattices = np.where(inside, sublattices[0, 0][*np.moveaxis(members % shape, -1, 0)], np.nan)
        member_sublattices = member_sublattices[inside.all(1)] if stencil in cliques else member_sublattices
        assert not np.any(np.diff(np.sort(member_sublattices), axis=1) == 0)


def test_the_table_of_a_potential_spans_all_magnitudes():
    g = np.array([[0, 1e-3, 0.3, 40, 3e3, 1e6, 1e9]]).repeat(2, 0)
    chain = make_chain(g, Pairwise(lambda x: np.sqrt(0.01 + np.abs(x))), RandomWalk(), sigma=1)
    for step in record_proposals(chain):
        for k, pixel in enumerate(np.argwhere(step.moving)):
            states = step.state, replace_pixel(step.state, pixel, step.c[:, k])
            before, after = (compute_total_energy(f, chain.normalised, chain.prior) for f in states)
            assert step.energy_decrease[k] == pytest.approx(before - after, abs=2e-3)
