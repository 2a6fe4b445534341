"""MRC, through mrcfile. The header and the extended header are preserved."""

import io
import math
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from hsa._base.extras import import_optional

from .arrangement import reorder_axes
from .formats import Format
from .image_file import FileError, Image, ImageFile, convert_unit_to_micrometres, filter_valid_spacing
from .streams import check_declared_size, check_file_length, describe_trailing_bytes, open_file

mrcfile = import_optional("mrcfile", "cli")
MrcInterpreter = import_optional("mrcfile.mrcinterpreter", "cli").MrcInterpreter

_MICROMETRES_PER_ANGSTROM = 1e-4
# Particle stacks and tilt series, whose writers often leave the space group of a volume.
_STACK_SUFFIXES = (".mrcs", ".st", ".ali")
_IMOD_STAMP, _IMOD_STAMP_OFFSET = 1146047817, 152
_MRC2014_VERSIONS = (20140, 20141)
_VALUE_FIELDS = ("mode", "dmin", "dmax", "dmean", "rms", "map")


class _DetachedMrc(MrcInterpreter):  # type: ignore[misc, valid-type]
    """An MRC file that writes nothing to its stream when it is closed."""

    def flush(self) -> None:
        pass


class _ValidatedMrc(_DetachedMrc):
    """An MRC file whose header is validated before mrcfile allocates the sizes that it declares."""

    def __init__(self, file: BinaryIO, path: Path, limit: int) -> None:
        self._path, self._limit = path, limit
        super().__init__(file, permissive=True)  # Strict mode rejects headers from before 2014.

    def _read_header(self) -> None:
        check_file_length(self._path, mrcfile.dtypes.HEADER_DTYPE.itemsize)
        super()._read_header()
        header, utils = self.header, mrcfile.utils
        minima = dict.fromkeys(("nx", "ny", "nz", "nsymbt"), 0)
        if utils.spacegroup_is_volume_stack(header.ispg):
            minima["mz"] = 1
        for name, minimum in minima.items():
            if header[name] < minimum:
                raise FileError(f"invalid MRC header: {name}={header[name]}")
        try:
            dtype = utils.data_dtype_from_header(header)
        except ValueError:
            raise FileError(f"unsupported MRC header: mode={header.mode}") from None
        shape = utils.data_shape_from_header(header)
        byte_count = header.nbytes + int(header.nsymbt) + math.prod(shape) * dtype.itemsize
        check_declared_size(self._path, byte_count, shape, self._limit)


def read(path: Path, limit: int) -> ImageFile:
    with open_file(path) as file, warnings.catch_warnings(action="ignore"):  # Headers from before 2014 cause warnings.
        mrc = _ValidatedMrc(file, path, limit)
        dropped_content = describe_trailing_bytes(file)
    header, data = mrc.header, mrc.data
    is_stack = mrc.is_image_stack() or _has_stack_suffix(path)
    image = Image(
        data.view(np.uint8) if _has_unsigned_bytes(header) else data,
        "IYX" if is_stack and data.ndim == 3 else "IZYX"[-data.ndim :],
    )
    with np.errstate(all="ignore"):  # mx, my and mz may be 0.
        sizes = mrc.voxel_size.item()
    # The columns, rows and sections may each follow any of the three cell axes.
    cell_axes = [int(header[name]) for name in ("mapc", "mapr", "maps")]
    cell_axes = cell_axes if sorted(cell_axes) == [1, 2, 3] else [1, 2, 3]
    spacing = {axis: sizes[index - 1] for axis, index in zip("XYZ", cell_axes, strict=True) if axis in image.axes}
    spacing = filter_valid_spacing(spacing)
    image = replace(image, spacing=spacing, unit="angstrom" if spacing else None)
    metadata = {"MRC header": None} | ({"extended header": None} if header.nsymbt else {})
    return ImageFile((image,), metadata, format_state=(header, mrc.extended_header), dropped_content=dropped_content)


def _has_stack_suffix(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(_STACK_SUFFIXES)


def _has_unsigned_bytes(header: Any) -> bool:
    """Mode 0 is signed in the standard, but unsigned in an IMOD file unless bit 0 of `imodFlags` is set."""
    stamp, flags = np.frombuffer(header.tobytes(), header.dtype["mode"], 2, _IMOD_STAMP_OFFSET)
    return bool(header.mode == 0 and stamp == _IMOD_STAMP and not flags & 1)


def arrange_axes(images: list[Image], target: Format) -> list[Image]:
    image = replace(reorder_axes(images[0], "TZYX"), nodata=None)
    return [
        image if convert_unit_to_micrometres(image.unit) else replace(image, spacing={})
    ]  # The cell is always in ångströms.


def write(file: BinaryIO, image_file: ImageFile) -> None:
    image, mrc = image_file.images[0], _DetachedMrc()
    mrc._iostream = io.BytesIO()
    mrc._create_default_attributes()  # mrcfile's documented way to create a file on a stream
    with warnings.catch_warnings(action="ignore"):  # NaN pixels cause a warning.
        mrc.set_data(image.data)  # uint8 is widened to mode 6.
    if np.isnan(mrc.header.dmean):
        mrc.reset_header_stats()
    has_stack_suffix = _has_stack_suffix(Path(file.name))
    if image_file.format_state is None:
        _set_geometry(mrc, image, has_stack_suffix)
        header, extended_header = mrc.header, mrc.extended_header
    else:
        header = _update_header(image_file.format_state[0], mrc, image, has_stack_suffix)
        extended_header = image_file.format_state[1]
    data = np.ascontiguousarray(mrc.data, mrcfile.utils.data_dtype_from_header(header))
    for block in (header.tobytes(), extended_header.tobytes(), data.view(np.uint8).data):
        file.write(block)


def _update_header(original: Any, mrc: Any, image: Image, has_stack_suffix: bool) -> Any:
    """Return a copy of `original` that describes the data of `mrc`. It keeps the extended header's byte order."""
    header = original.copy()
    for name in _VALUE_FIELDS:
        header[name] = mrc.header[name]
    header.machst = mrcfile.utils.machine_stamp_from_byte_order(header.dtype["mode"].byteorder)
    # Most readers take mode 0 as signed, so only a file that already had IMOD's unsigned bytes gets them.
    if image.data.dtype == np.uint8 and _has_unsigned_bytes(original) and header.nversion not in _MRC2014_VERSIONS:
        header.mode = 0
    if image.axes == "IYX" and header.ispg and not has_stack_suffix:  # Only the input's suffix marked it as a stack.
        header.cella.z /= max(int(header.mz), 1)
        header.ispg, header.mz = 0, 1
    return header


def _set_geometry(mrc: Any, image: Image, has_stack_suffix: bool) -> None:
    if image.data.ndim == 3 and (has_stack_suffix or "Z" not in image.axes):
        mrc.set_image_stack()
    if image.spacing and (unit_length := convert_unit_to_micrometres(image.unit)):
        sizes = {axis: size * unit_length / _MICROMETRES_PER_ANGSTROM for axis, size in image.spacing.items()}
        mrc.voxel_size = tuple(sizes.get(axis, min(sizes.values())) for axis in "XYZ")
    mrc.header.label[0], mrc.header.nlabl = b"", 0  # mrcfile's label has a timestamp, which is not reproducible.
