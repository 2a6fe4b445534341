"""Residual tests: whatever part of the residual the noise model cannot explain is added to the estimate.

The residual is tested at every pixel and scale, and then at every frequency of overlapping windows.
"""

import functools
import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hsa._base import filters
from hsa._base.array_pool import Allocator, ArrayPool
from hsa._base.checks import Array
from hsa._base.filters import compute_rfft_frequencies
from hsa._data.normalised import NormalisedData
from hsa._likelihood import WorkingResponse
from hsa._stages import scales
from hsa._stages.batches import compute_component_power, iterate_batches, select_component
from hsa._stages.opponent import mix_channels, to_opponent_channels
from hsa._stages.pixelwise import compute_residual, limit_threads, run_kernel
from hsa._stages.scales import MIN_POWER, PowerAt
from hsa._stages.windows import extract_strong_components, select_test_window

# Between the two values of each pair, the restored fraction of the residual rises from 0 to 1.
# Noise exceeds the first z-score at one pixel in ten million, and a 9-sigma spot nearly always exceeds the second.
POINTWISE_Z_RANGE = (5.3, 7.0)
# There are fewer independent means than pixels, and a false positive restores less noise.
MEAN_Z_RANGE = (4.5, 5.8)
# Relative to the noise power: noise exceeds the first at one Fourier coefficient in 160,000.
POWER_RATIO_RANGE = (12.0, 20.0)
SCALE_COUNT = 5  # the widest is a mean over 31 pixels along each axis
PEAK_DISTANCES = (1, 3, 6)  # by scale: the distance at which a peak's prominence is measured
MAX_NOISE_UNDERESTIMATE = 1.5  # the factor by which a model may underestimate local noise; more is signal
WINDOW_SIDES = {1: 512, 2: 64, 3: 32}  # by the number of axes


@dataclass(frozen=True)
class ResidualTests:
    peak_scale_count: int  # of the finest scales, at which a peak of the data is significant whatever its residual


class _Filters(NamedTuple):
    """The filters of the multiscale test, on arrays of shape (frames, *spatial)."""

    threads: int
    allocate: Allocator

    def smooth_box(self, x: Array, distances: tuple[int, ...], padded: bool = True) -> Array:
        """With zero padding, the noise variance at a border is no larger than in the interior."""
        if not distances:
            return x
        return filters.smooth_box(x[None], *distances, padded=padded, threads=self.threads, allocate=self.allocate)[0]

    def compute_local_power(self, mean: Array, std: Array, scale: int) -> Array:
        """Return the local mean square of `mean / std`, which is nominally 1.

        It is a mean over a grid with the stride of `scale`. One grid serves all pixels, which take its nearest point.
        """
        stride = 2**scale
        starts = [(n - 1) % stride // 2 for n in mean.shape[1:]]
        sampled = mean[:, *(slice(start, None, stride) for start in starts)]
        power = self.allocate(sampled.shape, mean.dtype)
        run_kernel("square_z_scores", (sampled, std), (power,), (2 * MAX_NOISE_UNDERESTIMATE,), self.threads)
        power = self.smooth_box(power, scales.get_tap_distances(SCALE_COUNT - 1), padded=False)
        for axis in range(mean.ndim - 1, 0, -1) if scale else ():
            nearest = (np.arange(mean.shape[axis]) - starts[axis - 1] + stride // 2) // stride
            power = power.take(nearest, axis, self.allocate(mean.shape, mean.dtype) if axis == 1 else None, "clip")
        return power

    def subtract_within(self, residual: Array, part: Array, support: Array, radii: tuple[int, ...]) -> None:
        """Subtract `part` from `residual`, weighted by the maximum of `support` within `radii`."""
        if radii:
            support = filters.dilate_box(support[None], *radii, threads=self.threads, allocate=self.allocate)[0]
        run_kernel("multiply_add", (residual, support, part), (residual,), (-1,), self.threads)


def _test_multiscale_means(
    residual: Array, working: WorkingResponse, noise_power: PowerAt, peak_scale_count: int, threads: int
) -> None:
    """Subtract from `residual` what is significant at any scale, over the whole support of that scale's mean.

    An estimate may lower a peak by too little to show in the residual, so the peaks of the data are tested too, at the
    first `peak_scale_count` scales.
    """
    ndim, mean, data = residual.ndim - 1, residual, working.data
    box = _Filters(threads, ArrayPool().allocate)
    for scale, factor in enumerate(scales.compute_variance_ratios(noise_power, ndim, SCALE_COUNT)):
        distances = scales.get_tap_distances(scale)
        finer, mean = mean, box.smooth_box(mean, distances[-1:])
        std = np.sqrt(factor * scales.compute_covariance(scale, scale, ndim)).astype(residual.dtype)
        low, high = MEAN_Z_RANGE if scale else POINTWISE_Z_RANGE
        tail = scales.compute_skewness_ratio(scale, ndim) * (low**2 - 1) / 6  # the shift of `low` per unit of skewness
        parameters = low, high, tail, MAX_NOISE_UNDERESTIMATE**2
        if run_kernel("exceeds", (mean, low * std), (), (), threads):
            support = box.compute_local_power(mean, std, scale)
            if run_kernel("mean_support", (mean, working.skew, std), (support,), parameters, threads):
                box.subtract_within(residual, finer, support, distances)
                if scale + 1 < SCALE_COUNT:
                    mean = box.smooth_box(residual, distances)
        if scale < peak_scale_count:
            data = box.smooth_box(data, distances[-1:], padded=False)
            support = filters.compute_prominence(data, PEAK_DISTANCES[scale], box.allocate)
            z_factor = (working.weight > 0) / (working.sigma * std)
            if run_kernel("peak_support", (mean, working.skew, z_factor), (support,), parameters, threads):
                box.subtract_within(residual, mean, support, (*distances, 1) if scale else ())
                mean = box.smooth_box(residual, distances)


def _add_border_leakage(power: Array, sides: tuple[int, ...]) -> Array:
    """Return `power`, raised where the periodogram of smooth noise that ends at a border exceeds it."""
    axes = tuple(range(-len(sides), 0))
    if not np.ptp(power, axes).any():
        return power
    shape = (*power.shape[: -len(sides)], *sides[:-1], sides[-1] // 2 + 1)
    lag_window = functools.reduce(np.multiply.outer, [1 - np.abs(np.fft.fftfreq(side)) for side in sides])
    covariance = np.fft.irfftn(np.broadcast_to(power, shape), sides, axes)
    return np.maximum(power, np.fft.rfftn(covariance * lag_window, axes=axes).real)


def _test_periodogram(residual: Array, noise_power: PowerAt, threads: int) -> Array:
    """Return the significant Fourier components of `residual`."""
    max_side = WINDOW_SIDES[residual.ndim - 1]
    sides = select_test_window(residual.shape[1:], max_side)
    power = _add_border_leakage(np.maximum(noise_power(compute_rfft_frequencies(sides)), MIN_POWER), sides)
    return extract_strong_components(residual, power, max_side, POWER_RATIO_RANGE, MAX_NOISE_UNDERESTIMATE**2, threads)


def add_significant_residual(
    estimate: Array,
    working: WorkingResponse,
    noise_power: PowerAt,
    peak_scale_count: int,
    threads: int = 1,
) -> Array:
    """Return `estimate`, of shape (frames, *spatial), plus the part of its residual that noise cannot explain."""
    data, sigma = working.data, working.sigma
    residual = compute_residual(data, estimate, sigma, np.inf, threads)
    filter_threads = limit_threads(threads, residual, operand_count=4)  # a filter reads three and writes one
    _test_multiscale_means(residual, working, noise_power, peak_scale_count, filter_threads)
    components = _test_periodogram(residual, noise_power, threads)
    run_kernel("restore_residual", (data, estimate, sigma, residual, components), (residual,), (), threads)
    return residual


def restore_residual_signal(image: Array, normalised: NormalisedData, tests: ResidualTests, threads: int = 1) -> Array:
    """Return `image` with the significant part of its residual, tested in each opponent channel."""
    opponent_image, response, inverse = to_opponent_channels(image, normalised.compute_working_response(image))

    def test_component(k: int, batch: slice) -> Array:
        select = functools.partial(select_component, k, batch)
        return add_significant_residual(
            select(opponent_image),
            WorkingResponse(*map(select, response)),
            functools.partial(compute_component_power, k, batch, normalised),
            tests.peak_scale_count,
            threads,
        )

    parts = list(itertools.product(range(len(image)), iterate_batches(normalised.shape)))
    if len(parts) == 1:
        return test_component(*parts[0])[None]
    result = np.empty_like(opponent_image)
    for k, batch in parts:
        result[k, batch] = test_component(k, batch)
    return result if len(image) == 1 else image + mix_channels(inverse, result - opponent_image)
