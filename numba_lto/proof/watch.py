"""Notice which of many objects have changed, quickly enough to do so for each kernel.

A host has tens of thousands of functions and classes. So these loops run in C, compare addresses,
and call none of the objects' code. All that is compared is kept alive, so no address is used again.
"""

import collections
import ctypes
import gc
import operator
import sys
from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

T = TypeVar("T")
_WORD = ctypes.sizeof(ctypes.c_void_p)
_ADDRESS_SPACE = ctypes.c_size_t * (sys.maxsize // _WORD - 1)
_MEMORY = np.frombuffer(_ADDRESS_SPACE.from_address(_WORD), np.uintp)
"""All words but the first, since no buffer can start at 0."""
_GROUP_SIZE = 128
# Each change gives a dictionary a new version (PEP 509). From Python 3.13, not each one does.
_VERSIONED = (dict, collections.defaultdict) if sys.version_info < (3, 13) else ()
_VERSION_OFFSET = object.__basicsize__ + _WORD


class Fields(Generic[T]):
    """Some words in the memory of each of many objects."""

    def __init__(self, offsets: Sequence[int], attributes: Sequence[str] = ()) -> None:
        """Watch the words at these offsets, which point to the values of `attributes`."""
        self._offsets, self._attributes = np.array(offsets) // _WORD - 1, attributes
        self._things: list[T] = []
        self._kept: list[object] = []
        self._places, self._words = np.empty(0, np.intp), np.empty(0, np.uintp)

    @staticmethod
    def behind(example: object, *attributes: str) -> "Fields[Any]":
        """Return the fields in which objects like `example` keep these attributes."""
        words = list(_MEMORY[id(example) // _WORD - 1 :][: type(example).__basicsize__ // _WORD])
        offsets = [words.index(id(getattr(example, name))) * _WORD for name in attributes]
        return Fields(offsets, attributes)

    def add(self, things: Sequence[T], objects: Sequence[object]) -> None:
        """Watch each object on behalf of a thing."""
        if not objects:
            return
        starts = np.fromiter(map(id, objects), np.intp) // _WORD
        places = np.add.outer(starts, self._offsets).ravel()
        self._things += things
        self._kept += objects
        for name in self._attributes:
            self._kept += map(operator.attrgetter(name), objects)
        self._places = np.concatenate([self._places, places])
        self._words = np.concatenate([self._words, _MEMORY.take(places)])

    def changed(self, *, accept: bool = False) -> list[T]:
        """Return the things whose words differ. With `accept`, the present ones are the norm."""
        before, now = self._words, _MEMORY.take(self._places)
        if accept:
            self._words = now
        return [self._things[n // len(self._offsets)] for n in (now != before).nonzero()[0]]


class Watch(Generic[T]):
    """Remembers what containers held."""

    def __init__(self) -> None:
        self._versions = Fields[T]([_VERSION_OFFSET])
        self._groups: list[tuple[Any, ...]] = []
        """Each has some things, their containers, what those held, and its addresses."""

    def add(self, pairs: list[tuple[T, object]]) -> None:
        """Watch each container on behalf of a thing."""
        if tables := [pair for pair in pairs if type(pair[1]) in _VERSIONED]:
            self._versions.add(*zip(*tables, strict=True))
            pairs = [pair for pair in pairs if type(pair[1]) not in _VERSIONED]
        for start in range(0, len(pairs), _GROUP_SIZE):
            things, containers = zip(*pairs[start : start + _GROUP_SIZE], strict=True)
            group = things, containers, gc.get_referents(*containers)
            if self._groups and len(self._groups[-1][0]) + len(things) <= _GROUP_SIZE:
                group = tuple(map(operator.add, self._groups.pop(), group))
            self._groups.append((*group, _addresses(group[2])))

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
