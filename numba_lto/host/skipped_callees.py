"""A source-tier hit compiles no device function. Do it when the program asks about one."""

import contextlib
import weakref
from typing import Any

from numba.cuda.core.compiler_lock import global_compiler_lock

CALLERS = "_numba_lto_callers"


def note(callees: list[Any], library: Any) -> None:
    """`library` belongs to the kernel that would have compiled them."""
    for callee in callees:
        vars(callee).setdefault(CALLERS, weakref.WeakKeyDictionary())[library] = None


def catch_up(callee: Any) -> None:
    callers = vars(callee)[CALLERS]
    with global_compiler_lock:
        for library in filter(None, (reference() for reference in callers.keyrefs())):
            # A global may have been changed or deleted since, which is no fault of the reader.
            with contextlib.suppress(Exception):
                library.front_end()
            del callers[library]
