"""The perceptron that turns a network's own error scale into a standard deviation whose 90% intervals hold."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import hsa
from hsa._base import filters
from hsa._base.checks import Array
from hsa._base.seeds import make_seed
from hsa._data.normalised import normalise_observation
from hsa._data.observation import Observation, build_observation
from hsa._pipeline.denoising_plan import MIN_FULL_NETWORK_EFFORT, MIN_QUICK_NETWORK_EFFORT
from hsa._stages.denoising import estimate_image
from hsa._stages.features import PRIORS
from hsa._stages.opponent import to_opponent_channels
from hsa._stages.uncertainty import extract_network_features
from training.datasets.crops import CONTENT_KINDS, POOLED_SIDE, sample_clean_crop
from training.datasets.details import add_details, compute_detail_mask
from training.datasets.source import ImageSource
from training.datasets.specimens import generate_clutter
from training.datasets.textures import generate_collage, generate_power_law_texture, generate_relief
from training.datasets.volumes import generate_volume_spots, sample_clean_volume
from training.degradations.observations import observe_image, observe_volume, sample_simulator
from training.degradations.simulators import SIMULATORS
from training.models.perceptron import Perceptron
from training.sampling import Rng, sample_item, sample_log_uniform, sample_weighted, to_float32
from training.tasks.base import Rows, discard_if_nonfinite
from training.tasks.error_regression import COVERAGE, compute_log_covering_std
from training.tasks.inference import get_denoising, select_prior_name
from training.tasks.networks.table import NETWORK_FILES
from training.tasks.noise_estimator import ExcessPowerTask
from training.tasks.noise_spectrum import SpectrumTask
from training.tasks.perceptron_task import Batch, Loss, Perceptrons, PerceptronTask
from training.tasks.prior_selector import COLOUR_NOISE_WEIGHTS, SelectorTask
from training.tasks.priors import PRIOR_FILES

CONTENT_WEIGHTS = {
    "hard_edges": 2, "soft_edges": 2, "depth": 3, "graphics": 3, "photo": 3, "patterns": 0.3, "smooth": 0.5,
    "microscopy": 1.2, "blank": 2, "volume": 3, "sparse_volume": 1, "camera": 3, "texture": 1.5,
}  # fmt: skip
# Without these, the only dense random detail would be noise that an estimate missed, whose error is far larger.
DENSE_TEXTURE_GENERATORS = (generate_power_law_texture, generate_collage, generate_relief, generate_clutter)
NOISE_WEIGHTS = {
    "white": 0.56, "simulator": 0.28, "counts": 0.08, "missing": 0.06, "speckle": 0.04, "rician": 0.07, "clipped": 0.02,
}  # fmt: skip
# These cameras leave more noise around detail than in the plain regions where it is estimated.
CAMERA_WEIGHTS = {"edge_preserving_camera": 2, "denoising_camera": 1.5, "camera": 0.5}
# Of a simulator's noise being estimated. Users seldom know a spectrum, and the estimate's error adds to the result's.
BLIND_PROBABILITY = 0.75
SIDES = {"photo": 128, "patterns": 128, "microscopy": 128, "blank": 128}  # Other content has `POOLED_SIDE`.
ESTIMATOR_FILES = ExcessPowerTask.file_names + SpectrumTask.file_names
PIXELS_PER_EXAMPLE, HIDDEN_WIDTH = 1000, 48
PEAK_COVERAGE = 0.96  # The error at peaks is mostly a bias, which depends strongly on the size of the spot.
MIN_IMAGE_COVERAGE = 0.83
# Of an image's shortfall from `COVERAGE` under an estimated noise model, whose error differs between images in ways
# that no feature shows. Intervals that are too wide mislead less than those that are too narrow.
BLIND_SHORTFALL_WEIGHT = 2.0
FEATURE_LOSS_WEIGHT = 0.6  # Of an image's edges and details, and of its peaks, relative to all its pixels.


class Problem(NamedTuple):
    target: Array
    observation: Observation
    priors: tuple[str, ...]  # Those that suit the content.
    is_detail: Array | bool
    is_noise_estimated: bool = False


def _generate_problem(source: ImageSource, rng: Rng) -> Problem:
    content, sigma = sample_weighted(CONTENT_WEIGHTS, rng), sample_log_uniform(rng, 3, 55)
    if content == "sparse_volume":
        return _generate_sparse_volume(sigma, rng)
    if content == "camera":
        clean = sample_clean_crop("photo", SIDES["photo"], source, rng, is_colour=True)
        target, observation = observe_image(clean, min(sigma, 15), sample_weighted(CAMERA_WEIGHTS, rng), rng)
        return _replace_by_estimated_noise(Problem(target, observation, ("photo",), False))
    if content == "texture":
        clean = to_float32(sample_item(DENSE_TEXTURE_GENERATORS, rng)(SIDES["photo"], source, rng))
        return Problem(*observe_image(clean, sample_log_uniform(rng, 1.5, 40), "white", rng), ("photo",), False)
    if content == "volume":
        prior = sample_item([*PRIORS, "hard_edges", "soft_edges"], rng)
        clean, suits_prior = sample_clean_volume(prior, (24, 48, 48), source, rng)
        if suits_prior and prior in ("hard_edges", "soft_edges") and rng.random() < 0.6:
            clean = np.pad(clean, [(8, 8), (12, 12), (12, 12)], "edge")  # Most of a large volume is far from an edge.
        spots = generate_volume_spots(clean.shape, 1, rng) * (rng.random() < 0.3)
        return Problem(*observe_volume(clean + sigma * spots, sigma, 1, rng), (prior,), compute_detail_mask(spots) >= 1)
    is_colour, priors = rng.random() < (0.4 if content == "photo" else 0.1), CONTENT_KINDS[content].priors
    clean = sample_clean_crop(content, SIDES.get(content, POOLED_SIDE), source, rng, is_colour, sigma)
    if content == "graphics" and rng.random() < 0.3:  # Drawings have margins.
        clean = np.pad(clean, [(64, 64)] * 2 + [(0, 0)] * is_colour, constant_values=sample_item([0, 255], rng))
    clean, detail_mask = add_details(clean, content, sigma, rng)
    noise = sample_weighted(COLOUR_NOISE_WEIGHTS if is_colour else NOISE_WEIGHTS, rng)
    noise = sample_simulator(is_colour, rng) if noise == "simulator" else noise
    if noise == "rician" and rng.random() < 0.6:  # Much of an MRI image is air, which has no signal.
        clean = np.maximum(clean - np.quantile(clean, rng.uniform(0.2, 0.7)), 0)
    target, observation = observe_image(clean, sigma, noise, rng)
    problem = Problem(target, observation, priors, (detail_mask >= 1) & (noise != "resampled"))
    is_blind = noise in SIMULATORS and rng.random() < BLIND_PROBABILITY
    return _replace_by_estimated_noise(problem) if is_blind else problem


def _replace_by_estimated_noise(problem: Problem) -> Problem:
    """An image that the estimate takes as clean, even in part, keeps its true model."""
    blind = build_observation(problem.observation.g, noise=hsa.estimate_noise(problem.observation.g))
    if normalise_observation(blind).fixed is not None:
        return problem
    return problem._replace(observation=blind, is_noise_estimated=True)


def _generate_sparse_volume(sigma: float, rng: Rng) -> Problem:
    """Return a few large regions. Most voxels are then far from an edge, as they seldom are in the other volumes."""
    clean = to_float32(hsa.scenes.regions((32, 56, 56), int(rng.integers(1000, 2**31)), count=int(rng.integers(2, 13))))
    return Problem(*observe_volume(clean, sigma, 1, rng), ("hard_edges",), False)


def _sample_pixels(problem: Problem, prior: str, effort: float, rng: Rng) -> Rows:
    """Sample pixels with extra probability at edges, details and peaks. `weights` undoes that bias."""
    normalised, settings = normalise_observation(problem.observation), get_denoising(problem.observation, prior, effort)
    estimate, error = estimate_image(normalised, settings, make_seed(rng), 1, with_error=True)
    assert error is not None and settings.network is not None
    features = extract_network_features(estimate, error, normalised, settings.network)
    channel_response = normalised.compute_working_response(estimate)
    estimate, response, _ = to_opponent_channels(estimate, channel_response)
    target = to_opponent_channels(normalised.normalise(problem.target), channel_response)[0]
    local_range = filters.compute_local_range(target)
    is_feature = ((local_range > response.sigma) | problem.is_detail).ravel()
    is_peak = ((target == filters.dilate_box(target, 1)) & problem.is_detail & (local_range > 0)).ravel()
    odds = np.ones(target.size)
    for mask, fraction in ((is_feature, 0.3), (is_peak, 0.05)):
        odds += mask * min(fraction / max(mask.mean(), 1e-4), 40)
    flat_indices = rng.choice(odds.size, PIXELS_PER_EXAMPLE, p=odds / odds.sum())
    indices = np.unravel_index(flat_indices, target.shape)
    cell_counts = features.cell_features.shape[1:]
    cells = [index * count // length for index, count, length in zip(indices, cell_counts, target.shape, strict=True)]
    row = {
        "pixel_features": np.stack([np.broadcast_to(x, target.shape)[indices] for x in features.pixel_features], 1),
        "cell_features": features.cell_features[:, *cells].T,
        "target": (compute_log_covering_std((estimate - target) / response.sigma) - features.log_error)[indices],
        "is_feature": is_feature[flat_indices],
        "is_peak": is_peak[flat_indices],
        "is_noise_estimated": np.array(problem.is_noise_estimated),
        "weights": 1 / odds[flat_indices] / (1 / odds[flat_indices]).sum(),
    }
    return discard_if_nonfinite({key: to_float32(values)[None] for key, values in row.items()})


class CalibrationTask(PerceptronTask):
    name, file_names = "error_calibration", ("error_calibration.npz",)
    dependencies = PRIOR_FILES + NETWORK_FILES + SelectorTask.file_names + ESTIMATOR_FILES
    training_example_count, validation_example_count = 5719, 240
    max_shard_count = 133
    step_count, batch_size, weight_decay = 6000, 48, 0.1

    def generate_example(self, index: int, source: ImageSource, rng: Rng) -> Rows:
        problem = _generate_problem(source, rng)
        is_quick = len(problem.observation.axes.spatial) == 2 and rng.random() < 0.1
        effort = sample_log_uniform(rng, MIN_QUICK_NETWORK_EFFORT, MIN_FULL_NETWORK_EFFORT) if is_quick else 1
        # Most calls select the prior, and the selection carries information about the image.
        if (case := rng.random()) < 0.25:
            prior = sample_item(hsa.priors.NAMES if case < 0.05 else problem.priors, rng)
        else:
            prior = select_prior_name(problem.observation, effort)
        return _sample_pixels(problem, prior, effort, rng)

    def build_perceptrons(self, examples: Rows) -> dict[str, Perceptron]:
        widths = examples["cell_features"].shape[-1], HIDDEN_WIDTH, examples["pixel_features"].shape[-1]
        return {self.file_names[0]: Perceptron(*widths)}

    def make_loss(self, device: torch.device) -> Loss:
        def compute_loss(perceptrons: Perceptrons, batch: Batch) -> Tensor:
            """Return the quantile loss, with penalties on each image's coverage."""
            coefficients = perceptrons[self.file_names[0]](batch["cell_features"])
            excess = batch["target"] - (coefficients * batch["pixel_features"]).sum(-1)
            feature_weights, peak_weights = (
                FEATURE_LOSS_WEIGHT * mask / (mask.sum(1, keepdim=True) + 30)
                for mask in (batch["is_feature"], batch["is_peak"])
            )
            pinball = (excess.relu() - (1 - COVERAGE) * excess) * (batch["weights"] + feature_weights)
            pinball = pinball + (excess.relu() - (1 - PEAK_COVERAGE) * excess) * peak_weights
            coverage = ((0.5 - excess / 0.2).clamp(0, 1) * batch["weights"]).sum(1)
            blind_shortfall = batch["is_noise_estimated"] * (COVERAGE - coverage).relu()
            shortfall = (MIN_IMAGE_COVERAGE - coverage).relu() + BLIND_SHORTFALL_WEIGHT * blind_shortfall
            return (pinball.sum(1) + (coverage - COVERAGE).abs() + shortfall).mean()

        return compute_loss
