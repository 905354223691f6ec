"""Switching numba-cuda's hooks on and off. Programs may also set the flag in Numba's config."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from ..activation import SWITCH, Activation
from . import hooks, numpy_compat

_CONFIG, _FLAG = "numba.core.config", "CUDA_ENABLE_PYNVJITLINK"
_INSTALL = f'To use numba_lto: pip install "{hooks.NEEDS.requirement}"'
_REDIRECT = "Its .pth file was not read, so import _numba_cuda_redirector before numba."


class _NumbaCuda(Activation):
    name, package, patches = "numba-cuda", "numba.cuda", hooks.PATCHES
    target = ".descriptor:cuda_target"
    _turns_seen = 0

    def is_wanted(self) -> bool:
        config, is_on = vars(sys.modules[_CONFIG]), super().is_wanted()
        if self._turns_seen != SWITCH.turns:
            self._turns_seen, config[_FLAG] = SWITCH.turns, is_on
        return bool(config.setdefault(_FLAG, False))

    def is_simulated(self) -> bool:
        return bool(sys.modules[_CONFIG].ENABLE_CUDASIM)

    def owns(self, kernel: object) -> bool:
        return isinstance(
            kernel, getattr(sys.modules.get("numba.cuda.dispatcher"), "CUDADispatcher", ())
        )

    def source_class(self) -> type | None:
        return getattr(sys.modules.get("numba.cuda.cudadrv.linkable_code"), "CUSource", None)

    @contextmanager
    def importing(self, module: str) -> Iterator[None]:
        is_affected = module in numpy_compat.AFFECTED and self.is_wanted()
        with numpy_compat.old_numpy() if is_affected else nullcontext(), super().importing(module):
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
        from numba_cuda import __version__

        return self.patches.obstacle(__version__)


ACTIVATION = _NumbaCuda()
