"""The options of one run of the command, and the layout of its output directory."""

import math
import time
from dataclasses import dataclass
from pathlib import Path

import torch


class TimeLimitError(Exception):
    """The run reached `--time-limit`, and saved its state. The same command resumes it."""


@dataclass(frozen=True)
class Config:
    image_directory: Path
    output_directory: Path
    package_directory: Path  # Holds manifest.json and weights/.
    device: torch.device
    worker_count: int
    seed: int
    scale: float  # Multiplies the numbers of examples and steps.
    network_seconds: float  # The length of the U-Nets' schedule, summed over resumed runs.
    network_batch_size: int
    deadline: float = math.inf  # In `time.monotonic` seconds.
    is_warm_start: bool = False  # Whether the U-Nets and the noise estimator start from the installed weights.

    @property
    def model_directory(self) -> Path:
        return self.output_directory / "models"

    def get_example_directory(self, task_name: str) -> Path:
        return self.output_directory / "examples" / task_name

    def scale_count(self, count: int, minimum: int = 1) -> int:
        return max(round(count * self.scale), minimum)

    def is_past_deadline(self) -> bool:
        return time.monotonic() >= self.deadline
