"""Sending a kernel to another process: to a builder, or as a pickle to a Dask worker."""
