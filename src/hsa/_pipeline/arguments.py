"""Validate the arguments that the public calls share, and resolve the noise model and the prior."""

from typing import Any

import numpy as np

from hsa._base.checks import is_lazy, validate_float
from hsa._base.errors import Argument, ArgumentError
from hsa._data.observation import Observation
from hsa._pipeline.plan import Plan, plan_selection, supports_series
from hsa._stages.selection import select_prior
from hsa.priors import Prior, named

MAX_EFFORT = 1e4  # hours for a small image
MAX_STRENGTH = 1e100  # its square must be finite


def validate_effort(effort: object) -> float:
    value = validate_float("effort", effort, above=0)
    if value > MAX_EFFORT:
        raise ValueError(f"effort multiplies the work, and must be at most {MAX_EFFORT:g}, not {value:g}; try 4")
    return value


def validate_strength(strength: object) -> float:
    value = validate_float("strength", strength, above=0)
    if not 1 / MAX_STRENGTH <= value <= MAX_STRENGTH:
        raise ValueError(
            f"strength multiplies the noise level, and must lie between {1 / MAX_STRENGTH:g} and {MAX_STRENGTH:g}, "
            f"not {value:g}; try 1.5"
        )
    return value


def validate_series_axis(series_axis: Any, psf: Any, prior: Prior | None = None, estimate: str = "mean") -> Any:
    """Return `series_axis`, or None in place of its default if the other arguments rule out a series."""
    if series_axis is None or supports_series(prior, estimate, psf is not None):
        return series_axis
    if isinstance(series_axis, str) and series_axis == "auto":
        return None
    raise ArgumentError(
        *(Argument("series_axis"), " cannot be combined with ", Argument("psf"), ", ", Argument("estimate", "map")),
        *(" or a prior that is not built in; for independent frames, name the spatial axes with ", Argument("axes")),
    )


def check_result_fits(g: Any) -> None:
    """Raise if the result cannot be allocated, before `g` is read, which for a memory map may take long."""
    if isinstance(g, np.ndarray):
        try:
            np.empty(g.shape, np.float32)
        except MemoryError:
            raise MemoryError(
                f"the result for g of shape {g.shape} does not fit in memory; pass a Dask array and store the result"
            ) from None


def has_lazy_array(observation: Observation) -> bool:
    parameters = observation.noise.get_parameters().values() if observation.noise else ()
    return any(map(is_lazy, (observation.g, observation.mask, observation.init, *parameters)))


def check_in_memory(observation: Observation, caller: str) -> Observation:
    """Raise TypeError on a Dask array, for a call that needs the whole image at once."""

    def check(array: Any) -> Any:
        if is_lazy(array):
            raise TypeError(f"{caller} needs arrays in memory; call .compute() on the Dask array, or on a crop of it")
        return array

    return observation.map_arrays(check)


def resolve_noise_model(observation: Observation) -> Observation:
    if (noise := observation.noise) is not None and noise.is_complete:
        return observation
    # Imported on use, as the estimator takes a third of the time of all imports.
    from hsa._estimation.estimate import estimate_noise_model
    from hsa._estimation.missing_parameters import estimate_missing_parameters
    from hsa._estimation.noise_floor import select_rician_model

    if noise is not None:
        return observation.with_noise(estimate_missing_parameters(noise, observation))
    g, mask = observation.g, observation.mask
    noise = estimate_noise_model(g, None if mask is None else np.broadcast_to(mask, g.shape), observation.axes)
    if observation.axes.series is not None:
        noise = select_rician_model(noise, observation)
    if observation.psf is not None:
        from hsa._solvers.psf_error import include_psf_error

        noise = include_psf_error(noise, observation)
    return observation.with_noise(noise)


def parse_prior(prior: Any) -> Prior | None:
    """Return the prior that an argument names, or None for "auto"."""
    if isinstance(prior, str):
        return None if prior == "auto" else named(prior)
    if not isinstance(prior, Prior):
        raise TypeError(f'prior must be "auto", a name or an object of hsa.priors, not {prior!r}')
    return prior


def resolve_prior(prior: Any, observation: Observation, effort: float, threads: int) -> Prior:
    """Return the prior that the argument `prior` names, or for "auto" the one selected for `observation`."""
    selection = parse_prior(prior) or plan_selection(effort, observation)
    return selection if isinstance(selection, Prior) else select_prior(observation, selection, threads)


def resolve_plan(plan: Plan, observation: Observation) -> Plan:
    """Run the plan's prior selection, if it has one."""
    if plan.selection is None:
        return plan
    return plan.replace_prior(select_prior(observation, plan.selection, plan.options.threads))


def validate_bool(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)
