"""Take part in a host's type inference, with no entry in its registries.

Each statement's constraints are wrapped. If an operand comes from a header, C++ types the
statement. Otherwise the host does, and sees an enum as its number and a pointer as its own.
"""

import abc
import collections
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from . import inlining
from .dialect import CxxType, Dialect
from .inlining import Body, value_of
from .resolution import RefusalError
from .uses import Step, Uses
from .values import Enum, Object, Pointer, Unknown, Vector

_WITH_OPERANDS = {"Assign", "SetItem", "StaticSetItem", "SetAttr", "Print"}
_DEEPEST_CALL = 32


class Constraint(NamedTuple):
    inference: "Inference"
    statement: Any
    operands: list[Any]
    stock: Sequence[Any]
    callers: tuple[Any, ...]
    """The dispatchers that were taken in on the way to the statement."""

    @property
    def loc(self) -> Any:
        return self.statement.loc

    def __call__(self, inferer: Any) -> None:
        try:
            self.inference.apply(self)
        except RefusalError as refusal:
            raise self.inference.dialect.typing_error(str(refusal)) from None


def sources(statement: Any, undefined: object) -> list[Any] | None:
    """Return the variables of which an assignment gives one, if that is all that it does."""
    value = statement.value if type(statement).__name__ == "Assign" else None
    if type(value).__name__ == "Var":
        return [value]
    if inlining.is_phi(statement):
        return [each for each in statement.value.incoming_values if each is not undefined]
    return [statement.value.value] if getattr(value, "op", None) == "cast" else None


class Inference(Uses):
    """Holds what one run of the host's inference has found out about headers."""

    args = ()
    """It stands among the signatures of the calls, which is how it gets to lowering."""

    def __init__(self, inferer: Any, dialect: Dialect) -> None:
        super().__init__(dialect)
        self.inferer, inferer._numba_lto_inference = inferer, self
        self.planned: dict[Any, list[Step]] = {}
        self.bodies: dict[Any, Body] = {}
        self._networks: dict[Any, Any] = {}
        self._planned_for: dict[Any, list[Any]] = {}
        self._crossings: set[Any] = set()
        self._callers: tuple[Any, ...] = ()
        self._definitions: dict[str, list[Any]] = collections.defaultdict(list)
        self._copies: dict[str, list[Any]] = collections.defaultdict(list)
        self._called: set[str] = set()
        self._is_needed = False

    def get_call_signature(self) -> "Inference":
        return self

    def _note_need(self) -> None:
        if not self._is_needed:
            self._is_needed = True
            self.inferer.calls.append((self, self))

    def constrain(self, statement: Any, stock: Callable[..., None]) -> None:
        """Add the constraints of a statement, which `stock` would do for the host."""
        value, kind = value_of(statement), type(statement).__name__
        operands = statement.list_vars()
        if kind == "Assign":
            operands = [value] if type(value).__name__ == "Var" else statement._rec_list_vars(value)
            self._definitions[statement.target.name].append(statement)
            for source in sources(statement, self.dialect.ir.UNDEFINED) or ():
                self._copies[source.name].append(statement.target)
            if getattr(value, "op", None) == "call":
                self._called.add(value.func.name)
        is_global = type(value).__name__ in ("Global", "FreeVar")
        if is_global and (found := self.builtin_type(value.value)):
            self.inferer.add_type(statement.target.name, found, statement.loc)
            self._note_need()
            return
        constraints = self.inferer.constraints.constraints
        start = len(constraints)
        stock(self.inferer, statement)
        if kind in _WITH_OPERANDS:
            own = constraints[start:]
            for constraint in own:  # the host asks for it, also if the constraint never ran
                vars(constraint).setdefault("signature", None)
            operands = operands or [statement.target] * (not own)
            constraints[start:] = [Constraint(self, statement, operands, own, self._callers)]

    def type_of(self, variable: Any) -> Any:
        return self.inferer.typevars[variable.name].type

    def _origins(self, variable: Any, seen: set[str]) -> list[Any]:
        """Return the values that reach a variable through plain assignments."""
        found: list[Any] = []
        if variable.name not in seen:
            seen.add(variable.name)
            for statement in self._definitions[variable.name]:
                copied = sources(statement, self.dialect.ir.UNDEFINED)
                found += [statement.value] if copied is None else []
                found += (value for each in copied or () for value in self._origins(each, seen))
        return found

    def is_called(self, variable: Any) -> bool:
        reached = [variable.name]
        for name in reached:
            reached += {each.name for each in self._copies[name]}.difference(reached)
        return not self._called.isdisjoint(reached)

    def extents(self, variable: Any) -> tuple[int, ...]:
        shapes = set(map(self._constant_shape, self._origins(variable, set())))
        return shapes.pop() if len(shapes) == 1 else ()

    def is_static_shared(self, value: Any) -> bool:
        """Tell whether an expression makes a shared array that has room of its own."""
        return self._space(value) == "shared" and bool(self._constant_shape(value))

    def alignments(self, variable: Any) -> list[int]:
        seen: set[str] = set()
        found, origins = [], self._origins(variable, seen)
        for value in origins:
            if getattr(value, "op", None) in ("getitem", "static_getitem"):
                origins += self._origins(value.value, seen)
            elif self._space(value):
                given = value.args[2] if value.args[2:] else dict(value.kws).get("alignment")
                found.append(getattr(given and self.type_of(given), "literal_value", 1))
        return found

    def _space(self, value: Any) -> str | None:
        """Return "local" or "shared", if an expression makes such an array."""
        if getattr(value, "op", None) != "call":
            return None
        maker = getattr(self.type_of(value.func), "typing_key", None)
        name = f"{getattr(maker, '__module__', '')}.{getattr(maker, '__qualname__', '')}"
        match = re.fullmatch(r"numba.*\.(local|shared)\.array", name)
        return match[1] if match else None

    def _constant_shape(self, value: Any) -> tuple[int, ...]:
        if not self._space(value):
            return ()
        shape = value.args[0] if value.args else dict(value.kws)["shape"]
        kinds = (kind for _, kind in self.dialect.leaves(self.type_of(shape)))
        extents = tuple(getattr(kind, "literal_value", 0) for kind in kinds)
        return extents if all(extents) else ()

    def _is_none(self, variable: Any) -> bool:
        origins = self._origins(variable, set()) if hasattr(variable, "name") else []
        is_constant = (type(each).__name__ in ("Const", "Global", "FreeVar") for each in origins)
        return bool(origins) and all(is_constant) and all(each.value is None for each in origins)

    def apply(self, constraint: Constraint) -> None:
        """Type a statement, as far as the types of its operands are known."""
        statement, kinds = constraint.statement, [*map(self.type_of, constraint.operands)]
        value = value_of(statement)
        is_ours = any(map(self.dialect.meanings, kinds))
        if is_ours:
            self._note_need()
        copied = sources(statement, self.dialect.ir.UNDEFINED)
        if statement in self.bodies:
            self._run_body(statement)
        elif copied is not None and (is_ours or statement in self._crossings):
            self._copy(copied, statement)
        elif (is_ours or getattr(value, "op", None) == "getattr") and constraint.stock:
            if any(kind is None for kind in kinds) or self._plan(statement, kinds):
                return
            self._leave_to_the_host(constraint, kinds, is_ours=is_ours)
        else:
            self._leave_to_the_host(constraint, kinds, is_ours=False)

    def _copy(self, copied: list[Any], statement: Any) -> None:
        """Give a variable the types of others. The host would widen the types of those too."""
        self.inferer.refine_map.pop(statement.target.name, None)
        for source in copied:
            try:
                self.inferer.copy_type(source.name, statement.target.name, statement.loc)
            except self.dialect.typing_error:
                kinds = self.type_of(statement.target), self.type_of(source)
                if not any(map(self.dialect.meanings, kinds)):
                    raise
                raise RefusalError(
                    f"A variable cannot hold both a {kinds[0]} and a {kinds[1]}. Convert one of "
                    "them, by calling the other's class."
                ) from None
        for _, kind in self.dialect.leaves(self.type_of(statement.target)):
            if isinstance(kind, self._types.Optional) and self.dialect.meanings(kind):
                raise RefusalError(
                    f"A variable cannot hold both None and a {kind.type}. Start with such a value, "
                    "and keep a flag beside it."
                )

    def _plan(self, statement: Any, kinds: list[Any]) -> bool:
        if self._planned_for.get(statement) != kinds:
            self.planned.pop(statement, None)
            if steps := self.steps(statement):
                self._note_need()
                if type(statement).__name__ == "Assign":
                    self.inferer.add_type(statement.target.name, steps[-1].kind, statement.loc)
                self.planned[statement] = steps
            self._planned_for[statement] = kinds
        return statement in self.planned

    def _leave_to_the_host(
        self, constraint: Constraint, kinds: list[Any], *, is_ours: bool
    ) -> None:
        value = value_of(constraint.statement)
        operation = getattr(value, "op", None)
        callee = operation == "call" and self.type_of(value.func)
        if isinstance(callee, self._types.Dispatcher):
            dispatcher, callers = callee.dispatcher, constraint.callers
            is_open = dispatcher in callers or len(callers) > _DEEPEST_CALL
            could_inline = dispatcher._can_compile and not is_open
            if any(kind is None for kind in kinds):
                return
            if could_inline and is_ours:
                self.inline(constraint, dispatcher)
            else:
                self.call(constraint, dispatcher, could_inline)
        elif is_ours and operation not in ("build_tuple", "exhaust_iter", "static_getitem"):
            self.run_erased(constraint)
        else:
            self.run(constraint)
        if operation == "call" and self.dialect.meanings(self.type_of(constraint.statement.target)):
            self._note_need()

    def run(self, constraint: Constraint) -> None:
        for each in constraint.stock:
            each(self.inferer)

    def run_erased(self, constraint: Constraint, guess: Any = None) -> None:
        """Run the host's constraints on its own types. `guess` stands for an unknown result."""
        variables = [self.inferer.typevars[each.name] for each in constraint.operands]
        kinds = {variable: variable.type for variable in variables}
        callee = getattr(value_of(constraint.statement), "_kws", {}).get("func")
        # The host would not know that a pointer can be None.
        keepers = self._types.NamedTupleClass, self._types.RecursiveCall
        called = callee and self.type_of(callee)
        is_open = getattr(called, "dispatcher", None) in constraint.callers
        is_kept = is_open or isinstance(called, keepers)
        for kind in kinds.values():
            for meaning in self.dialect.meanings(kind):
                is_lost = type(meaning) is Pointer and (is_kept or not isinstance(kind, CxxType))
                if is_lost or not isinstance(meaning, Object | Unknown | Pointer | Enum | Vector):
                    raise RefusalError(
                        f"A {kind} cannot be used in this way. Index a tuple with a constant, go "
                        "through a view with range(len(view)), and write a loop for a recursion."
                    )
        try:
            for variable, kind in kinds.items():
                is_unknown = isinstance(kind, CxxType) and isinstance(kind.meaning, Unknown)
                variable.type = guess if guess and is_unknown else self.dialect.erased(kind)
            self.run(constraint)
        finally:
            for variable, kind in kinds.items():
                if self.dialect.meanings(kind):
                    variable.type = kind

    @abc.abstractmethod
    def call(self, constraint: Constraint, dispatcher: Any, could_inline: bool) -> None:
        """Type the call of a device function whose arguments do not make it be taken in."""

    def inline(self, constraint: Constraint, dispatcher: Any) -> None:
        statement, inferer = constraint.statement, self.inferer
        vararg = statement.value.vararg
        spread = 0 if vararg is None else len(self.type_of(vararg))
        prefix = f"$call{len(self.bodies)}_"
        body = inlining.take_in(self.dialect, dispatcher, statement, prefix, spread, self._is_none)
        self._note_need()
        self._crossings.update(body.crossings)
        self._definitions[statement.target.name].remove(statement)
        outer, self._callers = inferer.constraints, (*constraint.callers, dispatcher)
        inferer.constraints = self._networks[statement] = type(outer)()
        try:
            for each in body.statements():
                inferer.constrain_statement(each)
        finally:
            inferer.constraints = outer
        self.bodies[statement] = body
        self._run_body(statement)

    def _run_body(self, statement: Any) -> None:
        if errors := self._networks[statement].propagate(self.inferer):
            raise errors[0]
