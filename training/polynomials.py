"""Print the coefficients of the polynomials of the sweep's elementary functions, with their largest errors."""

import numpy as np
from scipy.special import i0e, i1e, log_ndtr, ndtri

from hsa._base.checks import Array


def print_minimax_fit(name: str, x: Array, target: Array, degree: int, factor: Array | float = 1.0) -> None:
    """Fit `factor * polynomial(x)` to `target` by Lawson's reweighted least squares."""
    basis = np.vander(x, degree + 1, increasing=True) * np.reshape(factor, (-1, 1))
    sizes = np.abs(basis).max(0)
    weights = np.ones_like(x)
    for _ in range(200):
        root = np.sqrt(weights)
        fitted = np.linalg.lstsq(basis / sizes * root[:, None], target * root, rcond=None)[0] / sizes
        error = np.abs(basis @ fitted - target)
        weights *= error / (weights @ error) + 1e-12
    print(f"{name} (error {error.max():.1e}), lowest power first:", ", ".join(f"{c:.9g}" for c in fitted))


if __name__ == "__main__":
    y = np.linspace(0.5**0.5, 2**0.5, 2000) - 1
    print_minimax_fit("logarithm", y, np.log1p(y), 5, y)
    z = np.linspace(1e-4, 0.2, 2000)
    print_minimax_fit("log ratio", z * z, 2 * np.arctanh(z), 2, z)
    w = np.linspace(1e-4, 11.2, 2000)
    x = np.sqrt(-np.expm1(-w))
    print_minimax_fit("normal deviate", w, ndtri((1 + x) / 2), 6, x)
    r = np.linspace(1e-3, 1, 2000)
    print_minimax_fit("Student deviate", r, (1 - 2 * np.sin(np.arcsin(1 - r * r) / 3)) / r, 4)
    u = np.linspace(-4, 6, 2000)
    print_minimax_fit("censored root", u, np.sqrt(-2 * log_ndtr(-u)), 8)
    x = np.linspace(-0.5, 0.5, 2000)
    print_minimax_fit("power of two", x, np.ones_like(x), 4, 2**-x)
    t = np.linspace(1e-4, 1, 2000)
    z = 3 * (1 / t - 1)
    print_minimax_fit("Bessel spread", 2 * t - 1, np.ones_like(t), 12, i0e(z) ** 2 / t)
    print_minimax_fit("Bessel slope", 2 * t - 1, (1 - i1e(z) / i0e(z)) / t, 8)
