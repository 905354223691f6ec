"""Take part in a host's type inference, with no entry in its registries.

Each statement's constraints are wrapped. If an operand comes from a header, C++ types the
statement. Otherwise the host does, and sees an enum as its number and a pointer as its own.
"""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from . import inlining
from .dialect import CxxType, Dialect
from .resolution import RefusalError
from .uses import Step, Uses
from .values import Enum, Object, Pointer, Unknown, Vector
from .variables import assigned, operation, read_by, sources

_WITH_OPERANDS = {"Assign", "SetItem", "StaticSetItem", "SetAttr", "Print"}
_DEEPEST_CALL = 32


class Constraint(NamedTuple):
    inference: "Inference"
    statement: Any
    operation: str
    loc: Any
    operands: list[Any]
    stock: Sequence[Any]
    callers: tuple[Any, ...]
    """The dispatchers that were taken in on the way to the statement."""

    @property
    def kinds(self) -> list[Any]:
        return [*map(self.inference.type_of, self.operands)]

    def __call__(self, inferer: Any) -> None:
        try:
            self.inference.apply(self)
        except RefusalError as refusal:
            raise self.inference.dialect.typing_error(str(refusal)) from None


class Inference(Uses):
    """Holds what one run of the host's inference has found out about headers."""

    args = ()
    """It stands among the signatures of the calls, which is how it gets to lowering."""

    def __init__(self, inferer: Any, dialect: Dialect) -> None:
        super().__init__(inferer, dialect)
        inferer._numba_lto_inference = self
        self.planned: dict[Any, list[Step]] = {}
        self.bodies: dict[Any, inlining.Body] = {}
        self._networks: dict[Any, Any] = {}
        self._planned_for: dict[Any, list[Any]] = {}
        self._crossings: set[Any] = set()
        self._callers: tuple[Any, ...] = ()
        self._is_needed = False

    def get_call_signature(self) -> "Inference":
        return self

    def _note_need(self) -> None:
        if not self._is_needed:
            self._is_needed = True
            self.inferer.calls.append((self, self))

    def constrain(self, statement: Any, stock: Callable[..., None]) -> None:
        """Add the constraints of a statement, which `stock` would do for the host."""
        self.note(statement)
        what = operation(statement)
        if what in ("Global", "FreeVar") and (found := self.type_of_global(statement.value.value)):
            self.inferer.add_type(statement.target.name, found, statement.loc)
            return self._note_need()
        constraints = self.inferer.constraints.constraints
        start = len(constraints)
        stock(self.inferer, statement)
        if type(statement).__name__ in _WITH_OPERANDS:
            own = constraints[start:]
            for constraint in own:  # the host asks for it, also if the constraint never ran
                vars(constraint).setdefault("signature", None)
            operands = read_by(statement) or ([] if own else assigned(statement))
            whole = Constraint(self, statement, what, statement.loc, operands, own, self._callers)
            constraints[start:] = [whole]

    def apply(self, constraint: Constraint) -> None:
        """Type a statement, as far as the types of its operands are known."""
        statement, kinds = constraint.statement, constraint.kinds
        is_ours = any(map(self.dialect.meanings, kinds))
        if statement in self.bodies:
            self._run_body(statement)
        elif (is_ours or statement in self._crossings) and sources(statement):
            self._copy(statement)
        elif not (is_ours or constraint.operation == "getattr"):
            self._leave_to_the_host(constraint, is_ours=False)
        elif constraint.stock and None not in kinds and not self._plan(statement, kinds):
            self._leave_to_the_host(constraint, is_ours=is_ours)
        if is_ours or any(self.dialect.meanings(self.type_of(v)) for v in assigned(statement)):
            self._note_need()

    def _leave_to_the_host(self, constraint: Constraint, *, is_ours: bool) -> None:
        kinds, what, callers = constraint.kinds, constraint.operation, constraint.callers
        if what == "call" and isinstance(kinds[0], self._types.Dispatcher):
            dispatcher = kinds[0].dispatcher
            is_open = dispatcher in callers or len(callers) > _DEEPEST_CALL
            could_inline = dispatcher._can_compile and not is_open
            if could_inline and is_ours:
                self.inline(constraint, dispatcher)
            elif None not in kinds:
                self.call(constraint, dispatcher, could_inline)
        elif is_ours and what not in ("build_tuple", "exhaust_iter", "static_getitem"):
            self.run_erased(constraint)
        else:
            for each in constraint.stock:
                each(self.inferer)

    def _copy(self, statement: Any) -> None:
        """Give a variable the types of others. The host would widen the types of those too."""
        self.inferer.refine_map.pop(statement.target.name, None)
        for source in sources(statement):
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
                steps = steps if isinstance(steps, list) else [steps]
                for target in assigned(statement):
                    self.inferer.add_type(target.name, steps[-1].kind, statement.loc)
                self.planned[statement] = steps
            self._planned_for[statement] = kinds
        return statement in self.planned

    def run_erased(self, constraint: Constraint, guess: Any = None) -> None:
        """Run the host's constraints on its own types. `guess` stands for an unknown result."""
        variables = [self.inferer.typevars[each.name] for each in constraint.operands]
        kinds = {each: each.type for each in variables if self.dialect.meanings(each.type)}
        # The host would not know that a pointer can be None.
        keepers = self._types.NamedTupleClass, self._types.RecursiveCall
        called = constraint.operation == "call" and variables[0].type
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
            for each in constraint.stock:
                each(self.inferer)
        finally:
            for variable, kind in kinds.items():
                variable.type = kind

    @abc.abstractmethod
    def call(self, constraint: Constraint, dispatcher: Any, could_inline: bool) -> None:
        """Type the call of a device function whose arguments do not make it be taken in."""

    def inline(self, constraint: Constraint, dispatcher: Any) -> None:
        statement, inferer = constraint.statement, self.inferer
        body = inlining.take_in(self, dispatcher, statement, f"$call{len(self.bodies)}_")
        self._note_need()
        self._crossings.update(body.crossings)
        self._definitions[statement.target.name].remove(statement)
        outer, self._callers = inferer.constraints, (*constraint.callers, dispatcher)
        inferer.constraints = self._networks[statement] = type(outer)()
        try:
            for _, block in sorted(body.blocks.items()):
                for each in block.body:
                    inferer.constrain_statement(each)
            inferer.constrain_statement(body.crossings[-1])
        finally:
            inferer.constraints = outer
        self.bodies[statement] = body
        self._run_body(statement)

    def _run_body(self, statement: Any) -> None:
        if errors := self._networks[statement].propagate(self.inferer):
            raise errors[0]
