"""90% intervals cover the truth. Errors within an image are correlated, so each image is one trial."""

import zlib

import numpy as np
import pytest
from support import coverage
from support.images import add_gaussian_noise, make_scene_of_kind
from support.statistics import is_mean_in_range

import hsa

# Standard errors of the mean coverage of 9 scenes: at pixels, at edge pixels, and for each of `coverage.BOX_SIDES`.
SCENE_STANDARD_ERRORS = {
    "hard": (0.011, 0.006, 0.011, 0.01, 0.018),
    "soft": (0.011, 0.007, 0.012, 0.01, 0.018),
    "textured": (0.003, 0.005, 0.003, 0.006, 0.015),
}
# Standard errors of the mean coverage of pixels over 4 seeds.
CASE_STANDARD_ERRORS = {
    "blurred by 1.5 pixels": 0.008,
    "counts, peak 3": 0.014,
    "counts, peak 30": 0.006,
    "correlated noise, estimated": 0.018,
    "speckle, 4 looks": 0.013,
    "Rician": 0.012,
    "half missing": 0.008,
    "colour": 0.008,
    "a volume": 0.006,
    "a signal": 0.002,
}


@pytest.mark.parametrize("kind", SCENE_STANDARD_ERRORS)
def test_coverage_of_pixels_edges_and_box_means(kind, seed):
    results = []
    for k in range(9):
        truth, sigma = make_scene_of_kind(kind, 9 * seed + k, (150, 150)), coverage.SIGMAS[k % 3]
        g = add_gaussian_noise(truth, sigma, [zlib.crc32(f"{seed} {k}".encode()), sigma])
        results.append(coverage.measure_image_coverage(g, truth, sigma))
    (pixels, edges, *boxes), widths = np.transpose(results, (1, 2, 0))
    pixel_error, edge_error, *box_errors = SCENE_STANDARD_ERRORS[kind]
    assert is_mean_in_range(pixels, 0.87, 0.93, standard_error=pixel_error) and pixels.min() > 0.8
    assert is_mean_in_range(edges, 0.82, standard_error=edge_error)
    for box, box_error in zip(boxes, box_errors, strict=True):
        assert is_mean_in_range(box, 0.85, 0.96, standard_error=box_error)
    assert widths[0].mean() < (0.6 if kind == "textured" else 0.2)


def test_coverage_of_the_peaks_and_the_flux_of_spots(seed):
    (peaks, _), (fluxes, _) = coverage.measure_spot_coverage(4, seed, (300, 300))
    assert is_mean_in_range(peaks, 0.8, standard_error=0.03)
    assert is_mean_in_range(fluxes, 0.82, 0.98, standard_error=0.025)


@pytest.fixture(scope="module")
def data_cases(request):
    return [coverage.build_data_cases(4 * request.config.getoption("--seed") + k) for k in range(4)]


def measure_pixel_coverages(name, data_cases, **options):
    return [
        coverage.evaluate_pixel_intervals(hsa.posterior(**arguments, **options, samples=0), truth)[0].mean()
        for truth, arguments in (cases[name] for cases in data_cases)
    ]


@pytest.mark.parametrize("name", [name for name in coverage.build_data_cases() if name != "a signal"])
def test_coverage_of_pixels_for_each_kind_of_data(name, data_cases):
    fractions = measure_pixel_coverages(name, data_cases)
    assert is_mean_in_range(fractions, 0.85, 0.95, standard_error=CASE_STANDARD_ERRORS[name])


def test_coverage_of_a_signal_under_each_prior_that_is_selected_for_it(data_cases):
    """Two priors nearly tie on this signal, and the standard error is that within one."""
    for prior in {hsa.choose_prior(**cases["a signal"][1]) for cases in data_cases}:
        fractions = measure_pixel_coverages("a signal", data_cases, prior=prior)
        assert is_mean_in_range(fractions, 0.85, 0.95, standard_error=CASE_STANDARD_ERRORS["a signal"])


def test_a_psf_needs_a_builtin_prior():
    with pytest.raises(ValueError, match="psf needs a built-in prior"):
        hsa.posterior(add_gaussian_noise(np.zeros((9, 9))), 12, psf=np.ones((3, 3)), prior=hsa.priors.Well(12, 3))
