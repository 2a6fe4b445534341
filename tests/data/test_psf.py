"""The convention, normalisation and validation of `psf`."""

import numpy as np
import pytest
import xarray as xr
from scipy import ndimage
from support.blurs import MOTION_PSF, make_blurred_crop, make_gaussian_psf

import hsa
from hsa._data.blur import Blur
from hsa._data.normalised import normalise_observation
from hsa._data.observation import build_observation
from hsa._data.psf import normalise_psfs
from hsa.scenes import psnr


def normalise_psf(psf, shape):
    return normalise_psfs(psf, shape, range(len(shape)))[0][0]


def apply_psf(image, psf):
    blur = Blur(psf, image)
    return blur(blur.pad_edges(image))


@pytest.mark.parametrize(
    ("shape", "sides"), [((30,), (4,)), ((20, 31), (2, 5)), ((90, 6), (3, 8)), ((9, 1, 12), (4, 3, 6))]
)
def test_the_blur_matches_scipy(shape, sides):
    rng = np.random.default_rng(0)
    image, psf = rng.normal(size=shape), rng.random(sides) - 0.1
    normalised = normalise_observation(build_observation(image, 1, channel_axis=None, psf=psf))
    expected = ndimage.convolve(image, psf / psf.sum(), mode="nearest")
    assert np.allclose(normalised.denormalise(apply_psf(normalised.data, normalised.psf)), expected, atol=1e-5)


@pytest.mark.parametrize("psf", [[[3]], np.pad([[1.0]], 20), [[0, 0], [0, 1]]])
def test_a_psf_of_one_pixel_is_bitwise_equal_to_none(psf):
    g = make_blurred_crop((40, 40), MOTION_PSF, 5)[1]
    assert np.array_equal(hsa.restore(g, 5, psf=psf), hsa.restore(g, 5))


@pytest.mark.parametrize(
    ("psf", "message"),
    [
        (np.ones(3), "one dimension for each of the 2 spatial axes"),
        (np.ones((3, 3, 2)), r"to differ by channel or frame, the shape \(any, any, 1 or 3\)"),
        (np.ones((3, 3, 3)) * [1, 0, 1], r"sum of psf \(number 1 of 3, from 0\) is not positive"),
        ([[1, np.nan]], "psf holds NaN"),
        ([[1, -1]], "sum of psf is not positive"),
        (np.zeros((3, 3)), "sum of psf is not positive"),
        (np.ones((0, 3)), "sum of psf is not positive"),
    ],
)
@pytest.mark.parametrize("call", [hsa.restore, hsa.estimate_noise, hsa.choose_prior])
def test_an_invalid_psf_is_rejected(call, psf, message):
    with pytest.raises(ValueError, match=message):
        call(np.zeros((20, 20, 3)), psf=psf)


def test_the_map_estimate_rejects_a_psf():
    with pytest.raises(ValueError, match=r"estimate='map' cannot undo a blur.*psf"):
        hsa.restore(np.zeros((20, 20)), 1, psf=MOTION_PSF, estimate="map")


@pytest.mark.parametrize(
    "transform_background", [lambda w: w, np.abs, lambda w: w + 5], ids=["about 0", "positive", "raised"]
)
def test_a_measured_psf_loses_its_background(transform_background):
    psf = make_gaussian_psf(1.5, 1.5)
    truth, g = make_blurred_crop((96, 96), psf, 2)
    measured = np.pad(psf, (42, 41)) + 1e-3 * transform_background(np.random.default_rng(0).normal(size=g.shape))
    assert max(normalise_psf(measured, g.shape).shape) < 30
    exact, actual = (psnr(hsa.restore(g, 2, psf=k, prior="graphics"), truth) for k in (psf, measured))
    assert actual > exact - 0.3


def compute_psf_error(measured, psf):
    """Return the fraction of the light that `measured` puts in other pixels than `psf`, once it is normalised."""
    actual, expected = (
        np.pad(x / x.sum(), [((99 - n) // 2,) * 2 for n in x.shape])
        for x in (normalise_psf(measured, [100] * psf.ndim), psf)
    )
    return np.abs(actual - expected).sum() / 2


@pytest.mark.parametrize("offset", [0.01, 0.035, 0.05, 0.3, 1, 20])
@pytest.mark.parametrize("shape", [(41,), (15, 15), (33, 33), (15, 21, 21)], ids=str)
def test_a_bead_loses_a_camera_offset_of_any_level(shape, offset):
    bead = np.exp(-sum((index - n // 2) ** 2 for index, n in zip(np.indices(shape), shape, strict=True)) / 4.5)
    assert compute_psf_error(bead + offset, bead) < 0.01


def test_a_tightly_cropped_bead_loses_its_offset():
    bead = make_gaussian_psf(1.2, 1.2)
    assert bead.shape == (11, 11) and compute_psf_error(bead + 0.2, bead) < 0.01


@pytest.mark.parametrize("side", [21, 33, 65])
def test_a_noisy_bead_on_a_bright_background_deblurs_almost_as_well_as_its_psf(side, seed):
    bead = np.exp(-(np.hypot(*np.indices((side, side)) - side // 2) ** 2) / 4.5)
    measured = np.random.default_rng(seed).poisson(1000 + 1000 * bead)
    truth, g = make_blurred_crop((96, 96), make_gaussian_psf(1.5, 1.5), 8)
    exact, actual = (psnr(hsa.restore(g, 8, psf=k, prior="graphics", effort=0.3), truth) for k in (bead, measured))
    assert actual > exact - 20 * np.log10(1.25)


def test_the_haze_of_a_wide_field_psf_survives_its_offset():
    z, y, x = np.ogrid[-15:16, -32:33, -32:33]
    variance = 1.5 + (0.6 * z) ** 2
    psf = np.exp(-(y**2 + x**2) / (2 * variance)) / variance
    assert compute_psf_error(psf + 0.2 * psf.max(), psf) < 0.01


@pytest.mark.parametrize("psf", [make_gaussian_psf(1.5, 1.5), np.pad(np.eye(9), 8), np.pad(np.hanning(7), 12)])
@pytest.mark.parametrize("offset", [0, 0.3])
def test_a_psf_with_its_origin_at_a_corner_is_rejected(psf, offset):
    with pytest.raises(ValueError, match=r"origin at index 0.*fftshift"):
        normalise_psf(np.fft.ifftshift(psf) + offset * psf.max(), [100] * psf.ndim)


@pytest.mark.parametrize("seed", range(12))
def test_a_camera_shake_that_fills_its_array_is_rejected_only_if_wrapped(seed):
    path = np.cumsum(ndimage.gaussian_filter1d(np.random.default_rng(seed).normal(size=(2, 400)), 20), 1)
    psf = ndimage.gaussian_filter(np.pad(np.histogram2d(*path, 15)[0], 2), 0.6)
    assert compute_psf_error(psf, psf) < 0.01
    with pytest.raises(ValueError, match="fftshift"):
        normalise_psf(np.fft.ifftshift(psf), [100, 100])


@pytest.mark.parametrize("psf", [np.pad(np.ones((3, 3)), (0, 8)), np.diag([1.0, 0, 0, 0, 0, 0, 1]), np.tri(9)])
def test_an_off_centre_psf_and_a_double_image_are_kept(psf):
    assert compute_psf_error(psf, psf) < 1e-9


def test_a_coded_exposure_is_kept():
    code = np.array([1.0, 0, 1, 1, 0, 0, 0, 1, 0, 1, 1])
    assert compute_psf_error(code, code) < 1e-9


LORENTZIAN_PSF = 1 / (1 + np.hypot(*np.indices((25, 25)) - 12) ** 2 / 16)
HEAVY_TAILED_PSF = (1 + np.hypot(*np.indices((61, 61)) - 30) ** 2 / 4) ** -2


@pytest.mark.parametrize(
    "psf", [np.ones((31, 31)), np.eye(41), make_gaussian_psf(5, 5), HEAVY_TAILED_PSF, LORENTZIAN_PSF]
)
def test_a_psf_without_a_background_keeps_its_tails(psf):
    normalised_psf = normalise_psf(psf, (100, 100))
    normalised_psf = np.pad(normalised_psf, (len(psf) - len(normalised_psf)) // 2)
    assert np.abs(normalised_psf - psf / psf.sum()).sum() < 0.01


def test_a_labelled_psf_is_matched_by_its_dimensions():
    g = xr.DataArray(np.zeros((20, 20)), dims=("y", "x"))
    assert np.array_equal(
        build_observation(g, psf=xr.DataArray(MOTION_PSF.T, dims=("x", "y"))).psf,
        build_observation(g, psf=MOTION_PSF).psf,
    )


@pytest.mark.parametrize("psf_shape", [(2, 5, 1, 4), (1, 5, 3, 4), (2, 5, 3, 4), (1, 5, 1, 4)], ids=str)
def test_each_channel_and_frame_is_blurred_by_its_own_psf(psf_shape):
    rng = np.random.default_rng(0)
    image, psfs = rng.normal(size=(2, 90, 3, 12)), rng.random(psf_shape) + 0.1
    normalised = normalise_observation(build_observation(image, 1, channel_axis=2, axes=(1, 3), psf=psfs))
    actual = normalised.denormalise(apply_psf(normalised.data, normalised.psf))
    for frame, channel in np.ndindex(2, 3):
        psf = np.broadcast_to(psfs, (2, 5, 3, 4))[frame, :, channel]
        expected = ndimage.convolve(image[frame, :, channel], psf / psf.sum(), mode="nearest")
        assert np.allclose(actual[frame, :, channel], expected, atol=1e-5)


def test_labelled_psfs_are_matched_to_their_channels():
    g = xr.DataArray(np.zeros((4, 2, 20, 20)), {"channel": ["dapi", "gfp"]}, ("time", "channel", "y", "x"))
    psfs = np.stack([MOTION_PSF, MOTION_PSF[::-1]])
    labelled = xr.DataArray(psfs[::-1].T, {"channel": ["gfp", "dapi"]}, ("x", "y", "channel"))
    actual, expected = (build_observation(g, psf=psf) for psf in (labelled, psfs[None]))
    assert np.allclose(actual.psf, expected.psf) and np.array_equal(actual.psf_index, expected.psf_index)
