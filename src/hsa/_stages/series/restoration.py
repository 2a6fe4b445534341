"""Restore a series: a low-rank model, each frame alone and motion-compensated neighbours, fused by their local risk."""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._base.progress import Progress, split_progress
from hsa._base.seeds import Seed
from hsa._data.axes import resolve_axes
from hsa._data.normalised import NormalisedData, normalise_observation
from hsa._data.observation import Observation
from hsa._platform import runtime
from hsa._platform.concurrency import map_concurrently
from hsa._stages import error_model
from hsa._stages.batches import compute_component_power, select_frames
from hsa._stages.denoising import postprocess_estimate
from hsa._stages.series.fusion import Candidate, blend_candidates, fuse_candidates
from hsa._stages.series.linearisation import fit_components, linearise_data
from hsa._stages.series.low_rank import add_local_components, restore_components
from hsa._stages.series.motion import restore_with_neighbours
from hsa._stages.series.remainder import add_remainder
from hsa._stages.series.settings import NamedDenoising, SeriesDenoising
from hsa._stages.series.validity import (
    favour_frames,
    weigh_frame_estimates,
    weigh_shared_noise,
    weigh_skewed_noise,
    weigh_small_gain,
)
from hsa._stages.uncertainty import estimate_std
from hsa.noise import Gaussian

# The last fusion decides whether the series helps at all. Its preference exceeds the calibration's error, and its
# weight is nearly uniform, so that unrelated frames lose nothing.
PILOT_PREFERENCE, FINAL_PREFERENCE, FINAL_WEIGHT_PRECISION = 1.1, 1.8, 1000.0
GROUP_PIXELS = 2**17  # of the images that are restored together; groups run concurrently
MEAN_SQUARE_FACTOR = 1.2  # on a variance that is calibrated for 90% intervals, as errors have heavier tails


class SeriesUncertainty(NamedTuple):
    mean: Array
    std: Array
    correlation_length: Array  # of each frame's own error; see `error_model.compute_correlation_length`
    shared_fraction: Array  # of the variance, which all frames have in common
    shared_length: Array  # the correlation length of that part


@dataclass(frozen=True)
class _SpatialDenoiser:
    """Restores linear combinations of the frames of `normalised`, whose noise is Gaussian with the same spectrum."""

    normalised: NormalisedData
    settings: NamedDenoising
    seed: Seed
    threads: int
    progress: Progress

    def restore_frames(self, frames: NormalisedData) -> Candidate:
        method, prior_name = self.settings.denoising, self.settings.prior_name
        mean, std, _ = estimate_std(frames, method, prior_name, self.seed, self.threads, self.progress)
        fraction = np.broadcast_to((std / frames.compute_working_response(mean).sigma) ** 2, mean.shape)
        # It saturates at 1, where the estimate is the data.
        fraction = MEAN_SQUARE_FACTOR * fraction / (1 + (MEAN_SQUARE_FACTOR - 1) * np.minimum(fraction, 1))
        variance = (fraction * frames.term.compute_std_at(frames.measurements, mean) ** 2).astype(mean.dtype)
        return Candidate(mean, variance, variance, np.zeros((), mean.dtype))

    def restore_images(self, images: Array, variance: Array) -> tuple[Array, Array]:
        frame_count = images.shape[1]
        group_count = min(math.ceil(images[0].size / GROUP_PIXELS), frame_count)
        worker_count, threads = runtime.partition_threads(self.threads, group_count, group_count)

        def restore_group(index: int) -> tuple[Array, Array]:
            group = slice(frame_count * index // group_count, frame_count * (index + 1) // group_count)
            denoiser = replace(self, seed=self.seed.spawn_child(index), threads=threads, progress=None)
            return denoiser._restore_group(images[:, group], select_frames(variance, group))

        if group_count == 1:
            return self._restore_group(images, variance)
        results = []
        for result in map_concurrently(restore_group, range(group_count), worker_count):
            results.append(result)
            if self.progress:
                self.progress(len(results) / group_count)
        restored, error_variance = (np.concatenate(parts, 1) for parts in zip(*results, strict=True))
        return restored, error_variance

    def _restore_group(self, images: Array, variance: Array) -> tuple[Array, Array]:
        power = self.normalised.power
        noise = Gaussian(
            np.sqrt(variance),
            spectrum=None if power.log_spectrum is None else np.exp(power.log_spectrum.mean(1, keepdims=True)),
            correlation=0.0 if power.correlation is None else float(power.correlation.mean()),
        )
        axes = resolve_axes(images.shape, 0, tuple(filters.get_spatial_axes(images)), self.normalised.spacing)
        frames = normalise_observation(Observation(images, axes, noise))
        mean, _, error_variance, _ = self.restore_frames(frames)
        return frames.denormalise(mean), frames.from_canonical_layout(error_variance * frames.unit**2)


def _apply_residual_tests(
    candidate: Candidate, normalised: NormalisedData, settings: SeriesDenoising, threads: int
) -> Candidate:
    method = replace(settings.final.denoising, residual_tests=settings.residual_tests)
    std = normalised.term.compute_std_at(normalised.measurements, candidate.image)
    sigma = np.maximum(normalised.sigma, std).astype(candidate.image.dtype)
    image = postprocess_estimate(candidate.image.copy(), replace(normalised, sigma=sigma), method, threads)
    # Where the tests replace the estimate by the data, the error is that of the data.
    variance = np.maximum(candidate.error_variance, np.minimum((image - candidate.image) ** 2, sigma**2))
    return candidate._replace(image=image, error_variance=variance)


def restore_series(
    normalised: NormalisedData, settings: SeriesDenoising, seed: Seed, threads: int, progress: Progress = None
) -> Candidate:
    methods = settings.final, settings.pilot, settings.pilot, settings.final, settings.final
    leading_denoiser, trailing_denoiser, pilot_denoiser, motion_denoiser, frame_denoiser = (
        _SpatialDenoiser(normalised, method, seed.spawn_child(key), threads, report)
        for key, (method, report) in enumerate(zip(methods, split_progress(progress, [3, 1, 1, 5, 2]), strict=True))
    )
    components, samples = fit_components(normalised)
    independent_weight = max(weigh_shared_noise(normalised), weigh_skewed_noise(components, samples))
    if independent_weight == 1:
        return frame_denoiser.restore_frames(normalised)
    result = restore_components(components, samples, leading_denoiser.restore_images, trailing_denoiser.restore_images)
    motion_weight, small_gain_weight = weigh_frame_estimates(components, result, samples), 0.0
    result = add_remainder(add_local_components(result, samples, threads), samples)
    if motion_weight > 0:
        frames = favour_frames(pilot_denoiser.restore_frames(normalised), samples, PILOT_PREFERENCE)
        pilot = fuse_candidates(result, frames, samples)
        samples = linearise_data(normalised, pilot.image)
        merged = restore_with_neighbours(
            samples, pilot, settings.neighbour_radius, motion_denoiser.restore_images, threads
        )
        fused = fuse_candidates(merged, pilot, samples)
        small_gain_weight, no_gain_weight = (motion_weight * x for x in weigh_small_gain(fused, frames, samples))
        independent_weight = max(independent_weight, no_gain_weight)
        result = blend_candidates(result, fused, motion_weight)
    result = _apply_residual_tests(result, normalised, settings, threads)
    if small_gain_weight > 0 or independent_weight > 0:
        frames = frame_denoiser.restore_frames(normalised)
        favoured = favour_frames(frames, samples, FINAL_PREFERENCE)
        fused = fuse_candidates(result, favoured, samples, FINAL_WEIGHT_PRECISION)
        result = blend_candidates(blend_candidates(result, fused, small_gain_weight), frames, independent_weight)
    return result


def estimate_series_uncertainty(
    normalised: NormalisedData, settings: SeriesDenoising, seed: Seed, threads: int, progress: Progress = None
) -> SeriesUncertainty:
    image, _, variance, shared_variance = restore_series(normalised, settings, seed, threads, progress)
    shared_variance = np.minimum(shared_variance, variance)
    # The shared error is that of a mean over the frames, whose noise variance is smaller by their number.
    lengths = np.empty((2, *normalised.shape), np.uint8)
    for length, part in zip(lengths, (variance - shared_variance, image.shape[1] * shared_variance), strict=True):
        for k, relative_std in enumerate(np.broadcast_to(np.sqrt(part) / normalised.sigma, normalised.shape)):
            compute_power = functools.partial(compute_component_power, k, slice(None), normalised)
            length[k] = error_model.compute_correlation_length(relative_std, compute_power)
    std = np.sqrt(variance if normalised.fixed is None else np.where(normalised.fixed, 0, variance))
    return SeriesUncertainty(image, std, lengths[0], shared_variance / (variance + 1e-30), lengths[1])
