"""Write images to a Zarr store."""

import math
import warnings
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ..arrangement import reorder_axes
from ..formats import Format, get_output_format
from ..hierarchy.cf import NODATA_ATTRIBUTE, EncodedArray, SourceArray, encode_array
from ..hierarchy.images import build_image_attributes
from ..image_file import Image, ImageFile, cast_nodata
from . import blocks, layout
from .codecs import select_codecs
from .reading import SourceStore
from .variables import get_fill_value_coder, is_fill_value_nodata, zarr


def arrange_axes(images: list[Image], target: Format) -> list[Image]:
    return [reorder_axes(image, "TCZYX") for image in images] if target.is_ome else images


def write(image_files: dict[Path, ImageFile], checkpoint_directories: dict[Path, Path]) -> None:
    """Whatever an earlier run has left at a path is written again, except for the chunks of the images."""
    blocks.write_stores(
        [
            (_create_store(path, image_file), checkpoint_directories.get(path))
            for path, image_file in image_files.items()
        ]
    )
    for path, image_file in image_files.items():
        if image_file.format_state is not None:
            _update_consolidated_metadata(path, image_file.format_state)


def _create_store(path: Path, image_file: ImageFile) -> list[tuple[Image, Any]]:
    """Write everything but the chunks of the images. Return each image to store, with its array."""
    for partial_chunk in list(path.rglob("*.partial")):  # Zarr was writing it when an earlier run was killed.
        partial_chunk.unlink(missing_ok=True)
    if image_file.format_state is not None:
        return _copy_source_store(image_file.format_state, path, image_file)
    if get_output_format(path).is_ome:
        return list(zip(image_file.images, _create_ome_images(path, image_file.images), strict=True))
    image = image_file.images[0]
    return [(image, _create_new_array(path, image, build_image_attributes(image)))]


def _create_array(path: Path, **options: Any) -> Any:
    """Create an array with new metadata. Zarr's `overwrite` would delete the chunks of a resumed run."""
    for name in layout.METADATA_FILE_NAMES:
        (path / name).unlink(missing_ok=True)
    return zarr.create_array(path, **options)


def _create_new_array(path: Path, image: Image, attributes: dict[str, Any]) -> Any:
    nodata = cast_nodata(image.nodata, image.data.dtype)  # NaN needs no attribute.
    return _create_array(
        path,
        shape=image.data.shape,
        dtype=image.data.dtype.name,
        fill_value=nodata,
        dimension_names=list(image.axes.lower()) or None,
        attributes=attributes if nodata is None else attributes | {NODATA_ATTRIBUTE: nodata.item()},
    )


def _create_ome_images(path: Path, images: tuple[Image, ...]) -> list[Any]:
    from . import ome  # slow to import

    group_paths = [path]
    if len(images) > 1:
        zarr.open_group(path).update_attributes(ome.build_collection_attributes())
        group_paths = [path / str(index) for index in range(len(images))]
    arrays = []
    for group_path, image in zip(group_paths, images, strict=True):
        zarr.open_group(group_path).update_attributes(ome.build_image_attributes(image))
        arrays.append(_create_new_array(group_path / "0", image, {}))
    return arrays


def _copy_source_store(store: SourceStore, path: Path, image_file: ImageFile) -> list[tuple[Image, Any]]:
    layout.copy_store(store.path, path, [store.nodes[source.path] for source in store.arrays])
    targets, new_image_dtypes = [], {}
    for source, image in zip(store.arrays, image_file.images, strict=True):
        array, encoded = store.nodes[source.path], encode_array(source, image, image_file.is_uncertainty)
        options = _encode_metadata(array, source, encoded, image, source.path in store.ome_level_paths)
        if image_file.is_uncertainty:
            options["fill_value"] = math.nan
        targets.append((replace(image, data=encoded.values), _create_array_like(array, path / source.path, options)))
        if source.variable.pyramid is not None and not source.variable.is_reduced and encoded.dtype != array.dtype:
            new_image_dtypes[source.variable.pyramid] = encoded.dtype
    if new_image_dtypes:
        from . import ome_xml  # slow to import

        for group_path in _list_ancestor_groups(store):
            ome_xml.update_pixel_types(store.path, path, group_path, new_image_dtypes)
    return targets


def _encode_metadata(
    array: Any, source: SourceArray, encoded: EncodedArray, image: Image, is_ome_level: bool
) -> dict[str, Any]:
    """Return the `dtype`, `fill_value` and JSON `attributes` of the array that replaces `array`."""
    dtype, fill_value, nodata_values = encoded.dtype, array.fill_value, encoded.nodata_values
    attributes = {
        name: value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        for name, value in encoded.attributes.items()
        if name != "_FillValue"
    }
    uses_fill_value = is_fill_value_nodata(array, is_ome_level)
    if nodata_values is None:
        attributes |= {name: value for name, value in array.attrs.items() if name == "_FillValue"}
    elif nodata_values:
        fill_value = nodata_values[0]
        if not uses_fill_value and source.variable.dimension_names:
            attributes["_FillValue"] = get_fill_value_coder().encode(fill_value, dtype)
        if not uses_fill_value and (NODATA_ATTRIBUTE in array.attrs or not source.variable.dimension_names):
            attributes[NODATA_ATTRIBUTE] = fill_value
    elif dtype.kind == "f" and (image.nodata is not None or fill_value != fill_value):
        fill_value = math.nan
    else:
        fill_value = None if fill_value is None or uses_fill_value else cast_nodata(fill_value.item(), dtype)
    return {"dtype": dtype, "fill_value": fill_value, "attributes": attributes}


def _create_array_like(array: Any, path: Path, options: dict[str, Any]) -> Any:
    if array.metadata.zarr_format == 3:
        options["dimension_names"] = array.metadata.dimension_names
        options["chunk_key_encoding"] = array.metadata.chunk_key_encoding
    else:
        options["chunk_key_encoding"] = {"name": "v2", "separator": array.metadata.dimension_separator}
        options["order"] = array.order
    return _create_array(
        path,
        shape=array.shape,
        chunks=array.chunks,
        shards=array.shards,
        zarr_format=array.metadata.zarr_format,
        **select_codecs(array, options["dtype"]),
        **options,
    )


def _list_ancestor_groups(store: SourceStore) -> list[PurePosixPath]:
    """Return the groups that contain a rewritten array, children before parents."""
    return sorted({parent for source in store.arrays for parent in PurePosixPath(source.path).parents}, reverse=True)


def _update_consolidated_metadata(path: Path, store: SourceStore) -> None:
    for group_path in _list_ancestor_groups(store):
        if zarr.open_group(path / group_path, mode="r").metadata.consolidated_metadata is not None:
            with warnings.catch_warnings(action="ignore"):  # Zarr warns that version 3 does not specify it yet.
                zarr.consolidate_metadata(path / group_path)
