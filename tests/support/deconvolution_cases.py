"""Seeded deconvolution problems: star fields, and a sweep of scenes, inexact psfs, noise models and dynamic ranges."""

import numpy as np
from scipy import ndimage

import hsa
from hsa.scenes import regions

SCENES = ("regions", "soft regions", "texture", "stars", "blobs", "filaments", "strokes")
PSF_KINDS = ("gaussian", "disc", "streak")
PEAK_SIGMAS = (10, 100, 1000, 10000)
NOISE_KINDS = ("gaussian", "poisson", "clipped", "correlated")


def render_stars(positions, fluxes, shape, width=1.5):
    """Return the image of points at fractional `positions` under a Gaussian psf."""
    indices = np.indices(shape)
    image = np.zeros(shape)
    for position, flux in zip(positions, np.broadcast_to(fluxes, len(positions)), strict=True):
        squared_distance = sum((index - centre) ** 2 for index, centre in zip(indices, position, strict=True))
        image += flux * np.exp(-squared_distance / (2 * width**2)) / (2 * np.pi * width**2) ** (len(shape) / 2)
    return image


def draw_star_positions(shape, step, rng):
    """Return one position in each cell of side `step`, within half a pixel of its centre."""
    centres = np.reshape(np.meshgrid(*(np.arange(step // 2, n, step) for n in shape)), (len(shape), -1)).T
    return centres + rng.uniform(-0.5, 0.5, centres.shape)


def measure_fluxes(image, positions, radius=5):
    indices = np.indices(image.shape).T
    return np.array([image.T[((indices - position) ** 2).sum(-1) <= radius**2].sum() for position in positions])


def make_scene(name, side, rng):
    """Return a scene with values from 0 to 1."""
    shape = side, side
    if "regions" in name:
        scene = ndimage.gaussian_filter(regions(shape, int(rng.integers(1000))), 0.7 * ("soft" in name))
    elif name == "texture":
        scene = sum(width * ndimage.gaussian_filter(rng.normal(size=shape), width) for width in (0.7, 2, 5))
    elif name in ("stars", "blobs"):
        points = (rng.random(shape) < 0.004) * 10 ** rng.uniform(-2, 0, shape)
        scene = ndimage.gaussian_filter(points, 1.2 * (name == "blobs"))
    else:
        paths = np.cumsum(ndimage.gaussian_filter1d(rng.normal(size=(2, 6, 600)), 40), -1) * 4
        paths += rng.uniform(0, side, (2, 6, 1))
        lines = np.histogram2d(*paths.reshape(2, -1), side, [(0, side)] * 2)[0] > 0
        scene = ndimage.gaussian_filter(1.0 * lines, 0.6) if name == "filaments" else 1.0 * ~lines
    return (scene - scene.min()) / np.ptp(scene)


def make_psf(kind, size):
    """Return a psf whose standard deviation is about `size` pixels along its longer axis."""
    y, x = np.indices((25, 25)) - 12
    if kind == "gaussian":
        psf = np.exp(-(y**2 + x**2) / (2 * size**2))
    elif kind == "disc":
        psf = np.clip(2 * size + 0.5 - np.hypot(y, x), 0, 1)
    else:
        psf = np.clip(2 * size + 0.5 - np.abs(0.8 * x + 0.6 * y), 0, 1) * np.exp(-((0.6 * x - 0.8 * y) ** 2))
    return psf / psf.sum()


def make_sweep_case(index, side=64, exact=False):
    """Return a description, the truth, and the arguments of `restore`, whose psf is 15% off unless `exact`."""
    rng = np.random.default_rng(index)
    scene_name, psf_kind, peak = (options[index % len(options)] for options in (SCENES, PSF_KINDS, PEAK_SIGMAS))
    noise_kind, size, factor = rng.choice(NOISE_KINDS), rng.uniform(1, 2.5), rng.choice([0.85, 1.15, 1.15])
    scene, interior = make_scene(scene_name, side + 24, rng), np.s_[12:-12, 12:-12]
    blurred = ndimage.convolve(scene, make_psf(psf_kind, size))[interior]
    scale, white = peak / np.ptp(blurred), rng.normal(size=blurred.shape)
    if noise_kind == "poisson":  # The background has a sigma of 5.
        truth, g, noise = 25 + 5 * scale * scene, rng.poisson(25 + 5 * scale * blurred), hsa.noise.Poisson()
    elif noise_kind == "clipped":
        limit = np.quantile(scale * blurred, 0.97)
        truth, g = scale * scene, np.minimum(scale * blurred + white, limit)
        noise = hsa.noise.Gaussian(1, clip=(None, limit))
    elif noise_kind == "correlated":
        white = ndimage.gaussian_filter(white, 0.6)
        truth, g, noise = scale * scene, scale * blurred + white / white.std(), hsa.noise.Gaussian(1, correlation=0.45)
    else:
        truth, g, noise = scale * scene, scale * blurred + white, hsa.noise.Gaussian(1)
    factor = 1 if exact else factor
    description = f"{scene_name}, {psf_kind} {size:.1f} x {factor}, peak {peak}, {noise_kind}"
    return description, truth[interior], {"g": g, "noise": noise, "psf": make_psf(psf_kind, size * factor)}
