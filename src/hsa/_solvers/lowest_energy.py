"""The state of lowest energy: anneal, and then move whole regions, which single pixels cannot."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._base.progress import Progress, scale_progress
from hsa._base.seeds import Seed
from hsa._data.normalised import NormalisedData
from hsa._mcmc.chain import Chain
from hsa._mcmc.energy import compute_total_energy
from hsa._solvers.chain_mean import compile_prior
from hsa._solvers.descent import Descent, RegionPass, has_only_pairs
from hsa._solvers.minimisation import Minimisation
from hsa.generators import Conditional, Generator, Likelihood, Neighbour, RandomWalk, Reflect
from hsa.priors._schedule import MIN_SWEEP_COUNT
from hsa.priors._stencils import CompiledPrior

INITIAL_GENERATORS = (Neighbour(), RandomWalk(), Neighbour(), Likelihood(), Neighbour())
EDGE_GENERATORS = (Neighbour(), Reflect())
GENERAL_GENERATORS = (
    Neighbour(), Conditional(1.7), Neighbour(), Reflect(), Conditional(1.7), Likelihood(), Neighbour(), RandomWalk(),
    Conditional(),
)  # fmt: skip

WHOLE_REGIONS, SINGLE_PIXELS = RegionPass(), RegionPass(max_strip_size=1)
REFERENCE_IMPULSE_SIGMAS = 3  # the prior energy of an impulse of this height scales the temperatures
REFERENCE_IMPULSE_ENERGY = 24  # its value under `Well(sigma, 3)`: 8 neighbours at a depth of 3
MAX_TEMPERATURE_SCALE = 4.0  # above it, the data term no longer keeps a pixel near its data


class Ramp(NamedTuple):
    """Values that fall geometrically, in a number of steps that `Minimisation` scales."""

    first: float
    last: float
    steps: int


class Anneal(NamedTuple):
    generators: tuple[Generator, ...]
    temperatures: Ramp


class Relax(NamedTuple):
    """The arguments of `Descent.run_convex_step`."""

    steps: Ramp
    span: float = 0.01
    shrink: float = 1.0


# The steps for concave potentials, tuned under `Well(sigma, 3)` on generated scenes and scikit-image's images.
# Tolerances and spans are in sigmas, and narrow as the state converges.
Step = Anneal | Relax | list[RegionPass]
INITIAL_STEPS: tuple[Step, ...] = (
    Anneal(INITIAL_GENERATORS, Ramp(2.5, 0.35, 9)),
    # A wide span weakens the coupling between similar intensities, so that edges form where the data has them.
    Relax(Ramp(0.037, 0.037, 42), span=1.15, shrink=0.83),
    [RegionPass(0.33), WHOLE_REGIONS],
)
REFINEMENT_STEPS: tuple[Step, ...] = (
    Anneal(EDGE_GENERATORS, Ramp(2.4, 0.3, 50)),
    [RegionPass(0.2), WHOLE_REGIONS],
    Relax(Ramp(0.034, 0.011, 30), span=0.17, shrink=0.67),  # shrinking lets a low edge turn back into a slope
    [RegionPass(0.055), SINGLE_PIXELS, WHOLE_REGIONS],
    Relax(Ramp(0.016, 0.0047, 58)),
    [RegionPass(0.018), WHOLE_REGIONS, SINGLE_PIXELS, RegionPass(max_strip_size=3), WHOLE_REGIONS],
)

# For any other prior: most sweeps go where edges form, and then a quench and greedy sweeps follow.
COOLING, QUENCH, GREEDY_SWEEPS = Ramp(2, 0.2, 200), Ramp(0.2, 0.01, 50), 27
COARSE_TO_FINE = (
    RegionPass(1, rigid=True),
    RegionPass(0.5),
    RegionPass(0.3, rigid=True),
    RegionPass(0.05),
    WHOLE_REGIONS,
)
COOLING_TIME_FRACTION = 0.8  # of the time, for the progress report


def _compute_temperature_scale(model: CompiledPrior, unit: float) -> float:
    """Return the factor on all temperatures."""
    impulse_energy = 0.0
    for term in model.terms:
        for stencil in term.stencils:
            sizes = REFERENCE_IMPULSE_SIGMAS * np.abs([0, *stencil.coefficients]) * (1 if term.relative else unit)
            energies = term.weight * term.potential(sizes)
            impulse_energy += np.abs(energies - energies[0]).sum()
    return min(impulse_energy / REFERENCE_IMPULSE_ENERGY, MAX_TEMPERATURE_SCALE)


class _Search:
    """The best state so far, and the steps that look for a better one."""

    def __init__(
        self, normalised: NormalisedData, model: CompiledPrior, step_scale: float, seed: Seed, threads: int
    ) -> None:
        self.normalised, self.model, self.step_scale, self.seed, self.threads = (
            normalised,
            model,
            step_scale,
            seed,
            threads,
        )
        self.temperature_scale = _compute_temperature_scale(model, normalised.unit)
        self.best, self.best_energy = normalised.start, compute_total_energy(normalised.start, normalised, model)
        self.chain_count = 0

    def update_best(self, state: Array) -> None:
        energy = compute_total_energy(state, self.normalised, self.model)
        if energy <= self.best_energy:
            self.best, self.best_energy = state, energy

    def build_ramp(self, first: float, last: float, steps: int) -> Array:
        return np.geomspace(first, last, max(MIN_SWEEP_COUNT, round(steps * self.step_scale)))

    def run_chain(
        self, state: Array, generators: tuple[Generator, ...], temperatures: Array, progress: Progress = None
    ) -> Array:
        self.chain_count += 1
        normalised = replace(self.normalised, start=state)
        chain = Chain(normalised, self.model, generators, self.seed.spawn_child(self.chain_count), self.threads)
        chain.run(self.temperature_scale * temperatures, progress=progress)
        return chain.get_state()


def _run_concave_cycle(search: _Search, descent: Descent, is_first: bool, progress: Progress) -> None:
    """For concave potentials: form the edges, reheat to refine them, and then relax the intensities between them."""
    steps = INITIAL_STEPS + REFINEMENT_STEPS if is_first else REFINEMENT_STEPS
    descent.load_state(search.best)
    for done, step in enumerate(steps, 1):
        if isinstance(step, Anneal):
            descent.load_state(
                search.run_chain(descent.get_state(), step.generators, search.build_ramp(*step.temperatures))
            )
        elif isinstance(step, Relax):
            descent.run_convex_step(search.build_ramp(*step.steps), step.span, step.shrink)
        else:
            for moves in step:
                descent.run_pass(moves)
        if progress:
            progress(done / len(steps))
    search.update_best(descent.get_state())


def _run_general_cycle(search: _Search, descent: Descent | None, progress: Progress) -> None:
    """For any prior: anneal and descend by pixels, and by regions if it has only pairs."""
    greedy = np.zeros(len(search.build_ramp(1, 1, GREEDY_SWEEPS)))
    cooling = np.concatenate([search.build_ramp(*COOLING), search.build_ramp(*QUENCH), greedy])
    search.update_best(
        search.run_chain(search.best, GENERAL_GENERATORS, cooling, scale_progress(progress, 0, COOLING_TIME_FRACTION))
    )
    if descent is not None:
        descent.load_state(search.best)
        for moves in COARSE_TO_FINE:
            descent.run_pass(moves)
        remaining_progress = scale_progress(progress, COOLING_TIME_FRACTION, 1 - COOLING_TIME_FRACTION)
        search.update_best(search.run_chain(descent.get_state(), GENERAL_GENERATORS, greedy, remaining_progress))


def minimise_energy(
    normalised: NormalisedData, settings: Minimisation, seed: Seed, threads: int, progress: Progress = None
) -> Array:
    """Return the state of lowest energy that is found, with the prior's blur applied if it has one."""
    model = compile_prior(settings.prior, normalised)
    descent = Descent(normalised, model) if has_only_pairs(model) else None
    if descent is not None and descent.is_concave:
        search, count = (
            _Search(normalised, model, settings.concave_step_scale, seed, threads),
            settings.concave_cycle_count,
        )
        for index in range(count):
            _run_concave_cycle(search, descent, index == 0, scale_progress(progress, index / count, 1 / count))
    else:
        search = _Search(normalised, model, settings.step_scale, seed, threads)
        _run_general_cycle(search, descent, progress)
    return filters.apply_blur(search.best, model.blur)
