"""The part of a `Host` that is the same for either copy of Numba."""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ... import _startup
from ...cache import layers
from ...errors import SettingError
from ...kernels.protocol import ArgTypes
from .history import History
from .numba_rules import NumbaRules
from .toolkit import Toolkit
from .type_text import TypeText

if TYPE_CHECKING:
    from ..travel.carrier import Carrier


class _CacheRequested:
    """Stands in a dispatcher for ``cache=True``, in place of the host's own cache."""

    @property
    def cache_path(self) -> str | None:
        try:
            return layers.user_store().root
        except SettingError:
            return None


class NumbaHost:
    def __init__(self, toolkit: Toolkit, rules: NumbaRules, history: History) -> None:
        self._toolkit, self._rules, self._types = toolkit, rules, TypeText(toolkit.package)
        self.survey, self.stock_errors = history.survey, toolkit.stock_errors
        self.types_to_json = self._types.all_to_json
        self.types_from_json = self._types.all_from_json
        no_cache = importlib.import_module(f"{toolkit.package}.core.caching").NullCache
        self._cache_class = type("CacheRequested", (_CacheRequested, no_cache), {})

    @property
    def carrier(self) -> "Carrier":
        # A program that only hits never needs that module.
        folder = _startup.PACKAGES[self._toolkit.package.partition(".")[0]]
        carrier: Carrier = _startup.host_module(folder, "carrier").CARRIER
        return carrier

    def warm_up(self) -> None:
        self._rules.warm_up(self._toolkit)

    def current_device(self) -> int:
        return int(self._toolkit.devices.get_context().device.id)

    def compile_on(self, device: int, kernel: Any, argtypes: ArgTypes) -> None:
        self._toolkit.devices.get_context(device)  # a new thread would otherwise get device 0
        kernel.compile(argtypes)

    def count_build(self, spec: Any, *, is_hit: bool) -> None:
        kernel = spec.dispatcher
        (kernel._cache_hits if is_hit else kernel._cache_misses)[spec.argtypes] += 1

    def enable_caching(self, stock: Callable[..., None], dispatcher: Any) -> None:
        dispatcher._cache = self._cache_class()
