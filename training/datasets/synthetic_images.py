"""Generated RGB scenes for each built-in prior, and repeating patterns. Each has shape (size, size, 3)."""

import functools
import importlib.resources
import string
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage import data

from hsa import scenes
from hsa._base.checks import Array
from training.datasets.source import ImageSource, convert_channels, crop_randomly, crop_with_zoom, resize_image
from training.sampling import Rng, sample_gaussian_field, sample_item, sample_log_uniform, to_float32

FONT_NAMES = ("DejaVuSans.ttf", "DejaVuSerif.ttf", "DejaVuSansMono.ttf", "DejaVuSans-Bold.ttf")


@functools.cache
def load_font(name: str, height: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(str(importlib.resources.files("matplotlib") / "mpl-data/fonts/ttf" / name), height)


def _sample_field(side: int, width: float, rng: Rng) -> Array:
    return sample_gaussian_field((side, side), width, rng)


def crop_photograph(size: int, source: ImageSource, rng: Rng) -> Array:
    return convert_channels(crop_with_zoom(source.sample_image("photo", rng, is_colour=True), size, 1, rng), True)


def generate_hard_edges(size: int, source: ImageSource, rng: Rng) -> Array:
    side = max(size, sample_item([192, 256, 256, 384], rng))
    image = scenes.regions((side, side), rng, count=int(rng.integers(8, 30)), slope=rng.uniform(0.05, 0.5), channels=3)
    return crop_randomly(image, size, rng)


def generate_soft_edges(size: int, source: ImageSource, rng: Rng) -> Array:
    return ndimage.gaussian_filter(generate_hard_edges(size, source, rng), rng.uniform(0.55, 0.95), axes=(0, 1))


@functools.cache
def _load_disparity() -> Array:
    disparity = data.stereo_motorcycle()[2]
    nearest = ndimage.distance_transform_edt(~np.isfinite(disparity), return_distances=False, return_indices=True)
    return disparity[tuple(nearest)]


def _generate_convex_regions(side: int, rng: Rng) -> Array:
    """Return tilted regions, about half of which are convex."""
    seed, count = int(rng.integers(1 << 30)), int(rng.integers(6, 26))
    labels = scenes.regions((side, side), seed, count=count, slope=0)
    image = scenes.regions((side, side), seed, count=count, slope=rng.uniform(0.2, 0.8)) * rng.uniform(0.2, 0.7)
    for label in np.unique(labels):
        if rng.random() < 0.5:
            image += np.sqrt(ndimage.distance_transform_edt(labels == label)) * rng.uniform(0, 2.5)
    return image + _sample_field(side, rng.uniform(8, 25), rng) * rng.uniform(0, 2.5)


def _render_depth_buffer(side: int, rng: Rng) -> Array:
    """Return the disparity of a wall, a floor, and some ellipsoids, cylinders and boxes."""
    y, x = np.indices((side, side), np.float32, sparse=True)
    wall = 40 + rng.normal() * 0.04 * x + rng.normal() * 0.04 * y
    wall += _sample_field(side, rng.uniform(6, 30), rng) * sample_item([0, 0.2, 1], rng)
    image = np.maximum(wall, 40 + (y - rng.uniform(0.5, 1.3) * side) * rng.uniform(0.2, 0.6))
    for _ in range(rng.integers(2, 14)):
        angle = rng.uniform(0, np.pi) if rng.random() < 0.6 else rng.normal() * 0.03 + rng.integers(2) * np.pi / 2
        position = (x - rng.uniform(0, side) + 1j * (y - rng.uniform(0, side))) * complex(np.exp(1j * angle))
        width, elongation = sample_log_uniform(rng, 3, 120), sample_log_uniform(rng, 1, 8)
        across, along = np.abs(position.real) / width, np.abs(position.imag) / (width * elongation)
        across_power, along_power = sample_item([(2, 2), (2, 20), (20, 20)], rng)
        height = 1 - across.clip(0.02, 2) ** across_power - along.clip(0.02, 2) ** along_power
        surface = np.sqrt(np.maximum(height, 0)) * (width * rng.uniform(0.1, 0.5) * (across_power == 2))
        surface += rng.uniform(40, 170) + rng.normal() * 0.12 * position.real + rng.normal() * 0.12 * position.imag
        if rng.random() < 0.25:
            surface += np.abs(_sample_field(side, rng.uniform(7, 20), rng)) * rng.uniform(0.5, 3)
        image = np.where(height > 0, np.maximum(image, surface), image)
    return image


def generate_depth(size: int, source: ImageSource, rng: Rng) -> Array:
    """Return a measured disparity map, or curved surfaces with irregular outlines, quantised to integers."""
    case, side = rng.random(), max(size, 320)
    if case < 0.2:
        image = _load_disparity() * rng.uniform(2, 4)
    else:
        image = (_generate_convex_regions if case < 0.4 else _render_depth_buffer)(side, rng)
        coarse, fine = 4 if case < 0.4 else sample_item([0, 1, 3], rng), rng.uniform(0.05, 0.5)
        warp = [coarse * _sample_field(side, 16, rng) + fine * _sample_field(side, 1.2, rng) for _ in range(2)]
        image = ndimage.map_coordinates(image, np.indices(image.shape) + warp, order=0, mode="nearest")
    return np.round(crop_randomly(image, size, rng))[..., None] * to_float32(rng.uniform(-1.2, 1.2, 3))


def _sample_colour(rng: Rng, low: int = 0, high: int = 256) -> tuple[int, ...]:
    colour = rng.integers(low, high) + rng.normal(size=3) * sample_item([0, 15, 40, 80], rng)
    return tuple(np.clip(colour, 0, 255).astype(int).tolist())


def _render_cartoon(side: int, rng: Rng) -> Image.Image:
    """Return outlined shapes and strokes, antialiased by supersampling."""
    supersampled_side = 4 * side
    canvas = Image.new("RGB", (supersampled_side,) * 2, _sample_colour(rng, 150))
    draw = ImageDraw.Draw(canvas)
    for _ in range(rng.integers(4, 14)):
        centre, radii = rng.uniform(0, supersampled_side, 2), rng.uniform(0.03, 0.35, 2) * supersampled_side
        box = [*(centre - radii), *(centre + radii)]
        stroke, width = _sample_colour(rng, 0, 90), int(rng.integers(3, 12))
        draw.ellipse(box, fill=_sample_colour(rng, 40), outline=stroke if rng.random() < 0.6 else None, width=width)
        start = rng.uniform(0, 360)
        for index in range(rng.integers(4)):
            draw.arc([v + 40 * index for v in box], start, start + rng.uniform(20, 120), fill=stroke, width=width)
    return canvas.resize((side, side), sample_item([Image.Resampling.BOX, Image.Resampling.BICUBIC], rng))


def _render_screenshot(side: int, rng: Rng) -> Image.Image:
    """Return panels, a plotted curve and text."""
    background, foreground = ((0, 70), (150, 256)) if rng.random() < 0.3 else ((200, 256), (0, 110))
    canvas = Image.new("RGB", (side, side), _sample_colour(rng, *background))
    draw = ImageDraw.Draw(canvas)
    for _ in range(rng.integers(2, 9)):
        corner = rng.integers(-side // 2, side, 2)
        outline = _sample_colour(rng, 80, 220) if rng.random() < 0.7 else None
        draw.rectangle([*corner, *(corner + rng.integers(14, side, 2))], _sample_colour(rng, *background), outline)
    if rng.random() < 0.4:
        heights = side / 2 + np.cumsum(rng.normal(size=12)) * 15
        draw.line(list(zip(np.linspace(0, side, 12), heights, strict=True)), _sample_colour(rng, *foreground), 2)
    font = load_font(sample_item(FONT_NAMES, rng), int(rng.integers(11, 26)))
    for y in range(0, side, 2 * int(font.size)):
        if rng.random() < 0.55:
            text = "".join(rng.choice(list(string.ascii_lowercase + "ETA012     "), rng.integers(4, 24)))
            draw.text((int(rng.integers(-20, side // 2)), y), text, _sample_colour(rng, *foreground), font)
    return canvas


def generate_graphics(size: int, source: ImageSource, rng: Rng) -> Array:
    canvas = (_render_cartoon if rng.random() < 0.55 else _render_screenshot)(max(size, 256), rng)
    return crop_randomly(np.asarray(canvas), size, rng)


def _generate_stripes(size: int, rng: Rng) -> Array:
    """Return one or two sets of slightly curved stripes, as of a fence or a fabric."""
    y, x = np.indices((size, size), sparse=True)
    period, threshold = sample_log_uniform(rng, 4, 20), rng.uniform(-0.2, 0.8)
    stripes = [
        np.cos(2 * np.pi * (x * np.cos(a) + y * np.sin(a)) / period + rng.random() * _sample_field(size, 25, rng))
        for a in rng.uniform(0, np.pi) + np.arange(rng.integers(1, 3)) * rng.uniform(1, 2)
    ]
    pattern = np.tanh(rng.uniform(1, 4) * (np.max(stripes, axis=0) - threshold))
    return (pattern * rng.uniform(8, 70) + rng.uniform(70, 180))[..., None]


def _generate_lattice(size: int, source: ImageSource, rng: Rng) -> Array:
    """Return a patch of a photograph, tiled like a facade and projected in perspective."""
    height, width = (int(sample_log_uniform(rng, 12, 90)) for _ in range(2))
    tile = crop_photograph(90, source, rng)[:height, :width].copy()
    for lines in (tile, tile.swapaxes(0, 1)):
        for _ in range(rng.integers(3)):
            start = rng.integers(len(lines))
            lines[start : start + rng.integers(1, 8)] = rng.uniform(0, 255) + rng.normal(size=3) * 12
    rows, columns = np.indices((2 * size, 2 * size), np.float32) - size
    depth = 1 + (rng.uniform(-1, 1) * rows + rng.uniform(-1, 1) * columns) / size * rng.uniform(0, 0.3)
    angle = rng.uniform(0, np.pi) if rng.random() < 0.5 else rng.normal() * 0.04
    cosine, sine = float(np.cos(angle)), float(np.sin(angle))
    u = (cosine * rows + sine * columns) / depth
    v = (cosine * columns - sine * rows) / depth + rng.normal() * 0.3 * u
    v += sample_item([0, 0, rng.normal() * 0.002], rng) * u * u
    tile_gains = to_float32(1 + rng.normal(size=(64, 64)) * sample_item([0, 0.04, 0.2], rng))
    tile_rows, tile_columns = np.floor(u / height), np.floor(v / width)
    gain = tile_gains[tile_rows.astype(int) % 64, tile_columns.astype(int) % 64]
    coordinates = np.stack([u - tile_rows * height, v - tile_columns * width], dtype=np.float64)
    padded = np.pad(tile, [(0, 1), (0, 1), (0, 0)], "wrap")
    planes = [gain * ndimage.map_coordinates(padded[..., c], coordinates, order=1, mode="nearest") for c in range(3)]
    return resize_image(np.stack(planes, -1), size)


def generate_patterns(size: int, source: ImageSource, rng: Rng) -> Array:
    """Return a photograph that a lattice or stripes cover in part."""
    image = crop_photograph(size, source, rng)
    if rng.random() < 0.75:
        pattern, opacity = _generate_lattice(size, source, rng), rng.uniform(0.6, 0.95)
        mask = np.tensordot(rng.normal(size=2), np.indices((size, size)) - size / 2, 1) < rng.uniform(0, 150)
    else:
        pattern, opacity = _generate_stripes(size, rng), 0.85
        mask = _sample_field(size, 30, rng) > rng.uniform(-1, 0.3)
    return to_float32(np.where(mask[..., None], opacity * pattern + (1 - opacity) * image, image))


def _generate_specimen(side: int, rng: Rng) -> Array:
    """Return textured regions, fibres and spots on a dark background."""
    regions = scenes.regions((side, side), rng, count=int(rng.integers(4, 20))) * rng.uniform(0, 0.8)
    regions *= np.exp(rng.uniform(0, 0.5) * _sample_field(side, rng.uniform(1, 5), rng))
    fibres = sum(np.abs(_sample_field(side, rng.uniform(5, 14), rng)) < 0.05 for _ in range(rng.integers(4)))
    spots = (rng.random((side, side)) < rng.uniform(0, 0.008)) * rng.exponential(600, (side, side))
    support = ndimage.gaussian_filter(to_float32(_sample_field(side, 18, rng) > -0.6), 3)
    return 10 + support * (regions + fibres * rng.uniform(40, 200) + spots)


def generate_smooth(size: int, source: ImageSource, rng: Rng) -> Array:
    """Return two stains of a specimen, band-limited as by a microscope's optics."""
    image = np.stack([_generate_specimen(max(size, 192), rng) for _ in range(2)], -1) @ rng.uniform(0, 0.8, (2, 3))
    return ndimage.gaussian_filter(crop_randomly(image, size, rng), rng.uniform(1, 2.2), axes=(0, 1))


SCENE_GENERATORS: dict[str, Callable[[int, ImageSource, Rng], Array]] = {
    "hard_edges": generate_hard_edges,
    "soft_edges": generate_soft_edges,
    "depth": generate_depth,
    "graphics": generate_graphics,
    "patterns": generate_patterns,
    "smooth": generate_smooth,
    "photo": crop_photograph,
}


def generate_scene(kind: str, size: int, source: ImageSource, rng: Rng) -> Array:
    """Return a new RGB image of one of `SCENE_GENERATORS` that is not nearly constant."""
    while (image := SCENE_GENERATORS[kind](size, source, rng))[::2, ::2].std((0, 1)).max() <= 3:
        pass
    return image
