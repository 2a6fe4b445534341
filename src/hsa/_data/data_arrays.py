"""xarray's DataArray: what its dimensions and its CF attributes state, and which of those hold for a result."""

import warnings
from typing import Any

import numpy as np

from hsa._base.checks import is_lazy
from hsa._base.units import attach_unit, get_unit, is_instance
from hsa._data import cf
from hsa._data.alignment import AxisLabel
from hsa._data.axes import resolve_axes
from hsa._data.dimensions import (
    MAX_SAMPLES_PER_PIXEL,
    complete_roles,
    find_series_axis,
    get_declared_role,
    resolve_roles,
)


def is_data_array(value: object) -> bool:
    return is_instance(value, "xarray", "DataArray")


def _get_roles(array: Any) -> list[str | None]:
    coordinates = {name: array.coords[name] for name in array.dims if name in array.coords}
    return resolve_roles(
        array.dims, {name: get_declared_role(c.attrs, c.dtype.kind) for name, c in coordinates.items()}
    )


def get_labels(array: Any) -> tuple[AxisLabel, ...]:
    """Return a label for each dimension. Only a spatial one has a role, so that "lat" can match "latitude"."""
    return tuple(
        AxisLabel(name, role if role in ("Z", "Y", "X") else None, array[name].values if name in array.coords else None)
        for name, role in zip(array.dims, _get_roles(array), strict=True)
    )


def resolve_dimension_names(name: str, axes: Any, g: Any) -> Any:
    """Return the argument `axes`, `channel_axis` or `series_axis` with indices in place of the names of dimensions."""
    if not is_data_array(g):
        return axes
    if isinstance(axes, list | tuple):
        return [resolve_dimension_names(name, axis, g) for axis in axes]
    if not isinstance(axes, str) or (name != "axes" and axes == "auto"):
        return axes
    if axes not in g.dims:
        raise ValueError(f"{name} names {axes!r}, but the dimensions of g are {g.dims}")
    return g.dims.index(axes)


def _resolve_spatial_axes(g: Any, channel_axis: Any, axes: Any, spacing: Any, series_axis: Any) -> tuple[Any, Any]:
    """Return `channel_axis` and `axes`. By default, a named leading dimension is spatial only if it is known to be."""
    if not is_data_array(g) or axes is not None or channel_axis is None or g.ndim < 3:
        return channel_axis, axes
    if g.dims == tuple(f"dim_{axis}" for axis in range(g.ndim)):  # xarray's default names
        return channel_axis, axes
    known, channel = _get_roles(g), channel_axis
    if isinstance(channel_axis, str):
        is_colour = 2 <= g.shape[-1] <= MAX_SAMPLES_PER_PIXEL and known[-1] in (None, "C", "S")
        is_colour &= series_axis not in (-1, g.ndim - 1)
        channel = -1 if is_colour else None
    other_axes = [axis for axis in range(g.ndim) if {axis, axis - g.ndim}.isdisjoint((channel, series_axis))]
    roles = complete_roles([known[axis] for axis in other_axes], [g.shape[axis] for axis in other_axes])
    spatial = [axis for axis, role in zip(other_axes, roles, strict=True) if role in "ZYX"]
    has_spacing_for_all = np.ndim(spacing) == 1 and len(spacing) == len(other_axes)  # That makes all of them spatial.
    return (channel_axis, None) if has_spacing_for_all else (channel, spatial)


def resolve_default_axes(g: Any, channel_axis: Any, axes: Any, spacing: Any, series_axis: Any) -> tuple[Any, Any, Any]:
    """Return `channel_axis`, `axes` and `series_axis`. By default a time or spectral batch axis is the series axis."""
    is_default = isinstance(series_axis, str) and series_axis == "auto"
    series_axis = None if is_default else series_axis
    channel_axis, axes = _resolve_spatial_axes(g, channel_axis, axes, spacing, series_axis)
    if is_default and is_data_array(g) and axes is not None:
        batch = [axis for axis in resolve_axes(g.shape, channel_axis, axes).batch if g.shape[axis] > 1]
        series_axis = find_series_axis(g.dims, _get_roles(g), batch)
    return channel_axis, axes, series_axis


def get_packing(array: Any) -> tuple[float, float] | None:
    """Return the scale factor and the offset of an array that xarray has not unpacked."""
    if not cf.select_attributes(array.attrs, *cf.PACKING_ATTRIBUTES):
        return None
    factor, offset = cf.get_packing(array.attrs)
    return float(factor), float(offset)


def _has_orphaned_range(array: Any) -> bool:
    """Whether the range has a packed type but the values are floats, and the packing is lost, as after arithmetic."""
    dtypes = [getattr(array.attrs[name], "dtype", None) for name in cf.RANGE_ATTRIBUTES if name in array.attrs]
    is_packed_type = any(dtype is not None and dtype.kind in "iu" and dtype.itemsize <= 4 for dtype in dtypes)
    is_packing_known = any(name in array.attrs | array.encoding for name in ("dtype", *cf.PACKING_ATTRIBUTES))
    return is_packed_type and array.dtype.kind == "f" and not is_packing_known


def _get_valid_range(array: Any) -> cf.Range | None:
    """Return the range in the units of the values. On decoding, xarray moves the packing to `encoding` but not it."""
    if _has_orphaned_range(array):
        return None
    if cf.select_attributes(array.attrs, *cf.PACKING_ATTRIBUTES):
        return cf.get_stored_range(array.attrs, array.dtype)
    attributes = cf.select_attributes(array.encoding, *cf.PACKING_ATTRIBUTES, "_Unsigned") | array.attrs
    return cf.get_unpacked_range(attributes, np.dtype(array.encoding.get("dtype", array.dtype)), array.dtype)


def decode_attributes(name: str, array: Any, values: Any) -> tuple[Any, Any]:
    """Return the `values` of `array` with their true sign, and a mask of those that are missing by its attributes."""
    signedness, missing = cf.get_signedness(array.attrs, values.dtype), None
    if fill_attributes := cf.select_attributes(array.attrs, *cf.FILL_ATTRIBUTES):
        missing = np.isnan(cf.decode_values(values, fill_attributes | signedness).data)
    if signedness:
        values = cf.decode_values(values, signedness).data
    if _has_orphaned_range(array):
        warnings.warn(
            f"the valid range of {name} is ignored: it has an integer type, but the values are floats and their "
            "encoding, which held the packing, is gone. State the range as floats to apply it",
            stacklevel=2,
        )
    if (valid_range := _get_valid_range(array)) is None:
        return values, missing
    out_of_range = cf.find_out_of_range(values, valid_range)
    is_derived = array.dtype.kind == "f" and not array.encoding  # Arithmetic keeps the attributes, but no encoding.
    if is_derived and not is_lazy(values) and out_of_range.any() and np.all(out_of_range | np.isnan(values)):
        attribute_names = " and ".join(cf.select_attributes(array.attrs, *cf.RANGE_ATTRIBUTES))
        raise ValueError(
            f"every value of {name} lies outside its valid range, {valid_range[0]:g} to {valid_range[1]:g}; if the "
            f"values were converted after reading, update or delete {attribute_names} in {name}.attrs"
        )
    return values, out_of_range if missing is None else missing | out_of_range


def wrap_result(g: Any, result: Any) -> Any:
    """Return `result`, which is floats with NaN at missing pixels, with the coordinates and attributes of `g`."""
    valid_range = _get_valid_range(g)
    if valid_range is not None:  # A reader would mask any value that the restoration moved out of the range.
        with np.errstate(over="ignore"):
            result = result.clip(*np.array(valid_range, result.dtype))
    wrapped = g.copy(deep=False, data=attach_unit(result, get_unit(g)))
    outdated = (*cf.FILL_ATTRIBUTES, "_Unsigned", "actual_range")
    attributes = {name: value for name, value in g.attrs.items() if name not in outdated}
    wrapped.attrs = cf.replace_range(attributes, valid_range, result.dtype)
    wrapped.encoding = cf.select_attributes(g.encoding, *cf.CF_LINKS)  # The packing would round the result on saving.
    return wrapped
