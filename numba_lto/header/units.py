"""The wrappers that lowering asks for, and the one unit for each header that holds them."""

import dataclasses
import functools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..cache import keys
from ..cache.entry import Entry
from ..cache.layers import Conditions
from ..host.header import Header
from ..host.numba_core.toolkit import Toolkit
from ..host.source import Source
from ..pipeline.request import Input
from ..proof.values import Unprovable
from . import calls
from .queries import Answer, Queries, Query

_WRAPPER = re.compile(r'(?m)^extern "C" __device__ void (\w+)\(.*\{$')
_Answers = dict[tuple[Header, Query], Answer]


class Unit(Source):
    """Is a link item that holds a header, followed by wrappers."""

    def __init__(self, header: Header, text: str) -> None:
        self.header, self.text = header, text
        name, self.path, _, self._options, setup, teardown, nrt = header._contents
        self._set_up(None, name, setup, teardown, nrt)

    def _read(self) -> Input:
        wrappers = tuple(_WRAPPER.findall(self.text))
        return dataclasses.replace(self.header._source(self.text), wrappers=wrappers)


class Wrappers:
    """Rides in the links of a function, and so reaches each kernel that calls that."""

    def __init__(self) -> None:
        self.relied_on: _Answers = {}
        """The answers that went into the function's types."""
        self.declarations: dict[str, tuple[Header, tuple[str, ...]]] = {}
        """They go by the wrapper's symbol."""
        self.shared_arrays: list[tuple[object, Exception]] = []
        """The origin of each that was taken in, and the error if a kernel has it twice."""


class _Notes(NamedTuple):
    """What a source-tier entry keeps of headers, each of which it names by its number."""

    units: Sequence[tuple[int, str]] = ()
    answers: Sequence[tuple[int, Query, tuple[object, ...]]] = ()


class Units(NamedTuple):
    """Holds the C++ that one kernel calls through headers."""

    links: Sequence[Unit]
    relied_on: Collection[tuple[Header, Query, Answer]] = ()

    def store(self, entry: Entry, externs: Sequence[object]) -> None:
        """Add them to a source-tier entry, which names a header by its place among `externs`."""
        if unknown := [unit.header for unit in self.links if unit.header not in externs]:
            raise Unprovable(f"it uses {unknown[0]!r}, which was not foreseen")
        units = [(externs.index(unit.header), unit.text) for unit in self.links]
        facts = {(externs.index(header), query, a[:-1]) for header, query, a in self.relied_on}
        entry.notes |= _Notes(units, sorted(facts))._asdict()


def stored(entry: Entry, externs: Sequence[Header]) -> Units:
    return Units([Unit(externs[place], text) for place, text in entry.notes_as(_Notes).units])


def conditions(host: Toolkit, gpu: tuple[int, int], externs: Sequence[Header]) -> Conditions | None:
    """Return conditions under which an entry holds while C++ gives its calls the same types."""
    headers = [item._contents[:4] for item in externs if isinstance(item, Header)]
    about = functools.cache(lambda header: Queries(header._source, host, gpu))

    def mismatch(entry: Entry) -> str | None:
        noted: dict[Header, dict[Query, tuple[object, ...]]] = {}
        for place, query, facts in entry.notes_as(_Notes).answers:
            noted.setdefault(externs[place], {})[Query(*query)] = tuple(facts)
        changed = None
        for header, earlier in noted.items():  # all of them, so that each fresh answer is stored
            if [a[:-1] for a in about(header).ask_all(list(earlier))] != list(earlier.values()):
                changed = f"a type in {header!r} changed"
        return changed

    return Conditions(mismatch, keys.digest(repr(headers))) if headers else None


def gather(wrappers: Collection[Wrappers], modules: Sequence[str]) -> tuple[Units, list[str]]:
    """Return the units, and the canonical `modules` with names that every process agrees on."""
    arrays: dict[object, Exception] = {}
    for origin, error in (pair for each in wrappers for pair in each.shared_arrays):
        if arrays.setdefault(origin, error) is not error:
            raise error
    by_symbol = {symbol: found for each in wrappers for symbol, found in each.declarations.items()}
    declarations: dict[Header, list[str]] = {}
    for symbol in dict.fromkeys(calls.PLACEHOLDER.findall("".join(modules))):
        if found := by_symbol.get(symbol):
            declarations.setdefault(found[0], []).extend(found[1])
    relied_on = [(*key, answer) for each in wrappers for key, answer in each.relied_on.items()]
    # A portable bundle checks only the files of what is linked, so each header that was read is.
    for header in sorted({header for header, *_ in relied_on}, key=lambda header: header._digest):
        declarations.setdefault(header, [])
    support = f"{calls.support('wrappers.cuh')}#pragma nv_diag_suppress 1215, 1444\n"
    texts = [support.join(calls.hoisted(needed)) for needed in declarations.values()]
    # Functions that were compiled apart can be linked together, so the names tell units apart.
    salt = keys.digest(*calls.renumbered(texts, ""), *(h._digest for h in declarations))
    renamed = calls.renumbered([*texts, *modules], f"numba_lto_{salt[:8]}_")
    return Units([*map(Unit, declarations, renamed)], relied_on), renamed[len(texts) :]
