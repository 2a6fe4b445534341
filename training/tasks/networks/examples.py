"""Examples for the U-Nets: clean crops under new noise, and the network's inputs after the chain."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hsa import scenes
from hsa._base.checks import Array
from hsa._base.seeds import make_seed
from hsa._data.normalised import NormalisedData, normalise_observation
from hsa._data.observation import build_observation
from hsa._pipeline import denoising_plan
from hsa._solvers.chain_mean import compute_chain_mean
from hsa._stages import features, patch_groups
from hsa._stages.denoising import average_passes
from hsa._stages.opponent import to_opponent_channels
from hsa._stages.slices import SliceStack, to_slices
from training.datasets.crops import CONTENT_KINDS, sample_clean_crop
from training.datasets.details import add_details, compute_detail_mask, compute_loss_weights
from training.datasets.source import ImageSource
from training.datasets.volumes import colour_volume, generate_volume_spots, sample_clean_volume
from training.degradations import observations
from training.degradations.scientific import add_extreme_values
from training.degradations.simulators import SIMULATORS
from training.models.unet import BAND_COUNT
from training.sampling import Rng, sample_item, sample_log_uniform, sample_weighted, to_float32
from training.tasks.base import Rows, concatenate_rows, discard_if_nonfinite
from training.tasks.inference import get_denoising
from training.tasks.networks.table import STREAMS

CROP_SIZE, GREY_FRAME_COUNT, COLOUR_FRAME_COUNT = 96, 5, 3
# By the depth of a volume. Most slices of a real volume lie far from its ends, but some volumes are thin.
KEPT_SLICES, DEPTH_WEIGHTS = (
    {12: [0, 1, 3, 4, 5, 6, 7, 8], 5: [0, 1, 2, 3], 3: [0, 1], 2: [0, 1]},
    {12: 8, 5: 1, 3: 1, 2: 1},
)
NOISE_WEIGHTS = {
    "white": 0.56, "simulator": 0.32, "counts": 0.08, "clipped": 0.03, "missing": 0.035, "map": 0.05,
    "speckle": 0.05, "rician": 0.012, "outliers": 0.011,
}  # fmt: skip
# On the weights of content, by generator. Without more blank images, hard edges teach a network to erase faint spots.
CONTENT_FACTORS = {"refinement": {"patterns": 3, "blank": 0.5}, "low_effort": {"hard_edges": 7, "blank": 2.5}}
CROWDED_PROBABILITY = 0.6  # Of hard edges being a whole small scene, and not a crop of a larger one.
STATIONARY_NOISES = ("white", "smoothed", "ct")
CAMERA_NOISES = ("camera", "denoising_camera", "jpeg")
# Scores are reported by content under white noise, and otherwise by noise.
LABELS = (*CONTENT_KINDS, "slice", "chrominance", *(noise for noise in NOISE_WEIGHTS if noise != "white"))
# In sigmas squared. The loss adds it to a crop's error under the logarithm, so that flat crops do not dominate.
LOSS_FLOORS = {"photo": 0.04, "patterns": 0.04, "microscopy": 0.02, "graphics": 0.008, "high_frequency": 0.05}
DEFAULT_LOSS_FLOOR, MIN_PHOTO_PRIOR_LOSS_FLOOR = 0.005, 0.02
CHROMINANCE_FLOOR_FACTOR = 2  # Chrominance errors add to the larger ones of the luminance.


class Plane(enum.IntEnum):
    """The images of a row. The first six are fields of `features.NetworkInputs`."""

    MEAN, SIGMA, RESIDUAL, FOURIER, WEIGHT, SKEW, GUIDE, GUIDE_SIGMA, TARGET, LOSS_WEIGHT = range(10)
    PREVIOUS, NEXT, SECOND_PREVIOUS, SECOND_NEXT = range(10, 14)  # The adjacent residuals.


class Scenario(NamedTuple):
    """What the frames of one example share."""

    content: str
    noise: str
    is_colour: bool
    prior: str
    effort: float
    use_fourier_estimate: bool
    pass_count: int = 0  # Of the installed networks, whose mean result replaces the chain's mean.


@dataclass(frozen=True, eq=False, kw_only=True)
class FramewiseNoiseData(NormalisedData):
    """Data whose frames each have their own noise spectrum, which no noise model can state."""

    window_power: Array  # At the frequencies of `features.WINDOW`.

    def compute_noise_power(self, frequencies: Sequence[Array]) -> Array:
        return self.window_power


class Sample(NamedTuple):
    batch: features.SliceBatch
    target: Array  # (opponent channels, frames, rows, columns)
    loss_weights: Array


def _sample_full_effort(rng: Rng) -> float:
    return 1 if rng.random() < 0.75 else sample_log_uniform(rng, denoising_plan.MIN_FULL_NETWORK_EFFORT, 1)


def _sample_low_effort(rng: Rng) -> float:
    return sample_log_uniform(
        rng, denoising_plan.MIN_QUICK_NETWORK_EFFORT, 1.3 * denoising_plan.MIN_FULL_NETWORK_EFFORT
    )


def _sample_scenario(generator: str, rng: Rng, is_colour: bool | None) -> Scenario:
    factors = CONTENT_FACTORS.get(generator, {})
    while True:
        content = sample_weighted({name: x.weight * factors.get(name, 1) for name, x in CONTENT_KINDS.items()}, rng)
        is_wrong_prior = rng.random() < (0.1 if content == "photo" else 0.2)
        priors = features.PRIORS if is_wrong_prior else CONTENT_KINDS[content].priors
        prior = "pairs" if rng.random() < 0.004 else sample_item(priors, rng)
        if generator in ("low_effort", "refinement") or (generator == "photo") == (prior == "photo"):
            break
    noise = observations.sample_noise_kind(NOISE_WEIGHTS, content, False, rng)
    if is_colour is None:
        # A small network needs many colour scenes to learn that their chain has seen edges that it cannot.
        is_frequent = noise in SIMULATORS if content == "photo" else generator == "low_effort"
        is_colour = rng.random() < (0.45 if is_frequent else 0.17)
    if is_colour and noise in SIMULATORS:
        noise = observations.sample_simulator(True, rng)
    if generator == "refinement":
        return Scenario(content, noise, is_colour, prior, 1, False, sample_item([1, 1, 2, 3], rng))
    if generator != "low_effort":
        return Scenario(content, noise, is_colour, prior, _sample_full_effort(rng), True)
    effort = _sample_low_effort(rng)
    is_replaced_by_auto = prior == "photo" or effort <= denoising_plan.MAX_EFFORT_WITHOUT_SELECTION
    prior = denoising_plan.LOW_EFFORT_PRIOR if rng.random() < (0.8 if is_replaced_by_auto else 0.15) else prior
    return Scenario(content, noise, is_colour, prior, effort, False)


def _generate_frame(scenario: Scenario, source: ImageSource, rng: Rng) -> tuple[observations.Degradation, Array]:
    """Return a degraded crop and its loss weights."""
    content, noise, is_colour = scenario[:3]
    sigma = observations.sample_sigma(content, rng)
    if noise in CAMERA_NOISES:
        sigma = sample_log_uniform(rng, 3, 30)
    elif noise in SIMULATORS:
        sigma = min(sigma, sample_log_uniform(rng, 8, 60))
    if content == "hard_edges" and rng.random() < CROWDED_PROBABILITY:
        clean = to_float32(scenes.regions((CROP_SIZE, CROP_SIZE), rng, channels=3 if is_colour else None))
    else:
        clean = sample_clean_crop(content, CROP_SIZE, source, rng, is_colour, sigma)
    if noise == "clipped" or (noise in ("counts", "rician") and rng.random() < 0.4):
        clean = np.maximum((clean - clean.min()) * rng.uniform(0.7, 1.6) + rng.uniform(-10, 15), 0)
    clean, detail_mask = add_details(clean, content, sigma, rng)
    degradation = observations.degrade_image(clean, sigma, noise, rng)
    if noise in STATIONARY_NOISES and not is_colour and content != "photo" and rng.random() < 0.3:
        pair = degradation.pair
        noisy = pair.target + add_extreme_values(pair.noisy - pair.target, 4, rng)
        degradation = degradation._replace(pair=pair._replace(noisy=noisy))
    return degradation, compute_loss_weights(detail_mask * (noise != "resampled"))


def _run_earlier_stages(
    normalised: NormalisedData, target: Array, scenario: Scenario, rng: Rng
) -> tuple[SliceStack, Array]:
    """Return what the network starts from, and `target` in the same units and channels."""
    settings = get_denoising(normalised.source, scenario.prior, scenario.effort)
    if scenario.pass_count:
        assert settings.network is not None
        settings = replace(settings, network=replace(settings.network, pass_count=scenario.pass_count))
        start = average_passes(normalised, settings, make_seed(rng), 1).image
    else:
        start = compute_chain_mean(normalised, settings.chain, make_seed(rng), 1)
    response = normalised.compute_working_response(start)
    mean, opponent_response, _ = to_opponent_channels(start, response)
    stack = to_slices(mean, opponent_response, normalised, scenario.use_fourier_estimate)
    return stack, to_opponent_channels(normalised.normalise(target), response)[0]


def _generate_images(scenario: Scenario, source: ImageSource, rng: Rng) -> Sample:
    frame_count = COLOUR_FRAME_COUNT if scenario.is_colour else GREY_FRAME_COUNT
    degradations, loss_weights = zip(*(_generate_frame(scenario, source, rng) for _ in range(frame_count)), strict=True)
    noisy, target, parameter, power = map(
        to_float32, zip(*((x.pair.noisy, x.pair.target, x.parameter, x.power) for x in degradations), strict=True)
    )
    # Each frame has its own spectrum, so the chain gets the equivalent white noise that a spectrum would give it.
    power = power.swapaxes(0, 1)
    white_power = features.compute_white_power(power)
    white_power = np.maximum(white_power[:1], white_power.mean(0, keepdims=True))
    frame_power = white_power.reshape(-1, *[1] * (noisy.ndim - 1))
    if scenario.noise == "speckle":
        parameter /= frame_power
    elif scenario.noise not in observations.NON_GAUSSIAN_MODELS:
        parameter *= np.sqrt(frame_power)
    model = observations.build_noise_model(scenario.noise, parameter, degradations[0].pair.clip)
    observation = build_observation(noisy, noise=model, channel_axis=3 if scenario.is_colour else None, axes=(1, 2))
    normalised = FramewiseNoiseData(**vars(normalise_observation(observation)), window_power=power / white_power)
    stack, target = _run_earlier_stages(normalised, target, scenario, rng)
    return Sample(stack.images, target, np.stack(loss_weights))


def _generate_slices(scenario: Scenario, source: ImageSource, rng: Rng) -> Sample:
    depth = sample_weighted(DEPTH_WEIGHTS, rng)
    shape, step = (depth, CROP_SIZE, CROP_SIZE), sample_item([1, 1, 1, 1, 2, 3, 5], rng)
    style = scenario.prior if rng.random() < 0.7 else sample_item(features.PRIORS, rng)
    sigma, kept = sample_log_uniform(rng, 4, 65), KEPT_SLICES[depth]
    clean = sample_clean_volume(style, shape, source, rng, step)[0] * sample_item([1] * 5 + [0.1], rng)
    detail = generate_volume_spots(shape, step, rng) if rng.random() < 0.3 else np.zeros(shape, np.float32)
    clean = clean + sigma * detail
    if scenario.is_colour:
        clean = colour_volume(clean, sample_clean_volume(style, shape, source, rng, step)[0], rng)
    target, observation = observations.observe_volume(clean, sigma, step, rng)
    stack, target = _run_earlier_stages(normalise_observation(observation), target, scenario, rng)
    return Sample(stack.select_batch(kept), target[:, 0, kept], compute_loss_weights(compute_detail_mask(detail[kept])))


def _transpose_conditioning(conditioning: Array) -> Array:
    bands, rest = np.split(conditioning, [BAND_COUNT**2], 1)
    return np.hstack([bands.reshape(-1, BAND_COUNT, BAND_COUNT).swapaxes(1, 2).reshape(bands.shape), rest])


def _build_channel_rows(sample: Sample, channel: int, scenario: Scenario, generator: str, groups: Array | None) -> Rows:
    inputs, conditioning = features.build_network_inputs(
        sample.batch, channel, scenario.prior, scenario.use_fourier_estimate
    )
    inputs = inputs if groups is None else patch_groups.add_group_terms(inputs, groups)
    guide = None if channel else features.build_luminance_guide(sample.batch)
    planes = np.broadcast_arrays(
        *(inputs.mean, inputs.sigma, inputs.residual, inputs.fourier_residual, inputs.weight, inputs.skew),
        *((0, 1) if guide is None else (guide, inputs.sigma)),
        sample.target[channel],
        sample.loss_weights,
        *([0] * len(features.ADJACENT_OFFSETS) if inputs.adjacent_residuals is None else inputs.adjacent_residuals),
    )
    label = (
        scenario.content
        if scenario.noise == "white"
        else "simulator"
        if scenario.noise in SIMULATORS
        else scenario.noise
    )
    floor = max(
        LOSS_FLOORS.get(scenario.content, DEFAULT_LOSS_FLOOR), MIN_PHOTO_PRIOR_LOSS_FLOOR * (generator == "photo")
    )
    frame_count = len(conditioning)
    return {
        "planes": np.stack(planes, 1, dtype=np.float32),
        # As the frame stands, and transposed.
        "conditioning": np.stack([conditioning, _transpose_conditioning(conditioning)], 1),
        "loss_floor": np.full(frame_count, floor * (CHROMINANCE_FLOOR_FACTOR if channel else 1), np.float32),
        "stream": np.full(frame_count, STREAMS.index(f"{generator}_chrominance" if channel else generator)),
        "label": np.full(frame_count, LABELS.index("chrominance" if channel else label)),
        # The number of rows back to the same frame's luminance. The trainer restores that as the guide.
        "luminance_offset": np.full(frame_count, channel * frame_count),
    }


def generate_rows(generator: str, source: ImageSource, rng: Rng, is_colour: bool | None = None) -> Rows:
    """Return one row for each opponent channel of a few frames. `is_colour=None` is random."""
    if generator == "slice":
        prior = sample_item((*features.PRIORS, "graphics", "hard_edges", "soft_edges", "smooth"), rng)
        is_colour = rng.random() < 0.08 if is_colour is None else is_colour
        scenario = Scenario("slice", "white", is_colour, prior, _sample_full_effort(rng), True)
        sample = _generate_slices(scenario, source, rng)
    else:
        scenario = _sample_scenario(generator, rng, is_colour)
        sample = _generate_images(scenario, source, rng)
    groups = patch_groups.match_patches(sample.batch.mean[0]) if scenario.pass_count else None
    channels = range(len(sample.target))
    rows = [_build_channel_rows(sample, channel, scenario, generator, groups) for channel in channels]
    return discard_if_nonfinite(concatenate_rows(rows))
