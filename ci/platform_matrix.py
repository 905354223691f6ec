"""Run the tests on each supported toolkit, Python and NumPy. It needs micromamba."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from environments import ROOT, conda, install, with_wheels

_TOOLS = ["pytest", "pytest-xdist", "pytest-timeout", "hypothesis", "psutil"]
_NEEDS = ["filelock", "platformdirs", "lz4", "zstandard"]


def cuda_12_9(folder):
    # CUDA 12's wheels have no nvcc.
    nvcc = folder.with_name("nvcc12")
    conda(nvcc, "cuda-nvcc-impl=12.9")
    python = with_wheels(folder, "3.11", f"{ROOT}[cu12,test]", "numpy==2.4.*")
    return python, os.environ | {"NVCC": str(nvcc / "bin" / "nvcc")}, []


def cuda_13_0(folder):
    pins = ["cuda-toolkit==13.0.*", "nvidia-nvjitlink==13.0.*", "numpy==2.5.2", "numba==0.68.0"]
    pins += ["cuda-bindings==13.3.1", "cuda-core==1.2.0", "cuda-pathfinder==1.8.1"]
    return with_wheels(folder, "3.12", f"{ROOT}[cu13,test]", *pins), os.environ, []


def newest(folder):
    return with_wheels(folder, "3.13", f"{ROOT}[cu13,test]", "numpy>=2.5"), os.environ, []


def conda_forge(folder):
    """Python, Numba, NumPy and the toolkit come from conda-forge, and numba-cuda from PyPI."""
    toolkit = ["cuda-version=13", "cuda-nvcc-impl", "cuda-nvrtc", "libnvjitlink", "libcurand-dev"]
    environment = conda(folder, "python=3.13", "pip", "numba", *toolkit)
    install(folder / "bin" / "python", ROOT, "distributed", "ipykernel", *_TOOLS)
    return folder / "bin" / "python", environment, []


def free_threaded(folder):
    """numba-cuda has no build for it, so this runs the layers below host/."""
    conda(folder, "python-freethreading", "pip")
    python = folder / "bin" / "python"
    toolkit = ["cuda-bindings==13.*", "cuda-toolkit[nvrtc,nvjitlink,nvvm]==13.*"]
    install(python, *toolkit, "pytest", "pytest-xdist", "pytest-timeout", *_NEEDS)
    install(python, "--no-deps", ROOT)
    return python, os.environ | {"PYTHON_GIL": "0"}, ["--noconftest", "tests/test_threads.py"]


PLATFORMS = {f.__name__: f for f in (cuda_12_9, cuda_13_0, newest, conda_forge, free_threaded)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platforms", nargs="*", help=" ".join(PLATFORMS))
    failed = []
    with tempfile.TemporaryDirectory() as root:
        for name in parser.parse_args().platforms or PLATFORMS:
            print(f"== {name}", flush=True)
            python, environment, arguments = PLATFORMS[name](Path(root, name))
            command = [python, "-m", "pytest", "-q", "-n", "auto", *arguments]
            if subprocess.run(command, cwd=ROOT, env=environment).returncode:
                failed.append(name)
    print(f"Failed: {', '.join(failed)}" if failed else "All platforms passed.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
