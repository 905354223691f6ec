"""A registration is one entry in a registry of the host. This says which a kernel could use."""

import functools
from collections.abc import Iterable
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

import numpy as np

from . import bytecode, values
from .guards import Guard
from .library import Library

_PLAIN_DATA = [*values.SCALARS, tuple, frozenset, slice, range, type(...), ModuleType, FunctionType]
# These are the operations that a symbol or a word in the name of an opcode may stand for.
_OPERATORS = dict(
    pair.split(":")
    for pair in """
    +:add -:sub *:mul /:truediv //:floordiv %:mod **:pow <<:lshift >>:rshift &:and_ |:or_ ^:xor
    @:matmul <:lt <=:le ==:eq !=:ne >:gt >=:ge []:getitem SUBSCR:getitem,setitem
    SLICE:getitem,setitem,slice NEGATIVE:neg POSITIVE:pos INVERT:invert NOT:not_ CONTAINS:contains
    IS:is_,is_not NONE:is_,is_not IF:bool,truth
    """.split()  # noqa: SIM905
)


class Registration(NamedTuple):
    kind: str
    """The list or table that it is in."""
    subject: object
    """The function or the attribute's name. None if it is for whatever has these types."""
    signature: tuple[object, ...]
    code: object
    is_added: bool = False
    """Whether the program is known to have added it, even if it equals one of the host's."""

    @property
    def identity(self) -> tuple[object, ...]:
        kind, subject, signature, code, _ = self
        return id(code), kind, subject if type(subject) is str else id(subject), *map(id, signature)


class Foreign:
    """A registration that is not the host's own, and what a kernel must reach to use it."""

    def __init__(
        self, entry: Registration, library: Library, number: int, precedence: tuple[bool, int]
    ) -> None:
        """Examine the entry, which was noticed after `number` others.

        `precedence` says whether the host had loaded, and how many of its own entries come first.
        """
        self.precedence = precedence
        self.registration, self._library, self.number = entry, library, number
        subject, code = entry.subject, entry.code
        is_own = isinstance(subject, tuple) or library.foreign_part(subject) is None
        # Kernels call what a host makes for a library of MLIR, though Python cannot.
        is_called = library.is_product(subject) or (callable(subject) and not is_own)
        self.function = subject if is_called else None
        for kind in entry.signature:  # The type of one function, or of one such library.
            if self.function is None and not isinstance(kind, type):
                typed, held = getattr(kind, "typing_key", None), getattr(kind, "object", None)
                if callable(typed) and not library.name_of(typed):
                    self.function = typed
                elif library.is_product(held):
                    self.function = held
        parts = [
            part if library.is_product(part) else library.foreign_part(part)
            for part in entry.signature
        ]
        self.modules = [part for part in parts if isinstance(part, ModuleType)]
        self.classes = [part for part in parts if isinstance(part, type)]
        self.operation = operation_name(subject)
        members = {**vars(code), "key": None} if isinstance(code, type) else None
        self.author = library.foreign_part(members) or library.foreign_part(code) or code
        self.typer = _typer(code)
        """What looks at the types of a call, and may decline."""
        self._guard: Guard | None = None
        self.is_rival = self.function is None and not self.classes
        """Whether it is for the host's own functions and types, and so competes with the host."""
        self.precedes_host = self.is_rival and not precedence[0]
        self.module = str(getattr(self.author, "__module__", "the program"))

    @property
    def place(self) -> str:
        code = getattr(self.typer or self.author, "__code__", None)
        return bytecode.place(code) if code else ""

    def guards(self) -> set[type] | None:
        """Return the foreign classes of which a call needs one, if that can be shown."""
        typer, cases = self.typer, getattr(self.registration.code, "cases", None)
        if typer is None and isinstance(cases, list | tuple):
            parts = {self._library.foreign_part(case.args) for case in cases}
            # Nothing converts to a class that does not say so.
            closed = {p for p in parts if isinstance(p, type) and "can_convert_from" not in vars(p)}
            return closed if closed == parts else None
        if typer and not (self._guard and self._guard.is_current()):
            is_method = typer is getattr(self.registration.code, "generic", None)
            self._guard = Guard(typer, self._is_foreign, is_method=is_method)
        return self._guard.classes if self._guard else None

    def _is_foreign(self, cls: type) -> bool:
        # A class that only says what its instances can do may take the host's types too.
        return self._library.foreign_part(cls) is cls and self._library.is_derived(cls)


class Reach:
    """What a walk has met so far."""

    def __init__(self, reached: dict[int, object], codes: Iterable[CodeType], trusted: str) -> None:
        """Every class of the package `trusted` counts as met."""
        self._reached, self._codes, self._trusted = reached, codes, trusted
        self._kinds = {*map(type, reached.values())}
        self._kinds.update(value for value in reached.values() if isinstance(value, type))
        self._classes = {base for kind in self._kinds for base in kind.__mro__}

    def _has(self, cls: type) -> bool:
        return cls in self._classes or cls.__module__.partition(".")[0] == self._trusted

    @functools.cached_property
    def _operations(self) -> set[str]:
        named = {operation_name(value) for value in self._reached.values() if callable(value)}
        return named.union(*map(_operations_in, self._codes))

    def uses(self, foreign: Foreign, operations: Iterable[str] | None = None) -> bool:
        """Say whether it could apply, if the front end asks for these operations and no others.

        They default to those that the code names. The host's own code asks for more.
        """
        registration = foreign.registration
        if self._trusted and foreign.module.partition(".")[0] == self._trusted:
            return False
        if registration.kind == "typeof":
            (cls,) = registration.signature
            assert isinstance(cls, type)
            kinds = (*_PLAIN_DATA, *self._kinds)
            return issubclass(cls, np.dtype) or any(issubclass(kind, cls) for kind in kinds)
        if foreign.function is not None and id(foreign.function) not in self._reached:
            return False
        if any(id(module) not in self._reached for module in foreign.modules):
            return False
        if foreign.function is not None or foreign.classes or not foreign.operation:
            return all(map(self._has, foreign.classes))
        if (needed := foreign.guards()) is not None:
            return any(map(self._has, needed))
        return foreign.operation in (self._operations if operations is None else operations)


def _typer(code: object) -> FunctionType | None:
    if not isinstance(code, type) or "apply" in vars(code):
        return None
    found = getattr(code, "_overload_func", None) or getattr(code, "generic", None)
    return found if isinstance(found, FunctionType) else None


def operation_name(subject: object) -> str:
    """Return the short name of a function, an operator or an attribute, if it has one."""
    subject = getattr(subject, "typing_key", subject)
    subject = subject[-1] if isinstance(subject, tuple) and subject else subject
    name = subject if isinstance(subject, str) else getattr(subject, "__name__", "")
    return str(name).rpartition(".")[2]


@functools.lru_cache(1024)
def _operations_in(code: CodeType) -> frozenset[str]:
    names = set(bytecode.global_names(code))
    for step in bytecode.all_instructions(code):
        symbol = step.argrepr.removeprefix("bool(").removesuffix(")")
        for word in symbol, symbol.removesuffix("="), *step.opname.split("_"):
            for name in filter(None, _OPERATORS.get(word, "").split(",")):
                names |= {name, f"i{name.rstrip('_')}"}
    return frozenset(names)
