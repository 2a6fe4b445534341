"""Every generator, acceptance rule, prior and data term samples the numerically integrated distribution."""

import numpy as np
import pytest
from support.exact_distribution import TOLERANCE, compute_exact_energy, compute_max_z_score, make_sampler
from support.problems import BUILTIN_PROBLEMS, PROBLEMS, SIGMA, WELL

import hsa
from hsa.generators import Conditional, Likelihood, Mix, Neighbour, RandomWalk, Reflect, Uniform


def propose_drifting(site, rng):
    """An asymmetric proposal: a random walk that tends upwards."""
    forward = rng.standard_normal(site.f.shape)
    step = site.sigma * (forward + 0.4)
    return site.f + step, np.atleast_2d((forward**2 - (forward + 0.8) ** 2) / 2).sum(0)


GENERATORS = {
    "likelihood": Likelihood(1.6 * SIGMA),
    "uniform": Uniform(-8, 32),
    "random walk": RandomWalk(1.5 * SIGMA),
    "neighbour": Neighbour(SIGMA),
    "reflect": Mix(Reflect(), RandomWalk(1.5 * SIGMA)),
    "conditional": Conditional(),
    "over-relaxed": Conditional(1.6),
    "custom": propose_drifting,
    "default": None,
}
# Each of these preserves the distribution, so one that did not would bias the mix.
ENERGY_ONLY_MIX = Mix(Neighbour(), Likelihood(), RandomWalk(3 * SIGMA), Reflect(), Neighbour(SIGMA), RandomWalk())
CONDITIONAL_MIX = Mix(Conditional(1.5), Conditional(0.8))


@pytest.mark.parametrize(
    ("problem", "temperature", "acceptance"),
    [
        ("square", 1, "metropolis"),
        ("square", 0.4, "barker"),
        ("square", 2, "metropolis"),
        ("group", 0.6, "metropolis"),
        ("group", 1.5, "barker"),
    ],
)
@pytest.mark.parametrize("name", GENERATORS)
def test_every_generator_and_rule(name, problem, temperature, acceptance, seed):
    options = {"generator": GENERATORS[name], "acceptance": acceptance, "rng": seed}
    sweeps = 72 if name == "custom" else 144
    assert compute_max_z_score(PROBLEMS[problem], temperature, sweeps=sweeps, **options) < TOLERANCE


@pytest.mark.parametrize("generator", [ENERGY_ONLY_MIX, CONDITIONAL_MIX], ids=["energy only", "conditional"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_every_prior_and_data_term(name, generator, seed):
    assert compute_max_z_score(PROBLEMS[name], 0.8, generator=generator, rng=seed) < TOLERANCE


@pytest.mark.parametrize("name", BUILTIN_PROBLEMS)
def test_builtin_priors(name, seed):
    generator = Mix(Conditional(1.3), Neighbour(), Likelihood())
    assert compute_max_z_score(BUILTIN_PROBLEMS[name], 0.8, generator=generator, rng=seed, sweeps=96) < TOLERANCE


@pytest.mark.parametrize(
    ("name", "generator", "temperature", "acceptance"),
    [
        ("poisson", Likelihood(3.5), 1, "metropolis"),
        ("poisson", Likelihood(), 0.25, "barker"),
        ("read noise", Likelihood(6), 0.8, "metropolis"),
        ("missing count", Likelihood(3), 0.8, "metropolis"),
    ],
    ids=str,
)
def test_likelihood_truncated_at_zero_counts(name, generator, temperature, acceptance, seed):
    problem, options = PROBLEMS[name], {"generator": generator, "acceptance": acceptance, "rng": seed}
    assert compute_max_z_score(problem, temperature, sweeps=240, **options) < TOLERANCE
    assert make_sampler(problem, **options).run([50] * 20).state.min() >= problem.noise.offset


@pytest.mark.parametrize("name", ["colour pair", "one channel fixed"])
@pytest.mark.parametrize(
    "generator", [Mix(Uniform(5, 15), RandomWalk(SIGMA)), propose_drifting], ids=["uniform", "custom"]
)
def test_other_generators_in_colour(name, generator, seed):
    assert compute_max_z_score(PROBLEMS[name], 0.8, generator=generator, rng=seed, sweeps=72) < TOLERANCE


def test_uniform_alone_takes_in_values_that_start_outside_its_range():
    g = np.random.default_rng(0).normal(10, SIGMA, (20, 20))
    state = hsa.Sampler(g, SIGMA, prior=WELL, generator=Uniform(8, 12)).run([2] * 400).state
    assert g.min() < 5 and state.min() >= 8 - 1e-4 and state.max() <= 12 + 1e-4


def make_likelihood_proposal(factor):
    """Bilbro's generator, with its Hastings term multiplied by `factor`."""

    def propose(site, rng):
        candidates = rng.normal(site.g, 1.6 * SIGMA)
        return candidates, factor * Likelihood.log_ratio(site.f, candidates, site.g, 1.6 * SIGMA)

    return propose


@pytest.mark.parametrize("problem", ["square", "group"])
def test_the_harness_fails_without_the_hastings_term(problem, seed):
    def compute_z_score(generator):
        return compute_max_z_score(PROBLEMS[problem], 2, generator=generator, rng=seed, sweeps=48)

    assert compute_z_score(make_likelihood_proposal(1)) < TOLERANCE
    assert compute_z_score(make_likelihood_proposal(0)) > 2 * TOLERANCE
    assert (
        compute_z_score(make_likelihood_proposal(1 / 2)) > 2 * TOLERANCE
    )  # the term must not be divided by the temperature
    assert compute_z_score(lambda site, rng: (propose_drifting(site, rng)[0], 0)) > 2 * TOLERANCE


def test_the_harness_notices_a_temperature_that_is_a_tenth_off(seed):
    assert (
        compute_max_z_score(PROBLEMS["square"], 1, chain_temperature=1.1, generator=Conditional(), rng=seed) > TOLERANCE
    )


@pytest.mark.parametrize("name", [*PROBLEMS, *BUILTIN_PROBLEMS])
def test_energy_is_the_integrated_one(name):
    problem = (PROBLEMS | BUILTIN_PROBLEMS)[name]
    values = np.random.default_rng(0).uniform(6, 14, (len(problem.free_indices), 4))
    energies = []
    for column in values.T:
        f = problem.g.copy()
        f[*problem.free_indices.T] = column
        energies.append(hsa.energy(f[None], **problem.build_arguments(), prior=problem.prior))
    assert np.diff(energies) == pytest.approx(np.diff(compute_exact_energy(problem, values)), abs=1e-5, rel=1e-6)
