"""What earlier kernels have fixed for later ones.

A host keeps each device function, extension and helper of its own as it first compiled it, with
the values, registrations and settings of that moment. A source-tier hit compiles nothing. So it
notes that moment and keeps frozen copies of those functions. They are compiled if the program asks
about one, or is about to compile after a change.
"""

import collections
import contextlib
import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from types import FunctionType
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ...cache import keys
from ...cache.entry import Entry
from ...process import activity
from ...proof import bytecode
from ...proof.fingerprint import Fingerprint
from ...proof.freezing import Freezer, meanwhile
from ...proof.numba_rules import Moment, NumbaRules
from ...proof.purity import VOUCH
from ...proof.registrations import Foreign
from ...proof.values import Unprovable
from ...proof.walk import Walk
from . import confused_types, rewinding, tracing
from .kept_values import KeptValues
from .tracing import Trace

T = TypeVar("T")
_SKIPPED = "_numba_lto_skipped"
_SURVEYS_PER_COMPILE = 300
"""So many looks at a hit's values cost about as much as the compile that ends them."""
_Compiles = dict[Moment, set[str]]
"""When the host compiled a function or would have, and the operations that it asked for."""


class _Notes(NamedTuple):
    warnings: Sequence[tracing.Noted]
    operations: Sequence[str]
    work: str
    """Two kernels with the same have the host keep the same code of what they share."""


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
        self.moment = fingerprint.moment
        self.checked, self.surveys = self.moment.count, 0
        """How many registrations it has been compared with, and how often with its values."""
        self.callees = fingerprint.dispatchers[1:]
        self.nodes = fingerprint.states.keys() - {(id(root), False)}
        self.could_use = functools.partial(fingerprint.reach().uses, operations=operations)
        self._history, self._lower, self.used = history, lower, [*fingerprint.used]
        self._print_options = np.get_printoptions()
        self._options = [dict(callee.targetoptions) for callee in self.callees]
        self._result: list[T] = []
        held = [fingerprint.states[key].node.value for key in self.nodes]
        own = [each.py_func for each in self.callees if not rules.library.has_code(each.py_func)]
        freezer = self.freezer = Freezer(rules, [*held, *own], history.values.copies)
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
        for module in {module for foreign in fingerprint.used for module in foreign.modules}:
            names = (bytecode.global_names(each.__code__) for each in fingerprint.functions)
            freezer.keep(module, vars(module).keys() & itertools.chain(*names))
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
                rewound = self._history.rewound(self.moment, self.could_use, self._stand_ins)
                stack.enter_context(rewound)
                if self._print_options != np.get_printoptions():
                    stack.enter_context(np.printoptions(**self._print_options))
                for callee, options in zip(self.callees, self._options, strict=True):
                    stack.enter_context(meanwhile(vars(callee), "targetoptions", options))
                stack.enter_context(self.freezer.in_place())
                stack.callback(self._swap, {frozen: live for live, frozen in self._frozen.items()})
                self._swap(self._frozen)
                self._result.append(self._lower(self._function))
        return self._result[0]


class History:
    def __init__(self, rules: NumbaRules, lock: AbstractContextManager[object]) -> None:
        """Keep the history of one host, whose front end runs under `lock`."""
        self.rules, self._lock = rules, lock
        self.values = KeptValues(rules, self._replay)
        self._load: Callable[[], None] | None = None
        self._pending = weakref.WeakValueDictionary[int, Skipped[Any]]()
        """The hits that are still to be compiled. What each would compile keeps it alive."""
        self._of_extensions: dict[object, Skipped[Any]] = {}
        self._replayed: dict[Freezer, None] = {}
        self._hosts_functions: dict[str, _Compiles] = {}
        self._programs_functions = weakref.WeakKeyDictionary[object, _Compiles]()
        self._first: Moment | None = None
        """That of the first kernel, when the host loads its registries if it compiles."""
        self._has_loaded = False
        self._rewinds = 0
        """It is odd while the host is rewound."""
        self._thread = threading.local()

    def _now(self) -> Moment:
        if replaying := self._replaying:
            return replaying.moment
        tracing.extended.update(foreign.operation for foreign in self.rules.registrations())
        return self.rules.moment()

    def prove(self, dispatcher: object, argtypes: tuple[object, ...]) -> Fingerprint:
        """Return a kernel's fingerprint. Raise `Unprovable` if earlier kernels change its code."""
        rewinds = self._rewinds
        fingerprint = Fingerprint(self.rules, dispatcher, argtypes)
        if not self._replaying and (rewinds % 2 or rewinds != self._rewinds):
            with self._lock:  # it may have read what another thread had rewound
                fingerprint = Fingerprint(self.rules, dispatcher, argtypes)
        first = self._first = self._first or fingerprint.moment
        if not self._replaying:
            self.values.check(fingerprint)
            confused_types.check(fingerprint)
        for function in _kept_by_the_host(fingerprint):
            compiles = self._programs_functions.get(function, {})
            _check(fingerprint, function.__qualname__, compiles, fingerprint.used)
        rivals = [each.number >= first.count for each in fingerprint.used if each.precedes_host]
        replaced = sorted(fingerprint.moment.replaced.keys() - first.replaced.keys())
        if any(rivals) or replaced:  # the host loads most of itself for its first compile
            fingerprint.latecomers = repr((rivals, replaced))
        return fingerprint

    def notes_for(
        self, fingerprint: Fingerprint, traces: Sequence[Trace], target: object
    ) -> dict[str, object]:
        """Return what an entry must keep of the kernel's trace and those of its functions.

        Raises `Unprovable` if the front end used what the fingerprint does not have.
        """
        operations = set().union(*(trace.operations for trace in traces))
        calls = {each for each in operations if "(" in each}
        self._check_operations(fingerprint, operations := operations - calls)
        for trace in traces:
            if not trace.is_hosts:
                fingerprint.check_foreseen(trace.code)
            compiles = {trace.moment: trace.operations}
            _check(fingerprint, trace.code.co_qualname, compiles, fingerprint.used)
        warned = {warning for trace in traces for warning in trace.warnings.values()}
        if any(" at 0x" in warning.message for warning in warned):
            raise Unprovable("Numba warns of it by its address", "Define it in a file")
        names = [function.__qualname__ for function in dict.fromkeys(fingerprint.functions[1:])]
        told_apart = ("the options", "argument types") if len({*names}) == len(names) else ""
        parts = (v for name, v in fingerprint.key_parts.items() if name.startswith(told_apart))
        work = keys.digest(str(target), *names, *parts, *sorted(calls))
        return _Notes(sorted(warned), sorted(operations), work)._asdict()

    def _check_operations(self, fingerprint: Fingerprint, operations: Collection[str]) -> None:
        fingerprint.check_operations(operations)
        places = {each: each.registration.identity[1:] for each in fingerprint.used}
        counts = collections.Counter(places.values())  # one that is registered again competes too
        rivals = [each for each, place in places.items() if each.is_rival or counts[place] > 1]
        for name in self._hosts_functions.keys() & operations:
            _check(fingerprint, name, self._hosts_functions[name], rivals)

    @contextlib.contextmanager
    def compiling(self, function: Any, types: object = None) -> Iterator[Trace]:
        """Trace a compile. With argument `types`, the host keeps its result for later kernels."""
        outer, is_hosts = tracing.running(), self.rules.library.has_code(function)
        trace = Trace(function.__code__, is_hosts, outer.moment if outer else self._now())
        name = f"{function.__module__}.{function.__qualname__}"
        try:
            with tracing.tracing(trace):
                yield trace
                if types is not None:
                    trace.operations.add(f"{function.__qualname__}({types})")
                    if is_hosts:  # the host's own functions join the operations by name
                        trace.operations.add(name)
                        compiles = self._hosts_functions.setdefault(name, {})
                    else:
                        compiles = self._programs_functions.setdefault(function, {})
                    compiles.setdefault(trace.moment, set()).update(trace.operations)
        finally:
            if not (outer or self._replaying or vars(self._thread).pop("is_proven", False)):
                self.values.keep_asked_for(trace.operations)

    def keep_callee(self, compiler: object, result: object, walk: Walk) -> None:
        """Note a device function's result. `walk` has what the compile read."""
        self.values.keep_result(compiler, result, None if self._replaying else walk)

    def skip(
        self,
        fingerprint: Fingerprint,
        entry: Entry,
        load: Callable[[], None],
        lower: Callable[[FunctionType], T],
    ) -> Skipped[T]:
        """Note a hit on an entry, and repeat its warnings.

        `load` installs the host's registries, and `lower` runs its front end on a copy of the
        kernel's function.
        """
        notes = entry.notes_as(_Notes)
        operations, self._load = set(notes.operations), load
        self._check_operations(fingerprint, operations)
        try:
            skipped = Skipped(self, fingerprint, operations, lower)
        except Exception as error:  # copying can run the program's own __hash__
            raise Unprovable(f"what it reads cannot be copied: {error}", VOUCH) from None
        tracing.repeat_warnings(notes.warnings, fingerprint.dispatchers[0].py_func)
        self.values.keep(fingerprint)
        kept = [self._programs_functions.setdefault(f, {}) for f in _kept_by_the_host(fingerprint)]
        helpers = [self._hosts_functions.setdefault(name, {}) for name in operations if "." in name]
        for compiles in *kept, *helpers:
            compiles.setdefault(skipped.moment, set()).update(operations)
        # Only the first hit with some work is needed, and only while the program has its functions.
        owners: list[tuple[dict[object, Skipped[Any]], object]]
        owners = [(vars(f).setdefault(_SKIPPED, {}), n) for n, f in enumerate(skipped.callees)]
        if helpers or fingerprint.used:
            owners.append((self._of_extensions, frozenset(fingerprint.used)))
        # The work names types and extended functions, and two of them can have one name.
        named = tuple(key for key, value in fingerprint.reached.items() if self._is_named(value))
        for owner, place in owners:
            if owner.setdefault((notes.work, named, place), skipped) is skipped:
                self._pending[id(skipped)] = skipped
        return skipped

    def _is_named(self, value: object) -> bool:
        is_type = issubclass(type(value), type) or self.rules.is_type_class(type(value))
        return is_type or id(value) in self.rules.registries.subjects

    @contextlib.contextmanager
    def replaying(self, skipped: Skipped[T]) -> Iterator[None]:
        with self._lock:
            if not self._has_loaded:
                self._catch_up()
            self._pending.pop(id(skipped), None)
            outer, self._thread.replaying = self._replaying, skipped
            try:
                yield
            finally:
                self._thread.replaying = outer
                if skipped.used:
                    self._replayed[skipped.freezer] = None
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
            with rewinding.rewound(self.rules, then, self._load, hidden, stand_ins):
                yield
        finally:
            self._rewinds += 1

    @property
    def _replaying(self) -> Skipped[object] | None:
        return getattr(self._thread, "replaying", None)

    def before_compile(self, *, is_proven: bool) -> None:
        """Do what hits have skipped and the host would now do otherwise."""
        if self._replaying:
            return
        self._thread.is_proven = is_proven
        with self._lock:
            self._first = self._first or self._now()
            if not is_proven:  # it may use anything
                hits = list(self._pending.values())
                for hit in hits:
                    hit.surveys += 1
                callees = [callee for hit in hits for callee in hit.callees]
                self.values.survey(callees, {each for hit in hits for each in hit.used})
            self._catch_up()

    def _catch_up(self) -> None:
        has_loaded, self._has_loaded = self._has_loaded, True
        if not (self._load and self._first):  # nothing has hit
            return
        now, foreign = self._now(), self.rules.registrations()
        if not has_loaded and self._first != now:
            with self.rewound(self._first, lambda foreign: False, {}):
                pass

        @functools.cache
        def late(count: int, checked: int) -> list[Foreign]:
            # Only for a rival can the answer change, since its guard reads globals.
            return [
                each for each in foreign if each.number >= (count if each.is_rival else checked)
            ]

        for skipped in list(self._pending.values()):
            then, unseen = skipped.moment, late(skipped.moment.count, skipped.checked)
            is_due = then.state != now.state or skipped.surveys > _SURVEYS_PER_COMPILE
            if is_due or any(map(skipped.could_use, unseen)):
                _run(skipped)
            skipped.checked = now.count
        for freezer in self._replayed:
            freezer.thaw()

    def overloads(self, may_wait: Callable[[], bool]) -> property:
        """Return a dispatcher's ``overloads``, which compiles what hits have skipped of it."""

        def get(dispatcher: object) -> object:
            own = vars(dispatcher)
            # Only the program's reads count, and not those of a compile.
            if _SKIPPED in own and may_wait() and not activity.current_report():
                self._replay({(id(dispatcher), False)})
                own.pop(_SKIPPED, None)
            return own["overloads"]

        return property(get, lambda dispatcher, value: vars(dispatcher).update(overloads=value))

    def _replay(self, nodes: Iterable[tuple[int, bool]]) -> None:
        for skipped in list(self._pending.values()):
            if not skipped.nodes.isdisjoint(nodes):
                _run(skipped)


def _check(proof: Fingerprint, name: str, compiles: _Compiles, used: Iterable[Foreign]) -> None:
    """Raise `Unprovable` if the function of this name would now be compiled otherwise."""
    for then, operations in compiles.copy().items():
        if then.state != proof.moment.state:
            what = f"{name} was compiled before a setting or a part of Numba was changed"
            raise Unprovable(what, "Make that change before the first launch")
        for foreign in used:
            if foreign.number >= then.count and foreign.operation in {"", *operations}:
                what = f"{name} was compiled before an extension was registered"
                raise Unprovable(what, "Register it before the first launch", foreign.place)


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
