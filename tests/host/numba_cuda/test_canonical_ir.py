"""Renaming must never make different programs equal."""

import random
import re

import llvmlite.binding as llvm
import order_sensitive
import pytest
from numba import cuda

from numba_lto.binaries.model import Arch
from numba_lto.host.numba_cuda import lowering
from numba_lto.host.numba_cuda.adapter import HOST
from numba_lto.host.numba_cuda.canonical_ir import canonicalize


@pytest.fixture(scope="module")
def lowered():
    return lower_for_floats(cuda.jit(order_sensitive.calls))


def lower_for_floats(kernel):
    options = HOST.describe(kernel, order_sensitive.FLOATS, Arch(90)).options
    return lowering.lower(options, order_sensitive.FLOATS, (9, 0))


def canonical(lowered, modules):
    entry = lowered.fresh.result.fndesc.llvm_func_name
    as_lowered = [module.replace(lowered.ir.entry_name, entry) for module in modules]
    return canonicalize(as_lowered, entry)[0]


def test_it_is_valid_ir_and_a_fixed_point(lowered):
    for module in lowered.ir.modules:
        llvm.parse_assembly(module).verify()
    assert canonicalize(lowered.ir.modules, lowered.ir.entry_name)[0] == list(lowered.ir.modules)


def test_the_order_of_modules_does_not_matter(lowered):
    kernel, *others = lowered.fresh.modules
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
    kernel, *others = lowered.fresh.modules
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

    options = HOST.describe(cuda.jit(kernel), (), Arch(90)).options
    first, second = (lowering.lower(options, order_sensitive.FLOATS, (9, 0)) for _ in range(2))
    assert first.ir == second.ir


def test_names_that_the_user_wrote_are_kept_and_numbas_counters_are_not():
    def lower():
        @cuda.jit(device=True, inline="always")
        def inner(x):
            deep_v77_x = x + 1
            return deep_v77_x

        @cuda.jit(device=True, inline="always")
        def outer(x):
            return inner(x)

        def stepB2v7E_20at_200xabcdef_3e(a):
            pos_v77_x = outer(a[1])
            a[0] = pos_v77_x

        kernel = cuda.jit(debug=True, opt=False)(stepB2v7E_20at_200xabcdef_3e)
        return lower_for_floats(kernel).ir

    first = lower()
    assert first == lower()
    assert "stepB2v7E_20at_200xabcdef_3e" in first.entry_name
    for name in '"pos_v77_x"', '_deep_v77_x"':
        assert name in first.modules[0]


def test_only_addresses_are_renumbered_in_debug_information():
    names = "77", "x at 0x77", "discriminator-77", "discriminator-1400", "<function f at 0x7f00ab>"
    module = "\n".join(f'!DIDerivedType(name: "{name}")' for name in names)
    (text,), _ = canonicalize([module + '!DICompositeType(identifier: "1400")'], "k")
    renamed = ["discriminator-1", "<function f at 0x2>", "1"]
    assert text.split('"')[1::2] == [*names[:3], *renamed]
