"""Rewrite a typed function for its host to lower. Each call passes addresses to a wrapper."""

import collections
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from ..host.header import Entity, Header
from ..host.numba_core import tracing
from . import OPERATION, calls, inlining, placement, resolution
from .calls import Call, Resolved, Result
from .dialect import CxxType, Emitter, Path
from .look_ahead import Asking
from .pointers import Function, Name, step_of
from .units import Wrappers
from .uses import BUILTINS, Effect, Operand, Step
from .values import Functor, Null, Object, Pointer

_ADDRESS = Pointer(None)
_ROOM_FOR_A_VALUE = 32


def rewrite(state: Any) -> None:
    """Rewrite the function of a host's pipeline, if its inference has met a header."""
    for inference in [key for key in state.calltypes or () if isinstance(key, Asking)]:
        del state.calltypes[inference]
        _Rewriting(inference, state).run()


class _Rewriting:
    def __init__(self, inference: Asking, state: Any) -> None:
        self._inference, self._state, self._dialect = inference, state, inference.dialect
        self._ir, self._types = inference.dialect.ir, inference.dialect.types
        self._typemap: dict[str, Any] = dict(state.typemap)
        """It keeps the types from the headers, which the host's loses."""
        self._variables: dict[str, Any] = {}
        self._wrappers = Wrappers(inference.relied_on)
        self._slots: dict[Hashable, Any] = {}
        self._origins: dict[Any, tuple[Any, str]] = {
            each: (body.dispatcher, each.target.name.partition("_")[2])
            for body in inference.bodies.values()
            for block in body.blocks.values()
            for each in block.find_insts(self._ir.Assign)
        }
        """For each assignment that was taken in, its function and the name that it had there."""

    def run(self) -> None:
        state, dialect, function_ir = self._state, self._dialect, self._state.func_ir
        self._check_alone()
        if bodies := self._inference.bodies:
            function_ir.blocks = inlining.spliced(self._ir, function_ir.blocks, bodies)
            for body in bodies.values():
                tracing.current().add_source(body.dispatcher)
        for statement, (dispatcher, _) in self._origins.items():
            if isinstance(statement.value, self._ir.Expr):
                statement.value.fastmath = dispatcher.targetoptions.get("fastmath", False)
        blocks = function_ir.blocks
        for block in blocks.values():
            block.body = [each for statement in block.body for each in self._expanded(statement)]
            self._variables |= {v.name: v for each in block.body for v in each.list_vars()}
        function = Function(dialect, blocks, self._typemap)
        by_value, self._pointers = placement.place(function, self._reads_only)
        for block in blocks.values():
            for statement in block.body:
                if refusal := self._refusal(function, statement):
                    raise dialect.typing_error(refusal, loc=statement.loc)
        for label in function.order:
            blocks[label].body = [*self._placed(function, label, by_value)]
        for name, kind in self._typemap.items():
            dict.__setitem__(state.typemap, name, dialect.erased(kind))
        state.return_type = dialect.erased(state.return_type)
        function_ir._definitions = dialect.module("core.ir_utils").build_definitions(blocks)

    def _refusal(self, function: Function, statement: Any) -> str | None:
        callee = getattr(inlining.value_of(statement), "_kws", {}).get("func")
        dispatcher = callee and getattr(self._typemap[callee.name], "dispatcher", None)
        if dispatcher and dispatcher.py_func in self._dialect.replacing:
            live = function.live_after.get(statement, ())
            if any(isinstance(function.meanings[name], Object) for name in live):
                return (
                    "This call may replace an object that is still in use, in a function that has "
                    "a signature. Leave out the signature, or read the object after the call."
                )
        return self._pointers.refusals.get(statement)

    def _check_alone(self) -> None:
        """Refuse a function that needs its caller's names, so that the caller takes it in."""
        state, dialect, session = self._state, self._dialect, self._dialect.session
        planned = self._inference.planned
        assigning = [each for each in planned if planned[each][-1].effect is Effect.ASSIGNMENT]
        key = session.could_inline[-1] if session.could_inline else ()
        returned = dialect.meanings(state.return_type)
        shared = [each for each in self._origins if self._inference.is_static_shared(each.value)]
        if key and key[0] is state.func_id.func and (assigning or returned or shared):
            session.must_inline.add(key)
            raise dialect.typing_error("This function must be inlined.")
        origins = [self._origins[each] for each in shared]
        if repeated := [each for each in shared if origins.count(self._origins[each]) > 1]:
            raise dialect.typing_error(
                "This function works on C++ objects, so each of its calls would get a shared array "
                "of its own. Make the array in the kernel, and pass it.",
                loc=repeated[0].loc,
            )
        if assigning:
            dialect.replacing.add(state.func_id.func)
        start = "A function that is recursive, has a signature or is an overload cannot"
        if any(isinstance(each, Object) for each in returned):
            message = f"{start} return a C++ object. Let it change an argument, or write a loop."
            raise dialect.typing_error(message, loc=state.func_ir.loc)
        if assigning and any(map(dialect.meanings, state.args)):
            raise dialect.typing_error(
                f"{start} replace an object in a field or an array. Do that in its caller, or set "
                "the object's fields one by one.",
                loc=assigning[0].loc,
            )

    def _assign(
        self, target: Any, emit: Callable[[Emitter], Any], variables: Sequence[Any], **more: Any
    ) -> Any:
        """Return a statement that gives the target what `emit` computes from the variables."""
        expression = self._ir.Expr(OPERATION, target.loc, emit=emit, args=list(variables), **more)
        return self._ir.Assign(expression, target, target.loc)

    def _temporary(self, kind: Any, place: Any) -> Any:
        name = f"$header{len(self._typemap)}"
        self._typemap[name] = kind
        return self._ir.Var(next(iter(self._state.func_ir.blocks.values())).scope, name, place)

    def _expanded(self, statement: Any) -> Iterator[Any]:
        """Yield a statement for each step of one, or else the statement itself."""
        ir, is_assignment = self._ir, isinstance(statement, self._ir.Assign)
        meaning = is_assignment and getattr(self._typemap[statement.target.name], "meaning", None)
        if isinstance(meaning, Entity) or any(meaning is builtin for builtin in BUILTINS):
            yield ir.Assign(ir.Const(None, statement.loc), statement.target, statement.loc)
            return
        if not (steps := self._inference.planned.get(statement)):
            if getattr(getattr(statement, "value", None), "op", None) == "call":
                self._check_result(statement)
            yield statement
            return
        result = None
        for step in steps:
            step.operands = [Operand(variable or result, path) for variable, path in step.operands]
            result = self._temporary(step.kind, statement.loc)
            if step.site:  # all calls of a function have the same shared objects
                own = self._state.func_id.unique_name, statement.target.name
                step.site = self._origins.get(statement, own)
            variables = [variable for variable, _ in step.operands]
            yield self._assign(result, self._nothing, variables, step=step)
        if is_assignment:  # the host may have widened its type
            yield ir.Assign(result, statement.target, statement.loc)

    def _check_result(self, statement: Any) -> None:
        """Refuse an object from one of the host's own functions, which could be an operand."""
        callee = self._typemap[statement.value.func.name]
        given = self._dialect.meanings(self._typemap[statement.target.name])
        if given and not isinstance(callee, self._types.NamedTupleClass):
            message = f"{callee} cannot give a C++ object. Write it as a device function."
            raise self._dialect.typing_error(message, loc=statement.loc)

    def _reads_only(self, operands: list[tuple[Any, int]]) -> list[bool]:
        asked: dict[Header, list[tuple[Any, int]]] = collections.defaultdict(list)
        for statement, position in operands:
            asked[statement.value.step.header].append((statement, position))
        verdicts: dict[tuple[Any, int], bool] = {}
        for header, pairs in asked.items():
            probed = [(statement.value.step.found.call, position) for statement, position in pairs]
            found = resolution.reads_only(probed, self._inference.oracle(header))
            verdicts.update(zip(pairs, found, strict=True))
        return [verdicts[pair] for pair in operands]

    def _placed(self, function: Function, label: int, by_value: set[Name]) -> Iterator[Any]:
        """Yield a block's statements, with those that move objects.

        A phi node that goes by value has two slots, since its old object lasts until the jump.
        """
        block, pointers = function.blocks[label], self._pointers
        phis = [statement for statement in block.body if inlining.is_phi(statement)]
        yield from phis
        for name in function.names(phi.target for phi in phis):
            if name in by_value:
                yield self._redirect(name, functools.partial(self._arrive, name), [])
        for statement in block.body[:-1]:
            if step := step_of(statement):
                statement.value.emit = functools.partial(self._step, statement, step)
                if statement in pointers.detached:
                    yield from self._detaching(function, statement)
                else:
                    statement.value.args += self._rivals(statement)
            if not inlining.is_phi(statement):
                yield statement
        for successor in block.terminator.get_targets():
            for target, value in function.incoming(label, successor):
                for name in function.names([target]):
                    if name in by_value and value is not self._ir.UNDEFINED:
                        depart = functools.partial(self._depart, name, Operand(value, name[1]))
                        unused = self._temporary(self._types.none, block.terminator.loc)
                        yield self._assign(unused, depart, [value])
        yield block.terminator

    def _rivals(self, statement: Any) -> list[Any]:
        return [self._variables[name] for name, _ in self._pointers.rivals.get(statement, ())]

    def _detaching(self, function: Function, statement: Any) -> Iterator[Any]:
        step, value = statement.value.step, self._pointers.classes[statement]
        place, source = step.operands[-1], step.operands[-2]
        copy = self._temporary(self._types.voidptr, statement.loc)

        def save(emitter: Emitter) -> Any:
            room = self._room(emitter, statement)
            call = Call(("__nl_h::__nl_save($0, $1)",), (value, _ADDRESS))
            saved = self._spilled(emitter, self._types.voidptr, room)
            given = [self._leaf(emitter, place)[1], saved]
            self._call(emitter, step.header, Resolved(call, Result(None)), self._types.none, given)
            return room

        def follow(name: Name, size: int, emitter: Emitter) -> Any:
            old = self._leaf(emitter, Operand(self._variables[name[0]], name[1]))
            # Assigning an object to its own place, as `+=` does, changes nothing.
            same = self._leaf(emitter, source) if is_alike else self._leaf(emitter, Operand(copy))
            given = [old, self._leaf(emitter, place), same, self._leaf(emitter, Operand(copy))]
            helper = f"followed<{value.size - size + 1}>"
            return self._helper(emitter, step.header, helper, old[0], given)

        is_alike = getattr(step.found.call.arguments[-2], "name", None) == value.name
        yield self._assign(copy, save, [place.variable, *self._rivals(statement)])
        for name in self._pointers.detached[statement]:
            size = getattr(function.meanings[name], "size", 1)
            needed = [place.variable, source.variable or copy, copy]
            yield self._redirect(name, functools.partial(follow, name, size), needed)

    def _redirect(self, name: Name, address: Callable[[Emitter], Any], needed: list[Any]) -> Any:
        """Return a statement that gives a name another address."""
        variable = self._variables[name[0]]

        def replaced(emitter: Emitter, kind: Any, value: Any, path: Path) -> Any:
            if not path:
                return address(emitter)
            items = emitter.items(kind, value)
            items[path[0]] = replaced(emitter, kind[path[0]], items[path[0]], path[1:])
            return emitter.pack(kind, items)

        def emit(emitter: Emitter) -> Any:
            return replaced(emitter, *self._leaf(emitter, Operand(variable)), name[1])

        return self._assign(variable, emit, [variable, *needed])

    # The rest runs while the host lowers the function.

    def _nothing(self, emitter: Emitter) -> None:
        raise AssertionError("an unreachable block was lowered")

    def _leaf(self, emitter: Emitter, operand: Operand) -> tuple[Any, Any]:
        """Return the host's type and its value."""
        kind = self._dialect.erased(self._typemap[operand.variable.name])
        value = emitter.read(operand.variable)
        for index in operand.path:
            kind, value = kind[index], emitter.items(kind, value)[index]
        return kind, value

    def _slot(self, emitter: Emitter, name: Name, purpose: str) -> Any:
        if (name, purpose) not in self._slots:
            self._slots[name, purpose] = emitter.slot(*self._extent(name))
        return self._slots[name, purpose]

    def _extent(self, site: Hashable) -> tuple[int, int]:
        return self._pointers.classes[site].size, self._pointers.classes[site].alignment

    def _depart(self, name: Name, source: Operand, emitter: Emitter) -> None:
        between = self._slot(emitter, name, "between")
        emitter.copy(between, self._leaf(emitter, source)[1], *self._extent(name))

    def _arrive(self, name: Name, emitter: Emitter) -> Any:
        home = self._slot(emitter, name, "home")
        emitter.copy(home, self._slot(emitter, name, "between"), *self._extent(name))
        return home

    def _room(self, emitter: Emitter, statement: Any) -> Any:
        """Return the address of a slot of the statement's that no name needs."""
        value, rivals = self._pointers.classes[statement], self._pointers.rivals[statement]
        if not rivals:
            return emitter.slot(value.size, value.alignment)
        stride = value.size + value.alignment  # a pointer may be just past its object
        room = self._types.voidptr, emitter.slot(stride * (len(rivals) + 1), value.alignment)
        taken = [self._leaf(emitter, Operand(self._variables[name], path)) for name, path in rivals]
        header = statement.value.step.header
        return self._helper(emitter, header, f"vacant<{stride}>", room[0], [room, *taken])

    def _helper(
        self, emitter: Emitter, header: Header, name: str, kind: Any, given: list[tuple[Any, Any]]
    ) -> Any:
        """Call a function of ``wrappers.cuh`` that takes addresses and returns one."""
        text = f"__nl_h::__nl_{name}({', '.join(f'${n}' for n in range(len(given)))})"
        found = Resolved(Call((text,), (_ADDRESS,) * len(given)), Result(_ADDRESS, "void*"))
        addresses = [self._spilled(emitter, *each) for each in given]
        return self._call(emitter, header, found, kind, addresses)

    def _spilled(self, emitter: Emitter, kind: Any, value: Any) -> Any:
        address = emitter.slot(_ROOM_FOR_A_VALUE, _ROOM_FOR_A_VALUE // 2)
        emitter.store(kind, value, address)
        return address

    def _step(self, statement: Any, step: Step, emitter: Emitter) -> Any:
        types, kind = self._types, self._dialect.erased(step.kind)
        emitter.link(self._wrappers)
        if not step.found:
            items = []
            for given, value in (self._leaf(emitter, operand) for operand in step.operands):
                items += emitter.items(given, value) if isinstance(given, types.Array) else [value]
            return items[0] if step.effect is Effect.ALIAS else emitter.pack(kind, items)
        addresses = []
        for leaf, operand in zip(step.found.call.leaves, step.operands, strict=True):
            if isinstance(leaf, Functor | Null):
                addresses.append(emitter.slot(1, 1))
                self._define_callbacks(emitter, leaf, operand)
                continue
            given, value = self._leaf(emitter, operand)
            if isinstance(given, types.Array):
                given, value = types.voidptr, emitter.items(given, value)[0]
            if not (isinstance(given, CxxType) and isinstance(leaf, Object)):
                value = self._spilled(emitter, self._dialect.plain_type(given), value)
            addresses.append(value)
        is_made = statement in self._pointers.rivals and step.effect is not Effect.ASSIGNMENT
        room = self._room(emitter, statement) if is_made else None
        result = self._call(emitter, step.header, step.found, kind, addresses, room, step.site)
        return addresses[0] if step.effect is Effect.IN_PLACE else result

    def _define_callbacks(self, emitter: Emitter, leaf: Functor | Null, operand: Operand) -> None:
        if isinstance(leaf, Functor):
            kind = dict(self._dialect.leaves(self._typemap[operand.variable.name]))[operand.path]
            signatures = self._dialect.signatures(kind.dispatcher)
            for overload, signature in zip(leaf.overloads, signatures, strict=True):
                emitter.define_callback(overload.symbol, kind.dispatcher, signature)

    def _call(
        self,
        emitter: Emitter,
        header: Header,
        found: Resolved,
        kind: Any,
        addresses: list[Any],
        room: Any = None,
        site: tuple[object, ...] = (),
    ) -> Any:
        """Call a wrapper, and return its result. A new object is built in `room`."""
        symbol = calls.placeholder(header._contents, found, site)
        self._wrappers.declarations[symbol] = header, found.call.wrapper(symbol, found.result)
        emitter.link(self._wrappers)
        if room is not None and not found.result.is_reference:
            emitter.call(symbol, [room, *addresses])
            return room
        result = emitter.slot(_ROOM_FOR_A_VALUE, _ROOM_FOR_A_VALUE // 2)
        emitter.call(symbol, [result, *addresses, *([] if room is None else [room])])
        return None if found.result.value is None else emitter.load(kind, result)
