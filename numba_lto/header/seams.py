"""Where a host's front end meets ``Header``. A program that has none imports no more than this."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Any

from .. import _startup
from ..cache.entry import Entry
from ..cache.layers import Conditions
from ..host.numba_core import toolkit
from ..pipeline.request import BuildRequest
from . import OPERATION

if TYPE_CHECKING:
    from .dialect import Dialect
    from .units import Units as Units


def is_in_use() -> bool:
    return "numba_lto.host.header" in sys.modules


def _dialect() -> Dialect | None:
    host = is_in_use() and toolkit.compiling_host()
    return _startup.host_module(host, "header").DIALECT if host else None


def extern(value: object) -> tuple[object, object] | None:
    """Return the header of a function or class, and what the front end reads of the two."""
    if not (is_in_use() and isinstance(value, sys.modules["numba_lto.host.header"].Entity)):
        return None
    return value.header._first_equal(), (type(value).__name__, value.text, value.header._digest)


def constrain(stock: Callable[..., None], inferer: object, statement: object) -> None:
    """Let a statement be typed by C++, if its operands turn out to be from a header."""
    if not (dialect := _dialect()):
        return stock(inferer, statement)
    from .look_ahead import Asking

    return Asking.of(inferer, dialect).constrain(statement, stock)


def propagate(
    stock: Callable[..., object], inferer: object, *args: object, **named: object
) -> object:
    """Add the compiler's log, and a way out, to the typing error that inference ends with."""
    try:
        return stock(inferer, *args, **named)
    except Exception as error:
        if dialect := _dialect():
            dialect.explain(error)
        raise


def strip_phis(stock: Callable[..., bool], self: object, state: object) -> bool:
    """Rewrite a typed function, while it still has its phi nodes."""
    if _dialect():
        from . import lowering

        lowering.rewrite(state)
    return stock(self, state)


def lower(stock: Callable[..., object], lowerer: Any, result: object, expression: Any) -> object:
    """Lower one of the expressions that `strip_phis` has made."""
    if expression.op == OPERATION and (dialect := _dialect()):
        return dialect.emitter(lowerer).lower(result, expression)
    if "fastmath" not in expression._kws:
        return stock(lowerer, result, expression)
    # It comes from a device function that was taken in, which keeps its own arithmetic.
    outer, lowerer.context.fastmath = lowerer.context.fastmath, expression.fastmath
    try:
        return stock(lowerer, result, expression)
    finally:
        lowerer.context.fastmath = outer


def wrappers_among(links: Iterable[object]) -> list[Any]:
    units = sys.modules.get(f"{__package__}.units")
    return [item for item in links if units and isinstance(item, units.Wrappers)]


def gather(wrappers: Collection[Any], modules: list[str]) -> tuple[Units | None, list[str]]:
    if not wrappers:
        return None, modules
    from . import units

    return units.gather(wrappers, modules)


def stored_units(entry: Entry, externs: list[Any]) -> Units | None:
    if not is_in_use():
        return None
    from . import units

    return units.stored(entry, externs)


def conditions(
    host: toolkit.Toolkit, request: BuildRequest, externs: list[Any]
) -> Conditions | None:
    if not is_in_use():
        return None
    from . import session, units

    return units.conditions(session.Session(host, request.target.arch.capability), externs)
