"""A test harness that checks whether a `Sampler` draws from `exp(-U / T)`.

A problem is a small tile with a few free values. Its energy is written here a second time, clique by clique and
in the user's units, and integrated numerically. The engine runs many copies of the tile at once. The copies are
independent, so their spread gives the standard error whatever the chain's autocorrelation.
"""

import functools
import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special, stats
from scipy.stats import qmc

import hsa
from hsa._data.normalised import CONFINEMENT_SIGMAS, normalise_observation
from hsa._data.observation import build_observation
from hsa._likelihood.base import CLIPPED_OUTLIER_FRACTION, OUTLIER_RANGE_SIGMAS

TOLERANCE = 5.0  # standard errors: the suite's few thousand comparisons pass for all but one seed in 500
INTEGRATION_BLOCK_COUNT = 8  # of the integration's points, for its own standard error
DRAW_COUNT = 12


@dataclass(frozen=True, eq=False)
class Problem:
    """`g` and any sigma map have the shape (channels, *spatial). NaN is missing, and a sigma of 0 is fixed."""

    g: Any
    noise: Any
    prior: Any
    tiles: tuple[int, ...] | None = None  # copies along each axis of one image; by default they are frames
    spacing: Any = None
    frames: int = 2048

    @property
    def free_indices(self):
        """The indices of the free values, one in each row."""
        return np.argwhere(np.broadcast_to(getattr(self.noise, "sigma", 1), self.g.shape) > 0)

    def build_arguments(self, expand=lambda array: array[None]):
        """Return the arguments of the public calls, with axes (frames, channels, *spatial)."""
        noise = self.noise
        if np.ndim(getattr(noise, "sigma", 0)):
            noise = replace(noise, sigma=expand(np.broadcast_to(noise.sigma, self.g.shape)))
        axes = range(2, self.g.ndim + 1)
        return {"g": expand(self.g), "noise": noise, "channel_axis": 1, "axes": axes, "spacing": self.spacing}

    def replicate_tile(self, array):
        """Return all copies of one tile."""
        return np.tile(array, (1, 1, *self.tiles) if self.tiles else (self.frames, *[1] * self.g.ndim))

    def extract_free_values(self, state):
        """The inverse of `replicate_tile`, as (free values, copies)."""
        steps = self.g.shape[1:]
        return np.array(
            [
                state[:, c, *(slice(i, None, n) for i, n in zip(pixel, steps, strict=True))].ravel()
                for c, *pixel in self.free_indices
            ]
        )

    @functools.cached_property
    def normalised(self):
        return normalise_observation(build_observation(**self.build_arguments()))

    @property
    def sigma(self):
        """The noise level that the engine assigns, also to fixed pixels and counts."""
        return np.broadcast_to(self.normalised.sigma * self.normalised.unit, self.normalised.shape)[:, 0].astype(float)

    def compute_limits(self):
        """The range of each free value."""
        low, high = np.full(self.g.shape, -np.inf), np.full(self.g.shape, np.inf)
        clip = self.noise.clip or (-np.inf, np.inf)
        for c, g in enumerate(self.g):
            is_confined, margin = ~((clip[0] < g) & (g < clip[1])), CONFINEMENT_SIGMAS * self.sigma[c].max()
            is_confined |= bool(self.noise.outliers) or isinstance(self.noise, hsa.noise.Speckle)
            low[c][is_confined], high[c][is_confined] = np.nanmin(g) - margin, np.nanmax(g) + margin
        low = np.maximum(low, -np.inf if self.noise.min_intensity is None else self.noise.min_intensity)
        return low[*self.free_indices.T, None], high[*self.free_indices.T, None]


def compute_log_likelihood(noise, g, sigma, intensity):
    """Of one measurement, up to a constant."""
    if isinstance(noise, hsa.noise.Poisson):
        shift = (noise.read_noise / noise.gain) ** 2
        counts, mean = ((x - noise.offset) / noise.gain + shift for x in (g, intensity))
        return special.xlogy(max(counts, 0), mean) - mean
    if isinstance(noise, hsa.noise.Rician):
        return np.log(special.i0e(g * intensity / noise.sigma**2)) - ((intensity - g) / noise.sigma) ** 2 / 2
    if isinstance(noise, hsa.noise.Speckle):
        return stats.gamma.logpdf(g, noise.looks, scale=intensity / noise.looks)
    return -(((intensity - g) / sigma) ** 2) / 2


def compute_data_energy(noise, g, sigma, intensity):
    """The negative log likelihood of one pixel, which may be clipped or an outlier, up to a constant."""
    low, high = noise.clip or (-np.inf, np.inf)
    if g <= low or g >= high:
        log_inlier, outlier_density = (
            special.log_ndtr((low - intensity if g <= low else intensity - high) / sigma),
            CLIPPED_OUTLIER_FRACTION,
        )
    else:
        log_inlier, outlier_density = (
            compute_log_likelihood(noise, g, sigma, intensity),
            np.sqrt(2 * np.pi) / OUTLIER_RANGE_SIGMAS,
        )
        log_inlier = log_inlier - (compute_log_likelihood(noise, g, sigma, g) if noise.outliers else 0)
    if noise.outliers:
        return -np.log((1 - noise.outliers) * np.exp(log_inlier) + noise.outliers * outlier_density)
    return -log_inlier


def compute_exact_energy(problem, values):
    """U, up to a constant, for each column of free values."""
    channels, *shape = problem.g.shape
    spacing = np.array(problem.spacing or [1] * len(shape))
    prior, sigma = problem.prior.compile(tuple(spacing / spacing.min()), channels), problem.sigma
    f = {index: problem.g[index] for index in np.ndindex(problem.g.shape)}
    f.update(zip(map(tuple, problem.free_indices.tolist()), values, strict=True))
    free_pixels = {tuple(pixel) for _, *pixel in problem.free_indices.tolist()}

    total = 0
    for c, *pixel in problem.free_indices.tolist():
        blur_weights = {}
        for offset in itertools.product((-1, 0, 1), repeat=len(shape)):
            weight = np.prod([a if step else 1 - 2 * a for a, step in zip(prior.blur, offset, strict=True)])
            if weight and (index := (c, *np.add(pixel, offset).tolist())) in f:
                blur_weights[index] = weight
        intensity = sum(weight * f[index] for index, weight in blur_weights.items()) / sum(blur_weights.values())
        if not np.isnan(problem.g[c, *pixel]):
            total = total + compute_data_energy(problem.noise, problem.g[c, *pixel], sigma[c, *pixel], intensity)

    for term in prior.terms:
        for stencil, origin in itertools.product(term.stencils, np.ndindex(*shape)):
            clique = list(map(tuple, np.add(origin, stencil.offsets).tolist()))
            if free_pixels.isdisjoint(clique) or any((0, *pixel) not in f for pixel in clique):
                continue
            x = [
                sum(k * f[c, *pixel] for k, pixel in zip(stencil.coefficients, clique, strict=True))
                for c in range(channels)
            ]
            mean = sum(x) / channels
            magnitude = np.sqrt(prior.luma * mean**2 + prior.chroma * sum((y - mean) ** 2 for y in x) / channels)
            if term.relative:
                magnitude = magnitude * np.mean([1 / sigma[:, *pixel].mean() for pixel in clique])
            total = total + term.weight * term.potential(magnitude)
    return total


def compute_statistics(values, centre, scale):
    """Return the compared statistics: each value's location, and each pair's covariance and near-equality."""
    z = (values - centre) / scale
    lorentzians = 1 / (1 + z * z)
    rows = [*z, *(z * z), *lorentzians, *(z * lorentzians)]
    for i, j in itertools.combinations(range(len(z)), 2):
        rows += [z[i] * z[j], 1 / (1 + (4 * (values[i] - values[j]) / (scale[i] + scale[j])) ** 2)]
    return np.array(rows)


@functools.cache
def _generate_sobol_points(dimensions):
    return qmc.Sobol(dimensions, seed=0).random_base2(16).T.copy()


def _compute_quadrature(problem, temperature, uniforms, centre, scale):
    """Return points and weights: Sobol points under Student's t with 2 degrees of freedom, cut at the limits."""
    low, high = (np.sin(np.arctan((limit - centre) / scale)) for limit in problem.compute_limits())
    sines = low + (high - low) * uniforms
    values = centre + scale * sines / np.sqrt(1 - sines**2)
    logs = -compute_exact_energy(problem, values) / temperature - 1.5 * np.log1p(-(sines**2)).sum(0)
    return values, np.exp(logs - logs.max())


@functools.cache
def integrate_statistics(problem, temperature):
    """The centre and scale of each free value, and the statistics' means with their standard errors."""
    uniforms = _generate_sobol_points(len(problem.free_indices))
    centre = np.where(np.isnan(problem.g), np.nanmedian(problem.g), problem.g)[*problem.free_indices.T, None]
    scale = 1.5 * problem.sigma[*problem.free_indices.T, None]
    for _ in range(2):
        values, weights = _compute_quadrature(problem, temperature, uniforms[:, :4096], centre, scale)
        centre = np.average(values, 1, weights, keepdims=True)
        scale = 1.3 * np.sqrt(np.average((values - centre) ** 2, 1, weights, keepdims=True))
    values, weights = _compute_quadrature(problem, temperature, uniforms, centre, scale)
    sums = (
        (compute_statistics(values, centre, scale) * weights)
        .reshape(-1, INTEGRATION_BLOCK_COUNT, len(weights) // INTEGRATION_BLOCK_COUNT)
        .sum(-1)
    )
    blocks = sums / weights.reshape(INTEGRATION_BLOCK_COUNT, -1).sum(-1)
    return centre, scale, sums.sum(1) / weights.sum(), blocks.std(1, ddof=1) / np.sqrt(INTEGRATION_BLOCK_COUNT)


def make_sampler(problem, **options):
    return hsa.Sampler(**problem.build_arguments(problem.replicate_tile), prior=problem.prior, workers=1, **options)


def compute_max_z_score(problem, temperature, *, sweeps=120, chain_temperature=None, **options):
    """Return the largest difference between the chain and the integral, in standard errors."""
    centre, scale, expected, integration_error = integrate_statistics(problem, temperature)
    sampler = make_sampler(problem, **options).run(np.full(sweeps, chain_temperature or temperature))
    thinning_schedule = np.full(sweeps // (2 * DRAW_COUNT), chain_temperature or temperature)
    means = np.mean(
        [
            compute_statistics(problem.extract_free_values(sampler.run(thinning_schedule).state), centre, scale)
            for _ in range(DRAW_COUNT)
        ],
        0,
    )
    error = means.std(1, ddof=1) / np.sqrt(means.shape[1])
    assert np.median(integration_error) < np.median(error), "the integral is too coarse, or the chain is stuck"
    return np.max(np.abs(means.mean(1) - expected) / np.hypot(error, integration_error))
