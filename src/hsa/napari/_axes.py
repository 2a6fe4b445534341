"""The roles of a layer's axes, the arguments of `restore` that state them, and the region to preview."""

import enum
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from hsa._base.checks import Array
from hsa._data.dimensions import MAX_SAMPLES_PER_PIXEL, find_series_axis, resolve_roles

Window = tuple[slice, ...]  # one slice for each axis of a layer, without that of RGB

MIN_PREVIEW_SIDE = 128  # The noise estimate needs this many pixels, at any zoom.
MAX_PREVIEW_SAMPLES = 2**21
CONTEXT_RADIUS = 7  # slices or frames on either side of the displayed one


class Role(enum.StrEnum):
    SPATIAL = "spatial"
    SERIES = "series of one scene"
    COLOUR = "colour"
    INDEPENDENT = "independent images"


def get_axis_labels(layer: Any, dims: Any) -> list[str]:
    """Return the layer's label of each axis, or the viewer's where the layer has only the default, its index."""
    viewer_labels = dims.axis_labels[-layer.ndim :]
    return [
        viewer_label if label.lstrip("-").isdigit() else label
        for label, viewer_label in zip(layer.axis_labels, viewer_labels, strict=True)
    ]


def suggest_roles(layer: Any, dims: Any) -> list[Role]:
    """Read the labels as a DataArray's dimension names. A unit of time also marks a time axis."""
    labels, shape = get_axis_labels(layer, dims), layer.data.shape
    time_axes = {label: "T" for label, unit in zip(labels, layer.units, strict=True) if unit.is_compatible_with("s")}
    letters = resolve_roles(labels, time_axes)
    spatial = [axis for axis, letter in enumerate(letters) if letter in ("Z", "Y", "X")]
    unknown = [axis for axis, letter in enumerate(letters) if letter is None]
    spectral_axis = find_series_axis(labels, [None] * layer.ndim, unknown)
    unknown = [axis for axis in unknown if axis != spectral_axis]
    plane_axis_count = sum(letter in ("Y", "X") for letter in letters)
    spatial += unknown[::-1][: 2 - plane_axis_count]
    if len(spatial) < 2:  # A plane is an image even if one of its axes is time, as in a kymograph.
        spatial = [layer.ndim - 2, layer.ndim - 1]
    is_unlabelled_stack = len(unknown) == layer.ndim == 3 and labels[0].lstrip("-").isdigit()
    if is_unlabelled_stack and shape[0] > MAX_SAMPLES_PER_PIXEL:  # `restore` takes such an array as a volume.
        spatial.append(0)
    batch = [axis for axis in range(layer.ndim) if axis not in spatial and shape[axis] > 1]
    roles = dict.fromkeys(spatial, Role.SPATIAL) | {find_series_axis(labels, letters, batch): Role.SERIES}
    return [roles.get(axis, Role.INDEPENDENT) for axis in range(layer.ndim)]


def _convert_lengths(lengths: Iterable[float], units: Iterable[Any], target_units: Iterable[Any]) -> list[float]:
    """A length whose unit cannot be converted, such as a number of pixels, keeps its value."""
    return [
        float((length * unit).m_as(target) if unit.is_compatible_with(target) else length)
        for length, unit, target in zip(lengths, units, target_units, strict=True)
    ]


def _compute_spacing(layer: Any, axes: Sequence[int]) -> list[float]:
    units = [layer.units[axis] for axis in axes]
    return _convert_lengths(np.abs(layer.scale)[list(axes)], units, units[-1:] * len(axes))


def build_axis_arguments(layer: Any, roles: Sequence[Role]) -> dict[str, Any]:
    """Return `axes`, `spacing`, `channel_axis` and `series_axis`."""
    roles = [*roles, *[Role.COLOUR] * layer.rgb]
    axes = {role: [axis for axis, axis_role in enumerate(roles) if axis_role == role] for role in Role}
    for role, (low, high) in {Role.SPATIAL: (1, 3), Role.SERIES: (0, 1), Role.COLOUR: (0, 1)}.items():
        if not low <= len(axes[role]) <= high:
            raise ValueError(f'{low} to {high} axes may have the role "{role}", but {len(axes[role])} have it')
    return {
        "axes": axes[Role.SPATIAL],
        "spacing": _compute_spacing(layer, axes[Role.SPATIAL]),
        "channel_axis": next(iter(axes[Role.COLOUR]), None),
        "series_axis": next(iter(axes[Role.SERIES]), None),
    }


def _centre_slice(centre: float, side: float, length: int) -> slice:
    """Return `side` indices around `centre`, shifted to lie within `length`."""
    count = min(math.ceil(side), length)
    start = min(max(round(centre - (count - 1) / 2), 0), length - count)
    return slice(start, start + count)


def _compute_visible_corners(layer: Any, viewer: Any) -> Array:
    """Return the corners of the canvas in the full-resolution coordinates of `layer`, one in each row."""
    dims, camera = viewer.dims, viewer.scene.camera
    canvas_size = np.array(viewer.canvas.size)
    half_size = (canvas_size if dims.ndisplay == 2 else canvas_size.max()) / (2 * camera.zoom)
    signs = np.array(list(itertools.product((-1, 1), repeat=len(dims.displayed))))
    corners = np.tile(np.array(dims.point, float), (len(signs), 1))
    corners[:, dims.displayed] = camera.center[-len(dims.displayed) :] + signs * half_size
    world_units = (dims.units or layer.units)[-layer.ndim :]
    return np.array(
        [layer.world_to_data(_convert_lengths(corner[-layer.ndim :], world_units, layer.units)) for corner in corners]
    )


def compute_preview_window(layer: Any, viewer: Any, roles: Sequence[Role]) -> Window:
    """Return the visible region at full resolution, or its centre if it is large, with context along the sliders."""
    shape, first_axis = layer.data.shape[: layer.ndim], viewer.dims.ndim - layer.ndim
    displayed = [axis - first_axis for axis in viewer.dims.displayed if axis >= first_axis]
    corners = _compute_visible_corners(layer, viewer)
    low, high = np.clip([corners.min(0), corners.max(0)], 0, np.subtract(shape, 1))
    centre = (low + high) / 2
    window = {}
    for axis in set(range(layer.ndim)).difference(displayed):
        side = {Role.INDEPENDENT: 1, Role.COLOUR: shape[axis]}.get(roles[axis], 2 * CONTEXT_RADIUS + 1)
        window[axis] = _centre_slice(centre[axis], side, shape[axis])
    depth = math.prod(part.stop - part.start for part in window.values()) * (3 if layer.rgb else 1)
    max_side = (MAX_PREVIEW_SAMPLES / depth) ** (1 / max(len(displayed), 1))
    for axis in displayed:
        side = max(min(high[axis] - low[axis] + 1, max_side), MIN_PREVIEW_SIDE)
        window[axis] = _centre_slice(centre[axis], side, shape[axis])
    return tuple(window[axis] for axis in range(layer.ndim))
