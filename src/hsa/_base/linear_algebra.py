"""Small dense matrix algorithms without LAPACK, whose results depend on the thread count and the instruction set."""

import numpy as np

from hsa._base.checks import Array


def invert_positive_definite(matrix: Array) -> Array:
    """Invert by Gauss-Jordan elimination, which needs no pivoting for a positive definite `matrix`."""
    size = matrix.shape[-1]  # Any leading axes index separate matrices.
    augmented = np.concatenate([matrix, np.broadcast_to(np.eye(size), matrix.shape)], -1)
    for k in range(size):
        pivot_row = augmented[..., k, :] / augmented[..., k, k, None]
        augmented -= augmented[..., k, None] * pivot_row[..., None, :]
        augmented[..., k, :] = pivot_row
    return augmented[..., size:]
