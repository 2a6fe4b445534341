"""Image files, read with their meaning and written back with their metadata.

Each format has a module, which is imported, with its library, on first use.
"""

from .atomic import stage_outputs
from .conversion import convert_to_format, load_arrays
from .formats import Format, detect_format, get_output_format, read, write, write_files
from .image_file import MAX_SAMPLE_COUNT, FileError, Image, ImageFile

__all__ = [
    "MAX_SAMPLE_COUNT",
    "FileError",
    "Format",
    "Image",
    "ImageFile",
    "convert_to_format",
    "detect_format",
    "get_output_format",
    "load_arrays",
    "read",
    "stage_outputs",
    "write",
    "write_files",
]
