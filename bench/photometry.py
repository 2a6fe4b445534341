"""The flux, amplitude and contrast that the default call preserves, under white noise of a known sigma of 1."""

import argparse
import sys
from pathlib import Path

import numpy as np
from report import Table, run_benchmarks

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # The tests assert bounds on the same measurements.
from support import photometry


def format_percent(values):
    return f"{100 * np.mean(values):.0f}%"


def format_spot_fluxes(**options):
    return ", ".join(format_percent(photometry.measure_spot_flux(peak, **options)) for peak in (2, 4, 10))


def measure_photometry():
    detected, matched = photometry.detect_spots(2)
    heights, flat = photometry.measure_spot_heights(10, (6000,)), photometry.restore_pure_noise()
    gratings = photometry.measure_sine_amplitudes(1, range(4, 10))
    sine = photometry.measure_sine_amplitudes(1.5, [8], (2048,))
    rows = {
        "flux of spots of peak 2, 4, 10": format_spot_fluxes(),
        "the same, 0.9 pixels wide and 15 apart": format_spot_fluxes(width=0.9, pitch=15),
        "the same, 2.5 pixels wide and 50 apart": format_spot_fluxes(width=2.5, pitch=50),
        "spots of peak 4 with a central dip, of 100": (photometry.measure_central_dips(4) > 0).sum(),
        "spots of peak 2 detected, over a matched filter's": f"{detected.sum() / matched.sum():.2f}",
        "flux of spots of peak 3 in a volume": format_percent(photometry.measure_spot_flux(3, (60, 90, 90))),
        "area of peaks of 10 in a signal": format_percent(photometry.measure_spot_flux(10, (6000,))),
        "their heights": f"{format_percent(heights)} ± {format_percent(heights.std())}",
        "gratings of amplitude 1, period 4 to 9: the worst": format_percent(gratings.min()),
        "a sine of amplitude 1.5 and period 8 in a signal": format_percent(sine),
        "discs of radius 9 and height 0.4": format_percent(photometry.measure_disc_contrasts()),
        "isolated pixels of 9": format_percent(photometry.measure_impulse_heights()),
        "a megapixel of pure noise: std, largest value": f"{flat.std():.3f}, {np.abs(flat).max():.2f}",
    }
    return Table(["measured, in sigmas", "preserved"], rows.items())


if __name__ == "__main__":
    run_benchmarks(argparse.ArgumentParser(description=__doc__), {"photometry": measure_photometry})
