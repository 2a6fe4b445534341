"""Hastings annealing for any state and energy."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hsa import schedules
from hsa._anneal.markov_chain import Callback, MarkovChain, Problem, Propose
from hsa._anneal.scalar_rng import ScalarGenerator
from hsa._base.checks import Array, validate_int
from hsa.acceptance import Rule, metropolis, resolve

_DEFAULT_STEPS = 50_000


@dataclass(frozen=True, eq=False)
class AnnealResult:
    """The result of `anneal`. It can be pickled.

    Attributes
    ----------
    best : object
        The state of lowest energy that the chain visited, `x0` included.
    best_energy : float
        The energy of that state.
    last : object
        The state after the last step.
    last_energy : float
        The energy of that state.
    acceptance_rate : float
        The fraction of proposals that were accepted; 0 if there were none.
    stopped : bool
        Whether the callback ended the run.
    trace : ndarray
        The energy after each step.
    schedule : ndarray
        The temperature of each step that was made.
    """

    best: Any
    best_energy: float
    last: Any
    last_energy: float
    acceptance_rate: float
    stopped: bool
    trace: Array = field(repr=False)
    schedule: Array = field(repr=False)


def anneal(
    energy: Callable[[Any], float],
    x0: Any,
    propose: Propose,
    schedule: ArrayLike | None = None,
    *,
    acceptance: str | Rule = "metropolis",
    rng: Any = 0,
    steps: int | None = None,
    delta: Callable[[Any, Any], float] | None = None,
    apply: Callable[[Any, Any], Any] | None = None,
    copy: Callable[[Any], Any] | None = None,
    callback: Callback | None = None,
) -> AnnealResult:
    """Minimise an energy by simulated annealing, with a proposal that need not be symmetric.

    At a fixed temperature ``T`` the chain's stationary distribution is proportional to ``exp(-energy(x) / T)``,
    whatever the proposal (G. Bilbro, "Efficient generators in simulated annealing", equations 3 and 4).

    Parameters
    ----------
    energy : callable
        ``energy(x) -> float``. A candidate of energy ``inf`` is rejected; NaN and ``-inf`` are errors.
    x0 : object
        The starting state: any object.
    propose : callable
        ``propose(x, rng) -> (y, log q(x|y) - log q(y|x))``, where ``q(y|x)`` is the probability or density
        of proposing ``y`` from ``x``, and ``rng`` is a `numpy.random.Generator`. It may edit ``x`` and return
        it, if ``x`` is made of lists, dicts, sets and arrays, or if `copy` is given.
    schedule : array_like, optional
        One temperature per proposal; 0 is greedy descent. By default, two short pilot runs choose the range
        of temperatures.
    acceptance : str or hsa.acceptance.Rule
        ``"metropolis"``, ``"barker"`` or ``hsa.acceptance.Family(g)``.
    rng : seed or numpy.random.Generator
        What `numpy.random.default_rng` takes.
    steps : int, optional
        The length of the default schedule, 50,000 unless given.
    delta : callable, optional
        ``delta(x, y) -> energy(y) - energy(x)``, used in place of ``energy`` at each step.
    apply : callable, optional
        ``apply(x, move) -> y``, which may edit ``x``. With it, `propose` returns any description of a move
        in place of ``y``, `delta` gets that move, and only accepted moves are carried out.
    copy : callable, optional
        ``copy(x) -> x``, for states of your own class that `propose` or `apply` edits.
    callback : callable, optional
        ``callback(steps_done, x, energy)``, called after each step. A true result ends the run.

    Returns
    -------
    AnnealResult
        The best and the last state, and the energy after each step.

    Examples
    --------
    >>> result = anneal(lambda x: (x - 7) ** 2, 0, lambda x, rng: (x + rng.integers(-1, 2), 0.0), steps=1000)
    >>> result.best, result.best_energy
    (7, 0.0)
    """
    optional = {"delta": delta, "apply": apply, "copy": copy, "callback": callback}
    for name, function in {"energy": energy, "propose": propose, **optional}.items():
        if not callable(function) and not (function is None and name in optional):
            raise TypeError(f"{name} must be a function, not {type(function).__name__}")
    if apply is not None and delta is None:
        raise ValueError("apply needs delta, to compute a move's energy change before it is applied; pass both")
    if schedule is not None and steps is not None:
        raise ValueError("steps is the length of the default schedule; pass schedule or steps, not both")
    rule = resolve(acceptance)
    try:
        generator = ScalarGenerator(np.random.default_rng(rng).bit_generator)
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng must be a seed or a numpy.random.Generator: {error}") from None
    problem = Problem(energy, x0, propose, delta, apply, copy)

    if schedule is not None:
        temperatures = schedules.checked("schedule", schedule)
    else:
        steps = _DEFAULT_STEPS if steps is None else validate_int("steps", steps)
        if steps > schedules.MAX_LENGTH:
            raise ValueError(f"steps must be at most {schedules.MAX_LENGTH:,}, not {steps:,}")
        temperatures = _choose_schedule(problem, steps, generator)

    chain = MarkovChain(problem, rule, generator)
    trace = chain.run(temperatures, callback)
    return AnnealResult(
        best=chain.best,
        best_energy=chain.best_u,
        last=chain.x,
        last_energy=chain.u,
        acceptance_rate=chain.accepted / max(chain.steps, 1),
        stopped=chain.stopped,
        trace=trace,
        schedule=temperatures[: chain.steps],
    )


def _choose_schedule(problem: Problem, steps: int, rng: np.random.Generator) -> Array:
    """Return a cooling schedule between two estimated temperatures, followed by a short greedy descent."""
    pilot_steps = max(400, steps // 20)
    initial_temperature = _estimate_initial_temperature(problem, pilot_steps, rng)
    final_temperature = _estimate_final_temperature(problem, initial_temperature, pilot_steps, rng)
    greedy_steps, hot_steps = steps // 20, steps // 2
    # The basin is selected near the initial temperature, but a continuous state converges many decades below it.
    parts = [
        np.geomspace(initial_temperature, max(final_temperature, initial_temperature / 500), hot_steps),
        np.geomspace(initial_temperature, final_temperature, steps - hot_steps - greedy_steps),
        np.zeros(greedy_steps),
    ]
    return -np.sort(-np.concatenate(parts))


def _estimate_initial_temperature(problem: Problem, steps: int, rng: np.random.Generator) -> float:
    """Return the range of energies on a walk that accepts every move, as a barrier can span many steps."""
    chain = MarkovChain(problem, metropolis, rng)
    energies = np.append(chain.u, chain.run(np.full(steps, 1e300)))
    distinct_energies = np.unique(energies[np.isfinite(energies)])
    # The median ignores a few huge penalties, and the minimum accounts for a narrow well in a plateau.
    return (
        float(distinct_energies[distinct_energies.size // 2] - distinct_energies[0])
        if distinct_energies.size > 1
        else 1.0
    )


def _estimate_final_temperature(
    problem: Problem, initial_temperature: float, steps: int, rng: np.random.Generator
) -> float:
    """Return a tenth of the temperature at which a fast cooling accepts its last few uphill moves."""
    temperatures = initial_temperature * np.geomspace(1, 1e-12, steps)
    energies = MarkovChain(problem, metropolis, rng).run(temperatures)
    finite = np.isfinite(energies)
    energies, temperatures = energies[finite], temperatures[finite][1:]
    # Much smaller increases are rounding errors between states of equal energy.
    uphill = np.diff(energies) > np.maximum(0.1 * temperatures, 1e-12 * np.abs(energies[1:]))
    return float(np.median(temperatures[uphill][-9:]) / 10) if uphill.any() else initial_temperature / 1000
