"""Keep the peaks of a deconvolution, which may rise far above the range of an integer file."""

from argparse import Namespace
from typing import NamedTuple

import numpy as np

from hsa._base.checks import is_lazy
from hsa._data.observation import build_observation
from hsa._data.psf import compute_effective_area

from ..files import FileError, Format
from ..files.image_file import get_dtype_limits
from .image_restoration import Result, Task
from .resolved_inputs import ResolvedInputs

_MAX_OVERSHOOT_FRACTION = 0.1  # of the type's range; the ringing at an edge to white stays below it
# Of the total deviation from the median. A photograph's glints lose less, and are white in any case.
_MAX_LOST_FRACTION = 0.01


class Saturation(NamedTuple):
    peak: float  # the value that lies furthest outside the type's range
    lost_fraction: float  # at the pixels that the input's own range did not clip


def measure_saturation(task: Task, resolved: ResolvedInputs, result: Result) -> Saturation | None:
    """Return how far a deconvolved channel group exceeds its integer type, or None if it fits."""
    if task.dtype.kind == "f" or "psf" not in resolved.options:
        return None
    low, high = get_dtype_limits(task.dtype)
    high = task.image.max_value if task.image.max_value and task.dtype == task.image.data.dtype else high
    margin, data = _MAX_OVERSHOOT_FRACTION * (high - low), task.convert_to_result_units(resolved.data)
    if is_lazy(result.intensities):
        # The type must be chosen before any block is restored. A point rises by at most twice the psf's area.
        geometry = resolved.group.geometry | {"mask": None, "psf": resolved.options["psf"]}
        psfs = build_observation(resolved.data, **geometry).psf
        peak = float(np.nanmax(data)) * (1 if psfs is None else 2 * compute_effective_area(psfs))
        return Saturation(peak, 1.0) if peak > high + margin else None
    values = task.convert_to_result_units(result.intensities).astype(np.float64)
    excess = np.nan_to_num(np.maximum(values - high, low - values)).clip(0)
    if excess.max() <= margin:
        return None
    lost = excess.sum(where=(low < data) & (data < high))
    return Saturation(values.flat[excess.argmax()], lost / np.nansum(np.abs(values - np.nanmedian(values))))


def resolve_saturation(saturations: list[Saturation], dtype: str, target: Format, flags: Namespace) -> tuple[bool, str]:
    """Return whether to write float32 in place of `dtype`, and a note. Raise if signal would be lost unasked."""
    peak = max((saturation.peak for saturation in saturations), key=abs)
    if not flags.dtype and (not target.dtypes or "float32" in target.dtypes):
        return True, f"written as float32, as deconvolved values may reach {peak:.3g}, which {dtype} cannot hold"
    if not flags.dtype and max(saturation.lost_fraction for saturation in saturations) > _MAX_LOST_FRACTION:
        raise FileError(
            f"deconvolved values of up to {peak:.3g} do not fit {dtype}, and {target.name} holds no floats: "
            f"write a TIFF file, or pass --dtype {dtype} to let them saturate"
        )
    return False, f"deconvolved values may reach {peak:.3g}, and saturate in {dtype}"
