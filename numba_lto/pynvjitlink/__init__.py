"""The interface of the archived pynvjitlink package, on numba_lto's pipeline."""

from .. import __version__
from .api import NvJitLinker, NvJitLinkError, nvjitlink_version

__all__ = ["NvJitLinkError", "NvJitLinker", "__version__", "nvjitlink_version"]
