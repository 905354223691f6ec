"""What packing needs to know of a host."""

import abc
import importlib
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from ... import _startup
from ...proof.library import is_standard
from ...proof.numba_rules import NumbaRules
from ...proof.registrations import Foreign

Reduced = tuple[object, ...]
"""What ``__reduce__`` returns."""
_ALSO_LIBRARIES = ("cffi", "_cffi_backend", "ml_dtypes")
_SETTING_TYPES = (bool, int, float, str, tuple, type(None))


class Registered(NamedTuple):
    """An item of one of the host's registries, or of a table that goes by class."""

    holder: Any
    place: str
    """The name of the registry's list. It is empty for a table."""
    item: Any
    code: object
    """What the proof knows it by."""


class Carrier(abc.ABC):
    def __init__(
        self, package: str, rules: NumbaRules, lock: AbstractContextManager[object], *models: Any
    ) -> None:
        """Describe the host whose copy of Numba is `package`, and that has these data managers."""
        self.folder = _startup.PACKAGES[package.partition(".")[0]]
        self.rules, self.lock, self._model_managers = rules, lock, models
        self.tables, self.config = rules.registries.tables, rules.config
        self.linkable = importlib.import_module(f"{package}.cudadrv.linkable_code").LinkableCode
        self.cloudpickler = importlib.import_module(f"{package}.serialize").NumbaPickler
        self._names: dict[int, tuple[str, str]] = {}
        self._registries: list[object] = []
        self._module_count = 0

    @abc.abstractmethod
    def dispatcher(self, value: Any, *, for_pickle: bool) -> tuple[dict[str, object], bool] | None:
        """Return a dispatcher's options, and whether its receiver may compile its signatures."""

    @abc.abstractmethod
    def compile_signatures(self, dispatcher: Any, signatures: Any) -> None:
        """Do for a copy what ``jit`` does when it is given signatures."""

    @abc.abstractmethod
    def declaration(self, value: Any) -> Reduced | None:
        """Return how to declare the same external function again."""

    def reduce(self, value: Any) -> Reduced | None:
        """Return how to make a declaration, or an empty one of what holds registrations."""
        kind = type(value)
        if (_is_registry(value) or kind.__name__ == "FFI") and self.is_library(kind.__module__):
            return kind, ()
        return self.declaration(value)

    def is_library(self, module: object) -> bool:
        """Return whether a builder may import the module."""
        name, package = str(module), str(module).partition(".")[0]
        is_other = package in _ALSO_LIBRARIES or (is_standard(name) and package in sys.modules)
        return is_other or self.rules.library.has_module(name)

    def name_of(self, value: object) -> tuple[str, str] | None:
        """Return a module of the host that holds this very object, and its name there."""
        found = self._index().get(id(value))
        return found if found and vars(sys.modules[found[0]]).get(found[1]) is value else None

    def _index(self) -> dict[int, tuple[str, str]]:
        if self._module_count != len(sys.modules):
            loaded, registries = sys.modules.copy(), []
            names: dict[int, tuple[str, str]] = {}
            for home in reversed(loaded):  # the oldest wins, which the receiver has imported too
                is_hosts = _startup.PACKAGES.get(home.partition(".")[0]) == self.folder
                if is_hosts and self.is_library(home):
                    held = getattr(loaded[home], "__dict__", {}).copy()
                    names |= {id(each): (home, name) for name, each in held.items()}
                    registries += [each for each in held.values() if _is_registry(each)]
            self._names, self._registries, self._module_count = names, registries, len(loaded)
        return self._names

    def settings(self) -> dict[str, object]:
        held = vars(self.config).copy().items()
        return {n: v for n, v in held if n.isupper() and isinstance(v, _SETTING_TYPES)}

    def adopt_settings(self, settings: Mapping[str, object]) -> None:
        self.config.reload_config()  # now, since a changed variable resets them all
        vars(self.config).update(settings)

    def entries(self, used: Collection[Foreign]) -> list[Registered]:
        """Return what registers these again, in their order."""
        return list(self._registered({id(each.registration.code) for each in used})) if used else []

    def _registered(self, codes: Collection[int]) -> Iterator[Registered]:
        self._index()
        contexts = dict.fromkeys(self._registries, "")
        for name in "typing_context", "target_context":
            installed = getattr(self.tables.target, name)._registries
            contexts |= {each: name for each in list(installed) if each not in contexts}
        for registry, context in contexts.items():
            found = [each for each in _listed(registry) if id(each.code) in codes]
            yield from found
            if found and context:
                yield Registered(registry, "installed in", context, found[0].code)
        for holder in *self._model_managers, *self.tables.typeof():
            table = getattr(holder, "registry", None) or holder._handlers
            for cls, code in table.copy().items():
                if id(code) in codes and not self.is_library(cls.__module__):
                    yield Registered(holder, "", (cls, code), code)

    def install(self, entries: Sequence[Registered]) -> None:
        target = self.tables.target
        for holder, place, item, code in entries:
            if not place:
                holder.register(*item)
            elif place == "installed in":
                getattr(target, item).install_registry(holder)
            elif place == "globals":
                typed_as = self.tables.types.Function(code) if isinstance(code, type) else code
                holder.register_global(item, typed_as)
            else:
                getattr(holder, place).append(item)
        if self.tables.is_loaded():
            self.refresh()

    def refresh(self) -> None:  # noqa: B027
        """Have the contexts take in new registrations, if the host's next compile does not."""


def _is_registry(value: object) -> bool:
    kind = type(value)
    return kind.__name__ in ("Registry", "LoweringRegistry") and "numba" in kind.__module__


def _listed(registry: object) -> Iterator[Registered]:
    for place, items in vars(registry).items():
        if not isinstance(items, list):
            continue
        for item in list(items):
            if place == "globals":
                # The host merges the templates of one function, after that of the item itself.
                value, typed_as = item
                template = getattr(typed_as, "templates", [typed_as])[0]
                yield Registered(registry, place, value, template)
            else:
                yield Registered(registry, place, item, item[0] if type(item) is tuple else item)
