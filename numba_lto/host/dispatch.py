"""Lazy compiles from many threads: one for each signature, and different ones side by side."""

import threading
from collections.abc import Callable
from typing import Any

from numba.cuda import launchconfig, types
from numba.cuda.core import sigutils
from numba.cuda.core.caching import NullCache
from numba.cuda.dispatcher import CUDADispatcher

from .. import activity
from ..cache import layers
from ..concurrency import SingleFlight, after_fork
from . import frontend, requests, skipped_callees, targets
from .kernel import Kernel

_flights = SingleFlight()
_publish_lock = threading.Lock()
_thread = threading.local()


class _CacheRequested(NullCache):
    """Marks ``cache=True``, in place of numba-cuda's own cache."""

    @property
    def cache_path(self) -> str:
        return layers.user_store().root


def enable_caching(stock: Callable[..., Any], self: Any) -> None:
    self._cache = _CacheRequested()


def _being_set_up() -> dict[Any, Any]:
    """The kernels that this thread is binding, which runs their callbacks, or publishing."""
    return vars(_thread).setdefault("kernels", {})  # type: ignore[no-any-return]


def may_wait() -> bool:
    """Another thread's build may need the lock that we hold, or be waiting for our callback."""
    return not frontend.holds_global_lock() and not _being_set_up()


def _shared(key: tuple[Any, ...], work: Callable[[], Any]) -> Any:
    return _flights.run(key, work) if may_wait() else work()


def compile(stock: Callable[..., Any], self: Any, sig: Any) -> Any:
    argtypes, return_type = sigutils.normalize_signature(sig)
    assert return_type is None or return_type == types.none
    if self.specialized:
        return next(iter(self.overloads.values()))
    key = self, argtypes
    kernel = self.overloads.get(argtypes) or _being_set_up().get(key)
    if kernel is None:
        kernel = _shared(key, lambda: _build_and_publish(self, argtypes, sig))
    # The thread that built it may have had another launch configuration.
    if launch := launchconfig.current_launch_config():
        suitable = (
            self._select_launch_config_dispatcher(launch) if launch.dispatcher is self else self
        )
        if suitable is not self:
            return suitable.compile(sig)
    return kernel


def _build_and_publish(dispatcher: Any, argtypes: tuple[Any, ...], sig: Any) -> Any:
    if kernel := dispatcher.overloads.get(argtypes):
        return kernel
    if not dispatcher._can_compile:
        raise RuntimeError("Compilation disabled")
    arch = targets.of_device(targets.current_capability())
    built = requests.build_kernel(dispatcher, argtypes, arch, may_wait=may_wait(), look_ahead=True)
    kernel = _being_set_up()[dispatcher, argtypes] = Kernel(built, argtypes)
    try:
        kernel.bind()
        skipped_callees.note(built.lowered.skipped_callees, kernel._codelibrary)
        _publish(dispatcher, kernel, sig, is_hit=built.report.hit)
    finally:
        del _being_set_up()[dispatcher, argtypes]
    return dispatcher.overloads[argtypes]


def _publish(dispatcher: Any, kernel: Kernel, sig: Any, *, is_hit: bool) -> None:
    with _publish_lock:
        if kernel.argtypes not in dispatcher.overloads:  # a thread that could not wait may be first
            (dispatcher._cache_hits if is_hit else dispatcher._cache_misses)[sig] += 1
            if launch := launchconfig.current_launch_config():
                dispatcher._update_launch_config_sensitivity(kernel, launch)
            dispatcher.add_overload(kernel, kernel.argtypes)


def _get_overloads(self: Any) -> Any:
    own = vars(self)
    # Only the program's reads count, and not those of a compile.
    if own.get(skipped_callees.CALLERS) and may_wait() and not activity.current_report():
        skipped_callees.catch_up(self)
    return own["overloads"]


overloads = property(_get_overloads, lambda self, value: vars(self).update(overloads=value))


def specialize(stock: Callable[..., Any], self: Any, *args: Any) -> Any:
    """As numba-cuda's, but shared between threads, and it keeps ``cache=True``."""
    argtypes = tuple(map(self.typeof_pyval, args))
    if self.specialized:
        raise RuntimeError("Dispatcher already specialized")
    key = targets.current_capability(), argtypes

    def make() -> Any:
        if key not in self.specializations:
            specialization = CUDADispatcher(self.py_func, targetoptions=self.targetoptions)
            specialization._cache = self._cache
            specialization.compile(argtypes)
            specialization.disable_compile()
            specialization._specialized = True
            self.specializations.setdefault(key, specialization)
        return self.specializations[key]

    return self.specializations.get(key) or _shared((self, *key), make)


@after_fork
def _unlock() -> None:
    global _publish_lock
    _publish_lock = threading.Lock()
