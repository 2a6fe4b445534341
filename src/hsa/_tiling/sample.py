"""A bounded sample of a Dask array or a large series, from which its noise model and its prior are resolved."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from hsa._data.axes import Axes
from hsa._data.crops import CropGrid
from hsa._data.observation import Observation
from hsa._pipeline.arguments import resolve_noise_model, resolve_plan, resolve_prior
from hsa._pipeline.grid import fit_box_sides
from hsa._pipeline.plan import Options, Plan, make_plan
from hsa._platform import runtime
from hsa.noise import Noise
from hsa.priors import Prior

MAX_SAMPLE_SIZE = 2**23  # an array of no more samples is read whole
MAX_FRAME_COUNT = 64
MIN_FRAME_PIXELS = 2**14
# By the number of spatial axes. The counts are odd, so that the centre is read, where a padded image has its data.
CROPS_PER_AXIS = {1: 25, 2: 5, 3: 3}
MAX_CROP_SIDE = {1: 2**16, 2: 256, 3: 64}
MIN_CROP_SIDE = {1: 2**10, 2: 128, 3: 64}
FRAME_TOLERANCE = 0.1  # the relative difference between the parameters of frames that sampling error explains


def _plan_crops(observation: Observation, every_frame: bool, min_frame_pixels: int = MIN_FRAME_PIXELS) -> CropGrid:
    shape, axes = observation.g.shape, observation.axes
    if math.prod(shape) <= MAX_SAMPLE_SIZE:
        return CropGrid(shape, ([0],) * len(shape))
    counts = {axis: shape[axis] for axis in axes.batch}
    channel_count = 1 if axes.channel is None else shape[axes.channel]
    max_frame_count = max(1, min(MAX_FRAME_COUNT, MAX_SAMPLE_SIZE // (MIN_FRAME_PIXELS * channel_count)))
    while not every_frame and math.prod(counts.values()) > max_frame_count:
        longest = max(counts, key=counts.__getitem__)
        counts[longest] = counts[longest] * 3 // 4
    frame_pixels = max(MAX_SAMPLE_SIZE / (math.prod(counts.values()) * channel_count), min_frame_pixels)
    lengths = {axis: shape[axis] for axis in axes.spatial if shape[axis] > 1}
    ndim = max(1, len(lengths))
    count = CROPS_PER_AXIS[ndim]
    while count > 1 and (count * MIN_CROP_SIDE[ndim]) ** ndim > frame_pixels:
        count -= 2
    sides = fit_box_sides(lengths, min(frame_pixels / count**ndim, MAX_CROP_SIDE[ndim] ** ndim))
    sides, counts = sides | dict.fromkeys(counts, 1), counts | dict.fromkeys(lengths, count)
    if axes.series is not None:  # Only consecutive frames predict each other.
        sides[axes.series], counts[axes.series] = counts[axes.series], 1
    return CropGrid.spread_over_array(
        shape, [sides.get(a, n) for a, n in enumerate(shape)], [counts.get(a, 1) for a in range(len(shape))]
    )


def omits_frames(observation: Observation) -> bool:
    """Return whether the sample leaves some frames out."""
    crop_shape = _plan_crops(observation, False).crop_shape
    return any(crop_shape[axis] < observation.g.shape[axis] for axis in observation.axes.batch)


def sample_observation(
    observation: Observation, every_frame: bool = False, min_frame_pixels: int = MIN_FRAME_PIXELS
) -> Observation:
    """Return crops of some frames, side by side and as lazy as `observation`. Its chunks do not affect them."""
    return _plan_crops(observation, every_frame, min_frame_pixels).concatenate_crops(observation)


def resolve_from_sample(
    sample: Observation, shape: tuple[int, ...], prior: Any, effort: float, workers: int | None, is_estimated: bool
) -> tuple[Noise | None, Prior]:
    """Return the noise model for `shape` (None if it is specified, or each block must estimate it) and the prior."""
    prior = resolve_prior(prior, sample, effort, runtime.resolve_thread_count(workers))
    # A sample without noise may have missed the data, in an image that is mostly blank.
    blank = sample.g.shape != shape and not np.all(sample.noise.get_parameters().get("sigma", 1))
    has_every_frame = all(sample.g.shape[axis] == shape[axis] for axis in sample.axes.batch)
    return sample.noise if is_estimated and has_every_frame and not blank else None, prior


def is_sampled_series(observation: Observation) -> bool:
    """Whether a series is sampled in memory too, which bounds the memory and gives the result of a Dask array."""
    return observation.axes.series is not None and observation.g.size > MAX_SAMPLE_SIZE


def resolve_call(observation: Observation, options: Options) -> tuple[Observation, Plan]:
    """Resolve the noise model and the plan of an array in memory. A long series leaves the noise to each block."""
    if not is_sampled_series(observation):
        observation = resolve_noise_model(observation)
        return observation, resolve_plan(make_plan(options, observation), observation)
    is_estimated = observation.noise is None or not observation.noise.is_complete
    sample, prior = resolve_noise_model(sample_observation(observation)), options.prior or "auto"
    noise, prior = resolve_from_sample(
        sample, observation.g.shape, prior, options.effort, options.threads, is_estimated
    )
    observation = observation if noise is None else observation.with_noise(noise)
    return observation, make_plan(replace(options, prior=prior), observation)


def extend_to_all_frames(noise: Noise, shape: tuple[int, ...], axes: Axes) -> Noise | None:
    """Return a sample's `noise` for an array of `shape`, or None if it differs among the sampled frames."""
    shared: dict[str, Any] = {}
    for name, value in noise.get_parameters().items():
        if isinstance(value, np.ndarray):
            sampled_axes = tuple(a for a in axes.batch if value.shape[a] not in (1, shape[a]))
            shared[name] = np.median(value, sampled_axes, keepdims=True)
            if not np.allclose(value, shared[name], FRAME_TOLERANCE, 0):
                return None
    return replace(noise, **shared)
