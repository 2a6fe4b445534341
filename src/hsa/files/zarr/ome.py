"""OME-Zarr's description of an image and its resolution levels, through the models of yaozarrs."""

import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from hsa._base.extras import import_optional
from hsa._data.dimensions import get_role_by_name

from ..image_file import FileError, Image, convert_unit_to_micrometres

v05, v06 = (import_optional(f"yaozarrs.{version}", "cli") for version in ("v05", "v06"))
pydantic = import_optional("pydantic", "cli")

_ROLES_BY_AXIS_TYPE = {"time": "T", "channel": "C"}
_AXIS_MODELS = {"T": v05.TimeAxis, "C": v05.ChannelAxis}
_VECTOR_AXIS_TYPES = ("coordinate", "displacement")


class Level(NamedTuple):
    """One dataset of `multiscales`. Each list has one entry per axis, or is empty."""

    path: str
    roles: list[str | None]
    spacing: list[float]
    units: list[str | None]
    is_reduced: bool
    is_transformation: bool  # a field of coordinates or displacements, not an image


def _create_model(name: str, **fields: Any) -> Any:
    return pydantic.create_model(name, **fields)


# yaozarrs' Multiscale models reject versions before 0.4, which have bare names for axes and no scales, and files that
# break the rules on the order and number of axes. These two are composed of its models, without those rules.
_Transformations: Any = list[v06.CoordinateTransformation] | None  # type: ignore[name-defined]
_DatasetV05 = _create_model("Dataset", path=(str, ...), coordinateTransformations=(_Transformations, None))
_MultiscaleV05 = _create_model(
    "Multiscale",
    axes=(list[v06.Axis | str], []),  # type: ignore[name-defined]
    datasets=(list[_DatasetV05], ...),  # type: ignore[valid-type]
    coordinateTransformations=(_Transformations, None),
)
_MultiscaleV06 = _create_model(
    "Multiscale",
    coordinateSystems=(list[v06.CoordinateSystem], ...),  # type: ignore[name-defined]
    datasets=(list[v06.Dataset], ...),  # type: ignore[name-defined]
    coordinateTransformations=(_Transformations, None),
)


def parse_levels(multiscales: Any) -> Iterator[Level]:
    """Yield the levels of every image in `multiscales`. Other conventions use that key too, and yield none."""
    for entry in multiscales if isinstance(multiscales, list) else []:
        keys = entry.keys() if isinstance(entry, dict) else set()
        model = _MultiscaleV06 if "coordinateSystems" in keys else _MultiscaleV05
        try:
            with warnings.catch_warnings(action="ignore"):  # yaozarrs warns of units that the standard does not list.
                multiscale = model.model_validate(entry)
        except pydantic.ValidationError as error:
            if not keys & {"axes", "coordinateSystems"}:
                continue
            cause = error.errors()[0]
            raise _build_metadata_error(f"{'.'.join(map(str, cause['loc']))}: {cause['msg']}") from None
        for index, dataset in enumerate(multiscale.datasets):
            axes, transformations = _get_physical_space(multiscale, dataset)
            is_transformation = any(axis.type in _VECTOR_AXIS_TYPES for axis in axes)
            scales = [step.scale for step in _flatten_transformations(transformations) if step.type == "scale"]
            spacing = [abs(math.prod(factors)) for factors in zip(*scales, strict=False)]
            units = [axis.unit for axis in axes]
            yield Level(dataset.path, _get_roles(axes), spacing, units, index > 0, is_transformation)


def _build_metadata_error(cause: str) -> FileError:
    return FileError(f"invalid OME-Zarr multiscales: {cause}. To read one array without it, pass that array's path")


def _get_physical_space(multiscale: Any, dataset: Any) -> tuple[list[Any], list[Any]]:
    """Return the axes in which the voxel size is declared, and the transformations from array indices to them."""
    shared = multiscale.coordinateTransformations or []
    if isinstance(multiscale, _MultiscaleV05):
        axes = [v06.Axis(name=axis) if isinstance(axis, str) else axis for axis in multiscale.axes]
        return axes, [*(dataset.coordinateTransformations or []), *shared]
    systems = {system.name: system.axes for system in multiscale.coordinateSystems}
    if not (axes := systems.get(dataset.output_name, [])):
        raise _build_metadata_error(f"coordinateSystems lacks {dataset.output_name!r}, the output of {dataset.path!r}")
    # Further coordinate systems are usually registrations. One gives the voxel size only if the intrinsic has no unit.
    for transformation in shared if not any(axis.unit for axis in axes if axis.type == "space") else []:
        source, target = transformation.input, transformation.output
        is_from_intrinsic = (
            source and target and source.name == dataset.output_name and not (source.path or target.path)
        )
        step_types = {step.type for step in _flatten_transformations([transformation])}
        if is_from_intrinsic and target.name in systems and step_types <= {"identity", "scale", "translation"}:
            return systems[target.name], [dataset.transform, transformation]
    return axes, [dataset.transform]


def _flatten_transformations(transformations: list[Any]) -> Iterator[Any]:
    for step in transformations:
        yield from _flatten_transformations(step.transformations) if step.type == "sequence" else [step]


def _get_roles(axes: list[Any]) -> list[str | None]:
    spatial_names = [axis.name.upper() for axis in axes if axis.type == "space"]
    count = len(spatial_names)
    has_standard_names = sorted(spatial_names) == sorted("ZYX"[-count:])
    spatial_roles = iter(spatial_names if has_standard_names else ("Q" * count + "ZYX")[-count:])
    roles: list[str | None] = [
        next(spatial_roles)
        if axis.type == "space"
        else None
        if axis.type in (None, "", "array")
        else _ROLES_BY_AXIS_TYPE.get(axis.type, "Q")
        for axis in axes
    ]
    for index, axis in enumerate(axes):
        if roles[index] is None and (role := get_role_by_name(axis.name)) not in roles:
            roles[index] = role
    return roles


def build_image_attributes(image: Image) -> dict[str, Any]:
    """Return the attributes of a group whose array "0" holds `image`, whose axes are in the standard's order."""
    unit_in_micrometres = convert_unit_to_micrometres(image.unit)
    spacing = {axis: size * (unit_in_micrometres or 1) for axis, size in image.spacing.items() if axis in "ZYX"}
    scale = [spacing.get(axis, 1) for axis in image.axes]  # `convert_to_format` gives all spatial axes a size, or none.
    axes = [
        _AXIS_MODELS[axis](name=axis.lower())
        if axis in _AXIS_MODELS
        else v05.SpaceAxis(name=axis.lower(), unit="micrometer" if unit_in_micrometres and axis in spacing else None)
        for axis in image.axes
    ]
    dataset = v05.Dataset(path="0", coordinateTransformations=[v05.ScaleTransformation(scale=scale)])
    multiscale = v05.Multiscale(name=image.name or "image", axes=axes, datasets=[dataset])
    return _serialise_model(v05.Image(multiscales=[multiscale]))


def build_collection_attributes() -> dict[str, Any]:
    """Return the attributes of a group whose members "0", "1" and so on are images."""
    return _serialise_model(v05.Bf2Raw.model_validate({"bioformats2raw.layout": 3}))


def _serialise_model(model: Any) -> dict[str, Any]:
    return {"ome": model.model_dump(mode="json", exclude_none=True)}
