"""What is particular to sending numba-cuda's kernels to another process."""

from collections.abc import Sequence
from typing import Any

from numba.core import datamodel
from numba.core.dispatcher import Dispatcher as CPUDispatcher
from numba.cuda import serialize, types
from numba.cuda.compiler import ExternFunction
from numba.cuda.core import config, typeinfer
from numba.cuda.core.caching import NullCache
from numba.cuda.cudadrv.linkable_code import LinkableCode
from numba.cuda.datamodel import default_manager
from numba.cuda.dispatcher import CUDADispatcher
from numba.cuda.models import cuda_data_manager

from ..numba_core import overloads
from ..transport import _declare, with_absolute_paths
from ..travel.carrier import Carrier, Reduced
from . import locks
from .decorators import options_as_asked
from .proof_rules import RULES


class _Carrier(Carrier):
    folder, rules, tables = "numba_cuda", RULES, RULES.registries.tables
    types, config = types, config
    lock, linkable_code, cloudpickler = locks.LOCK, LinkableCode, serialize.NumbaPickler
    model_managers = cuda_data_manager, default_manager, datamodel.default_manager

    def dispatcher(
        self, value: Any, *, for_pickle: bool
    ) -> tuple[dict[str, object], bool, Sequence[object]] | None:
        is_cpus = isinstance(value, CPUDispatcher) and not for_pickle
        if not (type(value) is CUDADispatcher or is_cpus):
            return None
        options = options_as_asked(value)
        # A kernel's own signatures would need a GPU wherever it is unpickled.
        is_fixed = not value._can_compile and (is_cpus or options.get("device"))
        caches = not is_cpus and type(value._cache) is not NullCache
        return options, caches, overloads.signatures(value) if is_fixed else ()

    def compile_signatures(self, dispatcher: Any, signatures: Any) -> None:
        with typeinfer.register_dispatcher(dispatcher):
            for result, *arguments in signatures:
                if isinstance(dispatcher, CPUDispatcher):
                    dispatcher.compile(result(*arguments))
                else:
                    dispatcher.compile_device(tuple(arguments), result)
        dispatcher.disable_compile()

    def declaration(self, value: Any) -> Reduced | None:
        if type(value) is not ExternFunction or not hasattr(value, "_numba_lto_extern"):
            return None
        extern = value._numba_lto_extern
        links = with_absolute_paths(extern.links)
        return _declare, (extern.name, extern.signature, links, extern.cooperative, extern.abi)


CARRIER = _Carrier()
