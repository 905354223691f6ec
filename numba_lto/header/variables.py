"""What Numba's IR says about a function's statements and variables."""

import collections
import re
from collections.abc import Callable, Iterable
from typing import Any

from .dialect import Dialect
from .resolution import RefusalError


def operation(statement: Any) -> str:
    """Return such as "call" for an expression, "Const" for another value, or else "SetItem"."""
    if type(statement).__name__ == "Assign":
        return str(getattr(statement.value, "op", type(statement.value).__name__))
    return type(statement).__name__


def assigned(statement: Any) -> list[Any]:
    return [statement.target] if type(statement).__name__ == "Assign" else []


def read_by(statement: Any) -> list[Any]:
    read = statement.value if assigned(statement) else statement
    return [*statement._rec_list_vars(read)]


def sources(statement: Any) -> list[Any]:
    """Return the variables of which an assignment gives one, if that is all that it does."""
    return read_by(statement) if operation(statement) in ("Var", "phi", "cast") else []


def phis(block: Any) -> list[Any]:
    return [statement for statement in block.body if operation(statement) == "phi"]


def reachable(starts: Iterable[Any], following: Callable[[Any], Any]) -> frozenset[Any]:
    """Return the starts, and all that they lead to."""
    found, pending = set(), list(starts)
    while pending:
        if (each := pending.pop()) not in found:
            found.add(each)
            pending += following(each) or ()
    return frozenset(found)


class Variables:
    """Knows the types of a function's variables so far, and where their values come from."""

    def __init__(self, inferer: Any, dialect: Dialect) -> None:
        self.inferer, self.dialect, self._types = inferer, dialect, dialect.types
        self._definitions: dict[str, list[Any]] = collections.defaultdict(list)
        self._copies: dict[str, list[str]] = collections.defaultdict(list)
        self._called: set[str] = set()

    def note(self, statement: Any) -> None:
        for target in assigned(statement):
            self._definitions[target.name].append(statement)
        for source in sources(statement):
            self._copies[source.name].append(statement.target.name)
        if operation(statement) == "call":
            self._called.add(statement.value.func.name)

    def type_of(self, variable: Any) -> Any:
        return self.inferer.typevars[variable.name].type

    def is_called(self, variable: Any) -> bool:
        return not self._called.isdisjoint(reachable([variable.name], self._copies.get))

    def _origins(self, variable: Any, through: Callable[[Any], list[Any]] = sources) -> list[Any]:
        """Return the statements whose values reach a variable, `through` those of some others."""
        found = reachable(
            self._definitions[variable.name],
            lambda statement: [s for v in through(statement) for s in self._definitions[v.name]],
        )
        return [statement for statement in found if not sources(statement)]

    def is_none(self, variable: Any) -> bool:
        constants = ("Const", "Global", "FreeVar")
        origins = self._origins(variable)
        return {operation(s) in constants and s.value.value is None for s in origins} == {True}

    def extents(self, variable: Any) -> tuple[int, ...]:
        """Return the constant shape with which a local or shared array was made, if any."""
        shapes = {self.constant_shape(statement) for statement in self._origins(variable)}
        return shapes.pop() if len(shapes) == 1 else ()

    def check_alignment(self, variables: Iterable[Any], records: Any, element: Any) -> None:
        """Refuse such records in a local or shared array that is not aligned for their class."""

        def wholes(statement: Any) -> list[Any]:
            is_number = isinstance(self.type_of(statement.target), self._types.Number)
            return [] if is_number else read_by(statement)

        for variable in variables:
            leaves = self.dialect.leaves(self.type_of(variable))
            if any(getattr(kind, "dtype", None) == records for _, kind in leaves):
                made = filter(self._makes_array, self._origins(variable, wholes))
                given = (self._given(each, 2, "alignment") for each in made)
                if any(getattr(each, "literal_value", 1) < element.alignment for each in given):
                    raise RefusalError(
                        f"A local or shared array is not aligned for {element.name}. Make it with "
                        f"alignment={max(element.alignment, 8)}, or use numba_lto.shared."
                    )

    def _makes_array(self, statement: Any, spaces: str = "local|shared") -> bool:
        callee = operation(statement) == "call" and self.type_of(statement.value.func)
        maker = getattr(callee, "typing_key", None)
        name = f"{getattr(maker, '__module__', '')}.{getattr(maker, '__qualname__', '')}"
        return bool(re.fullmatch(rf"numba.*\.({spaces})\.array", name))

    def constant_shape(self, statement: Any, spaces: str = "local|shared") -> tuple[int, ...]:
        shape = self._makes_array(statement, spaces) and self._given(statement, 0, "shape")
        extents = tuple(getattr(kind, "literal_value", 0) for _, kind in self.dialect.leaves(shape))
        return extents if all(extents) else ()

    def _given(self, statement: Any, position: int, keyword: str) -> Any:
        """Return the type of a call's argument, or None."""
        call = statement.value
        variable = dict(call.kws).get(keyword) or dict(enumerate(call.args)).get(position)
        return variable and self.type_of(variable)
