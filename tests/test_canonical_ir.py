"""Renaming must never make different programs equal."""

import random
import re

import llvmlite.binding as llvm
import order_sensitive
import pytest
from numba import cuda

from numba_lto.cache.canonical_ir import canonicalize
from numba_lto.host import frontend


@pytest.fixture(scope="module")
def lowered():
    options = frontend.kernel_options(cuda.jit(order_sensitive.calls))
    return frontend.lower(options, order_sensitive.FLOATS, (9, 0))


def canonical(lowered, modules):
    return canonicalize(modules, lowered.result.fndesc.llvm_func_name)[0]


def test_it_is_valid_ir_and_a_fixed_point(lowered):
    for module in lowered.ir.modules:
        llvm.parse_assembly(module).verify()
    assert canonicalize(lowered.ir.modules, lowered.ir.entry_name)[0] == list(lowered.ir.modules)


def test_the_order_of_modules_does_not_matter(lowered):
    kernel, *others = lowered.original_modules
    assert canonical(lowered, [kernel, *others[::-1], *others]) == list(lowered.ir.modules)


@pytest.mark.parametrize(
    "token",
    [
        r'(?<=label )%"[^"]+"',
        r'(?<=\* )%"[^"]+"(?=\n)',
        r'(?<=call i32 )@"_Z[^"]+"',
        r'(?<=call i32 )@"[fg]"',
        r"(?<=i64 )-?\d+",
    ],
)
def test_changing_any_one_operand_changes_the_text(lowered, token):
    chance = random.Random(0)
    kernel, *others = lowered.original_modules
    uses = list(re.finditer(token, kernel))
    for _ in range(20):
        use = chance.choice(uses)
        other = chance.choice([match[0] for match in uses if match[0] != use[0]])
        changed = kernel[: use.start()] + other + kernel[use.end() :]
        assert canonical(lowered, [changed, *others]) != list(lowered.ir.modules)


def test_strings_and_external_names_are_left_alone():
    module = """
@"text" = internal constant [9 x i8] c"_Z1kB2v7B"
@"_cudapy_smem_9" = external global [0 x i8]
declare void @"_Z1kB2v1B1x"()
define void @"_Z1kB2v7B1x"(i32 %".l0")
{
entry:
  call void asm "{
loop:
bra loop; }", ""()
  call void @"_Z1kB2v1B1x"()
  ret void
}
"""
    (text,), entry = canonicalize([module], "_Z1kB2v7B1x")
    assert entry not in ("_Z1kB2v7B1x", "_Z1kB2v1B1x")
    for kept in 'c"_Z1kB2v7B"', "_cudapy_smem_9", "\nloop:\n", 'call void @"_Z1kB2v1B1x"':
        assert kept in text
    llvm.parse_assembly(text).verify()


def test_dynamic_shared_memory_gets_the_same_name_each_time():
    def kernel(a):
        a[0] = cuda.shared.array(0, "float32")[1]

    options = frontend.kernel_options(cuda.jit(kernel))
    first, second = (frontend.lower(options, order_sensitive.FLOATS, (9, 0)) for _ in range(2))
    assert first.ir == second.ir
