"""Small problems that between them use every potential, clique, data term and layout of the engine."""

from dataclasses import dataclass, replace

import numpy as np

from hsa.noise import Gaussian, Poisson, Rician, Speckle
from hsa.priors import NAMES, Blurred, Cliques, InSigmas, LogWell, Pairwise, Prior, Well, named
from support.exact_distribution import Problem

SIGMA = 2.5
NOISE = Gaussian(SIGMA)
WELL, LOG_WELL = Well(4, 0.8), LogWell(0.4, 1.5, 6)
SECOND, MIXED = [1, -2, 1], [[1, -1], [-1, 1]]
COSINE = np.outer([0.5, 0.5, 0.5], [0.5, -1, 0.5])


@dataclass(frozen=True)
class ColourMetric(Prior):
    """A prior that weighs luminance and chrominance differently, as the built-in ones may."""

    prior: Prior
    luma: float
    chroma: float

    def compile(self, spacing, channels):
        return replace(self.prior.compile(spacing, channels), luma=self.luma, chroma=self.chroma)


def compute_pseudo_huber(x):
    return 0.3 * np.sqrt(1 + x * x)


def make_square(prior=WELL, noise=NOISE, g=((10, 12), (9, 14.5))):
    """Four pixels, all coupled and all on the border."""
    return Problem(np.array([g], float), noise, prior)


def make_tile(prior, shape, free, tiles, *, sigmas=SIGMA, channels=1, spacing=None):
    """A few free values in a tile of fixed ones. Tiles of odd size put the group on every sublattice in turn."""
    g = 10 + np.random.default_rng(1).normal(size=(channels, *shape)) * 1.5
    sigma = np.zeros(g.shape)
    indices = np.array(free).T
    sigma[tuple(indices) if len(indices) == g.ndim else (slice(None), *indices)] = sigmas
    return Problem(g, Gaussian(sigma), prior, tiles, spacing)


def make_triple(prior, **options):
    return make_tile(prior, (5, 5), [(2, 2), (2, 3), (3, 1)], (32, 40), **options)


def make_wide_pair(prior, **options):
    return make_tile(prior, (7, 7), [(3, 3), (3, 4)], (24, 32), **options)


def make_colour_tile(prior, free=((1, 1),), **options):
    return make_tile(prior, (3, 3), free, (36, 40), channels=3, **options)


def make_pair(prior, noise=NOISE, g=((10, 12), (9, 13))):
    return Problem(np.array(g, float), noise, prior)


def add_extreme_value(problem):
    """One fixed value so large that the sweep needs float64."""
    g = problem.g.copy()
    g.flat[0] = 1e9
    return replace(problem, g=g)


def make_builtin_problem(name):
    """Two pixels, with a margin for the widest clique of any built-in prior."""
    problem = make_tile(named(name), (11, 11), [(5, 5), (5, 6)], (16, 24))
    return replace(problem, g=10 + (problem.g - 10) / 3)


COUNTS = ((0, 2), (1, 6))
MAGNITUDES, INTENSITIES, WITH_OUTLIER = ((0.4, 5), (2.5, 9)), ((4, 16),), ((10, 12), (9, 20))
PROBLEMS = {
    "square": make_square(),
    "group": make_triple(WELL),
    "group of four": make_tile(WELL, (5, 5), [(1, 1), (1, 2), (2, 2), (3, 3)], (32, 40)),
    "sum of wells": make_square(Well(1, 0.4) + Well(8, 1)),
    "wide well": make_square(Well(1e9, 2e8)),
    "log well": make_triple(LOG_WELL),
    "pairwise": make_triple(Pairwise(compute_pseudo_huber)),
    "second differences": make_wide_pair(Cliques(WELL, SECOND) + Cliques(Pairwise(compute_pseudo_huber), SECOND)),
    "mixed differences": make_square(Cliques(LOG_WELL, MIXED) + WELL),
    "3x3 filters": make_wide_pair(Cliques(LogWell(0.1, 1.5, 6), COSINE) + Cliques(LOG_WELL, SECOND)),
    "knight's moves": make_wide_pair(Cliques(LOG_WELL, [[-1, 0, 0], [0, 0, 1]]) + Cliques(WELL, [1, -1])),
    "blur": make_square(Blurred(Pairwise(compute_pseudo_huber), 0.15)),
    "blur among fixed": make_triple(Blurred(Pairwise(compute_pseudo_huber) + Cliques(LOG_WELL, MIXED), 0.2)),
    "sigma map": make_square(WELL, Gaussian(np.array([[[1.5, 3], [2, 4]]]))),
    "in sigmas": make_square(
        InSigmas(Well(1.5, 0.8) + Cliques(LogWell(0.5, 0.5, 3), MIXED)),
        Gaussian(np.array([[[1.5, 3], [2, 4]]])),
    ),
    "in sigmas among fixed": make_triple(InSigmas(LogWell(0.4, 0.6, 3)) + Well(3, 0.3), sigmas=[1.5, 2.5, 4]),
    "filters in sigmas": make_square(InSigmas(Cliques(WELL, MIXED)), Gaussian(np.array([[[1.5, 3], [2, 4]]]))),
    "poisson": make_square(Well(3, 0.8), Poisson(), COUNTS),
    "poisson in sigmas": make_square(InSigmas(LogWell(0.4, 0.6, 3)), Poisson(2, 5), 5 + 2 * np.array(COUNTS)),
    "read noise": make_square(WELL, Poisson(2, 5, 2.5), ((3, 8), (-1, 14))),
    "many counts": make_square(Well(60, 0.8), Poisson(), ((2000, 2050), (1960, 2100))),
    "poisson under blur": make_square(Blurred(Pairwise(compute_pseudo_huber), 0.1), Poisson(), COUNTS),
    "missing": make_square(g=((10, np.nan), (9, 14.5))),
    "missing count": make_square(Well(3, 0.8), Poisson(), ((0, np.nan), (1, 3))),
    "missing under blur": make_square(Blurred(Pairwise(compute_pseudo_huber), 0.15), g=((10, np.nan), (9, 14.5))),
    "clipped": make_square(WELL, Gaussian(SIGMA, clip=(9, 14.5))),
    "clipped under blur": make_square(Blurred(Pairwise(compute_pseudo_huber), 0.15), Gaussian(SIGMA, clip=(9, 14.5))),
    "clipped counts": make_square(Pairwise(compute_pseudo_huber), Poisson(clip=(None, 6)), COUNTS),
    "rician": make_square(WELL, Rician(SIGMA), MAGNITUDES),
    "rician under blur": make_square(Blurred(Pairwise(compute_pseudo_huber), 0.1), Rician(SIGMA), MAGNITUDES),
    "bright rician": make_square(WELL, Rician(SIGMA), 500 + np.array(MAGNITUDES)),
    "speckle": make_pair(Pairwise(compute_pseudo_huber), Speckle(4), INTENSITIES),
    "one look": make_pair(Pairwise(compute_pseudo_huber), Speckle(1), ((1, 4),)),
    "many looks": make_square(WELL, Speckle(4e4), 500 + np.array(MAGNITUDES)),
    "speckle under blur": make_pair(Blurred(Pairwise(compute_pseudo_huber), 0.1), Speckle(6), INTENSITIES),
    "outliers": make_square(Pairwise(compute_pseudo_huber), Gaussian(SIGMA, outliers=0.2), WITH_OUTLIER),
    "outliers under blur": make_square(
        Blurred(Pairwise(compute_pseudo_huber), 0.1), Gaussian(SIGMA, outliers=0.2), WITH_OUTLIER
    ),
    "outliers and clips": make_square(
        Pairwise(compute_pseudo_huber), Gaussian(SIGMA, outliers=0.1, clip=(0, 20)), WITH_OUTLIER
    ),
    "outliers in counts": make_square(Pairwise(compute_pseudo_huber), Poisson(outliers=0.2), COUNTS),
    "outliers in magnitudes": make_square(Pairwise(compute_pseudo_huber), Rician(SIGMA, outliers=0.2), MAGNITUDES),
    "outliers in speckle": make_pair(Pairwise(compute_pseudo_huber), Speckle(9, outliers=0.2), INTENSITIES),
    "colour": make_colour_tile(WELL),
    "colour pair": make_pair(LOG_WELL + Pairwise(compute_pseudo_huber)),
    "strong chroma": make_colour_tile(ColourMetric(LOG_WELL, 0.7, 4)),
    "weak chroma": make_pair(ColourMetric(LogWell(1, 1.5, 6), 2, 0.3)),
    "one channel fixed": make_colour_tile(ColourMetric(LOG_WELL, 1, 3), [(0, 1, 1), (2, 1, 1)]),
    "sigma by channel": make_colour_tile(
        InSigmas(ColourMetric(LogWell(0.4, 0.6, 3), 1, 3)), sigmas=[[1.5], [2.5], [3]]
    ),
    "colour filters and blur": make_colour_tile(
        Blurred(Pairwise(compute_pseudo_huber) + Cliques(LOG_WELL, MIXED), 0.15)
    ),
    "colour counts": make_pair(ColourMetric(LOG_WELL, 1, 3), Poisson(), COUNTS),
    "one channel missing": make_pair(Pairwise(compute_pseudo_huber), g=((10, np.nan), (9, 13))),
    "volume": make_tile(Well(4, 0.5), (3, 5, 5), [(1, 1, 1), (1, 2, 2), (1, 2, 3)], (8, 8, 12), spacing=(2, 1, 1.25)),
    "across slices": Problem(
        np.array([[[[10, 12], [9, 11]], [[13, 8], [10, 11]]]], float),
        Gaussian(SIGMA * np.array([[[[1, 0], [0, 0]], [[1, 1], [0, 0]]]])),
        Blurred(Pairwise(compute_pseudo_huber) + Cliques(LOG_WELL, MIXED), 0.15),
        spacing=(3, 2, 2),
        frames=384,
    ),
    "signal": make_tile(WELL + Cliques(LOG_WELL, SECOND), (7,), [(2,), (3,), (4,)], (2048,)),
    "float64": add_extreme_value(make_triple(WELL + Cliques(LOG_WELL, MIXED) + Pairwise(compute_pseudo_huber))),
}
BUILTIN_PROBLEMS = {name: make_builtin_problem(name) for name in NAMES}
