"""Photon counts. The shape parameter is the data in shifted counts, and the residual scale is counts per unit."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._base.errors import DATA, ArgumentError
from hsa._likelihood.base import (
    DataTerm,
    Measurements,
    Units,
    compute_working_sigma,
    find_unbiased_pixels,
    rescale_to_data_sum,
    round_to_dtype,
)

MIN_VARIANCE_COUNTS = 0.25  # for the sigma that scales priors and proposals
MAX_SAMPLED_COUNTS = 1e15  # the limit of NumPy's sampler; the distribution is normal far below it


@dataclass(frozen=True, eq=False)
class PoissonTerm(DataTerm):
    counts_per_unit: Any = None
    clamp_offset: Array | None = None  # what was added to data below zero shifted counts, to reach zero

    kind = "poisson"
    clips_integers = False
    depends_on_intensity = True

    def is_censored_at(self, low: float) -> Any:
        return self.noise.counts(low) > 0  # zero counts are measurements

    def validate_data(self, values: Array, missing: Array | None, dtype: np.dtype[Any]) -> Self:
        noise = self.noise
        is_negative = (values < np.minimum(noise.offset, round_to_dtype(noise.offset, dtype))) & (noise.read_noise == 0)
        if not noise.outliers and np.any(is_negative if missing is None else is_negative & ~missing):
            raise ArgumentError(
                DATA, " holds negative counts, below the offset of the Poisson noise; give its read_noise"
            )
        # Read noise can take data below zero shifted counts, which is outside the likelihood's support.
        minimum = noise.offset - noise.read_noise * (noise.read_noise / noise.gain)
        clamp_offset = np.maximum(minimum - values, 0)
        np.maximum(values, minimum, out=values)
        return replace(self, clamp_offset=clamp_offset if clamp_offset.any() else None)

    def _compute_std_at(self, intensity: Array) -> Array:
        counts = self.noise.counts(np.maximum(intensity, self.noise.offset))
        return self.noise.gain * np.sqrt(np.maximum(counts, MIN_VARIANCE_COUNTS))

    def compute_noise_std(self, values: Array) -> Array:
        return self._compute_std_at(filters.smooth_box(values, 1, 3, 6))

    def normalise_parameters(self, values: Array, sigma: Array, units: Units) -> Self:
        unit, inflation, dtype = units.unit, units.inflation, units.dtype
        return replace(
            super().normalise_parameters(values, sigma, units),
            shape_parameter=(np.maximum(self.noise.counts(values), 0) / inflation**2).astype(dtype),
            counts_per_unit=np.array(unit / self.noise.gain / inflation**2, dtype, ndmin=values.ndim),
            clamp_offset=None if self.clamp_offset is None else (self.clamp_offset / unit).astype(dtype),
        )

    def compute_residual_scale(self, data: Measurements) -> Array:
        return self.counts_per_unit

    def linearise_noise(self, data: Measurements, estimate: Array) -> tuple[Array, Array, Any]:
        sigma = compute_working_sigma(self, data, self._compute_std_at, estimate)
        values = data.values if self.clamp_offset is None else data.values - self.clamp_offset
        return values, sigma, 1 / (sigma * self.counts_per_unit)

    def draw_measurements(self, data: Measurements, intensity: Array, rng: np.random.Generator) -> Array:
        count_size = self.noise.gain * self.inflation**2 / data.unit
        counts = np.maximum(intensity - self.lower_bound, 0) / count_size
        limited = np.minimum(counts, MAX_SAMPLED_COUNTS)
        shot_noise = (rng.poisson(limited) - limited) * np.sqrt(np.maximum(counts / MAX_SAMPLED_COUNTS, 1))
        read_noise = self.noise.read_noise * self.inflation / data.unit * rng.standard_normal(data.values.shape)
        return np.maximum(self.lower_bound + (counts + shot_noise) * count_size, self.lower_bound) + read_noise

    def preserve_flux(self, data: Measurements, estimate: Array) -> None:
        origin, offset = self.lower_bound, self.clamp_offset
        if offset is not None:  # clamping biased the dark regions upwards
            if self.outlier_fraction:
                offset = offset * self.compute_working_response(data, estimate).weight
            origin = origin + filters.smooth_box(np.where(find_unbiased_pixels(self, data), offset, 0), 1, 3, 9)
        rescale_to_data_sum(self, data, estimate, origin)
