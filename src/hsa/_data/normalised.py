"""An observation in the canonical layout and in units of sigma, with its masks and its likelihood."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._data import layout
from hsa._data.inpainting import Inpainter, compute_inpainting_bounds
from hsa._data.masks import censor_values, combine_masks, find_missing_pixels
from hsa._data.noise_power import NoisePower
from hsa._data.observation import Observation, check_finite
from hsa._data.outliers import compute_local_median, replace_outliers
from hsa._data.sigma import compute_variation, split_fixed_pixels
from hsa._data.stripes import remove_stripes
from hsa._data.units import compute_centre, compute_unit, select_float_type
from hsa._likelihood import DataTerm, GaussianTerm, Measurements, WorkingResponse, make_data_term
from hsa._likelihood.base import Units

CONFINEMENT_SIGMAS = 6.0  # by which a missing or censored pixel may exceed the range of the data
ADDITIVE = GaussianTerm()
WHITE = NoisePower()


@dataclass(frozen=True, eq=False)
class NormalisedData:
    """`(g - centre) / unit` as (channels, frames, *spatial). Every other array broadcasts against `data`."""

    source: Observation
    centre: Array  # for each channel and frame, in the user's units
    unit: float  # a typical sigma, in the user's units
    spacing: tuple[float, ...]
    data: Array  # finite everywhere: missing pixels are inpainted, and outliers are replaced
    start: Array  # the initial state of a chain
    sigma: Array  # of the white noise that the chain assumes; positive everywhere
    scale: Array | None  # the prior's length scale, shared by the channels; None if it is 1 everywhere
    missing: Array | None = None
    fixed: Array | None = None
    censoring_sign: Array | None = None  # 1 at the upper clip limit, -1 at the lower one
    term: DataTerm = ADDITIVE
    power: NoisePower = WHITE
    data_with_outliers: Array | None = None  # set under `noise.outliers`
    inpainting_bounds: tuple[Array, Array] | None = None  # further limits on the state of an annealed chain
    psf: Array | None = None  # (channels, frames, *sides); with one, the data term applies to the blurred state
    impulses: Array | None = None  # the missing pixels that held salt and pepper, which are always inpainted
    spikes: Array | None = None  # the missing pixels that keep their value in the result

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def lower_bound(self) -> Array | None:
        return self.term.lower_bound

    @property
    def measured(self) -> Array:
        """The data that the likelihood applies to."""
        return self.data if self.data_with_outliers is None else self.data_with_outliers

    @property
    def measurements(self) -> Measurements:
        return Measurements(
            self.measured, self.data, self.sigma, self.missing, self.fixed, self.censoring_sign, self.centre, self.unit
        )

    def compute_noise_power(self, frequencies: Sequence[Array]) -> Array:
        """Return the noise power over `sigma**2`, at `frequencies` in cycles per pixel along each spatial axis.

        It broadcasts to (channels, frames, *lengths), whose first axis holds the DCT components over the channels.
        """
        return self.power(frequencies) / self.power.equivalent_white_std**2

    def compute_negative_log_likelihood(self, estimate: Array) -> Array:
        return self.term.compute_negative_log_likelihood(self.measurements, estimate)

    def compute_working_response(self, estimate: Array) -> WorkingResponse:
        return self.term.compute_working_response(self.measurements, estimate)

    def compute_residual_scales(self) -> tuple[Array, Array | None]:
        return self.term.compute_residual_scales(self.measurements)

    def compute_bounds(self) -> tuple[Array, Array] | None:
        """Return the lower and upper bound of each pixel's state, or None if no pixel has any."""
        # The likelihood of these pixels is too weak to make their distribution proper.
        is_confined = combine_masks(self.missing, None if self.censoring_sign is None else self.censoring_sign != 0)
        if self.term.outlier_fraction or self.term.has_heavy_tails:
            is_confined = np.array(True)
        if is_confined is None and self.lower_bound is None and self.fixed is None:
            return None
        dtype = self.data.dtype
        low, high = np.array(-np.inf, dtype), np.array(np.inf, dtype)
        if is_confined is not None:
            axes = tuple(filters.get_spatial_axes(self.data))
            with np.errstate(divide="ignore"):  # The other pixels get an infinite margin, faster than by `np.where`.
                margin = CONFINEMENT_SIGMAS * self.sigma.max(axes, keepdims=True) / is_confined
            low, high = self.measured.min(axes, keepdims=True) - margin, self.measured.max(axes, keepdims=True) + margin
        if self.inpainting_bounds is not None:
            low, high = np.maximum(low, self.inpainting_bounds[0]), np.minimum(high, self.inpainting_bounds[1])
        if self.lower_bound is not None:
            low = np.maximum(low, self.lower_bound)
        if self.fixed is not None:
            low, high = np.where(self.fixed, self.data, low), np.where(self.fixed, self.data, high)
        return low.astype(dtype, copy=False), high.astype(dtype, copy=False)

    def regularise_for_annealing(self) -> NormalisedData:
        """Return the data for a chain that is annealed and averaged, and not sampled."""
        missing = self.missing
        bounds = None if missing is None else compute_inpainting_bounds(self.data, self.start, missing, self.sigma)
        return replace(self, term=self.term.regularise_for_annealing(self.measurements), inpainting_bounds=bounds)

    def replace_start(self, start: Array) -> NormalisedData:
        bounds = self.compute_bounds()
        return replace(self, start=start if bounds is None else np.minimum(np.maximum(start, bounds[0]), bounds[1]))

    def to_canonical_layout(self, array: Any) -> Array:
        """Convert an array that broadcasts against `g`."""
        return layout.to_canonical_layout(self.source, array)

    def from_canonical_layout(self, array: Array, dtype: Any = None) -> Array:
        """Return a C-ordered copy of a canonical array, in the shape of `g`."""
        array = layout.from_canonical_layout(self.source, np.broadcast_to(array, self.shape))
        return np.array(array, dtype or self.source.result_dtype, order="C")

    def normalise(self, array: Any) -> Array:
        """Convert intensities from the user's layout and units, in float64."""
        return (self.to_canonical_layout(array) - self.centre) / self.unit

    def denormalise(self, estimate: Array) -> Array:
        """Convert to the user's layout, units and result type. A pixel that equals its data is exactly that of `g`."""
        values = np.multiply(estimate, self.unit, dtype=np.float64)
        values += self.centre
        is_unchanged = estimate == self.measured
        if self.missing is not None:
            is_unchanged &= ~self.missing
        if self.lower_bound is None:
            np.copyto(values, self.to_canonical_layout(self.source.g), where=is_unchanged)
        else:
            np.maximum(values, self.to_canonical_layout(self.source.noise.min_intensity), out=values)
        for mask, data_weight in ((self.impulses, 1 - self.source.noise.impulse_weight), (self.spikes, 1)):
            if mask is not None and data_weight:
                data = self.to_canonical_layout(self.source.g)[mask]
                values[mask] = (1 - data_weight) * values[mask] + data_weight * data.astype(np.float64)
        try:
            with np.errstate(over="raise"):
                return self.from_canonical_layout(values)
        except FloatingPointError:  # data at the limit of float32's range
            largest = np.finfo(self.source.result_dtype).max
            return self.from_canonical_layout(np.clip(values, -largest, largest))


def _select_psfs(source: Observation, canonical_index: Array | None) -> Array | None:
    """Return the psf of each channel and frame in the canonical layout, with length 1 where they share it."""
    if source.psf is None:
        return None
    index = np.zeros((1, 1), int) if canonical_index is None else canonical_index.reshape(canonical_index.shape[:2])
    return np.array([[layout.convert_psf(replace(source, psf=source.psf[k])) for k in row] for row in index])


def _find_ignored_pixels(
    canonical: Observation, term: DataTerm, psf: Array | None
) -> tuple[Array | None, Array | None, Array | None]:
    """Return the fields `missing`, `impulses` and `spikes`. Under a psf, defects are inpainted and padding is kept."""
    if psf is None:
        return find_missing_pixels(canonical, term)
    from hsa._data.unblurred import find_unblurred_pixels  # imported on use, which keeps `import hsa` fast

    # The psf determines how sharp a signal can be, so its test replaces the general one for spikes.
    missing, impulses, _ = find_missing_pixels(replace(canonical, noise=replace(canonical.noise, spikes=False)), term)
    defects, padding = find_unblurred_pixels(canonical.g, missing, psf, term.compute_noise_std)
    return combine_masks(missing, defects, padding), combine_masks(impulses, defects), combine_masks(padding)


def normalise_observation(source: Observation, strength: float = 1.0, *, double: bool = False) -> NormalisedData:
    """Normalise a non-empty observation. `strength` multiplies sigma, and `double` forces float64."""
    check_finite("g", source.g, source.mask)
    canonical = layout.convert_arrays(source)
    g, noise, init = canonical.g, canonical.noise, canonical.init

    term = make_data_term(noise)
    psf = _select_psfs(source, canonical.psf_index)
    missing, impulses, spikes = _find_ignored_pixels(canonical, term, psf)
    inpainter = None if missing is None else Inpainter(missing)
    values = np.array(g, np.float64, order="C")
    if inpainter is not None:
        values = inpainter.fill_nearest(values)
    censoring_sign = censor_values(term, values, missing, g.dtype)
    term = term.validate_data(values, missing, g.dtype)

    power = NoisePower.from_model(noise.spectrum, np.array(noise.correlation, ndmin=g.ndim))
    model_std = term.compute_noise_std(compute_local_median(values) if noise.outliers else values)
    variation = compute_variation(noise, power, values, model_std, missing)
    if np.any(noise.row_offsets) or np.any(noise.column_offsets):
        unmeasured = combine_masks(missing, None if censoring_sign is None else censoring_sign != 0)
        remove_stripes(source, noise, values, model_std * variation, unmeasured)
    inliers = None
    if noise.outliers:
        inliers = replace_outliers(values, missing, strength * model_std * variation, noise.outliers)
        model_std = term.compute_noise_std(inliers)
    uniform_inflation = strength * power.equivalent_white_std
    inflation = uniform_inflation * variation
    sigma, fixed = split_fixed_pixels(model_std * inflation, values, missing, source.psf is not None)
    inflation = np.where(inflation > 0, inflation, 1) if np.ndim(inflation) else inflation
    if fixed is not None and censoring_sign is not None:
        censoring_sign = np.where(fixed, 0, censoring_sign)

    if inpainter is not None and inliers is not None:
        inliers = inpainter.fill_smooth(inliers, sigma)
    elif inpainter is not None:
        values = inpainter.fill_smooth(values, sigma)

    scale = sigma.mean(0, keepdims=True) if len(sigma) > 1 else sigma
    centre, unit = compute_centre(values), compute_unit(scale)
    dtype = np.promote_types(select_float_type(values, init, centre, unit, sigma), np.float64 if double else np.float32)
    term = term.normalise_parameters(values, sigma, Units(centre, unit, inflation, uniform_inflation, dtype))
    values -= centre
    data = measured = np.divide(values, unit, out=values if dtype == values.dtype else np.empty(values.shape, dtype))
    if inliers is not None:
        data = np.where(False if fixed is None else fixed, measured, ((inliers - centre) / unit).astype(dtype))

    normalised = NormalisedData(
        source=source,
        centre=centre,
        unit=unit,
        spacing=layout.convert_spacing(source),
        data=data,
        start=data,
        sigma=(sigma / unit).astype(dtype),
        scale=None if math.isclose(scale.min(), scale.max()) else (scale / unit).astype(dtype),
        missing=missing,
        fixed=fixed,
        censoring_sign=censoring_sign,
        term=term,
        power=power,
        data_with_outliers=None if inliers is None else measured,
        psf=psf,
        impulses=impulses,
        spikes=spikes,
    )
    start = term.compute_initial_state(normalised.measurements)
    if init is not None:
        start = np.where(np.isnan(init), start, (init - centre) / unit)
    if start is data and term.lower_bound is None:  # The other bounds always contain the data.
        return normalised
    return normalised.replace_start(start.astype(dtype, copy=False))
