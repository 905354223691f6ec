"""Write the programs that the benchmarks compile.

The reference workload is 32 lazy kernels that link four sources in turn: cuRAND, CUB, libcu++'s
complex numbers and plain maths. Each source's function adds a constant to its argument. The mixed
workload is the particle code in `mixed/`.

Each program is an `app.py`, whose `launches()` lists (kernel, arguments, expected). A kernel runs
as `kernel[8, 128]`, and its last argument must then equal `expected`. HOST=mlir selects
numba-cuda-mlir.
"""

import shutil
from pathlib import Path

# Each number stands in the shared code and in NumPy's version of it, so stale code fails the check.
EDITS = {"function": ("0.375", "0.625"), "header": ("1.125", "1.875")}
_HEADER = "#pragma once\nconstexpr float OFFSET = 1.125;\n"
_FUNCTION = """#include "offset.cuh"
extern "C" __device__ int {name}(float* out, float x, int i) {{
{body}
  *out += OFFSET - 1.f;
  return 0;
}}
"""
_SOURCES = {
    "rng": (
        "#include <curand_kernel.h>\n",
        """  curandStatePhilox4_32_10_t state;
  curand_init(7, i, 0, &state);
  float sum = 0;
  for (int k = 0; k < 4; ++k) sum += curand_uniform(&state);
  *out = x + (sum >= 0.f && sum <= 4.f ? 1.f : 0.f);""",
    ),
    "blocksum": (
        "#include <cub/block/block_reduce.cuh>\n",
        """  using Reduce = cub::BlockReduce<float, 128>;
  __shared__ typename Reduce::TempStorage storage;
  __shared__ float total;
  float sum = Reduce(storage).Sum(1.f);
  if (threadIdx.x == 0) total = sum;
  __syncthreads();
  *out = x + total / 128.f;""",
    ),
    "cplx": (
        "#include <cuda/std/complex>\n",
        "  *out = x + cuda::std::abs(cuda::std::exp(cuda::std::complex<float>(0.f, x)));",
    ),
    "plain": ("", "  float s = sinf(x), c = cosf(x);\n  *out = x + s * s + c * c;"),
}
_HEAD = """import math
import os
from pathlib import Path

import numpy as np

if os.environ.get("HOST") == "mlir":
    from numba_cuda_mlir import cuda
else:
    from numba import cuda

HERE = Path(__file__).parent
CACHE = os.environ.get("CACHE") == "1"
KERNELS = []


def expected(x, loops, w):
    v = x.astype(np.float64)
    for j in range(loops):
        if j % 2 == 0:
            v = np.tanh(v * w) + np.exp(-v * v) * np.cos(v + w + 0.375)
        else:
            v = np.sin(v) + np.sqrt(abs(v) + w)
    return v + 1.125


def launches():
    x = np.random.default_rng(0).random(1024, dtype=np.float32)
    return [(kernel, (x, np.zeros_like(x)), expected(x, *rest)) for kernel, *rest in KERNELS]


@cuda.jit(device=True)
def smooth(v, w):
    return math.tanh(v * w) + math.exp(-v * v) * math.cos(v + w + 0.375)

"""
_KERNEL = """
@cuda.jit(lto=True, link={link}, cache=CACHE)
def k{number}(x, out):
    i = cuda.grid(1)
    v = x[i]
    for j in range({loops}):
        if j % 2 == 0:
            v = smooth(v, {w})
        else:
            v = math.sin(v) + math.sqrt(abs(v) + {w})
    out[i] = {result}


KERNELS.append((k{number}, {loops}, {w}))
"""
_TRIVIAL = """
@cuda.jit
def k0(x, out):
    out[cuda.grid(1)] = x[cuda.grid(1)] + 1.125


KERNELS.append((k0, 0, 0))
"""


def source(kind: str, name: str, extra: str = "") -> str:
    includes, body = _SOURCES[kind]
    return includes + _FUNCTION.format(name=name, body=body + extra)


def write(folder: Path, workload: str, count: int = 32) -> Path:
    """`workload` is reference, mixed, own_cub (a source for each kernel), no_link or trivial."""
    if workload == "mixed":
        original, ignored = Path(__file__).with_name("mixed"), shutil.ignore_patterns("__pycache__")
        return shutil.copytree(original, folder, ignore=ignored, dirs_exist_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "offset.cuh").write_text(_HEADER)
    if workload == "own_cub":
        kinds = {f"blocksum{number}": "blocksum" for number in range(count)}
    else:
        kinds = {name: name for name in _SOURCES if workload == "reference"}
    text = _HEAD
    for name, kind in kinds.items():
        (folder / f"{name}.cu").write_text(source(kind, name))
        text += f'{name} = cuda.declare_device("{name}", "float32(float32, int32)")\n'
    for number in range(0 if workload == "trivial" else count):
        name = list(kinds)[number % len(kinds)] if kinds else None
        text += _KERNEL.format(
            number=number,
            link=f'[str(HERE / "{name}.cu")]' if name else "[]",
            result=f"{name}(np.float32(v), np.int32(i))" if name else "v + 1.125",
            loops=3 + number % 5,
            w=round(0.1 + number / 50, 3),
        )
    (folder / "app.py").write_text(text + (_TRIVIAL if workload == "trivial" else ""))
    return folder


def edit(folder: Path, shared: str) -> None:
    """Change a number in the "function" or the "header" that the kernels share."""
    old, new = EDITS[shared]
    for path in [*folder.glob("*.py"), *folder.glob("*.cuh")]:
        if old in (text := path.read_text()):
            path.write_text(text.replace(old, new))
    # Python would take a file of the same size, saved within the same second, for unchanged.
    shutil.rmtree(folder / "__pycache__", ignore_errors=True)
