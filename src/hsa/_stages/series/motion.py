"""Average each frame with its motion-compensated neighbours, where a pilot estimate shows that they match."""

import itertools
from typing import NamedTuple

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._platform.concurrency import map_concurrently
from hsa._stages.series.flow import (
    compose_flows,
    estimate_coarse_flows,
    expand_cells,
    refine_flow,
    upsample_lanczos,
    warp_frames,
)
from hsa._stages.series.fusion import Candidate, Denoiser, Samples

BATCH_PIXELS = 2**15  # of the source frames that are upsampled together
# A local mean squared mismatch halves a neighbour's weight at the harmonic sum of the noise variance and this multiple
# of the pilot's error variance.
MISMATCH_ERROR_FACTOR = 8.0
MAX_OFFSET = 0.5  # in sigmas, between the brightness of two frames
MAX_MISMATCH = 1e6  # keeps its square finite
MISMATCH_DISTANCES = {1: (1, 3), 2: (1, 1), 3: (1,)}
ADAPTATION_FACTOR = 1.2  # on the covariance with the noise, on which the flow and the weights depend too
MISALIGNMENT_FACTOR = 1.5  # on the denoiser's error variance, which leaves out the errors of the flow
PERSISTENT_ERROR_FRACTION = 0.4  # of the error variance: detail that is lost in every frame that shows it
DECORRELATION_SPEED = 1.0  # in pixels per frame, which halves the shared error, as errors move with the scene


class _MergedFrames(NamedTuple):
    mean: Array
    variance: Array  # of the noise in `mean`
    centre_fraction: Array  # of the weight, which each frame has in its own mean
    squared_speed: Array  # in pixels per frame


class _Neighbours(NamedTuple):
    """What a batch of source frames adds to the sums of the `targets` frames at one distance."""

    targets: slice
    total: Array
    weight: Array
    variance: Array
    flow: Array | None  # only between adjacent frames


def _average_channels(x: Array) -> Array:
    return (x if len(x) == 1 else x.mean(0, keepdims=True)).astype(np.float32, copy=False)


def _merge_neighbours(samples: Samples, pilot: Candidate, radius: int, threads: int) -> _MergedFrames:
    channel_count, frame_count = pilot.image.shape[:2]
    ndim, precision = pilot.image.ndim - 2, samples.weight / samples.variance
    batch_size, is_uniform = max(1, BATCH_PIXELS // pilot.image[0, 0].size), not np.ptp(precision)
    spatial_axes = tuple(filters.get_spatial_axes(precision))
    guide_scale = np.sqrt(channel_count / samples.variance.mean())
    scaled_pilot = pilot.image * guide_scale
    guide = _average_channels(scaled_pilot)
    pilot_variance = filters.smooth_box(pilot.error_variance, 1, 2) + 1e-6 * samples.variance
    mismatch_scale = (1 / samples.variance + 1 / (MISMATCH_ERROR_FACTOR * pilot_variance)) / guide_scale**2
    # A missing pixel holds the pilot, which counts only where no neighbour is measured.
    centre_weight = np.maximum(precision, 1e-3 / samples.variance)
    steps = dict(zip((-1, 1), estimate_coarse_flows(guide, threads), strict=True))

    def align_sources(start: int) -> list[_Neighbours]:
        batch, results = slice(start, start + batch_size), []
        upsampled = upsample_lanczos(np.concatenate([samples.data[:, batch], scaled_pilot[:, batch]]))
        upsampled_guide = _average_channels(upsampled[channel_count:])
        for direction, step in steps.items():
            flows = np.zeros_like(step[:, batch])  # from each target frame to its source frame in the batch
            for distance in range(1, radius + 1):
                first = start - direction * distance
                targets = slice(max(first, 0), min(first + flows.shape[1], frame_count))
                if targets.start >= targets.stop:
                    break
                sources = slice(targets.start - first, targets.stop - first)
                flow = compose_flows(step[:, targets], flows[:, sources])
                flows[:, sources] = flow = refine_flow(flow, guide[:, targets], upsampled_guide[:, sources])
                warped = warp_frames(upsampled[:, sources], flow)
                difference = scaled_pilot[:, targets] - warped[channel_count:]
                # It undoes flicker, and the separate centring of each frame. The clip discounts occlusions.
                offset = np.clip(difference, -MAX_OFFSET, MAX_OFFSET).mean(spatial_axes, keepdims=True)
                mismatch = (difference - offset) ** 2 * mismatch_scale[:, targets]
                np.minimum(mismatch, MAX_MISMATCH, out=mismatch)
                mismatch = filters.smooth_box(_average_channels(mismatch), *MISMATCH_DISTANCES[ndim])
                match = 1 / (1 + mismatch**2)
                source_precision = precision[:, batch][:, sources]
                weight = match * (source_precision if is_uniform else warp_frames(source_precision, flow, False))
                total = weight * (warped[:channel_count] + offset / guide_scale)
                results.append(_Neighbours(targets, total, weight, weight * match, flow if distance == 1 else None))
        return results

    total, weight_sum, variance_sum = centre_weight * samples.data, centre_weight.copy(), centre_weight.copy()
    squared_speed = np.zeros_like(steps[1][:1])
    for part in itertools.chain.from_iterable(
        map_concurrently(align_sources, range(0, frame_count, batch_size), threads)
    ):
        total[:, part.targets] += part.total
        weight_sum[:, part.targets] += part.weight
        variance_sum[:, part.targets] += part.variance
        if part.flow is not None:
            squared_speed[:, part.targets] += (part.flow**2).sum(0) / 2
    variance = np.minimum(variance_sum / weight_sum / weight_sum, samples.variance)
    return _MergedFrames(
        total / weight_sum, variance, centre_weight / weight_sum, expand_cells(squared_speed, total.shape[2:])
    )


def restore_with_neighbours(
    samples: Samples, pilot: Candidate, radius: int, denoise: Denoiser, threads: int
) -> Candidate:
    mean, variance, centre_fraction, squared_speed = _merge_neighbours(samples, pilot, radius, threads)
    image, error_variance = denoise(mean, variance)
    covariance = ADAPTATION_FACTOR * error_variance * centre_fraction * samples.variance / variance
    error_variance = MISALIGNMENT_FACTOR * error_variance
    window_fraction = np.minimum(1 / (centre_fraction * mean.shape[1]), 1)
    shared_fraction = PERSISTENT_ERROR_FRACTION + (1 - PERSISTENT_ERROR_FRACTION) * window_fraction
    shared_fraction *= (1 - centre_fraction) / (1 + squared_speed / DECORRELATION_SPEED**2)
    return Candidate(image, covariance, error_variance, shared_fraction * error_variance)
