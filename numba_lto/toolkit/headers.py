"""The folders of the toolkit's headers, which wheels spread over several packages."""

import os
import re

from ..binaries.model import Version


def folders(runtime: str | None) -> list[str | None]:
    """List the toolkit's include folders, given where the host found cuda_runtime.h."""
    from cuda import pathfinder

    cccl = pathfinder.find_nvidia_header_directory("cccl")
    return [runtime, cccl, *_other_wheels(runtime), _system_toolkit(runtime)]


def _other_wheels(runtime: str | None) -> list[str]:
    """List the other wheels' include folders. CUDA 12 has one each, and 13 shares one."""
    parent, wheel = os.path.split(os.path.dirname(runtime or ""))
    names = ("cuda_nvcc", "curand", "cublas", "cufft", "cusolver", "cusparse")
    return [os.path.join(parent, name, "include") for name in names if wheel == "cuda_runtime"]


def _system_toolkit(runtime: str | None) -> str | None:
    """Find a toolkit of the runtime's release, for the crt/ that PyTorch's wheel lacks."""
    if runtime is None or any(
        os.path.isdir(os.path.join(folder, "crt")) for folder in (runtime, *_other_wheels(runtime))
    ):
        return None
    homes = os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"
    candidates = (os.path.join(home, "include") for home in homes if home)
    release = runtime_release(runtime)
    return next((f for f in candidates if release and runtime_release(f) == release), None)


def runtime_release(folder: str) -> Version | None:
    try:
        with open(os.path.join(folder, "cuda_runtime_api.h"), "rb") as file:
            match = re.search(rb"#define\s+CUDART_VERSION\s+(\d+)", file.read(1 << 15))
    except OSError:
        return None
    return Version.from_number(int(match[1])) if match else None
