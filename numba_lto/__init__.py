"""Parallel, cached and checked linking of CUDA C++ into numba-cuda kernels.

The names in ``__all__`` and ``numba_lto.pynvjitlink`` are public. Every other module is private.
``numba_lto.pth`` imports this package at each start of Python, so its names load on first use.
"""

from . import _startup

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .activity import stats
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
    from .host.linker import Linker
    from .host.offline import build
    from .host.precompiling import precompile
    from .host.source import Source
    from .host.switch import disable, enable, is_enabled

__all__ = [
    "CacheError",
    "CompileError",
    "Error",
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
    "stats",
]

_HOMES = {
    "Linker": "host.linker",
    "Source": "host.source",
    "add_bundle": "cache.bundles",
    "build": "host.offline",
    "disable": "host.switch",
    "enable": "host.switch",
    "is_enabled": "host.switch",
    "precompile": "host.precompiling",
    "stats": "activity",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'errors')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


_startup.watch_imports()
