"""The step `export`: copy a task's validated models into the package, and record them in its manifest."""

import shutil

from training.config import Config
from training.storage import compute_file_hash, read_json, stage_file, write_json
from training.tasks.base import Task
from training.train import get_record_path


def export_models(task: Task, config: Config) -> None:
    """Nothing is written unless every model of `task` is validated, unmodified and not stale."""
    weights_directory, manifest_path = config.package_directory / "weights", config.package_directory / "manifest.json"
    manifest, records = read_json(manifest_path), {}
    for name in task.file_names:
        if not (path := get_record_path(config, name)).exists():
            raise FileNotFoundError(f"{path} does not exist; run the step train for {task.name} first")
        record = records[name] = read_json(path)
        if record["validation"] is None:
            raise ValueError(f"{name} has no validation score; run the step validate for {task.name} first")
        if record["sha256"] != compute_file_hash(config.model_directory / name):
            raise ValueError(f"{config.model_directory / name} does not have the SHA-256 that {path.name} records")
        for dependency, digest in record["dependencies"].items():
            directory = config.model_directory if dependency in task.file_names else weights_directory
            if digest != compute_file_hash(directory / dependency):
                raise ValueError(
                    f"{name} was trained on another version of {directory / dependency}; "
                    f"export that version first, or generate and train {task.name} again"
                )
    for name in task.file_names:
        with stage_file(weights_directory / name) as staging_path:
            shutil.copyfile(config.model_directory / name, staging_path)
    entries = sorted((manifest | records).items())
    write_json(manifest_path, {name: record for name, record in entries if (weights_directory / name).exists()})
