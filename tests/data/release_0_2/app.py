from numba import cuda, float32

import numba_lto

source = numba_lto.Source.from_string(
    'extern "C" __device__ int f(float* r, float x) { *r = x * FACTOR; return 0; }',
    name="f.cu",
    defines={"FACTOR": "111.f"},
)
f = cuda.declare_device("f", "float32(float32)", link=source)
header = numba_lto.Header.from_string(
    "struct Scale { __device__ float by(float x) const { return x * FACTOR; } };\n"
    "template <class T> __device__ T same(T x) { return x; }",
    name="scale.cuh",
    defines={"FACTOR": "222.f"},
)
Scale, same = header.type("Scale"), header.function("same")


@cuda.jit
def kernel(a):
    a[0] = f(a[1])


@cuda.jit
def with_header(a):
    a[0] = Scale().by(same(float32(a[1])))


if __name__ == "__main__":
    numba_lto.build(kernel, "void(float32[::1])", "sm_90")
