"""Redraw Figures 1 to 4 of Bilbro's report: python bench/bilbro_figures.py

Figure 1 finds, for each generator, the shortest geometric schedule from T = 3 to 0.3 that restores the polygon
to the paper's two criteria in 4 of 5 trials. Times are CPU times on one thread. It takes a few minutes.
"""

import argparse
import functools
import time
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from report import Table, run_benchmarks, save_figure
from skimage import data, draw, transform

import hsa
from hsa.generators import Likelihood, Uniform

SIGMA = 3
WELL = hsa.priors.Well(SIGMA, 3)
WIDTHS = (1.5, 2, 3, 4.5, 7, 12, 25, 50, 100, 128)
LEVELS = np.arange(-128, 128)  # 256 grey levels, placed so that they hold the noise around a background of 0
CRITERIA = {"99% within 1 level": (0.99, 1), "98% within 2 levels": (0.98, 2)}
TRIAL_COUNT, MAX_FAILURES = 5, 1
SWEEP_COUNTS = np.unique(np.round(2 ** np.arange(1, 17.1, 0.25)).astype(int))


def draw_polygon():
    corners = [(10, 22), (8, 44), (28, 55), (52, 46), (40, 31), (53, 14), (27, 9)]
    return 10.0 * draw.polygon2mask((64, 64), corners)


def draw_cartoon():
    """A cat, drawn large and reduced to 64x64, so that its edges are as soft as a camera's."""
    image = np.full((256, 256), 190.0)
    image[215:] = 140
    for side in (-1, 1):
        image[draw.polygon([18, 110, 70], 128 + side * np.array([84, 88, 20]))] = 70
    image[draw.ellipse(140, 128, 82, 100)] = 70
    image[draw.ellipse(178, 128, 36, 52)] = 225
    image[draw.polygon([152, 152, 174], [112, 144, 128])] = 120
    image[draw.ellipse(194, 128, 7, 22)] = 40
    for side in (-1, 1):
        image[draw.ellipse(116, 128 + side * 42, 24, 22)] = 235
        image[draw.ellipse(119, 128 + side * 38, 15, 9)] = 25
    return transform.downscale_local_mean(image, 4)


def load_outdoor_scene():
    """scikit-image's cameraman (CC0, Lav Varshney), at the size and range of the paper's scene."""
    image = transform.resize(data.camera()[:465], (79, 87))
    return np.interp(image, (image.min(), image.max()), (32, 232))


def add_gaussian_noise(truth, sigma, seed=0):
    return truth + sigma * np.random.default_rng(seed).normal(size=truth.shape)


# Row k holds the well between level k and every level; the last row, for a neighbour outside the image, is 0.
WELLS = np.vstack([WELL(LEVELS[:, None] - LEVELS), np.zeros(len(LEVELS))]).astype(np.float32)


def sample_categorical(weights, rng):
    cumulative = weights.cumsum(1)
    return (cumulative < rng.random((len(weights), 1)) * cumulative[:, -1:]).sum(1)


def propose_gibbs(site, rng):
    """Equation 2: evaluate every grey level and draw one. Hastings' term then cancels the change in energy."""
    energies, weights = np.empty((2, len(site.f), len(LEVELS)), np.float32)
    np.subtract(LEVELS, site.g[:, None], out=energies, dtype=np.float32)
    energies *= energies
    energies /= 2 * SIGMA**2
    for row in np.nan_to_num(np.rint(site.neighbours) - LEVELS[0], nan=len(LEVELS)).astype(int):
        energies += WELLS.take(row, 0, out=weights, mode="clip")
    energies -= energies.min(1, keepdims=True)
    energies *= -1 / site.temperature
    weights = np.exp(energies.clip(-60, 0, out=weights), out=weights).reshape(-1, 16, 16)
    pixels = np.arange(len(site.f))
    group = sample_categorical(weights @ np.ones(16, np.float32), rng)  # two short draws are quicker than one long one
    drawn = 16 * group + sample_categorical(weights[pixels, group], rng)
    current = np.rint(site.f).astype(int) - LEVELS[0]
    return LEVELS[drawn], energies[pixels, current] - energies[pixels, drawn]


BASELINES = {
    "uniform Metropolis": Uniform(LEVELS[0], LEVELS[-1]),
    "Gibbs sampler, in NumPy": propose_gibbs,
    "default mix": None,
}


class Cost(NamedTuple):
    sweeps: float
    seconds: float


@functools.cache
def run_trial(generator, sweeps, seed):
    """The error at each pixel of one restoration, and the CPU time of its sweeps."""
    truth = draw_polygon()
    g = add_gaussian_noise(truth, SIGMA, seed)
    init = np.rint(g) if generator is propose_gibbs else None
    sampler = hsa.Sampler(g, SIGMA, prior=WELL, generator=generator, init=init, rng=seed, workers=1)
    start = time.process_time()
    sampler.run(np.geomspace(3, 0.3, sweeps))
    seconds = time.process_time() - start
    return np.abs(sampler.state - truth).round(4), seconds


def is_reliable(generator, sweeps, min_fraction, tolerance):
    failures = 0
    for seed in range(TRIAL_COUNT):
        failures += np.mean(run_trial(generator, sweeps, seed)[0] < tolerance) < min_fraction
        if failures > MAX_FAILURES:
            return False
    return True


def find_min_cost(generator, criterion):
    """Double the schedule until it is reliable, then step up from the last that was not. NaN if none is."""
    reliable_index = next(
        (k for k in range(0, len(SWEEP_COUNTS), 4) if is_reliable(generator, SWEEP_COUNTS[k], *criterion)), None
    )
    if reliable_index is None:
        return Cost(np.nan, np.nan)
    sweeps = next(n for n in SWEEP_COUNTS[max(reliable_index - 3, 0) :] if is_reliable(generator, n, *criterion))
    return Cost(sweeps, np.median([run_trial(generator, sweeps, seed)[1] for seed in range(TRIAL_COUNT)]))


def format_cost(cost):
    return (f"over {SWEEP_COUNTS[-1]}", "") if np.isnan(cost.sweeps) else (cost.sweeps, f"{1e3 * cost.seconds:.2f}")


def measure_generators():
    """Draw figure 1, and tabulate the paper's two widths and the baselines."""
    generators = {s: Likelihood(s) for s in WIDTHS} | BASELINES
    costs = {
        name: [find_min_cost(generator, criterion) for criterion in CRITERIA.values()]
        for name, generator in generators.items()
    }
    save_figure(plot_costs(costs), "bilbro-1.png")
    labels = {s: f"likelihood, s = {s}" for s in (SIGMA, 100)} | {name: name for name in BASELINES}
    return Table(
        ["generator", *(title for criterion in CRITERIA for title in (f"{criterion}: sweeps", "ms"))],
        ((label, *(cell for cost in costs[name] for cell in format_cost(cost))) for name, label in labels.items()),
    )


def plot_costs(costs):
    figure = Figure(figsize=(9, 4.4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for k, (panel, criterion) in enumerate(zip(panels, CRITERIA, strict=True)):
        times = [1e3 * costs[s][k].seconds for s in WIDTHS]
        panel.loglog(WIDTHS, times, "o-", color="k", label="likelihood of width s")
        for name, colour, style in zip(BASELINES, ("C3", "C1", "C0"), ("--", ":", "-."), strict=True):
            cost = costs[name][k]
            panel.axhline(1e3 * cost.seconds, color=colour, linestyle=style, label=name)
            panel.annotate(
                f"{cost.sweeps:,} sweeps", (WIDTHS[3], 1e3 * cost.seconds), (0, 3), textcoords="offset points",
                color=colour, fontsize=9,
            )  # fmt: skip
        speed_up = costs[100][k].seconds / costs[SIGMA][k].seconds
        panel.set_title(f"{criterion}\ns = 3 is {speed_up:.0f} times faster than s = 100 (paper: 50)", fontsize=10)
        panel.set_xticks([SIGMA, 10, 30, 100], ["3 = sigma", "10", "30", "100"])
        panel.set(xlabel="generator's width s, grey levels")
        panel.margins(y=0.1)
    panels[0].set_ylabel("CPU time of a restoration, ms")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def plot_restoration(truth, sigma):
    g = add_gaussian_noise(truth, sigma)
    start = time.process_time()
    f = hsa.restore_bilbro(g, sigma, workers=1)
    seconds = time.process_time() - start
    figure = Figure(figsize=(7.5, 3.2), layout="constrained")
    titles = ["original", f"noise of sigma {sigma}", f"restore_bilbro, {1e3 * seconds:.0f} ms"]
    for panel, image, title in zip(figure.subplots(1, 3), (truth, g, f), titles, strict=True):
        panel.imshow(image, "gray", vmin=truth.min() - sigma, vmax=truth.max() + sigma, interpolation="nearest")
        error = "" if image is truth else f"\nrms error {np.sqrt(np.mean((image - truth) ** 2)):.1f}"
        panel.set_title(title + error, fontsize=10)
        panel.set_axis_off()
    return figure


def save_restorations():
    for number, case in enumerate([(draw_polygon(), SIGMA), (draw_cartoon(), 10), (load_outdoor_scene(), 10)], 2):
        save_figure(plot_restoration(*case), f"bilbro-{number}.png")


BENCHMARKS = {"generators": measure_generators, "restorations": save_restorations}

if __name__ == "__main__":
    run_benchmarks(argparse.ArgumentParser(description=__doc__), BENCHMARKS)
