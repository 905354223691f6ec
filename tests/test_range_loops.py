"""Loops over linked code lose Numba's counter test, where that cannot change a result."""

import math
import random
import re

import numpy as np
import pytest
from numba import cuda
from support import build

import numba_lto
from numba_lto.pipeline.rounding import settled_arithmetic

SIGNATURE = "void(f4[::1], f4, i8)"
HOT = "v / (1 + sqrtf(v * v + w)) + w"
PRODUCT_LAST = "(v + w) * w"


def linked(expression):
    text = f'extern "C" __device__ float step(float v, float w) {{ return {expression}; }}'
    return cuda.declare_device("step", "f4(f4, f4)", link=cuda.CUSource(text), abi="c")


def looping(step):
    def kernel(a, w, n):
        v = a[0]
        for _ in range(2000):
            v = step(v, w)
        a[0] = v * w

    return kernel


def counter_tests(function, **options):
    kernel = cuda.jit(SIGNATURE, lto=True, **options)(function)
    (code,) = kernel.inspect_lto_ptx().values()
    return len(re.findall(r"selp\.\w64\s+%rd\d+, -1, 0", code))


@pytest.mark.parametrize("options", [{}, {"lineinfo": True}])
def test_the_counter_test_is_gone(device, options):
    assert counter_tests(looping(linked(HOT)), **options) == 0


def test_also_through_a_device_function(device):
    step = linked(HOT)
    assert counter_tests(looping(cuda.jit(device=True)(lambda v, w: step(v, w)))) == 0


def test_it_stays_if_a_product_could_be_fused_across_steps_unless_under_fastmath(device):
    assert counter_tests(looping(linked(PRODUCT_LAST))) > 0
    assert counter_tests(looping(linked(PRODUCT_LAST)), fastmath=True) == 0


def test_it_stays_if_unrolling_would_make_an_approximation_exact(device):
    step = linked("v + __sinf(w)")

    def kernel(a, w, n):
        v, t = a[0], np.float32(0)
        for _ in range(2000):
            v = step(v, t)
            t += np.float32(1)
        a[0] = v

    assert counter_tests(kernel) > 0


def test_a_counter_that_could_wrap_around_is_left_alone(runs):
    step = linked(HOT)

    def kernel(a, w, n):
        for _ in range(np.int32(n)):
            a[0] = step(a[0], w)

    build(cuda.jit(lto=True)(kernel), SIGNATURE)
    assert runs()["link"] == 1


def test_trial_links_repeat_no_warning():
    text = 'extern "C" __device__ int slot(int* r) { *r = 1; return 0; }'
    slot = cuda.declare_device("slot", "CPointer(int32)()", link=cuda.CUSource(text))

    def kernel(a, w, n):
        for _ in range(n):
            slot()

    with pytest.warns(UserWarning, match="must not be used") as caught:
        build(cuda.jit(lto=True)(kernel), SIGNATURE)
    assert len(caught) == 1


def test_a_hit_gives_the_same_code(runs):
    def cubin():
        return build(cuda.jit(lto=True, cache=True)(looping(linked(HOT))), SIGNATURE).cubin

    first = cubin()
    runs()
    assert cubin() == first
    assert runs() == {}


def test_a_call_outside_the_loop_costs_no_trial_links(runs):
    step = linked(HOT)

    def kernel(a, w, n):
        for j in range(n):
            a[j] += w
        a[0] = step(a[0], w)

    build(cuda.jit(lto=True)(kernel), SIGNATURE)
    assert runs()["link"] == 1


def test_a_missing_definition_is_still_explained():
    step = cuda.declare_device("step", "f4(f4, f4)", abi="c")
    with pytest.raises(numba_lto.LinkError, match="step"):
        build(cuda.jit(lto=True)(looping(step)), SIGNATURE)


@pytest.mark.parametrize(
    ("code", "is_settled"),
    [
        ("a[0] = a[1] * a[2] + a[3];", True),
        ("a[0] = a[1] * a[2] / a[3] + a[4];", True),
        ("a[0] = __fmul_rn(a[1], a[2]) + a[3];", True),
        ("a[0] = a[1] * a[2] + a[3] * a[4];", False),
        ("a[0] = __fdividef(a[1], a[2]) + a[3];", False),
        ("a[0] = (a[5] > 0 ? a[1] * a[2] : a[3]) + a[4];", False),
        ("__half* h = (__half*) a; h[0] = h[1] * h[2] + h[3];", False),
    ],
)
def test_which_products_count_as_open(code, is_settled):
    linker = numba_lto.Linker(cc=(9, 0), lto=True)
    linker.add_cu(f"#include <cuda_fp16.h>\n__global__ void k(float* a) {{ {code} }}", "k.cu")
    assert bool(settled_arithmetic(linker.get_linked_ptx())) == is_settled


def random_kernel(seed):
    choose = random.Random(seed).choice
    ranges = ["n", "16", "44", "100", "2000", "1, n", "n, 0, -1", "0, n, 2", "np.int32(n)"]
    statements = [
        *["v = step(v, w)"] * 4,
        *("v = v * w + a[j]", "v = v * w + np.float32(j)", "a[j] = v + w", "v = v / (w + w + w)"),
        *("v = (v + w) * w", "if v > 9: break", "if j % 2: continue"),
        *("v += t; t += w", "v += math.tanh(t); t += np.float32(0.05)"),
    ]
    lines = ["def kernel(a, w, n):", " v, t = a[0], np.float32(0)"]
    for depth in range(1, choose([2, 2, 3])):
        body = ["v = step(v, w)", *(choose(statements) for _ in range(choose([0, 1, 2, 4])))]
        lines.append(f"{' ' * depth}for j in range({choose(ranges[: 4 if depth > 1 else None])}):")
        lines += [" " * (depth + 1) + line for line in body]
    names = {"np": np, "math": math, "__name__": __name__}
    names["step"] = linked(choose([HOT, HOT, "v * w + w", "sqrtf(v * v + w)", PRODUCT_LAST]))
    exec("\n".join([*lines, " a[0] = v"]), names)
    return names["kernel"]


@pytest.mark.gpu
@pytest.mark.parametrize("first_seed", range(0, 96, 8))
def test_results_are_exactly_stocks(first_seed):
    def results(seed):
        kernel = cuda.jit(SIGNATURE, lto=True)(random_kernel(seed))
        generator = np.random.default_rng(seed)
        arrays = generator.random((16, 2000), dtype=np.float32)
        for array in arrays:
            kernel[1, 1](array, generator.uniform(0.35, 0.95), generator.integers(0, 40))
        return arrays.tobytes()

    seeds = range(first_seed, first_seed + 8)
    ours = {seed: results(seed) for seed in seeds}
    numba_lto.disable()
    assert [seed for seed in seeds if results(seed) != ours[seed]] == []
