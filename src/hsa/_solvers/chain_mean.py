"""Run annealed chains, and average their states."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hsa import generators
from hsa._base import filters
from hsa._base.checks import Array
from hsa._base.progress import Progress, scale_progress
from hsa._base.seeds import Seed
from hsa._data.inpainting import clip_mean_to_state
from hsa._data.normalised import NormalisedData
from hsa._mcmc.chain import Chain
from hsa.priors import Prior
from hsa.priors._parts import compile_cached
from hsa.priors._schedule import Schedule
from hsa.priors._stencils import CompiledPrior

AVERAGING_SLOPE = 8  # a state's weight in the average rises from 0 to 1 over an eighth of the sweeps
MAX_BLURRED_STEP_SIGMAS = 150.0


@dataclass(frozen=True, repr=False)
class ChainSettings:
    """`chain_count` independent chains of `sweep_count` sweeps each."""

    energy: Prior
    schedule: Schedule
    sweep_count: int
    chain_count: int = 1

    def __repr__(self) -> str:
        return f"{self.chain_count} x {self.sweep_count} sweeps"


@dataclass(frozen=True, eq=False)
class Sweeps:
    """The parameters of each sweep of one chain."""

    generators: tuple[generators.Generator, ...]  # a cycle
    temperatures: Array
    core_scales: Array  # graduated non-convexity: wide cores early on keep noise from forming edges
    weights: Array  # in the average


@dataclass(frozen=True)
class _NeighbourInSigmas(generators.Neighbour):
    sigmas: float = 1.0

    def compute_default_width(self, temperatures: Array) -> Any:
        return self.sigmas


@functools.lru_cache(maxsize=64)
def build_sweeps(schedule: Schedule, sweep_count: int) -> Sweeps:
    generator_by_letter = {
        "C": generators.Conditional(2 / (1 + schedule.damping)),
        "N": _NeighbourInSigmas(sigmas=schedule.neighbour_width_sigmas),
        "R": generators.Reflect(),
    }
    cycle = (
        tuple(generator_by_letter[letter] for letter in schedule.pattern)
        or generators.resolve_generator(None).get_cycle()
    )
    time = np.linspace(0, 1, sweep_count)
    temperature_factors = [
        1 if generator.kind == "conditional" else schedule.edge_temperature_factor for generator in cycle
    ]

    def interpolate_geometrically(*values: float) -> Array:
        return np.exp(np.interp(time, [0, schedule.burn_in_fraction, 1], np.log(values)))

    temperatures = interpolate_geometrically(
        schedule.initial_temperature, schedule.middle_temperature, schedule.final_temperature
    )
    return Sweeps(
        cycle,
        temperatures * np.resize(temperature_factors, sweep_count),
        interpolate_geometrically(schedule.initial_core_scale, schedule.middle_core_scale, 1),
        np.clip(0.5 + AVERAGING_SLOPE * (time - schedule.burn_in_fraction), 0, 1),
    )


def compile_prior(prior: Prior, normalised: NormalisedData) -> CompiledPrior:
    return compile_cached(prior, normalised.spacing, normalised.shape[0])


def mask_high_contrast(normalised: NormalisedData, prior: Prior) -> tuple[NormalisedData, Array | None]:
    """If `prior` has a blur, mask the data beside very high steps, where inverting the blur would ring widely."""
    threshold = MAX_BLURRED_STEP_SIGMAS * normalised.sigma
    if not any(compile_prior(prior, normalised).blur) or np.ptp(normalised.data) < threshold.min():
        return normalised, None
    mask = filters.compute_local_range(normalised.data) > threshold
    missing = mask if normalised.missing is None else mask | normalised.missing
    sign = None if normalised.censoring_sign is None else np.where(mask, 0, normalised.censoring_sign)
    return replace(normalised, missing=missing, censoring_sign=sign), mask


def average_chains(
    normalised: NormalisedData, settings: ChainSettings, seed: Seed, threads: int, progress: Progress = None
) -> Array:
    """Return the weighted mean of the states of all chains."""
    prior, sweeps = compile_prior(settings.energy, normalised), build_sweeps(settings.schedule, settings.sweep_count)
    normalised, chain_count = normalised.regularise_for_annealing(), settings.chain_count
    total: Any = 0
    for index in range(chain_count):
        chain = Chain(normalised, prior, sweeps.generators, seed.spawn_child(index), threads)
        report = scale_progress(progress, index / chain_count, 1 / chain_count)
        chain.run(sweeps.temperatures, sweeps.core_scales, sweeps.weights, report)
        mean = chain.compute_mean()
        if normalised.missing is not None:
            mean = clip_mean_to_state(mean, chain.get_state(), normalised.missing, normalised.sigma)
        total = total + mean if index else mean
        del chain, mean
    return filters.apply_blur(total / chain_count if chain_count > 1 else total, prior.blur)


def compute_chain_mean(
    normalised: NormalisedData, settings: ChainSettings, seed: Seed, threads: int, progress: Progress = None
) -> Array:
    """Return the mean of the chains, and the data itself at the pixels that `mask_high_contrast` excludes."""
    masked, high_contrast_mask = mask_high_contrast(normalised, settings.energy)
    estimate = average_chains(masked, settings, seed, threads, progress)
    return estimate if high_contrast_mask is None else np.where(high_contrast_mask, normalised.data, estimate)
