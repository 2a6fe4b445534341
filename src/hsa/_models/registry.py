"""Load the parameters of a trained model by name."""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np

WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")


@functools.cache
def load_model_parameters(name: str) -> dict[str, Any]:
    """Return the contents of weights/NAME.json or weights/NAME.npz. The result is shared, so do not modify it."""
    path = WEIGHTS_DIRECTORY / f"{name}.json"
    if path.exists():
        return json.loads(path.read_text())
    with np.load(path.with_suffix(".npz")) as arrays:
        return dict(arrays)
