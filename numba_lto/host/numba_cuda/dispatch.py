"""Lazy compiles from many threads: one for each signature, and different ones side by side."""

from collections.abc import Callable

from numba.cuda import launchconfig, types
from numba.cuda.core import sigutils
from numba.cuda.dispatcher import CUDADispatcher

from ...kernels import routes
from ...kernels.protocol import ArgTypes
from ...process import forks
from ...process.concurrency import SingleFlight
from ...toolkit import architectures
from . import targets
from .adapter import HOST
from .kernel import Kernel
from .locks import may_wait, this_thread
from .proof_rules import HISTORY

_flights = SingleFlight()
_publish_lock = forks.lock()


def _shared(key: tuple[object, ...], work: Callable[[], object]) -> object:
    return _flights.run(key, work) if may_wait() else work()


def compile(stock: Callable[..., object], self: CUDADispatcher, sig: object) -> object:
    argtypes, return_type = sigutils.normalize_signature(sig)
    assert return_type is None or return_type == types.none
    if self.specialized:
        return next(iter(self.overloads.values()))
    key = self, argtypes
    kernel = self.overloads.get(argtypes) or this_thread.setting_up.get(key)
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


def _build_and_publish(dispatcher: CUDADispatcher, argtypes: ArgTypes, sig: object) -> object:
    if kernel := dispatcher.overloads.get(argtypes):
        return kernel
    if not dispatcher._can_compile:
        raise RuntimeError("Compilation disabled")
    arch = architectures.of_device(targets.current_capability())
    built = routes.provide(HOST, dispatcher, argtypes, arch, is_launch=True)
    kernel = this_thread.setting_up[dispatcher, argtypes] = Kernel(built)
    try:
        kernel.bind()
        _publish(dispatcher, kernel, sig, is_hit=built.report.hit)
    finally:
        del this_thread.setting_up[dispatcher, argtypes]
    return dispatcher.overloads[argtypes]


def _publish(dispatcher: CUDADispatcher, kernel: Kernel, sig: object, *, is_hit: bool) -> None:
    with _publish_lock:
        if kernel.argtypes not in dispatcher.overloads:  # a thread that could not wait may be first
            (dispatcher._cache_hits if is_hit else dispatcher._cache_misses)[sig] += 1
            if launch := launchconfig.current_launch_config():
                dispatcher._update_launch_config_sensitivity(kernel, launch)
            dispatcher.add_overload(kernel, kernel.argtypes)


overloads = HISTORY.overloads(may_wait)


def specialize(stock: Callable[..., object], self: CUDADispatcher, *args: object) -> object:
    """Specialize as numba-cuda does, but once for all threads, and keep ``cache=True``."""
    argtypes = tuple(map(self.typeof_pyval, args))
    if self.specialized:
        raise RuntimeError("Dispatcher already specialized")
    key = targets.current_capability(), argtypes

    def make() -> object:
        if key not in self.specializations:
            specialization = CUDADispatcher(self.py_func, targetoptions=self.targetoptions)
            specialization._cache = self._cache
            specialization.compile(argtypes)
            specialization.disable_compile()
            specialization._specialized = True
            self.specializations.setdefault(key, specialization)
        return self.specializations[key]

    return self.specializations.get(key) or _shared((self, *key), make)
