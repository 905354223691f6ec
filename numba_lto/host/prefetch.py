"""Start workers and NVRTC while the front end is still running.

Results only ever reach a kernel through the cache, so a wrong guess costs time and nothing else.
Errors are dropped: the build that needs the source meets them again.
"""

import contextlib
import functools
import io
import os
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from .. import activity
from ..binaries.model import Kind
from ..cache.keys import Key
from ..cache.layers import Cache
from ..concurrency import after_fork, in_background
from ..pipeline import link_tool, sources
from ..pipeline.request import BuildRequest
from ..workers import pool
from . import links

_expected: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()
_guesses: set[object] = set()
_lock = threading.Lock()


def expect(dispatcher: Any) -> None:
    """Note a kernel that was decorated and may be launched."""
    with _lock:
        _expected[dispatcher] = None


def start(items: Iterable[Any], request: BuildRequest, cache: Cache) -> None:
    """Compile the kernel's own sources, and ready a worker if the kernel is new."""
    if pool.size() == 0:
        return
    for item in filter(_is_settled_source, items):
        in_background(functools.partial(_compile, item, request, cache))
    if not pool.has_idle_worker() and not cache.knows(Key("link", request.name, {})):
        in_background(link_tool.warm_up)


def look_ahead(
    current: Any, cache: Cache, describe: Callable[[Any], tuple[list[Any], BuildRequest]]
) -> None:
    """Compile the sources of the kernels that were decorated next, leaving room for real work."""
    seen = set()
    with _lock:
        _expected.pop(current, None)
        while _expected and len(_guesses) < pool.size() - 2:
            dispatcher = next(iter(_expected), None)
            _expected.pop(dispatcher, None)
            with contextlib.suppress(Exception):
                items, request = describe(dispatcher)
                for item in filter(_is_settled_source, items):
                    if (item, request.options) not in seen:
                        seen.add((item, request.options))
                        _guesses.add(token := object())
                        in_background(functools.partial(_guess, token, item, request, cache))


def _is_settled_source(item: Any) -> bool:
    if isinstance(item, str | os.PathLike):
        return os.fsdecode(item).lower().endswith(".cu")
    # A stream may still grow while the kernel is lowered.
    return getattr(item, "kind", None) == "cu" and not isinstance(item._data, io.IOBase)


def _compile(item: Any, request: BuildRequest, cache: Cache) -> None:
    source = links.read(item)
    if source.kind is Kind.SOURCE:
        sources.compile_source(source, request, cache)


def _guess(token: object, item: Any, request: BuildRequest, cache: Cache) -> None:
    activity.leave_report()
    try:
        _compile(item, request, cache)
    finally:
        _guesses.discard(token)


@after_fork
def _start_afresh() -> None:
    global _lock
    _lock = threading.Lock()
    _guesses.clear()
