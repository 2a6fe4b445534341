"""Deconvolution of an image that is split into blocks."""

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage
from support.blocks import add_float32_noise, make_tiles
from support.blurs import MOTION_PSF, make_gaussian_psf

import hsa
from hsa._data.observation import build_observation
from hsa._pipeline import grid
from hsa.scenes import psnr

OPTIONS = {"sigma": 4, "psf": MOTION_PSF, "effort": 0.2}


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setitem(grid.BLOCK_PIXELS, 2, 2**16)


def make_blurred_pair():
    truth = ndimage.gaussian_filter(make_tiles((300, 520), 23), 0.5)
    return truth, add_float32_noise(ndimage.convolve(truth, MOTION_PSF / MOTION_PSF.sum()), 4)


def test_blocks_lose_little_against_an_unsplit_image(request):
    truth, g = make_blurred_pair()
    unsplit = hsa.restore(g, prior="graphics", **OPTIONS)
    request.getfixturevalue("small_blocks")
    tiled = hsa.restore(g, prior="graphics", **OPTIONS)
    assert not np.array_equal(tiled, unsplit)
    seam, interior = np.s_[16:-16, 248:264], np.s_[16:-16, 16:-16]
    assert psnr(tiled[interior], truth[interior]) > psnr(unsplit[interior], truth[interior]) - 0.1
    assert psnr(tiled[seam], truth[seam]) > psnr(unsplit[seam], truth[seam]) - 0.5


def test_dask_and_numpy_results_are_bitwise_equal(small_blocks):
    g = make_blurred_pair()[1]
    lazy = hsa.restore(da.from_array(g, chunks=(111, 200)), **OPTIONS)
    assert np.array_equal(lazy.compute(scheduler="synchronous"), hsa.restore(g, **OPTIONS))


def test_the_halo_follows_the_psf_and_fits_in_a_block():
    observation = build_observation(np.broadcast_to(np.float32(0), (3000, 3000)), psf=make_gaussian_psf(1, 40))
    planned = grid.plan_grid(observation.g.shape, observation.axes, psf=observation.psf)
    assert planned.halo[0] < 30 and planned.halo[1] > 4 * 40
    assert all(
        np.diff(edges).min() >= margin for edges, margin in zip(planned.edges, planned.get_margins(True), strict=True)
    )


@pytest.mark.parametrize("shape", [(48, 56), (260, 530)], ids=["batched frames", "split frames"])
def test_each_frame_gets_its_own_psf_in_blocks_and_under_dask(small_blocks, shape):
    psfs = np.stack([MOTION_PSF, MOTION_PSF[::-1], 7 * MOTION_PSF[:, ::-1]])
    truth = make_tiles(shape, 23)
    g = add_float32_noise(np.stack([ndimage.convolve(truth, psf / psf.sum()) for psf in psfs]), 2)
    options = {"sigma": 2, "psf": psfs, "axes": (1, 2), "effort": 0.05}
    f = hsa.restore(g, **options)
    assert all(psnr(restored, truth) > psnr(blurred, truth) + 3 for restored, blurred in zip(f, g, strict=True))
    lazy = hsa.restore(da.from_array(g, chunks=(2, 111, 200)), **options)
    assert np.array_equal(lazy.compute(scheduler="synchronous"), f)
