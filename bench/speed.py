"""Time every feature through every interface, from 32x32 to 16 megapixels and 256^3, worst first."""

import argparse
import functools
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import cv2
import dask.array as da
import numpy as np
import tifffile
from report import Table, run_benchmarks, time_interleaved
from scipy import ndimage

import hsa
from hsa.scenes import psnr, regions

SIGMA = 20
LARGE_SIDE = 4096


def make_scene(shape, channels=None):
    """Return a scene of at most 1024 a side (128 for volumes), tiled to the shape."""
    tile = regions([min(n, 1024 if len(shape) < 3 else 128) for n in shape], 77, channels=channels)
    return np.pad(
        tile, [(0, n - m) for n, m in zip(shape, tile.shape, strict=False)] + [(0, 0)] * bool(channels), "symmetric"
    )


def add_gaussian_noise(clean, sigma=SIGMA):
    return np.float32(clean + sigma * np.random.default_rng(0).standard_normal(clean.shape, np.float32))


def build_library_calls():
    """Return each call and its sample count, by name."""
    clean = make_scene((512, 512))
    g, rng = add_gaussian_noise(clean), np.random.default_rng(1)
    sigmas, psf = np.linspace(15, 25, 512)[None], np.ones((5, 5)) / 25
    soft = add_gaussian_noise(ndimage.gaussian_filter(clean, 0.7))
    cases = {
        "512x512": (g, {}),
        "soft edges": (soft, {}),
        "unknown noise": (g, {"sigma": None}),
        "sigma map": (add_gaussian_noise(clean, sigmas), {"sigma": sigmas}),
        "Poisson": (rng.poisson(clean / 8), {"sigma": None, "noise": hsa.noise.Poisson()}),
        "Poisson, soft edges": (
            rng.poisson(clean / 8), {"sigma": None, "noise": hsa.noise.Poisson(), "prior": "soft_edges"},
        ),
        "half missing": (g, {"mask": rng.random(g.shape) < 0.5, "fill": True}),
        "clipped uint8": (np.uint8(np.clip(1.5 * g - 60, 0, 255)), {"sigma": 30}),
        "clipped, soft edges": (np.uint8(np.clip(1.5 * soft - 60, 0, 255)), {"sigma": 30}),
        "float64 range": (np.where(np.arange(512) < 256, g, g + np.float64(1e9)), {}),
        "colour": (add_gaussian_noise(make_scene((512, 512), 3)), {}),
        "colour, soft edges": (add_gaussian_noise(make_scene((512, 512), 3)), {"prior": "soft_edges"}),
        "signal": (g.ravel(), {}),
        "256 frames of 32x32": (g.reshape(16, 32, 16, 32), {"axes": (1, 3)}),
        "64^3": (add_gaussian_noise(make_scene((64,) * 3)), {}),
        "64^3, soft edges": (add_gaussian_noise(make_scene((64,) * 3)), {"prior": "soft_edges"}),
        "256^3": (add_gaussian_noise(make_scene((256,) * 3)), {}),
        "lowest energy": (g, {"prior": hsa.priors.Well(SIGMA, 3), "estimate": "map"}),
        "psf": (add_gaussian_noise(ndimage.convolve(clean, psf), 4), {"sigma": 4, "psf": psf}),
        "speckle": (clean * rng.gamma(4, 1 / 4, g.shape), {"sigma": None, "noise": hsa.noise.Speckle(4)}),
        "Rician": (np.hypot(g, SIGMA), {"sigma": None, "noise": hsa.noise.Rician(SIGMA)}),
        "outliers": (g, {"sigma": None, "noise": hsa.noise.Gaussian(SIGMA, outliers=0.01)}),
        "32x32, unknown noise": (g[:32, :32], {"sigma": None}),
        "prior photo": (g, {"prior": "photo"}),
    } | {f"{n}x{n}": (add_gaussian_noise(make_scene((n, n))), {}) for n in (32, 64, 128, 1024, LARGE_SIDE)}  # fmt: skip
    calls = {
        name: (functools.partial(hsa.restore, array, **{"sigma": SIGMA} | options), array.size)
        for name, (array, options) in cases.items()
    }
    return calls | {
        "posterior": (functools.partial(hsa.posterior, g, SIGMA), g.size),
        "posterior with a statistic": (functools.partial(hsa.posterior, g, SIGMA, statistic=np.mean), g.size),
        "estimate_noise": (functools.partial(hsa.estimate_noise, g), g.size),
        "choose_prior": (functools.partial(hsa.choose_prior, g, SIGMA), g.size),
    }


def run_python(*arguments, process_count=1):
    processes = [
        subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) for _ in range(process_count)
    ]
    if any(process.wait() for process in processes):
        raise SystemExit(f"python {' '.join(map(str, arguments))} failed")


def build_command(directory, g, *flags):
    """Write `g` into `directory`, and return a call of `hsa restore` on that file."""
    path = Path(directory, f"{len(g)}.tif")
    tifffile.imwrite(path, g)
    output_flags = ("-o", Path(directory, "out.tif"), "--force", "--quiet")
    return functools.partial(run_python, "-m", "hsa", "restore", path, *output_flags, *flags)


def build_cli_and_dask_calls(directory):
    calls = {}
    for n in (512, LARGE_SIDE):
        g = add_gaussian_noise(make_scene((n, n)))
        calls[f"command line, {n}x{n}"] = (build_command(directory, g, "--sigma", str(SIGMA)), g.size)
        calls[f"Dask, {n}x{n}"] = (lambda g=g: hsa.restore(da.from_array(g, chunks=1024), SIGMA).compute(), g.size)
    return calls


def measure_call_times():
    with tempfile.TemporaryDirectory() as directory:
        calls = build_library_calls() | build_cli_and_dask_calls(directory)
        seconds = time_interleaved({name: call for name, (call, size) in calls.items() if size < 1e7}, 3)
        seconds |= time_interleaved({name: call for name, (call, size) in calls.items() if size >= 1e7}, 1)
    ns_per_sample = {name: seconds[name] / size * 1e9 for name, (_, size) in calls.items()}
    return Table(
        ["call", "ms", "ns a sample", "over 512x512"],
        (
            (name, f"{1000 * seconds[name]:.1f}", f"{ns:.0f}", f"{ns / ns_per_sample['512x512']:.2f}")
            for name, ns in sorted(ns_per_sample.items(), key=lambda item: -item[1])
        ),
    )


def measure_time_ratio(functions, repetition_count=5):
    seconds, baseline_seconds = time_interleaved(functions, repetition_count).values()
    return seconds / baseline_seconds


def measure_video_frame():
    """Find the lowest `effort` that reaches the PSNR of OpenCV's tuned non-local means, and compare their times."""
    clean = ndimage.gaussian_filter(make_scene((480, 640)), 0.3) / 2 + 40
    g = np.uint8(np.clip(np.round(add_gaussian_noise(clean, 10)), 0, 255))
    settings = [(h, patch, window) for h in (8, 10, 12, 14) for patch in (3, 5, 7) for window in (11, 21)]
    best = max(settings, key=lambda setting: psnr(cv2.fastNlMeansDenoising(g, None, *setting), clean))
    baseline = functools.partial(cv2.fastNlMeansDenoising, g, None, *best)
    prior = hsa.choose_prior(g, 10)
    for effort in (0.02, 0.05, 0.15, 0.2, 0.3, 0.5, 1):
        call = functools.partial(hsa.restore, g, 10, prior=prior, effort=effort)
        if psnr(call(), clean) >= psnr(baseline(), clean):
            break
    scores = f"effort {effort}: {psnr(call(), clean):.1f} dB against {psnr(baseline(), clean):.1f}"
    return f"640x480 depth frame, time over OpenCV's non-local means ({scores})", measure_time_ratio(
        {0: call, 1: baseline}
    )


def measure_uncertainty_cost():
    g = add_gaussian_noise(make_scene((LARGE_SIDE, LARGE_SIDE)))
    with tempfile.TemporaryDirectory() as directory:
        ratio = measure_time_ratio({0: build_command(directory, g, "--uncertainty"), 1: build_command(directory, g)}, 1)
    return f"command line at {LARGE_SIDE}x{LARGE_SIDE}, time with --uncertainty over that without", ratio


def generate_ratios():
    small, large = (
        functools.partial(hsa.restore, add_gaussian_noise(make_scene((n, n))), SIGMA, prior="hard_edges", workers=1)
        for n in (64, 512)
    )
    yield "64x64 over 512x512 a pixel, prior specified, one thread", 64 * measure_time_ratio({0: small, 1: large}, 15)
    small, large = (
        functools.partial(hsa.restore, add_gaussian_noise(make_scene((n, n))), workers=1) for n in (32, 512)
    )
    yield (
        "32x32 over 512x512 a pixel, blind, one thread",
        256 * time_interleaved({0: small}, 30)[0] / time_interleaved({0: large})[0],
    )
    for side in (512, 2048):
        threads = {
            n: functools.partial(hsa.restore, add_gaussian_noise(make_scene((side, side))), SIGMA, workers=n)
            for n in (1, 2)
        }
        yield f"two threads' speed over one's, at {side}x{side}", measure_time_ratio(threads, 3)
    yield measure_uncertainty_cost()
    yield measure_video_frame()
    for n in (2048, LARGE_SIDE):
        g = add_gaussian_noise(make_scene((n, n)))
        tracemalloc.start()
        hsa.restore(g, SIGMA)
        yield f"bytes a pixel beyond the input at {n}x{n}", tracemalloc.get_traced_memory()[1] / g.size
        tracemalloc.stop()
    for statement in ("import hsa", "from hsa import restore"):  # The second loads the stages too.
        imports = {code: functools.partial(run_python, "-c", code) for code in (statement, "import numpy")}
        yield f"{statement} over import numpy", measure_time_ratio(imports, 15)
    job = "import hsa, numpy; g = numpy.random.default_rng(0).normal(size=(512, 512))\n"
    job += "for _ in range(30): hsa.restore(g, 1, prior='hard_edges')"
    yield (
        "three processes over one",
        measure_time_ratio({n: functools.partial(run_python, "-c", job, process_count=n) for n in (3, 1)}, 2),
    )


def measure_ratios():
    return Table(["measure", "value"], ((name, f"{value:.2f}") for name, value in generate_ratios()))


if __name__ == "__main__":
    run_benchmarks(
        argparse.ArgumentParser(description=__doc__), {"calls": measure_call_times, "ratios": measure_ratios}
    )
