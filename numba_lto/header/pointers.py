"""Follow which names and objects may point to which objects, through one function.

A *site* is a place in the frame. It belongs to the statement that makes an object there, or to a
phi node that takes its objects by value. This module only observes; `placement` decides.
"""

import collections
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from . import inlining
from .dialect import Dialect, Method, Path
from .inference import sources
from .inlining import value_of
from .uses import Effect, Step
from .values import Address, Complex, Enum, Named, Object, Pointer, Scalar, Vector

Name = tuple[str, Path]
"""A variable, and the way to a pointer in it if it is a tuple."""
Sites = frozenset[Hashable]
ReadsOnly = Callable[[list[tuple[Any, int]]], list[bool]]
"""It tells for each statement and position whether C++ takes that operand as const."""
NOWHERE: Sites = frozenset()
OUTSIDE = "an object that the function does not own"
UNSURE = "beside another site, this says that the object may be missing or change unseen"
ITSELF = "among what an object holds, this says that it may point into itself"
_WITHOUT_CODE = (Effect.FIELD, Effect.ELEMENT, Effect.ALIAS, Effect.PACK)
_PURE_MODULES = ("math", "cmath", "builtins")


@dataclasses.dataclass
class State:
    names: dict[Name, Sites] = dataclasses.field(default_factory=dict)
    holds: dict[Hashable, Sites] = dataclasses.field(default_factory=dict)
    """The sites that the pointers inside each site's object may point to."""

    def copy(self) -> "State":
        return State(dict(self.names), dict(self.holds))

    def of(self, names: Iterable[Name]) -> Sites:
        return NOWHERE.union(*(self.names.get(name, NOWHERE) for name in names))

    def held(self, sites: Iterable[Hashable]) -> Sites:
        """Return all that these objects lead to."""
        found, pending = set[Hashable](), list(sites)
        for site in pending:
            new = self.holds.get(site, NOWHERE) - found - {ITSELF}
            found |= new
            pending += new
        return frozenset(found)

    def reach(self, names: Iterable[Name]) -> Sites:
        """Return all that is still in use, if these names are."""
        sites = self.of(names) | {OUTSIDE}
        return sites | self.held(sites)

    def merge(self, other: "State") -> bool:
        """Add the other's pointers, and return whether any was new."""
        has_grown = False
        for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True):
            for key, sites in theirs.items():
                if not sites <= ours.get(key, NOWHERE):
                    ours[key], has_grown = sites | ours.get(key, NOWHERE), True
        return has_grown


class Change(NamedTuple):
    """Says that a statement may change one of the `sites`, while the `others` are in use."""

    sites: Sites
    others: Sites
    statement: Any = None
    """If it is set, there is no change where C++ takes the operand at `position` as const."""
    position: int = 0


class Crossing(NamedTuple):
    """Says that a phi node takes an object from one of the `sites`."""

    phi: Name
    sites: Sites
    is_shared: bool
    """Whether the object stays in use, so that the phi node has a copy beside it."""


def step_of(statement: Any) -> Step | None:
    step: Step | None = getattr(value_of(statement), "_kws", {}).get("step")
    return step


class Function:
    """Holds a typed function, with the names that are still needed after each statement."""

    def __init__(
        self, dialect: Dialect, blocks: dict[int, Any], typemap: Mapping[str, Any]
    ) -> None:
        self.dialect, self.blocks, self.typemap = dialect, blocks, typemap
        self.order = inlining.reverse_postorder(blocks, min(blocks))
        self.meanings: dict[Name, Any] = {}
        """It has None for a value of the host's that may hide a pointer, as an iterator does."""
        self._names: dict[str, list[Name]] = collections.defaultdict(list)
        types = dialect.types
        for variable, whole in typemap.items():
            for path, kind in dialect.leaves(whole):
                is_flat = isinstance(kind, types.Number | types.Boolean | types.Dummy)
                if not is_flat or kind == types.voidptr:
                    meaning = getattr(kind, "meaning", None)
                    meaning = meaning.owner.meaning if isinstance(meaning, Method) else meaning
                    self.meanings[variable, path] = meaning
                    self._names[variable].append((variable, path))
        self.live_in: dict[int, set[Name]] = {label: set() for label in self.order}
        self.live_after: dict[Any, set[Name]] = {}
        while any([self._note_lives(label) for label in reversed(self.order)]):  # noqa: C419
            pass

    def names(self, variables: Iterable[Any]) -> list[Name]:
        return [name for each in variables for name in self._names[getattr(each, "name", "")]]

    def read_by(self, statement: Any) -> list[Name]:
        if type(statement).__name__ == "Assign":
            return self.names(statement._rec_list_vars(statement.value))
        return self.names(statement.list_vars())

    def incoming(self, label: int, successor: int) -> Iterator[tuple[Any, Any]]:
        """Yield the variable of each phi node in the successor, and what it gets on this edge."""
        for phi in filter(inlining.is_phi, self.blocks[successor].body):
            pairs = zip(phi.value.incoming_blocks, phi.value.incoming_values, strict=True)
            yield from ((phi.target, value) for source, value in pairs if source == label)

    def _note_lives(self, label: int) -> bool:
        block, live = self.blocks[label], set[Name]()
        for successor in block.terminator.get_targets():
            live |= self.live_in[successor]
            live.update(self.names(value for _, value in self.incoming(label, successor)))
        for statement in reversed(block.body):
            self.live_after[statement] = live
            if type(statement).__name__ == "Assign":
                live = live.difference(self.names([statement.target]))
            if not inlining.is_phi(statement):
                live = live.union(self.read_by(statement))
        has_grown, self.live_in[label] = live != self.live_in[label], live
        return has_grown


class Pointers:
    """Holds what follows if the phi nodes in `by_value` have sites of their own."""

    def __init__(self, function: Function, by_value: set[Name], reads_only: ReadsOnly) -> None:
        self._reads_only = reads_only
        self._function, self._meanings, self._by_value = function, function.meanings, by_value
        self.classes: dict[Hashable, Object] = {name: self._meanings[name] for name in by_value}
        self.rivals: dict[Any, list[Name]] = {}
        """For each statement that fills its site, the names that may need what it made before."""
        self.detached: dict[Any, list[Name]] = {}
        """For each assignment to an object's place, the names that may be for its old contents."""
        self.refusals: dict[Any, str] = {}
        self.unmovable: set[Name] = set()
        self.changes: set[Change] = set()
        self.crossings: set[Crossing] = set()
        states = {label: State() for label in function.order}
        pending = set(states)
        while pending:
            label = next(label for label in function.order if label in pending)
            pending.remove(label)
            state, block = states[label].copy(), function.blocks[label]
            for statement in block.body:
                if not inlining.is_phi(statement):
                    self._run(state, statement)
            for successor in block.terminator.get_targets():
                if states[successor].merge(self._cross(state, label, successor)):
                    pending.add(successor)

    def _cross(self, state: State, label: int, successor: int) -> State:
        """Return the state at the start of the successor, after its phi nodes."""
        function, live = self._function, self._function.live_in[successor]
        given: dict[Name, Name | None] = {}
        for target, value in function.incoming(label, successor):
            for name in function.names([target]):
                given[name] = (value.name, name[1]) if hasattr(value, "name") else None
        after = State({name: state.names[name] for name in live & state.names.keys()})
        for name, source in given.items():
            if name not in self._by_value:
                after.names[name] = state.of([source]) if source else frozenset([UNSURE])
        kept = after.of(after.names) | {OUTSIDE}
        kept |= state.held(kept)
        after.holds = {site: state.holds[site] for site in kept & state.holds.keys()}
        for name in self._by_value & given.keys():
            sites = state.of(filter(None, [given[name]]))
            others = [*live, *(each for key, each in given.items() if each and key != name)]
            is_shared = not sites.isdisjoint(state.reach(others) | state.held(sites))
            self.crossings.add(Crossing(name, sites, is_shared))
            held = state.held(sites)
            is_pinned = any(self._is_pinned(state, site, self.classes[name]) for site in sites)
            if is_pinned or UNSURE in sites or name in kept:
                self.unmovable.add(name)
            self.unmovable |= self._by_value & given.keys() & held
            after.names[name] = frozenset([name])
            after.holds |= {site: state.holds[site] for site in held & state.holds.keys()}
            after.holds[name] = held
        return after

    def _is_pinned(self, state: State, site: Hashable, value: Object) -> bool:
        """Tell whether such an object at the site may know its own address."""
        if not value.is_trivial and not value.traits.parts.isdisjoint(["long", "long long"]):
            return True
        if site is OUTSIDE:
            return not value.is_trivial and value.traits.may_point_into(value.traits)
        return bool(value.traits.targets and state.holds.get(site, NOWHERE) & {ITSELF, site})

    def _run(self, state: State, statement: Any) -> None:
        function, value = self._function, value_of(statement)
        is_assignment = type(statement).__name__ == "Assign"
        targets = function.names([statement.target]) if is_assignment else []
        live = function.live_after[statement].difference(targets)
        step, operation = step_of(statement), getattr(value, "op", None)
        found: dict[Name, Sites] = {}
        if not self._is_pure(statement, step):
            self.changes.add(Change(frozenset([OUTSIDE]), state.reach(live)))
        if step:
            operands = [(variable.name, path) for variable, path in step.operands]
            found = dict.fromkeys(targets, self._step(state, statement, step, operands, live))
        elif (copied := sources(statement, None)) or operation == "exhaust_iter":
            source = copied[0] if copied else value.value
            is_tuple = isinstance(function.typemap[source.name], function.dialect.types.BaseTuple)
            for name in targets:
                found[name] = state.of([(source.name, name[1] if is_tuple else ())])
        elif operation == "build_tuple":
            found = {n: state.of([(value.items[n[1][0]].name, n[1][1:])]) for n in targets}
        elif operation == "static_getitem" and (count := self._count(value)):
            index = value.index % count
            found = {n: state.of([(value.value.name, (index, *n[1]))]) for n in targets}
        elif type(value).__name__ == "Arg":
            found = {n: frozenset([OUTSIDE, UNSURE]) for n in targets if self._meanings[n]}
        elif type(statement).__name__ == "Return":
            self._return(state, statement)
        else:
            found = self._of_the_host(state, statement, targets, live)
        state.names = {name: state.names[name] for name in live & state.names.keys()}
        state.names |= {name: sites for name, sites in found.items() if sites}

    def _count(self, item: Any) -> int:
        """Return the length of the tuple of which an expression takes one item, or else 0."""
        kind, types = self._function.typemap[item.value.name], self._function.dialect.types
        return len(kind) if isinstance(kind, types.BaseTuple) and type(item.index) is int else 0

    def _is_pure(self, statement: Any, step: Step | None) -> bool:
        """Tell whether the statement changes no memory but that of the objects that it gets."""
        types, typemap = self._function.dialect.types, self._function.typemap
        if step and step.found and step.effect not in _WITHOUT_CODE:
            leaves = step.found.call.leaves
            objects = [x for x in leaves if isinstance(x, Object) and not x.traits.targets]
            numbers = [x for x in leaves if isinstance(x, Scalar | Enum | Vector | Complex)]
            is_closed = len(objects) + len(numbers) == len(leaves)
            return is_closed and bool(objects or step.found.call.is_construction)
        if type(statement).__name__ != "Assign":
            return bool(statement.is_terminator)
        if (operation := getattr(statement.value, "op", None)) == "call":
            callee = typemap[statement.value.func.name]
            home = getattr(getattr(callee, "typing_key", None), "__module__", None)
            return isinstance(callee, types.NumberClass) or home in _PURE_MODULES
        return operation != "inplace_binop" or isinstance(
            typemap[statement.value.lhs.name], types.Number
        )

    def _of_the_host(
        self, state: State, statement: Any, targets: list[Name], live: set[Name]
    ) -> dict[Name, Sites]:
        """Run a statement whose result may point wherever its operands do."""
        operands, value = self._function.read_by(statement), value_of(statement)
        is_call = getattr(value, "op", None) == "call"
        if is_call or type(statement).__name__ != "Assign":
            sites = state.of(operands)
            self.changes.add(Change(sites | state.held(sites), state.reach([*live, *operands])))
        types, typemap = self._function.dialect.types, self._function.typemap
        if not is_call or isinstance(typemap[value.func.name], types.NamedTupleClass):
            return dict.fromkeys(targets, state.of(operands))
        self._capture(state, statement, operands, NOWHERE, None)
        return dict.fromkeys(targets, state.reach(operands) - {OUTSIDE})

    def _step(
        self, state: State, statement: Any, step: Step, operands: list[Name], live: set[Name]
    ) -> Sites:
        """Run a step, and return what its result may point to."""
        own = state.of(operands)
        if not step.found:
            return own if step.effect is Effect.ALIAS else NOWHERE
        result, effect = step.found.result, step.effect
        if effect is Effect.ELEMENT:
            return own | {OUTSIDE} if result.is_reference else own | state.held(own)
        reached = own | state.held(own)
        if effect is Effect.FIELD:
            owner = self._meanings[operands[0]]
            if result.is_reference and owner.traits.targets:
                return reached | {OUTSIDE, UNSURE}
            is_outside = result.is_reference and isinstance(owner, Address)
            return reached | {OUTSIDE} if is_outside else reached
        self._note_changes(state, statement, step, operands, live)
        if effect is Effect.ASSIGNMENT:
            self._assign(state, statement, operands, live)
        made = NOWHERE
        is_new = result.may_be_temporary or not result.is_reference
        if is_new and isinstance(result.value, Object):
            made = self._make(state, statement, result.value, [*live, *operands])
        if effect not in (Effect.SETTING, Effect.IDENTITY):
            self._capture(state, statement, operands, made, result.value)
        if effect is Effect.IN_PLACE:
            return state.of(operands[:1])
        if result.is_reference:
            return made | reached | {OUTSIDE, UNSURE}
        return made or reached

    def _note_changes(
        self, state: State, statement: Any, step: Step, operands: list[Name], live: set[Name]
    ) -> None:
        effect, in_use = step.effect, state.reach(live)
        for position, name in enumerate(operands):
            sites, meaning = state.of([name]), self._meanings.get(name)
            beside = state.of(operands[:position] + operands[position + 1 :])
            others = in_use | beside | state.held(beside)
            self.changes.add(Change(state.held(sites), others))
            if effect in (Effect.FUNCTION, Effect.METHOD, Effect.IDENTITY):
                self.changes.add(Change(sites, beside))  # C++ could compare the addresses
            if step.changed == position or not isinstance(meaning, Object):
                self.changes.add(Change(sites, others))
            elif not meaning.is_const and effect is not Effect.IDENTITY:
                self.changes.add(Change(sites, others, statement, position))

    def _make(self, state: State, statement: Any, value: Object, needed: list[Name]) -> Sites:
        """Note that the statement fills its site, while these names are still needed."""
        self.classes[statement] = value
        rivals = sorted({name for name in needed if statement in state.names.get(name, ())})
        self.rivals[statement] = rivals
        is_hidden = any(self._meanings[name] is None for name in rivals)
        if is_hidden or statement in state.held(state.reach(needed)):
            self.refusals[statement] = (
                f"A {value.name} that this line made earlier may still be in use, through a "
                "pointer in another object or through an iterator, and the two need the same "
                "room. Make it before the loop, or keep such objects in an array."
            )
        if not rivals:
            state.holds.pop(statement, None)
        return frozenset([statement])

    def _capture(
        self, state: State, statement: Any, operands: list[Name], made: Sites, result: Any
    ) -> None:
        """Note the pointers that a call may have left in its result and in its operands."""
        step, before = step_of(statement), state.copy()
        given = [(state.of([name]), self._meanings.get(name)) for name in operands]
        call = step and step.found and step.found.call
        for position, (sites, value) in enumerate([*given, (made, result)]):
            if not (isinstance(value, Named) and value.traits.targets):
                continue
            others = (each for index, each in enumerate(given) if index != position)
            found = {site for each in others for site in self._capturable(before, value, *each)}
            is_operand = position < len(given)
            # C++ itself may copy the bytes of a trivial result, unless it is constructed in place.
            is_in_place = is_operand or (call and (call.is_construction or call.is_users_text))
            is_placed = is_in_place or not _is_trivial(value)
            if is_placed and value.traits.may_point_into(value.traits):
                found.add(ITSELF)
            is_open = step and is_operand and step.changed != position and isinstance(value, Object)
            if found and is_open and self._reads_only([(statement, position)])[0]:
                continue
            for site in sites or [OUTSIDE] * isinstance(value, Address):
                state.holds[site] = state.holds.get(site, NOWHERE) | found

    def _capturable(
        self, state: State, holder: Named, sites: Sites, other: Any
    ) -> Iterator[Hashable]:
        """Yield where a holder may point, once a call has had it beside another operand."""
        held = state.held(sites)
        # A class that gets one of its own kind copies the pointers, unless it is a linked list.
        is_alike = getattr(other, "name", None) == holder.name
        if is_alike and holder.traits.name not in holder.traits.targets:
            is_copied = _is_trivial(holder)
            sites = frozenset(s for s in sites if is_copied and ITSELF in state.holds.get(s, ()))
        for site in (sites | held) & self.classes.keys():
            if holder.traits.may_point_into(self.classes[site].traits):
                yield site

    def _assign(self, state: State, statement: Any, operands: list[Name], live: set[Name]) -> None:
        """Let the names for the old contents of a place follow them to the statement's site."""
        place, sites = self._meanings[operands[-1]], state.of(operands[-1:]) - {UNSURE}
        names = sorted(name for name in live if not sites.isdisjoint(state.names.get(name, ())))
        detached = [name for name in names if _may_lie_in(self._meanings[name], place)]
        holders = (state.reach(live) - sites) & self.classes.keys()
        is_watched = any(
            sites & state.holds.get(site, NOWHERE)
            and self.classes[site].traits.may_point_into(place.traits)
            for site in holders
        )
        is_pinned = any(self._is_pinned(state, site, place) for site in sites)
        if is_watched or (detached and is_pinned) or any(self._meanings[n] is None for n in names):
            self.refusals[statement] = (
                f"The {place.name} that this assignment replaces may still be in use, and cannot "
                "be moved out of the way, since an object or an iterator points to it. Read it "
                "with copy.copy(x), or set its fields one by one."
            )
        if detached:
            self.detached[statement] = detached
            made = self._make(state, statement, place, [*live, *operands])
            state.holds[statement] = state.holds.get(statement, NOWHERE) | state.held(sites)
            state.names |= {name: state.names[name] | made for name in detached}

    def _return(self, state: State, statement: Any) -> None:
        if state.of(self._function.read_by(statement)) & self.classes.keys():
            self.refusals[statement] = "This may point into an object that ends with the function."


def _is_trivial(value: Named) -> bool:
    return not isinstance(value, Object) or value.is_trivial


def _may_lie_in(meaning: Any, place: Object) -> bool:
    """Tell whether a name may be for the place or a part of it. A pointer to it stays there."""
    if isinstance(meaning, Object):
        return meaning.traits.name in place.traits.parts and meaning.size <= place.size
    if isinstance(meaning, Address):
        return meaning.traits.name in place.traits.parts - {place.traits.name}
    return isinstance(meaning, Pointer)
