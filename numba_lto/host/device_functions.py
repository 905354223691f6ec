"""Keep what Numba compiles for one kernel from leaking into another that differs from it."""

import types as python_types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from numba.cuda.compiler import CUDACompileResult
from numba.cuda.core import config, targetconfig, typeinfer
from numba.cuda.core.compiler_lock import global_compiler_lock

from . import targets, warning_notes
from .fingerprint import Fingerprint, global_names
from .values import Unprovable, is_library_module

_Results = dict[tuple[Any, ...], Any]
_subroutines: dict[str | None, dict[Any, Any]] = {}
_touched: weakref.WeakSet[Any] = weakref.WeakSet()


class Origin(NamedTuple):
    """Noted on the library of each device function as it is compiled."""

    capability: tuple[int, int]
    function: Any
    summary: object
    """Its fingerprint at that time, which is when its globals were frozen. None if unprovable."""
    warnings: list[warning_notes.Noted]


def origin(library: Any) -> Origin | None:
    return getattr(library, "_numba_lto_origin", None)


def _results(dispatcher: Any) -> _Results:
    overloads = list(dispatcher.overloads.items())
    return {args: result for args, result in overloads if isinstance(result, CUDACompileResult)}


def _shelves(dispatcher: Any) -> dict[tuple[int, int], _Results]:
    """The results for other architectures than the current one."""
    return vars(dispatcher).setdefault("_numba_lto_shelves", {})  # type: ignore[no-any-return]


def prove(dispatcher: Any, argtypes: tuple[Any, ...] = ()) -> Fingerprint:
    """Fingerprint a function, provided that its callees would be compiled as they now stand."""
    fingerprint = Fingerprint(dispatcher, argtypes)
    for callee in fingerprint.dispatchers[1:]:
        # Numba compiles a CPU function for the GPU through a hidden twin.
        callee = getattr(callee, "_CUDATypingContext__dispatcher", callee)
        groups = [_results(callee), *_shelves(callee).values()]
        if origins := [origin(result.library) for group in groups for result in group.values()]:
            now = _summary(callee)
            if any(found is None or found.summary != now for found in origins):
                name = callee.py_func.__qualname__
                raise Unprovable(f"{name} was compiled before a value that it uses changed")
    return fingerprint


def _summary(dispatcher: Any) -> object:
    fingerprint = Fingerprint(dispatcher)
    # Its signatures are added one at a time, after this is first taken.
    del fingerprint.parts[f"the signatures of {dispatcher.py_func.__qualname__}"]
    return fingerprint.summary


def compile_device(
    stock: Callable[..., Any], self: Any, args: tuple[Any, ...], return_type: Any = None
) -> Any:
    with global_compiler_lock:
        # With no GPU, a function with a signature is still checked as it is decorated.
        capability = targets.current_capability_if_any() or tuple(config.CUDA_DEFAULT_PTX_CC)
        _select(self, capability)
        if args in self.overloads:
            return stock(self, args, return_type)
        summary = None
        if not is_library_module(self.py_func.__module__):
            try:
                prove(self)
                summary = _summary(self)
            except (Unprovable, RecursionError):
                pass
            vars(self).setdefault("_numba_lto_first_seen", _captured(self.py_func))
        with targets.assuming(capability), warning_notes.noting() as noted:
            result = stock(self, args, return_type)
        result.library._numba_lto_origin = Origin(
            capability, self.py_func, summary, [*noted.values()]
        )
        _touched.add(self)
        return result


def get_call_template(stock: Callable[..., Any], self: Any, args: Any, kws: Any) -> Any:
    if not self._can_compile:
        declared = {args: result.signature.return_type for args, result in _results(self).items()}
        capability = targets.current_capability_if_any()
        if capability and _select(self, capability):
            _compile_as_declared(self, declared)
    return stock(self, args, kws)


def _select(dispatcher: Any, capability: tuple[int, int] | None) -> bool:
    """Leave in `overloads` only what suits `capability`. Return whether anything was removed."""
    shelves = _shelves(dispatcher)
    removed = False
    for args, result in _results(dispatcher).items():
        found = origin(result.library)
        if found and found.capability != capability:
            shelves.setdefault(found.capability, {})[args] = dispatcher.overloads.pop(args)
            removed = True
    if capability:
        dispatcher.overloads.update(shelves.pop(capability, {}))
    return removed


def _captured(function: Any) -> tuple[dict[str, Any], Any] | None:
    names = filter(function.__globals__.__contains__, global_names(function.__code__))
    try:
        cells = [python_types.CellType(cell.cell_contents) for cell in function.__closure__ or ()]
    except ValueError:
        return None
    return {name: function.__globals__[name] for name in names}, tuple(cells)


def _compile_as_declared(dispatcher: Any, declared: dict[tuple[Any, ...], Any]) -> None:
    """A function with signatures keeps the globals that it had when it was decorated."""
    live = dispatcher.py_func
    if first_seen := vars(dispatcher).get("_numba_lto_first_seen"):
        names, cells = first_seen
        then = python_types.FunctionType(
            live.__code__, live.__globals__ | names, live.__name__, live.__defaults__, cells
        )
        then.__qualname__, then.__module__ = live.__qualname__, live.__module__
        then.__kwdefaults__ = live.__kwdefaults__
        dispatcher.py_func = then
    try:
        with typeinfer.register_dispatcher(dispatcher):
            for args, return_type in declared.items():
                dispatcher.compile_device(args, return_type)
    except BaseException:
        _select(dispatcher, next(iter(_shelves(dispatcher))))
        raise
    finally:
        dispatcher.py_func = live


def hide_results() -> None:
    """Before numba-cuda takes over again, since it would use them for any architecture."""
    for dispatcher in list(_touched):
        if dispatcher._can_compile:
            _select(dispatcher, None)


def compile_subroutine(stock: Callable[..., Any], self: Any, *args: Any, **kwargs: Any) -> Any:
    """Numba would give every kernel the helper that it compiled with the first one's flags."""
    flags = targetconfig.ConfigStack.top_or_none()
    shared = self.cached_internal_func
    self.cached_internal_func = _subroutines.setdefault(flags and flags.summary(), {})
    try:
        return stock(self, *args, **kwargs)
    finally:
        self.cached_internal_func = shared
