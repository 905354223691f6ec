"""The kernel of examples/path_tracer, beside the same program in CUDA C++.

Set EXAMPLE_HOST=numba_cuda_mlir.cuda for the other host. Without a GPU, both are only built.
"""

import ctypes
import re
import runpy
import statistics
import time
from pathlib import Path

import numpy as np
from cuda.bindings import driver
from cuda.core import Program, ProgramOptions

import numba_lto
from numba_lto import _startup

FOLDER = Path(__file__).parents[1] / "examples" / "path_tracer"
IN_CXX = """
#include "scene.cuh"
typedef curandStatePhilox4_32_10 State;

__device__ Vec trace(const Ball* balls, int count, Vec direction, State* state) {
  Vec origin{0, 0, 0}, share{1, 1, 1};
  for (int bounce = 0; bounce < BOUNCES; ++bounce) {
    int found = -1;
    float distance = 1e9f;
    for (int index = 0; index < count; ++index) {
      const Ball& ball = balls[index];
      Vec offset = ball.centre - origin;
      float middle = dot(offset, direction);
      float depth = middle * middle - dot(offset, offset) + ball.radius * ball.radius;
      float entry = depth > 0 ? middle - sqrtf(depth) : 1e9f;
      if (entry > 1e-3f && entry < distance) { found = index; distance = entry; }
    }
    if (found < 0) return share * (Vec{0.75f, 0.85f, 1} - Vec{0.25f, 0.15f, 0} * direction.y);
    const Ball& ball = balls[found];
    origin += direction * distance;
    Vec outward = unit(origin - ball.centre);
    if (ball.is_mirror) {
      direction = direction - (outward + outward) * dot(direction, outward);
    } else {
      Vec random{curand_normal(state), curand_normal(state), curand_normal(state)};
      direction = unit(outward + unit(random));
    }
    share *= ball.colour;
  }
  return {0, 0, 0};
}

extern "C" __global__
void render(Ball* balls, int count, State* states, Vec* pixels, bool is_first) {
  int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
  int pixel = row * WIDTH + column;
  State state;
  if (is_first) curand_init(7, pixel, 0, &state); else state = states[pixel];
  Vec light{0, 0, 0};
  for (int sample = 0; sample < SAMPLES; ++sample) {
    float x = float(column - WIDTH / 2) + curand_uniform(&state);
    float y = float(HEIGHT / 2 - row) - curand_uniform(&state);
    light += trace(balls, count, unit(Vec{x, y, -HEIGHT}), &state);
  }
  pixels[pixel] += light;
  states[pixel] = state;
}
"""


def checked(result):
    status, *values = result
    assert status == driver.CUresult.CUDA_SUCCESS, status
    return values[0] if values else None


def cxx_cubin(example, arch):
    (host,) = _startup.imported_hosts()
    folders = [str(FOLDER), *_startup.host_module(host, "targets").TOOLKIT.files()[1]]
    macros = [(name, str(example[name])) for name in ("WIDTH", "HEIGHT", "SAMPLES", "BOUNCES")]
    options = ProgramOptions(arch=arch, include_path=folders, define_macro=macros)
    return Program(IN_CXX, "c++", options).compile("cubin").code


def milliseconds(cuda, launch, keep_busy):
    launch(True)
    times = []
    for _ in range(21):
        start, end = cuda.event(), cuda.event()
        keep_busy()
        start.record()
        for _ in range(8):
            launch(False)
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 8)
    return statistics.median(times)


def main():
    example = runpy.run_path(str(FOLDER / "main.py"))
    cuda, render, width, height = (example[name] for name in ("cuda", "render", "WIDTH", "HEIGHT"))
    balls = example["make_balls"]()
    arrays = balls, *(np.zeros(width * height, example[name].dtype) for name in ("State", "Vec"))
    capability = cuda.get_current_device().compute_capability if cuda.is_available() else (9, 0)
    arch = "sm_{}{}".format(*capability)
    log = numba_lto.build(render, (*arrays, True), arch).log
    runs, cubin = numba_lto.stats()["nvrtc"], cxx_cubin(example, arch)
    resources = re.findall(r"\d+ (?:registers|bytes stack frame)", log)
    print(f"{cuda.__name__}: {runs} runs of NVRTC,", ", ".join(resources[:2]))
    if not cuda.is_available():
        return
    ours, theirs, spare = ([cuda.to_device(array) for array in arrays] for _ in range(3))
    grid, block = (width // 16, height // 8), (16, 8)
    function = checked(
        driver.cuModuleGetFunction(checked(driver.cuModuleLoadData(cubin)), b"render")
    )
    kinds = ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_bool

    def launch_cxx(arrays, is_first, count=1):
        addresses = [array.__cuda_array_interface__["data"][0] for array in arrays]
        given = (addresses[0], len(balls), *addresses[1:], is_first), kinds
        for _ in range(count):
            checked(driver.cuLaunchKernel(function, *grid, 1, *block, 1, 0, 0, given, 0))

    def keep_busy():
        """Queue work for the GPU, since a launch from Python can take longer than the kernel."""
        launch_cxx(spare, True, count=120)

    python = milliseconds(cuda, lambda is_first: render[grid, block](*ours, is_first), keep_busy)
    cxx = milliseconds(cuda, lambda is_first: launch_cxx(theirs, is_first), keep_busy)
    started = time.perf_counter()
    for _ in range(8):
        render[grid, block](*spare, True)
    print(f"A launch from Python takes {(time.perf_counter() - started) * 125:.3f} ms of the CPU.")
    means = [arrays[2].copy_to_host().view(np.float32).mean() for arrays in (ours, theirs)]
    np.testing.assert_allclose(*means, rtol=1e-3)
    print(f"| path tracer | {python:.3f} ms | {cxx:.3f} ms in CUDA C++ | {python / cxx:.3f} |")


if __name__ == "__main__":
    main()
