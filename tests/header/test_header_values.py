"""Calls through Header give what the same code gives in C++.

Each case fills an array, and so does its twin in C++.
"""

import copy
import enum
import re

import machine
import numpy as np
import pytest

import numba_lto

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

__device__ int rank(Level) { return 1; }
__device__ int rank(int) { return 2; }
__device__ int as_int(int x) { return x; }
__device__ int is_null(const float* p) { return !p; }
__device__ int taken(int&& x) { return x; }
__device__ double mixed_ways(const Mixed& a, Mean* b) { return a.b + b->sum; }
template <int N> __device__ int last(int (&items)[N]) { return 10 * N + items[N - 1]; }
__device__ float3 operator+(float3 a, float3 b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
struct Vec {
  float x, y;
  static constexpr int size = 2;
  static __device__ Vec unit(int axis) { return {float(axis == 0), float(axis == 1)}; }
  __device__ float& operator[](int i) { return i ? y : x; }
  __device__ float operator()(float a, float b) const { return a * x + b * y; }
  __device__ explicit operator bool() const { return x || y; }
  __device__ Vec operator-() const { return {-x, -y}; }
  __device__ Vec& operator*=(float s) { x *= s; y *= s; return *this; }
};
__device__ Vec operator+(Vec a, Vec b) { return {a.x + b.x, a.y + b.y}; }
__device__ Vec operator/(float s, Vec a) { return {s / a.x, s / a.y}; }
__device__ int operator<<(Vec a, int n) { return int(a.x) << n; }
__device__ bool operator==(Vec a, Vec b) { return a.x == b.x && a.y == b.y; }
__device__ bool operator<(Vec a, float b) { return a.x < b; }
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
__device__ void callbacks(double* out, double x) {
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
__device__ void operators(double* out, double x) {
  Vec v{(float)x, 4}, w = v + -Vec::unit(1);
  v *= 2; w = w + v; w[0] = 8; w[1] += 1;
  PUT(v.y); PUT(w[0]); PUT(w.y); PUT((24 / w).y); PUT(w(1, 10)); PUT(w << 2); PUT(Vec::size);
  PUT(v == w); PUT(v == v); PUT(v < 7); PUT(bool(v)); PUT(!Vec()); PUT(bool(Vec()));
  PUT((scaled({1, 2, 3}, 2) + scaled({1, 1, 1}, x)).z);
}
__device__ void passing(double* out, double x) {
  int items[3] = {1, 2, 4}; Mean m(x);
  PUT(rank(lowest())); PUT(rank((short)lowest() + 0)); PUT(as_int((short)lowest()));
  PUT((short)lowest() * 2); PUT(rank(Level::high)); PUT(is_null(nullptr)); PUT(taken(5));
  PUT(last(items)); PUT(last(items)); PUT(sum(items, 3)); PUT(mixed_ways(Mixed{0, 1, 0}, &m));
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
triple = LIBRARY.function("TRIPLE")
minus_twice = LIBRARY.function("$1 *= 2, $0 - $1  // a comment")
value_size = LIBRARY.function("[&] { decltype($0) copy[1]; return sizeof(copy) + $1; }()")
with_text = LIBRARY.function('sizeof("$0") + $0')
Four = enum.IntEnum("Four", {"VALUE": 4})


rank, as_int, is_null, taken, mixed_ways, last = lib("rank as_int is_null taken mixed_ways last")
Vec, Level = LIBRARY.type("lib::Vec"), LIBRARY.type("lib::Level")
last_of = LIBRARY.function("lib::last($0)")


def scalars(cuda):
    def case(out, x):
        out[0], out[1] = twice(x), twice(np.float32(x) / np.float32(7))
        out[2], out[3] = twice(np.int8(100)), twice(np.uint32(2**32 - 1))
        out[4], out[5], out[6] = twice(np.int16(-3)), twice(2**40), twice(True)
        out[7], out[8], out[9] = size_of(np.uint16(1)), pick(x > 0), pick(np.float32(x))
        out[10], out[11], out[12], out[13] = pick(x), pick(np.uint8(1)), pick(1), pick(1, 8)
        out[14], out[15], out[16], out[17] = cube(x), larger(x, 2.0), lowest(), triple(x)
        out[18], out[19] = twice(Four.VALUE), minus_twice(x, 5)
        out[20], out[21] = value_size(np.float32(x), 1), with_text(x)

    return case


def arrays(cuda):
    def case(out, x):
        a, b = cuda.local.array(3, np.float32), cuda.local.array(1, np.int64)
        a[0], a[1], a[2], b[0] = 1, 2, 4, -5
        set_to(a[1:], x)
        out[0], out[1] = sum_of(a, 3), sum_of(a[1:], 2)
        pointer = next_to(a)
        set_to(pointer, 9)
        out[2], out[3], out[4] = pointer[0], a[1], first(b)

    return case


def tuples(cuda):
    def case(out, x):
        out[0], out[1] = total((1, x, 3)), total(((1, 2, 3), (4, 5, x)), 0)
        out[2], out[3] = packed((1, 2, 3, 4)), packed(cuda.uint8x4(4, 3, 2, 1))
        v = scaled(scaled((1, 2, x), 2), 5)
        out[4], out[5], out[6], out[7] = v.x, v.y, v.z, swapped(cuda.int64x2(1, 2**40)).x

    return case


def callbacks(cuda):
    tens, minus = (
        cuda.jit("float64(float64, float64)", device=True)(body)
        for body in (lambda a, b: 10 * a + b, lambda a, b: twice(a) - a - b)
    )
    dialect = numba_lto._startup.host_module(
        "mlir" if "mlir" in cuda.__name__ else "numba_cuda", "header"
    ).DIALECT
    types = dialect.types

    @cuda.jit(types.void(types.CPointer(types.float32), dialect.vectors["float32x2"]), device=True)
    def update(pointer, v):
        pointer[0] = pointer[0] * v.x + v.y

    nested = cuda.jit(device=True)(lambda operator, x: fold(operator, x))

    def case(out, x):
        out[0], out[1], out[2] = fold(tens, x), fold(minus, x), through(tens, x)
        out[3] = nested(tens, 1)
        a = cuda.local.array(1, np.float32)
        a[0] = x
        out[4] = visit(update, a)

    return case


def objects(cuda):
    @cuda.jit(device=True, inline="never")
    def add(mean, number=10):
        mean.add(number)

    @cuda.jit(device=True, inline="never")
    def two_means(x):
        return Mean(x), Mean(x + 1)

    def case(out, x):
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
        add(number=2, mean=same)
        out[6] = m.sum
        add(m)
        one, other = two_means(x)
        out[7], out[8], out[9] = m.sum, one.sum, other.sum
        n = Nested()
        n.inner.b, n.weights[1], n.place, n.level = x, 6, cuda.float32x3(1, 2, 3), 9
        out[10], out[11], out[12], out[13] = total(n, 0), n.weights[1], n.version, n.level
        out[14], out[15] = Box(x).get(), local(np.float32(2.5)).item
        out[16], out[17] = local(np.int32(7)).item, adder(x)(1)

    return case


def merges(cuda):
    def case(out, x):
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

    return case


def operators(cuda):
    def case(out, x):
        v = Vec(x, 4)
        w = old = v + -Vec.unit(1)
        same = v
        same *= 2  # C++ has this operator, so the object changes
        w += v  # and this one it has not
        w[0] = 8
        w[1] += 1
        out[0], out[1], out[2], out[3] = v.y + old.y - 3, w[0], w.y, (24 / w).y
        out[4], out[5], out[6] = w(1, 10), w << 2, Vec.size
        out[7], out[8], out[9] = v == w, v == copy.copy(v), v < 7
        out[10], out[11], out[12] = 1 if v else 0, not Vec(), bool(Vec())
        out[13] = (scaled((1, 2, 3), 2) + scaled((1, 1, 1), x)).z

    return case


def passing(cuda):
    def case(out, x):
        level, items = lowest(), cuda.local.array(3, np.int32)
        items[0], items[1], items[2] = 1, 2, 4
        out[0], out[1], out[2] = rank(level), rank(level + 0), as_int(level)
        out[3], out[4], out[5], out[6] = level * 2, rank(Level.high), is_null(None), taken(5)
        out[7], out[8], out[9] = last(items), last_of(items), sum_of(items, 3)
        out[10] = mixed_ways(Mixed(0, 1, 0), Mean(x))

    return case


CASES = scalars, arrays, tuples, callbacks, objects, merges, operators, passing
WITHOUT_LTO, DEBUG = {"lto": False}, {"debug": True, "opt": False}


def all_cases(cuda, cases, **options):
    """Return a kernel that fills a row of each array for each case."""
    # numba-cuda-mlir 0.6.1 cannot inline a large function that has debug information.
    inner = {} if "mlir" in cuda.__name__ and "debug" in options else options
    scope = {f"case{n}": cuda.jit(device=True, **inner)(case(cuda)) for n, case in enumerate(cases)}
    scope |= {f"twin{n}": LIBRARY.function(f"::{case.__name__}") for n, case in enumerate(cases)}
    lines = (f"    case{n}(ours[{n}], x); twin{n}(theirs[{n}], x)\n" for n in range(len(cases)))
    exec(f"def kernel(ours, theirs, x):\n{''.join(lines)}", scope)
    return cuda.jit(**options)(scope["kernel"])


def check_cases(launch, cuda, cases, **options):
    ours, theirs = np.full((2, len(cases), 24), np.nan)
    launch(all_cases(cuda, cases, **options), ours, theirs, np.float64(3))
    assert np.isfinite(ours[:, :5]).all()
    np.testing.assert_array_equal(ours, theirs)


def test_calls_give_the_values_of_cxx(cuda, launch):
    check_cases(launch, cuda, CASES)


def test_and_also_without_lto(cuda, launch):
    check_cases(launch, cuda, [callbacks, merges], **WITHOUT_LTO)


@pytest.mark.gpu
@pytest.mark.parametrize("options", [WITHOUT_LTO, DEBUG], ids=str)
def test_and_with_any_options(cuda, options):
    check_cases(lambda kernel, *given: kernel[1, 1](*given), cuda, CASES, **options)


def test_a_kernel_for_the_debugger_builds(cuda):
    kernel = all_cases(cuda, [objects, merges], **DEBUG)
    signature = "void(float64[:, ::1], float64[:, ::1], float64)"
    assert b"numba_lto_" in numba_lto.build(kernel, signature, "sm_90").cubin


def test_objects_that_a_loop_replaces_stay_in_registers(cuda):
    @cuda.jit(device=True, inline="never")
    def advanced(state, count):
        for _ in range(count):
            state = step(state)
        return state

    @cuda.jit
    def kernel(out, records):
        mean, start = Mean(out[0]), Mixed(0, out[1], 0)
        before = now = numba_lto.view(records, Mixed)[0]
        for x in out:
            before, now = now, step(now)
            if x > 0:
                now = step(now)
            mean.add(now.b - before.b)
        for x in out:
            mean.add(advanced(start, out.size).b + advanced(Mixed(0, x, 0), out.size).b)
        out[0] = mean.get()

    (ptx,), _ = machine.modules_of(kernel, (np.zeros(1), np.zeros(1, Mixed.dtype)))
    assert "fma" in ptx and not re.search(r"\bcall\b|st\.local", ptx)


def test_halves_complex_numbers_and_shared_memory(cuda, launch):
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
    launch(kernel, *arguments)
    assert [array.flat[0] for array in arguments] == [2.25, -3 + 4j, 8 - 6j, 127]
