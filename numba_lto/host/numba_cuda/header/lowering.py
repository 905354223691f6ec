"""The LLVM IR of calls into a header: each passes addresses to a generated wrapper."""

from collections.abc import Iterator, Sequence

from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.core import imputils
from numba.cuda.core.errors import TypingError
from numba.cuda.target import CUDATargetContext as Context
from numba.cuda.typing.templates import Signature

from ....header import calls, values
from ....header.calls import Call, ReturnValue
from ....header.resolution import Resolved
from ...header import Header
from . import conversions, session, typing, uses
from .objects import ADDRESS, BindingType, CalleeType, MethodType, ObjectType, stack_slot
from .units import Wrapper

registry = imputils.Registry("numba_lto.Header")
_Argument = tuple[types.Type, ir.Value]


@registry.lower(BindingType, BindingType, types.VarArg(types.Any))
def _call(
    context: Context, builder: ir.IRBuilder, signature: Signature, given: Sequence[ir.Value]
) -> ir.Value:
    binding = signature.args[0]
    arguments = list(zip(signature.args[1:], given[1:], strict=True))
    if isinstance(binding.callee, MethodType):
        arguments.insert(0, (binding.callee.owner, given[0]))
    return _emit(context, builder, binding.header, binding.found, arguments)


@registry.lower_getattr_generic(ObjectType)
def _get(
    context: Context, builder: ir.IRBuilder, owner: ObjectType, value: ir.Value, name: str
) -> ir.Value:
    if MethodType(owner, name) in session.current().methods:
        return value
    found = typing.resolve(uses.field(owner, name))
    return _emit(context, builder, owner.header, found, [(owner, value)])


@registry.lower_setattr_generic(ObjectType)
def _set(
    context: Context,
    builder: ir.IRBuilder,
    signature: Signature,
    given: Sequence[ir.Value],
    name: str,
) -> None:
    owner = signature.args[0]
    use = uses.field(owner, name)
    if not typing.resolve(use).result.is_assignable:
        raise TypingError(f"Cannot set {use.title}, which is const or an array.")
    member = uses.member_access(owner, name)
    # The cast is for an enumeration, which Python has as its number.
    text = f"void({member} = (__nl_h::__nl_plain<decltype({member})>::__nl_type)$1)"
    found = Resolved(Call(text, tuple(map(conversions.to_cxx, signature.args))), ReturnValue(None))
    _emit(context, builder, owner.header, found, list(zip(signature.args, given, strict=True)))


@registry.lower_constant(CalleeType)
def _constant(context: Context, builder: ir.IRBuilder, kind: CalleeType, value: object) -> ir.Value:
    return context.get_dummy_value()


@registry.lower_cast(ObjectType, ObjectType)
def _same_class(
    context: Context, builder: ir.IRBuilder, source: ObjectType, target: ObjectType, value: ir.Value
) -> ir.Value:
    if source.value != target.value:
        raise TypingError(f"Cannot use a {source} as a {target}. Convert it in C++.")
    return value


def _emit(
    context: Context,
    builder: ir.IRBuilder,
    header: Header,
    found: Resolved,
    arguments: Sequence[_Argument],
) -> ir.Value:
    symbol = calls.placeholder(header._contents, found)
    declarations = found.call.wrapper(symbol, found.result)
    wrapper = Wrapper(header, symbol, declarations, session.current().relied_on)
    context.active_code_library.add_linking_file(wrapper)

    result_type = conversions.to_numba(found.result.value, header)
    model = context.data_model_manager[result_type]
    is_new_object = isinstance(result_type, ObjectType) and not found.result.is_reference
    slot = model.allocate(builder) if is_new_object else _slot(context, builder, result_type)
    addresses = [slot]
    for numba_type, value in arguments:
        addresses += _addresses(context, builder, numba_type, value)
    function = _function(builder.module, symbol, len(addresses))
    builder.call(function, [builder.bitcast(a, ADDRESS) for a in addresses], attrs=["alwaysinline"])
    if found.result.value is None:
        return context.get_dummy_value()
    if isinstance(result_type, ObjectType):
        return slot if is_new_object else builder.load(slot)
    return model.from_data(builder, builder.load(slot))


def _function(module: ir.Module, symbol: str, count: int) -> ir.Function:
    kind = ir.FunctionType(ir.VoidType(), [ADDRESS] * count)
    return cgutils.get_or_insert_function(module, kind, symbol)


def _slot(context: Context, builder: ir.IRBuilder, numba_type: types.Type) -> ir.Value:
    is_object = isinstance(numba_type, ObjectType)
    return stack_slot(builder, ADDRESS if is_object else context.get_data_type(numba_type))


def _addresses(
    context: Context, builder: ir.IRBuilder, numba_type: types.Type, value: ir.Value
) -> Iterator[ir.Value]:
    """One for each of the leaves of the C++ value."""
    if isinstance(numba_type, types.BaseTuple):
        for index, item in enumerate(numba_type):
            yield from _addresses(context, builder, item, builder.extract_value(value, index))
    elif isinstance(numba_type, ObjectType):
        yield value
    elif isinstance(numba_type, types.Dispatcher):
        _define_callbacks(context, builder.module, numba_type)
        yield ADDRESS(None)
    else:
        if isinstance(numba_type, types.Array):
            data = context.make_array(numba_type)(context, builder, value).data
        else:
            data = context.get_value_as_data(builder, conversions.plain_type(numba_type), value)
        slot = stack_slot(builder, data.type)
        builder.store(data, slot)
        yield slot


def _define_callbacks(context: Context, module: ir.Module, numba_type: types.Dispatcher) -> None:
    """Define the functions through which C++ calls a device function."""
    functor = conversions.to_cxx(numba_type)
    assert isinstance(functor, values.Functor)
    results = conversions.declared_results(numba_type)
    for overload, compiled in zip(functor.overloads, results, strict=True):
        context.add_linking_libs([compiled.library])
        function = _function(module, overload.symbol, len(overload.parameters) + 1)
        if not function.is_declaration:
            continue
        function.linkage = "weak_odr"
        function.attributes.add("alwaysinline")
        builder = ir.IRBuilder(function.append_basic_block())
        description = compiled.fndesc
        places = [
            builder.bitcast(address, context.get_data_type(kind).as_pointer())
            for address, kind in zip(
                function.args, (description.restype, *description.argtypes), strict=True
            )
        ]
        arguments = [
            context.get_data_as_value(builder, kind, builder.load(place))
            for kind, place in zip(description.argtypes, places[1:], strict=True)
        ]
        # An exception cannot pass through C++, so the status is dropped.
        _, result = description.call_conv.call_function(
            builder,
            description.declare_function(module),
            description.restype,
            description.argtypes,
            arguments,
        )
        if overload.result:
            builder.store(
                context.get_value_as_data(builder, description.restype, result), places[0]
            )
        builder.ret_void()
