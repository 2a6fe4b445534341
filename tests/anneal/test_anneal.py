import copy
import math
import pickle

import numpy as np
import pytest
import scipy.stats

import hsa
from hsa._anneal.scalar_rng import ScalarGenerator
from hsa.acceptance import Family

U = [0.0, 1.0, 0.4, 2.0]
STEP_UP = 0.8
CUSTOM_RULE = Family(lambda v: math.exp(-v / 2) * (0.6 + 0.4 * math.cos(3 * v)))


def propose_asymmetric(x, rng):
    odds = math.log(STEP_UP / (1 - STEP_UP))
    return ((x + 1) % 4, -odds) if rng.random() < STEP_UP else ((x - 1) % 4, odds)


def propose_gaussian_step(x, rng):
    return x + rng.normal(0, 0.2), 0.0


def compute_double_well(x):
    return (x * x - 1) ** 2 + 0.3 * x


def collect_states(energy, x0, propose, schedule, **options):
    states = []
    hsa.anneal(energy, x0, propose, schedule, callback=lambda step, x, u: states.append(x), **options)
    return np.array(states)


def compute_max_z_score(values, expected):
    """Return the largest distance of the mean from `expected`, in standard errors from 50 batch means."""
    means = values.reshape(50, -1, *values.shape[1:]).mean(axis=1)
    return np.max(np.abs(means.mean(axis=0) - expected) / (means.std(axis=0, ddof=1) / math.sqrt(50)))


@pytest.mark.parametrize("temperature", [0.6, 2.0])
@pytest.mark.parametrize("acceptance", ["metropolis", "barker", CUSTOM_RULE])
def test_an_asymmetric_proposal_gives_the_exact_distribution(acceptance, temperature):
    states = collect_states(U.__getitem__, 0, propose_asymmetric, np.full(50_001, temperature), acceptance=acceptance)
    distribution = hsa.chains.gibbs_law(U, temperature)
    assert compute_max_z_score(np.eye(4)[states[1:]], distribution) < 4.5

    # The rules share that distribution, so distinguish them by their acceptance rates.
    shift = np.roll(np.eye(4), 1, axis=1)
    p = hsa.chains.transition_matrix(U, STEP_UP * shift + (1 - STEP_UP) * shift.T, temperature, acceptance=acceptance)
    assert compute_max_z_score(np.diff(states) == 0, distribution @ np.diag(p)) < 4.5


def test_the_distribution_is_wrong_without_the_hastings_term():
    states = collect_states(U.__getitem__, 0, lambda x, rng: (propose_asymmetric(x, rng)[0], 0.0), np.full(50_000, 0.6))
    assert compute_max_z_score(np.eye(4)[states], hsa.chains.gibbs_law(U, 0.6)) > 10


def test_a_generator_truncated_at_zero_keeps_its_bounds_and_the_distribution():
    def propose_truncated(x, rng):
        while (y := rng.normal(x, 1.0)) < 0:
            pass
        return y, math.log(math.erfc(-x / math.sqrt(2)) / math.erfc(-y / math.sqrt(2)))

    states = collect_states(lambda x: x, 1.0, propose_truncated, np.full(50_000, 0.5))
    assert states.min() >= 0
    assert compute_max_z_score(np.stack([states, states < 0.5], axis=1), [0.5, 1 - math.exp(-1)]) < 4.5


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-25, 0), (1e25, 0), (1, 1e6)])
@pytest.mark.parametrize("seed", range(3))
def test_the_default_schedule_leaves_the_worse_well_in_any_units(scale, offset, seed):
    result = hsa.anneal(
        lambda x: compute_double_well(x) * scale + offset, 1.0, propose_gaussian_step, steps=10_000, rng=seed
    )
    assert abs(result.best + 1.0356) < 0.01
    assert abs(result.last + 1.0356) < 0.01
    assert result.trace.shape == result.schedule.shape == (10_000,)


@pytest.mark.parametrize("constant_energy", [3.0, math.inf])
def test_the_default_schedule_on_a_flat_energy(constant_energy):
    result = hsa.anneal(lambda x: constant_energy, 0.0, propose_gaussian_step, steps=100)
    assert result.best_energy == constant_energy
    assert result.acceptance_rate == (constant_energy < math.inf)


def test_an_empty_schedule_changes_nothing():
    result = hsa.anneal(compute_double_well, 1.0, propose_gaussian_step, [])
    assert (result.best, result.last, result.best_energy, result.acceptance_rate) == (1.0, 1.0, 0.3, 0)
    assert result.trace.size == 0


@pytest.mark.parametrize("acceptance", ["metropolis", "barker"])
def test_zero_temperature_is_greedy_descent(acceptance):
    result = hsa.anneal(compute_double_well, 1.5, propose_gaussian_step, np.zeros(500), acceptance=acceptance)
    assert (np.diff(result.trace) <= 0).all()
    assert abs(result.last - 0.96) < 0.02


def test_zero_temperature_crosses_a_plateau():
    assert hsa.anneal(lambda x: -(x == 5), 0, lambda x, rng: (x + 1, 0.0), np.zeros(20)).last == 5


def test_the_result_agrees_with_the_states_visited():
    states = collect_states(compute_double_well, 1.0, propose_gaussian_step, np.ones(5000))
    result = pickle.loads(pickle.dumps(hsa.anneal(compute_double_well, 1.0, propose_gaussian_step, np.ones(5000))))
    np.testing.assert_allclose(result.trace, compute_double_well(states), atol=1e-14)
    assert (result.best, result.last) == (states[result.trace.argmin()], states[-1])
    assert (result.best_energy, result.last_energy) == (result.trace.min(), result.trace[-1])
    assert result.acceptance_rate == np.mean(np.diff(states, prepend=1.0) != 0)
    assert not result.stopped
    assert hsa.anneal(compute_double_well, 1.0, propose_gaussian_step, np.ones(5000), rng=1).last != result.last


@pytest.mark.parametrize("last", [1, 64, 5000])
def test_a_callback_stops_the_run(last):
    result = hsa.anneal(
        compute_double_well, 1.0, propose_gaussian_step, np.ones(9000), callback=lambda step, x, u: step == last
    )
    assert result.stopped
    assert result.trace.size == result.schedule.size == last


@pytest.mark.parametrize("temperature", [0, 1, 1e308])
def test_an_infinite_energy_is_a_rejection(temperature):
    states = collect_states(
        lambda x: x if x >= 0 else math.inf, -0.01, propose_gaussian_step, np.full(500, temperature)
    )
    assert set(states[states < 0]) <= {-0.01}
    assert (np.diff((states >= 0).astype(int)) >= 0).all()
    assert states[-1] >= 0


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_move_that_cannot_be_reversed_is_rejected(temperature):
    assert hsa.anneal(float, 0, lambda x, rng: (x - 1, np.float64("-inf")), [temperature] * 5).last == 0


def test_unsigned_energies_do_not_wrap_round():
    assert hsa.anneal(lambda x: np.uint8(abs(x)), 9, lambda x, rng: (x - 1, 0), np.zeros(20)).last == 0


ANGLES = np.random.default_rng(0).permutation(12) * 2 * np.pi / 12
DISTANCE = np.abs(np.subtract.outer(np.exp(1j * ANGLES), np.exp(1j * ANGLES))).tolist()
COOLING = np.geomspace(2, 0.2, 3000)


def compute_tour_length(tour):
    return sum(DISTANCE[tour[i - 1]][tour[i]] for i in range(12))


def propose_span(tour, rng):
    return sorted(rng.integers(12, size=2)), 0.0


def reverse_span(tour, move):
    i, j = move
    tour[i:j] = tour[i:j][::-1]
    return tour


def compute_reversal_delta(tour, move):
    i, j = move
    a, b, c, d = tour[i - 1], tour[i], tour[j - 1], tour[j]
    return DISTANCE[a][c] + DISTANCE[b][d] - DISTANCE[a][b] - DISTANCE[c][d] if i < j else 0.0


def propose_in_place(tour, rng):
    return reverse_span(tour, propose_span(tour, rng)[0]), 0.0


def propose_on_copy(tour, rng):
    return propose_in_place(list(tour), rng)


class TourWrapper:
    def __init__(self, tour):
        self.tour = tour


def propose_in_wrapper(wrapper, rng):
    propose_in_place(wrapper.tour, rng)
    return wrapper, 0.0


def test_the_default_schedule_solves_a_salesman():
    result = hsa.anneal(
        compute_tour_length, list(range(12)), propose_span, delta=compute_reversal_delta, apply=reverse_span, steps=5000
    )
    assert result.best_energy == pytest.approx(24 * math.sin(math.pi / 12))


@pytest.mark.parametrize(
    ("kind", "propose", "options"),
    [
        (list, propose_in_place, {}),
        (np.array, propose_in_place, {}),
        (np.array, lambda tour, rng: propose_in_place(tour[:], rng), {}),
        (list, lambda tour, rng: (list(propose_in_place(tour, rng)[0]), 0.0), {}),
        (list, propose_in_place, {"delta": lambda x, y: compute_tour_length(y) - compute_tour_length(x)}),
        (list, propose_span, {"delta": compute_reversal_delta, "apply": reverse_span}),
        (
            tuple,
            propose_span,
            {"delta": compute_reversal_delta, "apply": lambda tour, move: reverse_span(list(tour), move)},
        ),
    ],
)
def test_every_way_to_write_a_move_gives_the_same_chain(kind, propose, options):
    expected = hsa.anneal(compute_tour_length, list(range(12)), propose_on_copy, COOLING)
    x0 = kind(range(12))
    result = hsa.anneal(compute_tour_length, x0, propose, COOLING, **options)
    np.testing.assert_allclose(result.trace, expected.trace, rtol=1e-12)
    assert list(result.last) == expected.last
    assert result.best_energy == compute_tour_length(result.best) == pytest.approx(expected.best_energy)
    assert list(x0) == list(range(12))


def test_nested_containers_may_be_edited_in_place():
    def propose(x, rng):
        propose_in_place(x["tours"][0], rng)
        return x, 0.0

    x0 = {"tours": [np.arange(12)]}
    result = hsa.anneal(lambda x: compute_tour_length(x["tours"][0]), x0, propose, COOLING)
    np.testing.assert_array_equal(
        result.trace, hsa.anneal(compute_tour_length, list(range(12)), propose_on_copy, COOLING).trace
    )
    assert x0["tours"][0].tolist() == list(range(12))


def test_an_object_edited_in_place_needs_copy():
    with pytest.raises(ValueError, match=r"changed in place.*copy="):
        hsa.anneal(
            lambda wrapper: compute_tour_length(wrapper.tour), TourWrapper(list(range(12))), propose_in_wrapper, COOLING
        )
    result = hsa.anneal(
        lambda wrapper: compute_tour_length(wrapper.tour),
        TourWrapper(list(range(12))),
        propose_in_wrapper,
        COOLING,
        copy=copy.deepcopy,
    )
    assert result.last.tour == hsa.anneal(compute_tour_length, list(range(12)), propose_on_copy, COOLING).last


def test_an_object_that_apply_edits_needs_copy():
    def apply(wrapper, move):
        wrapper.tour += move
        return wrapper

    options = {"delta": lambda wrapper, move: move, "apply": apply}
    arguments = (lambda wrapper, rng: (1, 0.0), [1e9] * 5)
    with pytest.raises(ValueError, match="changed in place"):
        hsa.anneal(lambda wrapper: wrapper.tour, TourWrapper(0), *arguments, **options)
    result = hsa.anneal(lambda wrapper: wrapper.tour, TourWrapper(0), *arguments, **options, copy=copy.copy)
    assert (result.best.tour, result.last.tour) == (0, 5)


def test_a_rare_edit_in_place_is_an_error():
    calls = iter(range(10**6))
    with pytest.raises(ValueError, match="changed in place"):
        hsa.anneal(sum, [0], lambda x, rng: (x.__iadd__([1]) if next(calls) == 200 else [0], 0.0), np.ones(500))


def test_states_that_are_known_by_identity_are_not_copied():
    nodes = [TourWrapper(None), TourWrapper(None)]
    energies = dict(zip(nodes, [1, 0], strict=True))
    result = hsa.anneal(lambda x: energies[x[0]], nodes, lambda x, rng: (x[::-1], 0.0), [0, 0])
    assert result.best[0] is nodes[1]


def test_a_callback_may_keep_the_states_that_apply_edits():
    tours = collect_states(
        compute_tour_length, list(range(12)), propose_span, COOLING, delta=compute_reversal_delta, apply=reverse_span
    )
    np.testing.assert_array_equal(tours, collect_states(compute_tour_length, list(range(12)), propose_on_copy, COOLING))


def test_delta_avoids_calls_of_energy():
    calls = []
    hsa.anneal(
        lambda x: calls.append(x) or x * x, 1.0, propose_gaussian_step, COOLING, delta=lambda x, y: y * y - x * x
    )
    assert len(calls) <= 5


def test_a_noisy_energy_is_allowed():
    noise = np.random.default_rng(0)
    assert abs(hsa.anneal(lambda x: x * x + noise.normal(0, 1e-3), 3.0, propose_gaussian_step, COOLING).best) < 0.1


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"energy": lambda x: math.nan}, ValueError, r"energy\(x0\) is NaN"),
        ({"energy": lambda x: 0 if x == 1 else math.nan}, ValueError, "energy returned NaN"),
        ({"energy": lambda x: 0 if x == 1 else -math.inf}, ValueError, "energy returned -inf"),
        ({"delta": lambda x, y: math.nan}, ValueError, "delta returned NaN"),
        ({"delta": lambda x, y: y - x}, ValueError, "delta is not the difference"),
        ({"energy": lambda x: math.inf, "delta": min}, ValueError, "x0 of finite energy"),
        ({"propose": lambda x, rng: (x + 1, math.nan)}, ValueError, "log ratio of NaN"),
        ({"propose": lambda x, rng: (x + 1, math.inf)}, ValueError, "log ratio of inf"),
        ({"propose": lambda x, rng: x + 1}, TypeError, "propose must return a tuple"),
        ({"propose": lambda x, rng: (x + 1, None)}, TypeError, "propose must return a tuple"),
        ({"propose": None}, TypeError, "propose must be a function"),
        ({"apply": reverse_span}, ValueError, "apply needs delta"),
        ({"apply": lambda x, move: None, "delta": lambda x, move: -1}, TypeError, "apply must return"),
        ({"schedule": [1, -1]}, ValueError, r"schedule\[1\] is -1"),
        ({"schedule": [math.nan]}, ValueError, "schedule must hold finite"),
        ({"steps": 10}, ValueError, "not both"),
        ({"schedule": None, "steps": 10**12}, ValueError, "steps must be at most"),
        ({"rng": "seed"}, TypeError, "rng must be"),
    ],
)
def test_errors_name_their_cause(changes, error, message):
    arguments = {"energy": compute_double_well, "x0": 1.0, "propose": propose_gaussian_step, "schedule": np.ones(100)}
    with pytest.raises(error, match=message):
        hsa.anneal(**arguments | changes)


DRAWS = {
    "random": lambda rng: rng.random(),
    "float32": lambda rng: rng.random(dtype=np.float32),
    "uniform": lambda rng: rng.uniform(-2, 3.5),
    "normal": lambda rng: rng.normal(1, 2.5),
    "standard_normal": lambda rng: rng.standard_normal(),
    "below": lambda rng: rng.integers(3),
    "between": lambda rng: rng.integers(-2, 2),
    "endpoint": lambda rng: rng.integers(2, endpoint=True),
    "huge": lambda rng: rng.integers(2**60) % 4,
    "pair": lambda rng: rng.integers(1, 4, size=2) @ [1, 3],
    "arrays": lambda rng: rng.normal([0, 1], 2).sum() + rng.uniform(size=2).sum(),
    "choice": lambda rng: rng.choice([1, 5, 7]) + rng.choice(2, p=[0.2, 0.8]),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_the_proposals_generator_has_numpys_distributions(draw):
    samples = [
        [draw(rng) for _ in range(3000)] for rng in (ScalarGenerator(np.random.PCG64(0)), np.random.default_rng(1))
    ]
    assert scipy.stats.ks_2samp(*samples, method="asymp").pvalue > 1e-4  # About 4 standard errors.


@pytest.mark.parametrize(
    "draw", [lambda rng: rng.integers(0), lambda rng: rng.integers(3, 3), lambda rng: rng.normal(0, -1)]
)
def test_the_proposals_generator_rejects_what_numpy_rejects(draw):
    with pytest.raises(ValueError):
        draw(ScalarGenerator(np.random.PCG64(0)))
