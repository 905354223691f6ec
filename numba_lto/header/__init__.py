"""All of ``Header`` that belongs to no host: queries, wrappers, typing and objects."""

OPERATION = "numba_lto"
"""The name of the expressions in Numba's IR that a host hands to its `Emitter`."""
