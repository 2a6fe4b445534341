"""Report the configuration of this installation."""

import platform

from hsa._platform import runtime

PACKAGES = (
    "hsa",
    "numpy",
    "dask",
    "distributed",
    "xarray",
    "zarr",
    "tifffile",
    "imagecodecs",
    "pillow",
    "nibabel",
    "astropy",
    "mrcfile",
    "tqdm",
)


def _get_version(package: str) -> str:
    from importlib import metadata  # Too slow to load with hsa.

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def show_config() -> None:
    """Print the instruction set, the threads and the versions in use."""
    threads = f"{runtime.resolve_thread_count(None)} ({'with' if runtime.baseline.HAS_OPENMP else 'without'} OpenMP)"
    rows = {
        "instruction set": f"{runtime.instruction_set} (of {', '.join(runtime.SUPPORTED)})",
        "threads": threads,
        "platform": platform.platform(),
        "python": platform.python_version(),
    } | {package: _get_version(package) for package in PACKAGES}
    for name, value in rows.items():
        print(f"{name:<16} {value}")
