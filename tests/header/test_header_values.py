"""Calls through Header give what the same code gives in C++.

Each case fills an array, and so does its twin in C++. With a constant input, LTO leaves only the
stores of the results, so their values can be read from the PTX with no GPU.
"""

import enum
import random
import re
import struct

import numpy as np
import pytest
from numba import cuda
from numba.cuda import types

import numba_lto

SLOTS = 64
LIBRARY = numba_lto.Header.from_string("""
namespace lib {
template <class T> __device__ T twice(T x) { return x + x; }
template <class T> __device__ int size_of(T) { return sizeof(T); }
template <int N> __device__ double power(double x) { return x * power<N - 1>(x); }
template <> __device__ inline double power<0>(double) { return 1; }
__device__ int pick(bool) { return 1; }
__device__ int pick(float) { return 2; }
__device__ int pick(double) { return 3; }
__device__ int pick(unsigned char) { return 4; }
__device__ int pick(long long, int shift = 5) { return shift; }
template <class T> __device__ const T& larger(const T& a, const T& b) { return a < b ? b : a; }
enum class Level : short { low = -2, high = 9 };
__device__ Level lowest() { return Level::low; }
#define TRIPLE(x) (3 * (x))

template <class T> __device__ T sum(const T* p, int n) {
  T total = 0; for (int i = 0; i < n; ++i) total += p[i]; return total; }
__device__ void set(float* p, float x) { *p = x; }
__device__ float* next(float* p) { return p + 1; }
__device__ long first(const long* p) { return *p; }

struct Bits { unsigned low : 3, high : 5; };
struct Mixed { char a; double b; short c; };
struct Nested { Mixed inner; float3 place; float weights[2]; const int version = 7; Level level; };
__device__ double total(Mixed m) { return m.a + 10 * m.b + 100 * m.c; }
__device__ double total(const Nested& n, int) { return total(n.inner) + n.place.z; }
__device__ float3 scaled(float3 v, float s) { return {v.x * s, v.y * s, v.z * s}; }
__device__ int packed(uchar4 v) { return v.x + 10 * v.y + 100 * v.z + 1000 * v.w; }
__device__ longlong2 swapped(longlong2 v) { return {v.y, v.x}; }

template <class F> __device__ auto fold(F f, double x) { return f(f(x, 2), 3); }
__device__ double through(double (*f)(double, double), double x) { return f(x, 1); }
template <class F> __device__ float visit(F f, float* p) { f(p, float2{2, 3}); return *p; }

class Mean {
  int count = 0;
 public:
  double sum = 0;
  __device__ Mean(double x) { add(x); }
  __device__ Mean& add(double x) { sum += x; ++count; return *this; }
  __device__ double get() const { return sum / count; }
};
typedef Mean Average;
__device__ void reset(Mean& m) { m = Mean(1); }
__device__ void bump(Mean* m) { m->add(100); }
__device__ double spoil(Mean m) { return m.add(1000).sum; }
__device__ Mixed step(Mixed m) { m.b = 2 * m.b + 1; return m; }
template <class T, int N> struct Box { T item; __device__ T get() { return N * item; } };
template <class T> __device__ auto local(T x) { struct Hidden { T item; }; return Hidden{x}; }
__device__ auto adder(double x) { return [x](double y) { return x + y; }; }
}

using namespace lib;
#define PUT(x) *out++ = (x)
__device__ void scalars(double* out, double x) {
  PUT(twice(x)); PUT(twice((float)x / 7)); PUT(twice((signed char)100)); PUT(twice(~0u));
  PUT(twice((short)-3)); PUT(twice(1ll << 40)); PUT(twice(true)); PUT(size_of((unsigned short)1));
  PUT(pick(x > 0)); PUT(pick((float)x)); PUT(pick(x)); PUT(pick((unsigned char)1)); PUT(pick(1ll));
  PUT(pick(1ll, 8)); PUT(power<3>(x)); PUT(larger(x, 2.0)); PUT((short)lowest()); PUT(TRIPLE(x));
  PUT(twice(4ll)); PUT(x - 2 * 5); PUT(sizeof(float) + 1); PUT(sizeof("$0") + x);
}
__device__ void arrays(double* out, double x) {
  float a[3] = {1, 2, 4};
  set(a + 1, x); PUT(sum(a, 3)); PUT(sum(a + 1, 2)); set(next(a), 9); PUT(next(a)[0]); PUT(a[1]);
  long b[1] = {-5}; PUT(first(b));
}
__device__ void tuples(double* out, double x) {
  PUT(total(Mixed{1, x, 3})); PUT(total(Nested{{1, 2, 3}, {4, 5, (float)x}}, 0));
  PUT(packed({1, 2, 3, 4})); PUT(packed({4, 3, 2, 1}));
  float3 v = scaled(scaled({1, 2, (float)x}, 2), 5); PUT(v.x); PUT(v.y); PUT(v.z);
  PUT(swapped({1, 1ll << 40}).x);
}
__device__ double tens(double a, double b) { return 10 * a + b; }
__device__ void operators(double* out, double x) {
  PUT(fold(tens, x)); PUT(fold([](double a, double b) { return a - b; }, x));
  PUT(through(tens, x)); PUT(fold(tens, 1));
  float a = x; PUT(visit([](float* p, float2 v) { *p = *p * v.x + v.y; }, &a));
}
__device__ void objects(double* out, double x) {
  Mean m(x); m.add(4).add(8); PUT(m.get()); m.sum = 30;
  Bits b{}; b.high = 5; PUT(m.get()); PUT(b.high);
  PUT(spoil(m)); bump(&m); PUT(m.sum); reset(m); PUT(m.sum);
  m.add(2); PUT(m.sum); m.add(10); PUT(m.sum); PUT(Mean(x).sum); PUT(Mean(x + 1).sum);
  Nested n{}; n.inner.b = x; n.weights[1] = 6; n.place = {1, 2, 3}; n.level = Level::high;
  PUT(total(n, 0)); PUT(n.weights[1]); PUT(n.version); PUT((short)n.level);
  PUT((Box<float, 4>{(float)x}.get())); PUT(local(2.5f).item); PUT(local(7).item); PUT(adder(x)(1));
}
__device__ void merges(double* out, double x) {
  Mixed now{0, x, 0}, before = now, best = now;
  for (int i = 0; i < 3; ++i) { before = now; now = step(now); if (i == 0) best = now; }
  PUT(before.b); PUT(now.b); PUT(best.b);
  Mean a(1), b(2); (x > 0 ? b : a).add(10); PUT(a.sum); PUT(b.sum);
  PUT(Mean(5).add(1).sum);
  Mixed p{0, 1, 0}, q{0, 2, 0};
  for (int i = 0; i < 3; ++i) { Mixed t = step(p); p = q; q = t; }
  PUT(p.b); PUT(q.b);
}
""")


def lib(names):
    return [LIBRARY.function(f"lib::{name}") for name in names.split()]


twice, size_of, cube, pick, larger, lowest = lib("twice size_of power<3> pick larger lowest")
sum_of, set_to, next_to, first, total = lib("sum set next first total")
scaled, packed, swapped, fold, through, visit = lib("scaled packed swapped fold through visit")
reset, bump, spoil, step, local, adder = lib("reset bump spoil step local adder")
Mean, Mixed, Nested = (LIBRARY.type(f"lib::{name}") for name in ("Average", "Mixed", "Nested"))
Box, Bits = LIBRARY.type("lib::Box<float, 4>"), LIBRARY.type("lib::Bits")
triple, apply = LIBRARY.function("TRIPLE"), LIBRARY.function("$0($1)")
minus_twice = LIBRARY.function("$1 *= 2, $0 - $1  // a comment")
value_size = LIBRARY.function("[&] { decltype($0) copy[1]; return sizeof(copy) + $1; }()")
with_text = LIBRARY.function('sizeof("$0") + $0')
Four = enum.IntEnum("Four", {"VALUE": 4})


def scalars(out, x):
    out[0], out[1] = twice(x), twice(np.float32(x) / np.float32(7))
    out[2], out[3], out[4] = twice(np.int8(100)), twice(np.uint32(2**32 - 1)), twice(np.int16(-3))
    out[5], out[6], out[7] = twice(2**40), twice(True), size_of(np.uint16(1))
    out[8], out[9], out[10], out[11] = pick(x > 0), pick(np.float32(x)), pick(x), pick(np.uint8(1))
    out[12], out[13], out[14], out[15] = pick(1), pick(1, 8), cube(x), larger(x, 2.0)
    out[16], out[17], out[18] = lowest(), triple(x), twice(Four.VALUE)
    out[19], out[20], out[21] = minus_twice(x, 5), value_size(np.float32(x), 1), with_text(x)


def arrays(out, x):
    a, b = cuda.local.array(3, np.float32), cuda.local.array(1, np.int64)
    a[0], a[1], a[2], b[0] = 1, 2, 4, -5
    set_to(a[1:], x)
    out[0], out[1] = sum_of(a, 3), sum_of(a[1:], 2)
    pointer = next_to(a)
    set_to(pointer, 9)
    out[2], out[3], out[4] = pointer[0], a[1], first(b)


def tuples(out, x):
    out[0], out[1] = total((1, x, 3)), total(((1, 2, 3), (4, 5, x)), 0)
    out[2], out[3] = packed((1, 2, 3, 4)), packed(cuda.uint8x4(4, 3, 2, 1))
    v = scaled(scaled((1, 2, x), 2), 5)
    out[4], out[5], out[6], out[7] = v.x, v.y, v.z, swapped(cuda.int64x2(1, 2**40)).x


def operators():
    """These are compiled as they are decorated, so numba_lto must be on by then."""
    tens, minus = (
        cuda.jit("f8(f8, f8)", device=True)(body)
        for body in (lambda a, b: 10 * a + b, lambda a, b: a - b)
    )
    float2 = cuda.vector_types.vector_types["float32x2"]

    @cuda.jit(types.void(types.CPointer(types.float32), float2), device=True)
    def update(pointer, v):
        pointer[0] = pointer[0] * v.x + v.y

    nested = cuda.jit(device=True)(lambda operator, x: fold(operator, x))

    def operators(out, x):
        out[0], out[1], out[2] = fold(tens, x), fold(minus, x), through(tens, x)
        out[3] = nested(tens, 1)
        a = cuda.local.array(1, np.float32)
        a[0] = x
        out[4] = visit(update, a)

    return operators


@cuda.jit(device=True)
def add_ten(mean):
    mean.add(10)


@cuda.jit(device=True)
def two_means(x):
    return Mean(x), Mean(x + 1)


def objects(out, x):
    m = Mean(x)
    m.add(4).add(8)
    out[0] = m.get()
    b = Bits()
    m.sum, b.high = 30, 5
    out[1], out[2], out[3] = m.get(), b.high, spoil(m)
    bump(m)
    out[4] = m.sum
    reset(m)
    out[5] = m.sum
    same = m
    same.add(2)
    out[6] = m.sum
    add_ten(m)
    one, other = two_means(x)
    out[7], out[8], out[9] = m.sum, one.sum, other.sum
    n = Nested()
    n.inner.b, n.weights[1], n.place, n.level = x, 6, cuda.float32x3(1, 2, 3), 9
    out[10], out[11], out[12], out[13] = total(n, 0), n.weights[1], n.version, n.level
    out[14], out[15], out[16] = Box(x).get(), local(np.float32(2.5)).item, local(np.int32(7)).item
    out[17] = apply(adder(x), 1)


def merges(out, x):
    now = before = best = Mixed(0, x, 0)
    for i in range(3):
        before = now
        now = step(now)
        if i == 0:
            best = now
    out[0], out[1], out[2] = before.b, now.b, best.b
    a, b = Mean(1), Mean(2)
    chosen = b if x > 0 else a
    chosen.add(10)
    out[3], out[4] = a.sum, b.sum
    if x > 0:
        fresh = Mean(5)
        fresh.add(1)
    else:
        fresh = Mean(0)
    out[5] = fresh.sum
    pair = Mixed(0, 1, 0), Mixed(0, 2, 0)
    for _ in range(3):
        pair = pair[1], step(pair[0])
    out[6], out[7] = pair[0].b, pair[1].b


def generated_structs(seed=18, count=8):
    """Structs of mixed fields go in as tuples, and come back as objects with each field doubled."""
    rng = random.Random(seed)
    kinds = ["signed char", "unsigned char", "short", "int", "long long", "float", "double"]
    cxx, twin, python, slot = [], [], ["def case(out, x):"], 0
    for index in range(count):
        fields = rng.choices(kinds, k=rng.randint(1, 7))
        names = [f"f{number}" for number in range(len(fields))]
        members = " ".join(f"{kind} {name};" for kind, name in zip(fields, names, strict=True))
        attribute = rng.choice(["", "", "alignas(16)", "alignas(32)", "__attribute__((packed))"])
        doubling = " ".join(f"s.{name} *= 2;" for name in names)
        cxx.append(f"struct {attribute} S{index} {{ {members} }};")
        cxx.append(f"__device__ S{index} double{index}(S{index} s) {{ {doubling} return s; }}")
        # NVVM leaves the conversion of a constant float to an integer for ptxas to fold.
        given = ["x + " * (kind in kinds[-2:]) + str(rng.randint(0, 20)) for kind in fields]
        cast = ", ".join(f"({kind})({value})" for kind, value in zip(fields, given, strict=True))
        twin.append(f"auto s{index} = double{index}(double{index}({{{cast}}}));")
        python.append(f"    s = double{index}(double{index}(({', '.join(given)},)))")
        for name in names:
            twin.append(f"out[{slot}] = s{index}.{name};")
            python.append(f"    out[{slot}] = s.{name}")
            slot += 1
    cxx.append(f"__device__ void twin(double* out, double x) {{ {' '.join(twin)} }}")
    header = numba_lto.Header.from_string("\n".join(cxx))
    names = {f"double{index}": header.function(f"double{index}") for index in range(count)}
    exec("\n".join(python), names)
    return names["case"], header.function("twin")


def case_and_twin(name):
    if name == "structs":
        return generated_structs()
    return operators() if name == "operators" else globals()[name], LIBRARY.function(f"::{name}")


CASES = ["scalars", "arrays", "tuples", "operators", "objects", "merges", "structs"]


def stored_constants(ptx):
    """By their index in the array of doubles."""
    registers = {name: int(bits) for name, bits in re.findall(r"mov\.\w64\s+(%\w+), (-?\d+);", ptx)}
    stores = re.findall(r"st\.global\.\w64\s+\[%\w+(?:\+(\d+))?\], (%\w+|-?\d+);", ptx)
    return {
        int(offset or 0) // 8: struct.unpack("d", struct.pack("q", int(registers.get(b, b))))[0]
        for offset, b in stores
    }


@pytest.mark.parametrize("name", CASES)
def test_constant_arguments_fold_to_the_values_of_cxx(name, device):
    case, twin = case_and_twin(name)
    case = cuda.jit(device=True, forceinline=True)(case)
    second_half = LIBRARY.function(f"$0 + {SLOTS}")

    @cuda.jit("void(float64[::1])")
    def kernel(out):
        case(out, 3.0)
        twin(second_half(out), 3.0)

    (ptx,) = kernel.inspect_lto_ptx().values()
    stored = stored_constants(ptx)
    ours = {slot: value for slot, value in stored.items() if slot < SLOTS}
    assert sorted(ours) == list(range(len(ours))) and len(ours) >= 5
    assert ours == {slot - SLOTS: value for slot, value in stored.items() if slot >= SLOTS}
    assert not re.search(r"\bcall\b|st\.local", ptx)


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"lto": False}, {"debug": True, "opt": False}], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_a_launch_gives_the_values_of_cxx(name, options):
    ours, theirs = np.full((2, SLOTS), np.nan)
    both(name, options)[1, 1](ours, theirs, 3.0)
    assert np.isfinite(ours[:5]).all()
    np.testing.assert_array_equal(ours, theirs)


def both(name, options):
    case, twin = case_and_twin(name)
    case = cuda.jit(device=True, **options)(case)

    @cuda.jit(**options)
    def kernel(ours, theirs, x):
        case(ours, x)
        twin(theirs, x)

    return kernel


@pytest.mark.parametrize(
    ("name", "options"), [("operators", {"lto": False}), ("merges", {"debug": True, "opt": False})]
)
def test_calls_also_build_without_lto(name, options):
    signature = "void(f8[::1], f8[::1], f8)"
    assert b"numba_lto_" in numba_lto.build(both(name, options), signature, "sm_90").cubin


def test_an_object_that_a_loop_replaces_stays_in_registers(device):
    @cuda.jit(device=True)
    def advanced(state, count):
        for _ in range(count):
            state = step(state)
        return state

    @cuda.jit("void(float64[::1])")
    def kernel(out):
        mean = Mean(out[0])
        for x in out:
            mean.add(advanced(Mixed(0, x, 0), out.size).b)
        out[0] = mean.get()

    (ptx,) = kernel.inspect_lto_ptx().values()
    assert "fma" in ptx and not re.search(r"\bcall\b|st\.local", ptx)


def halves_complex_numbers_and_shared_memory():
    header = numba_lto.Header.from_string("""
    template <class T> __device__ T square(T x) { return x * x; }
    template <class T> __device__ T last(const T* p, int count) { return p[count - 1]; }
    """)
    square, last = header.function("square"), header.function("last")
    table = np.array([5, 6, 7], np.int32)

    @cuda.jit
    def kernel(halves, singles, doubles, grid):
        shared = cuda.shared.array(2, np.float64)
        shared[1] = last(table, 3)
        grid[0, 0] = last(shared, 2) + last(grid[1], 2) + last(grid, 3)
        halves[0] = square(last(halves, 2))
        singles[0] = square(last(singles, 2))
        doubles[0] = square(doubles[1])

    arguments = (
        np.array([0, 1.5], np.float16),
        np.array([0, 1 + 2j], np.complex64),
        np.array([0, 3 - 1j], np.complex128),
        np.array([[0.0, 0.0], [100.0, 20.0]]),
    )
    return kernel, arguments


def test_halves_and_complex_numbers_keep_their_types(device):
    kernel, arguments = halves_complex_numbers_and_shared_memory()
    (ptx,) = kernel.specialize(*arguments).inspect_lto_ptx().values()
    assert "mul.f16" in ptx and "st.global.f32" in ptx.replace(".b32", ".f32").replace(".v2", "")


@pytest.mark.gpu
def test_halves_complex_numbers_and_shared_memory():
    kernel, arguments = halves_complex_numbers_and_shared_memory()
    kernel[1, 1](*arguments)
    assert [array.flat[0] for array in arguments] == [2.25, -3 + 4j, 8 - 6j, 127]
