"""Multiplicative Gamma noise. The shape parameter is the number of looks, and the residual scale is 1 / data."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._likelihood.base import (
    DataTerm,
    Measurements,
    Units,
    check_nonnegative,
    compute_working_sigma,
    rescale_to_data_sum,
)

MIN_RELATIVE_INTENSITY = 1e-3  # over the local mean; a value of 0 has an infinite likelihood at an intensity of 0
MIN_INTENSITY_SIGMAS = 1e-9  # keeps the residual scale finite in a region of zeros, whose pixels are fixed
SHIFT_SIGMAS = 0.5  # see `regularise_for_annealing`; the error on training scenes is flat from 0.3 to 0.7
MAX_INITIAL_DISTANCE_SIGMAS = 8.0  # from the data
MAX_MEAN_TO_MEDIAN = 4.0  # the ratio is 1.4 at one look, and exceeds this only beside a far brighter target


def _compute_local_mean(values: Array) -> Array:
    """Return a local mean that is robust to bright targets, as intensities span many decades."""
    return np.minimum(filters.smooth_box(values, 1, 3), MAX_MEAN_TO_MEDIAN * filters.filter_median(values, 1, 3))


@dataclass(frozen=True, eq=False)
class SpeckleTerm(DataTerm):
    inverse_data: Any = None

    kind = "speckle"
    has_heavy_tails = True
    depends_on_intensity = True

    def validate_data(self, values: Array, missing: Array | None, dtype: np.dtype[Any]) -> Self:
        advice = "but an intensity is 0 or more; convert decibels with 10 ** (g / 10)"
        check_nonnegative(values, missing, self.noise, advice)
        np.maximum(values, MIN_RELATIVE_INTENSITY * _compute_local_mean(values), out=values)
        return self

    def compute_noise_std(self, values: Array) -> Array:
        return self.noise.std(_compute_local_mean(values))

    def normalise_parameters(self, values: Array, sigma: Array, units: Units) -> Self:
        return replace(
            super().normalise_parameters(values, sigma, units),
            shape_parameter=np.array(self.noise.looks / units.inflation**2, units.dtype, ndmin=values.ndim),
            inverse_data=np.divide(units.unit, np.maximum(values, MIN_INTENSITY_SIGMAS * sigma)).astype(units.dtype),
        )

    def compute_residual_scale(self, data: Measurements) -> Array:
        return self.inverse_data

    def compute_initial_state(self, data: Measurements) -> Array:
        """Return a local mean: the curvature varies so fast near the data that a chain mixes slowly from there."""
        values, distance = data.inliers, MAX_INITIAL_DISTANCE_SIGMAS * data.sigma
        return np.clip(filters.smooth_box(values, 1), values - distance, values + distance)

    def regularise_for_annealing(self, data: Measurements) -> Self:
        """Shift both the data and the intensity upwards, and raise the looks so that the variance stays.

        A dark value gives the energy a narrow, deep minimum. It has little probability mass, but a chain at a low
        temperature stays in it and leaves a black pixel. The shift removes that minimum, and biases no mean.
        """
        return replace(
            self,
            inverse_data=1 / (1 / self.inverse_data + SHIFT_SIGMAS * data.sigma),
            shape_parameter=(np.sqrt(self.shape_parameter) + SHIFT_SIGMAS) ** 2,
        )

    def linearise_noise(self, data: Measurements, estimate: Array) -> tuple[Array, Array, Any]:
        sigma = compute_working_sigma(self, data, self.noise.std, estimate)
        return data.values, sigma, 2 / np.sqrt(self.shape_parameter)

    def draw_measurements(self, data: Measurements, intensity: Array, rng: np.random.Generator) -> Array:
        looks = self.shape_parameter
        return self.lower_bound + (intensity - self.lower_bound) * rng.gamma(looks, 1 / looks, data.values.shape)

    def preserve_flux(self, data: Measurements, estimate: Array) -> None:
        rescale_to_data_sum(self, data, estimate, self.lower_bound)
