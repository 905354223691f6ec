"""Make the C++ compiler tell the result of a call, or the layout of a class.

A type comes in the warning about a deprecated template, so that one query's error spares the rest.
A layout comes in the debug information, so it needs a compile of its own that has no error.

Parsing the header is the cost, so one compile answers many queries. Each answer is cached by
itself, with the manifest of the headers, and so does not depend on which others it came with.
"""

import dataclasses
import enum
import functools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..binaries.dwarf import DebugInfo
from ..cache import keys, layers
from ..cache.entry import Entry
from ..cxx import manifest
from ..host.numba_core.toolkit import Toolkit
from ..pipeline import compilers
from ..pipeline.nvrtc_stage import DIAGNOSTIC
from ..pipeline.request import Input, Options
from ..toolkit import architectures, libraries
from . import calls
from .calls import Call
from .values import Named

_FILE = "numba_lto_query_"
# nvcc gives the warning only inside a device function.
_TELL = """typedef decltype({call}){promotion} $a;
typedef $a::$type $R;
inline __device__ void $use() {{
  (void){call}; (void)sizeof($h::$tell<@, $a::$layout, $a::$category, $a::$text>()); }}
""".replace("$", "__nl_")
_START = """inline __device__ void $use() { (void)sizeof($h::$tell<-1, void, void, void>()); }
""".replace("$", "__nl_")
_ANSWER = re.compile(r"__nl_tell<.*\[with __nl_Q=(-?\d+), (.*)\]")
_ERROR = re.compile(r"(?:.*?: )?(catastrophic |fatal )?error\b(?: #[\w-]+)?:", re.IGNORECASE)
_NARROWING = re.compile(
    rf'{_FILE}(\d+).* #2361.* from "(?:const )?(?:float|double)" to (?!.*"(?:const )?float")'
)
_QUOTED_LINE = re.compile(r"(?m)^.*\n\s*\^\n")


class Category(enum.IntEnum):
    OTHER, CLASS, POINTER, SIGNED_ENUM, UNSIGNED_ENUM = range(5)


class Query(NamedTuple):
    """Asks for one type or layout, in text that is the same in every process."""

    includes: str
    text: str
    is_for_layout: bool = False


class Answer(NamedTuple):
    text: str = ""
    """The result's canonical type, or the layout as JSON. It is empty if C++ rejects the query."""
    kind: int = Category.OTHER
    size: int = 0
    alignment: int = 0
    is_trivial: int = False
    is_copyable: int = False
    is_polymorphic: int = False
    has_destructor: int = False
    form: int = 0
    reference: int = 0
    """It is 1 for an lvalue, 2 for one that is const, and 3 for an rvalue reference."""
    narrows: bool = False
    """Whether braces narrow a float to a type that is not called ``float``."""
    diagnostics: str = ""
    """It comes last, since only this depends on where the header lies."""


class _Notes(NamedTuple):
    diagnostics: str
    manifest: list[str]


_StandingAlone = Callable[[Mapping[int, Answer]], Mapping[int, Query]]
"""For queries that use each other's results, it gives what they come to, by their position."""


def _query(declarations: Sequence[str], text: str, *, is_for_layout: bool = False) -> Query:
    includes, rest = calls.hoisted(declarations)
    return Query(includes, calls.renumbered([rest + text], "__nl_g")[0], is_for_layout)


@functools.lru_cache(4096)
def result_of(call: Call, *, may_be_numbas: bool = False) -> Query:
    """Return the query for a call. With `may_be_numbas`, numbers are promoted as Numba does it."""
    stand_ins = call.stand_ins
    if len(call.forms) > 1:
        text, use = _choice(call), f"__nl_f0({', '.join(['0', *stand_ins])})"
    else:
        exact, expression = f"decltype({call.text()})", call.text()
        text, use = "", f"__nl_f({', '.join(stand_ins)})"
        if "{" in call.forms[0] and call.is_users_text:  # decltype does not take a lambda
            head = f"inline __device__ decltype(auto) __nl_e({call.parameters})"
            text = f"{head} {{ return {expression}; }}\n"
            exact, expression = f"decltype(__nl_e({', '.join(stand_ins)}))", "0"
        body = f"(void){expression}; return __nl_h::__nl_answer<0, {exact}>();"
        text += f"inline __device__ auto __nl_f({call.parameters}) {{ {body} }}\n"
    promotion = f"::__nl_as_numba<{call.types[0]}, {call.types[-1]}>" if may_be_numbas else ""
    return _query(call.declarations, text + _TELL.format(call=use, promotion=promotion))


def _choice(call: Call) -> str:
    """Return templates that try each form in turn, and look at none after the one that fits."""
    numbers = range(len(call.leaves))
    head = f"template <{', '.join(f'class __nl_A{n}' for n in numbers)}> __device__ auto __nl_f"
    parameters = "".join(f", __nl_A{n}& __nl_a{n}" for n in numbers)
    given = "".join(f", __nl_a{n}" for n in numbers)
    last = call.default
    expression = call.text(last)
    body = f"(void){expression}; return __nl_h::__nl_answer<{last}, decltype({expression})>();"
    lines = [f"{head}{len(call.forms)}(int{parameters}) {{ {body} }}\n"]
    for form in reversed(range(len(call.forms))):
        expression = call.text(form)
        found = f"__nl_h::__nl_answer<{form}, decltype({expression})>"
        if call.is_construction and form != last:
            # For an aggregate, parentheses are an error at once unless it depends on a parameter.
            name = call.forms[last].rpartition("{")[0]
            expression = expression.replace(name, f"__nl_h::__nl_later<{name}, __nl_A0>", 1)
            found = f"typename __nl_h::__nl_constructed<{form}, decltype({expression})>::__nl_type"
        lines += [
            f"{head}{form}(int{parameters}) -> {found} {{ (void){expression}; return {{}}; }}\n",
            f"{head}{form}(long{parameters}) {{ return __nl_f{form + 1}(0{given}); }}\n",
        ]
    return "".join(lines)


def layout_of(value: Named) -> Query:
    """Return the query for a layout, which C++ rejects if the type cannot be named so."""
    room = f"__nl_h::__nl_room<{value.spelling}>"
    text = f'extern "C" __device__ void __nl_layout@({room}*) {{ {room} __nl_v; }}\n'
    return _query(value.declarations, text, is_for_layout=True)


def _text(queries: Sequence[Query]) -> str:
    """Return the C++ that asks the queries, which follows the header."""
    lines = sorted({line for query in queries for line in query.includes.splitlines(True)})
    parts = [*lines, calls.support("wrappers.cuh"), calls.support("queries.cuh"), _START]
    for index, query in enumerate(queries):
        body = re.sub(r"(__nl_tell<|__nl_layout)@", rf"\g<1>{index}", query.text)
        # C linkage would join the declarations of different queries.
        body = re.sub(r'(?m)^extern "C" (?=__device__ void __nl_g)', "", body)
        parts.append(f'#line 1 "{_FILE}{index}"\nnamespace __nl_q{index} {{\n{body}}}\n')
    return "".join(parts)


def _read(
    queries: Sequence[Query], log: str, code: bytes | None
) -> tuple[dict[int, Answer], bool, str]:
    """Return the answers of a compile by their position, whether it is spoiled, and other errors.

    In a spoiled compile an error may have been left out, so that only the rejections are sure.
    """
    answers: dict[int, Answer] = {}
    errors: dict[int, str] = {}
    header_errors = ""
    has_started = is_spoiled = False
    for block in DIAGNOSTIC.split(log):
        if match := _ANSWER.search(block.partition("\n")[0]):
            if has_started:
                answers[int(match[1])] = _answer(match[2])
            has_started = True
        elif error := _ERROR.match(block):
            if not has_started or error[1]:
                header_errors += block
                continue
            blamed = re.findall(rf"{_FILE}(\d+)", block)
            if blamed or len(queries) == 1:
                errors.setdefault(int(blamed[-1]) if blamed else 0, block)
            # A template's error is reported for only one of the queries that use the template.
            is_spoiled |= not block.startswith("numba_lto_")
    for index in answers.keys() & map(int, _NARROWING.findall(log)):
        answers[index] = answers[index]._replace(narrows=True)
    if code and queries[0].is_for_layout:
        debug_info = DebugInfo(code)
        for index in range(len(queries)):
            if room := debug_info.layout(f"__nl_layout{index}"):
                answers[index] = Answer(json.dumps(room.members[0].layout))
    answers |= {n: Answer(diagnostics=_without_generated_code(e)) for n, e in errors.items()}
    return answers, is_spoiled or "Error limit reached" in log, header_errors


def _answer(arguments: str) -> Answer:
    lists = re.findall(r"__nl_list<([^>]*)>", arguments)
    if len(lists) != 3:
        return Answer()
    layout, category, codes = ([*map(int, re.findall(r"\d+", numbers))] for numbers in lists)
    name = bytes(codes).decode(errors="replace").partition(" = ")[2].removesuffix("]")
    name = re.sub(r"__nl_q\d+::|<unnamed>::", "", name).replace("__nv_bool", "bool")
    return Answer._make([name, *layout, *category, False, ""])


def _without_generated_code(diagnostic: str) -> str:
    lines = []
    for part in re.split(r"(?m)^(?=\S)", diagnostic):
        if own := re.match(r"numba_lto_\w+\(\d+\): ", part):
            part = _QUOTED_LINE.sub("", part[own.end() :], 1)
        part = re.sub(r"(?:__nl_q\d+::)?__nl_g\d+\b", "device function", part)
        part = re.sub(r'(?:const )?__nl_h::__nl_\w+<[^"]*>" \(aka "([^"]*)"\)', r'\1"', part)
        part = re.sub(r"__nl_h::__nl_is<((?:[^<>]|<[^<>]*>)*)>", r"\1", part)
        part = re.sub(r" \(?(?:declared )?at line \d+(?: of numba_lto_\w+)\)?", "", part)
        first, *rest = part.splitlines() or [""]
        lines.append(re.sub(r"(__nl_\w+::)*__nl_\w+", "...", first))
        lines += (line for line in rest if "__nl_" not in line)
    return "\n".join(filter(None, lines))


class Queries:
    """Answers the queries about one header, during one compile of Python code."""

    def __init__(
        self, source: Callable[[str], Input], toolkit: Toolkit, gpu: tuple[int, int]
    ) -> None:
        """Set up the compiler. `source` appends generated code to the header."""
        self._source, self._header, self._cache = source, source(""), layers.current()
        self.label = self._header.label
        # With no GPU, a function with a signature is typed for a default that may be too old.
        oldest = divmod(min(libraries.supported_architectures()), 10)
        arch = architectures.of_device(max(gpu, oldest))
        # No option of the kernel's, so that a device function's types suit every kernel.
        self._request = toolkit.bare_request(self.label, arch, Options())
        self._compiler = compilers.for_source(self._header, self._request, lto=False)
        self._conditions = layers.Conditions(self._mismatch, repr(self._compiler.search.roots))
        self._verdicts: dict[manifest.Manifest, str | None] = {}
        self._answers: dict[Query, Answer] = {}
        self._fresh: dict[Query, Entry] = {}

    def known(self, query: Query) -> Answer | None:
        """Return the answer, if that takes no compile."""
        if query in self._answers or query in self._fresh:
            return self.ask(query, [])
        entry = self._cache.find(self._key(query), self._conditions)
        return self._note(query, entry) if entry else None

    def ask(self, query: Query, others: list[Query], alone: _StandingAlone | None = None) -> Answer:
        """Return the answer. If that takes a compile, it also answers `others` of the same kind."""

        def build() -> Entry:
            rest, settle = others, alone
            while query not in self._fresh:
                rest, settle = self._compile(list(dict.fromkeys([*rest, query])), settle), None
            return self._fresh[query]

        if query in self._answers:
            return self._answers[query]
        return self._note(query, self._cache.fetch(self._key(query), build, self._conditions))

    def ask_all(self, wanted: Sequence[Query]) -> list[Answer]:
        """Return the answers to queries that stand alone, with as few compiles as may be."""
        missing = [query for query in wanted if not self.known(query)]
        for query in missing:
            others = [other for other in missing if other.is_for_layout == query.is_for_layout]
            self.ask(query, [other for other in others if other not in self._fresh])
        return [self._answers[query] for query in wanted]

    def _key(self, query: Query) -> keys.Key:
        call = query.includes + query.text
        parts = {"source": self._header.digest, **self._compiler.recipe, "call": call}
        return keys.Key("nvrtc", f"the types in {self._header.name}", parts)

    def _mismatch(self, entry: Entry) -> str | None:
        found = manifest.Manifest(*map(str.encode, entry.notes_as(_Notes).manifest))
        if found not in self._verdicts:
            self._verdicts[found] = manifest.mismatch(found, self._compiler.search)
        return self._verdicts[found]

    def _note(self, query: Query, entry: Entry) -> Answer:
        diagnostics = self._compiler.located(entry.notes_as(_Notes).diagnostics, self._header)
        self._answers[query] = Answer._make([*json.loads(entry.blobs[0]), diagnostics])
        return self._answers[query]

    def _compile(self, asked: list[Query], settle: _StandingAlone | None) -> list[Query]:
        """Note the answers of one compile, and return the queries that are worth another."""
        source, compiler = self._source(_text(asked)), self._compiler
        if asked[0].is_for_layout:
            request = dataclasses.replace(self._request, options=Options(debug_sources=True))
            compiler = compilers.for_source(self._header, request, lto=False)
        outcome = compiler.run(source, None)
        result = outcome.result
        answers, is_spoiled, header_errors = _read(asked, result.log, result.output)
        alone = {index: query for index, query in enumerate(asked) if "__nl_q" not in query.text}
        settled = {**(settle(answers) if settle else {}), **alone}
        # A rejection is sure only if the types of the arguments were.
        sure = {n for n, a in answers.items() if (not is_spoiled if a.text else n in alone)}
        sure &= settled.keys()
        if header_errors or (len(asked) == 1 and not sure):
            raise compiler.error(source, result.status, header_errors or result.log, is_header=True)
        parts = [part.decode() for part in outcome.manifest or ()]
        for index in sure:
            log, facts = compiler.relocatable(answers[index].diagnostics), answers[index][:-1]
            entry = Entry((json.dumps(facts).encode(),), _Notes(log, parts)._asdict())
            if outcome.manifest is None:
                entry.storable, entry.unreported_miss = False, compilers.UNPROVABLE
            self._fresh[settled[index]] = entry
        rest = [settled[index] for index in sorted(settled) if settled[index] not in self._fresh]
        return rest if sure or settle else []
