"""NUMBA_LTO_WORKERS=0: run the tools here, one at a time, where a debugger can follow them."""

import os
import re
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..concurrency import after_fork
from . import capture

_TOOL_LINE = re.compile(rb"(@\w@)?(error|warning|info|fatal|ptxas|Linked container)\b")
_lock = threading.Lock()
_lock_owner: ThreadPoolExecutor | None = None


def run(work: Callable[[], Any]) -> tuple[Any, str]:
    """Lines that other threads write to stderr meanwhile are passed on afterwards."""
    with _lock, capture.scratch_file() as file:
        saved = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            result = _run_on_safe_thread(work)
        finally:
            os.dup2(saved, 2)
            os.close(saved)
            lines = capture.drain(file).splitlines(keepends=True)
            os.write(2, b"".join(line for line in lines if not _TOOL_LINE.match(line)))
    return result, capture.as_text(b"".join(line for line in lines if _TOOL_LINE.match(line)))


def _run_on_safe_thread(work: Callable[[], Any]) -> Any:
    # A fresh thread avoids nvJitLink's crash from stale thread-local state. But after it refuses
    # an input it can keep a lock, and from then on only the thread that owns it can link.
    global _lock_owner
    thread = _lock_owner or ThreadPoolExecutor(1, "numba_lto")
    try:
        future = thread.submit(work)
    except RuntimeError:  # the interpreter is shutting down
        return work()
    try:
        result = future.result()
        if getattr(result, "culprit", None) is not None:
            _lock_owner = thread
        return result
    finally:
        if thread is not _lock_owner:
            thread.shutdown()


@after_fork
def _start_afresh() -> None:
    global _lock, _lock_owner
    _lock, _lock_owner = threading.Lock(), None
