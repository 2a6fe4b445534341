"""The denoisers that `hsa` is compared with. Each takes a noisy image and its sigma."""

import bm3d as bm3d_package
from caching import call_cached
from skimage import restoration

from hsa.scenes import psnr


def denoise_bm3d(g, sigma):
    return bm3d_package.bm3d_rgb(g, sigma) if g.ndim == 3 else bm3d_package.bm3d(g, sigma)


def denoise_bm3d_cached(g, sigma):
    return call_cached("bm3d", denoise_bm3d, g, sigma)


def denoise_total_variation(g, sigma, factor=1.0):
    return restoration.denoise_tv_chambolle(g, weight=factor * sigma)


def denoise_non_local_means(g, sigma, factor=0.6):
    return restoration.denoise_nl_means(g, patch_size=5, patch_distance=6, h=factor * sigma, sigma=sigma)


def tune_method(method, g, sigma, clean, factors):
    """Return `method` with the entry of `factors` that gives the highest PSNR against `clean`."""
    factor = max(factors, key=lambda factor: psnr(method(g, sigma, factor), clean))
    return lambda g, sigma: method(g, sigma, factor)
