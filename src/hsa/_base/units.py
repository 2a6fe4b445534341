"""astropy's units. A value can have one only after the caller has imported astropy, so this module never does."""

import functools
import sys
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

# How a value relates to the unit of `g`: as an intensity, as a difference of two, or as a difference per count.
type UnitKind = Literal["intensity", "difference", "gain", "dimensionless"]


def is_instance(value: object, module: str, class_name: str) -> bool:
    """`isinstance` for a class of an optional dependency, without importing its module."""
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


def is_dask_array(value: object) -> bool:
    return hasattr(value, "__dask_graph__") and isinstance(getattr(value, "_meta", None), np.ndarray)


def map_chunks(function: Callable[[Any], Any], array: Any) -> Any:
    """Apply an elementwise function to a NumPy array, or lazily to the chunks of a Dask array."""
    return array.map_blocks(function, meta=function(array._meta)) if is_dask_array(array) else function(array)


def get_unit(value: Any) -> Any:
    """Return the astropy unit of an array or a container, or the first unit in a list or tuple, or None."""
    if "astropy.units" not in sys.modules:
        return None
    if isinstance(value, list | tuple):
        return next((unit for item in value if (unit := get_unit(item)) is not None), None)
    if is_instance(value, "xarray", "DataArray"):
        value = value.data
    unit = getattr(value._meta if is_dask_array(value) else value, "unit", None)
    is_unit = is_instance(unit, "astropy.units", "UnitBase") or is_instance(unit, "astropy.units", "FunctionUnitBase")
    return unit if is_unit else None


def get_unit_of_kind(data_unit: Any, kind: UnitKind) -> Any:
    """Return the unit of a value of `kind`. Two magnitudes such as mag(AB) differ by a plain mag."""
    if kind == "dimensionless" or data_unit is None:
        return None
    return data_unit if kind == "intensity" else getattr(data_unit, "function_unit", data_unit)


def attach_unit(array: Any, unit: Any) -> Any:
    """Return a float or an array as a Quantity, or unchanged if `unit` is None."""
    return array if unit is None else map_chunks(lambda chunk: chunk << unit, array)


def convert_unit(name: str, values: Any, unit: Any, data_unit: Any, kind: UnitKind, reference: str = "g") -> Any:
    """Return the plain `values`, which are in `unit`, in the unit of the data. Values without a unit already are."""
    if unit is None:
        return values
    units = sys.modules["astropy.units"]
    target = get_unit_of_kind(data_unit, kind)
    target = units.dimensionless_unscaled if target is None else target
    divisors = (units.count, units.electron, units.photon) if kind == "gain" else ()
    for candidate in (target, *(target / divisor for divisor in divisors)):
        if unit == candidate:
            return values
        if unit.is_equivalent(candidate):
            return map_chunks(functools.partial(unit.to, candidate), values)
    if kind == "dimensionless":
        raise ValueError(f"{name} must be dimensionless, but has the unit '{unit}'")
    if data_unit is None:
        raise ValueError(f"{name} has the unit '{unit}', but {reference} has no unit; give both a unit, or neither")
    raise ValueError(f"{name} has the unit '{unit}', which cannot be converted to '{target}', the unit of {reference}")


def convert_numbers(name: str, value: Any, data_unit: Any, kind: UnitKind, reference: str = "g") -> Any:
    """Return a Quantity, or a list or tuple that may hold some, as plain numbers in the unit of the data."""
    if (unit := get_unit(value)) is None:
        return value
    if isinstance(value, list | tuple):
        return [convert_numbers(name, item, data_unit, kind, reference) for item in value]
    values = value.data if is_instance(value, "astropy.nddata", "NDData") else value
    return convert_unit(name, np.asarray(values), unit, data_unit, kind, reference)
