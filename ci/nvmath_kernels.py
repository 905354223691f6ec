"""Build a cuFFTDx and a cuBLASDx kernel with real nvmath-python, which must be installed.

It needs no GPU. It fails unless a second build is 20 times as fast as numba-cuda's front end and
NVVM alone, and each change to a kernel gives the cubin of an uncached build.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time

CASES = {
    "fft": [(64, "float32"), (128, "float32"), (64, "float64")],
    "matmul": [(16, "float32", "col_major"), (8, "float32", "col_major")],
}
CASES["matmul"] += [(16, "float64", "col_major"), (16, "float32", "row_major")]


def fft(cuda, device, size, precision):
    transform = device.FFT(
        size, precision, "c2c", "Block", direction="forward", elements_per_thread=8, sm=90
    )

    def kernel(data):
        own = cuda.local.array(transform.storage_size, dtype=transform.value_type)
        shared = cuda.shared.array(0, dtype=transform.value_type)
        for i in range(transform.elements_per_thread):
            own[i] = data[cuda.threadIdx.x + i * transform.stride]
        transform.execute(own, shared)
        data[cuda.threadIdx.x] = own[0]

    return kernel, f"void(complex{16 * precision().itemsize}[::1])"


def matmul(cuda, device, size, precision, layout):
    product = device.Matmul(
        (size,) * 3, precision, "real", arrangement=(layout,) * 3, execution="Block", sm=90,
        block_size=64,
    )  # fmt: skip
    for_a, for_b = product.get_layout_smem_a(), product.get_layout_smem_b()
    for_c, in_global = product.get_layout_smem_c(), product.get_layout_gmem_a()

    def kernel(data):
        shared = cuda.shared.array(0, dtype=precision, alignment=16)
        a, b = device.make_tensor(shared, for_a), device.make_tensor(shared[256:], for_b)
        device.copy(device.make_tensor(data, in_global), a)
        device.copy_wait()
        product.execute(1.0, a, b, 0.0, device.make_tensor(shared[512:], for_c))

    return kernel, f"void({precision.__name__}[::1])"


def build(side, name, size, precision, *layout):
    import numpy as np
    from numba import cuda
    from nvmath import device

    import numba_lto

    device.common_cuda.get_current_device_cc = lambda: device.ComputeCapability(9, 0, "a")
    function, signature = globals()[name](cuda, device, size, getattr(np, precision), *layout)
    start = time.perf_counter()
    if side == "stock":
        gpu = type("Device", (), {"compute_capability": (9, 0)})
        cuda.dispatcher.get_current_device = lambda: gpu
        options = {"device": False, "abi": "numba", "cc": (9, 0), "output": "ltoir"}
        code = cuda.compile(function, signature, **options)[0]
    else:
        code = numba_lto.build(cuda.jit(function), signature, "sm_90").cubin
    return hashlib.sha256(code).hexdigest(), time.perf_counter() - start, numba_lto.stats()


def main():
    def run(side, *case):
        chosen = {"NUMBA_LTO_CACHE_DIR": cache, "NUMBA_LTO_CACHE": "off" if side == "off" else ""}
        command = [sys.executable, __file__, json.dumps([side, *case])]
        return json.loads(subprocess.check_output(command, env=os.environ | chosen))

    faults = []
    with tempfile.TemporaryDirectory() as cache:
        for name, (case, *changes) in CASES.items():
            stock, first, second = (run(side, name, *case) for side in ("stock", "on", "on"))
            print(
                f"{name}: stock {stock[1]:.1f} s, first {first[1]:.1f} s, second {second[1]:.2f} s"
            )
            if stock[1] < 20 * second[1] or any(second[2].values()) or first[0] != second[0]:
                faults.append(f"{name} is not cached")
            for change in changes:
                if not first[0] != run("on", name, *change)[0] == run("off", name, *change)[0]:
                    faults.append(f"{name} is stale for {change}")
    print(*faults or ["Each change gave the uncached cubin."], sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(print(json.dumps(build(*json.loads(sys.argv[1])))) if sys.argv[1:] else main())
