"""Follow which names and objects may point to which objects, through one function.

A *site* is a place in the frame. It belongs to the step that makes an object there, or to a phi
node that takes its objects by value. This module only observes; `placement` decides.
"""

import collections
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from .dialect import Dialect, Method
from .uses import Effect, Name, Step
from .values import Address, Complex, Enum, Named, Object, Pointer, Scalar, Vector
from .variables import assigned, operation, phis, reachable, read_by, sources

Sites = frozenset[Hashable]
ReadsOnly = Callable[[list[Any]], dict[Any, bool]]
"""It tells for each step and position whether C++ takes that operand as const."""
NOWHERE: Sites = frozenset()
OUTSIDE = "an object that the function does not own"
UNSURE = "beside another site, this says that the object may be missing or change unseen"
ITSELF = "among what an object holds, this says that it may point into itself"
_WITHOUT_CODE = (Effect.FIELD, Effect.ELEMENT, Effect.ALIAS, Effect.PACK)
_PURE_MODULES = ("math", "cmath", "builtins")


class Links(NamedTuple):
    names: dict[Name, Sites]
    holds: dict[Hashable, Sites]
    """The sites that the pointers inside each site's object may point to."""

    def copy(self) -> "Links":
        return Links(dict(self.names), dict(self.holds))

    def of(self, names: Iterable[Name]) -> Sites:
        return NOWHERE.union(*(self.names.get(name, NOWHERE) for name in names))

    def held(self, sites: Iterable[Hashable]) -> Sites:
        """Return all that these objects lead to."""
        first = (each for site in sites for each in self.holds.get(site, ()))
        return reachable(first, self.holds.get) - {ITSELF}

    def reach(self, names: Iterable[Name]) -> Sites:
        """Return all that is still in use, if these names are."""
        return reachable(self.of(names) | {OUTSIDE}, self.holds.get) - {ITSELF}

    def merge(self, other: "Links") -> bool:
        """Add the other's pointers, and return whether any was new."""
        names, holds = map(_add, self, other)
        return names or holds


def _add(links: Any, more: Any) -> bool:
    new = {key: sites for key, sites in more.items() if not sites <= links.get(key, NOWHERE)}
    links.update((key, sites | links.get(key, NOWHERE)) for key, sites in new.items())
    return bool(new)


class Change(NamedTuple):
    """Says that a statement may change one of the `sites`, while the `others` are in use."""

    sites: Sites
    others: Sites
    operand: tuple[Step, int] | None = None
    """If it is set, there is no change where C++ takes the operand at that position as const."""


def step_of(statement: Any) -> Step | None:
    return statement.value._kws.get("step") if operation(statement) == "numba_lto" else None


class Flow:
    """Holds a typed function, with the names that are still needed after each statement."""

    def __init__(self, dialect: Dialect, blocks: dict[int, Any], kinds: Mapping[str, Any]) -> None:
        self.types, self.blocks, self.kinds = dialect.types, blocks, kinds
        self.order: list[int] = dialect.module("core.ir_utils").find_topo_order(blocks)
        self.meanings: dict[Name, Any] = {}
        """It has None for a value of the host's that may hide a pointer, as an iterator does."""
        self._names: dict[str, list[Name]] = collections.defaultdict(list)
        flat = self.types.Number, self.types.Boolean, self.types.Dummy
        for variable, whole in kinds.items():
            for path, kind in dialect.leaves(whole):
                if not isinstance(kind, flat) or kind == self.types.voidptr:
                    meaning = getattr(kind, "meaning", None)
                    meaning = meaning.owner.meaning if isinstance(meaning, Method) else meaning
                    self.meanings[Name(variable, path)] = meaning
                    self._names[variable].append(Name(variable, path))
        self.live_in: dict[int, set[Name]] = {label: set() for label in self.order}
        self.live_after: dict[Any, set[Name]] = {}
        while any([self._note_lives(label) for label in reversed(self.order)]):  # noqa: C419
            pass

    def names(self, variables: Iterable[Any]) -> list[Name]:
        return [name for each in variables for name in self._names[each.name]]

    def incoming(self, label: int, successor: int) -> dict[Name, Name]:
        """Return what the successor's phi nodes get on this edge. An undefined one is empty."""
        found: dict[Name, Name] = {}
        for phi in phis(self.blocks[successor]):
            given = dict(zip(phi.value.incoming_blocks, phi.value.incoming_values, strict=True))
            if label in given:
                source = getattr(given[label], "name", "")
                found |= {name: Name(source, name.path) for name in self.names([phi.target])}
        return found

    def _note_lives(self, label: int) -> bool:
        block, live = self.blocks[label], set[Name]()
        for successor in block.terminator.get_targets():
            live |= self.live_in[successor]
            live |= self.meanings.keys() & self.incoming(label, successor).values()
        for statement in reversed(block.body):
            self.live_after[statement] = live
            live = live.difference(self.names(assigned(statement)))
            if operation(statement) != "phi":
                live = live.union(self.names(read_by(statement)))
        has_grown, self.live_in[label] = live != self.live_in[label], live
        return has_grown

    def is_pure(self, statement: Any) -> bool:
        """Tell whether the statement changes no memory but that of the objects that it gets."""
        if (step := step_of(statement)) and step.found and step.effect not in _WITHOUT_CODE:
            leaves = step.found.call.leaves
            objects = [x for x in leaves if isinstance(x, Object) and not x.traits.targets]
            numbers = [x for x in leaves if isinstance(x, Scalar | Enum | Vector | Complex)]
            is_closed = len(objects) + len(numbers) == len(leaves)
            return is_closed and bool(objects or step.found.call.is_construction)
        if operation(statement) == "call":
            callee = self.kinds[statement.value.func.name]
            home = getattr(getattr(callee, "typing_key", None), "__module__", None)
            return isinstance(callee, self.types.NumberClass) or home in _PURE_MODULES
        if operation(statement) == "inplace_binop":
            return isinstance(self.kinds[statement.value.lhs.name], self.types.Number)
        return bool(assigned(statement) or statement.is_terminator)

    def source(self, statement: Any, name: Name) -> Name | None:
        """Return the name that a statement copies to another, also into or out of a tuple."""
        what, value, path = operation(statement), statement.value, name.path
        if what == "build_tuple":
            return Name(value.items[path[0]].name, path[1:])
        if not (sources(statement) or what in ("exhaust_iter", "static_getitem")):
            return None
        whole = read_by(statement)[0].name
        is_tuple = isinstance(self.kinds[whole], self.types.BaseTuple)
        if what != "static_getitem":
            return Name(whole, path if is_tuple else ())
        is_item = is_tuple and type(value.index) is int
        return Name(whole, (value.index % len(self.kinds[whole]), *path)) if is_item else None


class Pointers:
    """Holds what follows if the phi nodes in `by_value` have sites of their own."""

    def __init__(self, function: Flow, by_value: set[Name], reads_only: ReadsOnly) -> None:
        self._function, self._meanings, self._reads_only = function, function.meanings, reads_only
        self.by_value, self.unmovable, self.changes = by_value, set[Name](), set[Change]()
        self.classes: dict[Hashable, Object] = {name: self._meanings[name] for name in by_value}
        self.taken: dict[Any, Sites] = dict.fromkeys(by_value, NOWHERE)
        """For each phi node, the sites from which it takes an object."""
        self.copied = dict(self.taken)
        """Those of them whose object stays in use, so that the phi node has a copy beside it."""
        self.rivals: dict[Step, list[Name]] = {}
        """For each step that fills its site, the names that may need what it made before."""
        self.detached: dict[Step, list[Name]] = {}
        """For each assignment to an object's place, the names that may be for its old contents."""
        self.refusals: dict[Any, str] = {}
        """They go by the step, or else by the statement."""
        states = {label: Links({}, {}) for label in function.order}
        pending = set(states)
        while pending:
            label = next(label for label in function.order if label in pending)
            pending.remove(label)
            self._state, block = states[label].copy(), function.blocks[label]
            for statement in (each for each in block.body if operation(each) != "phi"):
                self._run(statement)
            for successor in block.terminator.get_targets():
                if states[successor].merge(self._cross(label, successor)):
                    pending.add(successor)

    def _cross(self, label: int, successor: int) -> Links:
        """Return the state at the start of the successor, after its phi nodes."""
        state, live = self._state, self._function.live_in[successor]
        given = self._function.incoming(label, successor)
        after = Links({name: state.names[name] for name in live & state.names.keys()}, {})
        for name in given.keys() - self.by_value:
            is_defined = given[name].variable
            after.names[name] = state.of([given[name]]) if is_defined else frozenset([UNSURE])
        kept = Links(after.names, state.holds).reach(after.names)
        after.holds.update((site, state.holds[site]) for site in kept & state.holds.keys())
        for name in self.by_value & given.keys():
            sites = state.of([given[name]])
            held, others = state.held(sites), [*live, *(given[key] for key in given if key != name)]
            self.taken[name] |= sites
            self.copied[name] |= NOWHERE if sites.isdisjoint(state.reach(others) | held) else sites
            if UNSURE in sites or name in kept or self._is_pinned(sites, self.classes[name]):
                self.unmovable.add(name)
            self.unmovable |= self.by_value & given.keys() & held
            after.holds.update((site, state.holds[site]) for site in held & state.holds.keys())
            after.names[name], after.holds[name] = frozenset([name]), held
        return after

    def _is_pinned(self, sites: Sites, value: Object) -> bool:
        """Tell whether such an object at one of the sites may know its own address."""
        if not value.is_trivial and not value.traits.parts.isdisjoint(["long", "long long"]):
            return bool(sites)
        if OUTSIDE in sites and not value.is_trivial and value.traits.may_point_into(value.traits):
            return True
        inward = (self._state.holds.get(s, NOWHERE) & {ITSELF, s} for s in sites - {OUTSIDE})
        return bool(value.traits.targets) and any(inward)

    def _run(self, statement: Any) -> None:
        function, state, what = self._function, self._state, operation(statement)
        targets, operands = function.names(assigned(statement)), function.names(read_by(statement))
        live = function.live_after[statement].difference(targets)
        if not function.is_pure(statement):
            self.changes.add(Change(frozenset([OUTSIDE]), state.reach(live)))
        # The result of one of the host's statements may point wherever its operands do.
        sites = state.of(operands)
        if step := step_of(statement):
            sites = self._step(step, live)
        elif what == "Return" and sites & self.classes.keys():
            self.refusals[statement] = "This may point into an object that ends with the function."
        elif what == "call" or not (assigned(statement) or what == "Return"):
            self.changes.add(Change(sites | state.held(sites), state.reach([*live, *operands])))
            callee = what == "call" and function.kinds[statement.value.func.name]
            if what == "call" and not isinstance(callee, function.types.NamedTupleClass):
                self._capture(None, operands, NOWHERE)
                sites = state.reach(operands) - {OUTSIDE}
        names = {name: state.names[name] for name in live & state.names.keys()}
        for name in targets:
            if what == "Arg" and self._meanings[name]:
                names[name] = frozenset([OUTSIDE, UNSURE])
            else:
                source = function.source(statement, name)
                names[name] = state.of([source]) if source else sites
        self._state = Links(names, state.holds)

    def _step(self, step: Step, live: set[Name]) -> Sites:
        """Run a step, and return what its result may point to."""
        state, result, effect, operands = self._state, step.found, step.effect, step.operands
        own = state.of(operands)
        if not result:
            return own if effect is Effect.ALIAS else NOWHERE
        reached = own | state.held(own)
        if effect is Effect.ELEMENT:
            return own | {OUTSIDE} if result.is_reference else reached
        if effect is Effect.FIELD:
            owner = self._meanings[operands[0]]
            if result.is_reference and owner.traits.targets:
                return reached | {OUTSIDE, UNSURE}
            is_outside = result.is_reference and isinstance(owner, Address)
            return reached | {OUTSIDE} if is_outside else reached
        self._note_changes(step, live)
        if effect is Effect.ASSIGNMENT:
            self._assign(step, live)
        made, is_new = NOWHERE, result.may_be_temporary or not result.is_reference
        if is_new and isinstance(result.value, Object):
            made = self._make(step, result.value, live)
        if effect not in (Effect.SETTING, Effect.IDENTITY):
            self._capture(step, operands, made)
        if effect is Effect.IN_PLACE:
            return state.of(operands[:1])
        return made | reached | {OUTSIDE, UNSURE} if result.is_reference else made or reached

    def _note_changes(self, step: Step, live: set[Name]) -> None:
        state, in_use = self._state, self._state.reach(live)
        for position, name in enumerate(step.operands):
            sites, meaning = state.of([name]), self._meanings.get(name)
            beside = state.of(step.operands[:position] + step.operands[position + 1 :])
            others = in_use | beside | state.held(beside)
            self.changes.add(Change(state.held(sites), others))
            if step.effect in (Effect.FUNCTION, Effect.METHOD, Effect.IDENTITY):
                self.changes.add(Change(sites, beside))  # C++ could compare the addresses
            if step.changed == position or not isinstance(meaning, Object):
                self.changes.add(Change(sites, others))
            elif not meaning.is_const and step.effect is not Effect.IDENTITY:
                self.changes.add(Change(sites, others, (step, position)))

    def _make(self, step: Step, value: Object, live: set[Name]) -> Sites:
        """Note that the step fills its site, while its operands and these names are needed."""
        state, needed, self.classes[step] = self._state, live.union(step.operands), value
        rivals = self.rivals[step] = sorted(n for n in needed if step in state.names.get(n, ()))
        is_hidden = any(self._meanings[name] is None for name in rivals)
        if is_hidden or step in state.held(state.reach(needed)):
            self.refusals[step] = (
                f"A {value.name} that this line made earlier may still be in use, through a "
                "pointer in another object or through an iterator, and the two need the same "
                "room. Make it before the loop, or keep such objects in an array."
            )
        if not rivals:
            state.holds.pop(step, None)
        return frozenset([step])

    def _capture(self, step: Step | None, operands: list[Name], made: Sites) -> None:
        """Note the pointers that a call may have left in its result and in its operands."""
        before, result = self._state.copy(), step and step.found
        is_constructed = result and (result.call.is_construction or result.call.is_users_text)
        given = [(before.of([name]), self._meanings.get(name)) for name in operands]
        for position, (sites, value) in enumerate([*given, (made, result and result.value)]):
            if not (isinstance(value, Named) and value.traits.targets):
                continue
            others = (each for index, each in enumerate(given) if index != position)
            found = {site for each in others for site in self._capturable(before, value, *each)}
            is_operand = position < len(given)
            # C++ itself may copy the bytes of a trivial result, unless it is constructed in place.
            is_placed = is_operand or is_constructed or not _is_trivial(value)
            if is_placed and value.traits.may_point_into(value.traits):
                found.add(ITSELF)
            is_open = step and is_operand and step.changed != position and isinstance(value, Object)
            if not (found and is_open and self._reads_only([(step, position)])[step, position]):
                holders = sites or [OUTSIDE] * isinstance(value, Address)
                _add(self._state.holds, dict.fromkeys(holders, frozenset(found)))

    def _capturable(self, state: Links, holder: Named, sites: Sites, other: Any) -> list[Hashable]:
        """Return where a holder may point, once a call has had it beside another operand."""
        held, traits = state.held(sites), holder.traits
        # A class that gets one of its own kind copies the pointers, unless it is a linked list.
        if getattr(other, "name", None) == holder.name and traits.name not in traits.targets:
            is_copied = _is_trivial(holder)
            sites = frozenset(s for s in sites if is_copied and ITSELF in state.holds.get(s, ()))
        known = (sites | held) & self.classes.keys()
        return [site for site in known if traits.may_point_into(self.classes[site].traits)]

    def _assign(self, step: Step, live: set[Name]) -> None:
        """Let the names for the old contents of a place follow them to the step's site."""
        state, place = self._state, self._meanings[step.operands[-1]]
        sites = state.of(step.operands[-1:]) - {UNSURE}
        names = sorted(name for name in live if not sites.isdisjoint(state.names.get(name, ())))
        detached = [name for name in names if _may_lie_in(self._meanings[name], place)]
        others = (state.reach(live) - sites) & self.classes.keys()
        holders = (self.classes[site] for site in others if sites & state.holds.get(site, NOWHERE))
        is_watched = any(holder.traits.may_point_into(place.traits) for holder in holders)
        is_pinned = detached and self._is_pinned(sites, place)
        if is_watched or is_pinned or any(self._meanings[name] is None for name in names):
            self.refusals[step] = (
                f"The {place.name} that this assignment replaces may still be in use, and cannot "
                "be moved out of the way, since an object or an iterator points to it. Read it "
                "with copy.copy(x), or set its fields one by one."
            )
        if detached:
            self.detached[step], made = detached, self._make(step, place, live)
            _add(state.holds, {step: state.held(sites)})
            _add(state.names, dict.fromkeys(detached, made))


def _is_trivial(value: Named) -> bool:
    return not isinstance(value, Object) or value.is_trivial


def _may_lie_in(meaning: Any, place: Object) -> bool:
    """Tell whether a name may be for the place or a part of it. A pointer to it stays there."""
    if isinstance(meaning, Object):
        return meaning.traits.name in place.traits.parts and meaning.size <= place.size
    if isinstance(meaning, Address):
        return meaning.traits.name in place.traits.parts - {place.traits.name}
    return isinstance(meaning, Pointer)
