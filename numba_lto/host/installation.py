"""What ``numba-lto doctor`` needs from numba-cuda."""

from typing import Any

from numba import cuda

from ..binaries.model import Arch
from . import offline

_SOURCE = """#include <cuda/std/type_traits>
extern "C" __device__ int numba_lto_twice(float* result, float x) { *result = 2 * x; return 0; }
"""


def build_trial_kernel(arch: Arch, *, cooperative: bool) -> int:
    """Build a kernel that needs every library, and return the size of its cubin."""
    twice = cuda.declare_device("numba_lto_twice", "float32(float32)")

    def trial(values: Any) -> None:
        values[0] = twice(values[1])
        if cooperative:
            cuda.cg.this_grid().sync()

    kernel = cuda.jit(link=[cuda.CUSource(_SOURCE, "trial.cu")])(trial)
    return len(offline.build(kernel, "void(float32[::1])", str(arch)).cubin)
