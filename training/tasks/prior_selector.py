"""The perceptrons that select a prior. The selected prior should lose the least against the best one."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from hsa._base.checks import Array
from hsa._base.seeds import make_seed
from hsa._data.normalised import normalise_observation
from hsa._data.observation import Observation
from hsa._stages.denoising import denoise_image
from hsa._stages.features import PRIORS
from hsa._stages.selection import Classification, extract_selection_features
from training.config import Config
from training.datasets.crops import CONTENT_KINDS, sample_clean_crop
from training.datasets.details import add_details, compute_loss_weights
from training.datasets.source import ImageSource
from training.datasets.volumes import sample_clean_volume
from training.degradations.observations import (
    MAX_SIMULATOR_SIGMA,
    observe_image,
    observe_volume,
    sample_noise_kind,
    sample_sigma,
)
from training.degradations.scientific import add_channel_axis
from training.models.optimisers import minimise_lbfgs
from training.models.perceptron import Perceptron, export_mean_perceptron
from training.sampling import Rng, sample_item, sample_log_uniform, sample_weighted, to_float32
from training.tasks.base import Models, Rows, Snapshot, Task, TrainingRun, discard_if_nonfinite
from training.tasks.inference import get_denoising, plan_call
from training.tasks.networks.table import get_file_name
from training.tasks.noise_examples import GENERATORS
from training.tasks.priors import PRIOR_FILES

HIDDEN_WIDTH, WEIGHT_DECAY = 48, 2e-4
LABEL_TEMPERATURE_DB = 0.15  # A prior this close to the best one is partly right.
REGRET_WEIGHT, MAX_REGRET_DB = 2.0, 3.0
ERROR_FLOOR = 0.002  # In sigmas squared.
IMAGE_SIZE, SMALL_IMAGE_SIZE, VOLUME_SHAPE = 128, 32, (14, 56, 56)
CASE_WEIGHTS = {
    "image": 37, "incomplete_scene": 10, "strong_noise": 9, "signal": 5.5, "volume": 6.5, "structure": 8, "colour": 10,
}  # fmt: skip
CONTENT_WEIGHTS = {
    "hard_edges": 2, "soft_edges": 2, "depth": 2, "graphics": 2.5, "photo": 3, "patterns": 0.4, "smooth": 0.8,
    "microscopy": 1.8, "blank": 3.5,
}  # fmt: skip
# Structure that fills every crop, on which a wrong prior can cost over 10 dB.
STRUCTURE_WEIGHTS = {
    "dither": 3, "high_frequency": 2, "text": 1.5, "fringes": 1, "crowded_stars": 1, "layers": 0.5, "collage": 0.5,
}  # fmt: skip
NOISE_WEIGHTS = {"white": 0.62, "simulator": 0.2, "counts": 0.11, "missing": 0.07, "speckle": 0.05, "rician": 0.02}
COLOUR_NOISE_WEIGHTS = {"white": 0.35, "simulator": 0.6, "counts": 0.05}
COLOUR_CONTENT_WEIGHTS = CONTENT_WEIGHTS | {"photo": 12, "blank": 1, "depth": 0}
# A wrong prior costs scenes the most, and missing or clipped pixels hide what tells them apart.
SCENE_WEIGHTS = {"hard_edges": 3, "soft_edges": 2.5, "depth": 1.5, "graphics": 2}
INCOMPLETE_NOISE_WEIGHTS = {"missing": 1.0, "clipped": 1.0}
SPECIAL_MIXTURES: dict[str, tuple[Mapping[str, float], dict[str, float]]] = {  # Of content and of noise, by case.
    "incomplete_scene": (SCENE_WEIGHTS, INCOMPLETE_NOISE_WEIGHTS),
    "strong_noise": (CONTENT_WEIGHTS | {"photo": 10, "blank": 1}, {"speckle": 1.0, "counts": 0.3, "smoothed": 0.6}),
    "colour": (COLOUR_CONTENT_WEIGHTS, COLOUR_NOISE_WEIGHTS),
}
# On crops that show nothing these gain little, but they lose much if the crops have missed the edges.
PRIOR_PENALTY_DB = {"photo": 0.05, "smooth": 0.1}
SIGNAL_PHOTO_PENALTY_DB = 0.2  # On a signal, where no network runs, "photo" takes five times as long as the others.
# For the prior under which the network has seen this content most, which steadies a noisy comparison. The comparison
# is noisiest for a few faint objects on a blank background.
DEFAULT_PRIOR_BONUS_DB, FAINT_OBJECT_BONUS_DB = 0.15, 0.65


class Problem(NamedTuple):
    observation: Observation
    target: Array
    loss_weights: Array
    bonuses: dict[str, float]  # In dB, by prior.


def _find_bonuses(content: str, clean: Array, is_image: bool) -> dict[str, float]:
    if content == "blank" and np.ptp(clean) == 0:
        return {"hard_edges": DEFAULT_PRIOR_BONUS_DB}
    if is_image and content in ("microscopy", "smooth"):  # The network of "photo" is the best on these.
        return {"photo": DEFAULT_PRIOR_BONUS_DB}
    if content == "graphics":  # Real drawings have shading that generated ones lack, and often do best under "photo".
        return {}
    bonus = FAINT_OBJECT_BONUS_DB if is_image and content == "blank" else DEFAULT_PRIOR_BONUS_DB
    return {CONTENT_KINDS[content].priors[0]: bonus}


def _generate_image(case: str, source: ImageSource, rng: Rng) -> Problem:
    content_weights, noise_weights = SPECIAL_MIXTURES.get(case, (CONTENT_WEIGHTS, NOISE_WEIGHTS))
    content, is_colour = sample_weighted(content_weights, rng), case == "colour"
    noise, sigma = sample_noise_kind(noise_weights, content, is_colour, rng), sample_sigma(content, rng)
    clean = sample_clean_crop(content, IMAGE_SIZE, source, rng, is_colour, sigma)
    if rng.random() < 0.1 and not is_colour:
        other = sample_clean_crop(sample_weighted(CONTENT_WEIGHTS, rng), IMAGE_SIZE, source, rng, sigma=sigma)
        clean = np.where(np.arange(IMAGE_SIZE) < rng.integers(IMAGE_SIZE), clean, other)
    if case == "strong_noise" and noise == "smoothed":  # A lower contrast makes the noise stronger still.
        clean, sigma = clean * sample_log_uniform(rng, 0.3, 1), MAX_SIMULATOR_SIGMA
    if noise == "clipped":
        clean = np.clip((clean - clean.mean()) * rng.uniform(1, 2) + rng.uniform(40, 215), 0, 255)
    clean, detail_mask = add_details(clean, content, sigma, rng)
    target, observation = observe_image(clean, sigma, noise, rng, as_signal=case == "signal")
    detail_mask = (detail_mask if target.ndim > 1 else detail_mask[::2].ravel()) * (noise != "resampled")
    loss_weights = add_channel_axis(compute_loss_weights(detail_mask), target)
    return Problem(observation, target, loss_weights, _find_bonuses(content, clean, target.ndim > 1))


def _generate_structure(source: ImageSource, rng: Rng) -> Problem:
    kind, sigma = sample_weighted(STRUCTURE_WEIGHTS, rng), sample_log_uniform(rng, 2, 50)
    if kind in GENERATORS:
        clean = to_float32(GENERATORS[kind](IMAGE_SIZE, source, rng))
    else:
        clean = sample_clean_crop(kind, IMAGE_SIZE, source, rng)
    if rng.random() < 0.4:
        other = sample_clean_crop(sample_weighted(SCENE_WEIGHTS, rng), IMAGE_SIZE, source, rng, sigma=sigma)
        clean = np.where(np.arange(IMAGE_SIZE) < rng.integers(16, IMAGE_SIZE), clean, other)
    target, observation = observe_image(clean, sigma, "white", rng)
    return Problem(observation, target, np.ones_like(target), {"photo": DEFAULT_PRIOR_BONUS_DB})


def _generate_volume(source: ImageSource, rng: Rng) -> Problem:
    prior = sample_item([*PRIORS, "hard_edges", "soft_edges"], rng)
    clean, suits_prior = sample_clean_volume(prior, VOLUME_SHAPE, source, rng)
    target, observation = observe_volume(clean, sample_log_uniform(rng, 4, 50), 1, rng)
    return Problem(observation, target, np.ones_like(target), {prior: DEFAULT_PRIOR_BONUS_DB * suits_prior})


class SelectorTask(Task):
    name, file_names = "prior_selector", ("prior_selector.npz",)
    dependencies = PRIOR_FILES + tuple(map(get_file_name, ("photo", "colour", "scene", "volume")))
    metric = "mean loss against the best prior in dB, on held-out examples; lower is better"
    training_example_count, validation_example_count = 15_264, 400
    max_shard_count = 288
    member_count, iteration_count = 8, 500  # An ensemble selects more consistently than any one of its members.

    def _generate_problem(self, source: ImageSource, rng: Rng) -> Problem:
        match case := sample_weighted(CASE_WEIGHTS, rng):
            case "structure":
                return _generate_structure(source, rng)
            case "volume":
                return _generate_volume(source, rng)
        return _generate_image(case, source, rng)

    def generate_example(self, index: int, source: ImageSource, rng: Rng) -> Rows:
        observation, target, loss_weights, bonuses = self._generate_problem(source, rng)
        normalised, errors = normalise_observation(observation), []
        weights, normalised_target = normalised.to_canonical_layout(loss_weights), normalised.normalise(target)
        for prior in PRIORS:
            estimate = denoise_image(normalised, get_denoising(observation, prior), make_seed(0), 1)
            errors.append(10 * np.log10(np.mean(weights * (estimate - normalised_target) ** 2) + ERROR_FLOOR))
        penalties = PRIOR_PENALTY_DB | {
            "photo": PRIOR_PENALTY_DB["photo"] + SIGNAL_PHOTO_PENALTY_DB * (target.ndim == 1)
        }
        selection = plan_call(observation, None).selection
        assert isinstance(selection, Classification) and selection.model_name == self.name
        row = {
            "features": extract_selection_features(observation, selection),
            "regret": np.minimum(np.subtract(errors, min(errors)), MAX_REGRET_DB),
            "offset": [penalties.get(prior, 0) - bonuses.get(prior, 0) for prior in PRIORS],
        }
        return discard_if_nonfinite({key: to_float32(values)[None] for key, values in row.items()})

    def describe_settings(self, config: Config) -> dict[str, Any]:
        return {
            "optimiser": "L-BFGS",
            "member_count": self.member_count,
            "iteration_count": config.scale_count(self.iteration_count, 3),
            "weight_decay": WEIGHT_DECAY,
        }

    def train(self, run: TrainingRun) -> Iterator[Snapshot]:
        """Minimise the cross entropy against soft labels, plus the expected regret. This takes seconds on a CPU."""
        torch.manual_seed(run.config.seed)
        features = torch.from_numpy(run.examples["features"]).double()
        costs = torch.from_numpy(run.examples["regret"] + run.examples["offset"]).double()
        mean, std = features.mean(0), features.std(0, correction=0)
        std = torch.where(std > 1e-4, std, 1)
        standardised, labels = (features - mean) / std, torch.softmax(-costs / LABEL_TEMPERATURE_DB, 1)

        def compute_loss(perceptron: Perceptron) -> torch.Tensor:
            log_probabilities = perceptron(standardised).log_softmax(1)
            loss = (REGRET_WEIGHT * log_probabilities.exp() * costs - labels * log_probabilities).sum(1).mean()
            return loss + WEIGHT_DECAY * sum(parameter.square().sum() for parameter in perceptron.parameters())

        members, iteration_count = [], self.describe_settings(run.config)["iteration_count"]
        for _ in range(self.member_count):
            members.append(member := Perceptron(len(mean), HIDDEN_WIDTH, len(PRIORS), activation="tanh").double())
            minimise_lbfgs(member.parameters(), functools.partial(compute_loss, member), iteration_count)
            member.fold_standardisation(mean, std)
        yield {self.file_names[0]: export_mean_perceptron(members)}, {}

    @torch.no_grad()
    def validate(self, models: Models, examples: Rows, config: Config) -> dict[str, float]:
        features, regret = torch.from_numpy(examples["features"]), torch.from_numpy(examples["regret"])
        return {
            name: float(regret.gather(1, Perceptron.from_arrays(arrays)(features).argmax(1, keepdim=True)).mean())
            for name, arrays in models.items()
        }


class SmallImageSelectorTask(SelectorTask):
    name, file_names = "small_image_prior_selector", ("small_image_prior_selector.npz",)
    dependencies = (*PRIOR_FILES, get_file_name("photo"), get_file_name("scene"))
    training_example_count, validation_example_count = 24_000, 1000
    max_shard_count, member_count, iteration_count = Task.max_shard_count, 1, 2000

    def _generate_problem(self, source: ImageSource, rng: Rng) -> Problem:
        observation, target, loss_weights, bonuses = _generate_image("image", source, rng)
        sides = [SMALL_IMAGE_SIZE] * 2 if rng.random() < 0.5 else rng.integers(8, SMALL_IMAGE_SIZE + 1, 2).tolist()
        window = tuple(slice(start := int(rng.integers(IMAGE_SIZE - side + 1)), start + side) for side in sides)
        return Problem(observation.crop(window), target[window], loss_weights[window], bonuses)
