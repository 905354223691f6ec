"""Switching numba-cuda-mlir's hooks on and off."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ..activation import Activation
from . import hooks


class _Mlir(Activation):
    name, package, patches = "numba-cuda-mlir", "numba_cuda_mlir.cuda", hooks.PATCHES
    target = ".descriptor:mlir_target"
    dispatcher_class = "numba_cuda_mlir.descriptor", "MLIRDispatcher"
    cu_source_class = package, "CUSource"

    @contextmanager
    def importing(self, module: str) -> Iterator[None]:
        with super().importing(module):
            yield
        if module == "numba_cuda_mlir.ufunc_db" and self._obstacle is None:
            sys.modules[module].get_ufuncs()  # made here, its table is noted as the host's own
        elif module.endswith("_internal.cuda_fp8"):  # and so is what `types` takes from there
            types = sys.modules.get("numba_cuda_mlir.types")
            for name in getattr(types, "_FP8_ATTRS", ()):
                getattr(types, name, None)


ACTIVATION = _Mlir()
