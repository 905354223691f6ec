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
    from .builders.precompiling import precompile as precompile
    from .cache.bundles import add_bundle as add_bundle
    from .errors import CacheError as CacheError
    from .errors import CompileError as CompileError
    from .errors import Error as Error
    from .errors import InputError as InputError
    from .errors import LinkError as LinkError
    from .errors import PrecompileError as PrecompileError
    from .errors import PrototypeError as PrototypeError
    from .errors import SettingError as SettingError
    from .errors import ToolchainError as ToolchainError
    from .errors import VersionMismatchError as VersionMismatchError
    from .errors import WorkerError as WorkerError
    from .host.header import Header as Header
    from .host.header import shared as shared
    from .host.header import view as view
    from .host.numba_cuda.public import Linker as Linker
    from .host.source import Source as Source
    from .host.switch import disable as disable
    from .host.switch import enable as enable
    from .host.switch import is_enabled as is_enabled
    from .kernels.routes import build as build
    from .process.activity import stats as stats
    from .proof.vouching import register_key as register_key

_NAMES = {
    "builders.precompiling": "precompile",
    "cache.bundles": "add_bundle",
    "errors": (
        "CacheError CompileError Error InputError LinkError PrecompileError PrototypeError "
        "SettingError ToolchainError VersionMismatchError WorkerError"
    ),
    "host.header": "Header shared view",
    "host.numba_cuda.public": "Linker",
    "host.source": "Source",
    "host.switch": "disable enable is_enabled",
    "kernels.routes": "build",
    "process.activity": "stats",
    "proof.vouching": "register_key",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in __dir__():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_HOMES.get(name, '_version')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


_startup.watch_imports()
