"""Estimate the quantisation noise of JPEG's 8 x 8 DCT blocks.

Flat blocks, where noise is measured, show little of it, as most of their coefficients are quantised to 0. The step `q`
is estimated from the coefficient histogram instead, and adds a variance of `q**2 / 12`.
"""

import functools

import numpy as np

from hsa._base.checks import Array
from hsa._base.filters import compute_dct_basis
from hsa._base.products import matmul_along_axis
from hsa._base.ramp import apply_ramp
from hsa._estimation.patch_statistics import BINS_PER_AXIS

BLOCK_SIDE = 8
MIN_IMAGE_SIDE, MAX_CROP_SIDE = 48, 392  # pixels
LUMA_WEIGHTS = np.array([[0.299, 0.587, 0.114]])
QUANTISATION_STEPS = np.arange(3, 65)  # in grey levels; finer ones are masked by the rounding of the pixels
MAX_COEFFICIENT = 200  # larger magnitudes are ignored
BINS_PER_UNIT = 2  # of the histogram
PHASE_COHERENCE_RANGE = (0.4, 0.6)  # mean cosine of the coefficients' phase within a step; 0 without quantisation
MIN_NONZERO_COUNT = 12  # coefficients required on nonzero steps
CHROMINANCE_POWER_FACTOR = 8.0  # a chrominance sample covers 4 pixels, in units of about sqrt(2) orthonormal ones
FULL_NONZERO_FRACTION = 0.1  # a coefficient that is nonzero in this fraction of blocks gets the full variance


def _find_block_offset(luma: Array) -> int:
    """Return the row index at which blocks start: the phase with the largest third differences."""
    differences = np.minimum(np.abs(np.diff(luma, 3, 0)), 8).mean(1)
    phases = (np.arange(len(differences)) + 2) % BLOCK_SIDE
    return int(np.argmax(np.bincount(phases, differences) / np.bincount(phases)))


@functools.cache
def _build_comb_filters() -> tuple[Array, Array]:
    """Return, by step and magnitude, whether a coefficient is quantised to nonzero, and the cosine of its phase."""
    phase = np.arange(MAX_COEFFICIENT * BINS_PER_UNIT + 1) / BINS_PER_UNIT / QUANTISATION_STEPS[:, None]
    nonzero = (phase > 0.5) & (phase < phase[:, -1:])
    return nonzero.astype(np.float32), (nonzero * np.cos(2 * np.pi * phase)).astype(np.float32)


def estimate_quantisation_power(image: Array) -> Array:
    """Return the quantisation power of (channels, rows, columns) as a spectrum's (components, rows, columns)."""
    zero_power = np.zeros(1)
    if len(image) not in (1, 3) or min(image.shape[1:]) < MIN_IMAGE_SIDE:
        return zero_power
    top, left = (max(n - MAX_CROP_SIDE, 0) // 2 for n in image.shape[1:])
    crop = image[:, top : top + MAX_CROP_SIDE, left : left + MAX_CROP_SIDE]
    corner = crop[:, :BLOCK_SIDE]
    if not (crop.min() >= 0 and crop.max() <= 255 and np.array_equal(corner, np.rint(corner))):
        return zero_power
    luma = (crop[0] if len(crop) == 1 else matmul_along_axis(LUMA_WEIGHTS, crop.astype(np.float64))[0]).astype(
        np.float32
    )
    luma = luma[_find_block_offset(luma[:, ::4]) :, _find_block_offset(luma[::4].T) :]
    rows, columns = (n // BLOCK_SIDE for n in luma.shape)
    blocks = (
        luma[: rows * BLOCK_SIDE, : columns * BLOCK_SIDE]
        .reshape(rows, BLOCK_SIDE, columns, BLOCK_SIDE)
        .transpose(1, 3, 0, 2)
    )
    basis = compute_dct_basis(BLOCK_SIDE).astype(np.float32)
    magnitudes = np.abs(matmul_along_axis(basis, matmul_along_axis(basis, blocks), 1)).reshape(BLOCK_SIDE**2, -1)

    width = MAX_COEFFICIENT * BINS_PER_UNIT + 1
    bins = (
        np.minimum(np.rint(BINS_PER_UNIT * magnitudes), width - 1).astype(np.intp) * BLOCK_SIDE**2
        + np.arange(BLOCK_SIDE**2)[:, None]
    )
    counts = np.bincount(bins.ravel(), minlength=width * BLOCK_SIDE**2).reshape(width, -1).astype(np.float32)
    nonzero, agreement = (matmul_along_axis(comb, counts) for comb in _build_comb_filters())
    score = agreement / (nonzero + MIN_NONZERO_COUNT)
    best = (
        np.argmax(score * QUANTISATION_STEPS[:, None] ** 0.1, 0),
        np.arange(BLOCK_SIDE**2),
    )  # a step's divisors fit it too
    confidence = apply_ramp(score[best], *PHASE_COHERENCE_RANGE)
    variance = (
        QUANTISATION_STEPS[best[0]] ** 2
        / 12
        * confidence
        * np.sqrt(np.minimum(nonzero[best] / magnitudes.shape[1] / FULL_NONZERO_FRACTION, 1))
    )
    # Graphics may have a few coefficients on steps by coincidence; JPEG quantises the lowest along both axes.
    variance = variance.reshape(BLOCK_SIDE, BLOCK_SIDE) * min(confidence[1], confidence[BLOCK_SIDE])
    variance[0, 0] = (variance[0, 1] + variance[1, 0]) / 2
    interpolation = np.maximum(
        1 - np.abs(np.linspace(0, BLOCK_SIDE, BINS_PER_AXIS).clip(0, BLOCK_SIDE - 1)[:, None] - np.arange(BLOCK_SIDE)),
        0,
    )
    power = matmul_along_axis(interpolation, matmul_along_axis(interpolation, variance), 1)
    # Chrominance has half the resolution, and steps similar to those of the lowest luminance frequencies.
    chrominance_power = CHROMINANCE_POWER_FACTOR * variance[0, 0] * np.outer(*[0.25 ** np.arange(BINS_PER_AXIS)] * 2)
    return np.array([power] if len(image) == 1 else [3 * power, chrominance_power, chrominance_power])
