"""The external functions that a kernel calls, as shapes."""

import re

from numba_cuda_mlir.compiler import ExternFunction
from numba_cuda_mlir.mlir_lowering import MLIRLower
from numba_cuda_mlir.numba_cuda import types

from ...binaries.shapes import VOID, Class, Prototype, Shape, struct_of
from ...pipeline.request import Declaration


def describe(lower: MLIRLower, function: ExternFunction) -> Declaration | None:
    """As the module declares it. None if it has a type whose layout is not known."""
    operations = lower.mlir_gpu_module.regions[0].blocks[0].operations
    declared = next(op.type for op in operations if symbol_of(op) == function.name)
    signature, is_c = function.sig, function.abi == "c"
    try:
        parameters = [_shape(str(kind)) for kind in declared.inputs]
        result = _shape(str(declared.results[0])) if declared.results else VOID
    except ValueError:
        return None
    given = [*([] if is_c else [types.CPointer(signature.return_type)]), *signature.args]
    for index, kind in enumerate(given if len(given) == len(parameters) else ()):
        if isinstance(kind, types.CPointer) and isinstance(kind.dtype, types.Integer | types.Float):
            pointee = _shape(str(lower.get_storage_type(kind.dtype)))
            parameters[index] = parameters[index]._replace(pointee=pointee)
    returned = "void" if signature.return_type == types.none else signature.return_type
    text = f"{returned}({', '.join(map(str, signature.args))})"
    return Declaration(function.name, function.abi, text, Prototype(result, tuple(parameters)))


def symbol_of(operation: object) -> str | None:
    attributes = getattr(operation, "attributes", {})
    return attributes["sym_name"].value if "sym_name" in attributes else None


def _shape(text: str) -> Shape:
    if text.removeprefix("!llvm.").startswith("ptr"):
        return Shape(Class.POINTER, 8)
    if integer := re.fullmatch(r"[su]?i(\d+)|b?f(16)", text):  # C++ has halves in a short
        return Shape(Class.INTEGER, max(int(integer[1] or integer[2]) // 8, 1))
    if text in ("f32", "f64"):
        return Shape(Class.FLOAT, int(text[1:]) // 8)
    if part := re.fullmatch(r"complex<(\w+)>", text):
        return struct_of([_shape(part[1])] * 2, packed=False)
    if fields := re.fullmatch(r"!llvm\.struct<\(([^<>]+)\)>", text):
        return struct_of(map(_shape, fields[1].split(", ")), packed=False)
    raise ValueError(text)
