"""Note the device functions that a front end inlines, since it forgets what they link."""

import contextvars
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..protocol import Dispatcher

_inlined: contextvars.ContextVar[list[Dispatcher]] = contextvars.ContextVar("inlined")


@contextmanager
def noting() -> Iterator[list[Dispatcher]]:
    token = _inlined.set([])
    try:
        yield _inlined.get()
    finally:
        _inlined.reset(token)


def so_far() -> list[Dispatcher]:
    return _inlined.get([])


def inline(stock: Callable[..., bool], self: object, state: Any, *args: Any) -> bool:
    if not stock(self, state, *args):
        return False
    *_, call, _ = args
    callee = state.func_ir.get_definition(call.func)
    if getattr(callee, "op", None) == "getattr":
        so_far().append(
            sys.modules[stock.__module__].resolve_func_from_module(state.func_ir, callee)
        )
    else:
        so_far().append(callee.value)
    return True
