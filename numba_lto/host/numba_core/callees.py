"""Whether each device function that a host has kept would still be compiled in the same way."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

from ...proof import bytecode
from ...proof.rules import Rules
from ...proof.values import Unprovable
from ...proof.walk import CalleeWalk, Walk

_COMPILED = "_numba_lto_compiled"


class Callees:
    def __init__(self, rules: Rules, results_of: Callable[[Any], Iterable[object]]) -> None:
        """`results_of` gives what the host has compiled of a dispatcher as a device function."""
        self._rules, self._results_of = rules, results_of

    def summarize(self, compiler: Any) -> object:
        """Return what a compile of the function would read now, or None if that is unprovable."""
        if not self._rules.library.has_code(compiler.py_func):
            with contextlib.suppress(Unprovable, RecursionError):
                self.check(walk := CalleeWalk(self._rules, compiler))
                return _summary(walk)
        return None

    def note(self, compiler: object, result: object, summary: object) -> None:
        """Note a result of the host's, with the summary from when it was compiled."""
        vars(compiler).setdefault(_COMPILED, {}).setdefault(id(result), (result, summary))

    def check(self, walk: Walk) -> None:
        """Raise `Unprovable` if one that the walk has reached was compiled with other values."""
        for callee in walk.dispatchers[1:]:
            function = callee.py_func
            if self._rules.library.has_code(function):
                continue
            if not all(map(self._is_current, self._rules.compilers(callee))):
                raise Unprovable(
                    f"{function.__qualname__} was compiled before a value that it uses changed",
                    "Pass that value as an argument",
                    bytecode.place(function.__code__),
                )

    def _is_current(self, compiler: object) -> bool:
        results = {*map(id, self._results_of(compiler))}
        noted = dict(vars(compiler).get(_COMPILED, ()))
        if not (results or noted):
            return True
        now = _summary(CalleeWalk(self._rules, compiler))
        return results <= noted.keys() and all(then == now for _, then in noted.values())


def _summary(walk: Walk) -> object:
    # Its signatures are added one at a time, after this is first taken.
    parts = walk.parts | {f"the signatures of {walk.functions[0].__qualname__}": ""}
    positions = [bytecode.position(f.__code__) for f in walk.functions if walk.has_line_tables]
    return [*parts.values(), *positions], walk.externs
