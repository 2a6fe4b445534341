"""A piecewise-constant scene in 0..255 and its noisy copy, which many tests share."""

import numpy as np
from scipy import ndimage

import hsa

SIGMA = 12


def make_scene(*shape, channels=None):
    intensity = hsa.scenes.regions(shape, rng=4, count=6, slope=0, channels=channels)
    return np.interp(intensity, (intensity.min(), intensity.max()), (30, 225))


def make_scene_of_kind(kind, seed, shape):
    """Return a scene with "hard" or "soft" edges, or a "textured" one with detail at three scales."""
    rng = np.random.default_rng(seed)
    truth = hsa.scenes.regions(shape, rng)
    if kind == "textured":
        random_fields = (ndimage.gaussian_filter(rng.normal(size=shape), width) for width in (0.8, 2, 6))
        return truth + sum(12 * random_field / random_field.std() for random_field in random_fields)
    return ndimage.gaussian_filter(truth, 0.7) if kind == "soft" else truth


def add_gaussian_noise(truth, sigma=SIGMA, seed=0):
    return truth + sigma * np.random.default_rng(seed).standard_normal(np.shape(truth))


def add_rician_noise(truth, sigma, seed=0):
    real, imaginary = sigma * np.random.default_rng(seed).standard_normal((2, *np.shape(truth)))
    return np.hypot(truth + real, imaginary)


def add_speckle(truth, looks, seed=0):
    return truth * np.random.default_rng(seed).gamma(looks, 1 / looks, np.shape(truth))


def compute_rms(error):
    return float(np.sqrt(np.mean(np.square(error, dtype=float))))


def compute_psnr_gain(result, baseline, truth):
    """Return the PSNR of `result` minus that of `baseline`, in dB."""
    return hsa.scenes.psnr(result, truth) - hsa.scenes.psnr(baseline, truth)


SCENE = make_scene(80, 96)
NOISY = add_gaussian_noise(SCENE)
SCENE.flags.writeable = NOISY.flags.writeable = False
