"""cuBLASDx with tensors: the library also moves the matrices to and from shared memory."""

import numpy as np
from numba import cuda
from nvmath.device import Matmul, copy, copy_wait, make_tensor

SIZE, BATCHES = 32, 64
AREA = SIZE * SIZE
product = Matmul(
    size=(SIZE, SIZE, SIZE),
    precision=np.float32,
    data_type="real",
    arrangement=("row_major",) * 3,
    execution="Block",
    block_size=128,
)
global_a, shared_a = product.get_layout_gmem_a(), product.get_layout_smem_a()
global_b, shared_b = product.get_layout_gmem_b(), product.get_layout_smem_b()
global_c, shared_c = product.get_layout_gmem_c(), product.get_layout_smem_c()


@cuda.jit
def multiply(left, right, result):
    a = make_tensor(cuda.shared.array(AREA, np.float32, alignment=16), shared_a)
    b = make_tensor(cuda.shared.array(AREA, np.float32, alignment=16), shared_b)
    c = make_tensor(cuda.shared.array(AREA, np.float32, alignment=16), shared_c)
    batch, scale = cuda.blockIdx.x, 1.0
    # The edit adds: scale /= batch + 1
    target = make_tensor(result[batch], global_c)
    copy(make_tensor(left[batch], global_a), a)
    copy(make_tensor(right[batch], global_b), b)
    copy(target, c)
    copy_wait()
    product.execute(scale, a, b, 1.0, c)
    cuda.syncthreads()
    copy(c, target)


matrices = np.random.default_rng(1).standard_normal((3, BATCHES, SIZE, SIZE), np.float32)
left, right, result = map(cuda.to_device, matrices)
multiply[BATCHES, product.block_dim](left, right, result)
np.save("result.npy", result.copy_to_host())
