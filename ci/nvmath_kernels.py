"""Build kernels with cuFFTDx, cuBLASDx and cuRAND on real nvmath-python, which must be installed.

It needs no GPU. It fails unless a second build is 20 times as fast as numba-cuda's front end and
NVVM alone, an edit runs no NVRTC, and each change gives the cubin of an uncached build. Its
arguments are the kernels to check, which by default are all.
"""

import ctypes
import hashlib
import importlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from subprocess import check_output

from environments import install

NUMBA_CUDA, MLIR = "numba.cuda", "numba_cuda_mlir.cuda"
BASE = {"size": 16, "precision": "float32", "layout": "col_major", "gpu": 90, "is_edited": False}
OTHER_NVRTC = "nvidia-cuda-nvrtc==13.0.88"
CHANGES = {
    ("curand", NUMBA_CUDA): [{"gpu": 80}, {"nvrtc": OTHER_NVRTC}],
    ("fft", NUMBA_CUDA): [
        {"size": 32},
        {"precision": "float64"},
        {"gpu": 80},
        {"nvrtc": OTHER_NVRTC},
    ],
    ("fft", MLIR): [{"size": 32}],
    ("matmul", NUMBA_CUDA): [{"size": 8}, {"precision": "float64"}, {"layout": "row_major"}],
}


def curand(cuda, device, is_edited, **others):
    random = importlib.import_module("nvmath.device.random")
    importlib.import_module("nvmath.device.random_states")._device_buffer = lambda size: None

    def kernel(states, data):
        data[0] = random.normal(states[0])
        if is_edited:
            data[1] = 7

    from numba import float32
    from numba.cuda.typing.typeof import typeof

    signature = typeof(random.StatesXORWOW(1)), float32[::1]
    return kernel, signature, random.Compile().files


def fft(cuda, device, is_edited, size, precision, **others):
    transform = device.FFT(size, precision, "c2c", "Block", direction="forward")

    def kernel(data):
        own = cuda.local.array(transform.storage_size, dtype=transform.value_type)
        shared = cuda.shared.array(0, dtype=transform.value_type)
        for i in range(transform.elements_per_thread):
            own[i] = data[cuda.threadIdx.x + i * transform.stride]
        transform.execute(own, shared)
        data[cuda.threadIdx.x] = own[0]
        if is_edited:
            data[0] = own[1]

    return kernel, f"void(complex{16 * precision().itemsize}[::1])", []


def matmul(cuda, device, is_edited, size, precision, layout, **others):
    product = device.Matmul(
        (size,) * 3, precision, "real", arrangement=(layout,) * 3, execution="Block", block_size=64
    )
    for_a, for_b = product.get_layout_smem_a(), product.get_layout_smem_b()
    for_c, in_global = product.get_layout_smem_c(), product.get_layout_gmem_a()

    def kernel(data):
        shared = cuda.shared.array(0, dtype=precision, alignment=16)
        a, b = device.make_tensor(shared, for_a), device.make_tensor(shared[256:], for_b)
        device.copy(device.make_tensor(data, in_global), a)
        device.copy_wait()
        product.execute(1.0, a, b, 0.0, device.make_tensor(shared[512:], for_c))
        if is_edited:
            data[0] = 7

    return kernel, f"void({precision.__name__}[::1])", []


def build(side, name, host, case):
    for library in sorted(Path(os.environ.get("OTHER_NVRTC", os.devnull)).rglob("libnvrtc*.so*")):
        if ".alt" not in library.name:
            ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    import numpy as np
    from nvmath import device

    import numba_lto

    cuda, capability = importlib.import_module(host), divmod(case["gpu"], 10)
    gpu = device.ComputeCapability(*capability, "a" if case["gpu"] >= 90 else "")
    for module in device.common_cuda, device.common, device.cublasdx:
        module.get_current_device_cc = lambda: gpu
    case["precision"] = getattr(np, case["precision"])
    function, signature, files = globals()[name](cuda, device, **case)
    start = time.perf_counter()
    if side == "stock":
        stand_in = type("Device", (), {"compute_capability": capability})
        cuda.dispatcher.get_current_device = lambda: stand_in
        options = {"device": False, "abi": "numba", "cc": capability, "output": "ltoir"}
        code = cuda.compile(function, signature, **options)[0]
    else:
        kernel = cuda.jit(link=files)(function)
        code = numba_lto.build(kernel, signature, f"sm_{case['gpu']}").cubin
    return hashlib.sha256(code).hexdigest(), time.perf_counter() - start, numba_lto.stats()


def faults(name, host, changes, scratch):
    def run(side, nvrtc=None, **change):
        environment = os.environ | {
            "NUMBA_CUDA_ENABLE_PYNVJITLINK": "" if side == "stock" else "1",
            "NUMBA_LTO_CACHE_DIR": str(scratch / "cache" / host),
            "NUMBA_LTO_CACHE": "off" if side == "stock" else side,
        }
        if nvrtc:
            if not (scratch / nvrtc).exists():
                install(sys.executable, "--no-deps", "--target", scratch / nvrtc, nvrtc)
            environment["OTHER_NVRTC"] = str(scratch / nvrtc)
        command = [sys.executable, __file__, json.dumps([side, name, host, BASE | change])]
        result = json.loads(check_output(command, env=environment))
        print(f"{name}, {host}, {side}, {nvrtc or change}: {result[1]:.2f} s, {result[2]}")
        return result

    first, second = run("on"), run("on")
    if not first[2]["nvrtc"] or any(second[2].values()) or first[0] != second[0]:
        yield "is not cached"
    if host == NUMBA_CUDA and name != "curand" and run("stock")[1] < 20 * second[1]:
        yield "is slow from the cache"
    if run("verify")[0] != first[0]:
        yield "is not verified"
    for change in {"is_edited": True}, *changes:
        cubin, _, counts = run("on", **change)
        if cubin != run("off", **change)[0] or (cubin == first[0] and "nvrtc" not in change):
            yield f"is stale for {change}"
        if bool(counts["nvrtc"]) == ("is_edited" in change):
            yield f"ran NVRTC {counts['nvrtc']} times for {change}"


def main(names):
    with tempfile.TemporaryDirectory() as scratch:
        found = [
            f"{name} on {host} {fault}"
            for (name, host), changes in CHANGES.items()
            if name in names or not names
            for fault in faults(name, host, changes, Path(scratch))
        ]
    print(*found or ["Each change gave the uncached cubin."], sep="\n")
    return bool(found)


if __name__ == "__main__":
    is_child = sys.argv[-1].startswith("[")
    sys.exit(print(json.dumps(build(*json.loads(sys.argv[1])))) if is_child else main(sys.argv[1:]))
