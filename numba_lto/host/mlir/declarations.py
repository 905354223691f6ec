"""The external functions that a kernel calls, as shapes."""

import re
from contextlib import suppress

from numba_cuda_mlir._mlir.dialects import llvm
from numba_cuda_mlir._mlir.ir import Type
from numba_cuda_mlir.compiler import ExternFunction
from numba_cuda_mlir.mlir_lowering import MLIRLower
from numba_cuda_mlir.numba_cuda import types
from numba_cuda_mlir.numba_cuda.core import ir
from numba_cuda_mlir.type_defs.vector_types import VectorType

from ...binaries.shapes import VOID, Class, Prototype, Shape, struct_of
from ...pipeline.request import Declaration


def describe(lower: MLIRLower, function: ExternFunction, target: ir.Var) -> Declaration | None:
    """Describe a call as the module declares it. Return None if a type's layout is not known."""
    operations = lower.mlir_gpu_module.regions[0].blocks[0].operations
    declared = next(op.type for op in operations if symbol_of(op) == function.name)
    signature, is_c = function.sig, function.abi == "c"
    # The host's own tests declare the place for the result as the result, and ignore it.
    is_ignored = isinstance(signature.return_type, types.CPointer) and not _is_read(lower, target)
    slot = types.voidptr if is_ignored else types.CPointer(signature.return_type)
    kinds = [*([] if is_c else [slot]), *signature.args]
    try:
        parameters = [
            shape
            for passed, kind in zip(declared.inputs, kinds, strict=True)
            for shape in _passed(lower, str(passed), kind)
        ]
        returned_as = signature.return_type if is_c else None
        result = _typed(lower, str(declared.results[0]), returned_as) if declared.results else VOID
    except ValueError:
        return None
    returned = "void" if signature.return_type == types.none else signature.return_type
    text = f"{returned}({', '.join(map(str, signature.args))})"
    return Declaration(function.name, function.abi, text, Prototype(result, tuple(parameters)))


def symbol_of(operation: object) -> str | None:
    attributes = getattr(operation, "attributes", {})
    return attributes["sym_name"].value if "sym_name" in attributes else None


def _is_read(lower: MLIRLower, target: ir.Var) -> bool:
    statements = [each for block in lower.blocks.values() for each in block.body]
    uses = (each for each in statements if not isinstance(each, ir.Del))
    return sum(any(var.name == target.name for var in each.list_vars()) for each in uses) > 1


def _passed(lower: MLIRLower, text: str, kind: types.Type) -> list[Shape]:
    """List an argument's parts. An array has its allocation, data, offset, shape and strides."""
    if text.startswith("memref<") and isinstance(kind, types.Array):
        data = _typed(lower, "ptr", types.CPointer(kind.dtype))
        return [_shape("ptr"), data, *[_shape("i64")] * (1 + 2 * kind.ndim)]
    return [_typed(lower, text, kind)]


def _typed(lower: MLIRLower, text: str, kind: types.Type | None) -> Shape:
    """Add what only Numba's type tells: what is pointed to, and what 16 bits mean."""
    plain = types.Number | types.Boolean | types.CPointer | VectorType
    if isinstance(kind, types.CPointer) and isinstance(kind.dtype, plain):
        with suppress(ValueError):
            pointee = _typed(lower, str(lower.get_storage_type(kind.dtype)), kind.dtype)
            return _shape(text)._replace(pointee=pointee)
    if text == "i16" and kind:
        with suppress(ValueError):
            return _shape(str(lower.get_argument_type(kind)))
    return _shape(text)


def _shape(text: str) -> Shape:
    if text.removeprefix("!llvm.").startswith("ptr"):
        return Shape(Class.POINTER, 8)
    if integer := re.fullmatch(r"[su]?i(\d+)", text):
        return Shape(Class.INTEGER, max(int(integer[1]) // 8, 1))
    if text in ("f16", "bf16"):
        return Shape(Class.HALF if text == "f16" else Class.BFLOAT, 2)
    if text in ("f32", "f64"):
        return Shape(Class.FLOAT, int(text[1:]) // 8)
    if part := re.fullmatch(r"complex<(\w+)>", text):
        return struct_of([_shape(part[1])] * 2)
    if vector := re.fullmatch(r"vector<(\d+)x(\w+)>", text):
        lanes = struct_of([_shape(vector[2])] * int(vector[1]))
        size = 1 << (lanes.size - 1).bit_length()
        return lanes._replace(size=size, alignment=size)
    if text.startswith("!llvm.struct"):
        struct = llvm.StructType(Type.parse(text))
        return struct_of((_shape(str(member)) for member in struct.body), packed=struct.packed)
    raise ValueError(text)
