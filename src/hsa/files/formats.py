"""The formats, what each can hold, and reading and writing through the module of each."""

import importlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType

from .image_file import MAX_SAMPLE_COUNT, ArraySelection, FileError, ImageFile
from .streams import create_file, is_gzipped, open_file, translate_write_errors


@dataclass(frozen=True)
class Format:
    """A file format.

    Its module has `read(path, limit)` and `write(file, image file)`. It may have `arrange_axes(images, format)`, which
    lays out the images of another format, and `can_rewrite(image file)`, if not every new image fits the old file.
    """

    name: str
    module: str
    suffixes: tuple[str, ...]
    signatures: tuple[bytes, ...] = ()
    keeps: tuple[str, ...] = ()  # the metadata that it accepts from another format
    dtypes: tuple[str, ...] = ()  # narrowest first; empty if all are supported
    # Only for the formats that hold one 2-D image:
    layouts: tuple[str, ...] = ()
    longest_side: int = 2**31 - 1
    # Only for the others:
    offset_signatures: tuple[tuple[int, bytes], ...] = ()  # as (offset, signature)
    holds_several: bool = False  # of another format's images
    has_named_arrays: bool = False
    takes_selection: bool = False  # The file may hold arrays other than images, so `read` takes a selection too.
    is_ome: bool = False

    @property
    def is_flat(self) -> bool:
        return bool(self.layouts)

    @property
    def is_store(self) -> bool:
        """Whether it is a directory of chunks. `write` then takes paths and their checkpoint directories."""
        return self.module == "zarr"

    def load(self) -> ModuleType:
        return importlib.import_module(f"{__package__}.{self.module}")

    def matches_header(self, header: bytes) -> bool:
        return header.startswith(self.signatures) or any(
            header.startswith(signature, offset) for offset, signature in self.offset_signatures
        )


_PHOTO_METADATA = ("colour profile", "EXIF", "XMP", "orientation", "resolution", "alpha")
_ARRAY_METADATA = ("axes", "spacing", "no-data value", "alpha", "premultiplied alpha", "colour model")
_UINT8, _UINT8_OR_16 = ("uint8",), ("uint8", "uint16")
_INTEGER_DTYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32")
_REAL_DTYPES = (*_INTEGER_DTYPES, "uint64", "int64", "float32", "float64")
_LAYOUTS = ("grey", "RGB", "grey and alpha", "RGB and alpha")
_TIFF_SUFFIXES, _TIFF_SIGNATURES = (".tif", ".tiff", ".btf"), (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEADER_BYTES = 348  # enough for every signature

PNG = Format("PNG", "png", (".png",), (b"\x89PNG\r\n\x1a\n",), _PHOTO_METADATA, _UINT8_OR_16, _LAYOUTS, 1_000_000)
JPEG = Format(
    "JPEG",
    "jpeg",
    (".jpg", ".jpeg"),
    (b"\xff\xd8\xff",),
    (*_PHOTO_METADATA, "colour model"),
    _UINT8,
    (*_LAYOUTS[:2], "CMYK"),
    65_500,
)
TIFF = Format(
    "TIFF", "tiff", _TIFF_SUFFIXES, _TIFF_SIGNATURES, (*_PHOTO_METADATA, *_ARRAY_METADATA), holds_several=True
)
OME_TIFF = replace(
    TIFF,
    name="OME-TIFF",
    suffixes=tuple(f".ome{suffix}" for suffix in _TIFF_SUFFIXES),
    dtypes=(*_INTEGER_DTYPES, "float32", "float64"),
    is_ome=True,
)
PBM = Format("PBM", "pnm", (".pbm",), (b"P1", b"P4"), (), _UINT8, _LAYOUTS[:1])
PGM = Format("PGM", "pnm", (".pgm",), (b"P2", b"P5"), (), _UINT8_OR_16, _LAYOUTS[:1])
PPM = Format("PPM", "pnm", (".ppm", ".pnm"), (b"P3", b"P6"), (), _UINT8_OR_16, _LAYOUTS[:2])
PAM = Format("PAM", "pnm", (".pam",), (b"P7\n",), ("alpha",), _UINT8_OR_16, _LAYOUTS)
NPY = Format(".npy", "npy", (".npy",), (b"\x93NUMPY",))
ZARR = Format("Zarr", "zarr", (".zarr",), (), _ARRAY_METADATA, has_named_arrays=True, takes_selection=True)
OME_ZARR = replace(ZARR, name="OME-Zarr", suffixes=(".ome.zarr",), holds_several=True, is_ome=True)
HDF5 = Format(
    "HDF5",
    "hdf5",
    (".h5", ".hdf5"),
    (b"\x89HDF\r\n\x1a\n",),
    _ARRAY_METADATA,
    has_named_arrays=True,
    takes_selection=True,
)
NIFTI = Format(
    "NIfTI",
    "nifti",
    (".nii", ".nii.gz"),
    (),
    _ARRAY_METADATA,
    _REAL_DTYPES,
    offset_signatures=((344, b"n+1\0"), (4, b"n+2\0")),
    takes_selection=True,
)
FITS = Format(
    "FITS",
    "fits",
    (".fits", ".fit", ".fts", ".fits.gz", ".fit.gz", ".fits.fz", ".fz"),
    (b"SIMPLE  =",),
    _ARRAY_METADATA,
    _REAL_DTYPES,
    holds_several=True,
    has_named_arrays=True,
    takes_selection=True,
)
MRC = Format(
    "MRC",
    "mrc",
    tuple(name + gzip for gzip in ("", ".gz") for name in (".mrc", ".mrcs", ".map", ".rec", ".st", ".ali")),
    (),
    _ARRAY_METADATA,
    ("uint8", "int8", "uint16", "int16", "float16", "float32"),
    offset_signatures=((208, b"MAP "), (208, b"MAP\0")),
)

_GZIP_FORMATS = (NIFTI, FITS, MRC)
# An MRC file starts with its width, which may read as the signature of a PNM file.
FORMATS = (PNG, JPEG, TIFF, NPY, HDF5, *_GZIP_FORMATS, PBM, PGM, PPM, PAM, ZARR)
FORMATS_BY_SUFFIX = {
    suffix: file_format for file_format in (*FORMATS, OME_TIFF, OME_ZARR) for suffix in file_format.suffixes
}
READABLE_FORMAT_NAMES = "PNG, TIFF, JPEG, PNM, .npy, Zarr, HDF5, NIfTI, FITS or MRC"


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def split_name(path: Path) -> tuple[str, str]:
    """Return the stem and the suffix, which may be a double one such as .nii.gz."""
    double_suffix = "".join(path.suffixes[-2:])
    suffix = double_suffix if double_suffix.lower() in FORMATS_BY_SUFFIX else path.suffix
    return path.name.removesuffix(suffix), suffix


def get_format_by_suffix(path: Path) -> Format | None:
    return FORMATS_BY_SUFFIX.get(split_name(path)[1].lower())


def get_output_format(path: Path) -> Format:
    """Return the format that the suffix of `path` selects, or raise FileError."""
    if (file_format := get_format_by_suffix(path)) is None:
        raise FileError(f"cannot write {path}: its name must end in one of {', '.join(FORMATS_BY_SUFFIX)}")
    return file_format


def detect_format(path: Path) -> Format:
    """Detect the format of an existing file from its signature."""
    if is_zarr(path):
        return ZARR
    if path.is_dir():
        raise FileError("is a directory, not a Zarr store: name the files in it")
    if not path.is_file():
        raise FileError("not a regular file" if path.exists() else "no such file")
    try:
        with open_file(path) as file:
            header = file.read(_HEADER_BYTES)
    except (EOFError, zlib.error) as error:
        raise FileError(f"truncated or damaged gzip file: {error}") from None
    is_dicom = header.startswith(b"DICM", 128)  # DICOM's preamble may be a TIFF header.
    for file_format in _GZIP_FORMATS if is_gzipped(path) else FORMATS:
        if file_format.matches_header(header) and not is_dicom:
            return file_format
    if is_dicom or path.suffix.lower() == ".dcm":
        raise FileError(
            "a DICOM file, which this command does not read: restore the series with pydicom, as under DICOM in "
            "docs/guide.md, or convert it to NIfTI"
        )
    if header.startswith((b"ni1\0", b"ni2\0"), 344) or header.startswith(b"ni2\0", 4):
        raise FileError("unsupported: the header of a NIfTI pair. Convert the pair to one .nii file")
    # Older MRC files have no signature, and HDF5's may follow a user block of any size.
    if header and (named_format := get_format_by_suffix(path)) in (MRC, HDF5):
        return named_format
    raise FileError(f"unsupported format: not {READABLE_FORMAT_NAMES}" if header else "the file is empty")


def read(path: Path, limit: int = MAX_SAMPLE_COUNT, arrays: Sequence[str] = (), *, is_map: bool = False) -> ImageFile:
    """Read a file of at most `limit` samples: the `arrays` named, or else those that are images.

    A map, such as a mask, may also be labels or flags. The pixels of a Zarr store are read only when they are used.
    """
    file_format = detect_format(path)
    if arrays and not file_format.has_named_arrays:
        raise FileError(f"--array is for Zarr, HDF5 and FITS, and this is a {file_format.name} file")
    try:
        image_file = file_format.load().read(
            path, limit, *[ArraySelection(arrays, is_map)] * file_format.takes_selection
        )
    except FileError, ImportError, MemoryError:
        raise
    except Exception as error:  # Decoders raise every type of exception on bad bytes.
        cause = str(error)
        if isinstance(error, TypeError | LookupError | AttributeError):  # Their text describes the decoder's code.
            cause = f"a header field is missing, or has the wrong type or number of values ({error})"
        raise FileError(f"truncated, damaged or unsupported {file_format.name} file: {cause}") from error
    for image in image_file.images:
        if image.data.dtype.kind not in "biuf":
            raise FileError(f"unsupported values: it holds {image.data.dtype}, not real numbers")
    if not image_file.images or not all(image.data.size and image.data.ndim for image in image_file.images):
        raise FileError("it holds no image")
    return replace(image_file, origin=file_format.module)


def write(path: Path, image_file: ImageFile) -> None:
    """Write an image file that `convert_to_format` has converted to the format of `path`."""
    write_files({path: image_file}, {})


def write_files(image_files: dict[Path, ImageFile], checkpoint_directories: dict[Path, Path]) -> None:
    """Write several image files. Stores are written together, so that tasks that their blocks share run once.

    Each finished block is recorded in its store's entry of `checkpoint_directories`. Recorded blocks are skipped.
    """
    stores = {path: image_file for path, image_file in image_files.items() if get_output_format(path).is_store}
    for path in stores.keys() ^ image_files.keys():
        with create_file(path) as file:
            get_output_format(path).load().write(file, image_files[path])
    if first_store := next(iter(stores), None):
        with translate_write_errors(first_store):
            get_output_format(first_store).load().write(stores, checkpoint_directories)
