"""Execute a plan on one block, which is held in memory."""

from typing import Any

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._base.errors import DATA, Argument, ArgumentError
from hsa._base.progress import Progress
from hsa._data.masks import combine_masks
from hsa._data.normalised import NormalisedData, normalise_observation
from hsa._data.observation import Observation
from hsa._pipeline.denoising_plan import get_prior_name
from hsa._pipeline.plan import Plan, make_plan
from hsa._solvers.minimisation import Minimisation
from hsa._stages.blending import blend_cases
from hsa._stages.deconvolution import Deconvolution, deconvolve_image
from hsa._stages.denoising import Denoising, denoise_image
from hsa._stages.mosaic import restore_by_planes
from hsa._stages.series.settings import SeriesDenoising

# The correlation length of a frame's own error, the fraction of the variance that the frames of a series share, and the
# correlation length of that part.
CORRELATION_DTYPE = np.dtype([("length", np.uint8), ("shared_fraction", np.uint8), ("shared_length", np.uint8)])
FRACTION_STEPS = 255  # `shared_fraction` is an integer number of these steps


def make_uncertainty_dtype(dtype: Any) -> np.dtype[Any]:
    """Return a record type, so that blocks with uncertainty are sliced and assigned as plain results are."""
    return np.dtype([("mean", dtype), ("std", dtype), ("correlations", CORRELATION_DTYPE)])


def get_block_dtype(observation: Observation, plan: Plan) -> np.dtype[Any]:
    return make_uncertainty_dtype(observation.result_dtype) if plan.has_uncertainty else observation.result_dtype


def get_missing_value(dtype: np.dtype[Any]) -> Any:
    return (np.nan, np.nan, (0, 0, 0)) if dtype.names else np.nan


def find_missing(observation: Observation) -> Array:
    missing = np.isnan(observation.g)
    return missing if observation.mask is None else missing | observation.mask


def check_fillable(normalised: NormalisedData) -> None:
    missing, nodata = normalised.missing, normalised.source.find_nodata()
    if missing is not None and nodata is not None:
        missing = missing & ~normalised.to_canonical_layout(nodata)
    if missing is not None and missing.all(tuple(filters.get_spatial_axes(normalised.data))).any():
        raise ArgumentError(
            *(Argument("fill", True), " needs some data, but every pixel of "),
            *(DATA, ", or of one frame or channel, is missing"),
        )


def finalise_output(estimate: Array, normalised: NormalisedData, fill: bool) -> Array:
    """Return `estimate` as the user gets it: inside any clip, with the data at fixed pixels and NaN at missing ones."""
    source, missing = normalised.source, normalised.missing
    if normalised.fixed is not None:
        estimate = np.where(normalised.fixed, normalised.data, estimate)
    result = normalised.denormalise(estimate)
    if source.noise.clip is not None:
        low, high = source.noise.clip  # A deconvolved peak may exceed the sensor's range.
        np.clip(result, low, high if normalised.psf is None else None, out=result)
    if missing is not None and not fill:
        replaced = combine_masks(normalised.impulses, normalised.spikes)
        unfilled = missing if replaced is None else missing & ~replaced
        result[normalised.from_canonical_layout(unfilled, bool)] = np.nan
    if (is_nodata := source.find_nodata()) is not None:
        np.copyto(result, source.g, where=is_nodata)
    return result


def _restore_with_uncertainty(normalised: NormalisedData, plan: Plan, progress: Progress) -> Array:
    from hsa._stages.uncertainty import estimate_correlation_length, estimate_std  # on use, for a fast `import hsa`

    options, source = plan.options, normalised.source
    resources = options.seed, options.threads, progress
    shared_fraction = shared_length = np.zeros((), np.uint8)
    if isinstance(plan.method, SeriesDenoising):
        from hsa._stages.series.restoration import estimate_series_uncertainty

        uncertainty = estimate_series_uncertainty(normalised, plan.method, *resources)
        mean, std, correlation_length, shared_fraction, shared_length = uncertainty
    else:
        assert isinstance(plan.method, Denoising | Deconvolution) and options.prior is not None
        prior_name = get_prior_name(options.prior)
        mean, std, relative_std = estimate_std(normalised, plan.method, prior_name, *resources)
        correlation_length = estimate_correlation_length(relative_std, normalised)
    result = np.empty(source.g.shape, get_block_dtype(source, plan))
    result["mean"] = finalise_output(mean, normalised, options.fill)
    correlations: tuple[Array, ...] = correlation_length, np.rint(shared_fraction * FRACTION_STEPS), shared_length
    for name, values in zip(CORRELATION_DTYPE.names or (), correlations, strict=True):
        result["correlations"][name] = normalised.from_canonical_layout(values, np.uint8)
    std = np.minimum(np.multiply(std, normalised.unit, dtype=np.float64), np.finfo(source.result_dtype).max)
    result["std"] = normalised.from_canonical_layout(std)
    if (is_nodata := source.find_nodata()) is not None:
        result["std"][np.broadcast_to(is_nodata, result.shape)] = 0
    result["std"][np.isnan(result["mean"])] = np.nan
    return result


def _run_method(normalised: NormalisedData, plan: Plan, progress: Progress) -> Array:
    resources = plan.options.seed, plan.options.threads, progress
    if normalised.fixed is not None and normalised.fixed.all():
        return normalised.data
    if isinstance(plan.method, Deconvolution):
        return deconvolve_image(normalised, plan.method, *resources).image
    if isinstance(plan.method, Minimisation):
        from hsa._solvers.lowest_energy import minimise_energy  # imported on use, which keeps `import hsa` fast

        return minimise_energy(normalised, plan.method, *resources)
    if isinstance(plan.method, SeriesDenoising):
        from hsa._stages.series.restoration import restore_series  # imported on use, which keeps `import hsa` fast

        return restore_series(normalised, plan.method, *resources)[0]
    assert isinstance(plan.method, Denoising)
    return denoise_image(normalised, plan.method, *resources)


def _find_measured_frames(observation: Observation) -> Array:
    """Return whether each frame of a series has any pixel that is not missing."""
    other_axes = tuple(axis for axis in range(observation.g.ndim) if axis != observation.axes.series)
    return ~find_missing(observation).all(other_axes)


def _restore_measured_frames(observation: Observation, is_measured: Array, plan: Plan, progress: Progress) -> Array:
    """Leave the other frames out of the series: imputed ones would pass for measurements."""
    axis, dtype = observation.axes.series, get_block_dtype(observation, plan)
    assert axis is not None

    def select_frames(array: Array) -> Array:
        return array.compress(is_measured, axis) if array.shape[axis] > 1 else array

    whole = observation.crop(tuple(slice(0, n) for n in observation.g.shape))  # with control points for every frame
    result = np.empty(observation.g.shape, dtype)
    result[...] = get_missing_value(dtype)
    part = whole.map_arrays(select_frames, lambda _, control_points: select_frames(control_points))
    np.moveaxis(result, axis, 0)[is_measured] = np.moveaxis(restore_block(part, plan, progress), axis, 0)
    return result


def restore_block(observation: Observation, plan: Plan, progress: Progress = None) -> Array:
    """Restore an observation that has a noise model, under a plan that has a prior."""
    options, noise = plan.options, observation.noise
    if noise.mosaic == 1 and observation.psf is not None:
        raise ArgumentError(
            DATA, " is a colour mosaic, whose blur cannot be undone: demosaic it, or leave out ", Argument("psf")
        )

    def restore_case(case: Observation, report: Progress) -> Array:
        return restore_block(case, plan, report)

    def restore_plane(plane: Observation, index: int, report: Progress) -> Array:
        plane_plan = make_plan(options, plane)  # a plane may have fewer axes than the mosaic
        return restore_block(
            plane, plane_plan.replace_resources(options.seed.spawn_child(index), options.threads), report
        )

    if noise.nodata is not None and 0 < noise.nodata_weight < 1:
        return blend_cases(observation, "nodata_weight", restore_case, progress)
    if 0 < noise.mosaic < 1 and observation.psf is None:
        return blend_cases(observation, "mosaic", restore_case, progress)
    if noise.mosaic == 1:
        return restore_by_planes(observation, restore_plane, get_block_dtype(observation, plan), progress)
    if plan.has_series and not options.fill:
        is_measured = _find_measured_frames(observation)
        if is_measured.any() and not is_measured.all():
            return _restore_measured_frames(observation, is_measured, plan, progress)
    normalised = normalise_observation(observation, options.strength)
    if options.fill:
        check_fillable(normalised)
    if plan.has_uncertainty:
        return _restore_with_uncertainty(normalised, plan, progress)
    return finalise_output(_run_method(normalised, plan, progress), normalised, options.fill)
