"""Trace a host's front end, change each thing that it touches, and check that no kernel still hits.

    python tests/traced_changes.py numba|numba_cuda_mlir [COUNT [SEED]]

Without COUNT it makes every change, with a process for each core. It prints a line of JSON, and
exits 1 if one went unnoticed.
Nothing is compiled after a change, since an equal key is what a hit is.
"""

import collections
import contextlib
import enum
import functools
import gc
import importlib
import json
import math
import multiprocessing
import os
import random
import sys
import types as python_types
import warnings

import numpy as np

import numba_lto
from numba_lto.host import hosts
from numba_lto.proof import harmless
from numba_lto.proof.fingerprint import Fingerprint
from numba_lto.proof.numba_rules import refuse_dumps
from numba_lto.proof.values import Unprovable

PACKAGES = ("numba", "numba_cuda", "llvmlite", "numba_cuda_mlir")
TABLES = (dict, list, set)
FUNCTIONS = (python_types.FunctionType, staticmethod, classmethod, property)
Pair = collections.namedtuple("Pair", "x y")
PAIR, WEIGHTS = Pair(1.5, 2), np.arange(4, dtype=np.float32)
_checks = []


class Mode(enum.IntEnum):
    FAST = 1


def kernels(cuda):
    """Return some kernels that between them use most of what the front end can do."""
    declared = cuda.declare_device("__nv_sinf", "float32(float32)", abi="c")
    halve = cuda.jit(device=True)(lambda x: x / 2)
    inlined = cuda.jit(device=True, inline="always")(lambda x: (x, -x))

    def loops(a):
        shared = cuda.shared.array(4, np.float32)
        for j in range(cuda.grid(1), a.shape[0], cuda.gridsize(1)):
            shared[j % 4] = max(a[j], abs(a[0])) if j > Mode.FAST.value else WEIGHTS[j] * PAIR.x
        cuda.syncthreads()
        cuda.atomic.add(a, 0, shared[cuda.threadIdx.x])

    def calls(a):
        first, second = inlined(halve(a[1]))
        a[0] = declared(a[2]) + math.exp(first) * np.sin(second) + int(first) ** 2

    def arrays(a):
        np.cos(a, a)
        a[1:3] = (a[0] * 1j).imag
        print(a[1])

    def checks(a):
        value = 1 if a[1] else a[2]
        a[0] = a[3] / value

    return [
        cuda.jit(fastmath=True)(loops),
        cuda.jit(lineinfo=True)(calls),
        cuda.jit(arrays),
        cuda.jit(debug=True, opt=False)(checks),
    ]


def is_hosts(module):
    return str(module).partition(".")[0] in PACKAGES


def namespace(value):
    if isinstance(value, type):
        return vars(value)
    return object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else {}


def trace(host, work):
    """Return the code that the front end ran, each with its module and its arguments."""
    calls = {}

    def note(frame, event, _):
        if event == "call" and is_hosts(frame.f_globals.get("__name__")):
            given = calls.setdefault(frame.f_code, (frame.f_globals, {}))[1]
            if len(given) < 50:
                given.update((id(value), value) for value in frame.f_locals.values())

    def lower(*arguments):
        sys.setprofile(note)
        try:
            return type(host).lower(host, *arguments)
        finally:
            sys.setprofile(None)

    host.lower = lower
    work()
    del host.lower
    return calls


def lasting_objects(modules):
    """Return the objects that a program can get from the modules through attributes alone."""
    found, level = {}, [(module.__name__, module) for module in modules]
    for _ in range(3):
        level = [
            (f"{path}.{name}", value)
            for path, owner in level
            for name, value in namespace(owner).items()
            if is_hosts(type(value).__module__) and not isinstance(value, type)
            if found.setdefault(id(value), f"{path}.{name}") == f"{path}.{name}"
        ]
    return found


def touched(calls):
    """Return each place that the traced code names, as its path, its owner and its name."""
    modules = [module for name, module in sorted(sys.modules.items()) if is_hosts(name)]
    modules = {id(vars(m)): m for m in modules if is_hosts(getattr(m, "__name__", ""))}
    lasting, places = lasting_objects(modules.values()), {}

    def visit(owner, names, depth=0):
        if isinstance(owner, python_types.ModuleType):
            owners = [(owner.__name__, owner)] if is_hosts(owner.__name__) else []
        else:
            classes = (owner if isinstance(owner, type) else type(owner)).__mro__
            named = [c for c in classes if is_hosts(c.__module__) and "<" not in c.__qualname__]
            owners = [(f"{c.__module__}.{c.__qualname__}", c) for c in named if is_named(c)]
            owners += [(lasting[id(owner)], owner)] if id(owner) in lasting else []
        for path, each in owners:
            for name in names & namespace(each).keys():
                if not name.startswith("__") or callable(vars(each)[name]):
                    places[id(each), name] = f"{path}.{name}", each, name
                if depth < 2:
                    visit(vars(each)[name], names, depth + 1)

    for code, (home, given) in calls.items():
        for owner in filter(None.__ne__, [modules.get(id(home)), *given.values()]):
            visit(owner, {*code.co_names, code.co_name})
    return sorted(places.values(), key=lambda place: place[0])


def is_named(cls):
    return getattr(sys.modules.get(cls.__module__), cls.__name__, None) is cls


def another(value):
    """Return something to put in the value's place."""
    if isinstance(value, python_types.FunctionType):
        return functools.wraps(value)(lambda *args, **named: value(*args, **named))
    if isinstance(value, bool | None):
        return not value
    if isinstance(value, int | float):
        return value + 1
    if type(value) in (str, tuple):
        return value + ("x" if isinstance(value, str) else (None,))
    return python_types.SimpleNamespace()


@contextlib.contextmanager
def replaced(owner, name):
    put = setattr if isinstance(owner, type) else lambda o, n, v: vars(o).update({n: v})
    original = vars(owner)[name]
    put(owner, name, another(original))
    try:
        yield
    finally:
        put(owner, name, original)


@contextlib.contextmanager
def altered(table):
    """Take the first entry out of the table, or put one into an empty table."""
    original = table.copy()
    if table:
        first = next(iter(table))
        table.pop(first) if isinstance(table, dict) else table.remove(first)
    else:
        table.append(1) if isinstance(table, list) else table.update({1: 1})
    try:
        yield
    finally:
        table.clear()
        table.extend(original) if isinstance(table, list) else table.update(original)


@contextlib.contextmanager
def edited(function):
    original = function.__code__
    function.__code__ = original.replace(co_consts=(*original.co_consts, "edited"))
    try:
        yield
    finally:
        function.__code__ = original


def can_be_set(owner, name):
    """Return False for such things as the members of an enum, which nobody can change."""
    try:
        with replaced(owner, name):
            return True
    except (AttributeError, TypeError):
        return False


def changes(calls, config):
    """Yield each change's kind, path and maker, and whether it is listed as harmless."""
    for path, owner, name in touched(calls):
        value = vars(owner)[name]
        if not can_be_set(owner, name):
            continue
        is_function = isinstance(value, FUNCTIONS)
        if owner is config and name.isupper():
            kind, is_listed = "setting", name in harmless.SETTINGS
        else:
            kind = "function" if is_function else "attribute"
            steps = path.split(".")
            state = steps[:-1] if is_function else steps
            is_listed = any(step in harmless.NAMES for step in steps)
            is_listed |= str(getattr(value, "__module__", "")) in harmless.MODULES
            is_listed |= any(step in harmless.STATE for step in state)
        yield kind, path, functools.partial(replaced, owner, name), is_listed
        if isinstance(value, TABLES):
            yield "table", path, functools.partial(altered, value), is_listed
    gc.collect()
    functions = [each for each in gc.get_objects() if type(each) is python_types.FunctionType]
    for function in functions:
        if function.__code__ in calls and "<" not in function.__code__.co_qualname:
            path = f"{function.__globals__['__name__']}.{function.__code__.co_qualname}"
            is_listed = any(step in harmless.NAMES for step in path.split("."))
            yield "code", path, functools.partial(edited, function), is_listed


def _run_check(number):
    return _checks[number]()


def main(package, count=None, seed=0):
    os.environ |= {"NUMBA_LTO_CACHE": "off", "NUMBA_LTO_WORKERS": "0"}
    warnings.simplefilter("ignore")
    numba_lto.enable()
    cuda = importlib.import_module(f"{package}.cuda")
    plain = cuda.jit(lambda a: None)
    host = hosts.of(plain)
    rules = sys.modules[type(host).__module__].RULES

    def key():
        refuse_dumps(rules.config)
        return Fingerprint(rules, plain).key_parts

    def build(*chosen):
        for kernel in chosen:
            numba_lto.build(kernel, "void(float32[::1])", "sm_90")

    before = key()
    build(plain)
    calls = trace(host, lambda: build(*kernels(cuda)))
    assert key() == before, "compiling has changed the key"
    found = sorted(changes(calls, rules.config), key=lambda change: change[:2])
    kinds = collections.Counter(change[0] for change in found)
    if count:
        chance = random.Random(int(seed))
        groups = [[change for change in found if change[0] == kind] for kind in kinds]
        found = [c for group in groups for c in chance.sample(group, min(len(group), int(count)))]

    def check(path, change, is_listed):
        with change():
            try:
                outcome = "missed" if key() != before else "harmless" if is_listed else "unnoticed"
            except Unprovable:
                outcome = "fell back"
            except Exception:
                outcome = "broke the host"
        assert key() == before, f"undoing the change of {path} has not restored the key"
        return outcome

    _checks[:] = (functools.partial(check, *change[1:]) for change in found)
    if count:
        results = [each() for each in _checks]
    else:
        with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
            results = pool.map(_run_check, range(len(found)))
    outcomes = collections.Counter(results)
    unnoticed = [f"{c[0]} {c[1]}" for c, r in zip(found, results, strict=True) if r == "unnoticed"]
    print(json.dumps({"found": kinds, "outcomes": outcomes, "unnoticed": unnoticed}))
    return bool(unnoticed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
