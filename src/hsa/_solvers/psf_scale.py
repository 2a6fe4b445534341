"""Correct the size of a psf that the data's spectrum clearly contradicts.

The inverse of such a psf amplifies frequencies that the true one passed, which can be worse than the blur. The scene's
log power is modelled as a function of orientation, a power law and a Gaussian roll-off. The roll-off explains a soft
scene, so a wider psf fits better mainly through the zeros of its transfer function.
"""

import itertools
import math

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._base.linear_algebra import invert_positive_definite
from hsa._base.ramp import apply_ramp
from hsa._data.axes import make_broadcast_index
from hsa._data.crops import CropGrid
from hsa._data.normalised import NormalisedData
from hsa._data.psf import compute_support_radius
from hsa._solvers.psf_error import compute_local_contrast, compute_measured_fraction, make_taper

SCALES = 1.033 ** np.array([0, *range(-6, 0), *range(1, 7)])
WINDOW_SIDES, MAX_WINDOW_COUNT = {1: 256, 2: 64, 3: 20}, 32  # by the number of axes
ORIENTATION_DEGREES = {1: 0, 2: 8, 3: 4}  # of the polynomial in a frequency's direction, by the number of axes
MIN_WINDOW_RADII = 6  # of the psf; a shorter window does not resolve its spectrum
MIN_SIGNAL_RATIO, MIN_FREQUENCY_COUNT = 4.0, 20  # a frequency is scored if it has this multiple of the noise's power
MIN_PASSED_RATIO = 2.0  # and if the narrowest psf would pass this multiple of it, from the strongest frequency
CUTOFF_FREQUENCY = 0.3  # in cycles per pixel; above it, a sampled psf's spectrum is aliased and does not scale
RIDGE = 1e-6
# The variance of the log power that the model's own error causes, and that of sampling, times the frequency count.
MODEL_MISFIT, SAMPLING_MISFIT = 0.08, 55.0
MISFIT_RATIO_RANGE = (0.85, 0.92)  # of the best scale to the given one, from a full correction to none
MISFIT_RANGE = (1.5, 2.5)  # Beyond it the model does not describe the scene, as with a grating.


def _smooth_spectrum(power: Array, ndim: int) -> Array:
    """Mix adjacent frequencies on the last `ndim` axes, as the taper does."""
    for axis in range(-ndim, 0):
        power = (np.roll(power, 1, axis) + 4 * power + np.roll(power, -1, axis)) / 6
    return power


def _compute_gradient_power(data: Array, sides: list[int]) -> Array:
    """Return the mean periodogram of the gradient, whose spectrum is flatter than the data's and so leaks less."""
    data = data.reshape(-1, *data.shape[2:])
    shape = [1, *(n + 1 for n in sides)]
    grid = CropGrid.cover_array(data.shape, shape)
    windows = np.concatenate([data[index] for index in grid.get_slices(grid.select_quasi_randomly(MAX_WINDOW_COUNT))])
    taper, axes, power = make_taper(sides), range(1, data.ndim), np.zeros(sides)
    for axis in axes:
        spectrum = np.fft.fftn(taper * np.diff(windows, axis=axis)[:, *map(slice, sides)], axes=axes)
        power += np.mean(spectrum.real**2 + spectrum.imag**2, 0)
    return _smooth_spectrum(power, len(sides)) / np.sum(taper**2)


def _scale_psf(psf: Array, scale: float) -> Array:
    """Return `psf` rescaled by `scale` about its centroid, by band-limited interpolation."""
    for axis, n in enumerate(psf.shape):
        profile, positions = np.moveaxis(psf, axis, 0).reshape(n, -1).sum(1), np.arange(n) - n // 2
        centroid = np.sum(profile * positions)
        weights = np.sinc((positions[:, None] - centroid - scale * (positions - centroid)) / max(scale, 1))
        psf = np.moveaxis(np.einsum("ij,...j->...i", weights, np.moveaxis(psf, axis, -1)), -1, axis)
    return psf / psf.sum()


def _compute_psf_power(psfs: Array, sides: list[int]) -> Array:
    """Return the squared transfer function of each psf in a stack, as `_compute_gradient_power` sees it."""
    for axis, side in enumerate(sides, 1):
        factor = -(-psfs.shape[axis] // side)  # A psf may be longer than the window.
        psfs = np.fft.fft(psfs, factor * side, axis)[filters.slice_axis(axis, None, None, factor)]
    return _smooth_spectrum(_smooth_spectrum(psfs.real**2 + psfs.imag**2, len(sides)), len(sides))


def _compute_misfits(log_power: Array, k: Array, gradient_gain: Array) -> Array:
    """Return the residual variance of the scene model, for each row of `log_power` at the frequencies `k`."""
    squared_k = np.sum(k**2, 0)
    products = itertools.combinations_with_replacement(k / np.sqrt(squared_k), ORIENTATION_DEGREES[len(k)])
    orientations = [math.prod(factors, start=np.ones_like(squared_k)) for factors in products]
    weights = 1 / (1 + (squared_k / CUTOFF_FREQUENCY**2) ** 3)
    weights /= np.sqrt(np.mean(weights**2))
    regressors, target = weights * np.array([*orientations, np.log(gradient_gain), -squared_k]), weights * log_power

    def fit_least_squares(design: Array) -> tuple[Array, Array]:
        inverse = invert_positive_definite(np.einsum("ik,jk->ij", design, design) + RIDGE * np.eye(len(design)))
        coefficients = np.einsum("ij,sj->si", inverse, np.einsum("jk,sk->sj", design, target))
        return coefficients, np.sum((target - np.einsum("si,ik->sk", coefficients, design)) ** 2, 1)

    (coefficients, soft), (_, sharp) = fit_least_squares(regressors), fit_least_squares(regressors[:-1])
    return np.where(coefficients[:, -1] > 0, soft, sharp) / max(len(squared_k) - len(regressors), 1)


def _estimate_scale(data: Array, psf: Array, sides: list[int], noise_power: Array) -> float:
    frequencies = np.array(np.meshgrid(*map(np.fft.fftfreq, sides), indexing="ij"))
    power, gradient_gain = _compute_gradient_power(data, sides), 4 * np.sum(np.sin(np.pi * frequencies) ** 2, 0)
    noise = noise_power * gradient_gain + 1e-9 * power.max()
    # Adjacent frequencies are redundant after smoothing, and so are opposite ones.
    is_used = (np.indices(sides).sum(0) % 2 == 0) & (frequencies[-1] >= 0) & (power > MIN_SIGNAL_RATIO * noise)
    is_used &= np.sum((frequencies.T * sides).T ** 2, 0) > 2.5**2
    psf_power = _compute_psf_power(np.array([_scale_psf(psf, scale) for scale in SCALES]), sides)
    is_used &= psf_power[SCALES.argmin()] * power.max() > MIN_PASSED_RATIO * noise
    if np.count_nonzero(is_used) < MIN_FREQUENCY_COUNT:
        return 1.0
    log_power = np.log((power - noise)[is_used] / (psf_power[:, is_used] + 1e-12))
    misfits = _compute_misfits(log_power, frequencies[:, is_used], gradient_gain[is_used])
    misfits += MODEL_MISFIT + SAMPLING_MISFIT / np.count_nonzero(is_used)
    weight = 1 - apply_ramp(misfits.min() / misfits[0], *MISFIT_RATIO_RANGE)
    weight *= 1 - apply_ramp(misfits.min(), *MISFIT_RANGE)
    # The mean of all plausible scales stays near 1 if the data cannot tell the direction.
    plausibility = apply_ramp(misfits.min() / misfits, MISFIT_RATIO_RANGE[0], 1)
    return float(1 + weight * (np.average(SCALES, weights=plausibility) - 1))


def correct_psf_scale(normalised: NormalisedData) -> Array:
    """Return the psf of `normalised`, rescaled where the channels and frames that share it call for that."""
    psfs, shape = normalised.psf, normalised.shape
    assert psfs is not None
    sides = [min(n - 1, WINDOW_SIDES[psfs.ndim - 2]) for n in shape[2:]]
    radii = compute_support_radius(psfs.reshape(-1, *psfs.shape[2:]))
    if any(side < MIN_WINDOW_RADII * max(radius, 1) for side, radius in zip(sides, radii, strict=True)):
        return psfs
    noise_power = normalised.compute_noise_power([np.fft.fftfreq(side) for side in sides]).max(0, keepdims=True)
    noise_power = noise_power * np.mean(normalised.sigma**2, tuple(range(2, len(shape))), keepdims=True)
    noise_power = np.broadcast_to(noise_power, (*shape[:2], *sides))
    padded = np.pad(psfs, [(0, 0)] * 2 + [(math.ceil(n // 2 * (SCALES.max() - 1)),) * 2 for n in psfs.shape[2:]])
    scales = np.ones(psfs.shape[:2])
    for index in np.ndindex(scales.shape):
        part = make_broadcast_index(index, scales.shape)
        scales[index] = _estimate_scale(normalised.data[part], padded[index], sides, noise_power[part].mean((0, 1)))
    if np.all(scales == 1):
        return psfs
    measured_fraction = compute_measured_fraction(normalised, compute_local_contrast(normalised.data))
    corrected = (padded if scales.max() > 1 else psfs).copy()
    for index in zip(*np.nonzero(scales != 1), strict=True):
        weight = measured_fraction[make_broadcast_index(index, scales.shape)].mean()
        corrected[index] = _scale_psf(corrected[index], 1 + weight * (scales[index] - 1))
    return corrected
