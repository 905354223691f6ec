"""Which architecture is being compiled for, with or without a GPU."""

import functools
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from numba.cuda import cuda_paths, dispatcher
from numba.cuda.core import config
from numba.cuda.cudadrv import nvrtc
from numba.cuda.cudadrv.error import CudaDriverError, CudaSupportError

from ..binaries.model import Arch, Version
from ..errors import SettingError
from ..pipeline.request import Environment, Target
from ..toolchain import libraries
from . import decorators

_thread = threading.local()


def get_current_device(stock: Callable[[], Any]) -> Any:
    capability = getattr(_thread, "capability", None)
    return SimpleNamespace(compute_capability=capability) if capability else stock()


@contextmanager
def assuming(capability: tuple[int, int]) -> Iterator[None]:
    """Have Numba's front end, on this thread, take the device to be one of this kind."""
    previous = getattr(_thread, "capability", None)
    _thread.capability = capability
    try:
        yield
    finally:
        _thread.capability = previous


def current_capability() -> tuple[int, int]:
    major, minor = dispatcher.get_current_device().compute_capability
    return major, minor


def current_capability_if_any() -> tuple[int, int] | None:
    try:
        return current_capability()
    except (CudaSupportError, CudaDriverError):
        return None


def of_device(capability: Sequence[int]) -> Arch:
    return from_tuple(capability).specific


def from_tuple(cc: Sequence[Any]) -> Arch:
    return Arch(cc[0] * 10 + cc[1], cc[2] if len(cc) > 2 else "")


def requested(arch: object) -> Arch:
    """The target that a launch on a GPU of this architecture would have."""
    text = "".join(map(str, arch)) if isinstance(arch, tuple | list) else str(arch)
    parsed = Arch.parse(text.strip().lower())
    supported = libraries.supported_architectures()
    if parsed is None or parsed.number not in supported or (parsed.suffix and parsed.number < 90):
        raise SettingError(
            f"arch={arch!r} is not an architecture that NVRTC {libraries.nvrtc_version()} "
            f"supports. Use one of {', '.join(f'sm_{number}' for number in supported)}."
        )
    return parsed.specific


def target(arch: Arch) -> Target:
    libraries.find("nvrtc")
    ir_arch = Arch.parse(nvrtc.get_arch_option(*arch.capability, arch.suffix))
    return Target(arch, ir_arch or arch)


def environment() -> Environment:
    extra = getattr(config, "CUDA_NVRTC_EXTRA_SEARCH_PATHS", "") or ""
    variable = os.environ.get("NUMBA_CUDA_NVRTC_EXTRA_SEARCH_PATHS", "")
    if variable != nvrtc.NVRTC_EXTRA_SEARCH_PATHS:  # numba-cuda reads it only at import
        extra += os.pathsep + variable
    return Environment(
        *_toolkit_files(),
        tuple(os.path.abspath(path) for path in dict.fromkeys(extra.split(os.pathsep)) if path),
        tuple(decorators.declared_names),
    )


@functools.cache
def _toolkit_files() -> tuple[str | None, tuple[str, ...]]:
    from cuda import pathfinder

    package = os.path.dirname(dispatcher.__file__)
    folders = (
        os.path.join(package, "include", str(libraries.nvrtc_version().major)),
        cuda_include_dir(),
        pathfinder.find_nvidia_header_directory("cccl"),
        *_other_wheel_headers(),
        _system_headers(cuda_include_dir()),
        os.path.join(package, "memory_management"),
    )
    return libdevice_path(), tuple(dict.fromkeys(filter(None, folders)))


def _other_wheel_headers() -> list[str]:
    """The wheels of CUDA 12 have an include folder each, where those of 13 share one."""
    parent, wheel = os.path.split(os.path.dirname(cuda_include_dir() or ""))
    if wheel != "cuda_runtime":
        return []
    names = ("cuda_nvcc", "curand", "cublas", "cufft", "cusolver", "cusparse")
    return [os.path.join(parent, name, "include") for name in names]


def _system_headers(chosen: str | None) -> str | None:
    """The runtime wheel that PyTorch brings lacks crt/, which a toolkit of its release can add."""
    if chosen is None or any(
        os.path.isdir(os.path.join(folder, "crt")) for folder in (chosen, *_other_wheel_headers())
    ):
        return None
    homes = os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"
    folders = (os.path.join(home, "include") for home in homes if home)
    release = runtime_release(chosen)
    return next((f for f in folders if release and runtime_release(f) == release), None)


def runtime_release(folder: str) -> Version | None:
    try:
        with open(os.path.join(folder, "cuda_runtime_api.h"), "rb") as file:
            match = re.search(rb"#define\s+CUDART_VERSION\s+(\d+)", file.read(1 << 15))
    except OSError:
        return None
    return Version.from_number(int(match[1])) if match else None


@functools.cache
def cudadevrt_path() -> str:
    folder = cuda_paths._get_static_cudalib_dir().info or ""
    return os.path.join(folder, "cudadevrt.lib" if os.name == "nt" else "libcudadevrt.a")


# numba-cuda's public get_cuda_paths() looks up six things at once, which a warm start would feel.
@functools.cache
def cuda_include_dir() -> str | None:
    return cuda_paths._get_include_dir().info  # type: ignore[no-any-return]


@functools.cache
def libdevice_path() -> str | None:
    return cuda_paths._get_libdevice_path().info  # type: ignore[no-any-return]
