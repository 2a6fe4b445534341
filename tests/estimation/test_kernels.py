"""The compiled sums and comparisons of the estimate agree with their definitions in NumPy."""

import numpy as np
import pytest

from hsa._estimation import _comparisons, _patch_moments
from hsa._estimation.patch_statistics import compute_patch_statistics


def extract_features(patches):
    features = np.zeros((_patch_moments.TEXTURE_FEATURE_COUNT, patches.shape[-1]), np.float32)
    _patch_moments.extract_texture_features(patches, features)
    return features


def compute_gradient_features(x):
    falling, rising = x[1:, 1:] - x[:-1, :-1], x[:-1, 1:] - x[1:, :-1]
    one, other, mixed = ((a * b).mean((0, 1)) for a, b in ((falling, falling), (rising, rising), (falling, rising)))
    sparsity = np.pi / 4 * (np.abs(falling) + np.abs(rising)).mean((0, 1)) ** 2 / (one + other) - 1
    return 3 * (one - other) / (one + other), 6 * mixed / (one + other), 5 * sparsity


@pytest.mark.parametrize("scale", [1, 1e13])
@pytest.mark.parametrize(("rows", "columns"), [(16, 16), (10, 13)])
def test_texture_features(rows, columns, scale):
    x = np.random.default_rng(0).exponential(size=(rows, columns, 7))
    energy = np.diff(np.diff(x, axis=0), axis=1) ** 2
    mean, blocks = energy.mean((0, 1)), energy.reshape(3, rows // 3, 3, columns // 3, -1).mean((1, 3))
    line_pairs = np.concatenate([(line[1:] + line[:-1]) / 2 for line in (energy.mean(0), energy.mean(1))])
    energies = np.sqrt(energy).mean((0, 1)) ** 2, line_pairs.min(0), blocks.min((0, 1)), blocks.max((0, 1))
    binned = x[:, : columns // 2 * 2].reshape(rows // 2, 2, columns // 2, 2, -1).sum((1, 3))
    diagonal, axial, sparsity = compute_gradient_features(binned)
    peaks = -np.diff(binned, 2, 0)[:, 1:-1] - np.diff(binned, 2, 1)[1:-1]
    skewness = (peaks**3).mean((0, 1)) / (peaks**2).mean((0, 1)) ** 1.5
    expected = [mean * scale**2, *energies / mean, *compute_gradient_features(x)]
    expected += [np.hypot(diagonal, axial) - 1, sparsity, 2 * skewness]
    np.testing.assert_allclose(extract_features(np.float32(scale * x)), expected, 1e-4, 1e-4)


@pytest.mark.parametrize("shape", [(17, 16), (1, 65), (1, 3), (5, 16)])
def test_an_unsupported_patch_shape_is_rejected(shape):
    with pytest.raises(ValueError, match="not supported"):
        extract_features(np.zeros((*shape, 1), np.float32))


def test_patch_moments_ignore_missing_pixels():
    rng = np.random.default_rng(0)
    values = rng.exponential(size=(16, 16, 2, 1, 5)).clip(0.1, 3)
    values[rng.random(values.shape) < 0.1] = np.nan
    statistics, mean = compute_patch_statistics(values, 1e-15), np.nanmean(values, (0, 1))
    skewness = np.nanmean((values - mean) ** 3, (0, 1)) / np.nanstd(values, (0, 1)) ** 3
    clipped = np.isin(values, (0.1, 3)).sum((0, 1)) / np.isfinite(values).sum((0, 1))
    actual = statistics.intensity, statistics.skewness, statistics.clipped
    np.testing.assert_allclose(actual, (mean, skewness, clipped), 1e-5)


def test_extremes_are_the_ends_of_the_sorted_values():
    values, extremes = np.random.default_rng(0).integers(200, size=500) * 1.0, np.empty((2, 7))
    _comparisons.find_extremes(values, extremes)
    assert np.array_equal(extremes, [np.sort(values)[:7], np.sort(-values)[:7]])


def test_a_prominent_pixel_has_two_known_neighbours_on_its_line():
    lines = np.array([[1, 4, 2, 2, 9], [0, 7, 0, -3, 1], [np.nan, 8, 0, 0, 0]])
    indices, found = np.zeros(3, np.intp), np.zeros((2, 3))
    _comparisons.find_prominent_pixels(lines, np.array([7.0]), indices, found)
    assert (indices.tolist(), found.tolist()) == ([1, 8, 0], [[2, 3, 0], [2, 0, 0]])
