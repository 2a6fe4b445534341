"""Clean one-dimensional signals: spectra, steps, transients, oscillations and random walks."""

import numpy as np
from scipy import ndimage

from hsa._base.checks import Array
from training.datasets.source import ImageSource
from training.sampling import Rng, sample_item, sample_log_uniform, sample_weighted, to_float32

KIND_WEIGHTS = {"spectrum": 3.0, "steps": 1.5, "transients": 1, "oscillation": 1.5, "walk": 1, "scan_lines": 2}


def _sample_events(length: int, rng: Rng) -> Array:
    return (rng.random(length) < sample_log_uniform(rng, 0.002, 0.05)) * rng.exponential(size=length)


def generate_signal(length: int, source: ImageSource, rng: Rng) -> Array:
    """Return a positive float32 signal with a range of some tens to thousands."""
    position = np.arange(length)
    match sample_weighted(KIND_WEIGHTS, rng):
        case "spectrum":
            width, decay = sample_log_uniform(rng, 0.7, 10), position / length * rng.uniform(0, 6)
            signal = sample_log_uniform(rng, 0.1, 30) * sample_item([np.exp(-decay), (1 + decay) ** -3], rng)
            signal += 2.5 * width * ndimage.gaussian_filter1d(_sample_events(length, rng), width)
        case "steps":
            signal = np.sin(np.cumsum(_sample_events(length, rng)))
            signal = ndimage.gaussian_filter1d(signal, sample_log_uniform(rng, 0.1, 3))
        case "transients":
            response = np.exp(-np.arange(64) / sample_log_uniform(rng, 1.5, 15))
            signal = np.convolve(_sample_events(length, rng), response)[:length]
        case "oscillation":
            cycles = position / sample_log_uniform(rng, 3, 200) * (1 - sample_item([0, 0.5], rng) * position / length)
            signal = np.sin(2 * np.pi * cycles) + sample_item([0, 0.3], rng) * np.sin(0.9 * cycles)
        case "walk":
            signal = ndimage.gaussian_filter1d(np.cumsum(rng.normal(size=length)), sample_log_uniform(rng, 1, 10)) / 20
        case _:
            image = source.sample_image("photo", rng)[..., 0]
            signal = np.resize(image[rng.integers(len(image)) :: 7], length) / 100
    return to_float32(sample_log_uniform(rng, 30, 200) * (signal - signal.min()) + rng.uniform(0, 30))
