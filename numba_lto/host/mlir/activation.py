"""Switching numba-cuda-mlir's hooks on and off."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ..activation import Activation
from . import hooks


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
        elif module.endswith(".cuda_fp8"):  # and so are the names that `types` takes from there
            types = sys.modules.get("numba_cuda_mlir.types")
            for name in getattr(types, "_FP8_ATTRS", ()):
                getattr(types, name, None)

    def find_obstacle(self) -> str | None:
        version = str(getattr(sys.modules["numba_cuda_mlir"], "__version__", ""))
        return self.patches.obstacle(version)


ACTIVATION = _Mlir()
