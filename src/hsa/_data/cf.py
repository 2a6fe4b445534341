"""The CF attributes that define an array's values. xarray applies all of them except the valid range."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from hsa._base.extras import import_optional

FILL_ATTRIBUTES = ("_FillValue", "missing_value")
PACKING_ATTRIBUTES = ("scale_factor", "add_offset")
RANGE_ATTRIBUTES = ("valid_range", "valid_min", "valid_max")
# xarray may hold these attributes in `encoding`. They name other variables, so they stay true of a result.
CF_LINKS = ("coordinates", "bounds", "climatology", "cell_measures", "formula_terms", "grid_mapping")

type Range = tuple[float, float]


def select_attributes(attributes: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: attributes[name] for name in names if name in attributes}


def decode_cf(variables: dict[str, Any], **options: Any) -> Any:
    """Return the Dataset that xarray decodes from `variables`, with dates left as numbers."""
    xarray = import_optional("xarray", "cli")
    with warnings.catch_warnings(action="ignore"):  # xarray warns of multiple fill values and of dangling links.
        return xarray.decode_cf(xarray.Dataset(variables), decode_times=False, decode_timedelta=False, **options)


def decode_values(data: Any, attributes: Mapping[str, Any]) -> Any:
    """Return the stored `data` as a DataArray that is unpacked, and NaN at fill values and outside the valid range.

    Its attributes state the range in unpacked units.
    """
    dimensions = [f"axis{axis}" for axis in range(data.ndim)]
    attributes = {**attributes, **get_signedness(attributes, data.dtype)}
    decoded = decode_cf({"values": (dimensions, data, attributes)})["values"]
    valid_range = get_unpacked_range(attributes, data.dtype, decoded.dtype)
    if valid_range is None:
        return decoded
    masked = decoded.copy(deep=False, data=decoded.where(~find_out_of_range(decoded, valid_range)).data)
    masked.attrs = replace_range(decoded.attrs, valid_range, masked.dtype)
    return masked


def get_signedness(attributes: Mapping[str, Any], dtype: np.dtype[Any]) -> dict[str, Any]:
    """Return `_Unsigned`, if it applies. netCDF also marks bytes as unsigned by a valid range that exceeds 127."""
    if "_Unsigned" in attributes:
        return {"_Unsigned": str(attributes["_Unsigned"]).lower()}
    if dtype == np.int8 and (bounds := _parse_bounds(attributes)) is not None:
        low, high = bounds
        if isinstance(high, int) and 127 < high <= 255 and not -math.inf < low < 0:
            return {"_Unsigned": "true"}
    return {}


def get_stored_range(attributes: Mapping[str, Any], stored_dtype: np.dtype[Any]) -> Range | None:
    """Return the inclusive valid range of the stored numbers, after `_Unsigned` is applied. An open end is infinite."""
    bounds = _get_ordered_bounds(attributes, stored_dtype)
    if bounds is None or not _is_range_unpacked(attributes, stored_dtype):
        return bounds
    factor, offset = (float(value) for value in get_packing(attributes))
    low, high = sorted((bound - offset) / factor for bound in bounds)
    return float(np.rint(low)), float(np.rint(high))  # Packing rounds the extreme valid values in the same way.


def get_unpacked_range(
    attributes: Mapping[str, Any], stored_dtype: np.dtype[Any], unpacked_dtype: np.dtype[Any]
) -> Range | None:
    """Return the inclusive valid range of the unpacked values. An open end is infinite."""
    stored_range = get_stored_range(attributes, stored_dtype)
    if stored_range is None or not select_attributes(attributes, *PACKING_ATTRIBUTES):
        return stored_range
    # These are xarray's operations in xarray's precision, so a value that is stored at a bound unpacks to that bound.
    factor, offset = get_packing(attributes)
    bounds = np.array(stored_range, np.result_type(unpacked_dtype, np.float32))
    bounds *= factor
    bounds += offset
    return float(bounds.min()), float(bounds.max())


def find_out_of_range(values: Any, valid_range: Range) -> Any:
    """Return a mask of the `values` outside `valid_range`, whose bounds are rounded to the precision of `values`."""
    with np.errstate(over="ignore"):
        return (values < valid_range[0]) | (values > valid_range[1])


def replace_range(attributes: Mapping[str, Any], valid_range: Range | None, dtype: np.dtype[Any]) -> dict[str, Any]:
    """Return `attributes` with `valid_range` in place of their range, in the data's `dtype` as CF requires."""
    result = {name: value for name, value in attributes.items() if name not in RANGE_ATTRIBUTES}
    if valid_range is None:
        return result
    with np.errstate(over="ignore"):
        bounds = np.array(valid_range, dtype)
    if "valid_range" in attributes and np.isfinite(bounds).all():
        return result | {"valid_range": bounds}
    return result | {
        name: bound for name, bound in zip(RANGE_ATTRIBUTES[1:], bounds, strict=True) if np.isfinite(bound)
    }


def get_packing(attributes: Mapping[str, Any]) -> tuple[Any, Any]:
    """Return the scale factor and the offset as scalars of their own type."""
    factor, offset = attributes.get("scale_factor", 1), attributes.get("add_offset", 0)
    return tuple(np.asarray(value).item() if np.ndim(value) else value for value in (factor, offset))


def _parse_numbers(attributes: Mapping[str, Any], name: str, expected_count: int) -> list[Any]:
    numbers = np.ravel(attributes[name])
    if numbers.dtype.kind not in "iuf" or numbers.size != expected_count:
        expected = "two numbers" if expected_count == 2 else "one number"
        raise ValueError(f"the attribute {name} must be {expected}, but is {np.asarray(attributes[name]).tolist()!r}")
    return numbers.tolist()


def _parse_bounds(attributes: Mapping[str, Any]) -> list[Any] | None:
    """Return the bounds as Python numbers of the attributes' own kind. `valid_range` takes precedence."""
    if "valid_range" in attributes:
        return _parse_numbers(attributes, "valid_range", 2)
    if not select_attributes(attributes, *RANGE_ATTRIBUTES):
        return None
    defaults = {"valid_min": -math.inf, "valid_max": math.inf}
    return [_parse_numbers(attributes, name, 1)[0] if name in attributes else end for name, end in defaults.items()]


def _is_range_unpacked(attributes: Mapping[str, Any], stored_dtype: np.dtype[Any]) -> bool:
    """CF states the range in the stored type. By older usage, a float range of packed integers is in unpacked units."""
    is_float = any(np.asarray(attributes[name]).dtype.kind == "f" for name in RANGE_ATTRIBUTES if name in attributes)
    return is_float and stored_dtype.kind in "iu" and bool(select_attributes(attributes, *PACKING_ATTRIBUTES))


def _get_ordered_bounds(attributes: Mapping[str, Any], stored_dtype: np.dtype[Any]) -> Range | None:
    bounds = _parse_bounds(attributes)
    if bounds is None:
        return None
    modulus = 256**stored_dtype.itemsize
    match stored_dtype.kind, get_signedness(attributes, stored_dtype).get("_Unsigned"):
        case "i", "true":
            bounds = [bound + modulus if isinstance(bound, int) and bound < 0 else bound for bound in bounds]
        case "u", "false":
            bounds = [bound - modulus if isinstance(bound, int) and 2 * bound >= modulus else bound for bound in bounds]
    low, high = -math.inf if math.isnan(bounds[0]) else bounds[0], math.inf if math.isnan(bounds[1]) else bounds[1]
    if low > high:
        names = " and ".join(select_attributes(attributes, *RANGE_ATTRIBUTES))
        raise ValueError(f"the valid range in {names} is empty: its minimum {low} exceeds its maximum {high}")
    return low, high
