"""The noise power spectrum, and the equivalent white noise that the chain assumes in its place."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hsa._base.checks import Array
from hsa._base.products import matmul_along_axis

FREQUENCIES = (np.arange(32) + 0.5) / 64  # over which means are taken
# In cycles per pixel. Finer noise is smoothed away at any level, and no prior can tell coarser noise from the image.
REFERENCE_BAND = (0.03, 0.15)
MIN_RELATIVE_POWER = 1e-9  # relative to a spectrum's largest control point; it replaces 0
LAGS = np.arange(1, 129)
DECAY = 1.5  # the correlation at lag k is `correlation ** k ** DECAY`: between a lagging amplifier's and a blur's


def _reshape_for_axis(x: Array, axis: int, ndim: int) -> Array:
    return x.reshape(*x.shape[:-1], *(-1 if a == axis else 1 for a in range(ndim)))


@functools.lru_cache(maxsize=32)
def _build_interpolation_matrix(count: int, frequencies: bytes) -> Array:
    """Return the matrix that interpolates linearly in squared frequency, which is exact for a Gaussian blur's log."""
    squares = np.linspace(0, 0.5, count) ** 2
    return np.transpose([np.interp(np.frombuffer(frequencies) ** 2, squares, point) for point in np.eye(count)]).copy()


def _compute_correlated_power(correlation: Array, frequencies: Array) -> Array:
    """Return the power axis_frequencies one axis, as (1, frames, frequencies), for each frame's lag-1 `correlation`."""
    rho = correlation.reshape(1, -1, 1, 1)
    taper = 1 - (LAGS / LAGS[-1]) ** 2
    covariance = np.sign(rho) ** LAGS * np.abs(rho) ** LAGS**DECAY * taper
    return np.maximum(
        1 + 2 * (covariance * np.cos(2 * np.pi * frequencies[:, None] * LAGS)).sum(-1), MIN_RELATIVE_POWER
    )


def compute_log_spectrum(spectrum: Array) -> Array:
    return np.log(np.maximum(spectrum, MIN_RELATIVE_POWER * spectrum.max()))


def compute_band_weights(frequencies: Sequence[Array]) -> Array:
    """Return each frequency's weight in the mean over `REFERENCE_BAND`, and in the mean over all frequencies.

    Along the last axis, each frequency stands for its negative too.
    """
    radius = np.sqrt(functools.reduce(np.add.outer, [axis_frequencies**2 for axis_frequencies in frequencies]))
    counts = np.where(frequencies[-1] % 0.5 == 0, 1.0, 2.0) + 0 * radius
    band_counts = counts * ((radius >= REFERENCE_BAND[0]) & (radius <= REFERENCE_BAND[1]))
    return np.array([band_counts / band_counts.sum(), counts / counts.sum()])


@functools.cache
def _compute_sampled_band_weights(ndim: int) -> Array:
    return compute_band_weights([FREQUENCIES] * ndim)


def compute_equivalent_white_power(power: Array, band_weights: Array) -> Array:
    """Return the mean power in `REFERENCE_BAND`, or half the variance if that is larger."""
    band, total_power = ((power * part).sum(tuple(range(-part.ndim, 0)), keepdims=True) for part in band_weights)
    return np.maximum(band, total_power / 2)


@dataclass(frozen=True, eq=False)
class NoisePower:
    """Arrays are in the canonical layout. Without `log_spectrum` and `correlation`, the noise is white."""

    log_spectrum: Array | None = None
    correlation: Array | None = None  # for each frame
    mean: Array | float = 1.0  # of the power that those two give
    # For each frame, relative to the standard deviation of a pixel.
    equivalent_white_std: Array | float = 1.0

    @classmethod
    def from_model(cls, spectrum: Array | None, correlation: Array) -> NoisePower:
        rho = correlation.mean((0, *range(2, correlation.ndim))) if correlation.any() else None
        if spectrum is None and rho is None:
            return cls()
        raw = cls(None if spectrum is None else compute_log_spectrum(spectrum), rho)
        power = raw.sample_power(correlation.ndim - 2)
        mean = power.mean((0, *range(2, power.ndim)), keepdims=True)
        components = compute_equivalent_white_power(power, _compute_sampled_band_weights(power.ndim - 2)) / mean
        std = np.sqrt(np.maximum(components[:1], components.mean(0, keepdims=True)))
        return replace(raw, mean=mean, equivalent_white_std=std)

    @property
    def is_white(self) -> bool:
        return self.log_spectrum is None and self.correlation is None

    def __call__(self, frequencies: Sequence[Array]) -> Array:
        """Return the power divided by the variance of a pixel. It broadcasts to (channels, frames, *lengths)."""
        ndim = len(frequencies)
        logs = np.zeros((1,) * (2 + ndim)) if self.log_spectrum is None else self.log_spectrum
        for axis, axis_frequencies in enumerate(frequencies) if self.log_spectrum is not None else ():
            if (count := logs.shape[2 + axis]) > 1:
                logs = matmul_along_axis(
                    _build_interpolation_matrix(count, np.asarray(axis_frequencies, np.float64).tobytes()),
                    logs,
                    2 + axis,
                )
        power = np.exp(logs) / self.mean
        if self.correlation is not None:
            for axis, axis_frequencies in enumerate(frequencies):
                power = power * _reshape_for_axis(
                    _compute_correlated_power(self.correlation, np.asarray(axis_frequencies)), axis, ndim
                )
        return power

    def sample_power(self, ndim: int) -> Array:
        return self([FREQUENCIES] * ndim)

    def compute_laplacian_std(self, ndim: int) -> Array:
        """Return the standard deviation of the noise's Laplacian, relative to that of a pixel."""
        gain = functools.reduce(np.add.outer, [4 * np.sin(np.pi * FREQUENCIES) ** 2] * ndim)
        return np.sqrt((self.sample_power(ndim) * gain**2).mean((0, *range(2, 2 + ndim)), keepdims=True))
