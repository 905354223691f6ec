"""A table of hooks: checking that their places exist, putting them in and taking them out."""

import collections
import enum
import functools
import importlib
import inspect
import operator
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..process import forks

_INHERITED = object()


class When(enum.Enum):
    ALWAYS = "also while off, to see the switch and to note what the host forgets"
    FRONT_END = "while on, and while numba_lto.build holds the host's lock"
    ON = "while on"


Hooks = Mapping[str, str]
"""The replacement for each row, such as ``module:Class.method(self, *args)``.

A row with no parameters is an attribute of instances, and the places after the parameters hold
copies. A function gets the original as its first argument. Anything else takes its place.
"""


class Reliance(NamedTuple):
    """Says what numba_lto needs of a host, beside the places that it patches."""

    distribution: str
    oldest: str
    first_untested: str
    functions: Sequence[str]
    """A row for each function that is called or overridden."""
    private_names: Mapping[str, str]
    """The private attributes that are used, by the place of their module, class or object."""

    @property
    def requirement(self) -> str:
        return f"{self.distribution}>={self.oldest},<{self.first_untested}"

    def admits(self, version: str) -> bool:
        return _numbers(self.oldest) <= _numbers(version) < _numbers(self.first_untested)


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def places(row: str) -> list[str]:
    """Return the place of the original, and then those of its copies."""
    return re.sub(r"\(.*\)", "", row).split()


def _parameters(function: Any) -> str:
    """Spell a function's parameters. For a ``functools.wraps`` wrapper they are the original's."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([inspect.Parameter(each.name, each.kind) for each in parameters]))


def _has_attribute(owner: object, name: str) -> bool:
    """Tell whether `owner` has the attribute, or is a class whose methods use it or that key."""
    if hasattr(owner, name):
        return True
    members = (member for base in getattr(owner, "__mro__", ()) for member in vars(base).values())
    methods = map(inspect.unwrap, filter(inspect.isfunction, members))
    codes = (each.__code__ for each in methods if inspect.isfunction(each))
    return any(name in code.co_names or name in code.co_consts for code in codes)


class Patches:
    def __init__(
        self, package: str, home: str, hooks: Mapping[When, Hooks], needs: Reliance
    ) -> None:
        """Take places that start with "." or ":" from `package`, and replacements from `home`."""
        self._package, self._home, self._hooks, self.needs = package, home, hooks, needs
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

    def _find(self, place: str) -> object:
        owner, name = self.locate(place)
        return getattr(owner, name) if name else owner

    def functions(self) -> dict[str, str]:
        """Return the parameters of each function that is patched or relied on, by its place."""
        rows = [*(row for hooks in self._hooks.values() for row in hooks), *self.needs.functions]
        spelled = [(row, re.search(r"\(.*\)", row)) for row in rows]
        return {place: found[0] for row, found in spelled if found for place in places(row)}

    def _changed_place(self) -> str | None:
        """Return the first place that is missing or has other parameters, if there is one."""
        try:
            for place, parameters in self.functions().items():
                if _parameters(self._find(place)) != parameters:
                    return place
            for place, names in self.needs.private_names.items():
                owner = self._find(place)
                for name in names.split():
                    if not _has_attribute(owner, name):
                        return f"{place}.{name}"
        except (ImportError, AttributeError, TypeError, ValueError):
            return place
        return None

    def obstacle(self, version: str) -> str | None:
        """Say why the hooks do not fit the host that is installed, and how to mend that."""
        name, requirement = self.needs.distribution, self.needs.requirement
        if not self.needs.admits(version):
            fix = f'To use numba_lto: pip install "{requirement}"'
            return f"{name} {version} is not supported. {fix}"
        if place := self._changed_place():
            return (
                f"{self._in_full(place).replace(':', '.')} in {name} {version} is not as expected. "
                "If no library has patched it: pip install --force-reinstall --no-deps "
                f"{name}=={version}"
            )
        return None

    def _replacement(self, row: str, when: When) -> object:
        module, _, name = self._hooks[when][row].partition(":")
        ours = operator.attrgetter(name)(importlib.import_module(f".{module}", self._home))
        if not (inspect.isfunction(ours) or inspect.ismethod(ours)):
            return ours
        original = getattr(*self.locate(places(row)[0]))

        @functools.wraps(original)
        def hooked(*args: object, **kwargs: object) -> object:
            if not self._users[when]:  # another library's wrapper has kept this hook
                return original(*args, **kwargs)
            return ours(original, *args, **kwargs)

        return hooked

    def install(self, when: When) -> None:
        with self._lock:
            if not self._users[when]:
                replacements = {row: self._replacement(row, when) for row in self._hooks[when]}
                for row, replacement in replacements.items():
                    for place in places(row):
                        owner, name = self.locate(place)
                        self._installed[place] = vars(owner).get(name, _INHERITED), replacement
                        setattr(owner, name, replacement)
            self._users[when] += 1

    def uninstall(self, when: When) -> None:
        with self._lock:
            self._users[when] -= 1
            if self._users[when]:
                return
            for place in (place for row in self._hooks[when] for place in places(row)):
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
