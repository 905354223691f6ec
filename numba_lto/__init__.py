"""Parallel, cached and checked linking of CUDA C++ into numba-cuda and numba-cuda-mlir kernels.

Set ``NUMBA_CUDA_ENABLE_PYNVJITLINK=1`` or call `enable`, and your kernels go through numba_lto.
`Header` calls C++ with no wrapper, `Source` gives a .cu file its own options, and `build` compiles
a kernel with no GPU.

The names in ``__all__`` and ``numba_lto.pynvjitlink`` are public. Every other module is private.
"""

# numba_lto.pth imports this package at each start of Python, so its names load on first use.
from . import _startup

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._version import __version__ as __version__
    from .builders.precompiling import precompile
    from .cache.bundles import add_bundle
    from .errors import (
        CacheError,
        CompileError,
        Error,
        InputError,
        LinkError,
        PrecompileError,
        PrototypeError,
        SettingError,
        ToolchainError,
        VersionMismatchError,
        WorkerError,
    )
    from .host.header import Header, shared, view
    from .host.numba_cuda.public import Linker
    from .host.source import Source
    from .host.switch import disable, enable, is_enabled
    from .kernels.offline import build
    from .process.activity import stats
    from .proof.vouching import register_key

__all__ = [
    "CacheError",
    "CompileError",
    "Error",
    "Header",
    "InputError",
    "LinkError",
    "Linker",
    "PrecompileError",
    "PrototypeError",
    "SettingError",
    "Source",
    "ToolchainError",
    "VersionMismatchError",
    "WorkerError",
    "add_bundle",
    "build",
    "disable",
    "enable",
    "is_enabled",
    "precompile",
    "register_key",
    "shared",
    "stats",
    "view",
]

_HOMES = {
    "__version__": "_version",
    "Header": "host.header",
    "Linker": "host.numba_cuda.public",
    "Source": "host.source",
    "add_bundle": "cache.bundles",
    "build": "kernels.offline",
    "disable": "host.switch",
    "enable": "host.switch",
    "is_enabled": "host.switch",
    "precompile": "builders.precompiling",
    "register_key": "proof.vouching",
    "shared": "host.header",
    "stats": "process.activity",
    "view": "host.header",
}


def __getattr__(name: str) -> object:
    if name not in __dir__():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'errors')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


_startup.watch_imports()
