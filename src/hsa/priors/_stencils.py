"""A prior compiled for a grid: potentials on stencils, a blur and a colour metric."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

Offset = tuple[int, ...]
Kernel = tuple[tuple[float, ...], ...]

AXIS: Kernel = ((-1, 1),)
DIAGONAL: Kernel = ((-1, 0), (0, 1))


class Stencil(NamedTuple):
    """The pixels of a clique, in raster order from the origin, and their coefficients."""

    offsets: tuple[Offset, ...]
    coefficients: tuple[float, ...]

    @property
    def is_pair(self) -> bool:
        return self.coefficients == (1, -1)

    @property
    def span(self) -> Offset:
        """The largest distance between its pixels along each axis."""
        return tuple(max(axis) - min(axis) for axis in zip(*self.offsets, strict=True))


class Term(NamedTuple):
    """`weight * potential(x)` summed over every position of some stencils; x is in sigmas if `relative`."""

    potential: Any
    stencils: tuple[Stencil, ...]
    weight: float = 1.0
    relative: bool = False


@dataclass(frozen=True)
class CompiledPrior:
    """Between colours, x**2 is `luma * mean(x)**2 + chroma * var(x)` over the channels."""

    terms: tuple[Term, ...]
    blur: tuple[float, ...]  # the `a` of [a, 1 - 2a, a] along each spatial axis
    luma: float = 1.0
    chroma: float = 1.0


def make_stencil(array: Any) -> Stencil:
    """Return the stencil of an array of coefficients. Potentials are even, so the first is made positive."""
    indices = np.argwhere(array)
    coefficients = array[array != 0]
    offsets = tuple(map(tuple, (indices - indices[0]).tolist()))
    return Stencil(offsets, tuple((coefficients * np.sign(coefficients[0])).astype(float).tolist()))


def list_orientations(kernel: Kernel, ndim: int, axes: Sequence[int] | None = None) -> tuple[Stencil, ...]:
    """Return every distinct rotation and reflection of `kernel` within `axes` of an `ndim`-dimensional grid."""
    array = np.atleast_1d(np.squeeze(kernel))
    array = array.reshape(array.shape + (1,) * (ndim - array.ndim))
    stencils: dict[Stencil, None] = {}
    for target_axes in itertools.permutations(range(ndim) if axes is None else axes, np.squeeze(kernel).ndim):
        rotated = np.moveaxis(array, range(len(target_axes)), target_axes)
        for steps in itertools.product((1, -1), repeat=ndim):
            stencils[make_stencil(rotated[tuple(slice(None, None, step) for step in steps)])] = None
    return tuple(stencils)


def list_nearest_pairs(ndim: int) -> tuple[Stencil, ...]:
    """2 neighbours in a signal, 8 in an image, and in a volume the 18 that share a plane with the voxel."""
    return list_orientations(AXIS, ndim) + list_orientations(DIAGONAL, ndim)


def get_max_spacing(stencil: Stencil, spacing: Sequence[float]) -> float:
    """The largest pixel size among the axes that a stencil spans."""
    return max(size for size, span in zip(spacing, stencil.span, strict=True) if span)


def build_spaced_terms(
    potential: Any, stencils: Iterable[Stencil], spacing: Sequence[float], power: float = 1.0
) -> tuple[Term, ...]:
    """Return terms whose weight is the spacing that they span, to the power `-power`."""
    groups: dict[float, list[Stencil]] = {}
    for stencil in stencils:
        groups.setdefault(get_max_spacing(stencil, spacing), []).append(stencil)
    return tuple(Term(potential, tuple(group), math.pow(size, -power)) for size, group in groups.items())


def make_blur_stencil(side_weights: Sequence[float]) -> Stencil:
    """Return the blur's stencil, with offsets from its centre."""
    lines = [((-1, a), (0, 1 - 2 * a), (1, a)) if a else ((0, 1.0),) for a in side_weights]
    taps = list(itertools.product(*lines))
    return Stencil(
        tuple(tuple(offset for offset, _ in tap) for tap in taps),
        tuple(math.prod(weight for _, weight in tap) for tap in taps),
    )
