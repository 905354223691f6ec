"""An extension's result follows from its key, and code that is not understood is never a hit."""

import dis
import inspect
import logging
import os
import sys

import numpy as np
import pytest
from numba import cuda
from support import build, multiplies_by

from numba_lto.host.numba_cuda.proof_rules import RULES
from numba_lto.proof import bytecode, guards
from numba_lto.proof.fingerprint import Fingerprint
from numba_lto.proof.values import Unprovable

PROGRAM = """
import abc, collections, functools, numpy as np
from numba import cuda
from numba.cuda import extending, types
{before}
def scale(x): pass
@extending.overload(scale)
def _(x):
    factor = types.float32({factor})
    return lambda x: x * factor
@cuda.jit
def kernel(a): a[0] = scale(a[1])
"""
LAZY = "class S:\n n = 3\n lazy = functools.cached_property(lambda self: self.n)\ns = S()\n"
# Each factor is N, which is 3 or 5, although the extension does not read N itself.
KEYED = {
    "an assigned cached property": (LAZY + "s.lazy = N", "s.lazy"),
    "an outdated cached property": (LAZY + "s.n = N\ns.lazy\ns.n = 7", "s.lazy"),
    "print options in str": ("T = np.array([1 / 3])", "len(str(T)) - 4"),
    "print options in an f-string": ("T = np.array([1 / 3])", "len(f'{T}') - 4"),
    "print options in %": ("T = np.array([1 / 3])", "len('%s' % T) - 4"),
    "an array's metadata": (
        "T = np.ones(1, np.dtype('f4', metadata={0: N}))",
        "T.dtype.metadata[0]",
    ),
    "a field's metadata": (
        "T = np.dtype([('x', np.dtype('f4', metadata={0: N}))])",
        "T['x'].metadata[0]",
    ),
    "one array or two": ("A = np.ones(1)\nB = A if N == 3 else A.copy()", "3 if A is B else 5"),
    "one tuple or two": (
        "A = (1, 2)\nB = [A if N == 3 else tuple([*A])]",
        "3 if A is B[0] else 5",
    ),
    "the order of a set": (
        "T, first = set([3, 11] if N == 3 else [11, 3]), [*set([3, 11])]",
        "3 if [*T] == first else 5",
    ),
    "a class's module": ("class S: __module__ = 'm' * N", "len(repr(S)) - 12"),
    "an attribute of a partial": ("p = functools.partial(abs)\np.n = N", "p.n"),
    "an attribute of a mapping": ("d = collections.OrderedDict()\nd.n = N", "d.n"),
}
UNPROVABLE = {
    "the base of a view": ("T = np.array([0, N])[:1]", "T.base[1]"),
    "a cached property that the extension fills": (LAZY + "s.n = N", "s.lazy"),
    "getattr under another name": ("get, name = getattr, '__doc__'\nclass S: __doc__ = str(N)",
                                   "int(get(S, name))"),
    "hasattr with a computed name": ("g = cuda.jit(lambda: 0)\nif N == 3: g.ab = 1\nb = 'b'",
                                     "3 if hasattr(g, 'a' + b) else 5"),
    "a field of a template": ("class S: __doc__ = str(N)", "int('{0.__doc__}'.format(S))"),
    "a virtual subclass": ("class S(abc.ABC): pass\nif N == 3: S.register(int)",
                           "3 if isinstance(1, S) else 5"),
    "a set of its own": ("", "[*{'a', 'b'}].index('a') * 0 + N"),
}  # fmt: skip


def program(before, factor, number):
    names = {"N": number, "__name__": "program"}
    exec(PROGRAM.format(before=before, factor=factor), names)
    return names["kernel"]


@pytest.mark.parametrize("case", [*KEYED, *UNPROVABLE])
def test_a_detail_that_an_extension_can_read_is_keyed_or_refused(case, runs):
    for number, is_hit in (3, False), (5, False), (3, case in KEYED):
        with np.printoptions(precision=number if "print" in case else 8):
            kernel = program(*(KEYED | UNPROVABLE)[case], number)
            runs()
            assert multiplies_by(build(kernel).cubin, number)
            assert ("frontend" not in runs()) == is_hit


def test_a_set_that_is_only_searched_has_one_key_in_any_order():
    def key(items):
        kernel = program(f"T = set({items})", "3 if 3 in T and 1 in {1, 2} else 5", 0)
        return Fingerprint(RULES, kernel).key_parts

    assert key([3, 11]) == key([11, 3]) != key([11, 19])


def test_the_order_of_a_set_in_an_arguments_type_is_in_the_key():
    class Tagged(cuda.types.Type):
        pass

    def key(items):
        Tagged.tags = set(items)
        return Fingerprint(RULES, cuda.jit(lambda a: None), (Tagged("tagged"),)).key_parts

    assert key([3, 11]) == key([3, 11]) != key([11, 3])


def test_an_unknown_opcode_is_unprovable():
    def kernel(a):
        pass

    unknown = bytes([dis.opmap["SETUP_ANNOTATIONS"], 0])
    kernel.__code__ = kernel.__code__.replace(co_code=kernel.__code__.co_code + unknown)
    with pytest.raises(Unprovable, match="uses SETUP_ANNOTATIONS, an opcode"):
        Fingerprint(RULES, cuda.jit(kernel))
    assert guards.Guard(kernel, lambda cls: True).classes is None


def test_ordinary_code_has_only_known_opcodes():
    for module in os, dis, logging:
        with open(module.__file__, encoding="utf-8") as file:
            code = compile(file.read(), "", "exec")
        functions = (part for part in bytecode.with_inner(code) if part.co_flags & 1)
        assert set(map(bytecode.unknown_opcode, functions)) == {None}


def test_an_untested_python_falls_back(monkeypatch, caplog, runs):
    caplog.set_level(logging.INFO, "numba_lto")
    tested = [each for each in bytecode._TESTED_PYTHONS if each != sys.version_info[:2]]
    monkeypatch.setattr(bytecode, "_TESTED_PYTHONS", tested)
    for _ in range(2):
        runs()
        assert multiplies_by(build(program("", "N", 3)).cubin, 3)
    assert runs() == {"frontend": 1} and "was not tested on cpython 3." in caplog.messages[-1]


def test_the_names_that_code_reads_are_those_that_dis_shows():
    far = "".join(f"v{n} = g{n}.a{n}.b\n " for n in range(300))
    closure = f"def f(x, y):\n {far}return lambda: [x.a.b(y) for y in v299.c]"
    for text in closure, *map(inspect.getsource, (dis, logging)):
        code, expected = compile(text, "", "exec"), []
        for part in bytecode.with_inner(code):
            chain = None
            for step in dis.get_instructions(part):
                if step.opname in bytecode._LOADS:
                    expected.append(chain := ["DEREF" not in step.opname, step.argval])
                elif chain and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                    chain.append(step.argval)
                elif step.opname != "EXTENDED_ARG":
                    chain = None
        found = {(*each[:2], *each.attributes) for each in bytecode._references_in(code)}
        assert found == set(map(tuple, expected))
