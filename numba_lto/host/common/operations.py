"""Note the functions, operators and attributes that a front end asks its registries for."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...proof.registrations import operation_name

_thread = threading.local()


@contextmanager
def noting() -> Iterator[set[str]]:
    """Yield their names, for this thread. An outer block also gets those of an inner one."""
    outer: set[str] | None = getattr(_thread, "asked", None)
    asked: set[str] = set()
    _thread.asked = asked
    try:
        yield asked
    finally:
        _thread.asked = outer
        note(*asked)


def note(*names: str) -> None:
    if (asked := getattr(_thread, "asked", None)) is not None:
        asked.update(names)


def function(stock: Callable[..., object], self: object, *args: object, **named: object) -> object:
    note(*map(operation_name, args[:1]))
    return stock(self, *args, **named)


def attribute(stock: Callable[..., object], self: object, typ: object, attr: str) -> object:
    note(attr)
    return stock(self, typ, attr)
