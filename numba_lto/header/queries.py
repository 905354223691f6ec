"""Queries: C++ that makes the compiler tell the result of a call, or the layout of a class.

A type comes in the warning about a deprecated template, so that one query's error spares the rest.
A layout comes in the debug information, so it needs a compile of its own that has no error.
"""

import enum
import functools
import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..binaries.dwarf import DebugInfo
from ..pipeline.nvrtc_stage import DIAGNOSTIC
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


class Kind(enum.IntEnum):
    OTHER, CLASS, POINTER, SIGNED_ENUM, UNSIGNED_ENUM = range(5)


class Query(NamedTuple):
    """Asks for one type or layout, in text that is the same in every process."""

    includes: str
    text: str
    is_for_layout: bool = False


class Answer(NamedTuple):
    text: str = ""
    """The result's canonical type, or the layout as JSON. It is empty if C++ rejects the query."""
    kind: int = Kind.OTHER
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

    @property
    def facts(self) -> tuple[object, ...]:
        """Return all that does not depend on where the header lies."""
        return self[:-1]


class Reading(NamedTuple):
    answers: dict[int, Answer]
    is_spoiled: bool
    """Whether an error may have been left out, so that only the rejections are sure."""
    header_errors: str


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


def result_at(index: int) -> str:
    """Return the spelling of the result of an earlier query in the same compile."""
    return f"__nl_q{index}::__nl_R"


def layout_of(value: Named) -> Query:
    """Return the query for a layout, which C++ rejects if the type cannot be named so."""
    room = f"__nl_h::__nl_room<{value.spelling}>"
    text = f'extern "C" __device__ void __nl_layout@({room}*) {{ {room} __nl_v; }}\n'
    return _query(value.declarations, text, is_for_layout=True)


def text(queries: Sequence[Query]) -> str:
    """Return the C++ that asks the queries, which follows the header."""
    lines = sorted({line for query in queries for line in query.includes.splitlines(True)})
    parts = [*lines, calls.support("wrappers.cuh"), calls.support("queries.cuh"), _START]
    for index, query in enumerate(queries):
        body = re.sub(r"(__nl_tell<|__nl_layout)@", rf"\g<1>{index}", query.text)
        # C linkage would join the declarations of different queries.
        body = re.sub(r'(?m)^extern "C" (?=__device__ void __nl_g)', "", body)
        parts.append(f'#line 1 "{_FILE}{index}"\nnamespace __nl_q{index} {{\n{body}}}\n')
    return "".join(parts)


def read(queries: Sequence[Query], log: str, code: bytes | None) -> Reading:
    """Return what a compile of the queries has told, by their position."""
    answers: dict[int, Answer] = {}
    errors: dict[int, list[str]] = {}
    header_errors = []
    has_started = is_spoiled = False
    for block in DIAGNOSTIC.split(log):
        if match := _ANSWER.search(block.partition("\n")[0]):
            if has_started:
                answers[int(match[1])] = _answer(match[2])
            has_started = True
        elif error := _ERROR.match(block):
            if not has_started or error[1]:
                header_errors.append(block)
                continue
            blamed = re.findall(rf"{_FILE}(\d+)", block)
            if blamed or len(queries) == 1:
                errors.setdefault(int(blamed[-1]) if blamed else 0, []).append(block)
            # A template's error is reported for only one of the queries that use the template.
            is_spoiled |= not block.startswith("numba_lto_")
    for index in answers.keys() & map(int, _NARROWING.findall(log)):
        answers[index] = answers[index]._replace(narrows=True)
    if code and queries[0].is_for_layout:
        debug_info = DebugInfo(code)
        for index in range(len(queries)):
            if room := debug_info.layout(f"__nl_layout{index}"):
                answers[index] = Answer(json.dumps(room.members[0].layout))
    for index, blocks in errors.items():
        answers[index] = Answer(diagnostics=_without_generated_code(blocks[0]))
    return Reading(answers, is_spoiled or "Error limit reached" in log, "".join(header_errors))


def _answer(arguments: str) -> Answer:
    lists = re.findall(r"__nl_list<([^>]*)>", arguments)
    if len(lists) != 3:
        return Answer()
    layout, category, codes = ([*map(int, re.findall(r"\d+", numbers))] for numbers in lists)
    name = bytes(codes).decode(errors="replace").partition(" = ")[2].removesuffix("]")
    name = re.sub(r"__nl_q\d+::|<unnamed>::", "", name).replace("__nv_bool", "bool")
    return Answer._make([name, *layout, *category, False, ""])


def _without_generated_code(diagnostic: str) -> str:
    def parts() -> Iterator[str]:
        for part in re.split(r"(?m)^(?=\S)", diagnostic):
            if own := re.match(r"numba_lto_\w+\(\d+\): ", part):
                part = _QUOTED_LINE.sub("", part[own.end() :], 1)
            part = re.sub(r"(?:__nl_q\d+::)?__nl_g\d+\b", "device function", part)
            part = re.sub(r'(?:const )?__nl_h::__nl_\w+<[^"]*>" \(aka "([^"]*)"\)', r'\1"', part)
            part = re.sub(r"__nl_h::__nl_is<((?:[^<>]|<[^<>]*>)*)>", r"\1", part)
            part = re.sub(r" \(?(?:declared )?at line \d+(?: of numba_lto_\w+)\)?", "", part)
            first, *rest = part.splitlines() or [""]
            yield re.sub(r"(__nl_\w+::)*__nl_\w+", "...", first)
            yield from (line for line in rest if "__nl_" not in line)

    return "\n".join(filter(None, parts()))
