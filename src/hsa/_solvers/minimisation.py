"""The settings of `lowest_energy`, apart from it so that planning does not load its extension modules."""

from dataclasses import dataclass

from hsa.priors import Prior


@dataclass(frozen=True)
class Minimisation:
    """The scales multiply the step count of each `lowest_energy.Ramp`."""

    prior: Prior
    step_scale: float
    concave_step_scale: float  # for concave pair potentials, which run several shorter cycles
    concave_cycle_count: int
