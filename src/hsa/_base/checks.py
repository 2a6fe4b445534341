"""Validators for the arguments of public calls. Each error names the argument and the constraint that it violates."""

import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

DLPACK_CPU = 1  # the device type kDLCPU


def validate_float(name: str, value: object, *, above: float | None = None, at_least: float | None = None) -> float:
    """Return `value` as a finite float within the given limit."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if not isinstance(value, float | numbers.Real):
        raise TypeError(f"{name} must be a real number, not {type(value).__name__}")
    result = float(value)
    if not math.isfinite(result):
        raise ValueError(f"{name} must be finite, not {result}")
    if above is not None and result <= above:
        raise ValueError(f"{name} must be above {above:g}, not {result:g}")
    if at_least is not None and result < at_least:
        raise ValueError(f"{name} must be {at_least:g} or more, not {result:g}")
    return result


def validate_int(name: str, value: object, *, at_least: int = 1) -> int:
    """Return `value` as an integer of `at_least` or more."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if int(value) < at_least:
        raise ValueError(f"{name} must be {at_least} or more, not {value}")
    return int(value)


def is_lazy(value: object) -> bool:
    """Whether `value` is a Dask collection, without importing Dask."""
    return getattr(value, "__dask_graph__", lambda: None)() is not None


def _is_host_array(value: Any) -> bool:
    try:
        return bool(value.__dlpack_device__()[0] == DLPACK_CPU)
    except TypeError:  # Arrow raises this for an array with nulls, which `__array__` converts to NaN.
        return True


def _read_dlpack(name: str, value: Any) -> Array:
    try:
        return np.from_dlpack(value, device=None if _is_host_array(value) else "cpu")
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise TypeError(f"{name}, of type {type(value).__name__}, cannot be read through DLPack: {error}") from None


def _validate_dask_array(name: str, value: Any) -> Any:
    if not hasattr(value, "chunks"):
        raise TypeError(f"{name} is a Dask {type(value).__name__}; pass a Dask array, as from .to_dask_array(True)")
    if hasattr(value, "expr"):
        raise TypeError(
            f"{name} is a Dask array of the experimental kind that the setting array.query-planning selects, which "
            "lacks operations that hsa needs; turn that setting off before dask.array is imported"
        )
    if np.isnan(value.shape).any():
        raise ValueError(f"{name} has chunks of unknown size; call {name}.compute_chunk_sizes() first")
    return value


def validate_real_array(name: str, value: Any) -> Array:
    """Return `value` as an array of real numbers, without a copy. Masked and Dask arrays keep their type."""
    if is_lazy(value):
        array = _validate_dask_array(name, value.data if hasattr(value, "dims") else value)
    elif hasattr(value, "_mask") and isinstance(value, np.ndarray):
        array = value
    elif hasattr(value, "__dlpack__") and not (hasattr(value, "__array__") and _is_host_array(value)):
        array = _read_dlpack(name, value)
    else:
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{name} must be a rectangular array of real numbers: {error}") from None
    if array.dtype == object and array.ndim == 0:
        raise TypeError(f"{name} must hold real numbers, but NumPy cannot read a {type(value).__name__} as an array")
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    return array
