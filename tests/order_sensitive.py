"""Kernels whose raw IR holds counters, addresses and hashes. Prints their digests."""

import hashlib
import math
import random

import numpy as np
from numba import cuda, float32, types
from support import F_SOURCE, source

import numba_lto
from numba_lto.binaries.model import Arch
from numba_lto.host.numba_cuda.adapter import HOST
from numba_lto.kernels import routes

numba_lto.enable()
f = cuda.declare_device(
    "f", "f4(f4)", link=[cuda.CUSource(F_SOURCE), cuda.CUSource(source(3, "h"))]
)
g = cuda.declare_device("g", "f4(f4)", link=cuda.CUSource(source(5, "g")))
TABLE = np.arange(4.0)
FLOATS, HALVES = (float32[::1],), (types.float16[::1],)


@cuda.jit(device=True)
def leaf(x):
    return max(abs(x), round(x)) + abs(complex(x, 1) ** 3) + np.float32(x).view(np.int32)


@cuda.jit(device=True, inline="always")
def inlined(x):
    total = 0.0
    for i in range(3):
        total = total + i if x > i else leaf(total)
    return total


@cuda.jit(device=True)
def shared(x):
    tile = cuda.shared.array(8, float32)
    tile[cuda.threadIdx.x] = x
    return tile[0] + tile.sum()


def calls(a):
    a[0] = leaf(a[1]) + inlined(a[2]) + inlined(a[3]) + f(a[4]) + g(a[5]) + a.sum() + shared(a[0])


def same_overloads(a):
    a[0] = a.sum() + shared(a[1]) + abs(complex(a[0], 1) ** 3) + divmod(a[0], a[1])[0]


def text_and_tables(a):
    print("text", a[0])
    a[0] = cuda.const.array_like(TABLE)[int(a[1])] + len("abc") + (a[2] if a[0] else len(b"xy"))


def record(r):
    r[0].a = first_field(r[1])


@cuda.jit(device=True)
def first_field(r):
    return r.a


def divides(a):
    a[0] = a[1] / a[2]


def half_maths(a):
    a[0] = cuda.fp16.hsqrt(a[1]) + cuda.fp16.hexp(a[2]) / a[3]


def reassigns(a):
    x = 1
    if a[0] > 0:
        x = math.sin(a[1])
    a[0] = x + inlined(a[1])


def syncs(a):
    a.reshape((2, 2))[1, 1] = 3
    cuda.cg.this_grid().sync()


def applies(function, a):
    a[0] = function(a[1])


def main(seed):
    debug = {"debug": True, "opt": False}
    jobs = [
        *((calls, FLOATS, options) for options in ({}, {"lto": False}, {"lineinfo": True})),
        *((same_overloads, FLOATS, options) for options in ({}, {"fastmath": True})),
        *((record, (np.zeros(2, [("a", kind)]),), {"lto": False}) for kind in ("f4", "i8")),
        *((kernel, HALVES, {"lto": False}) for kernel in (divides, half_maths)),
        (text_and_tables, FLOATS, {}),
        (reassigns, FLOATS, debug),
        (syncs, FLOATS, {}),
        (applies, (leaf, np.zeros(2)), {"lto": False}),
    ]
    numbered = list(enumerate(jobs))
    random.Random(seed).shuffle(numbered)
    lines = []
    for number, (function, signature, options) in numbered:
        kernel = cuda.jit(**options)(function)
        argtypes = HOST.argument_types(kernel, signature)
        built = routes.provide(HOST, kernel, argtypes, Arch(90, "a"), is_launch=False)
        keyed = [*built.request.ir.modules, *(item.digest for item in built.request.inputs)]
        digests = (
            hashlib.sha256(d).hexdigest() for d in (repr(keyed).encode(), built.built.linked.output)
        )
        lines.append(f"{number:02} {function.__name__} {' '.join(digests)}")
    print(*sorted(lines), sep="\n")
