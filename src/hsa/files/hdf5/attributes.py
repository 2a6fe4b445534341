"""Read and copy attributes, and redirect the object references in them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from .links import h5py


def read_attributes(node: Any) -> dict[str, Any]:
    """Return the numeric and text attributes as Python values. An array of one element counts as a scalar."""
    attributes = {}
    for name in node.attrs:
        with suppress(OSError, TypeError):  # NumPy has no equivalent of some HDF5 types.
            dtype = node.attrs.get_id(name).dtype
            is_text = h5py.check_string_dtype(dtype) is not None
            if (is_text or dtype.kind in "biuf") and not isinstance(value := node.attrs[name], h5py.Empty):
                items = np.ravel(value).tolist()
                items = [item.decode(errors="replace") if isinstance(item, bytes) else item for item in items]
                attributes[name] = items[0] if len(items) == 1 else items
    return attributes


def list_reference_attributes(node: Any) -> list[str]:
    """Return the names of the attributes that hold references, such as those that attach dimension scales."""
    return [name for name in node.attrs if _has_references(node.attrs.get_id(name))]


def _has_references(object_id: Any) -> bool:
    return object_id.get_type().detect_class(h5py.h5t.REFERENCE)


def copy_attributes(source: Any, target: Any, skipped_names: list[str]) -> None:
    """Copy attributes with their exact HDF5 types. h5py's high-level interface would change the padding of strings."""
    for name in source.attrs:
        if name in skipped_names:
            continue
        old = source.attrs.get_id(name)
        new = h5py.h5a.create(target.id, old.name, old.get_type().copy(), old.get_space())
        if old.shape is not None:
            dtype, memory_type = _get_buffer_type(old)
            buffer = np.zeros(old.shape, dtype)
            old.read(buffer, mtype=memory_type)
            new.write(buffer, mtype=memory_type)


def _get_buffer_type(attribute_id: Any) -> tuple[np.dtype[Any], Any]:
    """Return the NumPy and HDF5 types of a buffer: Python objects where the type needs them, or else raw bytes."""
    with suppress(TypeError):
        if attribute_id.dtype.hasobject:
            return attribute_id.dtype, h5py.h5t.py_create(attribute_id.dtype)
    return np.dtype(f"V{attribute_id.get_type().get_size()}"), attribute_id.get_type()


def redirect_references(file: Any, replacements: dict[Any, Any]) -> None:
    """Make every reference in `file` to a key of `replacements`, which maps datasets, refer to that key's value."""

    def redirect(reference: Any) -> Any:
        with suppress(KeyError, ValueError, OSError):  # A null or dangling reference
            if (new := replacements.get(file[reference])) is not None:
                if not isinstance(reference, h5py.RegionReference):
                    return new.ref
                region = h5py.h5r.get_region(reference, file.id)
                return h5py.h5r.create(new.id, b".", h5py.h5r.DATASET_REGION, region)
        return reference

    for node in _walk_local_nodes(file):
        for name in list_reference_attributes(node):
            attribute_id = node.attrs.get_id(name)
            if attribute_id.shape is not None:
                dtype, memory_type = _get_buffer_type(attribute_id)
                attribute_id.read(values := np.zeros(attribute_id.shape, dtype), mtype=memory_type)
                if _map_references(values, redirect):
                    attribute_id.write(values, mtype=memory_type)
        is_reference_dataset = isinstance(node, h5py.Dataset) and _has_references(node.id) and node.size
        if is_reference_dataset and _map_references(values := node[...], redirect):
            node[...] = values


def _walk_local_nodes(file: Any) -> Iterator[Any]:
    names = ["/"]
    file.visit(names.append)
    return map(file.__getitem__, names)


def _map_references(values: Any, function: Callable[[Any], Any]) -> bool:
    """Apply `function` in place to the references in an array of any nested type. Return whether one changed."""
    if values.dtype.names:
        return sum(_map_references(values[name], function) for name in values.dtype.names) > 0
    is_changed = False
    for index, item in np.ndenumerate(values) if values.dtype.hasobject else ():
        if isinstance(item, np.ndarray):
            is_changed |= _map_references(item, function)
        elif isinstance(item, h5py.Reference) and (new := function(item)) is not item:
            values[index], is_changed = new, True
    return is_changed
