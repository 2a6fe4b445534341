"""Match a side input (mask, sigma, init, psf, a noise parameter) to the data by its own axes and coordinates."""

import contextlib
import itertools
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hsa._base.checks import Array
from hsa._base.errors import DATA, Argument, ArgumentError

# In coordinate steps. It admits rounding to float32, but not a grid that is offset by half a pixel.
COORDINATE_TOLERANCE = 0.1


@dataclass(frozen=True, eq=False)
class AxisLabel:
    """What a container or a file states about one axis."""

    name: Hashable = None
    role: str | None = None  # a letter of `dimensions`, other than Q
    coordinates: Array | None = None  # one for each index
    frame: str = ""  # Coordinates are compared only within one reference frame.
    is_default: bool = (
        False  # The name and coordinates may be a library's placeholders, so they count only if they fit.
    )

    @property
    def is_anonymous(self) -> bool:
        return self.name is None and self.role is None

    def __str__(self) -> str:
        return str(self.role or "unnamed" if self.name is None else self.name)


def align_array(
    name: str,
    array: Any,
    labels: Sequence[AxisLabel],
    data_labels: Sequence[AxisLabel],
    data_shape: Sequence[int],
    *,
    control_point_axes: Collection[int] = (),
    is_kernel: bool = False,
) -> Any:
    """Return `array` with the data's axes and coordinate order, and with length 1 along the axes that it lacks.

    Along the data's `control_point_axes`, and along all axes of a centred kernel, `array` has a length of its own, so
    only the direction of its coordinates is matched.
    """
    arguments = data_shape, control_point_axes, is_kernel
    if not is_kernel:
        with contextlib.suppress(ArgumentError):
            return _align_labelled(name, array, labels, data_labels, *arguments)
    return _align_labelled(name, array, _drop_defaults(labels), _drop_defaults(data_labels), *arguments)


def _drop_defaults(labels: Sequence[AxisLabel]) -> list[AxisLabel]:
    return [AxisLabel(role=label.role) if label.is_default else label for label in labels]


def _align_labelled(
    name: str,
    array: Any,
    labels: Sequence[AxisLabel],
    data_labels: Sequence[AxisLabel],
    data_shape: Sequence[int],
    control_point_axes: Collection[int],
    is_kernel: bool,
) -> Any:
    free_axes = range(len(data_shape)) if is_kernel else control_point_axes
    lengths = [None if axis in free_axes else length for axis, length in enumerate(data_shape)]
    matches = _match_axes(name, array.shape, labels, data_labels, lengths)
    shape = array.shape
    for axis, data_axis in matches.items():
        label, data_label = labels[axis], data_labels[data_axis]
        if shape[axis] == 1:
            continue
        if label.coordinates is not None and data_label.coordinates is not None and label.frame == data_label.frame:
            if data_axis in free_axes:
                array = _orient_axis(array, axis, label.coordinates, data_label.coordinates, is_kernel)
            else:
                array = array[(slice(None),) * axis + (_match_coordinates(name, label, data_label),)]
        if lengths[data_axis] not in (None, array.shape[axis]):
            raise ArgumentError(
                *(Argument(name), f" has the dimensions {_format_axes(labels, shape)}, which does not fit "),
                *(DATA, f" with {_format_axes(data_labels, data_shape)}: axes are matched by name, not by position"),
            )
    array = array[tuple(slice(None) if axis in matches else 0 for axis in range(array.ndim))]
    data_axes = [matches[axis] for axis in sorted(matches)]
    array = array.transpose(np.argsort(data_axes).tolist())
    return array[tuple(slice(None) if axis in data_axes else None for axis in range(len(data_shape)))]


def _format_axes(labels: Sequence[AxisLabel], shape: Sequence[int | None]) -> str:
    pairs = zip(labels, shape, strict=True)
    return f"({', '.join(str(label) if length is None else f'{label}: {length}' for label, length in pairs)})"


def _match_axes(
    name: str,
    shape: Sequence[int],
    labels: Sequence[AxisLabel],
    data_labels: Sequence[AxisLabel],
    data_lengths: Sequence[int | None],
) -> dict[int, int]:
    """Map the array's axes to the data's: by name, then by role, then in order if one of a pair is anonymous.

    An axis of length 1 may stay unmatched. A length of None fits any.
    """
    matches: dict[int, int] = {}
    for key in ("name", "role"):
        keys = {axis: getattr(label, key) for axis, label in enumerate(labels) if axis not in matches}
        data_keys = {a: getattr(label, key) for a, label in enumerate(data_labels) if a not in matches.values()}
        for axis, value in keys.items():
            candidates = [data_axis for data_axis, data_value in data_keys.items() if data_value == value]
            if value is not None and len(candidates) == 1 and list(keys.values()).count(value) == 1:
                matches[axis] = candidates[0]

    remaining = [axis for axis, length in enumerate(shape) if axis not in matches]
    available = [axis for axis in range(len(data_labels)) if axis not in matches.values()]
    order = [matches[axis] for axis in sorted(matches)]
    if len(order) > 1 and order == sorted(order, reverse=True):  # as between NIfTI and every other format
        available.reverse()

    def find_assignments(axes: list[int]) -> list[dict[int, int]]:
        assignments = (dict(zip(axes, other, strict=True)) for other in itertools.combinations(available, len(axes)))
        return [assignment for assignment in assignments if all(itertools.starmap(can_match, assignment.items()))]

    def can_match(axis: int, data_axis: int) -> bool:
        is_unconstrained = labels[axis].is_anonymous or data_labels[data_axis].is_anonymous
        return shape[axis] == 1 or (is_unconstrained and data_lengths[data_axis] in (None, shape[axis]))

    assignments = find_assignments(remaining) if len(remaining) == len(available) else []
    assignments = assignments or find_assignments([axis for axis in remaining if shape[axis] != 1])
    if len(assignments) == 1:
        return matches | assignments[0]
    names = " and ".join(f"axis {axis} ({labels[axis]})" for axis in remaining if shape[axis] != 1)
    cause = "more than one match" if assignments else "no match of the same name and length"
    raise ArgumentError(
        *(Argument(name), f" has the dimensions {_format_axes(labels, shape)}, which does not fit ", DATA),
        f" with {_format_axes(data_labels, data_lengths)}: there is {cause} for {names}. "
        "Name its axes alike, or pass a bare array (NumPy or .npy), which is matched by position",
    )


def _match_coordinates(name: str, label: AxisLabel, data_label: AxisLabel) -> slice | Array:
    """Return the index that selects the data's coordinates from those of `label`."""
    coordinates, expected = label.coordinates, data_label.coordinates
    assert coordinates is not None and expected is not None
    if np.array_equal(coordinates, expected, equal_nan=_is_float(coordinates, expected)):
        return slice(None)
    indices = _find_indices(coordinates, expected)
    if indices is None:
        raise ArgumentError(
            *(Argument(name), f" has the coordinates {_format_range(coordinates)} along {label}, but ", DATA),
            f" has {_format_range(expected)}, and each of those must occur exactly once. "
            "Resample it, or pass a bare array (NumPy or .npy), which is matched by position",
        )
    for index in (slice(None), slice(None, None, -1)):  # A slice needs no copy, and keeps Dask's chunks.
        if np.array_equal(indices, np.arange(len(coordinates))[index]):
            return index
    return indices


def _is_float(*arrays: Array) -> bool:
    return all(array.dtype.kind in "iuf" for array in arrays) and any(array.dtype.kind == "f" for array in arrays)


def _format_range(coordinates: Array) -> str:
    return (
        f"{coordinates[0]!s} to {coordinates[-1]!s} ({len(coordinates)} values)" if len(coordinates) else "of length 0"
    )


def _find_indices(coordinates: Array, expected: Array) -> Array | None:
    """Return the index in `coordinates` of each of `expected`, or None if one is absent or `coordinates` repeat."""
    if _is_float(coordinates, expected):
        order = np.argsort(coordinates)
        ascending = coordinates[order].astype(np.float64)
        steps = np.diff(ascending)
        if not (steps.size and np.all(steps > 0)):
            return None
        nearest = np.searchsorted(ascending[:-1] + steps / 2, expected)
        is_close = np.abs(ascending[nearest] - expected) <= COORDINATE_TOLERANCE * steps.min()
        return order[nearest] if is_close.all() else None
    if coordinates.dtype.kind == expected.dtype.kind and coordinates.dtype.kind in "mM":
        common = np.result_type(coordinates, expected)
        coordinates, expected = coordinates.astype(common), expected.astype(common)
    index_by_value = {value: index for index, value in enumerate(coordinates.tolist())}
    indices = [index_by_value.get(value) for value in expected.tolist()]
    return None if None in indices or len(index_by_value) < len(coordinates) else np.array(indices, np.intp)


def _orient_axis(array: Any, axis: int, coordinates: Array, data_coordinates: Array, is_kernel: bool) -> Any:
    """Return `array` with `axis` running in the data's direction."""
    if len(data_coordinates) < 2 or not {coordinates.dtype.kind, data_coordinates.dtype.kind} <= set("iufmM"):
        return array
    is_descending = data_coordinates[-1] < data_coordinates[0]
    if (coordinates[-1] < coordinates[0]) != is_descending:
        array, coordinates = np.flip(array, axis), coordinates[::-1]
    if not is_kernel or len(coordinates) % 2:
        return array
    # Of the two middle entries, the centre is the one at coordinate 0, or else the one at the higher coordinate.
    first, second = coordinates[len(coordinates) // 2 - 1 :][:2]
    is_centre_first = not first or (is_descending and bool(second))
    return np.pad(array, [(int(other == axis), 0) for other in range(array.ndim)]) if is_centre_first else array
