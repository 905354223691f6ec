"""Switching numba-cuda's hooks on and off. Programs may also set the flag in Numba's config."""

import importlib.util
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from ...process import interrupts
from ..activation import SWITCH, Activation
from . import hooks

_CONFIG, _FLAG = "numba.core.config", "CUDA_ENABLE_PYNVJITLINK"
_NEED_OLD_NUMPY = "numba.cuda.np.arrayobj", "numba.cuda.np.npdatetime_helpers"
_INSTALL = f'To use numba_lto: pip install "{hooks.NEEDS.requirement}"'
_REDIRECT = "Its .pth file was not read, so import _numba_cuda_redirector before numba."


class _NumbaCuda(Activation):
    name, package, patches = "numba-cuda", "numba.cuda", hooks.PATCHES
    target = ".descriptor:cuda_target"
    dispatcher_class = "numba.cuda.dispatcher", "CUDADispatcher"
    cu_source_class = "numba.cuda.cudadrv.linkable_code", "CUSource"
    _turns_seen = 0

    def is_wanted(self) -> bool:
        config, is_on = vars(sys.modules[_CONFIG]), super().is_wanted()
        if self._turns_seen != SWITCH.turns:
            self._turns_seen, config[_FLAG] = SWITCH.turns, is_on
        return bool(config.setdefault(_FLAG, False))

    def is_simulated(self) -> bool:
        return bool(sys.modules[_CONFIG].ENABLE_CUDASIM)

    @contextmanager
    def importing(self, module: str) -> Iterator[None]:
        is_affected = module in _NEED_OLD_NUMPY and self.is_wanted()
        with _old_numpy() if is_affected else nullcontext(), super().importing(module):
            yield
        if module == _CONFIG:
            self.is_wanted()
        elif module == "numba.cuda.libdeviceimpl" and self._obstacle is None:
            # By now all that this table needs is loaded. Made here, it is noted as the host's own.
            sys.modules["numba.cuda.ufuncs"].ufunc_db()

    def find_obstacle(self) -> str | None:
        if self.is_simulated():
            return "the CUDA simulator is on. Unset NUMBA_ENABLE_CUDASIM."
        if getattr(sys.modules["numba.cuda"], "implementation", None) != "NVIDIA":
            fix = _REDIRECT if importlib.util.find_spec("numba_cuda") else _INSTALL
            return f"numba.cuda is Numba's built-in target, and not numba-cuda. {fix}"
        return super().find_obstacle()


@contextmanager
def _old_numpy() -> Iterator[None]:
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


def import_for_old_numpy() -> None:
    """Import the modules that NumPy 2.5 would break, also while numba_lto is off."""
    for name in _NEED_OLD_NUMPY:
        if name not in sys.modules:
            with interrupts.deferred(), _old_numpy():
                importlib.import_module(name)


ACTIVATION = _NumbaCuda()
