"""The perceptrons of `hsa._estimation` that predict the noise spectrum.

Where noise and texture cannot be told apart, the best estimate depends on what each error costs. The loss therefore
includes the regret: the log of a shrinkage filter's squared error under the estimate, over that under the truth.
"""

import math

import numpy as np
import torch
from torch import Tensor

from hsa._base.checks import Array
from hsa._base.ramp import apply_ramp
from hsa._estimation.arithmetic import TINY, compute_weighted_mean
from hsa._estimation.excess_power import estimate_patch_noise
from hsa._estimation.log_variance_model import fit_log_variance_model
from hsa._estimation.patch_statistics import RADIAL_BIN, build_basis
from hsa._estimation.pooled_spectrum import decorrelate_channels, pool_spectra
from training.models.perceptron import Perceptron
from training.sampling import Rng, to_float32
from training.tasks.base import Rows
from training.tasks.noise_estimator import (
    ExcessPowerTask,
    NoiseTask,
    compute_example_statistics,
    compute_log_band_power,
)
from training.tasks.noise_examples import NoiseExample
from training.tasks.perceptron_task import Batch, Loss, Perceptrons

SUMMARY_SIZE = 24
INPUT_JITTER = 0.2  # The std of noise on the summary's inputs, which regularises it.
MIN_LOG_ERROR = 0.03  # A floor on the predicted error, which bounds the weight of easy examples.
LEVEL_WEIGHT, MAX_LEVEL_ERROR = 4, 0.2  # Of the error in white noise's mean log power, which becomes its sigma.
REGRET_WEIGHT = 2.0
CLASSIFIER_WEIGHT = 1.0
CLEAN_REGRET_FACTOR = 3.0  # A user who passes a clean image expects no change.
GAIN_SMOOTHING = 0.15
MIN_NOISE_FRACTION = 0.04  # Of its power, which a restoration leaves even in a flat image.
GROUP_EDGES = np.array([0, 0.3, 0.6, 0.85, 1])  # Quantiles of the patches' excess power.
NEGLIGIBLE_ERROR = 0.5  # In grey levels. It keeps the regret of a clean image finite.
AXIS_BIN_WIDTHS = (2, 3, 2, 3, 2, 3, 1)  # DCT coefficients of a patch by bin, with the constant one.


def _assign_groups(excess: Array, weights: Array) -> Array:
    """Return (groups, patches): the part of each patch's weight that lies between adjacent `GROUP_EDGES`."""
    order = np.argsort(excess, kind="stable")
    cumulative = np.cumsum([0, *weights[order]]) / weights.sum()
    return np.diff(np.clip(cumulative, GROUP_EDGES[:-1, None], GROUP_EDGES[1:, None]))[:, np.argsort(order)]


def _build_areas(device: torch.device) -> Tensor:
    """Return (groups, bins): the fraction of an image's coefficients that each stands for."""
    areas = np.outer(np.diff(GROUP_EDGES), np.outer(AXIS_BIN_WIDTHS, AXIS_BIN_WIDTHS))
    return torch.tensor(to_float32(areas / areas.sum()), device=device)


def _compute_filter_error(log_power: Tensor, batch: Batch, areas: Tensor) -> Tensor:
    """Return the mean squared error of each row after shrinkage for a noise spectrum of `log_power`."""
    noise, signal = batch["group_noise"], batch["group_signal"]
    total = noise + signal + 1e-9
    signal_fraction = 1 - (log_power[:, None] - total.log()).clamp(-10, 3).exp()
    gain = (signal_fraction + (signal_fraction**2 + GAIN_SMOOTHING**2).sqrt()) / 2  # Wiener's, with a smooth cut at 0.
    gain = gain / ((1 + math.hypot(1, GAIN_SMOOTHING)) / 2)
    errors = (1 - gain) ** 2 * signal + (gain**2 + MIN_NOISE_FRACTION) * noise
    return (errors * areas).sum((1, 2)) + batch["negligible_error"]


def _compute_regret(log_power: Tensor, batch: Batch, areas: Tensor) -> Tensor:
    return (_compute_filter_error(log_power, batch, areas) / _compute_filter_error(batch["target"], batch, areas)).log()


class SpectrumTask(NoiseTask):
    """One perceptron summarises an image, and another predicts each bin's log power and its error."""

    name, file_names = "noise_spectrum", ("noise_spectrum_summary.npz", "noise_spectrum_bins.npz")
    dependencies = ExcessPowerTask.file_names
    metric = "regret in dB on held-out examples; lower is better"
    training_example_count, validation_example_count = 50_000, 2500
    max_shard_count = 10
    step_count, batch_size, weight_decay = 14_000, 96, 0.15
    peak_learning_rate, uses_muon = 4e-3, True
    warm_start_step_count, warm_start_learning_rate = 4000, 2e-3

    def extract_rows(self, example: NoiseExample, rng: Rng) -> Rows:
        """Return one row for each decorrelated channel."""
        layout, total, noise = compute_example_statistics(example)
        if not total.usable.any():
            return {}
        patch_noise = estimate_patch_noise(total, layout.grid, layout.overlap)
        variance_model = fit_log_variance_model(total, patch_noise, layout)
        pooled = pool_spectra(total, patch_noise, variance_model, layout.overlap)
        if (component_count := len(pooled.high_band)) < len(total.intensity):  # A channel is constant.
            return {}
        log_noise_power = compute_log_band_power(noise)
        log_excess = np.maximum(compute_log_band_power(total) - log_noise_power, 0)
        log_ratio = log_noise_power.max(0) - variance_model.fitted
        has_noise = apply_ramp(log_ratio - np.quantile(log_ratio[total.usable], 0.8), -4, -2)
        weights = (has_noise * (1 - total.clipped)).mean(0) * total.usable.all(0) + 1e-12 * total.usable.any(0)
        noise_power, total_power = (
            decorrelate_channels(x, variance_model)[0].reshape(len(RADIAL_BIN), component_count, -1)
            for x in (noise, total)
        )
        # The target is a mean over the patches that have noise, weighted towards those that also have detail.
        detail_weights = (weights * (1.15 - np.exp(-log_excess.min(0)).mean(0))).ravel()
        mean_noise, mean_total = (compute_weighted_mean(x, detail_weights, -1) for x in (noise_power, total_power))
        target = np.minimum(mean_noise, 1.2 * mean_total)
        groups = to_float32(_assign_groups(log_excess.mean((0, 1)).ravel(), weights.ravel()))
        group_noise, group_total = (
            np.einsum("bcp,gp->bgc", x, groups) / np.diff(GROUP_EDGES)[:, None] for x in (noise_power, total_power)
        )
        fitted_variance = total.unit**2 * np.exp(variance_model.fitted[total.usable].mean())
        rows = {
            "shared_features": pooled.shared_features,
            "bin_features": pooled.bin_features,
            "adjustments": pooled.adjustments,
            "high_band_power": pooled.high_band[None],
            "target": np.log(target + 1e-12),
            "floor": np.log(2e-3 * target.max() + 5e-3 * np.exp(pooled.frequency_bins)),
            "group_noise": group_noise,
            "group_signal": np.maximum(group_total - group_noise, 0),
            "negligible_error": np.full(component_count, NEGLIGIBLE_ERROR**2 / (fitted_variance + TINY)),
            "is_white": np.full(component_count, example.scenario.noise in ("white", "none")),
            "is_clean": np.full(component_count, example.scenario.noise == "none"),
            "is_noise_free": np.full(component_count, example.is_noise_free),
        }
        return {key: np.ascontiguousarray(x.T, np.float32) for key, x in rows.items()}

    def build_perceptrons(self, examples: Rows) -> dict[str, Perceptron]:
        shared_count, bin_count, adjustment_count = (
            examples[key].shape[-1] for key in ("shared_features", "bin_features", "adjustments")
        )
        return {
            self.file_names[0]: Perceptron(shared_count, 128, 64, SUMMARY_SIZE),
            self.file_names[1]: Perceptron(SUMMARY_SIZE + bin_count, 48, adjustment_count + 2),
        }

    def predict_log_power(self, perceptrons: Perceptrons, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return each bin's log power and log error, and the log odds of no noise, as `predict_noise_power` does."""
        summarise, predict = (perceptrons[name] for name in self.file_names)
        shared, local = batch["shared_features"], batch["bin_features"]
        summary = summarise(shared + INPUT_JITTER * torch.randn_like(shared) if summarise.training else shared)
        outputs = predict(torch.cat([summary[:, None].expand(-1, local.shape[1], -1), local], 2))
        *gates, correction, log_error = outputs.movedim(2, 0).contiguous()  # PyTorch is slow along a short axis.
        adjustment = (torch.sigmoid(2 * torch.stack(gates)) * batch["adjustments"].movedim(2, 0)).sum(0)
        return batch["high_band_power"] + adjustment + correction, log_error, summary[:, 0]

    def make_loss(self, device: torch.device) -> Loss:
        bin_weights = torch.tensor(to_float32(np.bincount(RADIAL_BIN)[RADIAL_BIN] ** -0.8), device=device)
        bin_weights /= bin_weights.sum()
        bin_fractions = torch.tensor(to_float32(build_basis(16, 16).sizes / 225), device=device)
        areas = _build_areas(device)

        def compute_loss(perceptrons: Perceptrons, batch: Batch) -> Tensor:
            log_power, log_error, log_odds = self.predict_log_power(perceptrons, batch)
            error = torch.logaddexp(log_power, batch["floor"]) - torch.logaddexp(batch["target"], batch["floor"])
            level_error = batch["is_white"] * (error * bin_fractions).sum(1).abs().clamp(max=MAX_LEVEL_ERROR)
            scale = log_error.exp() + MIN_LOG_ERROR
            # A Laplace likelihood. The last factor keeps it from neglecting the hard examples.
            likelihood = (error.abs() / scale + scale.log()) * scale.detach().sqrt()
            regret = _compute_regret(log_power, batch, areas) * (1 + (CLEAN_REGRET_FACTOR - 1) * batch["is_clean"])
            cross_entropy = torch.nn.functional.softplus(log_odds * (1 - 2 * batch["is_noise_free"]))
            penalties = LEVEL_WEIGHT * level_error + REGRET_WEIGHT * regret + CLASSIFIER_WEIGHT * cross_entropy
            return ((likelihood * bin_weights).sum(1) + penalties).mean()

        return compute_loss

    def compute_score(self, perceptrons: Perceptrons, batch: Batch, device: torch.device) -> Tensor:
        regret = _compute_regret(self.predict_log_power(perceptrons, batch)[0], batch, _build_areas(device))
        return 10 / math.log(10) * regret.mean()
