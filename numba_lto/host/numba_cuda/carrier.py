"""What is particular to sending numba-cuda's kernels to another process."""

from typing import Any

from numba.core import datamodel
from numba.core.dispatcher import Dispatcher as CPUDispatcher
from numba.cuda.compiler import ExternFunction
from numba.cuda.core import typeinfer
from numba.cuda.datamodel import default_manager
from numba.cuda.dispatcher import CUDADispatcher
from numba.cuda.models import cuda_data_manager

from ..transport import _declare, with_absolute_paths
from ..travel.carrier import Carrier, Reduced
from . import locks
from .decorators import options_as_asked
from .proof_rules import RULES


class _Carrier(Carrier):
    def dispatcher(self, value: Any, *, for_pickle: bool) -> tuple[dict[str, object], bool] | None:
        is_cpus = isinstance(value, CPUDispatcher) and not for_pickle
        if not (type(value) is CUDADispatcher or is_cpus):
            return None
        options = options_as_asked(value)
        # A kernel's own signatures would need a GPU wherever it is unpickled.
        return options, bool(options.get("device"))

    def compile_signatures(self, dispatcher: Any, signatures: Any) -> None:
        with typeinfer.register_dispatcher(dispatcher):
            for result, *arguments in signatures:
                dispatcher.compile_device(tuple(arguments), result)
        dispatcher.disable_compile()

    def declaration(self, value: Any) -> Reduced | None:
        if type(value) is not ExternFunction or not hasattr(value, "_numba_lto_extern"):
            return None
        extern = value._numba_lto_extern
        links = with_absolute_paths(extern.links)
        return _declare, (extern.name, extern.signature, links, extern.cooperative, extern.abi)


_MODELS = cuda_data_manager, default_manager, datamodel.default_manager
CARRIER = _Carrier("numba.cuda", RULES, locks.LOCK, *_MODELS)
