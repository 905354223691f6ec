"""Install really mismatched CUDA libraries, and check what a user sees. It needs micromamba."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from environments import ROOT, conda, install, with_wheels

PROGRAM = """
from concurrent.futures import ThreadPoolExecutor
from numba import cuda
import numba_lto
f = cuda.declare_device("f", "float32(float32)")
source = cuda.CUSource('extern "C" __device__ int f(float* r, float x) { *r = x; return 0; }')
def plain(a):
    a[0] = 1
def links(a):
    a[0] = f(a[1])
def syncs(a):
    cuda.cg.this_grid().sync()
for kernel in cuda.jit(syncs), cuda.jit(link=[source])(links), cuda.jit(plain):
    try:
        numba_lto.build(kernel, "void(float32[::1])", "sm_80")
        print(kernel.__name__, "built")
    except numba_lto.VersionMismatchError as error:
        print(kernel.__name__, "refused:", error)
linker = numba_lto.Linker(cc=(8, 0))
linker.add_ptx(".version 8.0\\n.target sm_80\\n.address_size 64\\n.visible .entry k() { ret; }")
print("then", ThreadPoolExecutor().submit(linker.complete).result().code[1:4].decode())
"""


def check(title, python, expected, **variables):
    environment = os.environ | {"NUMBA_LTO_CACHE": "off"} | variables
    options = {"env": environment, "capture_output": True, "text": True, "timeout": 300}
    done = subprocess.run([python, "-c", PROGRAM], **options)
    doctor = subprocess.run([python, "-m", "numba_lto", "doctor"], **options)
    missing = [text for text in [*expected, "then ELF"] if text not in done.stdout]
    is_skewed = any("refused" in text for text in expected)
    passed = not missing and bool(doctor.returncode) == is_skewed
    print(f"== {title}: {'ok' if passed else f'FAILED {missing}'}\n{done.stdout}{done.stderr}")
    if not passed:
        print(doctor.stdout, doctor.stderr)
    return passed


def cases(root):
    python = with_wheels(root / "cu13", "3.12", f"{ROOT}[cu13]", "cuda-toolkit==13.0.*")
    install(python, "--no-deps", "nvidia-nvjitlink==13.0.88", "nvidia-cuda-runtime==13.5.76")
    expected = ["syncs refused", "libcudadevrt.a is from CUDA 13.5", "links built", "plain built"]
    yield check("cudadevrt 13.5, nvJitLink 13.0", python, expected)
    install(python, "--no-deps", "nvidia-cuda-runtime==13.0.*", "nvidia-cuda-nvrtc==13.5.*")
    yield check("NVRTC 13.5, nvJitLink 13.0", python, ["links refused: NVRTC", "plain built"])
    install(python, "--no-deps", "nvidia-nvvm==13.5.*")
    yield check("libNVVM 13.5, nvJitLink 13.0", python, ["plain refused: libNVVM"])
    install(python, "nvidia-nvjitlink>=13.5,<14")
    yield check("after the advised command", python, ["syncs built", "links built", "plain built"])

    # The runtime wheels of that time have no libcudadevrt.a.
    conda(root / "static", "--no-deps", "cuda-cudart-static_linux-64=12.6.77")
    (root / "home").mkdir()
    (root / "home" / "lib64").symlink_to(root / "static" / "targets" / "x86_64-linux" / "lib")
    python = with_wheels(root / "cu12", "3.12", ROOT, "numba-cuda[cu12]", "cuda-toolkit==12.5.*")
    install(python, "--no-deps", "nvidia-nvjitlink-cu12==12.5.82")
    expected = ["syncs refused", "is from CUDA 12.6", "newer than nvJitLink 12.5", "links built"]
    yield check("cudadevrt 12.6, nvJitLink 12.5", python, expected, CUDA_HOME=str(root / "home"))


with tempfile.TemporaryDirectory() as folder:
    sys.exit(not all(list(cases(Path(folder)))))
