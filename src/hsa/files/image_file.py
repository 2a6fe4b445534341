"""The format-independent representation of a file's arrays and metadata."""

import functools
import math
import operator
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hsa._base.checks import Array
from hsa._base.extras import import_optional

from .scaling import Scaling

MAX_SAMPLE_COUNT = 500_000_000
COLOUR_CHANNEL_COUNTS = {"grey": 1, "inverted grey": 1, "RGB": 3, "YCbCr": 3, "CMYK": 4}
_MAX_LISTED_NAMES = 12


class FileError(ValueError):
    """A file cannot be read or written. The message is one line that names the cause."""


@dataclass(frozen=True, eq=False)
class Image:
    """One array of a file, in the file's axis order, with its metadata.

    `axes` has a letter for each dimension: Z, Y and X are spatial, S indexes the samples of a pixel, and any
    other letter indexes frames. It is empty if the file does not specify its axes.
    """

    data: Any  # a NumPy array, or a Dask array for Zarr
    axes: str = ""
    model: str = (
        "grey"  # a key of COLOUR_CHANNEL_COUNTS. The colours are the first samples; bands and alpha may follow.
    )
    alpha: tuple[int, ...] = ()  # the indices of the alpha samples
    premultiplied: bool = False
    max_value: int | None = None  # the maximum value, if that is below the dtype's
    bilevel: bool = False  # widened from one bit
    nodata: float | None = None  # the value of a missing sample
    extra_nodata: tuple[float, ...] = ()  # additional no-data values
    scaling: Scaling | None = None
    alpha_is_nodata: bool = False  # the alpha was derived from a key or a no-data value
    key: tuple[int, ...] | None = None  # the colour that marks a transparent pixel
    missing: Array | None = None  # the file's own mask; it broadcasts against `data`
    spacing: dict[str, float] = field(default_factory=dict)  # by axis letter
    unit: str | None = None  # of `spacing`
    reduced: bool = False  # a pyramid level or thumbnail of another image
    name: str = ""  # if the file names its arrays
    labels: dict[int, Any] = field(default_factory=dict)  # by axis index, from `coordinates`
    spectral_axes: tuple[int, ...] = ()  # those that the file states to be spectral, as it was read

    @property
    def nodata_values(self) -> list[Any]:
        """The no-data values that a sample can equal, in its dtype."""
        values = (cast_nodata(value, self.data.dtype) for value in (self.nodata, *self.extra_nodata))
        return [value for value in values if value is not None]

    def is_nodata(self) -> Any:
        """Return a mask of the samples that have a no-data value, or None if there is no such value."""
        masks = [self.data == value for value in self.nodata_values]
        return functools.reduce(operator.or_, masks) if masks else None

    def apply_scaling(self) -> Image:
        """Return the image with `scaling` applied to the stored values, and NaN for no-data."""
        if self.scaling is None:
            return self
        missing = self.is_nodata()
        data = self.scaling.unpack(self.data if missing is None else np.where(missing, 0, self.data))
        data = data if missing is None else np.where(missing, data.dtype.type(np.nan), data)
        nodata = None if self.nodata is None else math.nan
        return replace(self, data=data, scaling=None, nodata=nodata, extra_nodata=(), max_value=None, bilevel=False)

    @property
    def sample_count(self) -> int:
        return self.data.shape[self.axes.index("S")] if "S" in self.axes else 1

    @property
    def effective_max_value(self) -> int:
        """The maximum value of an integer image."""
        return self.max_value or int(np.iinfo(self.data.dtype).max)


@dataclass(frozen=True, eq=False)
class ImageFile:
    """The images of one file, with its metadata."""

    images: tuple[Image, ...]
    # Portable entries are: "colour profile", "EXIF" and "XMP" (bytes), "orientation" (2 to 8)
    # and "resolution" (dots per inch in x and y). The value None marks an entry that no other format can hold.
    metadata: dict[str, Any] = field(default_factory=dict)
    origin: str = ""  # the module that read it
    format_state: Any = None  # that module's state for rewriting the file with new pixels
    notes: tuple[str, ...] = ()  # messages for the user
    dropped_content: tuple[str, ...] = ()  # the parts of the input that the output omits
    is_uncertainty: bool = False  # The values are a statistic of the input's, so its value metadata is omitted.


@dataclass(frozen=True)
class ArraySelection:
    """Which arrays to read. By default, those that the metadata identifies as images."""

    names: Sequence[str] = ()
    is_map: bool = False  # Labels and flags are accepted too.


def build_2d_image(data: Array, **fields: Any) -> Image:
    """Return a 2-D image whose samples, if any, come last: grey, grey and alpha, RGB, or RGB and alpha."""
    samples = data.shape[2] if data.ndim == 3 else 1
    defaults: dict[str, Any] = {
        "model": "RGB" if samples >= 3 else "grey",
        "alpha": (samples - 1,) if samples in (2, 4) else (),
    }
    return Image(data, "YXS"[: data.ndim], **(defaults | fields))


def check_size(shape: Sequence[int], limit: int) -> None:
    """Raise if a header declares more than `limit` samples. Call this before allocating them."""
    size = math.prod(map(int, shape))
    if size > limit:
        raise FileError(f"too large: it declares {size:,} samples, and the limit is {limit:,} (--max-pixels)")


def format_name_list(names: Sequence[str]) -> str:
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return ", ".join(names[:_MAX_LISTED_NAMES]) + f" and {omitted_count} more" * (omitted_count > 0)


def build_ambiguous_array_error(shapes: Mapping[str, Sequence[int]]) -> FileError:
    names = [f"{name} ({'x'.join(map(str, shape))})" for name, shape in shapes.items()]
    return FileError(f"it does not say which arrays are images: pass --array NAME for any of {format_name_list(names)}")


def build_unknown_array_error(name: str, names: Sequence[str]) -> FileError:
    return FileError(f"--array {name} is none of its arrays, which are {format_name_list(names)}")


def parse_float(value: Any, field_name: str) -> float:
    try:
        return float(value)
    except TypeError, ValueError:
        raise FileError(f"invalid metadata: {field_name} is {value!r}, not a number") from None


def cast_nodata(nodata: float | None, dtype: np.dtype[Any]) -> Any:
    """Return the no-data value in `dtype`, or None if no value of that type can equal it."""
    if nodata is None or math.isnan(nodata) or dtype.kind == "b":
        return None
    low, high = get_dtype_limits(dtype)
    if dtype.kind != "f":
        return dtype.type(nodata) if low <= nodata <= high and nodata == int(nodata) else None
    if math.isclose(abs(nodata), high, rel_tol=1e-5):  # Files often round the largest float to a few digits.
        nodata = math.copysign(high, nodata)
    return dtype.type(nodata) if low <= nodata <= high or math.isinf(nodata) else None


def get_dtype_limits(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    if dtype.kind == "f":
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def rescale_to_uint8(data: Array, max_value: int) -> Array:
    """Map 0 to `max_value` linearly onto 0 to 255."""
    return ((data.astype(np.uint16) * 255 + max_value // 2) // max_value).astype(np.uint8)


def filter_valid_spacing(sizes: dict[str, Any]) -> dict[str, float]:
    """Return those of a file's pixel sizes that are finite positive numbers."""
    return {axis: float(size) for axis, size in sizes.items() if isinstance(size, int | float) and 0 < size < math.inf}


def compute_aspect_ratio(sizes: dict[str, Any]) -> dict[str, float]:
    """Return `sizes` relative to the smallest, or nothing if they are equal. A print resolution specifies no more."""
    sizes = filter_valid_spacing(sizes)
    return {axis: size / min(sizes.values()) for axis, size in sizes.items()} if len({*sizes.values()}) > 1 else {}


def convert_spacing_units(sizes: dict[str, Any], units: dict[str, str | None]) -> dict[str, Any]:
    """Return the `spacing` and `unit` of a `Image`. Sizes that cannot be converted to a common unit are omitted."""
    spacing, unit = filter_valid_spacing(sizes), units.get("X")
    if len({units.get(axis) for axis in spacing} | {unit}) == 1:
        return {"spacing": spacing, "unit": unit}
    unit = "deg" if _compute_unit_factor(unit, "deg") else "µm"
    factors = {axis: factor for axis in spacing if (factor := _compute_unit_factor(units.get(axis), unit))}
    return {"spacing": {axis: spacing[axis] * factor for axis, factor in factors.items()}, "unit": unit}


def convert_unit_to_micrometres(unit: str | None) -> float | None:
    """Return the length of `unit` in micrometres, or None if it is not a unit of length."""
    return _compute_unit_factor(unit, "µm")


def _compute_unit_factor(unit: str | None, target_unit: str) -> float | None:
    parsed_unit = parse_unit(unit)
    if parsed_unit is None or not parsed_unit.is_equivalent(target_unit):
        return None
    return float(f"{parsed_unit.to(target_unit):.15g}")  # Rounding makes powers of ten exact.


@functools.cache
def parse_unit(name: str | None) -> Any:
    """Return the astropy unit for a name in FITS, ImageJ, OME or CF metadata, or None if there is none."""
    if not name:
        return None
    units = import_optional("astropy.units", "cli")
    name = re.sub(r"(?i)\\u00b5|\xc2\xb5", "µ", name)  # ImageJ's escape sequence, and UTF-8 decoded as Latin-1
    # Case matters in a symbol (Mm, mm), so other spellings are tried only if the exact one is unknown.
    singular = re.sub("^in(ches)?$", "inch", name.lower()).replace("metre", "meter").removesuffix("s")
    with units.imperial.enable(), warnings.catch_warnings(action="ignore"):
        for spelling in (name, singular):
            if not isinstance(unit := units.Unit(spelling, parse_strict="silent"), units.UnrecognizedUnit):
                return unit
    return None
