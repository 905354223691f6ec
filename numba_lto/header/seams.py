"""Where a host's front end meets ``Header``. A program that has none imports no more than this."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Any

from .. import _startup
from ..cache.entry import Entry
from ..cache.layers import Conditions
from ..host.numba_core.toolkit import Toolkit, compiling_host
from ..pipeline.request import BuildRequest

if TYPE_CHECKING:
    from .dialect import Dialect
    from .units import Units as Units


def is_in_use() -> bool:
    return "numba_lto.host.header" in sys.modules


def _dialect() -> Dialect | None:
    host = is_in_use() and compiling_host()
    return _startup.host_module(host, "header").DIALECT if host else None


def extern(value: object) -> tuple[object, object] | None:
    """Return the header of a function or class, and what the front end reads of the two."""
    if not (is_in_use() and isinstance(value, sys.modules["numba_lto.host.header"].Entity)):
        return None
    return value.header._first_equal(), (type(value).__name__, value.text, value.header._digest)


def constrain(stock: Callable[..., None], inferer: object, statement: object) -> None:
    """Let a statement be typed by C++, if its operands turn out to be from a header."""
    if dialect := _dialect():
        from .look_ahead import Asking

        inference = vars(inferer).get("_numba_lto_inference") or Asking(inferer, dialect)
        inference.constrain(statement, stock)
    else:
        stock(inferer, statement)


def propagate(stock: Callable[..., object], *args: object, **named: object) -> object:
    """Add the compiler's log, and a way out, to the typing error that inference ends with."""
    try:
        return stock(*args, **named)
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
    if expression.op == "numba_lto" and (dialect := _dialect()):
        return dialect.emitter(lowerer).lower(result, expression)
    if "fastmath" not in expression._kws:
        return stock(lowerer, result, expression)
    # It comes from a device function that was taken in, which keeps its own arithmetic.
    outer, lowerer.context.fastmath = lowerer.context.fastmath, expression.fastmath
    try:
        return stock(lowerer, result, expression)
    finally:
        lowerer.context.fastmath = outer


def _units() -> Any:
    return importlib.import_module(".units", __package__)


def wrappers_among(links: Iterable[object]) -> list[Any]:
    return [item for item in links if is_in_use() and isinstance(item, _units().Wrappers)]


def gather(wrappers: Collection[Any], modules: list[str]) -> tuple[Units | None, list[str]]:
    return _units().gather(wrappers, modules) if wrappers else (None, modules)


def stored_units(entry: Entry, externs: list[Any]) -> Units | None:
    return _units().stored(entry, externs) if is_in_use() else None


def conditions(host: Toolkit, request: BuildRequest, externs: list[Any]) -> Conditions | None:
    gpu = request.target.arch.capability
    return _units().conditions(host, gpu, externs) if is_in_use() else None
