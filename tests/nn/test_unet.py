"""The compiled U-Net against a reference implementation in NumPy."""

import itertools

import numpy as np
import pytest

from hsa._models.registry import WEIGHTS_DIRECTORY, load_model_parameters
from hsa._platform import runtime
from hsa._stages import network
from hsa._stages.features import INPUT_CHANNEL_COUNT


def convolve_reference(matrix, x, size):
    """`x` is (rows, columns, channels). A kernel of 2 has a stride of 2, and one of 3 is padded with zeros."""
    stride, x = (2 if size == 2 else 1), np.pad(x, [(size // 3,) * 2] * 2 + [(0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(x, (size, size), (0, 1))[::stride, ::stride]
    return np.moveaxis(windows, 2, -1).reshape(*windows.shape[:2], -1) @ matrix[:, :-1].T + matrix[:, -1]


def run_reference_unet(weights, input_channels, conditioning):
    depth = sum(name.startswith("down") for name in weights)
    context = np.maximum(convolve_reference(weights["context"], conditioning[None, None], 1), 0)

    def run_blocks(x, prefix):
        for block in (f"{prefix}.{k}" for k in range(9) if f"{prefix}.{k}.first" in weights):
            gate = convolve_reference(weights[f"{block}.gate"], x, 1) + convolve_reference(
                weights[f"{block}.shift"], context, 1
            )
            x = x + convolve_reference(
                weights[f"{block}.second"], convolve_reference(weights[f"{block}.first"], x, 3) * gate.clip(0, 1), 3
            )
        return x

    def run_from_scale(scale_index, x):
        x = run_blocks(convolve_reference(weights[f"down.{scale_index}"], x, 2), f"before.{scale_index}")
        x = run_blocks(x + run_from_scale(scale_index + 1, x) if scale_index + 1 < depth else x, f"after.{scale_index}")
        rows, columns, _ = x.shape
        x = convolve_reference(weights[f"up.{scale_index}"], x, 1).reshape(rows, columns, 2, 2, -1)
        return x.swapaxes(1, 2).reshape(2 * rows, 2 * columns, -1)

    rows, columns, _ = input_channels.shape
    return run_from_scale(0, np.pad(input_channels, [(0, -rows % 2**depth), (0, -columns % 2**depth), (0, 0)]))[
        :rows, :columns
    ]


CASES = [
    *itertools.product(["photo", "colour", "scene", "volume", "quick"], [(1, 2, 3), (2, 48, 80), (1, 75, 131)]),
    *itertools.product(["refinement"], [(1, 16, 17), (2, 48, 80)]),  # It never runs on smaller frames.
]


@pytest.mark.parametrize(("name", "shape"), CASES, ids=str)
def test_the_compiled_unet_matches_the_reference_and_is_bitwise_reproducible(name, shape, monkeypatch):
    rng, unet = np.random.default_rng(0), network.load_network(name)
    weights = {key: matrix.astype(float) for key, matrix in load_model_parameters(f"network_{name}").items()}
    input_channels, conditioning = (
        rng.normal(size=(INPUT_CHANNEL_COUNT, *shape)),
        rng.normal(size=(shape[0], weights["context"].shape[1] - 1)) / 4,
    )
    outputs = []
    for instruction_set, threads in itertools.product(runtime.SUPPORTED, (1, 2)):
        monkeypatch.setattr(runtime, "instruction_set", instruction_set)
        outputs.append(unet.run(shape, lambda out: np.copyto(out, input_channels), conditioning, threads))
        np.testing.assert_array_equal(outputs[-1], outputs[0])
    for frame in range(shape[0]):
        expected = run_reference_unet(weights, np.moveaxis(input_channels[:, frame], 0, -1), conditioning[frame])
        assert expected.std() > 0.1
        # Rounding to int16 changes the correction by under 0.002 sigma, a tenth of the error in a flat region.
        error = network.OUTPUT_GAIN * (np.moveaxis(outputs[0][:, frame], 0, -1) - expected)
        assert np.sqrt(np.mean(error**2)) < 0.002 and abs(error).max() < 0.02


@pytest.mark.parametrize("shape", [(1, 40, 600), (5, 35, 140)], ids=str)
@pytest.mark.parametrize("name", ["colour", "quick"])
def test_the_output_is_independent_of_threads_omitted_zero_channels_and_stale_memory(name, shape, monkeypatch):
    """At the coarse scales, some threads get one strip of rows or none."""
    rng, unet = np.random.default_rng(0), network.load_network(name)
    input_channels, conditioning = np.zeros((INPUT_CHANNEL_COUNT, *shape)), rng.normal(size=(shape[0], 30)) / 4
    input_channels[:7] = rng.normal(size=(7, *shape))
    expected = unet.run(shape, lambda out: np.copyto(out, input_channels), conditioning, 1)
    assert expected.std() > 0.1
    monkeypatch.setattr("hsa._nn.unet.allocate_aligned", lambda size, dtype: np.full(size, np.nan, dtype))
    for threads in (1, 3, 5):
        actual = unet.run(shape, lambda out: np.copyto(out, input_channels[:7]), conditioning, threads, 7)
        np.testing.assert_array_equal(actual, expected)


def test_the_weights_take_at_most_10_megabytes():
    assert 0 < sum(path.stat().st_size for path in WEIGHTS_DIRECTORY.glob("network_*")) <= 1e7
