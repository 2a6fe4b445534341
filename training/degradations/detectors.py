"""A generic incoherent instrument, whose stages are drawn independently: optics, sensor, filter, read-out, tone curve.

It stands for instruments that no other simulator describes. The filter acts on the scene and on the noise together.
"""

import numpy as np

from hsa._base.checks import Array
from training.degradations.pair import TrainingPair
from training.sampling import (
    Rng,
    Transfer,
    apply_transfer,
    compute_gaussian_transfer,
    sample_filtered_noise,
    sample_item,
    sample_log_uniform,
    sample_weighted,
    sample_white_noise,
)

FILTER_WEIGHTS = {"none": 1, "gaussian": 2, "scintillator": 2, "cutoff": 1.5, "box": 1.5, "line": 1}


def _sample_filter(rng: Rng) -> Transfer:
    """Return a transfer function that is 1 at frequency 0. A quarter of them are followed by an unsharp mask."""
    kind, stretch = sample_weighted(FILTER_WEIGHTS, rng), np.exp(sample_item([0, 0, 0.35], rng) * rng.normal(size=2))
    widths, order = sample_log_uniform(rng, 0.35, 1.6) * stretch, rng.uniform(0.5, 1.5)
    sharpening, sharpening_width = (rng.random() < 0.25) * rng.uniform(0.3, 2), rng.uniform(0.7, 2.5)

    def compute_transfer(v: Array, u: Array) -> Array:
        radius = 2 * np.pi * np.hypot(widths[0] * v, widths[1] * u)
        match kind:
            case "gaussian":
                gain = compute_gaussian_transfer((v, u), widths)
            case "scintillator":
                gain = (1 + radius**2 / order) ** -order
            case "cutoff":
                gain = 1 / (1 + (radius / 1.6) ** (8 * order))
            case "box":  # Binning or linear interpolation.
                gain = (np.sinc(2 * widths[0] * v) * np.sinc(2 * widths[1] * u)) ** round(order + 0.5)
            case "line":  # A slow amplifier.
                gain = (1 + (4 * np.pi * widths[1] * u) ** 2 + 0 * v) ** (-order / 2)
            case _:
                gain = 1 + 0 * radius
        return gain * (1 + sharpening * (1 - compute_gaussian_transfer((v, u), (sharpening_width,) * 2)))

    return compute_transfer


def _sample_sensor_noise(shape: tuple[int, ...], rng: Rng) -> Array:
    """Return white noise, in two of five cases with a weaker part that is coarse or streaked along the rows."""
    if rng.random() < 0.6:
        return sample_white_noise(shape, rng)
    corner, power = sample_log_uniform(rng, 0.02, 0.12), sample_log_uniform(rng, 0.3, 5)
    row_weight = sample_item([1, 1, 1, 0.1], rng)
    return sample_filtered_noise(
        shape, lambda v, u: np.sqrt(1 + power / (1 + ((row_weight * v) ** 2 + u**2) / corner**2)), rng
    )


def simulate_detector(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    blur = sample_item([0, 1, 1], rng) * sample_log_uniform(rng, 0.5, 2.5)
    transfer, dark_level = _sample_filter(rng), sample_log_uniform(rng, 2, 2000)
    optical = apply_transfer(clean, lambda *f: compute_gaussian_transfer(f, (blur, blur))) if blur else clean
    std = np.sqrt(optical.clip(0) + dark_level)
    noise = apply_transfer(std * _sample_sensor_noise(clean.shape, rng), transfer)
    noise /= noise.std()
    if rng.random() < 0.5:
        noise += sample_log_uniform(rng, 0.02, 0.5) * sample_white_noise(clean.shape, rng)
    target = apply_transfer(optical, transfer)
    noisy = target + sigma * noise
    if rng.random() < 0.2:
        exponent, toe = rng.uniform(0.3, 1.6), 4 * sigma - float(target.min()) + 10
        noisy, target = (150 * ((x + toe).clip(1) / (100 + abs(toe))) ** exponent for x in (noisy, target))
    if rng.random() < 0.15:  # An absorption image, displayed as a negative.
        noisy, target = 255 - noisy, 255 - target
    if rng.random() < 0.5:
        noisy, target = noisy.swapaxes(0, 1), target.swapaxes(0, 1)
    return TrainingPair(noisy, target)
