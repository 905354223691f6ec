"""Take a device function into its caller, so that one analysis sees all the names of an object."""

import copy
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .dialect import Dialect
from .resolution import RefusalError


class Body(NamedTuple):
    """Holds a function's IR for one call, with variables of its own."""

    dispatcher: Any
    blocks: dict[int, Any]
    crossings: list[Any]
    """The assignments of the parameters and, last, the phi node of the result."""

    def statements(self) -> Iterator[Any]:
        for _, block in sorted(self.blocks.items()):
            yield from block.body
        yield self.crossings[-1]


def untyped_ir(dialect: Dialect, dispatcher: Any, argument_types: Sequence[Any]) -> Any:
    """Run the host's passes on a function, up to type inference."""
    flags = copy.copy(dialect.module("core.targetconfig").ConfigStack().top())
    flags.enable_ssa = True
    contexts = dialect.target.typing_context, dialect.target.target_context
    compiler = dialect.compiler_class(dispatcher)(*contexts, None, argument_types, None, flags, {})
    state = compiler.state
    state.func_id = dialect.module("core.bytecode").FunctionIdentity.from_function(
        dispatcher.py_func
    )
    state.lifted, state.lifted_from = (), None
    dialect.module("core.untyped_passes").ExtractByteCode().run_pass(state)
    (manager,) = compiler.define_pipelines()
    is_typed = ["type_inference" in each.name() for each, _ in manager.passes]
    del manager.passes[is_typed.index(True) :]
    manager.run(state)
    return state.func_ir


def take_in(
    dialect: Dialect,
    dispatcher: Any,
    statement: Any,
    prefix: str,
    spread: int,
    is_none: Callable[[Any], bool],
) -> Body:
    """Return the body for a call, whose ``*`` argument has `spread` items."""
    ir, types, call, place = dialect.ir, dialect.types, statement.value, statement.loc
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
        is_absent = is_none(given[-1]) if name in bound else parameter.default is None
        known.append(types.none if is_absent else types.pyobject)
    blocks = untyped_ir(dialect, dispatcher, tuple(known)).blocks
    dialect.module("core.ir_utils").visit_vars(
        blocks,
        lambda variable, _: ir.Var(variable.scope, prefix + variable.name, variable.loc),
        None,
    )
    crossings, result = [], ir.Expr.phi(place)
    for label, block in blocks.items():
        for each in block.body:
            if isinstance(value_of(each), ir.Arg):
                each.value = given[each.value.index]
                crossings.append(each)
        if isinstance(block.terminator, ir.Return):
            result.incoming_blocks.append(label)
            result.incoming_values.append(block.terminator.value)
    blocks[min(blocks)].body[:0] = before
    value = result if result.incoming_values else ir.Const(None, place)
    return Body(dispatcher, blocks, [*crossings, ir.Assign(value, statement.target, place)])


def value_of(statement: Any) -> Any:
    return getattr(statement, "value", None)


def is_phi(statement: Any) -> bool:
    return getattr(value_of(statement), "op", None) == "phi"


def spliced(ir: Any, blocks: dict[int, Any], bodies: Mapping[Any, Body]) -> dict[int, Any]:
    """Return the blocks with each call replaced by its body, in an order that suits the hosts."""
    made: dict[int, Any] = {}
    numbers = itertools.count()

    def add(blocks: dict[int, Any], after: int | None) -> tuple[int, dict[int, int]]:
        """Return the new label of the entry, and for each block that of its last part."""
        starts, ends = {label: next(numbers) for label in blocks}, {}
        phis = [each for block in blocks.values() for each in block.body if is_phi(each)]
        for label, block in blocks.items():
            current = starts[label]
            part = made[current] = ir.Block(block.scope, block.loc)
            for statement in block.body[:-1]:
                if body := bodies.get(statement):
                    current = next(numbers)
                    entry, returns = add(body.blocks, current)
                    part.append(ir.Jump(entry, statement.loc))
                    part = made[current] = ir.Block(block.scope, statement.loc)
                    if is_phi(statement := body.crossings[-1]):
                        _relabel(statement.value, returns)
                part.append(statement)
            last = block.terminator
            if isinstance(last, ir.Jump):
                last = ir.Jump(starts[last.target], last.loc)
            elif isinstance(last, ir.Branch):
                last = ir.Branch(last.cond, starts[last.truebr], starts[last.falsebr], last.loc)
            elif isinstance(last, ir.Return) and after is not None:
                last = ir.Jump(after, last.loc)
            part.append(last)
            ends[label] = current
        for phi in phis:
            _relabel(phi.value, ends)
        return starts[min(blocks)], ends

    entry, _ = add(blocks, None)
    # numba-cuda-mlir lowers by label, and must meet each variable before its uses.
    order = {label: number for number, label in enumerate(reverse_postorder(made, entry))}
    for label in order:
        last = made[label].terminator
        for name in {"target", "truebr", "falsebr"} & vars(last).keys():
            setattr(last, name, order[getattr(last, name)])
        for phi in filter(is_phi, made[label].body):
            _relabel(phi.value, order)
    return {number: made[label] for label, number in order.items()}


def _relabel(phi: Any, labels: Mapping[int, int]) -> None:
    """Give a phi node new labels, and drop what comes from a block that has none."""
    pairs = zip(phi.incoming_blocks, phi.incoming_values, strict=True)
    kept = [(labels[label], value) for label, value in pairs if label in labels]
    phi.incoming_blocks, phi.incoming_values = [b for b, _ in kept], [v for _, v in kept]


def reverse_postorder(blocks: Mapping[int, Any], entry: int) -> list[int]:
    finished, seen = [], {entry}
    path = [(entry, list(blocks[entry].terminator.get_targets()))]
    while path:
        label, targets = path[-1]
        if not targets:
            finished.append(label)
            path.pop()
        elif (target := targets.pop()) not in seen:
            seen.add(target)
            path.append((target, list(blocks[target].terminator.get_targets())))
    return finished[::-1]
