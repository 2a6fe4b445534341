"""The coverage and the width of the 90% intervals of `posterior`: at pixels, for box means, and for spots."""

import numpy as np
from scipy import ndimage

import hsa
from support.photometry import draw_squared_distances, join_cells, split_cells

SIGMAS, Z_90 = (5, 15, 40), 1.645
BOX_SIDES = (3, 9, 25)


def compute_box_means(image, side):
    """Return the flattened means of adjacent boxes. An axis of up to `side` entries, as of channels, is not binned."""
    sides = [side if n > side else 1 for n in image.shape]
    cropped = image[*(slice(n // size * size) for n, size in zip(image.shape, sides, strict=True))]
    split_shape = [x for n, size in zip(image.shape, sides, strict=True) for x in (n // size, size)]
    return cropped.reshape(split_shape).mean(tuple(range(1, len(split_shape), 2))).ravel()


def compute_all_box_means(image):
    return np.concatenate([compute_box_means(image, side) for side in BOX_SIDES])


def evaluate_trace_intervals(result, truth):
    """Return whether the central 90% of `result.trace` covers each value of `truth`, and its width."""
    low, high = np.quantile(result.trace, [0.05, 0.95], (0, 1))
    return (low <= truth) & (truth <= high), high - low


def evaluate_pixel_intervals(result, truth):
    """Return whether `result.interval(0.9)` covers each pixel of `truth`, and its width."""
    low, high = result.interval(0.9)
    return (low <= truth) & (truth <= high), high - low


def measure_image_coverage(g, truth, sigma):
    """Return the coverages, and the widths relative to the data's: of pixels, edge pixels, and each of `BOX_SIDES`."""
    result = hsa.posterior(g, sigma, samples=0, statistic=compute_all_box_means)
    is_edge = ndimage.maximum_filter(truth, 3) - ndimage.minimum_filter(truth, 3) > sigma
    pixels = np.array(evaluate_pixel_intervals(result, truth))
    offsets = np.cumsum([len(compute_box_means(truth, side)) for side in BOX_SIDES])[:-1]
    boxes = np.split(np.array(evaluate_trace_intervals(result, compute_all_box_means(truth))), offsets, 1)
    groups = pixels.reshape(2, -1), pixels[:, is_edge], *boxes
    means = np.array([group.mean(1) if group.size else [np.nan] * 2 for group in groups])
    return means[:, 0], means[:, 1] * (1, 1, *BOX_SIDES) / (2 * Z_90 * sigma)


def measure_spot_coverage(peak=4, seed=0, shape=(420, 420)):
    """Return (is_covered, width relative to the data's) for each spot's peak, and for its flux in an aperture."""
    squared_distances = draw_squared_distances(shape, 30, seed)
    cells, aperture = peak * np.exp(-squared_distances / (2 * 1.3**2)), squared_distances < 4**2
    truth = join_cells(cells, shape)

    def compute_fluxes(image):
        return (split_cells(image, 30) * aperture).sum((1, 2))

    g = truth + np.random.default_rng(seed).normal(size=shape)
    result = hsa.posterior(g, 1, samples=0, statistic=compute_fluxes)
    is_peak = join_cells(cells == cells.max((1, 2), keepdims=True), shape)
    peaks = np.array(evaluate_pixel_intervals(result, truth))[:, is_peak]
    is_covered, width = evaluate_trace_intervals(result, compute_fluxes(truth))
    return (peaks[0], peaks[1] / (2 * Z_90)), (is_covered, width / (2 * Z_90 * np.sqrt(aperture.sum((1, 2)))))


def build_data_cases(seed=0):
    """Return the truth and the arguments of `posterior` for each kind of data, by name."""
    rng = np.random.default_rng(seed)
    scene = ndimage.gaussian_filter(hsa.scenes.regions((200, 200), seed, count=20), 0.7)
    white, volume = rng.normal(size=scene.shape), hsa.scenes.regions((48, 64, 64), seed)
    colour = hsa.scenes.regions((160, 160), seed, channels=3)
    correlated = ndimage.gaussian_filter(white, 0.8)
    psf = ndimage.gaussian_filter(np.pad([[1.0]], 5), 1.5)
    return {
        "blurred by 1.5 pixels": (scene, {"g": ndimage.convolve(scene, psf) + 4 * white, "sigma": 4, "psf": psf}),
        "counts, peak 3": (scene / 85, {"g": rng.poisson(scene / 85), "noise": hsa.noise.Poisson()}),
        "counts, peak 30": (scene / 8.5, {"g": rng.poisson(scene / 8.5), "noise": hsa.noise.Poisson()}),
        "correlated noise, estimated": (scene, {"g": scene + 15 * correlated / correlated.std()}),
        "speckle, 4 looks": (scene, {"g": scene * rng.gamma(4, 1 / 4, scene.shape), "noise": hsa.noise.Speckle(4)}),
        "Rician": (scene, {"g": np.hypot(scene + 25 * white, 25 * white.T[::-1]), "noise": hsa.noise.Rician(25)}),
        "half missing": (scene, {"g": scene + 15 * white, "sigma": 15, "mask": white.T[::-1] > 0, "fill": True}),
        "colour": (colour, {"g": colour + 15 * rng.normal(size=colour.shape), "sigma": 15}),
        "a volume": (volume, {"g": volume + 15 * rng.normal(size=volume.shape), "sigma": 15}),
        "a signal": (scene.ravel(), {"g": (scene + 15 * white).ravel(), "sigma": 15}),
    }
