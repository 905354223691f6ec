"""Compare each declared function with the definition that is being linked."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..errors import PrototypeError
from .checks import Checked
from .definitions import Definition, Definitions
from .probe import Shape
from .request import Declaration
from .sources import CompiledSource

_WRONG_SLOT = "the first parameter, which receives the result, points to another type"
_CXX_TYPES = {
    "i1": "bool",
    "i8": "char",
    "i16": "short",
    "i32": "int",
    "i64": "long long",
    "half": "__half",
}


class Verdict(NamedTuple):
    passed_as_struct: set[str]
    """These match, although the linker will object to them."""
    warnings: list[str]


def check(
    declarations: Sequence[Declaration],
    compiled: Sequence[CompiledSource],
    checked: Sequence[Checked],
    compile_again: Callable[..., CompiledSource],
) -> Verdict:
    """`compile_again` takes a source and the keywords of `compile_source`."""
    verdict = Verdict(set(), [])
    if not declarations:
        return verdict
    definitions = Definitions(compiled, checked, compile_again)
    for declaration in declarations:
        for found in definitions.of(declaration.name):
            if problem := _difference(declaration, found):
                if (confirmed := definitions.confirm(declaration.name, found)) is None:
                    continue
                found, problem = confirmed, _difference(declaration, confirmed)
            if problem:
                error = mismatch(declaration, found.origin.label, found.prototype.text, problem)
                if not _declares_the_slot(declaration, found, problem):
                    raise error
                verdict.warnings.append(
                    error.message.rpartition("\n")[0] + "\nIts result must not be used."
                )
            shapes = (found.prototype.result, *found.prototype.parameters)
            if any(shape.kind == "s" for shape in shapes):
                verdict.passed_as_struct.add(declaration.name)
    return verdict


def _declares_the_slot(declaration: Declaration, found: Definition, problem: str) -> bool:
    """``int f(T*)`` declared as returning ``CPointer(T)``, as in numba-cuda's own tests."""
    if problem != _WRONG_SLOT or not declaration.parameters[0].endswith("**"):
        return False
    return _shape(declaration.parameters[0][:-2]) == found.prototype.parameters[0].pointee


def mismatch(declaration: Declaration, where: str, found: str, problem: str) -> PrototypeError:
    name, abi = declaration.name, declaration.abi
    return PrototypeError(
        f"The definition of {name} in {where} does not match its declaration: {problem}.\n"
        f'  declared: cuda.declare_device("{name}", "{declaration.signature}", abi="{abi}")\n'
        f"  expected: {expected_text(declaration)}\n"
        f"  found:    {found}\n"
        "Change one of the two. To link them regardless, set NUMBA_LTO_CHECK_PROTOTYPES=0."
    )


def parameter_types(declaration: Declaration) -> list[str]:
    types = [_cxx_type(parameter) for parameter in declaration.parameters]
    if declaration.abi == "numba" and declaration.returns_nothing:
        types[0] = "void*"
    return types


def expected_text(declaration: Declaration) -> str:
    is_void = declaration.abi == "c" and declaration.returns_nothing
    result = "void" if is_void else _cxx_type(declaration.result)
    parameters = ", ".join(parameter_types(declaration))
    return f'extern "C" __device__ {result} {declaration.name}({parameters})'


def may_be_passed_as_struct(declaration: Declaration) -> bool:
    """The linker objects to a ``__half`` where Numba passes 16 bits, though the call works."""
    shapes = map(_shape, (declaration.result, *declaration.parameters))
    return any(shape.kind == "s" or shape.size == 2 for shape in shapes)


def _cxx_type(llvm: str) -> str:
    if llvm.endswith("*"):
        return _cxx_type(llvm[:-1]) + "*"
    if llvm.startswith(("{", "[", "<")):
        return "struct " + re.sub(r"\b(?:i\d+|half)\b", lambda m: _cxx_type(m[0]), llvm)
    return _CXX_TYPES.get(llvm, llvm)


def _shape(llvm: str) -> Shape:
    if llvm.endswith("*"):
        return Shape("p", 8, _shape(llvm[:-1]))
    if match := re.fullmatch(r"i(\d+)", llvm):
        return Shape("i", max(int(match[1]) // 8, 1))
    size = {"half": 2, "float": 4, "double": 8}.get(llvm)
    if size:
        return Shape("f", size)
    return Shape("s", _layout(llvm)[0] if llvm.startswith(("{", "[")) else 0)


def _layout(llvm: str) -> tuple[int, int]:
    """The size and alignment of an aggregate, or zeros if it is not understood."""
    if match := re.fullmatch(r"\[(\d+) x (.*)\]", llvm):
        size, alignment = _layout(match[2])
        return int(match[1]) * size, alignment
    if not re.fullmatch(r"\{.*\}", llvm):
        size = 0 if llvm.startswith(("%", "<")) else _shape(llvm).size
        return size, size
    offset, widest, depth, field = 0, 1, 0, ""
    for character in llvm[1:-1] + ",":
        depth += (character in "{[") - (character in "]}")
        if character != "," or depth:
            field += character
            continue
        size, alignment = _layout(field.strip()) if field else (0, 0)
        if not size:
            return 0, 0
        offset, widest, field = _aligned(offset, alignment) + size, max(widest, alignment), ""
    return _aligned(offset, widest), widest


def _aligned(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


def _agree(expected: Shape, found: Shape) -> bool:
    kinds = {expected.kind, found.kind}
    if "v" in kinds:
        return kinds == {"v"}
    if expected.size == 0:
        return True
    if found.kind == "?":  # PTX widens small integers, and does not say what is a float
        return max(expected.size, 4) == max(found.size, 4)
    return expected.size == found.size and (len(kinds) == 1 or "s" in kinds or kinds == {"i", "p"})


def _difference(declaration: Declaration, definition: Definition) -> str | None:
    found, exact = definition.prototype, definition.origin.source is not None
    result = _shape(declaration.result)
    parameters = [_shape(parameter) for parameter in declaration.parameters]
    is_c = declaration.abi == "c"
    if is_c and declaration.returns_nothing:
        # A void function that Numba itself compiled does return a pointer.
        result_agrees = found.result.kind == "v" or (not exact and _agree(result, found.result))
    else:
        result_agrees = _agree(result, found.result)
    problem = _parameter_difference(parameters, found.parameters)
    if problem is None and result_agrees:
        slot = None if is_c or declaration.returns_nothing else found.parameters[0].pointee
        expected_slot = parameters[0].pointee if slot else None
        if not slot or not expected_slot or _agree(expected_slot, slot):
            return None
        # A tuple or complex number may be written through a pointer to its first field.
        return None if expected_slot.kind == "s" and slot.kind != "s" else _WRONG_SLOT
    if not is_c and _parameter_difference(parameters[1:], found.parameters) is None:
        return 'it has the C ABI, so declare it with abi="c"'
    if (
        is_c
        and found.parameters
        and _parameter_difference(parameters, found.parameters[1:]) is None
    ):
        return 'it has the Numba ABI, so declare it without abi="c"'
    return problem or "the return types differ"


def _parameter_difference(expected: Sequence[Shape], found: Sequence[Shape]) -> str | None:
    miscounted = f"it takes {len(found)} parameters and Numba passes {len(expected)}"
    has_struct = any(shape.kind == "s" for shape in (*expected, *found))
    if len(expected) != len(found) and not has_struct:
        return miscounted
    remaining = list(expected)
    for number, shape in enumerate(found, 1):
        if not remaining:
            return miscounted
        if _agree(remaining[0], shape):
            del remaining[0]
        elif shape.kind != "s" or not _take_fields(remaining, shape.size):
            return f"parameter {number} has another size or class"
    return miscounted if remaining else None


def _take_fields(remaining: list[Shape], size: int) -> bool:
    """Numba passes a tuple, complex number or array field by field. Consume one struct's worth."""
    offset, alignment = 0, 1
    while remaining and remaining[0].size:
        field = remaining[0].size
        end = _aligned(offset, field) + field
        if end > size:
            break
        offset, alignment = end, max(alignment, field)
        del remaining[0]
    return offset > 0 and _aligned(offset, alignment) == size
