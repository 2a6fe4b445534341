"""`restore(..., psf=)` on each kind of data."""

import numpy as np
import pytest
from scipy import ndimage, signal
from support.blurs import MOTION_PSF, make_blurred_crop, make_gaussian_psf

import hsa
from hsa.scenes import psnr

SHAPE = (72, 88)
HARD_EDGE_OPTIONS = {"psf": MOTION_PSF, "prior": "hard_edges"}


@pytest.mark.parametrize(
    ("shape", "psf", "channels"),
    [
        ((600,), make_gaussian_psf(3), None),
        (SHAPE, MOTION_PSF, None),
        ((48, 56), MOTION_PSF, 3),
        ((200, 12), MOTION_PSF[:, 2:], None),  # which the canonical layout transposes
        ((24, 32, 32), make_gaussian_psf(1.5, 1, 1), None),
    ],
)
def test_signals_images_colour_and_volumes_get_sharper(shape, psf, channels):
    truth, g = make_blurred_crop(shape, psf, 2, channels=channels)
    assert psnr(hsa.restore(g, 2, psf=psf), truth) > psnr(hsa.restore(g, 2), truth) + 3


def test_each_channel_has_its_own_psf_and_one_may_be_sharp():
    psfs = np.stack([MOTION_PSF, MOTION_PSF[::-1], np.pad([[1.0]], [(4, 3), (5, 4)])], -1)
    pairs = [make_blurred_crop((48, 56), psfs[..., k], 2, channels=3) for k in range(3)]
    truth, g = pairs[0][0], np.stack([blurred[..., k] for k, (_, blurred) in enumerate(pairs)], -1)
    posterior = hsa.posterior(g, 2, psf=psfs, prior="hard_edges")
    assert all(psnr(posterior.mean[..., k], truth[..., k]) > psnr(g[..., k], truth[..., k]) + 3 for k in range(3))


def test_the_noise_may_be_estimated():
    truth, g = make_blurred_crop((96, 96), MOTION_PSF, 4)
    noise = hsa.estimate_noise(g, psf=MOTION_PSF)
    f = hsa.restore(g, **HARD_EDGE_OPTIONS)
    assert np.array_equal(f, hsa.restore(g, noise=noise, **HARD_EDGE_OPTIONS))
    assert psnr(f, truth) > psnr(hsa.restore(g, 4, **HARD_EDGE_OPTIONS), truth) - 1


@pytest.mark.parametrize("sigma", [0, 1e-9])
def test_exact_data_is_deblurred_too(sigma):
    truth, g = make_blurred_crop(SHAPE, MOTION_PSF)
    assert psnr(hsa.restore(g, sigma, psf=MOTION_PSF), truth) > psnr(g, truth) + 10


@pytest.mark.parametrize("psf", [MOTION_PSF, make_gaussian_psf(2, 2)])
def test_every_border_improves_although_the_scene_extends_beyond_it(psf):
    truth, g = make_blurred_crop(SHAPE, psf, 2, seed=2)
    f = hsa.restore(g, 2, psf=psf)
    for border in (np.s_[:8], np.s_[-8:], np.s_[:, :8], np.s_[:, -8:]):
        assert psnr(f[border], truth[border]) > psnr(g[border], truth[border])


@pytest.mark.parametrize("factor", [0.85, 1.15])
def test_a_psf_of_the_wrong_width_still_helps(factor):
    truth, g = make_blurred_crop(SHAPE, make_gaussian_psf(2, 2), 2.5)
    assert psnr(hsa.restore(g, 2.5, psf=make_gaussian_psf(2 * factor, 2 * factor)), truth) > psnr(g, truth)


@pytest.mark.parametrize(("blur_std", "name"), [(0, "hard_edges"), (0.7, "soft_edges")])
def test_the_prior_is_that_of_the_sharp_image(blur_std, name):
    g = ndimage.gaussian_filter(make_blurred_crop((128, 128), MOTION_PSF)[1], blur_std)
    g += 3 * np.random.default_rng(0).normal(size=g.shape)
    prior = hsa.choose_prior(g, 3, psf=MOTION_PSF)
    assert prior == hsa.priors.named(name)
    assert np.array_equal(hsa.restore(g, 3, psf=MOTION_PSF), hsa.restore(g, 3, psf=MOTION_PSF, prior=prior))


def test_spots_are_resolved_under_a_psf_as_wide_as_the_stack():
    z, y, x = np.ogrid[-7:8, -11:12, -11:12]
    variance = 1.5 + z**2 / 3
    psf = np.exp(-(y**2 + x**2) / variance / 2) / variance
    truth = np.zeros((16, 24, 24))
    truth[8, 12, [9, 14]] = 1e5
    intensity = np.maximum(signal.fftconvolve(truth, psf / psf.sum(), "same"), 0)
    f = hsa.restore(np.random.default_rng(0).poisson(intensity), psf=psf, noise=hsa.noise.Poisson())
    near_spot = ndimage.maximum_filter(truth, 3) > 0
    assert intensity[near_spot].sum() < 0.2 * truth.sum() and f[near_spot].sum() > 0.7 * truth.sum()
    assert f[8, 12, 11:13].max() < 0.2 * f[8, 12, [9, 14]].min()


def test_counts_stay_positive_and_keep_their_total_while_peaks_rise():
    truth = np.zeros((64, 64))
    truth[12:56:13, 12:56:10] = 2000
    counts = np.random.default_rng(0).poisson(ndimage.gaussian_filter(truth, 1.8) + 0.5)
    f = hsa.restore(counts, psf=make_gaussian_psf(1.8, 1.8), noise=hsa.noise.Poisson())
    assert f.min() >= 0 and f.sum() == pytest.approx(counts.sum(), rel=0.005)
    assert f[truth > 0].min() > 2 * counts.max()


def test_missing_pixels_are_ignored_and_filled_on_request():
    truth, g = make_blurred_crop(SHAPE, MOTION_PSF, 2)
    mask = np.random.default_rng(0).random(SHAPE) < 0.3
    mask[30:36, 40:46] = True
    filled = hsa.restore(np.where(mask, 1e4, g), 2, mask=mask, fill=True, **HARD_EDGE_OPTIONS)
    assert psnr(filled, truth) > psnr(g, truth) + 5
    unfilled = hsa.restore(np.where(mask, np.nan, g), 2, **HARD_EDGE_OPTIONS)
    assert np.array_equal(unfilled, np.where(mask, np.nan, filled), equal_nan=True)


def test_a_clipped_peak_is_a_bound_and_may_be_exceeded():
    truth = np.full((48, 48), 40.0)
    truth[10:40:12, 8:40] = 500
    psf = make_gaussian_psf(1.2, 1.2)
    g = ndimage.convolve(truth, psf / psf.sum()) + 2 * np.random.default_rng(0).normal(size=truth.shape)
    g = np.minimum(g, 170)
    f = hsa.restore(g, psf=psf, noise=hsa.noise.Gaussian(2, clip=(None, 170)), prior="graphics")
    assert f.max() > 255 and psnr(f, truth) > psnr(hsa.restore(g, 2, psf=psf, prior="graphics"), truth) + 1


def add_named_noise(name, clean, rng):
    white = rng.normal(size=(2, *clean.shape))
    sigmas = np.where(np.arange(clean.shape[1]) < 40, 1.0, 6.0)[None]
    return {
        "map": (clean + sigmas * white[0], hsa.noise.Gaussian(sigmas)),
        "correlated": (clean + 8 * ndimage.gaussian_filter(white[0], 0.6), hsa.noise.Gaussian(4, correlation=0.45)),
        "outliers": (np.where(white[1] > 2.6, 900, clean + 3 * white[0]), hsa.noise.Gaussian(3, outliers=0.005)),
        "rician": (np.hypot(clean + 4 * white[0], 4 * white[1]), hsa.noise.Rician(4)),
        "speckle": (clean * rng.gamma(500, 1 / 500, clean.shape), hsa.noise.Speckle(500)),
    }[name]


@pytest.mark.parametrize("name", ["map", "correlated", "outliers", "rician", "speckle"])
def test_every_noise_model_works_under_a_blur(name):
    truth, clean = make_blurred_crop(SHAPE, MOTION_PSF)
    g, noise = add_named_noise(name, clean, np.random.default_rng(0))
    assert psnr(hsa.restore(g, noise=noise, psf=MOTION_PSF), truth) > psnr(clean, truth) + 3


def test_a_colour_mosaic_is_rejected():
    with pytest.raises(ValueError, match="demosaic it, or leave out psf"):
        hsa.restore(np.zeros(SHAPE), noise=hsa.noise.Gaussian(2, mosaic=1), **HARD_EDGE_OPTIONS)


def test_a_custom_prior_serves_as_the_denoiser():
    truth, g = make_blurred_crop(SHAPE, MOTION_PSF, 2)
    prior = hsa.priors.InSigmas(hsa.priors.LogWell(1.5, 0.3, 30))
    assert psnr(hsa.restore(g, 2, psf=MOTION_PSF, prior=prior), truth) > psnr(g, truth) + 3


def test_threads_and_units_change_nothing_and_progress_increases():
    g, reports = np.float32(make_blurred_crop(SHAPE, MOTION_PSF, 2)[1]), []
    f = hsa.restore(g, 2, psf=MOTION_PSF, workers=1, progress=reports.append)
    assert f.dtype == np.float32 and reports == sorted(reports) and len(reports) > 5
    assert np.array_equal(hsa.restore(g * 1024, 2048, psf=MOTION_PSF * 4, workers=2), f * 1024)


@pytest.mark.parametrize("shape", [(0, 5), (1, 1), (1, 40), (2, 3), (30, 30)])
def test_a_constant_stays_constant_at_any_size(shape):
    assert np.allclose(hsa.restore(np.full(shape, 7.0), 1, psf=MOTION_PSF), np.full(shape, 7.0), atol=0.2)
