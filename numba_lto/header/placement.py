"""Decide where a function's objects live, so that its names mean what they do in Python.

An object stays where it was built, and a name is its address. Three things make that exact:

- A statement in a loop has a slot for each name that may still need what it made before.
- Before a field or an element is assigned, the names for its old contents are given a copy.
- What cannot be done so is refused, as when a pointer inside C++ would be left dangling.

Addresses that merge keep their objects out of registers. So a phi node takes its object by value
wherever nothing could tell: the original is no longer in use, or neither of the two is changed.
"""

import collections
from collections.abc import Hashable
from typing import Any

from . import inlining
from .pointers import NOWHERE, OUTSIDE, Function, Name, Pointers, ReadsOnly, Sites
from .values import Object

_LARGEST_VALUE = 512


def place(function: Function, reads_only: ReadsOnly) -> tuple[set[Name], Pointers]:
    """Return the phi nodes that go by value, and all else that lowering needs."""
    statements = (each for block in function.blocks.values() for each in block.body)
    phis = function.names(each.target for each in statements if inlining.is_phi(each))
    objects = (name for name in phis if isinstance(function.meanings[name], Object))
    by_value = {name for name in objects if function.meanings[name].size <= _LARGEST_VALUE}
    while True:
        pointers = Pointers(function, by_value, reads_only)
        if not (unfit := pointers.unmovable or _noticeable(pointers, by_value, reads_only)):
            return by_value, pointers
        by_value = by_value - unfit


def _noticeable(pointers: Pointers, by_value: set[Name], reads_only: ReadsOnly) -> set[Name]:
    """Return phi nodes whose copy could be told from its original, or gains nothing."""
    taken: dict[Hashable, Sites] = collections.defaultdict(frozenset)
    for crossing in pointers.crossings:
        taken[crossing.phi] |= crossing.sites
    origins = {phi: _closure(phi, taken) for phi in by_value}
    if idle := {phi for phi in by_value if origins[phi] - by_value <= {OUTSIDE}}:
        return idle
    copies = [crossing for crossing in pointers.crossings if crossing.is_shared]
    copied = NOWHERE.union(*(crossing.sites for crossing in copies))

    def originals(site: Any) -> Sites:
        return origins.get(site, frozenset([site])) & copied

    doubled = {
        change: NOWHERE.union(
            *(originals(a) & originals(b) for a in change.sites for b in change.others if a != b)
        )
        for change in (pointers.changes if copied else ())
    }
    changes = [change for change in doubled if doubled[change]]
    noticed = [change for change in changes if change.statement is None]
    if not noticed:  # the rest cost a parse of the header
        verdicts = reads_only([(change.statement, change.position) for change in changes])
        noticed = [change for change, is_safe in zip(changes, verdicts, strict=True) if not is_safe]
    sites = NOWHERE.union(*(doubled[change] for change in noticed))
    return {crossing.phi for crossing in copies if crossing.sites & sites}


def _closure(start: Hashable, links: dict[Hashable, Sites]) -> Sites:
    found = [start]
    for each in found:
        found += links.get(each, NOWHERE).difference(found)
    return frozenset(found)
