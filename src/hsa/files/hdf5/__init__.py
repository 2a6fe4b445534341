"""HDF5 files, through h5py. Datasets are selected and decoded by the same rules as the arrays of a Zarr group."""

from .links import list_external_files
from .reading import read
from .writing import write

__all__ = ["list_external_files", "read", "write"]
