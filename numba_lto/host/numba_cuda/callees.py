"""Device functions, kept apart so that one kernel's do not leak into another that differs."""

import weakref
from collections.abc import Callable
from types import FunctionType
from typing import NamedTuple

from numba.cuda.codegen import CodeLibrary
from numba.cuda.compiler import CUDACompileResult
from numba.cuda.core import config, targetconfig, typeinfer
from numba.cuda.dispatcher import CUDADispatcher
from numba.cuda.target import CUDATargetContext

from ...kernels.protocol import ArgTypes
from ...proof import bytecode, values
from ...proof.freezing import Freezer
from ...proof.purity import VOUCH
from ...proof.values import Unprovable
from ...proof.walk import Walk
from ..numba_core import overloads, toolkit, tracing
from . import targets
from .locks import locked
from .proof_rules import HISTORY, LIBRARY, RULES, twin

_Results = dict[ArgTypes, CUDACompileResult]
_subroutines: dict[object, tuple[dict[object, object], object]] = {}
"""Numba's tables of helpers. Each keeps alive the objects whose addresses its key has."""
_touched: weakref.WeakSet[CUDADispatcher] = weakref.WeakSet()


class Compilation(NamedTuple):
    """Noted on the library of each device function as it is compiled."""

    capability: tuple[int, int]
    trace: tracing.Trace
    is_declared: bool
    """Whether its result type was given, and not inferred."""


def origin(library: CodeLibrary) -> Compilation | None:
    return getattr(library, "_numba_lto_origin", None)


def _results(compiled: dict[ArgTypes, object]) -> _Results:
    """Return what was compiled as a device function, of a function that may also be launched."""
    pairs = list(compiled.items())
    return {args: result for args, result in pairs if isinstance(result, CUDACompileResult)}


def _by_architecture(
    dispatcher: CUDADispatcher,
) -> dict[tuple[tuple[int, int], ArgTypes], CUDACompileResult]:
    """Return every result. ``overloads`` has only those of the architecture that came last."""
    return vars(dispatcher).setdefault("_numba_lto_results", {})  # type: ignore[no-any-return]


def _suits(result: CUDACompileResult, capability: tuple[int, int]) -> bool:
    found = origin(result.library)
    return found is None or found.capability == capability


def check_callees(walk: Walk) -> None:
    """Raise `Unprovable` if a callee's results depend on what was compiled before."""
    if not walk.is_vouched:
        _check_cpu_functions(walk)
    for callee in map(twin, walk.dispatchers[1:]):
        origins = [origin(result.library) for result in [*_by_architecture(callee).values()]]
        if callee._can_compile and any(found and found.is_declared for found in origins):
            function = callee.py_func
            what = f"{function.__qualname__} was given a result type for only some of its arguments"
            fix = "Give it signatures in @cuda.jit"
            raise Unprovable(what, fix, bytecode.place(function.__code__))


def _check_cpu_functions(walk: Walk) -> None:
    """Refuse one that an extension can call, once Numba has frozen its globals for the CPU."""
    for callee in walk.dispatchers[1:]:
        function, is_for_the_cpu = callee.py_func, not isinstance(callee, CUDADispatcher)
        may_run = is_for_the_cpu and (id(function), True) in walk.states
        if may_run and callee.overloads and not LIBRARY.has_code(function):
            what = f"an extension may run {function.__qualname__} as it was compiled for the CPU"
            raise Unprovable(what, VOUCH, bytecode.place(function.__code__))


def compile_device(
    stock: Callable[..., CUDACompileResult],
    self: CUDADispatcher,
    args: ArgTypes,
    return_type: object = None,
) -> object:
    with locked() as stack:
        # With no GPU, a function with a signature is still checked as it is decorated.
        capability = targets.current_capability_if_any() or tuple(config.CUDA_DEFAULT_PTX_CC)
        if args in self.overloads and _suits(self.overloads[args], capability):
            return self.overloads[args]
        if result := _by_architecture(self).get((capability, args)):
            self.overloads[args] = result
            return result
        if not LIBRARY.has_module(self.py_func.__module__):
            if toolkit.compiling_host() is None:  # it has a signature, and is being decorated
                HISTORY.before_compile(is_proven=False)
            if "_numba_lto_first_seen" not in vars(self):
                self._numba_lto_first_seen = Freezer(RULES, (), {}).function(self.py_func)
        walk = HISTORY.values.read([self])
        stack.enter_context(overloads.compiling(self, args, anew=True))
        with targets.assuming(capability), HISTORY.compiling(self.py_func, args) as trace:
            trace.add_source(self)
            result = stock(self, args, return_type)
        HISTORY.keep_callee(self, result, walk)
        result.library._numba_lto_origin = Compilation(capability, trace, return_type is not None)
        _by_architecture(self)[capability, args] = result
        _touched.add(self)
        return result


def get_call_template(
    stock: Callable[..., object], self: CUDADispatcher, args: object, kws: object
) -> object:
    if not self._can_compile and (capability := targets.current_capability_if_any()):
        results = _results(self.overloads)
        if not all(_suits(result, capability) for result in results.values()):
            declared = {args: result.signature.return_type for args, result in results.items()}
            _compile_as_declared(self, declared)
    return stock(self, args, kws)


def _compile_as_declared(dispatcher: CUDADispatcher, declared: dict[ArgTypes, object]) -> None:
    """Compile its signatures again, with the globals that it had when it was decorated."""
    live = dispatcher.py_func
    dispatcher.py_func = vars(dispatcher).get("_numba_lto_first_seen", live)
    try:
        with typeinfer.register_dispatcher(dispatcher):
            for args, return_type in declared.items():
                dispatcher.compile_device(args, return_type)
    finally:
        dispatcher.py_func = live


def hide_results() -> None:
    """Take our results away from numba-cuda, which would use them for any architecture."""
    for dispatcher in list(_touched):
        if dispatcher._can_compile:
            for args, result in _results(dispatcher.overloads).items():
                if origin(result.library):
                    del dispatcher.overloads[args]


def _subroutines_like(function: FunctionType) -> dict[object, object]:
    """Return a table for helpers with these flags and globals. Numba looks only at their code."""
    flags, met = targetconfig.ConfigStack.top_or_none(), dict[int, object]()
    reads = ""
    if not LIBRARY.has_code(function):
        found = (value for reference, value in bytecode.reads(function) if reference.is_global)
        place = function.__code__.co_filename, function.__module__, function.__qualname__
        try:
            held = *place, function.__defaults__, *found
            reads = values.encode(held, lambda value: str(id(met.setdefault(id(value), value))))
        except Unprovable:
            return {}
    return _subroutines.setdefault((flags and flags.summary(), reads), ({}, met))[0]


def compile_subroutine(
    stock: Callable[..., CUDACompileResult],
    self: CUDATargetContext,
    builder: object,
    impl: FunctionType,
    *args: object,
    **kwargs: object,
) -> object:
    function, shared = getattr(impl, "py_func", impl), self.cached_internal_func
    self.cached_internal_func = _subroutines_like(function)
    try:
        with HISTORY.compiling(function, args[:1]) as trace:
            result = stock(self, builder, impl, *args, **kwargs)
    finally:
        self.cached_internal_func = shared
    # It is compiled once, and each kernel that uses it depends on what it asked for then.
    caller = tracing.current()
    caller.operations |= vars(result.library).setdefault("_numba_lto_trace", trace).operations
    caller.warnings |= trace.warnings
    for source in trace.sources:
        caller.add_source(source)
    return result
