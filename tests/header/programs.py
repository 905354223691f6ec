"""Generate kernels that use C++ objects, and compare each with the same text run as Python.

As a script it checks many on a GPU, or with --cpu on `machine`:

    python tests/header/programs.py numba.cuda --count 1000 --jobs 8
"""

import argparse
import collections
import concurrent.futures
import copy
import importlib
import multiprocessing
import random
import sys
import types
import warnings

import machine
import numpy as np

import numba_lto

CELLS, INPUTS, BATCH = 3, (0, 5, 10, 23), 25
HEADER = numba_lto.Header.from_string("""
struct Point {
  int x, y;
  __device__ void add(int n) { x = (x + n) % 1000; }
  __device__ int* where() { return &y; }
  __device__ Point& self() { return *this; }
  __device__ int& operator[](int i) { return i % 2 ? y : x; }
  __device__ Point& operator+=(const Point& p) { x = (x + p.y) % 1000; return *this; }
};
inline __device__ Point operator+(Point a, const Point& b) {
  return {(a.x + b.x) % 1000, (a.y + 2 * b.y) % 1000};
}
inline __device__ Point operator*(int n, Point p) { return {n * p.x % 1000, p.y}; }
inline __device__ bool operator<(Point a, Point b) { return a.x < b.x; }
struct Pair {
  Point p, q;
  __device__ Point& operator[](int i) { return i % 2 ? q : p; }
};
struct Box { char tag; Pair pair; double weight; };
struct Stack {
  int items[2], *top;
  __device__ Stack(int n) : items{n, n + 1}, top(items) {}
  __device__ Stack(const Stack& s)
    : items{s.items[0], s.items[1]}, top(items + (s.top - s.items)) {}
  __device__ void turn() { *top += 3; top = top == items ? items + 1 : items; }
  __device__ int peek() const { return *top + 7 * items[0]; }
};
inline __device__ Point step(Point p) { return {(3 * p.x + p.y) % 1000, (p.x + 1) % 1000}; }
inline __device__ void bump(Point& p) { p.y = (p.y + 11) % 1000; }
template <class P> __device__ void nudge(P&& p) { p.x = (p.x + 17) % 1000; }
inline __device__ Point& larger(Point& a, Point& b) { return a.x < b.x ? b : a; }
inline __device__ bool same(const Point& a, const Point& b) { return &a == &b; }
""")
FUNCTIONS = """
def pick(a, b):
    return a if a.x < b.x else b

def advanced(p, count):
    for _ in range(count % 3):
        p = step(p)
    return p

def made(n):
    p = Point(n % 7, 2)
    return p, p

def replace(pair, p):
    old = pair.p
    pair.p = p
    return old

def fill(p):
    for _ in range(2):
        p.add(10)
        if p.x % 3 == 0:
            p = Point(1, 1)
"""


class Model:
    """Is a Python object into whose fields an assignment copies."""

    def __init__(self, *values):
        for name, value in zip(self.fields, values, strict=True):
            setattr(self, name, value)

    def __setattr__(self, name, value):
        if value is not vars(self).get(name):
            vars(self)[name] = copy.copy(value)

    def __copy__(self):
        return type(self)(*vars(self).values())

    def __getitem__(self, index):
        return getattr(self, self.fields[index % len(self.fields)])

    def __setitem__(self, index, value):
        setattr(self, self.fields[index % len(self.fields)], value)


class Point(Model):
    fields = "x", "y"

    def add(self, n):
        self.x = (self.x + n) % 1000

    def where(self):
        return PointerToY(self)

    def self(self):
        return self

    def __iadd__(self, other):
        self.add(other.y)
        return self

    def __add__(self, other):
        return Point((self.x + other.x) % 1000, (self.y + 2 * other.y) % 1000)

    def __rmul__(self, n):
        return Point(n * self.x % 1000, self.y)

    def __lt__(self, other):
        return self.x < other.x


class PointerToY:
    def __init__(self, point):
        self.point = point

    def __getitem__(self, _):
        return self.point.y

    def __setitem__(self, _, value):
        self.point.y = value


class Stack:
    def __init__(self, n):
        self.items, self.top = (n, n + 1), 0

    def turn(self):
        self.items = tuple(item + 3 * (n == self.top) for n, item in enumerate(self.items))
        self.top = 1 - self.top

    def peek(self):
        return self.items[self.top] + 7 * self.items[0]


def model_of(*fields):
    return type("Model", (Model,), {"fields": fields})


Cells = model_of(*(f"cell{index}" for index in range(CELLS)))
CLASSES = {"Point": Point, "Stack": Stack, "Pair": model_of("p", "q")}
CLASSES["Box"] = model_of("tag", "pair", "weight")
MODELS = {
    "step": lambda p: Point((3 * p.x + p.y) % 1000, (p.x + 1) % 1000),
    "bump": lambda p: setattr(p, "y", (p.y + 11) % 1000),
    "nudge": lambda p: p.add(17),
    "larger": lambda a, b: b if a.x < b.x else a,
    "same": lambda a, b: a is b,
}


class Writer:
    """Writes one program. Each has a few names and some kinds of statements, so that they meet."""

    def __init__(self, seed):
        self.random, self.loops = random.Random(seed), []
        self.names = "abcd"[: self.random.randint(2, 4)]
        extras = ["fields", "cells", "tuples", "pointers", "stacks", "functions", "operators"]
        self.has = set(self.random.sample(extras, self.random.randint(1, 4)))

    def one(self, always, **groups):
        """Choose a text, and fill in its ``{point}`` and the like."""
        text = self.random.choice(
            [*always, *(t for g in groups if g in self.has for t in groups[g])]
        )
        parts = text.replace("}", "{").split("{")
        return "".join(getattr(self, part)() if n % 2 else part for n, part in enumerate(parts))

    def name(self):
        return self.random.choice(self.names)

    def digit(self):
        return str(self.random.randint(1, 9))

    def number(self):
        return self.one(["{digit}", "n", "{name}.x", "{name}.y", *self.loops])

    def pair(self):
        return self.one(["s", "s", "t", "box.pair"])

    def place(self):
        cells = ["cells[{number} % 3]", "cells[{digit} % 3]", "cells[-1]"]
        return self.one([], fields=["{pair}.p", "{pair}.q", "{pair}[{number}]"], cells=cells)

    def point(self):
        return self.one(
            [*["{name}"] * 6, "Point({number}, {digit})", "step({name})", "step({point})",
             "copy.copy({point})", "larger({name}, {point})", "{name}.self()",
             "({point} if {condition} else {point})"],
            fields=["{place}"] * 3, cells=["{place}"] * 3, tuples=["both[0]", "both[1]"],
            functions=["pick({point}, {name})", "advanced({point}, {number})"],
            operators=["({name} + {point})", "({digit} * {name})"],
        )  # fmt: skip

    def condition(self):
        always = ["({number} + n) % 2 == 0", "({number} + n) % 3 != 0", "{name} is {name}"]
        return self.one([*always, "same({name}, {name})"], operators=["{name} < {name}"])

    def simple(self):
        places = ["{place} = {point}", "{place}.add({number})", "{name} = {place}", "{swap}"]
        return self.one(
            [*["{name} = {point}"] * 5, "{replaced}", "{replaced}",
             "{name}, {name} = {name}, {name}",
             "{name}.add({number})", "{point}.y = {number}", "bump({name})", "nudge({name})",
             "h = (h * 31 + {point}.x) % 1000003"],
            fields=[*places, "s = t", "s, t = t, s", "t = Pair({point}, {name})",
                    "box.pair = {pair}", "s = box.pair"],
            cells=places,
            tuples=["both = {point}, {point}", "{name}, {name} = both",
                    "both = both[1], step(both[0])"],
            pointers=["pointer = {point}.where()", "pointer[0] = {number}", "h += pointer[0]"],
            stacks=["k = Stack({number})", "k, m = m, k", "m = k", "k.turn()", "m = copy.copy(k)"],
            functions=["fill({name})", "{name}, {name} = made({number})",
                       "{name} = replace(s, {point})"],
            operators=["{name} += {point}", "{name}[{number}] = {digit}", "s.q += {name}"],
        )  # fmt: skip

    def replaced(self):
        return "{0} = step({0})".format(self.name())

    def swap(self):
        return "{0}, {1} = {1}, {0}".format(self.place(), self.place())

    def block(self, count, depth):
        for _ in range(count):
            kind = self.random.random() if depth < 3 else 1
            if kind < 0.17:
                self.loops.append(f"i{depth}")
                yield f"for i{depth} in range((n + {self.digit()}) % 4):"
                yield from self.indented(depth)
                if self.random.random() < 0.2:
                    yield f"    if {self.condition()}:"
                    yield f"        {self.random.choice(['break', 'continue'])}"
                    yield f"    {self.simple()}"
                self.loops.pop()
            elif kind < 0.3:
                yield f"if {self.condition()}:"
                yield from self.indented(depth)
                if self.random.random() < 0.4:
                    yield "else:"
                    yield from self.indented(depth)
            else:
                yield self.simple()

    def indented(self, depth):
        return [f"    {line}" for line in self.block(self.random.randint(1, 3), depth + 1)]

    def program(self, slot):
        """Return a function that leaves a sum in ``out[slot]``, and changes ``records[slot]``."""
        body = list(self.block(self.random.randint(4, 7), 0))
        words = set(" ".join(body).translate(str.maketrans(".,()[]", "      ")).split())
        made = {name: f"Point(n + {3 * n}, {n})" for n, name in enumerate(self.names)}
        read = {name: f"{name}.x + 7 * {name}.y" for name in self.names}
        for name, start, end in [
            ("s", "Pair(Point(4, 5), b)", "s.p.x + 3 * s.q.x + 5 * s.p.y + 7 * s.q.y"),
            ("t", "Pair(a, Point(6, n))", "t.p.x + 3 * t.q.x + 5 * t.p.y + 7 * t.q.y"),
            ("box", "Box(1, Pair(b, a), 0.5)", "box.pair.p.x + 3 * box.pair.q.x + box.pair.q.y"),
            ("cells", "numba_lto.view(records, Point)", "0"),
            ("both", "a, Point(8, 9)", "both[0].x + 3 * both[1].y"),
            ("pointer", "b.where()", "pointer[0]"),
            ("k", "Stack(n)", "k.peek()"),
            ("m", "Stack(2)", "m.peek()"),
        ]:
            if name in words:
                made[name], read[name] = start, end
        # A name that is not read at the end lets its object move.
        ends = [
            f"h = (h * 31 + {text}) % 1000003"
            for text in read.values()
            if self.random.random() < 0.8
        ]
        lines = ["h = 0", *(f"{name} = {text}" for name, text in made.items()), *body, *ends]
        return "def program(out, records, n):\n" + "".join(
            f"    {line}\n" for line in [*lines, f"out[{slot}] = h"]
        )


def fresh_records():
    return np.array([(3 * n + 1, n) for n in range(CELLS)], HEADER.type("Point").dtype)


def in_python(text, slot, n):
    cells, out = Cells(*(Point(*record) for record in fresh_records().tolist())), {}
    scope = {**CLASSES, **MODELS, "copy": copy}
    scope["numba_lto"] = types.SimpleNamespace(view=lambda *_: cells)
    exec(FUNCTIONS + text, scope)
    scope["program"](out, None, n)
    return out[slot], [(cells[index].x, cells[index].y) for index in range(CELLS)]


def check(package, seeds, on_gpu, ltos=(True, False)):
    """Return the number of programs that were right, refused and wrong, and the wrong ones."""
    numba_lto.enable()
    warnings.simplefilter("ignore")
    cuda = importlib.import_module(package)
    errors = importlib.import_module(
        package.replace("mlir.cuda", "mlir.numba_cuda") + ".core.errors"
    )
    scope = {name: HEADER.type(name) for name in CLASSES} | {"copy": copy, "numba_lto": numba_lto}
    scope |= {name: HEADER.function(name) for name in MODELS}
    functions = {}
    exec(FUNCTIONS, scope, functions)
    scope |= {name: cuda.jit(device=True)(function) for name, function in functions.items()}
    example = np.zeros(len(seeds), np.int64), fresh_records(), np.int64(0)
    typeof = importlib.import_module(errors.__name__.replace("core.errors", "typing.typeof")).typeof
    counts, texts, wrong = collections.Counter(), {}, []
    for slot, seed in enumerate(seeds):
        exec(text := Writer(seed).program(slot), scope)
        try:
            scope[f"program{slot}"] = cuda.jit([tuple(map(typeof, example))], device=True)(
                scope["program"]
            )
            texts[slot] = text
        except errors.TypingError as error:
            assert "still be in use" in str(error), f"seed {seed}:\n{text}\n{error}"
            counts["refused"] += 1
    calls = "".join(
        f"    if slot == {slot}:\n        program{slot}(out, records, n)\n" for slot in texts
    )
    exec(f"def kernel(out, records, n, slot):\n{calls}", scope)
    failed = set()
    for lto in ltos:
        kernel = cuda.jit(lto=lto)(scope["kernel"])
        modules = on_gpu or machine.modules_of(kernel, (*example, np.int64(0)))
        cpu = on_gpu or machine.Machine(*modules)
        for slot, n in ((slot, n) for slot in texts for n in INPUTS):
            given = np.zeros(len(seeds), np.int64), fresh_records(), np.int64(n), np.int64(slot)
            kernel[1, 1](*given) if on_gpu else cpu.launch(kernel, *given)
            found, expected = (given[0][slot], given[1].tolist()), in_python(texts[slot], slot, n)
            if found != expected and slot not in failed:
                failed.add(slot)
                wrong.append(
                    f"seed {seeds[slot]}, n={n}, lto={lto}: {found} for {expected}\n{texts[slot]}"
                )
    return counts + collections.Counter(right=len(texts) - len(failed), wrong=len(failed)), wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", choices=["numba.cuda", "numba_cuda_mlir.cuda"])
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--cpu", action="store_true")
    given = parser.parse_args()
    seeds = range(given.first, given.first + given.count)
    total = collections.Counter()
    with concurrent.futures.ProcessPoolExecutor(
        given.jobs, multiprocessing.get_context("spawn")
    ) as pool:
        batches = (seeds[start : start + BATCH] for start in range(0, len(seeds), BATCH))
        for future in [
            pool.submit(check, given.package, batch, not given.cpu) for batch in batches
        ]:
            counts, wrong = future.result()
            total += counts
            print(*wrong[:2], sep="\n", end="")
    print(
        f"{given.package}, with and without LTO:",
        *(f"{total[k]} {k}" for k in ("right", "refused", "wrong")),
    )
    return bool(total["wrong"]) or total["refused"] > 0.15 * given.count


if __name__ == "__main__":
    sys.exit(main())
