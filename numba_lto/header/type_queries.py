"""The stage that puts queries about a header to the C++ compiler.

Parsing the header is the cost, so one compile answers many queries. Each answer is cached by
itself, with the manifest of the headers, and so does not depend on which others it came with.
"""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..cache import keys
from ..cache.entry import Entry
from ..cache.layers import Cache, Conditions
from ..cxx import manifest
from ..pipeline import compilers
from ..pipeline.request import BuildRequest, Input, Options
from . import queries
from .queries import Answer, Query


class _Notes(NamedTuple):
    diagnostics: str
    manifest: list[str]


class Batch(NamedTuple):
    """Holds queries of one kind that are likely to be needed."""

    queries: Sequence[Query] = ()
    standing_alone: Callable[[Mapping[int, Answer]], Mapping[int, Query]] | None = None
    """For queries that use each other's results. It gives what they come to, by their position."""


class TypeQueries:
    """Answers the queries about one header, during one compile of Python code."""

    def __init__(self, source: Callable[[str], Input], request: BuildRequest, cache: Cache) -> None:
        """Set up the compiler. `source` appends generated code to the header."""
        self._source, self._cache, self._request = source, cache, request
        self._header = source("")
        self._compiler = compilers.for_source(self._header, request, lto=False)
        self._conditions = Conditions(self._mismatch, repr(self._compiler.search.roots))
        self._answers: dict[Query, Answer] = {}
        self._fresh: dict[Query, Entry] = {}
        self._verdicts: dict[tuple[str, ...], str | None] = {}

    def known(self, query: Query) -> Answer | None:
        """Return the answer, if that takes no compile."""
        if query not in self._answers:
            if query in self._fresh:
                return self.ask(query)
            if entry := self._cache.find(self._key(query), self._conditions):
                self._answers[query] = self._answer(entry)
        return self._answers.get(query)

    def ask(self, query: Query, others: Batch = Batch()) -> Answer:  # noqa: B008
        """Return the answer. If that takes a compile, it also answers the `others`."""

        def build() -> Entry:
            batch = others
            while query not in self._fresh:
                asked = list(dict.fromkeys([*batch.queries, query]))
                batch = Batch(self._compile(asked, batch.standing_alone))
            return self._fresh[query]

        if query not in self._answers:
            entry = self._cache.fetch(self._key(query), build, self._conditions)
            self._answers[query] = self._answer(entry)
        return self._answers[query]

    def ask_all(self, wanted: Sequence[Query]) -> list[Answer]:
        """Return the answers to queries that stand alone, with as few compiles as may be."""
        missing = [query for query in wanted if not self.known(query)]
        for query in missing:
            others = [other for other in missing if other.is_for_layout == query.is_for_layout]
            self.ask(query, Batch([other for other in others if other not in self._fresh]))
        return [self._answers[query] for query in wanted]

    def _key(self, query: Query) -> keys.Key:
        call = query.includes + query.text
        parts = {"source": self._header.digest, **self._compiler.recipe, "call": call}
        return keys.Key("nvrtc", f"the types in {self._header.name}", parts)

    def _compile(
        self, asked: list[Query], standing_alone: Callable[..., Mapping[int, Query]] | None
    ) -> list[Query]:
        """Note the answers of one compile, and return the queries that are worth another."""
        source, compiler = self._source(queries.text(asked)), self._compiler
        if asked[0].is_for_layout:
            request = dataclasses.replace(self._request, options=Options(debug_sources=True))
            compiler = compilers.for_source(self._header, request, lto=False)
        outcome = compiler.run(source, None)
        result = outcome.result
        answers, is_spoiled, header_errors = queries.read(asked, result.log, result.output)
        if header_errors or (len(asked) == 1 and not answers):
            raise compiler.error(source, result.status, header_errors or result.log, is_header=True)
        alone = {index: query for index, query in enumerate(asked) if "__nl_q" not in query.text}
        settled = {**(standing_alone(answers) if standing_alone else {}), **alone}
        parts = [part.decode() for part in outcome.manifest or ()]
        is_progress = False
        for index in settled.keys() & answers.keys():
            answer = answers[index]
            if not is_spoiled if answer.text else index in alone:
                notes = _Notes(compiler.relocatable(answer.diagnostics), parts)._asdict()
                entry = Entry((json.dumps(answer.facts).encode(),), notes)
                if outcome.manifest is None:
                    entry.storable, entry.unreported_miss = False, compilers.UNPROVABLE
                self._fresh[settled[index]], is_progress = entry, True
        if len(asked) == 1 and not is_progress:
            raise compiler.error(source, result.status, result.log, is_header=True)
        rest = [settled[index] for index in sorted(settled) if settled[index] not in self._fresh]
        return rest if is_progress or standing_alone else []

    def _answer(self, entry: Entry) -> Answer:
        diagnostics = self._compiler.located(entry.notes_as(_Notes).diagnostics, self._header)
        return Answer(*json.loads(entry.blobs[0]))._replace(diagnostics=diagnostics)

    def _mismatch(self, entry: Entry) -> str | None:
        parts = tuple(entry.notes_as(_Notes).manifest)
        if parts not in self._verdicts:
            found = manifest.Manifest(*map(str.encode, parts))
            self._verdicts[parts] = manifest.mismatch(found, self._compiler.search)
        return self._verdicts[parts]
