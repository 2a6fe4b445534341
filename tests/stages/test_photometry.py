"""The default call preserves flux, amplitude and contrast. Amplitudes are in sigmas."""

import numpy as np
import pytest
from support import photometry
from support.images import add_gaussian_noise
from support.statistics import is_mean_in_range

import hsa
from hsa._likelihood import WorkingResponse
from hsa._stages.residual import add_significant_residual


@pytest.mark.parametrize(("peak", "min_ratio"), [(2, 0.6), (4, 0.9), (10, 0.97)])
@pytest.mark.parametrize(("width", "pitch"), [(1.3, 30), (2, 50), (1.3, 20)])
def test_spots_keep_their_flux(peak, min_ratio, width, pitch, seed):
    ratios = photometry.measure_spot_flux(peak, width=width, pitch=pitch, seed=seed)
    assert is_mean_in_range(ratios, min_ratio, 1.05, standard_error=(0.035 if pitch == 20 else 0.05) / peak)


def test_no_spot_has_a_central_dip(seed):
    assert photometry.measure_central_dips(4, seed).max() < 0


def test_faint_spots_are_detected_nearly_as_often_as_by_a_matched_filter(seed):
    detected, matched = photometry.detect_spots(2, seed)
    assert matched.mean() > 0.4 and is_mean_in_range(detected - 0.8 * matched, 0, standard_error=0.012)


def test_spots_in_a_volume_keep_their_flux(seed):
    assert is_mean_in_range(photometry.measure_spot_flux(3, (60, 60, 90), seed=seed), 0.85, 1.05, standard_error=0.04)


def test_spectral_lines_keep_their_area_and_their_heights_vary_no_more_than_in_the_data(seed):
    assert is_mean_in_range(photometry.measure_spot_flux(10, (6000,), seed=seed), 0.95, 1.05, standard_error=0.005)
    heights = photometry.measure_spot_heights(10, (6000,), seed=seed)
    assert is_mean_in_range(heights, 0.9, 1.05, standard_error=0.006)
    assert is_mean_in_range((heights - heights.mean()) ** 2, 0, 0.1**2, standard_error=0.001)


def test_gratings_keep_their_amplitude(seed):
    assert photometry.measure_sine_amplitudes(1, range(4, 10), (128, 128), seed).min() > 0.8


@pytest.mark.parametrize("shape", [(500,), (4096,), (24, 40, 40)], ids=str)
def test_a_sine_keeps_its_amplitude_in_signals_and_volumes(shape, seed):
    assert photometry.measure_sine_amplitudes(1.5, [8, 5.3], shape, seed).min() > 0.85


def test_faint_discs_keep_their_contrast(seed):
    assert is_mean_in_range(photometry.measure_disc_contrasts(seed=seed), 0.55, standard_error=0.02)


@pytest.mark.parametrize("shape", [(300, 300), (3000,), (60, 90, 90)], ids=str)
def test_isolated_pixels_keep_their_height(shape, seed):
    assert is_mean_in_range(
        photometry.measure_impulse_heights(9, shape, seed), 0.85, standard_error=0.01 if len(shape) < 3 else 0.025
    )


@pytest.mark.parametrize("prior", ["hard_edges", "photo"])
def test_a_lattice_of_single_pixels_keeps_its_height(prior, seed):
    truth = np.zeros((192, 192))
    truth[4::8, 4::8] = 10
    heights = hsa.restore(add_gaussian_noise(truth, 1, seed), 1, prior=prior)[truth > 0]
    assert is_mean_in_range(heights, 9.8, 10.2, standard_error=len(heights) ** -0.5)


@pytest.mark.parametrize("prior", ["auto", "hard_edges"])
def test_a_megapixel_of_pure_noise_restores_to_a_constant(prior, seed):
    flat = photometry.restore_pure_noise(seed=seed, prior=prior)
    assert flat.std() < 0.05 and np.abs(flat).max() < 3


def test_a_volume_of_pure_noise_keeps_no_isolated_voxel(seed):
    assert np.abs(photometry.restore_pure_noise((80, 80, 80), seed, "hard_edges")).max() < 3


@pytest.mark.parametrize("shape", [(40_000,), (200, 200), (34, 34, 34)], ids=str)
def test_the_residual_tests_reject_noise_and_restore_all_of_a_large_error(shape, seed):
    ones = np.ones((1,) * (1 + len(shape)))
    noise, error = add_gaussian_noise(np.zeros((1, *shape)), 1, seed), np.zeros((1, *shape))
    error[(0, *(slice(10, 18),) * len(shape))] = 30

    def compute_added_residual(data):
        return add_significant_residual(
            0 * data, WorkingResponse(data, ones, ones, 0 * ones), lambda frequencies: ones, 0
        )

    assert np.sqrt(np.mean(compute_added_residual(noise) ** 2)) < 0.02
    assert np.abs(compute_added_residual(noise + error) - error)[error > 0].max() < 5


@pytest.mark.parametrize("shape", [(600, 600), (9, 200, 200)], ids=str)
def test_noise_that_is_a_third_above_its_model_is_not_restored_as_spots(shape, seed):
    ones, data = np.ones((1,) * (1 + len(shape))), add_gaussian_noise(np.zeros((1, *shape)), 4 / 3, seed)
    added = add_significant_residual(0 * data, WorkingResponse(data, ones, ones, 0 * ones), lambda frequencies: ones, 0)
    assert np.abs(data).max() > 5.3 and np.abs(added).max() < 3


def test_the_restored_flux_grows_smoothly_with_a_spot():
    g = add_gaussian_noise(np.zeros((24, 24, 24)), 1)
    spot = np.exp(-((np.indices(g.shape) - 12) ** 2).sum(0) / 3.4)
    flux = [hsa.restore(g + peak * spot, 1, prior="smooth", effort=0.2).sum() for peak in np.arange(0, 4, 0.1)]
    assert flux[-1] - flux[0] > 3.3 * spot.sum() and np.abs(np.diff(flux)).max() < 0.6 * spot.sum()


@pytest.mark.parametrize("axes", [(1, 2), None], ids=["frames", "volume"])
def test_blind_restoration_of_ct_noise_leaves_no_spikes(axes, seed):
    """Ten repeats of a slice with a noise std of 31 HU. No restored value in a constant region exceeds 25 HU."""
    truth = np.where(np.hypot(*(np.indices((160, 160)) - 80)) < 70, 0.0, -1000)
    radius = np.hypot(np.fft.fftfreq(160)[:, None], np.fft.rfftfreq(160))
    noise = np.fft.irfft2(
        np.fft.rfft2(add_gaussian_noise(np.zeros((10, 160, 160)), 1, seed)) * radius**0.5 * np.exp(-9 * radius**2)
    )
    result = hsa.restore(np.int16(truth + 31 * noise / noise.std()), axes=axes)
    assert np.abs(result[:, 40:120, 40:120]).max() < 25
