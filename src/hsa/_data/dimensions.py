"""The roles of a data set's named dimensions: from their coordinates' attributes, or else from conventional names.

A role is a letter. Z, Y and X are spatial, T is time, C counts channels or bands, S counts the samples of a pixel,
and Q is anything else.
"""

from collections.abc import Mapping, Sequence
from typing import Any

MAX_SAMPLES_PER_PIXEL = 4


def _index_roles_by_word(words: dict[str, str]) -> dict[str, str]:
    return {word: role for role, text in words.items() for word in text.split()}


# Values of CF's attributes `axis`, `standard_name` and `units`.
_ROLES_BY_ATTRIBUTE = _index_roles_by_word(
    {
        "X": "x longitude grid_longitude projection_x_coordinate degrees_east degree_east degrees_e degree_e",
        "Y": "y latitude grid_latitude projection_y_coordinate degrees_north degree_north degrees_n degree_n",
        "Z": "z",
        "T": "t time forecast_reference_time forecast_period",
        "Q": "realization",
    }
)
_ROLES_BY_NAME = _index_roles_by_word(
    {
        "X": "x lon longitude rlon col column west_east",
        "Y": "y lat latitude rlat row south_north",
        "Z": "z slice",
        "T": "t frame",
        "C": "c channel channels band bands wavelength",
        "S": "s rgb rgba",
    }
)


# A "channel" may be a fluorescence channel, which shows other structures than its neighbours.
_SPECTRAL_NAMES = frozenset({"band", "bands", "wavelength", "wavenumber", "energy", "frequency", "spectral"})


def find_spectral_axes(names: Sequence[object]) -> tuple[int, ...]:
    return tuple(axis for axis, name in enumerate(names) if str(name).lower() in _SPECTRAL_NAMES)


def find_series_axis(names: Sequence[object], roles: Sequence[str | None], batch: Sequence[int]) -> int | None:
    """Return the first of the `batch` axes that is spectral by its name, or else the one that is time."""
    spectral = [axis for axis in find_spectral_axes(names) if axis in batch]
    return next(iter(spectral + [axis for axis in batch if roles[axis] == "T"]), None)


def has_date_units(attributes: Mapping[str, Any]) -> bool:
    """Return whether the values are dates, which have CF units such as "days since 2000-01-01"."""
    return " since " in str(attributes.get("units", ""))


def get_declared_role(attributes: Mapping[str, Any], kind: str = "f") -> str | None:
    """Return the role that a coordinate's attributes state, or the `kind` of its NumPy type."""
    if kind in "mM" or has_date_units(attributes):
        return "T"
    words = (str(attributes.get(name, "")).lower() for name in ("axis", "standard_name", "units"))
    role = next((_ROLES_BY_ATTRIBUTE[word] for word in words if word in _ROLES_BY_ATTRIBUTE), None)
    return role or ("Q" if kind in "OSTU" else None)  # Text labels have no metric.


def get_role_by_name(name: object) -> str | None:
    word = str(name).lower()
    return _ROLES_BY_NAME.get(word, "T" if "time" in word else None)


def resolve_roles(names: Sequence[object], declared_roles: Mapping[Any, str | None]) -> list[str | None]:
    """Return the role of each dimension, or None. In a conflict, a declared role wins, and then the later axis."""
    roles = [declared_roles.get(name) or get_role_by_name(name) for name in names]
    ranked = sorted(range(len(names)), key=lambda axis: (bool(declared_roles.get(names[axis])), axis))
    axis_by_role = {roles[axis]: axis for axis in ranked}
    return [role if role is None or axis_by_role[role] == axis else "Q" for axis, role in enumerate(roles)]


def complete_roles(known: Sequence[str | None], shape: Sequence[int]) -> str:
    """Return a role for every dimension. Unknown ones become Y and X if they come last, and never Z."""
    roles = list(known)
    if len(roles) == 1:
        return "X"
    has_plane = "X" in roles and "Y" in roles
    has_sample_axis = len(roles) > 2 and roles[-1] is None and shape[-1] <= MAX_SAMPLES_PER_PIXEL
    if has_sample_axis and "S" not in roles and (shape[-1] == 3 or not has_plane):
        roles[-1] = "S" if shape[-1] == 3 else "Q"
    plane_axes = [axis for axis, role in enumerate(roles) if role in (None, "Z", "Y", "X")][-2:]
    if len(plane_axes) == 2 or plane_axes == [len(roles) - 1]:
        unused_roles = [role for role in "XY" if role not in roles]
        for axis, role in zip([axis for axis in plane_axes[::-1] if roles[axis] is None], unused_roles, strict=False):
            roles[axis] = role
    return "".join(role or "Q" for role in roles)
