"""Header: its errors, its units, and what the cache makes of edits."""

import math
import pickle
import random
import re
import warnings

import cloudpickle
import machine
import numpy as np
import pytest
from support import ROOT, build, command, forget, multiplies_by

import numba_lto

TEXT = """
__device__ int calls;
__device__ float scale(float x) { ++calls; return x * 111.f; }
__device__ float scale(float x, float y) { return x * y; }
__device__ float first(const float* p) { return *p; }
struct Owner { __device__ ~Owner() {} };
struct Hidden { private: int secret; public: const int fixed = 1; };
"""


def test_a_call_that_cxx_rejects_shows_its_types_and_the_candidates(refusal):
    scale = numba_lto.Header.from_string(TEXT).function("scale")

    def kernel(a):
        a[0] = scale(a[1], a[2], 3)

    said = str(refusal(kernel))
    assert "scale(float, float, long long)" in said and "scale(float, float)" in said


def test_what_has_no_cxx_form(refusal):
    header = numba_lto.Header.from_string(TEXT)
    first, Owner, Hidden = header.function("first"), header.type("Owner"), header.type("Hidden")

    def strided(a):
        a[0] = first(a)

    def private(a):
        a[0] = Hidden().secret

    def destructor(a):
        Owner()

    assert "not contiguous" in str(refusal(strided, np.zeros(4, np.float32)[::2]))
    assert "inaccessible" in str(refusal(private)) and "a destructor" in str(refusal(destructor))


def test_the_oldest_standard(cuda):
    with pytest.raises(numba_lto.SettingError, match=r"c\+\+14"):
        numba_lto.Header.from_string(TEXT, std=11)
    scale = numba_lto.Header.from_string(TEXT, std=14).function("scale($0)")

    def kernel(a):
        a[0] = scale(a[1])

    assert multiplies_by(build(cuda.jit(kernel)).cubin, 111)


def test_a_shift_in_a_name_and_a_pair_of_halves(cuda):
    header = numba_lto.Header.from_string("""#include <cuda_fp16.h>
        template <int N> __device__ float times(__half2 x) { return N * __low2float(x); }""")
    pack = header.function("__float2half2_rn")
    first, second = header.function("times<1 << 3 | 3>"), header.function("times<(26 >> 1)>")

    def kernel(a):
        a[0], a[1] = first(pack(a[2])), second(pack(a[3]))

    cubin = build(cuda.jit(kernel)).cubin
    assert multiplies_by(cubin, 11) and multiplies_by(cubin, 13)


def test_a_missing_header_is_named_when_it_is_used(cuda, runs):
    scale = numba_lto.Header("nowhere.cuh").function("scale")
    assert runs() == {}

    def kernel(a):
        a[0] = scale(a[1])

    with pytest.raises(Exception, match=r"nowhere\.cuh not found"):
        build(cuda.jit(kernel))


def test_a_kernels_calls_share_one_unit_and_a_second_definition_is_an_error(cuda):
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


@pytest.mark.parametrize(
    "compiler", ["nvrtc", pytest.param("nvcc", marks=[pytest.mark.nvcc, pytest.mark.long])]
)
def test_random_edits_give_the_uncached_cubin(cuda, tmp_path, monkeypatch, runs, compiler):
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


def test_a_kernel_that_uses_one_can_be_pickled(cuda):
    scale = numba_lto.Header.from_string(TEXT).function("scale")

    def kernel(a):
        a[0] = scale(a[1])

    copy = pickle.loads(cloudpickle.dumps(kernel))
    assert build(cuda.jit(copy)).cubin == build(cuda.jit(kernel)).cubin


def test_an_error_shows_an_expression_that_works(cuda, refusal):
    header = numba_lto.Header.from_string("""
    __device__ void split(int whole, int& rest) { rest = whole % 10; }
    __device__ void both(int whole, int& tens, int& rest) { tens = whole / 10; rest = whole % 10; }
    template <int N> __device__ int total(int (&items)[N]);
    """)
    split, both, total = map(header.function, ["split", "both", "total"])
    zero = np.int32(0)
    errors = refusal(lambda a: split(42, zero)), refusal(lambda a: both(42, zero, zero))
    one, two = (header.function(re.search(r'function\("(.*)"\)', str(e))[1]) for e in errors)

    @cuda.jit
    def kernel(out):
        out[0], out[1] = one(42, zero), two(42, zero, zero).a1

    machine.launch(kernel, out := np.zeros(2))
    assert out.tolist() == [2, 4]
    assert "constant size" in str(refusal(lambda a: total(a), np.zeros(2, np.int32)))


def test_a_long_error_has_the_rest_in_its_log(refusal):
    text = "".join(f"struct S{n}; __device__ void many(S{n}*);\n" for n in range(40))
    many = numba_lto.Header.from_string(text).function("many")
    error = refusal(lambda a: many(1.5))
    assert error.log.count("does not match because") == 40 and str(error).count("\n") < 30


def test_a_warning_appears_once(cuda, tmp_path):
    (tmp_path / "h.cuh").write_text("inline __device__ void careless() { int unused; }")
    twice = numba_lto.Header("h.cuh").function("$0 + $0")

    @cuda.jit
    def kernel(a):
        a[0] = twice(a[1])

    with warnings.catch_warnings(record=True, action="always") as shown:
        [build(kernel, f"void({dtype}[::1])") for dtype in ("float32", "int32")]
    assert sum('"unused"' in str(each.message) for each in shown) == 1


def test_a_header_is_parsed_three_times_however_its_calls_are_chained(cuda, runs):
    chain = "".join(
        f"struct S{n} {{ float x; int i; S{n - 1} inner; }};"
        f"__device__ S{n} operator+(S{n - 1} s, float x) {{ return {{x, 1, s}}; }}"
        for n in range(1, 6)
    )
    header = numba_lto.Header.from_string(f"""struct S0 {{ float x; }}; {chain}
    template <class T> __device__ auto inner(T* s) {{ return s->inner; }}""")
    S0, inner = header.type("S0"), header.function("inner")
    deeper = cuda.jit(device=True, inline="never")(lambda s, x: s + math.sqrt(x - s.x))

    @cuda.jit
    def kernel(a):
        s = S0(a[0]) + a[1] + 2
        s = deeper(s + s.x * s.inner.x / 3, a[s.i])
        for _ in range(s.i * s.i):
            s = inner(s + a[2])
        a[0] = inner(inner(s)).x

    build(kernel)
    assert runs()["nvrtc"] == 3


APP = """
import copy, sys
import numpy as np
import numba_lto
import {package} as cuda
header = numba_lto.Header("h.cuh")
scale, Point = header.function("scale"), header.type("Point")
@cuda.jit
def one(a): a[0] = scale(a[1])
@cuda.jit
def two(a):
    point = numba_lto.shared(Point, 2)[1]
    point.x = a[1]
    a[0] = copy.copy(point).x
@cuda.jit
def three(a): numba_lto.view(a, Point)[0].x = 1
if __name__ == "__main__":
    [numba_lto.build(kernel, "void(f4[::1])", "sm_90") for kernel in (one, two)]
    numba_lto.build(three, (np.zeros(1, Point.dtype),), "sm_90")
    print(*numba_lto.stats().values(), "numba" in sys.modules)
"""


@pytest.mark.slow
@pytest.mark.parametrize("portable", [[], pytest.param(["--portable"], marks=pytest.mark.long)])
def test_a_bundle_takes_such_kernels_and_their_dtypes(cuda, tmp_path, monkeypatch, portable):
    (tmp_path / "h.cuh").write_text(text := TEXT + "struct Point { float x; };")
    (tmp_path / "app.py").write_text(APP.format(package=cuda.__name__))
    command("run", "--bundle", "b", "--arch", "sm_90", *portable, "app.py")
    monkeypatch.setenv("NUMBA_LTO_CACHE_DIR", str(tmp_path / "empty"))
    strict = {"NUMBA_LTO_BUNDLES": "b", "NUMBA_LTO_STRICT_BUNDLES": "1"}
    has_numba = "mlir" not in cuda.__name__
    assert command("run", "app.py", **strict).stdout == f"0 0 0 0 {has_numba}\n"
    (tmp_path / "h.cuh").write_text(text.replace("111", "222"))
    assert "no longer matches" in command("run", "app.py", status=1, **strict).stderr


@pytest.mark.long
def test_type_checkers_accept_a_right_kernel(tmp_path):
    (tmp_path / "right.py").write_text("""
import numba_lto
header = numba_lto.Header("h.cuh")
Vec, grow = header.type("Vec"), header.function("grow")
def kernel(records: object) -> float:
    v = numba_lto.view(records, Vec)[0] + numba_lto.shared(Vec) * Vec.unit(Vec.size)
    return float(grow(v.x) * 2 + Vec(1).x + Vec.dtype.itemsize)
""")
    mypy = pytest.importorskip("mypy.api")
    options = "--strict", "--follow-imports=silent", f"--config-file={ROOT / 'pyproject.toml'}"
    assert mypy.run([*options, "right.py"])[0].startswith("Success")
