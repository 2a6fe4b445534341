"""Large matrix products and eigenvectors without BLAS, whose results depend on the threads and the instruction set."""

import numpy as np

from hsa._base.checks import Array
from hsa._platform import runtime


def multiply_matrices(left: Array, right: Array) -> Array:
    """Return `left @ right` in the type of `right`. Each is a matrix or a stack of them, with any strides."""
    batch_shape = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    out = np.zeros((*batch_shape, left.shape[-2], right.shape[-1]), right.dtype)
    stacks = (
        np.broadcast_to(x.astype(out.dtype, copy=False), (*(batch_shape or (1,)), *x.shape[-2:])) for x in (left, right)
    )
    runtime.load_matrix_kernels().add_products(*stacks, out if batch_shape else out[None])
    return out


def orthonormalise_rows(matrices: Array) -> Array:
    """Apply Gram-Schmidt to the rows of each matrix in (batch, rows, columns). The rows must be independent."""
    result = matrices.copy()
    runtime.load_matrix_kernels().orthonormalise_rows(result)
    return result


def find_leading_eigenvectors(matrices: Array, count: int, iteration_count: int) -> tuple[Array, Array]:
    """Return the `count` largest eigenvalues of each positive semi-definite matrix, and the eigenvectors in rows.

    Orthogonal iteration leaves eigenvectors of nearly equal eigenvalues mixed, but always orthonormal.
    """
    size = matrices.shape[-1]
    # The shift keeps the rows independent when a matrix is singular.
    shift = 64 * np.finfo(matrices.dtype).eps * np.einsum("bii->b", matrices)[:, None, None] + 1e-9
    vectors = (np.random.default_rng(0).random((min(count, size), size)) - 0.5).astype(matrices.dtype)
    for _ in range(iteration_count):
        vectors = orthonormalise_rows(multiply_matrices(vectors, matrices) + shift * vectors)
    return np.einsum("bki,bki->bk", multiply_matrices(vectors, matrices), vectors), vectors
