"""Apply an array's CF attributes on reading, and update them on writing. xarray is imported only if there are any."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hsa._data.cf import (
    FILL_ATTRIBUTES,
    PACKING_ATTRIBUTES,
    RANGE_ATTRIBUTES,
    Range,
    decode_values,
    find_out_of_range,
    get_signedness,
    get_stored_range,
    replace_range,
    select_attributes,
)

from ..image_file import Image, get_dtype_limits
from ..scaling import build_scaling
from .variable import Variable

NODATA_ATTRIBUTE = "nodata"  # our own, for Zarr arrays that xarray cannot open
STORAGE_ATTRIBUTES = (*FILL_ATTRIBUTES, *PACKING_ATTRIBUTES, "_Unsigned", NODATA_ATTRIBUTE)


class SourceArray(NamedTuple):
    """An array as it was read, which a writer needs to store new values under the same metadata."""

    path: str
    variable: Variable
    values: Any  # as stored, after `_Unsigned`; unlike `image.data`, with the original out-of-range values
    image: Image


class EncodedArray(NamedTuple):
    """What a writer stores in place of a `SourceArray`."""

    values: Any
    dtype: np.dtype[Any]
    attributes: dict[str, Any]
    nodata_values: list[Any] | None  # for the writer to record, the first as the fill value; None if unchanged


def decode_array(variable: Variable, image: Image) -> SourceArray:
    """Apply the sign, scaling and missing values that `variable` declares to the stored numbers in `image`."""
    if variable.dtype.kind not in "iuf":
        return SourceArray(image.name, variable, image.data, image)
    signedness = get_signedness(variable.attributes, variable.dtype)
    attributes = select_attributes(variable.attributes, *FILL_ATTRIBUTES, *PACKING_ATTRIBUTES) | signedness
    nodata = variable.attributes.get(NODATA_ATTRIBUTE)
    nodata_values = [nodata] if isinstance(nodata, int | float) else []
    if attributes:
        encoding = decode_values(image.data, attributes).encoding
        declared = [value for name in FILL_ATTRIBUTES for value in np.ravel(encoding.get(name, [])).astype(object)]
        nodata_values = [float(value) if isinstance(value, str) else value for value in declared + nodata_values]
        defaults = zip(PACKING_ATTRIBUTES, (1, 0), strict=True)
        factor, offset = (float(np.ravel(encoding.get(name, default))[0]) for name, default in defaults)
        data = decode_values(image.data, signedness).data if signedness else image.data
        if data.dtype.kind != variable.dtype.kind:  # A fill value may be written with either sign.
            nodata_values = [np.int64(value).astype(data.dtype).item() for value in nodata_values]
        image = replace(image, data=data, scaling=build_scaling(factor, offset))
    nodata_values = sorted(dict.fromkeys(nodata_values), key=math.isnan)
    image = replace(image, nodata=next(iter(nodata_values), None), extra_nodata=tuple(nodata_values[1:]))
    return SourceArray(image.name, variable, image.data, _mask_out_of_range(image, variable))


def _clip_range(valid_range: Range, dtype: np.dtype[Any]) -> Range:
    """Return the lowest and highest values of an integer `dtype` within `valid_range`. Floats keep open ends."""
    if dtype.kind == "f":
        return valid_range
    low, high = get_dtype_limits(dtype)
    return math.ceil(min(max(valid_range[0], low), high)), math.floor(max(min(valid_range[1], high), low))


def _mask_out_of_range(image: Image, variable: Variable) -> Image:
    """Mark the samples outside the valid range as missing, and as no-data for formats that have no valid range."""
    valid_range, dtype = get_stored_range(variable.attributes, variable.dtype), image.data.dtype
    if valid_range is None or (bounds := _clip_range(valid_range, dtype)) == get_dtype_limits(dtype):
        return image
    if not image.nodata_values:
        adjacent_value = bounds[1] + 1 if bounds[1] < get_dtype_limits(dtype)[1] else bounds[0] - 1
        image = replace(image, nodata=math.nan if dtype.kind == "f" else adjacent_value)
    missing = find_out_of_range(image.data, valid_range)
    data = np.where(missing, next(iter(image.nodata_values), math.nan), image.data)
    return replace(image, data=data, missing=missing)


def encode_array(source: SourceArray, new: Image, is_uncertainty: bool) -> EncodedArray:
    """Return the values and attributes with which to store `new` in place of `source`."""
    variable, old = source.variable, source.image
    is_retyped = new.data.dtype != old.data.dtype or is_uncertainty
    is_unpacked = old.scaling is not None and new.scaling is None
    has_new_nodata = is_retyped or not np.array_equal(new.nodata_values, old.nodata_values)
    dtype = new.data.dtype if is_retyped else variable.dtype
    obsolete = [
        *["_Unsigned"] * is_retyped,
        *RANGE_ATTRIBUTES * is_uncertainty,
        "actual_range",  # the extremes of the values that are replaced
        *PACKING_ATTRIBUTES * is_unpacked,
        *[*FILL_ATTRIBUTES, NODATA_ATTRIBUTE] * has_new_nodata,
    ]
    attributes = {name: value for name, value in variable.attributes.items() if name not in obsolete}

    values = new.data
    if not is_uncertainty and (valid_range := get_stored_range(variable.attributes, variable.dtype)) is not None:
        if is_unpacked:
            assert old.scaling is not None
            ends = np.array(valid_range, old.scaling.get_float_type(old.data.dtype))
            low, high = sorted(old.scaling.unpack(ends).tolist())
            valid_range = low, high
        valid_range = _clip_range(valid_range, values.dtype)
        values = _clip_valid_samples(new, valid_range)
        if new.missing is not None and not is_unpacked and np.can_cast(source.values.dtype, values.dtype):
            values = np.where(new.missing, source.values, values)
        if is_retyped:
            attributes = replace_range(attributes, valid_range, dtype)
    nodata_values = np.array(new.nodata_values, new.data.dtype).astype(dtype).tolist() if has_new_nodata else None
    if nodata_values and nodata_values[1:]:
        attributes["missing_value"] = np.array(nodata_values[1:], dtype)
    return EncodedArray(values, dtype, attributes, nodata_values)


def _clip_valid_samples(image: Image, valid_range: Range) -> Any:
    """Return the data with restored samples clipped to `valid_range`, as readers would mask any outside it."""
    dtype = image.data.dtype
    with np.errstate(over="ignore"):
        bounds = np.array(valid_range, dtype)
    for index, step in enumerate((1, -1)):
        while bounds[index] in image.nodata_values and bounds[0] < bounds[1]:
            is_float = dtype.kind == "f"
            bounds[index] = np.nextafter(bounds[index], bounds[1 - index]) if is_float else int(bounds[index]) + step
    clipped = image.data.clip(*bounds)
    for mask in (image.is_nodata(), image.missing):
        clipped = clipped if mask is None else np.where(mask, image.data, clipped)
    return clipped
