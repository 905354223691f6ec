"""Take a device function into its caller, so that one analysis sees all the names of an object."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .dialect import Dialect
from .resolution import RefusalError
from .variables import Variables, operation


class Body(NamedTuple):
    """Holds a function's IR for one call, with variables of its own."""

    dispatcher: Any
    blocks: dict[int, Any]
    crossings: list[Any]
    """The assignments of the parameters and, last, the phi node of the result."""


def untyped_ir(dialect: Dialect, dispatcher: Any, argument_types: Sequence[Any]) -> Any:
    """Run the host's passes on a function, up to type inference."""
    flags = copy.copy(dialect.module("core.targetconfig").ConfigStack().top())
    flags.enable_ssa = True
    contexts = dialect.target.typing_context, dialect.target.target_context
    compiler = dialect.compiler_class(dispatcher)(*contexts, None, argument_types, None, flags, {})
    state = compiler.state
    identity = dialect.module("core.bytecode").FunctionIdentity
    state.func_id = identity.from_function(dispatcher.py_func)
    state.lifted, state.lifted_from = (), None
    dialect.module("core.untyped_passes").ExtractByteCode().run_pass(state)
    (manager,) = compiler.define_pipelines()
    is_typed = ["type_inference" in each.name() for each, _ in manager.passes]
    del manager.passes[is_typed.index(True) :]
    manager.run(state)
    return state.func_ir


def take_in(caller: Variables, dispatcher: Any, statement: Any, prefix: str) -> Body:
    """Return the body for a call. The names of its variables start with `prefix`."""
    dialect, call, place = caller.dialect, statement.value, statement.loc
    ir, spread = dialect.ir, len(caller.type_of(call.vararg)) if call.vararg else 0
    before: list[Any] = []

    def computed(value: Any) -> Any:
        variable = ir.Var(statement.target.scope, f"{prefix}given{len(before)}", place)
        before.append(ir.Assign(value, variable, place))
        return variable

    items = (ir.Expr.static_getitem(call.vararg, index, None, place) for index in range(spread))
    signature = inspect.signature(dispatcher.py_func)
    try:
        bound = signature.bind(*call.args, *map(computed, items), **dict(call.kws)).arguments
    except TypeError as error:
        raise RefusalError(f"Cannot call {dispatcher.py_func.__qualname__}: {error}.") from None
    given, known = [], []
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            given.append(computed(ir.Expr.build_tuple(list(bound.get(name, ())), place)))
        else:
            given.append(bound.get(name) or computed(ir.Global(name, parameter.default, place)))
        # The host prunes the branches on `is None` by the types. No other type is final yet.
        is_absent = caller.is_none(given[-1]) if name in bound else parameter.default is None
        known.append(dialect.types.none if is_absent else dialect.types.pyobject)
    blocks = untyped_ir(dialect, dispatcher, tuple(known)).blocks
    visit = dialect.module("core.ir_utils").visit_vars
    visit(blocks, lambda old, _: ir.Var(old.scope, prefix + old.name, old.loc), None)
    crossings, result = [], ir.Expr.phi(place)
    for label, block in blocks.items():
        for each in block.body:
            if operation(each) == "Arg":
                each.value = given[each.value.index]
                crossings.append(each)
        if isinstance(block.terminator, ir.Return):
            result.incoming_blocks.append(label)
            result.incoming_values.append(block.terminator.value)
    blocks[min(blocks)].body[:0] = before
    value = result if result.incoming_values else ir.Const(None, place)
    return Body(dispatcher, blocks, [*crossings, ir.Assign(value, statement.target, place)])


def spliced(dialect: Dialect, blocks: dict[int, Any], bodies: Mapping[Any, Body]) -> dict[int, Any]:
    """Return the blocks with each call replaced by its body, in an order that suits the hosts."""
    ir = dialect.ir
    made: dict[int, Any] = {}

    def start(scope: Any, place: Any) -> int:
        made[len(made)] = ir.Block(scope, place)
        return len(made) - 1

    def add(blocks: dict[int, Any]) -> dict[int, int]:
        """Add the parts of the blocks, the entry first. Return the last part of each."""
        starts = {label: start(block.scope, block.loc) for label, block in sorted(blocks.items())}
        ends = dict(starts)
        for label, block in blocks.items():
            for statement in block.body:
                if body := bodies.get(statement):
                    made[ends[label]].append(ir.Jump(len(made), statement.loc))
                    returns, ends[label] = add(body.blocks), start(block.scope, statement.loc)
                    for part in map(made.__getitem__, returns.values()):
                        if isinstance(part.terminator, ir.Return):
                            part.body[-1] = ir.Jump(ends[label], part.terminator.loc)
                    _relabel([statement := body.crossings[-1]], {}, returns)
                made[ends[label]].append(statement)
        _relabel([each for block in blocks.values() for each in block.body], starts, ends)
        return ends

    add(blocks)
    # numba-cuda-mlir lowers by label, and must meet each variable before its uses.
    labels = dialect.module("core.ir_utils").find_topo_order(made)
    order = {old: new for new, old in enumerate(labels)}
    _relabel([each for label in order for each in made[label].body], order, order)
    return {new: made[old] for old, new in order.items()}


def _relabel(statements: list[Any], targets: Mapping[int, int], origins: Mapping[int, int]) -> None:
    """Give jumps and phi nodes new labels, and drop what comes from a block that has none."""
    for statement in statements:
        if operation(statement) == "phi":
            phi = statement.value
            pairs = zip(phi.incoming_blocks, phi.incoming_values, strict=True)
            kept = [(origins[label], value) for label, value in pairs if label in origins]
            phi.incoming_blocks, phi.incoming_values = [b for b, _ in kept], [v for _, v in kept]
        elif statement.is_terminator:
            for name in {"target", "truebr", "falsebr"} & vars(statement).keys():
                setattr(statement, name, targets[getattr(statement, name)])
