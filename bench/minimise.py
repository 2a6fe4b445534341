"""Compare the lowest energy that hsa finds with alpha-expansion's: python bench/minimise.py

The energy is `hsa.energy` under `Well(sigma, 3)`, on 256x256 images with noise of sigma 10. Alpha-expansion uses
PyMaxflow's graph cuts, 8 neighbours, 128 labels and 2 cycles. Both run on one thread, and times are CPU times.
The search was tuned on images like the built-in ones, so try others too, with --images.
"""

import time

import maxflow
import numpy as np
from images import make_image_parser
from report import Table, run_benchmarks
from scipy import ndimage
from skimage import color, data, io

import hsa

SIZE, SIGMA, LABEL_COUNT, CYCLE_COUNT = 256, 10.0, 128, 2
PRIOR = hsa.priors.Well(SIGMA, 3)
OFFSETS = [(0, 1), (1, 0), (1, 1), (1, -1)]


def crop_centre(image):
    top, left = ((n - SIZE) // 2 for n in image.shape)
    return np.asarray(image[max(top, 0) :, max(left, 0) :][:SIZE, :SIZE], float)


def load_depth_map():
    """Middlebury's motorcycle, with each unknown pixel taken from the nearest known one."""
    disparity = data.stereo_motorcycle()[2]
    nearest = ndimage.distance_transform_edt(~np.isfinite(disparity), return_distances=False, return_indices=True)
    disparity = disparity[tuple(nearest)]
    return 255 * disparity / disparity.max()


def load_builtin_images():
    depth = load_depth_map()
    return {
        "scene 1": hsa.scenes.regions(rng=1),
        "scene 2": hsa.scenes.regions(rng=2),
        "depth": crop_centre(depth),
        "depth, halved": crop_centre(np.pad(depth[::2, ::2], ((3, 3), (0, 0)), "edge")),
        "camera": data.camera()[::2, ::2].astype(float),
        "astronaut": 255 * color.rgb2gray(data.astronaut())[::2, ::2],
        "coins": crop_centre(data.coins()),
    }


def load_images(image_directory):
    """Yield the depth maps and the first five photographs."""
    paths = [*image_directory.glob("depth/*.png"), *sorted(image_directory.glob("photo/*.png"))[:5]]
    for path in sorted(paths, key=lambda path: path.name):
        image = io.imread(path)
        image = crop_centre(image[..., :3].mean(-1) if image.ndim == 3 else image)
        yield path.stem, image if image.max() <= 255 else 255 * image / image.max()


def expand_label(f, alpha, g):
    """The best state in which each pixel keeps its label or takes `alpha`: one graph cut, as the well is a metric."""
    graph = maxflow.Graph[float](f.size, 4 * f.size)
    nodes = graph.add_grid_nodes(f.shape)
    cost = ((alpha - g) ** 2 - (f - g) ** 2) / (2 * SIGMA**2)  # of taking alpha
    to_alpha, both = PRIOR(f - alpha), PRIOR(0.0)
    height, width = f.shape
    for down, right in OFFSETS:
        p = np.s_[: height - down, max(-right, 0) : width - max(right, 0)]
        q = np.s_[down:, max(right, 0) : width - max(-right, 0)]
        neither, only_p, only_q = PRIOR(f[p] - f[q]), to_alpha[q], to_alpha[p]
        cost[p] += (only_p - only_q + both - neither) / 2
        cost[q] += (only_q - only_p + both - neither) / 2
        split = np.maximum(only_p + only_q - neither - both, 0).ravel() / 2
        graph.add_edges(nodes[p].ravel(), nodes[q].ravel(), split, split)
    graph.add_grid_tedges(nodes, np.maximum(cost, 0), np.maximum(-cost, 0))
    graph.maxflow()
    return np.where(graph.get_grid_segments(nodes), alpha, f)


def run_alpha_expansion(g):
    labels = np.linspace(g.min(), g.max(), LABEL_COUNT)
    f = labels[np.abs(g[..., None] - labels).argmin(-1)]
    for alpha in np.tile(labels, CYCLE_COUNT):
        f = expand_label(f, alpha, g)
    return f


def add_gaussian_noise(truth):
    return truth + SIGMA * np.random.default_rng(0).normal(size=truth.shape)


def measure_energy(minimise, g):
    """The energy for each pixel, and the CPU time."""
    start = time.process_time()
    f = minimise(g)
    seconds = time.process_time() - start
    return hsa.energy(f, g, SIGMA, prior=PRIOR) / g.size, seconds


def generate_rows(image_directory, effort):
    def minimise_with_hsa(g):
        return hsa.restore(g, SIGMA, prior=PRIOR, estimate="map", effort=effort, workers=1)

    minimise_with_hsa(add_gaussian_noise(np.zeros((32, 32))))
    for name, truth in load_images(image_directory) if image_directory else load_builtin_images().items():
        g = add_gaussian_noise(truth)
        baseline_energy, baseline_seconds = measure_energy(run_alpha_expansion, g)
        energy, seconds = measure_energy(minimise_with_hsa, g)
        energies = f"{baseline_energy:.4f}", f"{energy:.4f}", f"{energy - baseline_energy:+.4f}"
        yield name, *energies, f"{baseline_seconds:.2f}", f"{seconds:.3f}", f"{baseline_seconds / seconds:.0f}"


def measure_lowest_energy(image_directory, effort):
    header = ["image", "alpha-expansion, U a pixel", "hsa", "difference", "its time, s", "hsa, s", "times faster"]
    return Table(header, generate_rows(image_directory, effort))


if __name__ == "__main__":
    parser = make_image_parser(__doc__)
    parser.add_argument("--effort", type=float, default=1.0)
    run_benchmarks(parser, {"lowest_energy": measure_lowest_energy})
