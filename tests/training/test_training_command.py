"""A few steps of every model through generate, train, validate and export, in a copy of the package."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("torch")

import hsa
import training
from hsa._models.registry import WEIGHTS_DIRECTORY
from training.storage import compute_file_hash
from training.tasks.catalogue import TASKS

RESTORE_PROGRAM = """
import hsa, numpy as np
g = np.random.default_rng(0).normal(size=(48, 48, 3))
assert np.isfinite(hsa.restore(g)).all() and np.isfinite(hsa.posterior(g, 1).std).all()
"""


def run_python(directory, *arguments):
    paths = os.pathsep.join([str(directory), str(Path(training.__file__).parents[1])])
    command = [sys.executable, "-W", "error::RuntimeWarning", *map(str, arguments)]
    result = subprocess.run(
        command, cwd=directory, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stderr


@pytest.fixture(scope="module")
def retrained_directory(tmp_path_factory, image_directory):
    directory = tmp_path_factory.mktemp("retrained")
    shutil.copytree(Path(hsa.__file__).parent, directory / "hsa")
    options = "--scale 1e-5 --seconds 0.1 --batch-size 1 --device cpu --workers 1 --package hsa/_models"
    run_python(directory, "-m", "training", "--images", image_directory, *options.split())
    return directory


@pytest.mark.parametrize("task", TASKS.values(), ids=list(TASKS))
def test_models_are_trained_on_the_exported_dependencies(retrained_directory, task):
    manifest = json.loads((retrained_directory / "hsa/_models/manifest.json").read_text())
    for name in task.file_names:
        record, digest = manifest[name], compute_file_hash(retrained_directory / "hsa/_models/weights" / name)
        assert record["sha256"] == digest != compute_file_hash(WEIGHTS_DIRECTORY / name)
        assert np.isfinite(record["validation"]["score"])
        assert record["dependencies"] == {
            x: manifest[x]["sha256"] for x in (*task.dependencies, *task.list_teachers(name))
        }
        assert f"--tasks {task.name} " in record["command"]


def test_package_runs_with_the_exported_models(retrained_directory):
    run_python(retrained_directory, "-c", RESTORE_PROGRAM)


def test_every_weight_file_has_a_task():
    trained = {name for task in TASKS.values() for name in task.file_names}
    assert trained | {"prior_pairs.json"} == {path.name for path in WEIGHTS_DIRECTORY.iterdir()}
