"""Write stored/VERSION with a released hsa on the import path: python make.py CLONE_OF_THAT_RELEASE

The output represents users' data, so it is generated once for each release and never again. This script calls the
released API, not today's.
"""

import contextlib
import io
import json
import lzma
import pickle
import re
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import stored_values
import tifffile
import xarray
import zarr
from PIL import Image
from scipy import ndimage

import hsa
from hsa import files, noise, priors
from hsa.cli import main

VERSION = hsa.__version__.rsplit(".", 1)[0]
OUTPUT_DIRECTORY = stored_values.STORED_DIRECTORY / VERSION
# The output suffixes for each input file.
CONVERSIONS = {
    "grey.png": "png jpg pgm npy tif ome.tif zarr ome.zarr",
    "rgb.png": "jpg ppm zarr",
    "rgba.png": "png pam tif zarr",
    "grey_alpha.png": "zarr",
    "volume.npy": "tif zarr",
    "signal.npy": "zarr",
    "imagej.tif": "tif zarr",
    "pages.tif": "zarr",
    "shaped.tif": "zarr",
    "map.tif": "tif zarr",
    "set2.zarr": "zarr",
    "set3.zarr": "zarr tif",
    "pyramid.zarr": "zarr",
    "group.zarr": "zarr",
}
CONVERSIONS_SINCE_0_2 = {
    "grey.png": "nii fits",
    "volume.npy": "nii.gz fits.gz fz mrc mrcs ome.zarr",
    "imagej.tif": "ome.tif ome.zarr nii",
    "stack.tif": "nii fits mrc",
    "map.tif": "fits",
}


def write_pickles():
    g = np.random.default_rng(0).normal(50, 5, (6, 8))
    numbers = {key: value for key, value in priors.named("smooth").numbers.items() if "rule" not in key}
    options = {"samples": 2, "statistic": np.mean, "effort": 0.1}
    results = {
        "posterior": hsa.posterior(g, noise=noise.Poisson(0.5, 1), prior=priors.Well(5, 3), **options),
        "annealed": hsa.anneal(abs, 5.0, lambda x, rng: (x + rng.normal(), 0.0), [1.0, 0.5, 0.1]),
    }
    if VERSION != "0.1":
        results["posterior, built-in prior"] = hsa.posterior(np.ma.masked_greater(g, 55), 5, **options)
    values = {
        **stored_values.build_noise_models(VERSION),
        **stored_values.build_priors(VERSION),
        **stored_values.build_generators(VERSION),
        **stored_values.build_acceptance_rules(VERSION),
        **results,
        "own numbers": priors.Tuned("smooth", numbers | {"axis.weight": 0.5}),
        "members": {name: dict(vars(result)) for name, result in results.items()},
        "interval": results["posterior"].interval(),
    }
    (OUTPUT_DIRECTORY / "values.pickle.xz").write_bytes(lzma.compress(pickle.dumps(values)))


def write_noise_text():
    rng, ramp = np.random.default_rng(0), np.broadcast_to(np.linspace(5, 400, 192), (192, 192))
    images = {
        "white": rng.normal(ramp, 5),
        "colour": rng.normal(ramp[..., None], [3, 6, 12]),
        "counts": 2.0 * rng.poisson(ramp / 2),
        "curve": rng.normal(ramp, 1 + (ramp / 100) ** 2),
    }
    if VERSION != "0.1":
        white, uniform = 5 * rng.normal(size=ramp.shape), rng.random(ramp.shape)
        images |= {
            "spectrum": ramp + 3 * ndimage.gaussian_filter(white, 0.8),
            "variation": 200 + white * np.linspace(1, 3, 192)[:, None],
            "patchy": 200 + white * (ramp > 150),
            "stripes": ramp + white + 5 * rng.normal(size=192) + 5 * rng.normal(size=(192, 1)),
            "mosaic": ramp * np.tile([[0.5, 1], [1, 0.6]], (96, 96)) + white,
            "nodata": np.where(ramp < 60, -9999.5, ramp + white),
            "impulses": np.where(uniform < 0.06, 999.0 * (uniform < 0.03), 300 + ramp + white),
            "speckle": ramp * rng.gamma(8, 1 / 8, ramp.shape),
        }
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        for name, image in images.items():
            np.save(f"{name}.npy", image)
            assert main(["noise", f"{name}.npy"]) == 0
    (OUTPUT_DIRECTORY / "noise.txt").write_text(stdout.getvalue())


def write_examples(clone):
    pattern = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
    pages = [clone / "README.md", *sorted(clone.glob("docs/*.md"))]
    examples = {page.name: sources for page in pages if (sources := pattern.findall(page.read_text()))}
    (OUTPUT_DIRECTORY / "examples.json").write_text(json.dumps(examples, indent=1) + "\n")


def write_input_files():
    rng = np.random.default_rng(0)

    def draw_pixels(*shape, dtype="u1"):
        return rng.normal(100, 10, shape).astype(dtype)

    for name, channels in {"grey": (), "rgb": (3,), "rgba": (4,), "grey_alpha": (2,)}.items():
        Image.fromarray(draw_pixels(6, 7, *channels)).save(f"{name}.png")
    np.save("volume.npy", draw_pixels(5, 6, 7, dtype="f4"))
    np.save("signal.npy", draw_pixels(30, dtype="f8"))

    def write_imagej(name, axes, *shape):
        metadata = {"axes": axes, "spacing": 2, "unit": "um"}
        tifffile.imwrite(name, draw_pixels(*shape, dtype="u2"), imagej=True, resolution=(4, 4), metadata=metadata)

    write_imagej("imagej.tif", "TZCYX", 2, 3, 2, 6, 7)
    tifffile.imwrite("pages.tif", draw_pixels(5, 6, 7), metadata=None)
    tifffile.imwrite("shaped.tif", draw_pixels(2, 5, 6, 7))
    tifffile.imwrite("map.tif", draw_pixels(6, 7, dtype="i2"), extratags=[(42113, "s", 0, "100")])
    encoding = {"heat": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}}
    variables = {name: (("time", "y", "x"), draw_pixels(2, 6, 7, dtype="f4")) for name in ("heat", "rain")}
    for zarr_format in (2, 3):
        xarray.Dataset(variables).to_zarr(f"set{zarr_format}.zarr", zarr_format=zarr_format, encoding=encoding)
    scales = [{"path": str(n), "coordinateTransformations": [{"type": "scale", "scale": [2**n] * 2}]} for n in (0, 1)]
    attributes = {"multiscales": [{"axes": [{"name": name, "type": "space"} for name in "yx"], "datasets": scales}]}
    group = zarr.open_group("pyramid.zarr", zarr_format=2, attributes=attributes)
    group["0"], group["1"] = draw_pixels(12, 14), draw_pixels(6, 7)
    group = zarr.open_group("group.zarr")
    group["one"], group["other"] = draw_pixels(6, 7), draw_pixels(8, 9)
    write_imagej("stack.tif", "ZYX", 5, 6, 7)


def write_archive():
    """Write written.zip: each output of `hsa restore`, and beside it a .npz of its images."""
    write_input_files()
    Path("out").mkdir()
    selections = {} if VERSION == "0.1" else {"group.zarr": ["one", "other"]}
    for source, suffixes in [*CONVERSIONS.items(), *(CONVERSIONS_SINCE_0_2.items() if VERSION != "0.1" else ())]:
        for suffix in suffixes.split():
            flags = [f"--array={name}" for name in selections.get(source, ())]
            if source == "stack.tif" or (
                source in ("rgba.png", "imagej.tif", "set3.zarr") and suffix in ("tif", "zarr")
            ):
                flags.append("--uncertainty")
            assert main(["restore", source, "-o", f"out/{Path(source).stem}.{suffix}", "--sigma", "5", *flags]) == 0
    assert main(["restore", "out/imagej.zarr", "-o", "out/imagej_by_zarr.tif", "--sigma", "0"]) == 0
    for path in list(Path("out").iterdir()):
        document = files.read(path, arrays=selections[path.name]) if path.name in selections else files.read(path)
        np.savez(f"{path}.npz", *(np.asarray(image.data) for image in document.pictures))
    shutil.make_archive(str(OUTPUT_DIRECTORY / "written"), "zip", "out")


if __name__ == "__main__":
    OUTPUT_DIRECTORY.mkdir()
    write_examples(Path(sys.argv[1]))
    write_pickles()
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        write_noise_text()
        write_archive()
