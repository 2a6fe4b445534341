"""The flux, amplitude and contrast that `restore` preserves under white noise of a known sigma of 1.

Each measurement returns one value for each object, so that a test can compute their standard error.
"""

import functools

import numpy as np
from scipy import ndimage

import hsa

BACKGROUND = 100


def restore_noisy_copy(truth, seed, **options):
    """Return the restoration and the noisy data."""
    g = BACKGROUND + truth + np.random.default_rng(seed).standard_normal(truth.shape)
    return hsa.restore(g, 1, **options) - BACKGROUND, g - BACKGROUND


def draw_squared_distances(shape, pitch, seed, pixel_aligned=False):
    """Draw one centre in each cell of a grid. Return each pixel's squared distance from it, as (cells, *pixels)."""
    ndim, counts = len(shape), [n // pitch for n in shape]
    centres = pitch / 2 + np.random.default_rng([1, seed]).uniform(-2, 2, (np.prod(counts), ndim, *[1] * ndim))
    return ((np.indices((pitch,) * ndim) - (np.round(centres) if pixel_aligned else centres)) ** 2).sum(1)


def join_cells(cells, shape):
    ndim, pitch = len(shape), cells.shape[1]
    order = [a + b for a in range(ndim) for b in (0, ndim)]
    return cells.reshape(*(n // pitch for n in shape), *cells.shape[1:]).transpose(order).reshape(shape)


def split_cells(image, pitch):
    order = [*range(0, 2 * image.ndim, 2), *range(1, 2 * image.ndim, 2)]
    split_shape = [x for n in image.shape for x in (n // pitch, pitch)]
    return image.reshape(split_shape).transpose(order).reshape(-1, *[pitch] * image.ndim)


@functools.cache
def _restore_spots(peak, shape, width, pitch, seed):
    """Return the squared distances, the truth, the restoration and the data, each as (cells, *pixels)."""
    squared_distances = draw_squared_distances(shape, pitch, seed)
    truth = peak * np.exp(-squared_distances / (2 * width**2))
    images = restore_noisy_copy(join_cells(truth, shape), seed)
    return squared_distances, truth, *(split_cells(image, pitch) for image in images)


def _sum_cells(cells, mask):
    return (cells * mask).reshape(len(cells), -1).sum(1)


def _average_cells(cells, mask):
    return _sum_cells(cells, mask) / _sum_cells(mask, 1)


def measure_spot_flux(peak, shape=(300, 300), width=1.3, pitch=30, seed=0):
    """Return the restored flux over the true flux, in an aperture of radius `3 * width`."""
    squared_distances, truth, result, _ = _restore_spots(peak, shape, width, pitch, seed)
    aperture = squared_distances < (3 * width) ** 2
    return _sum_cells(result, aperture) / _sum_cells(truth, aperture)


def measure_spot_heights(peak, shape=(300, 300), width=1.3, pitch=30, seed=0):
    _, truth, result, _ = _restore_spots(peak, shape, width, pitch, seed)
    is_peak = truth == truth.max(tuple(range(1, truth.ndim)), keepdims=True)
    return _sum_cells(result, is_peak) / _sum_cells(truth, is_peak)


def measure_central_dips(peak, seed=0):
    """Return each spot's mean at a radius of 1 to 2 pixels, minus that at its centre. It should be negative."""
    squared_distances, _, result, _ = _restore_spots(peak, (300, 300), 1.3, 30, seed)
    centre, ring = squared_distances <= 1, (squared_distances > 1) & (squared_distances <= 4)
    return _average_cells(result, ring) - _average_cells(result, centre)


def detect_spots(peak, seed=0, false_positive_count=5):
    """Return whether each spot is detected in the restoration, and in the output of a matched filter."""
    shape = (450, 450)
    squared_distances, _, *images = _restore_spots(peak, shape, 1.3, 30, seed)
    result, g = (join_cells(cells, shape) for cells in images)
    detections = []
    for image in result, ndimage.gaussian_filter(g, 1.3, mode="constant"):
        maxima = split_cells(np.where(image == ndimage.maximum_filter(image, 5), image, -np.inf), 30)
        threshold = np.sort(maxima[squared_distances > 25])[-false_positive_count - 1]
        detections.append(np.where(squared_distances <= 6.25, maxima, -np.inf).max((1, 2)) > threshold)
    return detections


def measure_sine_amplitudes(amplitude, periods, shape=(192, 192), seed=0):
    ratios = []
    for k, period in enumerate(periods):
        direction = [np.cos(0.5 * k), np.sin(0.5 * k)] if len(shape) == 2 else np.eye(len(shape))[-1]
        truth = amplitude * np.sin(2 * np.pi * np.tensordot(direction, np.indices(shape), 1) / period + k)
        ratios.append((restore_noisy_copy(truth, 10 * seed + k)[0] * truth).sum() / (truth**2).sum())
    return np.array(ratios)


def measure_disc_contrasts(height=0.4, radius=9, seed=0):
    shape, pitch = (384, 384), 48
    in_disc = draw_squared_distances(shape, pitch, seed) <= radius**2
    result = split_cells(restore_noisy_copy(join_cells(height * in_disc, shape), seed)[0], pitch)
    return (_average_cells(result, in_disc) - np.median(result)) / height


def measure_impulse_heights(height=9, shape=(300, 300), seed=0):
    is_impulse = draw_squared_distances(shape, 30, seed, pixel_aligned=True) == 0
    result = restore_noisy_copy(join_cells(height * is_impulse, shape), seed)[0]
    return _sum_cells(split_cells(result, 30), is_impulse) / height


def restore_pure_noise(shape=(1024, 1024), seed=0, prior="auto"):
    return restore_noisy_copy(np.zeros(shape), seed, prior=prior)[0]
