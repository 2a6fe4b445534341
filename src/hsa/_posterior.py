"""A restoration with its uncertainty."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hsa._base.checks import Array, validate_float, validate_int
from hsa._base.progress import Progress, report_progress, scale_progress, split_progress
from hsa._base.seeds import make_seed
from hsa._base.units import attach_unit, get_unit
from hsa._data.complex_arrays import check_real_array
from hsa._data.containers import wrap_array
from hsa._data.normalised import normalise_observation
from hsa._data.observation import Observation, build_observation
from hsa._pipeline.arguments import (
    check_in_memory,
    check_result_fits,
    has_lazy_array,
    parse_prior,
    resolve_noise_model,
    validate_bool,
    validate_effort,
    validate_series_axis,
    validate_strength,
)
from hsa._pipeline.denoising_plan import is_builtin_prior
from hsa._pipeline.execute import check_fillable, finalise_output
from hsa._pipeline.plan import Options, Plan, make_plan
from hsa._platform import runtime
from hsa._platform.memory import get_physical_memory_bytes, translate_loader_errors
from hsa._solvers.posterior_chains import CHAIN_COUNT, DRAW_COUNT, Moments, Sampling, generate_draws
from hsa._stages.predictive_check import compute_trace_offsets
from hsa._tiling.draws import ErrorSampler
from hsa._tiling.sample import resolve_call
from hsa._tiling.threads import restore_in_memory
from hsa.noise import Gaussian, Noise
from hsa.priors import Prior

DRAW_COST = 0.04  # in restorations, for the progress
ERROR_STREAM_KEY = 2**31  # the key of the draws' random streams, which no block has

Statistic = Callable[[Array], Any] | None


@dataclass(frozen=True, repr=False, eq=False)
class Posterior:
    """The result of `posterior`. Its images have the shape and units of `g`.

    Attributes
    ----------
    mean, std : array
        Under a built-in prior, the result of `restore` and its calibrated error. Under your own, the moments of all
        draws of all chains.
    samples : array
        Draws of the whole image, along a first axis.
    rhat : array
        Gelman and Rubin's ratio at each pixel, which is near 1 where the chains agree. It is 1 under a built-in prior,
        whose draws come from no chain.
    trace : array or None
        ``statistic(f)`` as ``[chain, draw]``: 4 x 24, or more rows for many samples. Under a built-in prior, draws come
        in pairs on either side of the mean. None without a statistic.
    limits : tuple
        The lowest and the highest possible intensity, from a clip or from zero counts.
    """

    mean: Array
    std: Array
    samples: Array
    rhat: Array
    trace: Array | None
    limits: tuple[Any, Any] = (-math.inf, math.inf)

    def interval(self, level: float = 0.9) -> tuple[Array, Array]:
        """Return an interval at each pixel, from a normal distribution of this mean and standard deviation.

        Parameters
        ----------
        level : float
            The probability of the interval, between 0 and 1.

        Returns
        -------
        low, high : array
            Its ends, inside any clip.
        """
        from statistics import NormalDist  # slow to import

        if not 0 < validate_float("level", level) < 1:
            raise ValueError(f"level must lie between 0 and 1, as 0.9 does, not {level}")
        half_width = NormalDist().inv_cdf((1 + level) / 2) * self.std
        low, high = self.mean - half_width, self.mean + half_width
        return _clip_to_limits(low, self.limits, self.std), _clip_to_limits(high, self.limits, self.std)

    def __repr__(self) -> str:
        return f"<Posterior of shape {self.mean.shape} with {len(self.samples)} samples>"


def _compute_limits(observation: Observation) -> tuple[Any, Any]:
    noise = observation.noise or observation.with_noise(Gaussian(0)).noise
    low, high = noise.clip or (-math.inf, math.inf)
    return low if noise.min_intensity is None else np.maximum(low, noise.min_intensity), high


def _allocate_samples(count: int, observation: Observation) -> Array:
    """The system may overcommit memory, and terminate the process once that is used, so the size is checked."""
    size = count * observation.g.size * observation.result_dtype.itemsize
    if size > get_physical_memory_bytes():
        raise MemoryError(
            f"samples={count} would take {size / 1e9:,.0f} GB, more than this machine's memory; ask for fewer, "
            "and pass what you would measure on them as statistic="
        )
    return np.empty((count, *observation.g.shape), observation.result_dtype)


def _stack_trace(values: list[Array]) -> Array | None:
    return np.stack(values).reshape(-1, DRAW_COUNT, *values[0].shape) if values else None


def _sample_with_chains(
    observation: Observation, plan: Plan, samples: Array, statistic: Statistic, progress: Progress
) -> Posterior:
    """Sample the exact posterior of a user-defined prior."""
    options, sampling, trace = plan.options, plan.method, []
    assert isinstance(sampling, Sampling)
    normalised = normalise_observation(observation, options.strength)
    if options.fill:
        check_fillable(normalised)
    chain_count = max(CHAIN_COUNT, -(-len(samples) // DRAW_COUNT))
    # Samples come from the chains in rotation, and those of one chain lie as far apart as possible.
    samples_per_chain = -(-len(samples) // chain_count)
    sample_indices = {
        (k % chain_count, DRAW_COUNT - 1 - k // chain_count * DRAW_COUNT // samples_per_chain): k
        for k in range(len(samples))
    }

    def record_draws(chain: int) -> Iterator[Array]:
        seed, report = options.seed.spawn_child(chain), scale_progress(progress, chain / chain_count, 1 / chain_count)
        for index, draw in enumerate(generate_draws(normalised, sampling, seed, options.threads, report)):
            if (chain, index) in sample_indices:
                samples[sample_indices[chain, index]] = finalise_output(draw, normalised, options.fill)
            if statistic:
                trace.append(statistic(finalise_output(draw, normalised, options.fill)))
            yield draw

    moments = Moments()
    for chain in range(chain_count):
        moments.add_chain(record_draws(chain))
    mean, std, rhat = moments.compute_summary()
    if normalised.fixed is not None:
        std = np.where(normalised.fixed, 0, std)
    mean = finalise_output(mean, normalised, options.fill)
    std = normalised.from_canonical_layout(np.multiply(std, normalised.unit, dtype=np.float64))
    rhat = normalised.from_canonical_layout(rhat)
    std[np.isnan(mean)] = rhat[np.isnan(mean)] = np.nan
    return Posterior(mean, std, samples, rhat, _stack_trace(trace), _compute_limits(observation))


def _make_error_sampler(observation: Observation, plan: Plan) -> ErrorSampler:
    seed = plan.options.seed.spawn_child(ERROR_STREAM_KEY)
    return ErrorSampler(observation.g.shape, observation.axes, plan.grid, seed)


def _clip_to_limits(image: Any, limits: tuple[Any, ...], std: Any) -> Any:
    """A pixel whose `std` is 0 keeps its value, which may be the no-data value."""
    if np.all(limits[0] == -math.inf) and limits[1] == math.inf:
        return image
    clipped = np.clip(image, *limits).astype(image.dtype, copy=False)
    where: Any = np.ma.where if np.ma.isMaskedArray(image) else np.where
    return where(std > 0, clipped, image)


def _sample_with_error_model(
    observation: Observation, plan: Plan, samples: Array, statistic: Statistic, progress: Progress
) -> Posterior:
    """Sample under a built-in prior. The statistic gets antithetic pairs, which halves the work."""
    pairs_per_row = DRAW_COUNT // 2
    count = max(CHAIN_COUNT, -(-len(samples) // pairs_per_row)) * pairs_per_row if statistic else len(samples)
    restore_report, draw_report = split_progress(progress, [1, DRAW_COST * count])
    records = restore_in_memory(observation, plan, restore_report)
    mean, std, correlations = (records[name].copy() for name in ("mean", "std", "correlations"))
    del records
    sampler, limits, trace = _make_error_sampler(observation, plan), _compute_limits(observation), []
    for k in range(count):
        images = [samples[k] if k < len(samples) else np.empty_like(mean), *[np.empty_like(mean)] * bool(statistic)]
        for core, errors in sampler.draw_errors(k, std, correlations):
            core_limits = tuple(np.broadcast_to(x, mean.shape)[core] if np.ndim(x) else x for x in limits)
            for image, sign in zip(images, (1, -1), strict=False):
                image[core] = _clip_to_limits(mean[core] + sign * errors, core_limits, std[core])
        if statistic:
            trace += [statistic(images.pop()), statistic(images.pop().copy() if k < len(samples) else images.pop())]
        if draw_report:
            draw_report((k + 1) / count)
    if statistic and trace[0].dtype.kind == "f":
        rng = plan.options.seed.spawn_child(ERROR_STREAM_KEY).create_generator()
        offsets = compute_trace_offsets(resolve_noise_model(observation), mean, statistic, len(trace), rng).astype(
            trace[0].dtype
        )
        trace = [value + attach_unit(offset, get_unit(value)) for value, offset in zip(trace, offsets, strict=True)]
    return Posterior(mean, std, samples, 0 * std + 1, _stack_trace(trace), limits)


def _sample_lazily(observation: Observation, options: Options, count: int, workers: int | None) -> Posterior:
    from hsa._tiling.dask import da, restore_lazily

    records = restore_lazily(observation, options, workers)
    mean, std = records["mean"], records["std"]
    limits = _compute_limits(observation)
    if count * mean.size == 0:
        samples = da.empty((count, *mean.shape), dtype=mean.dtype)
    else:
        sampler = _make_error_sampler(observation, make_plan(options, observation, is_lazy=True))
        errors = (sampler.draw_lazy_errors(k, std, records["correlations"]) for k in range(count))
        samples = da.stack([_clip_to_limits(mean + error, limits, std) for error in errors])
    return Posterior(mean, std, samples, 0 * std + 1, None, limits)


def _wrap_posterior(g: Any, result: Posterior) -> Posterior:
    """Give the images the unit of `g`, and its mask if it is a masked array."""
    return replace(
        result,
        mean=wrap_array(g, result.mean),
        std=wrap_array(g, result.std, "difference"),
        samples=wrap_array(g, result.samples),
        rhat=wrap_array(g, result.rhat, "dimensionless"),
        limits=(attach_unit(result.limits[0], get_unit(g)), attach_unit(result.limits[1], get_unit(g))),
    )


@translate_loader_errors()
def posterior(
    g: Any,
    sigma: Any = None,
    *,
    samples: int = 8,
    statistic: Callable[[Array], Any] | None = None,
    noise: Noise | None = None,
    psf: Any = None,
    prior: str | Prior = "auto",
    strength: float = 1.0,
    effort: float = 1.0,
    mask: Any = None,
    fill: bool = False,
    channel_axis: int | str | None = "auto",
    series_axis: int | str | None = "auto",
    axes: Any = None,
    spacing: Any = None,
    init: Any = None,
    rng: Any = 0,
    workers: int | None = None,
    progress: Any = None,
) -> Posterior:
    """Restore `g` with the uncertainty of each pixel, and of any statistic of the image.

    Under a built-in prior, the mean is the result of `restore`, and ``std`` its error as calibrated on ground truth.
    Draws have that standard deviation, and are correlated over as many pixels as the restoration has averaged.
    The frames of a series share a part of their error.
    Any other prior is sampled as it is, by four chains at temperature 1.

    Parameters
    ----------
    g, sigma
        As in `restore`, but real. A Dask array gives lazy images, and takes neither a statistic nor a prior of your
        own.
    samples : int
        The number of draws of the whole image to keep.
    statistic : callable, optional
        A function of an image, such as a region's mean. Its value at each of 96 draws goes into the trace. If its value
        on the data differs from that on the mean by far more than the noise explains, the trace follows the data.
    noise, psf, prior, strength, effort, mask, fill
        As in `restore`.
    channel_axis, series_axis, axes, spacing, init, rng, workers, progress
        As in `restore`.

    Returns
    -------
    Posterior
        The mean, the standard deviation, the samples and the trace.

    Examples
    --------
    >>> import numpy as np, hsa
    >>> g = hsa.scenes.demo(64) + 15 * np.random.default_rng(0).normal(size=(64, 64))
    >>> result = hsa.posterior(g, 15, statistic=lambda f: f[:8, :8].mean())
    >>> low, high = result.interval(0.9)
    >>> bool(result.trace.std() < 15 / 4)
    True
    """
    samples, fill = validate_int("samples", samples, at_least=0), validate_bool("fill", fill)
    strength, effort = validate_strength(strength), validate_effort(effort)
    if statistic is not None and not callable(statistic):
        raise TypeError(f"statistic must be a function of an image, not {statistic!r}")
    seed, threads = make_seed(rng), runtime.resolve_thread_count(workers)
    options = Options(parse_prior(prior), seed, effort, strength, "posterior", fill, threads)
    is_builtin = options.prior is None or is_builtin_prior(options.prior)
    check_result_fits(g)
    check_real_array(g, "posterior")
    series_axis = validate_series_axis(series_axis, psf, options.prior)
    observation = build_observation(g, sigma, noise, mask, channel_axis, axes, spacing, init, psf, series_axis)
    if psf is not None and not is_builtin:
        raise ValueError(
            'psf needs a built-in prior here, as no chain samples the exact posterior under a psf; pass prior="auto"'
        )
    if has_lazy_array(observation) and is_builtin and statistic is None:
        return _wrap_posterior(g, _sample_lazily(observation, options, samples, workers))
    observation = check_in_memory(
        observation, "posterior with a statistic" if is_builtin else "posterior under your own prior"
    )
    sample_array = _allocate_samples(samples, observation)
    if observation.g.size == 0:
        mean, std, rhat = np.empty((3, *observation.g.shape), observation.result_dtype)
        return _wrap_posterior(g, Posterior(mean, std, sample_array, rhat, None))

    def evaluate_statistic(image: Array) -> Array:
        assert statistic is not None
        value = statistic(wrap_array(g, image))
        return attach_unit(np.array(value), get_unit(value))

    with report_progress(progress) as report:
        observation, plan = resolve_call(observation, options)
        sample = _sample_with_error_model if plan.has_uncertainty else _sample_with_chains
        result = sample(observation, plan, sample_array, statistic and evaluate_statistic, report)
    return _wrap_posterior(g, result)
