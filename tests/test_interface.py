"""The public calls: the effect of each option, the errors for invalid arguments, and the value classes."""

import doctest
import inspect
import itertools
import pickle

import numpy as np
import pytest
from support.images import NOISY, SCENE, SIGMA, add_gaussian_noise, compute_rms, make_scene

import hsa
from hsa.generators import Conditional, Custom, Likelihood, Mix, Neighbour, RandomWalk, Reflect, Uniform
from hsa.noise import Curve, Gaussian, Poisson
from hsa.priors import NAMES, Blurred, Cliques, InSigmas, LogWell, Pairwise, Sum, Well, named

SMALL = NOISY[:12, :14]
WELL = Well(SIGMA, 3)
CALLS = hsa.restore, hsa.posterior, hsa.Sampler, hsa.energy, hsa.choose_prior, hsa.estimate_noise

BAD_ARGUMENTS = {
    "g": [SMALL + 0j, SMALL + np.inf, "text", [["a"]], [[1, 2], [3]], None, 5.0, SMALL.astype(object),
          np.zeros([2] * 4)],
    "sigma": [-1, np.nan, np.inf, "12", 1j, [1] * 14, np.ones((5, 5)), -SMALL, Gaussian(1), 1e-300],
    "noise": [12, "poisson", Poisson, Gaussian(np.ones((3, 3)))],
    "prior": ["best", None, 3, Well, np.abs],
    "mask": [SMALL, np.ones((3, 3), bool), np.ones(14, bool), "all"],
    "channel_axis": [2, -3, "last", 1.0, True],
    "axes": [(0, 0), (0, 2), (), "xy", 0.5],
    "spacing": [(1,), (1, 0), (1, -1), (1, np.nan), "ab", (1, 2, 3)],
    "init": [np.zeros((3, 3)), SMALL + np.inf, "g", SMALL + 0j, SMALL * 1e300],
    "strength": [0, -1, np.nan, "high", 1e308, 1e-308],
    "effort": [0, -1, np.inf, None],
    "estimate": ["median", None],
    "fill": ["yes", 0.5],
    "rng": ["seed", -1, 1.5],
    "workers": [0, -1, 1.5, "all"],
    "progress": ["bar", 1.5],
    "samples": [-1, 2.5],
    "statistic": ["mean"],
    "generator": ["likelihood", Likelihood, 3],
    "acceptance": ["gibbs", 3],
    "bit_generator": ["PCG64", np.random.PCG64(0), np.random.Generator, np.random.BitGenerator, 0],
    "f": [SMALL[1:], SMALL * np.nan, SMALL + np.inf, "f"],
}  # fmt: skip


@pytest.mark.parametrize(
    ("call", "name"),
    [(call, name) for call in CALLS for name in BAD_ARGUMENTS if name in inspect.signature(call).parameters],
)
def test_a_bad_argument_is_named(call, name):
    valid_arguments = {"f": SMALL, "g": SMALL, "sigma": None if name == "noise" else SIGMA, "prior": "pairs"}
    valid_arguments = {
        key: value for key, value in valid_arguments.items() if key in inspect.signature(call).parameters
    }
    for value in BAD_ARGUMENTS[name]:
        if call is hsa.choose_prior and value is BAD_ARGUMENTS["sigma"][-1]:
            continue  # it need not convert the whole image
        if call in (hsa.restore, hsa.choose_prior) and value is BAD_ARGUMENTS["g"][0]:
            continue  # only these take a complex array
        with pytest.raises((TypeError, ValueError), match=rf"\b{name}\b"):
            call(**valid_arguments | {name: value})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hsa.restore(SMALL, 1, noise=Gaussian(1)), "sigma and noise are mutually exclusive"),
        (lambda: hsa.Sampler(np.zeros((0, 3)), 1, prior=WELL), "at least one pixel"),
        (lambda: Well(0, 1), "d must"),
        (lambda: Well(1, -1), "h must"),
        (lambda: LogWell(1, 0, 1), "core must"),
        (lambda: hsa.restore(SMALL, SIGMA, prior=LogWell(1, 1e-3, 1)), "0.01 and 100 sigma"),
        (lambda: Pairwise(3), "phi must"),
        (lambda: hsa.restore(SMALL, SIGMA, prior=Pairwise(lambda x: x)), "phi must be even"),
        (lambda: hsa.restore(SMALL, SIGMA, prior=Pairwise(lambda x: np.log(np.abs(x)))), "phi must"),
        (lambda: hsa.restore(SMALL, SIGMA, prior=Pairwise(lambda x: 1.0)), "phi must"),
        (lambda: hsa.energy(SMALL, SMALL, SIGMA, prior=Pairwise(lambda x: x)), "phi must be even"),
        (lambda: Cliques(WELL, [1, 1]), "kernel must"),
        (lambda: Cliques(WELL, [1] + [0] * 50 + [-1]), "kernel must be at most"),
        (lambda: Cliques(WELL + WELL, [1, -1]), "potential must"),
        (lambda: Blurred(WELL, 0.5), "a must"),
        (lambda: hsa.restore(SMALL, 1, prior=Blurred(WELL, 0.1) + Blurred(WELL, 0.2)), "two different blurs"),
        (lambda: InSigmas("pairs"), "prior must"),
        (Sum, "at least one"),
        (Mix, "at least one"),
        (lambda: Likelihood(0), "s must"),
        (lambda: Uniform(2, 1), "high must"),
        (lambda: Conditional(2), "relaxation must"),
        (lambda: Custom(3), "function must"),
        (
            lambda: hsa.Sampler(SMALL, 1, prior=WELL, generator=lambda site, rng: site.f).run([1]),
            "generator must",
        ),
        (
            lambda: hsa.Sampler(SMALL, 1, prior=WELL, generator=lambda s, rng: (s.f + 0j, 0)).run([1]),
            "generator must",
        ),
        (lambda: hsa.Sampler(SMALL, 1, prior=WELL, generator=lambda s, rng: (s.f, np.nan)).run([1]), "NaN"),
    ],
)
def test_other_errors_name_their_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_energy_matches_bilbros_equations():
    """Equations 18 to 21, written out: each pair of neighbours counts once."""
    f = add_gaussian_noise(SCENE[:12, :14], 5, 1)
    expected = np.sum((f - SMALL) ** 2) / (2 * SIGMA**2)
    for p, q in itertools.combinations(np.ndindex(f.shape), 2):
        if np.abs(np.subtract(p, q)).max() == 1 and abs(f[p] - f[q]) < 9:
            expected -= (1 - abs(f[p] - f[q]) / 9) * 3
    assert hsa.energy(f, SMALL, SIGMA, prior=Well(9, 3)) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("shape", "prior", "options", "cliques"),
    [
        ((5,), Well(1, 1), {}, 4),
        ((3, 5, 5), Well(1, 1), {"axes": (1, 2)}, 3 * (2 * 20 + 2 * 16)),
        ((5, 5, 3), Well(1, 1), {}, 3 * (2 * 20 + 2 * 16)),
        ((5, 5, 5), Well(1, 1), {}, 3 * 100 + 6 * 80),
        ((5, 5), Well(1, 1), {"spacing": (0.2, 0.1)}, 20 + (20 + 2 * 16) / 2),
        ((5, 5), Cliques(Well(1, 1), [1, -2, 1]), {}, 2 * 15),
        ((5,), Cliques(Well(1, 1), [[0, 0, 0], [1, -2, 1], [0, 0, 0]]), {}, 3),
        ((5, 5), Cliques(Well(1, 1), [[-1, 0, 0], [0, 0, 1]]), {}, 4 * 12),
    ],
)
def test_the_energy_of_a_flat_image_counts_its_cliques(shape, prior, options, cliques):
    assert hsa.energy(np.ones(shape), np.ones(shape), 1, prior=prior, **options) == pytest.approx(-cliques)


def test_infeasible_states_have_infinite_energy():
    sigma = np.where(np.median(SMALL) < SMALL, 0, SIGMA)
    assert np.isfinite(hsa.energy(SMALL.astype("f4"), SMALL, sigma, prior=WELL))
    assert hsa.energy(SMALL + 0.01, SMALL, sigma, prior=WELL) == np.inf
    assert hsa.energy([-0.1, 1], [0, 1], noise=Poisson(), prior=WELL) == np.inf
    assert hsa.energy([0, 0], [0, 1], noise=Poisson(), prior=WELL) == np.inf
    assert hsa.energy([0, 1], [0, 1], noise=Poisson(3), prior=Well(1, 0)) == pytest.approx(0, abs=1e-12)


def test_the_order_of_a_sum_does_not_matter():
    g = add_gaussian_noise(make_scene(8, 8, channels=3))
    for name in NAMES:
        one, other = (hsa.energy(g, g, SIGMA, prior=p) for p in (WELL + named(name), named(name) + WELL))
        assert one == pytest.approx(other)


@pytest.mark.parametrize("prior", [WELL, "photo"], ids=["well", "photo"])
@pytest.mark.parametrize(
    "noise",
    [Gaussian(SIGMA), Gaussian(np.arange(3.0)[None, None] * 6, clip=(60, 180)), Poisson(2, -50, 3),
     Curve([0, 255], [5, 20])],
    ids=["gaussian", "map", "poisson", "curve"],
)  # fmt: skip
def test_all_options_combined(noise, prior):
    g = add_gaussian_noise(make_scene(14, 15, channels=3)).clip(60, 180)
    mask = np.random.default_rng(0).random(g.shape) < 0.1
    options = {"noise": noise, "prior": prior, "mask": mask, "spacing": (1, 1.5)}
    sampler = hsa.Sampler(g, init=g + 1, **options).run(np.ones(20))
    assert sampler.energy == pytest.approx(hsa.energy(sampler.state, g, **options), rel=1e-5)
    for result in (
        hsa.restore(g, effort=0.2, **options),
        hsa.restore(g, effort=0.2, estimate="map", **options),
        hsa.posterior(g, effort=0.2, **options).mean,
    ):
        np.testing.assert_array_equal(np.isnan(result), mask)
        assert compute_rms((result - g)[~mask]) < 2 * SIGMA and np.isfinite(hsa.energy(result, g, **options))


def test_a_sampler_starts_from_init_and_from_g_where_that_is_nan():
    np.testing.assert_array_equal(hsa.Sampler(SMALL, SIGMA, prior=WELL).state, SMALL)
    init = np.where(np.median(SMALL) < SMALL, 7, np.nan)
    for start in init, np.ma.masked_invalid(init):
        state = hsa.Sampler(SMALL, SIGMA, prior=WELL, init=start).state
        np.testing.assert_allclose(state, np.where(np.isnan(init), SMALL, 7), atol=1e-4)


def test_a_sampler_keeps_its_own_copy_of_the_data():
    g, sigma = SMALL.copy(), np.where(np.median(SMALL) < SMALL, 0.0, SIGMA)
    mask = SMALL.min() == SMALL
    changed, expected = (
        hsa.Sampler(a, b, mask=c, prior=WELL) for a, b, c in ((g, sigma, mask), (SMALL, +sigma, mask.copy()))
    )
    g[...], sigma[...], mask[...] = 0, 1, True
    np.testing.assert_array_equal(changed.run([1]).state, expected.run([1]).state)
    assert changed.energy == expected.energy


def test_empty_invalid_and_extreme_schedules():
    sampler = hsa.Sampler(SMALL, SIGMA, prior=WELL, generator=Mix(None, Conditional()))
    assert np.isnan(sampler.run([]).acceptance_rate)
    for invalid in [1, -1], [1, np.nan], [[1, 1]], "hot":
        with pytest.raises((TypeError, ValueError), match="temperatures"):
            sampler.run(invalid)
    np.testing.assert_array_equal(sampler.state, SMALL)
    energies = [sampler.run([0]).energy for _ in range(30)]
    assert np.all(np.diff(energies) <= 1e-4) and energies[-1] < energies[0] - 100
    assert np.isfinite(sampler.run([1e-300, 1e30, 1e300, 1]).state).all()


def test_the_chain_escapes_a_local_minimum(seed):
    """The middle pixel lies between two fixed ones. It starts at one, and the data favours the other."""
    g, sigma = np.tile([0, 8, 10], (500, 1)), np.array([[0, 2, 0]])

    def compute_global_minimum_fraction(temperatures):
        options = {"axes": 1, "init": 0, "generator": RandomWalk(1.5), "rng": seed}
        return np.mean(hsa.Sampler(g, sigma, prior=Well(2, 8), **options).run(temperatures).state[:, 1] > 9)

    assert compute_global_minimum_fraction(np.full(600, 0.0)) == 0
    assert compute_global_minimum_fraction(np.geomspace(5, 0.1, 1500)) > 0.95


def test_the_acceptance_rate_counts_free_pixels():
    sigma = np.where(np.median(NOISY) < NOISY, 0, SIGMA)
    for rule, rate in ("metropolis", 1), ("barker", 0.5):  # the generator is the target distribution
        sampler = hsa.Sampler(NOISY, sigma, prior=Well(1, 0), generator=Likelihood(), acceptance=rule)
        assert sampler.run(np.ones(50)).acceptance_rate == pytest.approx(rate, abs=0.01)


def test_a_custom_generator_receives_the_units_of_g():
    sites, g = [], np.array([[100.0, 200, 300], [400, np.nan, 600]])
    sampler = hsa.Sampler(g, 7, prior=WELL, generator=lambda site, rng: (sites.append(site) or site.f + 1, np.inf))
    before = sampler.state
    np.testing.assert_allclose(sampler.run([0.5]).state, before + 1, atol=1e-3)
    np.testing.assert_allclose(np.sort(np.concatenate([site.g for site in sites])), np.sort(g, None), atol=1e-3)
    assert all(site.temperature == 0.5 and np.all(site.sigma == 7) for site in sites)
    assert sites[0].neighbours.shape == (8, *sites[0].f.shape)


def test_a_potential_needs_no_hash():
    quadratic = Pairwise(np.polynomial.Polynomial([0, 0, 0.01]))
    assert np.std(hsa.restore(SMALL, SIGMA, prior=quadratic, effort=0.1)) < np.std(SMALL)


def test_strength_smooths():
    changes = [compute_rms(hsa.restore(NOISY, SIGMA, strength=strength) - NOISY) for strength in (0.3, 1, 4)]
    assert changes == sorted(set(changes))


def test_effort_lowers_the_error():
    # From 1 to 4 it falls by only 1%, which is 4 standard errors of 24 draws.
    errors = [
        np.mean(
            [compute_rms(hsa.restore(add_gaussian_noise(SCENE, 25, k), 25, effort=effort) - SCENE) for k in range(24)]
        )
        for effort in (0.1, 1, 4)
    ]
    assert errors == sorted(errors, reverse=True)


def test_the_map_estimate_has_the_lower_energy():
    mean, lowest = (hsa.restore(NOISY, SIGMA, prior=WELL, estimate=estimate) for estimate in ("mean", "map"))
    assert hsa.energy(lowest, NOISY, SIGMA, prior=WELL) < hsa.energy(mean, NOISY, SIGMA, prior=WELL)


def test_a_warm_start_helps_a_short_run():
    cold, warm = (hsa.restore(NOISY, SIGMA, prior="pairs", effort=0.03, init=init) for init in (None, SCENE))
    assert compute_rms(warm - SCENE) < 0.7 * compute_rms(cold - SCENE)


def test_choose_prior_returns_the_prior_that_auto_uses():
    prior = pickle.loads(pickle.dumps(hsa.choose_prior(NOISY, SIGMA)))
    np.testing.assert_array_equal(hsa.restore(NOISY, SIGMA, prior=prior), hsa.restore(NOISY, SIGMA))
    for other in SMALL[0], add_gaussian_noise(make_scene(9, 9, channels=3)), add_gaussian_noise(make_scene(6, 6, 6)):
        assert np.isfinite(hsa.restore(other, SIGMA, prior=prior, effort=0.2)).all()


@pytest.mark.parametrize(
    ("call", "options"),
    [
        (hsa.restore, {"effort": 3}),
        (hsa.restore, {"estimate": "map", "prior": WELL}),
        (hsa.posterior, {"effort": 0.2}),
    ],
    ids=["mean", "map", "posterior"],
)
def test_progress_increases_to_one_and_changes_nothing(call, options):
    reports = []
    results = [call(SMALL, SIGMA, progress=progress, **options) for progress in (reports.append, None)]
    assert reports == sorted(reports) and reports[0] >= 0 and reports[-1] == 1 and reports.count(1) == 1
    assert pickle.dumps(results[0]) == pickle.dumps(results[1])


def test_progress_can_be_a_bar_or_stop_the_call(capsys):
    hsa.restore(SMALL, SIGMA, progress=True)
    assert "100%" in capsys.readouterr().err
    with pytest.raises(ZeroDivisionError):
        hsa.restore(SMALL, SIGMA, progress=lambda fraction: 1 / 0)


def propose_random_walk(site, rng):
    return site.f + rng.normal(size=site.f.shape), 0


VALUES = [
    WELL, LogWell(1, 2, 3), WELL + Well(1, 2), Cliques(WELL, [1, -2, 1]), InSigmas(Blurred(WELL, 0.1)),
    *map(named, NAMES), Likelihood(), Likelihood(2), RandomWalk(1), Neighbour(), Reflect(), Uniform(0, 1),
    Conditional(1.5), Mix(Likelihood(), Mix(Neighbour(), Reflect())), Gaussian(np.ones((1, 2)), clip=(0, 9)),
    Poisson(2, 3, 4, correlation=0.1),
]  # fmt: skip


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_values_survive_pickling_and_their_repr(value):
    assert pickle.loads(pickle.dumps(value)) == value
    assert eval(repr(value), globals()) == value


def test_values_that_hold_a_function_and_the_samplers_repr():
    for value, name in (Pairwise(np.abs), "absolute"), (Custom(propose_random_walk), "propose_random_walk"):
        assert pickle.loads(pickle.dumps(value)) == value and name in repr(value)
    assert "(12, 14) after 2 sweeps: prior=Well(d=12.0" in repr(hsa.Sampler(SMALL, 1, prior=WELL).run([1, 1]))


@pytest.mark.parametrize("call", [hsa.restore, hsa.posterior, hsa.Sampler, hsa.energy])
def test_docstring_examples(call):
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(call, globs={}):
        runner.run(example)
    assert runner.tries > 0 and runner.failures == 0
