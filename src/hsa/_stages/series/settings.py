"""The settings of the series stage, apart from its code, which `import hsa` does not load."""

from dataclasses import dataclass

from hsa._stages.denoising import Denoising
from hsa._stages.residual import ResidualTests


@dataclass(frozen=True)
class NamedDenoising:
    denoising: Denoising
    prior_name: str  # the key of the error regressions


@dataclass(frozen=True)
class SeriesDenoising:
    final: NamedDenoising  # for leading principal components, motion-compensated means and single frames
    pilot: NamedDenoising  # quicker, for the other components and for the frames that guide the motion compensation
    neighbour_radius: int  # in frames
    residual_tests: ResidualTests
