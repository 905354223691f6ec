"""The stage that asks the C++ compiler for the result types of calls into a header.

Parsing the header is the cost, so one compile answers many queries. Each answer is cached by
itself, with the manifest of the headers, and so does not depend on which others it came with.
"""

import json
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..cache import keys
from ..cache.entry import Entry
from ..cache.layers import Cache, Conditions
from ..cxx import manifest
from ..pipeline import compilers
from ..pipeline.request import BuildRequest, Input
from . import queries
from .queries import Answer, Query

_MOST_AT_ONCE = 64


class _Notes(NamedTuple):
    diagnostics: str
    manifest: list[str]


class TypeQueries:
    """The queries about one header, during one compile of Python code."""

    def __init__(self, source: Callable[[str], Input], request: BuildRequest, cache: Cache) -> None:
        """`source` appends generated code to the header."""
        self._source, self._cache = source, cache
        self._header = source("")
        self._compiler = compilers.for_source(self._header, request, lto=False)
        self._conditions = Conditions(self._mismatch, repr(self._compiler.search.roots))
        self._answers: dict[Query, Answer] = {}
        self._fresh: dict[Query, Entry] = {}
        self._verdicts: dict[tuple[str, ...], str | None] = {}

    def known(self, query: Query) -> Answer | None:
        """The answer, if it takes no compile."""
        if query not in self._answers:
            if query in self._fresh:
                return self.ask(query)
            if entry := self._cache.find(self._key(query), self._conditions):
                self._answers[query] = self._answer(entry)
        return self._answers.get(query)

    def ask(self, query: Query, others: Iterable[Query] = ()) -> Answer:
        """If that takes a compile, it also answers the `others`."""

        def build() -> Entry:
            batch = [q for q in dict.fromkeys([query, *others]) if q not in self._answers]
            while query not in self._fresh:
                batch = [q for q in batch if q not in self._fresh][:_MOST_AT_ONCE]
                if not self._compile(batch):
                    batch = [query]
            return self._fresh[query]

        if query not in self._answers:
            entry = self._cache.fetch(self._key(query), build, self._conditions)
            self._answers[query] = self._answer(entry)
        return self._answers[query]

    def _key(self, query: Query) -> keys.Key:
        parts = {"source": self._header.digest, **self._compiler.recipe, "call": "".join(query)}
        return keys.Key("nvrtc", f"the types in {self._header.name}", parts)

    def _compile(self, batch: list[Query]) -> bool:
        """Return whether any query was answered."""
        source = self._source(queries.text(batch))
        outcome = self._compiler.run(source, None)
        log = outcome.result.log
        reading = queries.read(log, len(batch))
        if reading.header_errors or (len(batch) == 1 and not reading.answers):
            status = outcome.result.status
            raise self._compiler.error(source, status, reading.header_errors or log, is_header=True)
        for index, answer in reading.answers.items():
            parts = [part.decode() for part in outcome.manifest or ()]
            notes = _Notes(self._compiler.relocatable(answer.diagnostics), parts)._asdict()
            entry = Entry((json.dumps(answer.facts).encode(),), notes)
            if outcome.manifest is None:
                entry.storable, entry.unreported_miss = False, compilers.UNPROVABLE
            self._fresh[batch[index]] = entry
        return bool(reading.answers)

    def _answer(self, entry: Entry) -> Answer:
        diagnostics = self._compiler.located(entry.notes_as(_Notes).diagnostics, self._header)
        return Answer(*json.loads(entry.blobs[0]))._replace(diagnostics=diagnostics)

    def _mismatch(self, entry: Entry) -> str | None:
        parts = tuple(entry.notes_as(_Notes).manifest)
        if parts not in self._verdicts:
            found = manifest.Manifest(*map(str.encode, parts))
            self._verdicts[parts] = manifest.mismatch(found, self._compiler.search)
        return self._verdicts[parts]
