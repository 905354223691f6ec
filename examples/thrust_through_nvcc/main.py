"""Thrust, and a file with host code in it, which NVRTC cannot compile and nvcc can."""

import importlib
import os
from pathlib import Path

import numpy as np

import numba_lto

numba_lto.enable()
# Set EXAMPLE_HOST=numba_cuda_mlir.cuda for the other host.
cuda = importlib.import_module(os.environ.get("EXAMPLE_HOST", "numba.cuda"))
ROWS, COLUMNS = 256, 31

source = numba_lto.Source(Path(__file__).with_name("median.cu"), compiler="nvcc")
median = cuda.declare_device("median", "float32(uintp, int32)", link=source, abi="c")
count = numba_lto.Header(
    "<thrust/count.h>", options=["--pre-include=thrust/execution_policy.h"], compiler="nvcc"
).function("thrust::count_if(thrust::seq, $0, $0 + $1, $2)")


@cuda.jit("boolean(float32)", device=True)
def is_large(value):
    return value > 0.75


@cuda.jit
def describe(table, medians, counts):
    row = cuda.grid(1)
    counts[row] = count(table[row], COLUMNS, is_large)
    medians[row] = median(table[row].ctypes.data, COLUMNS)


if cuda.is_available():
    table = np.random.default_rng(0).random((ROWS, COLUMNS), dtype=np.float32)
    medians, counts = cuda.device_array(ROWS, np.float32), cuda.device_array(ROWS, np.int64)
    describe[ROWS // 32, 32](cuda.to_device(table), medians, counts)
    np.testing.assert_array_equal(medians.copy_to_host(), np.median(table, axis=1))
    np.testing.assert_array_equal(counts.copy_to_host(), (table > 0.75).sum(axis=1))
    print("Launched the kernel, and its result matches NumPy.")
else:
    built = numba_lto.build(describe, "void(f4[:, ::1], f4[::1], i8[::1])", "sm_90")
    print(f"No GPU here, so nothing was launched. Built a cubin of {len(built.cubin)} bytes.")
print(numba_lto.stats())
