"""What is particular to sending numba-cuda-mlir's kernels to another process."""

from typing import Any

from numba_cuda_mlir.compiler import ExternFunction
from numba_cuda_mlir.descriptor import MLIRDispatcher, mlir_target
from numba_cuda_mlir.models import mlir_data_manager
from numba_cuda_mlir.numba_cuda.core import typeinfer

from ..transport import _declare_on, with_absolute_paths
from ..travel.carrier import Carrier, Reduced
from . import targets
from .decorators import CHIP
from .proof_rules import RULES


class _Carrier(Carrier):
    def dispatcher(self, value: Any, *, for_pickle: bool) -> tuple[dict[str, object], bool] | None:
        if type(value) is not MLIRDispatcher:
            return None
        options = value.targetoptions | {"chip": getattr(value, CHIP, None)}
        return options, for_pickle or bool(options.get("device"))

    def compile_signatures(self, dispatcher: Any, signatures: Any) -> None:
        is_device = dispatcher.targetoptions.get("device")
        with typeinfer.register_dispatcher(dispatcher):
            for _, *arguments in signatures:
                (dispatcher.compile_device if is_device else dispatcher.compile)(tuple(arguments))
        dispatcher.disable_compile()
        dispatcher._specialized = True

    def declaration(self, value: Any) -> Reduced | None:
        if type(value) is not ExternFunction:
            return None
        given = value.name, value.sig, with_absolute_paths(value.link), value.use_cooperative
        return _declare_on, (self.folder, *given, value.abi)

    def refresh(self) -> None:
        mlir_target.refresh_registries()


CARRIER = _Carrier("numba_cuda_mlir.numba_cuda", RULES, targets.LOCK, mlir_data_manager)
