"""The interface of a data term, and what all of them share: missing, fixed, censored and outlying pixels."""

import importlib
import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._base.errors import DATA, ArgumentError

_exact: Any = importlib.import_module("hsa._likelihood._exact")

ASYMPTOTIC_TAIL_SIGMAS = 30.0  # beyond this, the inverse Mills ratio follows its asymptote
OUTLIER_RANGE_SIGMAS = 32.0  # outliers are uniform over this range, whose logarithm alone enters the likelihood
CLIPPED_OUTLIER_FRACTION = 0.5  # of outliers, at each clip limit, as salt or pepper is
CENSORED_WEIGHT = 0.5  # near its limit, a censored pixel has about half the Fisher information of a measurement


class Measurements(NamedTuple):
    """The arrays that a data term reads, as (channels, frames, *spatial) in normalised units. They broadcast."""

    values: Array
    inliers: Array  # `values`, with outliers replaced
    sigma: Array
    missing: Array | None
    fixed: Array | None
    censoring_sign: Array | None  # 1 where the value is a lower bound of the measurement, -1 an upper bound, else 0
    centre: Array  # the user's value is `centre + unit * value`
    unit: float


class WorkingResponse(NamedTuple):
    """The data with its noise linearised around an estimate. The arrays broadcast, and have normalised units."""

    data: Array  # its error has mean 0 and standard deviation `sigma`
    sigma: Array
    weight: Array  # 1 at a measured pixel, and 0 at a missing one
    skew: Array  # the skewness of the noise


class Units(NamedTuple):
    """The relation between normalised values and the user's."""

    centre: Array
    unit: float
    inflation: Any  # the standard deviation in use, over that of the noise model
    uniform_inflation: Any  # the factors of `inflation` that come from `strength` and the spectrum
    dtype: Any


class NegativeLogLikelihood(NamedTuple):
    """`weight` times the negative log-likelihood of one kind, in a mixture with outliers."""

    kind: str
    weight: float = 1.0
    outlier_density: float = (
        0.0  # the density of outliers, over that of a measurement whose negative log-likelihood is 0
    )

    def to_struct(self) -> dict[str, Any]:
        """Return the struct of exact.pxi."""
        return self._asdict() | {"kind": _exact.KINDS[self.kind]}

    def __call__(self, u: Array, shape_parameter: Array | None = None) -> Array:
        """Evaluate it at the scaled residuals `u`, in float64."""
        values = np.array(u, np.float64, order="C")
        if shape_parameter is not None:
            shape_parameter = np.broadcast_to(shape_parameter, values.shape).astype(np.float64, order="C").ravel()
        _exact.evaluate_in_place(self.to_struct(), values.reshape(-1), shape_parameter)
        return values


def compute_inverse_mills_ratio(u: Array) -> Array:
    """Return phi(u) / Phi(-u): the mean of a standard normal variable that exceeds `u`."""
    body, tail = np.minimum(u, ASYMPTOTIC_TAIL_SIGMAS, dtype=np.float64), np.maximum(u, ASYMPTOTIC_TAIL_SIGMAS)
    ratio = np.exp(NegativeLogLikelihood("censored")(body) - body * body / 2) / math.sqrt(2 * math.pi)
    return ratio + (tail + 1 / tail) - (ASYMPTOTIC_TAIL_SIGMAS + 1 / ASYMPTOTIC_TAIL_SIGMAS)


def _gather_entries(x: Array, shape: tuple[int, ...], indices: Array) -> Array:
    """Return the entries of `x`, broadcast to `shape`, at flat `indices`. An `x` of one entry stays one."""
    return x.ravel() if x.size == 1 else np.broadcast_to(x, shape).take(indices)


def round_to_dtype(value: Any, dtype: np.dtype[Any]) -> Array:
    """Return `value` as an array of `dtype` holds it: float32 data that was clipped at 0.7 lies just below 0.7."""
    with np.errstate(over="ignore"):
        return np.asarray(value).astype(dtype if dtype.kind == "f" else np.float64).astype(np.float64)


@dataclass(frozen=True, eq=False)
class DataTerm:
    """A negative log-likelihood of `u = (data - estimate) * residual_scale` and `shape_parameter`, at each pixel.

    Normalisation calls `validate_data` and `compute_noise_std` in the user's units, and then `normalise_parameters`.
    The methods that take `Measurements` work in normalised units. The defaults are those of additive Gaussian noise.
    """

    noise: Any = None  # the model, with its arrays in the canonical layout
    inflation: Any = 1.0
    shape_parameter: Any = None  # an array, if the likelihood has a second parameter
    lower_bound: Any = None  # an array of the lowest intensity that the model allows, if it has one
    weight: float = 1.0

    kind: ClassVar[str] = "gaussian"  # selects the case in exact.pxi and in _passes/data.pxi
    clips_integers: ClassVar[bool] = True  # whether the limits of an integer type count as a clip
    depends_on_intensity: ClassVar[bool] = False  # whether the noise's standard deviation does
    is_flat_at_lower_bound: ClassVar[bool] = False  # whether the data has no first-order information there
    has_heavy_tails: ClassVar[bool] = False  # whether the likelihood alone gives an improper distribution

    @property
    def outlier_fraction(self) -> float:
        return 0.0 if self.noise is None else self.noise.outliers

    @property
    def is_quadratic(self) -> bool:
        return self.kind == "gaussian" and not self.outlier_fraction

    def get_likelihood_forms(self) -> tuple[NegativeLogLikelihood, NegativeLogLikelihood]:
        """Return the negative log-likelihoods of an uncensored pixel and of a censored one."""
        odds = self.outlier_fraction / (1 - self.outlier_fraction)
        return (
            NegativeLogLikelihood(self.kind, self.weight, odds * math.sqrt(2 * math.pi) / OUTLIER_RANGE_SIGMAS),
            NegativeLogLikelihood("censored", 1.0, odds * CLIPPED_OUTLIER_FRACTION),
        )

    def is_censored_at(self, low: float) -> Any:
        """Return whether a value at the lower clip limit `low` is a bound, and not a measurement."""
        return self.noise.min_intensity is None or low > self.noise.min_intensity

    def validate_data(self, values: Array, missing: Array | None, dtype: np.dtype[Any]) -> Self:
        """Raise on data that the model cannot produce, and move `values` in place into the likelihood's support."""
        return self

    def compute_noise_std(self, values: Array) -> Array:
        """Return the standard deviation at each pixel, from smoothed data: it must not depend on a chain's state."""
        raise NotImplementedError

    def _compute_std_at(self, intensity: Array) -> Array:
        return self.noise.std(intensity)

    def compute_std_at(self, data: Measurements, estimate: Array) -> Array:
        """Return the noise's standard deviation if `estimate` is the truth, in normalised units."""
        if not self.depends_on_intensity:
            return data.sigma
        return self._compute_std_at(estimate.astype(np.float64) * data.unit + data.centre) * self.inflation / data.unit

    def normalise_parameters(self, values: Array, sigma: Array, units: Units) -> Self:
        """Return the term with its parameter arrays. `values` and `sigma` are in the user's units."""
        lowest = self.noise.min_intensity
        lower_bound = None if lowest is None else ((lowest - units.centre) / units.unit).astype(units.dtype)
        return replace(self, inflation=units.inflation, lower_bound=lower_bound)

    def compute_residual_scale(self, data: Measurements) -> Array:
        return 1 / data.sigma

    def compute_residual_scales(self, data: Measurements) -> tuple[Array, Array | None]:
        """Return the factors on `data - estimate` in the uncensored and the censored term. 0 excludes a pixel."""
        scale = self.compute_residual_scale(data)
        for excluded in (data.missing, data.fixed, data.censoring_sign):
            if excluded is not None:
                scale = scale * np.logical_not(excluded)
        return scale, None if data.censoring_sign is None else data.censoring_sign / data.sigma

    def compute_initial_state(self, data: Measurements) -> Array:
        """Return the state from which a chain starts without `init`."""
        return data.inliers

    def regularise_for_annealing(self, data: Measurements) -> Self:
        """Return the term for a chain that is annealed and averaged, and not sampled."""
        return self

    def compute_negative_log_likelihood(self, data: Measurements, estimate: Array) -> Array:
        """Return the data term at each pixel, in float64."""
        scale, censored_scale = self.compute_residual_scales(data)
        uncensored_form, censored_form = self.get_likelihood_forms()
        u = np.subtract(data.values, estimate, dtype=np.float64)
        is_censored = None if censored_scale is None else censored_scale != 0
        censored_u = None if censored_scale is None else u[is_censored] * censored_scale[is_censored]
        np.copyto(u, 0, where=scale == 0)
        u *= scale
        shape_parameter = None if self.shape_parameter is None else np.where(scale == 0, 0, self.shape_parameter)
        energies = uncensored_form(u, shape_parameter)
        if censored_u is not None:
            energies[is_censored] = censored_form(censored_u)
        return energies

    def linearise_noise(self, data: Measurements, estimate: Array) -> tuple[Array, Array, Any]:
        """Return the data, sigma and skew of the working response, as if every pixel were measured."""
        return data.values, data.sigma, 0

    def compute_working_response(self, data: Measurements, estimate: Array) -> WorkingResponse:
        """Return `estimate` less the data term's gradient over its expected curvature, as in Fisher scoring."""
        dtype, sign = data.inliers.dtype, data.censoring_sign
        response, sigma, skew = self.linearise_noise(data, estimate)
        weight = ones = np.ones((1,) * response.ndim, dtype)
        if sign is not None:
            is_censored = sign != 0
            indices, shape = np.flatnonzero(is_censored), data.values.shape  # much faster to apply than the mask
            values, mean, std, direction = (
                _gather_entries(x, shape, indices) for x in (data.values, estimate, sigma, sign)
            )
            distance = direction * (values - mean) / std
            response = response.copy()
            response.put(indices, mean + direction * std * compute_inverse_mills_ratio(distance))
            weight = ones - is_censored * dtype.type(1 - CENSORED_WEIGHT)
        if self.outlier_fraction:
            uncensored, censored = self.get_likelihood_forms()
            density = (
                uncensored.outlier_density
                if sign is None
                else np.where(sign != 0, censored.outlier_density, uncensored.outlier_density)
            )
            outlier_probability = density / (1 + density) * np.exp(self.compute_negative_log_likelihood(data, estimate))
            inlier_probability = np.maximum(1 - outlier_probability, 0)
            response, weight = estimate + inlier_probability * (response - estimate), weight * inlier_probability
        if data.missing is not None:
            response, weight = np.where(data.missing, estimate, response), weight * ~data.missing
        return WorkingResponse(*(np.asarray(x, dtype) for x in (response, sigma, weight, skew * ones)))

    def draw_measurements(self, data: Measurements, intensity: Array, rng: np.random.Generator) -> Array:
        return intensity + data.sigma * rng.standard_normal(data.values.shape)

    def simulate_data(self, data: Measurements, intensity: Array, rng: np.random.Generator) -> Array:
        """Return `intensity` under new white noise, before any clip. Fixed pixels keep their values."""
        simulated = self.draw_measurements(data, intensity, rng).astype(data.inliers.dtype)
        return simulated if data.fixed is None else np.where(data.fixed, data.values, simulated)

    def preserve_flux(self, data: Measurements, estimate: Array) -> None:
        """Rescale `estimate` in place to the sum of the data, if the noise leaves that sum unbiased."""


def check_nonnegative(values: Array, missing: Array | None, noise: Any, advice: str) -> None:
    """Raise on negative `values`. Under `noise.outliers` they are possible, and are set to 0 in place."""
    is_negative = values < 0
    if not noise.outliers and np.any(is_negative if missing is None else is_negative & ~missing):
        raise ArgumentError(DATA, f" holds negative values under {type(noise).__name__} noise, {advice}")
    values[is_negative] = 0


def find_unbiased_pixels(term: DataTerm, data: Measurements) -> Array:
    """Return the measured pixels that have no censored one nearby: near a clip, the uncensored ones are biased."""
    is_unbiased = term.compute_residual_scales(data)[0] > 0
    if data.censoring_sign is not None:
        is_unbiased = is_unbiased & (filters.smooth_box(np.abs(data.censoring_sign, dtype=np.float32), 1, 3) == 0)
    return is_unbiased


def rescale_to_data_sum(term: DataTerm, data: Measurements, estimate: Array, origin: Array) -> None:
    """Scale each frame of `estimate` about `origin`, in place, so that its unbiased pixels sum to their data."""
    axes, is_unbiased = tuple(filters.get_spatial_axes(estimate)), find_unbiased_pixels(term, data)
    values = data.values
    if term.outlier_fraction:
        values = estimate + term.compute_working_response(data, estimate).weight * (values - estimate)
    flux = np.maximum(estimate - origin, 0)
    target_sum, current_sum = (
        np.sum(x, axes, np.float64, keepdims=True, where=is_unbiased) for x in (values - origin, flux)
    )
    factor = np.divide(np.maximum(target_sum, 0), current_sum, out=np.ones_like(current_sum), where=current_sum > 0)
    estimate[...] = term.lower_bound + flux * factor


def compute_working_sigma(term: DataTerm, data: Measurements, compute_std: Any, estimate: Array) -> Array:
    """For signal-dependent noise, return the root mean square of `data.sigma` and the sigma at `estimate`.

    `compute_std` maps an intensity to the noise's standard deviation, both in the user's units.
    """
    intensity = filters.smooth_box(estimate, 1).astype(np.float64) * data.unit + data.centre
    return np.sqrt((data.sigma**2 + (compute_std(intensity) * term.inflation / data.unit) ** 2) / 2)
