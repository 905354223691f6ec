"""Notice a change in many containers, quickly enough to do so for each kernel."""

import ctypes
import gc
import operator
from collections.abc import Iterable

_POINTER = ctypes.sizeof(ctypes.c_void_p)


class Watch:
    """Remembers what containers held. Its loops run in C, and call none of their code."""

    def __init__(self, containers: Iterable[object], attribute: str | None = None) -> None:
        """With `attribute`, it watches only that attribute of each."""
        self.containers, self._attribute = tuple(containers), attribute
        self.held = self.read()
        self._addresses = _addresses(self.held)

    def read(self) -> list[object]:
        if self._attribute:
            return list(map(operator.attrgetter(self._attribute), self.containers))
        return gc.get_referents(*self.containers)

    def is_same(self) -> bool:
        return _addresses(self.read()) == self._addresses


def _addresses(items: list[object]) -> bytes:
    """Return the list's array of pointers, since ``==`` would take a proxy for what it wraps."""
    array = ctypes.c_void_p.from_address(id(items) + list.__basicsize__ - 2 * _POINTER)
    return ctypes.string_at(array, len(items) * _POINTER)
