"""How a prior's chain is annealed."""

import math
from dataclasses import dataclass

MIN_SWEEP_COUNT = 6


@dataclass(frozen=True)
class Schedule:
    """The temperatures and core scales of a chain, at its start, at the end of burn-in (the middle) and at its end.

    A core scale multiplies the cores of the potentials (graduated non-convexity), and ends at 1.
    """

    sweep_count: int  # at `effort=1`
    burn_in_fraction: float
    initial_temperature: float
    middle_temperature: float
    final_temperature: float
    initial_core_scale: float = 1
    middle_core_scale: float = 1
    pattern: str = ""  # the initials of a cycle of Conditional, Neighbour and Reflect; if empty, the default mix
    damping: float = 1  # Conditional's relaxation is 2 / (1 + damping)
    edge_temperature_factor: float = 1  # for the sweeps that move edges
    neighbour_width_sigmas: float = 0.05
    sweeps_before_network: float = math.inf  # the maximum sweep count if a network follows


# For a prior without a schedule of its own.
GENERAL_SCHEDULE = Schedule(
    sweep_count=300, burn_in_fraction=0.25, initial_temperature=0.67, middle_temperature=0.5, final_temperature=0.21
)
