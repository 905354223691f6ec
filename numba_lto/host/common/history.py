"""What earlier kernels have fixed for later ones.

A host keeps each device function and extension as it first compiled it, with the values that it
read then. A source-tier hit compiles nothing. So it keeps frozen copies of those functions, and
they are compiled if the program asks about one, or is about to compile after a value has changed.
"""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from types import FunctionType
from typing import Generic, TypeVar

from ...proof import vouching
from ...proof.fingerprint import Fingerprint, add_extension
from ...proof.freezing import freeze
from ...proof.rules import Rules
from ...proof.values import Unprovable
from ...proof.walk import Node, Walk

T = TypeVar("T")
WAS_SKIPPED = "_numba_lto_was_skipped"
_MOST_PENDING = 4096
_TEMPLATE_CODE = ("_overload_func", "_definition_func")


class Skipped(Generic[T]):
    """A run of the front end that a hit has spared."""

    def __init__(
        self, history: "History", fingerprint: Fingerprint, lower: Callable[[FunctionType], T]
    ) -> None:
        rules, root = fingerprint.rules, fingerprint.dispatchers[0]
        self.callees = fingerprint.dispatchers[1:]
        self.nodes = fingerprint.states.keys() - {(id(root), False)}
        self._history, self._lower = history, lower
        self._function = freeze(root.py_func, rules)
        self._templates = [foreign.registration.code for foreign in fingerprint.used]
        live = [getattr(holder, name) for holder, name in self._holders()]
        self._frozen = {function: history.frozen(function) for function in live}
        self._result: list[T] = []

    def _holders(self) -> Iterator[tuple[object, str]]:
        rules = self._history.rules
        for callee in self.callees:
            if not rules.library.has_code(callee.py_func):
                yield from ((each, "py_func") for each in rules.compilers(callee))
        for code in dict.fromkeys(filter(lambda code: isinstance(code, type), self._templates)):
            for name in _TEMPLATE_CODE:
                if isinstance(getattr(code, name, None), FunctionType):
                    yield code, name

    def _swap(self, replacements: dict[FunctionType, FunctionType]) -> None:
        for holder, name in self._holders():
            if function := replacements.get(getattr(holder, name)):
                setattr(holder, name, staticmethod(function) if name != "py_func" else function)

    def run(self) -> T:
        with self._history.replaying(self):
            if not self._result:
                self._swap(self._frozen)
                try:
                    self._result.append(self._lower(self._function))
                finally:
                    self._swap({frozen: live for live, frozen in self._frozen.items()})
        return self._result[0]


class History:
    def __init__(self, rules: Rules, lock: AbstractContextManager[object]) -> None:
        """`lock` is the host's."""
        self.rules, self._lock = rules, lock
        self._states: dict[tuple[int, bool], tuple[Node, str]] = {}
        self._in_extensions: set[tuple[int, bool]] = set()
        self._changed_extensions: set[tuple[int, bool]] = set()
        self._frozen: dict[FunctionType, FunctionType] = {}
        self._pending: collections.OrderedDict[object, Skipped[object]] = collections.OrderedDict()
        self._thread = threading.local()

    def frozen(self, function: FunctionType) -> FunctionType:
        return self._frozen.get(function) or self._frozen.setdefault(
            function, freeze(function, self.rules)
        )

    def skip(self, fingerprint: Fingerprint, lower: Callable[[FunctionType], T]) -> Skipped[T]:
        """Note a hit. `lower` runs the front end on a copy of the kernel's function."""
        skipped = Skipped(self, fingerprint, lower)
        if skipped.callees or fingerprint.used:
            self._states |= {key: fingerprint.states[key] for key in skipped.nodes}
            self._pending.setdefault((fingerprint.summary[0], *skipped.nodes), skipped)  # type: ignore[arg-type]
            if len(self._pending) > _MOST_PENDING:
                self._pending.popitem(last=False)
            for callee in skipped.callees:
                vars(callee)[WAS_SKIPPED] = True
        return skipped

    @contextlib.contextmanager
    def replaying(self, skipped: object) -> Iterator[None]:
        with self._lock:
            for key in [key for key, other in list(self._pending.items()) if other is skipped]:
                self._pending.pop(key, None)
            was_replaying, self._thread.is_replaying = self._is_replaying, True
            try:
                yield
            finally:
                self._thread.is_replaying = was_replaying

    @property
    def _is_replaying(self) -> bool:
        return getattr(self._thread, "is_replaying", False)

    def catch_up(self, callee: object) -> None:
        """Compile what hits have skipped of this device function."""
        if not self._is_replaying:
            self._replay({(id(callee), False)})
            vars(callee).pop(WAS_SKIPPED, None)

    def _replay(self, nodes: Iterable[tuple[int, bool]]) -> None:
        for skipped in list(self._pending.values()):
            if not skipped.nodes.isdisjoint(nodes):
                with contextlib.suppress(Exception):  # it is no fault of the kernel at hand
                    skipped.run()

    def check(self, walk: Walk) -> None:
        """Call it before the front end may run. Raises `Unprovable`."""
        self._note(walk)
        for key in self._changed_extensions.intersection(walk.states):
            node = walk.states[key][0]
            raise Unprovable(
                f"{node.read_as} has changed since Numba may have compiled it",
                "Set what an extension reads before the first launch",
                node.place,
            )

    def survey(self) -> None:
        """In place of `check`, for code of which it is not known what it reaches."""
        walk = self._everything(Walk(self.rules))
        if vouching.has_keys():
            waiving = Walk(self.rules)
            waiving.open_vouched()
            walk.states |= self._everything(waiving).states
        self._note(walk)

    def _everything(self, walk: Walk) -> Walk:
        for callee in {
            id(c): c for hit in list(self._pending.values()) for c in hit.callees
        }.values():
            with contextlib.suppress(Exception):
                walk.add("a device function", callee)
        for foreign in self.rules.registrations():
            with contextlib.suppress(Exception):
                add_extension(walk, foreign)
        walk.finish()
        return walk

    def _note(self, walk: Walk) -> None:
        if self._is_replaying:
            return
        states = walk.states
        # An extension's cached code also has the device functions that were inlined into it.
        has_extensions = any(is_extension for _, is_extension in states)
        self._in_extensions.update(
            key
            for key, (node, _) in states.items()
            if key[1] or (has_extensions and callable(node.value) and node.value is not walk.root)
        )
        known = [key for key in states if key in self._states]
        if changed := [key for key in known if self._states[key][1] != states[key][1]]:
            self._replay(changed)
            self._frozen.clear()
            self._changed_extensions |= self._in_extensions.intersection(changed)
        for key, state in states.items():
            if key not in self._states and _has_compiled(state[0].value):  # while we were off
                self._changed_extensions.add(key)
            if key in self._states or key in self._in_extensions:
                self._states[key] = state


def _has_compiled(template: object) -> bool:
    return isinstance(template, type) and bool(vars(template).get("_impl_cache"))
