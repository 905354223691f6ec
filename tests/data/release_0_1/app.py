from numba import cuda

import numba_lto

source = numba_lto.Source.from_string(
    'extern "C" __device__ int f(float* r, float x) { *r = x * FACTOR; return 0; }',
    name="f.cu",
    defines={"FACTOR": "111.f"},
)
f = cuda.declare_device("f", "float32(float32)", link=source)


@cuda.jit(device=True)
def helper(x):
    return f(x)


@cuda.jit(cache=True)
def kernel(a):
    a[0] = helper(a[1])


if __name__ == "__main__":
    numba_lto.build(kernel, "void(float32[::1])", "sm_90")
