"""The training loop of the perceptrons that are trained on mini-batches."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from training.config import Config, TimeLimitError
from training.models.optimisers import Optimiser, capture_graph
from training.models.perceptron import Perceptron
from training.tasks.base import Models, Rows, Snapshot, Task, TrainingRun

type Batch = Mapping[str, Tensor]
type Perceptrons = Mapping[str, Perceptron]  # By file name.
type Loss = Callable[[Perceptrons, Batch], Tensor]

WARMUP_FRACTION = 0.1
CHECKPOINT_STEPS = 4000


def convert_to_tensors(rows: Rows, device: torch.device | str = "cpu") -> dict[str, Tensor]:
    return {key: torch.from_numpy(array).to(device) for key, array in rows.items()}


def compute_learning_rate(progress: float, peak: float) -> float:
    """Return a linear warm-up followed by a cosine decay, for `progress` in 0..1."""
    decay_progress = max(progress - WARMUP_FRACTION, 0) / (1 - WARMUP_FRACTION)
    return peak * min(progress / WARMUP_FRACTION + 0.04, 1) * (1 + math.cos(math.pi * decay_progress)) / 2


class PerceptronTask(Task):
    step_count: int
    batch_size: int
    weight_decay: float  # Of the parameters that AdamW trains.
    peak_learning_rate = 6e-3
    uses_muon = False  # For the weight matrices.
    metric = "training loss on held-out examples; lower is better"

    @abstractmethod
    def build_perceptrons(self, examples: Rows) -> dict[str, Perceptron]: ...

    def initialise_perceptrons(self, run: TrainingRun) -> dict[str, Perceptron]:
        return self.build_perceptrons(run.examples)

    @abstractmethod
    def make_loss(self, device: torch.device) -> Loss:
        """Return the loss function. It must not synchronise with the host, as a CUDA graph captures it."""

    def compute_score(self, perceptrons: Perceptrons, batch: Batch, device: torch.device) -> Tensor:
        """Return the `metric`."""
        return self.make_loss(device)(perceptrons, batch)

    def describe_settings(self, config: Config) -> dict[str, Any]:
        return {
            "optimiser": "Muon and AdamW" if self.uses_muon else "AdamW",
            "step_count": config.scale_count(self.step_count, 3),
            "batch_size": self.batch_size,
            "peak_learning_rate": self.peak_learning_rate,
            "weight_decay": self.weight_decay,
        }

    def train(self, run: TrainingRun) -> Iterator[Snapshot]:
        config, device = run.config, run.config.device
        torch.set_num_threads(1)  # The order of summation, and so the weights, would depend on the number of cores.
        torch.manual_seed(config.seed)
        perceptrons, compute_loss = self.initialise_perceptrons(run), self.make_loss(device)
        modules, examples = nn.ModuleList(perceptrons.values()).to(device), convert_to_tensors(run.examples, device)
        row_count, learning_rate = len(next(iter(examples.values()))), torch.zeros((), device=device)
        matrices = [parameter for parameter in modules.parameters() if self.uses_muon and parameter.ndim == 2]
        others = [parameter for parameter in modules.parameters() if not self.uses_muon or parameter.ndim != 2]
        optimiser = Optimiser(
            others, matrices, learning_rate,
            betas=(0.9, 0.999), weight_decay=self.weight_decay, max_gradient_norm=1.0,
        )  # fmt: skip
        if state := run.checkpoint.load():
            modules.load_state_dict(state["modules"])
            optimiser.load_state_dict(state["optimiser"])

        def take_step() -> None:
            indices = torch.randint(row_count, (self.batch_size,), device=device)
            optimiser.minimise(compute_loss(perceptrons, {key: tensor[indices] for key, tensor in examples.items()}))

        def export_models() -> Models:
            return {name: perceptron.export_arrays() for name, perceptron in perceptrons.items()}

        settings = self.describe_settings(config)
        first_step, step_count = state.get("step", 0), settings["step_count"]
        torch.manual_seed(config.seed + 1 + first_step)
        replay_step = capture_graph(take_step, device)
        for step in range(first_step + 1, step_count + 1):
            learning_rate.fill_(compute_learning_rate((step - 1) / step_count, settings["peak_learning_rate"]))
            replay_step()
            is_paused = config.is_past_deadline() and step < step_count
            if is_paused or step == step_count or step % CHECKPOINT_STEPS == 0:
                run.checkpoint.save(
                    {"step": step, "modules": modules.state_dict(), "optimiser": optimiser.state_dict()}
                )
                if run.validation_examples:
                    score = self.validate(export_models(), run.validation_examples, config)[self.file_names[0]]
                    print(f"  step {step}: validation score {score:.4f}", flush=True)
            if is_paused:
                raise TimeLimitError
        yield export_models(), {}

    @torch.no_grad()
    def validate(self, models: Models, examples: Rows, config: Config) -> dict[str, float]:
        perceptrons = {name: Perceptron.from_arrays(arrays).to(config.device).eval() for name, arrays in models.items()}
        score = self.compute_score(perceptrons, convert_to_tensors(examples, config.device), config.device)
        return dict.fromkeys(models, float(score))
