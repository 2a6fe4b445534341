"""The description of one array in a hierarchy, independent of the file format."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hsa._data.dimensions import MAX_SAMPLES_PER_PIXEL, complete_roles


@dataclass(frozen=True)
class Variable:
    """An array's metadata. Each list has one entry per axis, or is empty."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    attributes: dict[str, Any]  # numbers, strings, lists and dictionaries
    dimension_names: list[str | None] = field(default_factory=list)
    roles: list[str | None] = field(default_factory=list)  # None where unknown
    spacing: list[Any] = field(default_factory=list)
    units: list[str | None] = field(default_factory=list)  # of `spacing`
    is_reduced: bool = False
    pyramid: str | None = None  # the path of the group that lists it as a resolution level
    is_auxiliary: bool = False  # labels, flags, dates, coordinates or text

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def axes(self) -> str:
        return complete_roles(self.roles, self.shape) if self.roles else ""

    @property
    def is_candidate(self) -> bool:
        """Whether it could be an image: it has a plane larger than a small matrix or a narrow table."""
        axes = self.axes
        lengths = [length for axis, length in enumerate(self.shape) if not axes or axes[axis] in "ZYX"]
        return not self.is_auxiliary and sum(length > MAX_SAMPLES_PER_PIXEL for length in lengths) >= 2

    @property
    def is_spatial_quantity(self) -> bool:
        """Whether its metadata declares a quantity over X and Y. Integers without units may be class labels."""
        is_quantity = self.dtype.kind == "f" or any(key in self.attributes for key in ("scale_factor", "units"))
        return self.is_candidate and is_quantity and "X" in self.roles and "Y" in self.roles
