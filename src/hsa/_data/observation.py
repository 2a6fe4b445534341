"""The validated data and side inputs, still in the caller's layout and type, so that they can be split into blocks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hsa._base.checks import is_lazy
from hsa._base.control_points import upsample_linear
from hsa._base.errors import Argument, ArgumentError
from hsa._base.units import is_instance
from hsa._data.axes import Axes, resolve_axes
from hsa._data.containers import get_uncertainty, unwrap_array
from hsa._data.data_arrays import resolve_default_axes, resolve_dimension_names
from hsa._data.psf import normalise_psfs
from hsa._data.side_inputs import convert_mask, convert_noise, convert_psf, convert_side_input, convert_spacing
from hsa._likelihood import make_data_term
from hsa._likelihood.base import round_to_dtype
from hsa.noise import CONTROL_POINT_PARAMETERS, Gaussian, Noise


def _is_map(value: object) -> bool:
    """Whether a noise parameter is an array that broadcasts against the data."""
    return getattr(value, "ndim", 0) > 0


@dataclass(frozen=True, eq=False)
class Observation:
    """Arrays here have `g.ndim` dimensions in the user's order, and broadcast against `g`."""

    g: Any
    axes: Axes
    noise: Any  # a Noise, or None until it has been estimated
    mask: Any = None
    init: Any = None
    psf: Any = None  # a stack of normalised psfs, as (count, *spatial), which every crop keeps whole
    psf_index: Any = None  # into `psf`, for each channel and frame; None if they share one psf

    @property
    def result_dtype(self) -> np.dtype[Any]:
        dtype = self.g.dtype
        return np.dtype(np.float32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else np.float64)

    def with_noise(self, noise: Noise, name: str = "noise") -> Observation:
        """Attach a noise model. Integer data under Gaussian noise is clipped at its type's limits."""
        term = make_data_term(noise)
        for parameter, value in noise.get_parameters().items():
            if _is_map(value):
                shape = self.g.shape
                if parameter in CONTROL_POINT_PARAMETERS and value.ndim == len(shape):
                    shape = tuple(value.shape[a] if a in self.axes.spatial else n for a, n in enumerate(shape))
                _check_shape(name if name == parameter else f"the {parameter} of noise", value, shape)
        if len(self.axes.spatial) < 2 and {"row_offsets", "column_offsets"} & noise.get_nondefault_parameters().keys():
            raise ValueError("the noise has row_offsets or column_offsets, but g has only one spatial axis")
        if noise.clip is None and self.g.dtype.kind in "iu" and term.clips_integers:
            limits = np.iinfo(self.g.dtype)
            noise = replace(noise, clip=(limits.min, limits.max))
        return replace(self, noise=noise)

    def map_arrays(
        self, transform: Callable[[Any], Any], transform_control_points: Callable[[str, Any], Any] | None = None
    ) -> Observation:
        """Apply `transform` to the data and its side inputs, except the noise model's spectrum and variation."""
        noise = self.noise
        maps = {} if noise is None else {k: v for k, v in noise.get_parameters().items() if _is_map(v)}
        transformed = {k: transform(v) for k, v in maps.items() if k not in CONTROL_POINT_PARAMETERS}
        if transform_control_points is not None:
            transformed |= {k: transform_control_points(k, v) for k, v in maps.items() if k in CONTROL_POINT_PARAMETERS}
        mask, init, psf_index = (None if a is None else transform(a) for a in (self.mask, self.init, self.psf_index))
        return replace(
            self,
            g=transform(self.g),
            noise=replace(noise, **transformed) if transformed else noise,
            mask=mask,
            init=init,
            psf_index=psf_index,
        )

    def crop(self, index: tuple[slice, ...]) -> Observation:
        """Return the crop that `index`, a slice for each axis, selects from the data and its side inputs."""
        return self.map_arrays(
            lambda a: a[tuple(s if n > 1 else slice(None) for s, n in zip(index, a.shape, strict=True))],
            lambda name, control_points: crop_control_points(name, control_points, index, self.g.shape, self.axes),
        )

    def find_nodata(self) -> Any:
        """Return a mask of the unmasked pixels that equal `noise.nodata`, or None if that is None.

        `restore_block` resolves a `nodata_weight` below 1 by blending. Other callers get the more probable case.
        """
        if self.noise.nodata is None or self.noise.nodata_weight <= 0.5:
            return None
        is_nodata = self.g == round_to_dtype(self.noise.nodata, self.g.dtype)
        return is_nodata if self.mask is None else is_nodata & ~self.mask


def crop_control_points(
    name: str, control_points: Any, index: tuple[slice, ...], shape: tuple[int, ...], axes: Axes
) -> Any:
    """Return a spectrum or variation for a crop of an array of `shape`. The variation gets one entry per pixel."""
    for axis, (axis_slice, length) in enumerate(zip(index, shape, strict=True)):
        if name == "variation" or axis not in axes.spatial:
            control_points = upsample_linear(control_points, axis, length, axis_slice)
    return control_points


def _check_shape(name: str, array: Any, shape: tuple[int, ...]) -> None:
    if array.ndim != len(shape) or any(n not in (1, m) for n, m in zip(array.shape, shape, strict=True)):
        raise ValueError(
            f"{name} has shape {array.shape}; it needs {len(shape)} dimensions, each 1 or as in the shape of g, {shape}"
        )


def _validate_mask(mask: Any, shape: tuple[int, ...], axes: Axes) -> Any:
    if mask.dtype.kind == "f":
        raise TypeError(f"mask must be boolean, True where a pixel is missing, not {mask.dtype}")
    if mask.ndim == 0:
        mask = mask.reshape((1,) * len(shape))
    elif axes.channel is not None and mask.ndim == len(shape) - 1:
        mask = mask[(slice(None),) * axes.channel + (None,)]
    _check_shape("mask", mask, shape)
    return mask if mask.dtype == bool else mask != 0


def _zero_sigma_at_missing(name: str, sigma: Any, g: Any, mask: Any) -> Any:
    """A sigma map may be masked, NaN or infinite at missing pixels, where it has no effect."""
    if sigma.ndim == 0 or any(map(is_lazy, (sigma, g, mask))) or np.isfinite(sigma).all():
        return sigma
    _check_shape(name, sigma, g.shape)
    is_undefined = ~np.isfinite(sigma)
    missing = np.isnan(g) if mask is None else np.isnan(g) | mask
    if pixel_count := np.count_nonzero(is_undefined & ~missing):
        raise ValueError(f"{name} must be finite, but is NaN or infinite at {pixel_count} pixels that are not missing")
    return np.where(is_undefined, 0, sigma)


def check_finite(name: str, array: Any, mask: Any) -> None:
    if array.dtype.kind != "f" or array.size == 0 or is_lazy(array) or is_lazy(mask):
        return
    if np.isfinite(array.min()) and np.isfinite(array.max()):
        return
    if np.any(np.isinf(array) if mask is None else np.isinf(array) & ~mask):
        raise ArgumentError(Argument(name), " holds infinity; mark a missing pixel with NaN or with ", Argument("mask"))


def _check_table_axes(g: Any, channel_axis: Any, axes: Any) -> None:
    is_unspecified = axes is None and (channel_axis is None or isinstance(channel_axis, str))
    if is_unspecified and is_instance(g, "pandas", "DataFrame") and len(g.columns) > 1:
        raise ValueError(
            "g is a DataFrame, which is ambiguous: pass axes=0 for a signal in each column, axes=1 for one in "
            "each row, or g.to_numpy() for an image"
        )


def build_observation(
    g: Any,
    sigma: Any = None,
    noise: Any = None,
    mask: Any = None,
    channel_axis: Any = "auto",
    axes: Any = None,
    spacing: Any = None,
    init: Any = None,
    psf: Any = None,
    series_axis: Any = None,
) -> Observation:
    """Validate the arguments that the public calls share, and unwrap their containers."""
    _check_table_axes(g, channel_axis, axes)
    if sigma is not None and noise is not None:
        raise ValueError(
            f"sigma and noise are mutually exclusive, but got sigma of type {type(sigma).__name__} and noise of type "
            f"{type(noise).__name__}; set one of them to None"
        )
    if isinstance(sigma, Noise):
        raise TypeError("sigma must be a number or an array; pass a noise model as noise=")
    data, spacing, sigma_name = unwrap_array("g", g), convert_spacing(spacing), "sigma"
    if sigma is None and noise is None and (sigma := get_uncertainty(g)) is not None:
        # An inverse variance of 0 is the usual mark of a pixel without data.
        data, sigma_name = data.add_missing(np.broadcast_to(np.isinf(sigma.values), data.values.shape)), "g.uncertainty"
    channel_axis = resolve_dimension_names("channel_axis", channel_axis, g)
    axes, series_axis = resolve_dimension_names("axes", axes, g), resolve_dimension_names("series_axis", series_axis, g)
    channel_axis, axes, series_axis = resolve_default_axes(g, channel_axis, axes, spacing, series_axis)
    values, shape = data.values, data.values.shape
    roles = resolve_axes(shape, channel_axis, axes, spacing, series_axis)
    if mask is not None:
        data = data.add_missing(_validate_mask(convert_mask(mask, data), shape, roles))
    check_finite("g", values, data.missing)
    if init is not None:
        init = convert_side_input("init", init, data, "intensity")
        if init.ndim == 0:
            init = init.reshape((1,) * len(shape))
        _check_shape("init", init, shape)
        check_finite("init", init, None)
    psfs = (None, None) if psf is None else normalise_psfs(convert_psf(psf, data, roles), shape, roles.spatial)
    observation = Observation(values, roles, None, data.missing, init, *psfs)
    if sigma is not None:
        sigma = convert_side_input(sigma_name, sigma, data, "difference")
        return observation.with_noise(
            Gaussian(_zero_sigma_at_missing(sigma_name, sigma, values, data.missing)), "sigma"
        )
    return observation if noise is None else observation.with_noise(convert_noise(noise, data, roles))
