"""Convert the arguments that accompany `g` to plain arrays with its axes, coordinate order and unit."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hsa._base.units import UnitKind, attach_unit, convert_numbers, convert_unit, get_unit, get_unit_of_kind
from hsa._data.alignment import AxisLabel, align_array
from hsa._data.axes import Axes
from hsa._data.containers import Contents, unwrap_array
from hsa.noise import CONTROL_POINT_PARAMETERS, NON_ARRAY_PARAMETERS, UNIT_KINDS, Noise, has_metadata


def _align(name: str, values: Any, contents: Contents, data: Contents, **options: Any) -> Any:
    """Match by position unless both arrays label their axes."""
    if contents.labels is None or data.labels is None or values.ndim == 0:
        return values
    return align_array(name, values, contents.labels, data.labels, data.values.shape, **options)


def _convert_values(name: str, contents: Contents, data: Contents, kind: UnitKind) -> Any:
    """Return the values in the units of the data's values, with NaN at missing entries."""
    values = contents.fill_missing(np.nan)
    data_packing = None if kind == "dimensionless" else data.packing
    if contents.packing is not None and contents.packing != data_packing:
        (factor, offset), (data_factor, data_offset) = contents.packing, data_packing or (1.0, 0.0)
        values = values.astype(np.float64) * factor + offset
        values = (values - data_offset) / data_factor if kind == "intensity" else values / abs(data_factor)
    return convert_unit(name, values, contents.unit, data.unit, kind)


def convert_side_input(name: str, value: Any, data: Contents, kind: UnitKind) -> Any:
    """Return `sigma`, `init` or `f` as a plain array, with NaN at missing entries."""
    contents = value if isinstance(value, Contents) else unwrap_array(name, value)
    return _align(name, _convert_values(name, contents, data, kind), contents, data)


def convert_mask(mask: Any, data: Contents) -> Any:
    """Return the mask as a plain array. A pixel is missing if its entry in the mask is."""
    contents = unwrap_array("mask", mask, apply_attributes=False)
    return _align("mask", contents.fill_missing(True), contents, data)


def align_psf(
    psf: Any, labels: Sequence[AxisLabel], data_labels: Sequence[AxisLabel], shape: Sequence[int], axes: Axes
) -> Any:
    """Return `psf` with the dimensions of the data if it has one for channels or frames, else with the spatial ones."""
    matched_axes = axes.spatial if psf.ndim == len(axes.spatial) else range(len(shape))
    data_labels = list(data_labels)
    for data_axis in set(matched_axes) - set(axes.spatial):  # Channels and frames are matched by their coordinates.
        data_label = data_labels[data_axis]
        for axis, label in enumerate(labels):
            if _get_keys([label]) & _get_keys([data_label]) and label.name == data_label.name and psf.shape[axis] > 1:
                order = align_array("psf", np.arange(psf.shape[axis]), [label], [data_label], [shape[data_axis]])
                psf = psf.take(order, axis)
        data_labels[data_axis] = replace(data_label, coordinates=None)
    matched_labels, lengths = [data_labels[a] for a in matched_axes], [shape[a] for a in matched_axes]
    return align_array("psf", psf, labels, matched_labels, lengths, is_kernel=True)


def _get_keys(labels: Sequence[AxisLabel]) -> set[Hashable]:
    return {key for label in labels for key in (label.name, label.role)} - {None}


def convert_psf(psf: Any, data: Contents, axes: Axes) -> Any:
    """Return the psf as a plain array. It is normalised later, so its unit has no effect."""
    contents = unwrap_array("psf", psf)
    if contents.packing is not None:
        contents = replace(contents, values=contents.values * contents.packing[0] + contents.packing[1])
    values = contents.fill_missing(0)
    if contents.labels is None or data.labels is None or not len(axes.spatial) <= values.ndim <= axes.ndim:
        return values
    # A psf may have names of its own, such as "dy" and "dx", and is then matched by position.
    labels = [label if _get_keys([label]) & _get_keys(data.labels) else AxisLabel() for label in contents.labels]
    return align_psf(np.asarray(values), labels, data.labels, data.values.shape, axes)


def convert_noise(noise: Any, data: Contents, axes: Axes) -> Any:
    """Return the noise model with plain parameters."""
    if not isinstance(noise, Noise):
        return noise
    converted = {}
    for parameter, value in noise.get_parameters().items():
        if not has_metadata(parameter, value):
            continue
        name, kind = f"noise.{parameter}", UNIT_KINDS.get(parameter, "dimensionless")
        if parameter in NON_ARRAY_PARAMETERS:
            converted[parameter] = convert_numbers(name, value, data.unit, kind)
            continue
        contents = unwrap_array(name, value)
        if parameter == "spectrum" and contents.labels is not None:  # Its entries are frequencies, not positions.
            labels = tuple(
                replace(label, coordinates=None) if _is_transformed(label, data, axes) else label
                for label in contents.labels
            )
            contents = replace(contents, labels=labels)
        control_point_axes = axes.spatial if parameter in CONTROL_POINT_PARAMETERS else ()
        values = _convert_values(name, contents, data, kind)
        converted[parameter] = _align(name, values, contents, data, control_point_axes=control_point_axes)
    return replace(noise, **converted) if converted else noise


def _is_transformed(label: AxisLabel, data: Contents, axes: Axes) -> bool:
    """Whether a spectrum has frequencies along this axis, which it has along all but the independent ones."""
    return data.labels is None or all(label.name != data.labels[axis].name for axis in axes.batch)


def convert_spacing(spacing: Any) -> Any:
    """Return the pixel sizes as plain numbers in one unit."""
    if (unit := get_unit(spacing)) is None:
        return spacing
    if isinstance(spacing, list | tuple) and any(get_unit(size) is None for size in spacing):
        raise ValueError(f"spacing must have a unit for every axis or for none, but is {spacing!r}")
    return convert_numbers("spacing", spacing, unit, "intensity", "its first entry")


def attach_noise_unit(noise: Noise, g: Any) -> Noise:
    """Return the model with the unit of `g` on its parameters, so that it also describes `g` in any other unit."""
    if (unit := get_unit(g)) is None:
        return noise
    parameters = {name: value for name, value in noise.get_nondefault_parameters().items() if name in UNIT_KINDS}
    units = {name: get_unit_of_kind(unit, UNIT_KINDS[name]) for name in parameters}
    return replace(noise, **{name: attach_unit(np.asarray(value), units[name]) for name, value in parameters.items()})
