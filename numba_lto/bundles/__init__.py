"""Recordings of the kernels that a program uses, and the builds of bundles."""
