"""NIfTI-1 and NIfTI-2, through nibabel. The header and every byte from it to `vox_offset` are preserved."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import recfunctions

from hsa._base.checks import Array
from hsa._base.extras import import_optional

from .arrangement import reorder_axes
from .coordinates import label_nifti_axes
from .formats import Format
from .image_file import ArraySelection, FileError, Image, ImageFile, convert_unit_to_micrometres, filter_valid_spacing
from .scaling import build_scaling
from .streams import check_declared_size, describe_trailing_bytes, is_padding, open_file

nibabel = import_optional("nibabel", "cli")

_AXES = "XYZTCQQ"
_MAX_NIFTI1_AXIS_LENGTH = 2**15 - 1
_SPATIAL_UNIT_MASK = 0x07  # of `xyzt_units`
_EXTENSION_FLAG_BYTES = 4
# Intent codes of labels, atlas indices, and the components of a surface mesh.
_NON_IMAGE_INTENTS = (1002, 1003, 1008, 1009, 2002)
_CIFTI_INTENTS = range(3000, 3100)
_COLOUR_FIELDS = {3: "RGB", 4: "RGBA"}
_COLOUR_VECTOR_INTENTS = {3: 2003, 4: 2004}


@dataclass(frozen=True)
class _Preamble:
    """Everything before the voxels."""

    header: Any
    extension_bytes: bytes  # from the end of the header to `vox_offset`, unparsed


def read(path: Path, limit: int, selection: ArraySelection) -> ImageFile:
    with open_file(path) as file:
        header = _read_header(file)
        if (intent := int(header["intent_code"])) in (*_NON_IMAGE_INTENTS, *_CIFTI_INTENTS) and not selection.is_map:
            intent_name = "CIFTI" if intent in _CIFTI_INTENTS else header.get_intent()[0]
            raise FileError(f"it holds no image: its header has intent_code={intent} ({intent_name})")
        shape, dtype = header.get_data_shape(), header.get_data_dtype()
        offset = max(header.get_data_offset(), header.single_vox_offset)  # The standard's rule for a single file.
        byte_count = offset + math.prod(shape) * dtype.itemsize
        check_declared_size(path, byte_count, (*shape, len(dtype.names or "Y")), limit)
        extension_bytes = file.read(offset - file.tell())
        data = nibabel.volumeutils.array_from_file(shape, dtype, file, offset, mmap=False)
        dropped_content = describe_trailing_bytes(file)
    metadata: dict[str, Any] = {"NIfTI header": None}
    if extension_bytes[0]:
        metadata["NIfTI extensions"] = None
    elif not is_padding(extension_bytes):
        metadata[f"{len(extension_bytes) - _EXTENSION_FLAG_BYTES:,} bytes before vox_offset"] = None
    return ImageFile(
        (_build_image(data, header),),
        metadata,
        format_state=_Preamble(header, extension_bytes),
        dropped_content=dropped_content,
    )


def _read_header(file: BinaryIO) -> Any:
    header_class = nibabel.Nifti2Header if file.read(8).endswith(b"n+2\0") else nibabel.Nifti1Header
    file.seek(0)
    if len(block := file.read(header_class.sizeof_hdr)) < header_class.sizeof_hdr:
        raise FileError(f"truncated: the NIfTI header has {len(block)} of {header_class.sizeof_hdr} bytes")
    header = header_class(block, check=False)  # nibabel's check modifies fields: it sets a pixdim of 0 to 1.
    dim, datatype = header["dim"].tolist(), int(header["datatype"])
    if not 1 <= dim[0] <= len(_AXES) or min(header.get_data_shape()) < 0:
        raise FileError(f"invalid NIfTI header: dim={dim}")
    if datatype not in nibabel.nifti1.data_type_codes.value_set() or not header.get_data_dtype().itemsize:
        raise FileError(f"unsupported NIfTI header: datatype={datatype}")
    if not math.isfinite(header["vox_offset"]):
        raise FileError(f"invalid NIfTI header: vox_offset={header['vox_offset']}")
    return header


def _normalise_pixdim(original: Any) -> Any:
    """Return a copy from which nibabel can compute the qform. The standard reads a `qfac` of 0 as 1."""
    header = type(original)(original.binaryblock, check=False)
    header["pixdim"] = np.abs(original["pixdim"])
    header["pixdim"][0] = -1 if original["pixdim"][0] < 0 else 1
    return header


def _get_slope_and_intercept(header: Any) -> tuple[float, float]:
    try:
        slope, intercept = header.get_slope_inter()
    except nibabel.spatialimages.HeaderDataError:
        raise FileError(f"invalid NIfTI header: scl_inter={header['scl_inter']}") from None
    return (1.0, 0.0) if slope is None else (slope, intercept)


def _build_image(data: Array, header: Any) -> Image:
    # `get_xyzt_units` raises on the field's unused bits.
    unit = nibabel.nifti1.unit_codes.label.get(int(header["xyzt_units"]) & _SPATIAL_UNIT_MASK, "unknown")
    sizes = {axis: abs(float(size)) for axis, size in zip("XYZ", header.get_zooms(), strict=False)}
    image = Image(
        data, _AXES[: data.ndim], spacing=filter_valid_spacing(sizes), unit=None if unit == "unknown" else unit
    )
    image = replace(image, labels=label_nifti_axes(_normalise_pixdim(header)))
    if not data.dtype.names:
        return replace(image, scaling=build_scaling(*_get_slope_and_intercept(header)))
    samples = recfunctions.structured_to_unstructured(data)
    return replace(image, data=samples, axes=image.axes + "S", model="RGB", alpha=(3,) * (samples.shape[-1] == 4))


def _fits_colour_dtype(image: Image) -> bool:
    """Return whether the image's samples fit the data type RGB24 or RGBA32."""
    return image.model == "RGB" and image.data.dtype == np.uint8 and image.sample_count == 3 + (image.alpha == (3,))


def can_rewrite(image_file: ImageFile) -> bool:
    image = image_file.images[0]
    return image.data.ndim <= len(_AXES) or _fits_colour_dtype(image)


def arrange_axes(images: list[Image], target: Format) -> list[Image]:
    (image,) = images
    order = "XYZTC" + "S" * _fits_colour_dtype(image)
    # An axis is identified by its index alone, so none before the last may be omitted.
    last_axis = reorder_axes(image, order).axes.removesuffix("S")[-1]
    return [replace(reorder_axes(image, order, order[: order.index(last_axis)] + "XY"), nodata=None)]


def write(file: BinaryIO, image_file: ImageFile) -> None:
    image = image_file.images[0]
    data = _build_voxel_array(image)
    preamble = image_file.format_state or _Preamble(_build_header(data, image), bytes(_EXTENSION_FLAG_BYTES))
    header = preamble.header if image_file.format_state is None else _update_header(preamble.header, data, image_file)
    file.write(header.binaryblock + preamble.extension_bytes)
    file.write(np.ascontiguousarray(data.T, header.get_data_dtype()).view(np.uint8).data)


def _build_voxel_array(image: Image) -> Array:
    """Return the data with its samples in a structured dtype, or else on the fifth axis, which is for vectors."""
    data = image.data
    if "S" not in image.axes:
        return data
    if not _fits_colour_dtype(image):
        return np.expand_dims(data, tuple(range(data.ndim - 1, _AXES.index("C"))))
    dtype: np.dtype[Any] = np.dtype([(name, "u1") for name in _COLOUR_FIELDS[image.sample_count]])
    return recfunctions.unstructured_to_structured(np.ascontiguousarray(data), dtype)


def _update_header(original: Any, data: Array, image_file: ImageFile) -> Any:
    """Return a copy of `original` in which only the fields that describe the voxel values differ."""
    image, header = image_file.images[0], type(original)(original.binaryblock, check=False)
    header.set_data_dtype(data.dtype)
    if data.shape != header.get_data_shape():
        header.set_data_shape(data.shape)
        header["pixdim"][1:4] = original["pixdim"][1:4]
        if data.ndim == _AXES.index("C") + 1:
            header["intent_code"] = header["intent_code"] or _COLOUR_VECTOR_INTENTS[image.sample_count]
    if image_file.is_uncertainty:
        header["cal_min"] = header["cal_max"] = 0
        header.set_intent("none")
    scaling = (image.scaling.factor, image.scaling.offset) if image.scaling else (1.0, 0.0)
    if not data.dtype.names and scaling != _get_slope_and_intercept(header):
        header.set_slope_inter(*scaling)
    return header


def _build_header(data: Array, image: Image) -> Any:
    image_class = nibabel.Nifti1Image if max(data.shape) <= _MAX_NIFTI1_AXIS_LENGTH else nibabel.Nifti2Image
    unit_length = convert_unit_to_micrometres(image.unit) if image.spacing else None
    default_size = min(image.spacing.values(), default=1)  # The affine of a 2-D image has a Z column too.
    sizes = [image.spacing.get(axis, default_size) * (unit_length / 1000 if unit_length else 1) for axis in "XYZ"]
    header = image_class(data, np.diag([*sizes, 1]), dtype=data.dtype).header
    header.set_xyzt_units("mm" if unit_length else None)
    header.set_slope_inter(1, 0)
    header.set_data_offset(header.single_vox_offset)
    return header
