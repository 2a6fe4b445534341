"""Deconvolution of what microscopes and telescopes give: points, defects, clipping, padding and inexact psfs."""

import numpy as np
import pytest
from scipy import ndimage
from support.blurs import MOTION_PSF, make_blurred_crop, make_gaussian_psf
from support.deconvolution_cases import draw_star_positions, make_psf, make_sweep_case, measure_fluxes, render_stars

import hsa
from hsa._data.normalised import normalise_observation
from hsa._data.observation import build_observation
from hsa._solvers.deconvolution_problem import build_problem
from hsa._solvers.psf_scale import correct_psf_scale

PSF = make_psf("gaussian", 1.5)
PEAK_PER_FLUX = PSF.max()
MATCHED_FILTER_NOISE = 1 / np.sqrt(np.sum(PSF**2))  # the standard error of a star's flux, in sigmas


def compute_rms(x):
    return np.sqrt(np.mean(np.square(x)))


def compute_width(psf):
    return np.sqrt(np.sum(psf * np.sum((np.indices(psf.shape).T - np.array(psf.shape) // 2).T ** 2, 0)))


def simulate_stars(fluxes, shape=(72, 72), step=24, width=1.5, seed=0):
    """Return the positions, the fluxes (`fluxes` in rotation), the noiseless data and white noise."""
    rng = np.random.default_rng(seed)
    positions = draw_star_positions(shape, step, rng)
    fluxes = np.resize(fluxes, len(positions))
    return positions, fluxes, render_stars(positions, fluxes, shape, width), rng.normal(size=shape)


@pytest.mark.parametrize("peak", [100, 2000])
@pytest.mark.parametrize("width", [1.3, 1.5, 1.75], ids=["wide psf", "points", "resolved"])
def test_bright_stars_keep_their_flux_and_get_no_rings(peak, width):
    positions, fluxes, clean, white = simulate_stars(peak / PEAK_PER_FLUX, width=width)
    f = hsa.restore(100 + clean + white, 1, psf=PSF) - 100
    assert f.min() > -5 and f.max() > 2 * clean.max()
    assert measure_fluxes(f, positions) == pytest.approx(fluxes, rel=0.05)


def test_crowded_stars_get_no_rings():
    rng = np.random.default_rng(0)
    clean = render_stars(rng.uniform(0, 72, (30, 2)), 10 ** rng.uniform(2, 4.5, 30), (72, 72))
    assert hsa.restore(clean + rng.normal(size=clean.shape), 1, psf=PSF).min() > -5


def test_faint_stars_keep_their_flux_beside_bright_ones():
    snrs = [10, 30, 10, 10000, 10]
    positions, fluxes, clean, white = simulate_stars(np.multiply(snrs, MATCHED_FILTER_NOISE), (160, 160), 20)
    ratios = measure_fluxes(hsa.restore(clean + white, 1, psf=PSF, prior="graphics"), positions) / fluxes
    for flux in np.unique(fluxes):
        standard_error = MATCHED_FILTER_NOISE / flux / np.sqrt(np.count_nonzero(fluxes == flux))
        assert ratios[fluxes == flux].mean() == pytest.approx(1, abs=0.05 + standard_error)


def test_faint_beads_in_a_stack_keep_their_flux():
    snr, psf = 10, render_stars([(6, 6, 6)], 1, (13, 13, 13))
    positions, fluxes, clean, white = simulate_stars(snr / np.sqrt(np.sum(psf**2)), (20, 80, 80), 20)
    ratios = measure_fluxes(hsa.restore(clean + white, 1, psf=psf, prior="graphics"), positions) / fluxes
    assert ratios.mean() == pytest.approx(1, abs=0.05 + 1 / snr / np.sqrt(len(ratios)))


def test_a_faint_line_does_not_break_into_points():
    truth = np.zeros((64, 96))
    truth[32] = 8
    g = ndimage.convolve(truth, PSF) + np.random.default_rng(0).normal(size=truth.shape)
    points = build_problem(normalise_observation(build_observation(g, 1, psf=PSF))).points
    assert points.padded_image.sum() < 0.05 * truth.sum()


def test_a_star_midway_between_pixels_is_counted_once():
    clean = render_stars([(31.5, 31.5)], 1e4, (64, 64))
    assert hsa.restore(clean, 1, psf=PSF, prior="graphics").sum() == pytest.approx(1e4, rel=0.05)


@pytest.mark.parametrize("background", [2, 50])
def test_dim_and_bright_spots_keep_their_counts(background):
    positions, fluxes, clean, _ = simulate_stars([600, 3000], (140, 140), 20)
    counts = np.random.default_rng(0).poisson(clean + background)
    f = hsa.restore(counts, psf=PSF, noise=hsa.noise.Poisson(), prior="graphics")
    ratios = measure_fluxes(f - background, positions) / fluxes
    assert (ratios[::2].mean(), ratios[1::2].mean()) == pytest.approx((1, 1), abs=0.05)


def test_a_resolved_spot_does_not_become_a_point():
    _, _, truth, white = simulate_stars(5000, width=1.2)
    g = ndimage.convolve(truth, PSF) + white
    assert compute_rms(hsa.restore(g, 1, psf=PSF) - truth) < compute_rms(g - truth) / 2


@pytest.mark.parametrize("prior", ["auto", "graphics"])
def test_a_smooth_field_gets_no_false_spots(prior):
    y, x = np.indices((256, 256))
    truth = 300 + 30 * np.sin(y / 40) * np.cos(x / 55)
    f = hsa.restore(np.random.default_rng(0).poisson(truth), psf=PSF, noise=hsa.noise.Poisson(), prior=prior)
    assert np.abs(f - truth).max() < 2 * np.sqrt(300)


@pytest.mark.parametrize("psf", [PSF, MOTION_PSF], ids=["gaussian", "motion"])
@pytest.mark.parametrize("sigma", [3, None])
def test_hot_pixels_leave_their_neighbours_alone(psf, sigma):
    truth, g = make_blurred_crop((96, 96), psf, 3)
    rng = np.random.default_rng(0)
    is_hot = rng.random(g.shape) < 0.002
    is_hot[40, 40:42] = is_hot[0, 20] = True
    clean, damaged = (
        hsa.restore(data, sigma, psf=psf, prior="graphics") - truth
        for data in (g, g + is_hot * 3 * rng.uniform(100, 300, g.shape))
    )
    is_near = ndimage.maximum_filter(is_hot, 7)
    assert compute_rms(damaged[is_near]) < 1.5 * compute_rms(clean[is_near])


@pytest.mark.parametrize("psf", [make_gaussian_psf(0.5, 0.5), make_gaussian_psf(0.7, 2), np.eye(7), MOTION_PSF, PSF])
def test_no_pixel_of_a_star_or_a_line_is_taken_for_a_defect(psf):
    truth = np.zeros((64, 64))
    truth[16, 16] = truth[44, 10:50] = truth[30, 0] = 1e4
    g = ndimage.convolve(truth, psf / psf.sum(), mode="constant") + np.random.default_rng(0).normal(size=truth.shape)
    assert normalise_observation(build_observation(g, 1, psf=psf)).missing is None


@pytest.mark.parametrize("sigma", [2, None])
@pytest.mark.parametrize("psf", [PSF, MOTION_PSF], ids=["gaussian", "motion"])
def test_clipped_highlights_get_no_dark_halo(psf, sigma):
    y, x = np.indices((96, 96))
    truth = np.full((96, 96), 60.0)
    for row, column, radius in (24, 24, 2), (24, 70, 4), (70, 24, 7), (68, 68, 12):
        truth[np.hypot(y - row, x - column) <= radius] = 6 * 255
    g = ndimage.convolve(truth, psf / psf.sum()) + 2 * np.random.default_rng(0).normal(size=truth.shape)
    assert hsa.restore(np.uint8(g.clip(0, 255).round()), sigma, psf=psf).min() > 0.8 * 60


@pytest.mark.parametrize("border", [np.s_[:30], np.s_[:, 70:], np.tri(96, k=-60, dtype=bool)], ids=range(3))
def test_a_zero_border_is_as_if_masked_and_stays_zero(border):
    g = make_blurred_crop((96, 96), PSF, 3)[1] + 20
    g[border] = 0
    f, masked = (hsa.restore(g, 3, psf=PSF, prior="graphics", effort=0.2, mask=mask) for mask in (None, g == 0))
    assert not f[border].any() and compute_rms((f - masked)[g != 0]) < 3


def test_a_black_background_is_data():
    truth = np.pad(np.full((30, 30), 500.0), 20)
    counts = np.random.default_rng(0).poisson(ndimage.convolve(truth, make_psf("disc", 1.5)))
    observation = build_observation(counts, noise=hsa.noise.Poisson(), psf=make_psf("disc", 1.5))
    assert normalise_observation(observation).missing is None


@pytest.mark.parametrize("kind", ["disc", "streak"])
@pytest.mark.parametrize("size", [1.7, 2.3])
def test_a_psf_is_rescaled_only_if_its_size_is_wrong(kind, size):
    true_psf = make_psf(kind, 2)
    g = make_blurred_crop((96, 96), true_psf, 0.5)[1]
    exact, wrong = (normalise_observation(build_observation(g, 0.5, psf=make_psf(kind, x))) for x in (2, size))
    assert np.array_equal(correct_psf_scale(exact), exact.psf)
    assert compute_width(correct_psf_scale(wrong)[0, 0]) == pytest.approx(compute_width(true_psf), rel=0.06)


def test_a_soft_scene_does_not_widen_a_gaussian_psf():
    g = make_blurred_crop((96, 96), make_psf("gaussian", 2), 0.5)[1]
    normalised = normalise_observation(build_observation(g, 0.5, psf=PSF))
    assert np.array_equal(correct_psf_scale(normalised), normalised.psf)


def test_an_estimated_sigma_includes_the_error_of_a_psf_in_texture():
    rng = np.random.default_rng(0)
    texture = ndimage.convolve(hsa.scenes.regions((128, 128), 0, count=150), PSF)
    for scene, is_raised in (texture, True), (np.zeros_like(texture), False):
        g = scene + 0.5 * rng.normal(size=scene.shape)
        assert (hsa.estimate_noise(g, psf=PSF).sigma > hsa.estimate_noise(g).sigma) == is_raised


def test_a_grating_is_not_taken_for_an_error_of_the_psf():
    truth = np.tile(100 + 80 * np.sin(np.arange(96) * 2 * np.pi / 5.3), (96, 1))
    g = ndimage.convolve(truth, PSF) + np.random.default_rng(0).normal(size=truth.shape)
    interior = np.s_[8:-8, 8:-8]
    normalised = normalise_observation(build_observation(g, 1, psf=PSF))
    f = hsa.restore(g, 1, psf=PSF, prior="graphics")
    assert np.array_equal(correct_psf_scale(normalised), normalised.psf)
    assert compute_rms((f - truth)[interior]) < compute_rms((g - truth)[interior]) / 4


def compute_relative_error(index, exact):
    _, truth, arguments = make_sweep_case(index, exact=exact)
    return compute_rms(hsa.restore(**arguments, prior="graphics") - truth) / compute_rms(arguments["g"] - truth)


@pytest.mark.parametrize("index", range(0, 84, 5))
def test_an_exact_psf_never_makes_the_data_worse(index):
    assert compute_relative_error(index, exact=True) < 1


@pytest.mark.parametrize("index", range(84))
def test_a_psf_with_an_error_of_15_percent_never_makes_the_data_worse(index):
    assert compute_relative_error(index, exact=False) < 1
