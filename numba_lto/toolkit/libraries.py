"""The CUDA libraries that this process uses. Workers load the very same files."""

import ctypes
import functools
import hashlib
import importlib
import os
import sys
from dataclasses import dataclass
from typing import Any

from .. import settings
from ..binaries.model import Version
from ..errors import ToolchainError
from ..process import forks
from . import remedies

TITLES = {"nvJitLink": "nvJitLink", "nvrtc": "NVRTC", "nvvm": "libNVVM"}
INSTALL_TOOLKIT = f"{remedies.install_toolkit(13)} (or [cu12] with a CUDA 12 driver)"
_SAMPLE = 1 << 16
_loading = forks.lock()
"""Keeps forks out, since a library's first call takes locks of its own."""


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
def find(name: str) -> Library:
    try:
        with _loading:
            path = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib(name).abs_path
        return Library(name, os.path.realpath(path), identify(path))
    except (RuntimeError, OSError) as error:
        message = f"{TITLES[name]} was not found. To install it: {INSTALL_TOOLKIT}."
        raise ToolchainError(message, str(error)) from None


@functools.cache
def load(library: Library) -> ctypes.CDLL:
    """Load exactly this file."""
    folder, file = os.path.split(library.path)
    try:
        if identify(library.path) != library.identity:
            raise OSError("the file has changed")
        with _loading:
            if library.name == "nvrtc":
                # NVRTC opens its builtins by bare name, and not every wheel sets a search path.
                for name in sorted(os.listdir(folder)):
                    if name.startswith(".".join(["libnvrtc-builtins.so", *file.split(".")[2:3]])):
                        ctypes.CDLL(os.path.join(folder, name))
            if sys.platform == "win32":
                os.environ["PATH"] += os.pathsep + folder
            return ctypes.CDLL(library.path)
    except OSError as error:
        raise ToolchainError(
            f"{library.title} at {library.path} cannot be loaded again: {error}. "
            "If it was upgraded or removed while this program ran, restart the program."
        ) from None


def bindings(library: Library) -> Any:
    """Return its module of cuda-bindings. That uses this very file, as it prefers a loaded one."""
    load(library)
    return importlib.import_module(f"cuda.bindings.{library.name.lower()}")


def _ask(name: str, function: str) -> Any:
    with _loading:
        if name in TITLES:
            find(name)
        return getattr(importlib.import_module(f"cuda.bindings.{name.lower()}"), function)()


@functools.cache
def nvjitlink_version() -> Version | None:
    """Return None if nvJitLink is missing, or older than 12.3 and so has no version call."""
    try:
        return Version(*_ask("nvJitLink", "version"))
    except Exception:  # the error for a missing function is private to cuda-bindings
        return None


def nvrtc_version() -> Version:
    return Version(*_ask("nvrtc", "nvrtcVersion")[1:])


@functools.cache
def supported_architectures() -> list[int]:
    return sorted(_ask("nvrtc", "nvrtcGetSupportedArchs")[1])


def driver_version() -> Version | None:
    try:
        status, number = _ask("driver", "cuDriverGetVersion")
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
