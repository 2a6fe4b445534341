"""Non-local filtering: what the patches that resemble each other in a first estimate say about its error.

No convolution reaches the next period of a lattice, or the next copy of a glyph. Similar patches span a subspace
(Herbreteau and Kervrann 2022). Residual within that subspace is likely signal, and an estimate outside it likely noise.
"""

import numpy as np

from hsa._base.checks import Array
from hsa._data.crops import CropGrid
from hsa._platform import runtime
from hsa._stages.features import ADJACENT_OFFSETS, MAX_RESIDUAL_SIGMAS, NetworkInputs
from hsa._stages.windows import MAX_MAGNITUDE

MIN_SIDE = 16  # a smaller frame has too few patches for a group
RIDGE = 6.4  # the energy of a patch, in sigmas squared, at which a direction of the subspace is halved
MAX_CONTRAST_SIGMAS = 30.0  # of a group, as a root mean square, which keeps its Gram matrix invertible in float32
TERM_GAINS = np.float32([3, 8]).reshape(2, 1, 1, 1)  # They bring the two corrections to a scale of about 1.
TYPICAL_PRECISION = 100.0  # at which the network's weight channel is 1
GROUPS_PER_THREAD = 32  # in each batch, whose patches stay in the cache


def match_patches(estimate: Array, threads: int = 1, tiles: Array | None = None) -> Array:
    """Return a group of similar patches for each tile of `estimate`, which is (frames, rows, columns).

    Each row of the result holds the flat indices of the patches' first pixels, with the tile itself first.
    `tiles` holds such indices, and by default the tiles cover each frame.
    """
    kernel, (frame_count, height, width) = runtime.load_patch_kernels(), estimate.shape
    if tiles is None:
        grid = CropGrid.cover_array(estimate.shape, (1, kernel.PATCH_SIDE, kernel.PATCH_SIDE))
        tiles = np.ravel_multi_index(np.ix_(*grid.starts), estimate.shape)
    groups = np.empty((tiles.size, kernel.GROUP_SIZE), np.int64)
    groups[:, 0] = tiles.ravel()
    padded = np.zeros((frame_count, height, width + kernel.ROW_PADDING), np.float32)
    np.clip(estimate, -MAX_MAGNITUDE, MAX_MAGNITUDE, out=padded[..., :width], casting="same_kind")
    kernel.match_patches(padded, groups, runtime.limit_threads(threads, len(groups) // GROUPS_PER_THREAD))
    return groups


def filter_groups(estimate: Array, sigma: Array, residual: Array, groups: Array, threads: int = 1) -> Array:
    """Return two corrections of `estimate` in sigmas, and their precision, along a first axis.

    The first is the part of `residual` (in sigmas) within each group's subspace. The second removes the part of
    `estimate` outside it. The precision is high where many groups of low rank overlap.
    """
    kernel, threads = runtime.load_patch_kernels(), runtime.limit_threads(threads, len(groups) // GROUPS_PER_THREAD)
    images = [
        np.ascontiguousarray(np.broadcast_to(x, estimate.shape), dtype)
        for x, dtype in ((estimate, estimate.dtype), (sigma, estimate.dtype), (residual, np.float32))
    ]
    batch_size, sums = GROUPS_PER_THREAD * threads, np.zeros((3, *estimate.shape), np.float32)
    weights = np.empty((batch_size, kernel.GROUP_SIZE), np.float32)
    terms = np.empty((batch_size, 2, kernel.GROUP_SIZE, kernel.PATCH_SIDE**2), np.float32)
    for start in range(0, len(groups), batch_size):
        batch = groups[start : start + batch_size]
        kernel.add_filtered_groups(*images, batch, RIDGE, MAX_CONTRAST_SIGMAS, sums, weights, terms, threads)
    sums[:2] /= sums[2]
    return sums


def add_group_terms(inputs: NetworkInputs, groups: Array, threads: int = 1) -> NetworkInputs:
    """Return the refinement network's inputs: it weighs the two corrections, given their precision.

    A network weighs the channels `residual` and `fourier_residual`, so they hold the corrections. The data's own
    residual moves to the first channel of `adjacent_residuals`, which an image leaves unused.
    """
    terms = filter_groups(inputs.mean, inputs.sigma, inputs.residual, groups, threads)
    projected_residual, shrinkage = (TERM_GAINS * terms[:2]).clip(-MAX_RESIDUAL_SIGMAS, MAX_RESIDUAL_SIGMAS)
    context = np.zeros((len(ADJACENT_OFFSETS), *inputs.residual.shape), np.float32)
    context[0] = inputs.residual
    return inputs._replace(
        residual=projected_residual,
        fourier_residual=shrinkage,
        weight=inputs.weight * np.sqrt(np.sqrt(terms[2] / TYPICAL_PRECISION)),
        adjacent_residuals=context,
    )
