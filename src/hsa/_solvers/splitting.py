"""Deconvolution by plug-and-play ADMM, which alternates a least-squares data step and a denoiser.

The unknown is the image padded by the psf's radius, so no boundary condition is assumed.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hsa._base import filters
from hsa._base.checks import Array

if TYPE_CHECKING:
    from hsa._solvers.deconvolution_problem import Problem

Denoiser = Callable[[Array, Array, int], Array]  # of a noisy padded image, its sigma and the iteration index

CONJUGATE_GRADIENT_STEPS = 4  # per iteration; more gain under 0.1 dB
AVERAGED_FRACTION = 0.27  # the final fraction of the iterations, whose results are averaged
CENSORED_CURVATURE_RANGE = (0.03, 2.0)  # relative to the working response's weight, which is half a measurement's
# Relative to the denoiser's weight, per squared psf area. With more, the data step does not converge at the border.
MAX_DATA_WEIGHT, AREA_OFFSET = 0.4, 10  # the second is added to the area, as a small psf converges quickly
MIN_RELATIVE_POWER = 0.05  # of the noise at any frequency, relative to its equivalent white power


class Splitting(NamedTuple):
    """The schedule of the denoiser's sigma, and the ADMM penalty."""

    initial_sigma_factor: float  # the first sigma, relative to the contrast that a point loses to the blur
    final_sigma_factor: float  # what the last sigma adds to the noise's, relative to the same loss for the noise
    # On the distance between the two steps' results, times the denoiser's variance. An iteration keeps this fraction
    # of the dual variable, so that without a blur the fixed point is the denoised data. 1 is plain ADMM.
    penalty: float


class _DataStep:
    """Minimises `weight * (data - blur(x))**2 + (x - target)**2` approximately, over the padded image `x`."""

    def __init__(self, problem: Problem, start: Array) -> None:
        normalised, blur = problem.normalised, problem.blur
        self.blur, self.spectrum, self.whitening = blur, blur.forward_fft(start), None
        self.transfer = blur.transfer
        if not normalised.power.is_white:
            power = normalised.compute_noise_power(blur.frequencies)
            power = np.maximum(np.maximum(power[:1], power.mean(0, keepdims=True)), MIN_RELATIVE_POWER)
            psf_variance, noise_variance = (
                np.mean(x**2, (0, *blur.axes), keepdims=True) for x in (problem.psf_error, normalised.sigma)
            )
            power = (noise_variance * power + psf_variance) / (noise_variance + psf_variance)
            self.whitening = (power**-0.5).astype(start.dtype)
            self.transfer = self.transfer * self.whitening
        self.adjoint, self.transfer_power = self.transfer.conj(), np.abs(self.transfer) ** 2
        # Most coefficients of a real FFT stand for their complex conjugates too.
        self.multiplicity = np.repeat(np.where(blur.frequencies[-1] % 0.5 == 0, 1, 2), 2).astype(start.dtype)

    def _compute_inner_product(self, a: Array, b: Array) -> Array:
        product = a.view(self.multiplicity.dtype) * b.view(self.multiplicity.dtype)
        product *= self.multiplicity
        return product.sum(self.blur.axes, keepdims=True)

    def predict_data(self) -> Array:
        return self.blur.inverse_fft(self.blur.transfer * self.spectrum)[self.blur.image_index]

    def take_step(self, residual: Array, weight: Array, target: Array) -> Array:
        """Run conjugate gradients, preconditioned with the solution for a uniform weight and periodic borders."""
        blur, tiny = self.blur, np.finfo(residual.dtype).tiny
        inverse = 1 / (1 + self.transfer_power * weight.mean(blur.axes, keepdims=True))
        weight, residual = blur.pad_zeros(weight), blur.pad_zeros(residual)
        if self.whitening is not None:
            residual = blur.inverse_fft(self.whitening * blur.forward_fft(residual))
        gradient = self.adjoint * blur.forward_fft(weight * residual) + blur.forward_fft(target) - self.spectrum
        direction, last = np.zeros_like(gradient), np.ones((), residual.dtype)
        for _ in range(CONJUGATE_GRADIENT_STEPS):
            preconditioned = inverse * gradient
            gradient_norm = self._compute_inner_product(gradient, preconditioned)
            direction, last = preconditioned + gradient_norm / (last + tiny) * direction, gradient_norm
            curvature = (
                self.adjoint * blur.forward_fft(weight * blur.inverse_fft(self.transfer * direction)) + direction
            )
            step_size = gradient_norm / (self._compute_inner_product(direction, curvature) + tiny)
            self.spectrum += step_size * direction
            gradient -= step_size * curvature
        return blur.inverse_fft(self.spectrum)


def _compute_contrast(data: Array) -> Array:
    """Return each frame's mean absolute deviation, weighted by its square so that blank background does not count."""
    axes = tuple(range(2, data.ndim))
    distance = np.abs(data - data.mean(axes, keepdims=True))
    weight = np.square(distance / (1 + distance.max((0, *axes), keepdims=True)))
    total, moment = (x.sum((0, *axes), keepdims=True) for x in (weight, weight * distance))
    return moment / (total + np.finfo(data.dtype).tiny)


def _linearise_data(problem: Problem, predicted: Array) -> tuple[Array, Array, Array]:
    """Return the residual, its weight and the noise's sigma, for a Newton step from `predicted`."""
    working, sign = problem.normalised.compute_working_response(predicted), problem.normalised.censoring_sign
    residual = working.data - predicted
    if sign is None:
        return residual, working.weight, working.sigma
    # A prediction far beyond the clip limit is free to move. Its working response would hold it in place.
    curvature = np.where(sign != 0, np.clip(np.abs(residual) / working.sigma, *CENSORED_CURVATURE_RANGE), 1)
    return residual / np.minimum(curvature, 1), working.weight * curvature, working.sigma


def solve_admm(problem: Problem, denoise: Denoiser, iteration_count: int, splitting: Splitting) -> Array:
    """Return the deconvolved padded image. The denoiser's sigma falls from the contrast to near the noise's."""
    normalised, blur, points = problem.normalised, problem.blur, problem.points
    blur_loss = np.sqrt(blur.area - 1)
    last = np.hypot(1, splitting.final_sigma_factor * blur_loss) * np.hypot(normalised.sigma, problem.psf_error)
    first = np.hypot(splitting.initial_sigma_factor * blur_loss * _compute_contrast(points.remainder), last)
    max_weight = MAX_DATA_WEIGHT * (AREA_OFFSET + blur.area) ** 2
    # The data step leaves alone the frequencies that the psf removes, so the start must have no noise there.
    smoothed = filters.smooth_box(points.remainder, 1)
    estimate = blur.pad_edges(smoothed + (points.remainder - smoothed) / blur.area)
    data_step, dual = _DataStep(problem, estimate), np.zeros_like(estimate)
    averaged_count, total = max(1, round(AVERAGED_FRACTION * iteration_count)), np.zeros_like(estimate)
    for iteration, time in enumerate(np.linspace(0, 1, iteration_count).tolist()):
        sigma = first * (last / first) ** time
        predicted = data_step.predict_data() + points.predicted_data
        # The first prediction is blurred twice, so the data itself is the better point to linearise at.
        origin = predicted if iteration else normalised.start
        residual, weight, noise_sigma = _linearise_data(problem, origin)
        weight = weight * np.minimum(
            sigma**2 / (splitting.penalty * (noise_sigma**2 + problem.psf_error**2)), max_weight
        )
        noisy = data_step.take_step(residual + (origin - predicted), weight, estimate - dual) + dual
        estimate = np.maximum(denoise(noisy, blur.pad_edges(sigma), iteration), problem.lower_bound)
        dual = splitting.penalty * (noisy - estimate)
        if iteration >= iteration_count - averaged_count:
            total += estimate
    return total / averaged_count + points.padded_image
