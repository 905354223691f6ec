"""Notice which of many objects have changed, quickly enough to do so for each kernel.

A host has tens of thousands of functions and classes. So these loops run in C, compare addresses,
and call none of the objects' code. All that is compared is kept alive, so no address is used again.
"""

import ctypes
import gc
import sys
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, Generic, TypeVar

import numpy as np

T = TypeVar("T")
_WORD = ctypes.sizeof(ctypes.c_void_p)
_ADDRESS_SPACE = ctypes.c_size_t * (sys.maxsize // _WORD - 1)
_MEMORY = np.frombuffer(_ADDRESS_SPACE.from_address(_WORD), np.uintp)
"""All words but the first, since no buffer can start at 0."""
_GROUP_SIZE = 256
# Each change gives a dictionary a new version (PEP 509). From Python 3.13, not each one does.
_HAS_VERSIONS = sys.version_info < (3, 13)
_VERSION_OFFSET = object.__basicsize__ + _WORD


class Field(Generic[T]):
    """One word in the memory of each of many objects."""

    def __init__(self, offset: int, attribute: str | None = None) -> None:
        """`attribute` gives the object that the word points to, if it is a pointer."""
        self._offset, self._attribute = offset, attribute
        self._things: list[T] = []
        self._kept: list[object] = []
        self._places, self._words = np.empty(0, np.intp), np.empty(0, np.uintp)

    @staticmethod
    def of_definitions() -> dict[str, "Field[Any]"]:
        """Return the fields that define a function or a class, beside its attributes."""
        function, fields = (lambda first=0, *, named=0: None), {}
        for name in "__code__", "__defaults__", "__kwdefaults__", "__bases__":
            example = function if hasattr(function, name) else Field
            words = _MEMORY[id(example) // _WORD - 1 :][: type(example).__basicsize__ // _WORD]
            fields[name] = Field[Any](list(words).index(id(getattr(example, name))) * _WORD, name)
        return fields

    def add(self, things: Sequence[T], objects: Sequence[object]) -> None:
        """Watch each object on behalf of a thing."""
        places = (np.fromiter(map(id, objects), np.intp, len(objects)) + self._offset) // _WORD - 1
        self._things += things
        self._kept += map(attrgetter(self._attribute), objects) if self._attribute else objects
        self._places = np.concatenate([self._places, places])
        self._words = np.concatenate([self._words, _MEMORY.take(places)])

    def changed(self, *, accept: bool = False) -> list[T]:
        """Return the things whose word differs. With `accept`, the present words are the norm."""
        before, now = self._words, _MEMORY.take(self._places)
        if accept:
            self._words = now
        return [self._things[index] for index in (now != before).nonzero()[0]]


class Watch(Generic[T]):
    """Remembers what containers held."""

    def __init__(self) -> None:
        self._versions = Field[T](_VERSION_OFFSET)
        self._groups: list[tuple[list[T], list[object], list[object], bytes]] = []

    def add(self, pairs: list[tuple[T, object]]) -> None:
        """Watch each container on behalf of a thing."""
        if _HAS_VERSIONS and (tables := [pair for pair in pairs if type(pair[1]) is dict]):
            self._versions.add(*zip(*tables, strict=True))
            pairs = [pair for pair in pairs if type(pair[1]) is not dict]
        while pairs:
            if not self._groups or len(self._groups[-1][0]) == _GROUP_SIZE:
                self._groups.append(([], [], [], b""))
            things, containers, held, _ = self._groups[-1]
            added, pairs = pairs[: _GROUP_SIZE - len(things)], pairs[_GROUP_SIZE - len(things) :]
            things += (thing for thing, _ in added)
            containers += (container for _, container in added)
            held += gc.get_referents(*containers[-len(added) :])
            self._groups[-1] = things, containers, held, _addresses(held)

    def suspects(self) -> Iterator[T]:
        """Yield each thing that may have changed since the last call."""
        yield from self._versions.changed(accept=True)
        for number, (things, containers, _, addresses) in enumerate(self._groups):
            if (now := _addresses(held := gc.get_referents(*containers))) != addresses:
                self._groups[number] = things, containers, held, now
                yield from things


def _addresses(items: list[object]) -> bytes:
    """Return the list's array of pointers, since ``==`` would take a proxy for what it wraps."""
    array = ctypes.c_void_p.from_address(id(items) + list.__basicsize__ - 2 * _WORD)
    return ctypes.string_at(array, len(items) * _WORD)
