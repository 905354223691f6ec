"""What numba-cuda's front end reads from dispatchers, declarations, registries and settings."""

import functools
import inspect
import sys
from collections.abc import Mapping, Sequence

import llvmlite
import numba
import numba_cuda
import numpy
from numba.core.dispatcher import Dispatcher as CPUDispatcher
from numba.cuda import types
from numba.cuda.cext import _typeconv
from numba.cuda.compiler import CUDACompiler, CUDACompileResult, ExternFunction
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.descriptor import cuda_target
from numba.cuda.dispatcher import CUDADispatcher, _Kernel

from ...cache import identity
from ...header import seams
from ...proof import bytecode
from ...proof.numba_rules import PYTHON, Jitted, NumbaRules, as_plain_data, defaults
from ...proof.registries import Tables
from ...proof.values import Unprovable
from ..numba_core import linkables, overloads
from ..numba_core.history import History
from .decorators import options_as_asked

REGISTRIES = "numba.cuda.cudaimpl"
"""A module that is imported with the others that register, by the first compile."""
# These take effect after the front end, where the content tier covers them.
_LATER_OPTIONS = {"link", "link_options", "extensions", "shared_memory_carveout"}
_COMPILING_METHODS = frozenset({"get_call_template", "compile_device", "fold_argument_types"})
_TYPEOF = ("numba.cuda.typing.typeof", "numba.core.typing.typeof")
_TABLES = Tables(
    cuda_target,
    types,
    typeof=lambda: [sys.modules[home].typeof_impl for home in _TYPEOF],
    is_declaration=lambda value: type(value) is ExternFunction,
    is_loaded=lambda: bool(cuda_target.target_context._registries),
)


def twin(dispatcher: object) -> CUDADispatcher:
    """Return what compiles it for the GPU. A CPU function gets a twin at its first call."""
    return getattr(dispatcher, "_CUDATypingContext__dispatcher", dispatcher)


@functools.cache
def versions(*, is_portable: bool = False) -> dict[str, str]:
    if is_portable:  # a launch must pass the arguments as the cubin takes them
        passing = bytecode.digest(inspect.unwrap(_Kernel._prepare_args).__code__)
        release = ".".join(numba_cuda.__version__.split(".")[:2])
        return PYTHON | {"numba-cuda": f"{release} ({passing[:32]})"}
    return PYTHON | {
        "NumPy": numpy.__version__,
        "llvmlite": identity.version_of(llvmlite, only="ir"),
        "Numba": identity.version_of(numba),
        "numba-cuda": identity.version_of(numba_cuda),
    }


class _Rules(NumbaRules):
    packages = "numba", "numba_cuda", "llvmlite"
    imported_by_a_compile = "bf16", "fp8", "fp16", "vector_types"

    def environment(self) -> Mapping[str, str]:
        return self._environment(_typeconv.check_compatible) | versions()

    def compilers(self, dispatcher: object) -> Sequence[object]:
        return dispatcher, twin(dispatcher)

    def is_dispatcher(self, value: object) -> bool:
        return isinstance(value, CUDADispatcher | CPUDispatcher)

    def device_results(self, dispatcher: object) -> list[object]:
        results = overloads.settled(dispatcher).values()
        return [result for result in results if isinstance(result, CUDACompileResult)]

    def jitted(self, dispatcher: CUDADispatcher, *, is_root: bool) -> Jitted:
        function, compiler = dispatcher.py_func, twin(dispatcher)
        is_cuda = isinstance(compiler, CUDADispatcher)
        if (
            not LIBRARY.has_module(type(dispatcher).__module__)
            or not _COMPILING_METHODS.isdisjoint(vars(compiler))
            or compiler.py_func is not function
            or (is_cuda and compiler._compiler.pipeline_class is not CUDACompiler)
        ):
            name = getattr(function, "__qualname__", function)
            raise Unprovable(f"{name} has a compiler pipeline of its own", "Use a plain @cuda.jit")
        options = options_as_asked(dispatcher)
        if not isinstance(dispatcher, CUDADispatcher):
            made_with = {"debug": False, "opt": True, **compiler.targetoptions, "device": True}
            options = made_with | {"inline as asked": options.get("inline")}
        # A kernel's own signature is in its argument types.
        is_fixed = not dispatcher._can_compile and (not is_root or options.get("device"))
        early = {name: option for name, option in options.items() if name not in _LATER_OPTIONS}
        decorated = compiler._compiler.pysig if is_cuda else inspect.signature(function)
        reads = {
            "options": as_plain_data(early),
            "signatures": overloads.signatures(dispatcher) if is_fixed else (),
            "defaults": defaults(function, decorated),
        }
        has_line_tables = bool(options.get("debug") or options.get("lineinfo"))
        return Jitted(function, reads, has_line_tables, isinstance(dispatcher, CPUDispatcher))

    def declaration(self, value: object) -> tuple[object, object] | None:
        extern = (
            getattr(value, "_numba_lto_extern", None) if type(value) is ExternFunction else None
        )
        if extern is None:
            return seams.extern(value)
        signature = extern.signature.return_type, *extern.signature.args
        # An entry lists only the declarations that have links.
        return extern, (extern.name, signature, extern.abi, extern.cooperative, bool(extern.links))


RULES = _Rules("numba.cuda", _TABLES, linkables.read)
LIBRARY = RULES.library
HISTORY = History(RULES, global_compiler_lock)
