"""Exact matrices and distributions of finite Markov chains, for checking the theory of annealing.

States are numbered 0 to n - 1. ``u[i]`` is the energy of state i, where ``inf`` forbids it, and ``mu[i]``
is its weight in the base measure, uniform by default. Entry ``[i, j]`` of a matrix is about the transition from
i to j. A temperature of 0 means the limit from above. Matrices are dense, of at most `MAX_STATES` rows.

Equations are those of G. Bilbro, "Efficient generators in simulated annealing", and of G. Kesidis and
E. Wong, "Optimal acceptance probability for simulated annealing".
"""

import itertools
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from hsa import schedules
from hsa._base.checks import Array, validate_float, validate_real_array
from hsa.acceptance import Rule, resolve

__all__ = [
    "eigenvalues",
    "ergodic_coefficient",
    "evolve",
    "gibbs_law",
    "gibbs_sampler_matrix",
    "rate_matrix",
    "spectral_gap",
    "transition_matrix",
]

MAX_STATES = 4096
_SUM_TOLERANCE = 1e-6  # Lets through rows that were normalised in float32.


def gibbs_law(u: ArrayLike, temperature: float, *, mu: ArrayLike | None = None) -> Array:
    """Return the distribution proportional to ``mu * exp(-u / temperature)`` (Kesidis and Wong 1.1).

    Parameters
    ----------
    u : array_like
        The energy of each state; ``inf`` forbids it.
    temperature : float
        0 or more.
    mu : array_like, optional
        The positive weight of each state in the base measure, uniform by default.

    Returns
    -------
    ndarray
        Probabilities, in the shape of `u`.

    Examples
    --------
    >>> gibbs_law([0, 0, 1], 0, mu=[1, 3, 5]).round(6).tolist()
    [0.25, 0.75, 0.0]
    """
    u, log_mu = _validate_energies(u, mu)
    return _compute_conditional(u, log_mu, validate_float("temperature", temperature, at_least=0), axis=None)


def transition_matrix(
    u: ArrayLike,
    q: ArrayLike,
    temperature: float,
    *,
    acceptance: str | Rule = "metropolis",
    mu: ArrayLike | None = None,
) -> Array:
    """Return one Hastings step (Bilbro 3 and 4; Kesidis and Wong 2.1), in detailed balance with `gibbs_law`.

    Parameters
    ----------
    u : array_like
        The energy of each state; ``inf`` forbids it.
    q : array_like
        ``q[i, j]`` is the probability of proposing j from i. Its rows sum to 1, and it need not be symmetric.
    temperature : float
        0 or more.
    acceptance : str or hsa.acceptance.Rule
        The acceptance rule.
    mu : array_like, optional
        The positive weight of each state in the base measure, uniform by default.

    Returns
    -------
    ndarray
        A square matrix whose rows sum to 1.

    Examples
    --------
    >>> transition_matrix([0, np.log(4)], [[0, 1], [1, 0]], 1).round(6).tolist()
    [[0.75, 0.25], [1.0, 0.0]]
    """
    compute_moves = _make_move_function(u, _validate_stochastic("q", q), acceptance, mu)
    return _fill_diagonal(compute_moves(validate_float("temperature", temperature, at_least=0)))


def rate_matrix(
    u: ArrayLike,
    q: ArrayLike,
    temperature: float,
    *,
    acceptance: str | Rule = "metropolis",
    mu: ArrayLike | None = None,
) -> Array:
    """Return the generator of the chain in continuous time (Kesidis and Wong, section 4).

    Parameters
    ----------
    u : array_like
        The energy of each state; ``inf`` forbids it.
    q : array_like
        ``q[i, j]`` is the rate at which j is proposed from i. Its rows may have any sum, and its diagonal is ignored.
    temperature : float
        0 or more.
    acceptance : str or hsa.acceptance.Rule
        The acceptance rule.
    mu : array_like, optional
        The positive weight of each state in the base measure, uniform by default.

    Returns
    -------
    ndarray
        Rates, whose rows sum to 0. After a time t, a distribution has become ``law @ scipy.linalg.expm(t * rates)``.
    """
    q = _validate_square("q", q)
    np.fill_diagonal(q, 0)
    if (q < 0).any():
        raise ValueError(f"q must hold rates of 0 or more off its diagonal, not {q.min():g}")
    rates = _make_move_function(u, q, acceptance, mu)(validate_float("temperature", temperature, at_least=0))
    np.fill_diagonal(rates, -rates.sum(axis=1))
    return rates


def gibbs_sampler_matrix(
    u: ArrayLike, temperature: float, *, mu: ArrayLike | None = None, scan: str = "random"
) -> Array:
    """Return one step of the Gibbs sampler on a product space (Bilbro 2, one coordinate at a time).

    Parameters
    ----------
    u : array_like
        The energies, with one axis per coordinate. States are numbered as in ``u.ravel()``.
    temperature : float
        0 or more.
    mu : array_like, optional
        The positive weight of each state in the base measure, uniform by default.
    scan : {"random", "systematic"}
        A random step redraws one coordinate, chosen uniformly, from its conditional distribution. A systematic one
        redraws each in turn, which keeps the Gibbs distribution but is not reversible.

    Returns
    -------
    ndarray
        A square matrix whose rows sum to 1.
    """
    u, log_mu = _validate_energies(u, mu)
    temperature = validate_float("temperature", temperature, at_least=0)
    if scan not in ("random", "systematic"):
        raise ValueError(f"scan must be 'random' or 'systematic', not {scan!r}")
    _check_size("u", u.size)
    states = np.arange(u.size).reshape(u.shape)
    result = np.zeros((u.size, u.size)) if scan == "random" else np.eye(u.size)
    for axis in range(u.ndim):
        lines = np.moveaxis(states, axis, -1).reshape(-1, u.shape[axis])
        conditionals = _compute_conditional(u, log_mu, temperature, axis).ravel()[lines]
        redraw = np.zeros_like(result)
        redraw[lines[:, :, None], lines[:, None, :]] = conditionals[:, None, :]
        result = result + redraw / u.ndim if scan == "random" else result @ redraw
    return result


def evolve(
    law: ArrayLike,
    u: ArrayLike,
    q: ArrayLike,
    schedule: ArrayLike,
    *,
    acceptance: str | Rule = "metropolis",
    mu: ArrayLike | None = None,
) -> Array:
    """Return the exact distribution after one step at each temperature of `schedule`.

    Parameters
    ----------
    law : array_like
        The initial distribution, or one in each row: ``np.eye(n)`` gives the product of all the transition matrices.
    u : array_like
        The energy of each state; ``inf`` forbids it.
    q : array_like
        ``q[i, j]`` is the probability of proposing j from i. Its rows sum to 1, and it need not be symmetric.
    schedule : array_like
        The temperatures.
    acceptance : str or hsa.acceptance.Rule
        The acceptance rule.
    mu : array_like, optional
        The positive weight of each state in the base measure, uniform by default.

    Returns
    -------
    ndarray
        The final distribution, in the shape of `law`.
    """
    q = _validate_stochastic("q", q)
    compute_moves = _make_move_function(u, q, acceptance, mu)
    law = np.array(validate_real_array("law", law), dtype=np.float64)
    if law.ndim not in (1, 2) or law.shape[-1] != len(q):
        raise ValueError(f"law must have shape ({len(q)},) or (k, {len(q)}), not {law.shape}")
    law = _normalise_rows("law", law)
    for temperature, repeats in itertools.groupby(schedules.checked("schedule", schedule)):
        step = _fill_diagonal(compute_moves(temperature))
        for _ in repeats:
            law = law @ step
    return law


def eigenvalues(p: ArrayLike) -> Array:
    """Return the eigenvalues of a chain (Kesidis and Wong 3.1).

    Parameters
    ----------
    p : array_like
        A transition or rate matrix.

    Returns
    -------
    ndarray
        In order of falling real part. They are real for a reversible chain, with an absolute error near 1e-15 times
        the largest entry.
    """
    p = _validate_square("p", p)
    if _is_reversible(p):
        # A similar matrix that is symmetric. The general solver loses every digit if `u` is steep.
        root = np.sqrt(np.abs(p))
        symmetric = root * root.T
        np.fill_diagonal(symmetric, np.diag(p))
        return np.linalg.eigvalsh(symmetric)[::-1]
    return np.sort(np.linalg.eigvals(p))[::-1]


def spectral_gap(p: ArrayLike, *, absolute: bool = False) -> float:
    """Return the first eigenvalue minus the second.

    Parameters
    ----------
    p : array_like
        A transition or rate matrix.
    absolute : bool
        For a transition matrix, return 1 minus the second largest modulus. That sets the rate of convergence in
        discrete time, as it also counts an eigenvalue near -1.

    Returns
    -------
    float
        ``1 - lambda_1``, or ``-lambda_1`` for a rate matrix.
    """
    values = eigenvalues(_validate_stochastic("p", p) if absolute else p)
    if values.size < 2:
        raise ValueError("p must have 2 or more states to have a spectral gap")
    values = np.sort(np.abs(values))[::-1] if absolute else values.real
    return float(values[0] - values[1])


def ergodic_coefficient(p: ArrayLike) -> float:
    """Return the least overlap of two rows, ``min sum_z min(p[x, z], p[y, z])`` (Bilbro 9).

    Parameters
    ----------
    p : array_like
        A transition matrix.

    Returns
    -------
    float
        A step shrinks the total variation between any two distributions by at least this fraction.
    """
    p = _validate_stochastic("p", p)
    return min(float(np.minimum(row, p[index:]).sum(axis=1).min()) for index, row in enumerate(p))


def _make_move_function(
    u: ArrayLike, q: Array, acceptance: str | Rule, mu: ArrayLike | None
) -> Callable[[float], Array]:
    """The function from a temperature to `q` times the acceptance probability, with a zero diagonal."""
    rule = resolve(acceptance)
    u, log_mu = _validate_energies(u, mu)
    if u.shape != (len(q),):
        raise ValueError(f"u must have one energy per row of q, shape ({len(q)},), not {u.shape}")
    possible = (q > 0) & (q.T > 0) & np.isfinite(u)
    np.fill_diagonal(possible, False)
    i, j = np.nonzero(possible)
    proposed, du = q[i, j], u[j] - u[i]
    hastings = (np.log(q[j, i]) + log_mu[j]) - (np.log(proposed) + log_mu[i])

    def compute_moves(temperature: float) -> Array:
        moves = np.zeros(q.shape)
        moves[i, j] = proposed * rule.probability(hastings - _divide_by_temperature(du, temperature))
        return moves

    return compute_moves


def _fill_diagonal(moves: Array) -> Array:
    np.fill_diagonal(moves, np.maximum(1 - moves.sum(axis=1), 0))
    return moves


def _divide_by_temperature(du: Array, temperature: float) -> Array:
    """``du / temperature``, where 0 / 0 is 0."""
    with np.errstate(divide="ignore", over="ignore"):
        return np.divide(du, abs(temperature), out=np.zeros(du.shape), where=du != 0)


def _compute_conditional(u: Array, log_mu: Array, temperature: float, axis: int | None) -> Array:
    """The Gibbs distribution along `axis`, given the other coordinates. A line of forbidden states follows `mu`."""
    lowest = u.min(axis=axis, keepdims=True)
    excess = np.subtract(u, lowest, out=np.zeros(u.shape), where=u != lowest)
    log_weights = log_mu - _divide_by_temperature(excess, temperature)
    weights = np.exp(log_weights - log_weights.max(axis=axis, keepdims=True))
    return weights / weights.sum(axis=axis, keepdims=True)


def _is_reversible(p: Array) -> bool:
    """Whether a distribution is in detailed balance with `p`: find the only candidate along a tree, and test it."""
    floor = 1e-290  # Below this an entry may have lost digits to underflow.
    if (p[~np.eye(len(p), dtype=bool)] < 0).any():
        return False
    log_p = np.log(np.maximum(p, floor))
    is_bidirectional = (p > floor) & (floor < p.T)
    log_stationary = np.full(len(p), np.nan)
    for root in range(len(p)):
        if np.isnan(log_stationary[root]):
            log_stationary[root], frontier = 0.0, [root]
            while frontier:
                i = frontier.pop()
                reached = np.flatnonzero(is_bidirectional[i] & np.isnan(log_stationary))
                log_stationary[reached] = log_stationary[i] + log_p[i, reached] - log_p[reached, i]
                frontier.extend(reached.tolist())
    balanced_reverse = np.maximum(log_stationary[:, None] + log_p - log_stationary, np.log(floor))
    return bool((np.abs(balanced_reverse - log_p.T)[p > floor] < 1e-9).all())


def _validate_energies(u: ArrayLike, mu: ArrayLike | None) -> tuple[Array, Array]:
    """Return `u` as float64, and the logarithm of the base measure `mu`."""
    energies = np.array(validate_real_array("u", u), dtype=np.float64)
    if energies.ndim == 0 or not (energies > -np.inf).all() or not np.isfinite(energies).any():
        raise ValueError("u must be an array of energies, at least one finite, with no NaN or -inf")
    if mu is None:
        return energies, np.zeros(energies.shape)
    weights = np.array(validate_real_array("mu", mu), dtype=np.float64)
    if weights.shape != energies.shape:
        raise ValueError(f"mu must have the shape of u, {energies.shape}, not {weights.shape}")
    if not (np.isfinite(weights) & (weights > 0)).all():
        raise ValueError("mu must be finite and above 0 everywhere; to forbid a state, give it u = inf")
    return energies, np.log(weights)


def _validate_square(name: str, matrix: ArrayLike) -> Array:
    array = validate_real_array(name, matrix)
    if array.ndim != 2 or array.shape[0] != array.shape[1] or array.size == 0:
        raise ValueError(f"{name} must be a square matrix, not of shape {array.shape}")
    _check_size(name, len(array))
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but holds NaN or infinity")
    return np.array(array, dtype=np.float64)


def _validate_stochastic(name: str, matrix: ArrayLike) -> Array:
    return _normalise_rows(name, _validate_square(name, matrix))


def _normalise_rows(name: str, rows: Array) -> Array:
    if not (rows >= 0).all():
        raise ValueError(f"{name} must hold probabilities of 0 or more, not {rows.min():g}")
    sums = rows.sum(axis=-1, keepdims=True)
    invalid_sums = sums[np.abs(sums - 1) > _SUM_TOLERANCE]
    if invalid_sums.size:
        raise ValueError(f"each row of {name} must sum to 1, not {invalid_sums[0]:.9g}; divide it by its sum")
    return rows / sums


def _check_size(name: str, states: int) -> None:
    if states > MAX_STATES:
        raise ValueError(f"{name} has {states:,} states; dense matrices are built for at most {MAX_STATES:,}")
