"""The ``numba-lto`` command."""

import contextlib
import signal
import sys
from collections.abc import Callable


def say(text: object) -> None:
    """Print to the standard error stream, which the program may have closed."""
    if sys.stderr:
        with contextlib.suppress(OSError, ValueError):
            print(text, file=sys.stderr, flush=True)


def on_termination(handler: Callable[[int, object], None]) -> None:
    """Handle the signals that would end this process without its clean-up."""
    for number in signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, handler)
