"""Where a toolkit file came from, and the command that installs a better one."""

import os
from pathlib import Path

from ..binaries.model import Version

_MATH_LIBRARIES = "curand", "cublas", "cufft", "cusparse", "cusolver"
# component: (wheel, conda package)
_PACKAGES = {
    "nvJitLink": ("nvidia-nvjitlink", "libnvjitlink"),
    "nvrtc": ("nvidia-cuda-nvrtc", "cuda-nvrtc"),
    "nvvm": ("nvidia-nvvm", "cuda-nvvm-impl"),
    "cudadevrt": ("nvidia-cuda-runtime", "cuda-cudart-static"),
    "cudart": ("nvidia-cuda-runtime", "cuda-cudart-dev"),
    "crt": ("nvidia-cuda-crt", "cuda-crt"),
    "cccl": ("nvidia-cuda-cccl", "cuda-cccl"),
    **{name: (f"nvidia-{name}", f"lib{name}-dev") for name in _MATH_LIBRARIES},
}
_HEADER_PREFIXES = {
    "cccl": ("cub/", "thrust/", "cuda/", "nv/"),
    "crt": ("crt/",),
    **{name: (name,) for name in _MATH_LIBRARIES},
    "cudart": (
        "cooperative_groups", "cuComplex.h", "cuda.h", "cuda_awbarrier", "cuda_bf16", "cuda_fp",
        "cuda_pipeline", "cuda_runtime", "math_constants.h", "mma.h", "vector_types.h",
    ),
}  # fmt: skip


def origin(path: str) -> str:
    parents = Path(path).parents
    if any(p.name == "nvidia" and any(p.parent.glob("nvidia*.dist-info")) for p in parents):
        return "wheel"
    return "conda" if any(os.path.isdir(p / "conda-meta") for p in parents) else "system"


def install_command(component: str, major: int, beside: str | None, version: str = "") -> str:
    """Return the command that installs `component` as the file `beside` was installed."""
    wheel, conda = _PACKAGES[component]
    if beside and origin(beside) == "conda":
        return f'conda install -c conda-forge "{conda}{version}"'
    if major == 12 and component == "cudadevrt":  # no wheel before 12.9 has it
        return (
            'pip install "nvidia-cuda-runtime-cu12>=12.9" "nvidia-nvjitlink-cu12>=12.9" (or point '
            "CUDA_HOME at a CUDA 12 toolkit that is no newer than nvJitLink)"
        )
    if major == 12:
        wheel = "nvidia-cuda-nvcc-cu12" if component in ("nvvm", "crt") else f"{wheel}-cu12"
    return f'pip install "{wheel}{version}"'


def install_toolkit(major: int) -> str:
    return f'pip install "numba-cuda[cu{major}]"'


def upgrade_nvjitlink(needed: Version, current: Version, path: str) -> str:
    if needed.major != current.major and origin(path) != "conda":
        # cuda-bindings loads only the nvJitLink of its own major version.
        return f'{install_toolkit(needed.major)} "nvidia-nvjitlink>={needed}"'
    return install_command("nvJitLink", needed.major, path, f">={needed},<{needed.major + 1}")


def component_with_header(header: str) -> str | None:
    return next(
        (name for name, start in _HEADER_PREFIXES.items() if header.startswith(start)), None
    )
