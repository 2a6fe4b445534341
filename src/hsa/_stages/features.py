"""The network's inputs. All are in sigmas and offset-invariant, so results do not depend on the data's units."""

import math
from typing import NamedTuple

import numpy as np

from hsa._base.checks import Array
from hsa._base.filters import compute_rfft_frequencies
from hsa._data.noise_power import compute_band_weights, compute_equivalent_white_power
from hsa._likelihood import WorkingResponse
from hsa._stages.pixelwise import ZERO, compute_residual, run_kernel
from hsa._stages.windows import extract_weak_components

WINDOW = (32, 32)
BANDS = (0, 2, 4, 7, 12, 17)  # edges among the window's frequencies along each axis; the network gets each band's power
MIN_RELATIVE_POWER = 1e-3  # relative to the equivalent white power
MAX_RESIDUAL_SIGMAS = 8.0  # the chain's mean is clipped to this distance from the data
SHRINKAGE = 3.5  # the ratio to the noise power at which Fourier shrinkage halves a coefficient
MAX_FEATURE = 4.0  # the limit of compressed differences, which keeps them within the training range
MAX_SKEW = 2.0
ADJACENT_OFFSETS = (-1, 1, -2, 2)  # of the slices whose data the network reads in a volume
RESIDUAL_CHANNEL, FOURIER_CHANNEL, GUIDE_CHANNEL, ADJACENT_CHANNEL = 3, 4, 7, 9
INPUT_CHANNEL_COUNT = ADJACENT_CHANNEL + len(ADJACENT_OFFSETS)
PRIORS = ("hard_edges", "soft_edges", "depth", "smooth", "graphics", "photo")
_BAND_WEIGHTS = compute_band_weights(compute_rfft_frequencies(WINDOW))


class NetworkInputs(NamedTuple):
    """Images of one opponent channel, which broadcast to (frames, rows, columns)."""

    mean: Array  # the chain's
    sigma: Array
    residual: Array  # data minus mean, in sigmas
    fourier_residual: Array  # the same for the Fourier shrinkage estimate, whose support exceeds any clique
    weight: Array  # 1 where measured, 0 where missing
    skew: Array
    adjacent_residuals: Array | None  # each adjacent slice's data minus `mean`, in sigmas, along a first axis


class SliceBatch(NamedTuple):
    """2-D images for the network, as (opponent channels, images, rows, columns). The last three are of volumes."""

    mean: Array  # the chain's
    working: WorkingResponse
    power: Array  # noise power / `working.sigma**2`, at the frequencies of `WINDOW`
    slice_correlation: Array | None = None  # of the noise of adjacent slices
    removed_noise: Array | None = None  # what 3-D Fourier shrinkage removes from the data, if it was requested
    adjacent: AdjacentSlices | None = None


class AdjacentSlices(NamedTuple):
    data: Array  # (opponent channels, `ADJACENT_OFFSETS`, images, rows, columns)
    mean_luminance: Array  # the chain's, averaged over the two nearest slices


def compute_white_power(power: Array) -> Array:
    return np.maximum(compute_equivalent_white_power(power, _BAND_WEIGHTS), MIN_RELATIVE_POWER**2)


def build_network_inputs(
    batch: SliceBatch, channel: int, prior: str, use_fourier_estimate: bool, threads: int = 1
) -> tuple[NetworkInputs, Array]:
    """Return the images of one opponent channel, and the conditioning vector of each along a last axis.

    The vector starts with the log noise power of each band, as (rows, columns).
    """
    data, sigma, weight, skew, power = (x[channel % len(x)] for x in (*batch.working, batch.power))
    power = np.broadcast_to(power, (len(power), WINDOW[0], WINDOW[1] // 2 + 1))
    white_power = compute_white_power(power)
    power = np.maximum(power / white_power, MIN_RELATIVE_POWER)
    sigma = (sigma * np.sqrt(white_power)).astype(batch.mean.dtype)
    removed_noise = None if batch.removed_noise is None else batch.removed_noise[channel]
    if removed_noise is None and use_fourier_estimate:
        removed_noise = extract_weak_components(data, sigma, power, WINDOW, SHRINKAGE, threads)
    residual, mean = np.empty(data.shape, sigma.dtype), np.empty(data.shape, sigma.dtype)
    inputs, outputs = (data, batch.mean[channel], sigma), (residual, mean)
    if removed_noise is None:
        fourier_residual = residual
        run_kernel("residuals", (*inputs, ZERO), outputs, (MAX_RESIDUAL_SIGMAS,), threads)
    else:
        fourier_residual = np.empty_like(residual)
        run_kernel("residuals", (*inputs, removed_noise), (*outputs, fourier_residual), (MAX_RESIDUAL_SIGMAS,), threads)
    adjacent = None
    if batch.adjacent is not None:
        adjacent = compute_residual(batch.adjacent.data[channel], mean, sigma, MAX_RESIDUAL_SIGMAS, threads)

    widths = np.diff(BANDS)
    bands = np.add.reduceat(np.add.reduceat(power[:, : BANDS[-1]], BANDS[:-1], 1), BANDS[:-1], 2)
    correlation = batch.slice_correlation
    columns = [
        np.log(bands / np.outer(widths, widths)).reshape(len(bands), -1) / 4,
        np.maximum(np.log(white_power[:, 0]) / 2, -3),
        np.zeros((1, 1)) if correlation is None else correlation[channel % len(correlation), :, 0],
        np.array([[len(batch.mean) > 1, channel > 0, *(prior == name for name in PRIORS), adjacent is not None]]),
    ]
    conditioning = np.concatenate([np.broadcast_to(x, (len(data), x.shape[1])) for x in columns], 1, dtype=np.float32)
    return NetworkInputs(mean, sigma, residual, fourier_residual, weight, skew, adjacent), conditioning


def build_luminance_guide(batch: SliceBatch) -> Array | None:
    """Return a second image with the luminance's edges: the chrominance, or the mean of the adjacent slices."""
    if len(batch.mean) > 1:
        return batch.mean[1:].sum(0) / math.sqrt(len(batch.mean) - 1)
    return None if batch.adjacent is None else batch.adjacent.mean_luminance


def count_input_channels(inputs: NetworkInputs, guide: tuple[Array, Array] | None) -> int:
    """Return the number of leading channels that may be nonzero."""
    if inputs.adjacent_residuals is not None:
        return INPUT_CHANNEL_COUNT
    if guide is not None:
        return ADJACENT_CHANNEL
    return GUIDE_CHANNEL if inputs.skew.any() else GUIDE_CHANNEL - 1


def write_input_channels(
    inputs: NetworkInputs, guide: tuple[Array, Array] | None, out: Array, threads: int = 1
) -> None:
    """Write the network's input into `out`, as (`count_input_channels` or more, frames, rows, columns).

    The channels are the mean's differences down and across and its Laplacian, which are compressed to `MAX_FEATURE`;
    the residual, the Fourier residual, the weight and the skewness; the guide's differences; the adjacent residuals.
    `guide` is an image and its sigma: for chrominance the restored luminance, else from `build_luminance_guide`.
    """
    images, limits = (np.ascontiguousarray(inputs.mean), *inputs[1:6]), (MAX_FEATURE, MAX_RESIDUAL_SIGMAS, MAX_SKEW)
    run_kernel("input_channels", images, tuple(out[:GUIDE_CHANNEL]), limits, threads)
    guide_channels = out[GUIDE_CHANNEL:ADJACENT_CHANNEL]
    if guide is None:
        guide_channels[...] = 0
    else:
        run_kernel("gradients", (np.ascontiguousarray(guide[0]), guide[1]), tuple(guide_channels), limits, threads)
    out[ADJACENT_CHANNEL:] = 0 if inputs.adjacent_residuals is None else inputs.adjacent_residuals
