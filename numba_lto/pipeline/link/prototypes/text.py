"""Prototypes as messages show them."""

from ....binaries.shapes import VOID, Class, Prototype, Shape, aligned, fields_at
from ...request import Declaration

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long", 16: "__int128"}
_NAMED = {Class.BOOLEAN: "bool", Class.HALF: "__half", Class.BFLOAT: "__nv_bfloat16"}
_NAMED |= {Class.VOID: "void", Class.STRUCT: "Result"}
_MANGLED = {"char": "c", "short": "s", "int": "i", "long long": "x", "float": "f"}
_MANGLED |= {"double": "d", "bool": "b", "void": "v"}


def mismatch(declaration: Declaration, where: str, found: str, problem: str) -> str:
    return (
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


def _parameter_types(declaration: Declaration) -> list[str]:
    types = [_cxx_type(shape) for shape in declaration.prototype.parameters]
    return ["Result*", *types[1:]] if declaration.slot and declaration.slot.fields else types


def mangled(declaration: Declaration) -> str:
    """Return the C++ name of the expected prototype, for plain types and their pointers."""
    pointers: list[str] = []
    encoded = ""
    for cxx in _parameter_types(declaration) or ["void"]:
        code = "P" * cxx.count("*") + _MANGLED.get(cxx.rstrip("*"), "v")
        if code in pointers:
            code = f"S{pointers.index(code) - 1 if pointers.index(code) else ''}_"
        elif code.startswith("P"):
            pointers.append(code)
        encoded += code
    return f"_Z{len(declaration.name)}{declaration.name}{encoded}"


def expected_text(declaration: Declaration) -> str:
    """Return C++ that matches the declaration."""
    result = declaration.prototype.result
    returned = declaration.slot or result
    struct = _result_struct(returned) if returned.fields else ""
    types = ", ".join(_parameter_types(declaration))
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


def _cxx_type(shape: Shape) -> str:
    if shape.kind is Class.POINTER:
        fields = fields_at(0, shape.pointee or VOID)
        return _cxx_type(fields[0].shape if fields else VOID) + "*"
    if shape.kind is Class.FLOAT:
        return "float" if shape.size == 4 else "double"
    return _NAMED.get(shape.kind) or _INTEGERS[shape.size]
