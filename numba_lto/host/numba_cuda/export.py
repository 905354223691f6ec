"""``cuda.compile``, ``compile_ptx`` and ``compile_all``: a build that ends before the link.

All of them ask one function of numba-cuda for a code library, so that function is replaced. This
also serves programs that imported these names before numba_lto was switched on.
"""

import inspect
import os
import warnings
from collections.abc import Callable
from types import SimpleNamespace

from numba.cuda import compiler
from numba.cuda.core import bytecode, config, sigutils
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.core.errors import NumbaInvalidConfigWarning
from numba.cuda.cudadrv import linkable_code
from numba.cuda.cudadrv.error import NvvmWarning
from numba.cuda.dispatcher import CUDADispatcher

from ...binaries.model import Kind
from ...kernels import routes
from ...toolkit import architectures
from ...toolkit.architectures import Capability
from ..source import SourceText
from .adapter import HOST
from .lowering import Export, Lowered

_CLASSES = {
    Kind.PTX: linkable_code.PTXSource,
    Kind.CUBIN: linkable_code.Cubin,
    Kind.LTOIR: linkable_code.LTOIR,
    Kind.FATBIN: linkable_code.Fatbin,
    Kind.OBJECT: linkable_code.Object,
    Kind.ARCHIVE: linkable_code.Archive,
}
_AS_FOR_JIT = "lineinfo", "fastmath", "forceinline", "launch_bounds"
_TAKES_LOCK = global_compiler_lock(print).__code__


def compile(stock: Callable[..., object], *args: object, **kwargs: object) -> object:
    """Leave out the lock that numba-cuda holds throughout. The front end takes it by itself."""
    is_locked = getattr(stock, "__code__", None) is _TAKES_LOCK
    return (vars(stock)["__wrapped__"] if is_locked else stock)(*args, **kwargs)


def compile_function(stock: Callable[..., object], *args: object, **kwargs: object) -> object:
    bound = inspect.signature(stock).bind(*args, **kwargs)
    bound.apply_defaults()
    given = SimpleNamespace(**bound.arguments)
    function, abi = bytecode.get_function_object(given.pyfunc), given.abi
    is_valid = abi in ("numba", "c") if given.device else abi == "numba" and not given.forceinline
    if not (is_valid and inspect.isfunction(function)):  # numba-cuda says what is wrong
        return stock(*args, **kwargs)
    debug = config.CUDA_DEBUGINFO_DEFAULT if given.debug is None else given.debug
    opt = config.OPT != 0 if given.opt is None else given.opt
    if debug and opt:
        message = (
            "debug=True with opt=True is not supported by CUDA. This may result in a crash - set "
            "debug=False or opt=False."
        )
        warnings.warn(NumbaInvalidConfigWarning(message), stacklevel=1)
    argtypes, return_type = sigutils.normalize_signature(given.sig)
    abi_info = tuple((given.abi_info or {}).items())
    export = Export(bool(given.device), abi, abi_info, return_type, given.lto)
    # The source tier proves a dispatcher, with these options as a part of it.
    options = {name: bound.arguments[name] for name in _AS_FOR_JIT}
    dispatcher = CUDADispatcher(function, options | {"debug": debug, "opt": opt, "export": export})
    arch = architectures.from_tuple(compiler._default_cc(given.cc))
    done = routes.provide(HOST, dispatcher, tuple(argtypes), arch, is_launch=False)
    if done.built.kernel_log:
        warnings.warn(done.built.kernel_log, NvvmWarning, stacklevel=1)
    outputs = [image.data for image in done.built.unlinked]
    return _Library(function.__qualname__, done.lowered, outputs), done.lowered.return_type


class _Library:
    """Answers what those functions ask of a ``CUDACodeLibrary``."""

    def __init__(self, name: str, lowered: Lowered, outputs: list[bytes]) -> None:
        self._name, self._lowered, self._outputs = name, lowered, outputs

    def get_ltoir(self, cc: Capability | None) -> bytes:
        return self._outputs[0]

    def get_asm_strs(self, cc: Capability | None) -> list[str]:
        texts = [output.decode().strip() for output in self._outputs]
        if config.DUMP_ASSEMBLY:
            print(f"ASSEMBLY {self._name}".center(80, "-"), *texts, "=" * 80, sep="\n")
        return texts

    @property
    def _linking_files(self) -> list[linkable_code.LinkableCode]:
        shims = [linkable_code.CUSource(text, name) for name, text in self._lowered.shims]
        items = [*self._lowered.found_links, *shims]
        once = {os.fspath(i) if isinstance(i, str | os.PathLike) else id(i): i for i in items}
        with HOST.stock_errors():
            return list(map(_as_linkable, once.values()))


def _as_linkable(item: object) -> linkable_code.LinkableCode:
    """Wrap an item for the caller. A source keeps its path and options for NVRTC's stage."""
    found = HOST.read(item)
    is_path = isinstance(item, str | os.PathLike)
    name = os.path.splitext(found.name)[0] if is_path else found.name
    if found.kind is Kind.SOURCE:
        return linkable_code.CUSource(SourceText.of(found), name)
    if not is_path and getattr(item, "kind", None) != "cu":
        return item
    data = found.data.decode(errors="replace") if found.kind is Kind.PTX else found.data
    return _CLASSES[found.kind](data, name)
