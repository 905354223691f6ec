"""Open what `packing` has made. Stored pickles name the functions here, so they must stay."""

import io
import linecache
import pickle
import sys
import types
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .carrier import Carrier

Unfinished = list[tuple[object, Sequence[object]]]
"""The dispatchers that were given signatures, each after those that it calls."""


class Unpacker(pickle.Unpickler):
    """Opens the pickles of one `Packer`, in their order."""

    def __init__(self, carrier: Carrier, known: Sequence[object] = ()) -> None:
        """Take `known` for the counterparts of what the packer was told that we have."""
        self._carrier, self._known, self._buffer = carrier, known, io.BytesIO()
        self._unfinished: Unfinished = []
        super().__init__(self._buffer)

    def persistent_load(self, index: int) -> object:
        return self._known[index]

    def loads(self, data: bytes) -> Any:
        self._buffer.__init__(data)  # type: ignore[misc]
        found, self._unfinished = self.load()
        return found

    def finish(self) -> None:
        """Compile the functions that have signatures, once their extensions are registered."""
        while self._unfinished:
            self._carrier.compile_signatures(*self._unfinished.pop(0))


def named(module: str, name: str) -> object:
    __import__(module)
    return vars(sys.modules[module])[name]


def stand_in(name: str) -> types.ModuleType:
    """Return an empty module in place of one of the program's. Numba looks it up by name."""
    module = types.ModuleType(name)
    sys.modules.setdefault(name, module)
    return module


def blank_function(
    code: types.CodeType, names: dict[str, object] | types.ModuleType
) -> types.FunctionType:
    cells = tuple(types.CellType() for _ in code.co_freevars)
    own = names if isinstance(names, dict) else vars(names)
    return types.FunctionType(code, own, closure=cells)


class FunctionState(NamedTuple):
    attributes: Mapping[str, object]
    names: Mapping[str, object]
    cells: Mapping[int, object]
    in_modules: Sequence[tuple[types.ModuleType, str, object]]
    """What it reads from the program's modules."""
    home: types.ModuleType | None
    lines: list[str]


def fill_function(function: types.FunctionType, state: FunctionState) -> None:
    for name, value in state.attributes.items():
        setattr(function, name, value)
    function.__globals__.update(state.names)
    for index, value in state.cells.items():
        (function.__closure__ or ())[index].cell_contents = value
    for module, name, value in state.in_modules:
        setattr(module, name, value)
    if state.lines:  # a notebook has them only in memory, and warnings and line tables show them
        path = function.__code__.co_filename
        linecache.cache[path] = 0, None, state.lines, path


def unread(*arguments: object, **keywords: object) -> None:
    """Fail the build. This is the code of each function that the proof has not read."""
    raise pickle.UnpicklingError("it calls a function that did not travel")


def blank_class(
    kind: type, name: str, bases: tuple[type, ...], first: Mapping[str, object]
) -> type:
    return types.new_class(name, bases, {"metaclass": kind}, lambda names: names.update(first))


def fill_class(cls: type, members: Mapping[str, object]) -> None:
    for name, member in members.items():
        if name in vars(cls) and not name.startswith("__"):
            type.__delattr__(cls, name)  # a key has the members in their order
        type.__setattr__(cls, name, member)


def blank(cls: Any) -> object:
    return cls.__new__(cls)


def fill_object(value: object, attributes: Mapping[str, object]) -> None:
    for name, attribute in attributes.items():
        object.__setattr__(value, name, attribute)


class DispatcherState(NamedTuple):
    function: types.FunctionType
    options: dict[str, object]
    caches: bool
    signatures: Sequence[object]
    unfinished: Unfinished


def fill_dispatcher(dispatcher: Any, state: DispatcherState) -> None:
    dispatcher.__init__(state.function, targetoptions=state.options)
    if state.caches:
        dispatcher.enable_caching()
    if state.signatures:
        state.unfinished.append((dispatcher, state.signatures))
