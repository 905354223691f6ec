"""The wrappers that lowering asks for, and the one unit for each header that holds them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from llvmlite import ir

from ....cache import keys
from ....cache.entry import Entry
from ....cache.layers import Conditions
from ....header import calls
from ....header.queries import Query
from ....pipeline.request import BuildRequest, Input
from ....proof.values import Unprovable
from ...header import Header
from ...source import Source
from .session import Answers, Session


class Unit(Source):
    """A link item: a header, followed by wrappers."""

    def __init__(self, header: Header, text: str) -> None:
        self.header, self.text = header, text
        name, self.path, _, self._options, setup, teardown, nrt = header._contents
        self._set_up(None, name, setup, teardown, nrt)

    def _read(self) -> Input:
        return self.header._source(self.text)


@dataclass(eq=False)
class Wrapper:
    """It rides in the links of a function's library, and so reaches each kernel that calls that."""

    header: Header
    symbol: str
    declarations: tuple[str, ...]
    relied_on: Answers = field(repr=False)
    """By the typing of that function, and of those that were compiled with it."""


class Units(NamedTuple):
    """Those of one kernel."""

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


def stored(entry: Entry, externs: Sequence[object]) -> Units:
    return Units([Unit(_header(externs[p]), text) for p, text in entry.notes.get("units", ())])


def conditions(request: BuildRequest, externs: Sequence[object]) -> Conditions | None:
    """An entry holds while C++ gives its calls the same types, whatever else was edited."""
    headers = [item._contents[:4] for item in externs if isinstance(item, Header)]
    session = Session(request.target.arch.capability)

    def mismatch(entry: Entry) -> str | None:
        noted = [
            (_header(externs[p]), Query(*q), f) for p, q, f in entry.notes.get("C++ types", ())
        ]
        changed = None
        for header, query, facts in noted:  # all of them, so that each fresh answer is stored
            about = session.about(header)
            others = (other for asked, other, _ in noted if asked == header)
            if (about.known(query) or about.ask(query, others)).facts != tuple(facts):
                changed = f"a type in {header!r} changed"
        return changed

    return Conditions(mismatch, keys.digest(repr(headers))) if headers else None


def _header(extern: object) -> Header:
    assert isinstance(extern, Header)
    return extern


def keep_callbacks(modules: Iterable[ir.Module]) -> None:
    """Numba lets NVVM drop what no Python code calls, but C++ calls these."""
    for module in modules:
        for function in module.functions:
            if not function.is_declaration and calls.placeholders_in(function.name):
                function.linkage = "weak_odr"


def gather(wrappers: Collection[Wrapper], modules: Sequence[str]) -> tuple[Units, list[str]]:
    """Return the units, and the canonical `modules` with names that every process agrees on."""
    by_symbol = {wrapper.symbol: wrapper for wrapper in wrappers}
    declarations: dict[Header, list[str]] = {}
    for symbol in dict.fromkeys(calls.placeholders_in("".join(modules))):
        if wrapper := by_symbol.get(symbol):
            declarations.setdefault(wrapper.header, []).extend(wrapper.declarations)
    texts = [calls.unit(needed) for needed in declarations.values()]
    # Functions that were compiled apart can be linked together, so the names tell units apart.
    salt = keys.digest(*calls.renumbered(texts, ""), *(h._digest for h in declarations))
    renamed = calls.renumbered([*texts, *modules], f"numba_lto_{salt[:8]}_")
    relied_on = {id(wrapper.relied_on): wrapper.relied_on for wrapper in wrappers}
    return Units([*map(Unit, declarations, renamed)], [*relied_on.values()]), renamed[len(texts) :]
