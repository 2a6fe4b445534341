"""Acceptance rules: the family of Kesidis and Wong, with Metropolis and Barker as members.

A rule turns a move's log ratio ``L = -dU/T + log q(x|y) - log q(y|x)`` into the probability
``exp(L/2) g(|L|)`` of taking it. Every such rule keeps the Gibbs distribution, and none mixes faster than
Metropolis, whose ``g(v) = exp(-v/2)`` is the largest possible.

G. Kesidis and E. Wong, "Optimal acceptance probability for simulated annealing", equation 2.5.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from hsa._base.checks import Array

__all__ = ["Family", "Rule", "barker", "metropolis", "resolve"]

# exp(v) is finite up to here, so a user's g can be written in any natural way.
_MAX_ARGUMENT = 700.0
_ROUNDING_TOLERANCE = 1e-9


class Rule(ABC):
    """The base class of acceptance rules. Use `metropolis`, `barker` or `Family`."""

    name: ClassVar[str]

    def probability(self, log_ratio: ArrayLike) -> Array:
        """Return the probability of accepting each move.

        Parameters
        ----------
        log_ratio : array_like
            The log ratio `L` of each move, which may be infinite.

        Returns
        -------
        ndarray
            Probabilities, in the shape of `log_ratio`.
        """
        log_ratio = np.asarray(log_ratio, dtype=np.float64)
        # exp(L/2) g(|L|), split so that neither factor can overflow.
        return self._compute_downhill_probability(np.abs(log_ratio)) * np.exp(np.minimum(log_ratio, 0.0))

    @abstractmethod
    def _compute_downhill_probability(self, v: Array) -> Array:
        """``exp(v/2) g(v)``: the probability for the direction of a move whose log ratio is ``v >= 0``."""

    def compute_thresholds(self, uniforms: Array) -> Array:
        """Map `uniforms` on (0, 1) to thresholds: a move is rejected unless its log ratio exceeds its threshold.

        For Metropolis and Barker that is the whole test. A `Family` then applies `compute_relative_probability`.
        """
        return np.log(uniforms)


@dataclass(frozen=True, repr=False)
class _Metropolis(Rule):
    name = "metropolis"

    def _compute_downhill_probability(self, v: Array) -> Array:
        return np.ones_like(v)

    def __repr__(self) -> str:
        return "hsa.acceptance.metropolis"


@dataclass(frozen=True, repr=False)
class _Barker(Rule):
    name = "barker"

    def _compute_downhill_probability(self, v: Array) -> Array:
        return 1.0 / (1.0 + np.exp(-v))

    def compute_thresholds(self, uniforms: Array) -> Array:
        return np.log(uniforms) - np.log1p(-uniforms)

    def __repr__(self) -> str:
        return "hsa.acceptance.barker"


@dataclass(frozen=True)
class Family(Rule):
    """The rule ``exp(L/2) g(|L|)`` for your own `g`.

    Parameters
    ----------
    g : callable
        A function from one float ``v >= 0`` to a float between 0 and ``exp(-v/2)``; more would give a probability
        above 1. That is checked on a grid at once, and again for every value that is used. Beyond ``v = 700``,
        ``exp(v/2) g(v)`` is held at its value there, which keeps detailed balance.

    Examples
    --------
    >>> float(Family(lambda v: 0.5 * math.exp(-v / 2)).probability(0.0))
    0.5
    """

    g: Callable[[float], float]
    name = "family"

    def __post_init__(self) -> None:
        if not callable(self.g):
            raise TypeError(f"g must be a function of one float, not {type(self.g).__name__}")
        grid = np.concatenate([np.linspace(0, 10, 201), np.geomspace(10, _MAX_ARGUMENT, 100)])
        if not self._compute_downhill_probability(grid).any():
            raise ValueError("g is 0 everywhere, so no move would be accepted; pass a positive function")

    def compute_relative_probability(self, log_ratio: float) -> float:
        """Return this rule's acceptance probability at `log_ratio`, divided by that of Metropolis."""
        v = min(abs(log_ratio), _MAX_ARGUMENT)
        value = float(self.g(v))
        probability = math.exp(v / 2) * value
        if not 0.0 <= probability <= 1.0 + _ROUNDING_TOLERANCE:
            raise ValueError(
                f"g({v:g}) = {value:g} gives an acceptance probability of {probability:.10g}; "
                "g(v) must lie between 0 and exp(-v/2)"
            )
        return min(probability, 1.0)

    def _compute_downhill_probability(self, v: Array) -> Array:
        return np.array([self.compute_relative_probability(value) for value in v.ravel().tolist()]).reshape(v.shape)


metropolis: Rule = _Metropolis()
"""``min(1, ratio)``, the member with ``g(v) = exp(-v/2)``."""

barker: Rule = _Barker()
"""``1 / (1 + 1/ratio)``, also called heat bath: the member with ``g(v) = 1 / (2 cosh(v/2))``."""


def resolve(acceptance: str | Rule) -> Rule:
    """Return the rule for an `acceptance` argument.

    Parameters
    ----------
    acceptance : {"metropolis", "barker"} or Rule
        A rule or its name.

    Returns
    -------
    Rule
        The named rule, or `acceptance` itself.
    """
    if isinstance(acceptance, Rule):
        return acceptance
    expected = "acceptance must be 'metropolis', 'barker' or hsa.acceptance.Family(g)"
    if not isinstance(acceptance, str):
        raise TypeError(f"{expected}, not {type(acceptance).__name__}")
    for rule in (metropolis, barker):
        if rule.name == acceptance:
            return rule
    raise ValueError(f"{expected}, not {acceptance!r}")
