"""Copies of users' states, so that a proposal may edit the one it is given."""

from collections.abc import Callable
from typing import Any

import numpy as np

_MUTABLE = (list, dict, set, bytearray, np.ndarray)
_NESTING = (*_MUTABLE, tuple)


def select_copy_function(state: Any) -> Callable[[Any], Any]:
    """The quickest function that copies the built-in containers and arrays of states like this one.

    Other objects are shared, not copied: a deep copy of one that is hashed by identity, a graph's node
    say, would be absent from the user's dictionaries.
    """
    if type(state) in (list, tuple, dict):
        items = state.values() if isinstance(state, dict) else state
        if any(issubclass(kind, _NESTING) for kind in set(map(type, items))):
            return _copy_nested
    return _copy_flat


def is_unchanged(state: Any, duplicate: Any) -> bool:
    """Whether `duplicate`, once a copy of `state`, is known still to equal it."""
    if isinstance(state, np.ndarray):
        return np.array_equal(state, duplicate)
    try:
        return state is duplicate or bool(state == duplicate)
    except ValueError:  # Arrays inside a container have no single truth value.
        return False


def _copy_flat(state: Any) -> Any:
    return state.copy() if isinstance(state, _MUTABLE) else state


def _copy_nested(state: Any) -> Any:
    if type(state) in (list, tuple):
        return type(state)(map(_copy_nested, state))
    if type(state) is dict:
        return {key: _copy_nested(value) for key, value in state.items()}
    return _copy_flat(state)
