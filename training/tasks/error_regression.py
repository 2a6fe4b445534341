"""Quantile regressions for the standard deviation where no network runs, and under a psf."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy import fft, ndimage
from torch import Tensor
from torch.nn import functional

import hsa
from hsa._base.checks import Array
from hsa._base.seeds import make_seed
from hsa._data.normalised import normalise_observation
from hsa._data.observation import Observation, build_observation
from hsa._pipeline.denoising_plan import MIN_QUICK_NETWORK_EFFORT
from hsa._stages.deconvolution import Deconvolution, deconvolve_image
from hsa._stages.denoising import denoise_image
from hsa._stages.error_model import extract_chain_features
from hsa._stages.features import PRIORS
from hsa._stages.uncertainty import extract_deconvolution_features
from training.config import Config
from training.datasets.crops import CONTENT_KINDS, sample_clean_crop
from training.datasets.source import ImageSource
from training.datasets.volumes import sample_clean_volume
from training.models.optimisers import minimise_lbfgs
from training.sampling import Rng, sample_item, sample_log_uniform, sample_weighted, sample_white_noise, to_float32
from training.tasks.base import Models, Rows, Snapshot, Task, TrainingRun
from training.tasks.inference import get_denoising, plan_call, select_prior_name
from training.tasks.networks.table import NETWORK_FILES
from training.tasks.prior_selector import SelectorTask
from training.tasks.priors import PRIOR_FILES

COVERAGE, NORMAL_QUANTILE = 0.9, 1.645
PIXELS_PER_EXAMPLE, ITERATION_COUNT = 2000, 300
PINBALL_SOFTNESS = 0.05  # The loss is rounded over this range of the log error.
PSF_RADIUS, OTHER_CONTENT_FRACTION = 7, 0.5


def compute_log_covering_std(error: Array) -> Array:
    """Return the logarithm of the smallest standard deviation whose 90% interval covers `error`."""
    return np.log(np.abs(error) / NORMAL_QUANTILE + 1e-9)


def _compute_pinball_loss(coefficients: Tensor, features: Tensor, target: Tensor) -> Tensor:
    excess = target - features @ coefficients
    return (functional.softplus(excess, beta=1 / PINBALL_SOFTNESS) - (1 - COVERAGE) * excess).mean()


def _sample_content(prior: str, ndim: int, side: int, sigma: float, source: ImageSource, rng: Rng) -> Array:
    """Return a volume or else an image, in units of `sigma`, mostly of content for which `prior` is selected."""
    if ndim == 3:
        return sample_clean_volume(prior, (side,) * 3, source, rng)[0] / sigma
    weights = {
        name: kind.weight * (kind.priors.count(prior.replace("pairs", "hard_edges")) / len(kind.priors)) ** 2
        for name, kind in CONTENT_KINDS.items()
        if name not in ("blank", "high_frequency")
    }
    return sample_clean_crop(sample_weighted(weights, rng), side, source, rng, sigma=sigma) / sigma


def _observe(expected: Array, missing_fraction: float, rng: Rng, psf: Array | None = None) -> Observation:
    noisy, mask = (
        to_float32(expected) + sample_white_noise(expected.shape, rng),
        rng.random(expected.shape) < missing_fraction,
    )
    return build_observation(noisy, 1, mask=mask, channel_axis=None, psf=psf)


class RegressionTask(Task):
    """For each of `keys`, the log standard deviation is linear in the features, the last of which is constant."""

    keys: tuple[str, ...]
    ridge: float
    metric = "90% quantile loss of the log error, on held-out examples; lower is better"

    def _sample_pixels(self, key: str, features: Array, error: Array, rng: Rng) -> Rows:
        indices = rng.integers(error.size, size=PIXELS_PER_EXAMPLE)
        return {
            "key": np.array([self.keys.index(key)]),
            "features": to_float32(features.reshape(len(features), -1)[:, indices].T)[None],
            "target": to_float32(compute_log_covering_std(error.ravel()[indices]))[None],
        }

    def _select_rows(self, examples: Rows, key: str) -> tuple[Tensor, Tensor]:
        mask = examples["key"] == self.keys.index(key)
        return torch.from_numpy(examples["features"][mask]).double(), torch.from_numpy(
            examples["target"][mask]
        ).double()

    def describe_settings(self, config: Config) -> dict[str, Any]:
        return {"optimiser": "L-BFGS", "iteration_count": config.scale_count(ITERATION_COUNT, 3), "ridge": self.ridge}

    def _fit_coefficients(self, features: Tensor, target: Tensor, config: Config) -> list[float]:
        coefficients = torch.zeros(features.shape[-1], dtype=torch.float64, requires_grad=True)

        def compute_loss() -> Tensor:
            return _compute_pinball_loss(coefficients, features, target) + self.ridge * coefficients[:-1].square().sum()

        minimise_lbfgs([coefficients], compute_loss, self.describe_settings(config)["iteration_count"])
        return [float(f"{value:.3g}") for value in coefficients.tolist()]

    def _fit_keys(self, run: TrainingRun) -> dict[str, list[float]]:
        return {key: self._fit_coefficients(*self._select_rows(run.examples, key), run.config) for key in self.keys}

    def train(self, run: TrainingRun) -> Iterator[Snapshot]:
        yield {self.file_names[0]: self._fit_keys(run)}, {}

    def validate(self, models: Models, examples: Rows, config: Config) -> dict[str, float]:
        model = models[self.file_names[0]]
        losses = [
            _compute_pinball_loss(torch.tensor(model[key], dtype=torch.float64), *self._select_rows(examples, key))
            for key in (self.keys[index] for index in np.unique(examples["key"]))
        ]
        return {self.file_names[0]: float(torch.stack(losses).mean())}


class ChainErrorTask(RegressionTask):
    name, file_names = "chain_error", ("chain_error.json",)
    dependencies = PRIOR_FILES + SelectorTask.file_names
    keys, ridge = tuple(f"{prior}.{ndim}" for prior in hsa.priors.NAMES for ndim in (1, 2, 3)), 1e-4
    training_example_count, validation_example_count = 60 * len(keys), 6 * len(keys)
    min_training_example_count = len(keys)

    def generate_example(self, index: int, source: ImageSource, rng: Rng) -> Rows:
        prior, axis_count = self.keys[index % len(self.keys)].split(".")
        ndim = int(axis_count)
        clean = _sample_content(prior, ndim, 48 if ndim == 3 else 96, sample_log_uniform(rng, 4, 50), source, rng)
        clean = clean[::3].ravel() if ndim == 1 else clean
        observation = _observe(clean, sample_item([0, 0, 0, 0.4], rng), rng)
        # Signals and volumes mostly get a selected prior. The first cycle does not, so that every key has an example.
        if ndim != 2 and prior != "pairs" and index >= len(self.keys) and rng.random() < 0.75:
            prior = select_prior_name(observation)
        effort = {1: sample_item([0.3, 1], rng), 2: MIN_QUICK_NETWORK_EFFORT / 2, 3: 0.25}[ndim]
        settings = get_denoising(observation, prior, effort / (4 if prior == "pairs" else 1))
        assert settings.network is None
        normalised = normalise_observation(observation)
        estimate = denoise_image(normalised, settings, make_seed(rng), 1)
        features = extract_chain_features(estimate, normalised.compute_working_response(estimate))
        return self._sample_pixels(f"{prior}.{ndim}", features, estimate - normalised.normalise(clean), rng)


def _sample_psf(ndim: int, rng: Rng) -> Array:
    """Return a Gaussian, a ball or, for an image, a camera shake."""
    side = 2 * PSF_RADIUS + 1
    radius = np.sqrt(((np.indices((side,) * ndim) - PSF_RADIUS) ** 2).sum(0))
    match rng.integers(3 if ndim == 2 else 2):
        case 0:
            return np.exp(-((radius / sample_log_uniform(rng, 0.6, 2.5)) ** 2) / 2)
        case 1:
            return 1.0 * (radius <= sample_log_uniform(rng, 1, 5))
    path = np.cumsum(np.cumsum(rng.normal(size=(2, 60)), 1), 1)
    path = (path - path.mean(1, keepdims=True)) * sample_log_uniform(rng, 2, 7) / np.ptp(path, axis=1).max()
    return ndimage.gaussian_filter(np.histogram2d(path[0], path[1], side, [(-side / 2, side / 2)] * 2)[0], 0.4)


class DeconvolutionErrorTask(RegressionTask):
    """Signals and volumes have one set of coefficients for all priors."""

    name, file_names = "deconvolution_error", ("deconvolution_error.json",)
    dependencies = PRIOR_FILES + NETWORK_FILES
    keys, ridge = (*(f"{prior}.2" for prior in PRIORS), "1", "3"), 1e-3
    training_example_count, validation_example_count = 60 * len(keys), 8 * len(keys)
    min_training_example_count = len(keys)

    def generate_example(self, index: int, source: ImageSource, rng: Rng) -> Rows:
        key = self.keys[index % len(self.keys)]
        prior, ndim = key.rpartition(".")[0] or sample_item(PRIORS, rng), int(key[-1])
        # Cross-validation often selects a prior for content of another kind.
        content = sample_item(PRIORS, rng) if rng.random() < OTHER_CONTENT_FRACTION else prior
        clean = _sample_content(content, ndim, 36 if ndim == 3 else 128, sample_log_uniform(rng, 1.5, 15), source, rng)
        clean, psf = clean[::5].ravel() if ndim == 1 else clean, _sample_psf(ndim, rng)
        interior = (slice(5, -5) if ndim == 3 else slice(8, -8),) * ndim
        padded = np.pad(clean, PSF_RADIUS, "symmetric")
        blurred = fft.irfftn(fft.rfftn(padded) * fft.rfftn(psf / psf.sum(), padded.shape), padded.shape)
        blurred = blurred[(slice(2 * PSF_RADIUS, None),) * ndim]
        observation = _observe(blurred[interior], 0.3 * (rng.random() < 1 / 7), rng, psf)
        normalised, method = normalise_observation(observation), plan_call(observation, prior).method
        assert isinstance(method, Deconvolution)
        estimate = deconvolve_image(normalised, method, make_seed(rng), 1).image
        features = extract_deconvolution_features(estimate, normalised)[0]
        return self._sample_pixels(key, features, estimate - normalised.normalise(clean[interior]), rng)

    def train(self, run: TrainingRun) -> Iterator[Snapshot]:
        coefficients = self._fit_keys(run)
        # Cross-validation selects "graphics" for most photographs.
        rows = zip(*(self._select_rows(run.examples, key) for key in ("graphics.2", "photo.2")), strict=True)
        features, target = map(torch.cat, rows)
        coefficients["graphics.2"] = self._fit_coefficients(features, target, run.config)
        yield {self.file_names[0]: coefficients | {"pairs.2": coefficients["hard_edges.2"]}}, {}
