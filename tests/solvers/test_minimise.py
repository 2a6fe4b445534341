"""estimate="map": its moves against the NumPy energy, and its results against exact minima."""

import itertools
import tracemalloc

import numpy as np
import pytest
from scipy import optimize
from support.images import add_rician_noise, add_speckle
from support.problems import ColourMetric, compute_pseudo_huber

import hsa
from hsa._base import filters
from hsa._base.seeds import make_seed
from hsa._data.normalised import normalise_observation
from hsa._data.observation import build_observation
from hsa._mcmc.energy import compute_total_energy
from hsa._solvers.chain_mean import compile_prior
from hsa._solvers.descent import Descent, RegionPass, has_only_pairs
from hsa._solvers.lowest_energy import minimise_energy
from hsa._solvers.minimisation import Minimisation
from hsa.noise import Gaussian, Poisson, Rician, Speckle
from hsa.priors import Blurred, Cliques, InSigmas, LogWell, Pairwise, Well

SIGMA = 10
WELL = Well(SIGMA, 3)
SHAPE = (30, 37)


def make_noisy_data(shape=SHAPE, sigma=SIGMA, **options):
    truth = hsa.scenes.regions(shape, rng=4, count=6, **options)
    return truth + sigma * np.random.default_rng(0).normal(size=truth.shape)


def make_random_mask(probability, shape=SHAPE):
    return np.random.default_rng(1).random(shape) < probability


def make_counts(**options):
    return np.random.default_rng(0).poisson(np.maximum(make_noisy_data(sigma=0, **options) - 80, 0) / 15)


SIGMAS = np.random.default_rng(2).uniform(5, 20, SHAPE)
COLOUR = make_noisy_data(channels=3)
CASES = {
    "grey": (make_noisy_data(), WELL, {}),
    "sum of wells": (make_noisy_data(), hsa.priors.named("pairs"), {}),
    "far pairs": (make_noisy_data(), Cliques(Well(15, 1), [[-2, 0, 0], [0, 0, 2]]) + Well(7, 2), {}),
    "log well": (make_noisy_data(), LogWell(0.5, 1, 30), {}),
    "pairwise": (make_noisy_data(), Pairwise(compute_pseudo_huber), {}),
    "sigma map": (make_noisy_data(sigma=SIGMAS), InSigmas(Well(1, 2)) + Well(30, 1), {"noise": Gaussian(SIGMAS)}),
    "fixed": (make_noisy_data(), WELL, {"noise": Gaussian(np.where(make_random_mask(0.1), 0, SIGMA))}),
    "missing": (make_noisy_data(), WELL, {"mask": make_random_mask(0.4)}),
    "clipped": (np.clip(make_noisy_data(), 90, 170), WELL, {"noise": Gaussian(SIGMA, clip=(90, 170))}),
    "counts": (make_counts(), InSigmas(Well(1, 1.5)), {"noise": Poisson()}),
    "smooth counts": (make_counts(), InSigmas(LogWell(0.5, 0.2, 3)), {"noise": Poisson()}),
    "read noise": (
        2 * make_counts() + 5,
        Well(4, 2),
        {"noise": Poisson(2, 5, 1, clip=(None, 21)), "mask": make_random_mask(0.1)},
    ),
    "rician": (add_rician_noise(make_counts() * 5.0, SIGMA), WELL, {"noise": Rician(SIGMA)}),
    "speckle": (add_speckle(make_noisy_data(sigma=0), 8), InSigmas(Well(1, 2)), {"noise": Speckle(8)}),
    "outliers": (
        np.where(make_random_mask(0.05), 255, make_noisy_data()),
        WELL,
        {"noise": Gaussian(SIGMA, outliers=0.05, clip=(0, 255))},
    ),
    "colour": (COLOUR, WELL, {}),
    "colour metric": (COLOUR, ColourMetric(WELL, 0.7, 3), {}),
    "colour counts": (make_counts(channels=3), InSigmas(Well(1, 2)), {"noise": Poisson()}),
    "some channels fixed": (
        COLOUR,
        WELL,
        {"noise": Gaussian(np.where(make_random_mask(0.05, COLOUR.shape), 0, SIGMA))},
    ),
    "volume": (make_noisy_data((9, 12, 11)), Well(SIGMA, 1), {"spacing": (2, 1, 1)}),
    "signal": (make_noisy_data((400,)), Well(SIGMA, 6), {}),
    "frames": (make_noisy_data((5, 14, 15)), WELL, {"axes": (1, 2)}),
    "float64": (make_noisy_data() + 1e9 * (np.arange(SHAPE[1]) > 20), WELL, {}),
}
OTHERS = {
    "second differences": (make_noisy_data(), WELL + Cliques(Well(5, 0.3), [1, -2, 1]), {}),
    "built-in": (make_noisy_data(), hsa.priors.named("hard_edges"), {}),
}
PASSES = [
    RegionPass(0.3),
    RegionPass(),
    RegionPass(1, rigid=True),
    RegionPass(max_strip_size=1),
    RegionPass(1.5),
    RegionPass(max_strip_size=3),
    RegionPass(),
    RegionPass(),
]


def get_case(name):
    g, prior, options = (CASES | OTHERS)[name]
    return g, {"prior": prior, "noise": Gaussian(SIGMA)} | options


def normalise_case(g, prior, noise, mask=None, axes=None, spacing=None, init=None):
    normalised = normalise_observation(
        build_observation(g, None, noise, mask, "auto", axes, spacing, init), double=True
    )
    return normalised, compile_prior(prior, normalised)


def run_annealing(g, options, sweeps=300):
    sampler = hsa.Sampler(g, **options)
    return sampler.run(np.geomspace(2, 0.02, sweeps)).run(np.zeros(50))


@pytest.mark.parametrize("name", CASES)
def test_region_moves_report_their_energy_decrease(name):
    g, options = get_case(name)
    normalised, compiled_prior = normalise_case(g, **options, init=run_annealing(g, options, 20).state)
    descent, energy = (
        Descent(normalised, compiled_prior),
        compute_total_energy(normalised.start, normalised, compiled_prior),
    )
    low, high = normalised.compute_bounds() or (-np.inf, np.inf)
    decreases = []
    for region_pass in PASSES:
        decreases.append(descent.run_pass(region_pass))
        state = descent.get_state()
        before, energy = energy, compute_total_energy(state, normalised, compiled_prior)
        # The tables' knots are 0.4% apart.
        assert before - energy == pytest.approx(decreases[-1], rel=1e-3, abs=0.02)
        assert np.all((low <= state) & (state <= high))
    assert min(decreases) >= 0
    assert sum(decreases) > 0.2


@pytest.mark.parametrize("name", CASES)
def test_the_convex_step_lowers_the_energy_of_concave_priors(name):
    g, options = get_case(name)
    normalised, compiled_prior = normalise_case(g, **options, init=run_annealing(g, options, 20).state)
    descent = Descent(normalised, compiled_prior)
    assert descent.is_concave == (name not in ("log well", "pairwise", "smooth counts", "colour metric"))
    if descent.is_concave:
        descent.run_convex_step(np.geomspace(0.05, 0.002, 600))
        assert (
            compute_total_energy(descent.get_state(), normalised, compiled_prior)
            < compute_total_energy(normalised.start, normalised, compiled_prior) - 1
        )


@pytest.mark.parametrize("name", CASES | OTHERS)
def test_it_ends_lower_than_annealing_alone(name):
    g, options = get_case(name)
    f = hsa.restore(g, estimate="map", fill=True, **options)
    assert hsa.energy(f, g, **options) < run_annealing(g, options).energy
    fixed = getattr(options["noise"], "sigma", 1) == 0
    assert np.array_equal(f[fixed], g[fixed])


@pytest.mark.memory
def test_it_takes_under_57_bytes_a_pixel():
    g = make_noisy_data((512, 512)).astype(np.float32)
    hsa.restore(g[:32, :32], SIGMA, prior=WELL, estimate="map")  # imports and tables
    tracemalloc.start()
    try:
        hsa.restore(g, SIGMA, prior=WELL, estimate="map", effort=0.1)
        assert tracemalloc.get_traced_memory()[1] < 57 * g.size
    finally:
        tracemalloc.stop()


def test_regions_meet_half_way_where_neither_would_move_alone():
    # Ten cliques of depth 2.4 cost 24. One half moving costs 40 * 1.2**2 / 2 = 29, and both moving 14.
    g = np.repeat([0.0, 12.0], 10)[None].repeat(4, 0)
    normalised, compiled_prior = normalise_case(g, Well(2, 2.4), Gaussian(SIGMA))
    descent = Descent(normalised, compiled_prior)
    assert descent.run_pass(RegionPass()) + descent.run_pass(RegionPass()) == pytest.approx(
        10 * 2.4 - 14.4
    )  # the first pass finds the sizes
    assert np.allclose(normalised.denormalise(descent.get_state()), 6)


def test_a_signal_reaches_the_minimum_of_dynamic_programming():
    g, prior = make_noisy_data((300,)), Well(SIGMA, 6)
    values = np.linspace(g.min(), g.max(), 500)
    steps, cost = prior(values[:, None] - values), 0
    for k, value in enumerate(g):
        cost = (values - value) ** 2 / (2 * SIGMA**2) + ((cost + steps).min(1) if k else 0)
    f = hsa.restore(g, SIGMA, prior=prior, estimate="map")
    assert hsa.energy(f, g, SIGMA, prior=prior) < cost.min() + 0.001 * g.size


@pytest.mark.parametrize("channels", [None, 3])
def test_total_variation_reaches_the_bound_from_its_dual(channels):
    """A wide well is convex, and any dual variables within its slope give a lower bound on the energy."""
    g, slope, reach = make_noisy_data((7, 8), channels=channels) / SIGMA, 0.4, 100
    pixels = list(itertools.product(range(7), range(8)))
    pairs = [
        (p, q) for p, q in itertools.combinations(range(56), 2) if np.abs(np.subtract(pixels[p], pixels[q])).max() == 1
    ]
    differences = np.array([np.eye(56)[p] - np.eye(56)[q] for p, q in pairs])
    data = g.reshape(56, -1)
    duals, radius = np.zeros((len(pairs), data.shape[1])), slope * np.sqrt(data.shape[1])
    for _ in range(3000):
        duals += differences @ (data - differences.T @ duals) / 12
        duals /= np.maximum(np.linalg.norm(duals, axis=1, keepdims=True) / radius, 1)
    bound = np.sum(data**2 - (data - differences.T @ duals) ** 2) / 2 - duals.size * slope * reach
    prior = Well(reach, slope * reach)
    energy = hsa.energy(hsa.restore(g, 1, prior=prior, estimate="map"), g, 1, prior=prior)
    assert bound - 1e-6 < energy < bound + 0.001 * len(data)


def test_a_smooth_convex_prior_reaches_the_minimum_of_a_gradient_method():
    g, options = make_noisy_data((5, 6)), {"prior": Pairwise(lambda x: compute_pseudo_huber(x / 5))}
    exact = optimize.minimize(lambda f: hsa.energy(f.reshape(g.shape), g, SIGMA, **options), g.ravel(), tol=1e-3)
    f = hsa.restore(g, SIGMA, estimate="map", **options)
    assert hsa.energy(f, g, SIGMA, **options) == pytest.approx(exact.fun, abs=0.001 * g.size)


@pytest.mark.parametrize(
    ("g", "noise", "expected_value"),
    [
        (np.array([[1.0, 2], [3, 6]]), Poisson(), 3),
        (np.zeros((2, 2)), Poisson(), 0),
        (np.array([[1.0, 2], [3, 6]]), Gaussian(np.array([[2, 2], [4, 4]])), 2.1),
        (np.array([[1.0, 2], [np.nan, 6]]), Gaussian(3), 3),
        (np.array([[1.0, 2], [3, 6]]), Gaussian(np.array([[3, 0], [3, 3]])), 2),
        # The slope of -log Phi((f - 4) / 3) at 4 is -sqrt(2 / pi) / 3, which three values below must balance.
        (np.array([[4 - (2 / np.pi) ** 0.5] * 3 + [4]]), Gaussian(3, clip=(None, 4)), 4),
    ],
)
def test_a_strong_prior_gives_the_maximum_likelihood_constant(g, noise, expected_value):
    f = hsa.restore(g, noise=noise, prior=Well(10, 50), estimate="map", fill=True)
    assert np.allclose(f, expected_value, atol=0.01)


@pytest.mark.parametrize("name", ["grey", "log well", "built-in"])
def test_a_good_start_is_never_made_worse(name):
    g, options = get_case(name)
    good = hsa.restore(g, estimate="map", effort=3, **options)
    again = hsa.restore(g, estimate="map", effort=0.01, init=good, **options)
    assert hsa.energy(again, g, **options) <= hsa.energy(good, g, **options) + 1e-3


def test_a_blurred_model_comes_back_blurred():
    """With one value on each side, the sharp field is a step, and the result is that step under the blur."""
    step = np.repeat([0.0, 100.0], 8)[None].repeat(12, 0)
    normalised, compiled_prior = normalise_case(step, Blurred(WELL, 0.2), Gaussian(SIGMA))
    assert not has_only_pairs(compiled_prior)
    soft = filters.apply_blur(step[None, None], compiled_prior.blur)[0, 0]
    normalised, _ = normalise_case(soft, WELL, Gaussian(SIGMA), init=step)
    values = minimise_energy(normalised, Minimisation(Blurred(WELL, 0.2), 1, 1, 1), make_seed(0), 1)
    assert np.allclose(normalised.denormalise(values), soft, atol=0.5)


@pytest.mark.parametrize("prior", [WELL, LogWell(0.5, 1, 30)])
def test_workers_and_the_size_of_compiled_calls_give_bitwise_equal_results(prior, monkeypatch):
    g, options = make_noisy_data((150, 160)), {"prior": prior, "estimate": "map", "effort": 0.2}
    one = hsa.restore(g, SIGMA, workers=1, **options)
    monkeypatch.setattr("hsa._solvers.descent.PIXELS_PER_CALL", 1000)
    monkeypatch.setattr("hsa._solvers.descent.CONVEX_UPDATES_PER_CALL", 1)
    assert np.array_equal(hsa.restore(g, SIGMA, workers=3, **options), one)
    assert not np.array_equal(hsa.restore(g, SIGMA, rng=1, **options), one)


@pytest.mark.parametrize("effort", [1, 3])
@pytest.mark.parametrize("name", ["grey", "log well", "built-in"])
def test_progress_rises_and_can_stop_the_search(name, effort):
    g, options = get_case(name)
    reports = []
    hsa.restore(g, estimate="map", effort=effort, progress=reports.append, **options)
    assert reports == sorted(reports) and reports[0] < 1 == reports[-1]

    def raise_interrupt(done):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        hsa.restore(g, estimate="map", effort=effort, progress=raise_interrupt, **options)


@pytest.mark.parametrize("shape", [(1,), (1, 1), (2,), (1, 5), (2, 2), (1, 1, 3), (5, 2, 1)])
def test_tiny_images(shape):
    g = np.arange(np.prod(shape), dtype=float).reshape(shape)
    f = hsa.restore(g, SIGMA, prior=WELL, estimate="map")
    assert np.allclose(f, g if shape == (1, 1, 3) else g.mean(), atol=0.05)


def test_without_a_prior_the_data_is_the_minimum():
    g = make_noisy_data()
    assert np.allclose(hsa.restore(g, SIGMA, prior=Well(1, 0), estimate="map"), g, atol=1e-3)
