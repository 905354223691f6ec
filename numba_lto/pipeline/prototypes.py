"""Compare each declared function with the definition that is being linked."""

import re
from collections.abc import Callable, Sequence

from ..binaries import ptx
from ..binaries.model import Kind
from ..errors import PrototypeError
from .checks import Checked
from .probe import Prototype, Shape
from .request import Declaration, Input
from .sources import CompiledSource

_CXX_TYPES = {
    "i1": "bool",
    "i8": "char",
    "i16": "short",
    "i32": "int",
    "i64": "long long",
    "half": "__half",
}


def check(
    declarations: Sequence[Declaration],
    compiled: Sequence[CompiledSource],
    checked: Sequence[Checked],
    defines: Callable[[Input, str], bool],
) -> set[str]:
    """Return the names that were found to match.

    `defines(source, name)` tells an external definition from a declaration or a local function.
    """
    found: dict[str, list[tuple[Input, Prototype]]] = {}
    for source in compiled:
        for name, prototype in source.prototypes.items():
            found.setdefault(name, []).append((source.code, prototype))
    for item in checked:
        if not item.input.builtin and item.input.source is None:
            for code in item.codes:
                image = code.image() if code.kind is Kind.PTX else None
                for function in ptx.defined_functions(image or b""):
                    found.setdefault(function.name, []).append((item.input, _from_ptx(function)))

    matched = set()
    for declaration in declarations:
        for origin, prototype in found.get(declaration.name, ()):
            problem = _difference(declaration, prototype, exact=origin.source is not None)
            if problem is None:
                matched.add(declaration.name)
            elif origin.source is None or defines(origin.source, declaration.name):
                raise mismatch(declaration, origin.label, prototype.text, problem)
    return matched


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
    return Shape("f", size) if size else Shape("s", 0)


def _from_ptx(function: ptx.Function) -> Prototype:
    def shape(parameter: ptx.Parameter) -> Shape:
        return Shape("s" if parameter.aggregate else "?", parameter.size)

    def spelled(parameter: ptx.Parameter) -> str:
        return f".b8[{parameter.size}]" if parameter.aggregate else f".b{parameter.size * 8}"

    result = f"({spelled(function.result)}) " if function.result else ""
    return Prototype(
        f".func {result}{function.name}({', '.join(map(spelled, function.parameters))})",
        shape(function.result) if function.result else Shape("v", 0),
        tuple(map(shape, function.parameters)),
    )


def _agree(expected: Shape, found: Shape) -> bool:
    kinds = {expected.kind, found.kind}
    if "v" in kinds:
        return kinds == {"v"}
    if expected.size == 0:
        return True
    if found.kind == "?":  # PTX widens small integers, and does not say what is a float
        return max(expected.size, 4) == max(found.size, 4)
    return expected.size == found.size and (len(kinds) == 1 or "s" in kinds or kinds == {"i", "p"})


def _difference(declaration: Declaration, found: Prototype, *, exact: bool) -> str | None:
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
        if slot and expected_slot and slot.size > 1 and not _agree(expected_slot, slot):
            return "the first parameter, which receives the result, points to another type"
        return None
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
        end = -(-offset // field) * field + field
        if end > size:
            break
        offset, alignment = end, max(alignment, field)
        del remaining[0]
    return offset > 0 and -(-offset // alignment) * alignment == size
