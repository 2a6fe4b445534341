"""Report how the noise spectrum's perceptrons do on each family of examples that is left out of their training.

Run `python -m training generate --tasks noise_spectrum` first, with the same --output.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from hsa._base.checks import Array
from training.config import Config
from training.generate import load_examples
from training.storage import Checkpoint
from training.tasks.base import Models, Rows, TrainingRun
from training.tasks.noise_scenarios import FAMILIES
from training.tasks.noise_spectrum import SpectrumTask


def _select_rows(rows: Rows, is_selected: Array) -> Rows:
    return {key: array[is_selected] for key, array in rows.items()}


def score_left_out_families(
    training: Rows, validation: Rows, config: Config
) -> Iterator[tuple[str, int, float, float]]:
    """Yield each family's name, its validation row count, and its score when trained with it and without it."""
    task = SpectrumTask()

    def train_on(rows: Rows) -> Models:
        with tempfile.TemporaryDirectory() as directory:
            *_, (models, _) = task.train(
                TrainingRun(config, Checkpoint(Path(directory), task.name, None), rows, {}, {})
            )
        return models

    complete_models = train_on(training)
    for index, name in enumerate(FAMILIES):
        if (is_member := validation["family"] == index).any():
            reduced_models = train_on(_select_rows(training, training["family"] != index))
            included, excluded = (
                task.validate(models, _select_rows(validation, is_member), config)[task.file_names[0]]
                for models in (complete_models, reduced_models)
            )
            yield name, int(np.count_nonzero(is_member)), included, excluded


def main() -> None:
    parser = argparse.ArgumentParser("python -m training.tasks.noise_generalisation", description=__doc__)
    parser.add_argument(
        "--output", type=Path, default=Path("build/training"), metavar="DIR", help="default: %(default)s"
    )
    parser.add_argument("--scale", type=float, default=0.05, help="a factor on the steps of each run (default: 0.05)")
    arguments = parser.parse_args()
    if not arguments.scale > 0:
        parser.error(f"--scale must be positive, but got {arguments.scale}")
    config = Config(
        image_directory=Path(),
        output_directory=arguments.output,
        package_directory=Path(),
        device=torch.device("cpu"),
        worker_count=1,
        seed=0,
        scale=arguments.scale,
        network_seconds=0,
        network_batch_size=0,
    )
    try:
        training, validation = (load_examples(SpectrumTask(), config, split) for split in ("training", "validation"))
    except FileNotFoundError as error:
        parser.error(str(error))
    print("| family | held-out rows | regret in dB, trained with it | without it |\n|---|---|---|---|")
    for name, row_count, included, excluded in score_left_out_families(training, validation, config):
        print(f"| {name} | {row_count} | {included:.2f} | {excluded:.2f} |", flush=True)


if __name__ == "__main__":
    main()
