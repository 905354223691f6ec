"""numba-cuda's part of ``Header``: its type for objects, and the LLVM IR of a call."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.compiler import CUDACompiler
from numba.cuda.core import imputils
from numba.cuda.datamodel import models
from numba.cuda.descriptor import cuda_target
from numba.cuda.models import register_model
from numba.cuda.vector_types import vector_types

from ...header import dialect
from . import targets

_ADDRESS = ir.IntType(8).as_pointer()
_registry = imputils.Registry("numba_lto.Header")


class CxxType(dialect.CxxType, types.Type):
    pass


def _bytes(size: int, alignment: int) -> ir.Type:
    count, bits = dialect.words(size, alignment)
    return ir.ArrayType(ir.IntType(bits), count)


@register_model(CxxType)
class _ObjectModel(models.PrimitiveModel):
    def __init__(self, manager: object, kind: CxxType) -> None:
        super().__init__(manager, kind, _ADDRESS)


@_registry.lower_cast(CxxType, CxxType)
def _same_class(context: object, builder: object, old: CxxType, new: CxxType, value: Any) -> Any:
    if old.unify(context, new) is None:
        raise DIALECT.typing_error(f"Cannot use a {old} as a {new}. Convert it in C++.")
    return value


class _Emitter:
    def __init__(self, lowerer: Any) -> None:
        self.lowerer, self._builder, self._context = lowerer, lowerer.builder, lowerer.context

    def lower(self, result: Any, expression: Any) -> Any:
        value = expression.emit(self)
        return self._context.get_dummy_value() if value is None else value

    def read(self, variable: Any) -> Any:
        return self.lowerer.loadvar(variable.name)

    def items(self, kind: Any, value: Any) -> list[Any]:
        if not isinstance(kind, types.Array):
            return list(cgutils.unpack_tuple(self._builder, value, len(kind)))
        array = self._context.make_array(kind)(self._context, self._builder, value)
        extents = cgutils.unpack_tuple(self._builder, array.shape)
        return [self._builder.bitcast(array.data, _ADDRESS), *extents]

    def pack(self, kind: Any, items: Sequence[Any]) -> Any:
        return self._context.make_tuple(self._builder, kind, items)

    def slot(self, size: int, alignment: int) -> Any:
        with self._builder.goto_entry_block():
            slot = self._builder.alloca(_bytes(size, alignment))
            slot.align = alignment
            return self._builder.bitcast(slot, _ADDRESS)

    def copy(self, target: Any, source: Any, size: int, alignment: int) -> None:
        kind = _bytes(size, alignment).as_pointer()
        to, at = (self._builder.bitcast(each, kind) for each in (target, source))
        self._builder.store(self._builder.load(at), to)

    def store(self, kind: Any, value: Any, address: Any) -> None:
        data = self._context.get_value_as_data(self._builder, kind, value)
        self._builder.store(data, self._builder.bitcast(address, data.type.as_pointer()))

    def load(self, kind: Any, address: Any) -> Any:
        typed = self._builder.bitcast(address, self._context.get_data_type(kind).as_pointer())
        return self._context.get_data_as_value(self._builder, kind, self._builder.load(typed))

    def _function(self, symbol: str, count: int) -> ir.Function:
        kind = ir.FunctionType(ir.VoidType(), [_ADDRESS] * count)
        return cgutils.get_or_insert_function(self._builder.module, kind, symbol)

    def call(self, symbol: str, addresses: Sequence[Any]) -> None:
        function = self._function(symbol, len(addresses))
        self._builder.call(function, addresses, attrs=["alwaysinline"])

    def link(self, item: object) -> None:
        self._context.active_code_library.add_linking_file(item)

    def define_callback(self, symbol: str, dispatcher: Any, signature: Any) -> None:
        # Being asked about a call makes it compile itself for the current architecture.
        dispatcher.get_call_template(signature.args, {})
        compiled = dispatcher.overloads[signature.args]
        self._context.add_linking_libs([compiled.library])
        function, described = self._function(symbol, len(signature.args) + 1), compiled.fndesc
        if not function.is_declaration:
            return
        function.linkage = "weak_odr"
        function.attributes.add("alwaysinline")
        inner = _Emitter(self.lowerer)
        builder = inner._builder = ir.IRBuilder(function.append_basic_block())
        arguments = [*map(inner.load, signature.args, function.args[1:])]
        callee = described.declare_function(builder.module)
        status, result = described.call_conv.call_function(
            builder, callee, described.restype, described.argtypes, arguments
        )
        if status is not None:
            # An exception cannot pass through C++. Where it would be reported, the launch fails.
            flags = self.lowerer.flags
            ending = "trap;" if flags.debuginfo and not flags.dbg_directives_only else "exit;"
            with builder.if_then(status.is_error, likely=False):
                builder.asm(ir.FunctionType(ir.VoidType(), []), ending, "~{memory}", [], True)
        if signature.return_type != types.void:
            inner.store(signature.return_type, result, function.args[0])
        builder.ret_void()


cuda_target.target_context.install_registry(_registry)
DIALECT = dialect.Dialect(
    targets.TOOLKIT, cuda_target, CxxType, _Emitter, vector_types, lambda _: CUDACompiler
)
