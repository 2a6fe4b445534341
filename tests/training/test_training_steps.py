"""The data split, reproducibility, resumption, distillation and the checks of export."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from hsa._models.registry import WEIGHTS_DIRECTORY
from training.config import Config, TimeLimitError
from training.datasets.source import ImageSource, load_collections
from training.degradations.observations import degrade_image
from training.degradations.simulators import SIMULATORS
from training.export import export_models
from training.generate import generate_examples, load_examples
from training.storage import read_arrays, read_json
from training.tasks.catalogue import TASKS
from training.tasks.networks.batches import RingBuffer
from training.tasks.networks.learner import Learner, compute_gain
from training.tasks.networks.table import NETWORKS, NetworkSpec
from training.tasks.networks.task import STEPS_PER_POLL, NetworkTask
from training.train import get_record_path, train_models
from training.validate import validate_models

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")
TEACHER = NetworkSpec(((16, 1, 0),), {"photo": 1, "photo_chrominance": 1})
DISTILLATION = NetworkTask({"teacher": TEACHER, "student": TEACHER._replace(teacher="teacher")})


@pytest.fixture
def config(tmp_path, image_directory):
    shutil.copytree(WEIGHTS_DIRECTORY.parent, tmp_path / "package")
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield Config(image_directory, tmp_path / "output", tmp_path / "package", torch.device("cpu"), 1, 0, 1e-5, 1e4, 2)
    torch.set_num_threads(thread_count)


def sample_image_ids(source, **options):
    rng = np.random.default_rng(0)
    return {id(source.sample_image("photo", rng, **options)) for _ in range(50)}


def test_images_are_split_and_filtered(image_directory):
    held_out, lossless, jpeg, grey = (id(image.pixels) for image in load_collections(image_directory)["photo"])
    source = ImageSource(image_directory, "training")
    assert sample_image_ids(ImageSource(image_directory, "validation")) == {held_out}
    assert sample_image_ids(source) == {lossless, jpeg, grey}
    assert sample_image_ids(source, is_colour=True) == {lossless, jpeg}
    assert sample_image_ids(source, sigma=2) == {lossless}


@pytest.mark.parametrize("shape", [(48, 48), (48, 48, 3)])
@pytest.mark.parametrize("noise", [*SIMULATORS, "white", "map", "clipped", "outliers", "counts", "speckle", "rician"])
def test_degradation_adds_float32_noise(noise, shape):
    (noisy, target, *_), parameter, power = degrade_image(
        np.full(shape, 100, np.float32), 10.0, noise, np.random.default_rng(0)
    )
    assert {(x.shape, x.dtype.name) for x in (noisy, target, parameter)} == {(shape, "float32")}
    assert (noisy - target).std() > 0.1 and (parameter > 0).all() and (power > 0).all()


def test_examples_depend_on_the_seed_but_not_on_the_worker_count(config):
    task, examples = TASKS["noise_excess_power"], []
    for name, worker_count, seed in (("first", 1, 0), ("second", 2, 0), ("second", 2, 1)):
        options = {"output_directory": config.output_directory / name, "worker_count": worker_count, "seed": seed}
        run_config = replace(config, scale=17 / task.training_example_count, **options)  # Two shards.
        generate_examples(task, run_config)
        examples.append(load_examples(task, run_config, "training")["target"])
    assert np.array_equal(examples[0], examples[1])
    assert not np.array_equal(examples[1], examples[2])


def test_unet_training_resumes_from_its_checkpoint(config):
    generate_examples(DISTILLATION, config)
    for poll_count in (1, 2):
        with pytest.raises(TimeLimitError):
            train_models(DISTILLATION, replace(config, deadline=0))
        record = read_json(get_record_path(config, "network_student.npz"))
        assert record["settings"]["step_count"] == poll_count * STEPS_PER_POLL["cpu"]
    assert "network_teacher.npz" in record["dependencies"]
    (checkpoint_path,) = (config.output_directory / "checkpoints").iterdir()
    assert (
        torch.load(checkpoint_path)["learners"]["student"]["optimiser"]["adam"][0]["step"] == 2 * STEPS_PER_POLL["cpu"]
    )


def test_teacher_and_student_learn(config):
    generate_examples(DISTILLATION, config)
    rows = load_examples(DISTILLATION, config, "validation")
    rows["planes"] = rows["planes"][..., :32, :32]
    torch.manual_seed(0)
    buffer = RingBuffer(rows, len(rows["planes"]), config.device)
    buffer.append({key: torch.from_numpy(array) for key, array in rows.items()})
    teacher, student = (Learner(spec, torch.tensor(5e-3), torch.float32) for spec in DISTILLATION.specs.values())
    batch, gains = buffer.sample_batch(8), []
    for _ in range(15):
        correction = teacher.take_step(batch, None)
        gains.append([compute_gain(x, batch).mean() for x in (correction, student.take_step(batch, correction))])
    assert (np.subtract(gains[-1], gains[0]) > 0.1).all()


def test_export_rejects_unvalidated_stale_and_modified_models(config):
    task, manifest_path = TASKS["noise_spectrum"], config.package_directory / "manifest.json"
    manifest = read_json(manifest_path)
    with pytest.raises(FileNotFoundError, match="step generate"):
        train_models(task, config)
    generate_examples(task, config)
    with pytest.raises(TimeLimitError):
        train_models(task, replace(config, deadline=0))
    with pytest.raises(FileNotFoundError, match="step train"):
        export_models(task, config)
    train_models(task, config)
    with pytest.raises(ValueError, match="no validation score"):
        export_models(task, config)
    validate_models(task, config)
    (config.package_directory / "weights" / task.dependencies[0]).write_bytes(b"retrained")
    with pytest.raises(ValueError, match="another version"):
        export_models(task, config)
    (config.model_directory / task.file_names[0]).write_bytes(b"modified")
    with pytest.raises(ValueError, match="SHA-256"):
        export_models(task, config)
    assert read_json(manifest_path) == manifest


def test_a_warm_start_continues_from_the_installed_weights(config):
    task, name = NetworkTask({"quick": NETWORKS["quick"]}), "network_quick.npz"
    generate_examples(task, config)
    with pytest.raises(TimeLimitError):
        train_models(task, replace(config, deadline=0, is_warm_start=True))
    trained, installed = (read_arrays(path / name) for path in (config.model_directory, WEIGHTS_DIRECTORY))
    np.testing.assert_allclose(trained["down.1"], installed["down.1"], atol=0.01)
    assert "--networks quick --warm-start" in read_json(get_record_path(config, name))["command"]
