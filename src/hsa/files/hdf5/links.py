"""Traverse a file's links, and locate the other files that it refers to."""

import glob
import os
import posixpath
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from hsa._base.extras import import_optional

from ..image_file import FileError

h5py = import_optional("h5py", "cli")

SAME_FILE = "."  # as the file name of a virtual dataset's source
_BLOCK_INDEX = "%b"  # in the source names of an unlimited virtual dataset


class Entry(NamedTuple):
    """One link of a group."""

    path: str  # from the root of the file that was opened, possibly through external links
    parent: Any
    link: Any
    node: Any  # None if the link is dangling


def open_file(path: Path) -> Any:
    return h5py.File(path.absolute(), "r")


def encode_name(name: str | bytes) -> bytes:
    """Return the bytes of a link's name. `os.fsencode` would reject a name that is not UTF-8 on Windows."""
    return name if isinstance(name, bytes) else name.encode(errors="surrogateescape")


def _decode_name(name: str | bytes) -> str:
    return encode_name(name).decode(errors="surrogateescape")


def _get_link(group: Any, name: str | bytes) -> Any:
    """Like `group.get(name, getlink=True)`, which fails for a name that is not UTF-8."""
    links, encoded_name = group.id.links, encode_name(name)
    match links.get_info(encoded_name).type:
        case h5py.h5l.TYPE_SOFT:
            return h5py.SoftLink(_decode_name(links.get_val(encoded_name)))
        case h5py.h5l.TYPE_EXTERNAL:
            return h5py.ExternalLink(*map(_decode_name, links.get_val(encoded_name)))
    return h5py.HardLink()


def list_entries(root: Any) -> list[Entry]:
    """Return every link below `root`. Each group is entered once, through a hard or external link."""
    entries, visited, pending = [], {root}, [("", root)]
    for group_path, group in pending:
        for name in group:
            link, node = _get_link(group, name), None
            with suppress(KeyError, RuntimeError):  # A dangling link, or a cycle of soft links
                node = group[name]
            entries.append(Entry(posixpath.join(group_path, _decode_name(name)), group, link, node))
            if isinstance(node, h5py.Group) and not isinstance(link, h5py.SoftLink) and node not in visited:
                visited.add(node)
                pending.append((entries[-1].path, node))
    return entries


def locate_virtual_source(dataset: Any, file_name: str) -> Path | None:
    """Return the path of a source of a virtual `dataset`, searching in HDF5's order. It may contain `%b`."""
    owner, name = Path(dataset.file.filename), Path(file_name.replace("%%", "%"))
    if file_name == SAME_FILE:
        return owner
    prefixes = os.fsdecode(dataset.id.get_access_plist().get_virtual_prefix()).split(os.pathsep)
    directories = [*map(Path, filter(None, prefixes)), owner.parent, Path.cwd(), owner.resolve().parent]
    candidates = [directory / (name.name if name.is_absolute() else name) for directory in directories]
    return next(filter(_expand_pattern, [name] * name.is_absolute() + candidates), None)


def _expand_pattern(path: Path) -> list[Path]:
    return [Path(name) for name in glob.glob(glob.escape(str(path)).replace(_BLOCK_INDEX, "[0-9]*"))]


def _list_virtual_sources(dataset: Any) -> set[tuple[str, str]]:
    """Return the file name and the dataset name of each source."""
    plist = dataset.id.get_create_plist()
    count = plist.get_virtual_count() if dataset.is_virtual else 0
    return {(plist.get_virtual_filename(index), plist.get_virtual_dsetname(index)) for index in range(count)}


def _list_storage_segments(dataset: Any) -> list[tuple[Path, int, int]]:
    """Return the path, offset and size of each external segment. HDF5 resolves the path from the working directory."""
    prefix = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix()) if dataset.external else ""
    return [(Path(prefix, os.fsdecode(name)), offset, size) for name, offset, size in dataset.external or ()]


def list_external_files(path: Path) -> list[Path]:
    """Return the files that `path` reaches through external links, external storage and virtual datasets."""
    raw_files: list[Path] = []
    hdf5_files, visited = [path], set()
    for current in hdf5_files:
        if current.resolve() in visited:
            continue
        visited.add(current.resolve())
        # A damaged file is reported when it is read. h5py maps HDF5's errors to all of these types.
        with suppress(OSError, RuntimeError, KeyError, ValueError, TypeError), open_file(current) as file:
            for _, parent, link, node in list_entries(file):
                if isinstance(link, h5py.ExternalLink):  # If its target is a link too, `node` is in a third file.
                    hdf5_files.append(Path(parent.file.filename).parent / link.filename)
                    hdf5_files += [] if node is None else [Path(node.file.filename)]
                if isinstance(node, h5py.Dataset):
                    raw_files += [segment_path for segment_path, _, _ in _list_storage_segments(node)]
                    sources = {locate_virtual_source(node, name) for name, _ in _list_virtual_sources(node)}
                    hdf5_files += [match for source in sources if source for match in _expand_pattern(source)]
    return [entry for entry in dict.fromkeys(hdf5_files + raw_files) if entry.resolve() != path.resolve()]


def check_storage(dataset: Any) -> None:
    """Raise FileError if a filter or a part of the data is unavailable. HDF5 would read absent data as fill values."""
    plist = dataset.id.get_create_plist()
    for filter_id, _, _, name in map(plist.get_filter, range(plist.get_nfilters())):
        if not h5py.h5z.filter_avail(filter_id):
            label = f"{filter_id} {name.decode(errors='replace').partition(';')[0]}".strip()
            raise FileError(f"{dataset.name} needs the HDF5 filter {label}: add its plugin to HDF5_PLUGIN_PATH")
    remaining_bytes = dataset.size * dataset.id.get_type().get_size()
    for path, offset, size in _list_storage_segments(dataset):
        if remaining_bytes > 0 and (not path.is_file() or path.stat().st_size < offset + min(size, remaining_bytes)):
            raise FileError(f"the external storage of {dataset.name} is missing or truncated: {path}")
        remaining_bytes -= size
    for file_name, dataset_name in _list_virtual_sources(dataset):
        if _BLOCK_INDEX in file_name + dataset_name:  # The dataset extends as far as its sources exist.
            continue
        message = f"the source {dataset_name} in {file_name} of the virtual dataset {dataset.name} is missing"
        if (source_path := locate_virtual_source(dataset, file_name)) is None:
            raise FileError(message)
        with open_file(source_path) as file:
            if not isinstance(source := file.get(dataset_name.replace("%%", "%")), h5py.Dataset):
                raise FileError(message)
            check_storage(source)
