"""The compiled 3-tap filters, against a reference written with NumPy indexing."""

import numpy as np
import pytest

from hsa._base import filters

SHAPES = [(1, 2, 11), (2, 1, 7, 10), (1, 1, 1, 5), (1, 2, 4, 9, 3), (1, 2, 90, 50), (2, 1, 11, 21, 19), (1, 1, 4200)]
DISTANCES = [(1,), (1, 3), (2, 4), (6, 20)]


def filter_by_indexing(x, distances, reduce, make_padding):
    for distance in distances:
        for axis in filters.get_spatial_axes(x):
            indices, n = np.arange(x.shape[axis]), x.shape[axis]
            shape = (-1,) + (1,) * (x.ndim - 1 - axis)
            neighbours = [
                np.where(((k >= 0) & (k < n)).reshape(shape), x.take(k, axis, mode="clip"), make_padding(x))
                for k in (indices - distance, indices + distance)
            ]
            x = reduce([x, *neighbours], axis=0)
    return x


@pytest.mark.parametrize("distances", DISTANCES, ids=str)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_means(dtype, shape, distances):
    x = np.random.default_rng(0).normal(size=shape[::-1]).astype(dtype).T  # not contiguous
    for padded, make_padding in ((False, np.copy), (True, np.zeros_like)):
        result = filters.smooth_box(x, *distances, padded=padded)
        assert result.dtype == dtype
        np.testing.assert_allclose(
            result, filter_by_indexing(x, distances, np.mean, make_padding), atol=20 * np.finfo(dtype).eps
        )


@pytest.mark.parametrize("distances", DISTANCES, ids=str)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_maxima(shape, distances):
    x = np.random.default_rng(1).normal(size=shape) - 1
    for values in (x, np.float32(x), x > 0.3):
        np.testing.assert_array_equal(
            filters.dilate_box(values, *distances), filter_by_indexing(values, distances, np.max, np.copy), strict=True
        )


@pytest.mark.parametrize("axes", [range(1, 2), range(2, 5), range(3, 5)], ids=str)
def test_filters_are_bitwise_independent_of_the_thread_count(axes):
    x = np.random.default_rng(2).normal(size=(1, 5, 11, 21, 19))
    for apply_filter in (filters.smooth_box, filters.dilate_box):
        expected, actual = (apply_filter(x, 1, 2, 4, axes=axes, threads=threads) for threads in (1, 3))
        np.testing.assert_array_equal(actual, expected)


def test_a_diamond_reaches_a_city_block_distance():
    distance = np.abs(np.indices((9, 9)) - 4).sum(0)[None, None]
    np.testing.assert_array_equal(filters.dilate_diamond(distance == 0, 3), distance <= 3)


@pytest.mark.parametrize("shape", [(2, 30), (2, 9, 12), (1, 4, 12), (1, 12, 3), (2, 7, 8, 9), (1, 3, 4)], ids=str)
def test_prominence_is_the_distance_outside_the_range_of_the_axial_neighbours(shape):
    x, expected = np.random.default_rng(0).normal(size=shape), np.zeros(shape)
    axes = [axis for axis in range(1, x.ndim) if shape[axis] > 4]
    if axes:
        neighbours = np.array([np.roll(x, shift, axis) for axis in axes for shift in (-2, 2)])
        interior = tuple(slice(2, -2) if axis in axes else slice(None) for axis in range(x.ndim))
        expected[interior] = np.maximum(x - neighbours.max(0), neighbours.min(0) - x)[interior]
    np.testing.assert_array_equal(filters.compute_prominence(x, 2), expected)
