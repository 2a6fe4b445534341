"""TIFF, with its ImageJ, OME and GeoTIFF dialects, through tifffile.

A TIFF file is written back page by page, each with its own tags, so their metadata is preserved.
"""

from .conversion import arrange_axes
from .reading import read
from .writing import can_rewrite, write

__all__ = ["arrange_axes", "can_rewrite", "read", "write"]
