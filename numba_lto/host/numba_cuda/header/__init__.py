"""Typing and lowering of calls through ``numba_lto.Header``."""
