"""Remove from each frame of a series the detail that the other frames predict, so that no texture passes for noise."""

import itertools
from dataclasses import replace

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._base.linear_algebra import invert_positive_definite
from hsa._estimation.patches import PatchReader
from hsa._platform.matrices import multiply_matrices

MAX_GROUP_FRAMES = 48  # consecutive frames, each of which is regressed on the others
MIN_PIXELS_PER_REGRESSOR, MAX_REGRESSION_PIXELS = 16, 2**15
VARIANCE_ITERATION_COUNT = 20
EXCLUDED_DISTANCE = 2  # in frames: nearer ones may share their noise, as after resampling
# Of the detail. A regression that explains less only adds the texture of unrelated frames, which passes for noise.
EXPLAINED_FRACTION_RANGE = (0.1, 0.25)
MIN_RIDGE, RIDGE_FRACTION = 1e-6, 0.1  # relative to the variance of a frame, and of its residual


def _compute_detail(frames: Array) -> Array:
    return frames - filters.smooth_box(frames, 1, 3)


def _compute_residual_variance(coefficients: Array, correlation: Array) -> Array:
    return np.maximum((multiply_matrices(coefficients, correlation) * coefficients).sum(1), MIN_RIDGE**2)


def _regress_on_distant_frames(correlation: Array, ridge: Array | float) -> tuple[Array, Array]:
    """Return the matrix that maps frames to their residuals, and the variance of each residual."""
    precision = invert_positive_definite(correlation + ridge * np.eye(len(correlation)))
    coefficients = np.empty_like(precision)
    for frame in range(len(correlation)):
        start = max(0, frame - EXCLUDED_DISTANCE)
        excluded = slice(start, frame + EXCLUDED_DISTANCE + 1)
        row = invert_positive_definite(precision[excluded, excluded])[frame - start]
        coefficients[frame] = np.einsum("i,ij->j", row, precision[excluded])
    return coefficients, _compute_residual_variance(coefficients, correlation)


def _fit_residual_filter(detail: Array) -> Array:
    """Return the matrix that maps (frames, pixels) to regression residuals with each frame's own noise variance."""
    frame_count, pixel_count = detail.shape
    covariance = multiply_matrices(detail, detail.T)
    scale = np.sqrt(np.diag(covariance))
    scale = np.where(scale > 0, scale, 1)
    correlation = covariance / np.outer(scale, scale)
    # A ridge near the noise level keeps two regressors that share their noise from getting large opposite coefficients.
    ridge = MIN_RIDGE + RIDGE_FRACTION * _regress_on_distant_frames(correlation, MIN_RIDGE)[1]
    coefficients, residual_variance = _regress_on_distant_frames(correlation, ridge)
    # The fit absorbs some noise, and its sampling error adds to the coefficients' norm.
    overfit = max(0, frame_count - 1 - 2 * EXCLUDED_DISTANCE) / pixel_count
    weight = np.interp(1 - residual_variance.mean() / (1 - overfit), EXPLAINED_FRACTION_RANGE, (0, 1))
    coefficients = weight * coefficients + (1 - weight) * np.eye(frame_count)
    residual_variance, overfit = _compute_residual_variance(coefficients, correlation), weight**2 * overfit
    variance = unbiased_variance = residual_variance / (1 - overfit)
    for _ in range(VARIANCE_ITERATION_COUNT):
        # A residual holds its frame's noise, and that of each regressor times its coefficient.
        predicted = np.einsum("ij,j->i", coefficients**2, variance) - overfit * unbiased_variance
        variance = variance * np.sqrt(unbiased_variance / np.maximum(predicted, variance))
    factor = np.sqrt(variance / residual_variance)
    return (factor * scale)[:, None] * coefficients / scale


def _replace_detail(frames: Array, missing: Array) -> Array:
    """Return `frames`, of shape (1, frames, *spatial), with the regression residual in place of their detail."""
    detail = _compute_detail(filters.inpaint_from_pyramid(frames, missing) if missing.any() else frames)
    rows = detail[0].reshape(frames.shape[1], -1)
    sample = rows[:, :: -(-rows.shape[1] // MAX_REGRESSION_PIXELS) | 1].copy()
    # A repeated frame repeats its noise, so only distinct frames are regressors.
    first_indices: dict[bytes, int] = {}
    originals = [first_indices.setdefault(row.tobytes(), index) for index, row in enumerate(sample)]
    distinct, inverse = np.unique(originals, return_inverse=True)
    residual = multiply_matrices(_fit_residual_filter(sample[distinct]), rows[distinct])[inverse]
    return np.where(missing, np.nan, frames - detail + residual.reshape(frames.shape))


def remove_shared_detail(reader: PatchReader) -> PatchReader:
    """Return a reader of frames with the same local means and noise, and with NaN at missing pixels."""
    g, axes = reader.g, reader.axes
    assert axes.series is not None
    result = np.empty(g.shape, g.dtype if g.dtype.kind == "f" and g.dtype.itemsize > 2 else np.float64)
    mask = np.broadcast_to(False if reader.mask is None else reader.mask, g.shape)
    inner_axes = (axes.series, *axes.spatial)
    source, mask, target = (np.moveaxis(x, inner_axes, range(-len(inner_axes), 0)) for x in (g, mask, result))
    frame_count, pixel_count = g.shape[axes.series], int(np.prod([g.shape[axis] for axis in axes.spatial]))
    group_count = -(-frame_count // max(1, min(MAX_GROUP_FRAMES, pixel_count // MIN_PIXELS_PER_REGRESSOR)))
    groups = itertools.pairwise(frame_count * k // group_count for k in range(group_count + 1))
    for outer, (start, stop) in itertools.product(np.ndindex(source.shape[: -len(inner_axes)]), groups):
        index = (*outer, slice(start, stop))
        frames = reader.mask_sentinels(np.array(source[index][None], np.float64, order="C"))
        target[index] = _replace_detail(frames, np.isnan(frames) | mask[index])[0]
    return replace(reader, g=result, mask=None, sentinel_values=())
