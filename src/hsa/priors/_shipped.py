"""The built-in priors: an energy and the schedule that suits it, from the model registry."""

import functools
import json
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hsa._models.registry import load_model_parameters
from hsa.priors._parts import Cliques, InSigmas, Prior, Sum, Well
from hsa.priors._schedule import MIN_SWEEP_COUNT, Schedule
from hsa.priors._stencils import CompiledPrior
from hsa.priors._student import KERNELS, Student, StudentEnergy

NAMES = ("hard_edges", "soft_edges", "depth", "smooth", "graphics", "photo", "pairs")

# Version 0.1 pickled a prior with all its numbers. These checksums tell the built-in ones from a user's own.
_CHECKSUMS_OF_0_1 = {
    "hard_edges": 0x0D34772B,
    "soft_edges": 0xB96FED5D,
    "depth": 0xB38459E8,
    "smooth": 0x96FECEE0,
    "graphics": 0xBDD45A5F,
    "photo": 0xEE4F1B4F,
}

# Pickles store the keys of `Tuned.numbers`, so those of the chain keep their short names.
_SCHEDULE_FIELDS = {
    "chain.sweeps": "sweep_count",
    "chain.burn": "burn_in_fraction",
    "chain.start": "initial_temperature",
    "chain.middle": "middle_temperature",
    "chain.end": "final_temperature",
    "chain.soft": "initial_core_scale",
    "chain.firm": "middle_core_scale",
    "chain.pattern": "pattern",
    "chain.damping": "damping",
    "chain.heat": "edge_temperature_factor",
    "chain.width": "neighbour_width_sigmas",
    "chain.before_network": "sweeps_before_network",
}


def _build_energy(numbers: Mapping[str, Any]) -> StudentEnergy:
    def read_factors(group: str) -> Student:
        return Student(*(numbers.get(f"{group}.{part}_factor", 1) for part in Student._fields))

    names = [name for name in KERNELS if f"{name}.weight" in numbers]
    return StudentEnergy(
        tuple((name, Student(*(numbers[f"{name}.{part}"] for part in Student._fields))) for name in names),
        numbers.get("blur", 0),
        read_factors("colour"),
        read_factors("volume"),
        read_factors("signal"),
        chroma=numbers.get("colour.chroma", 1.0),
        spacing_power=numbers.get("spacing.power", 1),
    )


def _build_schedule(numbers: Mapping[str, Any]) -> Schedule:
    return Schedule(**{_SCHEDULE_FIELDS[key]: x for key, x in numbers.items() if key.startswith("chain.")})


def _interpolate_parameter(first: float, last: float, blend_weight: float) -> float:
    """Interpolate geometrically, or linearly if an end is 0, as the weight of a dropped clique is."""
    return first * (last / first) ** blend_weight if first and last else first + (last - first) * blend_weight


@dataclass(frozen=True, repr=False)
class Tuned(Prior):
    """The class of built-in priors: an energy in sigmas, and the schedule of its chain. Get one from `named`.

    Parameters
    ----------
    name : str
        One of `NAMES`.
    numbers : mapping
        The trained parameters, with keys such as "axis.core", "blur" and "chain.sweeps".
    """

    name: str
    numbers: Mapping[str, Any] = field(hash=False)

    def __repr__(self) -> str:
        return f"hsa.priors.named({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a built-in prior by name, so that it loads with the parameters of later versions."""
        if self.name in NAMES and self == named(self.name):
            return named, (self.name,)
        return Tuned, (self.name, self.numbers)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Load a pickle of version 0.1."""
        name, numbers = state["name"], state["numbers"]
        checksum = zlib.crc32(json.dumps(dict(numbers), sort_keys=True, default=repr).encode())
        self._set_fields(
            name=name,
            numbers=load_model_parameters(f"prior_{name}") if checksum == _CHECKSUMS_OF_0_1.get(name) else numbers,
        )

    @functools.cached_property
    def energy(self) -> StudentEnergy:
        return _build_energy(self.numbers)

    @functools.cached_property
    def schedule(self) -> Schedule:
        return _build_schedule(self.numbers)

    def select_annealing(self, effort: float) -> tuple[Prior, Schedule]:
        """Below `effort=1`, interpolate towards the "brief" parameters, which were trained for MIN_SWEEP_COUNT."""
        prior = self
        if effort < 1 and "brief" in self.numbers and self.schedule.sweep_count > MIN_SWEEP_COUNT:
            blend_weight = min(math.log(effort) / math.log(MIN_SWEEP_COUNT / self.schedule.sweep_count), 1)
            interpolated = {
                key: _interpolate_parameter(self.numbers[key], last, blend_weight)
                for key, last in self.numbers["brief"].items()
            }
            prior = Tuned(self.name, {**self.numbers, **interpolated})
        return prior.energy, prior.schedule

    def compile(self, spacing: tuple[float, ...], channels: int) -> CompiledPrior:
        return self.energy.compile(spacing, channels)


@functools.cache
def named(name: str) -> Prior:
    """Return a built-in prior.

    Parameters
    ----------
    name : str
        One of `NAMES`.

    Returns
    -------
    Prior
        The prior that ``prior=name`` uses.
    """
    if name not in NAMES:
        raise ValueError(f'prior must be "auto", one of {NAMES} or an object of hsa.priors, not {name!r}')
    numbers = load_model_parameters(f"prior_{name}")
    if name != "pairs":
        return Tuned(name, numbers)
    wells = (Cliques(Well(d, slope * d), KERNELS[kind]) for kind, pairs in numbers.items() for slope, d in pairs)
    return InSigmas(Sum(*wells))
