"""Initial values of missing pixels, and their bounds during annealing.

Single-pixel moves cannot rearrange a missing region, so its initial state determines the result. Harmonic interpolation
is right on a slope, but across a step it gives flying pixels. It is therefore clipped to the nearest datum, plus what
the gradient behind that datum adds over the distance. Constants were tuned on training scenes.
"""

import math

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array

NOISE_TOLERANCE_SIGMAS = 3.0  # between an inpainted value and the nearest datum, which is itself noisy
SLOPE_TOLERANCE = 2.0  # times the rise that the slope behind it predicts, so that curved surfaces stay smooth
JACOBI_STEPS = 5  # at each scale
NEIGHBOUR_RADIUS = 2  # pixels; among scattered missing ones, data from each side of an edge is nearly always so near
BOUND_MARGIN_SIGMAS = 4.0


def compute_minmod(a: Array, b: Array) -> Array:
    """Return the slope nearer to 0, or 0 if their signs differ. A step corrupts only one of them."""
    return np.minimum(np.maximum(np.minimum(a, b), 0), np.maximum(a, b))


class Inpainter:
    """The missing pixels of a canonical array, each with the nearest known pixel of its frame by L1 distance."""

    def __init__(self, missing: Array) -> None:
        size, max_distance = missing.size, sum(missing.shape[2:])
        # One number holds the distance and the index, so that a running minimum along each axis finds both.
        keys = np.arange(size, dtype=np.int64).reshape(missing.shape) + missing * np.int64(max_distance * size)
        for axis in filters.get_spatial_axes(missing):
            steps = size * np.arange(missing.shape[axis], dtype=np.int64).reshape(-1, *[1] * (missing.ndim - 1 - axis))
            for view in keys, np.flip(keys, axis):
                view -= steps
                np.minimum.accumulate(view, axis, out=view)
                view += steps
        self.indices = np.flatnonzero(missing)
        self.distances, self.sources = np.divmod(keys.take(self.indices), size)

    def _replace_missing(self, values: Array, replacement: Array) -> Array:
        result = values.copy(order="C")
        result.put(self.indices, replacement)
        return result

    def fill_nearest(self, values: Array) -> Array:
        """Return `values` with the nearest datum at each missing pixel. A frame with none gets 0."""
        return self._replace_missing(values, np.where(self.sources == self.indices, 0, values.take(self.sources)))

    def _interpolate_harmonic(self, nearest: Array) -> Array:
        """Interpolate by Jacobi steps along each axis, coarse to fine, at strides up to each pixel's distance."""
        intensity = nearest.flatten()
        for scale in 2 ** np.arange(int(self.distances.max()).bit_length())[::-1]:
            interior = self.indices[self.distances >= scale]
            pairs = []
            for axis in filters.get_spatial_axes(nearest):
                length, stride = nearest.shape[axis], math.prod(nearest.shape[axis + 1 :])
                coordinate = interior // stride % length
                pairs.append(
                    [interior + stride * (np.clip(coordinate + k, 0, length - 1) - coordinate) for k in (-scale, scale)]
                )
            current = intensity[interior]
            for before, after in pairs * JACOBI_STEPS:
                intensity[interior] = current = (intensity.take(before) + current + intensity.take(after)) / 3
        return intensity.reshape(nearest.shape)

    def _estimate_outer_gradient(self, intensity: Array, sigma: Array) -> Array:
        """Return the gradient towards each missing pixel, from two intervals beyond its source, shrunk by `sigma`."""
        position = np.array(np.unravel_index(self.sources, intensity.shape), np.int32)
        step = position - np.array(np.unravel_index(self.indices, intensity.shape), np.int32)
        last, gradients = np.array(intensity.shape, np.int32)[:, None] - 1, [np.zeros(len(self.indices))]
        current = intensity.take(self.sources)
        for _ in range(2):
            next_position = np.clip(position + step, 0, last)
            following = intensity.take(np.ravel_multi_index(tuple(next_position), intensity.shape))
            rise, run = current - following, np.abs(next_position - position).sum(0, np.int32)
            rise -= np.clip(rise, -sigma, sigma)
            gradients.append(np.divide(rise, run, out=gradients[-1].copy(), where=run > 0))
            position, current = next_position, following
        return compute_minmod(*gradients[1:])

    def fill_smooth(self, values: Array, sigma: Array) -> Array:
        """Return `values` with missing regions interpolated smoothly, but not across a step."""
        nearest, sigma = self.fill_nearest(values), np.broadcast_to(sigma, values.shape).flat[self.indices]
        smooth = self._interpolate_harmonic(nearest)
        rise = SLOPE_TOLERANCE * self._estimate_outer_gradient(smooth, sigma) * self.distances
        # The median keeps one outlier on the boundary from propagating into the missing region.
        nearest_median, tolerance = filters.filter_median(nearest, 1).take(self.indices), NOISE_TOLERANCE_SIGMAS * sigma
        low, high = nearest_median + np.minimum(rise, 0) - tolerance, nearest_median + np.maximum(rise, 0) + tolerance
        return self._replace_missing(values, np.clip(smooth.take(self.indices), low, high))


def compute_inpainting_bounds(data: Array, start: Array, missing: Array, sigma: Array) -> tuple[Array, Array]:
    """Return each pixel's lower and upper bound. A missing one stays near its inpainted value, `start` or nearby data.

    In a missing region the position of an edge is unconstrained, and its mean would consist of flying pixels.
    """

    def compute_upper_bound(data: Array, start: Array) -> Array:
        nearby = filters.dilate_diamond(np.where(missing, -np.inf, data), NEIGHBOUR_RADIUS)
        return np.where(missing, np.maximum(np.maximum(data, start), nearby) + BOUND_MARGIN_SIGMAS * sigma, np.inf)

    return -compute_upper_bound(-data, -start), compute_upper_bound(data, start)


def clip_mean_to_state(mean: Array, state: Array, missing: Array, sigma: Array) -> Array:
    """Clip `mean` to near the last `state` at missing pixels, as in a narrow gap the bounds include both sides."""
    tolerance = 2 * BOUND_MARGIN_SIGMAS * sigma
    return np.where(missing, np.clip(mean, state - tolerance, state + tolerance), mean)
