"""Small modules that are linked beside LTO-IR, to read it or to keep what it defines.

LTO-IR is opaque, but the linker turns whatever is in use into PTX.
"""

import functools
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ...binaries import ptx
from ...binaries.model import Kind, Symbol
from ...errors import _NvvmError
from ...process.workers import pool
from ...toolkit import libraries, nvvm
from ...toolkit.result import Result
from ..request import Input, Target
from . import runner

_CALLER = "__numba_lto_call_"
_CALLERS = re.compile(rf"\.func {_CALLER}(\d+)\(\)\s*+\{{(.*?)\bret;".encode(), re.DOTALL)
_IDENTIFIER = re.compile(r"[A-Za-z$_][A-Za-z$_0-9]*")
_NAMED_STRUCT = re.compile(r'%"(\{[^"]*\})"')


class Call(NamedTuple):
    """A function with LLVM's types. The text ``%"{i8, float}"`` means a struct that has a name."""

    name: str
    result: str
    parameters: Sequence[str]

    def text(self) -> str:
        kind = f"{self.result} ({', '.join(self.parameters)})"
        arguments = ", ".join(f"{parameter} undef" for parameter in self.parameters)
        return f'call {self.result} bitcast (void ()* @"{self.name}" to {kind}*)({arguments})'


def user_of(names: Iterable[str], target: Target, calls: Sequence[Call] = ()) -> Input:
    """Compile a module that uses `names` and makes `calls`. It must be linked last.

    The linker crashes if a later input defines one of the names and marks it as used too.
    """
    lines = {name: f'declare void @"{name}"()' for name in sorted(names)}
    for number, call in enumerate(calls):
        name = f"{_CALLER}{number}"
        lines[name] = f"define void @{name}() {{ {call.text()} noinline ret void }}"
    used = ", ".join(f'i8* bitcast (void ()* @"{name}" to i8*)' for name in lines)
    kept = f'@llvm.used = appending global [{len(lines)} x i8*] [{used}], section "llvm.metadata"'
    return _compiled([*lines.values(), kept], target)


def weak_definitions(functions: Iterable[Call], target: Target) -> Input:
    """Compile a module that defines each function weakly, to do nothing."""
    lines = []
    for name, result, parameters in functions:
        body = "ret void" if result == "void" else f"ret {result} undef"
        lines.append(f'define weak {result} @"{name}"({", ".join(parameters)}) {{ {body} }}')
    return _compiled(lines, target)


def _compiled(lines: Sequence[str], target: Target) -> Input:
    text = "\n".join(lines)
    structs = [f'%"{body}" = type {body}\n' for body in dict.fromkeys(_NAMED_STRUCT.findall(text))]
    flags = [f"-arch={target.ir_arch.virtual}", "-gen-lto", "-opt=0"]
    library = libraries.find("nvvm")
    job = functools.partial(nvvm.compile_text, library, "".join(structs) + text, flags)
    result = pool.run(job, "compiling a stub")[0]
    if result.output is None:
        raise _NvvmError(f"NVVM could not compile a stub ({result.status}).", result.log)
    return Input("<stub>", Kind.LTOIR, result.output, builtin=True, made_by="nvvm")


def to_ptx(inputs: Sequence[Input], kept: Collection[str], target: Target, *options: str) -> Result:
    """Run the LTO step alone, and keep these functions beside those that are in use."""
    stub = [user_of(kept, target)] if kept else []
    return runner.trial([*inputs, *stub], target.arch, "-lto", "-ptx", *options)


def read(item: Input, names: Collection[str], target: Target, calls: Sequence[Call] = ()) -> Result:
    """Link the PTX of `calls`, and of what the input's LTO-IR defines among `names`."""
    # Tables that no function uses can take a third of the time.
    pruning = ["-optimize-unused-variables"] if calls else []
    result = to_ptx([item, user_of(names, target, calls)], (), target, "-O0", *pruning)
    # Some code compiles only with optimisation, which would make calls fit that do not.
    return to_ptx([item], names, target) if result.failed else result


def exact_calls(code: bytes) -> list[tuple[int, bool]]:
    """Tell for each call whether it has just the callee's types. Any other is made by address."""
    return sorted((int(n), b"callprototype" not in body) for n, body in _CALLERS.findall(code))


def defined_in(item: Input, names: Iterable[str], target: Target) -> list[Symbol]:
    """Return those of `names` that the input's LTO-IR defines."""
    wanted = set(filter(_IDENTIFIER.fullmatch, names))  # a cubin can have names that NVVM refuses
    if not wanted:
        return []
    result = read(item, wanted, target)
    symbols = ptx.defined_symbols(result.output or b"")
    if twice := runner.MULTIPLY_DEFINED.search(result.error_log):
        symbols.append(Symbol(twice[1] or twice[2], weak=False))
    return [symbol for symbol in symbols if symbol.name in wanted]
