"""Header: its errors, its units, and what the cache makes of edits."""

import pickle
import random

import cloudpickle
import pytest
from numba import cuda
from numba.cuda.core.errors import TypingError
from support import build, command, forget, multiplies_by

import numba_lto

TEXT = """
__device__ int calls;
__device__ float scale(float x) { ++calls; return x * 111.f; }
__device__ float scale(float x, float y) { return x * y; }
__device__ float first(const float* p) { return *p; }
struct Owner { __device__ ~Owner() {} };
struct Hidden { private: int secret; public: const int fixed = 1; };
"""


def refusal(kernel, signature="void(float32[::1])"):
    with pytest.raises(TypingError) as caught:
        build(cuda.jit(kernel), signature)
    assert "__nl_" not in str(caught.value) and "test_header.py" in str(caught.value)
    return str(caught.value)


def test_a_call_that_cxx_rejects_shows_its_types_and_the_candidates():
    scale = numba_lto.Header.from_string(TEXT).function("scale")

    def kernel(a):
        a[0] = scale(a[1], a[2], 3)

    said = refusal(kernel)
    assert "scale(float, float, long long)" in said and "scale(float, float)" in said


def test_what_has_no_cxx_form():
    header = numba_lto.Header.from_string(TEXT)
    first, Owner, Hidden = header.function("first"), header.type("Owner"), header.type("Hidden")

    def strided(a):
        a[0] = first(a)

    def private(a):
        a[0] = Hidden().secret

    def destructor(a):
        Owner()

    assert "not contiguous" in refusal(strided, "void(float32[:])")
    assert "inaccessible" in refusal(private) and "has a destructor" in refusal(destructor)


def test_the_oldest_standard():
    with pytest.raises(numba_lto.SettingError, match=r"c\+\+14"):
        numba_lto.Header.from_string(TEXT, std=11)
    scale = numba_lto.Header.from_string(TEXT, std=14).function("scale($0)")

    def kernel(a):
        a[0] = scale(a[1])

    assert multiplies_by(build(cuda.jit(kernel)).cubin, 111)


def test_a_shift_in_a_name_and_a_pair_of_halves():
    header = numba_lto.Header.from_string("""#include <cuda_fp16.h>
        template <int N> __device__ float times(__half2 x) { return N * __low2float(x); }""")
    pack = header.function("__float2half2_rn")
    first, second = header.function("times<1 << 3 | 3>"), header.function("times<(26 >> 1)>")

    def kernel(a):
        a[0], a[1] = first(pack(a[2])), second(pack(a[3]))

    cubin = build(cuda.jit(kernel)).cubin
    assert multiplies_by(cubin, 11) and multiplies_by(cubin, 13)


def test_a_missing_header_is_named_when_it_is_used(tmp_path, runs):
    scale = numba_lto.Header("nowhere.cuh").function("scale")
    assert runs() == {}

    def kernel(a):
        a[0] = scale(a[1])

    with pytest.raises(Exception, match=r"nowhere\.cuh not found"):
        build(cuda.jit(kernel))


def test_a_kernels_calls_share_one_unit_and_a_second_definition_is_an_error():
    header = numba_lto.Header.from_string(TEXT)
    scale, count = header.function("scale"), header.function("calls + $0")
    inner = cuda.jit(device=True)(lambda x: scale(x))
    other = numba_lto.Header.from_string(TEXT + "// another").function("scale")

    def shared(a):
        a[0] = inner(a[1]) + scale(a[2]) + count(1)

    def twice(a):
        a[0] = scale(a[1]) + other(a[2])

    assert b"calls" in build(cuda.jit(shared)).cubin
    with pytest.raises(numba_lto.LinkError, match="defined"):
        build(cuda.jit(twice))


@pytest.mark.parametrize("compiler", ["nvrtc", pytest.param("nvcc", marks=pytest.mark.nvcc)])
def test_random_edits_give_the_uncached_cubin(tmp_path, monkeypatch, runs, compiler):
    (tmp_path / "outer.cuh").write_text(
        '#include "inner.cuh"\n__device__ Result scale(float x) { return x * FACTOR; }'
    )

    def cubin(mode):
        monkeypatch.setenv("NUMBA_LTO_CACHE", mode)
        forget(), runs()
        scale = numba_lto.Header("outer.cuh", compiler=compiler).function("scale")

        def kernel(a):
            a[0] = scale(a[1]) / 3

        return build(cuda.jit(kernel)).cubin, runs()

    states = [("float", 5), ("float", 7), ("short", 7)][compiler == "nvcc" :]
    seen = {}
    for kind, factor in [*states, *random.Random(18).sample(states, len(states))]:
        (tmp_path / "inner.cuh").write_text(f"typedef {kind} Result;\n#define FACTOR {factor}")
        cached, work = cubin("on")
        if (kind, factor) in seen:
            assert work == {}
        else:
            seen[kind, factor] = cubin("off")[0]
        assert cached == seen[kind, factor]
    assert len(set(seen.values())) == len(states)


def test_a_kernel_that_uses_one_can_be_pickled():
    scale = numba_lto.Header.from_string(TEXT).function("scale")

    def kernel(a):
        a[0] = scale(a[1])

    copy = pickle.loads(cloudpickle.dumps(kernel))
    assert build(cuda.jit(copy)).cubin == build(cuda.jit(kernel)).cubin


@pytest.mark.slow
@pytest.mark.parametrize("portable", [[], ["--portable"]])
def test_builders_and_bundles_take_such_kernels(tmp_path, portable):
    (tmp_path / "h.cuh").write_text(TEXT)
    (tmp_path / "app.py").write_text("""
import numba_lto
from numba import cuda
scale = numba_lto.Header("h.cuh").function("scale")
@cuda.jit
def one(a): a[0] = scale(a[1])
@cuda.jit
def two(a): a[0] = scale(a[1], a[2])
if __name__ == "__main__":
    [numba_lto.build(kernel, "void(f4[::1])", "sm_90") for kernel in (one, two)]
    print(*numba_lto.stats().values())
""")
    words = "app", "--signature", "void(f4[::1])", "--arch", "sm_90", "-j", 2, "-o", "b"
    command("build", *words, *portable)
    strict = {"NUMBA_LTO_BUNDLES": "b", "NUMBA_LTO_STRICT_BUNDLES": "1"}
    assert command("run", "app.py", **strict).stdout == "0 0 0 0\n"
    (tmp_path / "h.cuh").write_text(TEXT.replace("111", "222"))
    assert "no longer matches" in command("run", "app.py", status=1, **strict).stderr
