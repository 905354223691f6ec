"""The external functions that Numba's IR calls: their shapes, and the edits that C++ needs."""

import re
from collections.abc import Sequence

from llvmlite import ir
from numba.cuda import types
from numba.cuda.core import callconv
from numba.cuda.descriptor import cuda_target

from ...binaries.shapes import VOID, Class, Field, Prototype, Shape, fields_at, struct_of
from ...pipeline.request import Declaration
from .decorators import Extern

_WIDEST_ALIGNMENT = 64
_MOST_FIELDS = 16
_SIXTEEN_BITS = {
    types.float16: Class.HALF,
    types.bfloat16: Class.BFLOAT,
    types.int16: Class.INTEGER,
    types.uint16: Class.INTEGER,
}
# NVRTC gives this flag the behaviour "error" (1) and Numba "warning" (2). They must agree.
_CXX_DEBUG_FLAG, _NUMBA_DEBUG_FLAG = (f'i32 {n}, !"Debug Info Version"' for n in (1, 2))


def describe(extern: Extern, modules: Sequence[ir.Module]) -> Declaration:
    signature, function = extern.signature, _function_type(extern)
    returns_nothing = signature.return_type == types.none
    returned_as = function.return_type if extern.abi == "c" else function.args[0].pointee
    passed = function.args if extern.abi == "c" else function.args[1:]
    result, *parameters = _with_halves(
        [VOID if returns_nothing else _shape(returned_as), *map(_shape, passed)],
        [signature.return_type, *signature.args],
    )
    if extern.abi != "c":
        # numba-cuda's own tests declare the place for the result as the result, and ignore it.
        is_ignored = result.pointee is not None and not _reads_result(modules, extern.name)
        slot = None if returns_nothing or is_ignored else result
        parameters.insert(0, Shape(Class.POINTER, 8, pointee=slot))
        result = _shape(function.return_type)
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
    """Make a C function return nothing, where Numba has declared it to return a pointer."""
    symbol = re.escape(f'@"{name}"(')
    module = re.sub(rf"(?m)^declare i8\* (?={symbol})", "declare void ", module)
    return re.sub(
        rf'(?m)^(  %"[^"]*") = call i8\* (?={symbol})',
        r"\1 = bitcast i8* null to i8*\n  call void ",
        module,
    )


def _with_aligned_slots(module: str, result: ir.Type) -> str:
    """Align each slot for a tuple to its size, since C++ may write it as a float4 or the like."""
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


def _reads_result(modules: Sequence[ir.Module], name: str) -> bool:
    """Say whether a result in Numba's ABI goes anywhere but into local variables."""
    code = [i for m in modules for f in m.functions for b in f.blocks for i in b.instructions]
    calls = {id(i): i for i in code if getattr(getattr(i, "callee", None), "name", None) == name}
    holders, count = {id(call.args[0]) for call in calls.values()}, 0
    while count < len(holders):
        count = len(holders)
        for user in code:
            if id(user) in calls or holders.isdisjoint(map(id, user.operands)):
                continue
            if isinstance(user, ir.LoadInstr) and isinstance(user.operands[0], ir.AllocaInstr):
                holders.add(id(user))
            elif isinstance(user, ir.StoreInstr) and isinstance(user.operands[1], ir.AllocaInstr):
                holders.add(id(user.operands[1]))
            else:
                return True
    return any(id(value) in holders for i in code for value, _ in getattr(i, "incomings", ()))


def _with_halves(shapes: Sequence[Shape], kinds: Sequence[types.Type]) -> list[Shape]:
    """Tell apart the scalars of 16 bits, which are all integers in LLVM's types."""
    classes = [found for kind in kinds for found in _sixteen_bits(kind)]
    if len(classes) != sum(f.shape.size == 2 for shape in shapes for f in fields_at(0, shape)):
        return list(shapes)

    def named(shape: Shape) -> Shape:
        if shape.fields is not None:
            return shape._replace(fields=tuple(Field(at, named(f)) for at, f in shape.fields))
        return shape._replace(kind=classes.pop(0)) if shape.size == 2 else shape

    return list(map(named, shapes))


def _sixteen_bits(kind: types.Type) -> list[Class]:
    if kind in _SIXTEEN_BITS:
        return [_SIXTEEN_BITS[kind]]
    inner = cuda_target.target_context.data_model_manager[kind].inner_models()
    parts = kind if isinstance(kind, types.BaseTuple) else [model.fe_type for model in inner]
    return [found for part in parts for found in _sixteen_bits(part)]


def _is_small(llvm: ir.Type | None) -> bool:
    """Say whether it is a scalar or a few numbers. Other structs may be huge or endless."""
    numbers = ir.IntType | ir.HalfType | ir.FloatType | ir.DoubleType
    if isinstance(llvm, ir.ArrayType | ir.LiteralStructType):
        return 0 < len(llvm) <= _MOST_FIELDS and all(isinstance(e, numbers) for e in llvm.elements)
    return isinstance(llvm, numbers | ir.PointerType)


def _shape(llvm: ir.Type) -> Shape:
    if isinstance(llvm, ir.PointerType):
        pointee = getattr(llvm, "pointee", None)
        return Shape(Class.POINTER, 8, pointee=_shape(pointee) if _is_small(pointee) else None)
    if isinstance(llvm, ir.IntType):
        return Shape(Class.INTEGER, 1 << ((llvm.width - 1) // 8).bit_length())
    if isinstance(llvm, ir.HalfType):
        return Shape(Class.INTEGER, 2)  # C++ has its bits in an unsigned short
    if isinstance(llvm, ir.FloatType | ir.DoubleType):
        return Shape(Class.FLOAT, 4 if isinstance(llvm, ir.FloatType) else 8)
    if isinstance(llvm, ir.VoidType):
        return VOID
    return struct_of(map(_shape, llvm.elements), packed=getattr(llvm, "packed", False))
