"""What Zarr and HDF5 share: a tree of named arrays with attributes, the selection of images, and the CF conventions."""
