"""Which arrays of a hierarchy are images, and the roles of their axes."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from hsa._data.cf import CF_LINKS, decode_cf, select_attributes
from hsa._data.dimensions import (
    MAX_SAMPLES_PER_PIXEL,
    get_declared_role,
    get_role_by_name,
    has_date_units,
    resolve_roles,
)

from ..image_file import (
    ArraySelection,
    FileError,
    build_ambiguous_array_error,
    build_unknown_array_error,
    format_name_list,
)
from .variable import Variable

ROOT_NAME = "."  # of an array that is a store by itself
_FLAG_ATTRIBUTES = ("flag_values", "flag_masks", "flag_meanings")
_LABEL_PATTERN = re.compile(r"(^|[/_-])(labels?|masks?|segmentations?|flags?|qa|qc)($|[/_-])", re.IGNORECASE)


def classify_variables(variables: dict[str, Variable]) -> dict[str, Variable]:
    """Return `variables`, keyed and sorted by path, with `roles` and `is_auxiliary` inferred from their metadata."""
    groups: dict[str, dict[str, Variable]] = defaultdict(dict)
    for path, variable in variables.items():
        groups[posixpath.dirname(path)][posixpath.basename(path)] = variable
    classified = {}
    for group, members in groups.items():
        # A group inherits the coordinates of its ancestors.
        scopes = [other for other in sorted(groups) if not other or f"{group}/".startswith(f"{other}/")]
        declared_roles = _get_declared_roles({name: item for scope in scopes for name, item in groups[scope].items()})
        coordinate_names = _find_coordinates(members)
        for name, variable in members.items():
            path = posixpath.join(group, name)
            is_mask = bool(_LABEL_PATTERN.search(path) or (path and variable.dtype.kind == "b"))
            classified[path] = replace(
                variable,
                roles=variable.roles or resolve_roles(variable.dimension_names, declared_roles),
                is_auxiliary=variable.is_auxiliary or is_mask or name in coordinate_names or not is_measured(variable),
            )
    return dict(sorted(classified.items()))


def is_measured(variable: Variable) -> bool:
    """Return whether the values are real numbers that encode no dates, durations or flags."""
    attributes = variable.attributes
    is_encoded = str(attributes.get("dtype")).startswith(("bool", "timedelta"))  # xarray stores these as integers.
    is_flags = any(key in attributes for key in _FLAG_ATTRIBUTES)
    return variable.dtype.kind in "biuf" and not (is_encoded or is_flags or has_date_units(attributes))


def _find_coordinates(members: dict[str, Variable]) -> set[str]:
    """Return the names of the `members` of one group that are coordinates or ancillary variables of the others."""
    names = {name for item in members.values() for name in str(item.attributes.get("ancillary_variables", "")).split()}
    names |= {name for name, variable in members.items() if _is_horizontal_coordinate(name, variable)}
    links = {name: select_attributes(variable.attributes, *CF_LINKS) for name, variable in members.items()}
    if any(links.values()):
        names |= set(decode_cf({name: ((), 0, link) for name, link in links.items()}, decode_coords="all").coords)
    return names


def _is_horizontal_coordinate(name: str, variable: Variable) -> bool:
    return (get_declared_role(variable.attributes) or get_role_by_name(name)) in ("X", "Y") and bool(
        variable.dimension_names
    )


def _get_declared_roles(variables: dict[str, Variable]) -> dict[Any, str | None]:
    """Return the role of each dimension name that a coordinate variable declares."""
    roles: dict[Any, str | None] = {}
    for name, variable in variables.items():
        # The longitudes of a curvilinear grid identify its dimensions.
        is_grid = len(variable.shape) == 2 and min(variable.shape) > MAX_SAMPLES_PER_PIXEL
        if (
            is_grid
            and _is_horizontal_coordinate(name, variable)
            and not any(resolve_roles(variable.dimension_names, {}))
        ):
            roles |= dict(zip(variable.dimension_names, "YX", strict=True))
    for name, variable in variables.items():
        if variable.dimension_names == [name] and (role := get_declared_role(variable.attributes, variable.dtype.kind)):
            roles[name] = role
    return roles


def select_arrays(variables: dict[str, Variable], selection: ArraySelection) -> tuple[list[str], tuple[str, ...]]:
    """Return the paths of the arrays to read, full resolution first, and the notes for the user."""
    if selection.is_map:
        variables = {path: replace(variable, is_auxiliary=False) for path, variable in variables.items()}
    paths, notes = (_select_by_name(variables, selection.names), ()) if selection.names else _select_images(variables)
    return sorted(paths, key=lambda path: (variables[path].is_reduced, path)), notes


def _select_by_name(variables: dict[str, Variable], names: Sequence[str]) -> Iterable[str]:
    """The name of a pyramid selects all its levels."""
    selected: set[str] = set()
    for name in names:
        key = "" if name == ROOT_NAME else name.strip("/")
        if not (paths := {path for path, variable in variables.items() if key in (path, variable.pyramid)}):
            raise build_unknown_array_error(name, [path or ROOT_NAME for path in variables])
        selected |= paths
    return selected


def _select_images(variables: dict[str, Variable]) -> tuple[Iterable[str], tuple[str, ...]]:
    """Return the arrays that the metadata declares as images, or else the only candidate; and a note on the others."""
    if "" in variables and not variables[""].is_auxiliary:
        return [""], ()
    candidates = [path for path, variable in variables.items() if variable.is_candidate]
    declared = [path for path, item in variables.items() if item.pyramid is not None and not item.is_auxiliary]
    declared = declared or [path for path in candidates if variables[path].is_spatial_quantity]
    if not declared and sum(not variables[path].is_reduced for path in candidates) > 1:
        raise build_ambiguous_array_error({path: variables[path].shape for path in candidates})
    if variables and not declared and not candidates:
        if any(variable.dtype.kind == "c" for variable in variables.values()):
            raise FileError("unsupported values: it holds complex numbers, not real ones")
        raise FileError(
            "it holds no image, only labels, flags, dates, coordinates or small tables: pass --array NAME to restore "
            f"one of {format_name_list([path or ROOT_NAME for path in variables])}"
        )
    skipped = [path for path in candidates if declared and path not in declared]
    note = f"not restored, as no metadata declares them as images (see --array): {format_name_list(skipped)}"
    return declared or candidates, (note,) * bool(skipped)
