"""The AVX2 BM3D of `pip install VapourSynth==77 vapoursynth-bm3dcpu==2.17`, which needs Python 3.12.

`denoise_cached` runs this file in such an interpreter.
"""

import subprocess
import sys
import tempfile
import time

import numpy as np
from caching import call_cached

OPPONENT = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
TUNED_SIGMA, TIMEOUT_SECONDS = 20, 60


def denoise_bm3d(g, sigma):
    """Denoise a grey or RGB image in 0..255, on one thread."""
    import vapoursynth as vs

    vs.core.num_threads = 1
    colour = g.ndim == 3
    planes = np.moveaxis(g @ OPPONENT.T, -1, 0) if colour else g[None]

    def write_frame(n, f):
        frame = f.copy()
        for k, plane in enumerate(planes):
            np.asarray(frame[k])[...] = plane / 255
        return frame

    blank = vs.core.std.BlankClip(width=g.shape[1], height=g.shape[0], format=vs.YUV444PS if colour else vs.GRAYS)
    clip, options = (
        vs.core.std.ModifyFrame(blank, blank, write_frame),
        {"block_step": 4, "bm_range": 9, "chroma": colour},
    )
    basic_estimate = vs.core.bm3dcpu.BM3D(clip, sigma=1.45 * sigma, **options)
    frame = vs.core.bm3dcpu.BM3D(clip, ref=basic_estimate, sigma=4 / 3 * sigma, **options).get_frame(0)
    result = 255 * np.stack([np.asarray(frame[k]) for k in range(len(planes))], -1)
    return result @ OPPONENT if colour else result[..., 0]


def denoise_video(frames, sigma):
    """Denoise grey frames in 0..255 by V-BM3D, with the settings that gave the lowest error at sigma 20."""
    import vapoursynth as vs

    vs.core.num_threads = 1

    def write_frame(n, f):
        frame = f.copy()
        np.asarray(frame[0])[...] = frames[n] / 255
        return frame

    blank = vs.core.std.BlankClip(width=frames.shape[2], height=frames.shape[1], length=len(frames), format=vs.GRAYS)
    clip, plugin = vs.core.std.ModifyFrame(blank, blank, write_frame), vs.core.bm3dcpu
    options = {"block_step": 4, "radius": 4, "bm_range": 3, "ps_num": 1, "ps_range": 2}
    basic_estimate = plugin.VAggregate(plugin.BM3D(clip, sigma=1.8 * sigma, **options), clip, [0])
    result = plugin.VAggregate(plugin.BM3D(clip, ref=basic_estimate, sigma=1.6 * sigma, **options), clip, [0])
    return 255 * np.stack([np.array(result.get_frame(n)[0]) for n in range(len(frames))])


METHODS = {
    "image": denoise_bm3d,
    "frames": lambda frames, sigma: np.stack([denoise_bm3d(frame, sigma) for frame in frames]),
    "video": denoise_video,
}


def _run_subprocess(python, g, sigma, repetition_count=1, method="image"):
    """Return the result of one of `METHODS` in the interpreter `python`, and its minimum time."""
    if python is None:
        sys.exit("this benchmark needs --baseline PYTHON, a Python 3.12 with the packages of avx2_bm3d.py")
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = f"{directory}/input.npy", f"{directory}/output.npy"
        np.save(input_path, g)
        command = [python, __file__, input_path, str(sigma), output_path, str(repetition_count), method]
        seconds = float(subprocess.check_output(command, timeout=TIMEOUT_SECONDS))
        return np.load(output_path), seconds


def denoise_cached(python, g, sigma):
    """Run `denoise_bm3d` in the interpreter `python`, and cache the result on disk."""
    return call_cached("avx2_bm3d", lambda g, sigma: _run_subprocess(python, g, sigma)[0], g, sigma)


def denoise_stack(python, frames, sigma, method):
    """Return the result of one of `METHODS` and its CPU seconds, from the interpreter `python`."""
    result, seconds = _run_subprocess(python, frames * (TUNED_SIGMA / sigma), TUNED_SIGMA, method=method)
    return result * (sigma / TUNED_SIGMA), seconds


def measure_seconds(python, g, sigma, repetition_count):
    """Return the minimum time of `denoise_bm3d`, without starting the interpreter or passing the image."""
    return _run_subprocess(python, g, sigma, repetition_count)[1]


def add_interpreter_option(parser):
    parser.add_argument(
        "--baseline", dest="python", metavar="PYTHON", help="an interpreter with the packages of avx2_bm3d.py"
    )
    return parser


if __name__ == "__main__":
    import vapoursynth  # noqa: F401  It is loaded before the clock starts.

    source, sigma, target, rounds, method = sys.argv[1:]
    clock = time.perf_counter if method == "image" else time.process_time
    image, times = np.load(source).astype(float), []
    for _ in range(int(rounds)):
        start = clock()
        result = METHODS[method](image, float(sigma))
        times.append(clock() - start)
    np.save(target, result.astype(np.float32))
    print(min(times))
