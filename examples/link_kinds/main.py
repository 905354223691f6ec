"""Link a .cu, an .ltoir and an .a into one kernel, under LTO."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from numba import cuda

import numba_lto

numba_lto.enable()  # or set NUMBA_CUDA_ENABLE_PYNVJITLINK=1
HERE = Path(__file__).parent

square = cuda.declare_device("square", "float32(float32)")
halve = cuda.declare_device("halve", "float32(float32)", abi="c")
increment = cuda.declare_device("increment", "float32(float32)", abi="c")


def nvcc(*arguments):
    wheels = [os.path.join(path, "nvidia", "cu13", "bin") for path in sys.path]
    program = shutil.which("nvcc", path=os.pathsep.join([*wheels, os.environ["PATH"]]))
    subprocess.run([program or sys.exit("This example needs nvcc."), *arguments], check=True)


with tempfile.TemporaryDirectory() as scratch:
    ltoir, member, archive = (Path(scratch, name) for name in ("halve.ltoir", "i.o", "libi.a"))
    lto = ["-rdc=true", "-dlto", "-arch=sm_75"]
    nvcc("-ltoir", *lto, HERE / "halve.cu", "-o", ltoir)
    nvcc("-c", *lto, HERE / "increment.cu", "-o", member)
    nvcc("-lib", member, "-o", archive)

    @cuda.jit(lto=True, link=[HERE / "square.cu", ltoir, archive])
    def kernel(x, out):
        i = cuda.grid(1)
        out[i] = increment(halve(square(x[i])))

    if cuda.is_available():
        x = np.linspace(0, 1, 256 * 128, dtype=np.float32)
        out = cuda.device_array_like(x)
        kernel[256, 128](cuda.to_device(x), out)
        np.testing.assert_allclose(out.copy_to_host(), x * x / 2 + 1, rtol=1e-6)
        print("Launched the kernel, and its result matches NumPy.")
    else:
        built = numba_lto.build(kernel, "void(float32[::1], float32[::1])", arch="sm_90")
        print(f"No GPU here, so nothing was launched. Built a cubin of {len(built.cubin)} bytes.")
