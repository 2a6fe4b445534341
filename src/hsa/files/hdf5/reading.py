"""Read the selected datasets of an HDF5 file into memory."""

import posixpath
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hsa._data.dimensions import MAX_SAMPLES_PER_PIXEL

from ..coordinates import label_named_axes, load_coordinates
from ..hierarchy.cf import SourceArray
from ..hierarchy.images import apply_spacing_attributes, build_source_arrays, list_unconvertible_parts
from ..hierarchy.selection import classify_variables, select_arrays
from ..hierarchy.variable import Variable
from ..image_file import ArraySelection, ImageFile, check_size
from ..streams import describe_trailing_bytes
from .attributes import list_reference_attributes, read_attributes
from .links import Entry, check_storage, h5py, list_entries, open_file


@dataclass(frozen=True)
class SourceFile:
    """What the writer needs to copy a file with new values in the datasets that were read."""

    path: Path
    arrays: list[SourceArray]


def read(path: Path, limit: int, selection: ArraySelection) -> ImageFile:
    with open_file(path) as file:
        entries = list_entries(file)
        paths_by_dataset = group_paths_by_dataset(entries)
        datasets = {paths[0]: dataset for dataset, paths in paths_by_dataset.items()}
        variables = classify_variables({name: _describe_dataset(name, dataset) for name, dataset in datasets.items()})
        names = [_resolve_alias(file, name, paths_by_dataset) for name in selection.names]
        selected, notes = select_arrays(variables, replace(selection, names=names))
        check_size([sum(variables[name].size for name in selected)], limit)
        for name in selected:
            check_storage(datasets[name])
        labels = {name: load_coordinates(label_named_axes(name, variables, datasets)) for name in selected}
        arrays = build_source_arrays(
            {name: (variables[name], np.asarray(datasets[name][()])) for name in selected}, labels
        )

        nodes = [file, *(entry.node for entry in entries if entry.node is not None)]
        attribute_names = {name for node in nodes for name in node.attrs} - {"DIMENSION_LABELS", "element_size_um"}
        other_arrays = [name for name in variables if name not in selected]
        unconvertible = list_unconvertible_parts("HDF5", attribute_names, other_arrays)
        unconvertible += ["the user block"] * bool(file.userblock_size)
        dropped_content = _list_foreign_references(file, selected) + _describe_trailing_data(path, file.userblock_size)
    return ImageFile(
        tuple(array.image for array in arrays),
        dict.fromkeys(unconvertible),
        format_state=SourceFile(path, arrays),
        notes=notes,
        dropped_content=dropped_content,
    )


def group_paths_by_dataset(entries: list[Entry]) -> dict[Any, list[str]]:
    """Return the paths of the hard and external links to each dataset. The first is its name."""
    paths = defaultdict(list)
    for entry in entries:
        if isinstance(entry.node, h5py.Dataset) and not isinstance(entry.link, h5py.SoftLink):
            paths[entry.node].append(entry.path)
    return dict(paths)


def _resolve_alias(file: Any, name: str, paths_by_dataset: dict[Any, list[str]]) -> str:
    return paths_by_dataset.get(file.get(name), [name])[0]


def _describe_dataset(path: str, dataset: Any) -> Variable:
    shape, attributes = dataset.shape or (), read_attributes(dataset)
    dtype: np.dtype[Any] = np.dtype("V1")
    with suppress(TypeError):  # NumPy has no equivalent of some HDF5 types.
        dtype = dataset.dtype
    is_scale = attributes.get("CLASS") == "DIMENSION_SCALE"
    is_indexed = attributes.get("CLASS") == "PALETTE" or attributes.get("IMAGE_SUBCLASS") == "IMAGE_INDEXED"
    is_coordinate = is_scale and len(shape) == 1
    names: list[str | None] = [posixpath.basename(path)] if is_coordinate else _get_dimension_names(dataset)
    variable = Variable(
        shape,
        dtype,
        attributes,
        names if any(names) else [],
        is_auxiliary=is_scale or is_indexed or h5py.check_enum_dtype(dtype) is not None,
    )
    return _apply_element_size(apply_spacing_attributes(variable))


def _get_dimension_names(dataset: Any) -> list[str | None]:
    """A dimension is named after its first scale, as in netCDF-4, or else by its label."""
    names: list[str | None] = []
    for dimension in dataset.dims if dataset.shape else ():
        names.append(dimension.label or None)
        with suppress(RuntimeError, TypeError):  # The reference to the scale is dangling.
            names[-1] = posixpath.basename(dimension[0].name) if len(dimension) else names[-1]
    return names


def _apply_element_size(variable: Variable) -> Variable:
    """Fiji and ilastik state the voxel size as (z, y, x) in `element_size_um`, which also marks those axes."""
    sizes, shape = variable.attributes.get("element_size_um"), variable.shape
    if not isinstance(sizes, list) or variable.dimension_names or len(shape) < 2 or shape[-1] <= MAX_SAMPLES_PER_PIXEL:
        return variable
    count = min(len(sizes), len(shape), 3)
    padding: list[Any] = [None] * (len(shape) - count)
    return replace(
        variable, roles=[*padding, *"ZYX"[-count:]], spacing=padding + sizes[-count:], units=padding + ["µm"] * count
    )


def _list_foreign_references(file: Any, paths: list[str]) -> tuple[str, ...]:
    """The nodes on the way to an array in another file are copied to the output, where its references are invalid."""
    prefixes = ["/".join(path.split("/")[: depth + 1]) for path in paths for depth in range(path.count("/") + 1)]
    return tuple(
        f"the references in {prefix} ({', '.join(names)})"
        for prefix in dict.fromkeys(prefixes)
        if file[prefix].file != file and (names := list_reference_attributes(file[prefix]))
    )


def _describe_trailing_data(path: Path, superblock_offset: int) -> tuple[str, ...]:
    """HDF5 discards bytes after the superblock's end-of-file address, which h5py does not expose."""
    with path.open("rb") as file:
        file.seek(superblock_offset)
        superblock = file.read(128)
        # The offsets of the address size and of the first address. The end of file is the third address.
        size_offset, start = {0: (13, 24), 1: (13, 28)}.get(superblock[8], (9, 12))
        size = superblock[size_offset]
        base, _, end = (int.from_bytes(superblock[start + index * size :][:size], "little") for index in range(3))
        file.seek(end - base + superblock_offset)
        return describe_trailing_bytes(file)
