"""Per-patch statistics: the power by frequency, and texture features that tell signal from Gaussian noise.

The DCT coefficients of a patch are pooled into 7 x 7 frequency bins, centred from 0 to 0.5 cycles per pixel, and those
into radial bins. Coefficients that are constant along an axis are excluded: they hold gradients, stripes and
axis-aligned edges.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from hsa._base.checks import Array
from hsa._base.filters import compute_dct_basis
from hsa._base.products import matmul_along_axis
from hsa._base.quantiles import compute_quantiles
from hsa._estimation._patch_moments import (
    TEXTURE_FEATURE_COUNT,
    centre_patches,
    extract_texture_features,
    summarise_patches,
)
from hsa._estimation.arithmetic import TINY
from hsa._estimation.channel_regression import remove_shared_signal
from hsa._platform.matrices import multiply_matrices

BINS_PER_AXIS = 7
RADIAL_BIN = np.digitize(
    np.hypot(*np.indices((BINS_PER_AXIS, BINS_PER_AXIS))), [0.5, 1.5, 2.5, 3.5, 4.5, 6.5]
).ravel()  # of each bin
LOW_HIGH_BANDS = ((1, 2, 3), (4, 5, 6))  # the radial bins of the low and of the high band
RESOLUTION = 1e-6  # of a patch's range; below it lies the rounding of the float32 transform
MAX_RELATIVE_RANGE = 1e14  # of a patch, over the median, so that squares fit float32
MAX_MISSING_FRACTION = 0.96  # of a patch
MISSING_MARGIN = 0.3  # a patch's largest missing fraction, above the lower quartile of its image
DISTANT_PIXEL_WEIGHT = 0.003  # in inpainting, relative to that of adjacent pixels
MIN_BLOCK_POWER_FEATURE = 2  # index of the feature log(lowest block power / patch power)

_UNIT_GAIN = np.ones((BINS_PER_AXIS**2, 1, 1, 1), np.float32)


def _build_detrended_basis(n: int) -> Array:
    """Return the DCT basis, orthogonalised so that a linear trend shows in one coefficient only."""
    basis = compute_dct_basis(n)
    basis[1] = np.arange(n)
    for k in range(1, n):
        basis[k] -= matmul_along_axis(matmul_along_axis(basis[:k], basis[k])[None], basis[:k])[0]
        basis[k] /= np.sqrt((basis[k] ** 2).sum())
    return basis


def _normalise_rows(members: Array) -> Array:
    return (members / members.sum(1, keepdims=True)).astype(np.float32)


def _assign_frequency_bins(n: int, first: int) -> Array:
    """Return which coefficients from `first` on are pooled in each bin. An empty bin takes the nearest."""
    distance = np.abs(np.arange(n) * (BINS_PER_AXIS - 1) / n - 1e-6 - np.arange(BINS_PER_AXIS)[:, None])
    distance[:, :first] = np.inf
    return distance <= np.maximum(distance.min(1, keepdims=True), 0.5)


def _apply_separable(matrices: tuple[Array, Array], x: Array) -> Array:
    """Multiply the first two axes of `x` by `matrices`, in float32."""
    first, second = matrices
    rows = multiply_matrices(first, x.astype(np.float32, copy=False).reshape(len(x), -1))
    out = multiply_matrices(second, rows.reshape(len(first), x.shape[1], -1))
    return out.reshape(*out.shape[:2], *x.shape[2:])


@dataclass(frozen=True, eq=False)
class Basis:
    """Matrices that depend only on the patch shape. A pair holds one for rows and one for columns."""

    transforms: tuple[Array, Array]
    pools: tuple[Array, Array]  # coefficients to frequency bins
    sizes: Array  # coefficient count of each frequency bin
    radial_bins: Array  # frequency bins to radial bins
    low_high_bands: Array  # radial bins to the two bands
    band_sizes: Array

    @functools.cached_property
    def bin_weights(self) -> Array:
        """(1, bins): the fraction of the coefficients in each."""
        return self.sizes[None] / self.sizes.sum()

    @functools.cached_property
    def coefficient_weights(self) -> Array:
        """(1, coefficients): the weight of each in the mean that `bin_weights` takes over the pooled bins."""
        shape = [len(transform) for transform in self.transforms]
        impulses = np.eye(math.prod(shape), dtype=np.float32).reshape(*shape, -1)
        return matmul_along_axis(self.bin_weights, self.pool_bins(impulses))

    def pool_bins(self, power: Array) -> Array:
        """Pool (rows, columns, ...) into (bins, ...). For a signal, the bins of one radial bin hold one frequency."""
        pooled = _apply_separable(self.pools, power)
        return pooled[0, RADIAL_BIN] if len(power) == 1 else pooled.reshape(BINS_PER_AXIS**2, *power.shape[2:])

    def apply_transform(self, values: Array) -> Array:
        return _apply_separable(self.transforms, values)


@functools.cache
def build_basis(rows: int, columns: int) -> Basis:
    if rows == 1:
        row_bins, column_bins = np.ones((1, 1)), _assign_frequency_bins(columns, 2)
        sizes = (column_bins.sum(1) / np.bincount(RADIAL_BIN))[RADIAL_BIN]
        transforms = compute_dct_basis(1), _build_detrended_basis(columns)
    else:
        row_bins, column_bins = _assign_frequency_bins(rows, 1), _assign_frequency_bins(columns, 1)
        sizes = np.outer(row_bins.sum(1), column_bins.sum(1)).ravel()
        transforms = compute_dct_basis(rows), compute_dct_basis(columns)
    low_high_bands = np.bincount(RADIAL_BIN, sizes) * [
        np.isin(np.arange(BINS_PER_AXIS), half) for half in LOW_HIGH_BANDS
    ]
    return Basis(
        (transforms[0].astype(np.float32), transforms[1].astype(np.float32)),
        (_normalise_rows(row_bins), _normalise_rows(column_bins)),
        sizes.astype(np.float32),
        _normalise_rows(sizes * (np.arange(BINS_PER_AXIS)[:, None] == RADIAL_BIN)),
        _normalise_rows(low_high_bands),
        low_high_bands.sum(1),
    )


@dataclass(frozen=True)
class PatchStatistics:
    """The last three axes of each array are (channels, frames, patches). Powers are in `unit` squared."""

    basis: Basis
    unit: float
    intensity: Array  # the mean, in the user's units
    usable: Array  # False where a patch is missing or blank
    blank: Array  # a plane, or otherwise without any power
    coefficients: Array  # (rows, columns, ...)
    gain: Array  # by bin: compensates for the power lost to missing pixels and clipping
    frequency_bins: Array
    radial_bins: Array  # log power; the last entry is that of the gradient
    texture_features: Array  # scale-invariant
    skewness: Array
    clipped: Array  # the fraction of pixels at the minimum or maximum
    retained_variance: Array  # the fraction of the variance that remains after clipping


@functools.cache
def _tabulate_clipped_variance() -> tuple[Array, Array]:
    """Return clipped fractions of a unit Gaussian, and the variance that remains for each."""
    z = np.linspace(-5, 1.5, 66)
    below = np.array([math.erfc(-x / math.sqrt(2)) / 2 for x in z])
    density = np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    return below, z**2 * below + 1 - below + z * density - (z * below + density) ** 2


def _sum_neighbourhood(x: Array) -> Array:
    """Return sums over 3 x 3 pixels of each patch."""
    for axis in (0, 1):
        x, near = x.copy(), x.swapaxes(0, axis)
        x.swapaxes(0, axis)[1:] += near[:-1]
        x.swapaxes(0, axis)[:-1] += near[1:]
    return x


def _inpaint_patches(centred: Array, missing_mask: Array) -> Array:
    """Replace each missing pixel by a mean of its known neighbours, and of more distant pixels if it has none."""
    near = _sum_neighbourhood(np.stack([centred, ~missing_mask], 2))
    sums = near + DISTANT_PIXEL_WEIGHT * _sum_neighbourhood(_sum_neighbourhood(near))
    return np.where(missing_mask, sums[:, :, 0] / np.maximum(sums[:, :, 1], DISTANT_PIXEL_WEIGHT), centred)


def _compute_inpainting_gain(missing_mask: Array, missing: Array, basis: Basis) -> Array:
    """Return the inverse of inpainting's effect on each bin, measured on white noise with the same mask."""
    is_partial = (missing > 0) & (missing < MAX_MISSING_FRACTION)
    if not is_partial.any():
        return _UNIT_GAIN
    missing_mask = np.ascontiguousarray(missing_mask[:, :, is_partial][..., :: 1 + np.count_nonzero(is_partial) // 400])
    probe = np.random.default_rng(0).standard_normal(missing_mask.shape, np.float32)
    filled, complete = (
        basis.pool_bins(basis.apply_transform(x) ** 2).mean(1)
        for x in (_inpaint_patches(probe * ~missing_mask, missing_mask), probe)
    )
    # The effect is exactly a power of the known fraction where the missing pixels form one region.
    log_known = np.log1p(-np.minimum(missing, MAX_MISSING_FRACTION))
    exponent = np.log(complete / filled) / np.log1p(-missing_mask.mean(dtype=np.float32))
    return np.exp(exponent.reshape(-1, 1, 1, 1) * log_known)


def _select_present_patches(missing: Array) -> Array:
    """Return the patches with enough known pixels. Those that straddle a missing region have less than the best do."""
    present = missing < MAX_MISSING_FRACTION
    return present & (missing <= compute_quantiles(missing, present, np.array([0.25]))[0, ..., None] + MISSING_MARGIN)


def compute_log_radial_power(frequency_bins: Array, coefficients: Array, basis: Basis) -> Array:
    slope = (coefficients[0, 1] ** 2 + coefficients[min(1, len(coefficients) - 1), 0] ** 2) / 2
    return np.log(np.concatenate([matmul_along_axis(basis.radial_bins, frequency_bins), slope[None]]) + TINY)


def _extract_texture_features(values: Array, coefficients: Array, frequency_bins: Array, basis: Basis) -> list[Array]:
    """Return features of non-uniformity in space (edges, text, spots) and in frequency (sinusoids), by groups."""
    spatial = np.zeros((TEXTURE_FEATURE_COUNT, *values.shape[2:]), np.float32)
    extract_texture_features(values.reshape(*values.shape[:2], -1), spatial.reshape(len(spatial), -1))
    floor, magnitudes = RESOLUTION**2 * spatial[0] + TINY, np.abs(coefficients)
    radial_power = matmul_along_axis(basis.radial_bins, frequency_bins)[RADIAL_BIN]
    by_bin = [
        basis.pool_bins(magnitudes) ** 2 / (frequency_bins + TINY),
        np.log(frequency_bins / (radial_power + TINY) + 1e-4),
        np.log(frequency_bins + floor),
    ]
    evenness, by_direction, log_power = matmul_along_axis(basis.bin_weights, np.array(by_bin), 1)
    # A periodic pattern raises few coefficients, and so hardly changes the geometric mean of a bin.
    logs = np.log(np.add(np.square(magnitudes, out=magnitudes), floor, out=magnitudes), out=magnitudes)
    flatness = matmul_along_axis(basis.coefficient_weights, logs.reshape(-1, *floor.shape)) - log_power
    return [np.log(spatial[1:5] + 1e-4), 10 * (evenness - 0.75), 3 * by_direction, 2 * flatness + 2, spatial[5:]]


def compute_patch_statistics(values: Array, precision: float) -> PatchStatistics:
    """Return the statistics of the float64 patches `values`. `precision` is their relative rounding."""
    basis, size, shape = build_basis(*values.shape[:2]), math.prod(values.shape[:2]), values.shape[2:]
    pixels, summary = values.reshape(size, -1), np.empty((4, *shape))
    summarise_patches(pixels, summary.reshape(4, -1))
    count, low, high, intensity = summary
    known, is_complete = np.maximum(count, 1), count.min() == size
    mean_intensity = intensity / size  # Ranges are divided by `size` too, as they might overflow.
    amplitude = np.maximum(np.maximum(high / size - mean_intensity, mean_intensity - low / size), 0)
    rounding = precision * np.abs(mean_intensity)
    varied = np.sort(amplitude[amplitude > 8 * rounding])
    unit = float(varied[len(varied) // 2]) if len(varied) else max(float(amplitude.max()), 1.0)
    divisor = np.maximum(amplitude / MAX_RELATIVE_RANGE, unit)
    terms, sums, centred = np.empty_like(summary), np.zeros((3, *shape)), np.empty(values.shape, np.float32)
    terms[0], terms[1], terms[2], terms[3] = intensity, divisor, low.min(-1)[..., None], high.max(-1)[..., None]
    centre_patches(pixels, terms.reshape(4, -1), centred.reshape(size, -1), sums.reshape(3, -1))
    clipped = (sums[0] / known).astype(np.float32)
    skewness = sums[2] / (sums[1] + TINY) * np.sqrt(known / (sums[1] + TINY))

    gain, present = _UNIT_GAIN, count > 0
    if not is_complete:
        missing_mask, missing = np.isnan(values), (1 - count / size).astype(np.float32)
        gain, present = _compute_inpainting_gain(missing_mask, missing, basis), _select_present_patches(missing)
        centred = _inpaint_patches(centred, missing_mask)
    centred = remove_shared_signal(centred)
    coefficients = basis.apply_transform(centred)
    frequency_bins = basis.pool_bins(coefficients**2)
    features = _extract_texture_features(centred, coefficients, frequency_bins, basis)
    features.append(np.array([skewness.clip(-3, 3), 3 * clipped, np.log(size / known)]))
    std = np.sqrt(matmul_along_axis(basis.bin_weights, frequency_bins)[0])
    blank = std <= RESOLUTION * amplitude / divisor + rounding / unit
    retained_variance = np.interp(clipped, *_tabulate_clipped_variance()).astype(np.float32)
    gain = gain / retained_variance
    frequency_bins *= gain
    radial_bins = compute_log_radial_power(frequency_bins, coefficients, basis)
    return PatchStatistics(
        basis, unit * size, intensity, present & ~blank, present & blank, coefficients, gain, frequency_bins,
        radial_bins, np.concatenate(features, dtype=np.float32), skewness, clipped, retained_variance,
    )  # fmt: skip
