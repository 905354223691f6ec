"""Let numba-cuda 0.30 load under NumPy 2.5."""

import importlib
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from ...process import interrupts

AFFECTED = ("numba.cuda.np.arrayobj", "numba.cuda.np.npdatetime_helpers")


@contextmanager
def old_numpy() -> Iterator[None]:
    """Allow the ``np.row_stack`` and the NaT without a unit that numba-cuda's imports use."""
    import numpy

    missing = not hasattr(numpy, "row_stack")
    if missing:
        numpy.row_stack = lambda arrays: numpy.vstack(arrays)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            yield
    finally:
        if missing:
            del numpy.row_stack


def import_affected_modules() -> None:
    for name in AFFECTED:
        if name not in sys.modules:
            with interrupts.deferred(), old_numpy():
                importlib.import_module(name)
