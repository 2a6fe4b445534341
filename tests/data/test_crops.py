"""`CropGrid`: where its crops lie, and the ways to read them."""

import dask.array as da
import numpy as np
import pytest

from hsa._data.crops import CropGrid
from hsa._data.observation import build_observation
from hsa.noise import Gaussian

IMAGE = np.arange(40.0 * 60).reshape(40, 60)


def count_overlaps(grid, shape):
    counts = np.zeros(shape, int)
    for index in grid.get_slices(range(np.prod(grid.grid_shape))):
        assert counts[index].shape == grid.crop_shape
        counts[index] += 1
    return counts


@pytest.mark.parametrize(
    ("shape", "crop_shape", "grid_shape"),
    [((8,), (8,), (1,)), ((9,), (8,), (2,)), ((16, 21), (8, 4), (2, 6)), ((3, 5, 7), (1, 5, 2), (3, 1, 4))],
)
def test_the_fewest_crops_cover_every_pixel(shape, crop_shape, grid_shape):
    grid = CropGrid.cover_array(shape, crop_shape)
    assert grid.grid_shape == grid_shape and count_overlaps(grid, shape).min() == 1


@pytest.mark.parametrize("length", [25, 31, 64, 1001])
def test_spread_crops_are_aligned_disjoint_and_near_the_centres_of_equal_parts(length):
    grid = CropGrid.spread_over_array((length, 20), (8, 8), (3, 3))
    assert grid.crop_shape == (8, 20) and grid.grid_shape == (3, 1)  # 3 crops would cover the second axis
    assert count_overlaps(grid, (length, 20)).max() == 1 and not np.mod(grid.starts[0], 8).any()
    assert np.abs(np.add(grid.starts[0], 4) - length * np.array([1, 3, 5]) / 6).max() < 1.5 * 8


def test_crops_are_indexed_in_c_order():
    assert CropGrid((2, 2), ([0, 5], [1, 3, 7])).get_corners([0, 2, 4]) == [[0, 1], [0, 7], [5, 3]]


def test_even_selection_includes_both_ends_and_repeats_nothing():
    grid = CropGrid.cover_array((3, 3), (1, 1))
    assert grid.select_evenly(3) == [0, 4, 8] and grid.select_evenly(20) == list(range(9))


def test_quasi_random_selection_spreads_over_rows_and_columns():
    grid = CropGrid.cover_array((16, 16), (1, 1))
    corners = np.array(grid.get_corners(grid.select_quasi_randomly(16)))
    assert len(np.unique(corners, axis=0)) == 16 and all(len(set(column)) >= 10 for column in corners.T)
    assert grid.select_quasi_randomly(256) == list(range(256))


def test_the_view_holds_the_same_crops_without_a_copy():
    grid, frames = CropGrid((8, 6), (range(2, 33, 10), range(0, 55, 4))), np.stack([IMAGE, -IMAGE])
    view = grid.view_crops(frames)
    assert view.shape == (2, 4, 14, 8, 6) and np.shares_memory(view, frames)
    np.testing.assert_array_equal(view[1].reshape(-1, 8, 6), [-IMAGE[index] for index in grid.get_slices(range(56))])


def test_stacked_crops_take_their_part_of_the_mask_and_the_sigma_map():
    sigma, mask = np.arange(1.0, 61)[None], IMAGE % 7 == 0
    observation = build_observation(IMAGE, sigma, mask=mask, init=IMAGE, spacing=(1, 2))
    stacked = CropGrid.cover_array(IMAGE.shape, (20, 20)).stack_crops(observation, [1, 5])
    np.testing.assert_array_equal(stacked.g, [IMAGE[:20, 20:40], IMAGE[20:, 40:]])
    np.testing.assert_array_equal(stacked.mask, stacked.g % 7 == 0)
    np.testing.assert_array_equal(stacked.noise.sigma, [sigma[:, 20:40], sigma[:, 40:]])
    assert stacked.axes.spatial == (1, 2) and stacked.axes.spacing == (1, 1) and stacked.init is None


def test_a_stacked_crop_takes_the_nearest_variation_and_the_whole_spectrum():
    observation = build_observation(IMAGE, noise=Gaussian(1, variation=[[1, 2, 3]], spectrum=[[4, 3], [2, 1]]))
    noise = CropGrid.cover_array(IMAGE.shape, (20, 20)).stack_crops(observation, [0, 1, 5]).noise
    np.testing.assert_array_equal(noise.variation, [[[1]], [[2]], [[3]]])
    np.testing.assert_array_equal(noise.spectrum, [observation.noise.spectrum] * 3)


@pytest.mark.parametrize("convert", [np.asarray, da.from_array], ids=["numpy", "dask"])
def test_concatenated_crops_keep_the_array_type_and_broadcast_axes(convert):
    sigma, rows, columns = np.arange(1.0, 61)[None], [0, 1, 10, 11], [5, 6, 7, 30, 31, 32]
    observation = build_observation(convert(IMAGE), sigma)
    sample = CropGrid((2, 3), ([0, 10], [5, 30])).concatenate_crops(observation)
    assert type(sample.g) is type(observation.g)
    np.testing.assert_array_equal(sample.g, IMAGE[np.ix_(rows, columns)])
    np.testing.assert_array_equal(sample.noise.sigma, sigma[:, columns], strict=True)
