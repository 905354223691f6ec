"""numba-cuda-mlir's part of ``Header``: its type for objects, and the MLIR of a call."""

from collections.abc import Sequence
from typing import Any

import numba_cuda_mlir
from numba_cuda_mlir import lowering_utilities as utilities
from numba_cuda_mlir._mlir import ir
from numba_cuda_mlir._mlir.dialects import func, llvm, memref
from numba_cuda_mlir.cuda.vector_types import vector_types_by_name
from numba_cuda_mlir.descriptor import MLIRDispatcher, mlir_target
from numba_cuda_mlir.mlir_compiler import get_compiler_class
from numba_cuda_mlir.models import PrimitiveModel, register_model
from numba_cuda_mlir.numba_cuda import types

from ...errors import ToolchainError
from ...header import dialect
from . import targets
from .declarations import symbol_of
from .hooks import NEEDS

# Earlier releases cannot translate a stored pointer to a stack slot, or give an array's address.
_RELEASES = NEEDS._replace(oldest="0.5.4")


class CxxType(dialect.CxxType, types.Type):
    def __init__(self, *arguments: Any, **named: Any) -> None:
        if not _RELEASES.admits(numba_cuda_mlir.__version__):
            fix = f'pip install "{_RELEASES.requirement}"'
            raise ToolchainError(f"Header needs a later numba-cuda-mlir. To install one: {fix}")
        super().__init__(*arguments, **named)


def _bytes(size: int, alignment: int) -> ir.Type:
    return ir.Type.parse("!llvm.array<{} x i{}>".format(*dialect.words(size, alignment)))


@register_model(CxxType)
class _ObjectModel(PrimitiveModel):
    def __init__(self, manager: object, kind: CxxType) -> None:
        super().__init__(manager, kind, llvm.PointerType.get())


class _Emitter:
    def __init__(self, lowerer: Any) -> None:
        self.lowerer = lowerer

    def lower(self, result: Any, expression: Any) -> None:
        value = expression.emit(self)
        self.lowerer.store_var(result, ir.NoneType.get() if value is None else value)

    def read(self, variable: Any) -> Any:
        return self.lowerer.load_var(variable)

    def items(self, kind: Any, value: Any) -> list[Any]:
        if not isinstance(kind, types.Array):
            return list(value)
        extents = (memref.dim(value, utilities.index_of(axis)) for axis in range(kind.ndim))
        address, integer = utilities.memref_data_pointer(value), ir.IntegerType.get_signless(64)
        return [address, *(utilities.convert(extent, integer) for extent in extents)]

    def pack(self, kind: Any, items: Sequence[Any]) -> Any:
        return tuple(items)

    def slot(self, size: int, alignment: int) -> Any:
        pointer, kind = llvm.PointerType.get(), _bytes(size, alignment)
        with self.lowerer.alloca_insertion_point():
            return llvm.alloca(pointer, utilities.i64_of(1), kind, alignment=alignment)

    def copy(self, target: Any, source: Any, size: int, alignment: int) -> None:
        llvm.store(llvm.load(_bytes(size, alignment), source), target)

    def store(self, kind: Any, value: Any, address: Any) -> None:
        value = utilities.convert(value, self.lowerer.get_mlir_type(kind))
        data = self.lowerer.as_storage(kind, value)
        if isinstance(kind, types.Complex):
            data = utilities.complex_to_llvm_struct(data)
        llvm.store(data, address)

    def load(self, kind: Any, address: Any) -> Any:
        stored = self.lowerer.get_storage_type(kind)
        if isinstance(kind, types.Complex):
            parts = llvm.load(utilities.get_llvm_struct_for_complex(stored), address)
            return utilities.llvm_struct_to_complex(parts, stored)
        return self.lowerer.from_storage(kind, llvm.load(stored, address))

    def call(self, symbol: str, addresses: Sequence[Any]) -> None:
        module = self.lowerer.mlir_gpu_module
        utilities.get_or_insert_function(symbol, _taking(len(addresses)), module)
        func.call(result=[], callee=symbol, operands_=addresses)

    def link(self, item: object) -> None:
        self.lowerer.link_external_item(item)

    def define_callback(self, symbol: str, dispatcher: Any, signature: Any) -> None:
        lowerer, module = self.lowerer, self.lowerer.mlir_gpu_module.regions[0].blocks[0]
        if symbol in map(symbol_of, module.operations):
            return

        def variable(name: object, kind: Any) -> Any:
            made = DIALECT.ir.Var(None, f"${symbol}_{name}", lowerer.func_ir.loc)
            lowerer.fndesc.typemap[made.name] = kind
            return made

        with ir.InsertionPoint(module):
            entry = func.FuncOp(symbol, _taking(len(signature.args) + 1)).add_entry_block()
        with ir.InsertionPoint(entry):
            result, *addresses = entry.arguments
            given = [*map(variable, range(len(addresses)), signature.args)]
            for each, kind, address in zip(given, signature.args, addresses, strict=True):
                lowerer.varmap[each.name] = self.load(kind, address)
            target = variable("", signature.return_type)
            value = lowerer.build_user_defined_function_call(target, dispatcher, given)
            if signature.return_type != types.void:
                self.store(signature.return_type, value, result)
            func.ReturnOp([])
        for function in module.operations:
            if function.operation.name == "func.func":
                _exit_on_raise(function)


def _taking(count: int) -> ir.FunctionType:
    return ir.FunctionType.get([llvm.PointerType.get()] * count, [])


def _exit_on_raise(function: func.FuncOp) -> None:
    """End the thread where a device function raises. The host notes the error and returns zero."""
    for block in function.regions[0].blocks:
        operations = list(block.operations)
        names = [each.operation.name for each in operations]
        raises = any(
            name == "llvm.cmpxchg" and "error_code" in str(each.operands[0].owner)
            for name, each in zip(names, operations, strict=True)
        )
        if raises and names[-1] == "func.return" and "llvm.inline_asm" not in names[-2:]:
            with ir.InsertionPoint(operations[-1]):
                llvm.inline_asm(None, [], "exit;", "~{memory}", has_side_effects=True)


def _compiler_class(dispatcher: MLIRDispatcher) -> Any:
    return get_compiler_class(dict(dispatcher.targetoptions))


DIALECT = dialect.Dialect(
    targets.TOOLKIT, mlir_target, CxxType, _Emitter, vector_types_by_name, _compiler_class
)
