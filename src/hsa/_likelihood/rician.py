"""Magnitudes of complex data. The shape parameter is the data over the model's sigma."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hsa._base import filters, rice
from hsa._base.checks import Array
from hsa._likelihood.base import Measurements, Units, check_nonnegative
from hsa._likelihood.gaussian import GaussianTerm


@dataclass(frozen=True, eq=False)
class RicianTerm(GaussianTerm):
    """A higher `strength` lowers `weight`, because a larger sigma would remove more bias than the data has."""

    kind = "rician"
    is_flat_at_lower_bound = True

    def validate_data(self, values: Array, missing: Array | None, dtype: np.dtype[Any]) -> Self:
        check_nonnegative(values, missing, self.noise, "but a magnitude is 0 or more; for signed data pass sigma")
        return self

    def compute_noise_std(self, values: Array) -> Array:
        return np.array(self.noise.sigma, np.float64, ndmin=values.ndim)

    def normalise_parameters(self, values: Array, sigma: Array, units: Units) -> Self:
        inflation = float(np.median(units.uniform_inflation))
        return replace(
            super().normalise_parameters(values, sigma, units),
            shape_parameter=(values * (inflation / sigma)).astype(units.dtype),
            weight=inflation**-2,
        )

    def compute_residual_scale(self, data: Measurements) -> Array:
        return self.weight**-0.5 / data.sigma

    def compute_initial_state(self, data: Measurements) -> Array:
        """Return the debiased data: the likelihood is so flat near 0 that a chain converges slowly there."""
        magnitude = data.inliers - self.lower_bound
        local_mean = filters.smooth_box(magnitude * self.compute_residual_scale(data), 1, 2)
        return self.lower_bound + magnitude * (rice.invert_mean(local_mean) / np.maximum(local_mean, 1))

    def linearise_noise(self, data: Measurements, estimate: Array) -> tuple[Array, Array, Any]:
        """Use the mean magnitude, as the likelihood's gradient vanishes at an amplitude of 0 for any data."""
        scale = self.compute_residual_scale(data)
        amplitude = np.maximum(estimate - self.lower_bound, 0) * scale
        residual = (data.values - estimate) - (rice.compute_mean(amplitude) - amplitude) / scale
        response = estimate + residual / np.sqrt(rice.compute_variance(amplitude))
        return response, data.sigma, rice.compute_skewness(amplitude)

    def draw_measurements(self, data: Measurements, intensity: Array, rng: np.random.Generator) -> Array:
        real, imaginary = rng.standard_normal((2, *data.values.shape)) / self.compute_residual_scale(data)
        return self.lower_bound + np.hypot(intensity - self.lower_bound + real, imaginary)
