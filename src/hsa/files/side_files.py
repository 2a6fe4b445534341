"""Sidecar files, which other programs read together with an image."""

import os
from pathlib import Path

from .formats import split_name

# Appended to the whole name: by GDAL, SerialEM and photo editors.
_APPENDED_SUFFIXES = (".aux.xml", ".aux", ".msk", ".ovr", ".mdoc", ".xmp")
# In place of the image's suffix: by GDAL, BIDS and photo editors.
_REPLACING_SUFFIXES = (
    ".wld",
    ".prj",
    ".tab",
    ".aux",
    ".rrd",
    ".rpb",
    ".imd",
    "_rpc.txt",
    ".json",
    ".bval",
    ".bvec",
    ".xmp",
)


def list_side_files(path: Path) -> list[str]:
    """Return the names of the side files of `path` that exist."""
    if not path.name or path.is_dir():
        return []
    stem, suffix = split_name(path)
    # World files, such as .tfw and .tifw
    world_suffixes = (f"{suffix[:2]}{suffix[-1]}w".lower(), f"{suffix}w".lower()) if suffix else ()
    candidates = [(path.name, ending) for ending in _APPENDED_SUFFIXES]
    candidates += [(stem, ending) for ending in (*world_suffixes, *_REPLACING_SUFFIXES)]
    existing = (
        next((name for name in (base + ending, base + ending.upper()) if os.path.isfile(path.with_name(name))), None)
        for base, ending in candidates
    )
    return [name for name in dict.fromkeys(existing) if name and name != path.name]
