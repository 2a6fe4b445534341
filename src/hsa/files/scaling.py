"""Files that store a quantity as `(value - offset) / factor`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

_MAX_FLOAT32_OFFSET_STEPS = 2**20  # 1/16 of float32's 2**24 exact integers, as a margin for rounding


@dataclass(frozen=True, eq=False)
class Scaling:
    """Maps stored values to the physical quantity. `factor` and `offset` broadcast against the image."""

    factor: Any = 1.0
    offset: Any = 0.0
    implicit: bool = True  # The format's library applies it on reading, so sigma is in the quantity's units.
    kinds: str = "iu"  # the dtype kinds for which the output keeps the scaling

    def get_float_type(self, stored: np.dtype[Any]) -> np.dtype[Any]:
        """Return a float dtype in which all stored values remain distinct."""
        is_near_zero = np.all(np.abs(self.offset) < _MAX_FLOAT32_OFFSET_STEPS * np.abs(self.factor))
        return np.result_type(stored, np.float32 if is_near_zero else np.float64)

    def unpack(self, stored: Any) -> Any:
        dtype = self.get_float_type(stored.dtype)
        return stored.astype(dtype) * np.asarray(self.factor, dtype) + np.asarray(self.offset, dtype)

    def pack(self, quantity: Any) -> Any:
        """Return the stored values, before rounding."""
        return (quantity.astype(np.float64) - self.offset) / self.factor


def build_scaling(factor: Any, offset: Any, **options: Any) -> Scaling | None:
    """Return a header's scaling, or None if it is the identity."""
    if not (np.all(np.isfinite(factor) & np.isfinite(offset)) and np.all(factor)):
        raise ValueError(f"scale factor={factor} and offset={offset} must be finite, and the factor nonzero")
    return None if np.all(np.equal(factor, 1) & np.equal(offset, 0)) else Scaling(factor, offset, **options)
