"""Compare two installations of hsa bitwise: python bench/check_reproducibility.py DIRECTORY DIRECTORY

Each directory holds a built package `hsa`, as site-packages does. Run this after a change that should alter
no result. It prints the calls that differ, and fails if there are any.
"""

import hashlib
import itertools
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import dask.array
import numpy as np


def build_data_cases(hsa):
    """Return the arguments that describe each kind of data, by name."""
    rng = np.random.default_rng(0)

    def make_noisy_scene(*shape, channels=None):
        clean = hsa.scenes.regions(shape, 1, channels=channels)
        return clean + 12 * rng.normal(size=clean.shape)

    g, missing_mask = make_noisy_scene(48, 56), rng.random((48, 56)) < 0.2
    counts = rng.poisson(np.maximum(hsa.scenes.regions((48, 56), 2), 0) / 60)
    return {
        "grey": {"g": g, "sigma": 12},
        "blind": {"g": g},
        "colour": {"g": make_noisy_scene(32, 40, channels=3), "sigma": 12},
        "signal": {"g": make_noisy_scene(400), "sigma": 12},
        "volume": {"g": make_noisy_scene(10, 16, 16), "sigma": 12, "spacing": (2, 1, 1)},
        "clipped": {"g": np.clip(2 * g - 128, 0, 255).astype(np.uint8), "sigma": 24},
        "holes": {"g": g, "sigma": 12, "mask": missing_mask},
        "sigma map": {"g": g, "sigma": np.where(missing_mask, 0, np.linspace(8, 16, 56))},
        "wide range": {"g": g + 1e7 * (np.arange(56) > 30), "sigma": 12},
        "counts": {"g": counts, "noise": hsa.noise.Poisson()},
        "read noise": {
            "g": rng.normal(2 * counts, 2),
            "noise": hsa.noise.Poisson(2, 0, 2, clip=(None, 9)),
        },
        "rician": {"g": np.hypot(g, 12 * rng.normal(size=g.shape)), "noise": hsa.noise.Rician()},
        "speckle": {"g": (np.abs(g) + 5) * rng.gamma(4, 0.25, g.shape), "noise": hsa.noise.Speckle(4)},
        "outliers": {
            "g": np.where(missing_mask & missing_mask[::-1], 255, g),
            "noise": hsa.noise.Gaussian(12, outliers=0.05),
        },
        "impulses": {
            "g": np.where(missing_mask & missing_mask[::-1], 999, g),
            "noise": hsa.noise.Gaussian(12, impulses=(999,)),
        },
        "stripes": {"g": g + 9 * rng.normal(size=(48, 1)), "noise": hsa.noise.Gaussian(12, row_offsets=9)},
        "mosaic": {"g": g + 40 * (np.arange(56) % 2), "noise": hsa.noise.Gaussian(12, mosaic=0.7)},
        "uneven": {"g": g, "noise": hsa.noise.Gaussian(12, variation=[[1, 2], [1, 1]], patchy=True, nodata=g[0, 0])},
        "tiny": {"g": g[:20, :30]},
        "frames": {"g": make_noisy_scene(6, 40, 40), "axes": (1, 2)},
        "blind colour": {"g": make_noisy_scene(64, 72, channels=3)},
        "blind volume": {"g": make_noisy_scene(12, 40, 40)},
        "curve": {"g": g, "noise": hsa.noise.Curve([0, 255], [8, 16], correlation=0.2)},
    }


def generate_calls(hsa):
    """Yield pairs of a name and a function that returns an array."""
    data, well = build_data_cases(hsa), hsa.priors.InSigmas(hsa.priors.Well(1, 3))

    def run_sampler(**arguments):
        sampler = hsa.Sampler(**arguments, prior=well).run(np.linspace(2, 0.5, 14))
        return np.append(np.float64(sampler.state), sampler.energy)

    def run_posterior(effort=0.2, **arguments):
        result = hsa.posterior(**arguments, effort=effort, samples=1)
        return np.stack([result.mean, result.std, *result.samples, *result.interval()])

    for name, arguments in data.items():
        yield f"restore, {name}", partial(hsa.restore, **arguments, fill=True, strength=1.1)
        yield f"map, {name}", partial(hsa.restore, **arguments, prior=well, estimate="map")
        yield f"posterior, {name}", partial(run_posterior, **arguments)
        yield f"Sampler, {name}", partial(run_sampler, **arguments)
    for prior in hsa.priors.NAMES:
        for name, effort in ("grey", 0.3), ("grey", 2), ("colour", 0.5), ("volume", 0.1), ("signal", 1):
            yield f"{prior}, {name}, effort {effort}", partial(hsa.restore, **data[name], prior=prior, effort=effort)
        yield f"{prior}, map", partial(hsa.restore, **data["grey"], prior=prior, estimate="map", effort=0.2)
    for name, effort in itertools.product(("grey", "colour", "volume", "signal"), (0.01, 0.04, 0.08, 1, 3.5)):
        yield f"auto, {name}, effort {effort}", partial(hsa.restore, **data[name], effort=effort)
        yield f"posterior, {name}, effort {effort}", partial(run_posterior, **data[name], effort=effort)
    for name, ndim in ("grey", 2), ("blind", 2), ("colour", 2), ("counts", 2), ("signal", 1), ("volume", 3):
        psf = np.ones((3,) * ndim)
        yield f"psf, {name}", partial(hsa.restore, **data[name], psf=psf)
        yield f"psf, posterior, {name}", partial(run_posterior, **data[name], psf=psf)
    yield "posterior, own prior", partial(run_posterior, **data["holes"], prior=well, fill=True)
    yield "map, effort 2", partial(hsa.restore, **data["grey"], prior=well, estimate="map", effort=2)
    yield "psf, large", partial(hsa.restore, np.tile(data["grey"]["g"], (6, 5)), 12, psf=np.eye(3), effort=0.2)
    yield "auto, large", partial(hsa.restore, np.tile(data["grey"]["g"], (11, 12)), effort=0.4)
    stack = np.tile(data["grey"]["g"], (70, 8, 8)).astype(np.float32)
    stack += np.random.default_rng(1).standard_normal(stack.shape, np.float32)
    yield (
        "Dask sample",
        lambda: np.frombuffer(repr(hsa.estimate_noise(dask.array.from_array(stack), axes=(1, 2))).encode(), np.uint8),
    )
    yield "Dask", lambda: hsa.restore(dask.array.from_array(stack[:3], 200), axes=(1, 2), effort=0.1).compute()
    large = np.tile(data["grey"]["g"], (12, 20))
    large[100:400, 300:700] = np.nan
    yield "blocks", partial(hsa.restore, large, 12, prior="depth", effort=0.1, fill=True)
    yield "init", partial(hsa.restore, **data["grey"], init=np.where(data["holes"]["mask"], np.nan, 100))
    yield "restore_bilbro", partial(hsa.restore_bilbro, **data["grey"])


def print_digests(directory):
    import hsa

    if not Path(hsa.__file__).is_relative_to(directory):
        sys.exit(f"{directory} holds no package hsa")
    print(json.dumps({name: hashlib.sha256(call().tobytes()).hexdigest() for name, call in generate_calls(hsa)}))


def compute_digests(directory):
    directory = str(Path(directory).resolve())
    command = [sys.executable, __file__, "--digests", directory]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": directory}))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    if sys.argv[1] == "--digests":
        print_digests(sys.argv[2])
    else:
        first, second = map(compute_digests, sys.argv[1:])
        different = [name for name in first if first[name] != second.get(name)]
        print(*different, f"{len(first) - len(different)} of {len(first)} calls are bitwise equal", sep="\n")
        sys.exit(bool(different))
