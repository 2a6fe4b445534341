"""The values that `fill=True` gives to missing pixels."""

import numpy as np
import pytest
from scipy import ndimage
from support.images import add_gaussian_noise, compute_rms

import hsa
from hsa._data.inpainting import Inpainter

NEAR_DEPTH, FAR_DEPTH = 950.0, 3000.0


def compute_flying_pixel_fraction(depths):
    """Return the fraction of `depths` that is more than a tenth of the step away from both surfaces."""
    return np.mean(np.abs(depths - (NEAR_DEPTH + FAR_DEPTH) / 2) < 0.4 * (FAR_DEPTH - NEAR_DEPTH))


def make_occluded_step(shape, slant, width):
    y, x = np.indices(shape)
    edge_distance = x - shape[1] / 2 + slant * (y - shape[0] / 2)
    return np.where(edge_distance < 0, NEAR_DEPTH, FAR_DEPTH), np.abs(edge_distance + 0.25) < width / 2


@pytest.mark.parametrize("slant", [0, 0.3, 1])
@pytest.mark.parametrize("prior", ["auto", *hsa.priors.NAMES])
def test_an_occlusion_at_a_step_gets_no_flying_pixels(prior, slant):
    truth, mask = make_occluded_step((48, 64), slant, 7)
    assert (
        compute_flying_pixel_fraction(
            hsa.restore(add_gaussian_noise(truth, 6), 6, mask=mask, fill=True, prior=prior)[mask]
        )
        < 0.05
    )


@pytest.mark.parametrize(("sigma", "options"), [(None, {}), (25, {}), (6, {"effort": 3}), (0, {})], ids=str)
def test_no_flying_pixels_at_other_settings(sigma, options):
    truth, mask = make_occluded_step((64, 64), 0.3, 7)
    g = np.where(mask, 0, add_gaussian_noise(truth, 6 if sigma is None else sigma)).astype(np.uint16)
    assert compute_flying_pixel_fraction(hsa.restore(g, sigma, mask=mask, fill=True, **options)[mask]) < 0.05


@pytest.mark.parametrize("width", [2, 3])
def test_no_flying_pixels_in_a_narrow_occlusion(width):
    truth, mask = make_occluded_step((64, 64), 0.3, width)
    assert (
        compute_flying_pixel_fraction(
            hsa.restore(add_gaussian_noise(truth, 6), 6, mask=mask, fill=True, prior="hard_edges")[mask]
        )
        < 0.05
    )


@pytest.mark.parametrize("width", [7, 300])
def test_no_flying_pixels_across_blocks(width):
    truth, mask = make_occluded_step((540, 1040), 0.3, width)
    f = hsa.restore(add_gaussian_noise(truth, 6), 6, mask=mask, fill=True, prior="depth", effort=0.1)
    assert compute_flying_pixel_fraction(f[mask]) < 0.05 and np.mean(np.abs(f - truth)[mask] < 100) > 0.85


@pytest.mark.parametrize("shape", [(200, 200), (540, 1040)], ids=["unsplit", "blocks"])
def test_sparse_adjacent_data_outweighs_dense_distant_data(shape):
    """The end of a tunnel: a missing disc, a sparse ring at `FAR_DEPTH`, and `NEAR_DEPTH` outside it."""
    radius = np.hypot(*(np.indices(shape) - np.reshape(shape, (2, 1, 1)) / 2)) / shape[0]
    mask = (radius < 0.25) | ((radius < 0.4) & (np.random.default_rng(0).random(shape) < 0.95))
    f = hsa.restore(
        add_gaussian_noise(np.where(radius < 0.4, FAR_DEPTH, NEAR_DEPTH), 6),
        6,
        mask=mask,
        fill=True,
        prior="depth",
        effort=0.2,
    )
    assert np.abs(f - FAR_DEPTH)[radius < 0.25].max() < 5 * 6


@pytest.mark.parametrize("slope", [0.2, 3])
def test_inpainting_continues_a_linear_ramp(slope):
    y, x = np.indices((96, 96))
    truth, mask = slope * (x + y / 2), np.hypot(x - 48, y - 48) < 15
    f = hsa.restore(add_gaussian_noise(truth, 1), 1, mask=mask, fill=True, prior="depth")
    assert compute_rms((f - truth)[mask]) < 0.25 * truth[mask].std()


@pytest.mark.parametrize("shape", [(2, 1, 50), (1, 3, 12, 17), (1, 1, 6, 7, 8)], ids=str)
def test_each_missing_pixel_finds_the_nearest_datum_of_its_frame(shape):
    missing = np.random.default_rng(0).random(shape) < 0.9
    inpainter = Inpainter(missing)
    expected = [[ndimage.distance_transform_cdt(frame, "taxicab") for frame in channel] for channel in missing]
    offsets = np.abs(np.subtract(*(np.unravel_index(x, shape) for x in (inpainter.indices, inpainter.sources))))
    assert (
        np.array_equal(inpainter.distances, np.array(expected)[missing]) and not missing.take(inpainter.sources).any()
    )
    assert np.array_equal(offsets.sum(0), inpainter.distances) and not offsets[:2].any()
