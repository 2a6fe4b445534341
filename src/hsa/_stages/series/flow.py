"""Dense optical flow by Lucas and Kanade's method, and sub-pixel sampling.

A flow has the shape (spatial axes, frames, *cells), and holds the displacement of each cell's centre in pixels.
"""

import importlib
from typing import Any

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array
from hsa._platform.concurrency import map_concurrently

_warp: Any = importlib.import_module("hsa._stages.series._warp")

# By the number of spatial axes.
UPSAMPLING_FACTORS = {1: 4, 2: 4, 3: 2}
CELL_SIDES = {1: 9, 2: 3, 3: 3}  # a window is 3 cells wide
MIN_PYRAMID_SIDE, MAX_PYRAMID_DEPTH, ITERATIONS_PER_LEVEL = 12, 4, 2
DAMPING = 0.01  # in squared sigmas per pixel: a weaker gradient hardly changes the flow
MAX_STEP_PIXELS = 1.5


def _sample_displaced(x: Array, flow: Array, cell_side: int, factor: int) -> Array:
    out = np.empty((*x.shape[:2], *(n // factor for n in x.shape[2:])), x.dtype)
    source, flow, target = (filters.view_as_volumes(array, 2) for array in (x, flow, out))
    _warp.sample_displaced(source, flow, cell_side, factor, target)
    return out


def warp_frames(x: Array, flow: Array, is_upsampled: bool = True) -> Array:
    """Sample `x` at the displaced positions. By default it is a result of `upsample_lanczos`."""
    return _sample_displaced(x, flow, CELL_SIDES[len(flow)], UPSAMPLING_FACTORS[len(flow)] if is_upsampled else 1)


def expand_cells(x: Array, shape: tuple[int, ...]) -> Array:
    """Repeat the value of each cell at its pixels, in an array of the spatial `shape`."""
    for axis, length in enumerate(shape, 2):
        x = x.take(np.arange(length) // CELL_SIDES[len(shape)], axis)
    return x


def compose_flows(first: Array, second: Array) -> Array:
    """Return the displacement by `first`, and from there by `second`."""
    return first + _sample_displaced(second, first / CELL_SIDES[len(first)], 1, 1)


def upsample_lanczos(x: Array) -> Array:
    """Interpolate along each spatial axis, with a kernel that leaves white noise nearly white."""
    factor, radius = UPSAMPLING_FACTORS[x.ndim - 2], _warp.LANCZOS_TAP_COUNT // 2
    distances = np.arange(1 - radius, radius + 1) - np.arange(factor)[:, None] / factor
    kernels = filters.compute_lanczos_weights(distances, radius).astype(x.dtype)
    rows = x.reshape(-1, x.shape[-1]).take(np.arange(1 - radius, x.shape[-1] + radius), 1, mode="clip")
    out = np.empty((len(rows), x.shape[-1], factor), x.dtype)
    _warp.interpolate_rows(rows, kernels, out)
    x = out.reshape(*x.shape[:-1], -1)
    for axis in reversed(filters.get_spatial_axes(x)[:-1]):
        lines = x.reshape(-1, x.shape[axis], x[(0,) * (axis + 1)].size)
        out = np.empty((*lines.shape[:2], factor, lines.shape[2]), x.dtype)
        _warp.interpolate_axis(lines, kernels, out)
        x = out.reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])
    return x


def refine_flow(flow: Array, target: Array, upsampled_source: Array) -> Array:
    """Take one damped Gauss-Newton step towards `warp_frames(upsampled_source, flow) == target`."""
    ndim, cell_side = len(flow), CELL_SIDES[len(flow)]
    sums = np.zeros((ndim * (ndim + 3) // 2, *flow.shape[1:]), np.float32)
    images = (filters.view_as_volumes(x[0]) for x in (warp_frames(upsampled_source, flow), target))
    _warp.sum_gradient_products(*images, ndim, cell_side, filters.view_as_volumes(sums, 2))
    # Linearised around each cell's own flow, the solution is a mean of the flows that is weighted by the gradients.
    flat_flow, refined = np.ascontiguousarray(flow).reshape(ndim, -1), np.empty(flow.shape, np.float32)
    _warp.linearise_equations(sums.reshape(len(sums), -1), flat_flow, DAMPING * cell_side**ndim)
    window_sums = filters.smooth_box(sums, 1).reshape(len(sums), -1)
    _warp.solve_equations(window_sums, flat_flow, MAX_STEP_PIXELS, refined.reshape(ndim, -1))
    return refined


def estimate_coarse_flows(guide: Array, threads: int = 1, depth: int = MAX_PYRAMID_DEPTH) -> tuple[Array, Array]:
    """Return where each cell of a frame lies in the previous frame and in the next, from coarser versions of `guide`.

    `guide` is float32 with one channel, in units of sigma. The first and last frames stand in for absent ones.
    """
    ndim, frames = guide.ndim - 2, np.arange(guide.shape[1])
    shape = (ndim, len(frames), *(-(-n // CELL_SIDES[ndim]) for n in guide.shape[2:]))
    if not depth or min(guide.shape[2:]) == 1 or max(guide.shape[2:]) < 2 * MIN_PYRAMID_SIDE:
        return np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    coarse = 2 * filters.smooth_box(guide, 1)[:, :, *[slice(None, None, 2)] * ndim]
    initial_flows, upsampled = estimate_coarse_flows(coarse, threads, depth - 1), upsample_lanczos(coarse)

    def refine_direction(direction: int) -> Array:
        flow, source = initial_flows[direction > 0], upsampled.take(frames + direction, 1, mode="clip")
        for _ in range(ITERATIONS_PER_LEVEL):
            flow = refine_flow(flow, coarse, source)
        return 2 * filters.upsample_nearest(filters.filter_median(flow, 1), shape)

    backward, forward = map_concurrently(refine_direction, (-1, 1), threads)
    return backward, forward
