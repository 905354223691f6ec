"""Which nvcc suits this toolchain, and what to install if none does or it has no host compiler."""

import os
import re
import shutil
import sys
from collections.abc import Callable

from ..binaries.model import Version
from ..errors import ToolchainError
from . import libraries, remedies

VARIABLES = (
    "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CUDAFE_FLAGS", "PTXAS_FLAGS",
    "INCLUDES", "SYSTEM_INCLUDES", "NVVMIR_LIBRARY_DIR", "CICC_PATH",
    "CPATH", "CPLUS_INCLUDE_PATH", "GCC_EXEC_PREFIX", "COMPILER_PATH", "SOURCE_DATE_EPOCH",
)  # fmt: skip
"""Those that nvcc and the host compiler read."""
_OLDEST = Version(12, 8)
_READ_IN_QUOTES = re.compile(r'[$`"\\\n]')
_NO_HOST_COMPILER = re.compile(r"host compiler|cannot execute .cc1plus|No such file or directory")


def find(label: str, release_of: Callable[[str], Version | None]) -> str:
    """Return the first nvcc whose code the linker can take."""
    linker = libraries.backend().version
    oldest = min(max(_OLDEST, Version(linker.major, 0)), linker)
    reasons = []
    for path in _candidates():
        if _READ_IN_QUOTES.search(os.path.realpath(path)):
            reasons.append(f"{path} would give its own folder to a shell, which changes the name")
        elif (release := release_of(path)) is None:
            reasons.append(f"{path} does not run")
        elif not oldest <= release <= linker:
            reasons.append(f"{path} is of CUDA {release}")
        else:
            return path
    versions = f">={oldest},<{linker.major}.{linker.minor + 1}"
    if linker.major > 12 and remedies.origin(libraries.find("nvrtc").path) != "conda":
        command = f'pip install "nvidia-cuda-nvcc{versions}"'
    else:  # the wheel for CUDA 12 has no nvcc in it
        command = f'conda install -c conda-forge "cuda-nvcc{versions}"'
    raise ToolchainError(
        f"{label} needs an nvcc of CUDA {oldest} or later that is no newer than the linker "
        f"({linker}), and {'; '.join(reasons) or 'none was found'}. To install one: {command}"
    )


def _candidates() -> list[str]:
    homes = filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")))
    beside_nvrtc = os.path.dirname(os.path.dirname(libraries.find("nvrtc").path))
    folders = [
        *(os.path.join(home, "bin") for home in homes),
        *os.get_exec_path(),
        *(os.path.join(home, "bin") for home in (beside_nvrtc, sys.prefix)),
    ]
    found = (shutil.which("nvcc", path=folder) for folder in folders if os.path.isabs(folder))
    return list(dict.fromkeys(filter(None, found)))


def cannot_start(label: str, path: str, log: str) -> ToolchainError:
    """Return the error for an nvcc that cannot compile an empty file."""
    if _NO_HOST_COMPILER.search(log):
        return ToolchainError(
            f"{label} needs a host C++ compiler for nvcc, and none could be run. To install one: "
            "`apt install g++`, `dnf install gcc-c++` or `conda install -c conda-forge "
            "cxx-compiler`. If NVCC_CCBIN or -ccbin names one, correct or remove that.",
            log,
        )
    return ToolchainError(
        f"{path} cannot compile even an empty file with the options of {label}. Check those, "
        "NVCC_PREPEND_FLAGS and NVCC_APPEND_FLAGS.",
        log,
    )
