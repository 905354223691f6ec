"""Build a portable bundle with the newest packages, and use it under older ones.

It needs micromamba. It launches nothing, and checks only that each kernel is found.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from environments import ROOT, with_wheels

NEWEST = ["cu13"]
OLDER = {
    "13.0": ["cu13", "cuda-toolkit==13.0.*", "nvidia-nvjitlink==13.0.*", "numba-cuda-mlir==0.6.0"],
    "12.9": ["cu12", "numba==0.61.2", "numpy==2.1.3"],
}
SIGNATURE = "void(float32[::1])"
# Each kernel takes something else from the toolkit.
APP = """
from pathlib import Path
import math
from {host} import cuda

source = str(Path(__file__).with_name("f.cu"))
f = cuda.declare_device("f", "float32(float32)", link=source, abi="c")

@cuda.jit(lto=True)
def includes(a):
    a[0] = f(a[1])

@cuda.jit
def calls_libdevice(a):
    a[0] = math.erf(a[1])

@cuda.jit(debug=True, opt=False)
def debugged(a):
    a[0] = a[1] * 2

@cuda.jit
def syncs(a):
    cuda.cg.this_grid().sync()

KERNELS = includes, calls_libdevice, debugged, syncs
"""
SOURCE = """
#include <cuda/std/complex>
extern "C" __device__ float f(float x) { return cuda::std::abs(cuda::std::complex<float>(x, 1)); }
"""
USE = f"""
import numba_lto, app
for kernel in app.KERNELS:
    numba_lto.build(kernel, "{SIGNATURE}", "sm_90")
assert not any(numba_lto.stats().values()), numba_lto.stats()
"""


def environment(folder, extra, *pins):
    return with_wheels(folder, "3.12", f"{ROOT}[{extra},mlir]", *pins)


def main():
    failed = False
    with tempfile.TemporaryDirectory() as root:
        builder = environment(Path(root, "newest"), *NEWEST)
        users = {name: environment(Path(root, name), *pins) for name, pins in OLDER.items()}
        variables = os.environ | {
            "NUMBA_CUDA_ENABLE_PYNVJITLINK": "1",
            "NUMBA_LTO_CACHE_DIR": str(Path(root, "cache")),
        }
        strict = variables | {"NUMBA_LTO_BUNDLES": "bundle", "NUMBA_LTO_STRICT_BUNDLES": "1"}
        for host in "numba", "numba_cuda_mlir":
            (project := Path(root, f"with_{host}")).mkdir()
            (project / "app.py").write_text(APP.format(host=host))
            (project / "f.cu").write_text(SOURCE)
            build = [builder, "-m", "numba_lto", "build", "app", "--signature", SIGNATURE]
            build += ["--arch", "sm_90", "--portable", "-o", "bundle"]
            subprocess.run(build, cwd=project, env=variables, check=True)
            for name, python in users.items():
                status = subprocess.run([python, "-c", USE], cwd=project, env=strict).returncode
                print(f"{host} under CUDA {name}: {'FAILED' if status else 'served'}", flush=True)
                failed |= bool(status)
    return failed


if __name__ == "__main__":
    sys.exit(main())
