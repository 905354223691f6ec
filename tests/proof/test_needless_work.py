"""Proofs fall back, read and keep no more than they must."""

import ctypes
import gc
import importlib.util
import logging
import operator
import sys
import weakref
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from numba import cuda, float32
from numba.cuda import extending
from support import build, multiplies_by

from numba_lto.host.numba_core import history
from numba_lto.host.numba_cuda.proof_rules import HISTORY, RULES
from numba_lto.proof import purity, values, vouching
from numba_lto.proof.walk import Walk

FACTOR = 3


def overloaded(typer, extending=extending):
    def stub(x):
        raise NotImplementedError

    extending.overload(stub)(typer)
    return stub


def calling(function):
    def kernel(a):
        a[0] = function(a[1])

    return cuda.jit(kernel)


def unprovable_calling(function):
    def kernel(a):
        alias = operator
        a[0] = alias.pos(function(a[1]))

    return cuda.jit(kernel)


def hits(make, runs):
    """Say whether a second copy of the kernel hits."""
    build(make())
    kernel = make()
    runs()
    build(kernel)
    return runs() == {}


def test_an_overload_that_the_cpu_has_used_hits(runs):
    def make():
        twice = overloaded(lambda x: lambda x: x * 2, numba.extending)
        assert numba.njit(lambda x: twice(x))(1) == 2
        return calling(twice)

    assert hits(make, runs)


def test_a_module_that_is_named_as_a_standard_one_is_the_programs(tmp_path, monkeypatch, runs):
    (tmp_path / "wave.py").write_text("def typer(x): return lambda x: x * 2")
    spec = importlib.util.spec_from_file_location("wave", tmp_path / "wave.py")
    monkeypatch.setitem(sys.modules, "wave", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    assert hits(lambda: calling(overloaded(module.typer)), runs)


def test_the_structs_and_casts_of_numba_cuda_mlir_hit(runs):
    mlir = pytest.importorskip("numba_cuda_mlir.cuda")
    from numba_cuda_mlir import types
    from numba_cuda_mlir.cuda.experimental import struct

    pair = struct([("a", types.float32), ("b", types.float32)], name="NeedlessPair")

    def kernel(a):
        made = pair()
        made.a = a[1]
        ctypes.cast(a, ctypes.POINTER(ctypes.c_float))[0] = made.a

    assert hits(lambda: mlir.jit(kernel), runs)


def test_a_long_table_of_scalars_is_keyed(runs):
    def make(table):
        return overloaded(lambda x: (lambda by: lambda x: x * by)(float32(table[7])))

    for factor, front_ends in (3.0, 1), (5.0, 1), (3.0, 0):
        runs()
        scale = make(dict.fromkeys(range(20_000), 0.0) | {7: factor})
        assert multiplies_by(build(calling(scale)).cubin, factor)
        assert runs().get("frontend", 0) == front_ends


def test_a_table_with_many_rows_falls_back_unread(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "numba_lto")
    table, encoded, encode = {n: {"factor": n} for n in range(20_000)}, [], values.encode
    monkeypatch.setattr(values, "encode", lambda *a, **k: encoded.append(1) or encode(*a, **k))
    scale = overloaded(lambda x: (lambda by: lambda x: x * by)(float32(table[3]["factor"])))
    assert multiplies_by(build(calling(scale)).cubin, 3)
    assert "too large to be checked" in caplog.messages[-1] and len(encoded) < len(table)


def test_a_tree_of_small_objects_falls_back_unread():
    def tree(depth):
        return SimpleNamespace(factor=3, parts=[tree(depth - 1) for _ in range(8 * bool(depth))])

    walk = Walk(RULES)
    with pytest.raises(values.Unprovable, match="too large to be checked"):
        walk.add("a tree", tree(5), is_extension=True)
    walk.finish()
    assert len(walk.states) < 8**5 / 2


def test_an_unproven_compile_reads_no_extension_that_declines(monkeypatch):
    class Tile(cuda.types.Type):
        pass

    def typer(x):
        return abs if isinstance(x, Tile) else None

    extending.overload(operator.pos)(typer)
    build(unprovable_calling(abs))
    monkeypatch.setattr(purity, "check", (read := []).append)
    build(unprovable_calling(abs))
    assert typer not in read


def test_an_extension_that_ran_before_its_key_was_registered_falls_back(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "numba_lto")
    monkeypatch.setattr(vouching, "_keys", {})
    scale = overloaded(lambda x: sys.getrecursionlimit() and (lambda x: x))
    build(calling(scale))
    vouching.register_key(scale, lambda _: "the same")
    build(calling(scale))
    assert "could not be proven then" in caplog.messages[-1]


def test_the_values_of_a_hit_are_not_surveyed_without_end(monkeypatch, runs):
    monkeypatch.setattr(history, "_SURVEYS_PER_COMPILE", 2)
    monkeypatch.setattr(HISTORY, "_pending", weakref.WeakValueDictionary())
    for _ in range(2):
        build(kernel := calling(cuda.jit(device=True)(lambda x: x + 7)))
    counts = []
    for _ in range(4):
        runs()
        HISTORY.before_compile(is_proven=False)
        counts.append(runs().get("frontend", 0))
    assert kernel and counts == [0, 0, 1, 0]


def test_an_unused_extension_is_read_once(monkeypatch):
    read, check = [], purity.check
    monkeypatch.setattr(purity, "check", lambda function: read.append(function) or check(function))

    def unused(x):
        pass

    def typer(x):
        return lambda x: x

    extending.overload(unused)(typer)
    for _ in range(2):
        build(unprovable_calling(cuda.jit("f4(f4)", device=True)(lambda x: x)))
    assert read.count(typer) == 1


def test_a_value_that_was_other_only_during_an_unproven_compile_is_noticed(monkeypatch):
    def make():
        return overloaded(lambda x: (lambda by: lambda x: x * by)(float32(FACTOR)))

    scale = make()
    build(unprovable_calling(abs))
    with monkeypatch.context() as meanwhile:
        meanwhile.setitem(globals(), "FACTOR", 5)
        build(unprovable_calling(scale))
    assert multiplies_by(build(calling(scale)).cubin, 5)  # as in Numba
    assert multiplies_by(build(calling(make())).cubin, 3)


def test_what_a_dropped_kernel_has_captured_is_freed():
    """numba-cuda-mlir itself frees no dispatcher."""
    jit = cuda.jit
    shared = jit(device=True)(lambda x: x + 1)

    def job(n):
        data = np.full(1024, n, np.float32)
        weights = data[:4]
        weigh = jit(device=True)(lambda x: shared(x) * weights[0])

        def kernel(a):
            a[0] = weigh(a[1]) + shared(a[2])

        build(jit(kernel))
        return weakref.ref(data)

    compiled, hit = ([job(n) for n in range(4)] for _ in range(2))
    gc.collect()
    assert sum(bool(data() is not None) for data in compiled) == 0
    assert sum(bool(data() is not None) for data in hit) <= 1
