"""Run the compiled arithmetic of `_pixelwise.pyx` on threads."""

import numpy as np

from hsa._base.checks import Array
from hsa._platform import runtime

# Over all operands: about half a millisecond. On busy cores, starting a team costs a whole time slice of the scheduler.
ACCESSES_PER_THREAD = 2**20
ZERO = np.zeros((), np.float32)


def limit_threads(threads: int, x: Array, operand_count: int) -> int:
    """Return the size of the team for one pass over `operand_count` arrays of the size of `x`."""
    return runtime.limit_threads(threads, x.size * operand_count // ACCESSES_PER_THREAD)


def run_kernel(
    name: str, inputs: tuple[Array, ...], outputs: tuple[Array, ...], parameters: tuple[float, ...], threads: int
) -> bool:
    """Run a kernel in the float type of `inputs[0]`, and return whether its test held at any pixel."""
    module = runtime.load_pixelwise_kernels()
    threads = limit_threads(threads, inputs[0], len(inputs) + len(outputs))
    return module.map_rows(module.KERNELS[name], inputs, outputs, parameters, threads)


def compute_residual(data: Array, estimate: Array, sigma: Array, limit: float, threads: int) -> Array:
    """Return `(data - estimate) / sigma`, clipped to `limit` in magnitude. It has the shape of `data`."""
    residual = np.empty(data.shape, data.dtype)
    run_kernel("residuals", (data, estimate, sigma, ZERO), (residual,), (limit,), threads)
    return residual
