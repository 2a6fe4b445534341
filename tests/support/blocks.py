"""Images large enough to be split into blocks."""

import numpy as np

LOW_EFFORT_OPTIONS = {"prior": "hard_edges", "effort": 0.05}


def make_tiles(shape, side=90):
    """Return constant tiles whose edges cross the seams, and never run along them."""
    coordinates = np.ogrid[tuple(map(slice, shape))]
    tile_indices = sum(
        (k + 2) * ((coordinate + coordinates[k - 1] // 3) // side) for k, coordinate in enumerate(coordinates)
    )
    return np.float32(30 + 37 * (tile_indices % 6))


def add_float32_noise(truth, sigma=12, seed=0):
    return truth + sigma * np.random.default_rng(seed).standard_normal(truth.shape, np.float32)
