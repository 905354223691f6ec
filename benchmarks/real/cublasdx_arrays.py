"""cuBLASDx: each block multiplies two small matrices that it holds in shared arrays."""

import numpy as np
from numba import cuda
from nvmath.device import Matmul

SIZE, BATCHES = 32, 64
product = Matmul(
    size=(SIZE, SIZE, SIZE),
    precision=np.float32,
    data_type="real",
    arrangement=("row_major",) * 3,
    execution="Block",
    block_size=128,
)


@cuda.jit
def multiply(left, right, result):
    a = cuda.shared.array((SIZE, SIZE), np.float32)
    b = cuda.shared.array((SIZE, SIZE), np.float32)
    c = cuda.shared.array((SIZE, SIZE), np.float32)
    batch = cuda.blockIdx.x
    for index in range(cuda.threadIdx.x, SIZE * SIZE, cuda.blockDim.x):
        i, j = index // SIZE, index % SIZE
        a[i, j], b[i, j], c[i, j] = left[batch, i, j], right[batch, i, j], 0
        # The edit adds: a[i, j] = abs(a[i, j])
    cuda.syncthreads()
    product.execute(1.0, a, b, 0.0, c)
    cuda.syncthreads()
    for index in range(cuda.threadIdx.x, SIZE * SIZE, cuda.blockDim.x):
        i, j = index // SIZE, index % SIZE
        result[batch, i, j] = c[i, j]


left, right = np.random.default_rng(1).standard_normal((2, BATCHES, SIZE, SIZE), np.float32)
result = cuda.device_array_like(left)
multiply[BATCHES, product.block_dim](cuda.to_device(left), cuda.to_device(right), result)
np.save("result.npy", result.copy_to_host())
