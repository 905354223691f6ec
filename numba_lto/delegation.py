"""Delegation: the calls that a builder has the program make for it.

A builder is a forked copy of the program (see `host/ahead/`). It starts no worker of its own, and
gives its core back whenever it waits.
"""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import ParamSpec, Protocol, TypeVar, cast

P = ParamSpec("P")
T = TypeVar("T")


class Program(Protocol):
    def call(
        self, module: str, function: str, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> object: ...

    def idle(self) -> AbstractContextManager[None]: ...


program: Program | None = None
"""Set only in a builder."""


def in_program(function: Callable[P, T]) -> Callable[P, T]:
    """For a module's own function, whose arguments, result and errors can be pickled."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if program is None:
            return function(*args, **kwargs)
        return cast(T, program.call(function.__module__, function.__name__, args, kwargs))

    return call


def idle() -> AbstractContextManager[None]:
    """For a block that only waits for another process."""
    return program.idle() if program else nullcontext()
