"""Send the host's compiles of kernels through `build_kernel`. It publishes the results itself."""

import collections
import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from numba_cuda_mlir import mlir_optimization, tools
from numba_cuda_mlir.descriptor import MLIRDispatcher
from numba_cuda_mlir.lowering_utilities import context
from numba_cuda_mlir.numba_cuda import types, typing
from numba_cuda_mlir.numba_cuda.compiler import CUDACompileResult
from numba_cuda_mlir.numba_cuda.core import config, sigutils

from ... import takeover
from ...binaries.model import Arch
from ...cache import layers
from ...header import seams
from ...kernels import routes
from ...kernels.building import BuiltKernel
from ...kernels.protocol import ArgTypes
from ...pipeline.build import build
from . import adapter, callees, grid_sync, targets
from .adapter import HOST, METADATA_NAMES, Spec
from .lowering import Lowered
from .proof_rules import HISTORY

# With one of these the user wants to see the host's own steps, or wants no kernel.
_LEFT_TO_THE_HOST = (
    "dump",
    "print_",
    "profile_jit",
    "_compile_output",
    "abi_info",
    "device",
    "capi",
)
_NOT_STORED = object()


class _Thread(threading.local):
    kernel: MLIRDispatcher | None = None
    """Whose compile the host has begun."""
    may_unlock = False


_thread = _Thread()


class _Metadata(collections.UserDict[str, object]):
    """After a hit, the front end runs only if someone asks for what was not stored."""

    def __init__(self, result: "_Result") -> None:
        lowered = result.kernel.lowered
        super().__init__(lowered.fresh.metadata if lowered.fresh else lowered.metadata)
        self._result = result
        self.data = dict.fromkeys(lowered.metadata.get(METADATA_NAMES, ()), _NOT_STORED) | self.data
        self.data.pop(METADATA_NAMES, None)

    def __getitem__(self, name: str) -> object:
        if self.data[name] is _NOT_STORED:
            self.data[name] = self._result.front_end().metadata[name]
        return self.data[name]

    def __repr__(self) -> str:
        return repr(dict(self))


class _Result:
    """Stands in for the host's result of a compile."""

    objectmode = False

    def __init__(self, kernel: BuiltKernel[Spec, Lowered], options: dict[str, object]) -> None:
        self.kernel, lowered = kernel, kernel.lowered
        self.signature = typing.signature(types.none, *kernel.spec.argtypes)
        self.entry_point = lowered.entry_name
        self.metadata = _Metadata(self)
        if lowered.is_ltoir:
            self.metadata["ltoir"] = lowered.code
        for moment in "setup", "teardown":
            found = (getattr(item, f"{moment}_callback", None) for item in lowered.items)
            callbacks = [*filter(None, found)]
            if moment == "setup" and self.metadata.get("needs_nrt"):
                callbacks.append(mlir_optimization._nrt_memsys_setup_callback)
            self.metadata[f"{moment}_callbacks"] = callbacks
        if not lowered.fresh:
            self.metadata["gpu_target"] = tools.resolve_gpu_target(dict(kernel.spec.options))
            self.metadata["linked_external_link_items"] = tuple(lowered.items)
        self.metadata.update(cubin=kernel.built.linked.output, targetoptions=options)
        if kernel.built.linked.syncs_grid and not lowered.cooperative:
            self.metadata["use_cooperative"] = True
            grid_sync.MADE_COOPERATIVE.add(kernel.spec.dispatcher)

    def front_end(self) -> CUDACompileResult:
        lowered = self.kernel.lowered
        return lowered.skipped.run().fresh if lowered.skipped else lowered.fresh

    def __getattr__(self, name: str) -> object:
        if name not in CUDACompileResult._fields:
            raise AttributeError(name)
        if _thread.kernel is not None:  # the host registers each result as a function to call
            return self if name == "target_context" else None
        return getattr(self.front_end(), name)

    def insert_user_function(self, *_: object) -> None:
        """Do nothing, since nothing calls a kernel as a function."""


@contextmanager
def _compiling(kernel: MLIRDispatcher, *, may_unlock: bool) -> Iterator[None]:
    before = _thread.kernel, _thread.may_unlock
    options = kernel.targetoptions
    is_left = any(value for name, value in options.items() if name.startswith(_LEFT_TO_THE_HOST))
    is_ours = not (is_left or config.DUMP_ASSEMBLY or targets.is_in_front_end())
    _thread.kernel, _thread.may_unlock = kernel if is_ours else None, may_unlock
    try:
        yield
    finally:
        _thread.kernel, _thread.may_unlock = before


def at_launch(stock: Callable[..., object], self: MLIRDispatcher, *args: object) -> object:
    with _compiling(self, may_unlock=targets.times_locked() <= 1):
        return stock(self, *args)


def on_request(
    stock: Callable[..., object],
    self: MLIRDispatcher,
    sig: object,
    abi_info: object = None,
    output: object = None,
) -> object:
    argtypes, return_type = sigutils.normalize_signature(sig)
    run = functools.partial(stock, self, sig, abi_info=abi_info, output=output)
    if targets.is_in_front_end():
        return run()
    if self.targetoptions.get("device") and output is None:
        # With no GPU, a function with a signature is still checked as it is decorated.
        # Only a front end of ours can compile one that uses a Header.
        capability = targets.current_capability()
        is_the_hosts = capability and not seams.is_in_use()
        assumed = targets.assuming(capability or config.CUDA_DEFAULT_PTX_CC)
        with nullcontext() if is_the_hosts else assumed:
            return callees.compile_as_callee(self, argtypes, run)
    if abi_info or output or return_type not in (None, types.none):
        return run()
    if takeover.current:
        takeover.current.kernels.setdefault(self, []).append(argtypes)
        return None
    with _compiling(self, may_unlock=targets.times_locked() == 0):
        return run()


def ensure_initialized(stock: Callable[..., None], self: object) -> None:
    """Load the registries, unless the kernel may be a hit, which needs none."""
    if _thread.kernel is None or targets.is_in_front_end():
        stock(self)


def compile(
    stock: Callable[..., object],
    pyfunc: Callable[..., object],
    return_type: object,
    args: ArgTypes,
    targetoptions: dict[str, object],
) -> object:
    kernel, argtypes = _thread.kernel, tuple(args)
    if kernel is None or targets.is_in_front_end():
        # A forked copy would wait for ever for MLIR's threads, which one kernel does not need.
        context.get_context().enable_multithreading(False)
        run = functools.partial(stock, pyfunc, return_type, args, targetoptions)
        return callees.traced(run, pyfunc, argtypes)
    arch = Arch.parse(tools.resolve_gpu_target(targetoptions)["linker_arch"])
    assert arch
    arch = arch.specific  # as when building ahead; the host's 0.6.0 leaves out the suffix
    token, _thread.kernel = adapter.at_launch.set((kernel, targetoptions)), None
    try:
        with targets.unlocked() if _thread.may_unlock else nullcontext():
            built = routes.provide(HOST, kernel, argtypes, arch, is_launch=True)
    finally:
        adapter.at_launch.reset(token)
        _thread.kernel = kernel
    if built.report.hit and kernel._cache_misses[argtypes]:  # the host has counted a miss
        kernel._cache_misses -= {argtypes: 1}
        kernel._cache_hits[argtypes] += 1
    return _Result(built, {k: v for k, v in targetoptions.items() if "tracker" not in k})


def optimize(stock: Callable[..., None], cres: object) -> None:
    """Skip the host's link of our results, and of an ``@overload``, whose MLIR alone is used."""
    options = getattr(cres, "metadata", {}).get("targetoptions", {})
    is_unused = targets.is_in_front_end() and options.get("device")
    if not (isinstance(cres, _Result) or is_unused):
        stock(cres)


def get_lto_ptx(stock: Callable[..., str], cres: object, *args: object, **named: object) -> str:
    result = getattr(cres, "cres", cres)
    if not (isinstance(result, _Result) and result.kernel.lowered.is_ltoir):
        return stock(cres, *args, **named)
    with HOST.stock_errors():
        return build(result.kernel.request, layers.current(), to_ptx=True).linked.output.decode()


overloads = HISTORY.overloads(HOST.may_wait)


def disable_compile(stock: Callable[..., None], self: MLIRDispatcher, *args: object) -> None:
    if not (takeover.current and self in takeover.current.kernels):
        stock(self, *args)
