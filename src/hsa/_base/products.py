"""Matrix products without BLAS, whose results depend on its thread count."""

import math

import numpy as np

from hsa._base.checks import Array


def matmul_along_axis(matrix: Array, x: Array, axis: int = 0) -> Array:
    """Return `matrix` times `x` along `axis`. It is fast when the axes after `axis` are long."""
    leading_shape, trailing_shape = x.shape[:axis], x.shape[axis + 1 :]
    product = np.einsum("ij,ajb->aib", matrix, x.reshape(math.prod(leading_shape), x.shape[axis], -1))
    return product.reshape(*leading_shape, len(matrix), *trailing_shape)
