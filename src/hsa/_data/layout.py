"""The canonical layout, (channels, frames, *spatial), in which every stage works.

The batch axes merge into `frames`. Spatial axes of length 1 are dropped, and a short last one moves forward.
"""

import functools
from typing import Any

import numpy as np

from hsa._base.checks import Array
from hsa._data.observation import Observation

MAX_TRANSPOSED_ROW_LENGTH = 24  # the sweep pads each row, which for shorter rows costs more than a transposition


def find_retained_axes(observation: Observation) -> list[int]:
    """Return the indices into `axes.spatial` of the axes that the layout retains, in its order."""
    lengths = [observation.g.shape[axis] for axis in observation.axes.spatial]
    retained = [index for index, length in enumerate(lengths) if length > 1] or [0]
    if lengths[retained[-1]] <= min(MAX_TRANSPOSED_ROW_LENGTH, max(lengths) // 3):
        retained.sort(key=lengths.__getitem__)
    return retained


def to_canonical_layout(observation: Observation, array: Any) -> Array:
    """Convert an array that broadcasts against `observation.g`."""
    shape, axes = observation.g.shape, observation.axes
    array = np.asarray(array)
    if array.ndim == 0:
        array = array.reshape((1,) * len(shape))
    if any(array.shape[a] > 1 for a in axes.batch):  # they merge into one axis, so none may broadcast
        array = np.broadcast_to(array, [shape[a] if a in axes.batch else n for a, n in enumerate(array.shape)])
    array, retained = axes.to_canonical_layout(array), find_retained_axes(observation)
    dropped = [index for index in range(len(axes.spatial)) if index not in retained]
    return array.transpose(0, 1, *(2 + index for index in retained + dropped))[..., *[0] * len(dropped)]


def from_canonical_layout(observation: Observation, array: Array) -> Array:
    """Convert a full-size canonical array to the shape of `observation.g`."""
    order = np.argsort(find_retained_axes(observation))
    return observation.axes.from_canonical_layout(array.transpose(0, 1, *(2 + order)), observation.g.shape)


def _convert_control_points(observation: Observation, name: str, control_points: Array) -> Array:
    """Along a dropped axis every frequency aliases to the one pixel, so a spectrum is averaged over it."""
    if name == "spectrum":
        dropped = tuple(axis for axis in observation.axes.spatial if observation.g.shape[axis] == 1)
        control_points = control_points.mean(dropped, keepdims=True)
    return to_canonical_layout(observation, control_points)


def convert_arrays(observation: Observation) -> Observation:
    """Return `observation` with its data, mask, initial state and noise parameters in the canonical layout."""
    return observation.map_arrays(
        functools.partial(to_canonical_layout, observation), functools.partial(_convert_control_points, observation)
    )


def convert_psf(observation: Observation) -> Array | None:
    if observation.psf is None:
        return None
    retained = find_retained_axes(observation)
    psf = np.moveaxis(observation.psf, retained, range(len(retained)))
    return psf.sum(tuple(range(len(retained), psf.ndim)))


def convert_spacing(observation: Observation) -> tuple[float, ...]:
    """Return the pixel size along each retained axis, relative to the smallest."""
    spacing = [observation.axes.spacing[index] for index in find_retained_axes(observation)]
    return tuple(size / min(spacing) for size in spacing)
