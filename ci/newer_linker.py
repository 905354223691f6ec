"""Launch a kernel linked by an nvJitLink that is newer than the driver: newer_linker.py LIBRARY."""

import ctypes
import sys

ctypes.CDLL(sys.argv[1])  # before anything else loads one

import numpy as np  # noqa: E402
from numba import cuda  # noqa: E402

import numba_lto  # noqa: E402
from numba_lto.toolkit import libraries  # noqa: E402

numba_lto.enable()
linker, driver = libraries.nvjitlink_version(), libraries.driver_version()
if not linker > driver:
    sys.exit(f"nvJitLink {linker} is not newer than the driver, which supports {driver}")
source = cuda.CUSource('extern "C" __device__ float triple(float x) { return 3 * x; }')
triple = cuda.declare_device("triple", "float32(float32)", link=source, abi="c")


def kernel(a):
    a[cuda.grid(1)] = triple(a[cuda.grid(1)])


for lto in True, False:
    x = np.arange(256 * 128, dtype=np.float32)
    on_device = cuda.to_device(x)
    cuda.jit(lto=lto)(kernel)[256, 128](on_device)
    np.testing.assert_array_equal(on_device.copy_to_host(), 3 * x)
print(f"Cubins from nvJitLink {linker} ran correctly on a driver for CUDA {driver}.")
