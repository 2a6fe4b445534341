"""`--compare`: a figure of the noisy image, its restoration and the residual."""

from pathlib import Path
from typing import Any

import numpy as np

from hsa._base.checks import Array
from hsa._base.extras import import_optional

from ..files import FileError, Image
from ..files.conversion import apply_orientation
from ..files.streams import create_file
from .image_restoration import Task

_MIN_PANEL_SIDE, _MAX_PANEL_SIDE = 320, 1024
_GAP_PIXELS, _HEADING_HEIGHT = 8, 28
_MISSING_COLOUR = (170, 60, 170)


def check_output(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise FileError(f"cannot draw {path}: the name for --compare must end in .png or .jpg")
    import_optional("PIL.Image", "cli")


def draw_file(path: Path, task: Task, after: Image, orientation: int) -> None:
    """Draw the middle plane of an image's first channel group, before and after restoration."""
    before, group = task.input_image, task.groups[0]
    assert group.axes is not None
    shape, channel, plane = group.data.shape, group.axes.channel, group.axes.spatial[-2:]
    index: list[Any] = [size // 2 for size in shape]
    for axis in plane:  # A crop, as downsampling would hide the noise.
        start = max(shape[axis] - _MAX_PANEL_SIDE, 0) // 2
        index[axis] = slice(start, start + _MAX_PANEL_SIDE)
    order = list(plane)
    if channel is not None and shape[channel] >= 3:
        index[channel] = slice(shape[channel] if before.model == "CMYK" else 3)
        order.append(channel)

    def extract_view(array: Any) -> Array:
        view = np.asarray(array[tuple(index)], float).transpose(np.argsort(np.argsort(order)).tolist())
        return apply_orientation(view if len(plane) == 2 else np.repeat(view[None], 32, axis=0), orientation)

    noisy, restored = extract_view(before.data[group.index]), extract_view(after.data[group.index])
    if (mask := group.geometry["mask"]) is not None:
        missing = extract_view(np.broadcast_to(mask, shape)) > 0
        restored = np.where(missing & (restored == noisy), np.nan, restored)
        noisy = np.where(missing, np.nan, noisy)
    is_photo = before.data.dtype.kind == "u" and before.model != "grey"
    if is_photo and before.model in ("CMYK", "inverted grey"):
        noisy, restored = (_convert_ink_to_intensity(view, before.effective_max_value) for view in (noisy, restored))
    draw_panels(
        path, noisy, restored, (0, before.effective_max_value) if is_photo and before.data.itemsize == 1 else None
    )


def _convert_ink_to_intensity(ink: Array, max_value: int) -> Array:
    intensity = max_value - ink
    return intensity[..., :3] * intensity[..., 3:] / max_value if intensity.shape[2:] == (4,) else intensity


def draw_panels(path: Path, noisy: Array, restored: Array, window: tuple[float, float] | None = None) -> None:
    """Write three panels of grey or RGB. The first two share `window`, by default the result's range."""
    pillow, image_draw, font = (import_optional(f"PIL.{name}", "cli") for name in ("Image", "ImageDraw", "ImageFont"))
    residual = noisy - restored
    low, high = window or _compute_percentiles(restored, 0.1, 99.9)
    residual_limit = _compute_percentiles(np.abs(residual), 0, 99.5)[1]
    panels = {
        "before": _render_rgb(noisy, low, high),
        "after": _render_rgb(restored, low, high),
        f"residual, from {-residual_limit or 0:.3g} to {residual_limit:.3g}": _render_rgb(
            residual, -residual_limit, residual_limit
        ),
    }
    zoom = -(-_MIN_PANEL_SIDE // max(noisy.shape[:2]))
    height, width = noisy.shape[0] * zoom, noisy.shape[1] * zoom
    panel_stride = max(width, 240) + _GAP_PIXELS  # wide enough for the heading
    figure = pillow.new("RGB", (3 * panel_stride + _GAP_PIXELS, height + _HEADING_HEIGHT + _GAP_PIXELS), "white")
    for panel_index, (heading, panel) in enumerate(panels.items()):
        left = _GAP_PIXELS + panel_index * panel_stride
        figure.paste(pillow.fromarray(panel.repeat(zoom, 0).repeat(zoom, 1)), (left, _HEADING_HEIGHT))
        image_draw.Draw(figure).text((left, 5), heading, "black", font.load_default(15))
    with create_file(path) as file:
        figure.save(file, quality=95, compress_level=3)


def _compute_percentiles(values: Array, *percents: float) -> list[float]:
    finite = values[np.isfinite(values)]
    return np.percentile(finite if finite.size else 0, percents).tolist()


def _render_rgb(values: Array, low: float, high: float) -> Array:
    """Map `low` to `high` onto 8-bit RGB, with missing pixels in purple."""
    brightness = (values - low) / (high - low) if high > low else np.sign(values - low) + 0.5
    brightness = np.broadcast_to(np.atleast_3d(brightness), (*values.shape[:2], 3))
    return np.where(
        np.isnan(brightness).any(2, keepdims=True), _MISSING_COLOUR, np.rint(255 * brightness.clip(0, 1))
    ).astype("u1")
