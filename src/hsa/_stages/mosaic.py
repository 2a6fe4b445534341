"""Restore a colour mosaic in one channel as the planes of its phases."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hsa._base.checks import Array
from hsa._base.progress import Progress, split_progress
from hsa._data.observation import Observation


def list_plane_indices(observation: Observation) -> list[tuple[slice, ...]]:
    """Return an index for each plane: every other pixel along each spatial axis."""
    starts = [range(min(n, 2)) if a in observation.axes.spatial else [None] for a, n in enumerate(observation.g.shape)]
    return [tuple(slice(k, None, None if k is None else 2) for k in phase) for phase in itertools.product(*starts)]


def restore_by_planes(
    observation: Observation, restore: Callable[[Observation, int, Progress], Array], dtype: Any, progress: Progress
) -> Array:
    """Call `restore(plane, plane_number, progress)` on each plane."""
    indices = list_plane_indices(observation)
    without_mosaic = replace(observation, noise=replace(observation.noise, mosaic=0.0))
    plane_reports = split_progress(progress, [1] * len(indices))
    result = np.empty(observation.g.shape, dtype)
    for plane_number, (index, report) in enumerate(zip(indices, plane_reports, strict=True)):
        result[index] = restore(without_mosaic.crop(index), plane_number, report)
    return result
