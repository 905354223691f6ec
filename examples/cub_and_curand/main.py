"""CUB and cuRAND's device API, called from a kernel with no C++ file."""

import importlib
import os

import numpy as np

import numba_lto

numba_lto.enable()
# Set EXAMPLE_HOST=numba_cuda_mlir.cuda for the other host.
cuda = importlib.import_module(os.environ.get("EXAMPLE_HOST", "numba.cuda"))
BLOCKS, BLOCK_SIZE = 256, 128

block_sum = numba_lto.Header("<cub/block/block_reduce.cuh>").function(
    f"cub::BlockReduce<decltype($0), {BLOCK_SIZE}>().Sum($0)"
)
# CUB writes the result to its second argument, so the expression ends with that variable.
block_scan = numba_lto.Header("<cub/block/block_scan.cuh>").function(
    f"cub::BlockScan<decltype($0), {BLOCK_SIZE}>().InclusiveScan($0, $0, $1), $0"
)
curand = numba_lto.Header("<curand_kernel.h>")
State = curand.type("curandStatePhilox4_32_10")
curand_init = curand.function("curand_init")
curand_uniform = curand.function("curand_uniform")


@cuda.jit("float32(float32, float32)", device=True)
def larger(a, b):
    return max(a, b)


@cuda.jit
def draw(seed, drawn, records, sums):
    """Each block draws random numbers, and finds their sum and the largest so far."""
    row, column = cuda.blockIdx.x, cuda.threadIdx.x
    state = State()
    curand_init(seed, cuda.grid(1), 0, state)
    number = curand_uniform(state)
    drawn[row, column] = number
    records[row, column] = block_scan(number, larger)
    total = block_sum(number)
    if column == 0:
        sums[row] = total


if cuda.is_available():
    drawn, records = (cuda.device_array((BLOCKS, BLOCK_SIZE), np.float32) for _ in range(2))
    sums = cuda.device_array(BLOCKS, np.float32)
    draw[BLOCKS, BLOCK_SIZE](7, drawn, records, sums)
    numbers = drawn.copy_to_host()
    np.testing.assert_array_equal(records.copy_to_host(), np.maximum.accumulate(numbers, axis=1))
    np.testing.assert_allclose(sums.copy_to_host(), numbers.sum(axis=1), rtol=1e-5)
    np.testing.assert_allclose(np.quantile(numbers, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.02)
    print("Launched the kernel, and its result matches NumPy.")
else:
    built = numba_lto.build(draw, "void(i8, f4[:, ::1], f4[:, ::1], f4[::1])", "sm_90")
    print(f"No GPU here, so nothing was launched. Built a cubin of {len(built.cubin)} bytes.")
print(numba_lto.stats())
