"""Where the front end meets ``Header``. A program that has no Header imports none of its code."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from llvmlite import ir

from ....cache.entry import Entry
from ....cache.layers import Conditions
from ....pipeline.request import BuildRequest

if TYPE_CHECKING:
    from .units import Units as Units


def _is_in_use() -> bool:
    return "numba_lto.host.header" in sys.modules


def extern(value: object) -> tuple[object, object] | None:
    """For a function or class of a header: the header, and what the front end reads of them."""
    if not _is_in_use():
        return None
    from ...header import Entity

    if not isinstance(value, Entity):
        return None
    return value.header._first_equal(), (type(value).__name__, value.text, value.header._digest)


def strip_phis(stock: Callable[..., bool], self: object, state: object) -> bool:
    if _is_in_use():
        from . import merges

        merges.rewrite(state)
    return stock(self, state)


def take_wrappers(links: Collection[object], modules: Iterable[ir.Module]) -> set[object]:
    """Call it under Numba's lock, before the modules are printed."""
    if not _is_in_use():
        return set()
    from . import units

    units.keep_callbacks(modules)
    return {item for item in links if isinstance(item, units.Wrapper)}


def gather(wrappers: set[object], modules: list[str]) -> tuple[Units | None, list[str]]:
    if not wrappers:
        return None, modules
    from . import units

    return units.gather([item for item in wrappers if isinstance(item, units.Wrapper)], modules)


def stored_units(entry: Entry, externs: Sequence[object]) -> Units | None:
    if not _is_in_use():
        return None
    from . import units

    return units.stored(entry, externs)


def conditions(request: BuildRequest, externs: Sequence[object]) -> Conditions | None:
    if not _is_in_use():
        return None
    from . import units

    return units.conditions(request, externs)
