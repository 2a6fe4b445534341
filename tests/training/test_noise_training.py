"""The simulators and the leave-one-family-out report of the noise estimator."""

from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from hsa._estimation.patch_statistics import RADIAL_BIN
from hsa._models.registry import WEIGHTS_DIRECTORY
from training.datasets.specimens import SPECIMEN_GENERATORS
from training.storage import compute_file_hash, read_model
from training.tasks import noise_generalisation
from training.tasks.noise_contents import NOISE_CONTENT_GENERATORS
from training.tasks.noise_examples import ALL_SIMULATORS
from training.tasks.noise_scenarios import FAMILIES
from training.tasks.noise_spectrum import GROUP_EDGES, SpectrumTask, _build_areas, _compute_regret


@pytest.mark.parametrize("name", ["detector", "radar", "tomogram", "parallel_mri", "echo_planar"])
def test_the_target_is_the_mean_of_the_noisy_image(name):
    for seed, generate in enumerate(SPECIMEN_GENERATORS.values()):
        rng = np.random.default_rng(seed)
        pair = ALL_SIMULATORS[name](np.float32(generate(128, None, rng)), 10.0, rng)
        noise = pair.noisy - pair.target
        assert abs(noise.mean()) < 0.2 * noise.std()  # 6 standard errors if 16 pixels are correlated


@pytest.mark.parametrize("size", [12, 40, 96])
@pytest.mark.parametrize("name", NOISE_CONTENT_GENERATORS)
def test_a_content_is_a_finite_image_of_the_requested_size(name, size):
    for seed in range(10):
        image = NOISE_CONTENT_GENERATORS[name](size, None, np.random.default_rng(seed))
        assert image.shape == (size, size) and np.isfinite(image).all()


def test_either_error_of_the_noise_power_has_a_regret():
    shape = (1, len(GROUP_EDGES) - 1, len(RADIAL_BIN))
    batch = {
        "group_noise": torch.ones(shape),
        "group_signal": torch.ones(shape),
        "target": torch.zeros(1, len(RADIAL_BIN)),
        "negligible_error": torch.zeros(1),
    }
    under, exact, over = (_compute_regret(batch["target"] + x, batch, _build_areas("cpu")).item() for x in (-1, 0, 1))
    assert exact == 0 and min(under, over) > 0.2


def test_a_warm_start_uses_and_records_the_installed_weights():
    task, config = SpectrumTask(), SimpleNamespace(is_warm_start=True, scale_count=max)
    for name, perceptron in task.initialise_perceptrons(SimpleNamespace(config=config)).items():
        assert np.array_equal(perceptron.export_arrays()["layer0"], read_model(WEIGHTS_DIRECTORY / name)["layer0"])
        assert task.describe_settings(config)["initial_sha256"][name] == compute_file_hash(WEIGHTS_DIRECTORY / name)
    assert task.list_options(config) == ["--warm-start"]


def test_a_family_is_scored_with_models_that_never_saw_it(monkeypatch):
    """A stand-in model is the set of its training families, and its score is 1 on any other."""
    monkeypatch.setattr(SpectrumTask, "train", lambda task, run: [(set(run.examples["family"].tolist()), {})])
    monkeypatch.setattr(
        SpectrumTask,
        "validate",
        lambda task, models, rows, config: {task.file_names[0]: len(set(rows["family"].tolist()) - models)},
    )
    training, validation = {"family": np.array([0, 1, 2])}, {"family": np.array([0, 2, 2])}
    names = list(FAMILIES)
    report = noise_generalisation.score_left_out_families(training, validation, None)
    assert list(report) == [(names[0], 1, 0, 1), (names[2], 2, 0, 1)]
