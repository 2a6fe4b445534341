"""Draw from a prior's exact posterior at temperature 1, and summarise several chains."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._base.progress import Progress, split_progress
from hsa._base.seeds import Seed
from hsa._data.inpainting import Inpainter
from hsa._data.normalised import NormalisedData
from hsa._mcmc.chain import Chain
from hsa._solvers.chain_mean import ChainSettings, build_sweeps, compile_prior

CHAIN_COUNT, DRAW_COUNT = 4, 24


@dataclass(frozen=True)
class Sampling:
    burn_in: ChainSettings
    sweeps_per_draw: int


def _perturb_data(normalised: NormalisedData, rng: np.random.Generator) -> NormalisedData:
    """Return the data for one chain's burn-in, so that the chains differ in the modes that mix slowly.

    Low-pass noise shifts the mean of each region by about its standard error. Missing regions are inpainted from a
    random tenth of the pixels around them.
    """
    noise = filters.smooth_box(rng.standard_normal(normalised.shape, np.float32), 1, 2)
    start, missing = normalised.start, normalised.missing
    if missing is not None and normalised.source.init is None:
        inpainter = Inpainter(missing | (rng.random(normalised.shape, np.float32) > 0.1))
        is_interior = filters.smooth_box(missing.astype(np.float32), 1) > 0.99
        start = np.where(is_interior, inpainter.fill_smooth(normalised.data, normalised.sigma), start)
    shift = normalised.sigma * (noise if normalised.fixed is None else noise * ~normalised.fixed)
    with_outliers = None if normalised.data_with_outliers is None else normalised.data_with_outliers + shift
    return replace(normalised, data=normalised.data + shift, data_with_outliers=with_outliers).replace_start(start)


def generate_draws(
    normalised: NormalisedData, settings: Sampling, seed: Seed, threads: int, progress: Progress
) -> Iterator[Array]:
    """Yield `DRAW_COUNT` states of one chain, at equal intervals after its burn-in."""
    prior = compile_prior(settings.burn_in.energy, normalised)
    burn_in = build_sweeps(settings.burn_in.schedule, settings.burn_in.sweep_count)
    sweep_counts = [settings.burn_in.sweep_count] + [settings.sweeps_per_draw] * DRAW_COUNT
    burn_in_report, *draw_reports = split_progress(progress, sweep_counts)
    perturbed = _perturb_data(normalised, seed.create_generator())
    chain = Chain(perturbed, prior, burn_in.generators, seed.spawn_child(0), threads)
    chain.run(burn_in.temperatures, progress=burn_in_report)
    normalised = normalised.replace_start(chain.get_state())
    del chain, perturbed
    chain = Chain(normalised, prior, burn_in.generators, seed.spawn_child(1), threads)
    for report in draw_reports:
        chain.run(np.ones(settings.sweeps_per_draw), progress=report)
        yield filters.apply_blur(chain.get_state(), prior.blur)


class Moments:
    """Running means and variances, within and between chains."""

    def __init__(self) -> None:
        self.origin: Any = None  # the first draw, which is subtracted to preserve precision
        self.sum_of_means: Any = 0
        self.sum_of_squared_means: Any = 0
        self.sum_of_squares: Any = 0
        self.chain_count = self.draw_count = 0

    def add_chain(self, draws: Iterator[Array]) -> None:
        total: Any = 0
        for self.draw_count, draw in enumerate(draws, 1):
            if self.origin is None:
                self.origin = draw
            difference = draw - self.origin
            total += difference
            difference *= difference
            self.sum_of_squares += difference
        total /= self.draw_count
        self.sum_of_means += total
        self.sum_of_squared_means += total * total
        self.chain_count += 1

    def compute_summary(self) -> tuple[Array, Array, Array]:
        """Return the mean, the standard deviation and R-hat."""
        m, n = self.chain_count, self.draw_count
        mean = self.sum_of_means / m
        within = np.maximum(self.sum_of_squares / n - self.sum_of_squared_means, 0) / m
        between = np.maximum(self.sum_of_squared_means - m * mean * mean, 0) / (m - 1)
        variance = within + between
        rhat = np.sqrt((variance + 1e-20) / (within * (n / (n - 1)) + 1e-20))
        return self.origin + mean, np.sqrt(variance), rhat
