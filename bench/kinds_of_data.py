"""Counts, sigma maps, missing pixels, clipping, colour and volumes, each against a baseline."""

import baselines
import numpy as np
from caching import call_cached
from images import add_gaussian_noise, make_image_parser, read_directory
from report import Table, run_benchmarks
from scipy import ndimage
from skimage import data, restoration

import hsa
from hsa.scenes import psnr, regions

SCENES = [regions(rng=seed, count=12 + 3 * seed) for seed in range(3)]


def format_comparison(label, baseline, cases):
    """Return a row of mean PSNRs. Each case is the truth, the result of hsa and that of the baseline."""
    result, baseline_result = np.mean([(psnr(a, clean), psnr(b, clean)) for clean, a, b in cases], axis=0)
    return label, f"{result:.2f}", baseline, f"{baseline_result:.2f}", f"{result - baseline_result:+.2f}"


def denoise_anscombe_bm3d(counts):
    """BM3D between Anscombe's transform and Makitalo and Foi's closed form of its unbiased inverse."""
    d = np.maximum(baselines.denoise_bm3d_cached(2 * np.sqrt(counts + 3 / 8), 1), 2 * np.sqrt(3 / 8))
    return d**2 / 4 + np.sqrt(1.5) / (4 * d) - 11 / (8 * d**2) + 5 * np.sqrt(1.5) / (8 * d**3) - 1 / 8


def restore_counts(peak):
    for k, clean in enumerate(SCENES):
        gain = clean.max() / peak
        g = np.random.default_rng(k).poisson(clean / gain)
        result = gain * hsa.restore(g, noise=hsa.noise.Poisson())
        yield clean, result, gain * denoise_anscombe_bm3d(g)


def restore_sigma_maps():
    sigma = np.where(np.arange(256) < 128, 3.0, 30.0)[None]
    for k, clean in enumerate(SCENES):
        g = clean + sigma * np.random.default_rng(k).normal(size=clean.shape)
        result = hsa.restore(g, sigma)
        single = max((hsa.restore(g, s) for s in (15, 21, 25, 30, 35)), key=lambda result: psnr(result, clean))
        yield clean, result, single


def restore_missing_pixels():
    for k, clean in enumerate(SCENES):
        g, mask = add_gaussian_noise(f"holes {k}", clean, 15), np.random.default_rng(k).random(clean.shape) < 0.5
        mask[100:140, 100:140] = True
        result = hsa.restore(g, 15, mask=mask, fill=True)
        yield clean, result, call_cached("biharmonic", restoration.inpaint_biharmonic, g, mask)


def restore_clipped():
    for k, scene in enumerate(SCENES):
        clean = np.clip(1.6 * scene - 80, 4, 251)
        g = np.clip(np.round(add_gaussian_noise(f"clipped {k}", clean, 25)), 0, 255)
        result, uncensored = hsa.restore(g.astype(np.uint8), 25), hsa.restore(g, 25)
        yield clean, result, uncensored


def restore_colour(images):
    cases = {"each channel alone": [], "colour BM3D": []}
    for name, clean in images.items():
        g = add_gaussian_noise(name, clean, 25)
        result = hsa.restore(g, 25)
        per_channel = np.stack([hsa.restore(channel, 25) for channel in np.moveaxis(g, -1, 0)], axis=-1)
        cases["each channel alone"].append((clean, result, per_channel))
        cases["colour BM3D"].append((clean, result, baselines.denoise_bm3d_cached(g, 25)))
    return cases


def restore_volumes(blur, step, baseline_is_2d=True):
    for k in range(2):
        clean = ndimage.gaussian_filter(regions((160 if step > 1 else 64, 96, 96), k), blur)[::step]
        g = add_gaussian_noise(f"volume {k}", clean, 25)
        result = hsa.restore(g, 25, spacing=(step, 1, 1))
        baseline = hsa.restore(g, 25, axes=(1, 2) if baseline_is_2d else None)
        yield clean, result, baseline


def generate_rows(image_directory):
    for peak in (3, 30):
        yield format_comparison(f"Poisson, peak {peak}", "Anscombe and BM3D", restore_counts(peak))
    yield format_comparison("sigma 3 and 30", "the best single sigma", restore_sigma_maps())
    yield format_comparison(
        "half missing and a 40x40 hole, sigma 15", "biharmonic inpainting", restore_missing_pixels()
    )
    yield format_comparison("clipped, sigma 25", "ignoring the clip", restore_clipped())
    groups = {
        "scenes": {f"colour {k}": regions(rng=k, channels=3) for k in range(2)},
        "photograph": {"coffee": data.coffee()[40:340, 150:450].astype(float)},
    } | ({"graphics": read_directory(image_directory / "colour", "RGB")} if image_directory else {})
    for group, images in groups.items():
        for baseline, cases in restore_colour(images).items():
            yield format_comparison(f"colour {group}, sigma 25", baseline, cases)
    yield format_comparison("volume, hard edges", "each slice alone", restore_volumes(0, 1))
    yield format_comparison("volume, soft edges", "each slice alone", restore_volumes(0.7, 1))
    yield format_comparison("volume, spacing (5, 1, 1)", "each slice alone", restore_volumes(0, 5))
    yield format_comparison(
        "volume, spacing (5, 1, 1)", "no spacing given", restore_volumes(0, 5, baseline_is_2d=False)
    )


def measure_kinds_of_data(image_directory):
    return Table(["data", "PSNR", "against", "its PSNR", "gain"], generate_rows(image_directory))


def measure_clipping_bias():
    dark = np.clip(np.round(add_gaussian_noise("dark", np.full((256, 256), 4.0), 25)), 0, 255).astype(np.uint8)
    row = "intensity 4 at sigma 25, clipped into uint8", f"{dark.mean():.1f}", f"{hsa.restore(dark, 25).mean():.1f}"
    return Table(["constant image", "mean of the data", "mean of the result"], [row])


if __name__ == "__main__":
    run_benchmarks(
        make_image_parser(__doc__), {"kinds_of_data": measure_kinds_of_data, "clipping_bias": measure_clipping_bias}
    )
