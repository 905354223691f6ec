"""The part of a `Host` that is the same for either copy of Numba."""

import contextlib
import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic

from ... import _startup
from ...cache import identity, layers
from ...errors import SettingError
from ...header import seams
from ...kernels.protocol import ArgTypes, Spec
from ...pipeline.request import BuildRequest
from ...process.concurrency import in_background
from ...proof.fingerprint import Fingerprint
from ...proof.numba_rules import NumbaRules, refuse_dumps
from ...proof.values import Unprovable
from ...proof.walk import Walk
from ...toolkit import libraries
from ..link_items import link_list
from .history import History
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


class NumbaHost(Generic[Spec]):
    def __init__(self, toolkit: Toolkit, rules: NumbaRules, history: History) -> None:
        self._toolkit, self._rules, self._types = toolkit, rules, TypeText(toolkit.package)
        self.before_compile, self.stock_errors = history.before_compile, toolkit.stock_errors
        self._history, self._is_warm = history, False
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
        """Do in the background what only the first proof must, while the program starts CUDA."""
        if not self._is_warm:
            self._is_warm = True
            in_background(self._read_ahead)

    def _read_ahead(self) -> None:
        with self._rules.registries.lock:
            self._rules.registrations()
            self._rules.environment()
        identity.own()
        if not any(row.is_portable for row in layers.bundled_kernels()):  # it needs no toolkit
            self._toolkit.files()
            libraries.backend()
            libraries.find("nvvm")
            libraries.supported_architectures()

    def prove(self, spec: Spec) -> Fingerprint:
        refuse_dumps(self._rules.config)
        fingerprint = self._history.prove(spec.dispatcher, spec.argtypes)
        fingerprint.conditions = seams.conditions(self._toolkit, spec.request, fingerprint.externs)
        return fingerprint

    def foresee(self, spec: Spec) -> tuple[list[object], BuildRequest]:
        """Add the links of the declarations that the kernel names, as far as it can be walked."""
        walk = Walk(self._rules)
        with contextlib.suppress(Unprovable, RecursionError):
            walk.add("the kernel", spec.dispatcher)
        links = (getattr(each, "links", None) or getattr(each, "link", ()) for each in walk.externs)
        declared = [item for link in links for item in link_list(link)]
        return [*spec.link_items, *declared], spec.request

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
