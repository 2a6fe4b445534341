"""A bounded, repeatable sample of small patches from the user's array."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hsa._base.checks import Array
from hsa._data.axes import Axes
from hsa._data.crops import CropGrid

PATCH_SIDE = 16  # resolves the spectrum down to 1/32 cycle per pixel
MIN_AXIS_LENGTH = 4  # pixels along the longest spatial axis
MIN_IMAGE_HEIGHT = 8  # an image that is thinner is read as signals
SIGNAL_PATCH_LENGTH = 64  # samples
MIN_STEP_SIDES = 0.66  # in patch sides; a larger overlap adds little information
DEFAULT_PATCH_COUNT = 625
MAX_PATCH_COUNT = 1700  # of one channel of one frame
PIXELS_PER_PATCH = 1000  # between the default and the maximum count
MAX_SLICE_COUNT = 12
MIN_PATCH_COUNT = 64  # of each of many frames
BATCH_PATCH_COUNT = 4000  # patches of all channels and frames that are in memory together
MAX_POOLED_FRAME_SIZE = 500  # pixels; the sigma of such a frame alone has a standard error of over 3%


@dataclass(frozen=True)
class Layout:
    """The patch positions, which all frames share. A frame is viewed as (slices, rows, columns)."""

    order: tuple[int | None, ...]  # the user's axis behind each of those three
    lengths: tuple[int, ...]
    patch: tuple[int, ...]
    starts: tuple[range, ...]
    pooled_frame_count: int = 1  # small frames whose patches are read as those of one frame

    @functools.cached_property
    def grid(self) -> tuple[int, ...]:
        return self.pooled_frame_count * len(self.starts[0]), *map(len, self.starts[1:])

    @functools.cached_property
    def overlap(self) -> float:
        """The number of overlapping patches that are equivalent to one independent patch."""
        return max(1.0, 0.75 * math.prod(map(len, self.starts)) * math.prod(self.patch) / math.prod(self.lengths))


def is_readable(g: Array, axes: Axes) -> bool:
    return g.size > 0 and max(g.shape[a] for a in axes.spatial) >= MIN_AXIS_LENGTH


def _compute_starts(length: int, side: int, step: float) -> range:
    """Return centred start indices. The step is odd, so it aligns with no mosaic, 2x upsampling or JPEG block."""
    slack = length - side
    step = max(int(slack / max(round(slack / step), 1)) - 1 | 1, 1) if side > 1 else max(round(step), 1)
    return range(slack % step // 2, slack + 1, step if 4 * step > side else slack + 1)


@functools.lru_cache(maxsize=16)
def plan_layout(
    shape: tuple[int, ...], axes: Axes, max_patch_count: float = MAX_PATCH_COUNT, across: bool = False
) -> Layout:
    """Return the layout. A volume is sliced along its two finest axes or, with `across`, through its third."""
    spacing = dict(zip(axes.spatial, axes.spacing, strict=True))
    ranked = sorted(axes.spatial, key=lambda a: (min(shape[a], PATCH_SIDE), -spacing[a], a))
    if across:
        ranked[:2] = ranked[1::-1]
    order = (*[None] * (3 - len(ranked)), *ranked)
    depth, height, width = lengths = tuple(1 if a is None else shape[a] for a in order)
    patch = (
        (1, min(height, PATCH_SIDE), min(width, PATCH_SIDE))
        if height >= MIN_IMAGE_HEIGHT
        else (1, 1, min(width, SIGNAL_PATCH_LENGTH))
    )
    patch_count = min(max(math.prod(lengths) / PIXELS_PER_PATCH, DEFAULT_PATCH_COUNT), max_patch_count)
    slices = min(depth, patch_count, max(MAX_SLICE_COUNT, patch_count * math.prod(patch) / (height * width)))
    slack = height * width / math.prod(patch) * slices / patch_count  # in patches, for each one taken
    row_step = (
        min(max(math.sqrt(slack), slack * patch[2] / width, MIN_STEP_SIDES), height / patch[1]) if patch[1] > 1 else 1
    )
    steps = (depth / slices, row_step * patch[1], max(slack / row_step, MIN_STEP_SIDES) * patch[2])
    return Layout(order, lengths, patch, tuple(map(_compute_starts, lengths, patch, steps, strict=True)))


def view_frames(array: Array, axes: Axes, layout: Layout) -> Array:
    """View `array` as (channels, *independent, slices, rows, columns), with at least one independent axis."""
    order = [axes.channel, *(axes.batch or [None]), *layout.order]
    view = array.transpose([a for a in order if a is not None])
    return view[tuple(None if a is None else slice(None) for a in order)]


@dataclass(frozen=True)
class PatchReader:
    """Reads the same patches of every frame, in batches of frames. Each batch is a representative sample."""

    g: Array
    mask: Array | None
    axes: Axes
    sentinel_values: tuple[float, ...] = ()  # values that count as missing
    across: bool = False

    @property
    def channels(self) -> int:
        return 1 if self.axes.channel is None else self.g.shape[self.axes.channel]

    @functools.cached_property
    def stored_frame_count(self) -> int:
        return math.prod(self.g.shape[a] for a in self.axes.batch)

    @functools.cached_property
    def frames(self) -> int:
        """The number of frames that get a noise level of their own. Small frames are pooled into one."""
        is_pooled = math.prod(self.g.shape[a] for a in self.axes.spatial) <= MAX_POOLED_FRAME_SIZE
        return 1 if is_pooled else self.stored_frame_count

    @functools.cached_property
    def layout(self) -> Layout:
        max_patch_count = min(max(BATCH_PATCH_COUNT / (self.channels * self.frames), MIN_PATCH_COUNT), MAX_PATCH_COUNT)
        layout = plan_layout(self.g.shape, self.axes, max_patch_count, self.across)
        max_frame_count = math.ceil(max_patch_count / math.prod(layout.grid))
        pooled_frame_count = min(self.stored_frame_count // self.frames, max_frame_count)
        return layout if pooled_frame_count == 1 else replace(layout, pooled_frame_count=pooled_frame_count)

    @property
    def batches(self) -> int:
        return min(
            math.ceil(self.channels * self.frames * math.prod(self.layout.grid) / (1.5 * BATCH_PATCH_COUNT)),
            self.frames,
        )

    @property
    def precision(self) -> float:
        """The relative rounding of the data."""
        return max(float(np.finfo(self.g.dtype).eps) / 2 if self.g.dtype.kind == "f" else 0, 1e-15)

    def mask_sentinels(self, values: Array) -> Array:
        for value in self.sentinel_values:
            values[values == value] = np.nan
        return values

    def read(self, batch: int) -> Array:
        """Return float64 of shape (rows, columns, channels, frames, patches), with NaN where a pixel is missing."""
        layout = self.layout
        pooled = np.arange(layout.pooled_frame_count) * self.stored_frame_count // layout.pooled_frame_count
        frames = np.arange(batch, self.frames, self.batches)[:, None] + pooled
        crop_grid = CropGrid(layout.patch, layout.starts)

        def extract_patches(array: Array) -> Array:
            view = view_frames(array, self.axes, layout)
            index: Any = (slice(None), *np.unravel_index(frames, view.shape[1:-3]))
            chosen = crop_grid.view_crops(view)[index]
            return chosen.reshape(*chosen.shape[:2], -1, *layout.patch[1:]).transpose(3, 4, 0, 1, 2)

        values = np.array(extract_patches(self.g), np.float64, order="C")
        if self.mask is not None:
            values[extract_patches(self.mask)] = np.nan
        return self.mask_sentinels(values)

    def get_first_image(self, array: Array) -> Array:
        """Return (channels, rows, columns) of the first frame of `array`, or of its first slice."""
        index: Any = (slice(None), *[0] * (max(len(self.axes.batch), 1) + 1))
        return view_frames(array, self.axes, self.layout)[index]

    def to_model_parameter(self, values: Array) -> Any:
        """Convert (channels, frames) to a scalar if all entries are equal, else to an array that broadcasts to `g`."""
        if values.size == 1 or not np.ptp(values):
            return values.item(0)
        values = values[tuple(slice(None) if np.ptp(values, axis).any() else slice(1) for axis in (0, 1))]
        shape = [n if a in self.axes.batch and values.shape[1] > 1 else 1 for a, n in enumerate(self.g.shape)]
        if self.axes.channel is not None:
            shape[self.axes.channel] = len(values)
        return self.axes.from_canonical_layout(values, shape)

    def to_user_axes(self, control_points: Array) -> Array:
        """Transpose (channels, slices, rows, columns) to the axis order of `g`."""
        roles = [self.axes.channel, *self.layout.order]
        present = sorted((axis, k) for k, axis in enumerate(roles) if axis is not None)
        control_points = control_points.transpose(
            [k for _, k in present] + [k for k, axis in enumerate(roles) if axis is None]
        )
        lengths = iter(control_points.shape)
        return control_points.reshape([next(lengths) if axis in roles else 1 for axis in range(self.g.ndim)])
