"""The limit on the channels of the compiled U-Net, and the range of its integers."""

import numpy as np
import pytest

from hsa._nn.unet import INPUT_HEADROOM, MAX_INPUTS_KEY, UNet
from hsa._platform import runtime

BASE_WIDTH = 32


def make_matrices(width):
    """Return one random residual block of BASE_WIDTH channels, stored in the last of `width`. The others are zero."""
    rng = np.random.default_rng(0)

    def make_matrix(output_count, tap_count, input_count):
        outputs, inputs = min(output_count, BASE_WIDTH), min(input_count, BASE_WIDTH)
        kernel, bias = np.zeros((output_count, tap_count, input_count)), np.zeros((output_count, 1))
        kernel[-outputs:, :, -inputs:] = rng.normal(size=(outputs, tap_count, inputs)) / np.sqrt(tap_count * inputs)
        bias[-outputs:] = rng.normal(size=(outputs, 1))
        return np.hstack([kernel.reshape(output_count, -1), bias])

    return {
        MAX_INPUTS_KEY: np.full(7, 8.0),
        "context": make_matrix(16, 1, 2),
        "down.0": make_matrix(width, 4, 3),
        "before.0.0.first": make_matrix(width, 9, width),
        "before.0.0.gate": make_matrix(width, 1, width),
        "before.0.0.shift": make_matrix(width, 1, 16),
        "before.0.0.second": make_matrix(width, 9, width),
        "up.0": make_matrix(16, 1, width),
    }


@pytest.mark.parametrize("instruction_set", runtime.SUPPORTED)
def test_a_block_in_the_last_of_128_channels_gives_the_same_output(instruction_set, monkeypatch):
    monkeypatch.setattr(runtime, "instruction_set", instruction_set)
    assert f"_convolution_{instruction_set}.".replace("_baseline", "") in runtime.load_convolution().__file__
    inputs = np.random.default_rng(1).normal(size=(3, 1, 21, 45))
    expected, actual = (
        UNet(make_matrices(width)).run(inputs.shape[1:], lambda out: np.copyto(out, inputs), np.ones((1, 2)), 1)
        for width in (BASE_WIDTH, 128)
    )
    assert expected.std() > 0.1
    np.testing.assert_array_equal(actual, expected)


def test_a_layer_of_over_128_channels_is_rejected():
    with pytest.raises(ValueError, match="144 input channels, but the limit is 128"):
        UNet(make_matrices(144))


@pytest.mark.parametrize("instruction_set", runtime.SUPPORTED)
def test_inputs_beyond_the_range_saturate_and_no_sum_overflows(instruction_set, monkeypatch):
    monkeypatch.setattr(runtime, "instruction_set", instruction_set)
    matrices = make_matrices(128)
    matrices["down.0"][:] = matrices["up.0"][:] = 1  # Equal signs give the largest sums.
    matrices["before.0.0.second"][:] = 0
    output = UNet(matrices).run((1, 4, 4), lambda out: out.fill(1e5), np.ones((1, 2)), 1)
    np.testing.assert_allclose(output, 128 * INPUT_HEADROOM * 8 + 1, rtol=1e-3)
