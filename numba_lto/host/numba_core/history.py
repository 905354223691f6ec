"""What earlier kernels have fixed for later ones.

A host keeps each device function, extension and helper of its own as it first compiled it, with
the values, registrations and settings of that moment. A source-tier hit compiles nothing. So it
notes that moment and keeps frozen copies of those functions. They are compiled if the program asks
about one, or is about to compile after a change.
"""

import collections
import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from types import FunctionType
from typing import Any, Generic, TypeVar, cast

import numpy as np

from ...kernels import vouched_entries
from ...process import activity
from ...proof import vouching
from ...proof.fingerprint import Fingerprint, add_extension, place_of
from ...proof.freezing import Copy, Freezer
from ...proof.purity import VOUCH
from ...proof.registrations import Foreign
from ...proof.rules import Rules
from ...proof.values import Unprovable
from ...proof.walk import Node, Walk
from . import rewinding
from .numba_rules import NumbaRules
from .rewinding import Moment
from .tracing import Trace, repeat_warnings

T = TypeVar("T")
_WAS_SKIPPED = "_numba_lto_was_skipped"
_MOST_PENDING = 4096
_Compiles = dict[Moment, set[str]]
"""When the host compiled a function or would have, and the operations that it asked for."""


class Skipped(Generic[T]):
    """A run of the front end that a hit has spared."""

    def __init__(
        self,
        history: "History",
        fingerprint: Fingerprint,
        operations: Collection[str],
        lower: Callable[[FunctionType], T],
    ) -> None:
        root, rules = fingerprint.dispatchers[0], history.rules
        self.moment = history.moment(fingerprint.replaced, fingerprint.environment)
        self.callees = fingerprint.dispatchers[1:]
        self.nodes = fingerprint.states.keys() - {(id(root), False)}
        self.could_use = functools.partial(fingerprint.reach().uses, operations=operations)
        self._history, self._lower = history, lower
        self._print_options = np.get_printoptions()
        self._result: list[T] = []
        held = [fingerprint.states[key][0].value for key in self.nodes]
        own = [each.py_func for each in self.callees if not rules.library.has_code(each.py_func)]
        freezer = self.freezer = Freezer(rules, {*map(id, [*held, *own])}, history.copies)
        self._function = freezer.function(root.py_func)
        self._frozen = {function: freezer.function(function) for function in own}
        for value in held:
            if isinstance(value, FunctionType):
                freezer.function(value)
            elif not rules.is_dispatcher(value):
                is_open = not rules.library.has_module(type(value).__module__)
                freezer.keep(value, getattr(value, "__dict__", ()) if is_open else ())
        for holder, name in fingerprint.attached:
            freezer.keep(holder, [name])
        codes = (foreign.registration.code for foreign in fingerprint.used)
        self._stand_ins = {id(c): freezer.value(c) for c in codes if isinstance(c, FunctionType)}

    def _swap(self, replacements: dict[FunctionType, FunctionType]) -> None:
        for callee in self.callees:
            for compiler in self._history.rules.compilers(callee):
                if function := replacements.get(vars(compiler)["py_func"]):
                    vars(compiler)["py_func"] = function

    def run(self) -> T:
        """Run the front end as it would have run at the hit, and return its result."""
        with self._history.replaying(self), contextlib.ExitStack() as stack:
            if not self._result:
                stack.enter_context(
                    self._history.rewound(self.moment, self.could_use, self._stand_ins)
                )
                if self._print_options != np.get_printoptions():
                    stack.enter_context(np.printoptions(**self._print_options))
                stack.enter_context(self.freezer.in_place())
                stack.callback(self._swap, {frozen: live for live, frozen in self._frozen.items()})
                self._swap(self._frozen)
                self._result.append(self._lower(self._function))
        return self._result[0]


class History:
    def __init__(self, rules: NumbaRules, lock: AbstractContextManager[object]) -> None:
        """`lock` is the host's."""
        self.rules, self._host = cast(Rules, rules), rules
        self._lock = lock
        self._load: Callable[[], None] | None = None
        self.copies: dict[int, Copy] = {}
        self._states: dict[tuple[int, bool], tuple[Node, str]] = {}
        self._in_extensions: set[tuple[int, bool]] = set()
        self._changed_extensions: set[tuple[int, bool]] = set()
        self._pending: collections.OrderedDict[object, Skipped[object]] = collections.OrderedDict()
        self._replayed: list[Freezer] = []
        self._hosts_functions: dict[str, _Compiles] = {}
        self._programs_functions = weakref.WeakKeyDictionary[object, _Compiles]()
        self._latest: Moment | None = None
        self._of_build: tuple[Callable[[], object], Moment | None] = object, None
        self._first: Moment | None = None
        """That of the first kernel, when the host loads its registries if it compiles."""
        self._has_loaded = False
        self._rewinds = 0
        """It is odd while the host is rewound."""
        self._thread = threading.local()

    def moment(self, replaced: Mapping[str, object], environment: Mapping[str, str]) -> Moment:
        """Return the present moment, of which the arguments have just been read."""
        parts = ((name, v if type(v) is tuple else (v,)) for name, v in replaced.items())
        state = *((name, *map(id, found)) for name, found in parts), *environment.values()
        count, latest = self._host.registries.count, self._latest
        if not (latest and (latest.count, latest.state) == (count, state)):
            latest = self._latest = Moment(count, state, replaced, rewinding.changes(self._host))
        return latest

    def _now(self) -> Moment:
        if replaying := self._replaying:
            return replaying.moment
        # Reading the host is slow while it compiles, so the build of a kernel does that once.
        report, (noted_for, moment) = activity.current_report(), self._of_build
        if not (moment and report and noted_for() is report):
            self.rules.registrations()
            moment = self.moment(self.rules.replacements(), self.rules.environment())
            self._note_moment(moment)
        return moment

    def _note_moment(self, moment: Moment) -> None:
        if report := activity.current_report():
            self._of_build = weakref.ref(report), moment

    def prove(self, dispatcher: object, argtypes: tuple[object, ...]) -> Fingerprint:
        """Return a kernel's fingerprint. Raise `Unprovable` if earlier kernels change its code."""
        rewinds = self._rewinds
        fingerprint = Fingerprint(self.rules, dispatcher, argtypes)
        if not self._replaying and (rewinds % 2 or rewinds != self._rewinds):
            with self._lock:  # it may have read what another thread had rewound
                fingerprint = Fingerprint(self.rules, dispatcher, argtypes)
        moment = self.moment(fingerprint.replaced, fingerprint.environment)
        first = self._first = self._first or moment
        self._note_moment(moment)
        self._note(fingerprint)
        for key in self._changed_extensions.intersection(fingerprint.states):
            node = fingerprint.states[key][0]
            raise Unprovable(
                f"{node.read_as} has changed since Numba may have compiled it",
                "Set what an extension reads before the first launch",
                node.place,
            )
        for function in _kept_by_the_host(fingerprint):
            compiles = self._programs_functions.get(function, {})
            self._check(fingerprint, function.__qualname__, compiles, fingerprint.used)
        rivals = [each.number >= first.count for each in fingerprint.used if each.precedes_host]
        replaced = sorted(fingerprint.replaced.keys() - first.replaced.keys())
        if any(rivals) or replaced:  # the host loads most of itself for its first compile
            fingerprint.latecomers = repr((rivals, replaced))
        fingerprint.before_compile = self._catch_up_with_the_host
        return fingerprint

    def notes_for(self, fingerprint: Fingerprint, traces: Sequence[Trace]) -> dict[str, object]:
        """Return what an entry must keep of the kernel's trace and those of its functions.

        Raises `Unprovable` if the front end used what the fingerprint does not have.
        """
        operations = set().union(*(trace.operations for trace in traces))
        self._check_operations(fingerprint, operations)
        for trace in traces:
            fingerprint.check_part(trace.function, trace.operations, trace.registrations)
        warned = {warning for trace in traces for warning in trace.warnings.values()}
        if any(" at 0x" in warning.message for warning in warned):
            raise Unprovable("Numba warns of it by its address", "Define it in a file")
        return {"warnings": sorted(warned), "operations": sorted(operations)}

    def _check_operations(self, fingerprint: Fingerprint, operations: Collection[str]) -> None:
        fingerprint.check_operations(operations)
        rivals = [foreign for foreign in fingerprint.used if foreign.is_rival]
        for name in self._hosts_functions.keys() & operations:
            self._check(fingerprint, name, self._hosts_functions[name], rivals)

    def _check(
        self, fingerprint: Fingerprint, name: str, compiles: _Compiles, used: Iterable[Foreign]
    ) -> None:
        for then, operations in list(compiles.items()):
            if then.state != self.moment(fingerprint.replaced, fingerprint.environment).state:
                what = f"{name} was compiled before a setting or a part of Numba was changed"
                raise Unprovable(what, "Make that change before the first launch")
            for foreign in used:
                if foreign.number >= then.count and foreign.operation in {"", *operations}:
                    what = f"{name} was compiled before an extension was registered"
                    raise Unprovable(what, "Register it before the first launch", place_of(foreign))

    def note_compiled(self, trace: Trace) -> None:
        """Note a function that the host keeps. One of its own joins the operations by name."""
        function, operations = trace.function, trace.operations
        if self.rules.library.has_code(function):
            name = f"{function.__module__}.{function.__qualname__}"
            operations.add(name)
            compiles = self._hosts_functions.setdefault(name, {})
        else:
            compiles = self._programs_functions.setdefault(function, {})
        compiles.setdefault(self._now(), set()).update(operations)
        trace.registrations = self._host.registries.count

    def skip(
        self,
        fingerprint: Fingerprint,
        notes: Mapping[str, Any],
        load: Callable[[], None],
        lower: Callable[[FunctionType], T],
    ) -> Skipped[T]:
        """Note a hit on an entry with these notes, and repeat its warnings.

        `load` installs the host's registries, and `lower` runs its front end on a copy of the
        kernel's function.
        """
        operations, self._load = set(notes["operations"]), load
        self._check_operations(fingerprint, operations)
        try:
            skipped = Skipped(self, fingerprint, operations, lower)
        except Exception as error:  # copying can run the program's own __hash__
            raise Unprovable(f"what it reads cannot be copied: {error!r}", VOUCH) from None
        repeat_warnings(notes["warnings"], fingerprint.dispatchers[0].py_func)
        self._states |= {key: fingerprint.states[key] for key in skipped.nodes}
        kept = [self._programs_functions.setdefault(f, {}) for f in _kept_by_the_host(fingerprint)]
        kept += (self._hosts_functions.setdefault(name, {}) for name in operations if "." in name)
        for compiles in kept:
            compiles.setdefault(skipped.moment, set()).update(operations)
        if kept or fingerprint.used:
            self._pending.setdefault((fingerprint.summary[0], *skipped.nodes), skipped)  # type: ignore[arg-type]
            if len(self._pending) > _MOST_PENDING:
                self._pending.popitem(last=False)
            for callee in skipped.callees:
                vars(callee)[_WAS_SKIPPED] = True
        return skipped

    @contextlib.contextmanager
    def replaying(self, skipped: Skipped[T]) -> Iterator[None]:
        with self._lock:
            if not self._has_loaded:
                self._catch_up_with_the_host()
            for key in [key for key, other in list(self._pending.items()) if other is skipped]:
                self._pending.pop(key, None)
            outer, self._thread.replaying = self._replaying, skipped
            try:
                yield
            finally:
                self._thread.replaying = outer
                if skipped.nodes and skipped.freezer not in self._replayed:
                    self._replayed.append(skipped.freezer)
                skipped.freezer.thaw()

    @contextlib.contextmanager
    def rewound(
        self, then: Moment, could_use: Callable[[Foreign], bool], stand_ins: Mapping[int, object]
    ) -> Iterator[None]:
        late = (foreign for foreign in self.rules.registrations() if foreign.number >= then.count)
        hidden = [foreign for foreign in late if foreign.is_rival or could_use(foreign)]
        assert self._load
        self._rewinds += 1
        try:
            with rewinding.rewound(self._host, then, self._load, hidden, stand_ins):
                yield
        finally:
            self._rewinds += 1

    @property
    def _replaying(self) -> Skipped[object] | None:
        return getattr(self._thread, "replaying", None)

    def _catch_up_with_the_host(self) -> None:
        """Before a compile, do what hits have skipped and the host would now do otherwise."""
        if self._replaying or not self._first:
            return
        with self._lock:
            now, foreign = self._now(), self.rules.registrations()
            has_loaded, self._has_loaded = self._has_loaded, True
            if self._load and not has_loaded and self._first != now:
                with self.rewound(self._first, lambda foreign: False, {}):
                    pass
            for skipped in list(self._pending.values()):
                then = skipped.moment
                late = (each for each in foreign if each.number >= then.count)
                if then != now and (then.state != now.state or any(map(skipped.could_use, late))):
                    _run(skipped)
            for freezer in self._replayed:
                freezer.thaw()

    def overloads(self, may_wait: Callable[[], bool]) -> property:
        """Return a dispatcher's ``overloads``, which compiles what hits have skipped of it."""

        def get(dispatcher: object) -> object:
            own = vars(dispatcher)
            # Only the program's reads count, and not those of a compile.
            if _WAS_SKIPPED in own and may_wait() and not activity.current_report():
                self._replay({(id(dispatcher), False)})
                own.pop(_WAS_SKIPPED, None)
            return own["overloads"]

        return property(get, lambda dispatcher, value: vars(dispatcher).update(overloads=value))

    def _replay(self, nodes: Iterable[tuple[int, bool]]) -> None:
        for skipped in list(self._pending.values()):
            if not skipped.nodes.isdisjoint(nodes):
                _run(skipped)

    def survey(self) -> None:
        """Call it in place of `prove`, before the host compiles code that has no proof."""
        with self._lock:
            self._first = self._first or self._now()
            walk = self._everything(Walk(self.rules))
            if vouching.has_keys():
                waiving = Walk(self.rules)
                waiving.open_vouched()
                walk.states |= self._everything(waiving).states
            self._note(walk)
            self._catch_up_with_the_host()

    def _everything(self, walk: Walk) -> Walk:
        hits = list(self._pending.values())
        for callee in {id(callee): callee for hit in hits for callee in hit.callees}.values():
            with contextlib.suppress(Exception):
                walk.add("a device function", callee)
        for foreign in self.rules.registrations():
            with contextlib.suppress(Exception):
                add_extension(walk, foreign)
        walk.finish()
        return walk

    def _note(self, walk: Walk) -> None:
        if self._replaying:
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
            for before in (self._states[key][1] for key in changed):
                if before.startswith(vouching.VOUCHED):
                    vouched_entries.note_changed_key(before)
            self._replay(changed)
            self.copies.clear()
            self._changed_extensions |= self._in_extensions.intersection(changed)
        for key, state in states.items():
            if key not in self._states and _has_compiled(state[0].value):  # while we were off
                self._changed_extensions.add(key)
            if key in self._states or key in self._in_extensions:
                self._states[key] = state


def _run(skipped: Skipped[object]) -> None:
    with contextlib.suppress(Exception):  # it is no fault of the kernel at hand
        skipped.run()


def _kept_by_the_host(fingerprint: Fingerprint) -> Iterator[Callable[..., object]]:
    """Yield the program's functions whose code the host keeps for later kernels."""
    for callee in fingerprint.dispatchers[1:]:
        yield callee.py_func
    for foreign in fingerprint.used:
        template = foreign.registration.code
        if typer := getattr(template, "_overload_func", None):
            yield typer
            made = (found[0] for found in list(getattr(template, "_impl_cache", {}).values()))
            yield from (dispatcher.py_func for dispatcher in made if dispatcher is not None)


def _has_compiled(template: object) -> bool:
    return isinstance(template, type) and bool(vars(template).get("_impl_cache"))
