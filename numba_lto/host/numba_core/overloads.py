"""A device function's compile results, as a proof sees them while another thread compiles it.

A proof does not take the host's lock, since a hit would then wait for every front end.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from ...kernels.protocol import ArgTypes
from ...process import forks

_SETTLED = "_numba_lto_settled"
_lock = forks.lock()


def settled(dispatcher: Any) -> dict[ArgTypes, Any]:
    """Return its ``overloads`` from before any compile that is under way."""
    live = dispatcher.overloads  # asking may compile, so not under the lock
    with _lock:
        return dict(vars(dispatcher).get(_SETTLED, live))


def signatures(dispatcher: object) -> tuple[tuple[object, ...], ...]:
    found = [result.signature for result in settled(dispatcher).values() if not result.objectmode]
    return tuple((signature.return_type, *signature.args) for signature in found)


@contextlib.contextmanager
def compiling(dispatcher: Any, args: ArgTypes, *, anew: bool) -> Iterator[None]:
    """Settle the results for a compile. `anew` hides the signature, which keeps its place."""
    live = dispatcher.overloads
    with _lock:
        before = dict(live)
        is_outermost = vars(dispatcher).setdefault(_SETTLED, before) is before
        if anew:
            live.pop(args, None)
    try:
        yield
    finally:
        with _lock:
            if args in before:
                live.setdefault(args, before[args])
                for signature in before:
                    live.move_to_end(signature)
            if is_outermost:
                del vars(dispatcher)[_SETTLED]
