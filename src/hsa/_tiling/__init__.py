"""Cut a large array into blocks, for threads or for Dask."""
