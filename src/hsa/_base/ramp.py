"""The linear ramp that replaces a threshold, so that a result is continuous in its input."""

from typing import Any

import numpy as np

from hsa._base.checks import Array


def apply_ramp(x: Array | float, low: float, high: float) -> Any:
    """Return 0 for `x <= low`, 1 for `x >= high`, and interpolate linearly between."""
    return np.minimum(np.maximum((x - low) / (high - low), 0), 1)
