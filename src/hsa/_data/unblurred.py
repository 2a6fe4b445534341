"""Find the pixels that cannot have passed through the psf: hot and dead pixels, and padding with zeros.

The inverse of a blur amplifies whatever is sharper than the psf, so the likelihood must ignore these pixels.
"""

import functools
import itertools
from collections.abc import Callable

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._data.inpainting import Inpainter
from hsa._data.psf import compute_window_distances

DEFECT_SIGMAS = 6.0  # the excess that a defect has beyond the one that the psf allows
SHARPNESS_MARGIN = 2.0  # times the psf's own sharpness, which covers a true psf that is 15% narrower
MIN_SHARPNESS = 1.0  # no quadratic surface exceeds it
MIN_PEAK_FRACTION, RANGE_FLOOR = 0.2, 1e-3  # of the psf's peak: the entries that are tested, and their minimum range
MIN_STEP_SIGMAS = 3.0  # of the pixels beside padding
# Those pixels over the ones two further in. A blurred edge rises from zero, and gives 1/3 at most.
MIN_STEP_RATIO = 0.65


@functools.cache
def _list_offsets(ndim: int) -> Array:
    """Return the offset of one pixel of each pair of opposite neighbours, within 2 pixels (4 in a signal)."""
    steps = range(-4, 5) if ndim == 1 else range(-2, 3)
    return np.array([offset for offset in itertools.product(steps, repeat=ndim) if offset > (0,) * ndim])


def _measure_peaks(values: Array, indices: tuple[Array, ...]) -> tuple[Array, Array]:
    """Return how far the pixels at `indices` lie outside the range of their neighbours, and that range.

    Both have two rows. The first uses single neighbours, and the second the means of opposite ones, in which a slope
    cancels. The highest and the lowest are ignored, as they may hold another defect.
    """
    offsets = _list_offsets(values.ndim - 2)[..., None]
    radius = int(offsets.max())
    padded = np.pad(values, [(0, 0)] * 2 + [(radius, radius)] * (values.ndim - 2), "reflect")
    centres = np.array(indices[2:]) + radius
    ahead, behind = (np.array([padded[*indices[:2], *(centres + o)] for o in sign * offsets]) for sign in (1, -1))
    groups = np.concatenate([ahead, behind]), ahead / 2 + behind / 2
    low, high = np.stack([np.sort(neighbours, 0)[[1, -2]] for neighbours in groups], 1)
    return np.maximum(values[indices] - high, low - values[indices]), high - low


def _compute_sharpness(psf: Array) -> Array:
    """Return the highest ratio of the two results of `_measure_peaks` in each psf, as (channels, frames, 2)."""
    padded = np.pad(psf, [(0, 0)] * 2 + [(4, 4)] * (psf.ndim - 2))
    padded /= padded.max(tuple(filters.get_spatial_axes(psf)), keepdims=True)
    indices, sharpness = np.nonzero(padded > MIN_PEAK_FRACTION), np.zeros((*psf.shape[:2], 2))
    excess, local_range = _measure_peaks(padded, indices)
    np.maximum.at(sharpness, indices[:2], (excess / (local_range + RANGE_FLOOR)).T)
    return sharpness


def _find_defects(values: Array, median: Array, sigma: Array, psf: Array) -> Array:
    threshold = np.broadcast_to(DEFECT_SIGMAS * sigma, values.shape)
    is_defect = np.abs(values - median) > threshold
    indices = np.nonzero(is_defect)
    if len(indices[0]):
        excess, local_range = _measure_peaks(values, indices)
        sharpness = np.broadcast_to(_compute_sharpness(psf), (*values.shape[:2], 2))[indices[:2]].T
        allowed = threshold[indices] + np.maximum(SHARPNESS_MARGIN * sharpness, MIN_SHARPNESS) * local_range
        is_defect[indices] = (excess > allowed).any(0)
    return is_defect


def _open_mask(mask: Array, distances: tuple[int, ...]) -> Array:
    return filters.dilate_box(~filters.dilate_box(~mask, *distances), *distances)


def _find_padding(values: Array, sigma: Array, psf: Array) -> Array:
    """Return the areas of exact zeros, in the frames where the data steps up from them with no blur."""
    is_zero = _open_mask(values == 0, (1,))
    if not is_zero.any():
        return is_zero
    # The image of a single point may have a sharp rim, as under a disc, so only wider objects count.
    is_extended = _open_mask(~is_zero, compute_window_distances(psf, 1))
    within = [filters.dilate_box(is_zero, *[1] * distance) for distance in (1, 2, 3)]
    axes, height = tuple(filters.get_spatial_axes(values)), np.abs(values) / np.where(sigma > 0, sigma, np.inf)
    first, third = (
        np.sum(height, axes, keepdims=True, where=layer) / np.maximum(layer.sum(axes, keepdims=True), 1)
        for layer in (within[0] & is_extended, within[2] & ~within[1] & is_extended)
    )
    is_zero = (values == 0) & filters.dilate_box(is_zero, 1, 3)  # with the tips of its wedges
    return is_zero & (first > np.maximum(MIN_STEP_SIGMAS, MIN_STEP_RATIO * third))


def find_unblurred_pixels(
    g: Array, missing: Array | None, psf: Array, compute_noise_std: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """Return the masks of the defects and of the padding, outside `missing`. Arrays are in the canonical layout."""
    values = np.array(g, np.float64, order="C")
    if missing is not None:
        values = Inpainter(missing).fill_nearest(values)
    median = filters.filter_median(values, 1, 2)
    sigma, is_measured = compute_noise_std(median), missing is None or ~missing
    with np.errstate(over="ignore", invalid="ignore"):
        is_padding = _find_padding(values, sigma, psf)
        return _find_defects(values, median, sigma, psf) & ~is_padding & is_measured, is_padding & is_measured
