"""A posterior predictive check of the user's statistic, which may know where to look for signal that the prior removed.

Pixels of 4 sigma at known positions are one example: none is significant alone, but their mean is. No draw of the
whole image can allow for every such statistic without being as uncertain as the data, so the check is made for each.
"""

from collections.abc import Callable

import numpy as np

from hsa._base.checks import Array
from hsa._data.blur import Blur
from hsa._data.normalised import NormalisedData, normalise_observation
from hsa._data.observation import Observation

SURROGATE_COUNT = 48
# The null scale is a quantile, as a shift may align a periodic pattern with itself. The second is its normal value.
NULL_QUANTILE, NORMAL_QUANTILE = 0.8, 1.2816
Z_RANGE = (4.0, 6.0)  # over which the fraction of draws that follow the data rises from 0 to 1
MIN_KNOWN_FRACTION = 0.99  # of the light at a pixel, which must come from restored pixels inside the frame
MAX_GAIN_AREAS = 2.0  # single pixels lose a factor of one psf area


def _predict_data(normalised: NormalisedData, image: Array, is_unknown: Array) -> tuple[Array, Array, Blur]:
    """Return the blurred `image`, the mask of the pixels that get light from unknown ones, and the blur."""
    from hsa._solvers.psf_scale import correct_psf_scale  # imported on use, which keeps `import hsa` fast

    blur = Blur(correct_psf_scale(normalised), image)
    known_fraction = blur(blur.pad_zeros((~is_unknown).astype(image.dtype)))
    return blur(blur.pad_edges(image)), known_fraction < MIN_KNOWN_FRACTION, blur


def _compute_residual(
    normalised: NormalisedData, mean: Array, rng: np.random.Generator
) -> tuple[Array, Array, Blur | None]:
    """Return the residual in sigmas and that sigma, in the user's layout, and any blur.

    Where nothing was measured, sigma is 0 and the residual is white noise, as a shift moves it onto measured pixels.
    """
    estimate, blur = normalised.normalise(mean), None
    is_excluded = np.isnan(estimate)
    for mask in (normalised.missing, normalised.fixed):
        is_excluded |= False if mask is None else mask
    estimate = np.where(is_excluded, normalised.data, estimate).astype(normalised.data.dtype)
    if normalised.psf is not None:
        estimate, is_unpredictable, blur = _predict_data(normalised, estimate, is_excluded)
        is_excluded |= is_unpredictable
    response = normalised.compute_working_response(estimate)  # unlike the data, it is unbiased under every model
    residual = (response.data - estimate) / response.sigma
    residual[is_excluded] = rng.standard_normal(np.count_nonzero(is_excluded))
    sigma = np.where(is_excluded, 0, np.multiply(response.sigma, normalised.unit, dtype=np.float64))
    return normalised.from_canonical_layout(residual), normalised.from_canonical_layout(sigma), blur


def _draw_inverse_gains(blurred: Array, sharp: Array, blur: Blur, count: int, rng: np.random.Generator) -> Array:
    """Return `count` bootstrap estimates of the factor that undoes the loss of a pattern to two passes of the psf.

    For a statistic `a @ f`, white noise has the variance `|a|**2` in `sharp` and `|blur(a)|**2` in `blurred`.
    """
    resamples = rng.multinomial(len(sharp), np.full(len(sharp), 1 / len(sharp)), count).astype(np.float64)
    sharp_power, blurred_power = (np.einsum("ks,s...->k...", resamples, x**2) for x in (sharp, blurred))
    return np.clip(np.nan_to_num(sharp_power / blurred_power), 1, MAX_GAIN_AREAS * blur.area.max())


def compute_trace_offsets(
    observation: Observation, mean: Array, statistic: Callable[[Array], Array], count: int, rng: np.random.Generator
) -> Array:
    """Return what to add to `statistic` at each of `count` draws. It is 0 unless the data contradicts `mean`.

    The residual's effect on the statistic is compared with that of cyclic shifts of the residual, which keep its
    spectrum and distribution. A nonlinear statistic responds to those as much, and so is left as it is. Under a psf the
    residual passes a matched filter, and the missed signal is taken to have the pattern that the statistic measures.
    """
    normalised = normalise_observation(observation)
    residual, sigma, blur = _compute_residual(normalised, mean, rng)
    axes = observation.axes.spatial
    baseline = np.asarray(statistic(mean.copy()), np.float64)

    def compute_effect(shifts: Array, blur: Blur | None) -> Array:
        change = sigma * np.roll(residual, shifts, axes)
        if blur is not None:
            matched = blur.apply_adjoint(normalised.to_canonical_layout(change))[blur.image_index]
            change = normalised.from_canonical_layout(matched)
        return np.asarray(statistic(mean + change), np.float64) - baseline

    lengths = [mean.shape[axis] for axis in axes]
    with np.errstate(all="ignore"):  # The statistic may be undefined on noisy values, as a logarithm is.
        effect = compute_effect(np.zeros(len(axes), int), blur)
        null_shifts = [rng.integers(lengths) for _ in range(SURROGATE_COUNT)]
        null_effects = np.array([compute_effect(shifts, blur) for shifts in null_shifts])
        z_score = np.abs(effect) * NORMAL_QUANTILE / np.quantile(np.abs(null_effects), NULL_QUANTILE, axis=0)
        # For a statistic of many values, this keeps the chance of any false alarm at that of one value. The null scale
        # is an estimate, so the tail probability falls only by about a factor of e for each half unit.
        z_score -= np.log(max(effect.size, 1)) / 2
        fraction = np.interp(np.nan_to_num(z_score, posinf=0), Z_RANGE, (0, 1))
        ranks = np.arange(count)[::-1].reshape(-1, *[1] * effect.ndim)
        weights = np.clip(fraction * count - ranks, 0, 1)
        offsets = effect - null_effects[np.arange(count) % SURROGATE_COUNT]
        if blur is not None and weights.any():
            sharp_effects = np.array([compute_effect(shifts, None) for shifts in null_shifts])
            offsets *= _draw_inverse_gains(null_effects, sharp_effects, blur, count, rng)
        return np.where(weights > 0, weights * offsets, 0)
