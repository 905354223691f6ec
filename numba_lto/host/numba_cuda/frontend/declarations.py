"""The external functions that Numba's IR calls: their shapes, and the edits that C++ needs."""

import re
from collections.abc import Sequence

from llvmlite import ir
from numba.cuda import types
from numba.cuda.core import callconv
from numba.cuda.descriptor import cuda_target

from ....binaries.shapes import VOID, Class, Prototype, Shape, struct_of
from ....pipeline.request import Declaration
from ..decorators import Extern

_WIDEST_ALIGNMENT = 64
# NVRTC gives this flag the behaviour "error" (1) and Numba "warning" (2). They must agree.
_CXX_DEBUG_FLAG, _NUMBA_DEBUG_FLAG = (f'i32 {n}, !"Debug Info Version"' for n in (1, 2))


def describe(extern: Extern) -> Declaration:
    signature, function = extern.signature, _function_type(extern)
    returns_nothing = signature.return_type == types.none
    result, parameters = _shape(function.return_type), list(map(_shape, function.args))
    if extern.abi == "c":
        result = VOID if returns_nothing else result
    else:
        slot = None if returns_nothing else _shape(function.args[0].pointee)
        parameters[0] = Shape(Class.POINTER, 8, pointee=slot)
    returned = "void" if returns_nothing else signature.return_type
    text = f"{returned}({', '.join(map(str, signature.args))})"
    return Declaration(extern.name, extern.abi, text, Prototype(result, tuple(parameters)))


def ready_to_link(module: str, externs: Sequence[Extern]) -> str:
    module = module.replace(_NUMBA_DEBUG_FLAG, _CXX_DEBUG_FLAG)
    for extern in externs:
        if f'@"{extern.name}"(' not in module:
            continue
        if extern.abi != "c":
            module = _with_aligned_slots(module, _function_type(extern).args[0].pointee)
        elif extern.signature.return_type == types.none:
            module = _without_result(module, extern.name)
    return module


def with_numba_debug_flag(module: str) -> str:
    return module.replace(_CXX_DEBUG_FLAG, _NUMBA_DEBUG_FLAG)


def _without_result(module: str, name: str) -> str:
    """Numba declares a C function that returns nothing as returning a pointer."""
    symbol = re.escape(f'@"{name}"(')
    module = re.sub(rf"(?m)^declare i8\* (?={symbol})", "declare void ", module)
    return re.sub(
        rf'(?m)^(  %"[^"]*") = call i8\* (?={symbol})',
        r"\1 = bitcast i8* null to i8*\n  call void ",
        module,
    )


def _with_aligned_slots(module: str, result: ir.Type) -> str:
    """C++ may write a tuple as a struct, such as float4, that is aligned to its whole size."""
    shape = _shape(result)
    if not shape.fields:
        return module
    alignment = min(shape.size & -shape.size, _WIDEST_ALIGNMENT)
    slot = re.escape(f" = alloca {result}")
    return re.sub(rf"(?m){slot}(?=$|, !)", rf"\g<0>, align {alignment}", module)


def _function_type(extern: Extern) -> ir.FunctionType:
    convention = callconv.CUDACABICallConv if extern.abi == "c" else callconv.CUDACallConv
    signature = extern.signature
    return convention(cuda_target.target_context).get_function_type(
        signature.return_type, signature.args
    )


def _shape(llvm: ir.Type) -> Shape:
    if isinstance(llvm, ir.PointerType):
        pointee = getattr(llvm, "pointee", None)
        is_plain = isinstance(pointee, ir.IntType | ir.FloatType | ir.DoubleType | ir.PointerType)
        return Shape(Class.POINTER, 8, pointee=_shape(pointee) if is_plain else None)
    if isinstance(llvm, ir.IntType):
        return Shape(Class.INTEGER, 1 << ((llvm.width - 1) // 8).bit_length())
    if isinstance(llvm, ir.HalfType):
        return Shape(Class.INTEGER, 2)  # C++ has its bits in an unsigned short
    if isinstance(llvm, ir.FloatType | ir.DoubleType):
        return Shape(Class.FLOAT, 4 if isinstance(llvm, ir.FloatType) else 8)
    if isinstance(llvm, ir.VoidType):
        return VOID
    return struct_of(map(_shape, llvm.elements), packed=getattr(llvm, "packed", False))
