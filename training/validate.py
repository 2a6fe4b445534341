"""The step `validate`: score a task's model files on its held-out examples."""

from hsa._models.registry import WEIGHTS_DIRECTORY
from training.config import Config
from training.generate import load_examples
from training.storage import read_json, read_model, write_json
from training.tasks.base import Task
from training.train import get_record_path


def validate_models(task: Task, config: Config) -> None:
    """Score the models in the output directory and record the scores. If it has none, score the installed ones."""
    is_trained = all(get_record_path(config, name).exists() for name in task.file_names)
    directory = config.model_directory if is_trained else WEIGHTS_DIRECTORY
    models = {name: read_model(directory / name) for name in task.file_names}
    for name, score in task.validate(models, load_examples(task, config, "validation"), config).items():
        print(f"  {name}{'' if is_trained else ' (installed)'}: {score:.4f} ({task.metric})", flush=True)
        if is_trained:
            path = get_record_path(config, name)
            write_json(path, read_json(path) | {"validation": {"metric": task.metric, "score": round(score, 4)}})
