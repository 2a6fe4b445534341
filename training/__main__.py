"""Generate examples for the models of hsa, and train, validate and export them. See docs/training.md."""

import os
import time

START_TIME = time.monotonic()
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Each worker has one core. NumPy reads this on import.

import argparse
import math
import sys
from pathlib import Path

import torch

from hsa._models.registry import WEIGHTS_DIRECTORY
from training.config import Config, TimeLimitError
from training.export import export_models
from training.generate import generate_examples
from training.tasks.catalogue import TASKS
from training.tasks.networks.table import NETWORKS
from training.tasks.networks.task import NetworkTask
from training.train import train_models
from training.validate import validate_models

STEPS = {"generate": generate_examples, "train": train_models, "validate": validate_models, "export": export_models}
TIME_LIMIT_EXIT_STATUS = 3


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m training", description=__doc__)
    add = parser.add_argument
    add("steps", nargs="*", metavar="STEP", help=f"any of {', '.join(STEPS)} (default: all)")
    add("--tasks", nargs="+", choices=TASKS, metavar="TASK", help=f"any of {', '.join(TASKS)} (default: all)")
    add("--images", type=Path, metavar="DIR", help="holds photo/ and microscopy/; every step but export needs it")
    add("--output", type=Path, default=Path("build/training"), metavar="DIR", help="default: %(default)s")
    add("--package", type=Path, default=WEIGHTS_DIRECTORY.parent, metavar="DIR",
        help="where export writes weights/ and manifest.json (default: the imported hsa/_models)")  # fmt: skip
    add("--device", choices=("cpu", "cuda"), help="default: cuda if it is available")
    add("--workers", type=int, default=max((os.cpu_count() or 1) - 1, 1), help="processes that generate examples")
    add("--seed", type=int, default=0)
    add("--scale", type=float, default=1.0, help="a factor on the numbers of examples and steps")
    add("--seconds", type=float, default=3600.0, help="the U-Nets' total training time (default: %(default)g)")
    add("--batch-size", type=int, help="of the U-Nets (default: 64 on cuda, 16 on cpu)")
    add("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS), metavar="NAME",
        help=f"the U-Nets to train: any of {', '.join(NETWORKS)} (default: all)")  # fmt: skip
    add("--warm-start", action="store_true", help="start the U-Nets and the noise estimator from the installed weights")
    add("--time-limit", type=float, default=math.inf, metavar="SECONDS",
        help=f"save and exit with status {TIME_LIMIT_EXIT_STATUS} at this time; rerun to resume")  # fmt: skip
    return parser


def main() -> None:
    parser = build_parser()
    arguments = parser.parse_args()
    if unknown := [step for step in arguments.steps if step not in STEPS]:
        parser.error(f"STEP must be one of {', '.join(STEPS)}, but got {unknown[0]!r}")
    steps = [step for step in STEPS if step in (arguments.steps or STEPS)]
    if arguments.images is None and steps != ["export"]:
        parser.error(f"the step {steps[0]} needs --images")
    for name in ("workers", "scale", "seconds", "batch_size", "time_limit"):
        if (value := getattr(arguments, name)) is not None and not value > 0:
            parser.error(f"--{name.replace('_', '-')} must be positive, but got {value}")
    try:
        tasks = TASKS | {NetworkTask.name: NetworkTask({k: x for k, x in NETWORKS.items() if k in arguments.networks})}
    except ValueError as error:
        parser.error(str(error))
    device = torch.device(arguments.device or ("cuda" if torch.cuda.is_available() else "cpu"))
    config = Config(
        image_directory=arguments.images or Path(),
        output_directory=arguments.output,
        package_directory=arguments.package,
        device=device,
        worker_count=arguments.workers,
        seed=arguments.seed,
        scale=arguments.scale,
        network_seconds=arguments.seconds,
        network_batch_size=arguments.batch_size or (64 if device.type == "cuda" else 16),
        deadline=START_TIME + arguments.time_limit,
        is_warm_start=arguments.warm_start,
    )
    torch.set_num_threads(1 if device.type == "cuda" else max((os.cpu_count() or 1) - config.worker_count, 1))
    try:
        for task in (task for name, task in tasks.items() if name in (arguments.tasks or TASKS)):
            for step in steps:
                print(f"{time.monotonic() - START_TIME:.0f} s: {step} {task.name}", flush=True)
                STEPS[step](task, config)
    except TimeLimitError:
        print(f"Stopped at --time-limit {arguments.time_limit:g}. Run the same command to resume.", file=sys.stderr)
        sys.exit(TIME_LIMIT_EXIT_STATUS)


if __name__ == "__main__":
    main()
