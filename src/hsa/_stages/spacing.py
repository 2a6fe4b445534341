"""The spacing that a volume's data shows. Thick sections and moving frames change faster along one axis."""

import math
from dataclasses import replace

import numpy as np

from hsa._base import filters
from hsa._base.ramp import apply_ramp
from hsa._data.normalised import NormalisedData

PAIR_COUNT = 8  # of adjacent slices that are compared along each axis
FREQUENCIES = (np.arange(16) + 0.5) / 32
PIXELS_PER_SAMPLE = 8  # the area of the band-pass filter, over which its noise is correlated
STANDARD_ERRORS = 3  # by which a difference must exceed the noise
MIN_DECORRELATION = 0.05  # added to each axis's, as ratios of smaller ones say little
MAX_SPACING = 6  # the prior hardly couples slices beyond it
INDEPENDENCE_RANGE = (0.6, 0.85)  # of the decorrelation, over which the networks of images overtake that of volumes


def _measure_decorrelation(normalised: NormalisedData, axis: int) -> tuple[float, float]:
    """Return 1 minus the correlation of detail of 3 to 7 pixels between adjacent slices, and its standard error.

    The noise is discounted. Detail that is weak beside the noise counts as correlated, as averaging then gains most.
    """
    starts = np.unique(np.linspace(0, normalised.shape[axis] - 2, PAIR_COUNT).astype(int))
    pairs = np.moveaxis(normalised.data.take([starts, starts + 1], axis), (axis, axis + 1), (0, 1))
    sigma = math.sqrt(np.square(normalised.sigma, dtype=np.float64).mean() / len(normalised.data))
    fine = filters.smooth_box(pairs.mean(2) / sigma, 1, axes=range(3, 5))
    first, second = fine - filters.smooth_box(fine, 2, axes=range(3, 5))
    fine_gain, coarse_gain = (np.outer(*[(1 + 2 * np.cos(2 * np.pi * k * FREQUENCIES)) / 3] * 2) for k in (1, 2))
    power = normalised.compute_noise_power([FREQUENCIES] * 3)[0]
    noise = float((power * np.expand_dims(fine_gain * (1 - coarse_gain), axis - 2) ** 2).mean())
    signal = max(float((first**2 + second**2).mean(dtype=np.float64)) / 2 - noise, 0)
    error = math.sqrt(2 * noise * (noise + signal) * PIXELS_PER_SAMPLE / first.size)
    return (signal - float((first * second).mean(dtype=np.float64))) / (signal + noise / 3), error / (
        signal + noise / 3
    )


def estimate_spacing(normalised: NormalisedData) -> tuple[NormalisedData, float]:
    """Give an isotropic volume a larger spacing along an axis that decorrelates at least twice as fast as the others.

    Return it, and a weight in 0..1 for how independent the slices along that axis are.
    """
    if normalised.spacing != (1, 1, 1):
        return normalised, 0
    decorrelations, errors = np.transpose([_measure_decorrelation(normalised, axis) for axis in (2, 3, 4)])
    _, median_index, index = np.argsort(decorrelations)
    ratio = (decorrelations[index] - STANDARD_ERRORS * errors[index] + MIN_DECORRELATION) / (
        max(decorrelations[median_index], 0) + MIN_DECORRELATION
    )
    if not ratio >= 2:
        return normalised, 0
    spacing = tuple(float(min(ratio // 1, MAX_SPACING)) if k == index else 1.0 for k in range(3))
    return replace(normalised, spacing=spacing), float(apply_ramp(decorrelations[index], *INDEPENDENCE_RANGE))
