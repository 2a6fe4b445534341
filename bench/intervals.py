"""The coverage and the width of the 90% intervals of `posterior`: at pixels, for box means, and for spots."""

import sys
from pathlib import Path

import numpy as np
from images import add_gaussian_noise, load_collections, make_image_parser
from report import Table, run_benchmarks

import hsa

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # The tests assert bounds on the same measurements.
from support import coverage


def generate_image_rows(image_directory):
    def measure_image(name, truth, sigma):
        return coverage.measure_image_coverage(add_gaussian_noise(name, truth, sigma), truth, sigma)

    for kind, images in load_collections(image_directory).items():
        for sigma in coverage.SIGMAS:
            results = [measure_image(name, image[:500, :500], sigma) for name, image in images.items()]
            cells = (f"{100 * fraction:.0f} ({width:.2f})" for fraction, width in np.nanmean(results, 0).T)
            yield kind, sigma, *cells, f"{100 * min(fractions[0] for fractions, _ in results):.0f}"


def generate_spot_rows():
    for peak in (2, 4, 10):
        results = coverage.measure_spot_coverage(peak)
        yield peak, *(f"{100 * is_covered.mean():.0f} ({widths.mean():.2f})" for is_covered, widths in results)


def generate_data_case_rows(seed_count=3, box_side=9):
    def measure_case(truth, arguments):
        result = hsa.posterior(**arguments, samples=0, statistic=lambda f: coverage.compute_box_means(f, box_side))
        pixels, _ = coverage.evaluate_pixel_intervals(result, truth)
        boxes, _ = coverage.evaluate_trace_intervals(result, coverage.compute_box_means(truth, box_side))
        return pixels.mean(), boxes.mean()

    cases = [coverage.build_data_cases(seed) for seed in range(seed_count)]
    for name in cases[0]:
        yield name, *(f"{100 * fraction:.0f}" for fraction in np.mean([measure_case(*case[name]) for case in cases], 0))


def measure_images(image_directory):
    box_columns = [f"{side}x{side} means" for side in coverage.BOX_SIDES]
    header = ["% covered (width)", "sigma", "pixels", "edge pixels", *box_columns, "worst image"]
    return Table(header, generate_image_rows(image_directory))


def measure_spots():
    header = ["spots: peak in sigmas", "% of peaks covered (width)", "% of fluxes covered (width)"]
    return Table(header, generate_spot_rows())


def measure_data_cases():
    return Table(["data", "% of pixels covered", "% of means over 9 along each axis"], generate_data_case_rows())


BENCHMARKS = {"coverage_images": measure_images, "coverage_spots": measure_spots, "coverage_data": measure_data_cases}

if __name__ == "__main__":
    run_benchmarks(make_image_parser(__doc__), BENCHMARKS)
