"""The PyTorch models compute what the package computes from the same file."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from hsa._models.registry import load_model_parameters
from hsa._nn.perceptron import run_perceptron
from hsa._nn.unet import UNet as CompiledUNet
from hsa._stages import features
from hsa._stages.network import LOG_ERROR_OFFSET, predict_correction
from training.models.perceptron import Perceptron
from training.models.unet import CONDITIONING_SIZE, UNet, compute_input_channels
from training.tasks.catalogue import TASKS
from training.tasks.networks.batches import build_batch, truncate_batch
from training.tasks.networks.examples import Plane
from training.tasks.networks.table import NETWORKS
from training.tasks.networks.task import NetworkTask

PERCEPTRON_NAMES = [
    name.removesuffix(".npz")
    for task in TASKS.values()
    for name in task.file_names
    if name.endswith(".npz") and not isinstance(task, NetworkTask)
]


def make_planes():
    """Return random planes of two frames, with values beyond every clipping bound."""
    planes = 4 * np.random.default_rng(0).standard_normal((2, len(Plane), 32, 48), np.float32)
    planes[:, [Plane.SIGMA, Plane.GUIDE_SIGMA]] = np.exp(planes[:, [Plane.SIGMA, Plane.GUIDE_SIGMA]] / 8)
    planes[:, Plane.WEIGHT] = planes[:, Plane.WEIGHT] > -4
    return planes


def split_planes(planes):
    images = planes.swapaxes(0, 1)
    return features.NetworkInputs(*images[: Plane.GUIDE], images[Plane.PREVIOUS :]), (
        images[Plane.GUIDE],
        images[Plane.GUIDE_SIGMA],
    )


def test_input_channels_agree():
    planes = make_planes()
    expected = np.zeros((2, features.INPUT_CHANNEL_COUNT, 32, 48), np.float32)
    features.write_input_channels(*split_planes(planes), expected.swapaxes(0, 1))
    np.testing.assert_allclose(compute_input_channels(torch.from_numpy(planes)), expected, atol=1e-5)


def test_truncated_gradients_are_those_of_a_smaller_frame():
    planes = make_planes()[..., :32]
    expected = np.zeros((2, features.INPUT_CHANNEL_COUNT, 32, 32), np.float32)
    features.write_input_channels(*split_planes(planes[..., :27, :30]), expected.swapaxes(0, 1)[..., :27, :30])
    batch = truncate_batch(build_batch(torch.from_numpy(planes), None, None, None), torch.tensor([[5, 5], [2, 2]]))
    np.testing.assert_allclose(batch.inputs[:, [0, 1, 7, 8]], expected[:, [0, 1, 7, 8]], atol=1e-5)


@pytest.mark.parametrize("name", NETWORKS)
def test_unet_agrees_with_the_compiled_one(name):
    torch.manual_seed(0)
    network, planes = UNet(NETWORKS[name].levels).requires_grad_(False), make_planes()
    for parameter in network.parameters():  # The biases start at 0, and the last layer near it.
        parameter += 0.01 * torch.randn_like(parameter)
    conditioning = np.random.default_rng(1).standard_normal((2, CONDITIONING_SIZE), np.float32)
    with network.record_max_inputs():
        network(compute_input_channels(torch.from_numpy(planes)), torch.from_numpy(conditioning))
    arrays = network.export_arrays()
    network = UNet(NETWORKS[name].levels).requires_grad_(False)
    network.import_arrays(arrays)
    expected = predict_correction(CompiledUNet(arrays), *split_planes(planes), conditioning, 1)
    correction, log_error = network(compute_input_channels(torch.from_numpy(planes)), torch.from_numpy(conditioning))
    assert expected[0].std() > 0.05
    np.testing.assert_allclose(correction, expected[0], atol=0.02)  # The products are of int16.
    np.testing.assert_allclose(log_error, expected[1] + LOG_ERROR_OFFSET, atol=0.02)


def test_a_larger_unet_computes_what_the_loaded_one_does():
    torch.manual_seed(0)
    arguments = compute_input_channels(torch.from_numpy(make_planes())), torch.randn(2, CONDITIONING_SIZE)
    levels = NETWORKS["quick"].levels
    larger_levels = (*((width + 16, before + 1, after + 1) for width, before, after in levels), (32, 1, 0))
    network, larger = UNet(levels).requires_grad_(False), UNet(larger_levels).requires_grad_(False)
    for model in (network, larger):
        model.import_arrays(load_model_parameters("network_quick"))
    np.testing.assert_allclose(larger(*arguments), network(*arguments), atol=1e-3)
    with pytest.raises(ValueError, match=r"layers \[.*'up.3'\], which this network lacks"):
        network.import_arrays(larger.export_arrays())


@pytest.mark.parametrize("name", PERCEPTRON_NAMES)
def test_perceptron_agrees_with_the_runtime(name):
    arrays = load_model_parameters(name)
    perceptron = Perceptron.from_arrays(arrays).requires_grad_(False)
    x = np.random.default_rng(0).standard_normal((20, arrays["layer0"].shape[1] - 1), np.float32)
    np.testing.assert_allclose(perceptron(torch.from_numpy(x)), run_perceptron(name, x.T).T, rtol=1e-4, atol=1e-4)
    np.testing.assert_equal(perceptron.export_arrays(), arrays)


def test_folded_standardisation_preserves_the_outputs():
    torch.manual_seed(0)
    perceptron, x, mean, std = (
        Perceptron(5, 8, 3).requires_grad_(False),
        torch.randn(9, 5),
        torch.randn(5),
        torch.rand(5) + 1,
    )
    expected = perceptron((x - mean) / std)
    perceptron.fold_standardisation(mean, std)
    np.testing.assert_allclose(perceptron(x), expected, atol=1e-5)
