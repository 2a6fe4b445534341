"""Read a Zarr store as lazy images."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..coordinates import label_named_axes
from ..hierarchy.cf import SourceArray
from ..hierarchy.images import build_source_arrays, list_unconvertible_parts
from ..hierarchy.selection import ROOT_NAME, select_arrays
from ..image_file import ArraySelection, ImageFile, format_name_list
from . import blocks, layout
from .variables import DIMENSIONS_ATTRIBUTE, decode_fill_value, describe_arrays, zarr

_OME_ROOT_ATTRIBUTES = {"ome", "plate", "well", "bioformats2raw.layout"}  # of a group of images


@dataclass(frozen=True)
class SourceStore:
    """What the writer needs to copy a store with new values in the arrays that were read."""

    path: Path
    nodes: dict[str, Any]  # every array and group, by path
    arrays: list[SourceArray]
    ome_level_paths: set[str]


def read(path: Path, limit: int, selection: ArraySelection) -> ImageFile:
    path = path.resolve()  # Workers have another working directory.
    root = zarr.open(path, mode="r")
    with warnings.catch_warnings(action="ignore"):  # Zarr warns of foreign files, which are copied.
        nodes = {"": root} | (dict(root.members(max_depth=None)) if isinstance(root, zarr.Group) else {})
    variables, ome_level_paths = describe_arrays(path, nodes)
    selected, notes = select_arrays(variables, selection)
    arrays = build_source_arrays(
        {
            name: (
                decode_fill_value(variables[name], nodes[name], name in ome_level_paths),
                blocks.open_dask_array(nodes[name], variables[name].axes, limit),
            )
            for name in selected
        },
        {name: label_named_axes(name, variables, nodes) for name in selected},
    )

    unconvertible = []
    attribute_names = {key for node in nodes.values() for key in node.attrs} - {DIMENSIONS_ATTRIBUTE}
    is_ome_image = any(variables[name].pyramid == "" and variables[name].roles for name in selected)
    if is_ome_image or set(root.attrs) & _OME_ROOT_ATTRIBUTES:
        unconvertible.append("OME metadata")
        attribute_names -= {"multiscales", *_OME_ROOT_ATTRIBUTES}
    other_arrays = [name for name in variables if name not in selected]
    unconvertible += list_unconvertible_parts("Zarr", attribute_names, other_arrays)
    if foreign_files := layout.list_foreign_files(path, nodes.values()):
        unconvertible.append(f"the files in the store that are not Zarr's ({format_name_list(foreign_files)})")
    return ImageFile(
        tuple(array.image for array in arrays),
        dict.fromkeys(unconvertible),
        format_state=SourceStore(path, nodes, arrays, ome_level_paths),
        notes=notes,
        dropped_content=tuple(part for name in selected for part in _list_lost_metadata(path / name, nodes[name])),
    )


def _list_lost_metadata(directory: Path, array: Any) -> list[str]:
    """Return what a rewritten array lacks: extension fields, and the other Zarr version's files after a migration."""
    written_names = ("zarr.json",) if array.metadata.zarr_format == 3 else (".zarray", ".zattrs")
    names = [name for name in layout.METADATA_FILE_NAMES if name not in written_names and (directory / name).exists()]
    names += [f"the field {name}" for name in getattr(array.metadata, "extra_fields", ())]
    return [f"{name} of the array {array.path or ROOT_NAME}" for name in names]
