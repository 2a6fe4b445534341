"""Cooling schedules. A schedule is a 1-D array of temperatures, so any such array will do.

G. Bilbro, "Efficient generators in simulated annealing", TR-91/12, equations 8 and 24 and theorem 3.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from hsa._base.checks import Array, validate_float, validate_int, validate_real_array

__all__ = ["checked", "geometric", "homogeneous", "logarithmic"]

MAX_LENGTH = 10**8
"""The most temperatures that a function here builds: 800 MB."""


def geometric(t_initial: float, t_final: float, r: float) -> Array:
    """Return ``t_initial * r**k`` for k = 0, 1, ... while that is above `t_final` (equation 24).

    Parameters
    ----------
    t_initial : float
        The first temperature. As in Bilbro's practical algorithm, it is always used.
    t_final : float
        A positive bound of at most `t_initial`.
    r : float
        The ratio of successive temperatures, between 0 and 1.

    Returns
    -------
    ndarray
        The temperatures.

    Examples
    --------
    >>> geometric(8, 1, 0.5).tolist()
    [8.0, 4.0, 2.0]
    """
    t_initial = validate_float("t_initial", t_initial, above=0)
    t_final = validate_float("t_final", t_final, above=0)
    r = validate_float("r", r, above=0)
    if r >= 1:
        raise ValueError(f"r must be below 1 for the temperature to fall, not {r:g}; try 0.99")
    if t_final > t_initial:
        raise ValueError(f"t_final must be at most t_initial ({t_initial:g}), not {t_final:g}")
    # One extra element, so that the comparison below decides a tie and not the rounding of the logarithms.
    length = math.ceil((math.log(t_final) - math.log(t_initial)) / math.log(r)) + 1
    _check_length(length - 1, "a smaller r")
    temperatures = t_initial * r ** np.arange(length, dtype=np.float64)
    return temperatures[: max(1, int(np.count_nonzero(temperatures > t_final)))]


def logarithmic(c: float, steps: int) -> Array:
    """Return ``c / ln(k)`` for k = 2, ..., ``steps + 1`` (equation 8).

    Parameters
    ----------
    c : float
        A positive scale. If it is large enough for the problem, the distribution concentrates on the global minimum.
    steps : int
        The number of temperatures.

    Returns
    -------
    ndarray
        The temperatures.
    """
    c = validate_float("c", c, above=0)
    steps = validate_int("steps", steps, at_least=0)
    _check_length(steps, "fewer steps")
    return c / np.log(np.arange(2, steps + 2, dtype=np.float64))


def homogeneous(temperatures: ArrayLike, sweeps: int) -> Array:
    """Repeat each temperature: the homogeneous algorithm of theorem 3, with finite runs.

    Parameters
    ----------
    temperatures : array_like
        A 1-D schedule.
    sweeps : int
        The number of repetitions of each.

    Returns
    -------
    ndarray
        The temperatures.

    Examples
    --------
    >>> homogeneous([2, 1], 2).tolist()
    [2.0, 2.0, 1.0, 1.0]
    """
    validated = checked("temperatures", temperatures)
    sweeps = validate_int("sweeps", sweeps)
    _check_length(validated.size * sweeps, "fewer sweeps or temperatures")
    return np.repeat(validated, sweeps)


def checked(name: str, temperatures: ArrayLike) -> Array:
    """Validate a schedule.

    Parameters
    ----------
    name : str
        The argument that an error message names.
    temperatures : array_like
        Finite values of 0 or more, in one dimension. An empty schedule changes nothing, and 0 is greedy descent.

    Returns
    -------
    ndarray
        A contiguous float64 copy.
    """
    array = validate_real_array(name, temperatures)
    if array.ndim != 1:
        raise ValueError(
            f"{name} must be a 1-D sequence of temperatures, such as [1.0] * 100, not of shape {array.shape}"
        )
    # Adding 0 turns -0.0 into 0.0, whose reciprocal has the right sign.
    result = np.asarray(array, dtype=np.float64) + 0.0
    valid = np.isfinite(result) & (result >= 0)
    if not valid.all():
        index = int(np.argmin(valid))
        raise ValueError(f"{name} must hold finite temperatures of 0 or more, but {name}[{index}] is {result[index]:g}")
    return result


def _check_length(length: int, suggestion: str) -> None:
    if length > MAX_LENGTH:
        raise ValueError(f"the schedule would have {length:,} temperatures, over {MAX_LENGTH:,}; pass {suggestion}")
