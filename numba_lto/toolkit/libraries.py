"""The CUDA libraries that this process uses. Workers load the very same files."""

import ctypes
import functools
import hashlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

from .. import settings
from ..binaries.model import Version
from ..errors import ToolchainError
from ..process import forks
from . import remedies

TITLES = {"nvJitLink": "nvJitLink", "nvrtc": "NVRTC", "nvvm": "libNVVM"}
INSTALL_TOOLKIT = f"{remedies.install_toolkit(13)} (or [cu12] with a CUDA 12 driver)"
_SAMPLE = 1 << 16
_loading = forks.lock()

P = ParamSpec("P")
T = TypeVar("T")


def _loads_a_library(function: Callable[P, T]) -> Callable[P, T]:
    """Keep forks out of a function, since a library's first call takes locks of its own."""

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        with _loading:
            return function(*args, **kwargs)

    return guarded


@dataclass(frozen=True)
class Library:
    name: str
    path: str
    identity: str
    """Tells builds apart, which the version calls do not, wherever the file lies."""

    @property
    def title(self) -> str:
        return TITLES[self.name]


def identify(path: str) -> str:
    # The linker's build ID is in the first page of an ELF library, as the link time is in a DLL.
    # Hashing all of a 100 MB library would cost more than a whole warm start.
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        head = file.read(_SAMPLE)
        file.seek(max(size - _SAMPLE, 0))
        return hashlib.sha256(b"%d:%b%b" % (size, head, file.read())).hexdigest()[:32]


@functools.cache
@_loads_a_library
def find(name: str) -> Library:
    from cuda import pathfinder

    try:
        path = pathfinder.load_nvidia_dynamic_lib(name).abs_path
        return Library(name, os.path.realpath(path), identify(path))
    except (RuntimeError, OSError) as error:
        message = f"{TITLES[name]} was not found. To install it: {INSTALL_TOOLKIT}."
        raise ToolchainError(message, str(error)) from None


@functools.cache
@_loads_a_library
def load(library: Library) -> ctypes.CDLL:
    """Load exactly this file. cuda-bindings then uses it, as it prefers what is already loaded."""
    try:
        if identify(library.path) != library.identity:
            raise OSError("the file has changed")
        if library.name == "nvrtc":
            # NVRTC opens its builtins by bare name, and not every wheel sets a search path.
            folder = os.path.dirname(library.path)
            major = os.path.basename(library.path).split(".")[2:3]
            for name in sorted(os.listdir(folder)):
                if name.startswith(".".join(["libnvrtc-builtins.so", *major])):
                    ctypes.CDLL(os.path.join(folder, name))
        if sys.platform == "win32":
            os.environ["PATH"] += os.pathsep + os.path.dirname(library.path)
        return ctypes.CDLL(library.path)
    except OSError as error:
        raise ToolchainError(
            f"{library.title} at {library.path} cannot be loaded again: {error}. "
            "If it was upgraded or removed while this program ran, restart the program."
        ) from None


@functools.cache
@_loads_a_library
def nvjitlink_version() -> Version | None:
    """Return None if nvJitLink is missing, or older than 12.3 and so has no version call."""
    try:
        find("nvJitLink")
        from cuda.bindings import nvjitlink

        return Version(*nvjitlink.version())
    except Exception:  # the error for a missing function is private to cuda-bindings
        return None


@_loads_a_library
def nvrtc_version() -> Version:
    find("nvrtc")
    from cuda.bindings import nvrtc

    return Version(*nvrtc.nvrtcVersion()[1:])


@functools.cache
@_loads_a_library
def supported_architectures() -> list[int]:
    find("nvrtc")
    from cuda.bindings import nvrtc

    return sorted(nvrtc.nvrtcGetSupportedArchs()[1])


@_loads_a_library
def driver_version() -> Version | None:
    from cuda.bindings import driver

    try:
        status, number = driver.cuDriverGetVersion()
    except (RuntimeError, OSError):
        return None
    return None if status else Version.from_number(number)


@dataclass(frozen=True)
class Backend:
    """Names the linker, which is nvJitLink, or the driver's cuLink when `library` is None."""

    version: Version
    library: Library | None

    @property
    def identity(self) -> str:
        return f"nvjitlink {self.library.identity}" if self.library else f"driver {self.version}"

    def __str__(self) -> str:
        if self.library:
            return f"nvJitLink {self.version} ({self.library.path})"
        return f"the driver's linker {self.version}"


def can_optimize_at_link_time() -> bool:
    return settings.current().backend != "driver" and nvjitlink_version() is not None


def needs_nvjitlink(what: str) -> ToolchainError:
    if settings.current().backend == "driver":
        return ToolchainError(
            f"{what} needs nvJitLink, but NUMBA_LTO_BACKEND=driver is set. Unset that variable."
        )
    return ToolchainError(
        f"{what} needs nvJitLink 12.3 or later, which was not found. "
        f"To install it: {INSTALL_TOOLKIT}."
    )


def backend() -> Backend:
    forced = settings.current().backend
    if forced != "driver" and (version := nvjitlink_version()):
        return Backend(version, find("nvJitLink"))
    if forced == "nvjitlink":
        raise needs_nvjitlink("NUMBA_LTO_BACKEND=nvjitlink")
    if version := driver_version():
        return Backend(version, None)
    raise needs_nvjitlink("Linking without a CUDA driver")
