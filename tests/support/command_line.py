"""Run the `hsa` command quickly, and read what it wrote."""

from pathlib import Path

import numpy as np
from PIL import Image

from hsa.cli import main

QUICK = {"prior": "pairs", "effort": 0.2}


def make_step_image(shape=(40, 48), sigma=10, low=60, high=180):
    """Return an image of two intensities that meet at the middle column, without and with noise."""
    clean = np.broadcast_to(np.where(np.arange(shape[-1]) < shape[-1] // 2, low, high), shape).astype(float)
    return clean, clean + np.random.default_rng(0).normal(0, sigma, shape)


def compute_rms(error):
    return np.sqrt(np.mean(np.square(error, dtype=float)))


def run_restore(line):
    return main(["restore", "--prior", "pairs", "--effort", "0.2", *line.split()])


def read_pixels(name):
    with Image.open(name) as image:
        return np.asarray(image)


def list_files():
    return sorted(path.as_posix() for path in Path().rglob("*"))


def make_noisy_image(shape, dtype="u1", **levels):
    return make_step_image(shape, **levels)[1].round().astype(dtype)


def read_all_files():
    """Return every path under the working directory, with the bytes of each file."""
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def capture_error(line, capsys):
    """Assert that a command fails and changes no file. Return its one line of standard error."""
    before = read_all_files()
    capsys.readouterr()
    assert run_restore(line) == 1 and read_all_files() == before
    (message,) = capsys.readouterr().err.splitlines()
    return message
