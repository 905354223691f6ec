"""The interface of the archived pynvjitlink package, on numba_lto's pipeline."""

from .._version import __version__
from .api import NvJitLinker, NvJitLinkError, nvjitlink_version

__git_commit__ = ""  # as in a pynvjitlink that was not built from a commit
__all__ = ["NvJitLinkError", "NvJitLinker", "__git_commit__", "__version__", "nvjitlink_version"]
