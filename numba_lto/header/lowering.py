"""Rewrite a typed function for its host to lower. Each call passes addresses to a wrapper."""

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from ..host.header import Entity
from ..host.numba_core import tracing
from . import calls, inlining, placement, resolution, values
from .calls import Call, Resolved
from .dialect import CxxType, Emitter, Path
from .look_ahead import Asking
from .pointers import Flow, step_of
from .uses import BUILTINS, Effect, Name, Step
from .values import Object, Pointer
from .variables import assigned, operation, phis

_ADDRESS = Pointer(None)
_ROOM_FOR_A_VALUE = 32, 16


def rewrite(state: Any) -> None:
    """Rewrite the function of a host's pipeline, if its inference has met a header."""
    for inference in [key for key in state.calltypes or () if isinstance(key, Asking)]:
        del state.calltypes[inference]
        _Rewriting(inference, state).run()


class _Rewriting:
    _emitter: Emitter

    def __init__(self, inference: Asking, state: Any) -> None:
        self._inference, self._state, self._dialect = inference, state, inference.dialect
        self._ir, self._types = inference.dialect.ir, inference.dialect.types
        self._kinds: dict[str, Any] = dict(state.typemap)
        """It keeps the types from the headers, which the host's map loses."""
        self._variables: dict[str, Any] = {}
        self._slot = functools.cache(lambda name, _: self._emitter.slot(*self._extent(name)))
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
            function_ir.blocks = inlining.spliced(dialect, function_ir.blocks, bodies)
        for body in bodies.values():
            tracing.current().add_source(body.dispatcher)
        for statement, (dispatcher, _) in self._origins.items():
            if isinstance(statement.value, self._ir.Expr):
                statement.value.fastmath = dispatcher.targetoptions.get("fastmath", False)
        blocks = function_ir.blocks
        for block in blocks.values():
            self._variables |= {v.name: v for each in block.body for v in each.list_vars()}
            block.body = [each for statement in block.body for each in self._expanded(statement)]
        function = self._function = Flow(dialect, blocks, self._kinds)
        self._pointers = placement.place(function, self._reads_only)
        for statement in (each for label in function.order for each in blocks[label].body):
            if refusal := self._refusal(statement):
                raise dialect.typing_error(refusal, loc=statement.loc)
        for label in function.order:
            blocks[label].body = [*self._placed(label)]
        for name, kind in self._kinds.items():
            dict.__setitem__(state.typemap, name, dialect.erased(kind))
        state.return_type = dialect.erased(state.return_type)
        function_ir._definitions = dialect.module("core.ir_utils").build_definitions(blocks)

    def _refusal(self, statement: Any) -> str | None:
        function, key = self._function, step_of(statement) or statement
        live = function.live_after[statement].difference(function.names(assigned(statement)))
        held = (type(function.meanings[name]) for name in live)
        if key in self._inference.replacing and Object in held:
            return (
                "This call may replace an object that is still in use, in an overload or a "
                "function with a signature. Leave out the signature, or read the object after the "
                "call."
            )
        if operation(statement) == "call":  # the host's own functions could give an operand
            callee, result = (self._kinds[v.name] for v in (statement.value.func, statement.target))
            if self._dialect.meanings(result) and type(callee) is not self._types.NamedTupleClass:
                return f"{callee} cannot give a C++ object. Write it as a device function."
        return self._pointers.refusals.get(key)

    def _check_alone(self) -> None:
        """Refuse a function that needs its caller's names, so that the caller takes it in."""
        state, dialect, inference = self._state, self._dialect, self._inference
        planned, session = inference.planned, dialect.session
        assigning = [each for each in planned if planned[each][-1].effect is Effect.ASSIGNMENT]
        key = session.could_inline[-1] if session.could_inline else ()
        returned = dialect.meanings(state.return_type)
        shared = [each for each in self._origins if inference.constant_shape(each, "shared")]
        if key and key[0] is state.func_id.func and (assigning or returned or shared):
            session.must_inline.add(key)
            raise dialect.typing_error("This function must be inlined.")
        message = (
            "This function works on C++ objects, so each of its calls would get a shared array of "
            "its own. Make the array in the kernel, and pass it."
        )
        errors = ((self._origins[s], dialect.typing_error(message, loc=s.loc)) for s in shared)
        inference.wrappers.shared_arrays += errors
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

    def _assign(self, target: Name, emit: Callable[[], Any], needed: list[Name]) -> Any:
        """Return a statement that gives a variable what `emit` computes from the needed names."""

        def run(emitter: Emitter) -> Any:
            self._emitter = emitter
            emitter.link(self._inference.wrappers)
            return emit()

        variable, *given = (self._variables[name.variable] for name in (target, *needed))
        expression = self._ir.Expr("numba_lto", variable.loc, emit=run, args=given)
        return self._ir.Assign(expression, variable, variable.loc)

    def _temporary(self, kind: Any, place: Any) -> Name:
        name, block = f"$header{len(self._kinds)}", next(iter(self._state.func_ir.blocks.values()))
        self._kinds[name], self._variables[name] = kind, self._ir.Var(block.scope, name, place)
        return Name(name)

    def _expanded(self, statement: Any) -> Iterator[Any]:
        """Yield a statement for each step of one, or else the statement itself."""
        ir, place, targets = self._ir, statement.loc, assigned(statement)
        meaning = targets and getattr(self._kinds[statement.target.name], "meaning", None)
        if isinstance(meaning, Entity) or any(meaning is builtin for builtin in BUILTINS):
            yield ir.Assign(ir.Const(None, place), statement.target, place)
        elif steps := self._inference.planned.get(statement):
            result = Name("")
            for step in steps:
                step.operands = [name if name.variable else result for name in step.operands]
                if step.site:  # all calls of a function have the same shared objects
                    own = self._state.func_id.unique_name, statement.target.name
                    step.site = self._origins.get(statement, own)
                if statement in self._inference.replacing:
                    self._inference.replacing.add(step)
                result = self._temporary(step.kind, place)
                made = self._assign(result, functools.partial(self._step, step), step.operands)
                made.value.step = step
                yield made
            # The host may have widened the type of the target.
            yield from (ir.Assign(made.target, target, place) for target in targets)
        else:
            yield statement

    def _reads_only(self, operands: list[tuple[Any, int]]) -> dict[Any, bool]:
        verdicts: dict[Any, bool] = {}
        for header in dict.fromkeys(step.header for step, _ in operands):
            pairs = [pair for pair in operands if pair[0].header == header]
            probed = [(step.found.call, position) for step, position in pairs]
            found = resolution.reads_only(probed, functools.partial(self._inference.ask, header))
            verdicts.update(zip(pairs, found, strict=True))
        return verdicts

    def _placed(self, label: int) -> Iterator[Any]:
        """Yield a block's statements, with those that move objects.

        A phi node that goes by value has two slots, since its old object lasts until the jump.
        """
        function, pointers, block = self._function, self._pointers, self._function.blocks[label]
        yield from (merges := phis(block))
        for name in function.names(phi.target for phi in merges):
            if name in pointers.by_value:
                yield self._redirect(name, functools.partial(self._arrive, name), [])
        for statement in block.body[:-1]:
            if (step := step_of(statement)) and step in pointers.detached:
                yield from self._detaching(step, statement.loc)
            elif step and step in pointers.rivals:
                statement.value.args += (self._variables[name] for name, _ in pointers.rivals[step])
            if operation(statement) != "phi":
                yield statement
        for successor in block.terminator.get_targets():
            for name, source in function.incoming(label, successor).items():
                if name in pointers.by_value and source.variable:
                    unused = self._temporary(self._types.none, block.terminator.loc)
                    depart = functools.partial(self._depart, name, source)
                    yield self._assign(unused, depart, [source])
        yield block.terminator

    def _detaching(self, step: Step, line: Any) -> Iterator[Any]:
        """Yield statements that copy the old contents of a place, and let their names follow."""
        assert step.found
        value, voidptr = self._pointers.classes[step], self._types.voidptr
        place, copy = step.operands[-1], self._temporary(voidptr, line)
        # Assigning an object to its own place, as `+=` does, changes nothing.
        is_alike = getattr(step.found.call.arguments[-2], "name", None) == value.name
        given = [place, step.operands[-2] if is_alike else copy, copy]

        def save() -> Any:
            room, call = self._room(step), Call(("__nl_h::__nl_save($0, $1)",), (value, _ADDRESS))
            saved = self._spilled(voidptr, room)
            self._call(step, Resolved(call), None, [self._leaf(place)[1], saved], None)
            return room

        def follow(name: Name) -> Any:
            room = value.size - getattr(self._function.meanings[name], "size", 1) + 1
            addresses = [*map(self._leaf, [name, *given])]
            return self._helper(step, f"followed<{room}>", addresses)

        yield self._assign(copy, save, [place, *self._pointers.rivals[step]])
        for name in self._pointers.detached[step]:
            yield self._redirect(name, functools.partial(follow, name), given)

    def _redirect(self, name: Name, address: Callable[[], Any], needed: list[Name]) -> Any:
        """Return a statement that gives a name another address."""

        def replaced(kind: Any, value: Any, path: Path) -> Any:
            if not path:
                return address()
            items = self._emitter.items(kind, value)
            items[path[0]] = replaced(kind[path[0]], items[path[0]], path[1:])
            return self._emitter.pack(kind, items)

        whole = Name(name.variable)
        return self._assign(name, lambda: replaced(*self._leaf(whole), name.path), [name, *needed])

    # The rest runs while the host lowers the function.

    def _leaf(self, name: Name) -> tuple[Any, Any]:
        """Return the host's type and its value."""
        kind = self._dialect.erased(self._kinds[name.variable])
        value = self._emitter.read(self._variables[name.variable])
        for index in name.path:
            kind, value = kind[index], self._emitter.items(kind, value)[index]
        return kind, value

    def _extent(self, site: Hashable) -> tuple[int, int]:
        return self._pointers.classes[site].size, self._pointers.classes[site].alignment

    def _depart(self, name: Name, source: Name) -> None:
        self._emitter.copy(self._slot(name, "between"), self._leaf(source)[1], *self._extent(name))

    def _arrive(self, name: Name) -> Any:
        home = self._slot(name, "home")
        self._emitter.copy(home, self._slot(name, "between"), *self._extent(name))
        return home

    def _room(self, step: Step) -> Any:
        """Return the address of a slot of the step's that no name needs."""
        (size, alignment), rivals = self._extent(step), self._pointers.rivals[step]
        if not rivals:
            return self._emitter.slot(size, alignment)
        stride = size + alignment  # a pointer may be just past its object
        room = self._types.voidptr, self._emitter.slot(stride * (len(rivals) + 1), alignment)
        return self._helper(step, f"vacant<{stride}>", [room, *map(self._leaf, rivals)])

    def _helper(self, step: Step, name: str, given: list[tuple[Any, Any]]) -> Any:
        """Call a function of ``wrappers.cuh`` that takes addresses and returns one."""
        text = f"__nl_h::__nl_{name}({', '.join(f'${n}' for n in range(len(given)))})"
        found = Resolved(Call((text,), (_ADDRESS,) * len(given)), _ADDRESS, "void*")
        return self._call(step, found, given[0][0], [self._spilled(*each) for each in given], None)

    def _spilled(self, kind: Any, value: Any) -> Any:
        address = self._emitter.slot(*_ROOM_FOR_A_VALUE)
        self._emitter.store(kind, value, address)
        return address

    def _step(self, step: Step) -> Any:
        emitter, kind = self._emitter, self._dialect.erased(step.kind)
        if not step.found:
            items = []
            for given, value in map(self._leaf, step.operands):
                is_array = isinstance(given, self._types.Array)
                items += emitter.items(given, value) if is_array else [value]
            return items[0] if step.effect is Effect.ALIAS else emitter.pack(kind, items)
        addresses = [*map(self._address, step.found.call.leaves, step.operands)]
        is_made = step in self._pointers.rivals and step.effect is not Effect.ASSIGNMENT
        room = self._room(step) if is_made else None
        result = self._call(step, step.found, kind, addresses, room)
        return addresses[0] if step.effect is Effect.IN_PLACE else result

    def _address(self, leaf: values.Leaf, name: Name) -> Any:
        """Return the address at which a wrapper finds a leaf."""
        if type(leaf) is values.Spelled:
            nothing = self._emitter.slot(1, 1)
            kind = dict(self._dialect.leaves(self._kinds[name.variable]))[name.path]
            if isinstance(kind, self._types.Dispatcher):
                for symbol, signature in self._dialect.overloads(kind.dispatcher).items():
                    self._emitter.define_callback(symbol, kind.dispatcher, signature)
            return nothing
        kind, value = self._leaf(name)
        if isinstance(kind, self._types.Array):
            kind, value = self._types.voidptr, self._emitter.items(kind, value)[0]
        is_object = isinstance(kind, CxxType) and isinstance(leaf, Object)
        return value if is_object else self._spilled(self._dialect.plain_type(kind), value)

    def _call(self, step: Step, found: Resolved, kind: Any, given: list[Any], room: Any) -> Any:
        """Call a wrapper with addresses, and return its result. A new object is built in `room`."""
        emitter, symbol = self._emitter, calls.placeholder(step.header._contents, found, step.site)
        self._inference.wrappers.declarations[symbol] = step.header, found.wrapper(symbol)
        if room is not None and not found.is_reference:
            emitter.call(symbol, [room, *given])
            return room
        result = emitter.slot(*_ROOM_FOR_A_VALUE)
        emitter.call(symbol, [result, *given, *([] if room is None else [room])])
        return None if found.value is None else emitter.load(kind, result)
