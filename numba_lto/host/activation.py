"""An activation keeps one host's hooks in step with the switch.

It is loaded while its host is being imported, so it imports the host only inside functions.
"""

import importlib
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

from .. import _startup, settings
from ..errors import ToolchainError
from ..kernels import decorated
from ..process import forks, tuning
from .link_items import Linkable
from .patching import Patches, When

if TYPE_CHECKING:
    from ..kernels.protocol import Dispatcher, SomeHost


class _Switch:
    variable, is_on, turns = "", False, 0

    def read_variable(self) -> None:
        """Follow the variable if it has changed, so that it does not undo ``disable``."""
        text = os.environ.get(settings.SWITCH, "").strip()
        if text != self.variable:
            self.variable = text
            try:
                self.turn(settings.parse_flag(text or "0"))
            except ValueError as fix:
                message = f"{settings.SWITCH}={text!r} is ignored: {fix}."
                warnings.warn(message, RuntimeWarning, stacklevel=2)

    def turn(self, is_on: bool) -> None:
        self.read_variable()
        self.is_on, self.turns = is_on, self.turns + 1


SWITCH = _Switch()


class Activation:
    name: str
    package: str
    """The module that has the host's ``jit``."""
    patches: Patches
    target: str
    """The place of the object that has the host's typing context and target context."""
    dispatcher_class: tuple[str, str]
    cu_source_class: tuple[str, str]
    """Each of these two is a module and a name in it."""

    def __init__(self) -> None:
        self._lock = forks.lock()
        self._is_attached = self._is_hooked = self._has_warned = False
        self._obstacle: str | None = None

    def find_obstacle(self) -> str | None:
        """Say why numba_lto cannot work with the host as it is installed, and give the fix."""
        top_level = importlib.import_module(self.name.replace("-", "_"))
        return self.patches.obstacle(str(getattr(top_level, "__version__", "")))

    def is_simulated(self) -> bool:
        return False

    def owns(self, kernel: object) -> bool:
        return isinstance(kernel, _if_imported(*self.dispatcher_class) or ())

    def source_class(self) -> type | None:
        """Return the host's ``CUSource``, if it is to take ``Source`` as one."""
        return _if_imported(*self.cu_source_class)

    def is_wanted(self) -> bool:
        SWITCH.read_variable()
        return SWITCH.is_on

    def host(self) -> "SomeHost":
        host: SomeHost = _startup.host_module(_startup.WATCHED[self.package], "adapter").HOST
        return host

    def tuned(self, module: str) -> AbstractContextManager[None]:
        """Make the import of a host's module cheaper, which offsets what noting it costs."""
        SWITCH.read_variable()
        # Numba's flag can be read only once `numba` itself has been imported.
        is_wanted = self.is_wanted() if module == self.package else SWITCH.is_on or self._is_hooked
        return tuning.interpreter(is_loading=True) if is_wanted else nullcontext()

    @contextmanager
    def importing(self, module: str) -> Iterator[None]:
        """Wrap the import of each of the host's modules, inside `tuned`."""
        if SWITCH.is_on and (module in _startup.WATCHED or module in _startup.PACKAGES):
            self._start_server_if_edited()
        yield
        if module == self.package:
            self.attach()

    def attach(self) -> None:
        """Watch the decorators, which is where a change of the switch takes effect."""
        with self._lock:
            if not self._is_attached:
                self._is_attached = True
                self._obstacle = self.find_obstacle()
                if cu_source := self.source_class():
                    Linkable.derive_from(cu_source)
                if self._obstacle is None:
                    self.patches.install(When.ALWAYS)
                    # Contexts that are made during the host's import are noted as its own.
                    getattr(*self.patches.locate(self.target)).target_context  # noqa: B018
        # The other hooks lead to our modules. Amid the import of one, they wait for a decorator.
        if not any(map(_is_ours_and_half_imported, list(sys.modules))):
            self._follow_switch()

    def _follow_switch(self) -> bool:
        with self._lock:
            is_wanted = self.is_wanted()
            if is_wanted != self._is_hooked and self._obstacle is None:
                for when in When.FRONT_END, When.ON:
                    (self.patches.install if is_wanted else self.patches.uninstall)(when)
                self._is_hooked = is_wanted
            elif is_wanted != self._is_hooked and not (self._has_warned or self.is_simulated()):
                self._has_warned = True
                message = f"numba_lto stays off and {self.name} runs unchanged: {self._obstacle}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            return self._is_hooked

    def is_enabled(self) -> bool:
        # Before our lock is taken: another thread may be amid this import, which ends in `attach`.
        importlib.import_module(self.package)
        if not self._is_attached:
            self.attach()
        return self._follow_switch()

    def note_kernel(self, kernel: "Dispatcher") -> None:
        decorated.note(kernel)
        if self._is_hooked:
            self._start_server_if_edited()
            self.host().warm_up()

    def _start_server_if_edited(self) -> None:
        from ..builders import record

        record.start_server_if_edited(_startup.WATCHED[self.package])

    def obstacle(self) -> str | None:
        self.is_enabled()
        return self._obstacle

    def require_support(self, what: str) -> None:
        if cause := self.obstacle():
            raise ToolchainError(f"{what} cannot run: {cause}")


def _if_imported(module: str, name: str) -> type | None:
    return getattr(sys.modules.get(module), name, None)


def _is_ours_and_half_imported(name: str) -> bool:
    spec = name.startswith("numba_lto.host.") and getattr(sys.modules.get(name), "__spec__", None)
    return bool(getattr(spec, "_initializing", False))
