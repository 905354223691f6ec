"""A table of hooks: checking that their places exist, putting them in and taking them out."""

import collections
import enum
import functools
import importlib
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from .. import forks

_INHERITED = object()


class When(enum.Enum):
    ALWAYS = "also while off, to see the switch and to note what the host forgets"
    FRONT_END = "while on, and while numba_lto.build holds the host's lock"
    ON = "while on"


class Hook(NamedTuple):
    places: str
    """Each as module:attribute. The first is the original, and the rest are copies of it."""
    parameters: str | None
    """How the original's parameter list must start. None for an attribute of instances."""
    replacement: str
    """A function gets the original as its first argument. Anything else takes its place."""


class Patches:
    def __init__(self, package: str, home: str, hooks: Mapping[When, Sequence[Hook]]) -> None:
        """A place that starts with "." or ":" is in `package`, and a replacement is in `home`."""
        self._package, self._home, self._hooks = package, home, hooks
        self._lock = forks.lock()
        self._users: collections.Counter[When] = collections.Counter()
        self._installed: dict[str, tuple[object, object]] = {}

    def _in_full(self, place: str) -> str:
        return self._package + place if place.startswith((".", ":")) else place

    def locate(self, place: str) -> tuple[object, str]:
        module, _, path = self._in_full(place).partition(":")
        *owners, name = path.split(".")
        home = sys.modules.get(module) or importlib.import_module(module)
        return functools.reduce(getattr, owners, home), name

    def changed_place(self, also_needed: Mapping[str, str]) -> str | None:
        """The first place that is missing or has other parameters, if there is one."""
        expected = {
            place: hook.parameters
            for hooks in self._hooks.values()
            for hook in hooks
            for place in hook.places.split()
            if hook.parameters is not None
        }
        for place, parameters in {**expected, **also_needed}.items():
            try:
                found = list(inspect.signature(getattr(*self.locate(place))).parameters)
            except (ImportError, AttributeError, TypeError, ValueError):
                found = None
            wanted = parameters.split()
            # Another library's wrapper may take anything.
            if found is None or (found[: len(wanted)] != wanted and "args" not in found):
                return self._in_full(place).replace(":", ".")
        return None

    def _replacement(self, hook: Hook) -> object:
        module, _, name = hook.replacement.partition(":")
        ours = getattr(importlib.import_module(f".{module}", self._home), name)
        if not inspect.isfunction(ours):
            return ours
        original = getattr(*self.locate(hook.places.split()[0]))

        @functools.wraps(original)
        def hooked(*args: object, **kwargs: object) -> object:
            return ours(original, *args, **kwargs)

        return hooked

    def install(self, when: When) -> None:
        with self._lock:
            hooks = () if self._users[when] else self._hooks[when]
            for hook, replacement in [(hook, self._replacement(hook)) for hook in hooks]:
                for place in hook.places.split():
                    owner, name = self.locate(place)
                    self._installed[place] = vars(owner).get(name, _INHERITED), replacement
                    setattr(owner, name, replacement)
            self._users[when] += 1

    def uninstall(self, when: When) -> None:
        with self._lock:
            self._users[when] -= 1
            hooks = () if self._users[when] else self._hooks[when]
            for place in (place for hook in hooks for place in hook.places.split()):
                owner, name = self.locate(place)
                original, replacement = self._installed.pop(place)
                if vars(owner).get(name) is not replacement:
                    continue  # patched again by someone else, whose patch stays
                if original is _INHERITED:
                    delattr(owner, name)
                else:
                    setattr(owner, name, original)

    @contextmanager
    def installed(self, when: When) -> Iterator[bool]:
        """Yield whether the hooks are there only for this block."""
        self.install(when)
        try:
            yield self._users[when] == 1
        finally:
            self.uninstall(when)
