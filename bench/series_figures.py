"""The pictures of docs/series.md, from generated data."""

import argparse

import numpy as np
from report import run_benchmarks, save_panels
from scipy import ndimage

import hsa


def save_comparison(name, truth, g, index, limits, **keywords):
    """Show the image at `index` of a series along the first axis."""
    results = {
        "data": g,
        "independent frames": hsa.restore(g, axes=tuple(range(1, g.ndim)), **keywords),
        "series_axis=0": hsa.restore(g, series_axis=0, **keywords),
    }
    panels = {
        f"{title}, {hsa.scenes.psnr(x * 255 / limits[1], truth * 255 / limits[1]):.1f} dB": x[index]
        for title, x in results.items()
    }
    save_panels(f"series-{name}.png", panels | {"truth": truth[index]}, limits=limits)


def save_series_figures():
    rng = np.random.default_rng(0)
    texture = ndimage.gaussian_filter(rng.normal(size=(128, 128)), 1.2)
    scene = hsa.scenes.demo(128) + 15 * texture / texture.std()
    video = np.stack([ndimage.shift(scene, (-0.7 * t, -1.6 * t))[:96, :96] for t in range(12)])
    save_comparison("video", video, rng.normal(video, 30), 6, (0, 255))

    y, x = np.mgrid[:64, :64]
    rate = np.full((80, 64, 64), 2.0)
    for row, column in rng.uniform(4, 60, (14, 2)):
        trace = np.convolve(10 * (rng.random(80) < 0.05), np.exp(-np.arange(20) / 4))[:80]
        rate += (2 + trace[:, None, None]) / (1 + np.exp(3 * (np.hypot(y - row, x - column) - 3.5)))
    save_comparison("time-lapse", rate, rng.poisson(rate).astype(float), 40, (0, 18), noise=hsa.noise.Poisson())

    abundance, bands = scene[:96, :96] / 255, np.linspace(0, 1, 48)[:, None, None]
    cube = abundance * (150 + 80 * np.sin(5 * bands)) + (1 - abundance) * 60 * bands
    sigma = rng.uniform(10, 40, bands.shape)
    save_comparison("spectra", cube, rng.normal(cube, sigma), int(sigma[:24].argmax()), (0, 255))

    directions = rng.normal(size=(32, 3, 1, 1, 1))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    _, y, x = np.mgrid[:6, -20:20, -20:20]
    angle, is_bundle = np.arctan2(y, x), np.hypot(y, x) % 9 > 4
    cosine = directions[:, 0] * np.sin(angle) - directions[:, 1] * np.cos(angle)
    dwi = 100 * np.exp(-np.where(is_bundle, 0.3 + 1.4 * cosine**2, 1))
    g = np.hypot(rng.normal(dwi, 14), rng.normal(0, 14, dwi.shape))
    save_comparison("diffusion", dwi, g, (0, 3), (0, 100), noise=hsa.noise.Rician())


if __name__ == "__main__":
    run_benchmarks(argparse.ArgumentParser(description=__doc__), {"series_figures": save_series_figures})
