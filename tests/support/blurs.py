"""Point spread functions, and blurred images that do not wrap around."""

import functools

import numpy as np
from scipy import ndimage

from hsa.scenes import regions

# Of even size, off centre, and without any mirror symmetry.
MOTION_PSF = np.zeros((8, 10))
MOTION_PSF[[1, 2, 3, 4, 4, 5, 5, 6, 6], [1, 1, 2, 3, 4, 5, 6, 7, 8]] = [3, 2, 2, 1, 1, 1, 2, 1, 1]


def make_gaussian_psf(*widths):
    profiles = [np.exp(-((np.arange(-round(4 * w), round(4 * w) + 1) / w) ** 2) / 2) for w in widths]
    return functools.reduce(np.multiply.outer, profiles)


def make_blurred_crop(shape, psf, sigma=0, seed=1, channels=None):
    """Return the truth and the blurred data, both cropped from a larger scene."""
    scene = regions([n + side - 1 for n, side in zip(shape, psf.shape, strict=True)], seed, channels=channels)
    data = ndimage.convolve(scene, (psf / psf.sum())[..., *[None] * bool(channels)])
    interior = tuple(slice((side - 1) // 2, (side - 1) // 2 + n) for n, side in zip(shape, psf.shape, strict=True))
    return scene[interior], data[interior] + sigma * np.random.default_rng(seed).normal(size=data[interior].shape)
