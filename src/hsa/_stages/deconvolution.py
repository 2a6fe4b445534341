"""Deconvolve: plug-and-play ADMM, with the chain and the network as its denoiser."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hsa._base.checks import Array
from hsa._base.progress import Progress, scale_progress
from hsa._base.seeds import Seed
from hsa._data.blur import Blur
from hsa._data.normalised import NormalisedData
from hsa._solvers.splitting import Splitting, solve_admm
from hsa._stages.denoising import Denoising, estimate_image

if TYPE_CHECKING:
    from hsa._solvers.deconvolution_problem import Problem

MEDIAN_STRIDE = 3  # The map of sigma is smooth, so a sample gives its median.


@dataclass(frozen=True)
class Deconvolution:
    early_iteration_count: int
    early_denoiser: Denoising
    late_iteration_count: int
    late_denoiser: Denoising
    splitting: Splitting


class Deconvolved(NamedTuple):
    image: Array
    predicted_data: Array  # the noiseless data that the image and its surroundings would give


def _normalise_iterate(
    normalised: NormalisedData, noisy: Array, sigma: Array, spacing: tuple[float, ...]
) -> tuple[NormalisedData, float]:
    """Return `noisy` as data under white noise, in units of the median `sigma`, and that unit."""
    unit = float(np.median(sigma[:, :, *[np.s_[::MEDIAN_STRIDE]] * len(spacing)]))
    data, sigma = np.divide(noisy, unit, order="C"), np.divide(sigma, unit, order="C")
    scale = None if math.isclose(sigma.min(), sigma.max()) else sigma.mean(0, keepdims=True)
    source, centre = normalised.source, normalised.centre
    return NormalisedData(source, centre, normalised.unit * unit, spacing, data, data, sigma, scale), unit


def _preserve_flux(normalised: NormalisedData, padded_image: Array, blur: Blur) -> Deconvolved:
    """Scale the image by the factor that gives its predicted data the flux of the data."""
    image, predicted = np.array(padded_image[blur.image_index]), blur(padded_image)
    origin = normalised.lower_bound
    if origin is None:
        return Deconvolved(image, predicted)
    flux_before = (predicted - origin).sum(blur.axes, np.float64, keepdims=True)
    normalised.term.preserve_flux(normalised.measurements, predicted)
    flux_after = (predicted - origin).sum(blur.axes, np.float64, keepdims=True)
    factor = np.divide(flux_after, flux_before, np.ones_like(flux_after), where=flux_before > 0)
    return Deconvolved((origin + (image - origin) * factor).astype(image.dtype), predicted)


def solve_problem(
    problem: Problem, settings: Deconvolution, seed: Seed, threads: int, progress: Progress = None
) -> Deconvolved:
    count = settings.early_iteration_count + settings.late_iteration_count

    def denoise_iterate(noisy: Array, sigma: Array, iteration: int) -> Array:
        # The denoiser's errors differ with the orientation. If that alternates, they do not accumulate.
        order = list(range(noisy.ndim))
        if iteration & 1 and noisy.ndim > 3:
            order[-2:] = order[:-3:-1]
        flipped_axes = tuple(axis for bit, axis in enumerate(problem.blur.axes[::-1]) if iteration >> bit & 1)
        noisy, sigma = (np.flip(x, flipped_axes).transpose(order) for x in (noisy, sigma))
        spacing = tuple(problem.normalised.spacing[axis - 2] for axis in order[2:])
        iterate, unit = _normalise_iterate(problem.normalised, noisy, sigma, spacing)
        denoiser = settings.early_denoiser if iteration < settings.early_iteration_count else settings.late_denoiser
        report = scale_progress(progress, iteration / count, 1 / count)
        image = estimate_image(iterate, denoiser, seed.spawn_child(iteration), threads, report).image
        return np.multiply(np.flip(image.transpose(order), flipped_axes), unit, order="C")

    padded_image = solve_admm(problem, denoise_iterate, count, settings.splitting)
    return _preserve_flux(problem.normalised, padded_image, problem.blur)


def deconvolve_image(
    normalised: NormalisedData, settings: Deconvolution, seed: Seed, threads: int, progress: Progress = None
) -> Deconvolved:
    from hsa._solvers.deconvolution_problem import build_problem  # imported on use, which keeps `import hsa` fast

    return solve_problem(build_problem(normalised), settings, seed, threads, progress)
