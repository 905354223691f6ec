"""Watch a run of a host's front end: what it asks for, what it inlines and what it warns of.

The hooks here see a warning as it is made. ``catch_warnings`` would take other threads' too.
"""

import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...kernels.protocol import Dispatcher
from ...proof.registrations import operation_name


class Noted(NamedTuple):
    home: str
    """The module of the category. Each copy of Numba has categories of the same names."""
    category: str
    module: str
    """Who warned, which filters can test."""
    message: str
    """Without its line, which can move."""


@dataclass(eq=False)
class Trace:
    """What was seen while the front end compiled one function."""

    function: Callable[..., object]
    operations: set[str] = field(default_factory=set)
    """The functions, operators and attributes that it asked for, also for those that it calls."""
    warnings: dict[str, Noted] = field(default_factory=dict)
    """Its own, by their full text. A hit gives them again."""
    inlined: list[Dispatcher] = field(default_factory=list)
    """The device functions that it took in. The hosts forget what those link."""
    registrations: int = 0
    """How many foreign registrations there were at its end."""


_thread = threading.local()


def current() -> Trace:
    """Return this thread's innermost trace. Outside of any, it is one that nobody reads."""
    return getattr(_thread, "trace", None) or Trace(current)


@contextmanager
def tracing(function: Callable[..., object]) -> Iterator[Trace]:
    outer = getattr(_thread, "trace", None)
    trace = _thread.trace = Trace(function)
    try:
        yield trace
    finally:
        _thread.trace = outer
        current().operations |= trace.operations


def ask_for_function(
    stock: Callable[..., object], self: object, *args: object, **named: object
) -> object:
    current().operations.update(map(operation_name, args[:1]))
    return stock(self, *args, **named)


def ask_for_attribute(stock: Callable[..., object], self: object, typ: object, attr: str) -> object:
    current().operations.add(attr)
    return stock(self, typ, attr)


def inline(stock: Callable[..., bool], self: object, state: Any, *args: Any) -> bool:
    if not stock(self, state, *args):
        return False
    *_, call, _ = args
    callee = state.func_ir.get_definition(call.func)
    if getattr(callee, "op", None) == "getattr":
        resolve = sys.modules[stock.__module__].resolve_func_from_module
        current().inlined.append(resolve(state.func_ir, callee))
    else:
        current().inlined.append(callee.value)
    return True


def make_warning(
    stock: Callable[..., None], self: Warning, msg: object, *args: object, **kwargs: object
) -> None:
    stock(self, msg, *args, **kwargs)
    noted = current().warnings
    # Type inference holds its warnings back, and then makes them anew from their full text.
    if str(msg) not in noted:
        noted[str(self)] = Noted(stock.__module__, type(self).__name__, _warning_module(), str(msg))


def _warning_module() -> str:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name in ("make_warning", "hooked", "__init__"):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def repeat_warnings(noted: Iterable[Noted], function: Callable[..., None]) -> None:
    code = function.__code__
    for home, name, module, message in noted:
        errors = sys.modules[home]
        category = getattr(errors, name, errors.NumbaWarning)
        warning = category.__new__(category)
        errors.NumbaWarning.__init__(warning, message)  # a subclass would add its note once more
        warnings.warn_explicit(
            warning,
            category,
            code.co_filename,
            code.co_firstlineno,
            module,
            function.__globals__.setdefault("__warningregistry__", {}),
        )
