"""Draw the spectral gap against temperature for four acceptance rules: python bench/spectral_gap.py"""

import argparse
import math

import numpy as np
from matplotlib.figure import Figure
from report import run_benchmarks, save_figure

from hsa import chains
from hsa.acceptance import Family

RULES = {
    "Metropolis": "metropolis",
    "Barker": "barker",
    "g(v) = exp(-v)": Family(lambda v: math.exp(-v)),
    "g(v) = exp(-v/2) / 4": Family(lambda v: math.exp(-v / 2) / 4),
}


def plot_spectral_gaps():
    x = np.linspace(-1.5, 1.5, 13)
    u = (x * x - 1) ** 2 + 0.3 * x
    q = 0.5 * np.eye(x.size, k=1) + 0.3 * np.eye(x.size, k=-1)
    q += np.diag(1 - q.sum(axis=1))
    temperatures = np.geomspace(0.15, 10, 60)

    figure = Figure(figsize=(8, 3.2), layout="constrained")
    energy_panel, gap_panel = figure.subplots(1, 2, width_ratios=[1, 2])
    energy_panel.plot(u, "o-", color="0.3")
    energy_panel.set(xlabel="state", ylabel="energy", title="A double well")
    for (label, rule), style in zip(RULES.items(), ["-", "--", "-.", ":"], strict=True):
        steps = (chains.transition_matrix(u, q, temperature, acceptance=rule) for temperature in temperatures)
        gap_panel.loglog(temperatures, [chains.spectral_gap(p) for p in steps], style, label=label)
    gap_panel.set(xlabel="temperature", ylabel=r"spectral gap, $1 - \lambda_1$", title="Higher mixes faster")
    gap_panel.legend(frameon=False)
    save_figure(figure, "spectral-gap.png")


if __name__ == "__main__":
    run_benchmarks(argparse.ArgumentParser(description=__doc__), {"spectral_gap": plot_spectral_gaps})
