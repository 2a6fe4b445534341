"""Series against their usual baselines, on real data with added noise. `hsa` is not told the noise; the baselines are.

--data is a directory of NAME.npz files, each with an array `data` whose first axis is the series axis, and for
diffusion `bvals` and `bvecs`. The start of NAME gives the kind of data. Times are CPU seconds on one thread.
"""

import argparse
import functools
import time
from pathlib import Path

import avx2_bm3d
import numpy as np
from report import Table, run_benchmarks
from scipy import ndimage

import hsa

VIDEO_SIGMA, STILL_FRAME_COUNT, VOLUME_SIGMA = 20, 64, 15
CHANNEL_COUNTS = (48, 480)
TRANSIENT_SIGMAS = 4  # of the reference's own frame-to-frame noise


def measure_call(function, *arguments, **keywords):
    start = time.process_time()
    return function(*arguments, **keywords), time.process_time() - start


def restore_timed(g, **keywords):
    return measure_call(hsa.restore, g, workers=1, **keywords)


def compute_psnr(estimate, truth, peak):
    return 10 * np.log10(peak**2 / np.mean(np.square(estimate - truth)))


def format_cell(run, truth, peak):
    return f"{compute_psnr(run[0], truth, peak):.2f} ({run[1]:.2f})"


def denoise_pca_bm3d(python, whitened):
    """Keep the principal components above the Marchenko-Pastur edge, and denoise each with BM3D."""
    start = time.process_time()
    rows = whitened.reshape(len(whitened), -1)
    values, vectors = np.linalg.eigh(rows @ rows.T / rows.shape[1])
    vectors = vectors[:, values > (1 + np.sqrt(len(rows) / rows.shape[1])) ** 2]
    components = (vectors.T @ rows).reshape(-1, *whitened.shape[1:])
    seconds = time.process_time() - start
    images, bm3d_seconds = avx2_bm3d.denoise_stack(python, components, 1, "frames")
    return np.tensordot(vectors, images, 1), seconds + bm3d_seconds


def denoise_counts(denoise, counts):
    """Denoise under Anscombe's transform, with its asymptotically unbiased inverse."""
    result, seconds = denoise(2 * np.sqrt(counts + 3 / 8))
    return result**2 / 4 - 1 / 8, seconds


def compute_mean_anisotropy(dwi, archive):
    from dipy.core.gradients import gradient_table
    from dipy.reconst.dti import TensorModel

    table = gradient_table(archive["bvals"], bvecs=archive["bvecs"])
    b0 = archive["data"][table.b0s_mask].mean(0)
    return TensorModel(table).fit(np.moveaxis(dwi, 0, -1)).fa[b0 > np.median(b0) / 2].mean()


def denoise_mppca(g):
    from dipy.denoise.localpca import mppca

    (result, sigma), seconds = measure_call(mppca, np.moveaxis(g, 0, -1), patch_radius=2, return_sigma=True)
    return np.moveaxis(np.sqrt(np.maximum(result**2 - sigma[..., None] ** 2, 0)), -1, 0), seconds


def compute_kept_peaks(estimate, truth):
    """Return the fraction that is kept of the reference's local maxima above each pixel's median."""
    baseline = np.median(truth, 0)
    sigma = np.median(np.abs(np.diff(truth, axis=0)), 0) * 1.05
    excess = truth - baseline
    is_peak = (excess == ndimage.maximum_filter(excess, (9, 3, 3))) & (excess > TRANSIENT_SIGMAS * sigma)
    is_peak &= excess > 3 * np.sqrt(truth.mean())
    return (estimate - baseline)[is_peak].sum() / excess[is_peak].sum()


def build_row(name, truth, g, peak, baseline_name, baseline, describe=None, **model):
    """`model` holds the arguments that `hsa` gets in every mode."""
    series = restore_timed(g, series_axis=0, **model)
    modes = {"frames": {"axes": tuple(range(1, g.ndim))}, "volume": {}, "channels": {"channel_axis": 0}}
    if g.ndim > 3:
        del modes["volume"]
    runs = {mode: restore_timed(g, **keywords, **model) for mode, keywords in modes.items()}
    best = max(runs, key=lambda mode: compute_psnr(runs[mode][0], truth, peak))
    cell = functools.partial(format_cell, truth=truth, peak=peak)
    note = f"{describe(series[0])}; frames {describe(runs['frames'][0])}" if describe else ""
    return (
        name,
        cell(runs["frames"]),
        f"{best} {cell(runs[best])}",
        f"{baseline_name} {cell(baseline)}",
        cell(series),
        note,
    )


def generate_rows(name, archive, python):
    truth, rng = archive["data"].astype(float), np.random.default_rng(0)
    peak, white = np.ptp(truth), rng.standard_normal(truth.shape)
    kind = name.partition("_")[0]
    if kind == "video":
        g = truth + VIDEO_SIGMA * white
        yield build_row(name, truth, g, 255, "V-BM3D", avx2_bm3d.denoise_stack(python, g, VIDEO_SIGMA, "video"))
        still = truth[0, 32:128, 32:128]
        g = still + VIDEO_SIGMA * rng.standard_normal((STILL_FRAME_COUNT, *still.shape))
        yield build_row(f"{name}, still", still, g, 255, "`restore` of the mean", restore_timed(g.mean(0)))
    elif kind == "hsi":
        for label, fraction in (("even noise", 0.05), ("by band", rng.uniform(0.01, 0.1, (len(truth), 1, 1)))):
            sigma = fraction * truth.max()
            g = truth + sigma * white
            result, seconds = denoise_pca_bm3d(python, g / sigma)
            yield build_row(f"{name}, {label}", truth, g, peak, "PCA and BM3D", (result * sigma, seconds))
    elif kind == "dwi":
        truth = np.maximum(truth, 0)
        sigma = np.median(truth[archive["bvals"] < 50]) / 20
        g = np.hypot(truth + sigma * white, sigma * rng.standard_normal(truth.shape))
        baseline, expected = denoise_mppca(g), compute_mean_anisotropy(truth, archive)

        def describe(result):
            return f"{compute_mean_anisotropy(result, archive) / expected - 1:+.1%} anisotropy"

        yield build_row(name, truth, g, peak, "`mppca`", baseline, describe)
        yield build_row(f"{name}, `Rician()`", truth, g, peak, "`mppca`", baseline, describe, noise=hsa.noise.Rician())
    elif (mean_count := {"eels": 20, "calcium": 10, "timelapse": 5}.get(kind)) is not None:
        truth = truth * (mean_count / truth.mean())
        g = rng.poisson(truth).astype(np.float32)
        if kind == "eels":
            baseline = "PCA and BM3D", denoise_counts(functools.partial(denoise_pca_bm3d, python), g)
        else:
            baseline = "V-BM3D", denoise_counts(lambda x: avx2_bm3d.denoise_stack(python, x, 1, "video"), g)
        describe = (lambda f: f"{compute_kept_peaks(f, truth):.0%} of peaks") if kind == "calcium" else None
        yield build_row(name, truth, g, np.ptp(truth), *baseline, describe)


def warm_up():
    """Load the modules and the networks, so that no timed call does."""
    g = hsa.scenes.demo(32) + np.random.default_rng(0).normal(0, 20, (8, 32, 32))
    for prior in ("photo", "hard_edges"):
        for keywords in ({"series_axis": 0}, {"channel_axis": 0}, {}):
            hsa.restore(g, prior=prior, **keywords)
    hsa.restore(g, effort=0.05, axes=(1, 2))
    hsa.choose_prior(g)


def load_archives(data_directory, prefix):
    if data_directory is None:
        raise SystemExit("this benchmark needs --data DIR")
    return {path.stem: np.load(path) for path in sorted(data_directory.glob(f"{prefix}*.npz"))}


def measure_series(data_directory, python, only):
    archives = load_archives(data_directory, only)
    warm_up()
    return Table(
        ["data", "independent frames", "best without a series axis", "baseline", "`series_axis=0`", "note"],
        (row for name, archive in archives.items() for row in generate_rows(name, archive, python)),
    )


def measure_volumes(data_directory):
    from bm4d import BM4DProfile, bm4d

    profile = BM4DProfile()
    profile.num_threads = 1

    def build_volume_row(name, truth):
        g = truth + VOLUME_SIGMA * np.random.default_rng(0).standard_normal(truth.shape)
        runs = restore_timed(g, axes=(1, 2)), measure_call(bm4d, g, VOLUME_SIGMA, profile), restore_timed(g)
        return name, *(format_cell(run, truth, 255) for run in runs)

    archives = load_archives(data_directory, "volume_")
    warm_up()
    return Table(
        ["data", "independent slices", "`bm4d`", "`hsa`"],
        (build_volume_row(name, archive["data"].astype(float)) for name, archive in archives.items()),
    )


def measure_scaling():
    """Time a blind call on a 64 x 64 cube of rank 2, with few bands and with many."""
    abundance = hsa.scenes.demo(64)[..., None] / 255

    def measure_seconds(count, keyword):
        cube = abundance * np.linspace(50, 200, count) + (1 - abundance) * np.linspace(150, 20, count)
        g = np.random.default_rng(0).normal(cube, 15)
        return min(restore_timed(g, **{keyword: -1})[1] for _ in range(2))

    def build_scaling_row(keyword):
        few, many = (measure_seconds(count, keyword) for count in CHANNEL_COUNTS)
        return f"`{keyword}`", f"{few:.2f}", f"{many:.2f}", f"{many / few:.1f}"

    warm_up()
    header = ["bands along", *(f"{count} bands" for count in CHANNEL_COUNTS), "ratio"]
    return Table(header, map(build_scaling_row, ("channel_axis", "series_axis")))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", dest="data_directory", metavar="DIR", type=Path)
    avx2_bm3d.add_interpreter_option(parser)
    parser.add_argument("--only", default="", help="a prefix of the names in the table of series")
    run_benchmarks(parser, {"series": measure_series, "volumes": measure_volumes, "band_scaling": measure_scaling})
