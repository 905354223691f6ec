"""Keep C++ objects alive where paths merge, and where a function returns them.

An object lives in the stack slot of the call that made it, which the next pass of a loop fills
again. So where a variable's values merge, its bytes move to a slot of the merge's own. That also
lets them stay in registers. The address is kept instead where the object has another name that is
still in use, unless its slot could be filled again in the meantime.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from llvmlite import ir as llvm
from numba.cuda import types
from numba.cuda.core import analysis, imputils, ir, ir_utils
from numba.cuda.core.compiler import StateDict
from numba.cuda.core.errors import TypingError
from numba.cuda.datamodel import DataModelManager, models
from numba.cuda.models import register_model
from numba.cuda.target import CUDATargetContext as Context

from .objects import BindingType, MethodType, holds_object

registry = imputils.Registry("numba_lto.Header merges")


class _BytesType(types.Type):
    """A value with its objects' bytes in place of their addresses."""

    def __init__(self, inner: types.Type) -> None:
        self.inner = inner
        super().__init__(f"bytes of {inner}")

    @property
    def key(self) -> object:
        return self.inner


@register_model(_BytesType)
class _BytesModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, numba_type: _BytesType) -> None:
        super().__init__(manager, numba_type, manager[numba_type.inner].get_data_type())


@registry.lower_cast(types.Any, _BytesType)
def _to_bytes(
    context: Context, builder: llvm.IRBuilder, old: types.Type, new: _BytesType, value: llvm.Value
) -> llvm.Value:
    return context.get_value_as_data(
        builder, new.inner, context.cast(builder, value, old, new.inner)
    )


@registry.lower_cast(_BytesType, types.Any)
def _from_bytes(
    context: Context, builder: llvm.IRBuilder, old: _BytesType, new: types.Type, value: llvm.Value
) -> llvm.Value:
    return context.get_data_as_value(builder, old.inner, value)


class _ReturnedTuple(types.Tuple):
    """Numba returns a tuple of one type as it is, and this kind with its objects' bytes."""

    def __new__(cls, items: object) -> "_ReturnedTuple":
        return object.__new__(cls)


register_model(_ReturnedTuple)(models.TupleModel)


def rewrite(state: StateDict) -> None:
    """Run on typed IR that still has its phi nodes."""
    if not any(map(holds_object, state.typemap.values())):
        return
    aliases = _Aliases(state)
    moved = [
        (block, statement)
        for label, block in state.func_ir.blocks.items()
        for statement in block.body
        if _is_phi(statement) and holds_object(state.typemap[statement.target.name])
        if not aliases.keeps_address(statement, label)
    ]
    for block, statement in moved:
        _move(state, block, statement)
    state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
    if holds_object(state.return_type):
        _return_bytes(state)


def _is_phi(statement: ir.Stmt) -> bool:
    return getattr(getattr(statement, "value", None), "op", None) == "phi"


def _check_movable(numba_type: types.Type, place: ir.Loc) -> None:
    if isinstance(numba_type, types.BaseTuple):
        for item in numba_type:
            _check_movable(item, place)
    elif isinstance(numba_type, types.Optional | MethodType) and holds_object(numba_type):
        raise TypingError(
            f"A variable that is assigned in several places cannot hold a {numba_type}. Give it a "
            "C++ object in each of them.",
            loc=place,
        )


def _move(state: StateDict, block: ir.Block, statement: ir.Assign) -> None:
    target, phi = statement.target, statement.value
    _check_movable(state.typemap[target.name], statement.loc)

    def new_variable() -> ir.Var:
        variable = block.scope.redefine("$object_bytes", statement.loc)
        state.typemap[variable.name] = _BytesType(state.typemap[target.name])
        return variable

    for index, label in enumerate(phi.incoming_blocks):
        if (value := phi.incoming_values[index]) is not ir.UNDEFINED:
            phi.incoming_values[index] = copy = new_variable()
            state.func_ir.blocks[label].insert_before_terminator(ir.Assign(value, copy, value.loc))
    statement.target = new_variable()
    block.insert_after(ir.Assign(statement.target, target, statement.loc), statement)


def _return_bytes(state: StateDict) -> None:
    result = state.return_type
    _check_movable(result, state.func_ir.loc)
    if isinstance(result, types.NamedUniTuple):
        result = types.NamedTuple(result.types, result.instance_class)
    elif isinstance(result, types.UniTuple):
        result = _ReturnedTuple(result.types)
    state.return_type = result
    for block in state.func_ir.blocks.values():
        if isinstance(block.terminator, ir.return_types):
            dict.__setitem__(state.typemap, block.terminator.value.name, result)


def _closure(start: Iterable[str], links: Mapping[str, set[str]]) -> set[str]:
    found, pending = set(start), list(start)
    while pending:
        new = links.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found


class _Aliases:
    """Which variables may point into which objects, and in which blocks they are live on entry."""

    def __init__(self, state: StateDict) -> None:
        self._blocks = state.func_ir.blocks
        self._graph = analysis.compute_cfg_from_blocks(self._blocks)
        self._home: dict[str, int] = {}
        self._phis: set[str] = set()
        self._borrowed: set[str] = set()
        self._uses: dict[str, set[int]] = defaultdict(set)
        self._sources: dict[str, set[str]] = defaultdict(set)
        self._derived: dict[str, set[str]] = defaultdict(set)
        for label, block in self._blocks.items():
            for statement in block.body:
                self._note(state, label, statement)

    def _note(self, state: StateDict, label: int, statement: ir.Stmt) -> None:
        is_assignment = isinstance(statement, ir.assign_types)
        used = {variable.name for variable in statement.list_vars()}
        if is_assignment:
            name, value = statement.target.name, statement.value
            self._home[name] = label
            used.discard(name)
        if _is_phi(statement):
            self._phis.add(name)
            for source, incoming in zip(value.incoming_blocks, value.incoming_values, strict=True):
                if incoming is not ir.UNDEFINED:
                    self._uses[incoming.name].add(source)
        else:
            for other in used:
                self._uses[other].add(label)
        if not is_assignment or not _can_point(state.typemap[name]):
            return
        if isinstance(value, ir.arg_types):
            self._borrowed.add(name)
        elif getattr(value, "op", None) == "call":
            binding = state.calltypes[value].recvr
            if isinstance(binding, BindingType) and binding.found.result.is_reference:
                self._borrowed.add(name)
            elif isinstance(binding, BindingType) or isinstance(
                state.typemap[value.func.name], types.Dispatcher
            ):
                return
        for other in filter(lambda other: _can_point(state.typemap[other]), used):
            self._sources[name].add(other)
            self._derived[other].add(name)

    def _live_in(self, name: str) -> set[int]:
        live: set[int] = set()
        pending = list(self._uses[name])
        while pending:
            if (label := pending.pop()) not in live and label != self._home.get(name):
                live.add(label)
                pending += (before for before, _ in self._graph.predecessors(label))
        return live

    def keeps_address(self, statement: ir.Assign, label: int) -> bool:
        name = statement.target.name
        if any(value is ir.UNDEFINED for value in statement.value.incoming_values):
            return False
        origins = _closure([name], self._sources) - {name}
        is_shared = not origins.isdisjoint(self._borrowed) or any(
            label in self._live_in(other) or (other in self._phis and self._home[other] == label)
            for other in _closure(origins, self._derived) - {name}
        )
        needed_in: set[int] = set()
        for other in _closure([name], self._derived):
            needed_in |= self._live_in(other) | (
                {self._home[other]} if other in self._phis else set()
            )
        slots = (other for other in origins if other in self._phis or not self._sources[other])
        return is_shared and all(self._home[other] not in needed_in for other in slots)


def _can_point(numba_type: types.Type) -> bool:
    return not isinstance(numba_type, types.Number | types.Boolean | types.Array | types.Dummy)
