"""Note the warnings of a host's front end, so that a source-tier hit can give them again.

They are seen as they are made. ``warnings.catch_warnings`` would take those of other threads too.
"""

import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Noted(NamedTuple):
    home: str
    """The module of the category. Each copy of Numba has categories of the same names."""
    category: str
    module: str
    """Who warned, which filters can test."""
    message: str
    """Without its line, which can move."""


_thread = threading.local()


@contextmanager
def noting() -> Iterator[dict[str, Noted]]:
    """Yield what this thread warns of meanwhile, by full text. An inner block keeps its own."""
    outer = getattr(_thread, "noted", None)
    _thread.noted = {}
    try:
        yield _thread.noted
    finally:
        _thread.noted = outer


def make(
    stock: Callable[..., None], self: Warning, msg: object, *args: object, **kwargs: object
) -> None:
    stock(self, msg, *args, **kwargs)
    noted = getattr(_thread, "noted", None)
    # Type inference holds its warnings back, and then makes them anew from their full text.
    if noted is not None and str(msg) not in noted:
        noted[str(self)] = Noted(stock.__module__, type(self).__name__, _warning_module(), str(msg))


def _warning_module() -> str:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name in ("make", "hooked", "__init__"):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def repeat(noted: Iterable[Noted], function: Callable[..., None]) -> None:
    code = function.__code__
    for home, name, module, message in noted:
        errors = sys.modules[home]
        category = getattr(errors, name, errors.NumbaWarning)
        warning = category.__new__(category)
        errors.NumbaWarning.__init__(warning, message)  # a subclass would add its note once more
        warnings.warn_explicit(
            warning,
            category,
            code.co_filename,
            code.co_firstlineno,
            module,
            function.__globals__.setdefault("__warningregistry__", {}),
        )
