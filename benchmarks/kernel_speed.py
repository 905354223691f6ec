"""A hot loop that calls linked C++, beside the same loop written wholly in CUDA C++."""

import statistics

import numpy as np
from cuda.core import LaunchConfig, Program, ProgramOptions, launch
from numba import cuda

import numba_lto

STEPS, BLOCKS, THREADS = 2000, 8192, 256
STEP = """
extern "C" __device__ float step(float v, float w) { return v / (1 + sqrtf(v * v + w)) + w; }
"""
WHOLE = f"""{STEP}
extern "C" __global__ void loop(const float* x, float* out, float w) {{
  long long i = blockIdx.x * (long long) blockDim.x + threadIdx.x;
  float v = x[i];
  for (long long j = 0; j < {STEPS}; ++j) v = step(v, w);
  out[i] = v;
}}"""
W = np.float32(0.25)

numba_lto.enable()
step = cuda.declare_device("step", "float32(float32, float32)", abi="c")


def with_while(x, out, w):
    i = cuda.grid(1)
    v = x[i]
    j = 0
    while j < STEPS:
        v = step(v, w)
        j += 1
    out[i] = v


def with_range(x, out, w):
    i = cuda.grid(1)
    v = x[i]
    for _ in range(STEPS):
        v = step(v, w)
    out[i] = v


def milliseconds(run):
    out.copy_to_device(np.zeros_like(host_x))
    times = []
    for _ in range(21):
        start, end = cuda.event(), cuda.event()
        run()  # keeps the GPU busy, so that the cost of launching is not measured
        start.record()
        run()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    np.testing.assert_allclose(out[:256].copy_to_host(), expected, rtol=1e-4)
    return statistics.median(times)


def compare(loop, fastmath):
    link = [numba_lto.Source.from_string(STEP, fastmath=fastmath)]
    link_options = ["-ftz=1", "-prec-div=0", "-prec-sqrt=0"] if fastmath else []
    kernel = cuda.jit(lto=True, fastmath=fastmath, link=link, link_options=link_options)(loop)
    options = ProgramOptions(arch=f"sm_{device.arch}", use_fast_math=fastmath)
    whole = Program(WHOLE, "c++", options).compile("cubin").get_kernel("loop")
    config = LaunchConfig(grid=BLOCKS, block=THREADS)
    pointers = [array.__cuda_array_interface__["data"][0] for array in (x, out)]
    ours = milliseconds(lambda: kernel[BLOCKS, THREADS](x, out, W))
    cxx = milliseconds(lambda: launch(device.default_stream, config, whole, *pointers, W))
    print(f"| {loop.__name__[5:]} | {fastmath} | {ours:.2f} ms | {cxx:.2f} ms | {ours / cxx:.3f} |")


host_x = np.random.default_rng(0).random(BLOCKS * THREADS, dtype=np.float32)
expected = host_x[:256].astype(np.float64)
for _ in range(STEPS):
    expected = expected / (1 + np.sqrt(expected * expected + W)) + W
x, out = cuda.to_device(host_x), cuda.device_array_like(host_x)
device = cuda.get_current_device()._dev
print("| Python loop | fastmath | numba_lto | all CUDA C++ | ratio |\n|---|---|---|---|---|")
for loop in with_while, with_range:
    compare(loop, False)
    compare(loop, True)
