"""Builds every kind of linker input for the tests, with nvcc. It needs no make and no shell."""
