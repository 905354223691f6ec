"""Each block sorts its keys with CUB's BlockRadixSort, in shared storage."""

import importlib
import os

import numpy as np

import numba_lto

numba_lto.enable()
# Set EXAMPLE_HOST=numba_cuda_mlir.cuda for the other host.
cuda = importlib.import_module(os.environ.get("EXAMPLE_HOST", "numba.cuda"))
BLOCKS, THREADS, ITEMS = 64, 128, 4

cub = numba_lto.Header("<cub/block/block_radix_sort.cuh>")
Sort = cub.type(f"cub::BlockRadixSort<float, {THREADS}, {ITEMS}, int>")
Storage = cub.type(f"cub::BlockRadixSort<float, {THREADS}, {ITEMS}, int>::TempStorage")


@cuda.jit
def sort_rows(keys, order):
    """Sort each row of keys, and note in `order` where each key came from."""
    row, start = cuda.blockIdx.x, cuda.threadIdx.x * ITEMS
    own_keys, places = cuda.local.array(ITEMS, np.float32), cuda.local.array(ITEMS, np.int32)
    for item in range(ITEMS):
        own_keys[item], places[item] = keys[row, start + item], start + item
    Sort(numba_lto.shared(Storage)).Sort(own_keys, places)
    for item in range(ITEMS):
        keys[row, start + item], order[row, start + item] = own_keys[item], places[item]


numbers = np.random.default_rng(0).normal(size=(BLOCKS, THREADS * ITEMS)).astype(np.float32)
if cuda.is_available():
    keys, order = cuda.to_device(numbers), cuda.device_array(numbers.shape, np.int32)
    sort_rows[BLOCKS, THREADS](keys, order)
    np.testing.assert_array_equal(keys.copy_to_host(), np.sort(numbers))
    np.testing.assert_array_equal(order.copy_to_host(), np.argsort(numbers, kind="stable"))
    print("Launched the kernel, and its result matches NumPy.")
else:
    built = numba_lto.build(sort_rows, "void(float32[:, ::1], int32[:, ::1])", "sm_90")
    print(f"No GPU here, so nothing was launched. Built a cubin of {len(built.cubin)} bytes.")
print(numba_lto.stats())
