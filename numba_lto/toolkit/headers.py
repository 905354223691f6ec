"""The folders of the toolkit's headers, which wheels spread over several packages."""

import os
import re

from ..binaries.model import Version


def folders(runtime: str | None) -> list[str | None]:
    """List the toolkit's include folders, given where the host found cuda_runtime.h."""
    from cuda import pathfinder

    cccl = pathfinder.find_nvidia_header_directory("cccl")
    if runtime is None:
        return [cccl]
    # CUDA 12 has a folder for each wheel, and 13 shares one.
    parent, wheel = os.path.split(os.path.dirname(runtime))
    names = ("cuda_nvcc", "curand", "cublas", "cufft", "cusolver", "cusparse")
    others = [os.path.join(parent, name, "include") for name in names if wheel == "cuda_runtime"]
    has_crt = any(os.path.isdir(os.path.join(folder, "crt")) for folder in (runtime, *others))
    return [runtime, cccl, *others, None if has_crt else _system_toolkit(runtime)]


def _system_toolkit(runtime: str) -> str | None:
    """Find a toolkit of the runtime's release, for the crt/ that PyTorch's wheel lacks."""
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
