"""Build images from selected arrays, and define the attributes for what Zarr and HDF5 have no standard field for."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from hsa._data.dimensions import find_spectral_axes

from ..image_file import COLOUR_CHANNEL_COUNTS, Image, convert_spacing_units, format_name_list
from . import cf
from .variable import Variable

_IMAGE_ATTRIBUTES = ("spacing", "unit", "colours", "alpha", "premultiplied")


def build_image_attributes(image: Image) -> dict[str, Any]:
    """Return the attributes of a new array that holds `image`. An axis without a spacing has None."""
    attributes = {
        "spacing": [image.spacing.get(axis) for axis in image.axes] if image.spacing else None,
        "unit": image.unit,
        "colours": image.model if "S" in image.axes else None,
        "alpha": list(image.alpha) or None,
        "premultiplied": image.premultiplied or None,
    }
    return {name: value for name, value in attributes.items() if value is not None}


def apply_spacing_attributes(variable: Variable) -> Variable:
    spacing = variable.attributes.get("spacing")
    if not isinstance(spacing, list) or len(spacing) != len(variable.shape):
        return variable
    return replace(variable, spacing=spacing, units=[variable.attributes.get("unit")] * len(spacing))


def build_source_arrays(selected: dict[str, tuple[Variable, Any]], labels: dict[str, Any]) -> list[cf.SourceArray]:
    """Decode each selected array, given by its path as a variable and its stored numbers."""
    has_full_resolution = not all(variable.is_reduced for variable, _ in selected.values())
    sources = []
    for path, (variable, data) in selected.items():
        axes = variable.axes
        spacing = {axis: size for axis, size in zip(axes, variable.spacing, strict=False) if axis in "ZYX"}
        image = Image(
            data,
            axes,
            reduced=variable.is_reduced and has_full_resolution,  # A level that is selected alone is the image.
            name=path,
            labels=labels[path],
            spectral_axes=find_spectral_axes(variable.dimension_names),
            **convert_spacing_units(spacing, dict(zip(axes, variable.units, strict=False))),
        )
        sources.append(cf.decode_array(variable, _apply_colour_model(image, variable) if "S" in axes else image))
    return sources


def _apply_colour_model(image: Image, variable: Variable) -> Image:
    attributes, sample_count = variable.attributes, image.sample_count
    if str(attributes.get("colours")) in COLOUR_CHANNEL_COUNTS:
        alpha = attributes.get("alpha", [])
        return replace(
            image,
            model=attributes["colours"],
            alpha=tuple(alpha) if isinstance(alpha, list) else (alpha,),
            premultiplied=attributes.get("premultiplied", False),
        )
    name = str(dict(zip(image.axes, variable.dimension_names, strict=False)).get("S")).lower()
    has_alpha = name in ("s", "rgba") and sample_count in (2, 4)  # "s" is tifffile's name for the sample axis.
    model = "RGB" if sample_count - has_alpha == 3 else "grey"
    return replace(image, model=model, alpha=(sample_count - 1,) if has_alpha else ())


def list_unconvertible_parts(
    format_name: str, attribute_names: Iterable[str], other_arrays: Collection[str]
) -> list[str]:
    """Return descriptions of the attributes and arrays that only an output of the same format keeps."""
    has_attributes = bool({*attribute_names} - {*_IMAGE_ATTRIBUTES, *cf.STORAGE_ATTRIBUTES})
    other_part = f"the other arrays ({format_name_list(list(other_arrays))})"
    return [f"{format_name} attributes"] * has_attributes + [other_part] * bool(other_arrays)
