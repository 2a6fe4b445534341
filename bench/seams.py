"""The PSNR that blocks lose against an unsplit image, overall and along the seams.

python bench/seams.py [--images DIR]
"""

import argparse
from pathlib import Path

import numpy as np
from report import Table, run_benchmarks
from scipy import ndimage

import hsa
from hsa._data.axes import resolve_axes
from hsa._pipeline import grid

SEAM_RADIUS = 2  # pixels on either side
SEED_COUNT = 4  # one run differs from the next by as much as blocks lose


def generate_cases(image_directory):
    scene = hsa.scenes.regions((1024, 1024), 1, count=40)
    yield "hard edges", scene, "hard_edges"
    yield "soft edges", ndimage.gaussian_filter(scene, 0.7), "soft_edges"
    yield "volume", hsa.scenes.regions((96, 192, 256), 1, count=30), "hard_edges"
    yield "signal", np.concatenate(scene), "hard_edges"
    for path in sorted(image_directory.glob("*.png")) if image_directory else ():
        from PIL import Image

        image = np.asarray(Image.open(path).convert("L"), float)
        yield path.stem, np.pad(image, [(0, max(0, 1024 - n)) for n in image.shape], "symmetric"), "auto"


def build_seam_mask(shape):
    near_seam = np.zeros(shape, bool)
    for axis, edges in enumerate(grid.plan_grid(shape, resolve_axes(shape, None, None)).edges):
        for edge in edges[1:-1]:
            near_seam.swapaxes(0, axis)[edge - SEAM_RADIUS : edge + SEAM_RADIUS] = True
    return near_seam


def restore_unsplit(*arguments, **options):
    default_limit, grid.MAX_UNSPLIT_BLOCKS = grid.MAX_UNSPLIT_BLOCKS, np.inf
    try:
        return hsa.restore(*arguments, **options)
    finally:
        grid.MAX_UNSPLIT_BLOCKS = default_limit


def compute_scores(result, truth, near_seam):
    return hsa.scenes.psnr(result, truth), hsa.scenes.psnr(result[near_seam], truth[near_seam])


def generate_rows(image_directory):
    grid.BLOCK_PIXELS[1] = 2048  # With the default block size, a signal has too few seams to measure.
    for name, truth, prior in generate_cases(image_directory):
        near_seam = build_seam_mask(truth.shape)
        for sigma in (15, 50):
            g = np.float32(truth + sigma * np.random.default_rng(0).normal(size=truth.shape))
            unsplit, blocks = (
                np.mean(
                    [
                        compute_scores(call(g, sigma, prior=prior, rng=seed), truth, near_seam)
                        for seed in range(SEED_COUNT)
                    ],
                    axis=0,
                )
                for call in (restore_unsplit, hsa.restore)
            )
            loss = unsplit - blocks
            yield name, sigma, f"{unsplit[0]:.2f}", f"{loss[0]:.3f}", f"{loss[1]:.3f}"


def measure_seams(image_directory):
    return Table(["image", "sigma", "unsplit, dB", "lost overall", "lost along seams"], generate_rows(image_directory))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", dest="image_directory", metavar="DIR", type=Path, help="PNG files to add")
    run_benchmarks(parser, {"seams": measure_seams})
