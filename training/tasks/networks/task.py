"""Train all U-Nets together, for a time budget.

Workers generate examples on the CPU, and ring buffers on the device keep the most recent. One CUDA graph samples and
augments a batch from each buffer, and takes a step for each network.
"""

import collections
import contextlib
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from hsa._base.checks import Array
from hsa._models.registry import WEIGHTS_DIRECTORY
from training.config import Config, TimeLimitError
from training.datasets.source import ImageSource
from training.models.optimisers import capture_graph
from training.models.unet import UNet
from training.sampling import Rng, sample_weighted
from training.storage import compute_file_hash, read_arrays
from training.tasks.base import Models, Rows, Snapshot, Task, TrainingRun
from training.tasks.networks import table
from training.tasks.networks.batches import RingBuffer, Uploader, build_batch, select_rows
from training.tasks.networks.examples import CROP_SIZE, LABELS, generate_rows
from training.tasks.networks.learner import Learner, compute_gain
from training.tasks.networks.stream import ExampleStream
from training.tasks.networks.table import NetworkSpec, find_consumers, find_guide, get_file_name, group_networks
from training.tasks.priors import PRIOR_FILES

DECAY_FRACTION = 0.75  # The learning rate falls linearly to about 0 over this last fraction of the time.
REPORT_SECONDS = 60  # Between validation scores and checkpoints.
MIN_BUFFERED_BATCHES = 4  # Before the first step.
BUFFER_MEMORY_FRACTION, CPU_BUFFER_CAPACITY = 0.6, 2500  # Of the free memory of a GPU; in rows.
STEPS_PER_POLL = {"cuda": 8, "cpu": 3}  # A poll takes new rows, whose generation competes with the steps on a CPU.
SLOT_SIZES = {"cuda": 96, "cpu": 24}  # In rows.


class Schedule(NamedTuple):
    peak_learning_rate: float
    warmup_steps: int
    average_horizon_steps: int


SCHEDULES = {False: Schedule(1.2e-3, 400, 800), True: Schedule(5e-4, 60, 200)}  # By `Config.is_warm_start`.


def _tabulate_keep_probabilities(spec: NetworkSpec) -> Array:
    return np.array([spec.streams.get(stream, 0) for stream in table.STREAMS])


def _split_by_guide(name: str, specs: Mapping[str, NetworkSpec], streams: Array, is_kept: Array) -> dict[str, Array]:
    """Return the indices at which `is_kept` holds, by the network that guides the row's stream for `name`."""
    guides = np.array([find_guide(name, x, specs) if x in specs[name].streams else "" for x in table.STREAMS])[streams]
    return {str(guide): np.flatnonzero(is_kept & (guides == guide)) for guide in np.unique(guides[is_kept])}


class Validator:
    """Scores networks on the validation rows of their own streams."""

    def __init__(self, specs: Mapping[str, NetworkSpec], rows: Rows, config: Config) -> None:
        self._specs, self._rows, self._batch_size = specs, rows, config.network_batch_size
        self._uploader = Uploader(config.device)
        self._device_rows = self._uploader.upload_rows(rows)

    def _compute_gains(self, network: UNet, guide: UNet, indices: Array) -> Array:
        gains = []
        for start in range(0, len(indices), self._batch_size):
            padded = np.resize(indices[start : start + self._batch_size], self._batch_size)
            rows = select_rows(self._rows, self._device_rows, padded, guide, self._uploader, self._batch_size)
            batch = build_batch(rows["planes"], rows["conditioning"][:, 0], rows["loss_floor"], rows["stream"])
            gains.append(compute_gain(network(batch.inputs, batch.conditioning, self._uploader.dtype)[0], batch))
        return torch.cat(gains)[: len(indices)].cpu().numpy()

    @torch.no_grad()
    def score_networks(self, networks: Mapping[str, UNet]) -> dict[str, float]:
        """Return each network's mean gain in dB, and print it by label."""
        scores = {}
        for name, spec in self._specs.items():
            streams = self._rows["stream"]
            parts = _split_by_guide(name, self._specs, streams, _tabulate_keep_probabilities(spec)[streams] > 0)
            gains = np.concatenate([self._compute_gains(networks[name], networks[k], x) for k, x in parts.items()])
            labels = self._rows["label"][np.concatenate(list(parts.values()))]
            scores[name] = float(gains.mean())
            by_label = (f"{LABELS[label]} {gains[labels == label].mean():.2f}" for label in np.unique(labels))
            print(f"  {name}: {scores[name]:.3f} dB ({', '.join(by_label)})", flush=True)
        return scores


class Trainer:
    def __init__(self, specs: Mapping[str, NetworkSpec], template: Rows, config: Config, state: dict[str, Any]) -> None:
        self._specs, self._config, self._uploader = specs, config, Uploader(config.device)
        self.step, self.seconds = state.get("step", 0), state.get("seconds", 0.0)
        torch.manual_seed(config.seed + self.step)
        self._rng = np.random.default_rng([config.seed, self.step])
        self._learning_rate = torch.zeros((), device=config.device)
        self.learners = {name: Learner(spec, self._learning_rate, self._uploader.dtype) for name, spec in specs.items()}
        for name, learner in self.learners.items() if config.is_warm_start else ():
            for network in (learner.network, learner.average):
                network.import_arrays(read_arrays(WEIGHTS_DIRECTORY / get_file_name(name)))
        for name, learner_state in state.get("learners", {}).items():
            self.learners[name].load_state_dict(learner_state)
        groups, capacity = group_networks(specs), CPU_BUFFER_CAPACITY
        if config.device.type == "cuda":
            row_bytes = sum(array[0].nbytes for array in template.values())
            capacity = int(BUFFER_MEMORY_FRACTION * torch.cuda.mem_get_info()[0] / row_bytes / len(groups))
        self.buffers = {tuple(group): RingBuffer(template, capacity, config.device) for group in groups}

    def ingest_rows(self, rows: Rows) -> None:
        device_rows = self._uploader.upload_rows(rows)
        for (name, *_), buffer in self.buffers.items():
            probabilities = _tabulate_keep_probabilities(self._specs[name])[rows["stream"]]
            is_kept = self._rng.random(len(probabilities)) < probabilities
            for guide_name, indices in _split_by_guide(name, self._specs, rows["stream"], is_kept).items():
                guide, batch_size = self.learners[guide_name].average, self._batch_size
                buffer.append(select_rows(rows, device_rows, indices, guide, self._uploader, batch_size))

    @property
    def _batch_size(self) -> int:
        return self._config.network_batch_size

    def _take_step(self) -> None:
        for group, buffer in self.buffers.items():
            batch, corrections = buffer.sample_batch(self._batch_size), dict[str | None, torch.Tensor]()
            for name in group:
                corrections[name] = self.learners[name].take_step(batch, corrections.get(self._specs[name].teacher))

    def iterate_polls(self, stream: ExampleStream) -> Iterator[None]:
        """Train until the budget is spent, and yield after every few steps. Time between yields counts too."""
        device, budget = self._config.device, self._config.network_seconds
        peak_learning_rate, warmup_steps, average_horizon_steps = SCHEDULES[self._config.is_warm_start]
        while min(buffer.total_count for buffer in self.buffers.values()) < MIN_BUFFERED_BATCHES * self._batch_size:
            for rows in stream.iterate_ready(wait=True):
                self.ingest_rows(rows)
        take_step, step_count = capture_graph(self._take_step, device), STEPS_PER_POLL[device.type]
        start_time, events = time.monotonic() - self.seconds, collections.deque[Any]()
        while self.seconds < budget:
            decay = (1 - self.seconds / budget) / DECAY_FRACTION + 0.003
            self._learning_rate.fill_(peak_learning_rate * min((self.step + 1) / warmup_steps, 1, decay))
            for _ in range(step_count):
                take_step()
            self.step += step_count
            # A horizon of a quarter of the steps so far lets the average forget the initial weights.
            horizon = min(average_horizon_steps, max(self.step / 4, step_count))
            for learner in self.learners.values():
                learner.update_average(step_count / horizon)
            for rows in stream.iterate_ready():
                self.ingest_rows(rows)
            if device.type == "cuda":  # Stay at most two polls ahead of the device.
                events.append(torch.cuda.current_stream().record_event())
                if len(events) > 1:
                    events.popleft().synchronize()
            self.seconds = time.monotonic() - start_time
            yield

    def state_dict(self) -> dict[str, Any]:
        learners = {name: learner.state_dict() for name, learner in self.learners.items()}
        return {"step": self.step, "seconds": self.seconds, "learners": learners}

    def take_snapshot(self, validator: Validator) -> Snapshot:
        with contextlib.ExitStack() as recordings:
            for learner in self.learners.values():
                recordings.enter_context(learner.average.record_max_inputs())
            validator.score_networks({name: learner.average for name, learner in self.learners.items()})
        models = {get_file_name(name): learner.average.export_arrays() for name, learner in self.learners.items()}
        return models, {"step_count": self.step, "trained_seconds": round(self.seconds)}


class NetworkTask(Task):
    """Only the validation examples are stored."""

    name, dependencies = "networks", PRIOR_FILES
    metric = "mean gain over the chain's mean in dB, on held-out examples of its streams; higher is better"
    validation_example_count, min_validation_example_count = 320, len(table.GENERATOR_WEIGHTS)
    default_specs, generator_weights = table.NETWORKS, table.GENERATOR_WEIGHTS

    def __init__(self, specs: Mapping[str, NetworkSpec]) -> None:
        group_networks(specs)  # Validates the table.
        self.specs, self.file_names = specs, tuple(map(get_file_name, specs))
        self._generator_weights = {k: w for k, w in self.generator_weights.items() if find_consumers(k, specs)}

    def _sample_rows(self, source: ImageSource, rng: Rng) -> Rows:
        return generate_rows(sample_weighted(self._generator_weights, rng), source, rng)

    def generate_example(self, index: int, source: ImageSource, rng: Rng) -> Rows:
        """The first examples are in colour, one from each generator, so that every stream has rows."""
        if index < len(self._generator_weights):
            return generate_rows(list(self._generator_weights)[index], source, rng, is_colour=True)
        return self._sample_rows(source, rng)

    def describe_settings(self, config: Config) -> dict[str, Any]:
        return {
            "optimiser": "Muon and AdamW",
            "peak_learning_rate": SCHEDULES[config.is_warm_start].peak_learning_rate,
            "batch_size": config.network_batch_size,
            "crop_size": CROP_SIZE,
            "networks": {name: repr(spec) for name, spec in self.specs.items()},
        }

    def identify_run(self, metadata: dict[str, Any], settings: dict[str, Any]) -> Any:
        """A long run must survive changes to the code, the batch size and the budget."""
        return metadata["dependencies"], metadata["data"]["seed"], {name: x.levels for name, x in self.specs.items()}

    def list_options(self, config: Config) -> list[str]:
        options = [f"--networks {' '.join(self.specs)}"] * (self.specs != self.default_specs)
        options += ["--warm-start"] * config.is_warm_start
        return [*options, f"--seconds {config.network_seconds:g}", f"--batch-size {config.network_batch_size}"]

    def list_teachers(self, file_name: str) -> list[str]:
        name = list(self.specs)[self.file_names.index(file_name)]
        teachers = {self.specs[name].teacher, *(find_guide(name, x, self.specs) for x in self.specs[name].streams)}
        return [get_file_name(other) for other in self.specs if other in teachers - {name}]

    def train(self, run: TrainingRun) -> Iterator[Snapshot]:
        config, template, state = run.config, run.validation_examples, run.checkpoint.load()
        if changed := [
            k for k, digest in run.dependency_hashes.items() if compute_file_hash(WEIGHTS_DIRECTORY / k) != digest
        ]:
            raise ValueError(f"{changed} changed after the step generate for {self.name}; run it again")
        torch.backends.cudnn.benchmark = True
        # A resumed run gets new examples. The workers are forked before the buffers exist.
        with ExampleStream(
            self._sample_rows, template, SLOT_SIZES[config.device.type], config, state.get("step", 0)
        ) as stream:
            trainer, validator = Trainer(self.specs, template, config, state), Validator(self.specs, template, config)
            report_time = trainer.seconds + REPORT_SECONDS
            for _ in trainer.iterate_polls(stream) if trainer.seconds < config.network_seconds else ():
                is_finished = trainer.seconds >= config.network_seconds
                is_paused = config.is_past_deadline() and not is_finished
                if is_finished or is_paused or trainer.seconds >= report_time:
                    report_time = trainer.seconds + REPORT_SECONDS
                    run.checkpoint.save(trainer.state_dict())
                    row_counts = [buffer.total_count for buffer in trainer.buffers.values()]
                    print(f"  {trainer.seconds:.0f} s, step {trainer.step}, rows in this run {row_counts}", flush=True)
                    if not is_finished:
                        yield trainer.take_snapshot(validator)
                if is_paused:
                    raise TimeLimitError
        yield trainer.take_snapshot(validator)

    def validate(self, models: Models, examples: Rows, config: Config) -> dict[str, float]:
        networks = {name: UNet(spec.levels).to(config.device) for name, spec in self.specs.items()}
        for name, network in networks.items():
            network.import_arrays(models[get_file_name(name)])
        scores = Validator(self.specs, examples, config).score_networks(networks)
        return {get_file_name(name): score for name, score in scores.items()}


class RefinementTask(NetworkTask):
    name = "refinement"
    dependencies = PRIOR_FILES + tuple(map(get_file_name, ("photo", "colour", "scene")))
    metric = "mean gain over the other networks' result in dB, on held-out examples; higher is better"
    validation_example_count = 100
    default_specs, generator_weights = table.REFINEMENT_NETWORKS, {"refinement": 1.0}
