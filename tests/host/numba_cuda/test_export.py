"""cuda.compile, compile_ptx and compile_all."""

import collections
import re

import pytest
from numba import cuda, types
from numba.cuda.extending import intrinsic
from support import F_SOURCE, build, multiplies_by

import numba_lto

Pair = collections.namedtuple("Pair", "x y")
FUNCTIONS = [lambda x: x * 2, lambda x: (x, 1), lambda x: Pair(x, x > 0), lambda x: None]


def instructions(ptx):
    return re.findall(r"(?m)^\t([a-z][\w.]+)", ptx)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_the_result_is_stocks_and_the_second_call_compiles_nothing(function, runs):
    def compile():
        return cuda.compile_ptx(function, (types.float32,), device=True, cc=(9, 0))

    first = compile()
    assert runs() == {"frontend": 1, "nvvm": 1}
    assert compile() == first and runs() == {}
    numba_lto.disable()
    ptx, return_type = compile()
    assert (instructions(ptx), return_type) == (instructions(first[0]), first[1])


def test_an_intrinsic_may_compile_a_device_function_as_a_subroutine():
    """cuda.compute wraps its operators in this way."""
    inner, signature = cuda.jit(device=True)(lambda x: x * 111), types.int32(types.int32)

    @intrinsic
    def call(context, x):
        def codegen(context, builder, _, args):
            compiled = context.compile_subroutine(builder, inner, signature, caching=False)
            return context.call_internal(builder, compiled.fndesc, signature, args)

        return signature, codegen

    ptx, _ = cuda.compile_ptx(lambda x: call(x), signature, device=True, cc=(9, 0), abi="numba")
    assert re.search(r"mul\S+\s.*, 111;", ptx)


def test_a_kernel_must_return_nothing():
    with pytest.raises(TypeError, match="void return type"):
        cuda.compile(FUNCTIONS[0], (types.float32,), device=False, abi="numba", cc=(9, 0))


def test_functions_that_look_alike_link_into_one_kernel():
    def compiled(name, factor):
        inner = cuda.jit(device=True)(lambda x: x * types.float32(factor))
        named = {"abi_info": {"abi_name": name}, "output": "ltoir", "cc": (9, 0)}
        code, _ = cuda.compile(lambda x: inner(x), "f4(f4)", **named)
        return cuda.declare_device(name, "f4(f4)", link=cuda.LTOIR(code), abi="c")

    f, g = compiled("f", 111), compiled("g", 222)

    def kernel(a):
        a[0], a[1] = f(a[2]), g(a[3])

    cubin = build(cuda.jit(kernel)).cubin
    assert multiplies_by(cubin, 111) and multiplies_by(cubin, 222)


@pytest.mark.parametrize("form", [str, lambda path: path, numba_lto.Source])
def test_compile_all_takes_what_a_kernel_takes(form, f_cu, runs):
    f_cu.with_name("k.cuh").write_text("#define K 2")
    f_cu.write_text('#include "k.cuh"\n#include <stdint.h>\n' + F_SOURCE)
    f = cuda.declare_device("f", "float32(float32)", link=form(f_cu))
    for _ in range(2):
        runs()
        codes, _ = cuda.compile_all(lambda x: f(x), "f4(f4)", cc=(9, 0), output="ltoir")
    assert len(codes) == 2 and runs() == {}
