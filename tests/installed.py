"""Check an installed hsa whose only installed dependency is NumPy. Run it as a script, outside the clone."""

import argparse
import hashlib
from importlib import resources
from pathlib import Path

import numpy as np

import hsa
from hsa._platform import runtime

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--require-openmp", action="store_true")
parser.add_argument("--require-instruction-set", default="baseline", help="fail unless it or a wider one is selected")
flags = parser.parse_args()

assert not Path(hsa.__file__).is_relative_to(Path(__file__).parents[1] / "src"), "this is the source tree"
assert resources.files("hsa").joinpath("py.typed").is_file()
hsa.show_config()
assert runtime.baseline.HAS_OPENMP or not flags.require_openmp
assert flags.require_instruction_set in runtime.SUPPORTED[runtime.SUPPORTED.index(runtime.instruction_set) :]

truth = np.kron(np.arange(16).reshape(4, 4) * 7 % 16 * 15.0, np.ones((32, 32)))
noisy = truth + np.random.RandomState(0).randint(-10, 11, (8, *truth.shape)).sum(axis=0)
# The second case spans too many sigmas for single precision, so it runs the other kernel.
for name, step in ("float", 0), ("double", 1e6 * (truth > 100)):
    restored = hsa.restore(noisy + step, 17, workers=2) - step
    gain = hsa.scenes.psnr(restored, truth) - hsa.scenes.psnr(noisy, truth)
    print(f"{name} kernel: {gain:.2f} dB gained, digest {hashlib.sha256(restored).hexdigest()[:12]}")
    assert gain > 6
