"""Random scalars and float32 random fields, which the datasets and the degradations share."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from PIL import Image
from scipy import fft

from hsa._base.checks import Array

type Rng = np.random.Generator
type Shape = tuple[int, ...]
type Transfer = Callable[..., Array]  # Amplitude gain, from one frequency array per axis in cycles per pixel.

MAX_EXPONENT = 30.0  # Keeps exp(-x) clear of float32 subnormals, which are slow.


def sample_log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def sample_weighted[T](weights: Mapping[T, float], rng: Rng) -> T:
    """Return a key of `weights`, with probability proportional to its value."""
    cumulative = np.cumsum(list(weights.values()))
    return list(weights)[np.searchsorted(cumulative, rng.random() * cumulative[-1], "right")]


def sample_item[T](items: Sequence[T], rng: Rng) -> T:
    """Unlike `rng.choice`, return the item itself: a NumPy float64 scalar would promote float32 arrays."""
    return items[int(rng.integers(len(items)))]


def to_float32(values: object) -> Array:
    return np.asarray(values, np.float32)


def sample_white_noise(shape: Shape, rng: Rng) -> Array:
    return rng.standard_normal(shape, np.float32)


def compute_gaussian_transfer(frequencies: Sequence[Array], widths: Sequence[float] | Array) -> Array:
    """Return the transfer function of a Gaussian blur with standard deviations `widths`."""
    exponent = to_float32(sum((float(width) * f) ** 2 for width, f in zip(widths, frequencies, strict=True)))
    return np.exp(-np.minimum(2 * np.pi**2 * exponent, MAX_EXPONENT))


def apply_transfer(image: Array, transfer: Transfer, ndim: int = 2) -> Array:
    """Filter the first `ndim` axes of `image`, with periodic boundaries."""
    shape, axes = image.shape[:ndim], tuple(range(ndim))
    frequencies = [*map(fft.fftfreq, shape[:-1]), fft.rfftfreq(shape[-1])]
    gain = to_float32(transfer(*np.ix_(*map(to_float32, frequencies))))
    return fft.irfftn(fft.rfftn(image, axes=axes) * gain.reshape(gain.shape + (1,) * (image.ndim - ndim)), shape, axes)


def sample_filtered_noise(shape: Shape, transfer: Transfer, rng: Rng, ndim: int = 2) -> Array:
    """Return Gaussian noise of standard deviation 1, filtered along the first `ndim` axes."""
    noise = apply_transfer(sample_white_noise(shape, rng), transfer, ndim)
    return noise / noise.std()


def sample_gaussian_field(shape: Shape, width: float | Sequence[float] | Array, rng: Rng, ndim: int = 2) -> Array:
    """Return white noise under a Gaussian blur of `width` pixels, scaled to standard deviation 1."""
    widths = np.broadcast_to(width, ndim)
    return sample_filtered_noise(shape, lambda *frequencies: compute_gaussian_transfer(frequencies, widths), rng, ndim)


def sample_fractal_field(size: int, slope: float, rng: Rng) -> Array:
    """Return a non-periodic field whose amplitude spectrum falls as `frequency**-slope`."""
    return sample_filtered_noise((2 * size,) * 2, lambda v, u: (np.hypot(v, u) + 0.004) ** -slope, rng)[:size, :size]


def sample_spline_field(size: int, control_point_count: int | np.integer, rng: Rng) -> Array:
    """Return a bicubic interpolation of `control_point_count` normal deviates along each side."""
    control_points = sample_white_noise((int(control_point_count),) * 2, rng)
    return np.asarray(Image.fromarray(control_points).resize((size, size)))
