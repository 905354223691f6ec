"""Find an nvcc whose output the installed nvJitLink can link."""

import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from cuda.bindings import nvjitlink


def _candidates() -> list[str | None]:
    wheels = [shutil.which("nvcc", path=os.path.join(p, "nvidia", "cu13", "bin")) for p in sys.path]
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), sys.prefix]
    toolkits = [shutil.which("nvcc", path=os.path.join(home, "bin")) for home in homes if home]
    return [os.environ.get("NVCC"), *wheels, *toolkits, shutil.which("nvcc")]


@functools.cache
def find() -> Path | None:
    """CUDA 12's nvcc wheel has no nvcc in it, so there may be none."""
    for path in filter(None, _candidates()):
        output = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
        release = re.search(r"release (\d+)\.(\d+)", output)
        if release and (int(release[1]), int(release[2])) <= tuple(nvjitlink.version()):
            return Path(path)
    return None


def run(*arguments: object) -> None:
    nvcc = find()
    if nvcc is None:
        raise RuntimeError(
            "No nvcc as old as nvJitLink was found. Install the test extra, or set NVCC."
        )
    done = subprocess.run([nvcc, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"nvcc {arguments} failed:\n{done.stdout}{done.stderr}")
