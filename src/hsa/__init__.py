"""Image restoration by Hastings simulated annealing."""

import importlib
from typing import TYPE_CHECKING, Any

from hsa import generators, noise, priors
from hsa._platform import memory as _memory
from hsa._platform import runtime as _runtime  # noqa: F401  # It loads OpenMP, which threadpoolctl must find.

__version__ = "0.3.0"

# The calls are loaded on first use, which keeps `import hsa` quick.
_LAZY_ATTRIBUTE_MODULES = {
    "restore": "_restore",
    "estimate_noise": "_restore",
    "choose_prior": "_restore",
    "AnnealResult": "_anneal",
    "anneal": "_anneal",
    "restore_bilbro": "_bilbro",
    "Posterior": "_posterior",
    "posterior": "_posterior",
    "Sampler": "_sampler",
    "energy": "_sampler",
    "show_config": "_platform.report",
}
_LAZY_SUBMODULES = ("acceptance", "chains", "scenes", "schedules")

if TYPE_CHECKING:
    from hsa import acceptance, chains, scenes, schedules
    from hsa._anneal import AnnealResult, anneal
    from hsa._bilbro import restore_bilbro
    from hsa._platform.report import show_config
    from hsa._posterior import Posterior, posterior
    from hsa._restore import choose_prior, estimate_noise, restore
    from hsa._sampler import Sampler, energy
else:

    @_memory.translate_loader_errors()
    def __getattr__(name: str) -> Any:
        if name in _LAZY_SUBMODULES:
            return importlib.import_module(f"hsa.{name}")
        if name not in _LAZY_ATTRIBUTE_MODULES:
            raise AttributeError(f"module 'hsa' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"hsa.{_LAZY_ATTRIBUTE_MODULES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "AnnealResult",
    "Posterior",
    "Sampler",
    "acceptance",
    "anneal",
    "chains",
    "choose_prior",
    "energy",
    "estimate_noise",
    "generators",
    "noise",
    "posterior",
    "priors",
    "restore",
    "restore_bilbro",
    "scenes",
    "schedules",
    "show_config",
]
