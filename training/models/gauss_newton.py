"""Gauss-Newton descent, by finite differences, on the positive parameters of a stochastic chain."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hsa._base.checks import Array

type Parameters = dict[str, Any]
# Returns a loss and a vector of residuals, scaled so that the loss changes as their sum of squares does.
type Objective = Callable[[Parameters], tuple[float, Array]]

DIFFERENCE_STEP = 0.25  # In the logarithm. The chain's own noise would dominate a much smaller one.
MAX_STEP = 0.7
# By the last component of a key. The sweep's arithmetic needs the bounds on core, reach, soft and firm.
BOUNDS = {
    "blur": (0.01, 0.3),
    "burn": (0.05, 0.9),
    "core": (0.012, 2),
    "reach": (0.05, 80),
    "soft": (0.5, 35),
    "firm": (0.5, 25),
    "damping": (0.03, 10),
    "start": (0.002, 5),
    "middle": (0.002, 5),
}
DEFAULT_BOUNDS = (1e-4, 1e3)
STEP_SCALES = {"blur": 0.3, "burn": 0.5}


def minimise_gauss_newton(
    parameters: Parameters, keys: Sequence[str], make_objective: Callable[[int], Objective], iteration_count: int
) -> Parameters:
    """Return optimised values for `keys`. `make_objective(iteration)` samples new data for each iteration."""
    suffixes = [key.split(".")[-1] for key in keys]
    scales = np.array([STEP_SCALES.get(suffix, 1.0) for suffix in suffixes])
    low, high = np.log([BOUNDS.get(suffix, DEFAULT_BOUNDS) for suffix in suffixes]).T / scales

    def decode(point: Array) -> Parameters:
        return parameters | dict(zip(keys, np.exp(np.clip(point, low, high) * scales).tolist(), strict=True))

    point = np.clip(np.log([parameters[key] for key in keys]) / scales, low, high)
    momentum, iterates, objective = np.zeros_like(point), [], make_objective(0)
    for iteration in range(iteration_count):
        gradient, rows = [], []
        for offset in DIFFERENCE_STEP * np.eye(len(keys)):
            upper, lower = objective(decode(point + offset)), objective(decode(point - offset))
            gradient.append((upper[0] - lower[0]) / (2 * DIFFERENCE_STEP))
            rows.append((upper[1] - lower[1]) / (2 * DIFFERENCE_STEP))
        jacobian = np.array(rows)
        hessian = 2 * (jacobian @ jacobian.T).astype(float)
        # The chain's noise inflates the diagonal, so steps along weak directions need a line search.
        step = -np.linalg.solve(hessian + 1e-3 * np.eye(len(keys)), gradient)
        candidates = [0 * step] + [a * step + b * momentum for a in (0.7, 2, 5) for b in (0, 0.8)]
        candidates = [candidate / max(1, np.abs(candidate).max() / MAX_STEP) for candidate in candidates]
        objective = make_objective(iteration + 1)  # On the same data, the line search would favour long steps.
        momentum = min(candidates, key=lambda candidate: objective(decode(point + candidate))[0])
        point = np.clip(point + momentum, low, high)
        iterates.append(point)
    average = decode(np.mean(iterates[-max(1, iteration_count // 3) :], axis=0))
    return {key: float(f"{average[key]:.3g}") for key in keys}
