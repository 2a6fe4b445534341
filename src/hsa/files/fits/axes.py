"""The roles and pixel sizes of a FITS image's axes, from its world coordinate system (WCS)."""

import re
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from hsa._base.extras import import_optional

from ..image_file import convert_spacing_units, parse_unit
from .hdus import fits

_LINEAR_TRANSFORM_KEYWORD = re.compile(r"(CDELT(?=\d+$)|(?:CD|PC)(?=\d+_))(\d+(?:_\d+)?)")


class _Kind(IntEnum):
    """What an axis measures. The lowest values are preferred as the image plane."""

    CELESTIAL = 0
    CARTESIAN = 1  # CTYPE is X or Y.
    ANGULAR = 2  # one of several axes that have an angle's unit and no standard CTYPE
    UNSPECIFIED = 3
    SPECTRAL = 4
    TIME = 5
    STOKES = 6


_KIND_BY_WCSLIB_CODE = {1: _Kind.STOKES, 2: _Kind.CELESTIAL, 3: _Kind.SPECTRAL, 4: _Kind.TIME}
_KIND_BY_PHYSICAL_TYPE = {
    "angle": _Kind.ANGULAR,
    "time": _Kind.TIME,
    **dict.fromkeys(("frequency", "speed", "energy", "wavenumber"), _Kind.SPECTRAL),
}


@dataclass(frozen=True)
class _Axis:
    number: int  # counted from 1, fastest first
    length: int
    ctype: str
    unit: str
    kind: _Kind


def read_geometry(header: Any, shape: tuple[int, ...]) -> dict[str, Any]:
    """Return the `axes`, `spectral_axes`, `spacing` and `unit` of a `Image`."""
    axes = [_read_axis(header, number, length) for number, length in enumerate(shape[::-1], 1)]
    spatial = _select_spatial_axes(axes)
    letters = {axis.number: letter for letter, axis in spatial.items()}
    if times := [axis.number for axis in axes if axis.kind == _Kind.TIME and axis.number not in letters]:
        letters[times[0]] = "T"
    geometry: dict[str, Any] = {"axes": "".join(letters.get(axis.number, "Q") for axis in axes[::-1])}
    geometry["spectral_axes"] = tuple(len(axes) - axis.number for axis in axes if axis.kind == _Kind.SPECTRAL)
    if "Y" not in spatial or not _are_commensurable(spatial["X"], spatial["Y"]):
        return geometry
    return geometry | _read_spacing(header, spatial)


def _read_axis(header: Any, number: int, length: int) -> _Axis:
    ctype, unit = (str(header.get(f"{name}{number}") or "").strip() for name in ("CTYPE", "CUNIT"))
    kind = _classify_axis(ctype.upper(), unit)
    return _Axis(number, length, ctype.upper(), unit or ("deg" if kind == _Kind.CELESTIAL else ""), kind)


def _classify_axis(ctype: str, unit: str) -> _Kind:
    if ctype in ("X", "Y"):
        return _Kind.CARTESIAN
    # wcslib rejects a whole WCS for one bad unit or projection, so it gets one coordinate type at a time.
    # The first four letters of a nonstandard name such as VELOCITY are the standard's.
    name = ctype.partition("-")[0]
    for coordinate_type in dict.fromkeys([name, name[:4]]) if name.isalpha() else ():
        wcs = import_optional("astropy.wcs", "cli").WCS(naxis=1)
        wcs.wcs.ctype, wcs.wcs.restfrq = [coordinate_type], 1.0  # FELO requires a rest frequency.
        if (kind := _KIND_BY_WCSLIB_CODE.get(wcs.wcs.axis_types[0] // 1000)) is not None:
            return kind
    parsed_unit = parse_unit(unit)
    kinds = (kind for key, kind in _KIND_BY_PHYSICAL_TYPE.items() if parsed_unit and parsed_unit.physical_type == key)
    return next(kinds, _Kind.UNSPECIFIED)


def _select_spatial_axes(axes: list[_Axis]) -> dict[str, _Axis]:
    """Return the axes X, Y and Z. A spectral or time axis is in the image plane only if there are no two others."""
    has_angular_pair = sum(axis.kind <= _Kind.ANGULAR for axis in axes) > 1

    def get_priority(axis: _Axis) -> tuple[bool, int]:
        is_lone_angle = axis.kind <= _Kind.ANGULAR and not has_angular_pair  # such as the angle of a tilt series
        return axis.length == 1, _Kind.UNSPECIFIED if is_lone_angle else axis.kind

    candidates = sorted([axis for axis in axes if axis.kind != _Kind.STOKES] or axes[:1], key=get_priority)
    spatial = dict(zip("XY", sorted(candidates[:2], key=lambda axis: axis.number), strict=False))
    for axis in candidates[2:]:
        if axis.ctype == "Z" or (axis.unit and all(_are_commensurable(axis, other) for other in spatial.values())):
            return spatial | {"Z": axis}
    return spatial


def _are_commensurable(first: _Axis, second: _Axis) -> bool:
    """Return whether both axes measure position in convertible units, unlike the axes of a spectrum."""
    if max(first.kind, second.kind) > _Kind.UNSPECIFIED:
        return False
    if first.unit == second.unit:
        return bool(first.unit) or first.kind == second.kind == _Kind.CARTESIAN
    if first.kind != second.kind:  # An untyped axis in nm, beside X and Y in µm, may be a wavelength.
        return False
    units = parse_unit(first.unit), parse_unit(second.unit)
    return all(unit is not None for unit in units) and units[0].is_equivalent(units[1])


def _read_spacing(header: Any, spatial: dict[str, _Axis]) -> dict[str, Any]:
    """Return the `spacing` and `unit` of the axes for which the header has a CDELT, CD or PC value."""
    subset_numbers = {axis.number: number for number, axis in enumerate(spatial.values(), 1)}
    transform, specified = fits.Header({"WCSAXES": len(spatial)}), set()
    for match in filter(None, map(_LINEAR_TRANSFORM_KEYWORD.fullmatch, header)):
        numbers, value = [subset_numbers.get(int(text)) for text in match[2].split("_")], header[match[0]]
        if all(numbers) and type(value) in (int, float) and (value or match[1] != "CDELT"):
            transform[match[1] + "_".join(map(str, numbers))] = value
            specified |= {numbers[-1]} if value else set()
    if not specified:
        return {}
    wcs = import_optional("astropy.wcs", "cli")
    try:
        scales = import_optional("astropy.wcs.utils", "cli").proj_plane_pixel_scales(wcs.WCS(transform, fix=False))
    except wcs.SingularMatrixError:
        return {}
    sizes = {letter: float(scales[number - 1]) for number, letter in enumerate(spatial, 1) if number in specified}
    return convert_spacing_units(sizes, {letter: axis.unit or None for letter, axis in spatial.items()})
