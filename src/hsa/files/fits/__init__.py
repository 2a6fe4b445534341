"""FITS, through astropy. Restored images keep their headers, and all other bytes of the file are copied."""

from .reading import read
from .writing import arrange_axes, write

__all__ = ["arrange_axes", "read", "write"]
