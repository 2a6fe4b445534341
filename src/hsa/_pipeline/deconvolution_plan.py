"""The policy under a psf: the iterations, their denoisers, and the selection of a prior."""

import math
from dataclasses import replace

from hsa._data.observation import Observation
from hsa._data.psf import compute_effective_area, compute_support_radius
from hsa._pipeline.denoising_plan import (
    count_spatial_axes,
    plan_denoising,
    plan_network,
)
from hsa._solvers.splitting import Splitting
from hsa._stages.deconvolution import Deconvolution
from hsa._stages.selection import CrossValidation
from hsa.priors import Prior, named

# These values gave the lowest error on generated scenes, stacks and training photographs.
# The iteration count is 10 for a Gaussian psf of 2 pixels, and 17 for that of a wide-field microscope.
ITERATIONS_PER_SIXTH_ROOT_OF_AREA, MIN_ITERATION_COUNT, LATE_ITERATION_COUNT = 5, 5, 2
EARLY_DENOISER_EFFORT, LATE_DENOISER_EFFORT = 0.08, 0.4
# Edges converge under a strong penalty. Fine detail needs a weak one, and a higher initial sigma.
# Under "smooth", a lower final sigma lets peaks of the noise grow into spots.
EDGE_SPLITTING, DETAIL_SPLITTING = Splitting(0.135, 0.25, 0.8), Splitting(0.5, 0.4, 0.33)
SPLITTINGS = {"graphics": DETAIL_SPLITTING, "photo": DETAIL_SPLITTING, "smooth": Splitting(0.3, 0.5, 0.45)}
# On blurred images "photo" and "smooth" do no better than "graphics", nor "depth" than "hard_edges".
DECONVOLUTION_CANDIDATES = ("graphics", "hard_edges", "soft_edges")
CROSS_VALIDATION_EFFORT = 0.3
# By the number of axes. They are powers of two, so that no crop crosses a seam of a Dask sample.
CROSS_VALIDATION_SIDES = {1: 4096, 2: 128, 3: 32}
# In a crop of fewer psf areas, most light comes from outside and short pilots do not converge. The first candidate is
# then used: it preserves the most detail, and did best on generated wide-field stacks.
MIN_CROP_PSF_AREAS = 40


def plan_deconvolution(prior: Prior, effort: float, ndim: int, psf_area: float) -> Deconvolution:
    """`effort` goes half into the iteration count, and half into each denoising."""
    sqrt_effort = math.sqrt(effort)
    count = max(MIN_ITERATION_COUNT, round(ITERATIONS_PER_SIXTH_ROOT_OF_AREA * sqrt_effort * psf_area ** (1 / 6)))
    # Each iteration returns to the data, which makes residual tests unnecessary.
    early, late = (
        replace(plan_denoising(prior, sqrt_effort * denoiser_effort, ndim), residual_tests=None, is_adaptive=False)
        for denoiser_effort in (EARLY_DENOISER_EFFORT, LATE_DENOISER_EFFORT)
    )
    late_count = 0 if plan_network(prior, effort, ndim) is None else LATE_ITERATION_COUNT
    splitting = SPLITTINGS.get(getattr(prior, "name", ""), EDGE_SPLITTING)
    return Deconvolution(count - late_count, early, late_count, late, splitting)


def plan_cross_validation(effort: float, observation: Observation) -> CrossValidation | Prior:
    shape, axes = observation.g.shape, observation.axes
    ndim, psf_area = max(1, count_spatial_axes(observation)), compute_effective_area(observation.psf)
    crop_shape = [n if axis == axes.channel else 1 for axis, n in enumerate(shape)]
    for axis, radius in zip(axes.spatial, compute_support_radius(observation.psf), strict=True):
        crop_shape[axis] = min(shape[axis], max(CROSS_VALIDATION_SIDES[ndim], 2 ** (2 * radius).bit_length()))
    if math.prod(crop_shape[axis] for axis in axes.spatial) < MIN_CROP_PSF_AREAS * psf_area:
        return named(DECONVOLUTION_CANDIDATES[0])
    pilot_effort = CROSS_VALIDATION_EFFORT * min(effort, 1)
    pilots = tuple(plan_deconvolution(named(name), pilot_effort, ndim, psf_area) for name in DECONVOLUTION_CANDIDATES)
    return CrossValidation(tuple(crop_shape), DECONVOLUTION_CANDIDATES, pilots)
