"""Unwrap the containers that users pass into plain arrays, and wrap a result in the container of the data.

The containers are masked arrays, xarray's DataArray, pandas' Series and DataFrame, and astropy's Quantity and NDData.
"""

import copy
import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hsa._base.checks import is_lazy, validate_real_array
from hsa._base.units import (
    UnitKind,
    attach_unit,
    convert_numbers,
    get_unit,
    get_unit_of_kind,
    is_dask_array,
    is_instance,
    map_chunks,
)
from hsa._data import data_arrays
from hsa._data.alignment import AxisLabel
from hsa._data.data_arrays import is_data_array


@dataclass(frozen=True, eq=False)
class Contents:
    """An array without its container, and what the container states about it."""

    values: Any  # a NumPy or Dask array
    missing: Any = None  # a mask that broadcasts against `values`
    unit: Any = None  # astropy's
    labels: tuple[AxisLabel, ...] | None = None
    packing: tuple[float, float] | None = None  # CF's scale_factor and add_offset, if they are still to be applied

    def add_missing(self, missing: Any) -> Contents:
        if missing is None:
            return self
        return replace(self, missing=missing if self.missing is None else missing | self.missing)

    def fill_missing(self, fill_value: float) -> Any:
        """Return the values with `fill_value` at missing entries: NaN, 0 or True."""
        if self.missing is None:
            return self.values
        values = self.values if isinstance(fill_value, bool) else self.values.astype(np.float64)
        return np.where(self.missing, fill_value, values)


def _is_nddata(value: object) -> bool:
    return is_instance(value, "astropy.nddata", "NDData")


def _is_pandas(value: object) -> bool:
    return is_instance(value, "pandas", "DataFrame") or is_instance(value, "pandas", "Series")


def unwrap_array(name: str, value: Any, *, apply_attributes: bool = True) -> Contents:
    """Return the contents of the argument `name`. `apply_attributes` is whether CF attributes define its values."""
    if is_instance(value, "xarray", "Variable"):
        value = sys.modules["xarray"].DataArray(value)
    if is_data_array(value):
        contents = replace(unwrap_array(name, value.data), labels=data_arrays.get_labels(value))
        if not apply_attributes:
            return contents
        values, missing = data_arrays.decode_attributes(name, value, contents.values)
        return replace(contents, values=values, packing=data_arrays.get_packing(value)).add_missing(missing)
    if _is_pandas(value):
        return _unwrap_pandas(name, value)
    if _is_nddata(value):
        contents = replace(unwrap_array(name, value.data), unit=value.unit)
        if value.mask is None:
            return contents
        mask = validate_real_array(f"{name}.mask", value.mask)
        return contents.add_missing(np.broadcast_to(mask != 0, contents.values.shape))
    if is_instance(value, "astropy.nddata", "NDUncertainty"):
        return _unwrap_uncertainty(name, value)
    unit = get_unit(value)
    if isinstance(value, list | tuple):
        return Contents(
            validate_real_array(name, convert_numbers(name, value, unit, "intensity", "its first entry")), None, unit
        )
    array = validate_real_array(name, value)
    if is_lazy(array):
        return Contents(array if unit is None else map_chunks(np.asarray, array), None, unit)
    if hasattr(array, "_mask"):
        return Contents(np.asarray(np.ma.getdata(array)), np.ma.getmaskarray(array), unit)
    return Contents(array, None, unit)


def _unwrap_pandas(name: str, table: Any) -> Contents:
    """Read a Series or a DataFrame. The NA of a nullable type is missing."""
    labels = tuple(
        AxisLabel(coordinates=np.asarray(index), is_default=index.equals(sys.modules["pandas"].RangeIndex(len(index))))
        for index in table.axes
    )
    columns = list(table.dtypes.items()) if table.ndim == 2 else [(table.name, table.dtype)]
    dtypes = [getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype)) for _, dtype in columns]
    for (column, stated_dtype), dtype in zip(columns, dtypes, strict=True):
        if not isinstance(dtype, np.dtype) or dtype.kind not in "biuf":
            raise TypeError(f"{name} must hold real numbers, but its column {column!r} has the type {stated_dtype}")
    common_dtype = np.result_type(*set(dtypes) or [np.float64])
    if all(isinstance(dtype, np.dtype) for _, dtype in columns):
        return Contents(table.to_numpy(common_dtype), labels=labels)
    values = table.to_numpy(common_dtype, na_value=common_dtype.type(0))
    return Contents(values, table.isna().to_numpy(bool), labels=labels)


def _unwrap_uncertainty(name: str, uncertainty: Any) -> Contents:
    """Read a standard deviation, a variance or an inverse variance as a standard deviation."""
    if uncertainty.uncertainty_type not in ("std", "var", "ivar"):
        raise TypeError(
            f"{name} is of the class {type(uncertainty).__name__}, which does not say what it measures; wrap it in "
            "StdDevUncertainty, VarianceUncertainty or InverseVariance, or pass sigma"
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        std = uncertainty.represent_as(sys.modules["astropy.nddata"].StdDevUncertainty)
    return replace(unwrap_array(name, std.array), unit=std.unit)


def get_uncertainty(g: Any) -> Contents | None:
    """Return the standard deviation of each pixel, if the container `g` states one."""
    has_uncertainty = _is_nddata(g) and g.uncertainty is not None
    return _unwrap_uncertainty("g.uncertainty", g.uncertainty) if has_uncertainty else None


def _mask_nan(array: Any) -> Any:
    return np.ma.masked_array(array, np.isnan(array))


def wrap_array(g: Any, array: Any, kind: UnitKind = "intensity") -> Any:
    """Return `array`, of any shape, with the unit of `g`, and masked at NaN if `g` is a masked array."""
    unit = get_unit_of_kind(get_unit(g), kind)
    if _is_nddata(g) or not hasattr(g._meta if is_dask_array(g) else g, "_mask"):
        return attach_unit(array, unit)
    if unit is None:
        return map_chunks(_mask_nan, array)
    from astropy.utils.masked import Masked  # NumPy's masked arrays cannot hold a unit.

    return map_chunks(lambda chunk: Masked(chunk << unit, mask=np.isnan(chunk)), array)


def wrap_result(g: Any, result: Any) -> Any:
    """Return the restoration `result` in the container of `g`. That of a Series or a DataFrame is a plain array."""
    if is_data_array(g):
        return data_arrays.wrap_result(g, result)
    if not _is_nddata(g):
        return wrap_array(g, result)
    # Another package's subclass may have a different constructor. The uncertainty is that of the noisy data.
    container = next(
        base
        for base in type(g).__mro__
        if base.__module__.startswith("astropy.nddata") and issubclass(base, sys.modules["astropy.nddata"].NDData)
    )
    flags = {"flags": copy.deepcopy(g.flags)} if hasattr(container, "flags") else {}
    mask = None if g.mask is None else np.isnan(result)
    return container(result, mask=mask, wcs=g.wcs, meta=copy.deepcopy(g.meta), unit=g.unit, psf=g.psf, **flags)
