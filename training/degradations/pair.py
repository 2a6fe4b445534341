"""The result of a noise simulator."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hsa._base.checks import Array
from training.sampling import Rng

UINT8_RANGE = (0, 255)


class TrainingPair(NamedTuple):
    noisy: Array
    target: Array  # The expected value of `noisy`, but for compression and clipping.
    noise_level_function: Callable[[Array], Array] = np.ones_like  # Noise std by intensity, up to a factor.
    clip: tuple[int, int] | None = None


type Simulator = Callable[[Array, float, Rng], TrainingPair]
