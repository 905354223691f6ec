"""Decide where a function's objects live, so that its names mean what they do in Python.

An object stays where it was built, and a name is its address. Three things make that exact:

- A statement in a loop has a slot for each name that may still need what it made before.
- Before a field or an element is assigned, the names for its old contents are given a copy.
- What cannot be done so is refused, as when a pointer inside C++ would be left dangling.

Addresses that merge keep their objects out of registers. So a phi node takes its object by value
wherever nothing could tell: the original is no longer in use, or neither of the two is changed.
"""

from .pointers import NOWHERE, OUTSIDE, Change, Flow, Pointers, ReadsOnly, Sites
from .uses import Name
from .values import Object
from .variables import phis, reachable

_LARGEST_VALUE = 512


def place(function: Flow, reads_only: ReadsOnly) -> Pointers:
    """Return the analysis in which as many phi nodes go by value as can."""
    merged = function.names(phi.target for each in function.blocks.values() for phi in phis(each))
    objects = (name for name in merged if isinstance(function.meanings[name], Object))
    by_value = {name for name in objects if function.meanings[name].size <= _LARGEST_VALUE}
    while True:
        pointers = Pointers(function, by_value, reads_only)
        if not (unfit := pointers.unmovable or _noticeable(pointers, reads_only)):
            return pointers
        by_value = by_value - unfit


def _noticeable(pointers: Pointers, reads_only: ReadsOnly) -> set[Name]:
    """Return phi nodes whose copy could be told from its original, or gains nothing."""
    origins = {phi: reachable([phi], pointers.taken.get) for phi in pointers.taken}
    if idle := {phi for phi in origins if origins[phi] - pointers.by_value <= {OUTSIDE}}:
        return idle
    copied = NOWHERE.union(*pointers.copied.values())

    def doubled(change: Change) -> Sites:
        """Return the objects of which one copy is changed while another is in use."""
        pairs = ((a, b) for a in change.sites for b in change.others if a != b)
        common = (origins.get(a, {a}) & origins.get(b, {b}) for a, b in pairs)
        return copied & NOWHERE.union(*common)

    changes = {c: sites for c in pointers.changes if copied and (sites := doubled(c))}
    noticed = [change for change in changes if change.operand is None]
    if not noticed:  # the rest cost a parse of the header
        verdicts = reads_only([change.operand for change in changes])
        noticed = [change for change in changes if not verdicts[change.operand]]
    sites = NOWHERE.union(*(changes[change] for change in noticed))
    return {phi for phi in pointers.by_value if pointers.copied[phi] & sites}
