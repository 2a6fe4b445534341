"""Additive Gaussian noise, whose standard deviation is specified or is a function of the intensity."""

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._likelihood.base import DataTerm


class GaussianTerm(DataTerm):
    def compute_noise_std(self, values: Array) -> Array:
        return np.array(self.noise.std(values), np.float64, ndmin=values.ndim)


class CurveTerm(GaussianTerm):
    depends_on_intensity = True

    def compute_noise_std(self, values: Array) -> Array:
        return super().compute_noise_std(filters.smooth_box(values, 1))
