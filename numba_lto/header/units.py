"""The wrappers that lowering asks for, and the one unit for each header that holds them."""

import dataclasses
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..cache import keys
from ..cache.entry import Entry
from ..cache.layers import Conditions
from ..host.header import Header
from ..host.source import Source
from ..pipeline.request import Input
from ..proof.values import Unprovable
from . import calls
from .queries import Query
from .session import Answers, Session

_WRAPPER = re.compile(r'(?m)^extern "C" __device__ void (\w+)\(.*\{$')


class Unit(Source):
    """Is a link item that holds a header, followed by wrappers."""

    def __init__(self, header: Header, text: str) -> None:
        self.header, self.text = header, text
        name, self.path, _, self._options, setup, teardown, nrt = header._contents
        self._set_up(None, name, setup, teardown, nrt)

    def _read(self) -> Input:
        wrappers = tuple(_WRAPPER.findall(self.text))
        return dataclasses.replace(self.header._source(self.text), wrappers=wrappers)


@dataclass(eq=False)
class Wrappers:
    """Rides in the links of a function, and so reaches each kernel that calls that."""

    relied_on: Answers
    """The answers that went into the function's types."""
    declarations: dict[str, tuple[Header, tuple[str, ...]]] = field(default_factory=dict)
    """They go by the wrapper's symbol."""


class Units(NamedTuple):
    """Holds the C++ that one kernel calls through headers."""

    links: Sequence[Unit]
    relied_on: Sequence[Answers] = ()

    def store(self, entry: Entry, externs: Sequence[object]) -> None:
        """Add them to a source-tier entry, which names a header by its place among `externs`."""

        def place(header: Header) -> int:
            if header not in externs:
                raise Unprovable(f"it uses {header!r}, which was not foreseen")
            return externs.index(header)

        entry.notes["units"] = [(place(unit.header), unit.text) for unit in self.links]
        entry.notes["C++ types"] = sorted(
            {
                (place(header), query, answer.facts)
                for answers in self.relied_on
                for (header, query), answer in answers.items()
            }
        )


def stored(entry: Entry, externs: Sequence[Header]) -> Units:
    return Units([Unit(externs[place], text) for place, text in entry.notes.get("units", ())])


def conditions(session: Session, externs: Sequence[Header]) -> Conditions | None:
    """Return conditions under which an entry holds while C++ gives its calls the same types."""
    headers = [item._contents[:4] for item in externs if isinstance(item, Header)]

    def mismatch(entry: Entry) -> str | None:
        noted: dict[Header, dict[Query, tuple[object, ...]]] = {}
        for place, query, facts in entry.notes.get("C++ types", ()):
            noted.setdefault(externs[place], {})[Query(*query)] = tuple(facts)
        changed = None
        for header, earlier in noted.items():  # all of them, so that each fresh answer is stored
            answers = session.about(header).ask_all(list(earlier))
            if [answer.facts for answer in answers] != list(earlier.values()):
                changed = f"a type in {header!r} changed"
        return changed

    return Conditions(mismatch, keys.digest(repr(headers))) if headers else None


def gather(wrappers: Collection[Wrappers], modules: Sequence[str]) -> tuple[Units, list[str]]:
    """Return the units, and the canonical `modules` with names that every process agrees on."""
    by_symbol = {symbol: found for each in wrappers for symbol, found in each.declarations.items()}
    declarations: dict[Header, list[str]] = {}
    for symbol in dict.fromkeys(calls.placeholders_in("".join(modules))):
        if found := by_symbol.get(symbol):
            declarations.setdefault(found[0], []).extend(found[1])
    # A portable bundle checks only the files of what is linked, so each header that was read is.
    asked = {header for each in wrappers for header, _ in each.relied_on}
    for header in sorted(asked - declarations.keys(), key=lambda header: header._digest):
        declarations[header] = []
    texts = [calls.unit(needed) for needed in declarations.values()]
    # Functions that were compiled apart can be linked together, so the names tell units apart.
    salt = keys.digest(*calls.renumbered(texts, ""), *(h._digest for h in declarations))
    renamed = calls.renumbered([*texts, *modules], f"numba_lto_{salt[:8]}_")
    relied_on = [each.relied_on for each in wrappers]
    return Units([*map(Unit, declarations, renamed)], relied_on), renamed[len(texts) :]
