"""The step `train`: write a task's models to the output directory, each with its record for the manifest."""

from pathlib import Path

from training.config import Config
from training.generate import load_examples, read_metadata
from training.storage import Checkpoint, compute_file_hash, write_json, write_model
from training.tasks.base import Task, TrainingRun


def get_record_path(config: Config, file_name: str) -> Path:
    return config.model_directory / f"{file_name}.record.json"


def train_models(task: Task, config: Config) -> None:
    metadata = read_metadata(task, config)
    settings = task.describe_settings(config)
    identity = task.identify_run(metadata, settings)
    run = TrainingRun(
        config,
        Checkpoint(config.output_directory / "checkpoints", task.name, identity),
        load_examples(task, config, "training"),
        load_examples(task, config, "validation"),
        metadata["dependencies"],
    )
    options = [f"--seed {config.seed}"] * (config.seed != 0) + [f"--scale {config.scale:g}"] * (config.scale != 1)
    command = " ".join([f"python -m training --tasks {task.name} --images DIR", *options, *task.list_options(config)])
    for models, progress in task.train(run):
        for name, parameters in models.items():
            write_model(config.model_directory / name, parameters)
        hashes = {name: compute_file_hash(config.model_directory / name) for name in models}
        for name in models:
            record = {
                "sha256": hashes[name],
                "command": command,
                "settings": settings | progress,
                "training_data": metadata["data"],
                "validation": None,
                "dependencies": metadata["dependencies"] | {other: hashes[other] for other in task.list_teachers(name)},
            }
            write_json(get_record_path(config, name), record)
