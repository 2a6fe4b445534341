"""The default call against BM3D, total variation and non-local means: quality and speed."""

import functools
from collections import Counter

import avx2_bm3d
import baselines
import matplotlib.pyplot as plt
import numpy as np
from images import add_gaussian_noise, load_collections, make_image_parser
from report import Table, load_result, run_benchmarks, save_figure, save_panels, time_interleaved
from skimage import data

import hsa
from hsa._base.seeds import make_seed
from hsa._data.normalised import normalise_observation
from hsa._data.observation import build_observation
from hsa._pipeline.denoising_plan import plan_chains, plan_denoising
from hsa._stages.denoising import Denoising, denoise_image, postprocess_estimate
from hsa._stages.network import apply_network
from hsa._stages.residual import PEAK_DISTANCES, ResidualTests
from hsa.scenes import psnr

SIGMAS = (10, 25, 50)
EFFORTS = (0.01, 0.02, 0.05, 0.2, 0.5, 1, 2, 4)
FAST_BASELINE = "AVX2 BM3D"
TV_FACTORS = (0.5, 0.7, 1, 1.4, 2)
NLM_FACTORS = (0.4, 0.6, 0.8)
TIMED_SIGMA = 25
TIMED_IMAGES = {"scene": hsa.scenes.regions((512, 512), 21, count=20), "photograph": data.camera().astype(float)}


def generate_quality_rows(image_directory):
    for kind, images in load_collections(image_directory).items():
        gains, prior_counts = [], Counter()
        for name, clean in images.items():
            for sigma in SIGMAS:
                g = add_gaussian_noise(name, clean, sigma)
                gains.append(psnr(hsa.restore(g, sigma), clean) - psnr(baselines.denoise_bm3d_cached(g, sigma), clean))
                prior_counts[hsa.choose_prior(g, sigma).name] += 1
        gains = np.reshape(gains, (len(images), len(SIGMAS)))
        means = [gains.mean(), *gains.mean(0), gains.mean(1).min()]
        priors = ", ".join(f"{name} {count}" for name, count in prior_counts.most_common())
        yield f"{kind} ({len(images)})", *(f"{gain:+.2f}" for gain in means), priors


def measure_quality(image_directory):
    header = ["dB over BM3D", "mean", *(f"sigma {sigma}" for sigma in SIGMAS), "worst image", "priors chosen"]
    return Table(header, generate_quality_rows(image_directory))


def build_timed_calls(name, sigma):
    """Return the noisy image of `TIMED_IMAGES[name]`, and each method's call on it, on one thread."""
    clean = TIMED_IMAGES[name]
    g = add_gaussian_noise(name, clean, sigma)
    methods = {f"hsa, effort {e}": functools.partial(hsa.restore, effort=e, workers=1) for e in EFFORTS} | {
        "total variation": baselines.tune_method(baselines.denoise_total_variation, g, sigma, clean, TV_FACTORS),
        "non-local means": baselines.tune_method(baselines.denoise_non_local_means, g, sigma, clean, NLM_FACTORS),
    }
    return g, {label: functools.partial(method, g, sigma) for label, method in methods.items()}


def measure_speed(name, python, sigma=TIMED_SIGMA):
    g, calls = build_timed_calls(name, sigma)
    results = {label: call() for label, call in calls.items()}
    results[FAST_BASELINE] = avx2_bm3d.denoise_cached(python, g, sigma)
    timings = [
        time_interleaved(calls, 1) | {FAST_BASELINE: avx2_bm3d.measure_seconds(python, g, sigma, 2)} for _ in range(3)
    ]
    ms = {label: 1000 * min(timing[label] for timing in timings) for label in results}
    return Table(
        [f"512x512 {name}, sigma {sigma}", "PSNR", "ms", f"time over {FAST_BASELINE}'s"],
        (
            (label, f"{psnr(f, TIMED_IMAGES[name]):.2f}", f"{ms[label]:.0f}", f"{ms[label] / ms[FAST_BASELINE]:.2f}")
            for label, f in results.items()
        ),
    )


def plot_stored_speeds():
    """Plot the stored tables of `measure_speed`."""
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    for name, axis in zip(TIMED_IMAGES, axes, strict=True):
        result = load_result(f"speed_{name}")
        points = {label: (float(ms), float(score)) for label, score, ms, _ in result["rows"]}
        curve = [points.pop(label) for label in list(points) if label.startswith("hsa")]
        axis.plot(*np.transpose(curve), "o-", label=f"hsa, effort {EFFORTS[0]} to {EFFORTS[-1]}")
        for (label, point), marker in zip(points.items(), "s^D", strict=True):
            axis.plot(*point, marker, label=label)
        axis.set(xscale="log", xlabel="milliseconds", ylabel="PSNR (dB)", title=result["header"][0])
        axis.grid(alpha=0.3)
    axes[0].legend(loc="lower right")
    save_figure(figure, "quality-against-time.png")


def save_speed_figures(python):
    plot_stored_speeds()
    rows = []
    for name, clean in TIMED_IMAGES.items():
        g, calls = build_timed_calls(name, TIMED_SIGMA)
        images = {
            "noisy": g,
            "hsa": calls["hsa, effort 1"](),
            FAST_BASELINE: avx2_bm3d.denoise_cached(python, g, TIMED_SIGMA),
            "non-local means": calls["non-local means"](),
        }
        rows.append({f"{label}, {psnr(f, clean):.1f} dB": f[80:336, 150:406] for label, f in images.items()})
    save_panels("baselines.png", *rows)


def measure_large_photograph(python, sigma=15):
    """12 megapixels in colour: hsa estimates the noise, and the baseline receives `sigma`."""
    clean = np.pad(data.coffee(), [(0, 2600), (0, 3400), (0, 0)], "symmetric")
    g = np.uint8(add_gaussian_noise("large", clean, sigma).clip(0, 255))
    baseline_seconds = avx2_bm3d.measure_seconds(python, g, sigma, 1)
    seconds = time_interleaved({0: lambda: hsa.restore(g, workers=1)}, 1)[0]
    row = "3000x4000 colour photograph", f"{seconds:.1f}", f"{seconds / baseline_seconds:.2f}"
    return Table(["unknown noise", "seconds", f"time over {FAST_BASELINE}'s, which is given sigma"], [row])


def generate_ablation_rows(image_directory, sigma=25):
    """Yield the PSNR lost by omitting one stage. Without a chain, the network starts from the data."""
    for kind, images in load_collections(image_directory).items():
        losses = []
        for name, clean in images.items():
            g = add_gaussian_noise(name, clean[:500, :500], sigma)
            prior, normalised = hsa.choose_prior(g, sigma), normalise_observation(build_observation(g, sigma))
            default = plan_denoising(prior, 1, 2)
            without_network = Denoising(plan_chains(prior, 1), None, ResidualTests(len(PEAK_DISTANCES)))
            from_data = apply_network(normalised.data, normalised, default.network, 1).image
            estimates = (
                denoise_image(normalised, without_network, make_seed(0), 1),
                postprocess_estimate(from_data, normalised, default),
            )
            ablated = map(normalised.denormalise, estimates)
            default_score, *ablated_scores = (
                psnr(x, clean[:500, :500]) for x in (hsa.restore(g, sigma, prior=prior), *ablated)
            )
            losses.append(default_score - np.array(ablated_scores))
        yield kind, *(f"{loss:.2f}" for loss in np.mean(losses, 0))


def measure_ablation(image_directory):
    header = ["dB lost at sigma 25", "without the network", "without the chain"]
    return Table(header, generate_ablation_rows(image_directory))


def generate_effort_rows(image_directory, sigma=25):
    collections = load_collections(image_directory) | {"colour photograph": {"coffee": data.coffee().astype(float)}}
    if paths := sorted(image_directory.glob("series/volume_*.npz")) if image_directory else ():
        collections["real volumes"] = {path.stem: np.load(path)["data"].astype(float) for path in paths}
    for kind, images in collections.items():
        scores = []
        for name, clean in images.items():
            g = add_gaussian_noise(name, clean[:400, :400], sigma)
            scores.append([psnr(hsa.restore(g, sigma, effort=effort), clean[:400, :400]) for effort in (1, 2, 4)])
        gains = np.array(scores)[:, 1:] - np.array(scores)[:, :1]
        yield f"{kind} ({len(images)})", *(f"{x:+.2f}" for x in (*gains.mean(0), gains[:, 1].min(), gains[:, 1].max()))


def measure_effort_gain(image_directory):
    header = ["dB over the default at sigma 25", "effort 2", "effort 4", "its worst image", "its best image"]
    return Table(header, generate_effort_rows(image_directory))


BENCHMARKS = {f"speed_{name}": functools.partial(measure_speed, name) for name in TIMED_IMAGES} | {
    "speed_figures": save_speed_figures,
    "speed_large": measure_large_photograph,
    "against_bm3d": measure_quality,
    "effort_gain": measure_effort_gain,
    "ablation": measure_ablation,
}

if __name__ == "__main__":
    run_benchmarks(avx2_bm3d.add_interpreter_option(make_image_parser(__doc__)), BENCHMARKS)
