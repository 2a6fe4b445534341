"""Merge the noise models of separately estimated frames, such as the channels of a fluorescence image."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hsa._base.checks import Array
from hsa._data.axes import make_broadcast_index
from hsa._estimation.noise_level_function import VarianceTable, build_poisson_model
from hsa.noise import Curve, Gaussian, Noise

RELATIVE_TOLERANCE = 0.03  # smaller differences are attributed to sampling error
MAX_INTERCEPT_DISTANCE = 25.0  # a constant variance is a line with its zero this many data ranges away
INTENSITY_COUNT = 9


@dataclass(frozen=True)
class NoiseEstimate:
    noise: Any
    extremes: tuple[float, float] = (np.inf, -np.inf)  # of the data
    intensity_range: tuple[float, float] = (0.0, 1.0)  # between which the model was measured


def _stack_parameters(values: list[Any], shape: tuple[int, ...], tolerance: float = RELATIVE_TOLERANCE) -> Any:
    """Stack one value per frame of `shape`, or return their mean if they agree within `tolerance`."""
    arrays = np.array(np.broadcast_arrays(*(np.array(value, float, ndmin=len(shape)) for value in values)))
    mean = arrays.mean(0)
    if np.all(np.abs(arrays - mean) <= tolerance * np.abs(mean)):
        return mean.item() if mean.size == 1 else mean
    stacked = np.empty(np.broadcast_shapes(mean.shape, shape))
    for index, array in zip(np.ndindex(shape), arrays, strict=True):
        stacked[make_broadcast_index(index, shape)] = array
    return stacked


def _factorise_std(estimate: NoiseEstimate, intensities: Array) -> tuple[Array, Any]:
    """Return the model's standard deviation at each of `intensities`, and a factor for each of its images."""
    each = np.array([estimate.noise.std(intensity) for intensity in intensities])
    sigmas = each.reshape(len(intensities), -1).mean(1)
    return sigmas, each.mean(0) / (sigmas.mean() or 1)


def _fit_common_model(estimates: list[NoiseEstimate], shape: tuple[int, ...]) -> tuple[Noise, list[float]]:
    """Fit a line per frame or one curve with a factor per frame. Return the better, and which frames have noise."""
    intensities = np.array([np.linspace(*estimate.intensity_range, INTENSITY_COUNT) for estimate in estimates])
    sigmas, factors = zip(*map(_factorise_std, estimates, intensities, strict=True), strict=True)
    noisy = [float(frame_values.any()) for frame_values in sigmas]
    unit = np.max(sigmas)
    variances = (
        np.array(
            [
                np.maximum(frame_values / frame_values.max(), 0.01) * frame_values.max() / unit
                if frame_values.any()
                else frame_values + 1
                for frame_values in sigmas
            ]
        )
        ** 2
    )
    tables = [
        VarianceTable(x / unit, y, np.full(INTENSITY_COUNT, 1e6 * n + 1))
        for x, y, n in zip(intensities, variances, noisy, strict=True)
    ]

    lines, linear_chi_square = [], 0.0
    for table, estimate in zip(tables, estimates, strict=True):
        gain, zero = table.fit_line(min(table.intensities[0], estimate.extremes[0] / unit + 1))
        max_distance = MAX_INTERCEPT_DISTANCE * (np.ptp(table.intensities) + np.sqrt(table.fit_scale()))
        if gain * max_distance < table.fit_scale():
            gain, zero = (
                table.fit_scale() / max_distance,
                min(table.intensities.mean() - max_distance, estimate.extremes[0] / unit),
            )
        lines.append((gain * unit, zero * unit))
        linear_chi_square += table.compute_chi_square(gain * (table.intensities - zero))

    control_points = np.unique(np.quantile(intensities[np.array(noisy) > 0], np.linspace(0, 1, INTENSITY_COUNT)))
    slopes = np.array(
        [
            np.diff(np.log(np.interp(control_points, x, y))) * n
            for x, y, n in zip(intensities, variances, noisy, strict=True)
        ]
    )
    curve = np.exp(np.cumsum([0, *(slopes.sum(0) / np.maximum(np.count_nonzero(slopes, 0), 1))]))
    shapes = np.interp(intensities, control_points, curve)
    scales = [table.fit_scale(frame_values) for table, frame_values in zip(tables, shapes, strict=True)]
    if (
        sum(
            table.compute_chi_square(s * frame_values)
            for table, s, frame_values in zip(tables, scales, shapes, strict=True)
        )
        < linear_chi_square
    ):
        factor = _stack_parameters([np.sqrt(s) * f for s, f in zip(scales, factors, strict=True)], shape)
        return Curve(control_points, np.sqrt(curve) * unit, factor), noisy
    gains = [gain * np.where(f > 0, f, 1) ** 2 for (gain, _), f in zip(lines, factors, strict=True)]
    return build_poisson_model(
        _stack_parameters(gains, shape), _stack_parameters([zero for _, zero in lines], shape, 0)
    ), noisy


def _select_containing(estimates: list[NoiseEstimate], value: float) -> list[NoiseEstimate]:
    """Return the estimates of the frames whose range includes `value`."""
    return [x for x in estimates if x.extremes[0] <= value <= x.extremes[1]]


def merge_estimates(estimates: list[NoiseEstimate], shape: tuple[int, ...]) -> Noise:
    """Return one model. `estimates` is in the C order of `shape`, which has as many dimensions as the data."""
    models = [estimate.noise for estimate in estimates]
    if len(models) == 1:
        return models[0]

    def collect_field(name: str) -> list[Any]:
        return [getattr(model, name) for model in models]

    def stack_control_points(values: list[Any]) -> Any:
        stacked = _stack_parameters(values, shape, 0)
        return None if np.all(stacked == 1) else np.array(stacked, ndmin=len(shape))

    model_type, noisy = type(models[0]), [1.0] * len(models)
    if model_type is not Curve and all(type(model) is model_type for model in models):
        names = type(models[0])(1).get_nondefault_parameters()
        model = model_type(
            **{
                name: _stack_parameters(collect_field(name), shape, RELATIVE_TOLERANCE * (model_type is Gaussian))
                for name in names
            }
        )
    else:
        model, noisy = _fit_common_model(estimates, shape)
    # A value is a sentinel only as far as every frame that holds it agrees.
    nodata_weights = {
        value: min(
            estimate.noise.nodata_weight * (value == estimate.noise.nodata)
            for estimate in _select_containing(estimates, value)
        )
        for value in collect_field("nodata")
        if value is not None
    }
    nodata, nodata_weight = max(nodata_weights.items(), key=lambda item: item[1], default=(None, 0))
    impulse_weights = {
        value: min(
            estimate.noise.impulse_weight * (value in estimate.noise.impulses)
            for estimate in _select_containing(estimates, value)
        )
        for value in sorted({value for impulses in collect_field("impulses") for value in impulses})
    }
    impulses = tuple(value for value, weight in impulse_weights.items() if weight)
    return replace(
        model,
        spectrum=stack_control_points(
            [1 if frame_values is None else frame_values for frame_values in collect_field("spectrum")]
        ),
        variation=stack_control_points(
            [
                n * (1 if frame_values is None else frame_values)
                for frame_values, n in zip(collect_field("variation"), noisy, strict=True)
            ]
        ),
        patchy=any(collect_field("patchy")),
        row_offsets=_stack_parameters(collect_field("row_offsets"), shape),
        column_offsets=_stack_parameters(collect_field("column_offsets"), shape),
        impulses=impulses,
        impulse_weight=min((impulse_weights[value] for value in impulses), default=1.0),
        mosaic=min(collect_field("mosaic")),
        nodata=nodata if nodata_weight else None,
        nodata_weight=nodata_weight or 1.0,
    )
