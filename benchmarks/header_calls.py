"""Calls through Header, beside hand-written wrappers: the first build, and a hot loop.

The first build has five calls into CUB and needs no GPU. The loops are run if there is one.
With the argument "loops", only they are. Set EXAMPLE_HOST=numba_cuda_mlir.cuda for the other host.
"""

import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

import numba_lto

cuda = importlib.import_module(os.environ.get("EXAMPLE_HOST", "numba.cuda"))
BUILDS, STEPS, BLOCKS, THREADS = 3, 2000, 8192, 256
CUB = """
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_reduce.cuh>
"""
# name: (expression, C++ type of the argument and the result, Numba's name for it)
CALLS = {
    "total": ("cub::BlockReduce<decltype($0), 128>().Sum($0)", "float", "f4"),
    "running": ("cub::BlockScan<decltype($0), 128>().InclusiveSum($0, $0), $0", "float", "f4"),
    "rank": ("cub::BlockScan<decltype($0), 128>().ExclusiveSum($0, $0), $0", "int", "i4"),
    "precise": ("cub::BlockReduce<decltype($0), 128>().Sum($0, 100)", "double", "f8"),
    "by_warp": (
        "[&] { typedef cub::WarpReduce<decltype($0)> R; __shared__ R::TempStorage s[4];"
        " return R(s[threadIdx.x / 32]).Sum($0); }()",
        "float",
        "f4",
    ),
}
LOOP = """
__device__ inline float step(float v, float w) { return v / (1 + sqrtf(v * v + w)) + w; }
struct Walker {
  float v, sum;
  __device__ void advance(float w) { v = step(v, w); sum += v; }
};
__device__ inline Walker operator+(Walker walker, float w) { walker.advance(w); return walker; }
"""
WRAPPERS = f"""{LOOP}
extern "C" __device__ float wrapped_step(float v, float w) {{ return step(v, w); }}
extern "C" __device__ float wrapped_sum(float sum, float v) {{ return sum + v; }}
"""
W = np.float32(0.25)


def first_build(through_header):
    if through_header:
        header = numba_lto.Header.from_string(CUB)
        functions = [header.function(expression) for expression, _, _ in CALLS.values()]
    else:
        text = CUB + "".join(
            f'extern "C" __device__ {kind} {name}({kind} x) '
            f"{{ return {call.replace('$0', 'x')}; }}\n"
            for name, (call, kind, _) in CALLS.items()
        )
        source = cuda.CUSource(text)
        functions = [
            cuda.declare_device(name, f"{kind}({kind})", link=source, abi="c")
            for name, (_, _, kind) in CALLS.items()
        ]
    total, running, rank, precise, by_warp = functions

    @cuda.jit
    def kernel(a):  # each call needs the result of the one before it
        i = cuda.threadIdx.x
        x = running(total(a[i]) + a[i])
        place = rank(np.int32(x > 0))
        a[i] = by_warp(np.float32(precise(x * 0.5 + place)))

    started = time.perf_counter()
    numba_lto.build(kernel, "void(float32[::1])", "sm_90")
    print(time.perf_counter() - started, numba_lto.stats()["nvrtc"])


def in_new_process(way):
    with tempfile.TemporaryDirectory() as cache:
        variables = os.environ | {"NUMBA_LTO_CACHE_DIR": cache}
        seconds, parses = subprocess.check_output(
            [sys.executable, __file__, way], env=variables
        ).split()
    return float(seconds), int(parses)


def compare_builds():
    runs = [(in_new_process("header"), in_new_process("wrappers")) for _ in range(BUILDS)]
    (ours, parses), (theirs, _) = map(statistics.median_low, zip(*runs, strict=True))
    print("| | Header | hand-written wrappers | ratio |\n|---|---|---|---|")
    print(f"| first build | {ours:.2f} s, {parses} parses | {theirs:.2f} s | {ours / theirs:.2f} |")


def loops():
    header, source = numba_lto.Header.from_string(LOOP), cuda.CUSource(WRAPPERS)
    step, Walker = header.function("step"), header.type("Walker")
    wrapped_step, wrapped_sum = (
        cuda.declare_device(name, "f4(f4, f4)", link=source, abi="c")
        for name in ("wrapped_step", "wrapped_sum")
    )

    def of_function(step):
        def loop(x, out, w):
            i = cuda.grid(1)
            v = x[i]
            for _ in range(STEPS):
                v = step(v, w)
            out[i] = v

        return loop

    def of_method(x, out, w):
        i = cuda.grid(1)
        walker = Walker(x[i], 0)
        for _ in range(STEPS):
            walker.advance(w)
        out[i] = walker.sum

    def of_replacement(x, out, w):
        i = cuda.grid(1)
        walker = Walker(x[i], 0)
        for _ in range(STEPS):
            walker = walker + w
        out[i] = walker.sum

    def of_two_wrappers(x, out, w):
        i = cuda.grid(1)
        v, total = x[i], np.float32(0)
        for _ in range(STEPS):
            v = wrapped_step(v, w)
            total = wrapped_sum(total, v)
        out[i] = total

    return {
        "a function": (of_function(step), of_function(wrapped_step)),
        "a method": (of_method, of_two_wrappers),
        "an operator": (of_replacement, of_two_wrappers),
    }


def milliseconds(kernel, x, out):
    start, end = cuda.event(), cuda.event()
    kernel[BLOCKS, THREADS](x, out, W)  # keeps the GPU busy, so that launching is not measured
    start.record()
    kernel[BLOCKS, THREADS](x, out, W)
    end.record()
    end.synchronize()
    return start.elapsed_time(end)


def compare_loops():
    x = cuda.to_device(np.random.default_rng(0).random(BLOCKS * THREADS, dtype=np.float32))
    for name, pair in loops().items():
        runs = [(cuda.jit(loop), x, cuda.device_array_like(x)) for loop in pair]
        # The two take turns, so that a change in the GPU's clock or load falls on both.
        ours, theirs = np.median([[milliseconds(*run) for run in runs] for _ in range(21)], axis=0)
        got, expected = (out.copy_to_host() for _, _, out in runs)
        np.testing.assert_allclose(got, expected, rtol=1e-5)
        print(f"| loop over {name} | {ours:.2f} ms | {theirs:.2f} ms | {ours / theirs:.3f} |")


if __name__ == "__main__":
    numba_lto.enable()
    if sys.argv[1:] == ["loops"]:
        compare_loops()
    elif sys.argv[1:]:
        first_build(sys.argv[1] == "header")
    else:
        compare_builds()
        if cuda.is_available():
            compare_loops()
