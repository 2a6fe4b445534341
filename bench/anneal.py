"""Steps a second of `hsa.anneal` and of simanneal on cheap problems: python bench/anneal.py

Both sides get the same problem, temperatures and moves. simanneal gets its quickest way to copy a state and
prints nothing. Each row is timed twice for hsa: with the very random calls that simanneal's move makes, from
the `random` module, and with their equivalents on the `rng` that `propose` is given.
"""

import argparse
import math
import random
import time

import numpy as np
import simanneal
from report import Table, run_benchmarks

import hsa

SPIN_COUNT = 100
BONDS = np.random.default_rng(0).normal(size=SPIN_COUNT).tolist()
CITY_COUNT = 30
POINTS = np.random.default_rng(1).random((CITY_COUNT, 2))
DISTANCE = np.linalg.norm(POINTS[:, None] - POINTS, axis=-1).tolist()


def compute_double_well(x):
    return (x * x - 1.0) ** 2 + 0.3 * x


def compute_tour_length(tour):
    total, previous = 0.0, tour[-1]
    for city in tour:
        total += DISTANCE[previous][city]
        previous = city
    return total


def compute_reversal_delta(tour, move):
    i, j = move
    a, b, c, d = tour[i - 1], tour[i], tour[j - 1], tour[j]
    return DISTANCE[a][c] + DISTANCE[b][d] - DISTANCE[a][b] - DISTANCE[c][d] if i < j else 0.0


def reverse_span(tour, move):
    i, j = move
    tour[i:j] = tour[i:j][::-1]
    return tour


def propose_span_with_random(tour, rng):
    i, j = random.randrange(CITY_COUNT), random.randrange(CITY_COUNT)
    return ((i, j) if i < j else (j, i)), 0.0


def propose_span_with_rng(tour, rng):
    i, j = rng.integers(CITY_COUNT), rng.integers(CITY_COUNT)
    return ((i, j) if i < j else (j, i)), 0.0


def propose_tour_with_random(tour, rng):
    i, j = random.randrange(CITY_COUNT), random.randrange(CITY_COUNT)
    return reverse_span(tour[:], (i, j) if i < j else (j, i)), 0.0


def propose_tour_with_rng(tour, rng):
    i, j = rng.integers(CITY_COUNT), rng.integers(CITY_COUNT)
    return reverse_span(tour[:], (i, j) if i < j else (j, i)), 0.0


def compute_bond_energy(spins):
    return -sum(BONDS[i] * spins[i - 1] * spins[i] for i in range(SPIN_COUNT))


def compute_flip_delta(spins, i):
    return 2.0 * spins[i] * (BONDS[i] * spins[i - 1] + BONDS[i + 1 - SPIN_COUNT] * spins[i + 1 - SPIN_COUNT])


def flip_spin(spins, i):
    spins[i] = -spins[i]
    return spins


class Baseline(simanneal.Annealer):
    copy_strategy = "slice"
    updates = 0


class Well(Baseline):
    def move(self):
        self.state[0] += random.random() - 0.5

    def energy(self):
        x = self.state[0]
        return (x * x - 1.0) ** 2 + 0.3 * x


class SpinRing(Baseline):
    def move(self):
        i = random.randrange(SPIN_COUNT)
        difference = compute_flip_delta(self.state, i)
        self.state[i] = -self.state[i]
        return difference

    def energy(self):
        return compute_bond_energy(self.state)


class Salesman(Baseline):
    def move(self):
        i, j = random.randrange(CITY_COUNT), random.randrange(CITY_COUNT)
        reverse_span(self.state, (i, j) if i < j else (j, i))

    def energy(self):
        return compute_tour_length(self.state)


class SalesmanByDifferences(Salesman):
    def move(self):
        i, j = random.randrange(CITY_COUNT), random.randrange(CITY_COUNT)
        move = (i, j) if i < j else (j, i)
        difference = compute_reversal_delta(self.state, move)
        reverse_span(self.state, move)
        return difference


TOUR = list(range(CITY_COUNT))
# name: simanneal's class and state; hsa's arguments; hsa's proposals from `random` and from `rng`
PROBLEMS = {
    "double well, full energy": (
        (Well, [1.0]),
        {"energy": compute_double_well, "x0": 1.0},
        (lambda x, rng: (x + random.random() - 0.5, 0.0), lambda x, rng: (x + rng.random() - 0.5, 0.0)),
    ),
    "ring of spins, differences": (
        (SpinRing, [1.0] * SPIN_COUNT),
        {"energy": compute_bond_energy, "x0": [1.0] * SPIN_COUNT, "delta": compute_flip_delta, "apply": flip_spin},
        (lambda x, rng: (random.randrange(SPIN_COUNT), 0.0), lambda x, rng: (rng.integers(SPIN_COUNT), 0.0)),
    ),
    "salesman, full energy": (
        (Salesman, TOUR),
        {"energy": compute_tour_length, "x0": TOUR},
        (propose_tour_with_random, propose_tour_with_rng),
    ),
    "salesman, differences": (
        (SalesmanByDifferences, TOUR),
        {"energy": compute_tour_length, "x0": TOUR, "delta": compute_reversal_delta, "apply": reverse_span},
        (propose_span_with_random, propose_span_with_rng),
    ),
}


def build_runs(problem, steps):
    """Functions that run once and return the lowest energy: simanneal's, then hsa's two."""
    (baseline_class, state), arguments, proposals = problem
    t_initial, t_final = 1.0, 0.005

    def run_baseline():
        annealer = baseline_class(state)
        annealer.Tmax, annealer.Tmin, annealer.steps = t_initial, t_final, steps
        return annealer.anneal()[1]

    def make_hsa_run(propose):
        return lambda: (
            hsa.anneal(**arguments, propose=propose, schedule=np.geomspace(t_initial, t_final, steps)).best_energy
        )

    return [run_baseline, *map(make_hsa_run, proposals)]


def generate_rows(steps, repeats):
    for name, problem in PROBLEMS.items():
        runs = build_runs(problem, steps)
        seconds = [math.inf] * len(runs)
        for _ in range(repeats):
            for index, run in enumerate(runs):
                random.seed(0)
                start = time.process_time()
                run()
                seconds[index] = min(seconds[index], time.process_time() - start)
        yield name, f"{steps / seconds[0]:,.0f}", *(f"{seconds[0] / hsa_seconds:.2f}" for hsa_seconds in seconds[1:])


def measure_step_rates(steps, repeats):
    header = ["problem", "simanneal, steps a second", "times that, drawing from `random`", "drawing from `rng`"]
    return Table(header, generate_rows(steps, repeats))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=5, help="the least CPU time of these is reported")
    run_benchmarks(parser, {"anneal": measure_step_rates})
