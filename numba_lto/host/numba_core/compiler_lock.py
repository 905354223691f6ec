"""A host's compiler lock, guarded across a fork, and the repair of a compile cut short."""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence

from ...process import forks


class CompilerLock:
    def __init__(
        self,
        public: contextlib.AbstractContextManager[object],
        inner: Sequence[threading.RLock],
        repair: Callable[[], None],
    ) -> None:
        """Guard the `inner` locks, which `public` takes. `repair` resets the host in a child."""
        self._public, self._repair = public, repair
        self._unfinished: list[contextlib.ExitStack] = []
        # A compile can take minutes, and runs the program's own code.
        for lock in inner:
            forks.guard(lock, forks.SHORT_WAIT, self._abandon_compile)

    @contextlib.contextmanager
    def locked(self) -> Iterator[contextlib.ExitStack]:
        """Hold the lock. The stack is also unwound in a child that is forked meanwhile."""
        with self._public:
            # Type inference holds warnings back, by changing these for the whole process.
            names = "filters", "showwarning", "_showwarnmsg_impl"
            in_child = contextlib.ExitStack()
            in_child.callback(vars(warnings).update, {n: vars(warnings)[n] for n in names})
            self._unfinished.append(in_child)
            try:
                with in_child.enter_context(contextlib.ExitStack()) as stack:
                    yield stack
            finally:
                self._unfinished.pop()

    def _abandon_compile(self) -> None:
        """Undo what the ``finally`` clauses of the compiling thread would have undone."""
        self._repair()
        while self._unfinished:
            self._unfinished.pop().close()
