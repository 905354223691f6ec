"""What is particular to sending numba-cuda-mlir's kernels to another process."""

from collections.abc import Sequence
from typing import Any

from numba_cuda_mlir.compiler import ExternFunction
from numba_cuda_mlir.descriptor import MLIRDispatcher, mlir_target
from numba_cuda_mlir.models import mlir_data_manager
from numba_cuda_mlir.numba_cuda import serialize, types
from numba_cuda_mlir.numba_cuda.core import config, typeinfer
from numba_cuda_mlir.numba_cuda.core.caching import NullCache
from numba_cuda_mlir.numba_cuda.cudadrv.linkable_code import LinkableCode

from ..numba_core import overloads
from ..transport import _declare_on, with_absolute_paths
from ..travel.carrier import Carrier, Reduced
from . import targets
from .decorators import CHIP
from .proof_rules import RULES


class _Carrier(Carrier):
    folder, rules, tables, types, config = "mlir", RULES, RULES.registries.tables, types, config
    lock, linkable_code, cloudpickler = targets.LOCK, LinkableCode, serialize.NumbaPickler
    model_managers = (mlir_data_manager,)

    def dispatcher(
        self, value: Any, *, for_pickle: bool
    ) -> tuple[dict[str, object], bool, Sequence[object]] | None:
        if type(value) is not MLIRDispatcher:
            return None
        options = value.targetoptions | {"chip": getattr(value, CHIP, None)}
        is_fixed = not value._can_compile and (for_pickle or options.get("device"))
        caches = type(value._cache) is not NullCache
        return options, caches, overloads.signatures(value) if is_fixed else ()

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


CARRIER = _Carrier()
