"""Random streams. Each is keyed by a part of the work and not by a thread, so results do not depend on threads."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

ENTROPY_WORDS = 4  # of 32 bits


@dataclass(frozen=True)
class Seed:
    """128 bits from the user's `rng`, and the path to one piece of the work."""

    entropy: int
    bit_generator: Any
    key: tuple[int, ...] = ()

    def spawn_child(self, *key: int) -> Seed:
        return Seed(self.entropy, self.bit_generator, (*self.key, *key))

    def _create_streams(self, indices: range) -> list[Any]:
        """Return those of `SeedSequence(entropy, spawn_key=(*key, index))`, which converts integers to words slowly."""
        words = np.empty((len(indices), ENTROPY_WORDS + len(self.key) + 1), np.uint32)
        words[:, :ENTROPY_WORDS] = np.frombuffer(self.entropy.to_bytes(4 * ENTROPY_WORDS, "little"), "<u4")
        words[:, ENTROPY_WORDS:-1], words[:, -1] = self.key, indices
        return [self.bit_generator(np.random.SeedSequence(row)) for row in words]

    def create_streams(self, count: int) -> list[Any]:
        """Return bit generators for the compiled sweep."""
        return self._create_streams(range(1, 1 + count))

    def create_generator(self) -> np.random.Generator:
        """Return one more stream, for use in Python."""
        return np.random.Generator(*self._create_streams(range(1)))


def _draw_entropy(rng: Any) -> int:
    return int.from_bytes(np.random.default_rng(rng).bytes(4 * ENTROPY_WORDS), "little")


_draw_entropy_cached = functools.lru_cache(maxsize=8)(_draw_entropy)


def make_seed(rng: Any, bit_generator: Any = None) -> Seed:
    bit_generator = np.random.PCG64 if bit_generator is None else bit_generator
    if not (isinstance(bit_generator, type) and np.random.BitGenerator in bit_generator.__mro__[1:]):
        raise TypeError(f"bit_generator must be a class such as numpy.random.PCG64, not {bit_generator!r}")
    try:
        return Seed(_draw_entropy_cached(rng) if type(rng) is int else _draw_entropy(rng), bit_generator)
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng must be a seed or a numpy.random.Generator: {error}") from None
