"""The interface between a task and the steps."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hsa._base.checks import Array
from training.config import Config
from training.datasets.source import ImageSource, Split
from training.sampling import Rng
from training.storage import Checkpoint, Parameters

type Rows = dict[str, Array]  # Arrays with a common first axis. An empty dict has no rows.
type Models = dict[str, Parameters]  # By file name.
type Snapshot = tuple[Models, dict[str, Any]]  # The models so far, and the progress to add to their settings.


def concatenate_rows(parts: Sequence[Rows]) -> Rows:
    parts = [part for part in parts if part]
    return {key: np.concatenate([part[key] for part in parts]) for key in (parts[0] if parts else ())}


def discard_if_nonfinite(rows: Rows) -> Rows:
    return rows if all(np.isfinite(array).all() for array in rows.values()) else {}


class TrainingRun(NamedTuple):
    config: Config
    checkpoint: Checkpoint
    examples: Rows
    validation_examples: Rows
    dependency_hashes: dict[str, str]  # Of the models that generated the examples.


class Task(ABC):
    name: str
    file_names: tuple[str, ...]
    metric: str
    dependencies: tuple[str, ...] = ()  # The files of the models that `generate_example` runs.
    training_example_count = 0
    validation_example_count = 0
    max_shard_count = 128  # Each shard generates its own pools of scenes, which outweighs quick examples.
    min_training_example_count, min_validation_example_count = 3, 2  # Whatever `--scale` is.

    def count_examples(self, split: Split, config: Config) -> int:
        count, minimum = {
            "training": (self.training_example_count, self.min_training_example_count),
            "validation": (self.validation_example_count, self.min_validation_example_count),
        }[split]
        return count and config.scale_count(count, minimum)

    @abstractmethod
    def generate_example(self, index: int, source: ImageSource, rng: Rng) -> Rows:
        """Return the rows of one example. This runs in a worker process."""

    @abstractmethod
    def describe_settings(self, config: Config) -> dict[str, Any]:
        """Return the hyperparameters, for the manifest."""

    @abstractmethod
    def train(self, run: TrainingRun) -> Iterator[Snapshot]:
        """Yield the models at least once, at the end. Raise `TimeLimitError` after saving the checkpoint to pause."""

    @abstractmethod
    def validate(self, models: Models, examples: Rows, config: Config) -> dict[str, float]:
        """Return each model's `metric`."""

    def identify_run(self, metadata: dict[str, Any], settings: dict[str, Any]) -> Any:
        """Return what must be unchanged for a checkpoint to be resumed."""
        return metadata, settings

    def list_options(self, config: Config) -> list[str]:
        """Return the command's options that affect only this task."""
        return []

    def list_teachers(self, file_name: str) -> list[str]:
        """Return the other files of this task on whose outputs the model `file_name` is trained."""
        return []
