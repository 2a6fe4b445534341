"""A blind call's error does not depend on the orientation, on the units or on any one pixel."""

import numpy as np
import pytest
from scipy import ndimage

import hsa
from hsa.scenes import psnr

SHAPE = (144, 176)
MAX_CHANGE_DB = 0.2
ROWS, COLUMNS = np.indices(SHAPE)


def make_scene(rng):
    """Regions with texture, which keeps the sampling error of a restoration's PSNR far below the tolerance."""
    regions = hsa.scenes.regions(SHAPE, rng, count=10)
    shapes = ndimage.gaussian_filter(np.interp(regions, (regions.min(), regions.max()), (60, 200)), 0.8)
    frequency = np.hypot(np.fft.fftfreq(SHAPE[0])[:, None], np.fft.rfftfreq(SHAPE[1]))
    texture = np.fft.irfft2(np.fft.rfft2(rng.standard_normal(SHAPE)) / (frequency + 0.02) ** 1.7)
    return shapes + 12 * texture / texture.std()


def degrade(kind, truth, rng):
    """Return the data, and the truth in its units."""
    g, uniform = truth + 8 * rng.standard_normal(SHAPE), rng.random(SHAPE)
    match kind:
        case "impulses":
            g = np.where(uniform < 0.05, 255 * (uniform < 0.025), g.clip(0, 255))
        case "border":
            g, truth = (np.where(ROWS < 30, 0, x + 40) for x in (g, truth))
        case "stripes":
            g = g + 4 * rng.standard_normal(SHAPE[1]) + 6 * (-1) ** COLUMNS
        case "counts":
            g, truth = 1.0 * rng.poisson(truth / 50), truth / 50
        case "mosaic":
            gains = np.array([0.5, 1, 0.6])[ROWS % 2 + COLUMNS % 2]
            g, truth = g + (gains - 1) * truth, gains * truth
        case "logarithmic":
            g = np.clip(truth - 20 + 25 * (np.log(-np.log(uniform)) + np.euler_gamma), 0, 255)
            truth = truth - 20
    return g, truth


@pytest.mark.parametrize("kind", ["white", "impulses", "border", "stripes", "counts", "mosaic", "logarithmic"])
@pytest.mark.parametrize("seed", range(2))
def test_the_error_is_invariant(kind, seed):
    rng = np.random.default_rng(seed)
    g, truth = degrade(kind, make_scene(rng), rng)
    scale, is_changed = 10 ** rng.uniform(-6, 6), np.zeros(SHAPE, bool)
    is_changed[tuple(rng.integers(40, SHAPE))] = True
    results = {
        "transposed": hsa.restore(g.T).T,
        "flipped": hsa.restore(g[::-1, ::-1])[::-1, ::-1],
        "rescaled": hsa.restore(scale * g) / scale,
        "one low pixel": hsa.restore(np.where(is_changed, g.min() - 0.37 * g.std(), g)),
        "one high pixel": hsa.restore(np.where(is_changed, 100.37 * g.max(), g)),
    }
    expected = psnr(hsa.restore(g)[~is_changed], truth[~is_changed])
    changes = {name: psnr(f[~is_changed], truth[~is_changed]) - expected for name, f in results.items()}
    assert changes == pytest.approx(dict.fromkeys(changes, 0), abs=MAX_CHANGE_DB)
