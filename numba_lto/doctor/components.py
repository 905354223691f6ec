"""Find each part of the toolchain that would be used, with its version and its other copies."""

import functools
import glob
import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ..binaries import ltoir, reader
from ..binaries.model import Kind, Malformed, Version
from ..errors import Error, ToolchainError
from ..pipeline import inputs
from ..process.workers import pool
from ..toolkit import headers, libraries, nvvm, remedies

_SUBFOLDERS = ("lib", "lib64", "bin", "lib/x64", "include", "nvvm/lib64", "nvvm/libdevice")


@dataclass
class Component:
    key: str
    name: str
    path: str | None = None
    version: str | None = None
    origin: str | None = None
    shadows: list[str] = field(default_factory=list)
    """Other copies, which are not used."""
    error: str | None = None

    @property
    def release(self) -> Version | None:
        match = re.fullmatch(r"(\d+)\.(\d+)", self.version or "")
        return Version(int(match[1]), int(match[2])) if match else None


def gpus() -> list[tuple[str, int]]:
    """Return the name and architecture of each visible GPU."""
    from cuda.bindings import driver

    if libraries.driver_version() is None or driver.cuInit(0)[0]:
        return []
    ask, kinds, found = driver.cuDeviceGetAttribute, driver.CUdevice_attribute, []
    for index in range(driver.cuDeviceGetCount()[1]):
        device = driver.cuDeviceGet(index)[1]
        major = ask(kinds.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)[1]
        minor = ask(kinds.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)[1]
        name = driver.cuDeviceGetName(128, device)[1].split(b"\0")[0].decode()
        found.append((name, major * 10 + minor))
    return found


def find_all() -> list[Component]:
    from cuda import pathfinder

    from ..host.numba_cuda.targets import TOOLKIT

    def library(key: str, name: str, read_version: Callable[[], object]) -> Component:
        return _find(key, name, lambda: libraries.find(key).path, lambda _: read_version())

    def crt() -> str | None:
        folders = TOOLKIT.environment().toolkit_include_dirs
        return next(filter(os.path.isdir, (os.path.join(f, "crt") for f in folders)), None)

    cccl = functools.partial(pathfinder.find_nvidia_header_directory, "cccl")
    return [
        library("nvJitLink", "nvJitLink", libraries.nvjitlink_version),
        library("nvrtc", "NVRTC", libraries.nvrtc_version),
        library("nvvm", "libNVVM", _nvvm_release),
        _find("libdevice", "libdevice", TOOLKIT.libdevice_path, _wheel_release),
        _find("cudadevrt", "cudadevrt", TOOLKIT.cudadevrt_path, _archive_release),
        _find("cudart", "CUDA headers", TOOLKIT.cuda_include_dir, headers.runtime_release),
        _find("cccl", "CCCL headers", cccl, _cccl_version),
        _find("crt", "crt headers", crt, _wheel_release),
    ]


def _find(
    key: str, name: str, locate: Callable[[], str | None], read_version: Callable[[str], object]
) -> Component:
    component = Component(key, name)
    try:
        path = locate()
        if path and os.path.isabs(path) and os.path.exists(path):
            component.path, component.origin = path, remedies.origin(path)
            if key not in ("cccl", "crt"):
                component.shadows = sorted(set(_other_copies(path)))
            version = read_version(path)
            component.version = str(version) if version else None
    except ToolchainError:
        pass
    except (Error, OSError, Malformed) as error:
        component.error = str(error)
    return component


def _other_copies(used: str) -> Iterator[str]:
    """Yield the other releases of a library or a file, or of the folder of CUDA's headers."""
    name = "cuda_runtime_api.h" if os.path.isdir(used) else os.path.basename(used)
    pattern = re.sub(r"(?<=\.so).*|(?<=_)[\d_]+(?=\.dll)", "*", name)
    variables = "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"
    roots = [sys.prefix, *(os.environ.get(variable, "") for variable in variables)]
    roots += glob.glob("/usr/local/cuda*")
    roots += [root for path in sys.path for root in glob.glob(f"{glob.escape(path)}/nvidia/*")]
    folders = [os.path.join(root, sub) for root in filter(None, roots) for sub in _SUBFOLDERS]
    folders += filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    for folder in folders:
        for path in map(os.path.realpath, glob.glob(os.path.join(glob.escape(folder), pattern))):
            if os.path.realpath(used) not in (path, os.path.dirname(path)):
                yield path


def _nvvm_release() -> Version | None:
    # libNVVM's version call gives its IR version. Its output names the release.
    job = functools.partial(nvvm.compile_stub, libraries.find("nvvm"), ["f"], ["-gen-lto"])
    output = pool.run(job, "asking libNVVM for its version")[0].output
    return ltoir.read(output).toolkit if output else None


def _archive_release(path: str) -> Version | None:
    cubins = [code for code in reader.read(inputs.read_file(path)).codes if code.kind is Kind.CUBIN]
    return reader.examine(cubins[0]).toolkit if cubins else None


def _wheel_release(path: str) -> str | None:
    """Return the release of the wheel that installed a file which carries no version."""
    from importlib import metadata

    if remedies.origin(path) != "wheel":
        return None
    package = "nvidia-nvvm" if path.endswith(".bc") else "nvidia-cuda-crt"
    found = metadata.distributions(name="nvidia-cuda-nvcc-cu12" if "cuda_nvcc" in path else package)
    return next((distribution.version for distribution in found), None)


def _cccl_version(folder: str) -> str:
    header = inputs.read_file(os.path.join(folder, "cuda", "std", "__cccl", "version.h"))
    match = re.search(rb"#\s*define\s+CCCL_VERSION\s+(\d+)", header)
    number = int(match[1]) if match else 0
    return f"{number // 1000000}.{number // 1000 % 1000}.{number % 1000}"
