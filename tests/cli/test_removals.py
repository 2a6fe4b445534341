"""The command names what it removes beyond ordinary noise, and prints each hypothesis in a form that it reads."""

import numpy as np
import pytest
from support.images import add_gaussian_noise, make_scene

import hsa
from hsa.cli import main

SCENE = make_scene(96, 96)
UNIFORM = np.random.default_rng(1).random(SCENE.shape)
NOISY = add_gaussian_noise(SCENE, 4)


@pytest.mark.parametrize(
    ("g", "expected"),
    [
        (NOISY, []),
        (np.where(UNIFORM < 0.05, 255 * (UNIFORM < 0.025), NOISY), ["impulses of 0 and 255 removed"]),
        (NOISY + 6 * (-1) ** np.arange(96), ["column stripes of {0.column_offsets:.3g} removed"]),
        (NOISY + 6 * (-1) ** np.arange(96)[:, None], ["row stripes of {0.row_offsets:.3g} removed"]),
    ],
)
def test_the_line_names_what_was_removed(g, expected, capsys):
    np.save("a.npy", g)
    assert main(["restore", "a.npy", "-o", "b.npy", "--effort", "0.05"]) == 0
    phrases = [phrase for phrase in capsys.readouterr().out.split(", ") if "removed" in phrase]
    assert phrases == [phrase.format(hsa.estimate_noise(g)) for phrase in expected]


@pytest.mark.parametrize(
    ("g", "keyword"),
    [
        (255 * np.clip((SCENE / 255) ** 2.2 / 4 + add_gaussian_noise(0 * SCENE, 0.03), 0, 1) ** 0.45, "clip_weights="),
        (np.minimum(4 * np.random.default_rng(0).poisson(SCENE * 0.28), 255), "clip=[-inf, 255]"),
        (np.where(UNIFORM < 0.0005, 240 + 10000 * UNIFORM, NOISY / 4 + 10), "spikes=True"),
    ],
)
def test_the_printed_model_gives_the_blind_result(g, keyword, capsys):
    np.save("a.npy", np.uint8(np.rint(g)))
    assert main(["noise", "a.npy"]) == 0
    model = capsys.readouterr().out.split(", ", 1)[1].strip()
    assert keyword in model
    assert main(["restore", "a.npy", "-o", "b.npy"]) == main(["restore", "a.npy", "-o", "c.npy", "--noise", model]) == 0
    assert np.abs(np.load("b.npy") - 1.0 * np.load("c.npy")).mean() < 0.2
