"""The hypothesis that single pixels lie far beyond their neighbours, as fireflies, cosmic rays and hot pixels do."""

import numpy as np

from hsa._base.checks import Array
from hsa._data.spikes import NEIGHBOUR_COUNT, SPIKE_SIGMAS, are_spikes
from hsa._estimation._comparisons import find_prominent_pixels
from hsa._estimation.pixel_sample import PixelSample
from hsa._estimation.sentinels import get_certain_nodata
from hsa.noise import Noise, Poisson

CANDIDATES_PER_AXIS = 32


def _compute_spike_sigma(noise: Noise, intensities: Array, ndim: int) -> Array:
    """Return (intensities, images): the unit in which a spike is measured."""
    # Intensities along a first axis broadcast against the parameters of every channel and frame.
    intensities = intensities.reshape(-1, *[1] * ndim)
    sigma = noise.std(intensities) + (noise.gain if isinstance(noise, Poisson) else 0) + np.zeros(intensities.shape)
    return sigma.reshape(len(intensities), -1)


def _select_candidates(sample: PixelSample, noise: Noise) -> list[Array]:
    """Return flat indices into each of `sample.lines`: the most prominent pixel of each part, if it may be a spike."""
    ignored = np.array([get_certain_nodata(noise), *noise.impulses], np.float64)
    indices = np.zeros((len(sample.lines), CANDIDATES_PER_AXIS), np.intp)
    found = np.zeros((len(indices), 2, CANDIDATES_PER_AXIS))
    for lines, *outputs in zip(sample.lines, indices, found, strict=True):
        find_prominent_pixels(lines.values, ignored, *outputs)
    sigma = _compute_spike_sigma(noise, found[:, 1], sample.g.ndim).min(1).reshape(indices.shape)
    return [x[is_high] for x, is_high in zip(indices, found[:, 0] / SPIKE_SIGMAS > sigma, strict=True)]


def has_spikes(sample: PixelSample, noise: Noise) -> bool:
    """Test the most prominent pixels of `sample`. A restoration tests every pixel, and keeps each spike's value."""
    candidates = _select_candidates(sample, noise)
    if not any(map(len, candidates)):
        return False
    centres = sample.locate_pixels(candidates)
    neighbours = sample.read_windows(centres, NEIGHBOUR_COUNT)
    intensities = np.sort(neighbours)[:, (~np.isnan(neighbours)).sum(1).min() // 2]
    sigma = _compute_spike_sigma(noise, intensities, sample.g.ndim).max(1)
    return bool(are_spikes(sample.g[tuple(centres)].astype(np.float64), neighbours, sigma).any())
