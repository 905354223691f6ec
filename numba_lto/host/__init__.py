"""The only package that touches Numba."""
