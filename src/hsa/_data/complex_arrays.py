"""A complex array as a real one, whose last axis holds its two parts after a rotation that removes any global phase.

Every function takes NumPy or Dask arrays. A rotation is an array of its cosine and sine.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hsa._base.checks import Array, is_lazy
from hsa._base.units import is_dask_array
from hsa._data.containers import unwrap_array
from hsa._data.data_arrays import is_data_array
from hsa._data.observation import Observation, check_finite
from hsa.noise import Gaussian

# The dominant phase goes to 45 degrees, where the two parts are equal and so form the luminance.
DOMINANT_PHASOR = (1 + 1j) / 2**0.5


def is_complex_array(g: Any) -> bool:
    """Whether `g` is a complex NumPy or Dask array, masked or not, or a DataArray of one."""
    values = g.data if is_data_array(g) else g
    masked_types = [sys.modules["numpy.ma"].MaskedArray] if "numpy.ma" in sys.modules else []
    is_array = type(values) in (np.ndarray, np.memmap, *masked_types) or is_dask_array(values)
    return is_array and values.dtype.kind == "c"


def check_real_array(g: Any, caller: str) -> None:
    if is_complex_array(g):
        raise TypeError(
            f"{caller} takes no complex g, unlike restore and choose_prior; pass its parts as two channels, "
            "numpy.stack([g.real, g.imag], -1) with channel_axis=-1"
        )


def _compute_rotation(parts: Array) -> Array:
    check_finite("g", parts, None)
    total = complex(*np.ascontiguousarray(parts).reshape(2, -1).sum(1))
    rotation = DOMINANT_PHASOR * (total.conjugate() / abs(total) if total else 1)
    return np.array([rotation.real, rotation.imag])


def _rotate_parts(x: Any, y: Any, cosine: Any, sine: Any) -> list[Any]:
    """NumPy's complex product uses fused multiply-adds on some instruction sets, so the parts are multiplied."""
    return [x * cosine - y * sine, x * sine + y * cosine]


def split_complex(real: Observation, g: Any, sample: Callable[[Observation], Observation]) -> tuple[Observation, Any]:
    """Return the observation of both parts of `g`, given that of its real part, and the rotation that was applied.

    The rotation is computed from the pixels that `sample` selects.
    """
    if real.init is not None or (real.noise is not None and real.noise != Gaussian(getattr(real.noise, "sigma", 0))):
        raise ValueError("g is complex, so it takes no init and no noise model; pass the sigma of each part, or none")
    imaginary = unwrap_array("g", g.imag).values
    is_missing = np.isnan(real.g) | np.isnan(imaginary) | (False if real.mask is None else real.mask)
    check_finite("g", imaginary, is_missing)
    x, y = (np.where(is_missing, 0, part).astype(np.float64) for part in (real.g, imaginary))
    sampled: Any = np.stack([sample(Observation(part, real.axes, None)).g for part in (x, y)])
    if is_lazy(sampled):
        rotation = sampled.rechunk(-1).map_blocks(
            _compute_rotation, chunks=(2,), drop_axis=range(1, sampled.ndim), meta=np.empty(0)
        )
    else:
        rotation = _compute_rotation(sampled)
    parts = np.stack(_rotate_parts(x, y, rotation[0], rotation[1]), -1).astype(real.result_dtype)
    axes = real.axes
    axes = replace(axes, ndim=axes.ndim + 1, channel=axes.ndim if axes.channel is None else axes.channel)
    mask = is_missing[..., None] if is_lazy(is_missing) or is_missing.any() else None
    return replace(real.map_arrays(lambda array: array[..., None]), g=parts, axes=axes, mask=mask), rotation


def join_complex(parts: Any, rotation: Any) -> Any:
    """Invert `split_complex`."""
    x, y = _rotate_parts(parts[..., 0], parts[..., 1], rotation[0], -rotation[1])
    return (x + 1j * y).astype(np.result_type(parts.dtype, np.complex64))
