"""Split canonical arrays into batches of frames, which bounds the memory of a stage."""

import math
from collections.abc import Iterator, Sequence

from hsa._base.checks import Array
from hsa._data.normalised import NormalisedData

# With the padding, which dominates for tiny frames. It keeps the network's workspace under 32 MiB, above which glibc
# maps new pages for every allocation.
BATCH_PIXELS = 3 * 2**17
PADDING = 32


def iterate_batches(shape: tuple[int, ...]) -> Iterator[slice]:
    frame_count = max(1, BATCH_PIXELS // math.prod(n + PADDING for n in shape[2:]))
    return (slice(start, start + frame_count) for start in range(0, shape[1], frame_count))


def select_frames(array: Array, batch: slice | list[int]) -> Array:
    return array if array.shape[1] == 1 else array[:, batch]


def select_component(component: int, batch: slice, array: Array) -> Array:
    return select_frames(array, batch)[component % len(array)]


def compute_component_power(
    component: int, batch: slice, normalised: NormalisedData, frequencies: Sequence[Array]
) -> Array:
    """Return the noise power of one opponent channel, for a batch of frames."""
    return select_component(component, batch, normalised.compute_noise_power(frequencies))
