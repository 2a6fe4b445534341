"""Restoring without being told the noise: real pairs, white noise, clean images, CT repeats, and the estimate's time.

--images may also hold pairs NAME_noisy and NAME_gt in camera/, fluorescence/, ct/ and instruments/, and
ct/*repeats.tif with ct/ground_truth.tif.
"""

import functools

import avx2_bm3d
import numpy as np
import pydicom.examples
from images import add_gaussian_noise, load_collections, make_image_parser
from report import Table, run_benchmarks, save_panels, time_interleaved
from scipy import ndimage
from skimage import data, io

import hsa
from hsa.scenes import psnr, regions

# By the prefix of its files: each set's label, and the approximate number of shots that its references average.
SETS = {
    "camera/cc_": ("cameras, Nam and others", 100),
    "camera/polyu_": ("cameras, PolyU (JPEG)", 100),
    "fluorescence/Confocal": ("confocal", 50),
    "fluorescence/TwoPhoton": ("two-photon", 50),
    "fluorescence/WideField": ("wide-field", 50),
    "ct/body_": ("CT", 4),
    "instruments/phone_": ("phones, SIDD", 150),
    "instruments/oct_": ("OCT, Fang and others", 40),
    "instruments/mri_": ("spinal MRI", 29),
    "instruments/stem_": ("STEM", 10),
    "instruments/sarsim_": ("SAR, simulated speckle", np.inf),
}
RESCALED_SETS = ("instruments/mri_", "instruments/stem_", "instruments/sarsim_")  # their peak is the reference's range
# The SAR reference is the root of the mean intensity. The mean of a one-look amplitude is lower by this factor.
REFERENCE_FACTORS = {"instruments/sarsim_": np.sqrt(np.pi) / 2}
BASELINE_SIGMAS = (5, 7, 10, 14, 20, 28, 40, 56, 80)
SIGMAS = (5, 10, 25, 50)


def compute_rms(x):
    return np.sqrt(np.mean(np.square(x, dtype=float)))


def generate_white_noise_rows(image_directory):
    def compute_psnr_gain(name, clean, sigma):
        g = add_gaussian_noise(name, clean, sigma)
        return psnr(hsa.restore(g), clean) - psnr(hsa.restore(g, sigma), clean)

    for kind, images in load_collections(image_directory).items():
        gains = np.array(
            [[compute_psnr_gain(name, clean, sigma) for name, clean in images.items()] for sigma in SIGMAS]
        )
        changes = [compute_rms(hsa.restore(clean) - clean) for clean in images.values()]
        cells = (f"{row.mean():+.2f} ({row.min():+.2f})" for row in gains)
        yield kind, *cells, f"{np.median(changes):.2f} ({max(changes):.2f})"


def score_tuned_baseline(python, pairs):
    """The baseline's PSNR on each pair, at the sigma that is best for the set. It climbs there from the middle."""

    @functools.cache
    def compute_scores(k):
        return np.array([psnr(avx2_bm3d.denoise_cached(python, g, BASELINE_SIGMAS[k]), truth) for g, truth in pairs])

    best, previous = len(BASELINE_SIGMAS) // 2, None
    while best != previous:
        near = range(max(best - 1, 0), min(best + 2, len(BASELINE_SIGMAS)))
        previous, best = best, max(near, key=lambda k: compute_scores(k).mean())
    return compute_scores(best)


def compute_coverage(g, reference, shot_count):
    """A reference has noise of its own: that of a mean of so many shots, and its rounding."""
    noise = hsa.estimate_noise(g)
    result = hsa.posterior(g, noise=noise, samples=0)
    std = np.sqrt(result.std**2 + noise.std(result.mean) ** 2 / shot_count + 1 / 12)
    return np.mean(np.abs(result.mean - reference) < 1.645 * std)


def generate_real_pair_rows(image_directory, python):
    for name, (label, shot_count) in SETS.items():
        paths = sorted(image_directory.glob(f"{name}*_noisy.*"))
        pairs = [(io.imread(path), io.imread(path.with_name(path.name.replace("_noisy", "_gt")))) for path in paths]
        if name in REFERENCE_FACTORS:
            pairs = [(g, REFERENCE_FACTORS[name] * truth) for g, truth in pairs]
        if pairs:
            scales = [255 / float(np.ptp(truth)) if name in RESCALED_SETS else 1 for _, truth in pairs]
            scaled = [(scale * g, scale * truth) for scale, (g, truth) in zip(scales, pairs, strict=True)]
            before = np.array([psnr(*pair) for pair in scaled])
            ours = np.array([psnr(k * hsa.restore(g), k * truth) for k, (g, truth) in zip(scales, pairs, strict=True)])
            baseline = score_tuned_baseline(python, scaled)
            means = (f"{scores.mean():.2f}" for scores in (before, ours, baseline))
            yield (
                label,
                len(pairs),
                *means,
                f"{(ours - before).min():+.2f}",
                f"{(ours - baseline).min():+.2f}",
                f"{100 * np.mean([compute_coverage(g, truth, shot_count) for g, truth in pairs]):.0f}",
            )


def load_ct_repeats(image_directory):
    truth = 4 * regions(rng=5, slope=0)
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(4, *truth.shape)), (0, 0.55, 0.55))
    yield "generated", truth + 30 * noise / noise.std(), truth
    for path in sorted(image_directory.glob("ct/*repeats.tif")) if image_directory else ():
        yield path.stem, io.imread(path), io.imread(path.with_name("ground_truth.tif")).astype(float)


def generate_ct_rows(image_directory):
    for name, g, truth in load_ct_repeats(image_directory):
        low, high = hsa.posterior(g, axes=(1, 2)).interval(0.9)
        errors = (f"{compute_rms(f - truth):.1f}" for f in (g, hsa.restore(g, axes=(1, 2))))
        yield name, *errors, f"{100 * np.mean((low <= truth) & (truth <= high)):.1f}"


def measure_time(shape):
    g = add_gaussian_noise("time", regions(shape[:2], channels=shape[2] if shape[2:] else None), 15)
    seconds = time_interleaved(
        {"estimate": lambda: hsa.estimate_noise(g), "restore": lambda: hsa.restore(g, 15, workers=1)}
    )
    percentage = 100 * seconds["estimate"] / seconds["restore"]
    return "x".join(map(str, shape)), f"{1000 * seconds['estimate']:.1f}", f"{percentage:.0f}"


def save_real_noise_figure():
    """Real noise: pydicom's sample of CT, in a window for soft tissue, and a part of the Hubble eXtreme Deep Field."""
    scan, sky = pydicom.examples.ct.pixel_array, data.hubble_deep_field()[300:500, 400:600]
    rows = [
        {
            f"{name}, as it came": to_display(g),
            "hsa.restore(g)": to_display(f),
            "what was removed": 128 + to_display(g - f) - to_display(0),
        }
        for name, g, to_display in (("CT", scan, lambda x: (x - 830.0) / 2), ("Hubble", sky, lambda x: 3.0 * x))
        for f in [hsa.restore(g)]
    ]
    save_panels("real.png", *rows)


def measure_real_pairs(image_directory, python):
    if image_directory is None:
        raise SystemExit("real_pairs needs --images DIR")
    scores = ["input", "hsa", "tuned AVX2 BM3D", "minimum over input", "minimum over BM3D"]
    header = ["real pairs, PSNR", "frames", *scores, "% inside 90% intervals"]
    return Table(header, generate_real_pair_rows(image_directory, python))


def measure_white_noise(image_directory):
    sigmas = (f"sigma {sigma}" for sigma in SIGMAS)
    header = ["dB over the true sigma: mean (worst)", *sigmas, "change of a clean image: median (worst)"]
    return Table(header, generate_white_noise_rows(image_directory))


def measure_ct_repeats(image_directory):
    return Table(["CT repeats", "error before", "after", "% inside 90% intervals"], generate_ct_rows(image_directory))


def measure_estimate_times():
    shapes = ((32, 32), (128, 128), (512, 512), (512, 512, 3), (2048, 2048))
    return Table(["the estimate's time", "ms", "% of a restoration on one thread"], map(measure_time, shapes))


BENCHMARKS = {
    "white_noise": measure_white_noise,
    "ct_repeats": measure_ct_repeats,
    "estimate_time": measure_estimate_times,
    "figure": save_real_noise_figure,
    "real_pairs": measure_real_pairs,
}

if __name__ == "__main__":
    run_benchmarks(avx2_bm3d.add_interpreter_option(make_image_parser(__doc__)), BENCHMARKS)
