"""A seed gives bitwise equal results for any thread count, instruction set and division of a run."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import randomgen
from support.exact_distribution import TOLERANCE, compute_max_z_score
from support.problems import BUILTIN_PROBLEMS, COSINE, LOG_WELL, MIXED, PROBLEMS, SIGMA, WELL

import hsa
from hsa._mcmc import chain
from hsa._platform import runtime
from hsa.generators import Conditional, Likelihood, Mix, Neighbour, RandomWalk, Reflect, Uniform
from hsa.priors import Blurred, Cliques

EVERY_PASS = Mix(Conditional(1.4), Neighbour(), Likelihood(), Reflect(), RandomWalk(), Uniform(0, 20))
TEMPERATURES = np.geomspace(2, 0.2, 12)


def make_noisy_data(*shape):
    return np.random.default_rng(0).normal(10, SIGMA, shape)


def propose_random_walk(site, rng):
    return site.f + rng.normal(size=site.f.shape), 0


@pytest.fixture
def force_threads(monkeypatch):
    """Small images would otherwise run on one thread."""
    monkeypatch.setattr(chain, "WORK_PER_THREAD", 1)


@pytest.mark.usefixtures("force_threads")
@pytest.mark.parametrize(
    ("shape", "prior", "options"),
    [
        ((150, 131), WELL, {}),
        ((3, 3000), WELL, {"axes": (0, 1)}),
        ((3000, 3), WELL + Cliques(LOG_WELL, MIXED), {}),
        ((200, 190), Blurred(Cliques(LOG_WELL, COSINE) + Cliques(WELL, np.diag([1, -2, 1])), 0.2), {}),
        ((100, 94, 3), Blurred(LOG_WELL, 0.1), {}),
        ((30, 33, 34), Blurred(LOG_WELL + Cliques(WELL, MIXED), 0.1), {}),
        ((40, 20, 22), "photo", {"axes": (1, 2)}),
        ((200, 100), "hard_edges", {"axes": 1}),
    ],
    ids=lambda value: str(value) if isinstance(value, tuple) else "",
)
def test_workers_give_bitwise_equal_results(shape, prior, options):
    def run_chain(workers):
        sampler = hsa.Sampler(
            make_noisy_data(*shape), SIGMA, prior=prior, generator=EVERY_PASS, workers=workers, **options
        )
        return sampler.run(TEMPERATURES[::2]).state, sampler.acceptance_rate

    expected = run_chain(1)
    for workers in (2, 7, 64):
        np.testing.assert_equal(run_chain(workers), expected)


@pytest.mark.usefixtures("force_threads")
def test_workers_and_python_threads_do_not_change_the_bits_of_a_restoration():
    g = make_noisy_data(100, 110)
    expected = hsa.restore(g, SIGMA, effort=0.3, workers=1)
    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(lambda workers: hsa.restore(g, SIGMA, effort=0.3, workers=workers), (1, 2, 7, 1)):
            np.testing.assert_array_equal(result, expected)


def test_two_python_threads_are_serialised_on_one_sampler():
    shared, reference = (hsa.Sampler(make_noisy_data(100, 100), SIGMA, prior=WELL, workers=1) for _ in range(2))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(shared.run, [np.ones(200)] * 4))
    np.testing.assert_array_equal(shared.state, reference.run(np.ones(800)).state)


@pytest.mark.parametrize("name", [*PROBLEMS, *BUILTIN_PROBLEMS])
def test_instruction_sets_give_bitwise_equal_results(name, monkeypatch):
    if len(runtime.SUPPORTED) == 1:
        pytest.skip("this processor runs only the baseline build")
    problem, states = (PROBLEMS | BUILTIN_PROBLEMS)[name], []
    arguments = problem.build_arguments(lambda tile: np.tile(tile, (2, *[1] * (tile.ndim - 1), 20)))
    for instruction_set in runtime.SUPPORTED:
        monkeypatch.setattr(runtime, "instruction_set", instruction_set)
        samplers = [
            hsa.Sampler(**arguments, prior=problem.prior, generator=EVERY_PASS, acceptance=rule)
            for rule in ("metropolis", "barker")
        ]
        states.append([sampler.run(TEMPERATURES).state for sampler in samplers])
        assert samplers[0].acceptance_rate > 0.05
    for state in states[1:]:
        np.testing.assert_array_equal(state, states[0])


def test_the_environment_forces_an_instruction_set():
    def list_loaded_modules(instruction_set):
        script = (
            "import sys, hsa; hsa.restore([[1, 2], [3, 4]], 1, prior='photo');"
            "print(*sorted(name for name in sys.modules if name.startswith(('hsa._core', 'hsa._nn._convolution'))))"
        )
        environment = os.environ | {"HSA_INSTRUCTION_SET": instruction_set}
        return subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)

    for name in runtime.SUPPORTED:
        assert set(list_loaded_modules(name).stdout.split()) == {
            "hsa._core",
            f"hsa._core_{name}".removesuffix("_baseline"),
            "hsa._nn._convolution",
            f"hsa._nn._convolution_{name}".removesuffix("_baseline"),
        }
    assert "HSA_INSTRUCTION_SET is 'avx9'" in list_loaded_modules("avx9").stderr


@pytest.mark.parametrize(
    "generator", [None, EVERY_PASS, Mix(propose_random_walk, Neighbour())], ids=["default", "all", "custom"]
)
@pytest.mark.parametrize("prior", [WELL, "soft_edges"], ids=["well", "soft_edges"])
def test_consecutive_runs_equal_one_run(generator, prior):
    whole, in_parts = (hsa.Sampler(make_noisy_data(40, 41), SIGMA, prior=prior, generator=generator) for _ in range(2))
    whole.run(TEMPERATURES)
    for part in np.split(TEMPERATURES, [1, 1, 4, 11]):
        assert np.isfinite(in_parts.run(part).energy)
        in_parts.state.fill(0)  # a copy
    np.testing.assert_array_equal(in_parts.state, whole.state)
    assert (in_parts.energy, in_parts.acceptance_rate) == (whole.energy, whole.acceptance_rate)


BIT_GENERATORS = [
    np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64,
    randomgen.Xoshiro256, randomgen.Xoroshiro128, randomgen.DSFMT, randomgen.PCG32, randomgen.ChaCha,
]  # fmt: skip


@pytest.mark.parametrize("bit_generator", BIT_GENERATORS)
def test_any_bit_generator_gives_the_exact_distribution(bit_generator, seed):
    assert compute_max_z_score(PROBLEMS["square"], 1, bit_generator=bit_generator, rng=seed) < TOLERANCE


def test_bit_generators_repeat_themselves_and_not_each_other():
    def compute_result_bytes(**options):
        return hsa.Sampler(make_noisy_data(20, 20), SIGMA, prior=WELL, **options).run([1, 1]).state.tobytes()

    first, second = ([compute_result_bytes(bit_generator=kind) for kind in BIT_GENERATORS] for _ in range(2))
    assert first == second and len(set(first)) == len(BIT_GENERATORS) and first[0] == compute_result_bytes()


def test_rng_is_what_default_rng_takes():
    def compute_result_bytes(**options):
        return hsa.restore(make_noisy_data(12, 12), SIGMA, prior="pairs", effort=0.1, **options).tobytes()

    seeds = 5, np.int8(5), np.random.SeedSequence(5), np.random.PCG64(5), np.random.default_rng(5)
    assert len({compute_result_bytes(rng=rng) for rng in seeds}) == 1
    assert (
        compute_result_bytes()
        == compute_result_bytes(rng=0)
        != compute_result_bytes(rng=5)
        != compute_result_bytes(rng=[5, 1])
    )
    assert compute_result_bytes(rng=None) != compute_result_bytes(rng=None)
    generator = np.random.default_rng(5)
    assert compute_result_bytes(rng=generator) != compute_result_bytes(rng=generator)


def test_bands_and_frames_draw_different_numbers():
    sampler = hsa.Sampler(np.zeros((4, 256, 64)), 1, prior=hsa.priors.Well(1, 0), generator=Likelihood(), axes=(1, 2))
    rows = sampler.run([1]).state.reshape(-1, 64)
    assert len(np.unique(rows, axis=0)) == len(rows)
