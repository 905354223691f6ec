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
    if (launch := launchconfig.current_launch_config()) and launch.dispatcher is self:
        suitable = self._select_launch_config_dispatcher(launch)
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
        with _publish_lock:
            if argtypes not in dispatcher.overloads:  # a thread that could not wait may be first
                (dispatcher._cache_hits if built.report.hit else dispatcher._cache_misses)[sig] += 1
                if launch := launchconfig.current_launch_config():
                    dispatcher._update_launch_config_sensitivity(kernel, launch)
                dispatcher.add_overload(kernel, argtypes)
    finally:
        del this_thread.setting_up[dispatcher, argtypes]
    return dispatcher.overloads[argtypes]


overloads = HISTORY.overloads(may_wait)


def specialize(stock: Callable[..., object], self: CUDADispatcher, *args: object) -> object:
    """Specialize once for all threads."""
    key = targets.current_capability(), tuple(map(self.typeof_pyval, args))
    return self.specializations.get(key) or _shared((self, *key), lambda: stock(self, *args))
