"""Potentials, and the ways to build priors from them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from hsa._base.checks import Array, validate_float, validate_real_array
from hsa.priors._schedule import GENERAL_SCHEDULE, Schedule
from hsa.priors._stencils import (
    CompiledPrior,
    Kernel,
    Stencil,
    build_spaced_terms,
    list_nearest_pairs,
    list_orientations,
)

# Weight, core, cutoff and table, as the compiled pass takes them.
PassParameters = tuple[float, float, float, Array | None]
MAX_KERNEL_WIDTH = 11  # the sweep's tables grow as the fourth power of this, and as the fifth in a volume


class Prior:
    """The base class of priors. ``a + b`` is their `Sum`."""

    def compile(self, spacing: tuple[float, ...], channels: int) -> CompiledPrior:
        """Return the prior as potentials on stencils, for a grid."""
        raise NotImplementedError

    def select_annealing(self, effort: float) -> tuple[Prior, Schedule]:
        """Return the energy and the schedule of a chain whose mean is the restoration, for `effort` up to about 1."""
        return self, GENERAL_SCHEDULE

    def __add__(self, other: Prior) -> Sum:
        return Sum(self, other) if isinstance(other, Prior) else NotImplemented

    def __radd__(self, other: object) -> Prior:
        return self if other == 0 else NotImplemented  # the start of the built-in sum

    def _set_fields(self, **values: Any) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)


class Potential(Prior):
    """The base class of potentials: even functions of one number. Calling one on an array gives its values."""

    kind: ClassVar[str]  # its compiled pass

    def __call__(self, x: Array) -> Array:
        raise NotImplementedError

    def compute_pass_parameters(self, unit: float) -> PassParameters:
        """Return the parameters of the compiled pass, for `x` measured in `unit`."""
        raise NotImplementedError

    def compile(self, spacing: tuple[float, ...], channels: int) -> CompiledPrior:
        return _compile_potential(self, list_nearest_pairs(len(spacing)), spacing, channels)


def _compile_potential(
    potential: Potential, stencils: tuple[Stencil, ...], spacing: tuple[float, ...], channels: int
) -> CompiledPrior:
    """A clique counts once for each channel, as the data term does, so that a prior is as strong in colour."""
    terms = build_spaced_terms(potential, stencils, spacing)
    return CompiledPrior(tuple(term._replace(weight=term.weight * channels) for term in terms), (0,) * len(spacing))


@dataclass(frozen=True)
class Well(Potential):
    """Bilbro's equation 21: ``-(1 - |x| / d) h`` within `d` of zero, and 0 outside.

    Parameters
    ----------
    d : float
        The width, in the units of `g`.
    h : float
        The depth, a pure number.
    """

    d: float
    h: float
    kind = "well"

    def __post_init__(self) -> None:
        self._set_fields(d=validate_float("d", self.d, above=0), h=validate_float("h", self.h, at_least=0))

    def __call__(self, x: Array) -> Array:
        return -(1 - np.minimum(np.abs(x) / self.d, 1)) * self.h

    def compute_pass_parameters(self, unit: float) -> PassParameters:
        return self.h * unit / self.d, 0, self.d / unit, None


@dataclass(frozen=True)
class LogWell(Potential):
    """Student's potential, truncated: ``weight * log(1 + (min(|x|, reach) / core) ** 2)``.

    It is quadratic near zero, where `hsa.generators.Conditional` mixes fast, and costs little more for a high edge than
    for a low one.

    Parameters
    ----------
    weight : float
        A pure number of 0 or more.
    core, reach : float
        The width of the quadratic part, and the cutoff, in the units of `g`. The sweep takes 0.01 to 100 sigma.
    """

    weight: float
    core: float
    reach: float
    kind = "log_well"

    def __post_init__(self) -> None:
        self._set_fields(
            weight=validate_float("weight", self.weight, at_least=0),
            core=validate_float("core", self.core, above=0),
            reach=validate_float("reach", self.reach, above=0),
        )

    def __call__(self, x: Array) -> Array:
        return self.weight * np.log1p((np.minimum(np.abs(x), self.reach) / self.core) ** 2)

    def compute_pass_parameters(self, unit: float) -> PassParameters:
        core, reach = self.core / unit, self.reach / unit
        # The pass takes one logarithm of a product of nine factors, which must stay within float32.
        if core < 0.0099 or max(core, reach) > 101 or core**2 + reach**2 > 120**2:
            raise ValueError(f"prior {self} needs a core and a reach between 0.01 and 100 sigma, not both above 84")
        return self.weight, core, reach, None


@dataclass(frozen=True)
class Pairwise(Potential):
    """Any even, finite potential, written in NumPy.

    The sweep interpolates a table whose knots are 0.4% apart, or sigma / 65536 near zero.

    Parameters
    ----------
    phi : callable
        Maps an array of differences, in the units of `g`, to their potentials.
    """

    phi: Callable[[Array], Array] = field(hash=False)  # a NumPy polynomial, for one, has no hash
    kind = "table"

    def __post_init__(self) -> None:
        if not callable(self.phi):
            raise TypeError(f"phi must be a function of an array of differences, not {self.phi!r}")
        magnitudes = np.geomspace(1e-30, 1e30, 601)
        with np.errstate(all="ignore"):
            values, mirrored = self(magnitudes), self(-magnitudes)
        if values.shape != magnitudes.shape:
            raise ValueError("phi must return one value for each difference in its argument")
        finite = np.isfinite(values) & np.isfinite(mirrored)  # a plain formula may overflow on one side alone
        if not np.allclose(values[finite], mirrored[finite]):
            raise ValueError("phi must be even: phi(x) == phi(-x)")

    def __call__(self, x: Array) -> Array:
        return np.asarray(self.phi(x), np.float64)

    def compute_pass_parameters(self, unit: float) -> PassParameters:
        first_octave = 2.0**-8
        knots = ((0x3F800000 + (np.arange(50 * 256 + 2, dtype=np.int32) << 15)).view(np.float32) - 1.0).astype(float)
        with np.errstate(all="ignore"):
            values = self(unit * first_octave * knots)
        if not np.isfinite(values[knots * first_octave < 30]).all():
            raise ValueError("phi must return a finite value for each difference in its argument")
        return 1.0, 0, first_octave, np.clip(np.nan_to_num(values - values[0], nan=1e30), -1e30, 1e30)


def _check_type(name: str, value: object, kind: type = Prior) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__} from hsa.priors, not {value!r}")


@dataclass(frozen=True)
class Cliques(Prior):
    """A potential on the responses of a filter, in every rotation and reflection.

    Parameters
    ----------
    potential : Potential
        The cost of a response.
    kernel : array_like
        The filter, of one or two dimensions, at most 11 pixels wide and with a sum of 0. ``[1, -2, 1]`` gives second
        differences along each axis.
    """

    potential: Potential
    kernel: Any

    def __post_init__(self) -> None:
        _check_type("potential", self.potential, Potential)
        kernel = np.atleast_2d(validate_real_array("kernel", self.kernel)).astype(float)
        size = np.abs(kernel).sum()
        if kernel.ndim > 2 or not 0 < size < np.inf or abs(kernel.sum()) > 1e-9 * size:
            raise ValueError(f"kernel must have 1 or 2 dimensions, sum to 0 and not be all 0, not {self.kernel!r}")
        # Without its border of zeros, a padded line is a line, and so applies to signals too.
        kernel = kernel[*(slice(used.min(), used.max() + 1) for used in np.nonzero(kernel))]
        if max(kernel.shape) > MAX_KERNEL_WIDTH:
            raise ValueError(f"kernel must be at most {MAX_KERNEL_WIDTH} pixels wide, not of shape {kernel.shape}")
        rows: Kernel = tuple(map(tuple, kernel.tolist()))
        self._set_fields(kernel=rows)

    def compile(self, spacing: tuple[float, ...], channels: int) -> CompiledPrior:
        return _compile_potential(self.potential, list_orientations(self.kernel, len(spacing)), spacing, channels)


@dataclass(frozen=True, init=False, repr=False)
class Sum(Prior):
    """The sum of the energies of several priors, also written `a + b`.

    Parameters
    ----------
    *parts : Prior
        At least one prior.
    """

    parts: tuple[Prior, ...]

    def __init__(self, *parts: Prior) -> None:
        if not parts:
            raise ValueError("Sum needs at least one prior")
        for part in parts:
            _check_type("each part of a Sum", part)
        self._set_fields(parts=tuple(p for part in parts for p in (part.parts if isinstance(part, Sum) else [part])))

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))

    def compile(self, spacing: tuple[float, ...], channels: int) -> CompiledPrior:
        compiled_parts = [part.compile(spacing, channels) for part in self.parts]
        blurs = {compiled.blur for compiled in compiled_parts if any(compiled.blur)}
        if len(blurs) > 1:
            raise ValueError(f"prior {self} has two different blurs; put one Blurred around the whole sum")
        metrics = {(compiled.luma, compiled.chroma) for compiled in compiled_parts if channels > 1} - {(1, 1)}
        if len(metrics) > 1:
            raise ValueError(f"prior {self} has two different colour metrics; use one built-in prior in a sum")
        terms = tuple(term for compiled in compiled_parts for term in compiled.terms)
        return CompiledPrior(
            terms, blurs.pop() if blurs else compiled_parts[0].blur, *(metrics.pop() if metrics else ())
        )


@dataclass(frozen=True)
class InSigmas(Prior):
    """A prior whose lengths are multiples of the noise level, averaged over each clique.

    Parameters
    ----------
    prior : Prior
        The prior to rescale.
    """

    prior: Prior

    def __post_init__(self) -> None:
        _check_type("prior", self.prior)

    def compile(self, spacing: tuple[float, ...], channels: int) -> CompiledPrior:
        compiled = self.prior.compile(spacing, channels)
        return replace(compiled, terms=tuple(term._replace(relative=True) for term in compiled.terms))


@dataclass(frozen=True)
class Blurred(Prior):
    """Soft edges: the image is a sharp field that obeys `prior`, under the blur `[a, 1 - 2a, a]` along each axis.

    A `Sampler`'s state and the `f` of `energy` are the sharp field. `restore` and `posterior` blur it again.

    Parameters
    ----------
    prior : Prior
        The prior of the sharp field.
    a : float
        The weight of each neighbour, from 0 to 1/3.
    """

    prior: Prior
    a: float

    def __post_init__(self) -> None:
        _check_type("prior", self.prior)
        self._set_fields(a=validate_float("a", self.a, at_least=0))
        if self.a > 1 / 3:
            raise ValueError(f"a must be at most 1/3, not {self.a:g}")

    def compile(self, spacing: tuple[float, ...], channels: int) -> CompiledPrior:
        return replace(self.prior.compile(spacing, channels), blur=compute_blur_weights(self.a, spacing))


def compute_blur_weights(a: float, spacing: tuple[float, ...]) -> tuple[float, ...]:
    """Return `a` for each axis, for a blur of one physical width; 0 where that is far below a pixel."""
    return tuple(a / size**2 if size < 3 else 0 for size in spacing)


@functools.lru_cache(maxsize=64)
def compile_cached(prior: Prior, spacing: tuple[float, ...], channels: int) -> CompiledPrior:
    """Return `prior.compile(spacing, channels)`, cached: compiling takes as long as restoring a small image."""
    return prior.compile(spacing, channels)
