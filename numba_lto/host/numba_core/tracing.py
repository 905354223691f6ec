"""Watch a run of a host's front end: what it asks for, what it inlines and what it warns of.

The hooks here see a warning as it is made. ``catch_warnings`` would take other threads' too.
"""

import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import CodeType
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
    """What was seen while the front end compiled one function.

    The host keeps it for good, so it must not keep the program's functions alive.
    """

    code: CodeType
    is_hosts: bool = False
    moment: Any = None
    operations: set[str] = field(default_factory=set)
    """The functions, operators and attributes that it asked for, also for those that it calls.

    A call whose result the host keeps is there with its types too, as in ``f(float32,)``.
    """
    warnings: dict[str, Noted] = field(default_factory=dict)
    """Its own, by their full text. A hit gives them again."""
    _sources: list[Callable[[], Dispatcher | None]] = field(default_factory=list)

    def add_source(self, function: Dispatcher) -> None:
        """Note a device function whose code is in this one's. The hosts forget what it links."""
        has_links = function.targetoptions.get("link")
        self._sources.append((lambda: function) if has_links else weakref.ref(function))

    @property
    def sources(self) -> list[Dispatcher]:
        return [function for source in self._sources if (function := source()) is not None]


_thread = threading.local()
extended: set[str] = set()
"""The operations that the program has extensions for."""


def running() -> Trace | None:
    """Return this thread's innermost trace."""
    return getattr(_thread, "trace", None)


def current() -> Trace:
    """Return this thread's innermost trace. Outside of any, it is one that nobody reads."""
    return running() or Trace(current.__code__)


@contextmanager
def tracing(trace: Trace) -> Iterator[None]:
    outer, _thread.trace = running(), trace
    try:
        yield
    finally:
        _thread.trace = outer
        current().operations |= trace.operations


def _ask(name: str, types: object) -> None:
    current().operations.update([name, f"{name}({types})"] if name in extended else [name])


def ask_for_function(
    stock: Callable[..., object], self: object, *args: object, **named: object
) -> object:
    if args:
        _ask(operation_name(args[0]), args[1:])
    return stock(self, *args, **named)


def ask_for_attribute(stock: Callable[..., object], self: object, typ: object, attr: str) -> object:
    _ask(attr, typ)
    return stock(self, typ, attr)


def inline(stock: Callable[..., bool], self: object, state: Any, *args: Any) -> bool:
    if not stock(self, state, *args):
        return False
    *_, call, _ = args
    callee = state.func_ir.get_definition(call.func)
    if getattr(callee, "op", None) == "getattr":
        resolve = sys.modules[stock.__module__].resolve_func_from_module
        current().add_source(resolve(state.func_ir, callee))
    else:
        current().add_source(callee.value)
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
