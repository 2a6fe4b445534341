"""Which axes of the user's array are spatial, which hold channels, and which count frames."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hsa._base.checks import validate_float, validate_int
from hsa._base.errors import DATA, Argument, ArgumentError

MAX_SPATIAL_AXES = 3


@dataclass(frozen=True)
class Axes:
    """The roles of an array's axes.

    The canonical layout is `(channels, frames, *spatial)`, with all batch axes merged into `frames`.
    """

    ndim: int
    spatial: tuple[int, ...]
    channel: int | None
    spacing: tuple[float, ...]  # along the spatial axes; the smallest is 1
    series: int | None = None  # the batch axis whose frames show the same scene

    @property
    def batch(self) -> tuple[int, ...]:
        return tuple(a for a in range(self.ndim) if a not in self.spatial and a != self.channel)

    @property
    def _order(self) -> tuple[int, ...]:
        return (() if self.channel is None else (self.channel,)) + self.batch + self.spatial

    def to_canonical_layout(self, array: Any) -> Any:
        """Return an array of `ndim` dimensions in the canonical layout."""
        channel_count = 1 if self.channel is None else array.shape[self.channel]
        frame_count = math.prod(array.shape[a] for a in self.batch)
        return array.transpose(self._order).reshape(channel_count, frame_count, *(array.shape[a] for a in self.spatial))

    def from_canonical_layout(self, array: Any, shape: Sequence[int]) -> Any:
        """Invert `to_canonical_layout` for an array that had `shape`."""
        order = self._order
        return array.reshape([shape[a] for a in order]).transpose([order.index(a) for a in range(self.ndim)])


def make_broadcast_index(indices: Sequence[int], shape: Sequence[int]) -> tuple[slice, ...]:
    """Return the slices of the data that the entry at `indices` of an array of `shape` broadcasts against."""
    return tuple(slice(k, k + 1) if n > 1 else slice(None) for k, n in zip(indices, shape, strict=True))


def _validate_axis(name: str, value: object, ndim: int) -> int:
    axis = validate_int(name, value, at_least=-ndim)
    if axis >= ndim:
        raise ArgumentError(Argument(name), f" has axis {axis}, but ", DATA, f" has only {ndim} dimensions")
    return axis % ndim


def _resolve_channel_axis(shape: Sequence[int], channel_axis: object, axes: object) -> int | None:
    if not isinstance(channel_axis, str):
        return None if channel_axis is None else _validate_axis("channel_axis", channel_axis, len(shape))
    if channel_axis != "auto":
        raise ValueError(f'channel_axis must be "auto", None or an axis, not {channel_axis!r}')
    if len(shape) != 3 or axes is not None:
        return None
    if 2 <= shape[-1] <= 4:
        return 2
    if 2 <= shape[0] <= 4:
        raise ArgumentError(
            *(DATA, f" of shape {tuple(shape)} is ambiguous: pass "),
            *(Argument("channel_axis", 0), " for colour, "),
            *(Argument("axes", (1, 2)), " for independent frames, or "),
            *(Argument("channel_axis", None), " for a volume"),
        )
    return None


def _resolve_series_axis(shape: Sequence[int], series_axis: object, channel_axis: object, axes: Any) -> tuple[int, Any]:
    """Return the series axis, and `channel_axis` as it is resolved for an array without that axis."""
    series = _validate_axis("series_axis", series_axis, len(shape))
    if not isinstance(channel_axis, str):
        return series, channel_axis
    other_axes = [axis for axis in range(len(shape)) if axis != series]
    channel = _resolve_channel_axis([shape[axis] for axis in other_axes], channel_axis, axes)
    return series, None if channel is None else other_axes[channel]


def resolve_axes(
    shape: Sequence[int], channel_axis: object, axes: Any, spacing: Any = None, series_axis: object = None
) -> Axes:
    """Validate the arguments that describe the axes of an array of `shape`."""
    ndim = len(shape)
    if ndim == 0:
        raise ValueError("g must be an array of at least one dimension, not a single number")
    series = None
    if series_axis is not None:
        series, channel_axis = _resolve_series_axis(shape, series_axis, channel_axis, axes)
    channel = _resolve_channel_axis(shape, channel_axis, axes)
    if axes is None:
        spatial = [a for a in range(ndim) if a not in (channel, series)]
    else:
        spatial = [_validate_axis("axes", a, ndim) for a in (axes if np.iterable(axes) else [axes])]
    if len(set(spatial)) < len(spatial) or channel in spatial:
        raise ArgumentError(
            Argument("axes"), " must differ from each other and from ", Argument("channel_axis"), f", not {axes!r}"
        )
    if series is not None and series in (channel, *spatial):
        raise ArgumentError(
            *(Argument("series_axis", series), " must differ from ", Argument("channel_axis")),
            *(" and from each of ", Argument("axes")),
        )
    if not 1 <= len(spatial) <= MAX_SPATIAL_AXES:
        raise ArgumentError(
            *(DATA, f" of shape {tuple(shape)} would have {len(spatial)} spatial axes: name 1 to {MAX_SPATIAL_AXES}"),
            *(" with ", Argument("axes"), ", and any colour axis with ", Argument("channel_axis")),
        )
    if not np.iterable(spacing):
        spacing = [1 if spacing is None else spacing] * len(spatial)
    spacing = list(spacing)
    if len(spacing) != len(spatial):
        raise ArgumentError(
            Argument("spacing"), f" needs one entry for each of the {len(spatial)} spatial axes, not {spacing!r}"
        )
    sizes = [validate_float("spacing", size, above=0) for size in spacing]
    ordered = sorted(zip(spatial, sizes, strict=True))
    # Rounded, so that the same ratios in other units give a bitwise identical result.
    ratios = tuple(round(size / min(sizes), 9) for _, size in ordered)
    return Axes(
        ndim,
        tuple(a for a, _ in ordered),
        channel,
        ratios,
        series if series is not None and shape[series] > 1 else None,
    )
