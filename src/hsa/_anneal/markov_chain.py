"""The Hastings chain on a user's own states: the loop behind `hsa.anneal`."""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, SupportsFloat

import numpy as np

from hsa._anneal.states import is_unchanged, select_copy_function
from hsa._base.checks import Array
from hsa.acceptance import Family, Rule

Propose = Callable[[Any, np.random.Generator], tuple[Any, float]]
Callback = Callable[[int, Any, float], object]

_BLOCK_SIZE = 4096
_VALIDATION_STEPS = 64
# For the rounding of energy differences in float32, relative to the largest energy so far.
_DRIFT_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Problem:
    """The user's functions and initial state; `hsa.anneal` describes each."""

    energy: Callable[[Any], float]
    x0: Any
    propose: Propose
    delta: Callable[[Any, Any], float] | None
    apply: Callable[[Any, Any], Any] | None
    copy: Callable[[Any], Any] | None


class MarkovChain:
    """One chain from `problem.x0`: its state `x` of energy `u`, and the best of both so far."""

    def __init__(self, problem: Problem, rule: Rule, rng: np.random.Generator) -> None:
        self._problem, self._rule, self._rng = problem, rule, rng
        self._copy = problem.copy or select_copy_function(problem.x0)
        self._propose_mutates = problem.copy is not None and problem.apply is None
        self.x = self.best = self._copy(problem.x0)
        self.u = self.best_u = float(problem.energy(self.x))
        if not self.u > -math.inf:
            raise ValueError(
                f"energy(x0) is {_format_number(self.u)}; energy must return a number, or inf to forbid a state"
            )
        if self.u == math.inf and problem.delta is not None:
            raise ValueError("energy(x0) is inf, to which no delta can be added; pass an x0 of finite energy")
        self.steps = self.accepted = 0
        self.stopped = False

    def run(self, temperatures: Array, callback: Callback | None = None) -> Array:
        """Make one proposal per temperature, and return the energy after each."""
        trace = np.empty(temperatures.size)
        start_u = self.u
        propose: Propose
        while self.steps < temperatures.size and not self.stopped:
            start = self.steps
            if start == 0:
                propose, length = self._propose_and_validate, _VALIDATION_STEPS
            else:
                propose = self._propose_on_copy if self._propose_mutates else self._problem.propose
                length = _BLOCK_SIZE
            energies = self._run_block(temperatures[start : start + length], propose, callback)
            self.steps += len(energies)
            trace[start : self.steps] = energies
            # After the validation steps so that an error is raised early, and at the end so that no result is wrong.
            if start == 0 or self.stopped or self.steps == temperatures.size:
                self._verify_energies(np.append(trace[: self.steps], start_u))
                trace[self.steps - 1] = self.u
        return trace[: self.steps].copy() if self.stopped else trace

    def _run_block(self, temperatures: Array, propose: Propose, callback: Callback | None) -> Array:
        energy, delta, apply = self._problem.energy, self._problem.delta, self._problem.apply
        rng, copy, inf, minus_inf = self._rng, self._copy, math.inf, -math.inf
        x, u, best, best_u, accepted = self.x, self.u, self.best, self.best_u, self.accepted
        is_threshold_rule = not isinstance(self._rule, Family)
        thresholds = self._rule.compute_thresholds(np.maximum(rng.random(temperatures.size), 2.0**-54))
        energies: list[float] = []
        limit: float

        # The test -du/t + hastings > threshold is multiplied out, to du < limit, so that t may be 0.
        with np.errstate(over="ignore"):
            limits = -temperatures * thresholds
        for t, limit in zip(temperatures.data, limits.data, strict=True):
            y, hastings = propose(x, rng)
            if delta is None:
                new_u = float(energy(y))
                du = new_u - u
                if y is x and du:
                    self._recompute_energy(x, u, 0.0)
            else:
                du = float(delta(x, y))
                new_u = u + du
            if hastings:
                limit += t * float(hastings)
            # NaN and ties fail both comparisons, and so reach the whole test.
            if du > limit:
                pass
            elif (is_threshold_rule and minus_inf < du < limit < inf) or self._is_accepted(
                new_u, du, hastings, t, float(thresholds[len(energies)])
            ):
                if apply is not None:
                    # apply may edit its argument, so the best state is copied as the chain leaves it.
                    y = apply(copy(x) if x is best and new_u >= best_u else x, y)
                    if y is None:
                        raise TypeError("apply must return the new state, not None")
                x, u = y, new_u
                accepted += 1
                if u < best_u:
                    best, best_u = x, u
            energies.append(u)
            if callback is not None and callback(self.steps + len(energies), x if apply is None else copy(x), u):
                self.stopped = True
                break

        self.x, self.u, self.best, self.best_u, self.accepted = x, u, best, best_u, accepted
        # Quicker than np.array, which first inspects every item.
        return np.frombuffer(struct.pack(f"{len(energies)}d", *energies))

    def _is_accepted(self, new_u: float, du: float, hastings: float, t: float, threshold: float) -> bool:
        """Apply the full acceptance test, for the cases that the loop's fast test leaves undecided."""
        if not new_u > -math.inf:
            source = "energy" if self._problem.delta is None else "delta"
            raise ValueError(
                f"{source} returned {_format_number(new_u)} for a candidate; "
                "it must return a number, or inf to forbid a state"
            )
        if not hastings < math.inf:
            raise ValueError(
                f"propose returned a log ratio of {_format_number(hastings)}; it must be a number "
                "(0 for a symmetric proposal), or -inf for a move that cannot be reversed"
            )
        if new_u == math.inf or hastings == -math.inf:
            return False
        log_ratio = float(hastings)
        if du:
            log_ratio -= du / t if t else du * math.inf
        if log_ratio <= threshold:
            return False
        return not isinstance(self._rule, Family) or self._rng.random() < self._rule.compute_relative_probability(
            log_ratio
        )

    def _propose_on_copy(self, x: Any, rng: np.random.Generator) -> tuple[Any, float]:
        return self._problem.propose(self._copy(x), rng)

    def _propose_and_validate(self, x: Any, rng: np.random.Generator) -> tuple[Any, float]:
        """Propose from a copy, validate the proposal, and detect whether `propose` mutates its argument."""
        state_copy = self._copy(x)
        proposal = self._problem.propose(state_copy, rng)
        if not isinstance(proposal, tuple) or len(proposal) != 2 or not isinstance(proposal[1], SupportsFloat):
            raise TypeError(
                "propose must return a tuple (y, log q(x|y) - log q(y|x)), which is (y, 0.0) for a symmetric "
                f"proposal, not {proposal!r:.80}"
            )
        if not self._propose_mutates and state_copy is not x:
            self._propose_mutates = proposal[0] is state_copy or not is_unchanged(x, state_copy)
        return proposal

    def _verify_energies(self, energies: Array) -> None:
        """Check that the states have their recorded energies, and remove the rounding error of `delta`."""
        scale = float(np.abs(energies[np.isfinite(energies)]).max(initial=0.0))
        tolerance = scale * (1e-12 if self._problem.delta is None else _DRIFT_TOLERANCE)
        self.u = self._recompute_energy(self.x, self.u, tolerance)
        self.best_u = self._recompute_energy(self.best, self.best_u, tolerance)
        if self.u < self.best_u:
            self.best, self.best_u = self.x, self.u

    def _recompute_energy(self, x: Any, recorded: float, tolerance: float) -> float:
        actual = float(self._problem.energy(x))
        if actual == recorded or abs(actual - recorded) <= tolerance:
            return actual
        if not math.isnan(actual) and float(self._problem.energy(x)) != actual:
            return recorded  # A stochastic energy cannot be verified.
        cause = "" if self._problem.delta is None else "delta is not the difference of energy, or "
        raise ValueError(
            f"a state of energy {recorded:.12g} now has energy {actual:.12g}: {cause}it was "
            "changed in place. Return a new state from each move, or pass copy=, such as copy=copy.deepcopy"
        )


def _format_number(value: float) -> str:
    return "NaN" if math.isnan(value) else str(value)
