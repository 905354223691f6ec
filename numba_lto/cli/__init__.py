"""The ``numba-lto`` command."""
