"""Optional dependencies, imported on use."""

import importlib
from types import ModuleType


def import_optional(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise an ImportError that names the `extra` to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{error.name} is missing: it comes with hsa's extra '{extra}'. "
            f"In a clone of hsa, run: pip install '.[{extra}]'"
        ) from error
