"""The plan of a call: which stages run, and with what settings. No `*plan` module reads a pixel."""

import functools
import math
from dataclasses import dataclass, replace

from hsa._base.seeds import Seed
from hsa._data.observation import Observation
from hsa._data.psf import compute_effective_area
from hsa._pipeline.deconvolution_plan import plan_cross_validation, plan_deconvolution
from hsa._pipeline.denoising_plan import (
    LOW_EFFORT_PRIOR,
    MAX_EFFORT_WITHOUT_SELECTION,
    MIN_FULL_NETWORK_EFFORT,
    count_spatial_axes,
    get_prior_name,
    is_builtin_prior,
    plan_chains,
    plan_denoising,
)
from hsa._pipeline.grid import SERIES_HALO, Grid, plan_grid
from hsa._solvers.chain_mean import ChainSettings
from hsa._solvers.minimisation import Minimisation
from hsa._solvers.posterior_chains import DRAW_COUNT, Sampling
from hsa._stages.deconvolution import Deconvolution
from hsa._stages.denoising import Denoising
from hsa._stages.features import PRIORS
from hsa._stages.residual import ResidualTests
from hsa._stages.selection import CROP_PIXELS, Classification, CrossValidation
from hsa._stages.series.settings import NamedDenoising, SeriesDenoising
from hsa.priors import NAMES, Prior, named
from hsa.priors._schedule import GENERAL_SCHEDULE, MIN_SWEEP_COUNT

MAX_CROP_COUNT = 64  # for prior selection, at any effort
PILOT_EFFORTS = {"hard_edges": 0.25, "soft_edges": 0.18}
MAX_LAZY_MINIMISATION_SAMPLES = 2**22  # of a Dask frame that stays whole under `estimate="map"`
BURN_IN_SCHEDULE = replace(
    GENERAL_SCHEDULE, sweep_count=210, initial_temperature=2, middle_temperature=1, final_temperature=1
)

type Method = Denoising | SeriesDenoising | Deconvolution | Minimisation | Sampling
type Selection = Classification | CrossValidation


@dataclass(frozen=True)
class Options:
    """The checked arguments of a call that do not describe the data."""

    prior: Prior | None  # None for "auto"
    seed: Seed
    effort: float = 1.0
    strength: float = 1.0
    estimate: str = "mean"  # or "map", or "posterior"
    fill: bool = False
    threads: int = 1


@dataclass(frozen=True, repr=False)
class Plan:
    """What a call runs. It has a `selection` until the prior is known, and then a `method`."""

    options: Options
    spatial_ndim: int  # of axes longer than one pixel
    psf_area: float | None
    grid: Grid
    selection: Selection | None
    method: Method | None
    has_series: bool = False

    @property
    def has_uncertainty(self) -> bool:
        """Whether each block gives its standard deviation too. `Sampling` computes that from its draws instead."""
        return self.options.estimate == "posterior" and not isinstance(self.method, Sampling)

    def replace_prior(self, prior: Prior) -> Plan:
        options = replace(self.options, prior=prior)
        method = plan_method(options, self.spatial_ndim, self.psf_area, self.has_series)
        return replace(self, options=options, selection=None, method=method)

    def replace_resources(self, seed: Seed, threads: int) -> Plan:
        """Return the plan for one part of the work."""
        return replace(self, options=replace(self.options, seed=seed, threads=threads))

    def __repr__(self) -> str:
        options = self.options
        fields = {
            "prior": options.prior or self.selection,
            "method": self.method,
            "strength": options.strength,
            "fill": options.fill,
            "uncertainty": options.estimate == "posterior",
            "tiling": self.grid,
            "threads": options.threads,
        }
        return "Plan(\n" + "".join(f"    {name}={_format_settings(value)},\n" for name, value in fields.items()) + ")"


def _format_settings(value: object) -> str:
    """Return `repr(value)`, with one line for each field of a method or a classification."""
    if not isinstance(value, Denoising | Deconvolution | Minimisation | Sampling | Classification):
        return repr(value)
    lines = "".join(f"        {name}={field!r},\n" for name, field in vars(value).items())
    return f"{type(value).__name__}(\n{lines}    )"


def supports_series(prior: Prior | None, estimate: str, has_psf: bool) -> bool:
    """Whether a call can use a series axis. The series stage needs the error estimates of a built-in denoiser."""
    return not has_psf and estimate != "map" and (prior is None or is_builtin_prior(prior))


def plan_series(prior: Prior, effort: float, ndim: int) -> SeriesDenoising:
    radius = max(1, round(SERIES_HALO * math.sqrt(min(effort, 1))))
    # Principal components do not lower peaks, so only the residual is tested.
    tests = ResidualTests(peak_scale_count=0)
    final = NamedDenoising(plan_denoising(prior, effort, ndim), get_prior_name(prior))
    quick = plan_denoising(named(LOW_EFFORT_PRIOR), min(effort, MAX_EFFORT_WITHOUT_SELECTION), ndim)
    return SeriesDenoising(final, NamedDenoising(quick, LOW_EFFORT_PRIOR) if ndim == 2 else final, radius, tests)


def plan_method(options: Options, ndim: int, psf_area: float | None, has_series: bool = False) -> Method:
    prior, effort = options.prior, options.effort
    assert prior is not None
    if has_series:
        return plan_series(prior, effort, ndim)
    if psf_area is not None:
        return plan_deconvolution(prior, effort, ndim, psf_area)
    if options.estimate == "map":
        return Minimisation(prior, effort, min(effort, 1), max(1, round(effort)))  # more cycles beat longer ones
    if options.estimate == "posterior" and not is_builtin_prior(prior):
        burn_in = ChainSettings(
            prior, BURN_IN_SCHEDULE, max(MIN_SWEEP_COUNT, round(BURN_IN_SCHEDULE.sweep_count * effort))
        )
        return Sampling(burn_in, max(1, round(GENERAL_SCHEDULE.sweep_count * effort / DRAW_COUNT)))
    return plan_denoising(prior, effort, ndim)


@functools.cache
def _plan_pilots() -> tuple[ChainSettings, ...]:
    return tuple(plan_chains(named(name), effort) for name, effort in PILOT_EFFORTS.items())


def plan_classification(effort: float, observation: Observation) -> Classification:
    ndim = count_spatial_axes(observation)
    # The classifier is trained for the full networks. Before the quick one, the fastest chain suits photographs best.
    substitutes = {"photo": LOW_EFFORT_PRIOR} if effort < MIN_FULL_NETWORK_EFFORT and ndim == 2 else {}
    prior_names = tuple(substitutes.get(name, name) for name in PRIORS)
    sides = [n for axis, n in enumerate(observation.g.shape) if axis != observation.axes.channel and n > 1]
    if len(sides) == ndim == 2 and max(sides) ** 2 <= CROP_PIXELS:
        # On a single crop, pilot chains add little to the data itself, and take a quarter of the call's time.
        return Classification("small_image_prior_selector", 6, (), prior_names)
    default_count = min(max(observation.g.size / CROP_PIXELS / 12, 32), MAX_CROP_COUNT)
    crop_count = min(max(round(default_count * effort), 6), MAX_CROP_COUNT)
    return Classification("prior_selector", crop_count, _plan_pilots(), prior_names)


def plan_selection(effort: float, observation: Observation) -> Selection | Prior:
    """Return how `prior="auto"` is resolved, or the prior itself if the pixels need not be read."""
    if observation.g.size == 0:
        return named(NAMES[0])
    if observation.psf is not None:
        return plan_cross_validation(effort, observation)
    if effort <= MAX_EFFORT_WITHOUT_SELECTION:
        return named(LOW_EFFORT_PRIOR)
    return plan_classification(effort, observation)


def make_plan(options: Options, observation: Observation, *, is_lazy: bool = False) -> Plan:
    """Plan a call. Of `observation`, which is not empty, only the shape, the axes and the psf are read."""
    psf = observation.psf
    # The regions that energy minimisation moves may span a frame, so frames stay whole for it.
    max_unsplit_samples = 0 if options.estimate != "map" else MAX_LAZY_MINIMISATION_SAMPLES if is_lazy else math.inf
    grid = plan_grid(observation.g.shape, observation.axes, max_unsplit_samples, psf)
    psf_area = None if psf is None else compute_effective_area(psf)
    has_series = observation.axes.series is not None
    plan = Plan(options, max(1, count_spatial_axes(observation)), psf_area, grid, None, None, has_series)
    selection = options.prior or plan_selection(options.effort, observation)
    return plan.replace_prior(selection) if isinstance(selection, Prior) else replace(plan, selection=selection)
