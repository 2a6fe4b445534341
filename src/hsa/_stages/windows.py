"""Filter by frequency in overlapping windows, over one to three spatial axes."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from hsa._base.checks import Array
from hsa._base.filters import view_as_volumes
from hsa._platform import runtime
from hsa._platform.memory import allocate_aligned

SAMPLES_PER_THREAD = 2**14
MAX_MAGNITUDE = 1e15  # of float64 samples and sigmas, so that their powers are finite in float32


class _Layout(NamedTuple):
    """The arguments of the compiled filter that depend only on shapes."""

    taper: Array
    margins: tuple[int, ...]
    indices: Array
    origins: Array
    phase_edges: Array


@functools.lru_cache(maxsize=16)
def make_sine_taper(sides: tuple[int, ...], dtype: Any) -> Array:
    """Return a taper whose squares sum to 1 when windows overlap by half."""
    lines = (np.sin(np.pi * (np.arange(side) + 0.5) / side) for side in sides)
    return functools.reduce(np.multiply.outer, lines).astype(dtype)


@functools.cache
def _tabulate_fft(side: int) -> tuple[Array, Array]:
    """Return the roots of unity and the bit-reversed indices."""
    angles, bit_count = 2 * np.pi * np.arange(side) / side, side.bit_length() - 1
    reversed_indices = np.arange(side, dtype=np.int64).reshape([2] * bit_count).T.ravel()
    return np.stack([np.cos(angles), np.sin(angles)], 1).round(12).astype(np.float32), reversed_indices


@functools.lru_cache(maxsize=16)
def _plan_layout(shape: tuple[int, ...], sides: tuple[int, ...], is_mirrored: bool, is_single: bool) -> _Layout:
    """Windows overlap by half. If `is_single`, each frame has one, which is untapered."""
    leading = (1,) * (3 - len(sides))
    if is_single:
        taper: Array = np.pad(np.ones(shape[1:]), [(0, side - n) for n, side in zip(shape[1:], sides, strict=True)])
    else:
        taper = make_sine_taper(sides, np.float64)
    taper = (taper / math.sqrt(taper.size)).astype(np.float32).reshape(*leading, *sides)
    lengths, margins = (*leading, *shape[1:]), tuple(0 if is_single else side // 2 for side in taper.shape)
    padded_length = max(lengths) + 2 * max(sides)
    padding: dict[str, Any] = {"mode": "reflect"} if is_mirrored else {"constant_values": -1}
    indices, starts = [], []
    for n, margin in zip(lengths, margins, strict=True):
        indices.append(np.pad(np.arange(n, dtype=np.int64), (margin, padded_length - n - margin), **padding))
        starts.append(np.arange(0, n + margin, margin, dtype=np.int64) if margin else np.zeros(1, np.int64))
    phases = [
        np.stack(np.meshgrid(np.arange(shape[0]), *axis_starts, indexing="ij"), -1).reshape(-1, 4)
        for axis_starts in itertools.product(*([x[::2], x[1::2]] if len(x) > 1 else [x] for x in starts))
    ]
    return _Layout(taper, margins, np.stack(indices), np.concatenate(phases), np.cumsum([0, *map(len, phases)]))


def _filter_windows(
    x: Array, variance: Array, power: Array, layout: _Layout, gain: tuple[float, float, float], threads: int
) -> Array:
    """`power` is that of the noise in a tapered window, and broadcasts to (frames, *frequencies)."""
    kernel, sides = runtime.load_window_filter(), layout.taper.shape[4 - x.ndim :]
    power = np.broadcast_to(power, (len(power), *sides[:-1], sides[-1] // 2 + 1))
    power = np.ascontiguousarray(power, np.float32).reshape(len(power), -1)
    threads = runtime.limit_threads(threads, x.size // SAMPLES_PER_THREAD)
    workspace_size = (4 * power.shape[1] + 2 * kernel.MAX_WINDOW_SIDE) * kernel.WINDOWS_PER_BATCH
    workspace = allocate_aligned(threads * workspace_size, np.float32).reshape(threads, -1)
    frames = view_as_volumes(x)
    out = np.zeros(frames.shape, np.float32)
    variance = np.ascontiguousarray(variance, x.dtype).ravel()
    kernel.filter_windows(
        frames, variance, power, *layout, *_tabulate_fft(kernel.MAX_WINDOW_SIDE), gain, out, workspace
    )
    return out.reshape(x.shape)


def _limit_magnitude(x: Array) -> Array:
    return x.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE) if x.dtype == np.float64 else x


def extract_weak_components(
    x: Array, sigma: Array, power: Array, sides: tuple[int, ...], half_ratio: float, threads: int = 1
) -> Array:
    """Return `x` less its local mean, with each Fourier coefficient times `1 / (1 + (ratio / half_ratio)**2)`.

    Arrays are (frames, *spatial). The ratio is that of a coefficient's power to the noise power `sigma**2 * power`,
    where `power` has the frequencies of a window of `sides`, which are powers of 2. `x` is padded by reflection.
    """
    variance = np.square(np.clip(sigma, 1 / MAX_MAGNITUDE, MAX_MAGNITUDE))
    if max(sigma.shape[1:]) > 1:
        variance = np.broadcast_to(variance, x.shape)
    layout = _plan_layout(x.shape, sides, True, False)
    return _filter_windows(_limit_magnitude(x), variance, power / 2 ** len(sides), layout, (half_ratio, 0, 0), threads)


def _fits_single_window(size: tuple[int, ...], max_side: int) -> bool:
    return max(size) <= max_side // 2


def select_test_window(size: tuple[int, ...], max_side: int) -> tuple[int, ...]:
    """Return the sides for `extract_strong_components`. A frame within half of `max_side` takes a single window."""
    if _fits_single_window(size, max_side):
        return tuple(max(2, 1 << (n - 1).bit_length()) for n in size)
    return tuple(min(max_side, 2 << (n - 1).bit_length()) for n in size)


def extract_strong_components(
    x: Array, power: Array, max_side: int, ratio_range: tuple[float, float], max_mean_ratio: float, threads: int = 1
) -> Array:
    """Return the Fourier components of `x` that exceed the noise `power`, with the adjacent bins into which they leak.

    A component's gain rises from 0 to 1 over `ratio_range`, times its window's mean ratio up to `max_mean_ratio`.
    `power` has the frequencies of `select_test_window`. `x` is padded with zeros.
    """
    sides, is_single = select_test_window(x.shape[1:], max_side), _fits_single_window(x.shape[1:], max_side)
    power = power * (x[0].size / math.prod(sides) if is_single else 0.5 ** len(sides))
    layout = _plan_layout(x.shape, sides, False, is_single)
    return _filter_windows(_limit_magnitude(x), np.ones(1), power, layout, (*ratio_range, max_mean_ratio), threads)
