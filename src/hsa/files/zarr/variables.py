"""Describe a store's arrays as variables, with what OME-Zarr and xarray's encoding declare about them."""

import posixpath
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from hsa._base.extras import import_optional

from ..formats import is_zarr
from ..hierarchy.images import apply_spacing_attributes
from ..hierarchy.selection import classify_variables, is_measured
from ..hierarchy.variable import Variable
from ..image_file import FileError

zarr = import_optional("zarr", "cli")

DIMENSIONS_ATTRIBUTE = "_ARRAY_DIMENSIONS"  # xarray's dimension names in Zarr 2


def get_ome_attributes(group: Any) -> Any:
    return group.attrs["ome"] if isinstance(group.attrs.get("ome"), dict) else group.attrs


def get_fill_value_coder() -> Any:
    return import_optional("xarray.backends.zarr", "cli").FillValueCoder


def describe_arrays(path: Path, nodes: dict[str, Any]) -> tuple[dict[str, Variable], set[str]]:
    """Return a variable for each array among the `nodes` of the store at `path`, and the paths of OME-Zarr levels."""
    variables = classify_variables(
        {name: _describe_array(node) for name, node in nodes.items() if isinstance(node, zarr.Array)}
    )
    if "" in variables:
        level = _find_level_in_parent(path, variables[""])
        return {"": level or variables[""]}, {""} if level else set()
    for name, node in nodes.items():
        if isinstance(node, zarr.Group) and "multiscales" in get_ome_attributes(node):
            variables |= _describe_levels(name, node, variables) or _mark_reduced_arrays(name, variables)
    return variables, {name for name, variable in variables.items() if variable.pyramid is not None}


def _describe_array(array: Any) -> Variable:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get(DIMENSIONS_ATTRIBUTE) or []
    names = list(names) if len(names) == array.ndim and any(names) else []
    return apply_spacing_attributes(Variable(array.shape, array.dtype, dict(array.attrs), names))


def _describe_levels(group_path: str, group: Any, variables: dict[str, Variable]) -> dict[str, Variable]:
    """Return the `variables` that the `multiscales` of `group` lists, with their axes and spacing."""
    from . import ome  # slow to import

    attributes, described = get_ome_attributes(group), {}
    is_labels = "image-label" in attributes or "labels" in group_path.split("/")
    for level in ome.parse_levels(attributes["multiscales"]):
        path = posixpath.normpath(posixpath.join(group_path, level.path))
        if (variable := variables.get(path)) is None:
            continue
        if len(level.roles) != len(variable.shape):  # Versions before 0.3 have five unnamed axes.
            level = level._replace(roles=variable.roles or [*"TCZYX"] * (len(variable.shape) == 5), units=[])
        described[path] = replace(
            variable,
            roles=level.roles,
            spacing=level.spacing,
            units=level.units,
            is_reduced=level.is_reduced,
            pyramid=group_path,
            is_auxiliary=is_labels or level.is_transformation or not is_measured(variable),
        )
    return described


def _find_level_in_parent(path: Path, variable: Variable) -> Variable | None:
    """Return `variable` as an enclosing OME-Zarr group describes it, for an array that is opened by its own path."""
    for parent in path.parents:
        if not is_zarr(parent):
            break
        group, name = zarr.open(parent, mode="r"), path.relative_to(parent).as_posix()
        try:
            levels = _describe_levels("", group, {name: variable}) if "multiscales" in get_ome_attributes(group) else {}
        except FileError:  # The array's own path is the way to read it despite invalid metadata.
            break
        if levels:
            return replace(levels[name], pyramid=None, is_auxiliary=variable.is_auxiliary)
    return None


def _mark_reduced_arrays(group_path: str, variables: dict[str, Variable]) -> dict[str, Variable]:
    """In other `multiscales` conventions, each level is a group with the same array names, in any order."""
    members = {path: item for path, item in variables.items() if not group_path or path.startswith(f"{group_path}/")}
    max_sizes: dict[str, int] = defaultdict(int)
    for path, variable in members.items():
        max_sizes[posixpath.basename(path)] = max(max_sizes[posixpath.basename(path)], variable.size)
    return {
        path: replace(variable, is_reduced=variable.size < max_sizes[posixpath.basename(path)])
        for path, variable in members.items()
    }


def is_fill_value_nodata(array: Any, is_ome_level: bool) -> bool:
    """Only xarray's encoding in Zarr 2 defines `fill_value` as no-data. Elsewhere it is the value of unwritten chunks.

    OME-Zarr 0.3 requires xarray's dimension attribute, without that meaning.
    """
    return array.metadata.zarr_format == 2 and DIMENSIONS_ATTRIBUTE in array.attrs and not is_ome_level


def decode_fill_value(variable: Variable, array: Any, is_ome_level: bool) -> Variable:
    """Return `variable` with its no-data value, if any, as a number in the attribute `_FillValue`."""
    if is_fill_value_nodata(array, is_ome_level) and array.fill_value is not None:
        fill_value = array.fill_value
    elif isinstance(array.attrs.get("_FillValue"), str):
        fill_value = get_fill_value_coder().decode(array.attrs["_FillValue"], array.dtype)
    else:
        return variable
    return replace(variable, attributes=variable.attributes | {"_FillValue": fill_value})
