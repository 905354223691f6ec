"""The tools in this process, one at a time: for a debugger, or where no worker can start."""

import contextlib
import os
import re
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from .. import forks
from . import children

T = TypeVar("T")
_TOOL_LINE = re.compile(rb"(@\w@)?(error|warning|info|fatal|ptxas|Linked container)\b")


class _LocalTools:
    def __init__(self) -> None:
        self.usable = True
        """False in a child that was forked while a tool held one of its own locks."""
        self._turn = threading.Lock()
        self._running = forks.lock(forks.SHORT_WAIT, self._give_up)
        self._lock_owner: ThreadPoolExecutor | None = None
        self._redirection = contextlib.ExitStack()
        forks.reset_in_child(self._reset)

    def run(self, work: Callable[[], T]) -> tuple[T, str]:
        """Return the result, and what the tool wrote to stderr."""
        # A fresh thread avoids nvJitLink's crash from stale thread-local state. But after it
        # refuses an input it can keep a lock, and from then on only that thread can link.
        with self._turn:
            thread = self._lock_owner or ThreadPoolExecutor(1, "numba_lto")
            try:
                future = thread.submit(self._run_captured, work, thread)
            except RuntimeError:  # the interpreter is shutting down
                return self._run_captured(work, None)
            try:
                return future.result()
            finally:
                if thread is not self._lock_owner:
                    thread.shutdown()

    def _run_captured(
        self, work: Callable[[], T], thread: ThreadPoolExecutor | None
    ) -> tuple[T, str]:
        with self._running, children.scratch_file() as file:
            try:
                with self._redirection:
                    self._redirection.callback(os.close, real := os.dup(2))
                    self._redirection.callback(os.dup2, real, 2, os.get_inheritable(2))
                    os.dup2(file.fileno(), 2)
                    result = work()
            finally:
                lines = children.drain(file).splitlines(keepends=True)
                if others := b"".join(line for line in lines if not _TOOL_LINE.match(line)):
                    with contextlib.suppress(OSError):
                        os.write(2, others)  # the program's other threads wrote these
            if getattr(result, "culprit", None) is not None:
                self._lock_owner = thread
        return result, children.as_text(b"".join(filter(_TOOL_LINE.match, lines)))

    def _give_up(self) -> None:
        self._redirection.close()
        self.usable = False

    def _reset(self) -> None:
        if self._lock_owner:
            self.usable = False
        self._turn = threading.Lock()


LOCAL_TOOLS = _LocalTools()
