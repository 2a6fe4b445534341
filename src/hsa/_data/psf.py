"""Normalisation of a point spread function: odd size, centred, unit sum, and no noisy background."""

import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array, validate_real_array
from hsa._base.errors import DATA, Argument, ArgumentError

RIM_DIVISOR, MIN_RIM_SAMPLES = 6, 4  # a block of the rim takes a sixth of each axis, and has at least so many entries
MIN_DOUBLE_RIM_LENGTH = 9  # from this length on, a block takes at least two entries of an axis
MIN_FAINT_RIM_SAMPLES = 64  # in all corners together; fewer cannot tell a faint tail from a faint background
# A rim that is flat is background at any level. These are its variation over its level, from flat to part of the psf.
RIM_VARIATION_RANGE = (0.25, 0.5)
FAINT_RIM_RANGE = (0.02, 0.05)  # of the peak: a fainter rim is background even if it varies, as its tail is negligible
BACKGROUND_QUANTILE = 0.25
MIN_WRAPPED_LENGTH = 7  # on a shorter axis, a gap may be chance
# A slice is part of the psf if its energy exceeds this multiple of a middle slice's, and this fraction of the highest.
GAP_CONTRAST, MIN_RUN_FRACTION = 4.0, 1e-3
TAIL_Z_RANGE = (5.0, 7.0)  # z-scores between which the weight of a local mean rises from 0 to 1
TAIL_DISTANCES = (1, 3)  # tails are sought in means of 3 and of 9 entries along each axis
NEGLIGIBLE_FRACTION = 1e-4  # of the total intensity, which may be trimmed from the ends of an axis
SUPPORT_ENERGY_FRACTION = 0.99  # of the squared psf, which lies within the support radius


def _list_rim_blocks(psf: Array, centred_axes: Collection[int] = ()) -> list[Array]:
    """Return the darker half of the blocks at the ends of all axes but `centred_axes`: a streak may cross the rest."""
    sides = [max(1 + (n >= MIN_DOUBLE_RIM_LENGTH), n // RIM_DIVISOR) for n in psf.shape]
    positions = (
        [slice((n - side) // 2, (n + side) // 2)] if axis in centred_axes else [slice(side), slice(-side, None)]
        for axis, (n, side) in enumerate(zip(psf.shape, sides, strict=True))
    )
    blocks = sorted((psf[index] for index in itertools.product(*positions)), key=lambda block: np.mean(block**2))
    return blocks[: -(-len(blocks) // 2)]


def _estimate_background(psf: Array) -> tuple[float, float]:
    """Return the level and the standard deviation of the background, or zeros if the rim is part of the psf."""
    corners = _list_rim_blocks(psf)
    if corners[0].size < MIN_RIM_SAMPLES:
        return 0.0, 0.0
    level, std = float(np.mean(corners)), float(np.std(corners))
    # A tail rises from a corner towards the middle of every edge. A wide-field haze falls towards the focal plane.
    long_axes = [axis for axis, n in enumerate(psf.shape) if n > 1]
    if len(long_axes) > 1:
        inner_level = min(float(np.mean(_list_rim_blocks(psf, [axis]))) for axis in long_axes)
    else:
        inner_level = float(np.mean(_list_rim_blocks(psf.ravel()[corners[0].size : -corners[0].size])))
    variation = (inner_level - level) / (abs(level) + std + np.finfo(float).tiny)
    weight = float(np.interp(variation, RIM_VARIATION_RANGE, (1, 0)))
    if corners[0].size * 2**psf.ndim >= MIN_FAINT_RIM_SAMPLES:
        weight = max(weight, float(np.interp(math.hypot(level, std) / psf.max(), FAINT_RIM_RANGE, (1, 0))))
    return weight * level, weight * std


def _is_wrapped(psf: Array) -> bool:
    """Return whether, along some axis, `psf` is one run that joins its two ends and leaves a gap in the middle."""
    # Squares suppress the noise of a measured background.
    energy = (psf - np.quantile(psf, BACKGROUND_QUANTILE)).clip(0) ** 2
    if np.count_nonzero(energy) <= 2:  # a double image
        return False
    for axis, n in enumerate(psf.shape):
        if n >= MIN_WRAPPED_LENGTH:
            profile = np.moveaxis(energy, axis, 0).reshape(n, -1).sum(1)
            floor = max(GAP_CONTRAST * profile[(n - 1) // 2 :][:2].min(), MIN_RUN_FRACTION * profile.max())
            gap = np.flatnonzero(profile <= floor)
            if len(gap) > 1 and gap[0] > 0 and gap[-1] < n - 1 and gap[-1] - gap[0] < len(gap):
                return True
    return False


def _subtract_background(psf: Array) -> Array:
    """Subtract the background, keep the entries whose local mean is significant, and repeat on the smoothed rest."""
    background, noise = _estimate_background(psf)
    if noise == 0:
        return psf - background
    margin = sum(TAIL_DISTANCES)
    remainder = np.pad(psf - background, margin)[None, None]
    result = np.zeros_like(remainder)
    for distance in TAIL_DISTANCES:
        mean, noise = filters.smooth_box(remainder, distance), noise / 3 ** (sum(n > distance for n in psf.shape) / 2)
        weight = filters.dilate_box(np.interp(np.abs(mean), np.multiply(TAIL_Z_RANGE, noise), (0, 1)))
        result += weight * remainder
        remainder = filters.smooth_box((1 - weight) * remainder, distance)
    return result[0, 0][(slice(margin, -margin),) * psf.ndim]


def _find_radius(intensity: Array, axis: int, excluded_fraction: float) -> int:
    """Return the distance from the centre along `axis` beyond which at most `excluded_fraction` of `intensity` lies."""
    profile = intensity.sum(tuple(a for a in range(intensity.ndim) if a != axis))
    outside = np.cumsum((profile + profile[::-1])[: len(profile) // 2])
    return int(np.count_nonzero(outside > excluded_fraction * profile.sum()))


def _clean_psf(psf: Array, name: tuple[str | Argument, ...]) -> Array:
    """Return one psf without its background, with odd sides and unit sum. Errors call it `name`."""
    psf = psf / (np.abs(psf).max(initial=0) or 1)
    if not psf.sum() > NEGLIGIBLE_FRACTION * np.abs(psf).sum():
        raise ArgumentError(
            "the sum of ", *name, " is not positive; pass the image of a point of light, on a background of 0"
        )
    if _is_wrapped(psf):
        raise ArgumentError(
            *name,
            " has its origin at index 0 and wraps around the corners, as after numpy.fft.ifftshift; its centre must be "
            "at shape // 2, so apply numpy.fft.fftshift to it. If it is meant as it is, pad it with zeros",
        )
    clean = _subtract_background(psf)
    psf = clean if clean.sum() > NEGLIGIBLE_FRACTION * np.abs(clean).sum() else psf
    return np.pad(psf / psf.sum(), [(0, 1 - n % 2) for n in psf.shape])


def _find_largest_radii(intensities: Array, excluded_fraction: float) -> list[int]:
    axes = range(intensities.ndim - 1)
    return [max(_find_radius(intensity, axis, excluded_fraction) for intensity in intensities) for axis in axes]


def _stack_psfs(psf: Array, shape: Sequence[int], spatial_axes: Sequence[int]) -> tuple[Array, Array | None]:
    """Return the psfs along a first axis and, if there are several, their indices as an array that broadcasts."""
    if psf.ndim == len(spatial_axes):
        return psf[None], None
    index_shape = [1 if axis in spatial_axes else n for axis, n in enumerate(psf.shape)]
    if psf.ndim != len(shape) or any(n not in (1, m) for n, m in zip(index_shape, shape, strict=True)):
        expected = ", ".join("any" if a in spatial_axes else f"1 or {n}" for a, n in enumerate(shape))
        raise ArgumentError(
            *(Argument("psf"), f" has shape {psf.shape}; it needs one dimension for each of the {len(spatial_axes)} "),
            *("spatial axes of ", DATA),
            f" or, to differ by channel or frame, the shape ({expected})" * (len(shape) > len(spatial_axes)),
        )
    count, sides = math.prod(index_shape), [psf.shape[axis] for axis in spatial_axes]
    psfs = np.moveaxis(psf, spatial_axes, range(-len(sides), 0)).reshape(count, *sides)
    return psfs, None if count == 1 else np.arange(count).reshape(index_shape)


def normalise_psfs(psf: Any, shape: Sequence[int], spatial_axes: Sequence[int]) -> tuple[Array | None, Array | None]:
    """Validate and normalise the argument `psf` for data of `shape`. Return `Observation.psf` and `.psf_index`."""
    psf = np.array(np.ma.filled(validate_real_array("psf", psf), 0), np.float64)
    psfs, index = _stack_psfs(psf, shape, spatial_axes)
    if not np.isfinite(psfs).all():
        raise ArgumentError(Argument("psf"), " holds NaN or infinity; put 0 where it was not measured")
    if not len(psfs):  # The data has no frames.
        return None, None
    suffixes = [""] if index is None else [f" (number {k} of {len(psfs)}, from 0)" for k in range(len(psfs))]
    psfs = np.stack([_clean_psf(one, (Argument("psf"), suffix)) for one, suffix in zip(psfs, suffixes, strict=True)])
    # Nothing is known of how the image changes along an axis of one pixel.
    psfs = psfs.sum(tuple(1 + k for k, axis in enumerate(spatial_axes) if shape[axis] == 1), keepdims=True)
    radii = _find_largest_radii(np.abs(psfs), NEGLIGIBLE_FRACTION)
    if not any(radii):
        return None, None
    psfs = psfs[:, *(slice(n // 2 - r, n // 2 + r + 1) for n, r in zip(psfs.shape[1:], radii, strict=True))]
    return psfs / psfs.sum(tuple(range(1, psfs.ndim)), keepdims=True), index


def compute_effective_areas(psfs: Array, ndim: int) -> Array:
    """Return the pixel count of a uniform psf with the same sum of squares, for each psf on the last `ndim` axes."""
    return np.maximum(1 / np.sum(psfs**2, tuple(range(-ndim, 0)), keepdims=True), 1)


def compute_effective_area(psfs: Array) -> float:
    """Return the largest effective area in a stack of psfs."""
    return float(compute_effective_areas(psfs, psfs.ndim - 1).max())


def compute_support_radius(psfs: Array) -> tuple[int, ...]:
    """Return the radius along each axis that holds `SUPPORT_ENERGY_FRACTION` of every squared psf in a stack."""
    return tuple(_find_largest_radii(psfs**2, 1 - SUPPORT_ENERGY_FRACTION))


def compute_window_distances(psf: Array, radius_count: float) -> tuple[int, ...]:
    """Return the distances of a box filter whose radius is `radius_count` support radii of a canonical `psf`."""
    remaining = max(1, round(radius_count * max(compute_support_radius(psf.reshape(-1, *psf.shape[2:])))))
    distances: list[int] = []
    while remaining:
        distances.append(min(3 ** len(distances), remaining))
        remaining -= distances[-1]
    return tuple(distances)
