"""Estimate and subtract the offsets of whole rows or columns, given their standard deviation."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hsa._base.checks import Array
from hsa._base.control_points import interpolate_linear
from hsa._base.filters import slice_axis, smooth_box
from hsa._base.quantiles import compute_masked_median
from hsa._data.layout import find_retained_axes
from hsa._data.observation import Observation

# In standard deviations of the offsets:
PROFILE_STEP_STD = 0.1  # the expected change of the image's own profile from line to line
EDGE_STEP = 3.5  # a larger step is an edge of the image
MIN_INDEPENDENT_STD = 0.01  # of the offsets that remain without the periodic part
MEDIAN_STEP = 0.954  # the median absolute difference of two independent offsets
# In cycles per line. Clock interference reaches this band, and gratings rarely do, as optics attenuate them there.
MIN_INTERFERENCE_FREQUENCY = 0.35
FREQUENCY_OVERSAMPLING = 32
INTERFERENCE_SEGMENT_COUNT = 3  # all of which must hold the sinusoid
MAX_STEP_RATIO = 3.0  # to the median absolute step; a sinusoid's largest is 1.41
ITERATION_COUNT = 6
GAIN_WINDOW = (1, 3, 9)  # for `smooth_box`: 27 pixels a side
GAIN_STD = 0.3  # the prior of the local factor on the offsets, around 1
MAX_GAIN = 3.0
SEGMENT_LENGTH, SEGMENT_STEP = 32, 16  # pixels along a line
STREAK_STD_FACTOR = 1.5  # of their prior over the robust measurement, as their strength is uneven
STREAK_SAMPLING_ERROR = 12.0  # three standard errors of a log ratio of median squares, times the root of their count


def _solve_tridiagonal(lower: Array, diagonal: Array, upper: Array, right: Array) -> Array:
    """Solve along the last axis by parallel cyclic reduction. `lower[..., 0]` and `upper[..., -1]` are 0."""
    distance = 1
    while distance < right.shape[-1]:
        before, after = (
            [np.roll(x, shift, -1) for x in (lower, diagonal, upper, right)] for shift in (distance, -distance)
        )
        a, b = -lower / before[1], -upper / after[1]
        diagonal, right = diagonal + a * before[2] + b * after[0], right + a * before[3] + b * after[3]
        lower, upper, distance = a * before[0], b * after[2], 2 * distance
    return right / diagonal


def _estimate_line_differences(values: Array, measured: Array, sigma: Array) -> tuple[Array, Array]:
    """Return the robust mean step from each line along the last axis to the next, and its number of pixel pairs."""
    steps, known = np.diff(values, axis=-2), measured[slice_axis(values.ndim - 2, 1, None)] & measured[..., :-1, :]
    median = compute_masked_median(steps, known)
    # Nearly a plain mean, whose errors cancel from step to step. An edge shows in a few pixels of a line together.
    z_scores = np.where(known, steps - median, 0) / np.maximum(sigma[..., 1:, :], 1e-9)
    along_lines = smooth_box(z_scores.reshape(1, -1, z_scores.shape[-1]), 1, 3).reshape(z_scores.shape)
    inside = known & (np.abs(z_scores) < 5) & (np.abs(along_lines) < 1.3)
    count = inside.sum(-1)
    return median[..., 0] + np.where(inside, steps - median, 0).sum(-1) / np.maximum(count, 1), count


def split_alternation(x: Array, usable: Array) -> tuple[Array, Array]:
    """Return the median amplitude of `(-1) ** index` along the last axis of `x`, and `x` without that component."""
    signs = (-1.0) ** np.arange(x.shape[-1])
    amplitude = compute_masked_median(x * signs, usable)
    return amplitude, x - amplitude * signs


def fit_interference(steps: Array, usable: Array) -> Array:
    """Return the offsets of the strongest fine sinusoid that spans all lines, from `steps` along the last axis."""
    length = steps.shape[-1]
    limit = MAX_STEP_RATIO * compute_masked_median(np.abs(steps), usable)
    steps, size = np.where(usable, np.clip(steps, -limit, limit), 0), FREQUENCY_OVERSAMPLING * length
    first, stop = int(MIN_INTERFERENCE_FREQUENCY * size), size // 2 - FREQUENCY_OVERSAMPLING  # short of an alternation
    if first >= stop:
        return np.zeros((*steps.shape[:-1], length + 1))
    frequency = (first + np.abs(np.fft.rfft(steps, size)[..., first:stop]).argmax(-1, keepdims=True)) / size
    phasors = np.exp(2j * np.pi * frequency * np.arange(length + 1))
    starts = np.arange(INTERFERENCE_SEGMENT_COUNT) * length // INTERFERENCE_SEGMENT_COUNT
    sums, counts = (np.add.reduceat(x, starts, -1) for x in (steps / phasors[..., :-1], 1.0 * usable))
    phase = np.exp(1j * np.angle(sums.sum(-1, keepdims=True)))
    amplitude = (2 * (sums / phase).real / np.maximum(counts, 1)).min(-1, keepdims=True).clip(0)
    return (amplitude * phase * phasors / (phasors[..., 1:2] - 1)).real


def _split_offsets(steps: Array, usable: Array) -> tuple[Array, Array]:
    """Split offsets of unit variance: return the periodic part, and the standard deviation of the rest."""
    interference = fit_interference(steps, usable)
    step_amplitude, remainder = split_alternation(steps - np.diff(interference), usable)
    measured_std = compute_masked_median(np.abs(remainder), usable) / MEDIAN_STEP
    periodic = interference - step_amplitude / 2 * (-1.0) ** np.arange(steps.shape[-1] + 1)
    variance = (periodic**2).mean(-1, keepdims=True)
    independent_std = np.maximum(np.sqrt(1 - np.minimum(variance, 1)), measured_std.clip(MIN_INDEPENDENT_STD, 1))
    return periodic / np.sqrt(np.maximum(variance, 1)), independent_std


def estimate_line_offsets(values: Array, measured: Array, sigma: Array, offset_std: Array) -> Array:
    """Return the offset of each line along the last axis: a periodic part, and an independent one.

    The steps between lines are those of the offsets plus those of the image, which are small except at a few edges.
    Each iteration solves for the most probable offsets, and reduces the weight of the steps that they do not explain.
    """
    unit = np.where(offset_std > 0, offset_std, 1)
    sigma = np.broadcast_to(sigma / unit, values.shape)
    steps, count = _estimate_line_differences(values / unit, measured, sigma)
    periodic, independent_std = _split_offsets(steps, count > 0)
    steps, sigma = (steps - np.diff(periodic)) / independent_std, sigma / independent_std[..., None]
    sampling_variance = (sigma[..., 1:, :] ** 2).mean(-1) / np.maximum(count, 1)
    ends = [(0, 0)] * (steps.ndim - 1) + [(1, 1)]
    weights, residual = (count > 0) / (1 + np.minimum(np.abs(steps) / EDGE_STEP, 1e3) ** 12), np.zeros(1)
    for _ in range(ITERATION_COUNT):
        stiffness = np.pad(weights / (PROFILE_STEP_STD**2 + 0.2 * sampling_variance + residual**2), ends)
        right_side = stiffness * np.pad(steps, ends)
        before, after = stiffness[..., :-1], stiffness[..., 1:]
        offsets = _solve_tridiagonal(-before, 1 + before + after, -after, right_side[..., :-1] - right_side[..., 1:])
        residual = steps - np.diff(offsets)
    offsets *= independent_std / (1 + sampling_variance.mean(-1, keepdims=True))
    return (periodic + offsets)[..., None] * offset_std


def _fit_local_gain(values: Array, measured: Array, sigma: Array, offsets: Array) -> Array:
    """Return the factor on `offsets` at each pixel. It differs from 1 for stripes of gain, and under a tone curve.

    It is a local regression of the second differences across the lines on those of the offsets.
    """
    if values.shape[-2] < 3:
        return np.ones(1)
    unit = np.maximum(sigma[..., 1:-1, :], 1e-9) * np.sqrt(6)
    expected, observed = (np.clip(np.diff(x, 2, -2) / unit, -1e6, 1e6) for x in (offsets, values))
    residual = np.where(measured[..., :-2, :] & measured[..., 1:-1, :] & measured[..., 2:, :], observed - expected, 1e6)
    weights = expected / (1 + residual**2 / (9 + 4 * expected**2)) ** 2  # an edge of the image has little weight
    terms = np.float32([weights * residual, weights * expected])
    covariance, variance = smooth_box(terms.reshape(2, -1, *terms.shape[-2:]), *GAIN_WINDOW).reshape(terms.shape)
    gain = 1 + covariance / (variance + GAIN_STD**-2 / 9 ** len(GAIN_WINDOW))
    return np.pad(gain.clip(0, MAX_GAIN), [(0, 0)] * (gain.ndim - 2) + [(1, 1), (0, 0)], "edge")


def _view_segments(x: Array, step: int) -> Array:
    """View (..., lines, pixels) as (..., segments, lines, `SEGMENT_LENGTH`), with segments `step` pixels apart."""
    return sliding_window_view(x, SEGMENT_LENGTH, -1)[..., ::step, :].swapaxes(-3, -2)


def _measure_segment_std(values: Array, measured: Array) -> tuple[Array, Array]:
    """Return the robust standard deviation of independent offsets of the lines' segments, and the segment count."""
    known = _view_segments(measured, SEGMENT_LENGTH).all(-1)
    known = (known[..., 2:] & known[..., 1:-1] & known[..., :-2]).reshape(*known.shape[:-2], -1)
    curvature = np.diff(_view_segments(np.where(measured, values, 0), SEGMENT_LENGTH).mean(-1), 2)
    std = compute_masked_median(np.abs(curvature).reshape(known.shape), known) / (np.sqrt(3) * MEDIAN_STEP)
    return std[..., None], known.sum(-1)[..., None, None]


def _estimate_streaks(values: Array, measured: Array, sigma: Array, offset_std: Array) -> Array:
    """Return the part of the offsets that drifts along each line. `values` is without the constant part.

    Its variance is that of segments of the lines, less that of segments across them, which hold only noise and texture.
    """
    if min(values.shape[-2:]) < 2 * SEGMENT_LENGTH:
        return np.zeros(1)
    unit = np.where(offset_std > 0, offset_std, 1)
    along, along_count = _measure_segment_std(values / unit, measured)
    across, across_count = _measure_segment_std((values / unit).swapaxes(-2, -1), measured.swapaxes(-2, -1))
    margin = np.exp(STREAK_SAMPLING_ERROR / np.sqrt(np.minimum(along_count, across_count) + 1))
    std = offset_std * np.sqrt(((along - margin**0.5 * across) * (along + across)).clip(0, 1)) * (across_count > 0)
    if not std.any():
        return np.zeros(1)
    sigma = np.maximum(sigma, across * unit * SEGMENT_LENGTH**0.5)  # Texture is noise to this estimate.
    segments, is_known, sigma = (_view_segments(x, SEGMENT_STEP) for x in (values, measured, sigma))
    offsets = estimate_line_offsets(segments, is_known, sigma, STREAK_STD_FACTOR * std[..., None])[..., 0].swapaxes(
        -2, -1
    )
    position = (np.arange(values.shape[-1]) - (SEGMENT_LENGTH - 1) / 2) / SEGMENT_STEP
    return interpolate_linear(offsets, offsets.ndim - 1, position / (offsets.shape[-1] - 1))


def remove_stripes(source: Observation, noise: Any, values: Array, sigma: Array, unmeasured: Array | None) -> None:
    """Subtract the offsets in place. Rows run along the user's last spatial axis, and columns along the one before."""
    retained, last = find_retained_axes(source), len(source.axes.spatial) - 1
    if not {last - 1, last} <= set(retained):
        return
    row_axis, column_axis = (2 + retained.index(axis) for axis in (last - 1, last))
    measured = np.broadcast_to(sigma > 0 if unmeasured is None else (sigma > 0) & ~unmeasured, values.shape)
    for std, order in ((noise.row_offsets, (row_axis, column_axis)), (noise.column_offsets, (column_axis, row_axis))):
        if np.any(std):
            offset_std = np.array(std, ndmin=values.ndim).mean(order, keepdims=True)
            lines, is_measured, *stds = (np.moveaxis(x, order, (-2, -1)) for x in (values, measured, sigma, offset_std))
            offsets = estimate_line_offsets(lines, is_measured, *stds)
            line_sigma = np.broadcast_to(stds[0], lines.shape)
            corrected = lines - is_measured * _fit_local_gain(lines, is_measured, line_sigma, offsets) * offsets
            corrected -= is_measured * _estimate_streaks(corrected, is_measured, line_sigma, stds[1])
            if noise.min_intensity is not None:  # no lower than the model allows, or than the data already was
                lowest = np.moveaxis(np.array(noise.min_intensity, ndmin=values.ndim), order, (-2, -1))
                corrected = np.maximum(corrected, np.minimum(lines, lowest))
            lines[...] = corrected
