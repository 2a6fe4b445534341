"""The data of a series as the truth plus additive noise, linearised around its low-rank estimate."""

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._data.normalised import NormalisedData
from hsa._stages.series.fusion import Samples
from hsa._stages.series.low_rank import Components, find_components

NONLINEAR_ITERATION_COUNT, MISSING_ITERATION_COUNT = 2, 5
DETAIL_Z_RANGE = (2.5, 4.0)  # over which detail enters the estimate that the noise is linearised around


def linearise_data(normalised: NormalisedData, estimate: Array) -> Samples:
    """Return the working response. `estimate` is accurate enough for a noise variance at each single pixel."""
    response, power = normalised.compute_working_response(estimate), normalised.power
    sigma = normalised.term.compute_std_at(normalised.measurements, estimate) / power.equivalent_white_std
    data, variance, weight = (
        np.broadcast_to(x, normalised.shape).astype(normalised.data.dtype)
        for x in (response.data, np.maximum(sigma, 1e-3 * normalised.sigma) ** 2, response.weight)
    )
    correlation_area = 1.0 if power.is_white else float((power.sample_power(data.ndim - 2) ** 2).mean())
    centre = (normalised.centre - normalised.centre.mean(1, keepdims=True)) / normalised.unit
    return Samples(data, variance, weight, response.skew, correlation_area, centre)


def _keep_significant_detail(estimate: Array, variance: Array) -> Array:
    """Smooth `estimate` except for its significant detail: a sigma map that follows the noise biases a mean."""
    result = filters.smooth_box(estimate, 1, 3)
    std = np.sqrt(filters.smooth_box(variance, 1, 3))
    for finer, pixel_count in ((filters.smooth_box(estimate, 1), 3 ** (estimate.ndim - 2)), (estimate, 1)):
        z = np.abs(finer - result) * (pixel_count**0.5 / std)
        result += np.clip((z - DETAIL_Z_RANGE[0]) / (DETAIL_Z_RANGE[1] - DETAIL_Z_RANGE[0]), 0, 1) * (finer - result)
    return result


def fit_components(normalised: NormalisedData) -> tuple[Components, Samples]:
    """Alternate between the principal components and the linearisation, which also imputes missing pixels."""
    is_exact = normalised.term.is_quadratic and not normalised.term.depends_on_intensity
    count = 0 if is_exact and normalised.censoring_sign is None else NONLINEAR_ITERATION_COUNT
    samples = linearise_data(normalised, filters.smooth_box(normalised.start, 1, 3))
    for _ in range(count if normalised.missing is None else MISSING_ITERATION_COUNT):
        components = find_components(samples)
        noise_fraction = min(1.0, (float(components.gain.sum()) + 0.5) / normalised.shape[1])
        variance = noise_fraction * samples.variance * (1 + np.abs(samples.skew) * noise_fraction**0.5) ** 2
        estimate = _keep_significant_detail(components.compute_linear_estimate(), variance)
        samples = linearise_data(normalised, estimate)
    return find_components(samples), samples
