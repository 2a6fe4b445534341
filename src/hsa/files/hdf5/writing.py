"""Write images to a new HDF5 file, or into a copy of the file that they were read from."""

import math
import os
import posixpath
import shutil
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..hierarchy.cf import EncodedArray, SourceArray, encode_array
from ..hierarchy.images import build_image_attributes
from ..image_file import Image, ImageFile, cast_nodata
from ..workspace import get_output_directory
from .attributes import copy_attributes, list_reference_attributes, redirect_references
from .links import SAME_FILE, Entry, encode_name, h5py, list_entries, locate_virtual_source, open_file
from .output_stream import modify_file
from .reading import SourceFile, group_paths_by_dataset

_DATASET_NAME = "data"
_DEFLATE_LEVEL = 1  # Higher levels take several times as long, and save little on measured data.
# Filters by registered ID. These work with any dtype: deflate, shuffle, fletcher32 and LZF.
_BYTE_FILTERS = {1, 2, 3, 32000}
# These are lossless too, but configured for one dtype: SZIP, bzip2, Blosc, LZ4, bitshuffle and Zstandard.
_LOSSLESS_FILTERS = {*_BYTE_FILTERS, 4, 307, 32001, 32004, 32008, 32015}


def write(file: BinaryIO, image_file: ImageFile) -> None:
    path = Path(file.name)
    if image_file.format_state is None:
        modify_file(path, partial(_write_new_file, image_file.images[0]))
        return
    # A byte copy keeps every object, reference and user block.
    with image_file.format_state.path.open("rb") as original:
        shutil.copyfileobj(original, file)
    file.flush()
    modify_file(path, partial(_update_copy, image_file, get_output_directory(path)))


def _write_new_file(image: Image, stream: Any) -> None:
    nodata = cast_nodata(image.nodata, image.data.dtype)  # NaN needs no attribute.
    with h5py.File(stream, "w") as output:
        dataset = output.create_dataset(
            _DATASET_NAME, data=np.asarray(image.data), shuffle=True, compression=_DEFLATE_LEVEL, fillvalue=nodata
        )
        for dimension, letter in zip(dataset.dims, image.axes, strict=False):
            dimension.label = letter.lower()
        for name, value in build_image_attributes(image).items():
            dataset.attrs[name] = [math.nan if size is None else size for size in value] if name == "spacing" else value
        if nodata is not None:
            dataset.attrs["_FillValue"] = [nodata]


def _update_copy(image_file: ImageFile, directory: Path, stream: Any) -> None:
    source: SourceFile = image_file.format_state
    new_arrays = {
        array.path: encode_array(array, image, image_file.is_uncertainty)
        for array, image in zip(source.arrays, image_file.images, strict=True)
    }
    with open_file(source.path) as original, h5py.File(stream, "r+") as output:
        _FileCopy(original, output, directory).prepare_datasets(new_arrays)
        for array in source.arrays:
            dataset, new = output[array.path], new_arrays[array.path]
            _update_attributes(dataset, array, new)
            dataset[...] = new.values.astype(new.dtype, copy=False)


def _update_attributes(dataset: Any, source: SourceArray, new: EncodedArray) -> None:
    """Apply the differences between the attributes of `source` and `new`. The others keep their HDF5 types."""
    old_attributes = source.variable.attributes
    for name in old_attributes.keys() - new.attributes.keys():
        del dataset.attrs[name]
    for name, value in new.attributes.items():
        if value is not old_attributes.get(name):
            dataset.attrs[name] = value
    if new.nodata_values:
        dataset.attrs["_FillValue"] = np.array(new.nodata_values[:1], new.dtype)


def _list_filters(plist: Any) -> list[tuple[int, int, tuple[int, ...]]]:
    return [plist.get_filter(index)[:3] for index in range(plist.get_nfilters())]


def _is_overwritable(dataset: Any, new: EncodedArray) -> bool:
    """Return whether `dataset` would store the new values exactly, and inside its own file."""
    has_same_type = dataset.id.get_type() == h5py.h5t.py_create(new.dtype, logical=True)  # False for n-bit types too
    is_lossless = {filter_id for filter_id, _, _ in _list_filters(dataset.id.get_create_plist())} <= _LOSSLESS_FILTERS
    return has_same_type and is_lossless and new.nodata_values is None and not (dataset.is_virtual or dataset.external)


def _create_plist(dataset: Any, fill_value: Any) -> Any:
    plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    plist.set_obj_track_times(False)
    plist.set_attr_creation_order(dataset.id.get_create_plist().get_attr_creation_order())
    if fill_value is not None:
        plist.set_fill_value(np.array(fill_value))
    return plist


def _create_dataset_like(dataset: Any, new: EncodedArray, output: Any) -> Any:
    """Create an unlinked dataset for `new`, with the chunks of `dataset` and only lossless filters."""
    fill_value = cast_nodata(float(dataset.fillvalue), new.dtype)
    if new.nodata_values:
        fill_value = new.dtype.type(new.nodata_values[0])
    plist = _create_plist(dataset, fill_value)
    if dataset.chunks:
        plist.set_chunk(dataset.chunks)
        filters = _list_filters(dataset.id.get_create_plist())
        if {filter_id for filter_id, _, _ in filters} <= _BYTE_FILTERS:
            for filter_id, flags, parameters in filters:  # Only deflate's do not depend on the dtype.
                plist.set_filter(filter_id, flags, parameters if filter_id == h5py.h5z.FILTER_DEFLATE else ())
        else:
            plist.set_shuffle()
            plist.set_deflate(_DEFLATE_LEVEL)
    space = dataset.id.get_space() if dataset.chunks else h5py.h5s.create_simple(dataset.shape)
    return h5py.Dataset(h5py.h5d.create(output.id, None, h5py.h5t.py_create(new.dtype, logical=True), space, plist))


def _get_source_space(plist: Any, index: int) -> Any:
    """Return the source selection of a virtual mapping. HDF5 stores no extent for one that selects a whole dataset."""
    source_space, virtual_space = plist.get_virtual_srcspace(index), plist.get_virtual_vspace(index)
    if source_space.get_select_type() != h5py.h5s.SEL_ALL:
        return source_space
    if virtual_space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and virtual_space.is_regular_hyperslab():
        _, _, counts, block = virtual_space.get_regular_hyperslab()  # An unlimited count has one source per block.
        return h5py.h5s.create_simple((math.prod(n for n in (*counts, *block) if n != h5py.h5s.UNLIMITED),))
    return h5py.h5s.create_simple((virtual_space.get_select_npoints(),))


class _FileCopy:
    """`output`, a byte copy of `original` that is destined for `directory`.

    No external link is followed in `output`, as HDF5 would open its target for writing.
    """

    def __init__(self, original: Any, output: Any, directory: Path) -> None:
        self._original, self._output, self._directory = original, output, directory
        self._replacements: dict[Any, Any] = {}  # datasets of `output`, from old to new

    def prepare_datasets(self, new_arrays: dict[str, EncodedArray]) -> None:
        """Make each path of `new_arrays` a local dataset that can hold it, and keep all other links resolvable."""
        entries = list_entries(self._original)
        for entry in entries:
            if isinstance(entry.link, h5py.ExternalLink) and entry.parent.file == self._original:
                self._rebase_external_link(entry)
        for dataset, paths in group_paths_by_dataset(entries).items():
            is_local, new = dataset.file == self._original, new_arrays.get(paths[0])
            if new is None:
                if is_local and dataset.is_virtual:
                    self._rebase_virtual_dataset(dataset, paths)
            elif not (is_local and len(paths) == 1 and _is_overwritable(dataset, new)):
                self._replace_dataset(dataset, paths, _create_dataset_like(dataset, new, self._output))
        if self._replacements:
            redirect_references(self._output, self._replacements)
        self._replacements.clear()  # This closes the old datasets, so that the new values can reuse their space.

    def _rebase_name(self, name: str, location: Path) -> str:
        """Return a name for the file at `location` that is valid in the output. `name` is its name in the original."""
        if (self._directory / name).resolve() == location.resolve():
            return name
        target = location.parent.resolve() / location.name
        if target.drive == self._directory.drive:  # On Windows, no relative path leads to another drive.
            target = target.relative_to(self._directory, walk_up=True)
        return target.as_posix()

    def _rebase_external_link(self, entry: Entry) -> None:
        link, location = entry.link, Path(self._original.filename).parent / entry.link.filename
        if entry.node is not None and not location.exists():  # HDF5 found it elsewhere on its search path.
            link, location = h5py.ExternalLink(link.filename, entry.node.name), Path(entry.node.file.filename)
        if (name := self._rebase_name(link.filename, location)) != link.filename:
            self._set_link(entry.path, h5py.ExternalLink(name, link.path))

    def _rebase_virtual_dataset(self, dataset: Any, paths: list[str]) -> None:
        old_plist = dataset.id.get_create_plist()
        indices = range(old_plist.get_virtual_count())
        new_names = {name: name for name in map(old_plist.get_virtual_filename, indices)}
        for name in new_names.keys() - {SAME_FILE}:
            if (location := locate_virtual_source(dataset, name)) is not None:
                new_names[name] = self._rebase_name(name, location)
        if all(name == new_name for name, new_name in new_names.items()):
            return
        plist = _create_plist(dataset, dataset.fillvalue if dataset.dtype.kind in "biuf" else None)
        for index in indices:
            plist.set_virtual(
                old_plist.get_virtual_vspace(index),
                os.fsencode(new_names[old_plist.get_virtual_filename(index)]),
                old_plist.get_virtual_dsetname(index).encode(),
                _get_source_space(old_plist, index),
            )
        dataset_id = h5py.h5d.create(self._output.id, None, dataset.id.get_type().copy(), dataset.id.get_space(), plist)
        self._replace_dataset(dataset, paths, h5py.Dataset(dataset_id))

    def _replace_dataset(self, dataset: Any, paths: list[str], replacement: Any) -> None:
        self._copy_attributes(dataset, replacement)
        if dataset.file == self._original:  # References are file addresses, so those of the original hold in the copy.
            self._replacements[self._output[dataset.ref]] = replacement
        for path in paths:
            self._set_link(path, replacement)

    def _copy_attributes(self, node: Any, target: Any) -> None:
        copy_attributes(node, target, [] if node.file == self._original else list_reference_attributes(node))

    def _set_link(self, path: str, target: Any) -> None:
        parent_path, name = posixpath.split(path)
        parent = self._require_local_group(parent_path)
        parent.id.unlink(encode_name(name))
        parent[name] = target

    def _require_local_group(self, path: str) -> Any:
        """Return the group at `path`. One in another file is replaced by a group of external links to its members."""
        if not path:
            return self._output
        parent, name = self._require_local_group(posixpath.dirname(path)), posixpath.basename(path)
        if parent.id.links.get_info(encode_name(name)).type == h5py.h5l.TYPE_EXTERNAL:
            parent.id.unlink(encode_name(name))
            external, group = self._original[path], parent.create_group(name)
            self._copy_attributes(external, group)
            location = Path(external.file.filename)
            file_name = self._rebase_name(location.name, location)
            for member in external:
                group[member] = h5py.ExternalLink(file_name, posixpath.join(external.name, member))
        return parent[name]
