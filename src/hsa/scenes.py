"""Generated test images with values in 0..255, for demonstrations, tests and benchmarks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hsa._base.checks import Array

__all__ = ["demo", "psnr", "regions"]


def regions(
    shape: Sequence[int] = (256, 256),
    rng: Any = 0,
    *,
    count: int = 14,
    slope: float = 0.3,
    channels: int | None = None,
) -> Array:
    """Generate overlapping ellipsoids and polyhedra with hard edges.

    Parameters
    ----------
    shape : sequence of int
        The spatial shape, in any number of dimensions.
    rng : seed or numpy.random.Generator
        What `numpy.random.default_rng` takes.
    count : int
        The number of regions.
    slope : float
        Half of the regions are flat, and half rise by about this much per pixel.
    channels : int, optional
        The length of an added last axis of colours.

    Returns
    -------
    ndarray
        Float64 values in 0..255.
    """
    rng = np.random.default_rng(rng)
    ndim, channel_count = len(shape), channels or 1
    grid = np.stack(np.meshgrid(*(np.arange(n, dtype=np.float32) for n in shape), indexing="ij"), axis=-1)
    image = np.empty((*shape, channel_count))
    for k in range(count + 1):
        displacement = grid - (rng.random(ndim) * shape).astype(np.float32)
        radii = rng.uniform(0.06, 0.28, ndim) * max(shape)
        local_coordinates = displacement @ (np.linalg.qr(rng.normal(size=(ndim, ndim)))[0] / radii).astype(np.float32)
        kind = rng.integers(4)
        if k == 0:
            inside = np.ones(shape, bool)
        elif kind == 0:
            inside = (np.abs(displacement) < radii).all(-1)
        elif kind == 1:
            inside = (np.abs(local_coordinates) < 1).all(-1) & (local_coordinates @ rng.normal(size=ndim) < 0.4)
        else:
            inside = (local_coordinates**2).sum(-1) < 1
        gradient = rng.normal(size=ndim) * slope * rng.integers(2) / np.sqrt(ndim)
        image[inside] = rng.uniform(30, 225, channel_count) + (displacement[inside] @ gradient)[:, None]
    return np.clip(image if channels else image[..., 0], 0, 255)


def demo(size: int = 256) -> Array:
    """Generate the sample image of ``hsa demo``.

    Parameters
    ----------
    size : int
        The side in pixels.

    Returns
    -------
    ndarray
        A square of float64 values in 0..255.
    """
    return regions((size, size), rng=3)


def psnr(estimate: Any, truth: Any, peak: float = 255) -> float:
    """Compute the peak signal-to-noise ratio.

    Parameters
    ----------
    estimate, truth : array_like
        The arrays to compare.
    peak : float
        The range of the intensities.

    Returns
    -------
    float
        ``10 * log10(peak**2 / mean squared error)``, in dB.
    """
    with np.errstate(divide="ignore"):
        return float(-10 * np.log10(np.mean(np.subtract(estimate, truth, dtype=np.float64) ** 2) / peak**2))
