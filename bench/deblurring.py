"""Deblurring against bm3d_deblurring and Richardson-Lucy: python bench/deblurring.py [--images DIR] [NAME ...]

DIR/blur holds shake_kernels.npz and bars_gt.tif with bars_psf.tif. Without DIR, generated ones replace them.
DIR/instruments holds the real shakes.
The baselines' results take a few minutes, and are cached in bench/out/cache.
"""

import itertools
import sys
import time

import images
import numpy as np
import report
import tifffile
from caching import call_cached
from scipy import fft, ndimage, signal
from skimage import data, io, registration, restoration

import hsa
from hsa.scenes import psnr, regions

sys.path.append(str(report.ROOT / "tests"))
from support import deconvolution_cases

SIGMAS = (2.55, 7.65)
SIDE, MARGIN, UNSCORED_BORDER = 156, 12, 24  # of a crop; of the scene around it; and of its border
IMAGES_PER_CONDITION = 2  # images of each kind for each kernel and sigma, in rotation
POINT_SNRS, PAIR_DISTANCES, SKY_COUNTS = (10, 30, 1000), (2, 2.5, 3, 4), 100
RICHARDSON_LUCY_ITERATIONS = (50, 500)  # scikit-image's default, and ten times that


def make_gaussian_psf(width):
    line = np.exp(-((np.arange(-round(4 * width), round(4 * width) + 1) / width) ** 2) / 2)
    return np.outer(line, line) / line.sum() ** 2


def make_disc_psf(radius):
    inside = np.hypot(*(np.indices((2 * radius + 1,) * 2) - radius)) <= radius
    return inside / inside.sum()


def make_shake_psf():
    time = np.linspace(0, 1, 400)
    path = 6 * np.sin(4 * time) * np.cos(3 * time), 14 * time**1.5 - 7
    histogram = ndimage.gaussian_filter(np.histogram2d(*path, 19, [(-9.5, 9.5)] * 2)[0], 0.5)
    return histogram / histogram.sum()


def make_wide_field_psf(shape=(19, 31, 31), aperture=0.2, side=96):
    """Return the image of a point through a round pupil, at each defocus. `aperture` is in cycles a pixel."""
    radius = np.hypot(*np.meshgrid(*[np.fft.fftfreq(side)] * 2))
    depth = (np.arange(shape[0]) - shape[0] // 2)[:, None, None]
    pupil = (radius < aperture) * np.exp(2j * np.pi * 1.5 * depth * np.sqrt(np.abs((1.1 * aperture) ** 2 - radius**2)))
    intensity = np.roll(np.abs(np.fft.ifft2(pupil)) ** 2, shape[1] // 2, (1, 2))[:, : shape[1], : shape[2]]
    return intensity / intensity.sum()


def make_filaments(shape=(24, 64, 64), count=9):
    rng, volume = np.random.default_rng(4), np.zeros(shape)
    for _ in range(count):
        path = np.cumsum(ndimage.gaussian_filter1d(rng.normal(size=(3, 900)), 90), 1)
        path = (path - path.mean(1, keepdims=True)) / np.abs(path).max() * 0.45 + rng.uniform(0.35, 0.65, (3, 1))
        volume[tuple(np.clip(path.T * shape, 2, np.subtract(shape, 3)).astype(int).T)] = rng.uniform(0.6, 1)
    return ndimage.gaussian_filter(volume, 0.6)


def load_psfs(image_directory):
    shakes = (
        {"shake": make_shake_psf()}
        if image_directory is None
        else dict(np.load(image_directory / "blur" / "shake_kernels.npz"))
    )
    return {"Gaussian": make_gaussian_psf(1.6), "disc": make_disc_psf(4)} | {
        name: k / k.sum() for name, k in shakes.items()
    }


def compute_interior_psnr(f, truth):
    inside = (slice(UNSCORED_BORDER, -UNSCORED_BORDER),) * 2
    return psnr(f[inside], truth[inside])


def compute_border_psnr(f, truth):
    outer = np.pad(np.zeros(np.subtract(truth.shape, 16), bool), 8, constant_values=True)
    return psnr(f[outer], truth[outer])


def run_bm3d(truth, psf, sigma):
    """Return its result under the circular blur that it assumes."""
    import bm3d

    np.trapz = np.trapezoid  # noqa: NPY201  (bm3d calls it)
    profile = bm3d.BM3DProfile()
    profile.num_threads = 1
    g = images.add_gaussian_noise("blurred", ndimage.convolve(truth, psf, mode="wrap"), sigma)
    return 255 * bm3d.bm3d_deblurring(g[..., None] / 255, sigma / 255, psf, profile).squeeze()


def simulate_blur(scene, psf, sigma):
    """Return the truth and the data, without the `MARGIN` of `scene`."""
    crop = (slice(MARGIN, -MARGIN),) * 2
    return scene[crop], images.add_gaussian_noise("blurred", ndimage.convolve(scene, psf)[crop], sigma)


def select_most_textured_crop(image):
    side = SIDE + 2 * MARGIN
    crops = np.lib.stride_tricks.sliding_window_view(image, (side, side))[:: side // 3, :: side // 3]
    return max((crop for row in crops for crop in row), key=np.std)


def generate_cases(image_directory, count):
    """Yield each kind of image, and a list of scenes with their psf and sigma."""
    conditions = list(itertools.product(load_psfs(image_directory).values(), SIGMAS))
    for kind, scenes in images.load_collections(image_directory).items():
        if kind in ("hard edges", "graphics", "photographs"):
            crops = [select_most_textured_crop(scene) for scene in scenes.values()]
            index_pairs = itertools.product(range(len(conditions)), range(min(count, len(crops))))
            yield kind, [(crops[(7 * c // 2 + k) % len(crops)], *conditions[c]) for c, k in index_pairs]


def measure_quality(image_directory):
    rows = []
    for kind, problems in generate_cases(image_directory, IMAGES_PER_CONDITION):
        scores = []
        for scene, psf, sigma in problems:
            truth, g = simulate_blur(scene, psf, sigma)
            f, blind = hsa.restore(g, sigma, psf=psf), hsa.restore(g, psf=psf)
            score = compute_interior_psnr(f, truth)
            baseline = compute_interior_psnr(call_cached("bm3d_deblurring", run_bm3d, truth, psf, sigma), truth)
            border = compute_border_psnr(f, truth) - compute_border_psnr(g, truth)
            scores.append(
                [
                    compute_interior_psnr(g, truth),
                    baseline,
                    score,
                    compute_interior_psnr(blind, truth),
                    score - baseline,
                    border,
                ]
            )
        means, minima = np.mean(scores, 0), np.min(scores, 0)
        gains = (f"{mean:+.2f} ({low:+.2f})" for mean, low in zip(means[4:], minima[4:], strict=True))
        rows.append([kind, *(f"{x:.2f}" for x in means[:4]), *gains])
    header = ["dB", "input", "`bm3d_deblurring`", "`hsa`", "`hsa`, no sigma", "over the baseline (minimum)"]
    return report.Table([*header, "outer 8 pixels, over the input (minimum)"], rows)


def measure_wrong_width(image_directory):
    rows, factors = [], (0.85, 1, 1.15)
    for kind, problems in generate_cases(image_directory, 1):
        scores = []
        for (scene, _, sigma), width in zip(problems, (1.2, 1.2, 2, 2, 2.8, 2.8), strict=False):
            truth, g = simulate_blur(scene, make_gaussian_psf(width), sigma)
            results = (hsa.restore(g, sigma, psf=make_gaussian_psf(width * factor)) for factor in factors)
            scores.append([psnr(f, truth) - psnr(g, truth) for f in results])
        rows.append([kind, *(f"{np.mean(x):+.2f} ({np.min(x):+.2f})" for x in np.transpose(scores))])
    return report.Table(["dB over the input (minimum)", "psf 15% too narrow", "right", "15% too wide"], rows)


def measure_speed():
    rows, psf = [], make_shake_psf()
    for name, scene in {"hard edges": regions((512, 512), 1), "photograph": data.camera().astype(float)}.items():
        truth, g = simulate_blur(np.pad(scene, MARGIN, "reflect"), psf, SIGMAS[0])
        g, seconds = np.float32(g), []
        for _ in range(3):
            start = time.process_time()
            hsa.restore(g, SIGMAS[0], psf=psf, workers=1)
            seconds.append(time.process_time() - start)
        start = time.process_time()
        run_bm3d(truth, psf, SIGMAS[0])
        baseline = time.process_time() - start
        rows.append([name, f"{baseline:.1f}", f"{min(seconds):.2f}", f"{baseline / min(seconds):.1f}"])
    return report.Table(["512x512, seconds of CPU", "`bm3d_deblurring`", "`hsa`", "ratio"], rows)


def iterate_richardson_lucy(counts, psf):
    """Yield the iterates of scikit-image's `richardson_lucy`, which itself returns only the last."""
    padded_shape = [fft.next_fast_len(n + side // 2, True) for n, side in zip(counts.shape, psf.shape, strict=True)]
    inside = tuple(slice(side // 2, side // 2 + n) for n, side in zip(counts.shape, psf.shape, strict=True))
    transfer, adjoint_transfer = (fft.rfftn(kernel, padded_shape) for kernel in (psf, np.flip(psf)))
    f = np.full(counts.shape, 0.5, np.float32)
    while True:
        ratio = counts / (fft.irfftn(transfer * fft.rfftn(f, padded_shape), padded_shape)[inside] + 1e-12)
        f = f * fft.irfftn(adjoint_transfer * fft.rfftn(ratio, padded_shape), padded_shape)[inside]
        f[f < 1e-20] = 0  # denormal numbers are slow
        yield f


def measure_richardson_lucy(truth, counts, psf):
    """Return the highest PSNR, and its iteration."""
    best = (-np.inf, 0)
    for k, f in enumerate(iterate_richardson_lucy(counts, psf), 1):
        if k == 5:
            assert np.allclose(f, restoration.richardson_lucy(counts, psf, k, clip=False), atol=1e-3 * f.max())
        best = max(best, (psnr(f, truth, truth.max()), k))
        if k > best[1] + 20:
            return best


def simulate_counts(truth, psf, peak):
    """Return the truth in photons, and counts with a maximum mean of `peak`. The stack is zero-padded."""
    start = [n // 2 for n in psf.shape]
    intensity = signal.fftconvolve(truth, psf)[tuple(slice(s, s + n) for s, n in zip(start, truth.shape, strict=True))]
    scale = peak / intensity.max()
    return truth * scale, np.float32(np.random.default_rng(0).poisson(np.maximum(intensity, 0) * scale))


def measure_stack(image_directory):
    if image_directory is None:
        truth, psf = make_filaments(), make_wide_field_psf()
    else:
        truth, psf = (
            np.float64(tifffile.imread(image_directory / "blur" / f"bars_{name}.tif")) for name in ("gt", "psf")
        )
    # Of odd size, as scikit-image centres an even psf differently.
    psf, rows = np.float32(np.pad(psf, [(0, 1 - n % 2) for n in psf.shape]) / psf.sum()), []
    for peak in (30, 300):
        photons, counts = simulate_counts(truth, psf, peak)
        score = psnr(hsa.restore(counts, psf=psf, noise=hsa.noise.Poisson()), photons, photons.max())
        baseline, iterations = call_cached("richardson_lucy_best", measure_richardson_lucy, photons, counts, psf)
        input_score = psnr(counts, photons, photons.max())
        rows.append(
            [
                peak,
                f"{input_score:.2f}",
                f"{baseline:.2f} ({iterations:.0f})",
                f"{score:.2f}",
                f"{score - baseline:+.2f}",
            ]
        )
    return report.Table(["counts at the peak", "input", "Richardson-Lucy (iterations)", "`hsa`", "gain"], rows)


def measure_sweep():
    """Constants were tuned on cases 0 to 335, of which the tests have the first 84."""
    rows = []
    for exact in (True, False):
        gains = []
        for index in range(336, 420):
            _, truth, arguments = deconvolution_cases.make_sweep_case(index, exact=exact)
            gains.append(psnr(hsa.restore(**arguments), truth) - psnr(arguments["g"], truth))
        label = "exact" if exact else "15% too narrow or too wide"
        rows.append([label, f"{np.mean(gains):+.2f}", f"{min(gains):+.2f}", np.count_nonzero(np.less(gains, 0))])
    return report.Table(["psf", "mean dB over the input", "minimum", "cases below the input, of 84"], rows)


def compute_registered_psnr(f, truth):
    inside = (slice(20, -20),) * 2
    shift = registration.phase_cross_correlation(truth[inside], f[inside], upsample_factor=8)[0]
    return psnr(ndimage.shift(f, shift, mode="nearest")[inside], truth[inside])


def measure_real_shakes(image_directory):
    rows, sigmas = [], (0.7, 1, 1.4, 2, 2.8)
    for path in sorted((image_directory / "instruments").glob("shake_*_gt.png")):
        truth, g, psf = (np.float32(io.imread(str(path).replace("_gt.", f"_{x}."))) for x in ("gt", "noisy", "psf"))
        psf = psf if "k4" in path.name else psf[::-1, ::-1]  # as they are stored
        scores = [compute_registered_psnr(hsa.restore(g, sigma, psf=psf), truth) for sigma in sigmas]
        blind, best = compute_registered_psnr(hsa.restore(g, psf=psf), truth), f"{max(scores):.2f}"
        name, input_score = path.stem.split("_")[1], compute_registered_psnr(g, truth)
        rows.append([name, f"{input_score:.2f}", f"{best} ({sigmas[np.argmax(scores)]})", f"{blind:.2f}"])
    return report.Table(["dB", "input", "`hsa`, best sigma", "`hsa`, no sigma"], rows)


def simulate_points(ndim, snr, offsets):
    """Return cell centres, the psf, a point's flux, and counts of one point at each of `offsets` from each centre."""
    rng, (shape, step) = np.random.default_rng(0), ((144, 144), 24) if ndim == 2 else ((20, 80, 80), 20)
    psf = deconvolution_cases.render_stars([(6,) * ndim], 1, (13,) * ndim)
    centres, flux = (
        deconvolution_cases.draw_star_positions(shape, step, rng),
        snr * np.sqrt(SKY_COUNTS / np.sum(psf**2)),
    )
    positions = np.concatenate([centres + np.eye(ndim)[-1] * offset for offset in offsets])
    return (
        centres,
        psf,
        flux,
        np.float32(rng.poisson(SKY_COUNTS + deconvolution_cases.render_stars(positions, flux, shape))),
    )


def restore_points(counts, psf):
    """Yield the results of Richardson-Lucy and of `hsa`. The former gets mirrored borders, which it needs."""
    for iteration_count in RICHARDSON_LUCY_ITERATIONS:
        yield call_cached("richardson_lucy", run_richardson_lucy, counts, psf, iteration_count)
    yield hsa.restore(counts, psf=psf, noise=hsa.noise.Poisson())


def run_richardson_lucy(counts, psf, iteration_count):
    padded = restoration.richardson_lucy(np.pad(counts, 12, "reflect"), np.float32(psf), iteration_count, clip=False)
    return padded[(slice(12, -12),) * counts.ndim]


POINT_METHODS = [*(f"Richardson-Lucy, {count}" for count in RICHARDSON_LUCY_ITERATIONS), "`hsa`"]


def measure_flux():
    rows = []
    for ndim, snr in itertools.product((2, 3), POINT_SNRS):
        centres, psf, flux, counts = simulate_points(ndim, snr, [0])
        cells = []
        for f in restore_points(counts, psf):
            ratios = deconvolution_cases.measure_fluxes(f - SKY_COUNTS, centres) / flux
            interior = f[(slice(4, -4),) * ndim]
            cells.append(
                f"{ratios.mean():.2f} ± {ratios.std():.2f} ({(interior.min() - SKY_COUNTS) / SKY_COUNTS**0.5:.1f})"
            )
        rows.append([f"{'stars' if ndim == 2 else 'beads'}, S/N {snr}", *cells])
    return report.Table(["flux over the truth (lowest pixel, in sigmas)", *POINT_METHODS], rows)


def measure_pairs():
    """A pair is separated if the result between its points is below 0.8 of that at the fainter one."""
    rows = []
    for ndim, snr, distance in [*itertools.product([2], (30, 1000), PAIR_DISTANCES), (3, 100, 2), (3, 100, 2.5)]:
        centres, psf, _, counts = simulate_points(ndim, snr, [-distance / 2, distance / 2])
        points = [(centres + np.eye(ndim)[-1] * distance * side).T for side in (-0.5, 0, 0.5)]
        cells = []
        for f in restore_points(counts, psf):
            left, middle, right = (ndimage.map_coordinates(f - SKY_COUNTS, x, order=1) for x in points)
            cells.append(f"{np.mean(middle < 0.8 * np.minimum(left, right)):.0%}")
        rows.append([f"{'stars' if ndim == 2 else 'beads'}, S/N {snr}", distance, *cells])
    return report.Table(["pairs separated", "distance in pixels", *POINT_METHODS], rows)


def measure_coverage(image_directory):
    rows = []
    for kind, scenes in images.load_collections(image_directory).items():
        crops, fractions = [select_most_textured_crop(scene) for scene in scenes.values()], []
        psfs = make_gaussian_psf(1.5), make_disc_psf(3), make_shake_psf()
        for k, (psf, sigma) in enumerate(itertools.product(psfs, (2, 8))):
            truth, g = simulate_blur(crops[k % len(crops)], psf, sigma)
            low, high = hsa.posterior(g, sigma, psf=psf, samples=0).interval(0.9)
            fractions.append(np.mean((low <= truth) & (truth <= high)))
        rows.append([kind, *(f"{x:.0%}" for x in (np.mean(fractions), min(fractions), max(fractions)))])
    return report.Table(["pixels inside the 90% interval", "mean of 6 crops", "minimum", "maximum"], rows)


def save_figures():
    psf = make_shake_psf()
    truth, g = simulate_blur(data.camera()[60:340, 130:410].astype(float), psf, SIGMAS[0])
    displayed = g.copy()
    displayed[: 3 * len(psf), : 3 * len(psf)] = np.kron(psf / psf.max() * 255, np.ones((3, 3)))
    f = hsa.restore(g, psf=psf)
    report.save_panels("shaken.png", {"truth": truth, "shaken, and its psf": displayed, "restored": f})

    psf = make_wide_field_psf()
    photons, counts = simulate_counts(make_filaments(), psf, 300)
    f = hsa.restore(counts, psf=psf, noise=hsa.noise.Poisson())
    views = {}
    for name, volume in {"truth": photons, "counts": counts, "restored": f}.items():
        views[name] = np.vstack([volume.max(0), np.full((1, volume.shape[2]), volume.max()), volume.max(1)])
        views[name] /= volume.max()
    report.save_panels("stack.png", views, limits=(0, 1))


BENCHMARKS = {
    "deblurring_quality": measure_quality,
    "deblurring_wrong_width": measure_wrong_width,
    "deblurring_sweep": measure_sweep,
    "deblurring_shakes": measure_real_shakes,
    "deblurring_flux": measure_flux,
    "deblurring_pairs": measure_pairs,
    "deblurring_coverage": measure_coverage,
    "deblurring_speed": measure_speed,
    "deblurring_stack": measure_stack,
    "figures": save_figures,
}

if __name__ == "__main__":
    report.run_benchmarks(images.make_image_parser(__doc__), BENCHMARKS)
