"""Switching on and off. ``numba.config.CUDA_ENABLE_PYNVJITLINK`` holds the state.

This module is loaded while Numba is being imported, so it imports Numba only inside functions.
"""

import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from types import ModuleType

from .. import _startup, settings
from . import numpy_compat, tuning

FLAG = "CUDA_ENABLE_PYNVJITLINK"
_lock = threading.RLock()
_variable_seen = ""
_hooked = False
_attached = False
_misfit: str | None = None
_said_misfit = False


@contextmanager
def importing(module: ModuleType) -> Iterator[None]:
    """Wraps the import of each module that `_startup` watches."""
    if module.__name__ in _startup.BROKEN_BY_NUMPY_2_5 and _is_wanted():
        with numpy_compat.old_numpy():
            yield
        return
    if module.__name__ == _startup.CUDA:
        # The time saved offsets part of what loading our own modules costs.
        with tuning.interpreter(is_loading=True) if _is_wanted() else nullcontext():
            yield
            attach()
        return
    yield
    if module.__name__ == _startup.CONFIG:
        _is_wanted()


def _is_wanted() -> bool:
    global _variable_seen
    config = sys.modules[_startup.CONFIG]
    text = os.environ.get(settings.SWITCH, "").strip()
    if text != _variable_seen:
        _variable_seen = text
        try:
            setattr(config, FLAG, settings.parse_flag(text or "0"))
        except ValueError as fix:
            message = f"{settings.SWITCH}={text!r} is ignored: {fix}."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    return bool(vars(config).setdefault(FLAG, False))


def attach() -> None:
    """Watch the decorators, which is where a change of the flag takes effect."""
    global _attached, _misfit
    with _lock:
        if not _attached:
            _attached = True
            from . import hooks

            _misfit = hooks.misfit()
            if _misfit is None:
                hooks.install(hooks.When.ALWAYS)
    _follow_flag()


def _follow_flag() -> bool:
    global _hooked, _said_misfit
    with _lock:
        wanted = _is_wanted()
        if wanted == _hooked:
            return _hooked
        from . import hooks

        if _misfit is not None:
            if not _said_misfit and _misfit != hooks.SIMULATOR:
                _said_misfit = True
                message = f"numba_lto stays off and numba-cuda runs unchanged: {_misfit}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            return False
        for when in hooks.When.FRONT_END, hooks.When.ON:
            (hooks.install if wanted else hooks.uninstall)(when)
        _hooked = wanted
        return _hooked


def misfit() -> str | None:
    """Say why numba_lto cannot work with this numba-cuda, if it cannot."""
    is_enabled()
    return _misfit


def is_enabled() -> bool:
    """Whether kernels are compiled by numba_lto."""
    # Before our lock is taken: another thread may be amid this import, which ends in `attach`.
    import numba.cuda  # noqa: F401

    if not _attached:
        attach()
    return _follow_flag()


def _set(value: bool) -> None:
    from numba.core import config

    _is_wanted()  # so that the variable, once seen, does not override this
    setattr(config, FLAG, value)
    is_enabled()


def enable() -> None:
    """Compile kernels with numba_lto from now on."""
    _set(True)


def disable() -> None:
    """Hand compiling back to numba-cuda. Kernels that are already compiled keep working."""
    _set(False)
