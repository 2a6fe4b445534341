"""The compiled Fourier filter of overlapping windows, against NumPy's FFT."""

import itertools

import numpy as np
import pytest

from hsa._platform import runtime
from hsa._stages.windows import extract_strong_components, extract_weak_components, make_sine_taper

HALF_RATIO = 3.5
CASES = [
    ((2, 70), (16,)),
    ((1, 1500), (512,)),
    ((3, 45, 70), (32, 16)),
    ((2, 1, 5), (2, 2)),
    ((2, 9, 5, 30), (8, 4, 8)),
]


def extract_weak_reference(x, sigma, power, sides):
    margins = [(side // 2, side) for side in sides]
    padded, variance = (np.pad(np.broadcast_to(a, x.shape), margins, "reflect") for a in (x, sigma**2))
    total, taper, axes = np.zeros(padded.shape), make_sine_taper(sides, float), range(x.ndim)
    for corner in itertools.product(
        *(range(0, n + side // 2, side // 2) for n, side in zip(x.shape, sides, strict=True))
    ):
        index = tuple(slice(start, start + side) for start, side in zip(corner, sides, strict=True))
        spectrum = np.fft.rfftn((padded[index] - padded[index].mean()) * taper)
        ratio = abs(spectrum) ** 2 / (variance[index].mean() * power * (taper**2).sum())
        total[index] += taper * np.fft.irfftn(spectrum / (1 + (ratio / HALF_RATIO) ** 2), sides, axes)
    return total[tuple(slice(before, -after) for before, after in margins)]


@pytest.mark.parametrize("has_sigma_map", [False, True])
@pytest.mark.parametrize(("shape", "sides"), CASES, ids=str)
def test_weak_components_match_the_reference(shape, sides, has_sigma_map):
    rng, ones = np.random.default_rng(0), (1,) * (len(sides) - 1)
    x = rng.standard_normal(shape, np.float32)
    sigma = rng.uniform(0.5, 2, shape if has_sigma_map else (shape[0], 1, *ones)).astype(np.float32)
    power = rng.uniform(0.5, 2, (shape[0], *ones, sides[-1] // 2 + 1))
    expected = [extract_weak_reference(*frame, sides) for frame in zip(x, sigma, power, strict=True)]
    assert np.std(expected) > 0.1
    np.testing.assert_allclose(extract_weak_components(x, sigma, power, sides, HALF_RATIO), expected, atol=2e-5)


def test_a_float64_offset_costs_no_precision():
    x, ones = np.random.default_rng(0).normal(size=(1, 40, 50)), np.ones((1, 1, 1))
    expected, actual = (extract_weak_components(x + offset, ones, ones, (16, 16), HALF_RATIO) for offset in (0, 1e9))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "max_side"), [((1, 2000), 512), ((1, 30, 27), 64), ((1, 100, 90), 64), ((1, 20, 24, 40), 32)], ids=str
)
def test_strong_components_hold_a_sinusoid_and_no_noise(shape, max_side):
    noise, sinusoid = np.random.default_rng(0).normal(size=shape), np.cos(1.1 * np.indices(shape)[-1])
    of_noise, of_sum = (
        extract_strong_components(x, np.ones((1,) * len(shape)), max_side, (12, 20), 2.25)
        for x in (noise, noise + sinusoid)
    )
    assert of_noise.std() < 0.02
    assert (of_sum - sinusoid).std() < sinusoid.std() / 2


def test_results_are_bitwise_independent_of_instruction_set_threads_and_other_frames(monkeypatch):
    shape, ones = (3, 150, 170), np.ones((1, 1, 1), np.float32)
    x = np.float32(np.random.default_rng(0).normal(size=shape) + np.cos(np.indices(shape)[1]))

    def filter_frames(frames, threads):
        weak = extract_weak_components(frames, ones, ones, (32, 32), HALF_RATIO, threads)
        return np.stack([weak, extract_strong_components(frames, ones, 64, (12, 20), 2.25, threads)], 1)

    expected = np.concatenate([filter_frames(frame[None], 1) for frame in x])
    for instruction_set, threads in itertools.product(runtime.SUPPORTED, (1, 3)):
        monkeypatch.setattr(runtime, "instruction_set", instruction_set)
        np.testing.assert_array_equal(filter_frames(x, threads), expected)
