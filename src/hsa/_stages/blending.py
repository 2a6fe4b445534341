"""Restore under a hypothesis and under its absence, and blend both results by its weight."""

from collections.abc import Callable
from dataclasses import replace

from hsa._base.checks import Array
from hsa._base.progress import Progress, split_progress
from hsa._data.observation import Observation


def blend_cases(
    observation: Observation, weight_name: str, restore: Callable[[Observation, Progress], Array], progress: Progress
) -> Array:
    """Call `restore` with the noise keyword `weight_name` set to 1 and to 0, and interpolate to its value."""
    noise = observation.noise
    present, absent = (
        restore(replace(observation, noise=replace(noise, **{weight_name: weight})), report)
        for weight, report in zip((1.0, 0.0), split_progress(progress, [1, 1]), strict=True)
    )
    for key in ("mean", "std") if present.dtype.names else (...,):
        present[key] += (1 - getattr(noise, weight_name)) * (absent[key] - present[key])
    return present
