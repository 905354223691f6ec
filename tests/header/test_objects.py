"""Objects mean what they mean in Python, or the kernel is refused."""

import copy
import math

import machine
import numpy as np
import programs
import pytest
from support import build, multiplies_by

import numba_lto

HEADER = numba_lto.Header.from_string("""
struct Counter {
  int n;
  __device__ Counter(int n) : n(n) {}
  __device__ Counter& add(int x) { n += x; return *this; }
  __device__ int* where() { return &n; }
};
struct Row { Counter cells[2]; __device__ Counter& operator[](int i) { return cells[i]; } };
struct Two { Counter p, q; };
struct Stack {
  int items[4], *top;
  __device__ Stack() : top(items) {}
  __device__ void push(int item) { *top++ = item; }
  __device__ int size() const { return top - items; }
};
struct Copied {
  int copies;
  __device__ Copied() : copies(0) {}
  __device__ Copied(const Copied& other) : copies(other.copies + 1) {}
};
struct Watcher { Counter* seen; __device__ Watcher(Counter& c) : seen(&c) {} };
struct Node { const Node* next; int n; };
struct Cursor { const int* data; int at; };
struct Kept { const int& n; __device__ Kept(const int& n) : n(n) {} };
struct Borrowed { const Counter* c; __device__ Borrowed(const Counter& c) : c(&c) {} };
struct Aimed { const int2* at; __device__ Aimed(const int2& at) : at(&at) {} };
template <class T> struct One { T n; };
struct Unsigned { One<unsigned> p, q; };
typedef float real;
struct Hit { int index; real distance; };
inline __device__ Cursor next(const Cursor& c) { return {c.data, c.at + 1}; }
inline __device__ Node after(const Node& n) { return {&n, n.n + 1}; }
inline __device__ const Counter& larger(const Counter& a, const Counter& b) {
  return a.n < b.n ? b : a;
}
inline __device__ int* find(int* p, bool is_there) { return is_there ? p : nullptr; }
inline __device__ Counter* either(Counter& c, bool is_there) { return is_there ? &c : nullptr; }
inline __device__ const int* address(const int& n) { return &n; }
template <int N> __device__ void split(int x, int& q, int& r) { q = x / N; r = x % N; }
template <class T> __device__ void increase(T&& x) { ++x; }
template <class F> __device__ int apply(F f, int x) { return f(x); }
""")
Counter, Row, Two, Stack, Copied = map(HEADER.type, ["Counter", "Row", "Two", "Stack", "Copied"])
Watcher, Node, Cursor, Kept, Hit = map(HEADER.type, ["Watcher", "Node", "Cursor", "Kept", "Hit"])
Borrowed, Unsigned = HEADER.type("Borrowed"), HEADER.type("Unsigned")
advance, after, larger, find, either = map(
    HEADER.function, ["next", "after", "larger", "find", "either"]
)
address, increase, apply = map(HEADER.function, ["address", "increase", "apply"])
at, temporary = HEADER.function("$0[$1]"), HEADER.function("Counter($0).add(1)")
split = HEADER.function("split<10>($0, $1, $2)")


def values(launch, kernel, count):
    """Return what a kernel stores. It gets the number 1, so that nothing is decided early."""
    out = np.full(count, -1, np.int32)
    launch(kernel, out, np.int64(1))
    return out.tolist()


def test_names_arguments_and_results_share_an_object(cuda, launch):
    @cuda.jit(device=True, inline="never")
    def fill(counter):
        for _ in range(3):
            counter.add(10)
            if counter.n > 1000:
                counter = Counter(0)

    @cuda.jit(device=True, inline="never")
    def emptier(*counters, unless=None):
        if unless is not None:
            return unless
        return counters[0] if counters[0].n < counters[1].n else counters[1]

    @cuda.jit
    def kernel(out, one):
        a, b = Counter(one), Counter(2)
        fill(a)
        emptier(a, b).add(5)
        out[0], out[1] = a.n, b.n
        current = a
        for _ in range(2 * one):
            current.add(100)
            current = Counter(0)
        out[2], out[3], out[4] = a.n, emptier(*(a, b), unless=a) is a, a is not b
        pointer = b.where()
        if one > 5:
            b = Counter(0)
        pointer[0] = 6
        for each in (a, b):
            each.add(1)
        out[5], out[6] = b.n, copy.copy(b) is b

    assert values(launch, kernel, 7) == [31, 7, 131, 1, 1, 7, 0]


def test_fields_references_and_copies(cuda, launch):
    @cuda.jit
    def kernel(out, one):
        two = Two(Counter(one), Counter(2))
        two.p, two.q = two.q, two.p
        old = two.p
        old.add(10)
        out[0], out[1] = two.p.n, two.q.n
        two.p = two.q
        two.q.add(4)
        out[2], out[3], out[4] = old.n, two.p.n, old is two.p
        row = Row(((1,), (2,)))
        at(row, one).n = 7
        best = larger(row[0], row[1])
        row[1].add(1)
        out[5], out[6], out[7] = best.n, temporary(one).n, larger(row[0], 50 * one).n
        copied = Copied()
        for _ in range(2 * one):
            copied = copy.copy(copied)
        both = Unsigned((one,), (2,))

        def swap():
            both.p, both.q = both.q, both.p

        swap()
        out[8], out[9] = copied.copies, both.q.n

    assert values(launch, kernel, 10) == [12, 1, 12, 1, 0, 8, 2, 50, 2, 1]


def test_objects_with_pointers_stay_where_they_were_built(cuda, launch):
    @cuda.jit(device=True, inline="never")
    def made():
        return Stack()

    @cuda.jit
    def kernel(out, one):
        stack = older = made()
        stack.push(42)
        for _ in range(3 * one):
            older, stack = stack, Stack()
            stack.push(1)
            older.push(2)
        out[0], out[1] = stack.size(), older.size()
        cursor = Cursor(out, 0)
        for _ in range(3 * one):
            cursor = advance(cursor)
        counter = Counter(1)
        Watcher(counter).seen.add(4)
        out[2], out[3] = cursor.at, counter.n

    assert values(launch, kernel, 4) == [1, 2, 3, 5]


def test_an_rvalue_reference_is_that_object(cuda, launch):
    moved, part = map(HEADER.function, ["static_cast<Counter&&>($0)", "Two{(int)$0, 0}.p"])

    @cuda.jit
    def kernel(out, one):
        counter, first, second = Counter(one), part(one), part(one + 1)
        moved(counter).add(2)
        first.add(3)
        out[0], out[1], out[2] = counter.n, first.n, second.n

    assert values(launch, kernel, 3) == [3, 4, 2]


@pytest.mark.parametrize("is_fast", [False, True])
def test_a_function_that_takes_an_object_keeps_its_own_fastmath(cuda, is_fast):
    sine = cuda.jit(device=True, inline="never", fastmath=is_fast)(lambda _, x: math.sin(x))

    def with_number(a):
        a[0] = sine(1, a[1])

    def with_object(a):
        a[0] = sine(Counter(1), a[1])

    kernels = map(cuda.jit(fastmath=not is_fast), (with_number, with_object))
    stock, ours = (machine.modules_of(each, "void(float32[::1])")[0][0] for each in kernels)
    assert ("sin.approx" in ours) == ("sin.approx" in stock)


def test_a_null_pointer_is_none_and_false(cuda, launch):
    is_missing = cuda.jit(device=True, inline="never")(lambda pointer: pointer is None)

    @cuda.jit
    def kernel(out, one):
        missing, there = find(out, one == 0), find(out, one == 1)
        out[0], out[1], out[2] = missing is None, there is None, there is not None
        out[3], out[4], out[5] = not missing, 1 if there else 0, is_missing(missing)
        counter = Counter(3)
        out[6], out[7] = either(counter, one == 0) is None, either(counter, one == 1)[0] is counter

    assert values(launch, kernel, 8) == [1, 0, 1, 1, 1, 1, 1, 1]


def test_a_recursive_function_can_take_an_object_and_not_return_one(cuda, launch, refusal):
    @cuda.jit(device=True)
    def counted(calls, depth):
        calls.add(1)
        if depth == 0:
            return 100
        return counted(calls, depth - 1) + 1

    @cuda.jit
    def kernel(out, one):
        calls = Counter(0)
        out[0], out[1] = counted(calls, 3 * one), calls.n

    @cuda.jit(device=True)
    def made(depth):
        if depth == 0:
            return Counter(100)
        return Counter(made(depth - 1).n + 1)

    def returning(a):
        a[0] = made(len(a)).n

    assert values(launch, kernel, 2) == [103, 4]
    assert "cannot return a C++ object" in str(refusal(returning))


def test_a_callback_that_raises_ends_the_thread(cuda):
    @cuda.jit("int32(int32)", device=True)
    def checked(x):
        if x < 0:
            raise ValueError("negative")
        return x

    @cuda.jit
    def kernel(out, one):
        out[0] = apply(checked, one)
        out[1] = apply(checked, -one)

    assert values(machine.launch, kernel, 2) == [1, -1]


def test_no_write_to_a_number_is_lost(refusal):
    def expression(a):
        split(42, np.int32(0), np.int32(0))

    def forwarded(a):
        increase(a[0])

    def kept(a):
        a[0] = Kept(5).n

    def pointed_to(a):
        a[0] = address(np.int32(a[0]))[0]

    assert "C++ writes to $1 and $2" in str(refusal(expression))
    assert 'function("increase($0), $0")' in str(refusal(forwarded))
    aimed, pair = HEADER.type("Aimed"), HEADER.function("make_int2")
    converted = (lambda a: Borrowed(5).c.n), (lambda a: Borrowed((5,)).c.n)
    converted += (lambda a: aimed(pair(1, 2)).at[0].x,)
    assert all("keep a reference" in str(refusal(each)) for each in (kept, pointed_to, *converted))


KEEPERS = numba_lto.Header.from_string("""
enum Side { left, right };
struct Moved { int* n; __device__ Moved(int&& n) : n(&n) {} };
struct Mesh {
  const float3* points;
  const Side* sides;
  float3 offset;
  __device__ void aim(const float3& point) { points = &point; }
  __device__ void face(const Side& side) { sides = &side; }
  __device__ void shift(float3 by) { offset.x += by.x; }
  __device__ float along(const float3& way) const { return offset.x * way.x; }
  __device__ Mesh* self() { return this; }
};
inline __device__ const float3* place(const float3& point) { return &point; }
""")
Moved, Mesh, Side = map(KEEPERS.type, ["Moved", "Mesh", "Side"])
point, place = KEEPERS.function("make_float3($0, 0, 0)"), KEEPERS.function("place")


def test_no_address_of_a_temporary_is_kept(cuda, refusal):
    @cuda.jit
    def kernel(out, one):
        mesh = Mesh()
        mesh.offset = point(one)
        mesh.shift(point(2))
        out[0] = mesh.along(point(5))

    keepers = [
        lambda a: print(Moved(np.int32(5)).n[0]),
        lambda a: Mesh().aim(point(1)),
        lambda a: Mesh().self().aim(point(1)),
        lambda a: Mesh().face(Side.left),
        lambda a: print(place(point(1)).x),
    ]
    assert ["keep a reference" in str(refusal(each)) for each in keepers] == [True] * 5
    assert values(machine.launch, kernel, 1) == [15]


def test_no_write_to_an_element_that_is_a_copy_is_lost(cuda, refusal):
    header = numba_lto.Header.from_string("""
    struct Cell { int n; __device__ Cell(int n = 0) : n(n) {} };
    struct Span { int* data; int size; };
    struct Twice { int* at; __device__ void operator=(int n) { *at = 2 * n; } };
    struct Doubler { int* data; __device__ Twice operator[](int i) { return {data + i}; } };
    template <class T> struct Copies { __device__ T operator[](int) const { return {}; } };
    """)
    Cell, Span, Doubler = map(header.type, ["Cell", "Span", "Doubler"])
    Cells, Points, Spans = (header.type(f"Copies<{name}>") for name in ("Cell", "float2", "Span"))

    def cell(a):
        Cells()[0] = Cell(1)

    def converted(a):
        Cells()[0] = 1

    def vector(a):
        Points()[0] = Points()[1]

    def span(a):
        Spans()[0] = Span(None, 1)

    @cuda.jit
    def proxy(out, one):
        Doubler(out)[0] = 3 * one

    lost = cell, converted, vector, span
    assert ["would change nothing" in str(refusal(each)) for each in lost] == [True] * 4
    assert values(machine.launch, proxy, 1) == [6]


def test_a_float_does_not_fill_an_integer(cuda, refusal):
    def braces(a):
        a[0] = Hit(a[1], 3).distance

    def field(a):
        Hit(1, 2.0).index = 1.5

    def element(a):
        Counter(1).where()[0] = a[0]

    assert all("write int(x)" in str(refusal(each)) for each in (braces, field, element))
    assert "write int(x)" in str(refusal(lambda a: Hit(np.float16(2.5), 3).index))
    newer = numba_lto.Header.from_string("struct Hit { int index; float distance; };", std=20)
    Newer = newer.type("Hit")
    assert "write int(x)" in str(refusal(lambda a: Newer(1.5, 3).index))


def test_what_would_dangle_is_refused(refusal):
    def chain(a):
        node = Node(None, 0)
        for _ in range(a.size):
            node = after(node)
        a[0] = node.next.next.n

    def watched(a):
        two = Two(Counter(1), Counter(2))
        watcher = Watcher(two.p)
        two.p = two.q
        a[0] = watcher.seen.n

    def constant(a):
        larger(Counter(1), Counter(2)).n = 3

    def optional(a):
        best = None
        if a[0]:
            best = Counter(1)
        a[0] = best.n

    def hidden(a):
        for pointer in (find(a, False), find(a, True)):
            a[0] = pointer is None

    assert "with a constant" in str(refusal(hidden, np.zeros(1, np.int32)))
    assert "before the loop" in str(refusal(chain)) and "copy.copy" in str(refusal(watched))
    assert "modifiable" in str(refusal(constant)) and "flag" in str(refusal(optional))


@pytest.mark.parametrize("options", [{}, {"lto": False}], ids=str)
def test_each_header_runs_its_own_definitions(cuda, options):
    text = """
    inline __device__ __noinline__ float scaled(float x) { return x * TILE; }
    template <class T> __device__ T tiles(T n) { return scaled(n); }
    """
    headers = (numba_lto.Header.from_string(text, defines={"TILE": n}) for n in (111, 222))
    small, large = (header.function("tiles") for header in headers)
    linked = numba_lto.Source.from_string(
        f'{text} extern "C" __device__ float f(float x) {{ return tiles(x); }}',
        defines={"TILE": 333},
    )
    f = cuda.declare_device("f", "float32(float32)", link=linked, abi="c")

    @cuda.jit(**options)
    def kernel(a):
        a[0], a[1], a[2] = small(a[3]), large(a[4]), f(a[5])

    assert all(multiplies_by(build(kernel).cubin, factor) for factor in (111, 222, 333))


def test_a_class_is_the_same_in_two_headers_only_if_its_layout_is(cuda, refusal):
    Size = numba_lto.Header.from_string("struct Size { int rows, cols; };").type("Size")
    alike, turned = (
        numba_lto.Header.from_string(f"struct Size {{ int {fields}; }}; // two").function("$0.rows")
        for fields in ("rows, cols", "cols, rows")
    )

    @cuda.jit
    def kernel(out, one):
        out[0] = alike(Size(3, one))

    assert values(machine.launch, kernel, 1) == [3]
    assert "has another layout" in str(refusal(lambda a: turned(Size(3, 4))))


@pytest.mark.parametrize(
    "seeds", [range(6), pytest.param(range(6, 56), marks=pytest.mark.long)], ids=str
)
def test_generated_programs_compute_what_python_does(cuda, seeds):
    counts, wrong = programs.check(cuda.__name__, seeds, on_gpu=False, ltos=[True])
    assert wrong == [] and counts["right"] >= 0.85 * len(seeds)
