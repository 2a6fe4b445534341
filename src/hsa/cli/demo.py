"""`hsa demo`: restore a generated scene. It needs NumPy alone, unless `-o` requests a figure."""

import time
from argparse import Namespace
from contextlib import ExitStack

import numpy as np

import hsa
from hsa._base.checks import Array

from .. import files, scenes
from . import compare


def _compute_psnr(image: Array, clean: Array) -> float:
    return float(10 * np.log10(255**2 / np.mean((image - clean) ** 2)))


def run_command(flags: Namespace) -> int:
    with ExitStack() as outputs:
        if flags.compare:
            compare.check_output(flags.compare)
            (target,) = outputs.enter_context(files.stage_outputs(flags.compare, force=flags.force))
        clean = scenes.demo(size=256)
        noisy = clean + np.random.default_rng(0).normal(0, flags.sigma, clean.shape)
        start = time.perf_counter()
        restored = hsa.restore(noisy, flags.sigma)
        seconds = time.perf_counter() - start
        noisy_psnr, restored_psnr = _compute_psnr(noisy, clean), _compute_psnr(restored, clean)
        gain = restored_psnr - noisy_psnr
        print(f"A generated {clean.shape[0]}x{clean.shape[1]} scene with noise of sigma {flags.sigma:g}")
        print(f"noisy     PSNR {noisy_psnr:5.2f} dB")
        print(f"restored  PSNR {restored_psnr:5.2f} dB, a gain of {gain:.2f} dB in {seconds:.2f} s")
        if flags.compare:
            compare.draw_panels(target, noisy, restored)
    return 0
