"""Prototypes as messages show them."""

from ....binaries.shapes import VOID, Class, Prototype, Shape, aligned, fields_at
from ....errors import PrototypeError
from ...request import Declaration

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long", 16: "__int128"}
_NAMED = {Class.BOOLEAN: "bool", Class.HALF: "__half", Class.BFLOAT: "__nv_bfloat16"}


def mismatch(declaration: Declaration, where: str, found: str, problem: str) -> PrototypeError:
    return PrototypeError(
        f"The definition of {declaration.name} in {where} does not match its declaration: "
        f"{problem}.\n{_both(declaration, found)}\n"
        "Change one of the two. To link them regardless, set NUMBA_LTO_CHECK_PROTOTYPES=0."
    )


def warning(declaration: Declaration, where: str, found: str, doubt: str) -> str:
    return (
        f"The definition of {declaration.name} in {where} may not match its declaration: "
        f"{doubt}.\n{_both(declaration, found)}"
    )


def _both(declaration: Declaration, found: str) -> str:
    name, abi = declaration.name, declaration.abi
    return (
        f'  declared: cuda.declare_device("{name}", "{declaration.signature}", abi="{abi}")\n'
        f"  expected: {expected_text(declaration)}\n"
        f"  found:    {found}"
    )


def parameter_types(declaration: Declaration) -> list[str]:
    parameters = declaration.prototype.parameters
    types = [_cxx_type(shape) for shape in parameters]
    slot = parameters[0].pointee if declaration.abi == "numba" else None
    return ["Result*", *types[1:]] if slot and slot.fields else types


def expected_text(declaration: Declaration) -> str:
    """C++ that matches the declaration."""
    result, parameters = declaration.prototype
    returned = parameters[0].pointee if declaration.abi == "numba" else result
    struct = _result_struct(returned) if returned and returned.fields else ""
    types = ", ".join(parameter_types(declaration))
    return f'{struct}extern "C" __device__ {_cxx_type(result)} {declaration.name}({types})'


def found_text(name: str, prototype: Prototype) -> str:
    """Show as much of a prototype as compiled code has told."""

    def spelled(shape: Shape) -> str:
        if shape.fields:
            return f"struct {{ {' '.join(f'{_cxx_type(field)};' for _, field in shape.fields)} }}"
        is_unknown = shape.kind in (Class.STRUCT, Class.SCALAR)
        return f"<{shape.size} bytes>" if is_unknown else _cxx_type(shape)

    return f"{spelled(prototype.result)} {name}({', '.join(map(spelled, prototype.parameters))})"


def _result_struct(struct: Shape) -> str:
    members, end = [], 0
    for number, (offset, shape) in enumerate(struct.fields or ()):
        alignment = shape.size
        while aligned(end, alignment) < offset:  # a nested tuple was padded
            alignment *= 2
        prefix = f"alignas({alignment}) " if alignment > shape.size else ""
        members.append(f"{prefix}{_cxx_type(shape)} f{number};")
        end = offset + shape.size
    return f"struct Result {{ {' '.join(members)} }}; "


def _cxx_type(shape: Shape | None) -> str:
    if shape is None or shape.kind is Class.VOID:
        return "void"
    if shape.kind is Class.POINTER:
        fields = fields_at(0, shape.pointee or VOID)
        return _cxx_type(fields[0].shape if fields else None) + "*"
    if shape.kind in _NAMED:
        return _NAMED[shape.kind]
    if shape.kind is Class.FLOAT:
        return "float" if shape.size == 4 else "double"
    return "Result" if shape.kind is Class.STRUCT else _INTEGERS[shape.size]
