"""The energy of a built-in prior: Student's potentials on a few kinds of clique, in sigmas."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hsa.priors._parts import LogWell, Prior, compute_blur_weights
from hsa.priors._stencils import AXIS, DIAGONAL, CompiledPrior, Kernel, Term, build_spaced_terms, list_orientations

CORE_RANGE_SIGMAS, CUTOFF_RANGE_SIGMAS = (0.01, 3), (0.01, 80)  # the limits of the sweep's float32 products
TRAINING_CHANNEL_COUNT = 3
CHANNEL_POWER = 0.75  # the data term grows with each further channel, so the weights must too


def _make_outer_kernel(column: tuple[float, ...], row: tuple[float, ...]) -> Kernel:
    return tuple(map(tuple, np.outer(column, row).tolist()))


_CONSTANT, _GRADIENT, _CURVATURE = (0.5, 0.5, 0.5), (-0.75, 0, 0.75), (0.5, -1, 0.5)
KERNELS: dict[str, Kernel] = {
    "axis": AXIS,
    "diagonal": DIAGONAL,
    "second": ((1, -2, 1),),
    "mixed": ((1, -1), (-1, 1)),
    "diagonal_second": ((1, 0, 0), (0, -2, 0), (0, 0, 1)),
    "wide_second": ((1, 0, -2, 0, 1),),
    "three": ((-1, 0, 0, 1),),
    "four": ((-1, 0, 0, 0, 1),),
    "five": ((-1, 0, 0, 0, 0, 1),),
    # The cosine basis on 3x3 pixels.
    "cosine_10": _make_outer_kernel(_CONSTANT, _GRADIENT),
    "cosine_20": _make_outer_kernel(_CONSTANT, _CURVATURE),
    "cosine_11": _make_outer_kernel(_GRADIENT, _GRADIENT),
    "cosine_21": _make_outer_kernel(_GRADIENT, _CURVATURE),
    "cosine_22": _make_outer_kernel(_CURVATURE, _CURVATURE),
}


class Student(NamedTuple):
    """The parameters of a `LogWell`, or factors on them."""

    weight: float = 1
    core: float = 1
    reach: float = 1


@dataclass(frozen=True)
class StudentEnergy(Prior):
    """Potentials that were fitted on grey images, and the factors that adapt them to other data."""

    cliques: tuple[tuple[str, Student], ...]  # by their names in KERNELS; one of weight 0 costs no time
    blur: float
    colour: Student
    volume: Student
    signal: Student
    chroma: float
    spacing_power: float

    def compute_factors(self, spacing: tuple[float, ...], channels: int) -> Student:
        # A coarse axis counts as part of a dimension.
        extra_dimensions = sum(size**-self.spacing_power for size in spacing) - 2
        weight, core, reach = (
            factor ** abs(extra_dimensions) for factor in (self.volume if extra_dimensions > 0 else self.signal)
        )
        if channels > 1:
            weight *= self.colour.weight * (channels / TRAINING_CHANNEL_COUNT) ** CHANNEL_POWER
            core, reach = core * self.colour.core, reach * self.colour.reach
        return Student(weight, core, reach)

    def compile(self, spacing: tuple[float, ...], channels: int) -> CompiledPrior:
        factors = self.compute_factors(spacing, channels)
        terms: list[Term] = []
        for name, student in self.cliques:
            weight, core, reach = (value * factor for value, factor in zip(student, factors, strict=True))
            if weight:
                potential = LogWell(
                    weight, float(np.clip(core, *CORE_RANGE_SIGMAS)), float(np.clip(reach, *CUTOFF_RANGE_SIGMAS))
                )
                terms += build_spaced_terms(
                    potential, list_orientations(KERNELS[name], len(spacing)), spacing, self.spacing_power
                )
        return CompiledPrior(
            tuple(t._replace(relative=True) for t in terms), compute_blur_weights(self.blur, spacing), 1.0, self.chroma
        )
