"""Generators: how a candidate `c` is drawn for a pixel whose value is `f`.

Any generator gives the same distribution, because Hastings' term `log q(f|c) - log q(c|f)` corrects for it. They differ
in how fast the chain mixes. Widths are in the units of `g`; sigma is the noise level at the pixel.

Each `log_ratio` is that term in NumPy, against which the compiled pass is tested.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from hsa._base.checks import Array, validate_float, validate_real_array

__all__ = [
    "Conditional", "Custom", "Generator", "Likelihood", "Mix", "Neighbour", "RandomWalk", "Reflect", "Site", "Uniform",
]  # fmt: skip

MIN_WIDTH_TEMPERATURE = 0.02  # default widths shrink with the temperature down to this one


class GeneratorInputs(NamedTuple):
    """The arrays from which a generator builds its planes. They broadcast to the data, in normalised units."""

    measured: Array
    sigma: Array
    centre: Array  # a value in the units of `g` is `centre + unit * normalised value`
    unit: float
    lower_bound: Array | None  # of the noise model
    missing: Array | None
    fixed: Array | None


class Generator:
    """The base class of generators."""

    kind: ClassVar[str]  # its compiled pass

    def get_cycle(self) -> tuple[Generator, ...]:
        """Return the generators of successive sweeps."""
        return (self,)

    def build_planes(self, inputs: GeneratorInputs) -> dict[str, Array]:
        """Return the per-pixel parameters of the compiled pass: any of "centre", "width_factor" and "truncation"."""
        return {}

    def compute_width(self, temperatures: Array, unit: float) -> Any:
        """Return the scalar parameter of the compiled pass at each of `temperatures`."""
        return 1.0


def _build_width_factor(inputs: GeneratorInputs, factor: Any = 1.0) -> dict[str, Array]:
    """Return the plane that multiplies a width. It is 0 at fixed pixels, and omitted if it would be all 1."""
    factor = np.asarray(factor) if inputs.fixed is None else np.where(inputs.fixed, 0, factor)
    return {} if factor.size == 1 and factor == 1 else {"width_factor": factor}


@dataclass(frozen=True)
class _Scaled(Generator):
    """A generator of width `s`, by default a multiple of sigma."""

    s: float | None = None

    def __post_init__(self) -> None:
        if self.s is not None:
            object.__setattr__(self, "s", validate_float("s", self.s, above=0))

    def compute_default_width(self, temperatures: Array) -> Any:
        """The width in sigmas when `s` is None."""
        return 1.0

    def build_planes(self, inputs: GeneratorInputs) -> dict[str, Array]:
        return _build_width_factor(inputs, inputs.sigma if self.s is None else 1.0)

    def compute_width(self, temperatures: Array, unit: float) -> Any:
        return self.compute_default_width(temperatures) if self.s is None else self.s / unit


class Likelihood(_Scaled):
    """Bilbro's generator: `c` is Gaussian around the data.

    It is truncated at the noise model's lower bound. Under Poisson noise its default variance has a minimum.
    At a missing pixel it is a random walk.

    Parameters
    ----------
    s : float, optional
        The width in the units of `g`, by default sigma.
    """

    kind = "likelihood"

    @staticmethod
    def log_ratio(f: Array, c: Array, g: Array, s: Any) -> Array:
        return ((c - g) ** 2 - (f - g) ** 2) / (2 * s**2)

    def build_planes(self, inputs: GeneratorInputs) -> dict[str, Array]:
        planes, centre = super().build_planes(inputs), inputs.measured
        if inputs.lower_bound is not None:
            centre = np.maximum(centre, inputs.lower_bound)
            bound_distances = np.linspace(0, 6, 601)
            tail_probabilities = [0.5 * math.erfc(distance / math.sqrt(2)) for distance in bound_distances]
            truncation = np.interp(
                (centre - inputs.lower_bound) / (self.s / inputs.unit if self.s else inputs.sigma),
                bound_distances,
                tail_probabilities,
            )
            planes["truncation"] = truncation if inputs.missing is None else np.where(inputs.missing, 0, truncation)
        return planes | {"centre": centre if inputs.missing is None else np.where(inputs.missing, np.nan, centre)}


class RandomWalk(_Scaled):
    """A symmetric generator: `c` is Gaussian around `f`.

    Parameters
    ----------
    s : float, optional
        The width in the units of `g`, by default ``sigma * sqrt(T) / 2``.
    """

    kind = "random_walk"

    def compute_default_width(self, temperatures: Array) -> Array:
        return 0.5 * np.sqrt(np.maximum(temperatures, MIN_WIDTH_TEMPERATURE))


class Neighbour(_Scaled):
    """`c` lies near either of two opposite neighbours `a` and `b`, along a random direction.

    Its density around each is proportional to ``(1 + |c - a| / s) ** -2``.

    Parameters
    ----------
    s : float, optional
        The width in the units of `g`, by default ``sigma * T / 12``.
    """

    kind = "neighbour"

    @staticmethod
    def log_ratio(f: Array, c: Array, a: Array, b: Array, s: Any) -> Array:
        """The first axis counts channels, which all take the same side."""

        def compute_density(x: Array) -> Array:
            return np.prod((1 + np.abs(x - np.stack([a, b])) / s) ** -2.0, axis=1).sum(0)

        return np.log(compute_density(f) / compute_density(c))

    def compute_default_width(self, temperatures: Array) -> Array:
        return np.maximum(temperatures, MIN_WIDTH_TEMPERATURE) / 12


@dataclass(frozen=True)
class Reflect(Generator):
    """`c = a + b - f` for two opposite neighbours: a pixel at an edge changes sides.

    The move is its own inverse, so it needs no Hastings term. It draws nothing new, so use it in a `Mix`.
    """

    kind = "reflect"


@dataclass(frozen=True)
class Uniform(Generator):
    """`c` is uniform between `low` and `high`, as in Metropolis sampling over grey levels.

    Used alone, it samples the distribution restricted to that range, which a value that starts outside soon enters.
    In a `Mix` it keeps the whole distribution: it rejects moves from outside the range, which it could not reverse.

    Parameters
    ----------
    low, high : float
        The range, in the units of `g`.
    """

    low: float
    high: float
    kind = "uniform"

    def __post_init__(self) -> None:
        object.__setattr__(self, "low", validate_float("low", self.low))
        object.__setattr__(self, "high", validate_float("high", self.high, above=self.low))

    def log_ratio(self, f: Array) -> Array:
        return np.where((self.low <= f) & (f <= self.high), 0, -np.inf)

    def build_planes(self, inputs: GeneratorInputs) -> dict[str, Array]:
        return _build_width_factor(inputs) | {"centre": ((self.low + self.high) / 2 - inputs.centre) / inputs.unit}

    def compute_width(self, temperatures: Array, unit: float) -> float:
        # Rounding must not put a value on the limit outside.
        return (self.high - self.low) / (2 * unit) * (1 + 1e-6)


class _LoneUniform(Uniform):
    """`Uniform` as a chain's only generator. A `width_factor` of 0 lets values outside the range enter it."""

    def build_planes(self, inputs: GeneratorInputs) -> dict[str, Array]:
        return super().build_planes(inputs) | {"width_factor": np.zeros(())}


@dataclass(frozen=True)
class Conditional(Generator):
    """`c` is drawn from a Student's t fitted to the pixel's distribution given its neighbours.

    With the energy's gradient `G` and secant curvature `P` at `f`, and `w` the relaxation, `c` is
    `f - w G / P + 0.9 t sqrt(T w (2 - w) / P)`, where `t` follows Student's t with 4 degrees of freedom.
    `w = 1` is close to a Gibbs sampler, and `w` near 2 is over-relaxation, which moves smooth regions faster.
    A normal deviate would trap any pixel far from its mode, because the reverse move would be too improbable.

    Parameters
    ----------
    relaxation : float
        `w`, between 0 and 2.
    """

    relaxation: float = 1.0
    kind = "conditional"

    def __post_init__(self) -> None:
        object.__setattr__(self, "relaxation", validate_float("relaxation", self.relaxation, above=0))
        if self.relaxation >= 2:
            raise ValueError(f"relaxation must be below 2, not {self.relaxation:g}")

    def log_density(self, step: Array, gradient: Array, curvature: Array, temperature: float) -> Array:
        """log q up to a constant. Vectors over channels fill the last axis, and matrices the last two.

        The curvature is a diagonal matrix less a multiple of all ones. The deviates are independent after
        scaling by that diagonal and whitening symmetrically.
        """
        w, channels = self.relaxation, step.shape[-1]
        error = step + w * np.linalg.solve(curvature, gradient[..., None])[..., 0]
        roots = np.sqrt(np.einsum("...ii->...i", curvature) - (curvature[..., 0, 1:2] if channels > 1 else 0))
        values, vectors = np.linalg.eigh(curvature / roots[..., None] / roots[..., None, :])
        whitened = np.einsum("...ik,...k,...jk,...j->...i", vectors, np.sqrt(values), vectors, roots * error)
        t = whitened / (0.9 * np.sqrt(temperature * w * (2 - w)))
        return np.linalg.slogdet(curvature)[1] / 2 - 2.5 * np.log1p(t * t / 4).sum(-1)

    def compute_width(self, temperatures: Array, unit: float) -> float:
        return self.relaxation


class Site(NamedTuple):
    """The pixels of one sublattice, as a `Custom` generator sees them, in the units of `g`.

    Arrays have a last axis over the pixels, and before it one over the channels if there are several.

    Attributes
    ----------
    f : ndarray
        The current state.
    g : ndarray
        The data, NaN where missing.
    sigma : ndarray
        The standard deviation of the noise.
    neighbours : ndarray
        The state around each pixel, along a leading axis and in opposite pairs; NaN outside the image.
    temperature : float
        That of the sweep.
    """

    f: Array
    g: Array
    sigma: Array
    neighbours: Array
    temperature: float


# An alias is not evaluated, as the annotation of a field is, and so it does not load numpy.random.
type _Proposal = Callable[[Site, np.random.Generator], tuple[Any, Any]]


@dataclass(frozen=True)
class Custom(Generator):
    """A generator written in NumPy.

    Parameters
    ----------
    function : callable
        ``function(site, rng) -> (c, log q(f|c) - log q(c|f))``. It is called with one sublattice's `Site` at a time,
        and gives one log ratio for each pixel.
    """

    function: _Proposal = dataclasses.field(hash=False)
    kind = "custom"

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"function must be callable as function(site, rng), not {self.function!r}")

    def build_planes(self, inputs: GeneratorInputs) -> dict[str, Array]:
        return {"centre": np.zeros(()), "width_factor": np.zeros(())}

    def propose(self, site: Site, rng: np.random.Generator) -> tuple[Array, Array]:
        """Call `function`, and validate the candidates and log ratios."""
        shape = site.f.shape
        if shape[0] == 1:
            site = Site(site.f[0], site.g[0], site.sigma[0], site.neighbours[:, 0], site.temperature)
        proposal = self.function(site, rng)
        try:
            candidates, log_ratio = (validate_real_array("proposal", part) for part in proposal)
            candidates, log_ratio = np.broadcast_to(candidates, shape), np.broadcast_to(log_ratio, shape[1:])
        except TypeError, ValueError:
            raise ValueError(
                f"generator must return real candidates of shape {site.f.shape} and log ratios of shape {shape[1:]}"
            ) from None
        # One channel's NaN or infinity rejects the whole pixel.
        valid = np.isfinite(candidates).all(0)
        if np.isnan(log_ratio[valid]).any():
            raise ValueError("generator returned NaN as a log ratio; return -inf to reject a candidate")
        with np.errstate(over="ignore"):  # a ratio beyond float32 is equivalent to infinity
            return np.where(valid, candidates, np.nan), log_ratio.astype(np.float32)


@dataclass(frozen=True, init=False, repr=False)
class Mix(Generator):
    """Use several generators in turn, a whole sweep each.

    Parameters
    ----------
    *generators : Generator or callable
        Repeat one to use it more often. A function is taken as `Custom`.
    """

    generators: tuple[Generator, ...]

    def __init__(self, *generators: Any) -> None:
        if not generators:
            raise ValueError("Mix needs at least one generator")
        object.__setattr__(self, "generators", tuple(map(resolve_generator, generators)))

    def __repr__(self) -> str:
        return f"Mix({', '.join(map(repr, self.generators))})"

    def get_cycle(self) -> tuple[Generator, ...]:
        return tuple(member for generator in self.generators for member in generator.get_cycle())


def resolve_cycle(generator: Generator) -> tuple[Generator, ...]:
    """Return the generators of successive sweeps, for a chain whose only generator is `generator`."""
    first, *others = cycle = generator.get_cycle()
    if isinstance(first, Uniform) and all(other == first for other in others):
        return (_LoneUniform(first.low, first.high),)
    return cycle


def resolve_generator(generator: Any) -> Generator:
    """Return the default mix for None, a `Custom` for a function, and a `Generator` unchanged."""
    if generator is None:
        return Mix(*[Neighbour()] * 3, Likelihood(), *[Neighbour()] * 2, Reflect())
    if isinstance(generator, Generator):
        return generator
    if isinstance(generator, type) or not callable(generator):
        raise TypeError(f"generator must be an object of hsa.generators or a function, not {generator!r}")
    return Custom(generator)
