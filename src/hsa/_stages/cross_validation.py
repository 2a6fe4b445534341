"""Compare priors for deconvolution by cross-validation.

A roughly deconvolved image resembles the prior that made it, so it cannot distinguish hard edges from soft ones. The
data can: adding noise to one copy and subtracting it from another makes their errors independent.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._base.seeds import make_seed
from hsa._data.blur import Blur
from hsa._data.crops import CropGrid
from hsa._data.normalised import NormalisedData, normalise_observation
from hsa._data.observation import Observation
from hsa._likelihood import GaussianTerm
from hsa._solvers.deconvolution_problem import build_problem
from hsa._stages.deconvolution import Deconvolution, solve_problem

MAX_CROP_COUNT = 9
ADDED_NOISE_SIGMAS = 0.5  # more would change which prior is best, and less would make the validation copy too noisy
INVERSE_FILTER_DAMPING = 0.01  # the inverse filter raises the weight of the residual's high frequencies


def _measure_texture(crop: NormalisedData) -> float:
    smoothed = filters.smooth_box(crop.data, 1)
    band_pass = smoothed - filters.smooth_box(smoothed, 3)
    return crop.unit * float(np.mean(np.abs(band_pass) * (crop.compute_residual_scales()[0] > 0)))


def _select_most_textured_crop(observation: Observation, crop_shape: tuple[int, ...]) -> NormalisedData:
    grid = CropGrid.cover_array(observation.g.shape, crop_shape)
    crops = (observation.crop(index) for index in grid.get_slices(grid.select_quasi_randomly(MAX_CROP_COUNT)))
    return max(map(normalise_observation, crops), key=_measure_texture)


def compute_prediction_errors(
    observation: Observation, crop_shape: tuple[int, ...], pilots: Sequence[Deconvolution], threads: int
) -> Array:
    """Return how badly each pilot's deconvolution of one copy of a crop predicts the other copy."""
    crop, seed = _select_most_textured_crop(observation, crop_shape), make_seed(0)
    assert crop.psf is not None
    blur, is_measured = Blur(crop.psf, crop.data), np.broadcast_to(crop.compute_residual_scales()[0] > 0, crop.shape)
    white_noise = np.random.default_rng(0).standard_normal(crop.shape[:2] + blur.padded_shape, np.float32)
    amplitude = np.sqrt(crop.compute_noise_power(blur.frequencies).mean(0, keepdims=True))
    unit_noise = blur.inverse_fft(amplitude * blur.forward_fft(white_noise))[blur.image_index]
    noise = crop.sigma * unit_noise.astype(crop.data.dtype)
    training_data, validation_data = crop.data + ADDED_NOISE_SIGMAS * noise, crop.data - noise / ADDED_NOISE_SIGMAS
    training_copy = replace(
        crop,
        data=training_data,
        start=training_data,
        sigma=crop.sigma * math.hypot(1, ADDED_NOISE_SIGMAS),
        missing=None if is_measured.all() else ~is_measured,
        censoring_sign=None,
        term=GaussianTerm(lower_bound=crop.lower_bound),
        data_with_outliers=None,
    )
    problem = build_problem(training_copy)
    inverse_filter = blur.transfer.conj() / (np.abs(blur.transfer) ** 2 + INVERSE_FILTER_DAMPING)

    def compute_error(pilot: Deconvolution) -> float:
        predicted = solve_problem(problem, pilot, seed, threads).predicted_data
        residual = blur.pad_zeros(is_measured * (validation_data - predicted) / crop.sigma)
        return float(np.sum(blur.inverse_fft(inverse_filter * blur.forward_fft(residual)) ** 2, dtype=np.float64))

    return np.array([compute_error(pilot) for pilot in pilots])
