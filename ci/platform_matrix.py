"""Run the tests on each supported toolkit, Python and NumPy. It needs micromamba."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from environments import ROOT, conda, install, with_wheels

_TOOLS = ["filelock", "pytest", "pytest-xdist", "pytest-timeout", "hypothesis", "psutil"]
_NEEDS = ["platformdirs", "lz4", "zstandard"]


def _with_nvcc(folder, release):
    """The wheels have no working nvcc up to 13.0.0, and no libcudadevrt.a before 12.9."""
    toolkit = folder.with_name(f"nvcc{release}")
    if not toolkit.exists():
        conda(toolkit, f"cuda-nvcc-impl={release}")
        (toolkit / "lib64").symlink_to("lib")
    return os.environ | {"NVCC": str(toolkit / "bin" / "nvcc"), "CUDA_HOME": str(toolkit)}


def _lower_bounds(extra):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = project["dependencies"] + project["optional-dependencies"][extra]
    bounds = (re.match(r"([\w-]+)[^>]*>=([\d.]+)", requirement) for requirement in declared)
    lowest = dict(bound.groups() for bound in bounds if bound)
    lowest["cuda-toolkit[nvjitlink]"] = lowest.pop("cuda-toolkit")
    return [f"{name}=={version}" for name, version in lowest.items()]


def lowest_cuda_12(folder):
    python = with_wheels(folder, "3.11", f"{ROOT}[cu12,test]", *_lower_bounds("cu12"))
    return python, _with_nvcc(folder, "12.8"), []


def lowest_cuda_13(folder):
    python = with_wheels(folder, "3.11", f"{ROOT}[cu13,test]", *_lower_bounds("cu13"))
    return python, _with_nvcc(folder, "13.0"), []


def cuda_12_8(folder):
    """Beside the pins of PyTorch's CUDA 12.8 build."""
    pins = ["nvidia-cuda-nvrtc-cu12==12.8.93", "nvidia-nvjitlink-cu12==12.8.93"]
    pins += ["nvidia-cuda-runtime-cu12==12.8.90", "cuda-bindings==12.9.4"]
    return with_wheels(folder, "3.12", f"{ROOT}[cu12,test]", *pins), _with_nvcc(folder, "12.8"), []


def cuda_12_9(folder):
    python = with_wheels(folder, "3.11", f"{ROOT}[cu12,test,mlir]", "numpy==2.4.*")
    return python, _with_nvcc(folder, "12.9"), []


def cuda_13_0(folder):
    pins = ["cuda-toolkit==13.0.*", "nvidia-nvjitlink==13.0.*", "numpy==2.5.2", "numba==0.68.0"]
    pins += ["cuda-bindings==13.3.1", "cuda-core==1.2.0", "cuda-pathfinder==1.8.1"]
    return with_wheels(folder, "3.12", f"{ROOT}[cu13,test]", *pins), os.environ, []


def oldest_mlir(folder):
    python = with_wheels(folder, "3.12", f"{ROOT}[cu13,test,mlir]", "numba-cuda-mlir==0.5.2")
    return python, os.environ, ["-k", "mlir or hosts"]


def newest(folder):
    return with_wheels(folder, "3.13", f"{ROOT}[cu13,test,mlir]", "numpy>=2.5"), os.environ, []


def conda_forge(folder):
    """Python, Numba, NumPy and the toolkit come from conda-forge, and numba-cuda from PyPI."""
    toolkit = ["cuda-version=13", "cuda-nvcc-impl", "cuda-nvrtc", "libnvjitlink", "libcurand-dev"]
    environment = conda(folder, "python=3.13", "pip", "numba", *toolkit)
    install(folder / "bin" / "python", ROOT, "cffi", "distributed", "ipykernel", *_TOOLS)
    return folder / "bin" / "python", environment, []


def free_threaded(folder):
    """numba-cuda has no build for it, so this runs the layers below host/."""
    conda(folder, "python-freethreading", "pip")
    python = folder / "bin" / "python"
    toolkit = ["cuda-bindings==13.*", "cuda-toolkit[nvrtc,nvjitlink,nvvm]==13.*"]
    install(python, *toolkit, "pytest", "pytest-xdist", "pytest-timeout", *_NEEDS)
    install(python, "--no-deps", ROOT)
    return (
        python,
        os.environ | {"PYTHON_GIL": "0"},
        ["--noconftest", "tests/process/test_threads.py"],
    )


PLATFORMS = {
    platform.__name__: platform
    for platform in (
        lowest_cuda_12,
        lowest_cuda_13,
        cuda_12_8,
        cuda_12_9,
        cuda_13_0,
        oldest_mlir,
        newest,
        conda_forge,
        free_threaded,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platforms", nargs="*", help=" ".join(PLATFORMS))
    parser.add_argument("-n", default="auto", help="pytest processes")
    chosen = parser.parse_args()
    failed = []
    with tempfile.TemporaryDirectory() as root:
        for name in chosen.platforms or PLATFORMS:
            print(f"== {name}", flush=True)
            python, environment, arguments = PLATFORMS[name](Path(root, name))
            command = [python, "-m", "pytest", "-q", "-n", chosen.n, *arguments]
            if subprocess.run(command, cwd=ROOT, env=environment).returncode:
                failed.append(name)
    print(f"Failed: {', '.join(failed)}" if failed else "All platforms passed.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
