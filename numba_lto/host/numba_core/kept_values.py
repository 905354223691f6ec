"""Whether the device functions and extensions that a host has kept still read the same values."""

import contextlib
import weakref
from collections.abc import Callable, Collection, Iterable

from ...kernels import vouched_entries
from ...proof import bytecode, vouching
from ...proof.fingerprint import Fingerprint, add_extension
from ...proof.freezing import Copy
from ...proof.numba_rules import NumbaRules
from ...proof.registrations import Foreign
from ...proof.values import Unprovable
from ...proof.walk import State, Walk

_Key = tuple[int, bool]
_STATES, _RESULTS = "_numba_lto_states", "_numba_lto_traced_results"
_CHANGED = "changed"


class KeptValues:
    def __init__(self, rules: NumbaRules, on_change: Callable[[Collection[_Key]], None]) -> None:
        self._rules, self._on_change = rules, on_change
        self._states: dict[_Key, State] = {}
        self._surveyed: set[Foreign] = set()
        self._unread: set[Foreign] = set()
        """The extensions that a compile may have run while they could not be proven."""
        self.copies = weakref.WeakValueDictionary[int, Copy]()
        """The frozen copies that hits share until a value changes."""

    def _states_beside(self, value: object) -> dict[_Key, State]:
        """Return where a node's state is kept. A device function's is freed together with it."""
        is_dispatcher = self._rules.is_dispatcher(value)
        return vars(value).setdefault(_STATES, {}) if is_dispatcher else self._states

    def keep(self, walk: Walk, *, are_compiled: bool = True) -> list[State]:
        """Note what the host may now keep, and return the nodes that it has kept otherwise.

        Extensions run as soon as they are typed. Device functions count if they `are_compiled`.
        """
        # An extension's cached code also has the device functions that were inlined into it.
        keeps = are_compiled or any(is_extension for _, is_extension in walk.states)
        stale, changed = [], []
        for key, state in walk.states.items():
            if key == (id(walk.root), False):
                continue
            states = self._states_beside(state.node.value)
            if key not in states and keeps:
                is_unknown = self._was_typed(state.node.value)  # while numba_lto was off
                states[key] = state._replace(text=_CHANGED) if is_unknown else state
            if (before := states.get(key, state).text) != state.text:
                stale.append(state)
                if before != _CHANGED:
                    changed.append((key, states))
                if before.startswith(vouching.VOUCHED):
                    vouched_entries.note_changed_key(before)
        if changed:
            self._on_change([key for key, _ in changed])
            self.copies.clear()
            for key, states in changed:
                states[key] = states[key]._replace(text=_CHANGED)
        return stale

    def _was_typed(self, template: object) -> bool:
        """Say whether this host has run an extension. Numba's CPU target has its own results."""
        results = vars(template).get("_impl_cache", ()) if isinstance(template, type) else ()
        contexts = (key[0] if isinstance(key, tuple) else key for key in list(results))
        return any(not type(each).__module__.startswith("numba.core.") for each in contexts)

    def check(self, fingerprint: Fingerprint) -> None:
        """Raise `Unprovable` if the host has kept a part of the kernel with other values."""
        for foreign in self._unread.intersection(fingerprint.used):
            what = "an earlier kernel may have run an extension that could not be proven then"
            raise Unprovable(what, "Register its key before the first launch", foreign.place)
        rules, callees = self._rules, fingerprint.dispatchers[1:]
        compilers = [compiler for callee in callees for compiler in rules.compilers(callee)]
        twins = [each for each in compilers if _RESULTS in vars(each) and each not in callees]
        walks = fingerprint, self.read(twins)
        stale = [state.node for walk in walks for state in self.keep(walk, are_compiled=False)]
        for each in compilers:
            if not {*map(id, rules.device_results(each))} <= vars(each).get(_RESULTS, {}).keys():
                stale += self.read([each]).states[id(each), False][:1]
        for node in stale:
            if not rules.is_dispatcher(node.value):
                fix = "Set what an extension reads before the first launch"
                raise node.refused("has changed since Numba may have compiled it", fix)
            if not rules.library.has_code(function := vars(node.value)["py_func"]):
                what = f"{function.__qualname__} was compiled before a value that it uses changed"
                fix = "Pass that value as an argument"
                raise Unprovable(what, fix, bytecode.place(function.__code__))

    def keep_result(self, compiler: object, result: object, walk: Walk | None) -> None:
        """Note a result of a device function, and the values that it was compiled with."""
        vars(compiler).setdefault(_RESULTS, {})[id(result)] = result
        if walk:
            self.keep(walk)

    def survey(self, callees: Iterable[object], used: Collection[Foreign]) -> None:
        """Look for changes in what hits have used, and at each other extension once."""
        chosen = [f for f in self._rules.registrations() if f in used or f not in self._surveyed]
        self._surveyed.update(chosen)
        self.keep(self.read(callees, chosen))

    def keep_asked_for(self, operations: Collection[str]) -> None:
        """Note the extensions that a compile may have run, which asked for these operations."""
        if not (foreign := self._rules.registrations()):
            return
        kinds = {base for kind in {*map(type, self._rules.live_types())} for base in kind.__mro__}
        asked = (each for each in foreign if each.operation in operations or not each.operation)

        def may_accept(each: Foreign) -> bool:
            needed = each.guards() if each.is_rival and each.operation else None
            is_by_type = needed is not None and all(map(self._rules.is_type_class, needed))
            return not kinds.isdisjoint(needed or ()) if is_by_type else kinds >= {*each.classes}

        chosen = [each for each in asked if each.registration.kind == "typeof" or may_accept(each)]
        new = {*chosen} - self._unread
        # What lies behind a failed proof can be a whole library. Each walk looks at every type
        # that exists, so the extensions are tried together first.
        if not (vouching.has_keys() or self._are_provable(new)):
            self._unread.update(each for each in new if not self._are_provable([each]))
        self.keep(self.read((), [each for each in chosen if each not in self._unread]))

    def _are_provable(self, extensions: Iterable[Foreign]) -> bool:
        walk = Walk(self._rules)
        with contextlib.suppress(Exception):
            for foreign in extensions:
                add_extension(walk, foreign)
            return True
        return False

    def read(self, callees: Iterable[object], extensions: Collection[Foreign] = ()) -> Walk:
        """Walk these as far as they can be proven, also behind registered keys."""
        walks = [Walk(self._rules)]
        if extensions and vouching.has_keys():
            walks.append(Walk(self._rules))
            walks[1].open_vouched()
        for walk in walks:
            with contextlib.suppress(Exception):
                walk.add("a device function", tuple(callees := list(callees)))
            for foreign in extensions:
                walk.finish()  # so that what is too large in one does not count against the next
                with contextlib.suppress(Exception):
                    add_extension(walk, foreign)
            walk.finish()
            walks[0].states |= walk.states
        return walks[0]
