"""The perceptron of `hsa._estimation` that regresses each patch's excess power, and the base of its tasks."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hsa._base.checks import Array
from hsa._base.products import matmul_along_axis
from hsa._estimation import arithmetic
from hsa._estimation.excess_power import MAX_LOG_EXCESS, extract_patch_features
from hsa._estimation.patch_statistics import PatchStatistics, compute_patch_statistics
from hsa._estimation.patches import Layout, PatchReader
from hsa._models.registry import WEIGHTS_DIRECTORY
from training.config import Config
from training.datasets.source import ImageSource
from training.models.perceptron import Perceptron
from training.sampling import Rng, to_float32
from training.storage import compute_file_hash, read_model
from training.tasks.base import Rows, Snapshot, TrainingRun, discard_if_nonfinite
from training.tasks.noise_examples import NoiseExample, generate_noise_example
from training.tasks.noise_scenarios import FAMILIES
from training.tasks.perceptron_task import Batch, Loss, Perceptrons, PerceptronTask

PATCHES_PER_EXAMPLE = 60
LOG_EXCESS_RANGE = (-0.3, MAX_LOG_EXCESS)


def compute_example_statistics(example: NoiseExample) -> tuple[Layout, PatchStatistics, PatchStatistics]:
    """Return the layout, and the patch statistics of the image and of its noise alone, in the same unit."""
    reader = PatchReader(example.noisy, None, example.axes)
    total = compute_patch_statistics(reader.read(0), reader.precision)
    coefficients = total.basis.apply_transform(to_float32(replace(reader, g=example.noise).read(0) / total.unit))
    bins = total.basis.pool_bins(coefficients**2) / total.retained_variance
    noise = replace(total, coefficients=coefficients, frequency_bins=bins, gain=1 / total.retained_variance[None])
    return reader.layout, total, noise


def compute_log_band_power(statistics: PatchStatistics) -> Array:
    radial_power = matmul_along_axis(statistics.basis.radial_bins, statistics.frequency_bins)
    return matmul_along_axis(statistics.basis.low_high_bands, np.log(radial_power + arithmetic.TINY))


class NoiseTask(PerceptronTask):
    max_shard_count = 12
    warm_start_step_count: int
    warm_start_learning_rate: float
    # Of the change in a warm start. Less than 1 keeps more of the response to inputs that few examples hold.
    warm_start_update_fraction = 1.0

    @abstractmethod
    def extract_rows(self, example: NoiseExample, rng: Rng) -> Rows: ...

    def generate_example(self, index: int, source: ImageSource, rng: Rng) -> Rows:
        example = generate_noise_example(source, rng)
        if not (rows := discard_if_nonfinite(self.extract_rows(example, rng))):
            return {}
        return rows | {"family": np.full(len(rows["target"]), list(FAMILIES).index(example.scenario.family), np.int8)}

    def initialise_perceptrons(self, run: TrainingRun) -> dict[str, Perceptron]:
        if not run.config.is_warm_start:
            return super().initialise_perceptrons(run)
        return {name: Perceptron.from_arrays(read_model(WEIGHTS_DIRECTORY / name)) for name in self.file_names}

    def describe_settings(self, config: Config) -> dict[str, Any]:
        settings = super().describe_settings(config)
        if config.is_warm_start:
            settings |= {
                "step_count": config.scale_count(self.warm_start_step_count, 3),
                "peak_learning_rate": self.warm_start_learning_rate,
                "update_fraction": self.warm_start_update_fraction,
                "initial_sha256": {name: compute_file_hash(WEIGHTS_DIRECTORY / name) for name in self.file_names},
            }
        return settings

    def train(self, run: TrainingRun) -> Iterator[Snapshot]:
        for models, progress in super().train(run):
            for name, arrays in models.items() if run.config.is_warm_start else ():
                for key, initial in read_model(WEIGHTS_DIRECTORY / name).items():
                    if key != "activation":
                        arrays[key] = initial + self.warm_start_update_fraction * (arrays[key] - initial)
            yield models, progress

    def list_options(self, config: Config) -> list[str]:
        return ["--warm-start"] * config.is_warm_start


class ExcessPowerTask(NoiseTask):
    """Regress log(total power / noise power) of a patch's low and high bands, with a Laplace likelihood."""

    name, file_names = "noise_excess_power", ("noise_excess_power.npz",)
    training_example_count, validation_example_count = 24_000, 1000
    step_count, batch_size, weight_decay = 30_000, 1024, 0.02
    warm_start_step_count, warm_start_learning_rate = 5000, 1e-3
    warm_start_update_fraction = 0.45

    def extract_rows(self, example: NoiseExample, rng: Rng) -> Rows:
        layout, total, noise = compute_example_statistics(example)
        rows = {
            "features": extract_patch_features(total, layout.grid, layout.overlap),
            "target": np.clip(compute_log_band_power(total) - compute_log_band_power(noise), *LOG_EXCESS_RANGE),
        }
        indices = rng.permutation(np.count_nonzero(total.usable))[:PATCHES_PER_EXAMPLE]
        return {key: to_float32(x[:, total.usable].T[indices]) for key, x in rows.items()}

    def build_perceptrons(self, examples: Rows) -> dict[str, Perceptron]:
        return {self.file_names[0]: Perceptron(examples["features"].shape[-1], 64, 32, 4)}

    def make_loss(self, device: torch.device) -> Loss:
        def compute_loss(perceptrons: Perceptrons, batch: Batch) -> Tensor:
            log_excess, log_scale = perceptrons[self.file_names[0]](batch["features"]).split(2, 1)
            scale = log_scale.exp() + 0.01
            return ((log_excess - batch["target"]).abs() / scale + scale.log()).mean()

        return compute_loss
