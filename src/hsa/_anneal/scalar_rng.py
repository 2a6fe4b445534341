"""A NumPy generator whose single draws are cheap.

A proposal typically draws one or two numbers, and NumPy's overhead for such a call is several times
the cost of the rest of an annealing step. So the common single draws come from blocks drawn ahead.
"""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from math import floor, inf
from typing import Any

import numpy as np

from hsa._base.checks import Array

_BLOCK_SIZE = 1024
# Scaling a 53-bit uniform to this many integers favours none by more than 1 part in 2**29.
_MAX_SPAN = 2**24
_INT64_END = 2**63
# Looked up once: reading an attribute of `np` costs as much as a draw.
_FLOAT64, _INT64, _Generator = np.float64, np.int64, np.random.Generator
_REALS = frozenset({float, int, np.float64})


def _iterate_buffered(draw: Callable[[int], Array]) -> Iterator[float]:
    return chain.from_iterable(iter(lambda: draw(_BLOCK_SIZE).tolist(), None))


def _scale_to_integers(uniforms: Iterator[float], low: int, span: int) -> Array:
    return np.array([low + floor(span * uniform) for uniform in uniforms], _INT64)


class ScalarGenerator(np.random.Generator):
    """`numpy.random.Generator` with the same distributions; a single integer comes back as a Python `int`."""

    __slots__ = ("_normals", "_uniforms")

    def __init__(self, bit_generator: np.random.BitGenerator) -> None:
        super().__init__(bit_generator)
        unbuffered = np.random.Generator(bit_generator)
        self._uniforms = _iterate_buffered(unbuffered.random)
        self._normals = _iterate_buffered(unbuffered.standard_normal)

    def random(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        if size is None and out is None and dtype is _FLOAT64:
            return next(self._uniforms)
        return _Generator.random(self, size, dtype, out)

    def standard_normal(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        if size is None and out is None and dtype is _FLOAT64:
            return next(self._normals)
        return _Generator.standard_normal(self, size, dtype, out)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        if size is None and type(low) in _REALS and type(high) in _REALS and 0.0 <= high - low < inf:
            return low + (high - low) * next(self._uniforms)
        return _Generator.uniform(self, low, high, size)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        if size is None and type(loc) in _REALS and type(scale) in _REALS and scale >= 0.0:
            return loc + scale * next(self._normals)
        return _Generator.normal(self, loc, scale, size)

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Any:
        if type(low) is int and dtype is _INT64 and not endpoint:
            if high is None:
                if size is None and 0 < low <= _MAX_SPAN:
                    return floor(low * next(self._uniforms))
                low, high = 0, low
            if type(high) is int and 0 < high - low <= _MAX_SPAN and -_INT64_END <= low < high <= _INT64_END:
                span = high - low
                if size is None:
                    return low + floor(span * next(self._uniforms))
                if type(size) is int and 0 < size <= 8:
                    return _scale_to_integers(islice(self._uniforms, size), low, span)
        return _Generator.integers(self, low, high, size, dtype, endpoint)
