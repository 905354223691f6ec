"""Switching numba-cuda-mlir's hooks on and off."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ..activation import Activation
from . import hooks

_OLDEST, _FIRST_UNTESTED = (0, 6, 0), (0, 6, 2)
_INSTALL = 'To use numba_lto: pip install "numba-cuda-mlir>=0.6.0,<0.6.2"'
_REINSTALL = "If no library has patched it: pip install --force-reinstall --no-deps numba-cuda-mlir"


class _Mlir(Activation):
    name, package, patches = "numba-cuda-mlir", "numba_cuda_mlir.cuda", hooks.PATCHES
    target = ".descriptor:mlir_target"

    def is_simulated(self) -> bool:
        return False

    def owns(self, kernel: object) -> bool:
        return isinstance(kernel, sys.modules["numba_cuda_mlir.descriptor"].MLIRDispatcher)

    def source_class(self) -> type | None:
        return getattr(sys.modules.get(self.package), "CUSource", None)

    @contextmanager
    def importing(self, module: str) -> Iterator[None]:
        with super().importing(module):
            yield
        if module == "numba_cuda_mlir.ufunc_db" and self._obstacle is None:
            sys.modules[module].get_ufuncs()  # made here, its table is noted as the host's own

    def find_obstacle(self) -> str | None:
        version = str(getattr(sys.modules["numba_cuda_mlir"], "__version__", ""))
        if not _OLDEST <= tuple(map(int, re.findall(r"\d+", version)[:3])) < _FIRST_UNTESTED:
            return f"numba-cuda-mlir {version} has not been tested with it. {_INSTALL}"
        if place := self.patches.changed_place(hooks.ALSO_NEEDED):
            return (
                f"{place} in numba-cuda-mlir {version} is not as expected. {_REINSTALL}=={version}"
            )
        return None


ACTIVATION = _Mlir()
