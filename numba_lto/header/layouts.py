"""What the layout of a class says about where its pointers can point."""

import functools
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..binaries.dwarf import Layout
from ..cache import keys

_ANYTHING = frozenset({"void", "char", "byte"})


class Traits(NamedTuple):
    """Sums up a class. While looking ahead, all of its fields are empty."""

    digest: str = ""
    name: str = ""
    """The name that the debug information has for it."""
    parts: frozenset[str] = frozenset()
    """The names of the class, and of the types of all that is inside it."""
    targets: frozenset[str] = frozenset()
    """The names of the types that its pointers and references point to."""
    const_numbers: tuple[str, ...] = ()
    """The dtypes of the const numbers among those, which a temporary could stand for."""
    const_classes: frozenset[str] = frozenset()

    def __repr__(self) -> str:
        return self.digest

    def may_point_into(self, other: "Traits") -> bool:
        """Tell whether C++'s rules on aliasing let a pointer in this class point into `other`."""
        return not self.targets.isdisjoint(other.parts | _ANYTHING)


def _everything(layout: Layout) -> Iterator[Layout]:
    yield layout
    for member in layout.members:
        yield from _everything(member.layout)


@functools.lru_cache(1024)
def traits(text: str) -> Traits:
    """Return the traits of a layout that is given as JSON."""
    parts = list(_everything(Layout.from_json(json.loads(text))))
    targets = [part.target for part in parts if part.target]
    constants = [each for each in targets if each.is_const]
    return Traits(
        keys.digest(text),
        _name(parts[0]),
        frozenset(map(_name, parts)),
        frozenset(map(_name, targets)),
        tuple(sorted({np.dtype(each.format).name for each in constants if each.format})),
        frozenset(_name(each) for each in constants if not each.format),
    )


def _name(layout: Layout) -> str:
    return re.sub(r"\b(un)?signed ", "", layout.name)
