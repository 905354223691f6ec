"""A small CUDA C++ library, with its own headers and a define, over CUB and cuRAND."""

from pathlib import Path

import numpy as np
from numba import cuda

import numba_lto

numba_lto.enable()
HERE = Path(__file__).parent
BLOCKS, BLOCK_SIZE = 256, 128

block, random = (
    numba_lto.Source(
        HERE / "src" / name, include_dirs=[HERE / "include"], defines={"BLOCK_SIZE": BLOCK_SIZE}
    )
    for name in ("block.cu", "random.cu")
)
block_sum = cuda.declare_device("block_sum", "float32(float32)", link=block, abi="c")
running_sum = cuda.declare_device("block_running_sum", "float32(float32)", link=block, abi="c")
uniform = cuda.declare_device("uniform", "float32(uint64, uint64)", link=random, abi="c")


@cuda.jit(cache=True)
def random_distributions(seed, weights, cumulative):
    """Each block draws random weights, and turns them into a cumulative distribution."""
    row, column = cuda.blockIdx.x, cuda.threadIdx.x
    weight = uniform(seed, np.uint64(cuda.grid(1)))
    weights[row, column] = weight
    cumulative[row, column] = running_sum(weight) / block_sum(weight)


if cuda.is_available():
    weights, cumulative = (cuda.device_array((BLOCKS, BLOCK_SIZE), np.float32) for _ in range(2))
    random_distributions[BLOCKS, BLOCK_SIZE](np.uint64(7), weights, cumulative)
    drawn = weights.copy_to_host()
    expected = drawn.cumsum(axis=1) / drawn.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(cumulative.copy_to_host(), expected, rtol=1e-4)
    np.testing.assert_allclose(np.quantile(drawn, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.02)
    print("Launched the kernel, and its result matches NumPy.")
else:
    built = numba_lto.build(random_distributions, "void(u8, f4[:, ::1], f4[:, ::1])", "sm_90")
    print(f"No GPU here, so nothing was launched. Built a cubin of {len(built.cubin)} bytes.")
