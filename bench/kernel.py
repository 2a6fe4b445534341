"""Time the compiled sweep against the paper's loop in scalar C: Well and Likelihood on 600x600 pixels.

Each timing is one call into C that runs the whole schedule. Runs are interleaved, and their minima reported.
"""

import argparse
import ctypes
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import randomgen
from report import Table, run_benchmarks

import hsa
from hsa._base.seeds import make_seed
from hsa._data.normalised import normalise_observation
from hsa._data.observation import build_observation
from hsa._mcmc.chain import STAGE_COUNT, Chain
from hsa._platform import runtime

SIGMA = 10.0
REPEAT_COUNT = 7
STAGE_NAMES = ("random words", "energy of the state", "propose", "energy of the candidate", "accept")
TEMPERATURES = hsa.schedules.geometric(3, 0.3, 0.96)
CLEAN = hsa.scenes.regions((600, 600))
G = CLEAN + SIGMA * np.random.default_rng(0).normal(size=CLEAN.shape)


def build_scalar_run(build_directory):
    """A function that returns the baseline's seconds and its final state."""
    library, numpy_random = Path(build_directory, "scalar.so"), Path(np.random.__file__).parent / "lib"
    source = Path(__file__).with_name("scalar.c")
    flags = f"-O3 -march=native -shared -fPIC -I{np.get_include()} -L{numpy_random} -lnpyrandom -lm".split()
    subprocess.run(["cc", source, "-o", library, *flags], check=True)
    anneal = ctypes.CDLL(library).anneal
    array, size = np.ctypeslib.ndpointer(np.float64), ctypes.c_ssize_t
    anneal.argtypes = [array, array, size, size, array, size, *[ctypes.c_double] * 4, ctypes.c_void_p]

    def run():
        f, stream = G.copy(), np.random.PCG64(0)
        address, start = stream.ctypes.bit_generator, time.perf_counter()
        anneal(f, G, *G.shape, TEMPERATURES, len(TEMPERATURES), SIGMA, SIGMA, SIGMA, 3, address)
        return time.perf_counter() - start, f

    return run


def build_hsa_run(instruction_set, threads=1, bit_generator=None, stage_count=STAGE_COUNT):
    def run():
        runtime.instruction_set = instruction_set
        normalised, prior = (
            normalise_observation(build_observation(G, SIGMA)),
            hsa.priors.Well(SIGMA, 3).compile((1, 1), 1),
        )
        chain = Chain(normalised, prior, [hsa.generators.Likelihood()], make_seed(0, bit_generator), threads)
        moves, start = chain.build_moves(TEMPERATURES), time.perf_counter()
        chain.sweep(moves, stage_count=stage_count)
        return time.perf_counter() - start, normalised.denormalise(chain.get_state())

    return run


def time_interleaved(runs):
    """Nanoseconds a proposal, and the PSNR reached, by name."""
    repeats = [{name: run() for name, run in runs.items()} for _ in range(REPEAT_COUNT)]
    return {
        name: (min(r[name][0] for r in repeats) / G.size / len(TEMPERATURES) * 1e9, hsa.scenes.psnr(f, CLEAN))
        for name, (_, f) in repeats[0].items()
    }


def measure_sweeps():
    best = runtime.SUPPORTED[0]
    streams = (np.random.PCG64DXSM, np.random.SFC64, np.random.Philox, np.random.MT19937, randomgen.Xoshiro256)
    with tempfile.TemporaryDirectory() as build_directory:
        results = time_interleaved(
            {"scalar C": build_scalar_run(build_directory)}
            | {name: build_hsa_run(name) for name in runtime.SUPPORTED}
            | {f"{best}, 2 threads": build_hsa_run(best, threads=2)}
            | {f"{best}, {stream.__name__}": build_hsa_run(best, bit_generator=stream) for stream in streams}
        )
    return Table(
        ["sweep", "ns a proposal", "times scalar C", "PSNR"],
        (
            (name, f"{ns:.2f}", f"{results['scalar C'][0] / ns:.1f}", f"{psnr:.1f}")
            for name, (ns, psnr) in results.items()
        ),
    )


def generate_stage_rows():
    for name in runtime.SUPPORTED:
        totals = time_interleaved(
            {stage_count: build_hsa_run(name, stage_count=stage_count) for stage_count in range(1, STAGE_COUNT + 1)}
        )
        yield name, *(f"{ns:.2f}" for ns in np.diff([0, *(total for total, _ in totals.values())]))


def measure_stages():
    return Table(["ns a proposal", *STAGE_NAMES], generate_stage_rows())


if __name__ == "__main__":
    run_benchmarks(
        argparse.ArgumentParser(description=__doc__), {"sweep": measure_sweeps, "sweep_stages": measure_stages}
    )
