"""Zarr arrays and groups, versions 2 and 3, with the conventions of OME-Zarr and xarray.

Images are lazy Dask arrays, so a store may be larger than memory.
"""

from .reading import read
from .writing import arrange_axes, write

__all__ = ["arrange_axes", "read", "write"]
