"""Convert restored floats to the values that a file stores."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hsa._base.checks import Array

from ..files.image_file import FileError, get_dtype_limits


def check_nan_fits(values: Array, dtype: np.dtype[Any]) -> None:
    if dtype.kind != "f" and np.isnan(values).any():
        raise FileError(f"{dtype.name} cannot hold its missing (NaN) pixels: pass --fill or --nodata")


def cast_saturating(values: Array, dtype: np.dtype[Any], max_value: int | None = None) -> Array:
    """Return `values` in `dtype`, clipped to its range or to `max_value`, and rounded if it is an integer type."""
    if np.can_cast(values.dtype, dtype):
        return values.astype(dtype)
    low, high = get_dtype_limits(dtype)
    if dtype.kind == "f":
        return np.where(np.isinf(values), values, values.clip(np.float64(low), np.float64(high))).astype(dtype)
    check_nan_fits(values, dtype)
    high = max_value or high
    values = np.rint(values, dtype=np.float64 if dtype.itemsize > 2 else np.result_type(values, np.float32))
    # As floats, the largest 64-bit integers round up and out of range.
    return values.clip(low, high if float(high) == high else np.nextafter(float(high), 0)).astype(dtype)


def encode_result(
    restored: Array, original: Array, dtype: np.dtype[Any], max_value: int | None, nodata_values: list[Any]
) -> Array:
    """Return `restored` in `dtype`. Where it is NaN the pixel is missing, and keeps its `original` value.

    No other pixel gets one of the `nodata_values` values, which mark missing ones.
    """
    missing = np.isnan(restored)
    result = cast_saturating(np.where(missing, 0, restored), dtype, max_value)
    if original.dtype == dtype and original.itemsize == 8:  # A float has fewer digits than such an integer.
        np.copyto(result, original, where=restored == original)
    for nodata in nodata_values:
        collides = (result == nodata) & ~missing
        result[collides] = find_nearest_unreserved(nodata, restored[collides], max_value, nodata_values)
    original_values = original[missing]
    if nodata_values and dtype.kind != "f":
        original_values = np.where(np.isnan(original_values), nodata_values[0], original_values)
    result[missing] = cast_saturating(original_values, dtype)
    return result


def find_nearest_unreserved(
    nodata: Any, targets: Array, max_value: int | None, nodata_values: Sequence[Any] = ()
) -> Array:
    """Return, for each of `targets`, the nearer of the unreserved values on either side of `nodata`."""
    low, high = get_dtype_limits(nodata.dtype)

    def step_to_unreserved(limit: Any) -> Any:
        value = nodata
        while value == nodata or value in nodata_values:
            if value == limit:
                return None
            is_float = nodata.dtype.kind == "f"
            value = (
                np.nextafter(value, nodata.dtype.type(limit)) if is_float else int(value) + (1 if limit > value else -1)
            )
        return value

    below, above = step_to_unreserved(low), step_to_unreserved(max_value or high)
    choices = np.array([above if below is None else below, below if above is None else above], nodata.dtype)
    return choices[(targets >= choices[0] / 2 + choices[1] / 2).astype(int)]
