"""A disk cache for the results of slow baselines whose quality, never their time, is reported."""

import hashlib
from pathlib import Path

import numpy as np

CACHE_DIRECTORY = Path(__file__).parent / "out" / "cache"  # ignored by git; delete it after upgrading a baseline


def call_cached(label, function, *arguments):
    """Return `function(*arguments)` as a float32 array. `label` and the numeric `arguments` are the cache key."""
    digest = hashlib.sha1()
    for argument in arguments:
        digest.update(repr(np.shape(argument)).encode() + np.asarray(argument, float).tobytes())
    path = CACHE_DIRECTORY / label / f"{digest.hexdigest()}.npy"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        staging_path = path.with_suffix(".partial.npy")
        np.save(staging_path, np.float32(function(*arguments)))
        staging_path.replace(path)
    return np.load(path)
