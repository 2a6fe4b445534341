"""A Wiener filter for what the low-rank model leaves: signal that is too weak in any one component to exceed the noise.

Pooled over all frames, its spatial spectrum still differs from the noise's.
"""

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._stages.series.fusion import Candidate, Samples, add_detail

BAND_COUNT = 8  # of radial frequency, up to Nyquist's; the corners of the spectrum are one more
MAX_NOISE_POWER_ERROR = 1.05  # the factor by which the finest band may correct the noise model
CORRELATION_AREA_RANGE = (1.0, 1.1)  # over which the filter fades out, as an estimated spectrum is too inexact
SIGNIFICANCE_Z = 2.0


def add_remainder(candidate: Candidate, samples: Samples) -> Candidate:
    """Add each band of the residual with the gain that minimises Stein's unbiased risk estimate."""
    if not (weight := np.interp(samples.correlation_area, CORRELATION_AREA_RANGE, (1, 0))):
        return candidate
    std, shape, axes = np.sqrt(samples.variance), samples.data.shape[2:], tuple(filters.get_spatial_axes(samples.data))
    frequencies = filters.compute_rfft_frequencies(shape)
    spectrum = np.fft.rfftn(samples.weight * (samples.data - candidate.image) / std, axes=axes, norm="ortho")
    # The fraction of the noise that the residual still holds.
    noise_fraction = samples.weight**2 * np.maximum(1 - candidate.noise_covariance / samples.variance, 0)
    ratio = (spectrum.real**2 + spectrum.imag**2).mean((0, 1)) / (noise_fraction.mean() + 1e-9)
    radius = np.sqrt(sum(f**2 for f in np.ix_(*frequencies)))
    bands = np.minimum((2 * BAND_COUNT * radius).astype(np.intp), BAND_COUNT)
    counts = np.bincount(bands.ravel()) + 1e-9
    band_ratio = np.bincount(bands.ravel(), ratio.ravel()) / counts
    floor = np.clip(ratio[bands >= bands.max() - 1].mean(), 1 / MAX_NOISE_POWER_ERROR, MAX_NOISE_POWER_ERROR)
    floor = floor * (1 + SIGNIFICANCE_Z / np.sqrt(counts * (samples.data.size / samples.data[0, 0].size)))
    gain = (weight * (1 - floor / np.maximum(band_ratio, floor)))[bands].astype(std.dtype)
    if not gain.any():
        return candidate
    detail: Array = np.fft.irfftn(spectrum * gain, shape, axes, norm="ortho")
    covariance = float(gain.mean()) * noise_fraction * samples.variance
    return add_detail(candidate, detail * std, covariance)
