"""The output paths for each input."""

import os
from argparse import Namespace
from collections import Counter
from pathlib import Path

from .. import files
from ..files import FileError
from ..files.formats import get_format_by_suffix, is_zarr, split_name
from .protection import ProtectedPaths, get_ancestor_ids, get_file_id


class OutputPaths:
    """Names the outputs of a batch, and checks that none overlaps another output or a file that is read."""

    def __init__(self, flags: Namespace) -> None:
        self.flags = flags
        self._sources_by_output_id: dict[object, Path] = {}
        self._output = Path(flags.output)
        is_existing_directory = self._output.is_dir() and not is_zarr(self._output)
        self._is_directory = self._output.suffix.lower() != ".zarr" and (
            is_existing_directory or flags.output.endswith(("/", os.sep)) or not self._output.suffix
        )
        if len(flags.inputs) > 1:
            self._is_directory |= get_format_by_suffix(self._output) is None
            extra_outputs = [path for path in (flags.uncertainty, flags.compare) if isinstance(path, Path)]
            if not (self._is_directory and all(map(_is_output_directory, extra_outputs))):
                raise FileError("with several inputs, -o, --uncertainty and --compare must name a directory")
        if flags.format and not self._is_directory:
            raise FileError(f"--format is for a directory: the suffix of {self._output} sets its format")
        self._stem_counts = Counter(split_name(path)[0] for path in flags.inputs)
        self._protected = ProtectedPaths(flags)

    def prepare_paths(self, source: Path) -> dict[str, Path]:
        """Return the paths of "image" and, if requested, of "uncertainty" and "compare". Create their directories."""
        image, directories = self._output, []
        if self._is_directory:
            name = Path(os.path.abspath(source).rpartition(os.sep)[2])
            if self.flags.format:
                name = Path(f"{_get_stem(name, self.flags.format)}.{self.flags.format}")
            elif get_format_by_suffix(name) is None:
                name = Path(f"{name}{files.detect_format(source).suffixes[0]}")
            directories.append(image)
            image /= name
        stem, suffix = split_name(image)
        if self._stem_counts[split_name(source)[0]] > 1:  # a.png and a.jpg would both have an a_std.tif.
            stem += suffix.replace(".", "_")
        suffix = ".tif" if files.get_output_format(image).is_flat else suffix
        default_names = {"uncertainty": f"{stem}_std{suffix}", "compare": f"{stem}_compare.png"}
        paths = {"image": image}
        for kind, default_name in default_names.items():
            flag_value = getattr(self.flags, kind)
            if flag_value is True:
                paths[kind] = image.with_name(default_name)
            elif flag_value is not None and _is_output_directory(flag_value):
                directories.append(flag_value)
                paths[kind] = flag_value / default_name
            elif flag_value is not None:
                paths[kind] = flag_value
        self._check_conflicts(source, paths)
        for directory in directories:
            try:
                directory.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise FileError(f"cannot create the directory {directory}: {error.strerror}") from None
        return paths

    def record_written(self, source: Path, paths: dict[str, Path]) -> None:
        """Record that `paths` now hold the results for `source`."""
        self._sources_by_output_id |= {get_file_id(path): source for path in paths.values()}

    def _check_conflicts(self, source: Path, paths: dict[str, Path]) -> None:
        output_ids = {get_file_id(path) for path in paths.values()}
        if len(output_ids) < len(paths) or any(output_ids & {*get_ancestor_ids(path)} for path in paths.values()):
            raise FileError("-o, --uncertainty and --compare must name different files, none of them inside another")
        for kind, path in paths.items():
            if earlier_source := self._sources_by_output_id.get(get_file_id(path)):
                raise FileError(f"{path} already holds the result for {earlier_source}: choose another -o")
            self._protected.check_output(path, replaceable=source if kind == "image" else None)


def _get_stem(name: Path, new_suffix: str) -> str:
    """Return `name` without its suffix. An ".ome" is kept, unless `new_suffix` starts with one."""
    stem, suffix = split_name(name)
    return name.stem if suffix.lower().startswith(".ome") and not new_suffix.startswith("ome") else stem


def _is_output_directory(path: Path) -> bool:
    return not is_zarr(path) and (path.is_dir() or not path.suffix)
