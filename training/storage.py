"""Atomic reading and writing of models, records, examples and checkpoints."""

import contextlib
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hsa._base.checks import Array

type Parameters = dict[str, Any]  # The contents of a model's file.


@contextlib.contextmanager
def stage_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    staging_path = path.with_name(f".partial.{path.name}")
    try:
        yield staging_path
        staging_path.replace(path)
    finally:
        staging_path.unlink(missing_ok=True)


def compute_file_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def read_json(path: Path) -> Any:
    return json.loads(path.read_text())


def write_json(path: Path, value: Any) -> None:
    with stage_file(path) as staging_path:
        staging_path.write_text(json.dumps(value, indent=1, allow_nan=False) + "\n")


def read_arrays(path: Path) -> dict[str, Array]:
    with np.load(path) as arrays:
        return dict(arrays)


def write_arrays(path: Path, arrays: Mapping[str, Any], compress: bool = False) -> None:
    with stage_file(path) as staging_path:
        (np.savez_compressed if compress else np.savez)(staging_path, **arrays)


def read_model(path: Path) -> Parameters:
    return read_json(path) if path.suffix == ".json" else read_arrays(path)


def write_model(path: Path, parameters: Parameters) -> None:
    if path.suffix == ".json":
        write_json(path, parameters)
    else:
        write_arrays(path, parameters, compress=True)


class Checkpoint:
    """The state of one training run. The file name hashes `identity`, so no other run loads or overwrites it."""

    def __init__(self, directory: Path, name: str, identity: Any) -> None:
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
        self.path = directory / f"{name}_{digest[:12]}.pt"

    def load(self) -> dict[str, Any]:
        """Return the saved state, or an empty one."""
        return torch.load(self.path, map_location="cpu") if self.path.exists() else {}

    def save(self, state: dict[str, Any]) -> None:
        with stage_file(self.path) as staging_path:
            torch.save(state, staging_path)
