"""The compiled arithmetic at each pixel, against NumPy."""

import itertools

import numpy as np
import pytest

from hsa._platform import runtime
from hsa._stages import features, pixelwise


@pytest.fixture(autouse=True)
def use_threads_on_small_arrays(monkeypatch):
    monkeypatch.setattr(pixelwise, "ACCESSES_PER_THREAD", 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_operands_may_broadcast_and_have_any_strides_and_float_type(dtype, monkeypatch):
    rng = np.random.default_rng(0)
    data = rng.normal(size=(2, 3, 130, 131)).astype(dtype)[..., ::-1, ::-1]
    estimate, sigma = np.float32(rng.normal(size=(131, 130, 3))).T, rng.uniform(0.5, 2, (2, 1, 130, 1))
    expected = np.clip((data - estimate) / sigma.astype(dtype), -2, 2)
    for instruction_set, threads in itertools.product(runtime.SUPPORTED, (1, 3)):
        monkeypatch.setattr(runtime, "instruction_set", instruction_set)
        actual = pixelwise.compute_residual(data, estimate, sigma, 2, threads)
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("index", [0, -1])
def test_a_kernel_reports_a_single_pixel_of_any_thread(index):
    x, limit = np.zeros((1, 400, 300)), np.ones(1)
    assert not pixelwise.run_kernel("exceeds", (x, limit), (), (), 3)
    x[0, index, index] = -2
    assert pixelwise.run_kernel("exceeds", (x, limit), (), (), 3)


def test_operands_of_another_shape_or_type_are_rejected():
    with pytest.raises(ValueError, match="axis 0 of operand 1 has length 3, not 4"):
        pixelwise.run_kernel("exceeds", (np.ones(4), np.ones(3)), (), (), 1)
    with pytest.raises(TypeError, match="operand 1 must be an aligned array of floats"):
        pixelwise.run_kernel("exceeds", (np.ones(4), np.ones(4, np.int32)), (), (), 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(2, 9, 21), (1, 2, 2), (1, 1, 5), (1, 5, 1)], ids=str)
def test_input_channels_follow_their_definition(shape, dtype):
    rng = np.random.default_rng(1)
    mean, residual, fourier, weight, skew, guide = (5 * rng.normal(size=(6, *shape))).astype(dtype)
    sigma = rng.uniform(0.5, 2, shape).astype(dtype)

    def compress_range(x, scale):
        return x / (np.abs(x) / features.MAX_FEATURE + scale)

    def compute_gradients(x):
        return [compress_range(np.diff(x, axis=axis, append=x.take([-1], axis)), sigma) for axis in (1, 2)]

    laplacian = np.zeros(shape)
    laplacian[:, 1:-1] += np.diff(mean, 2, 1)
    laplacian[:, :, 1:-1] += np.diff(mean, 2, 2)
    expected = [*compute_gradients(mean), compress_range(laplacian, 2 * sigma), residual, fourier.clip(-8, 8), weight]
    expected += [skew.clip(-2, 2), *compute_gradients(guide)]
    inputs = features.NetworkInputs(mean, sigma, residual, fourier, weight, skew, None)
    actual = np.full((features.count_input_channels(inputs, (guide, sigma)), *shape), np.nan, np.float32)
    features.write_input_channels(inputs, (guide, sigma), actual)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
